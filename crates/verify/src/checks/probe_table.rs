//! Every number in the table of an instrumented file is in range, for `elfsplit.ko` checks none.

use std::collections::HashSet;

use crate::Violation;
use crate::elf::{Elf, Place};
use crate::probe_table::{Item, KERNEL, Part, ProbeTable, Record};
use crate::report::Report;

const COUNTED_LINK: u8 = 3;

pub fn check(output: &Elf, table: Option<&ProbeTable>, report: &mut Report) {
    let Some(table) = table.filter(|table| table.is_readable) else {
        return;
    };
    let mut checker = Checker { output, table, report };
    checker.check_records();
    checker.check_functions();
    checker.check_shapes();
    checker.check_addresses();
}

struct Checker<'c, 'a> {
    output: &'c Elf<'a>,
    table: &'c ProbeTable<'a>,
    report: &'c mut Report,
}

impl Checker<'_, '_> {
    fn require(&mut self, holds: bool, place: Place, fault: &'static str) {
        if !holds {
            self.report.add(place, Violation::BadProbeTable(fault));
        }
    }

    fn require_index(&mut self, item: Item, index: u32, part: Part) {
        let fault = match part {
            Part::Functions => "no such function",
            Part::Variables => "no such variable",
            _ => "no such shape",
        };
        self.require((index as usize) < self.table.count(part), item.place, fault);
    }

    fn require_run(&mut self, item: Item, first: u32, count: u32, part: Part) {
        let fits = first as usize + count as usize <= self.table.count(part);
        self.require(fits, item.place, "a run leaves its part");
    }

    fn check_records(&mut self) {
        for item in self.table.items(Part::Probes) {
            let record = Record::read(item);
            let knows_its_place = i64::from(record.offset) == item.place.offset;
            self.require(knows_its_place, item.place, "a record has the wrong offset");
            self.require(record.is_unused, item.place, "a counter is not zero");
            self.require_index(item, record.shape, Part::Shapes);
            for end in [record.caller, record.callee].into_iter().filter(|&end| end != KERNEL) {
                self.require_index(item, end, Part::Functions);
            }
        }
        let (indirect, slots) = (self.table.part(Part::Indirect), self.table.count(Part::Indirect));
        let fault = "the hash table's size is no power of two";
        self.require(slots == 0 || slots.is_power_of_two(), indirect.place, fault);
        let is_empty = indirect.bytes.iter().all(|&byte| byte == 0);
        self.require(is_empty, indirect.place, "a counter is not zero");
    }

    fn check_functions(&mut self) {
        for item in self.table.items(Part::Functions) {
            let [shape, first, count] = item.words();
            self.require_index(item, shape, Part::Shapes);
            self.require_run(item, first, count, Part::Uses);
        }
        for item in self.table.items(Part::Uses) {
            self.require_index(item, item.words::<1>()[0], Part::Variables);
        }
    }

    fn check_shapes(&mut self) {
        for item in self.table.items(Part::Shapes) {
            let [_, first, count] = item.words();
            self.require_run(item, first, count, Part::Links);
        }
        for item in self.table.items(Part::Links) {
            let [_, shape, _, rest] = item.words();
            self.require_index(item, shape, Part::Shapes);
            // The kernel reads a length into 8 bytes of its stack.
            let is_known = matches!(
                rest.to_le_bytes(),
                [..COUNTED_LINK, 0, 0, 0] | [COUNTED_LINK, 1..=8, 0, 0]
            );
            self.require(is_known, item.place, "a link has the wrong kind or size of length");
        }
    }

    /// Where the targets lead is for `probes`, which knows the functions.
    fn check_addresses(&mut self) {
        let (table, output) = (self.table, self.output);
        for item in table.items(Part::Targets) {
            self.require_index(item, item.words::<3>()[2], Part::Functions);
        }
        for item in table.items(Part::Variables) {
            let [_, _, shape] = item.words();
            self.require_index(item, shape, Part::Shapes);
            let size = table.item(Part::Shapes, shape as usize).map_or(0, |it| it.words::<1>()[0]);
            let place = output.pointer_at(item.place).and_then(|target| target.place());
            let is_data = place.is_some_and(|place| {
                let section = &output.sections[place.section];
                section.is_loaded()
                    && !section.is_code()
                    && u64::try_from(place.offset)
                        .is_ok_and(|at| at + u64::from(size) <= section.size)
            });
            self.require(is_data, item.place, "a variable is not in the module's data");
        }
        let addresses = table.items(Part::Targets).chain(table.items(Part::Variables));
        let fields: HashSet<_> = addresses.map(|item| item.place.offset).collect();
        for reloc in &output.sections[table.section].relocs {
            let place = Place::new(table.section, reloc.offset);
            self.require(fields.contains(&reloc.offset), place, "a relocation of no address");
        }
    }
}
