//! The sequences of the format that no stock module needs, in an object that is not yet a module.

use guest::Series;
use verify::{Check, Violation};

use crate::sample::{Sample, assemble, seeded};

fn sample() -> Sample {
    Sample::split(Series::V6_1, assemble("rare_forms"), &seeded())
}

#[test]
fn all_but_the_array_is_hardened_and_passes() {
    let counts = sample().verdict().counts;
    assert_eq!((counts.functions, counts.hardened, counts.gates), (11, 9, 9));
}

#[test]
fn every_byte_of_rare_forms_matters() {
    sample().assert_every_byte_of_code_matters();
}

#[test]
fn a_check_of_the_wrong_register_is_found() {
    let sample = sample();
    let text = sample.output.section(".text.hdn");
    let push_r12 = sample.output.find(text, &[0x41, 0x54, 0xe8]);
    sample.expect(Violation::MissingCheck(Check::Stack), |it| it.flip(push_r12.plus(1), 1));
    let call_r11 = sample.output.find(text, &[0x41, 0xff, 0xd3]);
    sample.expect(Violation::MissingCheck(Check::Pointer), |it| it.flip(call_r11.plus(2), 1));
}

#[test]
fn a_string_store_that_is_too_short_is_found() {
    let sample = sample();
    let text = sample.output.section(".text.hdn");
    let count = sample.output.find(text, &[0x48, 0x8d, 0x7c, 0x24, 0x18, 0xb9]).plus(6);
    sample.expect(Violation::MissingCheck(Check::Clearing), |it| it.write(count, &[1, 0]));
}

#[test]
fn a_gate_that_overwrites_live_flags_is_found() {
    let mut sample = sample();
    // As if the rewriter had taken `adc` for `add`.
    for image in [&mut sample.original, &mut sample.output] {
        let copies = image.symbols.iter().filter(|it| it.name.starts_with("ignores_flags"));
        let adds: Vec<_> = copies.map(|it| image.find(it.at, &[0x48, 0x83, 0xc0, 0x2a])).collect();
        adds.into_iter().for_each(|add| image.write(add.plus(2), &[0xd0]));
    }
    assert_eq!(sample.finding(Violation::FlagsClobbered).place.name, "ignores_flags");
}

#[test]
fn a_double_shift_ends_the_life_of_the_flags_only_if_it_shifts() {
    let sample = Sample::split(Series::V6_1, assemble("double_shift"), &seeded());
    let by_zero = sample.misread(&[0x48, 0x0f, 0xa4, 0xf7, 3], &[0x48, 0x0f, 0xa4, 0xf7, 0]);
    by_zero.finding(Violation::FlagsClobbered);
}

#[test]
fn an_array_of_functions_that_lost_its_spacing_is_found() {
    const SYMBOL_BYTES: i64 = 24;
    let sample = sample();
    let index = sample.output.symbols.iter().position(|symbol| symbol.name == "second").unwrap();
    let second = sample.output.symbols[index].at;
    let value = sample.output.section(".symtab").plus(index as i64 * SYMBOL_BYTES + 8);
    let finding = sample.expect(Violation::Misplaced, |output| {
        output.write(second, &[0xcc, 0xc3]);
        output.write(value, &(second.1 + 1).to_le_bytes());
    });
    assert_eq!(finding.place.name, "second");
}

#[test]
fn a_check_inside_an_alternative_is_found() {
    const TABLE: &str = ".altinstructions";
    let mut sample = sample();
    // As if the rewriter had overlooked that the alternative covers the indirect call.
    for image in [&mut sample.original, &mut sample.output] {
        for entry in image.relocs_in(TABLE).iter().step_by(2) {
            image.write(entry.field.plus(10), &[3]);
        }
    }
    let finding = sample.finding(Violation::PatchSiteLength(TABLE));
    assert_eq!(finding.place.name, "has_alternative__hdn");
}
