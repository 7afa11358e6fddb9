//! Where each instruction was in the input. Lifting turns addresses into labels with it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use object::elf::STB_LOCAL;

use super::labels::BLOCK;
use super::{Anchor, Kind, Label, PieceId, Program, Target};
use crate::elf::{Object, SectionId, SymbolId};
use crate::{Error, Result, threads};

/// The search for the instruction that covers a byte starts from a multiple of this.
const STRIDE: u32 = 16;

/// The way from input addresses to labels.
#[derive(Debug)]
pub struct Origins {
    /// The piece of each block of labels.
    owners: Vec<PieceId>,
    /// Each label's offset. They never fall within a section; an unused label has its piece's end.
    offsets: Vec<AtomicU32>,
    /// Each section's size, and for each stride the label of an instruction at or shortly before its start.
    sections: Vec<(u32, Vec<AtomicU32>)>,
    pieces: Vec<Span>,
}

/// What an address needs to know of a piece, while another thread changes the piece.
#[derive(Debug)]
struct Span {
    kind: Kind,
    origin: u32,
    end: Label,
}

/// An address in a code section that no instruction has.
pub(super) struct Nowhere(SectionId, i64);

impl Nowhere {
    pub const CAUSE: &str = "an address that lies in no code is in use";

    pub fn place(&self, object: &Object) -> String {
        format!("{}{:+#x}", object[self.0].name, self.1)
    }
}

impl Origins {
    /// Indexes a program whose pieces still cover their sections as the input did.
    ///
    /// On the way it labels their instructions in order, which those of [drafts](super::Draft) need.
    pub fn new(program: &mut Program) -> Self {
        let mut lasts = vec![None; program.object.sections.len()];
        program.pieces.iter().for_each(|piece| lasts[piece.section.0 as usize] = Some(piece));
        let sizes = lasts.into_iter().map(|last| last.map_or(0, |it| it.origin + it.size()));
        let sections: Vec<_> =
            sizes.map(|size| (size, shared_table(size.div_ceil(STRIDE) as usize + 1))).collect();
        let offsets = shared_table(program.labels.end() as usize);
        let blocks = (0..program.labels.end()).step_by(BLOCK as usize);
        let owners: Vec<_> = blocks.map(|first| program.piece_of(Label(first))).collect();
        let pieces = threads::change_all(&mut program.pieces, |index, piece| {
            let (_, strides) = &sections[piece.section.0 as usize];
            let mut number = owners.partition_point(|owner| owner.index() < index) as u32 * BLOCK;
            let mut offset = piece.origin - piece.lead_size();
            for insn in piece.lead.iter_mut().chain(&mut piece.body) {
                debug_assert!([0, number].contains(&insn.label.0), "it was made out of order");
                (insn.label, insn.anchor) = (Label(number), Anchor(number));
                offsets[number as usize].store(offset, Relaxed);
                // Mostly too early, which does no harm, and is quicker than finding out.
                let first = offset.div_ceil(STRIDE);
                strides[first as usize].store(number, Relaxed);
                offset += u32::from(insn.len);
                for stride in first + 1..offset.div_ceil(STRIDE) {
                    strides[stride as usize].store(number, Relaxed);
                }
                number += 1;
            }
            for unused in number..number.next_multiple_of(BLOCK) {
                offsets[unused as usize].store(offset, Relaxed);
            }
            Span { kind: piece.kind, origin: piece.origin, end: Label(number - 1) }
        });
        Self { owners, offsets, sections, pieces }
    }

    /// A label's offset in its section.
    #[inline]
    pub fn offset(&self, label: Label) -> u32 {
        self.offsets[label.0 as usize].load(Relaxed)
    }

    /// The instruction that covers a byte, and how far into it the byte is.
    #[inline]
    pub fn covering(&self, section: SectionId, offset: i64) -> Option<(Label, u8)> {
        let (size, strides) = &self.sections[section.0 as usize];
        let offset = u32::try_from(offset).ok().filter(|offset| offset < size)?;
        let mut label = strides[(offset / STRIDE) as usize].load(Relaxed);
        while self.offset(Label(label + 1)) <= offset {
            label += 1;
        }
        Some((Label(label), (offset - self.offset(Label(label))) as u8))
    }

    /// The kind of the piece that holds a label.
    #[inline]
    pub(crate) fn kind_at(&self, label: Label) -> Kind {
        self.span(label).kind
    }

    #[inline]
    pub(super) fn piece_of(&self, label: Label) -> PieceId {
        self.owners[(label.0 / BLOCK) as usize]
    }

    #[inline]
    fn span(&self, label: Label) -> &Span {
        &self.pieces[self.piece_of(label).index()]
    }

    /// The end mark of the piece that ends at `offset`.
    fn ending(&self, section: SectionId, offset: i64) -> Option<Label> {
        let (last, _) = self.covering(section, offset.checked_sub(1)?)?;
        let Span { kind, end, .. } = *self.span(last);
        (kind != Kind::Padding && i64::from(self.offset(end)) == offset).then_some(end)
    }

    /// `symbol + addend` as a target, which is a label if it lies in code. That becomes a target.
    pub fn resolve(&self, program: &mut Program, symbol: SymbolId, addend: i64) -> Result<Target> {
        let target = self.find(&program.object, symbol, addend, None).map_err(|nowhere| {
            Error::Code { place: nowhere.place(&program.object), cause: Nowhere::CAUSE.into() }
        })?;
        if let Target::Code { label, delta, .. } = target {
            program.insn_mut(label).become_target(delta);
        }
        Ok(target)
    }

    /// The same with no change. `from` is the piece that refers to it, if one does.
    #[inline(always)]
    pub(super) fn find(
        &self,
        object: &Object,
        symbol: SymbolId,
        addend: i64,
        from: Option<PieceId>,
    ) -> std::result::Result<Target, Nowhere> {
        let Some((section, offset)) = object.code_address(symbol, addend) else {
            return Ok(Target::Symbol { symbol, addend });
        };
        let is_local = object[symbol].binding == STB_LOCAL;
        let covering = self.covering(section, offset).map(|found| (found, self.span(found.0)));
        let found = match covering {
            // A replacement that branches to its end means the end of the site that it is copied to.
            Some((found, holder)) if holder.kind == Kind::Fragment => {
                let is_own = |&end: &Label| Some(self.piece_of(end)) == from;
                Some(self.ending(section, offset).filter(is_own).map_or(found, |end| (end, 0)))
            }
            Some((found, holder)) if holder.kind != Kind::Padding => {
                let in_lead = offset < holder.origin.into();
                let end = if in_lead && is_local { self.ending(section, offset) } else { None };
                Some(end.map_or(found, |end| (end, 0)))
            }
            _ => self.ending(section, offset).map(|end| (end, 0)),
        };
        let Some((label, delta)) = found else {
            return Err(Nowhere(section, offset));
        };
        let via = if is_local || addend != 0 { SymbolId::NONE } else { symbol };
        Ok(Target::Code { label, delta, via })
    }
}

/// A table of numbers that threads fill in, each for its own pieces.
fn shared_table(length: usize) -> Vec<AtomicU32> {
    threads::map(0..length, 1 << 19, |_| AtomicU32::new(0))
}
