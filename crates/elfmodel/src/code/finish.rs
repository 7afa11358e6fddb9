//! Turns a program that is placed into an object: its code, symbols and tables.

use object::elf::R_X86_64_NONE;

use super::{Encoder, Mark, PieceId, Positions, Program};
use crate::elf::{Object, Relocation, SectionId, SymbolId};
use crate::tables::orc::Changes;
use crate::tables::{Contents, pointers};
use crate::{Error, Result, threads};

/// Neighbouring pieces that one thread writes, and their part of the section from `start` on.
struct Stretch<'s> {
    pieces: &'s [PieceId],
    start: u32,
    bytes: &'s mut [u8],
    /// Room for one for each open field.
    relocations: &'s mut [Relocation],
}

impl<'a> Program<'a> {
    /// Writes the code at `positions`, and brings symbols and tables up to date.
    pub fn finish(mut self, positions: &Positions, encoder: &impl Encoder) -> Result<Object<'a>> {
        self.bytes = Vec::new();
        let code: Vec<_> =
            self.object.section_ids().filter(|&id| self.object[id].is_code()).collect();
        let unwinding = || {
            let changes = |&id| (positions.symbol(id), self.unwind_changes(positions, id));
            self.orc.encode(&code.iter().map(changes).collect::<Vec<_>>())
        };
        let tables = || threads::map(&self.tables, 1, |table| table.encode(&self, positions));
        let texts = || threads::map(&code, 1, |&id| self.text(positions, encoder, id));
        let (texts, (orc, tables)) = threads::join(texts, || threads::join(unwinding, tables));
        for Contents { section, data, relocations } in texts.into_iter().chain(orc).chain(tables) {
            (self.object[section].data, self.object[section].relocations) =
                (data.into(), relocations);
        }
        self.move_symbols(positions);
        pointers::write(&mut self, positions);
        if let Some(piece) = positions.broken_piece() {
            let cause = "an address is in use in a part of it that this rewrite drops".into();
            return Err(Error::Code { place: self.name(piece), cause });
        }
        threads::change_all(&mut self.pieces, |_, piece| piece.encoded = None);
        Ok(self.object)
    }

    fn text(&self, positions: &Positions, encoder: &impl Encoder, section: SectionId) -> Contents {
        let pieces = &positions.sections[section.0 as usize];
        let end_of = |run: &[PieceId]| run.last().map_or(0, |&it| positions.range(self, it).end);
        let fields_in =
            |run: &[PieceId]| run.iter().map(|&id| self[id].encoded().open_fields.len()).sum();
        let mut data = vec![0; end_of(pieces) as usize];
        let unused =
            Relocation { offset: 0, kind: R_X86_64_NONE, symbol: SymbolId::NONE, addend: 0 };
        let mut relocations = vec![unused; fields_in(pieces)];

        let (mut bytes, mut room, mut start) = (&mut data[..], &mut relocations[..], 0);
        let stretches = pieces.chunks(threads::PIECES).map(|pieces| {
            let start = std::mem::replace(&mut start, end_of(pieces));
            let bytes = bytes.split_off_mut(..(end_of(pieces) - start) as usize).expect("measured");
            Stretch {
                pieces,
                start,
                bytes,
                relocations: room.split_off_mut(..fields_in(pieces)).expect("counted"),
            }
        });
        threads::map(stretches.collect::<Vec<_>>(), 1, |it| {
            self.write_stretch(positions, encoder, it)
        });
        relocations.retain(|relocation| relocation.kind != unused.kind);
        Contents { section, data, relocations }
    }

    fn write_stretch<E: Encoder>(&self, positions: &Positions, encoder: &E, stretch: Stretch) {
        let mut relocations = stretch.relocations.iter_mut();
        stretch.bytes.fill(E::FILLER);
        for &id in stretch.pieces {
            let (encoded, start) = (self[id].encoded(), positions.range(self, id).start);
            let bytes = &mut stretch.bytes[(start - stretch.start) as usize..];
            bytes[..encoded.bytes.len()].copy_from_slice(&encoded.bytes);
            for field in &encoded.open_fields {
                let place = start + field.start;
                let target = positions.offset_in(self, self[id].section, field.target);
                let bytes = &mut bytes[field.start as usize..][..field.length.into()];
                if let Some(bias) =
                    encoder.fill_in(field, target.map(|it| it - i64::from(place)), bytes)
                {
                    let (symbol, addend) = positions.relocate(self, field.target);
                    let (offset, addend) =
                        (place + u32::from(field.offset), addend.wrapping_sub(bias));
                    *relocations.next().expect("counted") =
                        Relocation { offset, kind: field.kind, symbol, addend };
                }
            }
        }
    }

    fn unwind_changes(&self, positions: &Positions, section: SectionId) -> Changes {
        let pieces = positions.sections[section.0 as usize].iter();
        Changes::join(pieces.map(|&id| (positions.range(self, id), &self[id].encoded().changes)))
    }

    fn move_symbols(&mut self, positions: &Positions) {
        for id in self.piece_ids() {
            for index in 0..self[id].symbols.len() {
                let (symbol, mark) = self[id].symbols[index];
                self.object[symbol].value = match mark {
                    Mark::Body => {
                        let whole = positions.range(self, id);
                        let start = whole.start + self[id].encoded().distances.body;
                        self.object[symbol].size = (whole.end - start).into();
                        start
                    }
                    Mark::Padding(label) => positions.label(self, label),
                    Mark::Inner(label, delta) => positions.label(self, label) + u32::from(delta),
                }
                .into();
            }
        }
    }
}
