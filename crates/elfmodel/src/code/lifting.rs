//! The steps of lifting that need no instruction set: symbols to pieces, and addresses to labels.

use object::elf::STT_FUNC;

use super::extents::{Extent, PADDING_PREFIX};
use super::origins::Nowhere;
use super::{Flow, Kind, Mark, Origins, Piece, PieceId, Placement, Program, Target};
use crate::Result;
use crate::elf::{Object, SectionId, SymbolId};
use crate::tables::orc::Unwinding;
use crate::threads::change_all;

impl Extent {
    /// Its symbols that name the whole of a function.
    pub fn names<'s>(&'s self, object: &'s Object) -> impl Iterator<Item = SymbolId> + 's {
        self.symbols.iter().copied().filter(|&id| self.is_named_by(object, id))
    }

    fn is_named_by(&self, object: &Object, symbol: SymbolId) -> bool {
        let symbol = &object[symbol];
        self.is_function && symbol.kind == STT_FUNC && symbol.value == self.body.start.into()
    }
}

impl Program<'_> {
    /// Adds an empty piece for an extent, with its names, which a decoder's errors need.
    pub fn add_extent(&mut self, section: SectionId, extent: &Extent, kind: Kind) -> PieceId {
        let mut piece = Piece::new(kind, section, extent.body.start, Placement::Congruent);
        piece.symbols = extent.names(&self.object).map(|id| (id, Mark::Body)).collect();
        self.add_piece(piece)
    }

    /// Ties an extent's other symbols to the instructions of its piece.
    pub fn mark_other_symbols(&mut self, piece: PieceId, extent: &Extent) {
        let Piece { lead, body, .. } = &self[piece];
        let mut insns = lead.iter().chain(body).peekable();
        let mut offset = extent.lead;
        let mut marks = Vec::new();
        for &id in extent.symbols.iter().filter(|&&id| !extent.is_named_by(&self.object, id)) {
            let (name, value) = (&self.object[id].name, self.object[id].value as u32);
            while let Some(insn) = insns
                .next_if(|insn| insn.flow != Flow::End && offset + u32::from(insn.len) <= value)
            {
                offset += u32::from(insn.len);
            }
            let label = insns.peek().expect("the end mark is never passed").label;
            let is_padding =
                value == offset && value < extent.body.start && name.starts_with(PADDING_PREFIX);
            marks.push((
                id,
                if is_padding {
                    Mark::Padding(label)
                } else {
                    Mark::Inner(label, (value - offset) as u8)
                },
            ));
        }
        self[piece].symbols.extend(marks);
    }

    /// Turns the addresses in all instructions into labels, and gives each its unwind state.
    ///
    /// `hides_code` tells the sections in which one instruction may lie inside another.
    pub fn resolve_operands(
        &mut self,
        origins: &Origins,
        hides_code: fn(&str) -> bool,
    ) -> Result<()> {
        let unwinding = Unwinding::take(self)?;
        let sections: Vec<_> = self.pieces.iter().map(|piece| piece.section).collect();
        let object = &self.object;
        let results = change_all(&mut self.pieces, |index, piece| {
            let id = PieceId(index as u32);
            let first = piece.lead.first().unwrap_or(&piece.body[0]).label;
            let mut elsewhere = Vec::new();
            // Going through the instructions in order also brings them into the cache.
            unwinding.attach(piece, origins.offset(first));
            for (slot, operand) in piece.operands.iter_mut().enumerate() {
                let Target::Symbol { symbol, addend } = operand.target else { continue };
                operand.target = origins
                    .find(object, symbol, addend, Some(id))
                    .map_err(|it| (slot, format!("{}: {}", Nowhere::CAUSE, it.place(object))))?;
                let Target::Code { label, delta, .. } = operand.target else { continue };
                let (holder, is_edge) = (origins.piece_of(label), operand.role.is_edge());
                let may_hide = || hides_code(&object[sections[holder.index()]].name);
                if is_edge && origins.kind_at(label) == Kind::Data {
                    return Err((slot, "a branch into bytes that are not code".into()));
                } else if holder == id {
                    let (index, lead) = ((label.0 - first.0) as usize, piece.lead.len());
                    let insn =
                        piece.lead.get_mut(index).unwrap_or_else(|| &mut piece.body[index - lead]);
                    insn.become_target(delta);
                } else if is_edge && delta != 0 && !may_hide() {
                    let cause = "a branch into the middle of another function's instruction";
                    return Err((slot, cause.into()));
                } else {
                    elsewhere.push((label, delta));
                }
            }
            Ok(elsewhere)
        });
        let mut is_marked = vec![false; self.labels.end() as usize];
        for (piece, result) in self.piece_ids().zip(results) {
            let elsewhere = result.map_err(|(slot, cause)| {
                let mut insns = self[piece].lead.iter().chain(&self[piece].body);
                let insn = insns.find(|insn| insn.operand_range().contains(&slot));
                self.error_at(insn.expect("no operand is stale yet").label, cause)
            })?;
            for (label, delta) in elsewhere {
                if !std::mem::replace(&mut is_marked[label.0 as usize], true) || delta != 0 {
                    self.insn_mut(label).become_target(delta);
                }
            }
        }
        Ok(())
    }
}
