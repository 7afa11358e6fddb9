//! Position-independent modules in guests: where they run, what protects them, and what still works.
//!
//! The checks themselves are in `scripts/`.

use std::fs;

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, Rewrite, assert_all_ok, c_program, run_checks, sanitized_kernel, scratch_folder,
    stock_kernel, succeeded, test_modules, time_limit, with_call_depth_tracking,
};

const SCRIPTS: [&str; 5] = [
    include_str!("../scripts/witness.sh"),
    include_str!("../scripts/moving_places.sh"),
    include_str!("../scripts/moving_facilities.sh"),
    include_str!("../scripts/moving_bugs.sh"),
    include_str!("../scripts/moving.sh"),
];

/// A conversion, its name in `status`, and how many checks the script has for it.
struct Mode(Rewrite, &'static str, usize);

const ONCE: Mode = Mode(Rewrite::Pic, "once", 59);
const MOVING: Mode = Mode(Rewrite::MOVING, "rerandomize,encrypt,stacks", 82);
const NO_ENCRYPT: Mode =
    Mode(Rewrite::Rerandomize { encrypt: false, stacks: true }, "rerandomize,stacks", 80);
const NO_STACKS: Mode =
    Mode(Rewrite::Rerandomize { encrypt: true, stacks: false }, "rerandomize,encrypt", 78);
const ALL_MODES: [Mode; 4] = [ONCE, MOVING, NO_ENCRYPT, NO_STACKS];

/// Those before the first mode and after the last.
const OTHER_CHECKS: usize = 23;

/// The first lines of the oopses and warnings that the scripts bring about, and judge.
const COMPLAINTS: [&str; 8] = [
    "facilities.c:",
    "nomad_bugs.c:",
    "mm/usercopy.c:",
    "BUG: kernel NULL pointer dereference",
    "BUG: unable to handle page fault",
    "general protection fault",
    "invalid opcode: ",
    "Oops: ",
];

/// Takes the modules through the modes, in a guest with so many levels of page tables.
fn check(kernel: &Kernel, levels: u32, modes: &[Mode], adjust: fn(Guest) -> Guest) {
    let (nomad, specimens) = (test_modules(kernel, "nomad"), test_modules(kernel, "specimens"));
    let folder = scratch_folder();
    let mut guest = adjust(Guest::new(kernel))
        .kernel_args(if levels == 4 { "no5lvl" } else { "" })
        .timeout(time_limit(kernel, 800))
        .program(c_program("as_user", folder.path()))
        .provide("elfsplit")
        .load_file(nomad.join("witness.ko"))
        .load_file(specimens.join("bystander.ko"));
    for (built, name) in [(&nomad, "nomad"), (&specimens, "facilities"), (&specimens, "shapes")] {
        let original = fs::read(built.join(format!("{name}.ko"))).or_fail();
        for Mode(rewrite, mode, _) in ALL_MODES {
            let converted = rewrite.apply_to(&original).or_fail();
            assert_eq!(
                verify::check(&original, &converted).or_fail().findings,
                [],
                "{name} {mode}"
            );
            guest = guest.file(format!("/modes/{mode}/{name}.ko"), converted);
        }
    }
    let names: Vec<_> = modes.iter().map(|mode| mode.1).collect();
    let script = format!("MODES='{}'\n{}", names.join(" "), SCRIPTS.join("\n"));
    let outcome =
        succeeded(run_checks(COMPLAINTS.into_iter().fold(guest, Guest::allow_log), &script));
    assert_all_ok(&outcome, OTHER_CHECKS + modes.iter().map(|mode| mode.2).sum::<usize>());

    assert!(outcome.stdout.contains(&format!("\nlevels {levels}\n")));
    if outcome.log.contains("KASAN needs a shadow of the arena") {
        return assert!(outcome.log.contains("KernelAddressSanitizer initialized"));
    }
    let samples = outcome.stdout.lines().filter_map(|line| line.strip_prefix("sample "));
    let pages: Vec<_> = samples.map(|hex| u64::from_str_radix(hex, 16).or_fail() >> 12).collect();
    let bits = entropy(&pages).or_fail();
    eprintln!(
        "Linux {}, {levels} levels: {bits:.2} bits in {} addresses",
        kernel.release(),
        pages.len()
    );
    assert!(bits >= if levels == 4 { 32.0 } else { 40.0 }, "{bits} bits");
}

/// The logarithm of the span of page numbers, if nothing speaks against their being drawn evenly
/// and independently from all of it. A fair sample fails about once in a million times.
fn entropy(pages: &[u64]) -> Result<f64, String> {
    if pages.len() < 500 {
        return Err(format!("only {} samples", pages.len()));
    }
    let lowest = *pages.iter().min().unwrap();
    let span = pages.iter().max().unwrap() - lowest + 1;
    let offsets: Vec<_> = pages.iter().map(|page| page - lowest).collect();
    let steps: Vec<_> = offsets.windows(2).map(|pair| (pair[1] + span - pair[0]) % span).collect();
    for (what, values) in [("addresses", &offsets), ("steps", &steps)] {
        let count = values.len() as f64;
        let mut buckets = [0.0; 16];
        values.iter().for_each(|value| buckets[(value * 16 / span) as usize] += 1.0);
        let chi_square: f64 =
            buckets.iter().map(|seen| (seen - count / 16.0).powi(2) / (count / 16.0)).sum();
        if chi_square > 62.0 {
            return Err(format!("the {what} are uneven: {buckets:?}"));
        }
        // The buckets judge the top bits, which a span that is no power of two leaves unbalanced.
        for bit in 0..span.ilog2().saturating_sub(4) {
            let ones = values.iter().filter(|value| *value >> bit & 1 == 1).count() as f64;
            if (ones - count / 2.0).abs() > 6.0 * count.sqrt() / 2.0 {
                return Err(format!("bit {bit} is set in {ones} of {count} {what}"));
            }
        }
    }
    let repeats = pages.len() - pages.iter().collect::<std::collections::HashSet<_>>().len();
    if repeats > 1 {
        return Err(format!("{repeats} addresses came again"));
    }
    Ok((span as f64).log2())
}

#[test]
fn the_estimate_of_entropy_can_fail() {
    let estimate = |page: &dyn Fn(u64, u64) -> u64| {
        let mut random = fastrand::Rng::with_seed(1);
        entropy(&(0..600).map(|index| page(index, random.u64(..1 << 33))).collect::<Vec<_>>())
    };
    assert!((estimate(&|_, random| random).or_fail() - 33.0).abs() < 0.05);
    assert!(estimate(&|_, random| random >> 2).or_fail() < 32.0);
    for (flaw, result) in [
        ("bit 0", estimate(&|_, random| random & !511)),
        ("addresses are uneven", estimate(&|_, random| (random >> 16).pow(2))),
        ("steps are uneven", estimate(&|index, _| index * 0x1_3c6e_f373 % (1 << 33))),
        (
            "came again",
            estimate(&|_, random| fastrand::Rng::with_seed(random % 4096).u64(..1 << 33)),
        ),
    ] {
        assert!(result.as_ref().is_err_and(|cause| cause.contains(flaw)), "{flaw}: {result:?}");
    }
}

#[test]
fn every_mode_on_6_1_with_4_levels_isolation_and_no_retpolines() {
    check(&stock_kernel(Series::V6_1), 4, &ALL_MODES, |guest| {
        guest.kernel_args("spectre_v2=off pti=on").expect_log("page tables isolation: enabled")
    });
}

#[test]
fn every_mode_on_6_12_with_5_levels() {
    check(&stock_kernel(Series::V6_12), 5, &ALL_MODES, |guest| {
        guest.expect_log("Mitigation: Retpolines")
    });
}

#[test]
#[ignore = "varies the guests above; make test-full runs it"]
fn on_6_1_with_5_levels() {
    check(&stock_kernel(Series::V6_1), 5, &[ONCE, MOVING], |guest| {
        guest.expect_log("Mitigation: Retpolines")
    });
}

#[test]
#[ignore = "varies the guests above; make test-full runs it"]
fn on_6_12_with_4_levels_isolation_and_no_retpolines() {
    check(&stock_kernel(Series::V6_12), 4, &[ONCE, MOVING], |guest| {
        guest.kernel_args("spectre_v2=off pti=on").expect_log("page tables isolation: enabled")
    });
}

#[test]
#[ignore = "varies the guests above; make test-full runs it"]
fn under_call_depth_tracking() {
    check(&stock_kernel(Series::V6_12), 4, &[ONCE, MOVING], with_call_depth_tracking);
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn with_sanitizers() {
    check(sanitized_kernel(), 4, &[ONCE, MOVING], |guest| guest);
}
