//! Signatures: against the kernel's sign-file, against openssl, and in a kernel that enforces them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use elfsplit::sign::{Hash, Signer};
use guest::{Guest, Series};
use product_tests::{
    KeyPair, OrFail, assert_all_ok, elfsplit_binary, openssl, run_checks, run_on_host,
    scratch_folder, split_kernel, stock_kernel, stock_module, succeeded, test_modules,
};
use tempfile::TempDir;

const P384: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:secp384r1";

/// A folder with `in.ko`, which has Debian's signature, and the pair `mok`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        let desk = Desk(scratch_folder());
        fs::copy(stock_module(Series::V6_12, "romfs"), desk.path("in.ko")).or_fail();
        KeyPair::generate(desk.folder(), "mok");
        desk
    }

    fn folder(&self) -> &Path {
        self.0.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).or_fail()
    }

    /// A command line of elfsplit, which may start with `KBUILD_SIGN_PIN=`.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(elfsplit_binary());
        command.current_dir(self.folder()).env_remove("KBUILD_SIGN_PIN");
        for word in line.split(' ') {
            match word.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        run_on_host(&mut self.command(line))
    }

    /// What the kernel's own program makes of a file.
    fn sign_file(&self, hash: &str, module: &str) -> Vec<u8> {
        let program = stock_kernel(Series::V6_12).headers().or_fail().join("scripts/sign-file");
        let arguments = [hash, "mok.key", "mok.pub", module, "expected.ko"];
        run_on_host(Command::new(program).args(arguments).current_dir(self.folder()));
        self.read("expected.ko")
    }
}

#[test]
fn every_hash_gives_the_bytes_of_sign_file() {
    let desk = Desk::new();
    desk.run("split in.ko --seed 1 -o plain.ko");
    for hash in "sha1 sha224 sha256 sha384 sha512 sha3-256 sha3-384 sha3-512".split(' ') {
        desk.run(&format!(
            "split in.ko --seed 1 -o out.ko --sign-key mok.key --sign-cert mok.pub --sign-hash {hash}"
        ));
        assert!(desk.read("out.ko") == desk.sign_file(hash, "plain.ko"), "{hash}");
    }
}

#[test]
fn every_rewrite_is_signed_before_it_is_compressed_and_still_verifies() {
    let desk = Desk::new();
    std::os::unix::fs::symlink(stock_kernel(Series::V6_12).root(), desk.path("kernel")).or_fail();
    for rewrite in ["split --seed 1", "pic --rerandomize", "instrument --kernel kernel", "relift"] {
        desk.run(&format!("{rewrite} in.ko -o plain.ko"));
        desk.run(&format!("{rewrite} in.ko -o out.ko.xz --sign-key mok.key --sign-cert mok.pub"));
        let signed = elfsplit::decompress(desk.read("out.ko.xz")).or_fail();
        assert!(signed == desk.sign_file("sha256", "plain.ko"), "{rewrite}");
        assert!(desk.run("verify out.ko.xz --original in.ko").contains("1 module verified"));
        assert!(desk.run("inspect out.ko.xz --json").contains("\"signed\": true"), "{rewrite}");
    }
}

#[test]
fn keys_and_certificates_come_in_every_usual_form() {
    let desk = Desk::new();
    KeyPair::generate(desk.folder(), "other");
    for line in [
        "x509 -inform DER -in mok.pub -out mok.crt",
        "x509 -inform DER -in mok.pub -text -out commented.crt",
        "x509 -inform DER -in other.pub -out other.crt",
        "rsa -in mok.key -traditional -out pkcs1.key",
        "pkcs8 -topk8 -in mok.key -nocrypt -outform DER -out der.key",
        "pkcs8 -topk8 -in mok.key -passout pass:secret -out aes.key",
        "pkcs8 -topk8 -in mok.key -v2 des3 -passout pass:secret -out des.key",
    ] {
        openssl(desk.folder(), line);
    }
    let join = |name, parts: &[&str]| {
        let text: Vec<u8> = parts.iter().flat_map(|part| desk.read(part)).collect();
        fs::write(desk.path(name), text).or_fail();
    };
    join("both.pem", &["mok.key", "mok.crt"]);
    join("chain.pem", &["other.crt", "mok.crt", "mok.key"]);
    let windows = String::from_utf8(desk.read("both.pem")).or_fail().replace('\n', "\r\n");
    fs::write(desk.path("windows.pem"), format!("\u{feff}{windows}")).or_fail();

    desk.run("split in.ko --seed 1 -o plain.ko");
    let expected = desk.sign_file("sha256", "plain.ko");
    for options in [
        "mok.key --sign-cert mok.crt",
        "mok.key --sign-cert commented.crt",
        "pkcs1.key --sign-cert mok.pub",
        "der.key --sign-cert mok.pub",
        "aes.key --sign-cert mok.pub KBUILD_SIGN_PIN=secret",
        "des.key --sign-cert mok.pub KBUILD_SIGN_PIN=secret",
        "both.pem",
        "both.pem --sign-cert both.pem --sign-hash SHA-256",
        "chain.pem",
        "windows.pem",
    ] {
        desk.run(&format!("split in.ko --seed 1 -o out.ko --sign-key {options}"));
        assert!(desk.read("out.ko") == expected, "{options}");
    }
}

#[test]
fn the_hash_is_the_target_kernels() {
    let desk = Desk::new();
    let release = stock_kernel(Series::V6_12).release().to_owned();
    fs::create_dir_all(desk.path(&format!("build/lib/modules/{release}"))).or_fail();
    fs::write(desk.path("build/.config"), "CONFIG_MODULE_SIG_HASH=\"sha384\"\n").or_fail();
    desk.run("relift in.ko -o plain.ko");
    desk.run("relift in.ko -o out.ko --kernel build --sign-key mok.key --sign-cert mok.pub");
    assert!(desk.read("out.ko") == desk.sign_file("sha384", "plain.ko"));
}

/// sign-file's ECDSA signatures are random, so that bytes cannot be compared.
#[test]
fn openssl_accepts_an_ecdsa_signature_that_replaced_another() {
    let desk = Desk::new();
    KeyPair::generate_with(desk.folder(), "ec", P384);
    openssl(desk.folder(), "x509 -inform DER -in ec.pub -out ec.crt");
    let module = desk.read("in.ko");
    let unsigned = elfmodel::container::strip_signature(&module).unwrap();
    fs::write(desk.path("content"), unsigned).or_fail();
    for hash in [Hash::Sha256, Hash::Sha384, Hash::Sha512] {
        let signer = Signer::new(&desk.read("ec.key"), None, &desk.read("ec.pub"), hash).or_fail();
        let signed = signer.sign(module.clone()).or_fail();
        assert!(elfmodel::container::strip_signature(&signed) == Some(unsigned));
        fs::write(desk.path("message"), &signed[unsigned.len()..signed.len() - 40]).or_fail();
        openssl(
            desk.folder(),
            "cms -verify -binary -inform DER -in message -content content -certfile ec.crt \
             -noverify -out /dev/null",
        );
    }
}

#[test]
fn an_unusable_key_is_refused_before_anything_is_written() {
    let desk = Desk::new();
    KeyPair::generate(desk.folder(), "other");
    KeyPair::generate_with(desk.folder(), "ec", P384);
    KeyPair::generate_with(desk.folder(), "edwards", "-nodes -newkey ed25519");
    KeyPair::generate_with(desk.folder(), "locked", "-newkey rsa:2048 -passout pass:secret");
    openssl(desk.folder(), "rsa -in mok.key -traditional -aes128 -passout pass:old1 -out old.key");
    fs::write(desk.path("cut.pub"), &desk.read("mok.pub")[..300]).or_fail();
    fs::write(desk.path("cut.key"), &desk.read("mok.key")[..300]).or_fail();
    for (options, message) in [
        ("other.key --sign-cert mok.pub", "other.key: the key does not fit the certificate in mok"),
        ("ec.key --sign-cert mok.pub", "does not fit"),
        ("mok.key --sign-cert ec.pub", "does not fit"),
        ("mok.pub --sign-cert mok.key", "mok.pub: no private key"),
        ("cut.key --sign-cert mok.pub", "cut.key: no private key"),
        ("mok.key --sign-cert cut.pub", "cut.pub: no X.509 certificate"),
        ("mok.key", "name the certificate's file"),
        ("absent.key", "absent.key: No such file"),
        ("/dev/zero", "too large"),
        ("pkcs11:token", "PKCS#11"),
        ("edwards.key --sign-cert edwards.pub", "neither RSA nor ECDSA"),
        ("ec.key --sign-cert ec.pub --sign-hash sha1", "sha1 does not suit"),
        ("locked.key --sign-cert locked.pub", "needs its passphrase in KBUILD_SIGN_PIN"),
        ("locked.key --sign-cert locked.pub KBUILD_SIGN_PIN=guess", "wrong passphrase"),
        ("old.key --sign-cert mok.pub KBUILD_SIGN_PIN=old1", "openssl pkcs8"),
    ] {
        let line = format!("split in.ko --out-dir out --report out/report --sign-key {options}");
        let output = desk.command(&line).output().or_fail();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(message), "{options}: {said}");
        assert!(!desk.path("out").exists(), "{options}");
    }

    let key = desk.read("mok.key");
    let slip = "split in.ko --sign-key mok.key --sign-cert mok.pub -o mok.key";
    assert_eq!(desk.command(slip).output().or_fail().status.code(), Some(1));
    assert!(desk.read("mok.key") == key);
    let keyless = "split in.ko -o out.ko --sign-cert mok.pub";
    assert_eq!(desk.command(keyless).output().or_fail().status.code(), Some(2));
}

#[test]
#[ignore = "builds a whole kernel, which alone trusts a key that we have"]
fn a_kernel_that_enforces_signatures_loads_only_what_its_key_signed() {
    let (kernel, desk) = (split_kernel(), Desk::new());
    fs::copy(test_modules(kernel, "specimens").join("where.ko"), desk.path("in.ko")).or_fail();
    std::os::unix::fs::symlink(kernel.root(), desk.path("kernel")).or_fail();
    let trusted = "--sign-key kernel/certs/signing_key.pem --kernel kernel";
    desk.run(&format!("split in.ko -o signed.ko {trusted}"));
    desk.run("split in.ko -o unsigned.ko");
    desk.run("split in.ko -o foreign.ko --sign-key mok.key --sign-cert mok.pub");
    let mut altered = desk.read("signed.ko");
    altered[1000] ^= 1;
    fs::write(desk.path("altered.ko"), altered).or_fail();

    let guest = Guest::new(kernel)
        .kernel_args("module.sig_enforce=1")
        .timeout(Duration::from_secs(120))
        .copy(desk.path("signed.ko"), "/signed.ko")
        .copy(desk.path("unsigned.ko"), "/unsigned.ko")
        .copy(desk.path("foreign.ko"), "/foreign.ko")
        .copy(desk.path("altered.ko"), "/altered.ko")
        .expect_log("Loading of unsigned module is rejected")
        .expect_log("Loading of module with unavailable key is rejected");
    let outcome = succeeded(run_checks(guest, include_str!("../scripts/signatures.sh")));
    assert_all_ok(&outcome, 7);
}
