//! The output is right for another original, as if the rewriter had misread an instruction.

use verify::{Check, Violation};

use crate::sample::{Rewrite, Sample, TOOLS, assemble};

/// The instruction that `marker` gives.
const fn marker(number: u32) -> u32 {
    0x2408_7700 + number
}

const WRITES_S0: u32 = 0x2610_0004; // addiu $s0, $s0, 4
const STORES_S0: u32 = 0xac90_0000; // sw $s0, 0($a0)
const PASSES_S0: u32 = 0x0200_2025; // move $a0, $s0
const READS_AT: u32 = 0x0020_4025; // move $t0, $at
const ALIGNS_SP: u32 = 0x03a8_e824; // and $sp, $sp, $t0
const TAKES_STACK: u32 = 0x27bd_fff0; // addiu $sp, $sp, -16

fn assert_finds(sample: &Sample, (from, to): (u32, u32), violation: Violation, function: &str) {
    assert_eq!(sample.misread(from, to).finding(violation).place.name, function);
}

#[test]
fn a_direct_call_for_a_register_that_is_not_known_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        let missing = Violation::MissingCheck(Check::Pointer);
        assert_finds(&sample, (marker(1), WRITES_S0), missing, "known_calls__hdn");
    }
}

#[test]
fn an_address_that_escapes_needs_a_gate() {
    for sample in Sample::both(Rewrite::Split) {
        for escape in [STORES_S0, PASSES_S0] {
            assert_finds(&sample, (marker(1), escape), Violation::MissingGate, "inner");
        }
    }
}

#[test]
fn inserted_code_may_not_overwrite_a_live_register() {
    let clobbered = || Violation::RegisterClobbered;
    for sample in Sample::both(Rewrite::Split) {
        assert_finds(&sample, (marker(3), READS_AT), clobbered(), "slots");
    }
    for sample in Sample::both(Rewrite::Pic) {
        assert_finds(&sample, (marker(5), READS_AT), clobbered(), "scratch");
    }
    for sample in Sample::both(Rewrite::Instrument) {
        assert_finds(&sample, (marker(2), READS_AT), clobbered(), "pointers");
    }
}

#[test]
fn an_overlooked_write_to_the_stack_pointer_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        let missing = Violation::MissingCheck(Check::Stack);
        assert_finds(&sample, (marker(2), TAKES_STACK), missing, "pointers__hdn");
        let unknown = Violation::MustBeLeftAlone("it writes $sp in an unknown way");
        assert_finds(&sample, (marker(2), ALIGNS_SP), unknown, "pointers__hdn");
    }
}

#[test]
fn a_pointer_into_a_split_function_is_found() {
    for mut sample in Sample::both(Rewrite::Split) {
        // The first pointer in `.data` is to `traced`, whose gate has 8 bytes.
        for (file, amount) in [(&mut sample.original, 4), (&mut sample.output, 12)] {
            file.add(file.section(".data").start + 8, amount);
        }
        sample.finding(Violation::GateBypassed);
    }
}

#[test]
fn a_claimed_function_that_cuts_a_real_one_is_found() {
    const BREAK: u32 = 0x0077_000d;
    for tools in TOOLS {
        let sample = Sample::new(assemble(tools, "forms", &["--strip-unneeded"]), Rewrite::Split);
        // Without its `break`, `inner` runs into the function that is claimed to follow it.
        let violation = Violation::MustBeLeftAlone("it runs into the next piece");
        sample.misread(BREAK, marker(0)).finding(violation);
    }
}

#[test]
fn only_imports_that_are_merely_called_get_the_type_of_a_function() {
    for tools in TOOLS {
        let sample = Sample::new(assemble(tools, "imports", &[]), Rewrite::Split);
        let elf = sample.output.elf();
        let marked = elf.syms.iter().filter(|it| it.is_import() && it.is_function());
        assert_eq!(marked.map(|it| &elf.strtab[it.st_name]).collect::<Vec<_>>(), ["called"]);
        for escape in [STORES_S0, PASSES_S0] {
            sample.misread(marker(1), escape).finding(Violation::BadSymbol("called".into()));
        }
    }
}

#[test]
fn stripped_functions_that_nothing_names_are_no_finding() {
    for tools in TOOLS {
        Sample::new(assemble(tools, "unused", &["--strip-unneeded"]), Rewrite::Split);
    }
}
