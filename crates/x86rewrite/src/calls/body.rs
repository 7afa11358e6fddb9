//! One function's instructions in a single row, with the flow of control between them.

use elfmodel::code::{Flow, Insn, Label, PieceId, Program, Role, Target, Traits};
use iced_x86::Instruction;

use crate::lift::decode_one;
use crate::passes::split::jump_tables::JumpTables;
use rewrite::calls::CallGraph;

/// Imports that compilers call in the middle of a function, with other code right after the call.
const NEVER_RETURN: [&str; 4] = ["__stack_chk_fail", "fortify_panic", "__fortify_panic", "panic"];

/// Gives the [`Body`] of each function.
pub(crate) struct Bodies<'p> {
    pub program: &'p Program<'p>,
    pub graph: &'p CallGraph,
    pub jump_tables: &'p JumpTables,
    /// For each function its pieces, the one with the entry first.
    parts: Vec<Vec<PieceId>>,
    /// For each piece, the position of its first instruction.
    starts: Vec<usize>,
}

impl<'p> Bodies<'p> {
    pub fn new(program: &'p Program, graph: &'p CallGraph, jump_tables: &'p JumpTables) -> Self {
        let mut parts: Vec<_> = graph.functions.iter().map(|node| vec![node.piece]).collect();
        let mut starts = vec![0; program.pieces.len()];
        for piece in program.piece_ids().filter(|&piece| program[piece].parent.is_some()) {
            if let Some(function) = graph.function_of(piece) {
                let last = parts[function][parts[function].len() - 1];
                starts[piece.index()] = starts[last.index()] + program[last].body.len();
                parts[function].push(piece);
            }
        }
        Self { program, graph, jump_tables, parts, starts }
    }

    /// The bodies, in the order of the functions.
    pub fn iter(&self) -> impl Iterator<Item = Body<'_>> {
        self.parts.iter().enumerate().map(|(function, parts)| {
            let insns = parts.iter().flat_map(|&piece| &self.program[piece].body).collect();
            Body { all: self, function, insns }
        })
    }
}

/// A function. A *position* is an index into its instructions, and the entry is at 0.
pub(crate) struct Body<'b> {
    pub all: &'b Bodies<'b>,
    pub function: usize,
    pub insns: Vec<&'b Insn>,
}

impl Body<'_> {
    pub fn decode(&self, position: usize) -> Instruction {
        decode_one(self.all.program.bytes(self.insns[position]))
    }

    /// The piece that holds a position, and the index in it.
    pub fn place(&self, position: usize) -> (PieceId, usize) {
        let piece = self.all.program.piece_of(self.insns[position].label);
        (piece, position - self.all.starts[piece.index()])
    }

    /// The position of a label, if it is in this function.
    pub fn position(&self, label: Label) -> Option<usize> {
        let (piece, index) = self.all.program.locate(label);
        let index = index.filter(|_| self.all.graph.function_of(piece) == Some(self.function))?;
        Some(self.all.starts[piece.index()] + index)
    }

    /// Whether control can go on from a position to the next.
    pub fn runs_on(&self, position: usize) -> bool {
        let (program, insn) = (self.all.program, self.insns[position]);
        match insn.flow {
            Flow::End => false,
            // What follows a `BUG` is reached by a jump; what follows a `WARN` need not be.
            Flow::Trap => !self.insns[position + 1].is(Traits::TARGET),
            Flow::Call => !matches!(
                program.branch_target(insn),
                Some(Target::Symbol { symbol, .. }) if NEVER_RETURN.contains(&&*program.object[symbol].name)
            ),
            _ => !insn.ends_flow(),
        }
    }

    /// The positions that control can jump to from one, each with the role of that jump.
    pub fn jumps(&self, position: usize) -> impl Iterator<Item = (usize, Role)> {
        let (program, insn) = (self.all.program, self.insns[position]);
        let operands = program.operands(insn).iter().map(|operand| (operand.target, operand.role));
        let direct = operands.filter(move |&(_, role)| {
            role.is_edge() && (role, insn.flow) != (Role::Branch, Flow::Call)
        });
        let table = if insn.flow == Flow::IndirectJump {
            let (piece, index) = self.place(position);
            self.all.jump_tables.entries_of(piece, index)
        } else {
            0..0
        };
        direct
            .chain(program.pointers[table].iter().map(|pointer| (pointer.target, Role::Branch)))
            .filter_map(|(target, role)| Some((self.position(target.label()?)?, role)))
    }

    /// Every position that can come right after one, with the role of the jump if it takes one.
    pub fn successors(&self, position: usize) -> impl Iterator<Item = (usize, Option<Role>)> {
        let next = self.runs_on(position).then_some((position + 1, None));
        next.into_iter().chain(self.jumps(position).map(|(target, role)| (target, Some(role))))
    }
}
