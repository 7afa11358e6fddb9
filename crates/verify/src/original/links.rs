//! Finds every reference to code.

use super::{Program, Spot};
use crate::elf::{Place, Target};
use crate::tables::Table;
use crate::{descriptor, orc};

/// What a reference does with its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Control goes there.
    Branch,
    /// It becomes a value.
    Address,
}

/// A reference to code.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: Place,
    /// The piece that refers; none for data.
    pub piece: Option<usize>,
    pub to: Place,
    pub role: Role,
}

/// What an instruction is to the rest of the file.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// A branch or a pointer leads to it.
    pub target: bool,
    /// A branch or a pointer leads to its end, which is the end of its piece.
    pub end_is_target: bool,
    pub jump_label: bool,
    /// It has an exception entry.
    pub may_fault: bool,
    /// An alternative or a paravirt entry covers it.
    pub patched: bool,
}

/// Fills in the links and the side exits.
pub fn collect(program: &mut Program) {
    let mut links = from_instructions(program);
    links.extend(from_data(program));
    for table in Table::all().filter(|table| table.has_destination()) {
        for entry in program.tables.of(table) {
            let replaces_nothing = table == Table::Alternatives && entry.replacement_length() == 0;
            if let Some(insn) = program.insn_at(entry.site)
                && let Some(to) = entry.destination(&program.elf).filter(|_| !replaces_nothing)
            {
                let piece = Some(program.insns[insn].piece());
                links.push(Link { from: entry.site, piece, to, role: Role::Branch });
                program.side_exits.entry(insn).or_default().push(to);
            }
        }
    }
    program.links = links;
}

fn from_instructions(program: &Program) -> Vec<Link> {
    let (mut links, mut operands) = (Vec::new(), Vec::new());
    for (index, insn) in program.insns.iter().enumerate() {
        program.read_operands(index, &mut operands);
        for operand in &operands {
            if let Target::Defined(to, _) = operand.target
                && program.elf.is_code(to)
            {
                let (from, piece) = (program.place_of(index), Some(insn.piece()));
                links.push(Link { from, piece, to, role: operand.role });
            }
        }
    }
    links
}

fn from_data(program: &Program) -> Vec<Link> {
    let elf = &program.elf;
    let mut links = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        let is_table =
            Table::named(section.name).is_some() || orc::SECTIONS.contains(&section.name);
        // The linker drops `.discard` sections, which hold notes for objtool.
        if section.is_code()
            || is_table
            || section.name == descriptor::SECTION
            || !section.is_loaded()
            || section.name.starts_with(".discard")
        {
            continue;
        }
        for reloc in &section.relocs {
            if let Some(to) = elf.target(reloc).place().filter(|&to| elf.is_code(to)) {
                let from = Place::new(index, reloc.offset);
                links.push(Link { from, piece: None, to, role: Role::Address });
            }
        }
    }
    links
}

/// Fills in the marks.
pub fn mark(program: &mut Program) {
    let mut marks = std::mem::take(&mut program.marks);
    for link in &program.links {
        match program.spot_from(link.to, link.piece) {
            Some(Spot::In(insn, _)) => marks[insn].target = true,
            Some(Spot::After(piece, 0)) => {
                marks[program.pieces[piece].insns.end - 1].end_is_target = true;
            }
            _ => {}
        }
    }
    for entry in program.tables.of(Table::JumpLabels) {
        if let Some(insn) = program.insn_at(entry.site) {
            marks[insn].jump_label = true;
        }
    }
    for entry in program.tables.of(Table::Exceptions) {
        if let Some(insn) = program.insn_at(entry.site) {
            marks[insn].may_fault = true;
        }
    }
    for table in [Table::Alternatives, Table::Paravirt] {
        for entry in program.tables.of(table) {
            for insn in program.stretch(entry.site, entry.patched_length()) {
                marks[insn].patched = true;
            }
        }
    }
    program.marks = marks;
}

impl Program<'_> {
    /// The instructions that overlap the `length` bytes at `start`.
    pub fn stretch(&self, start: Place, length: i64) -> impl Iterator<Item = usize> {
        (self.insn_at(start).unwrap_or(self.insns.len())..self.insns.len())
            .take_while(move |&insn| self.place_of(insn) < start.plus(length))
    }
}
