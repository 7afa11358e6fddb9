//! No input makes the library panic, and what it accepts is still right.

use std::fs;
use std::panic::RefUnwindSafe;
use std::sync::LazyLock;

use elfmodel::elf::Object;
use elfsplit::record::Recording;
use elfsplit::{Error, Hints, InstrumentOptions, KernelTypes, SplitOptions};
use guest::Series;
use product_tests::{
    FUZZ_TARGETS, OrFail, Rewrite, empty_recording, section_bytes, stock_kernel, stock_module,
};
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
        let error = Rewrite::MOVING.apply_to(&module[..length]).expect_err("a truncated file");
        assert!(matches!(error, Error::Truncated(_)), "{length} bytes: {error}");
    }
}

#[test]
fn damaged_modules_never_cause_a_panic() {
    for (series, name) in [
        (Series::V6_1, "crc32c_intel"),
        (Series::V6_12, "mce_inject"),
        (Series::V6_1, "mce_inject"),
    ] {
        try_damaged(&small_module(series, name), 3000, |bytes| {
            drop((elfsplit::inspect(&bytes), elfsplit::relift(&bytes)));
            elfsplit::split(&bytes, &options()).is_ok()
        });
    }
}

#[test]
fn converting_a_damaged_module_never_causes_a_panic() {
    for series in Series::ALL {
        for first in [Rewrite::Stock, Rewrite::Split] {
            let module = first.apply_to(&small_module(series, "mce_inject")).or_fail();
            try_damaged(&module, 2000, |bytes| {
                drop(Rewrite::Pic.apply_to(&bytes));
                Rewrite::MOVING.apply_to(&bytes).is_ok()
            });
        }
    }
}

#[test]
fn inspecting_a_damaged_converted_module_never_causes_a_panic() {
    for rewrite in [Rewrite::Pic, Rewrite::SplitAndRerandomize] {
        let module = rewrite.apply_to(&small_module(Series::V6_12, "mce_inject")).or_fail();
        try_damaged(&module, 3000, |bytes| elfsplit::inspect(&bytes).is_ok());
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

#[test]
fn more_unwind_states_than_have_a_name_are_refused() {
    let module = small_module(Series::V6_12, "amdgpu");
    let mut object = Object::read(&module).or_fail();
    let states = object.find_section(".orc_unwind").expect("stock modules have ORC");
    for (state, number) in object[states].data.to_mut().chunks_mut(6).zip(0u32..) {
        state[..4].copy_from_slice(&number.to_le_bytes());
    }
    let error = elfsplit::relift(&object.write().or_fail()).expect_err("too many states");
    assert!(error.to_string().contains("more than 65000 states"), "{error}");
}

/// Stored modules hold these numbers, so they must never change.
#[test]
fn the_companion_keeps_its_symbol_versions() {
    assert_eq!(x86rewrite::runtime::symbol_version("__elfsplit_bound"), 0x134a_8125);
    assert_eq!(x86rewrite::runtime::symbol_version("__elfsplit_gate"), 0x4712_fb8b);
}

/// With a hint, so that the search for members runs too.
static INSTRUMENT: LazyLock<InstrumentOptions> = LazyLock::new(|| {
    let image = fs::read(stock_kernel(Series::V6_12).image()).or_fail();
    let mut options = InstrumentOptions::new(KernelTypes::new(&image).or_fail());
    options.hints = Hints::parse(b"struct inode.i_private = u8[4]").or_fail();
    options
});

/// Instruments a module with other BTF. Whatever the types say, the output must be safe to load.
fn instrument_with_types(module: &[u8], btf: Vec<u8>) -> elfsplit::Result<()> {
    let mut object = Object::read(module).or_fail();
    let id = object.find_section(".BTF").expect("stock modules have BTF");
    object[id].data = btf.into();
    let original = object.write().or_fail();
    let output = elfsplit::instrument(&original, &INSTRUMENT)?;
    assert_eq!(verify::check(&original, &output.bytes).or_fail().findings, []);
    Ok(())
}

/// Gives `accepts` damaged copies of `good`. It must take some and refuse some, and never panic.
fn try_damaged(good: &[u8], rounds: u64, accepts: impl Fn(Vec<u8>) -> bool + Sync + RefUnwindSafe) {
    let rounds = std::env::var("ELFSPLIT_MUTATIONS").map_or(rounds, |text| text.parse().or_fail());
    let accepted = (0..rounds).into_par_iter().filter(|&seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = good.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 0x7f, 0x80, 0xff, bytes[at].wrapping_add(1), random.u8(..)]
                [random.usize(..7)];
        }
        std::panic::catch_unwind(|| accepts(bytes)).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    let accepted = accepted.count() as u64;
    assert!(
        0 < accepted && accepted < rounds,
        "{accepted} of {rounds}: the damage tests only one path"
    );
}

#[test]
fn damaged_types_are_refused_or_harmless() {
    let module = small_module(Series::V6_12, "romfs");
    try_damaged(&section_bytes(&module, ".BTF"), 500, |btf| {
        instrument_with_types(&module, btf).is_ok()
    });
}

#[test]
fn instrumenting_a_damaged_module_never_causes_a_panic() {
    let module = small_module(Series::V6_12, "mce_inject");
    try_damaged(&module, 1000, |bytes| elfsplit::instrument(&bytes, &INSTRUMENT).is_ok());
}

/// BTF for `romfs_lookup(TYPE *)`, where type 1 is `long`, 2 is `long *`, and `types` begin at 6.
fn lookup_of(types: &[Vec<u32>]) -> Vec<u8> {
    const NAMES: &[u8] = b"\0romfs_lookup\0";
    let start: [&[u32]; 5] = [
        &[0, 1 << 24, 8, 64],
        &[0, 2 << 24, 1],
        &[0, 2 << 24, 6],
        &[0, 13 << 24 | 1, 1, 0, 3],
        &[1, 12 << 24, 4],
    ];
    let words = [start.concat(), types.concat()].concat();
    let size = words.len() as u32 * 4;
    let header = [0x1_eb9f, 24, 0, size, size, NAMES.len() as u32];
    header.into_iter().chain(words).flat_map(u32::to_le_bytes).chain(NAMES.to_vec()).collect()
}

#[test]
fn types_that_contain_themselves_or_multiply_come_to_an_end() {
    let structure = |members: &[u32]| -> Vec<u32> {
        let head = [0, 4 << 24 | members.len() as u32, 8];
        head.into_iter().chain(members.iter().flat_map(|&ty| [0, ty, 0])).collect()
    };
    let array = |element| vec![0, 3 << 24, 0, element, 1, u32::MAX];
    let module = small_module(Series::V6_12, "romfs");
    for types in [
        vec![vec![0, 2 << 24, 6]],
        vec![vec![0, 8 << 24, 6]],
        vec![array(6)],
        vec![structure(&[2, 6, 7]), array(6)],
        vec![structure(&[6; 0xffff])],
        vec![structure(&[7; 0xffff]), structure(&[1; 0xffff])],
        vec![structure(&[7; 0xffff]), array(7)],
    ] {
        instrument_with_types(&module, lookup_of(&types)).or_fail();
    }
    let many = [structure(&[7; 0xffff]), array(2)];
    let error = instrument_with_types(&module, lookup_of(&many)).expect_err("too many pointers");
    assert!(error.to_string().contains("its types hold more than"), "{error}");
}

/// What the device would give for a module in which every probe has counted nearly 2^64 calls.
fn recording() -> Vec<u8> {
    let module = elfsplit::instrument(&small_module(Series::V6_12, "romfs"), &INSTRUMENT).or_fail();
    let mut table = empty_recording(&module.bytes);
    let [first, count] =
        [32, 36].map(|at| u32::from_le_bytes(*table[at..].first_chunk().unwrap()) as usize);
    table[first..].chunks_mut(48).take(count).for_each(|record| record[..24].fill(0xfe));
    table
}

#[test]
fn a_damaged_recording_never_causes_a_panic() {
    let recording = recording();
    for length in 1..recording.len() {
        assert!(elfsplit::record::read(&recording[..length]).is_err(), "{length} bytes");
    }
    try_damaged(&recording.repeat(2), 5000, |bytes| {
        let reached = |all: Vec<Recording>| all.iter().any(|it| it.reached_functions() > 0);
        elfsplit::record::read(&bytes).is_ok_and(reached)
    });
}

#[test]
fn each_fuzz_target_accepts_its_seeds_and_refuses_noise() {
    for target in FUZZ_TARGETS {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "{}: seed {number}", target.name);
        }
        assert!(!(target.run)(b"\x01 {noise"), "{}", target.name);
    }
}
