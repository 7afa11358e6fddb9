//! The tables whose entries name instructions.

use super::text::{pointer_at, word_from};
use crate::elf::{Elf, Place, Target};

/// The first word of each entry points at code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Mcount,
    JumpLabels,
    Exceptions,
    BusErrors,
    Blacklist,
    Procedures,
}

/// One entry, at its place.
#[derive(Clone, Copy)]
pub struct Entry {
    pub table: Table,
    pub place: Place,
}

/// A word of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    Pointer(Target<'a>),
    Number(Option<u32>),
}

impl Table {
    pub const ALL: [Table; 6] = {
        use Table::*;
        [Mcount, JumpLabels, Exceptions, BusErrors, Blacklist, Procedures]
    };

    pub fn name(self) -> &'static str {
        match self {
            Table::Mcount => "__mcount_loc",
            Table::JumpLabels => "__jump_table",
            Table::Exceptions => "__ex_table",
            Table::BusErrors => "__dbe_table",
            Table::Blacklist => "_kprobe_blacklist",
            Table::Procedures => ".pdr",
        }
    }

    pub fn named(name: &str) -> Option<Table> {
        Table::ALL.into_iter().find(|table| table.name() == name)
    }

    pub fn words(self) -> usize {
        match self {
            Table::Mcount | Table::Blacklist => 1,
            Table::Exceptions | Table::BusErrors => 2,
            Table::JumpLabels => 3,
            Table::Procedures => 8,
        }
    }

    /// Whether the second word is a place where the code may go on.
    pub fn has_target(self) -> bool {
        matches!(self, Table::JumpLabels | Table::Exceptions | Table::BusErrors)
    }

    /// The entries in all sections of the table's name. The last of each may be cut off.
    pub fn entries(self, elf: &Elf) -> Vec<Entry> {
        (elf.sections.iter().enumerate())
            .filter(|(_, section)| section.name == self.name() && section.has_contents())
            .flat_map(|(index, section)| {
                (0..section.end()).step_by(4 * self.words()).map(move |it| Place::new(index, it))
            })
            .map(|place| Entry { table: self, place })
            .collect()
    }
}

impl Entry {
    pub fn value<'a>(self, elf: &Elf<'a>, word: usize) -> Value<'a> {
        let place = self.place.plus(4 * word as i64);
        let number = || Value::Number(word_from(elf.bytes, elf.bytes_from(place)));
        pointer_at(elf, place).map_or_else(number, Value::Pointer)
    }

    /// The place in the file that a word points at.
    pub fn pointee(self, elf: &Elf, word: usize) -> Option<Place> {
        pointer_at(elf, self.place.plus(4 * word as i64))?.place()
    }
}
