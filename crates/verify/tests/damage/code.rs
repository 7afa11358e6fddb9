//! Damage to instructions, gates and labels.

use goblin::elf::reloc::R_X86_64_PC32;
use guest::Series;
use verify::Violation;

use crate::image::{At, Image, Reloc};
use crate::sample::{DRIVER, GATED, Sample, seeded};

const PUSH_R15: &[u8] = &[0x41, 0x57];
const HARDENED: &str = "e1000_xmit_frame__hdn";

/// The field of a call between two hardened functions, and the callee.
fn hardened_call(output: &Image) -> (At, String) {
    let text = output.section(".text.hdn");
    let mut calls = output.contents(".text.hdn").windows(5).enumerate();
    let callee = |(offset, bytes): (usize, &[u8])| {
        let distance = i32::from_le_bytes(bytes.strip_prefix(&[0xe8])?.try_into().unwrap());
        let field = text.plus(offset as i64 + 1);
        let target = field.plus(4 + i64::from(distance));
        let symbol = output.symbols.iter().find(|symbol| symbol.at == target && distance != 0)?;
        Some((field, symbol.name.strip_suffix("__hdn")?.to_owned()))
    };
    calls.find_map(callee).unwrap()
}

fn pointer_to(image: &Image, function: &str) -> Reloc {
    let entry = image.symbol(function).at;
    image.relocs_in(".rodata").into_iter().find(|reloc| reloc.target == entry).unwrap()
}

#[test]
fn a_changed_instruction_is_found_in_either_copy() {
    for sample in Sample::both(DRIVER) {
        for (name, violation) in
            [(GATED, Violation::BaseCodeChanged), (HARDENED, Violation::HardenedCodeChanged)]
        {
            let entry = sample.output.symbol(name).at;
            let push = sample.output.find(entry, PUSH_R15);
            let finding = sample.expect(violation, |output| output.flip(push.plus(1), 1));
            assert_eq!(finding.place.to_string(), format!("{name}+{:#x}", push.1 - entry.1));
        }
    }
}

#[test]
fn a_changed_target_is_found() {
    for sample in Sample::both(DRIVER) {
        let relocs = sample.output.relocs_in(".text");
        let call = relocs.iter().find(|reloc| reloc.symbol == "kfree").unwrap();
        let other = sample.output.symbol(GATED).at.plus(-4);
        sample.expect(Violation::WrongTarget, |output| output.retarget(call, other));
        sample.expect(Violation::WrongTarget, |output| output.remove(call));
    }
}

#[test]
fn a_hardened_call_of_the_base_copy_is_found() {
    for sample in Sample::both(DRIVER) {
        let (field, callee) = hardened_call(&sample.output);
        sample.expect(Violation::HardenedReachesBase, |output| {
            output.write(field, &[0; 4]);
            output.add_reloc(field, R_X86_64_PC32, output.symbol(&callee).at.plus(-4));
        });
    }
}

#[test]
fn a_call_past_the_entry_check_is_found() {
    const PROBE_BYTES: i64 = 7;
    for sample in Sample::both(DRIVER) {
        let (field, callee) = hardened_call(&sample.output);
        let past =
            sample.output.symbol(&format!("{callee}__hdn")).at.plus(sample.head() + PROBE_BYTES);
        let distance = (past.1 - field.1 - 4) as i32;
        sample.expect(Violation::CheckBypassed, |it| it.write(field, &distance.to_le_bytes()));
    }
}

#[test]
fn a_jump_table_into_the_base_copy_is_found() {
    for sample in Sample::both("crc32c_intel") {
        let output = &sample.output;
        let (copy, table) = (output.section(".rodata.hdn"), output.relocs_in(".rodata"));
        let load = output.relocs_in(".text.hdn").into_iter().find(|it| it.target.0 == copy.0);
        let slot = &output.relocs_in(".rodata.hdn")[5];
        sample.expect(Violation::HardenedReachesBase, |it| it.retarget(slot, table[5].target));
        sample.expect(Violation::HardenedReachesBase, |it| {
            it.retarget(&load.unwrap(), table[0].field)
        });
    }
}

#[test]
fn code_in_the_padding_is_found() {
    for sample in Sample::both(DRIVER) {
        let padding = sample.output.find(sample.output.section(".text.hdn"), &[0xcc; 8]).plus(4);
        sample.expect(Violation::StrayCode, |output| output.write(padding, &[0xc3]));
    }
}

#[test]
fn a_pointer_to_a_function_without_a_gate_is_found() {
    for mut sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let gates: Vec<_> = output.relocs_in("__jump_table").iter().map(|it| it.target).collect();
        let ungated = (output.symbols.iter())
            .filter_map(|symbol| symbol.name.strip_suffix("__hdn"))
            .filter(|name| !name.starts_with("__pfx_"))
            .find(|name| !gates.contains(&output.symbol(name).at.plus(sample.head())))
            .unwrap()
            .to_owned();
        // As if the rewriter had overlooked this pointer when it chose the gates.
        for image in [&mut sample.original, &mut sample.output] {
            image.retarget(&pointer_to(image, GATED), image.symbol(&ungated).at);
        }
        assert_eq!(sample.finding(Violation::MissingGate).place.name, ungated);
    }
}

#[test]
fn a_pointer_behind_a_gate_is_found() {
    for mut sample in Sample::both(DRIVER) {
        for image in [&mut sample.original, &mut sample.output] {
            let body = image.find(image.symbol(GATED).at, PUSH_R15);
            image.retarget(&pointer_to(image, GATED), image.find(body, &[0xe8, 0, 0, 0, 0]));
        }
        assert_eq!(sample.finding(Violation::GateBypassed).place.name, ".rodata");
    }
}

#[test]
fn a_gate_that_chooses_wrongly_is_found() {
    for sample in Sample::both(DRIVER) {
        let relocs = sample.output.relocs_in(".text");
        let call = relocs.iter().position(|reloc| reloc.symbol == "__elfsplit_gate").unwrap();
        let jne = &relocs[call + 1];
        sample.expect(Violation::BadGate, |output| output.flip(jne.field.plus(-1), 1));
        sample.expect(Violation::BadGate, |output| output.retarget(jne, jne.target.plus(5)));
    }
}

#[test]
fn wrong_labels_and_alternate_addresses_are_found() {
    for sample in Sample::both(DRIVER) {
        let label = sample.padded(HARDENED).plus(-16);
        sample.expect(Violation::BadLabel, |output| output.flip(label.plus(3), 1));
        for name in [GATED, HARDENED] {
            let word = sample.output.reloc_at(sample.padded(name).plus(-8)).unwrap();
            let base = sample.output.symbol(GATED).at;
            sample.expect(Violation::BadAlternateAddress, |output| output.retarget(&word, base));
            sample.expect(Violation::BadAlternateAddress, |output| output.remove(&word));
        }
    }
}

#[test]
fn a_label_that_occurs_in_the_code_is_found() {
    for sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let old = output.bytes_from(sample.padded(HARDENED).plus(-16))[..8].to_vec();
        let new = output.bytes_from(output.find(output.symbol(GATED).at, PUSH_R15))[..8].to_vec();
        let inverted: Vec<_> = new.iter().map(|byte| !byte).collect();
        sample.expect(Violation::LabelNotUnique, |output| {
            output.write(output.section(".elfsplit").plus(16), &inverted);
            for _ in 0..sample.verdict().counts.hardened {
                output.write(output.find(output.section(".text.hdn"), &old), &new);
            }
        });
    }
}

#[test]
fn a_lost_endbr_is_found() {
    let sample = Sample::new(Series::V6_12, DRIVER, &seeded());
    let entry = sample.output.symbol(GATED).at;
    sample.expect(Violation::LostEndbr, |output| output.write(entry, &[0x0f, 0x1f, 0x40, 0x00]));
    sample.expect(Violation::LostEndbr, |it| it.retarget(&pointer_to(it, GATED), entry.plus(4)));
    sample.expect(Violation::LostEndbr, |output| {
        let seals = output.contents(".ibt_endbr_seal").to_vec();
        output.replace(".ibt_endbr_seal", &[&seals[..], &[0; 4]].concat());
        let end = output.section(".ibt_endbr_seal").plus(seals.len() as i64);
        output.add_reloc(end, R_X86_64_PC32, entry);
    });
}

#[test]
fn an_undecodable_original_is_not_passed_in_silence() {
    for mut sample in Sample::both(DRIVER) {
        let push = sample.original.find(sample.original.symbol(GATED).at, PUSH_R15);
        sample.original.write(push, &[0x06, 0x06]);
        sample.output = sample.original.clone();
        assert_eq!(sample.finding(Violation::Undecodable).place.name, GATED);
    }
}
