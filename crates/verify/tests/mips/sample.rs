//! Assembled objects, their rewritten forms, and ways to damage them.

use std::ops::Range;
use std::process::Command;

use elfsplit::{InstrumentOptions, KernelTypes, SplitOptions};
use goblin::elf::Elf;
use verify::{Finding, Verdict, Violation};

/// The prefixes of the binutils for both byte orders.
pub const TOOLS: [&str; 2] = ["mipsel-linux-gnu-", "mips-linux-gnu-"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    Relift,
    Split,
    Pic,
    Instrument,
}

impl Rewrite {
    pub const ALL: [Rewrite; 4] = [Self::Relift, Self::Split, Self::Pic, Self::Instrument];

    fn apply(self, bytes: &[u8]) -> Vec<u8> {
        let rewritten = match self {
            Self::Relift => elfsplit::relift(bytes),
            Self::Split => {
                elfsplit::split(bytes, &SplitOptions { seed: Some(1), ..Default::default() })
            }
            Self::Pic => elfsplit::pic(bytes, &Default::default()),
            Self::Instrument => {
                elfsplit::instrument(bytes, &InstrumentOptions::new(KernelTypes::none()))
            }
        };
        rewritten.unwrap_or_else(|error| panic!("{self:?}: {error}")).bytes
    }
}

/// The object that `NAME.s` of this folder gives, after `strip` with these arguments if any.
pub fn assemble(tools: &str, name: &str, strip: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let object = folder.path().join("object.o");
    let run = |tool: &str, arguments: &[&str]| {
        let status = Command::new(format!("{tools}{tool}")).args(arguments).arg(&object).status();
        assert!(status.expect("the MIPS binutils are installed").success());
    };
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mips");
    run("as", &["-32", "-mips32r2", "-I", sources, &format!("{sources}/{name}.s"), "-o"]);
    if !strip.is_empty() {
        run("strip", strip);
    }
    std::fs::read(object).unwrap()
}

/// An ELF file whose words a test can read and write by their positions in it.
#[derive(Clone)]
pub struct File(pub Vec<u8>);

impl File {
    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(&self.0).unwrap()
    }

    fn is_big_endian(&self) -> bool {
        self.0[5] == 2
    }

    pub fn word(&self, position: usize) -> u32 {
        let word = u32::from_le_bytes(*self.0[position..].first_chunk().unwrap());
        if self.is_big_endian() { word.swap_bytes() } else { word }
    }

    pub fn write(&mut self, position: usize, word: u32) {
        let bytes = if self.is_big_endian() { word.to_be_bytes() } else { word.to_le_bytes() };
        self.0[position..position + 4].copy_from_slice(&bytes);
    }

    pub fn add(&mut self, position: usize, amount: i32) {
        self.write(position, self.word(position).wrapping_add_signed(amount));
    }

    fn section_index(&self, name: &str) -> usize {
        let elf = self.elf();
        let found = elf.section_headers.iter().position(|it| &elf.shdr_strtab[it.sh_name] == name);
        found.unwrap_or_else(|| panic!("no section {name}"))
    }

    pub fn section(&self, name: &str) -> Range<usize> {
        self.elf().section_headers[self.section_index(name)].file_range().unwrap()
    }

    pub fn section_header(&self, name: &str) -> usize {
        self.elf().header.e_shoff as usize + 40 * self.section_index(name)
    }

    fn symbol_index(&self, name: &str) -> usize {
        let elf = self.elf();
        let found = elf.syms.iter().position(|it| &elf.strtab[it.st_name] == name);
        found.unwrap_or_else(|| panic!("no symbol {name}"))
    }

    pub fn symbol_record(&self, name: &str) -> usize {
        self.section(".symtab").start + 16 * self.symbol_index(name)
    }

    /// The bytes that a symbol names.
    pub fn symbol(&self, name: &str) -> Range<usize> {
        let elf = self.elf();
        let symbol = elf.syms.get(self.symbol_index(name)).unwrap();
        let start = elf.section_headers[symbol.st_shndx].sh_offset + symbol.st_value;
        start as usize..(start + symbol.st_size) as usize
    }

    /// The first word of a symbol whose upper half is this.
    #[track_caller]
    pub fn find(&self, name: &str, upper_half: u32) -> usize {
        let found = self.symbol(name).step_by(4).find(|&it| self.word(it) >> 16 == upper_half);
        found.unwrap_or_else(|| panic!("{name} has no {upper_half:#x}"))
    }

    /// The record of the relocation at a position in a section.
    pub fn relocation(&self, section: &str, position: usize) -> usize {
        let offset = (position - self.section(section).start) as u32;
        self.section(&format!(".rel{section}"))
            .step_by(8)
            .find(|&it| self.word(it) == offset)
            .unwrap()
    }

    /// The positions of all bytes of code.
    pub fn code(&self) -> Vec<usize> {
        let headers = self.elf().section_headers.into_iter().filter(|it| it.is_executable());
        headers.filter_map(|it| it.file_range()).flatten().collect()
    }
}

/// An object and its rewritten form, which passed before any damage.
#[derive(Clone)]
pub struct Sample {
    pub original: File,
    pub output: File,
}

impl Sample {
    pub fn new(original: Vec<u8>, rewrite: Rewrite) -> Sample {
        let sample = Sample { output: File(rewrite.apply(&original)), original: File(original) };
        assert_eq!(sample.verdict().findings, [], "{rewrite:?}, undamaged");
        sample
    }

    /// `forms.s` in both byte orders.
    pub fn both(rewrite: Rewrite) -> [Sample; 2] {
        TOOLS.map(|tools| Sample::new(assemble(tools, "forms", &[]), rewrite))
    }

    pub fn verdict(&self) -> Verdict {
        verify::check(&self.original.0, &self.output.0).unwrap()
    }

    /// Damages a copy of the output, and gives the finding that must follow.
    #[track_caller]
    pub fn expect(&self, violation: Violation, damage: impl FnOnce(&mut File)) -> Finding {
        let mut damaged = self.clone();
        damage(&mut damaged.output);
        damaged.finding(violation)
    }

    #[track_caller]
    pub fn finding(&self, violation: Violation) -> Finding {
        let findings = self.verdict().findings;
        let found = findings.iter().find(|finding| finding.violation == violation);
        found.unwrap_or_else(|| panic!("expected {violation:?} and got {findings:#?}")).clone()
    }

    /// Replaces an instruction in both files, as if the rewriter had misread the original.
    pub fn misread(&self, from: u32, to: u32) -> Sample {
        let mut sample = self.clone();
        for file in [&mut sample.original, &mut sample.output] {
            let found: Vec<_> =
                file.code().into_iter().step_by(4).filter(|&it| file.word(it) == from).collect();
            assert!(!found.is_empty(), "no {from:#x}");
            found.into_iter().for_each(|position| file.write(position, to));
        }
        sample
    }
}
