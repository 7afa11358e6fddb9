//! The rare forms pass as the rewriter writes them, and with no bit changed.

use elfsplit::{Hardenings, SplitOptions};
use verify::{Error, Form};

use crate::sample::{File, Rewrite, Sample, TOOLS, assemble};

#[test]
fn all_but_init_code_and_the_glued_pair_is_hardened() {
    for sample in Sample::both(Rewrite::Split) {
        let counts = sample.verdict().counts;
        // Only split code calls `leaf`, `inner` and `elsewhere`.
        assert_eq!((counts.functions, counts.hardened, counts.gates), (23, 19, 16));
    }
}

#[test]
fn each_form_is_named() {
    let form = |rewrite| Sample::new(assemble(TOOLS[1], "forms", &[]), rewrite).verdict().form;
    assert_eq!([Rewrite::Relift, Rewrite::Pic].map(form), [Form::Relifted, Form::Got]);
    assert!(matches!(form(Rewrite::Instrument), Form::Instrumented { probes: 10.., .. }));
}

#[test]
fn each_choice_of_hardenings_passes() {
    for (tools, bits) in TOOLS.into_iter().flat_map(|it| (0..8).map(move |bits| (it, bits))) {
        let [stack_check, stack_clear, fptr] = [1, 2, 4].map(|bit| bits & bit != 0);
        let hardenings = Hardenings { stack_check, stack_clear, fptr };
        let original = assemble(tools, "forms", &[]);
        let output = elfsplit::split(
            &original,
            &SplitOptions { hardenings, seed: Some(1), ..Default::default() },
        );
        let verdict = verify::check(&original, &output.unwrap().bytes).unwrap();
        assert_eq!(verdict.findings, [], "{hardenings:?}");
        assert_eq!(
            verdict.form,
            Form::Split(verify::Hardenings { stack_check, stack_clear, fptr })
        );
    }
}

#[test]
fn stripped_forms_pass() {
    for (tools, rewrite) in TOOLS.into_iter().flat_map(|it| Rewrite::ALL.map(|how| (it, how))) {
        let sample = Sample::new(assemble(tools, "forms", &["--strip-unneeded"]), rewrite);
        let counts = sample.verdict().counts;
        assert!(
            counts.functions >= 21 && (rewrite != Rewrite::Split || counts.hardened >= 19),
            "{counts:?}"
        );
    }
}

#[test]
fn branches_pushed_out_of_range_pass() {
    for (tools, rewrite) in TOOLS.into_iter().flat_map(|it| Rewrite::ALL.map(|how| (it, how))) {
        let sample = Sample::new(assemble(tools, "far", &[]), rewrite);
        let name = if rewrite == Rewrite::Split { "far__hdn" } else { "far" };
        if rewrite != Rewrite::Relift {
            // `beq $a0, $a1` has become `bne`, and must skip just the jump.
            let opposite = sample.output.find(name, 0x1485);
            sample.expect(verify::Violation::WrongTarget, |file| file.add(opposite, 1));
        }
    }
}

#[test]
fn every_bit_of_code_matters() {
    // Each byte order takes half of the bits.
    let forms = [Rewrite::Split, Rewrite::Pic, Rewrite::Instrument];
    for (index, sample) in forms.into_iter().flat_map(Sample::both).enumerate() {
        let bits = || (index as u32 % 2..32).step_by(2);
        for (position, bit) in sample
            .output
            .code()
            .into_iter()
            .step_by(4)
            .flat_map(|it| bits().map(move |bit| (it, bit)))
        {
            let (mut damaged, word) = (sample.output.clone(), sample.output.word(position));
            damaged.write(position, word ^ 1 << bit);
            // The code of a `break` that nothing gets to, and the two ways to write `move`.
            let is_harmless =
                word == 0xd && (6..26).contains(&bit) || word & 0xfc1f_07ff == 0x25 && bit == 2;
            let passes = verify::check(&sample.original.0, &damaged.0).is_ok_and(|it| it.passed());
            assert!(!passes || is_harmless, "bit {bit} of {word:#010x} at {position:#x}");
        }
    }
}

/// Here any outcome but a panic is right, for a file may be changed and still be good.
#[test]
fn no_damage_to_either_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for sample in Rewrite::ALL.into_iter().flat_map(Sample::both) {
        let mut failures = 0;
        for _ in 0..1000 {
            let mut files = [sample.original.0.clone(), sample.output.0.clone()];
            let file = &mut files[random.usize(..2)];
            let position = random.usize(..file.len());
            file[position] ^= if random.bool() { 1 << random.u8(..8) } else { random.u8(1..) };
            failures +=
                usize::from(!verify::check(&files[0], &files[1]).is_ok_and(|it| it.passed()));
        }
        assert!(failures > 500, "{failures}");
    }
}

#[test]
fn other_kinds_of_mips_are_refused() {
    const FLAGS: usize = 36;
    let [little, big] = Sample::both(Rewrite::Relift);
    let cause = |original: &File, output: &File| match verify::check(&original.0, &output.0) {
        Err(Error::Unreadable { cause, .. }) => cause,
        other => panic!("{other:?}"),
    };
    assert!(cause(&little.original, &big.output).contains("another kind of MIPS"));
    for flags in [0x7200_1000, 0x7400_1000, 0x9000_1000, 0x8000_0020] {
        let mut other = little.original.clone();
        other.write(FLAGS, flags);
        assert!(cause(&other, &other).contains("MIPS64, microMIPS, MIPS16 or R6"));
    }
}
