//! Damage to tables, data, sections and symbols gives the finding that names it.

use verify::Violation;

use crate::sample::{File, Rewrite, Sample};

// Fields of a section header.
const FLAGS: usize = 8;
const SIZE: usize = 20;

/// Cuts the last entry off a table, and leaves its relocations without effect.
fn shorten(file: &mut File, table: &str, bytes: usize) {
    let end = file.section(table).end;
    for field in (end - bytes..end).step_by(4) {
        file.write(file.relocation(table, field) + 4, 0);
    }
    file.add(file.section_header(table) + SIZE, -(bytes as i32));
}

#[test]
fn a_wrong_table_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        for table in ["__mcount_loc", "_kprobe_blacklist"] {
            sample.expect(Violation::MissingEntry(table), |file| shorten(file, table, 4));
            sample.expect(Violation::ExtraEntry(table), |file| {
                file.add(file.section(table).end - 4, 4)
            });
        }
        for table in ["__mcount_loc", "_kprobe_blacklist", "__ex_table", "__jump_table"] {
            sample.expect(Violation::EntryChanged(table), |file| {
                file.add(file.section(table).start, 4)
            });
        }
        sample.expect(Violation::MissingEntry("__ex_table"), |file| shorten(file, "__ex_table", 8));
        for table in ["__ex_table", "__jump_table"] {
            sample
                .expect(Violation::WrongTarget, |file| file.add(file.section(table).start + 4, 4));
        }
    }
}

#[test]
fn no_word_of_a_table_or_of_data_can_change() {
    let names = [
        "__mcount_loc",
        "_kprobe_blacklist",
        "__ex_table",
        "__jump_table",
        ".data",
        ".rodata",
        ".rodata.hdn",
        ".modinfo",
    ];
    for sample in Sample::both(Rewrite::Split) {
        for position in names.into_iter().flat_map(|name| sample.output.section(name).step_by(4)) {
            let mut damaged = sample.clone();
            damaged.output.0[position] ^= 4;
            assert!(!damaged.verdict().passed(), "{position:#x}");
        }
    }
}

#[test]
fn a_wrong_file_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        let start = |name| sample.output.section(name).start;
        sample.expect(Violation::DataChanged, |file| file.add(start(".data"), 1));
        sample.expect(Violation::MissingDependency, |file| file.0[start(".modinfo") + 8] ^= 1);
        for field in [8, 24, 28] {
            sample.expect(Violation::BadDescriptor, |file| file.add(start(".elfsplit") + field, 4));
        }
        for name in [".data", ".text.hdn"] {
            sample.expect(Violation::SectionChanged, |file| {
                file.add(file.section_header(name) + FLAGS, 0x10)
            });
        }
        for violation in [Violation::MissingSection, Violation::ExtraSection] {
            sample.expect(violation, |file| file.add(file.section_header(".reginfo"), 1));
        }
        sample.expect(Violation::BadSymbol("variable".into()), |file| {
            file.add(file.symbol_record("variable") + 4, 4)
        });
        sample.expect(Violation::Misplaced, |file| file.add(file.symbol_record("leaf") + 4, 1));
        let name = start("__versions") + 64 + 4;
        let import = sample.output.0[name..].split(|&byte| byte == 0).next().unwrap();
        let import = String::from_utf8(import.into()).unwrap();
        sample.expect(Violation::BadVersion(import), |file| file.0[name] ^= 1);
        sample.expect(Violation::StaleIdentity("build ID"), |file| {
            let [old, new] =
                [&sample.original, &sample.output].map(|it| it.section(".note.gnu.build-id"));
            file.0[new].copy_from_slice(&sample.original.0[old]);
        });
    }
}
