//! What is right passes, and is counted.

use elfsplit::SplitOptions;
use guest::Series;
use verify::{Form, Hardenings};

use crate::sample::{DRIVER, GATED, Sample, seeded, stock};

/// Arrays of functions, jump tables, nested alternatives, large frames, and instructions that
/// capstone does not know.
pub const ODD_MODULES: [&str; 9] = [
    "kvm",
    "kvm_amd",
    "kvm_intel",
    "crc32c_intel",
    "aesni_intel",
    "poly1305_x86_64",
    "idxd",
    "iw_cxgb4",
    "target_core_mod",
];

#[test]
fn odd_modules_pass_split_relifted_and_untouched() {
    let all = Hardenings { stack_check: true, stack_clear: true, fptr: true };
    for sample in ODD_MODULES.into_iter().flat_map(Sample::both) {
        let verdict = sample.verdict();
        assert_eq!(verdict.form, Form::Split(all));
        assert_eq!(verdict.counts.data_in_code, 0);

        let original = &sample.original.bytes;
        for output in [&elfsplit::relift(original).unwrap().bytes, original] {
            let plain = verify::check(original, output).unwrap();
            assert_eq!((plain.form, plain.findings), (Form::Relifted, vec![]));
            assert_eq!(plain.counts.functions, verdict.counts.functions);
            assert_eq!((plain.counts.hardened, plain.counts.gates, plain.counts.checks), (0, 0, 0));
        }
    }
}

#[test]
fn counts_what_the_file_holds() {
    for sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let is_copy = |name: &str| name.ends_with("__hdn") && !name.starts_with("__pfx_");
        let copies = output.symbols.iter().filter(|symbol| is_copy(&symbol.name)).count();
        let gates = output.relocs.iter().filter(|reloc| reloc.symbol == "__elfsplit_bound").count();
        let counts = sample.verdict().counts;
        assert_eq!((counts.hardened, counts.gates), (copies, gates));
        assert!(counts.functions > copies && counts.checks > copies);
    }
}

#[test]
fn a_choice_of_functions_passes() {
    for series in Series::ALL {
        let options = SplitOptions { only: vec![GATED.into()], ..seeded() };
        assert_eq!(Sample::new(series, DRIVER, &options).verdict().counts.hardened, 1);
    }
}

#[test]
fn the_output_of_another_module_fails() {
    let sample = Sample::new(Series::V6_1, DRIVER, &seeded());
    assert!(!verify::check(&stock(Series::V6_1, "e1000"), &sample.output.bytes).unwrap().passed());
}
