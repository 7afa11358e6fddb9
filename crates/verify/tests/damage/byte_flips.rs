//! No changed byte of code, tables or relocations passes, unless it cannot matter.

use std::collections::BTreeMap;

use goblin::elf::reloc::{R_X86_64_PC32, R_X86_64_PLT32};
use guest::Series;

use crate::image::{At, Image, RELA_BYTES, Reloc, Section};
use crate::isolate;
use crate::sample::{Sample, moving, stock};

/// Small modules that have, between them, a jump table and all common kernel tables.
const MODULES: [&str; 3] = ["romfs", "crc32c_intel", "msr"];

/// Those modules, split, instrumented, placed once, split and re-randomized, and isolated.
fn samples() -> impl Iterator<Item = Sample> {
    let instrumented = |name| Series::ALL.map(|it| Sample::instrumented(it, stock(it, name)));
    let placed =
        |name| Series::ALL.map(|it| Sample::converted(it, stock(it, name), &Default::default()));
    let moved = |name| {
        Sample::both(name).map(|it| Sample::converted(it.series, it.output.bytes, &moving()))
    };
    let forms = move |name| [Sample::both(name), instrumented(name), placed(name), moved(name)];
    MODULES.into_iter().flat_map(forms).chain(MODULES.map(isolate::both)).flatten()
}

/// `VERIFY_FLIPS` asks for a longer run.
fn flips_per_section() -> usize {
    std::env::var("VERIFY_FLIPS").map_or(25, |number| number.parse().unwrap())
}

#[test]
fn a_flipped_byte_never_passes() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut flips, mut harmless) = (0, 0);
    for sample in samples() {
        let good = &sample.output;
        for section in good.sections.iter().filter(|section| is_covered(good, section)) {
            for _ in 0..flips_per_section() {
                let (position, bits) = (random.usize(section.range.clone()), random.u8(1..));
                let mut bytes = good.bytes.clone();
                bytes[position] ^= bits;
                flips += 1;
                if verify::check(&sample.original.bytes, &bytes).is_ok_and(|it| it.passed()) {
                    assert!(
                        cannot_matter(good, &Image::parse(bytes), section, position),
                        "on {}, {}+{:#x} ^ {bits:#x} passed",
                        sample.series,
                        section.name,
                        position - section.range.start,
                    );
                    harmless += 1;
                }
            }
        }
    }
    println!("{flips} flips, of which {harmless} were harmless");
    assert!(harmless * 100 < flips, "{harmless} of {flips} flips passed");
}

/// Here any outcome but a panic is right, for a file may be changed and still be good.
#[test]
fn damage_anywhere_in_either_file_never_panics() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut errors, mut failures) = (0, 0);
    for Sample { original, output, .. } in samples() {
        for _ in 0..30 * flips_per_section() {
            let mut files = [original.bytes.clone(), output.bytes.clone()];
            let side = random.usize(..2);
            let image = [&original, &output][side];
            let section = random.choice(&image.sections).unwrap();
            let range = match random.u8(..8) {
                0 => 0..64,
                1 | 2 => section.header..section.header + 64,
                3 | 4 => image.sections[image.section(".symtab").0].range.clone(),
                _ => section.range.start..section.range.end.max(section.range.start + 1),
            };
            let position = random.usize(range);
            let end = (position + random.choice([1, 1, 4, 8]).unwrap()).min(image.bytes.len());
            let any = random.u8(..);
            files[side][position..end]
                .fill(random.choice([0, 0x7f, 0x80, 0xff, any, any]).unwrap());
            match verify::check(&files[0], &files[1]) {
                Ok(verdict) => failures += usize::from(!verdict.passed()),
                Err(_) => errors += 1,
            }
        }
    }
    assert!(errors > 100 && failures > 100, "{errors} errors, {failures} failures");
}

/// Code, ORC, and each section that has relocations or is made of them. The table of probes
/// holds sizes and a graph that only the rewriter knows, and the descriptor of isolation annotations.
fn is_covered(image: &Image, section: &Section) -> bool {
    let relocs = format!(".rela{}", section.name);
    !section.range.is_empty()
        && !section.name.ends_with(".elfsplit.probes")
        && !section.name.ends_with(".elfsplit.isolate")
        && (section.is_code
            || section.name == ".orc_unwind"
            || section.name.starts_with(".rela")
            || image.sections.iter().any(|other| other.name == relocs))
}

fn cannot_matter(good: &Image, flipped: &Image, section: &Section, position: usize) -> bool {
    if section.name.contains(".orc_unwind") {
        return unwinds_alike(good, flipped);
    }
    let record = |image: &Image| {
        let holds = |reloc: &&Reloc| (reloc.record..reloc.record + RELA_BYTES).contains(&position);
        image.relocs.iter().find(holds).cloned()
    };
    let (Some(old), Some(new)) = (record(good), record(flipped)) else { return false };
    let kind =
        |reloc: &Reloc| if reloc.kind == R_X86_64_PLT32 { R_X86_64_PC32 } else { reloc.kind };
    let same_target = old.target == new.target && (old.target.0 != 0 || old.symbol == new.symbol);
    // The kernel overwrites bit 1 of a jump label's key.
    let same_key = [&old, &new].iter().all(|reloc| reloc.symbol == "__elfsplit_bound")
        && old.target.1 ^ new.target.1 == 2;
    (old.field, kind(&old)) == (new.field, kind(&new))
        && (same_target || same_key || is_empty_replacement(good, &old))
}

fn is_empty_replacement(image: &Image, reloc: &Reloc) -> bool {
    const TABLE: &str = ".altinstructions";
    image.sections[reloc.field.0].name == TABLE && {
        let size = image.contents(TABLE).len() * 2 / image.relocs_in(TABLE).len();
        reloc.field.1 as usize % size == 4 && image.bytes_from(reloc.field)[size - 5] == 0
    }
}

/// Whether every byte of every function, `int3` aside, has the same ORC state in both files.
fn unwinds_alike(good: &Image, flipped: &Image) -> bool {
    let tables = [good, flipped].map(|image| {
        let addresses = image.relocs_in(".orc_unwind_ip").into_iter().map(|reloc| reloc.target);
        let mut entries: Vec<_> = addresses.zip(image.contents(".orc_unwind").chunks(6)).collect();
        // At one address, a defined state wins.
        entries.sort_by_key(|(_, state)| state != &[0; 6]);
        entries.into_iter().collect::<BTreeMap<_, _>>()
    });
    let state = |table: usize, at: At| {
        tables[table].range(At(at.0, 0)..=at).next_back().map_or(&[0; 6][..], |(_, state)| state)
    };
    (good.symbols.iter().filter(|symbol| symbol.is_function))
        .flat_map(|symbol| (0..symbol.size).map(|byte| symbol.at.plus(byte)))
        .all(|at| good.bytes_from(at)[0] == 0xcc || state(0, at) == state(1, at))
}
