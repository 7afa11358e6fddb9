//! Damage to stock modules in the position-independent form.

use elfsplit::PicOptions;
use goblin::elf::reloc::{R_X86_64_32S, R_X86_64_PC32};
use guest::Series;
use verify::{Check, Violation};

use crate::good::ODD_MODULES;
use crate::image::{At, Image, Reloc};
use crate::sample::{DRIVER, GATED, Sample, moving, seeded, stock};

const TEXT: &str = ".moving.text";
/// `xor %r11, (%rsp)`
const CIPHER: [u8; 4] = [0x4c, 0x31, 0x1c, 0x24];

fn both(options: &PicOptions) -> [Sample; 2] {
    Series::ALL.map(|series| Sample::converted(series, stock(series, DRIVER), options))
}

fn moved_code(file: &Image) -> At {
    file.symbol(&format!("{GATED}.moved")).at
}

#[test]
fn odd_modules_pass_in_both_modes_and_split() {
    for (series, name) in Series::ALL.into_iter().flat_map(|it| ODD_MODULES.map(|name| (it, name)))
    {
        let original = stock(series, name);
        let split = elfsplit::split(&original, &seeded()).unwrap().bytes;
        Sample::converted(series, original, &PicOptions::default());
        Sample::converted(series, split, &moving());
    }
}

#[test]
fn an_entry_of_the_got_holds_the_address_and_nothing_else() {
    for sample in both(&moving()) {
        let entries = sample.output.relocs_in(".moving.got");
        let wrappers = sample.output.section(".text.entries").0;
        let entry = entries.iter().find(|it| it.target.0 == wrappers).unwrap();
        sample.expect(Violation::BadGotEntry, |file| file.retarget(entry, entry.target.plus(1)));
        sample.expect(Violation::BadGotEntry, |file| file.retarget(entry, moved_code(file)));
        sample.expect(Violation::BadGotEntry, |file| file.remove(&entries[0]));
        let spare = entries.last().unwrap().field.plus(8);
        sample.expect(Violation::BadGotEntry, |file| {
            file.add_reloc(spare, entry.kind, moved_code(file))
        });
    }
}

#[test]
fn moved_code_refers_to_nothing_outside() {
    for sample in both(&moving()) {
        let file = &sample.output;
        let load = file
            .relocs_in(TEXT)
            .into_iter()
            .find(|it| it.target.0 == file.section(".moving.got").0)
            .unwrap();
        sample.expect(Violation::MovedCodeChanged, |file| {
            file.write_file(load.record + 8, &R_X86_64_32S.to_le_bytes())
        });
        let plt = file.symbol("__elfsplit_plt").at;
        let calls_first_stub = |at: &At| {
            let bytes = file.bytes_from(*at);
            bytes[0] == 0xe8
                && at.plus(5 + i64::from(i32::from_le_bytes(*bytes[1..].first_chunk().unwrap())))
                    == plt
        };
        let field = (0..plt.1).map(|it| At(plt.0, it)).find(calls_first_stub).unwrap().plus(1);
        sample.expect(Violation::NotPositionIndependent, |file| {
            file.add_reloc(field, R_X86_64_PC32, file.section(".init.text"));
        });
        // The next stub.
        sample.expect(Violation::BadGotEntry, |file| {
            file.write(field, &((plt.1 + 12 - field.1) as i32).to_le_bytes())
        });
    }
}

#[test]
fn data_leads_to_the_wrapper() {
    for sample in both(&PicOptions::default()) {
        let wrapper = sample.output.symbol(GATED).at;
        let pointer =
            sample.output.relocs_in(".rodata").into_iter().find(|it| it.target == wrapper).unwrap();
        let violation = if sample.series == Series::V6_1 {
            Violation::WrongTarget
        } else {
            Violation::LostEndbr
        };
        sample.expect(violation, |file| file.retarget(&pointer, moved_code(file)));
    }
}

#[test]
fn stubs_and_wrappers_are_exact() {
    for sample in [moving(), PicOptions::default()].iter().flat_map(both) {
        for array in ["__elfsplit_plt", "__elfsplit_thunks"] {
            // The int3 that catches speculation becomes a nop.
            sample.expect(Violation::BadStub, |file| {
                file.write(file.symbol(array).at.plus(5), &[0x90])
            });
        }
        sample.expect(Violation::BadWrapper, |file| {
            file.flip(file.symbol(GATED).at.plus(sample.head()), 1)
        });
    }
    for sample in both(&moving()) {
        sample
            .expect(Violation::LostEndbr, |file| file.write(moved_code(file).plus(-4), &[0x90; 4]));
    }
}

#[test]
fn a_function_encrypts_at_its_entry_and_on_every_exit() {
    for sample in both(&moving()) {
        let at_entry = sample.output.find(moved_code(&sample.output), &CIPHER);
        let at_exit = sample.output.find(at_entry.plus(4), &CIPHER);
        for cipher in [at_entry, at_exit] {
            let missing = Violation::BadEncryption("the sequence is missing or wrong");
            sample.expect(missing, |file| file.write(cipher, &[0x90; 4]));
        }
    }
}

#[test]
fn the_kernel_patches_nothing_far_into_moved_code() {
    for sample in both(&moving()) {
        for (table, field) in [("__mcount_loc", 0), ("__jump_table", 4)] {
            sample.expect(Violation::EntryOnMovedCode(table), |file| {
                let entries = file.relocs_in(table);
                let is_moved = |it: &&Reloc| field == 0 || it.target.0 == file.section(TEXT).0;
                let site = file
                    .reloc_at(entries.iter().find(is_moved).unwrap().field.plus(field))
                    .unwrap();
                file.retarget(
                    &site,
                    if field == 0 { moved_code(file) } else { file.symbol(GATED).at },
                );
            });
        }
        sample
            .expect(Violation::MissingEntry("__bug_table"), |file| file.shorten("__bug_table", 12));
    }
}

#[test]
fn sections_and_the_descriptor_are_as_the_format_says() {
    const FLAGS: usize = 8;
    const ALIGNMENT: usize = 48;
    for sample in both(&moving()) {
        let header = |name| sample.output.sections[sample.output.section(name).0].header;
        for got in [".moving.got", ".got.entries"] {
            sample.expect(Violation::SectionChanged, |file| {
                file.write_file(header(got) + FLAGS, &[3])
            });
        }
        sample.expect(Violation::SectionChanged, |file| {
            file.write_file(header(TEXT) + ALIGNMENT, &[16, 0])
        });
        sample.expect(Violation::DataChanged, |file| file.flip(file.section(".moving.key"), 1));
        let descriptor = sample.output.section(".elfsplit.pic");
        sample.expect(Violation::BadDescriptor, |file| file.flip(descriptor.plus(12), 2));
        // It promises no fresh stacks, but the wrappers ask for them.
        sample.expect(Violation::BadWrapper, |file| file.flip(descriptor.plus(12), 4));
        let end = sample.output.reloc_at(descriptor.plus(32)).unwrap();
        sample.expect(Violation::BadDescriptor, |file| file.retarget(&end, end.target.plus(-4096)));
    }
}

#[test]
fn a_split_original_keeps_its_checks_and_descriptors() {
    for series in Series::ALL {
        let split = elfsplit::split(&stock(series, DRIVER), &seeded()).unwrap().bytes;
        let mut options = moving();
        options.skip = vec![GATED.into()];
        let sample = Sample::converted(series, split, &options);
        sample.expect(Violation::MissingCheck(Check::Stack), |file| {
            let hardened = file.symbol(&format!("{GATED}__hdn.moved")).at;
            file.flip(file.find(hardened, &[0x68]).plus(1), 8);
        });
        let bound = sample.output.relocs_in(".elfsplit").remove(2);
        sample.expect(Violation::BadDescriptor, |file| file.retarget(&bound, file.section(TEXT)));
        let word = sample.output.reloc_at(sample.padded(GATED).plus(-8)).unwrap();
        sample.expect(Violation::BadAlternateAddress, |file| {
            file.retarget(&word, word.target.plus(1))
        });
    }
}
