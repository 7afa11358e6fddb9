//! A piece as bytes that can stand anywhere. That takes a fraction of the memory of its instructions.

use object::elf::RelocationType;

use super::labels::Labels;
use super::{Anchor, Flow, Insn, Label, Operand, Piece, Program, Role, Target, Traits};
use crate::elf::SymbolId;
use crate::tables::orc::{Changes, UnwindId};

const UNPLACED: u32 = u32::MAX;
/// In a label's distance: the anchor with its number is elsewhere, or gone.
const DISPLACED: u32 = 1 << 31;

/// What only an instruction set knows about writing code.
pub trait Encoder: Sync {
    /// The byte between pieces.
    const FILLER: u8;

    /// Fills in a field among the `bytes` of its instruction, if the target's `distance` from the
    /// start of those is known and is all that it takes.
    ///
    /// Otherwise the field needs a relocation, and this returns what to take from its addend.
    fn fill_in(&self, field: &Field, distance: Option<i64>, bytes: &mut [u8]) -> Option<i64>;
}

/// The bytes of an instruction that hold an address.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Where they start in the instruction.
    pub offset: u8,
    /// How they are filled in, should they need a relocation.
    pub kind: RelocationType,
    /// Whether the instruction is [short](Traits::SHORT).
    pub is_short: bool,
    /// The instruction's flow.
    pub flow: Flow,
    pub(super) target: Target,
    /// Where the instruction starts in its piece.
    pub(super) start: u32,
    pub(super) length: u8,
}

/// How far each label and anchor of a piece is from the start of its lead.
#[derive(Clone, Debug, Default)]
pub struct Distances {
    /// By the index of a label.
    labels: Vec<u32>,
    /// Those of the anchors that have left their labels, by number.
    anchors: Vec<(u32, u32)>,
    /// That of the body.
    pub(super) body: u32,
    /// That of the end.
    pub(super) end: u32,
}

/// The bytes of a piece with its lead, and what still depends on where they go.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub(super) entry: Label,
    pub(super) is_traced: bool,
    pub(super) distances: Distances,
    pub(super) bytes: Vec<u8>,
    pub(super) open_fields: Vec<Field>,
    pub(super) changes: Changes,
}

impl Distances {
    /// None if a pass has dropped it.
    #[inline]
    pub(super) fn label(&self, labels: &Labels, label: Label) -> Option<u32> {
        let distance = self.labels[labels.index(label)];
        (distance != UNPLACED).then_some(distance & !DISPLACED)
    }

    /// Where [`Self::anchor`] looks first.
    #[inline]
    pub(super) fn word_of(&self, labels: &Labels, Anchor(number): Anchor) -> Option<&u32> {
        self.labels.get(labels.index(Label(number)))
    }

    /// None if its instruction is gone.
    #[inline]
    pub(super) fn anchor(&self, labels: &Labels, Anchor(number): Anchor) -> Option<u32> {
        let distance = *self.word_of(labels, Anchor(number))?;
        if distance & DISPLACED == 0 {
            return Some(distance);
        }
        Some(self.anchors[self.anchors.binary_search_by_key(&number, |it| it.0).ok()?].1)
    }
}

impl Program<'_> {
    /// Measures a piece, with the lengths that its instructions have now.
    pub fn measure(&self, piece: &Piece) -> Distances {
        let id = self.piece_of(piece.entry());
        let (mut labels, mut anchors) = (vec![UNPLACED; self.labels.count_in(id)], Vec::new());
        let mut end = 0;
        for insns in [&piece.lead, &piece.body] {
            for insn in insns {
                debug_assert_eq!(self.piece_of(insn.label), id);
                let label = &mut labels[self.labels.index(insn.label)];
                *label = end;
                if insn.anchor.0 != insn.label.0 {
                    anchors.push((insn.anchor.0, end));
                    *label |= DISPLACED;
                }
                end += u32::from(insn.len);
            }
        }
        anchors.sort_unstable();
        Distances { labels, anchors, body: piece.lead_size(), end }
    }

    /// From an instruction of a measured piece to a target, if that is in the same piece for good.
    #[inline]
    pub fn distance(&self, measured: &Distances, insn: &Insn, target: Target) -> Option<i64> {
        let Target::Code { label, delta, via: SymbolId::NONE } = target else { return None };
        let of = |label| measured.label(&self.labels, label).map(i64::from);
        (self.piece_of(label) == self.piece_of(insn.label)).then_some(())?;
        Some(of(label)? + i64::from(delta) - of(insn.label)?)
    }

    /// Encodes a measured piece, in which every branch to the piece itself reaches.
    pub fn encode(&self, piece: &Piece, distances: Distances, encoder: &impl Encoder) -> Encoded {
        let (mut bytes, mut open_fields) =
            (self.bytes_of(piece, distances.end), Vec::with_capacity(piece.operands.len()));
        let mut fill_in = |insn: &Insn| {
            let start = distances.label(&self.labels, insn.label).expect("it was measured");
            let bytes = &mut bytes[start as usize..][..insn.len.into()];
            for &Operand { role, field: offset, kind, target } in piece.operands(insn) {
                let (is_short, Insn { flow, len, .. }) = (insn.is(Traits::SHORT), *insn);
                let field = Field { offset, kind, is_short, flow, target, start, length: len };
                let mut is_filled_in = || {
                    let distance = self.distance(&distances, insn, target);
                    distance.is_some() && encoder.fill_in(&field, distance, bytes).is_none()
                };
                if !matches!(role, Role::JumpLabel | Role::Detour) && !is_filled_in() {
                    open_fields.push(field);
                }
            }
        };
        piece.lead.iter().for_each(&mut fill_in);
        piece.find_all(Insn::has_operands).for_each(|(_, insn)| fill_in(insn));
        let changes = Changes::of(piece, &self.inner_states(piece, &distances));
        Encoded {
            entry: piece.entry(),
            is_traced: piece.is_traced(),
            distances,
            bytes,
            open_fields: open_fields.to_vec(),
            changes,
        }
    }

    fn bytes_of(&self, piece: &Piece, size: u32) -> Vec<u8> {
        /// Copying so many bytes is quicker than finding out how many fewer will do.
        const AMPLE: usize = 16;
        let (mut bytes, mut start) = (vec![0; size as usize + AMPLE], 0);
        for insns in [&piece.lead, &piece.body] {
            for insn in insns {
                let (bytes, length) = (&mut bytes[start..], usize::from(insn.len));
                match self.bytes[insn.bytes as usize..].first_chunk::<AMPLE>() {
                    Some(ample) if length <= AMPLE => {
                        *bytes.first_chunk_mut().expect("room") = *ample
                    }
                    _ => bytes[..length].copy_from_slice(self.bytes(insn)),
                }
                start += length;
            }
        }
        bytes.truncate(start);
        bytes
    }

    fn inner_states(&self, piece: &Piece, distances: &Distances) -> Vec<(u32, UnwindId)> {
        let placed = piece.inner_states.iter().filter_map(|&(anchor, delta, state)| {
            Some((distances.anchor(&self.labels, anchor)? + u32::from(delta), state))
        });
        let mut states: Vec<_> = placed.collect();
        states.sort_by_key(|&(distance, _)| distance);
        states
    }
}

impl Piece {
    /// Whether it has been [encoded](Self::set_encoded).
    pub fn is_encoded(&self) -> bool {
        self.encoded.is_some()
    }

    /// Keeps its bytes, and frees its instructions unless it `may_change` yet.
    pub fn set_encoded(&mut self, encoded: Encoded, may_change: bool) {
        self.encoded = Some(Box::new(encoded));
        if !may_change {
            (self.lead, self.body, self.operands) = Default::default();
        }
    }

    #[inline]
    pub(super) fn encoded(&self) -> &Encoded {
        self.encoded.as_ref().expect("only encoded pieces are placed")
    }
}
