//! Damage to the kernel's tables and to ORC.

use goblin::elf::reloc::R_X86_64_PC32;
use guest::Series;
use verify::Violation;

use crate::image::Image;
use crate::sample::{DRIVER, GATED, Sample};

const ORC_BYTES: i64 = 6;

/// The tables of `DRIVER`, with the size of an entry and whether it names a kind of instruction.
fn tables(series: Series) -> Vec<(&'static str, usize, bool)> {
    let mut tables = vec![
        ("__mcount_loc", 8, true),
        (".return_sites", 4, true),
        (".retpoline_sites", 4, true),
        (".smp_locks", 4, true),
        ("__jump_table", 16, true),
        ("__bug_table", 12, true),
        ("__ex_table", 12, false),
    ];
    if series == Series::V6_12 {
        tables.extend([(".call_sites", 4, true), ("__patchable_function_entries", 8, true)]);
    }
    tables
}

#[test]
fn a_missing_entry_is_found_in_each_table() {
    for sample in Sample::both(DRIVER) {
        for (table, size, _) in tables(sample.series) {
            sample.expect(Violation::MissingEntry(table), |output| output.shorten(table, size));
        }
    }
}

#[test]
fn an_entry_on_the_wrong_instruction_is_found_in_each_table() {
    for sample in Sample::both(DRIVER) {
        let push = sample.output.find(sample.output.symbol(GATED).at, &[0x41, 0x57]);
        for (table, ..) in tables(sample.series).into_iter().filter(|&(.., typed)| typed) {
            let first = &sample.output.relocs_in(table)[0];
            sample.expect(Violation::WrongInstruction(table), |it| it.retarget(first, push));
        }
    }
}

#[test]
fn an_extra_entry_is_found() {
    const TABLE: &str = ".return_sites";
    for sample in Sample::both(DRIVER) {
        sample.expect(Violation::ExtraEntry(TABLE), |output| {
            let entries = output.contents(TABLE).to_vec();
            output.replace(TABLE, &[&entries[..], &[0; 4]].concat());
            let end = output.section(TABLE).plus(entries.len() as i64);
            output.add_reloc(end, R_X86_64_PC32, output.relocs_in(TABLE)[0].target);
        });
    }
}

#[test]
fn swapped_entries_are_found_among_originals_and_twins() {
    const TABLE: &str = ".retpoline_sites";
    for sample in Sample::both(DRIVER) {
        let entries = sample.output.relocs_in(TABLE);
        for [a, b] in [entries.first_chunk().unwrap(), entries.last_chunk().unwrap()] {
            sample.expect(Violation::EntryChanged(TABLE), |output| {
                output.retarget(a, b.target);
                output.retarget(b, a.target);
            });
        }
    }
}

#[test]
fn a_changed_payload_is_found() {
    for sample in Sample::both("kvm_intel") {
        for table in ["__bug_table", "__ex_table", ".altinstructions"] {
            let (start, size) = (sample.output.section(table), sample.output.contents(table).len());
            for payload in [start.plus(8), start.plus(size as i64 - 4)] {
                sample.expect(Violation::EntryChanged(table), |output| output.flip(payload, 2));
            }
        }
    }
}

#[test]
fn a_twin_that_leads_to_the_base_copy_is_found() {
    for sample in Sample::both(DRIVER) {
        let relocs = sample.output.relocs_in("__jump_table");
        let text = sample.output.section(".text.hdn").0;
        let twin = relocs.chunks(3).find(|entry| entry[0].target.0 == text).unwrap();
        sample.expect(Violation::HardenedReachesBase, |it| it.retarget(&twin[1], relocs[1].target));
    }
}

#[test]
fn a_probe_that_faults_to_no_stub_is_found() {
    for sample in Sample::both(DRIVER) {
        let relocs = sample.output.relocs_in("__ex_table");
        let [probe, stub] = relocs.last_chunk().unwrap();
        let skip = |output: &mut Image| output.retarget(stub, probe.target.plus(7));
        sample.expect(Violation::EntryChanged("__ex_table"), skip);
    }
}

#[test]
fn a_wrong_orc_state_inside_a_clearing_is_found() {
    for sample in Sample::both("autofs4") {
        let output = &sample.output;
        let inside =
            output.find(output.section(".text.hdn"), &[0x57, 0x51, 0x50, 0x48, 0x8d]).plus(1);
        let index = output.relocs_in(".orc_unwind_ip").iter().position(|it| it.target == inside);
        let depth = output.section(".orc_unwind").plus(index.unwrap() as i64 * ORC_BYTES);
        sample.expect(Violation::OrcMismatch, |output| output.flip(depth, 8));
    }
}

#[test]
fn a_wrong_orc_state_is_found() {
    for sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let (states, addresses) =
            (output.section(".orc_unwind"), output.relocs_in(".orc_unwind_ip"));
        let text = output.section(".text.hdn");
        let after_push = output.find(output.symbol(GATED).at, &[0x41, 0x57]).plus(2);
        let terminator = addresses.iter().map(|it| it.target).filter(|it| it.0 == text.0).max();
        for place in [after_push, terminator.unwrap()] {
            let index = addresses.iter().position(|reloc| reloc.target == place).unwrap();
            let depth = states.plus(index as i64 * ORC_BYTES);
            sample.expect(Violation::OrcMismatch, |output| output.flip(depth, 8));
        }
        let late = addresses.iter().find(|reloc| reloc.target == after_push).unwrap();
        sample.expect(Violation::OrcMismatch, |output| output.retarget(late, after_push.plus(1)));
    }
}
