//! ORC, the unwinder's table: for each byte of code, where the caller's frame is.
//!
//! In the model each instruction has a state, and the table is made anew from those.

use std::collections::HashMap;

use object::elf::R_X86_64_PC32;

use crate::code::{Anchor, Copies, Flow, Kind, Label, Origins, Positions, Program};
use crate::elf::{Relocation, SectionId};
use crate::{Error, Result};

const STATES: &str = ".orc_unwind";
const ADDRESSES: &str = ".orc_unwind_ip";

/// Names a state in a program's [`Orc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindId(u32);

impl UnwindId {
    /// For bytes that never run: whatever state comes before them.
    pub const INHERITED: Self = Self(u32::MAX);
    const UNDEFINED: Self = Self(0);
}

/// `struct orc_entry`. Its last byte differs between kernel versions, and is only ever copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Unwind([u8; 6]);

/// The register from which a state finds the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// None: the stack cannot be unwound here.
    Undefined,
    /// The stack pointer, at this distance.
    Stack(i16),
    /// Another register, by its number in the instruction set.
    Register(u8),
    /// A word in memory.
    Indirect,
}

impl Unwind {
    /// What the state is based on.
    pub fn base(self) -> Base {
        match self.0[4] & 0xf {
            0 => Base::Undefined,
            2 => Base::Register(2),
            3 => Base::Register(7),
            4 => Base::Register(5),
            5 => Base::Stack(i16::from_le_bytes([self.0[0], self.0[1]])),
            6 => Base::Register(10),
            7 => Base::Register(13),
            _ => Base::Indirect,
        }
    }
}

/// The unwind states of a program.
#[derive(Debug)]
pub struct Orc {
    sections: Option<(SectionId, SectionId)>,
    states: Vec<Unwind>,
    ids: HashMap<Unwind, UnwindId>,
    /// States that begin inside an instruction, for the alternative that may replace it.
    inner: Vec<(Anchor, u8, UnwindId)>,
}

impl Default for Orc {
    fn default() -> Self {
        let ids = HashMap::from([(Unwind::default(), UnwindId::UNDEFINED)]);
        Self { sections: None, states: vec![Unwind::default()], ids, inner: Vec::new() }
    }
}

impl Orc {
    /// What a state is based on.
    pub fn base(&self, id: UnwindId) -> Base {
        self.states.get(id.0 as usize).map_or(Base::Undefined, |state| state.base())
    }

    /// The state after `bytes` more have been pushed.
    pub fn pushed(&mut self, id: UnwindId, bytes: i16) -> UnwindId {
        let Base::Stack(distance) = self.base(id) else {
            return id;
        };
        let mut state = self.states[id.0 as usize];
        state.0[..2].copy_from_slice(&distance.saturating_add(bytes).to_le_bytes());
        self.intern(state)
    }

    fn intern(&mut self, state: Unwind) -> UnwindId {
        *self.ids.entry(state).or_insert_with(|| {
            self.states.push(state);
            UnwindId(self.states.len() as u32 - 1)
        })
    }

    pub(crate) fn add_twins(&mut self, copies: &Copies) {
        let twins = self
            .inner
            .iter()
            .filter_map(|&(anchor, delta, id)| Some((copies.anchor(anchor)?, delta, id)));
        self.inner.extend(twins.collect::<Vec<_>>());
    }
}

/// Gives each instruction the state that the table has for its address.
pub(super) fn attach(program: &mut Program, origins: &Origins) -> Result<()> {
    let changes = take_changes(program)?;
    let mut cursors = vec![(0, UnwindId::UNDEFINED); changes.len()];
    for piece in &mut program.pieces {
        let changes = &changes[piece.section.0 as usize];
        let (next, state) = &mut cursors[piece.section.0 as usize];
        for insn in
            piece.lead.iter_mut().chain(&mut piece.body).filter(|insn| insn.flow != Flow::End)
        {
            let start = origins.offset(insn.label);
            insn.unwind = *state;
            while let Some(&(offset, id)) =
                changes.get(*next).filter(|change| change.0 < start + u32::from(insn.len))
            {
                if offset == start {
                    insn.unwind = id;
                } else if piece.kind != Kind::Padding {
                    program.orc.inner.push((insn.anchor, (offset - start) as u8, id));
                }
                (*next, *state) = (*next + 1, id);
            }
        }
    }
    Ok(())
}

/// For each section, the offsets at which the state changes, in order.
fn take_changes(program: &mut Program) -> Result<Vec<Vec<(u32, UnwindId)>>> {
    let Program { object, orc, .. } = program;
    let mut changes = vec![Vec::new(); object.sections.len()];
    let Some((states, addresses)) = object.find_section(STATES).zip(object.find_section(ADDRESSES))
    else {
        return Ok(changes);
    };
    orc.sections = Some((states, addresses));
    let unknown = || Error::Unsupported(format!("{STATES} has an unknown layout"));
    let relocations = std::mem::take(&mut object[addresses].relocations);
    let (states, rest) = object[states].data.as_chunks::<6>();
    if !rest.is_empty()
        || states.len() != relocations.len()
        || states.len() * 4 != object[addresses].data.len()
    {
        return Err(unknown());
    }
    for relocation in relocations {
        let (section, offset) =
            object.code_address(relocation.symbol, relocation.addend).ok_or_else(unknown)?;
        if relocation.kind != R_X86_64_PC32 || relocation.offset % 4 != 0 {
            return Err(unknown());
        }
        let id = orc.intern(Unwind(states[relocation.offset as usize / 4]));
        changes[section.0 as usize].push((u32::try_from(offset).map_err(|_| unknown())?, id));
    }
    for changes in &mut changes {
        // Where one linked object ends and the next begins, the terminator yields.
        changes.sort_by_key(|&(offset, id)| (offset, orc.base(id) == Base::Undefined));
        changes.dedup_by_key(|change| change.0);
    }
    Ok(changes)
}

pub(super) fn write(program: &mut Program, positions: &Positions) {
    let Some((states_section, addresses_section)) = program.orc.sections else {
        return;
    };
    let mut inner = vec![Vec::new(); positions.sections.len()];
    for &(anchor, delta, id) in &program.orc.inner {
        let section = program[program.piece_of(Label(anchor.0))].section;
        inner[section.0 as usize]
            .extend(positions.anchor(anchor).map(|offset| (offset + u32::from(delta), id)));
    }
    let (mut states, mut relocations) = (Vec::new(), Vec::new());
    for (section, mut inner) in program.object.section_ids().zip(inner) {
        inner.sort_by_key(|change| change.0);
        let changes = changes_in(program, positions, section, &inner);
        if changes.is_empty() {
            continue;
        }
        let symbol = program.object.section_symbol(section);
        for (offset, id) in changes {
            let field = relocations.len() as u32 * 4;
            relocations.push(Relocation {
                offset: field,
                kind: R_X86_64_PC32,
                symbol,
                addend: offset.into(),
            });
            states.extend(program.orc.states[id.0 as usize].0);
        }
    }
    program.object[states_section].data = states.into();
    program.object[addresses_section].data = vec![0; relocations.len() * 4].into();
    program.object[addresses_section].relocations = relocations;
}

fn changes_in(
    program: &Program,
    positions: &Positions,
    section: SectionId,
    inner: &[(u32, UnwindId)],
) -> Vec<(u32, UnwindId)> {
    let mut changes = Vec::new();
    let mut current = UnwindId::UNDEFINED;
    let mut change = |offset, id| {
        if id != current && id != UnwindId::INHERITED {
            changes.push((offset, id));
            current = id;
        }
    };
    let mut inner = inner.iter().peekable();
    let mut end = 0;
    for &piece in &positions.sections[section.0 as usize] {
        for insn in program[piece].lead.iter().chain(&program[piece].body) {
            let start = positions.label(insn.label);
            end = start + u32::from(insn.len);
            change(start, insn.unwind);
            while let Some(&(offset, id)) = inner.next_if(|change| change.0 < end) {
                change(offset, id);
            }
        }
    }
    change(end, UnwindId::UNDEFINED);
    changes
}
