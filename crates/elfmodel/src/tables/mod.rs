//! The kernel's tables of places in the code, tied to instructions and written again.

pub mod formats;
pub mod orc;
pub mod pointers;
pub mod raw;

use object::elf::{R_X86_64_NONE, SHF_WRITE, SectionFlags};

use crate::code::{
    Anchor, Copies, Flow, Insn, Kind, Label, Operand, Origins, Positions, Program, Role, Target,
    Traits,
};
use crate::elf::{Relocation, SectionId};
use crate::{Error, Result, threads};
use formats::{Format, Link};
use raw::{RawEntry, RawTable};

/// The bytes of an entry, with zeros in its relocated fields.
pub type Payload = [u8; 16];

/// What is written to a section.
pub(crate) struct Contents {
    pub section: SectionId,
    pub data: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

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
#[derive(Clone, Debug)]
pub struct Entry {
    /// The instruction.
    pub site: Anchor,
    /// How far into it the entry points.
    pub delta: u8,
    /// What it says about that place.
    pub details: Details<Target>,
}

impl Entry {
    /// An entry that only names an instruction.
    pub fn at(site: Anchor) -> Self {
        Self { site, delta: 0, details: Details(None) }
    }

    /// One that says more.
    pub fn with(site: Anchor, links: [Option<Target>; 2], payload: Payload) -> Self {
        Self { details: Details::new(links, payload), ..Self::at(site) }
    }
}

/// The rest of an entry, with addresses of type `A`. Most entries have none, and then it takes no memory.
#[derive(Clone, Debug)]
pub struct Details<A>(Option<Box<([Option<A>; 2], Payload)>>);

impl<A: Copy> Details<A> {
    fn new(links: [Option<A>; 2], payload: Payload) -> Self {
        let has_any = links.iter().any(Option::is_some) || payload != Payload::default();
        Self(has_any.then(|| Box::new((links, payload))))
    }

    /// The values of [`Format::links`].
    #[inline]
    pub fn links(&self) -> [Option<A>; 2] {
        self.0.as_ref().map_or([None; 2], |details| details.0)
    }

    /// Everything else.
    #[inline]
    pub fn payload(&self) -> Payload {
        self.0.as_ref().map_or_else(Payload::default, |details| details.1)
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
            let Entry { site, delta, ref details } = self.entries[index];
            let Some(site) = copies.anchor(site) else {
                continue;
            };
            let (mut links, payload) = (details.links(), details.payload());
            for (target, &(_, _, link)) in links.iter_mut().zip(self.format.links) {
                if link != Link::Shared {
                    *target = target.map(|target| copies.target(target));
                }
            }
            self.entries.push(Entry { delta, ..Entry::with(site, links, payload) });
        }
    }

    /// Its section, for the code at `positions`.
    pub(crate) fn encode(&self, program: &Program, positions: &Positions) -> Contents {
        let mut data = Vec::with_capacity(self.entries.len() * self.entry_size);
        let mut relocations =
            Vec::with_capacity(self.entries.len() * (1 + self.format.links.len()));
        let site = |entry: &Entry| {
            // An anchor has the number of the label that its instruction was made with.
            let label = Label(entry.site.0);
            let offset = match self.format.names_entry {
                true => positions.label(program, label),
                false => positions.anchor(program, entry.site)?,
            };
            Some((positions.symbol_of(program, label), offset))
        };
        let sites =
            threads::map(self.entries.chunks(threads::ENTRIES).collect::<Vec<_>>(), 1, |entries| {
                Positions::prefetch(program, entries.iter().map(|entry| entry.site));
                entries.iter().map(site).collect::<Vec<_>>()
            });
        for (entry, site) in self.entries.iter().zip(sites.into_iter().flatten()) {
            let Some((symbol, site)) = site else {
                continue;
            };
            let offset = data.len() as u32;
            data.extend_from_slice(&entry.details.payload()[..self.entry_size]);
            let addend = i64::from(site) + i64::from(entry.delta);
            relocations.push(Relocation { offset, kind: self.format.site, symbol, addend });
            for (target, &(field, kind, _)) in entry.details.links().iter().zip(self.format.links) {
                if let Some(target) = *target {
                    let (symbol, addend) = positions.relocate(program, target);
                    relocations.push(Relocation { offset: offset + field, kind, symbol, addend });
                }
            }
        }
        Contents { section: self.section, data, relocations }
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

/// Ties the tables and the pointers in data to a freshly lifted program's instructions.
pub fn attach(program: &mut Program, tables: Vec<RawTable>, origins: &Origins) -> Result<()> {
    for table in tables {
        // With room for twins; what stays untouched costs no memory.
        let mut entries = Vec::with_capacity(table.entries.len() * 5 / 2);
        let sites = threads::map(&table.entries, threads::ENTRIES, |entry| {
            let is_code = |label| !matches!(origins.kind_at(label), Kind::Padding | Kind::Data);
            origins.covering(entry.site.0, entry.site.1).filter(|&(label, _)| is_code(label))
        });
        for (entry, site) in table.entries.iter().zip(sites) {
            entries.push(attach_entry(program, &table, entry, site, origins)?);
        }
        program.tables.push(Table {
            format: table.format,
            entries,
            section: table.section,
            entry_size: table.entry_size,
        });
    }
    pointers::attach(program, origins)
}

fn attach_entry(
    program: &mut Program,
    table: &RawTable,
    raw: &RawEntry,
    site: Option<(Label, u8)>,
    origins: &Origins,
) -> Result<Entry> {
    let Some((label, delta)) = site else {
        let (section, offset) = raw.site;
        let place = format!("{}{offset:+#x}", program.object[section].name);
        return Err(Error::Code {
            place,
            cause: format!("{} names a place that holds no code", table.format.name),
        });
    };
    if let Some(length) = table.site_length(raw) {
        fix_stretch(program, label, usize::from(delta) + usize::from(length))?;
    }
    if delta != 0 && program.object.layout().is_mips() {
        // The entry is about a delay slot.
        program.insn_mut(label).traits |= Traits::FIXED;
    }
    let mut links = [None; 2];
    for (index, &(_, _, link)) in table.format.links.iter().enumerate() {
        let Some((symbol, addend)) = raw.details.links()[index] else {
            continue;
        };
        if link == Link::Replacement && table.replacement_length(raw) == 0 {
            // Nothing is ever read from an empty replacement, which may point anywhere.
            links[index] = Some(Target::Symbol { symbol, addend });
            continue;
        }
        let target = origins.resolve(program, symbol, addend)?;
        links[index] = Some(target);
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
    Ok(Entry { delta, ..Entry::with(Anchor(label.0), links, raw.details.payload()) })
}

fn attach_jump_label(program: &mut Program, label: Label, target: Target) -> Result<()> {
    let insn = *program.insn(label);
    if program.object.layout().is_mips() {
        return attach_mips_jump_label(program, insn, target);
    }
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

/// While it is off, it is a NOP or a branch to the next instruction. Its slot must stay after it.
fn attach_mips_jump_label(program: &mut Program, insn: Insn, target: Target) -> Result<()> {
    fix_stretch(program, insn.label, 8)?;
    match insn.flow {
        Flow::Jump if program.branch_target(&insn).and_then(Target::label) == target.label() => {
            program.insn_mut(insn.label).traits |= Traits::CONDITIONAL;
            Ok(())
        }
        Flow::Jump | Flow::Nop => add_edge(program, insn.label, Role::JumpLabel, target),
        _ => Err(program.error_at(insn.label, "a jump label is neither a NOP nor a jump")),
    }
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
