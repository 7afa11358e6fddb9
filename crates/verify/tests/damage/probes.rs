//! Damage to the probes of instrumented stock modules, and to their table.

use guest::Series;
use verify::{Form, Violation};

use crate::good::ODD_MODULES;
use crate::image::{At, Image, Reloc};
use crate::sample::{DRIVER, Sample, stock};

const TABLE: &str = ".elfsplit.probes";
const ROUTINE: &str = "__elfsplit_probe";

/// The parts, by their index in the header.
const PROBES: i64 = 0;
const INDIRECT: i64 = 1;
const FUNCTIONS: i64 = 3;
const USES: i64 = 4;
const SHAPES: i64 = 5;
const LINKS: i64 = 6;
const TARGETS: i64 = 7;
const VARIABLES: i64 = 8;

/// The fields of a record.
const OFFSET: i64 = 24;
const CALLEE: i64 = 28;
const CALLER: i64 = 32;
const SHAPE: i64 = 36;
const FLAGS: i64 = 40;

fn both(name: &str) -> [Sample; 2] {
    Series::ALL.map(|series| Sample::instrumented(series, stock(series, name)))
}

fn word(image: &Image, at: At) -> u32 {
    u32::from_le_bytes(*image.bytes_from(at).first_chunk().unwrap())
}

/// Where the header has a part's offset, and then its count.
fn header(image: &Image, part: i64) -> At {
    image.section(TABLE).plus(32 + 8 * part)
}

fn start(image: &Image, part: i64) -> At {
    image.section(TABLE).plus(word(image, header(image, part)).into())
}

fn count(image: &Image, part: i64) -> u32 {
    word(image, header(image, part).plus(4))
}

/// The push of the record in each probe.
fn pushes(image: &Image) -> impl DoubleEndedIterator<Item = &Reloc> {
    let table = image.section(TABLE).0;
    image.relocs.iter().filter(move |reloc| reloc.target.0 == table)
}

#[test]
fn odd_modules_pass_instrumented() {
    for sample in ODD_MODULES.into_iter().flat_map(both) {
        let calls = sample.output.relocs.iter().filter(|reloc| reloc.symbol == ROUTINE).count();
        let form = sample.verdict().form;
        assert!(matches!(form, Form::Instrumented { probes, .. } if probes == calls), "{form:?}");
    }
}

#[test]
fn a_damaged_probe_is_found() {
    for sample in both(DRIVER) {
        let push = pushes(&sample.output).next().unwrap();
        let call = sample.output.reloc_at(push.field.plus(5)).unwrap();
        sample.expect(Violation::BadProbe, |output| output.remove(&call));
        // The operand of `lea 8(%rsp), %rsp`.
        sample.expect(Violation::BadProbe, |output| output.flip(call.field.plus(8), 0x18));
        let no_record = Violation::WrongRecord("it is no record of the table");
        for target in [push.target.plus(8), start(&sample.output, INDIRECT)] {
            sample.expect(no_record.clone(), |output| output.retarget(push, target));
        }
    }
}

#[test]
fn the_unwinder_and_the_loader_must_know_of_a_probe() {
    for sample in both(DRIVER) {
        let output = &sample.output;
        let pushed = pushes(output).next().unwrap().field.plus(4);
        let states = output.relocs_in(".orc_unwind_ip");
        let state = states.iter().position(|state| state.target == pushed).unwrap() as i64;
        sample.expect(Violation::OrcMismatch, |it| {
            it.flip(it.section(".orc_unwind").plus(6 * state), 8)
        });
        sample.expect(Violation::BadVersion(ROUTINE.into()), |it| it.shorten("__versions", 64));
        let name = output.find(output.section(".modinfo"), b"elfsplit");
        sample.expect(Violation::MissingDependency, |it| it.flip(name, 1));
        let symbol = output.find(output.section(".strtab"), b"__elfsplit_probes\0");
        sample.expect(Violation::BadSymbol("__elfsplit_probes".into()), |it| it.flip(symbol, 1));
        let flags = output.sections[output.section(TABLE).0].header + 8;
        sample.expect(Violation::SectionChanged, |it| it.bytes[flags] ^= 1);
        let id = ".note.gnu.build-id";
        sample.expect(Violation::StaleIdentity("build ID"), |it| {
            it.replace(id, sample.original.contents(id))
        });
        if sample.series == Series::V6_12 {
            sample
                .expect(Violation::MissingEntry(".call_sites"), |it| it.shorten(".call_sites", 4));
        }
    }
}

#[test]
fn a_record_that_does_not_fit_its_place_is_found() {
    for sample in both("romfs") {
        let output = &sample.output;
        let records = || pushes(output).map(|push| push.target);
        for record in records() {
            for flag in [1, 2, 4, 8, 16, 64, 128] {
                let mut damaged = sample.clone();
                damaged.output.flip(record.plus(FLAGS), flag);
                assert!(!damaged.verdict().passed(), "{record:?} with the flag {flag}");
            }
        }
        let is_inner_call = |record: &At| {
            [CALLER, CALLEE].iter().all(|&end| word(output, record.plus(end)) != u32::MAX)
                && word(output, record.plus(FLAGS)) == 0
        };
        let call = records().rfind(is_inner_call).unwrap();
        let [caller, callee] = [CALLER, CALLEE].map(|end| word(output, call.plus(end)));
        // A call of an import may count as an access, and this one may not.
        sample.expect(Violation::MissingProbe, |it| it.flip(call.plus(FLAGS), 32));
        for (field, value, violation) in [
            (FLAGS, 2, Violation::WrongRecord("its flags do not fit its place")),
            (CALLER, callee, Violation::WrongRecord("it names another caller")),
            (CALLEE, caller, Violation::WrongRecord("it names another callee")),
            (CALLER, u32::MAX, Violation::MisplacedProbe("it is not at a function's entry")),
        ] {
            sample.expect(violation, |it| it.write(call.plus(field), &value.to_le_bytes()));
        }
    }
}

/// The kernel would then look up the function 2^32 - 1.
#[test]
fn an_indirect_call_with_a_callee_is_found() {
    for sample in both(DRIVER) {
        let mut records = pushes(&sample.output).map(|push| push.target);
        let record = records.find(|it| word(&sample.output, it.plus(FLAGS)) & 1 != 0).unwrap();
        let violation = Violation::WrongRecord("it names another callee");
        sample.expect(violation, |output| output.write(record.plus(CALLEE), &[0; 4]));
    }
}

#[test]
fn a_number_out_of_range_is_found_in_each_part() {
    for sample in both(DRIVER) {
        let output = &sample.output;
        let (table, at, count) =
            (output.section(TABLE), |part| start(output, part), |part| count(output, part));
        let (out_of_place, run) = ("a part is out of place", "a run leaves its part");
        let wrong_link = "a link has the wrong kind or size of length";
        for (field, value, fault) in [
            (table.plus(8), 2, "it is not version 1"),
            (table.plus(12), at(VARIABLES).1 as u32, "its size does not end with the graph"),
            (table.plus(24), 1, "a counter is not zero"),
            (header(output, PROBES), 96, out_of_place),
            (header(output, USES), at(USES).1 as u32 + 4, out_of_place),
            (header(output, PROBES).plus(4), count(PROBES) + 1, out_of_place),
            (header(output, VARIABLES).plus(4), count(VARIABLES) + 1, out_of_place),
            (header(output, VARIABLES).plus(4), count(VARIABLES) - 1, "a relocation of no address"),
            (
                header(output, INDIRECT).plus(4),
                count(INDIRECT) - 1,
                "the hash table's size is no power of two",
            ),
            (at(PROBES), 1, "a counter is not zero"),
            (at(PROBES).plus(OFFSET), 0, "a record has the wrong offset"),
            (at(PROBES).plus(CALLEE), count(FUNCTIONS), "no such function"),
            (at(PROBES).plus(CALLER), count(FUNCTIONS), "no such function"),
            (at(PROBES).plus(SHAPE), count(SHAPES), "no such shape"),
            (at(INDIRECT).plus(OFFSET), 1, "a counter is not zero"),
            (at(FUNCTIONS), count(SHAPES), "no such shape"),
            (at(FUNCTIONS).plus(8), count(USES) + 1, run),
            (at(USES), count(VARIABLES), "no such variable"),
            (at(SHAPES).plus(8), count(LINKS) + 1, run),
            (at(LINKS).plus(4), count(SHAPES), "no such shape"),
            (at(LINKS).plus(12), 4, wrong_link),
            (at(LINKS).plus(12), 3 | 9 << 8, wrong_link),
            (at(TARGETS).plus(8), count(FUNCTIONS), "no such function"),
            (
                at(TARGETS).plus(8),
                word(output, at(TARGETS).plus(24)),
                "two targets have one number",
            ),
            (at(VARIABLES).plus(8), count(SHAPES), "no such shape"),
        ] {
            sample.expect(Violation::BadProbeTable(fault), |it| {
                it.write(field, &value.to_le_bytes())
            });
        }
        let alignment = output.sections[table.0].header + 48;
        sample.expect(Violation::BadProbeTable("it is not aligned"), |it| it.bytes[alignment] = 4);
    }
}

#[test]
fn a_wrong_address_in_the_table_is_found() {
    for sample in both(DRIVER) {
        let output = &sample.output;
        let [target, variable] =
            [TARGETS, VARIABLES].map(|it| output.reloc_at(start(output, it)).unwrap());
        let no_entry =
            Violation::BadProbeTable("a target is no function's entry, or is listed twice");
        sample.expect(no_entry.clone(), |it| it.retarget(&target, target.target.plus(5)));
        sample.expect(no_entry, |it| it.remove(&target));
        let no_data = Violation::BadProbeTable("a variable is not in the module's data");
        for place in [target.target, variable.target.plus(1 << 20)] {
            sample.expect(no_data.clone(), |it| it.retarget(&variable, place));
        }
    }
}
