//! The two files, read and paired.

use crate::checks::linking::Stubs;
use crate::descriptor::{self, Descriptor};
use crate::elf::{self, Elf, Place};
use crate::exports::Exports;
use crate::isolation::Isolation;
use crate::orc::Orc;
use crate::original::{PieceKind, Program};
use crate::pairing::Pairing;
use crate::pic_descriptor::{self, PicDescriptor};
use crate::probe_table::ProbeTable;
use crate::prologues::Prologues;
use crate::report::Report;
use crate::tables::{Additions, Table, Tables};
use crate::walk::Layout;
use crate::{Counts, Error, Form, Hardenings, Side, Violation};

/// What every check works from.
pub struct Subject<'a> {
    pub program: Program<'a>,
    pub output: Elf<'a>,
    pub output_tables: Tables,
    pub output_orc: Orc,
    pub descriptor: Option<Descriptor>,
    /// Only a file without a descriptor may have one.
    pub probe_table: Option<ProbeTable<'a>>,
    /// Only a file with neither may have one.
    pub isolation: Option<Isolation<'a>>,
    /// A file that has one counts as neither split nor instrumented.
    pub pic: Option<PicDescriptor>,
    /// The same holds for a file that has gained only these.
    pub prologues: Option<Prologues>,
    /// Only a split file may have stubs, or more exports than the original.
    pub stubs: Stubs<'a>,
    pub exports: Option<Exports<'a>>,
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
        if original.find(".discard.split_crossings").and(output.find(descriptor::SECTION)).is_some()
        {
            return Err(Error::WholeKernel);
        }
        if output.find(".elfsplit.carve").is_some() {
            return Err(Error::Carved);
        }
        let mut pic = PicDescriptor::read(&output, report);
        if let Some(pic) = &mut pic
            && let Some(section) = original.find(pic_descriptor::SECTION)
        {
            report.add_original(Place::new(section, 0), Violation::ExtraSection);
            pic.is_sound = false;
        }
        let program = Program::analyze(original, pic.is_some(), report)?;
        let pairing = match &pic {
            Some(pic) => Pairing::across_sections(&program.elf, &output, pic.text),
            None => Pairing::new(&program.elf, &output),
        };
        let prologues = (pic.is_none() && Prologues::are_claimed(&program.elf, &output))
            .then(|| Prologues::read(&program, &output, &pairing, report));
        let is_other = pic.is_some() || prologues.is_some();
        let descriptor = (!is_other).then(|| Descriptor::read(&output, report)).flatten();
        let is_plain = descriptor.is_none() && !is_other;
        let probe_table = is_plain.then(|| ProbeTable::read(&output, report)).flatten();
        let isolation = match probe_table {
            None if is_plain => Isolation::read(&program, &output, report)?,
            _ => None,
        };
        let has_stubs =
            !output.is_module && descriptor.as_ref().is_some_and(|it| !it.is_unfinished);
        Ok(Subject {
            stubs: if has_stubs { Stubs::read(&program.elf, &output) } else { Stubs::default() },
            exports: descriptor.as_ref().and_then(|_| Exports::read(&program.elf, &output)),
            prologues,
            output_tables: Tables::read(&output, Some(&program.tables)),
            output_orc: Orc::read(&output),
            probe_table,
            isolation,
            descriptor,
            pairing,
            pic,
            program,
            output,
        })
    }

    pub fn form(&self, layout: &Layout) -> Form {
        if let Some(pic) = &self.pic {
            let is_function = |index: usize| self.program.pieces[index].kind == PieceKind::Function;
            return Form::PositionIndependent {
                movement: pic.movement,
                moved: (0..self.program.pieces.len())
                    .filter(|&it| is_function(it) && layout.moves(it))
                    .count(),
                wrappers: layout.wrappers.pieces.iter().flatten().count(),
                encrypting: layout.moves.encrypting.len(),
            };
        }
        if let Some(isolation) = &self.isolation {
            let confinement = isolation.count(&self.program, layout);
            return Form::Isolated { audit: isolation.descriptor.audit, confinement };
        }
        if self.prologues.is_some() {
            return Form::Prologues;
        }
        match &self.descriptor {
            Some(descriptor) if descriptor.is_unfinished => {
                Form::BeforeObjtool(descriptor.hardenings)
            }
            Some(descriptor) => Form::Split(descriptor.hardenings),
            None if self.probe_table.is_some() => {
                Form::Instrumented { probes: layout.counting_probes.len() }
            }
            None => Form::Relifted,
        }
    }

    /// Copies that the original has already count as hardened, and not as functions.
    pub fn counts(&self, layout: &Layout) -> Counts {
        let counts = layout.counts(&self.program);
        let copies = self.prologues.as_ref().map_or(0, |prologues| prologues.copies.len());
        Counts {
            functions: counts.functions - copies,
            hardened: counts.hardened + copies,
            ..counts
        }
    }

    /// Whether the file is in a form that needs `elfsplit.ko`.
    pub fn needs_runtime(&self) -> bool {
        self.descriptor.is_some()
            || self.probe_table.is_some()
            || self.pic.is_some()
            || self.isolation.is_some()
    }

    /// Whether the file is split, and still for objtool to read.
    pub fn is_unfinished(&self) -> bool {
        self.descriptor.as_ref().is_some_and(|descriptor| descriptor.is_unfinished)
    }

    /// The bytes of a stack probe's stub: a call, and for objtool a `ud2`.
    pub fn probe_stub_bytes(&self) -> i64 {
        if self.is_unfinished() { 7 } else { 5 }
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
