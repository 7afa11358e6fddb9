//! Where each instruction was in the input. Lifting turns addresses into labels with it.

use object::elf::STB_LOCAL;

use super::{Flow, Kind, Label, PieceId, Program, Target, Traits};
use crate::elf::{SectionId, SymbolId};
use crate::{Error, Result};

/// The way from input addresses to labels.
#[derive(Debug)]
pub struct Origins {
    /// For each code section, the label of the instruction that covers each byte.
    labels: Vec<Vec<Label>>,
    /// Each label's offset.
    offsets: Vec<u32>,
}

impl Origins {
    /// Indexes a program whose pieces still cover their sections as the input did.
    pub fn new(program: &Program) -> Self {
        let sections = program.object.sections.iter();
        let mut labels: Vec<Vec<Label>> = sections
            .map(|s| Vec::with_capacity(if s.is_code() { s.data.len() } else { 0 }))
            .collect();
        let mut offsets = vec![0; program.label_pieces.len()];
        for piece in &program.pieces {
            let labels = &mut labels[piece.section.0 as usize];
            for insn in piece.lead.iter().chain(&piece.body) {
                offsets[insn.label.0 as usize] = labels.len() as u32;
                labels.resize(labels.len() + usize::from(insn.len), insn.label);
            }
        }
        Self { labels, offsets }
    }

    /// A label's offset in its section.
    pub fn offset(&self, label: Label) -> u32 {
        self.offsets[label.0 as usize]
    }

    /// The instruction that covers a byte, and how far into it the byte is.
    pub fn covering(&self, section: SectionId, offset: i64) -> Option<(Label, u8)> {
        let label = *self.labels[section.0 as usize].get(usize::try_from(offset).ok()?)?;
        Some((label, (offset as u32 - self.offset(label)) as u8))
    }

    /// The end mark of the piece that ends at `offset`.
    fn ending(&self, program: &Program, section: SectionId, offset: i64) -> Option<Label> {
        let (last, _) = self.covering(section, offset.checked_sub(1)?)?;
        let piece = &program[program.piece_of(last)];
        let end = piece.body.last()?.label;
        (piece.kind != Kind::Padding && i64::from(self.offset(end)) == offset).then_some(end)
    }

    /// `symbol + addend` as a target, which is a label if it lies in code.
    ///
    /// `from` is the piece that refers to it, if one does.
    pub fn resolve(
        &self,
        program: &mut Program,
        symbol: SymbolId,
        addend: i64,
        from: Option<PieceId>,
    ) -> Result<Target> {
        let Some((section, offset)) = program.object.code_address(symbol, addend) else {
            return Ok(Target::Symbol { symbol, addend });
        };
        let is_local = program.object[symbol].binding == STB_LOCAL;
        let covering = self.covering(section, offset);
        let holder = covering.map(|(label, _)| program.piece_of(label));
        let found = match covering.zip(holder) {
            // A replacement that branches to its end means the end of the site that it is copied to.
            Some((found, holder)) if program[holder].kind == Kind::Fragment => {
                let end = self
                    .ending(program, section, offset)
                    .filter(|&end| Some(program.piece_of(end)) == from);
                Some(end.map_or(found, |end| (end, 0)))
            }
            Some((found, holder)) if program[holder].kind != Kind::Padding => {
                let in_lead = offset < program[holder].origin.into();
                let end =
                    if in_lead && is_local { self.ending(program, section, offset) } else { None };
                Some(end.map_or(found, |end| (end, 0)))
            }
            _ => self.ending(program, section, offset).map(|end| (end, 0)),
        };
        let Some((label, delta)) = found else {
            let place = format!("{}{offset:+#x}", program.object[section].name);
            return Err(Error::Code {
                place,
                cause: "an address that lies in no code is in use".into(),
            });
        };
        let insn = program.insn_mut(label);
        insn.traits |= Traits::TARGET;
        if delta != 0 && insn.flow != Flow::Raw {
            insn.traits |= Traits::FIXED;
        }
        let via = if is_local || addend != 0 { SymbolId::NONE } else { symbol };
        Ok(Target::Code { label, delta, via })
    }
}
