//! The kernel's tables of places in the code, tied to instructions and written again.

pub mod formats;
pub mod orc;
pub mod pointers;
pub mod raw;

use object::elf::{R_X86_64_NONE, SHF_WRITE, SectionFlags};

use crate::code::{
    Anchor, Copies, Flow, Kind, Label, Operand, Origins, Positions, Program, Role, Target, Traits,
};
use crate::elf::{Relocation, SectionId};
use crate::{Error, Result};
use formats::{Format, Link};
use raw::{RawEntry, RawTable};

/// The bytes of an entry, with zeros in its relocated fields.
pub type Payload = [u8; 16];

/// One table.
#[derive(Debug)]
pub struct Table {
    /// Its layout.
    pub format: &'static Format,
    /// Its entries, in the order in which the kernel applies them.
    pub entries: Vec<Entry>,
    section: SectionId,
    entry_size: usize,
}

/// A table's entry about one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The instruction.
    pub site: Anchor,
    /// How far into it the entry points.
    pub delta: u8,
    /// The values of [`Format::links`].
    pub links: [Option<Target>; 2],
    /// Everything else.
    pub payload: Payload,
}

impl Entry {
    /// An entry that only names an instruction.
    pub fn at(site: Anchor) -> Self {
        Self { site, delta: 0, links: [None; 2], payload: [0; 16] }
    }
}

impl Table {
    /// The bytes of an entry, which tell the kernel versions apart.
    pub fn entry_size(&self) -> usize {
        self.entry_size
    }

    /// Gives each entry about copied code a twin about the copy.
    pub(crate) fn add_twins(&mut self, copies: &Copies) {
        for index in 0..self.entries.len() {
            let mut twin = self.entries[index];
            let Some(site) = copies.anchor(twin.site) else {
                continue;
            };
            twin.site = site;
            for (target, &(_, _, link)) in twin.links.iter_mut().zip(self.format.links) {
                if link != Link::Shared {
                    *target = target.map(|target| copies.target(target));
                }
            }
            self.entries.push(twin);
        }
    }

    fn write(&self, program: &mut Program, positions: &Positions) {
        let mut data = Vec::with_capacity(self.entries.len() * self.entry_size);
        let mut relocations =
            Vec::with_capacity(self.entries.len() * (1 + self.format.links.len()));
        for entry in &self.entries {
            // An anchor has the number of the label that its instruction was made with.
            let label = Label(entry.site.0);
            let site = if self.format.names_entry {
                Some(positions.label(label))
            } else {
                positions.anchor(entry.site)
            };
            let Some(site) = site else {
                continue;
            };
            let offset = data.len() as u32;
            data.extend_from_slice(&entry.payload[..self.entry_size]);
            let section = program[program.piece_of(label)].section;
            let symbol = program.object.section_symbol(section);
            let addend = i64::from(site) + i64::from(entry.delta);
            relocations.push(Relocation { offset, kind: self.format.site, symbol, addend });
            for (target, &(field, kind, _)) in entry.links.iter().zip(self.format.links) {
                if let Some(target) = *target {
                    let (symbol, addend) = positions.relocate(program, target);
                    relocations.push(Relocation { offset: offset + field, kind, symbol, addend });
                }
            }
        }
        let section = &mut program.object[self.section];
        section.data = data.into();
        section.relocations = relocations;
    }
}

impl Program<'_> {
    /// The table of this format, if the object has one.
    pub fn table_mut(&mut self, format: &'static Format) -> Option<&mut Table> {
        self.tables.iter_mut().find(|table| std::ptr::eq(table.format, format))
    }

    /// Adds an entry, and the table too if the object has none. An entry about code that the linker
    /// may discard goes to a table in that code's group.
    pub fn add_entry(&mut self, format: &'static Format, entry: Entry) {
        let group = self.object.discardable_with(self[self.piece_of(Label(entry.site.0))].section);
        let fits = |table: &&mut Table| {
            std::ptr::eq(table.format, format)
                && self.object.discardable_with(table.section) == group
        };
        if let Some(table) = self.tables.iter_mut().find(fits) {
            return table.entries.push(entry);
        }
        let flags = if format.is_writable { SHF_WRITE } else { SectionFlags(0) };
        // A larger alignment would leave holes between the entries of linked objects.
        let align = 1 << (format.entry_sizes[0] | 8).trailing_zeros();
        let section = self.object.add_section(format.name, flags, align);
        self.object.join_group(section, group);
        self.tables.push(Table {
            format,
            entries: vec![entry],
            section,
            entry_size: format.entry_sizes[0],
        });
    }
}

/// Ties the tables, ORC and the pointers in data to a freshly lifted program's instructions.
pub fn attach(program: &mut Program, tables: Vec<RawTable>, origins: &Origins) -> Result<()> {
    for table in tables {
        let entries =
            table.entries.iter().map(|entry| attach_entry(program, &table, entry, origins));
        let entries = entries.collect::<Result<_>>()?;
        program.tables.push(Table {
            format: table.format,
            entries,
            section: table.section,
            entry_size: table.entry_size,
        });
    }
    orc::attach(program, origins)?;
    pointers::attach(program, origins)
}

fn attach_entry(
    program: &mut Program,
    table: &RawTable,
    raw: &RawEntry,
    origins: &Origins,
) -> Result<Entry> {
    let (section, offset) = raw.site;
    let is_code =
        |label| !matches!(program[program.piece_of(label)].kind, Kind::Padding | Kind::Data);
    let Some((label, delta)) =
        origins.covering(section, offset).filter(|&(label, _)| is_code(label))
    else {
        let place = format!("{}{offset:+#x}", program.object[section].name);
        return Err(Error::Code {
            place,
            cause: format!("{} names a place that holds no code", table.format.name),
        });
    };
    if let Some(length) = table.site_length(raw) {
        fix_stretch(program, label, usize::from(delta) + usize::from(length))?;
    }
    let mut entry = Entry { delta, payload: raw.payload, ..Entry::at(Anchor(label.0)) };
    for (index, &(_, _, link)) in table.format.links.iter().enumerate() {
        let Some((symbol, addend)) = raw.links[index] else {
            continue;
        };
        if link == Link::Replacement && table.replacement_length(raw) == 0 {
            // Nothing is ever read from an empty replacement, which may point anywhere.
            entry.links[index] = Some(Target::Symbol { symbol, addend });
            continue;
        }
        let target = origins.resolve(program, symbol, addend, None)?;
        entry.links[index] = Some(target);
        match link {
            Link::Shared => {}
            Link::Jump => attach_jump_label(program, label, target)?,
            Link::Fixup => add_edge(program, label, Role::Detour, target)?,
            Link::Replacement => {
                let whole = target.label().filter(|&start| {
                    let piece = &program[program.piece_of(start)];
                    piece.kind == Kind::Fragment
                        && piece.entry() == start
                        && piece.size() == table.replacement_length(raw).into()
                });
                let start = whole.ok_or_else(|| {
                    program
                        .error_at(label, "an alternative's replacement is not a stretch of its own")
                })?;
                fix_stretch(program, start, table.replacement_length(raw).into())?;
                add_edge(program, label, Role::Detour, target)?;
            }
        }
    }
    Ok(entry)
}

fn attach_jump_label(program: &mut Program, label: Label, target: Target) -> Result<()> {
    let insn = *program.insn(label);
    let traits = match (insn.flow, insn.len) {
        (Flow::Jump, 2 | 5)
            if program.branch_target(&insn).and_then(Target::label) == target.label() =>
        {
            Traits::CONDITIONAL
        }
        (Flow::Nop, 2) => Traits::SHORT,
        (Flow::Nop, 5) => Traits::empty(),
        _ => {
            return Err(
                program.error_at(label, "a jump label is neither a NOP nor a jump to its target")
            );
        }
    };
    program.insn_mut(label).traits |= traits;
    if insn.flow == Flow::Nop { add_edge(program, label, Role::JumpLabel, target) } else { Ok(()) }
}

fn add_edge(program: &mut Program, label: Label, role: Role, target: Target) -> Result<()> {
    program.add_operand(label, Operand { role, field: 0, kind: R_X86_64_NONE, target })
}

/// Marks the instructions in `length` bytes from `start` as ones whose length the kernel counts on.
fn fix_stretch(program: &mut Program, start: Label, mut length: usize) -> Result<()> {
    let (piece, index) = program.locate(start);
    for insn in program[piece].body.iter_mut().skip(index.unwrap_or(usize::MAX)) {
        if length == 0 {
            break;
        }
        insn.traits |= Traits::FIXED;
        length = length.saturating_sub(insn.len.into());
    }
    if length > 0 {
        return Err(program.error_at(start, "a patch site reaches past the end of its function"));
    }
    Ok(())
}

/// Writes every table and pointer for the code at `positions`.
pub(crate) fn write(program: &mut Program, positions: &Positions) {
    for table in std::mem::take(&mut program.tables) {
        table.write(program, positions);
    }
    pointers::write(program, positions);
    orc::write(program, positions);
}
