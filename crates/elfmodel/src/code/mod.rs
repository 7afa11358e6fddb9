//! Code as pieces of instructions whose targets are labels, not offsets.

mod copy;
mod draft;
mod encoded;
pub mod extents;
mod finish;
mod insn;
mod labels;
mod lifting;
mod origins;
mod ownership;
mod patch;
mod piece;
mod positions;

use std::ops::{Index, IndexMut};

pub use copy::Copies;
pub use draft::{Draft, Text};
pub use encoded::{Distances, Encoded, Encoder, Field};
pub use insn::{Anchor, Flow, Insn, Label, Operand, Role, Target, Traits};
pub use origins::Origins;
pub use patch::Patches;
pub use piece::{Kind, Mark, Piece, PieceId, Placement};
pub use positions::Positions;

use self::labels::Labels;
use crate::elf::{Object, Place, SectionId};
use crate::tables::Table;
use crate::tables::orc::Orc;
use crate::tables::pointers::Pointer;
use crate::{Error, threads};

/// An object whose code has been lifted.
#[derive(Debug)]
pub struct Program<'a> {
    /// The rest of the file. Its code sections and tables are stale until the program is written.
    pub object: Object<'a>,
    /// The code. Pieces of one section are written in the order that they have here.
    pub pieces: Vec<Piece>,
    /// The kernel's tables of places in the code.
    pub tables: Vec<Table>,
    /// The unwinder's table.
    pub orc: Orc,
    /// The code addresses that ordinary data holds.
    pub pointers: Vec<Pointer>,
    bytes: Vec<u8>,
    labels: Labels,
}

impl<'a> Program<'a> {
    /// A program without code yet.
    pub fn new(object: Object<'a>) -> Self {
        let (code_size, symbols) = (object.code_size(), object.symbols.len());
        Self {
            object,
            pieces: Vec::with_capacity(symbols * 2),
            tables: Vec::new(),
            orc: Orc::default(),
            pointers: Vec::new(),
            // Room for what passes add; what stays untouched costs no memory.
            bytes: Vec::with_capacity(code_size * 3 / 2),
            labels: Labels::for_code(code_size),
        }
    }

    /// Every piece's id.
    pub fn piece_ids(&self) -> impl DoubleEndedIterator<Item = PieceId> + use<> {
        (0..self.pieces.len() as u32).map(PieceId)
    }

    /// What `work` gives for each piece, on [several threads](crate::threads).
    pub fn map_pieces<R: Send>(&self, work: impl Fn(PieceId) -> R + Sync) -> Vec<R> {
        threads::map(0..self.pieces.len() as u32, threads::PIECES, |id| work(PieceId(id)))
    }

    /// Does `work` on each of some pieces, with an item for it, on several threads.
    ///
    /// Meanwhile the program has only the kinds and the sections of those pieces.
    pub fn change_pieces<T: Send, R: Send>(
        &mut self,
        items: impl IntoIterator<Item = (PieceId, T)>,
        work: impl Fn(&Self, &mut Piece, T) -> R + Sync,
    ) -> Vec<R> {
        let mut taken = Vec::new();
        let take = |(id, item)| {
            let Piece { kind, section, origin, placement, .. } = self[id];
            taken.push((
                id,
                std::mem::replace(&mut self[id], Piece::new(kind, section, origin, placement)),
            ));
            item
        };
        let items: Vec<_> = items.into_iter().map(take).collect();
        let pairs: Vec<_> = taken.iter_mut().zip(items).collect();
        let results =
            threads::map(pairs, threads::FEW_PIECES, |((_, piece), item)| work(self, piece, item));
        taken.into_iter().for_each(|(id, piece)| self[id] = piece);
        results
    }

    /// Adds a piece.
    pub fn add_piece(&mut self, piece: Piece) -> PieceId {
        self.pieces.push(piece);
        PieceId(self.pieces.len() as u32 - 1)
    }

    /// A label that no instruction of `piece` has yet.
    #[inline]
    pub fn new_label(&mut self, piece: PieceId) -> Label {
        self.labels.take(piece, 1)
    }

    /// Makes an instruction for `piece`, of at most 255 bytes. The caller puts it in place.
    #[inline]
    pub fn new_insn(
        &mut self,
        piece: PieceId,
        flow: Flow,
        bytes: &[u8],
        operands: &[Operand],
    ) -> Insn {
        let mut insn = Insn::new(self.new_label(piece), flow);
        self.set_bytes(&mut insn, bytes);
        self[piece].set_operands(&mut insn, operands);
        self[piece].flows.add(flow);
        insn
    }

    /// An instruction's encoding. The fields of its operands are filled in on writing.
    #[inline]
    pub fn bytes(&self, insn: &Insn) -> &[u8] {
        &self.bytes[insn.bytes as usize..][..insn.len.into()]
    }

    /// Gives an instruction another encoding.
    #[inline]
    pub fn set_bytes(&mut self, insn: &mut Insn, bytes: &[u8]) {
        insn.bytes = self.bytes.len() as u32;
        insn.len = bytes.len() as u8;
        self.bytes.extend_from_slice(bytes);
    }

    /// Gives an instruction another encoding and other operands. It keeps its table entries.
    ///
    /// The new operands may overwrite the old ones, which earlier copies of `insn` then no longer have.
    pub fn recode(&mut self, insn: &mut Insn, bytes: &[u8], operands: &[Operand]) {
        self.set_bytes(insn, bytes);
        insn.traits.remove(Traits::SHORT);
        let piece = self.piece_of(insn.label);
        if operands.len() > insn.operand_count.into() {
            return self[piece].set_operands(insn, operands);
        }
        insn.operand_count = operands.len() as u8;
        self.operands_mut(insn).copy_from_slice(operands);
    }

    /// Makes a direct branch lead elsewhere.
    #[inline]
    pub fn retarget(&mut self, insn: &Insn, target: Target) {
        let operands = self.operands_mut(insn).iter_mut();
        operands
            .filter(|operand| operand.role == Role::Branch)
            .for_each(|branch| branch.target = target);
    }

    /// Puts a piece and its symbols in another section.
    pub fn move_piece(&mut self, piece: PieceId, section: SectionId) {
        let piece = &mut self.pieces[piece.index()];
        (piece.section, piece.origin) = (section, 0);
        for &(symbol, _) in &piece.symbols {
            self.object[symbol].place = Place::Section(section);
        }
    }

    /// An instruction's operands.
    #[inline]
    pub fn operands(&self, insn: &Insn) -> &[Operand] {
        if insn.has_operands() { self[self.piece_of(insn.label)].operands(insn) } else { &[] }
    }

    /// An instruction's operands, to change them.
    #[inline]
    pub fn operands_mut(&mut self, insn: &Insn) -> &mut [Operand] {
        let piece = self.piece_of(insn.label);
        &mut self[piece].operands[insn.operand_range()]
    }

    /// Every operand in a piece's body, with its instruction.
    pub fn operands_in(&self, piece: PieceId) -> impl Iterator<Item = (&Insn, &Operand)> {
        let piece = &self[piece];
        let insns = piece.find_all(Insn::has_operands);
        insns.flat_map(|(_, insn)| piece.operands(insn).iter().map(move |operand| (insn, operand)))
    }

    /// Those of them that lead to code, other than jumps to an inner instruction of the same piece.
    pub fn references_in(&self, piece: PieceId) -> Vec<(Insn, Operand)> {
        let is_listed = |(insn, operand): &(&Insn, &Operand)| match operand.target {
            Target::Code { label, delta: 0, .. } if self.piece_of(label) == piece => {
                !operand.role.is_edge() || insn.flow == Flow::Call || label == self[piece].entry()
            }
            target => target.label().is_some(),
        };
        let mut listed = Vec::new();
        self.operands_in(piece).filter(is_listed).for_each(|(&insn, &it)| listed.push((insn, it)));
        listed
    }

    /// Adds an operand to the instruction at `label`.
    pub fn add_operand(&mut self, label: Label, operand: Operand) -> crate::Result<()> {
        let (mut insn, piece) = (*self.insn(label), self.piece_of(label));
        if insn.operand_count == u8::MAX {
            return Err(self.error_at(label, "too many table entries"));
        }
        let operands = [self.operands(&insn), &[operand]].concat();
        self[piece].set_operands(&mut insn, &operands);
        *self.insn_mut(label) = insn;
        Ok(())
    }

    /// Where a direct branch leads.
    #[inline]
    pub fn branch_target(&self, insn: &Insn) -> Option<Target> {
        self.operands(insn)
            .iter()
            .find(|operand| operand.role == Role::Branch)
            .map(|operand| operand.target)
    }

    /// The piece that holds a label.
    #[inline]
    pub fn piece_of(&self, label: Label) -> PieceId {
        self.labels.piece_of(label)
    }

    /// The function whose entry `target` is.
    #[inline]
    pub fn entered_function(&self, target: Target) -> Option<PieceId> {
        let Target::Code { label, delta: 0, .. } = target else {
            return None;
        };
        let piece = self.piece_of(label);
        (self[piece].kind == Kind::Function && self[piece].entry() == label).then_some(piece)
    }

    /// A label's piece and its index in the body, unless it is in the lead.
    #[inline]
    pub fn locate(&self, label: Label) -> (PieceId, Option<usize>) {
        let piece = self.piece_of(label);
        let body = &self[piece].body;
        // Until a piece is patched its labels count up.
        let guess = label.0.wrapping_sub(body[0].label.0) as usize;
        if body.get(guess).is_some_and(|insn| insn.label == label) {
            return (piece, Some(guess));
        }
        let in_lead = self[piece].lead.iter().any(|insn| insn.label == label);
        (piece, if in_lead { None } else { body.iter().position(|insn| insn.label == label) })
    }

    /// The instruction at a label.
    pub fn insn(&self, label: Label) -> &Insn {
        match self.locate(label) {
            (piece, Some(index)) => &self[piece].body[index],
            (piece, None) => {
                self[piece].lead.iter().find(|i| i.label == label).expect("every label is placed")
            }
        }
    }

    /// The instruction at a label, to change it.
    #[inline]
    pub fn insn_mut(&mut self, label: Label) -> &mut Insn {
        match self.locate(label) {
            (piece, Some(index)) => &mut self[piece].body[index],
            (piece, None) => self[piece]
                .lead
                .iter_mut()
                .find(|i| i.label == label)
                .expect("every label is placed"),
        }
    }

    /// A piece's name, or its section and offset if it has none.
    pub fn name(&self, piece: PieceId) -> String {
        let piece = &self[piece];
        match piece.names().next() {
            Some(symbol) => self.object[symbol].name.to_string(),
            None => format!("{}+{:#x}", self.object[piece.section].name, piece.origin),
        }
    }

    /// A label as `function+offset`.
    pub fn describe(&self, label: Label) -> String {
        let (piece, index) = self.locate(label);
        let offset: u32 =
            self[piece].body[..index.unwrap_or(0)].iter().map(|insn| u32::from(insn.len)).sum();
        format!("{}+{offset:#x}", self.name(piece))
    }

    /// A refusal that names the place of a label.
    pub fn error_at(&self, label: Label, cause: impl Into<String>) -> Error {
        Error::Code { place: self.describe(label), cause: cause.into() }
    }
}

impl Index<PieceId> for Program<'_> {
    type Output = Piece;
    #[inline]
    fn index(&self, id: PieceId) -> &Piece {
        &self.pieces[id.index()]
    }
}

impl IndexMut<PieceId> for Program<'_> {
    #[inline]
    fn index_mut(&mut self, id: PieceId) -> &mut Piece {
        &mut self.pieces[id.index()]
    }
}
