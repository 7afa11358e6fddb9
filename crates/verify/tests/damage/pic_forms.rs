//! Conversions that few stock modules have, and those that would be wrong for other code.

use guest::Series;
use verify::{Form, Violation};

use crate::sample::{Sample, assemble, moving};

fn sample() -> Sample {
    Sample::converted(Series::V6_1, assemble("pic_forms"), &moving())
}

/// A load from the stack with the displacement `from` gets the displacement `to`.
fn with_stack_access(from: i8, to: i8) -> Sample {
    let load = |displacement: i8| [0x48, 0x8b, 0x44, 0x24, displacement as u8];
    sample().misread(&load(from), &load(to))
}

#[test]
fn every_byte_of_rare_conversions_matters() {
    let sample = sample();
    let form = sample.verdict().form;
    assert!(matches!(form, Form::PositionIndependent { moved: 7, wrappers: 4, encrypting: 7, .. }));
    sample.assert_every_byte_of_code_matters();
    let once = Sample::converted(Series::V6_1, assemble("pic_forms"), &Default::default());
    once.assert_every_byte_of_code_matters();
}

#[test]
fn a_scratch_register_must_be_dead() {
    let overwrite = [0xb9, 0x11, 0x11, 0x11, 0x11];
    // add $0x1111, %cx; then mov $0x1111, %cx; nop
    for other in [[0x66, 0x81, 0xc1, 0x11, 0x11], [0x66, 0xb9, 0x11, 0x11, 0x90]] {
        sample().misread(&overwrite, &other).finding(Violation::RegisterClobbered);
    }
}

#[test]
fn assembly_must_not_jump_to_an_address_that_it_takes_in_itself() {
    // Without encryption, to which the new jump would be an exit.
    let sample = Sample::converted(Series::V6_1, assemble("pic_forms"), &Default::default());
    // mov %dl, %dl becomes jmp *%rdx
    sample.misread(&[0x88, 0xd2], &[0xff, 0xe2]).finding(Violation::WrapperBypassed);
}

#[test]
fn a_function_that_reads_its_return_address_must_not_encrypt() {
    let reads = Violation::BadEncryption("the function can read its return address");
    with_stack_access(-0x22, 0).finding(reads);
}

#[test]
fn a_wrapper_must_pass_on_the_arguments_that_are_read() {
    assert_eq!(with_stack_access(-0x33, -8).verdict().findings, []);
    assert_eq!(
        with_stack_access(-0x33, 8).finding(Violation::ArgumentsLost).place.name,
        "tail_caller"
    );
    // This wrapper passes on eight words.
    assert_eq!(with_stack_access(-0x22, 64).verdict().findings, []);
    assert_eq!(
        with_stack_access(-0x22, 72).finding(Violation::ArgumentsLost).place.name,
        "compiled"
    );
}

#[test]
fn a_pointer_that_was_overlooked_is_found() {
    for (name, offset, violation) in [
        ("callee", 0, Violation::MissingWrapper),
        ("compiled", 5, Violation::WrapperBypassed),
        ("private", 2, Violation::VariableEscapes),
    ] {
        let mut sample = sample();
        let original = &mut sample.original;
        let (pointer, target) = (original.relocs_in(".data").remove(0), original.symbol(name).at);
        original.retarget(&pointer, target.plus(offset));
        sample.finding(violation);
    }
}

#[test]
fn a_moved_variable_keeps_its_value_and_its_width() {
    let sample = sample();
    sample.expect(Violation::DataChanged, |file| file.flip(file.symbol("private").at, 1));
    // The load becomes one of a single byte.
    let load = |opcode| [opcode, 0x05, 0, 0, 0, 0, 0x85, 0xc0];
    sample.misread(&load(0x8b), &load(0x8a)).finding(Violation::VariableEscapes);
}

#[test]
fn a_replacement_is_as_clean_as_its_site() {
    let sample = sample();
    let call = sample.output.relocs_in(".altinstr_replacement").remove(0);
    let outside = sample.output.section(".text.entries");
    sample.expect(Violation::EntryOnMovedCode(".altinstructions"), |file| {
        file.retarget(&call, outside)
    });
    let site = sample.output.relocs_in(".altinstructions").remove(0);
    sample.expect(Violation::WrapperBypassed, |file| file.retarget(&site, outside));
}

#[test]
fn a_function_that_the_kernel_finds_by_address_must_stay() {
    let banned = sample().misread(b".rodata.blacklist", b"_kprobe_blacklist");
    banned.finding(Violation::MustBeLeftAlone("breakpoints are banned from it"));
}

#[test]
fn what_cannot_be_converted_is_left_alone() {
    let original = assemble("pic_obstacles");
    let converted = elfsplit::pic(&original, &moving()).unwrap();
    assert_eq!(verify::check(&original, &converted.bytes).unwrap().findings, []);
    let names = |functions: Vec<elfsplit::LeftAlone>| {
        functions.into_iter().map(|function| function.name).collect::<Vec<_>>()
    };
    assert_eq!(
        names(converted.report.left_alone),
        ["loops_by_address", "jumps_from_cold", "stores_below_stack", "odd_paravirtual"]
    );
    assert_eq!(names(converted.report.pic.unwrap().unencrypted), ["pops_return_address"]);
}
