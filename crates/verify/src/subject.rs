//! The two files, read and paired.

use crate::descriptor::Descriptor;
use crate::elf::{self, Elf, Place};
use crate::orc::Orc;
use crate::original::Program;
use crate::pairing::Pairing;
use crate::report::Report;
use crate::tables::{Additions, Table, Tables};
use crate::{Error, Form, Hardenings, Side};

/// What every check works from.
pub struct Subject<'a> {
    pub program: Program<'a>,
    pub output: Elf<'a>,
    pub output_tables: Tables,
    pub output_orc: Orc,
    pub descriptor: Option<Descriptor>,
    pub pairing: Pairing,
}

impl<'a> Subject<'a> {
    pub fn read(
        original: &'a [u8],
        rewritten: &'a [u8],
        report: &mut Report,
    ) -> Result<Self, Error> {
        let read =
            |bytes, side| elf::read(bytes).map_err(|cause| Error::Unreadable { side, cause });
        let original = read(original, Side::Original)?;
        let output = read(rewritten, Side::Rewritten)?;
        let program = Program::analyze(original, report)?;
        Ok(Subject {
            output_tables: Tables::read(&output, Some(&program.tables)),
            output_orc: Orc::read(&output),
            descriptor: Descriptor::read(&output, report),
            pairing: Pairing::new(&program.elf, &output),
            program,
            output,
        })
    }

    pub fn form(&self) -> Form {
        match &self.descriptor {
            Some(descriptor) => Form::Split(descriptor.hardenings),
            None => Form::Relifted,
        }
    }

    pub fn hardenings(&self) -> Hardenings {
        self.descriptor.as_ref().map(|descriptor| descriptor.hardenings).unwrap_or_default()
    }

    /// Where the output has the original's symbol of this index.
    pub fn moved_symbol(&self, symbol: usize) -> Option<Place> {
        self.output.symbols[self.pairing.symbols[symbol]?].place()
    }

    pub fn additions(&self, table: Table) -> Additions<'_> {
        Additions::new(table, &self.program.tables, &self.output_tables)
    }
}
