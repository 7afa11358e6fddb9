//! Reads ORC, the unwinder's description of the stack at each byte of code.

use crate::elf::{Elf, FieldKind, Place};
use crate::x86::{RBP, RDI, RSP};

/// The sections of the states, and of the addresses at which they begin.
pub const SECTIONS: [&str; 2] = [".orc_unwind", ".orc_unwind_ip"];
const STATE_BYTES: usize = 6;
const ADDRESS_BYTES: usize = 4;
const BASE_IS_BEHIND_RSP: u8 = 9;

/// A `struct orc_entry`. The fields read here are the same in 6.1 and 6.12.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct State([u8; STATE_BYTES]);

impl State {
    pub fn is_defined(self) -> bool {
        self != State::default()
    }

    /// The register from which the frame is found.
    pub fn base(self) -> Option<u8> {
        match self.0[4] & 0xf {
            2 => Some(2),
            3 => Some(RDI),
            4 => Some(RBP),
            5 => Some(RSP),
            6 => Some(10),
            7 => Some(13),
            _ => None,
        }
    }

    /// The distance from that register to the frame.
    pub fn depth(self) -> i16 {
        i16::from_le_bytes([self.0[0], self.0[1]])
    }

    /// Whether the return address is on top of the stack.
    pub fn has_only_return_address(self) -> bool {
        self.base() == Some(RSP) && self.depth() == 8
    }

    /// Whether the state changes when the stack pointer does.
    pub fn follows_stack_pointer(self) -> bool {
        self.base() == Some(RSP) || self.0[4] & 0xf == BASE_IS_BEHIND_RSP
    }

    /// The state after `bytes` more were pushed, if ORC can express it.
    pub fn pushed(mut self, bytes: u8) -> Option<State> {
        if bytes != 0 && self.follows_stack_pointer() {
            self.base()?;
            let depth = self.depth().checked_add(bytes.into())?;
            self.0[..2].copy_from_slice(&depth.to_le_bytes());
        }
        Some(self)
    }
}

/// The states of a file.
#[derive(Default)]
pub struct Orc {
    /// Where each state begins, in order, one per place.
    pub changes: Vec<(Place, State)>,
    /// Entries that name no code, lack their other half, or contradict another.
    pub malformed: Vec<Place>,
}

impl Orc {
    pub fn read(elf: &Elf) -> Orc {
        let mut orc = Orc::default();
        match SECTIONS.map(|name| elf.find(name)) {
            [Some(states), Some(addresses)] => orc.read_entries(elf, states, addresses),
            [Some(half), None] | [None, Some(half)] => orc.malformed.push(Place::new(half, 0)),
            [None, None] => {}
        }
        // As in the kernel, the end of one object's code yields to the start of the next.
        orc.changes.sort_by_key(|&(place, state)| (place, !state.is_defined()));
        orc.changes.dedup_by(|later, kept| {
            if later.0 == kept.0 && later.1.is_defined() && later.1 != kept.1 {
                orc.malformed.push(later.0);
            }
            later.0 == kept.0
        });
        orc
    }

    fn read_entries(&mut self, elf: &Elf, states: usize, addresses: usize) {
        let (state_section, address_section) = (&elf.sections[states], &elf.sections[addresses]);
        let count = address_section.relocs.len();
        if state_section.data.len() != count * STATE_BYTES
            || address_section.data.len() != count * ADDRESS_BYTES
            || !state_section.relocs.is_empty()
        {
            self.malformed.push(Place::new(addresses, 0));
        }
        let (states, _) = state_section.data.as_chunks();
        for (reloc, &state) in address_section.relocs.iter().zip(states) {
            let place = elf.target(reloc).place().filter(|&place| {
                reloc.kind == FieldKind::Relative32
                    && elf.is_code(place)
                    && (0..=elf.sections[place.section].end()).contains(&place.offset)
            });
            match place {
                Some(place) => self.changes.push((place, State(state))),
                None => self.malformed.push(Place::new(addresses, reloc.offset)),
            }
        }
    }

    pub fn state_at(&self, place: Place) -> State {
        self.states(place, 0).0
    }

    /// The state at `start`, and the changes within the `length` bytes from there.
    pub fn states(&self, start: Place, length: i64) -> (State, &[(Place, State)]) {
        let (before, after) =
            self.changes.split_at(self.changes.partition_point(|&(place, _)| place <= start));
        let first = before.last().filter(|(place, _)| place.section == start.section);
        let inside = after.iter().take_while(|(place, _)| *place < start.plus(length)).count();
        (first.map_or_else(State::default, |&(_, state)| state), &after[..inside])
    }
}
