//! What each function does with the stack above its own frame: its return address and arguments.

use elfmodel::code::{Flow, Insn, Kind, Label, PieceId, Program, Target, Traits};
use elfmodel::tables::orc::Base;
use iced_x86::{Mnemonic, Register};

use crate::asm::RBP;
use crate::lift::decode_one;
use crate::passes::spread;

/// The bytes of stack arguments that a wrapper can pass on. `kmod/enter.S` has the same number.
const PASSED_BYTES: i64 = 64;

/// What a function needs of its caller's stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arguments {
    #[default]
    InRegisters,
    /// At most what a wrapper passes on, as far as this module shows.
    OnStack,
    /// As many as its caller likes, which for a tail call are no more than that one got.
    Variadic,
    TooMany,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    arguments: Arguments,
    obstacle_to_encryption: Option<(&'static str, Label)>,
}

/// By the piece of a function.
pub(super) struct Frames(Vec<Frame>);

/// Whether an instruction leaves its function for good, with the return address still to be used.
pub(super) fn is_exit(program: &Program, insn: &Insn) -> bool {
    match insn.flow {
        Flow::Return | Flow::IndirectJump => true,
        Flow::Jump => program.branch_target(insn).is_some_and(|target| {
            matches!(target, Target::Symbol { .. }) || program.entered_function(target).is_some()
        }),
        _ => false,
    }
}

impl Frames {
    /// From the part of each piece.
    pub fn new<'p>(program: &Program, parts: impl Iterator<Item = &'p FramePart>) -> Self {
        let mut frames = Self(vec![Frame::default(); program.pieces.len()]);
        let mut tail_calls = Vec::new();
        for (id, FramePart { frame: part, callees }) in program.piece_ids().zip(parts) {
            let owner = program.owner(id);
            let frame = &mut frames.0[owner.index()];
            frame.needs(part.arguments);
            frame.obstacle_to_encryption =
                frame.obstacle_to_encryption.or(part.obstacle_to_encryption);
            tail_calls.extend(callees.iter().map(|&callee| (callee, owner)));
        }
        frames.pass_to_tail_callers(tail_calls);
        frames
    }

    fn pass_to_tail_callers(&mut self, tail_calls: Vec<(PieceId, PieceId)>) {
        let callees = (0..self.0.len() as u32).map(PieceId).collect();
        spread(tail_calls, callees, |callee, caller| {
            let needed = match self.arguments(callee) {
                Arguments::Variadic => Arguments::OnStack,
                other => other,
            };
            let needs_more = self.arguments(caller) < needed;
            if needs_more {
                self.0[caller.index()].arguments = needed;
            }
            needs_more
        });
    }

    pub fn arguments(&self, function: PieceId) -> Arguments {
        self.0[function.index()].arguments
    }

    /// What keeps a function from encrypting its return address, and where.
    pub fn obstacle_to_encryption(&self, function: PieceId) -> Option<(&'static str, Label)> {
        self.0[function.index()].obstacle_to_encryption
    }
}

/// What one piece shows of its function's frame.
#[derive(Default)]
pub(super) struct FramePart {
    frame: Frame,
    /// The functions that it ends in.
    callees: Vec<PieceId>,
}

impl FramePart {
    pub fn of(program: &Program, id: PieceId) -> Self {
        let (piece, mut frame, mut callees) = (&program[id], Frame::default(), Vec::new());
        let is_compiled = program[program.owner(id)].is_traced();
        // Assembly may reach its arguments through a copy of the stack pointer.
        if piece.kind == Kind::Function && !piece.is_traced() {
            frame.needs(Arguments::OnStack);
        }
        let may_matter = |insn: &Insn| {
            let may_leave = matches!(insn.flow, Flow::Return | Flow::IndirectJump | Flow::Jump);
            let has_frame_pointer = program.orc.base(insn.unwind) == Base::Register(RBP);
            !is_compiled | may_leave | has_frame_pointer | insn.is(Traits::ON_STACK)
        };
        let end = piece.original_body().len();
        for (_, insn) in piece.find_all(may_matter).take_while(|&(index, _)| index < end) {
            frame.note_access(program, insn, is_compiled);
            if !is_exit(program, insn) {
                continue;
            }
            frame.note_exit(program, insn, piece.kind);
            match program.branch_target(insn).and_then(|target| program.entered_function(target)) {
                Some(callee) => callees.push(callee),
                None if insn.flow != Flow::Return => frame.needs(Arguments::OnStack),
                None => {}
            }
        }
        Self { frame, callees }
    }
}

impl Frame {
    fn needs(&mut self, arguments: Arguments) {
        self.arguments = self.arguments.max(arguments);
    }

    fn stays_clear(&mut self, what: &'static str, insn: &Insn) {
        self.obstacle_to_encryption.get_or_insert((what, insn.label));
    }

    fn note_access(&mut self, program: &Program, insn: &Insn, is_compiled: bool) {
        let is_on_top = matches!(program.orc.base(insn.unwind), Base::Stack(..=8));
        let pops = || decode_one(program.bytes(insn)).stack_pointer_increment() > 0;
        if !is_compiled && is_on_top && insn.flow == Flow::Next && pops() {
            self.stays_clear("a use of the return address", insn);
        }
        // The register that the caller's stack pointer is found from, and how far above it that is.
        let (register, distance) = match program.orc.base(insn.unwind) {
            Base::Stack(distance) if insn.is(Traits::ON_STACK) => (Register::RSP, distance.into()),
            Base::Register(RBP) => (Register::RBP, 16),
            // Without ORC, any access of compiled code may be to an argument.
            Base::Undefined if insn.is(Traits::ON_STACK) && is_compiled => {
                return self.needs(Arguments::TooMany);
            }
            _ => return,
        };
        let decoded = decode_one(program.bytes(insn));
        let start = decoded.memory_displacement64() as i64 - distance;
        let end = start + decoded.memory_size().size().max(1) as i64;
        if decoded.memory_base() != register || end <= -8 || insn.is(Traits::SETS_STACK) {
            return;
        }
        let is_open =
            decoded.mnemonic() == Mnemonic::Lea || decoded.memory_index() != Register::None;
        if start < 0 {
            self.stays_clear("a use of the return address", insn);
        }
        if is_open && start >= 0 {
            self.stays_clear("the address of the arguments, taken", insn);
            self.needs(Arguments::Variadic);
        } else if end > 0 {
            self.needs(if end > PASSED_BYTES { Arguments::TooMany } else { Arguments::OnStack });
        }
    }

    fn note_exit(&mut self, program: &Program, insn: &Insn, kind: Kind) {
        let is_jump_label =
            insn.is(Traits::CONDITIONAL) && matches!(program.bytes(insn)[0], 0xe9 | 0xeb);
        if insn.is(Traits::FIXED) || kind == Kind::Fragment || is_jump_label {
            self.stays_clear("an exit that the kernel may replace", insn);
        } else if program.orc.base(insn.unwind) != Base::Stack(8) {
            self.stays_clear("an exit with an unknown stack", insn);
        } else if insn.flow == Flow::IndirectJump && insn.register().is_none() {
            self.stays_clear("a jump through memory", insn);
        }
    }
}
