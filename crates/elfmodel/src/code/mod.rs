//! Code as pieces of instructions whose targets are labels, not offsets.

mod copy;
pub mod extents;
mod insn;
mod lifting;
mod origins;
mod ownership;
mod patch;
mod piece;
mod positions;

use std::ops::{Index, IndexMut};

pub use copy::Copies;
pub use insn::{Anchor, Flow, Insn, Label, Operand, Role, Target, Traits};
pub use origins::Origins;
pub use patch::Patches;
pub use piece::{Kind, Mark, Piece, PieceId, Placement};
pub use positions::Positions;

use crate::Error;
use crate::elf::{Object, Place, SectionId};
use crate::tables::Table;
use crate::tables::orc::{Orc, UnwindId};
use crate::tables::pointers::Pointer;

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
    operands: Vec<Operand>,
    /// The piece of each label. A label and an anchor with one number are in one piece.
    label_pieces: Vec<PieceId>,
}

impl<'a> Program<'a> {
    /// A program without code yet.
    pub fn new(object: Object<'a>) -> Self {
        let code_size = object.code_size();
        Self {
            object,
            pieces: Vec::new(),
            tables: Vec::new(),
            orc: Orc::default(),
            pointers: Vec::new(),
            // Room for a copy of the code; what stays untouched costs no memory.
            bytes: Vec::with_capacity(code_size * 3 / 2),
            operands: Vec::with_capacity(code_size / 4),
            label_pieces: Vec::with_capacity(code_size * 3 / 4),
        }
    }

    /// Every piece's id.
    pub fn piece_ids(&self) -> impl DoubleEndedIterator<Item = PieceId> + use<> {
        (0..self.pieces.len() as u32).map(PieceId)
    }

    /// Adds a piece.
    pub fn add_piece(&mut self, piece: Piece) -> PieceId {
        self.pieces.push(piece);
        PieceId(self.pieces.len() as u32 - 1)
    }

    /// A label that no instruction of `piece` has yet.
    #[inline]
    pub fn new_label(&mut self, piece: PieceId) -> Label {
        self.label_pieces.push(piece);
        Label(self.label_pieces.len() as u32 - 1)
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
        let label = self.new_label(piece);
        let mut insn = Insn {
            label,
            anchor: Anchor(label.0),
            unwind: UnwindId::INHERITED,
            flow,
            traits: Traits::empty(),
            register: None,
            len: 0,
            operand_count: operands.len() as u8,
            bytes: 0,
            operands: self.operands.len() as u32,
        };
        self.set_bytes(&mut insn, bytes);
        self.operands.extend_from_slice(operands);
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
    pub fn recode(&mut self, insn: &mut Insn, bytes: &[u8], operands: &[Operand]) {
        self.set_bytes(insn, bytes);
        (insn.operands, insn.operand_count) = (self.operands.len() as u32, operands.len() as u8);
        insn.traits.remove(Traits::SHORT);
        self.operands.extend_from_slice(operands);
    }

    /// Makes a direct branch lead elsewhere.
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
        &self.operands[insn.operands as usize..][..insn.operand_count.into()]
    }

    /// An instruction's operands, to change them.
    #[inline]
    pub fn operands_mut(&mut self, insn: &Insn) -> &mut [Operand] {
        &mut self.operands[insn.operands as usize..][..insn.operand_count.into()]
    }

    /// Every operand of a piece, with its instruction.
    pub fn operands_in(&self, piece: PieceId) -> impl Iterator<Item = (&Insn, &Operand)> {
        self[piece]
            .body
            .iter()
            .flat_map(|insn| self.operands(insn).iter().map(move |operand| (insn, operand)))
    }

    /// Adds an operand to the instruction at `label`.
    pub fn add_operand(&mut self, label: Label, operand: Operand) -> crate::Result<()> {
        let start = self.operands.len() as u32;
        let old = *self.insn(label);
        let count = old
            .operand_count
            .checked_add(1)
            .ok_or_else(|| self.error_at(label, "too many table entries"))?;
        self.operands.extend_from_within(
            old.operands as usize..old.operands as usize + usize::from(old.operand_count),
        );
        self.operands.push(operand);
        let insn = self.insn_mut(label);
        (insn.operands, insn.operand_count) = (start, count);
        Ok(())
    }

    /// Where a direct branch leads.
    pub fn branch_target(&self, insn: &Insn) -> Option<Target> {
        self.operands(insn)
            .iter()
            .find(|operand| operand.role == Role::Branch)
            .map(|operand| operand.target)
    }

    /// The piece that holds a label.
    #[inline]
    pub fn piece_of(&self, label: Label) -> PieceId {
        self.label_pieces[label.0 as usize]
    }

    /// The function whose entry `target` is.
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
