//! Code that a thread has decoded, before it has labels.

use std::ops::Range;

use super::piece::{Flows, SPARE_OPERANDS};
use super::{Flow, Insn, Label, Operand, PieceId, Program};

/// Where a program keeps the input bytes of a code section.
#[derive(Clone, Copy, Debug)]
pub struct Text(u32);

/// The lead and the body of one piece.
#[derive(Debug, Default)]
pub struct Draft {
    lead: Vec<Insn>,
    body: Vec<Insn>,
    operands: Vec<Operand>,
    /// How many of those belong to an instruction.
    taken: usize,
    flows: Flows,
}

impl Draft {
    /// Adds an operand to the instruction that is pushed next.
    #[inline]
    pub fn push_operand(&mut self, operand: Operand) {
        self.operands.push(operand);
    }

    /// Those that the next instruction has so far.
    #[inline]
    pub fn next_operands(&self) -> &[Operand] {
        &self.operands[self.taken..]
    }

    /// Adds to the body the instruction that has at most 255 `bytes` of a section.
    #[inline]
    pub fn push(&mut self, flow: Flow, Text(start): Text, bytes: Range<u32>) -> &mut Insn {
        let (mut insn, count) = (Insn::new(Label(0), flow), self.next_operands().len());
        (insn.bytes, insn.len) = (start + bytes.start, (bytes.end - bytes.start) as u8);
        (insn.operands, insn.operand_count) = (self.taken as u32, count as u8);
        self.taken += count;
        self.flows.add(flow);
        self.body.push(insn);
        self.body.last_mut().expect("just pushed")
    }

    /// Makes the instructions so far the lead.
    pub fn end_lead(&mut self) {
        self.lead = self.body.drain(..).collect();
    }

    /// Ends the body, and takes it in no more memory than it needs. This draft can then be used again.
    pub fn finish(&mut self) -> Self {
        self.push(Flow::End, Text(0), 0..0);
        let room = if self.operands.is_empty() { 0 } else { SPARE_OPERANDS };
        let mut operands = Vec::with_capacity(self.operands.len() + room);
        operands.append(&mut self.operands);
        let taken = std::mem::take(&mut self.taken);
        Self {
            lead: std::mem::take(&mut self.lead),
            body: self.body.drain(..).collect(),
            operands,
            taken,
            flows: std::mem::take(&mut self.flows),
        }
    }
}

impl Program<'_> {
    /// Keeps the bytes of a code section, for drafts to refer to.
    pub fn keep_text(&mut self, bytes: &[u8]) -> Text {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        Text(start)
    }

    /// Gives the last piece, which is empty, its code. [`Origins::new`](super::Origins::new) labels that.
    pub fn fill(&mut self, id: PieceId, Draft { lead, body, operands, flows, .. }: Draft) {
        self.labels.take(id, (lead.len() + body.len()) as u32);
        let piece = &mut self[id];
        (piece.lead, piece.body, piece.operands, piece.flows) = (lead, body, operands, flows);
    }
}
