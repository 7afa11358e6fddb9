//! Real drivers do real work, and give stock's results however they were rewritten.

use std::path::Path;
use std::time::Duration;

use guest::{Guest, Kernel, Outcome, Series};
use product_tests::{
    OrFail, Payload, Rewrite, mips_kernel, rewritten_modules, stock_kernel, succeeded, test_module,
    with_call_depth_tracking,
};

/// For each driver, a function that its work must reach, as `MODULE:FUNCTION`.
const DRIVER_WITNESSES: &[&str] = &[
    "e1000:e1000_clean",
    "e1000:e1000_xmit_frame",
    "e1000e:e1000e_poll",
    "e1000e:e1000_xmit_frame",
    "ext4:ext4_readahead",
    "ext4:ext4_writepages",
    "jbd2:jbd2_journal_commit_transaction",
    "nvme:nvme_irq",
    "nvme_core:nvme_setup_cmd",
    "romfs:romfs_read_folio",
    "tcrypt:do_test",
    "test_static_keys:true_key_static_branch_likely",
];

/// The same for each of x86's crypto modules. All but the last of these functions are assembly.
const CRYPTO_WITNESSES: &[&str] = &[
    "aegis128_aesni:__load_partial",
    "aesni_intel:aesni_cbc_enc",
    "blowfish_x86_64:blowfish_enc_blk_4way",
    "camellia_aesni_avx2:camellia_ecb_enc_32way",
    "camellia_aesni_avx_x86_64:camellia_ecb_enc_16way",
    "camellia_x86_64:__camellia_enc_blk",
    "cast5_avx_x86_64:cast5_ecb_enc_16way",
    "cast6_avx_x86_64:cast6_ecb_enc_8way",
    "chacha_x86_64:chacha_8block_xor_avx2",
    "crc32_pclmul:crc32_pclmul_le_16",
    "crc32c_intel:crc_pcl",
    "crct10dif_pclmul:crc_t10dif_pcl",
    "des3_ede_x86_64:des3_ede_x86_64_crypt_blk_3way",
    "ghash_clmulni_intel:clmul_ghash_update",
    "nhpoly1305_avx2:nh_avx2",
    "nhpoly1305_sse2:nh_sse2",
    "poly1305_x86_64:poly1305_blocks_avx2",
    "serpent_avx2:serpent_ecb_enc_16way",
    "serpent_avx_x86_64:serpent_ecb_enc_8way_avx",
    "serpent_sse2_x86_64:__serpent_enc_blk_8way",
    "sha1_ssse3:sha1_transform_avx2",
    "sha256_ssse3:sha256_transform_rorx",
    "sha512_ssse3:sha512_transform_rorx",
    "twofish_avx_x86_64:twofish_ecb_enc_8way",
    "twofish_x86_64:twofish_enc_blk",
    "twofish_x86_64_3way:__twofish_enc_blk_3way",
    "curve25519_x86_64:curve25519_compute_shared_secret",
];

const BPF_WITNESS: &str = "test_bpf:bpf_fill_maxinsns1";

/// tcrypt's tests of the algorithms above.
const TCRYPT_MODES: &str = "2 4 6 7 8 9 10 11 12 14 15 18 32 33 35 46 47 151";

/// What those tests ask for besides, in the kernels that have it as a module.
const TCRYPT_HELPERS: &[&str] =
    &["ctr", "cbc", "cfb", "ecb", "ofb", "lrw", "xts", "gcm", "des_generic"];

/// A script, and the functions that it must reach.
struct Work {
    script: String,
    witnesses: Vec<&'static str>,
}

impl Work {
    /// Every module is loaded, used and unloaded twice. tcrypt is slow, and runs only once.
    fn every_driver() -> Work {
        let crypto = CRYPTO_WITNESSES.iter().map(|witness| module_of(witness)).collect::<Vec<_>>();
        let round = |tcrypt_modes| {
            format!(
                "filesystems; network e1000; network e1000e; static_keys\n\
                 crypto '{tcrypt_modes}' {}; unload_all\n",
                crypto.join(" ")
            )
        };
        // The rest of test_bpf's main suite is exhaustive, and takes over a minute per guest.
        let bpf = "bpf test_range=0,810 test_suite=test_tail_calls test_suite=test_skb_segment\n";
        let witnesses = [DRIVER_WITNESSES, CRYPTO_WITNESSES, &[BPF_WITNESS]].concat();
        Work { script: round(TCRYPT_MODES) + &round("") + bpf, witnesses }
    }

    fn all_of_test_bpf() -> Work {
        Work { script: "bpf test_suite=test_bpf\n".into(), witnesses: vec![BPF_WITNESS] }
    }
}

fn module_of(witness: &str) -> &str {
    witness.split(':').next().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Stock,
    Relifted,
    Unbound,
    Hardened,
    Placed,
    Moving,
    HardenedAndMoving,
}

impl Variant {
    fn rewrite(self) -> Rewrite {
        match self {
            Variant::Stock => Rewrite::Stock,
            Variant::Relifted => Rewrite::Relift,
            Variant::Unbound | Variant::Hardened => Rewrite::Split,
            Variant::Placed => Rewrite::Pic,
            Variant::Moving => Rewrite::MOVING,
            Variant::HardenedAndMoving => Rewrite::SplitAndRerandomize,
        }
    }
}

/// Does the work in one guest, and checks all that can be checked without another to compare to.
fn run(kernel: &Kernel, work: &Work, variant: Variant, adjust: fn(Guest) -> Guest) -> Outcome {
    eprintln!("{} {variant:?}", kernel.release());
    let shipped = kernel.modules_by_name().or_fail();
    let mut modules: Vec<&str> = work.witnesses.iter().map(|witness| module_of(witness)).collect();
    modules.extend(TCRYPT_HELPERS.iter().filter(|name| shipped.contains_key(**name)));
    let overlay = rewritten_modules(kernel, &modules, variant.rewrite());
    let payload = Payload::generate();

    let mut guest = modules.into_iter().fold(adjust(Guest::new(kernel)), Guest::provide);
    let mut script = include_str!("../scripts/real_work.sh").to_owned();
    if matches!(variant, Variant::Hardened | Variant::HardenedAndMoving) {
        script += "echo 1 >/sys/kernel/split/hdn_all\n";
    }
    let moves = matches!(variant, Variant::Moving | Variant::HardenedAndMoving);
    if moves {
        guest = guest.load("elfsplit");
        script += "echo 20 >/sys/kernel/split/rerandomize_ms\n";
    }
    script += &work.script;
    if moves {
        script += "grep -E '^moves: [0-9]{4}' /sys/kernel/split/status >&2\n";
    }
    if variant == Variant::HardenedAndMoving {
        script += "grep -E '^hardened entries: [0-9]{4}' /sys/kernel/split/status >&2\n";
    }
    let is_split = variant.rewrite() == Rewrite::Split;
    if is_split {
        let copies = hardened_copies(&work.witnesses);
        guest = guest.load("elfsplit").load_file(test_module(kernel, "hit_counter"));
        guest = guest.parameter("hit_counter", &format!("functions={}", copies.join(",")));
        script += "sed 's/^/hits /' /sys/kernel/debug/hit_counter >&2\n";
    }
    let outcome = succeeded(
        equip(guest, overlay.path(), &payload)
            .timeout(Duration::from_secs(900))
            .run_script(&script),
    );
    eprintln!("took {:.0?}", outcome.elapsed);

    check_results(&outcome, &payload);
    payload.check_ext4();
    if is_split {
        check_hits(&outcome.stderr, &work.witnesses, variant);
    }
    outcome
}

fn equip<'a>(guest: Guest<'a>, overlay: &Path, payload: &Payload) -> Guest<'a> {
    payload.attach(guest).cpus(2).overlay(overlay).nic_pair("e1000").nic_pair("e1000e")
}

/// Being the same as stock is not enough: both could have failed alike.
fn check_results(outcome: &Outcome, payload: &Payload) {
    assert_eq!(outcome.log.lines().find(|line| line.contains(" violation at ")), None);
    assert!(outcome.stdout.contains("test_bpf: Summary"), "{}", outcome.stdout);
    for line in outcome.stdout.lines() {
        let is_good = match line.split(' ').next() {
            Some("checksum") => line.ends_with(&payload.checksum),
            Some("tcrypt") => line.ends_with("Resource temporarily unavailable"),
            Some("selftest") => line.ends_with(" passed"),
            Some("test_bpf:") => line.contains(" 0 FAILED") && !line.contains(" 0 PASSED"),
            _ => true,
        };
        assert!(is_good, "{line}\n{}", outcome.stderr);
    }
}

fn hardened_copies(witnesses: &[&str]) -> Vec<String> {
    witnesses.iter().map(|name| format!("{name}__hdn")).collect()
}

/// The hardened copy of every witness ran if all was bound, and that of none if nothing was.
fn check_hits(stderr: &str, witnesses: &[&str], variant: Variant) {
    let rows: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("hits ")).collect();
    assert_eq!(rows.len(), witnesses.len(), "{stderr}");
    let is_wrong = |row: &&str| {
        let [_, placements, hits] = row.split(' ').collect::<Vec<_>>()[..] else { return true };
        placements == "0" || (hits != "0") != (variant == Variant::Hardened)
    };
    let wrong: Vec<_> = rows.into_iter().filter(is_wrong).collect();
    assert!(wrong.is_empty(), "{variant:?}: function, probes placed, calls: {wrong:#?}");
}

const SPLIT: [Variant; 3] = [Variant::Relifted, Variant::Unbound, Variant::Hardened];
const CONVERTED: [Variant; 3] = [Variant::Placed, Variant::Moving, Variant::HardenedAndMoving];

fn compare_with_stock(series: Series, work: &Work, variants: &[Variant]) {
    let kernel = stock_kernel(series);
    let stock = run(&kernel, work, Variant::Stock, |guest| guest);
    for &variant in variants {
        let rewritten = run(&kernel, work, variant, |guest| guest);
        similar_asserts::assert_eq!(stock: stock.stdout, rewritten: rewritten.stdout, "{variant:?}");
    }
}

#[test]
fn drivers_give_stock_results_on_6_1() {
    compare_with_stock(
        Series::V6_1,
        &Work::every_driver(),
        &[&SPLIT[..], &[Variant::Placed]].concat(),
    );
}

#[test]
fn drivers_give_stock_results_on_6_12() {
    compare_with_stock(
        Series::V6_12,
        &Work::every_driver(),
        &[&SPLIT[..], &[Variant::Moving]].concat(),
    );
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn converted_drivers_give_stock_results() {
    for series in Series::ALL {
        compare_with_stock(series, &Work::every_driver(), &CONVERTED);
    }
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn hardened_drivers_work_under_call_depth_tracking() {
    run(&stock_kernel(Series::V6_12), &Work::every_driver(), Variant::Hardened, |guest| {
        with_call_depth_tracking(guest).expect_log("RETBleed: Mitigation: Stuffing")
    });
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn all_of_test_bpf_gives_stock_results_on_6_1() {
    compare_with_stock(Series::V6_1, &Work::all_of_test_bpf(), &SPLIT);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn all_of_test_bpf_gives_stock_results_on_6_12() {
    compare_with_stock(Series::V6_12, &Work::all_of_test_bpf(), &SPLIT);
}

/// One boot, in which each variant's files take the place of the last one's.
#[test]
fn drivers_give_stock_results_on_mips() {
    const MODULES: [&str; 5] = ["nvme", "crc32c_generic", "ext4", "romfs", "e1000"];
    const VARIANTS: [Variant; 4] =
        [Variant::Stock, Variant::Placed, Variant::Unbound, Variant::Hardened];
    let is_used = |witness: &&str| {
        MODULES.iter().chain(&["jbd2", "nvme_core"]).any(|name| *name == module_of(witness))
    };
    let witnesses: Vec<_> = DRIVER_WITNESSES.iter().copied().filter(is_used).collect();
    let (kernel, payload) = (mips_kernel(), Payload::generate());
    let folders = VARIANTS.map(|variant| rewritten_modules(&kernel, &MODULES, variant.rewrite()));

    let mut guest = MODULES.into_iter().fold(Guest::new(&kernel), Guest::provide);
    let mut script = include_str!("../scripts/real_work.sh").to_owned();
    for (variant, folder) in VARIANTS.into_iter().zip(&folders) {
        guest = guest.copy(folder.path(), format!("/{variant:?}"));
        script += &format!("mv /{variant:?}/* /lib/modules/{}\n", kernel.release());
        let (load, work) = (MODULES.join(" "), "read_romfs; change_ext4; network e1000");
        script += &if variant.rewrite() == Rewrite::Split {
            format!(
                "modprobe elfsplit; echo {} >/sys/kernel/split/hdn_all\n\
                 modprobe -a {load}; traced '{work}' {}; unload_all\n",
                u8::from(variant == Variant::Hardened),
                hardened_copies(&witnesses).join(" ")
            )
        } else {
            format!("modprobe -a {load}; {work}; unload_all\n")
        };
        script += "echo ----; echo ---- >&2\n";
    }
    let guest = guest.provide("elfsplit");
    let guest = payload.attach(guest).nic_pair("e1000").timeout(Duration::from_secs(600));
    let outcome = succeeded(guest.run_script(&script));
    eprintln!("took {:.0?}", outcome.elapsed);

    assert_eq!(outcome.log.lines().find(|line| line.contains(" violation at ")), None);
    payload.check_ext4();
    let results: Vec<_> = outcome.stdout.split_terminator("----\n").collect();
    assert_eq!(results[0].matches(&payload.checksum).count(), 6, "{}", results[0]);
    assert_eq!(results, [results[0]; VARIANTS.len()]);
    for (variant, stderr) in VARIANTS.into_iter().zip(outcome.stderr.split("----\n")) {
        if variant.rewrite() == Rewrite::Split {
            check_hits(stderr, &witnesses, variant);
        }
    }
}
