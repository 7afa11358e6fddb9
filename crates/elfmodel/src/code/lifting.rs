//! The steps of lifting that need no instruction set: symbols to pieces, and addresses to labels.

use object::elf::STT_FUNC;

use super::extents::{Extent, PADDING_PREFIX};
use super::{Flow, Kind, Mark, Origins, Piece, PieceId, Placement, Program, Target};
use crate::elf::{Object, SectionId, SymbolId};
use crate::{Error, Result};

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

    /// Turns the addresses in all instructions into labels.
    ///
    /// `hides_code` tells the sections in which one instruction may lie inside another.
    pub fn resolve_operands(
        &mut self,
        origins: &Origins,
        hides_code: fn(&str) -> bool,
    ) -> Result<()> {
        for piece in self.piece_ids() {
            let lead = self[piece].lead.len();
            for index in 0..lead + self[piece].body.len() {
                let Piece { lead: padding, body, .. } = &self[piece];
                let insn = *padding.get(index).unwrap_or_else(|| &body[index - lead]);
                for slot in 0..self.operands(&insn).len() {
                    let operand = self.operands(&insn)[slot];
                    let Target::Symbol { symbol, addend } = operand.target else {
                        continue;
                    };
                    let target =
                        origins.resolve(self, symbol, addend, Some(piece)).map_err(|error| {
                            match error {
                                Error::Code { place, cause } => {
                                    self.error_at(insn.label, format!("{cause}: {place}"))
                                }
                                other => other,
                            }
                        })?;
                    if let (Target::Code { label, delta, .. }, true) =
                        (target, operand.role.is_edge())
                    {
                        let holder = self.piece_of(label);
                        if self[holder].kind == Kind::Data {
                            return Err(
                                self.error_at(insn.label, "a branch into bytes that are not code")
                            );
                        }
                        let may_hide = hides_code(&self.object[self[holder].section].name);
                        if delta != 0 && holder != piece && !may_hide {
                            return Err(self.error_at(
                                insn.label,
                                "a branch into the middle of another function's instruction",
                            ));
                        }
                    }
                    self.operands_mut(&insn)[slot].target = target;
                }
            }
        }
        Ok(())
    }
}
