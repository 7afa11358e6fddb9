//! `elfsplit upgrades` and its hooks, in a scratch root with the real depmod, modprobe and dkms.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use elfsplit::sign::{Hash, Signer};
use guest::{Guest, Kernel, Series};
use product_tests::{
    KeyPair, OrFail, System, cache, elfsplit_binary, run_on_host, stock_kernel, succeeded,
};

const CONFIG: &str = "etc/elfsplit.conf";
const RUNTIME: &str = "updates/dkms/elfsplit.ko";
const MODULES: [&str; 5] = ["fat", "vfat", "msdos", "minix", "nls_utf8"];
const MINIX: &str = "kernel/fs/minix/minix.ko";
const MINIX_COPY: &str = "updates/elfsplit/minix.ko";

/// A system with a few of a kernel's modules, and `elfsplit.ko` where DKMS puts it.
fn machine(series: Series) -> (System, Kernel) {
    let (system, kernel) = (System::enabled(), stock_kernel(series));
    let runtime = fs::read(kernel.elfsplit_module().or_fail()).or_fail();
    system.write(system.modules(&kernel, RUNTIME), runtime);
    system.unpack(&kernel, &MODULES);
    (system, kernel)
}

fn inspect(path: &Path) -> elfsplit::Inspection {
    elfsplit::inspect(&elfsplit::decompress(fs::read(path).or_fail()).or_fail()).or_fail()
}

#[track_caller]
fn apply(system: &System, config: impl AsRef<[u8]>) {
    system.write(CONFIG, config);
    run_on_host(&mut system.upgrades(&["apply"]));
}

#[track_caller]
fn apply_fails(system: &System, config: &str, message: &str) {
    system.write(CONFIG, config);
    let output = system.upgrades(&["apply"]).output().or_fail();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(message), "{config}: {said}");
}

#[test]
fn the_hooks_rewrite_a_new_kernels_modules_and_leave_no_trace_when_it_goes() {
    for (series, ending) in [(Series::V6_1, ""), (Series::V6_12, ".xz")] {
        let (system, kernel) = machine(series);
        KeyPair::generate(&system.path("etc"), "mok");
        let signing = "sign-key = /etc/mok.key\nsign-cert = mok.pub\n";
        system.write(CONFIG, format!("split = vfat, fat minix\nrerandomize = minix\n{signing}"));
        let before = system.snapshot("lib");
        for maker in ["dracut", "initramfs-tools"] {
            let hook = format!("etc/kernel/postinst.d/{maker}");
            let copies = system.modules(&kernel, "updates/elfsplit");
            system.write(&hook, format!("#!/bin/sh\ntest -d '{}'\n", copies.display()));
            fs::set_permissions(system.path(hook), fs::Permissions::from_mode(0o755)).or_fail();
        }

        let said = system.run_hooks("postinst", &kernel);
        assert!(said.contains("3 rewritten modules") && !said.contains("WARNING"), "{said}");
        let copy = |name| format!("updates/elfsplit/{name}.ko{ending}");
        assert_eq!(system.would_load(&kernel, "vfat"), [RUNTIME, &copy("fat"), &copy("vfat")]);
        let msdos = format!("kernel/fs/fat/msdos.ko{ending}");
        assert_eq!(system.would_load(&kernel, "msdos"), [RUNTIME, &copy("fat"), &msdos]);
        let [fat, minix] = ["fat", "minix"].map(|it| inspect(&system.modules(&kernel, &copy(it))));
        assert!(fat.signed && fat.split.is_some() && fat.pic.is_none());
        assert!(minix.signed && minix.split.is_some() && minix.pic.is_some());
        let original = system.modules(&kernel, &format!("kernel/fs/fat/fat.ko{ending}"));
        let mut verify = Command::new(elfsplit_binary());
        verify.arg("verify").arg(system.modules(&kernel, &copy("fat")));
        run_on_host(verify.arg("--original").arg(original));

        system.run_hooks("prerm", &kernel);
        assert!(system.snapshot("lib") == before);
    }
}

#[test]
fn copies_follow_the_configuration_and_nobody_elses_file_is_touched() {
    let (system, kernel) = machine(Series::V6_1);
    apply(&system, "split = kernel/fs/fat, nls-*, minix, binfmt_elf");
    assert_eq!(
        system.would_load(&kernel, "nls_utf8").last().unwrap(),
        "updates/elfsplit/nls_utf8.ko"
    );
    assert_eq!(system.would_load(&kernel, "msdos").last().unwrap(), "updates/elfsplit/msdos.ko");
    system.write(CONFIG, "split = minix\nskip = minix_lookup, minix_lockup");
    let said = system.run_hooks("postinst", &kernel);
    assert!(said.contains("1 function left alone"), "{said}");
    assert!(said.contains("skip \"minix_lockup\" names no function"), "{said}");
    assert_eq!(system.would_load(&kernel, "fat"), ["kernel/fs/fat/fat.ko"]);

    let foreign = system.modules(&kernel, "updates/elfsplit/fat.ko");
    let bytes = fs::read(system.modules(&kernel, "kernel/fs/fat/fat.ko")).or_fail();
    system.write(&foreign, &bytes);
    apply_fails(&system, "split = fat minix", "not made by `elfsplit upgrades`");
    assert_eq!(system.would_load(&kernel, "minix"), [RUNTIME, MINIX_COPY]);

    run_on_host(&mut system.upgrades(&["enable"]));
    run_on_host(&mut system.upgrades(&["disable"]));
    assert_eq!(system.would_load(&kernel, "minix"), [MINIX]);
    assert!(fs::read(foreign).or_fail() == bytes);
    let left = [system.snapshot("etc"), system.snapshot("usr")].into_iter().flatten();
    let left: Vec<_> = left.filter_map(|(_, bytes)| bytes).collect();
    assert!(left == [b"split = fat minix"]);
}

#[test]
fn the_original_is_the_one_that_depmod_prefers_and_its_copy_wins() {
    let (system, kernel) = machine(Series::V6_1);
    apply(&system, "split = minix");
    // On both sides of `elfsplit`, whichever way depmod reads the folder.
    for folder in ["updates/dkms", "updates/vendor", "updates"] {
        let newer = system.modules(&kernel, &format!("{folder}/minix.ko"));
        system.write(&newer, fs::read(system.modules(&kernel, MINIX)).or_fail());
        apply(&system, "split = minix");
        let record = system.modules(&kernel, "updates/elfsplit/copies.json");
        assert!(fs::read_to_string(record).or_fail().contains(&format!("\"{folder}/minix.ko")));
        system.depmod(&kernel);
        assert_eq!(system.would_load(&kernel, "minix"), [RUNTIME, MINIX_COPY]);
        run_on_host(&mut system.upgrades(&["undo"]));
        assert_eq!(system.would_load(&kernel, "minix"), [format!("{folder}/minix.ko")]);
        assert_eq!(system.snapshot("etc/depmod.d").len(), 1);
        fs::remove_file(newer).or_fail();
    }
    system.write("etc/depmod.d/search.conf", "search kernel updates\n");
    apply_fails(&system, "split = minix", "depmod prefers another file");
}

#[test]
fn no_module_is_left_that_the_kernel_could_not_load() {
    let (system, kernel) = machine(Series::V6_1);
    let runtime = system.modules(&kernel, RUNTIME);
    let good = fs::read(&runtime).or_fail();
    let refuses = |message: &str, spoil: &dyn Fn()| {
        system.write(&runtime, &good);
        apply(&system, "split = minix");
        spoil();
        let said = system.run_hooks("postinst", &kernel);
        assert!(said.contains(message) && said.contains("WARNING"), "{said}");
        assert_eq!(system.would_load(&kernel, "minix"), [MINIX]);
        assert!(!system.modules(&kernel, "updates/elfsplit").exists());
    };
    refuses("elfsplit.ko is missing", &|| fs::remove_file(&runtime).or_fail());
    refuses("built for the kernel 6.12", &|| {
        fs::copy(stock_kernel(Series::V6_12).elfsplit_module().or_fail(), &runtime).or_fail();
    });
    refuses("needs __elfsplit_bound", &|| {
        let mut objcopy = Command::new("objcopy");
        run_on_host(objcopy.args(["--redefine-sym", "__elfsplit_bound=older"]).arg(&runtime));
    });
    let config = format!("boot/config-{}", kernel.release());
    for (file, text) in [
        (&*config, "CONFIG_MODULE_SIG_FORCE=y\n"),
        ("sys/module/module/parameters/sig_enforce", "Y\n"),
        ("sys/kernel/security/lockdown", "none [integrity] confidentiality\n"),
    ] {
        refuses("demands signed modules", &|| system.write(file, text));
        fs::remove_file(system.path(file)).or_fail();
    }
    KeyPair::generate(&system.path("etc"), "mok");
    let signer = {
        let read = |name| fs::read(system.path(name)).or_fail();
        Signer::new(&read("etc/mok.key"), None, &read("etc/mok.pub"), Hash::Sha256).or_fail()
    };
    refuses("absent.key", &|| {
        system.write(&runtime, signer.sign(good.clone()).or_fail());
        system.write(CONFIG, "split = minix\nsign-key = absent.key");
        system.write(&config, "CONFIG_MODULE_SIG_FORCE=y\n");
    });
    fs::remove_file(system.path(&config)).or_fail();
    refuses("elfsplit.ko: has no signature", &|| {
        system.write(CONFIG, "split = minix\nsign-key = mok.key\nsign-cert = mok.pub");
        system.write(&config, "CONFIG_MODULE_SIG_FORCE=y\n");
    });
}

#[test]
fn a_failure_keeps_good_copies_and_drops_those_that_hide_a_newer_original() {
    let (system, kernel) = machine(Series::V6_1);
    apply(&system, "split = minix fat");
    let fat = system.modules(&kernel, "kernel/fs/fat/fat.ko");
    system.write(&fat, [fs::read(&fat).or_fail(), vec![0]].concat());
    apply_fails(&system, "splitt = minix fat", "elfsplit.conf:1: unknown key \"splitt\"");
    assert_eq!(system.would_load(&kernel, "minix"), [RUNTIME, MINIX_COPY]);
    assert_eq!(system.would_load(&kernel, "fat"), ["kernel/fs/fat/fat.ko"]);

    system.write(&fat, "not a module");
    apply_fails(&system, "split = fat minix", "fat.ko: not an ELF file");
    for (config, message) in [
        ("split = minix minx", "\"minx\" names no module"),
        ("split = minix elfsplit", "\"elfsplit\" names no module"),
        ("# Mine\n\nminix", "elfsplit.conf:3: expected KEY = VALUE"),
        ("harden = all", "unknown hardening \"all\""),
        ("harden =", "harden has no value"),
        ("harden = fptr\nharden = stack-check", "elfsplit.conf:2: harden is set twice"),
        ("sign-cert = mok.pub", "sign-key is missing"),
        ("sign-key = /absent.key", "absent.key: No such file"),
    ] {
        apply_fails(&system, config, message);
        assert_eq!(system.would_load(&kernel, "minix"), [RUNTIME, MINIX_COPY], "{config}");
    }
    let outside = system.upgrades(&["undo", "../.."]).output().or_fail();
    assert!(String::from_utf8_lossy(&outside.stderr).contains("no such kernel"));
}

/// The limit on a file's size ends it while it writes the record, or a copy.
#[test]
fn a_run_that_is_killed_leaves_whole_copies_and_the_next_one_goes_on() {
    let (system, kernel) = machine(Series::V6_1);
    apply(&system, "split = minix");
    let copy = system.modules(&kernel, MINIX_COPY);
    let old = fs::read(&copy).or_fail();
    system.write(CONFIG, "rerandomize = minix fat");
    for limit in [0, 50, 20_000] {
        let run = system.upgrades(&["apply"]);
        let mut limited = Command::new("prlimit");
        limited.args(["--core=0", &format!("--fsize={limit}")]).arg(run.get_program());
        assert_eq!(limited.args(run.get_args()).output().or_fail().status.code(), None, "{limit}");
        assert!(fs::read(&copy).or_fail() == old, "{limit}");
        assert_eq!(system.would_load(&kernel, "minix"), [RUNTIME, MINIX_COPY]);
        assert_eq!(system.would_load(&kernel, "fat"), ["kernel/fs/fat/fat.ko"]);
    }
    run_on_host(&mut system.upgrades(&["apply"]));
    assert!(inspect(&copy).pic.is_some());
    assert_eq!(system.would_load(&kernel, "fat"), [RUNTIME, "updates/elfsplit/fat.ko"]);
}

#[test]
fn the_configuration_is_read_as_people_save_it() {
    let (system, kernel) = machine(Series::V6_1);
    let plain = "split = minix, nls_utf8\nharden = stack-clear, fptr\n";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = [
        plain,
        "\u{feff}split = minix,nls_utf8,\r\nharden = fptr stack-clear\r\n",
        "SPLIT=\"minix nls-utf8\" # ours\rHarden:\tSTACK_CLEAR; fptr",
        "  split = “minix.ko”\nsplit\u{a0}= 'nls_utf8.ko.xz'\n\nharden='fptr','stack-clear'",
    ];
    let latin1 = [b"# caf\xe9\n", plain.as_bytes()].concat();
    for config in typed.map(Vec::from).into_iter().chain([utf16, latin1]) {
        apply(&system, &config);
        for name in ["minix", "nls_utf8"] {
            let copy = system.modules(&kernel, &format!("updates/elfsplit/{name}.ko"));
            assert_eq!(inspect(&copy).split.unwrap().hardenings, ["stack-clear", "fptr"]);
        }
        apply(&system, "");
        assert!(!system.modules(&kernel, "updates/elfsplit").exists());
    }
}

#[test]
fn dkms_knows_the_sources_by_the_programs_version() {
    let version = env!("CARGO_PKG_VERSION");
    let system = System::enabled();
    let config = system.path(format!("usr/src/elfsplit-{version}/dkms.conf"));
    let line = format!("PACKAGE_VERSION=\"{version}\"");
    assert!(fs::read_to_string(config).or_fail().contains(&line));
}

/// Copies Debian's dkms and its hooks into the root, with every path that they use moved there.
///
/// It is unpacked, as installing it would give this machine kernel hooks, and perhaps a kernel.
/// Its own options move neither its signing key nor depmod.
fn add_dkms(system: &System) {
    let (package, root) = (cache().package("dkms").or_fail(), system.path(""));
    let root = root.to_str().unwrap().trim_end_matches('/');
    let folders = "/lib/modules /usr/src /var/lib/ /etc/dkms /usr/lib/dkms /usr/sbin/dkms /usr/lib/linux- /boot/";
    let (hook, unhook) = ("etc/kernel/postinst.d/dkms", "etc/kernel/prerm.d/dkms");
    for file in ["usr/sbin/dkms", "usr/lib/dkms/dkms_autoinstaller", hook, unhook] {
        let mut text = fs::read_to_string(package.join(file)).or_fail();
        if file == "usr/sbin/dkms" {
            assert!(text.contains("depmod -a"), "this dkms would run depmod on the host");
            text =
                text.replace("depmod -a", &format!("depmod -b {root} -C /etc/dkms/../depmod.d -a"));
            // All that it writes is now this user's.
            text = text.replace("$(id -u)", "0");
        }
        for folder in folders.split(' ') {
            text = text.replace(folder, &format!("{root}{folder}"));
        }
        // The scripts call one another by name.
        let path = format!("\nPATH={root}/usr/sbin:$PATH:/usr/sbin:/sbin; unset MAKEFLAGS\n");
        system.write(file, text.replacen('\n', &path, 1));
        fs::set_permissions(system.path(file), fs::Permissions::from_mode(0o755)).or_fail();
    }
    fs::create_dir_all(system.path("var/lib/dkms")).or_fail();
    // Left to choose a key, dkms would ask an Ubuntu host to enroll one.
    let key = format!("mok_signing_key={root}/var/lib/dkms/mok.key\n");
    system.write("etc/dkms/framework.conf", key);
}

#[test]
#[ignore = "builds elfsplit.ko twice, with dkms"]
fn dkms_builds_elfsplit_ko_for_each_new_kernel_and_its_removal_takes_the_copies() {
    let system = System::enabled();
    add_dkms(&system);
    let dkms = |arguments: &[&str]| {
        let name = concat!("elfsplit/", env!("CARGO_PKG_VERSION"));
        run_on_host(Command::new(system.path("usr/sbin/dkms")).args(arguments).arg(name))
    };
    dkms(&["add"]);
    let signing = "sign-key = /var/lib/dkms/mok.key\nsign-cert = /var/lib/dkms/mok.pub";
    system.write(CONFIG, format!("split = minix\n{signing}"));

    let kernels = [Series::V6_1, Series::V6_12].map(stock_kernel);
    for kernel in &kernels {
        system.unpack(kernel, &["minix"]);
        symlink(kernel.headers().or_fail(), system.modules(kernel, "build")).or_fail();
        let said = system.run_hooks("postinst", kernel);
        let files = system.would_load(kernel, "minix");
        assert!(files.len() == 2 && files[0].starts_with(RUNTIME), "{files:?}\n{said}");
        assert!(files[1].starts_with(MINIX_COPY), "{files:?}\n{said}");
        assert!(files.iter().all(|file| inspect(&system.modules(kernel, file)).signed));

        let guest = Guest::new(kernel).overlay(system.modules(kernel, "updates")).load("minix");
        let guest = guest.timeout(Duration::from_secs(120));
        let status = succeeded(guest.run_script("cat /sys/kernel/split/status")).stdout;
        assert!(status.contains("module minix: hardenings="), "{status}");
    }

    dkms(&["remove", "--all"]);
    for kernel in &kernels {
        assert!(system.would_load(kernel, "minix")[0].starts_with(MINIX));
        assert!(!system.modules(kernel, "updates/elfsplit").exists());
    }
}
