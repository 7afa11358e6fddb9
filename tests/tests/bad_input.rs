//! No input makes the library panic, and what it accepts is still right.

use std::fs;

use elfsplit::{Error, SplitOptions};
use guest::Series;
use product_tests::{OrFail, stock_module};
use rayon::prelude::*;
use x86rewrite::passes::split::{Request, split};

fn options() -> SplitOptions {
    SplitOptions { seed: Some(1), ..Default::default() }
}

fn small_module(series: Series, name: &str) -> Vec<u8> {
    let signed = fs::read(stock_module(series, name)).or_fail();
    elfmodel::container::strip_signature(&signed).expect("stock modules are signed").to_vec()
}

#[test]
fn every_truncation_is_called_one() {
    let module = small_module(Series::V6_12, "romfs");
    for length in (0..200).chain((200..module.len()).step_by(61)) {
        let error = elfsplit::split(&module[..length], &options()).expect_err("a truncated file");
        assert!(matches!(error, Error::Truncated(_)), "{length} bytes: {error}");
    }
}

#[test]
fn damaged_modules_never_cause_a_panic() {
    let rounds = std::env::var("ELFSPLIT_MUTATIONS").map_or(3000, |text| text.parse().or_fail());
    for (series, name) in [
        (Series::V6_1, "crc32c_intel"),
        (Series::V6_12, "mce_inject"),
        (Series::V6_1, "mce_inject"),
    ] {
        let module = small_module(series, name);
        let accepted = (0..rounds).into_par_iter().filter(|&seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = module.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = [0, 1, 0x7f, 0x80, 0xff, bytes[at].wrapping_add(1), random.u8(..)]
                    [random.usize(..7)];
            }
            let outcome = std::panic::catch_unwind(|| {
                drop((elfsplit::inspect(&bytes), elfsplit::relift(&bytes)));
                elfsplit::split(&bytes, &options()).is_ok()
            });
            outcome.unwrap_or_else(|_| panic!("{name} of {series}, seed {seed}"))
        });
        let accepted = accepted.count() as u64;
        assert!(
            0 < accepted && accepted < rounds,
            "{accepted} of {rounds}: the damage tests only one path"
        );
    }
}

#[test]
fn a_label_that_occurs_in_the_code_is_passed_over() {
    let module = small_module(Series::V6_12, "romfs");
    let padding = u64::from_le_bytes([0x90; 8]);
    let mut candidates = [padding, 0x1234_5678_9abc_def1].into_iter();
    let mut request = Request {
        hardenings: Default::default(),
        exclude: &|_| None,
        next_label: &mut || candidates.next().unwrap(),
    };
    assert_eq!(split(&module, &mut request).or_fail().1.label, 0x1234_5678_9abc_def1);
}

/// Stored modules hold these numbers, so they must never change.
#[test]
fn the_companion_keeps_its_symbol_versions() {
    assert_eq!(x86rewrite::runtime::symbol_version("__elfsplit_bound"), 0x134a_8125);
    assert_eq!(x86rewrite::runtime::symbol_version("__elfsplit_gate"), 0x4712_fb8b);
}
