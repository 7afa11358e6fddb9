//! ORC, the unwinder's table: for each byte of code, where the caller's frame is.
//!
//! In the model each instruction has a state, and the table is made anew from those.

use std::ops::Range;

use object::elf::R_X86_64_PC32;
use rustc_hash::FxHashMap;

use super::Contents;
use crate::code::{Flow, Kind, Piece, Program};
use crate::elf::{Relocation, SectionId, SymbolId};
use crate::{Error, Result};

const STATES: &str = ".orc_unwind";
const ADDRESSES: &str = ".orc_unwind_ip";
const MAX_STATES: usize = 65_000;

/// Names a state in a program's [`Orc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindId(u16);

impl UnwindId {
    /// For bytes that never run: whatever state comes before them.
    pub const INHERITED: Self = Self(u16::MAX);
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
    #[inline]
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
    ids: FxHashMap<Unwind, UnwindId>,
}

impl Default for Orc {
    fn default() -> Self {
        let ids = FxHashMap::from_iter([(Unwind::default(), UnwindId::UNDEFINED)]);
        Self { sections: None, states: vec![Unwind::default()], ids }
    }
}

impl Orc {
    /// What a state is based on.
    #[inline]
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
            UnwindId((self.states.len() - 1).min(MAX_STATES) as u16)
        })
    }

    /// Refuses a program with more states than have a name. A whole kernel has hundreds.
    pub fn check_count(&self) -> Result<()> {
        match self.states.len() > MAX_STATES {
            true => Err(Error::Unsupported(format!("more than {MAX_STATES} states in {STATES}"))),
            false => Ok(()),
        }
    }
}

/// The input's table: for each section, the offsets at which the state changes, in order.
pub(crate) struct Unwinding(Vec<Vec<(u32, UnwindId)>>);

impl Unwinding {
    pub fn take(program: &mut Program) -> Result<Self> {
        let changes = take_changes(program)?;
        program.orc.check_count().map(|()| Self(changes))
    }

    /// Gives each instruction of a piece the state for its address. `start` is that of the first.
    pub fn attach(&self, piece: &mut Piece, start: u32) {
        let mut end = start;
        let changes = &self.0[piece.section.0 as usize];
        let (before, mut ahead) = changes.split_at(changes.partition_point(|it| it.0 < end));
        let mut state = before.last().map_or(UnwindId::UNDEFINED, |change| change.1);
        for insn in
            piece.lead.iter_mut().chain(&mut piece.body).filter(|insn| insn.flow != Flow::End)
        {
            let start = end;
            (insn.unwind, end) = (state, start + u32::from(insn.len));
            while let &[(offset, id), ref rest @ ..] = ahead
                && offset < end
            {
                if offset == start {
                    insn.unwind = id;
                } else if piece.kind != Kind::Padding {
                    piece.inner_states.push((insn.anchor, (offset - start) as u8, id));
                }
                (ahead, state) = (rest, id);
            }
        }
    }
}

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

/// The offsets at which the state changes in some code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes(Vec<(u32, UnwindId)>);

impl Changes {
    /// Those of a piece. `inner` are the states that begin inside its instructions, by offset.
    pub fn of(piece: &Piece, mut inner: &[(u32, UnwindId)]) -> Self {
        let most = piece.lead.len() + piece.body.len() + inner.len();
        let mut all = vec![(0, UnwindId::UNDEFINED); most];
        let (mut count, mut current, mut start) = (0, UnwindId::INHERITED, 0);
        // With no branch on whether the state changes, which no processor could predict.
        let mut note = |offset, id| {
            let state = if id == UnwindId::INHERITED { current } else { id };
            all[count] = (offset, state);
            count += usize::from(state != current);
            current = state;
        };
        for insns in [&piece.lead, &piece.body] {
            for insn in insns {
                note(start, insn.unwind);
                start += u32::from(insn.len);
                while let &[(offset, id), ref rest @ ..] = inner
                    && offset < start
                {
                    note(offset, id);
                    inner = rest;
                }
            }
        }
        Self(all[..count].to_vec())
    }

    /// Those of a section, from those of its pieces and where each lies.
    pub fn join<'c>(pieces: impl Iterator<Item = (Range<u32>, &'c Self)> + Clone) -> Self {
        let mut all =
            Vec::with_capacity(pieces.clone().map(|(_, it)| it.0.len()).sum::<usize>() + 1);
        let (mut current, mut end) = (UnwindId::UNDEFINED, 0);
        for (range, Self(changes)) in pieces {
            let is_repeated = changes.first().is_some_and(|&(_, id)| id == current);
            all.extend(
                changes[is_repeated.into()..].iter().map(|&(at, id)| (range.start + at, id)),
            );
            (current, end) = (changes.last().map_or(current, |&(_, id)| id), range.end);
        }
        all.extend((current != UnwindId::UNDEFINED).then_some((end, UnwindId::UNDEFINED)));
        Self(all)
    }
}

impl Orc {
    /// The table's sections, from the changes in each code section and that section's symbol.
    pub(crate) fn encode(&self, all: &[(SymbolId, Changes)]) -> Vec<Contents> {
        let Some((states_section, addresses_section)) = self.sections else {
            return Vec::new();
        };
        let count = all.iter().map(|(_, changes)| changes.0.len()).sum();
        let (mut states, mut relocations) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for &(symbol, Changes(ref changes)) in all {
            for &(place, id) in changes {
                let (offset, addend) = (relocations.len() as u32 * 4, place.into());
                relocations.push(Relocation { offset, kind: R_X86_64_PC32, symbol, addend });
                states.push(self.states[id.0 as usize].0);
            }
        }
        vec![
            Contents {
                section: states_section,
                data: states.into_flattened(),
                relocations: Vec::new(),
            },
            Contents { section: addresses_section, data: vec![0; count * 4], relocations },
        ]
    }
}
