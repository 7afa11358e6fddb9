//! Whether the status flags matter at a place, so that inserted code must keep them.

use elfmodel::code::{Flow, Insn, Kind, PieceId, Program, Traits};
use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};
use rustc_hash::FxHashSet;

use crate::lift::decode_one;

const STATUS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// How many instructions to follow before taking the flags to be live.
const PATIENCE: usize = 512;

/// Whether a function is compiled code, which passes no flags in or out: tracing would destroy them.
pub(crate) fn is_traced(program: &Program, piece: PieceId) -> bool {
    program[program.owner(piece)].is_traced()
}

/// Whether the flags before the instruction at `index` may be read, here or by an unusual caller.
pub(crate) fn are_live(program: &Program, piece: PieceId, index: usize) -> bool {
    search(program, (piece, index), !is_traced(program, piece))
}

/// The same just after a function's preamble, where a tracing call has left no flag alive.
pub(crate) fn are_live_at_entry(program: &Program, function: PieceId, index: usize) -> bool {
    !is_traced(program, function) && are_live(program, function, index)
}

/// Whether the flags before the indirect branch at `index` matter, as they do to an emulator's
/// stubs: they were just loaded for the target, or the code after a call reads them.
pub(crate) fn matter_to_branch(program: &Program, piece: PieceId, index: usize) -> bool {
    const POPF: &[u8] = &[0x9d];
    let body = &program[piece].body;
    body[..index].last().is_some_and(|last| program.bytes(last) == POPF)
        || body[index].flow == Flow::IndirectCall && are_read_from(program, piece, index + 1)
}

/// Whether this module reads the flags that are there before the instruction at `index`.
pub(crate) fn are_read_from(program: &Program, piece: PieceId, index: usize) -> bool {
    search(program, (piece, index), false)
}

fn search(program: &Program, (piece, index): (PieceId, usize), live_on_leaving: bool) -> bool {
    let mut pending = vec![(piece, index, STATUS, live_on_leaving)];
    let mut seen = FxHashSet::default();
    let mut steps = 0;
    while let Some((piece, index, mut unwritten, mut live_on_leaving)) = pending.pop() {
        for insn in &program[piece].body[index..] {
            steps += 1;
            if steps > PATIENCE {
                return true;
            }
            if !matches!(insn.flow, Flow::Nop | Flow::End) {
                let decoded = decode_one(program.bytes(insn));
                if decoded.rflags_read() & unwritten != 0 {
                    return true;
                }
                // The kernel may patch in code that writes less.
                if !insn.is(Traits::FIXED) {
                    unwritten &= !always_written(&decoded);
                }
            }
            if unwritten == 0 || insn.flow == Flow::End || calls_compiled_code(program, insn) {
                break;
            }
            // An unknown callee passes the flags through only if the code after it reads them.
            live_on_leaving &= insn.flow != Flow::IndirectCall || insn.is(Traits::FIXED);
            if live_on_leaving && matches!(insn.flow, Flow::Return | Flow::IndirectJump) {
                return true;
            }
            let edges = program.operands(insn).iter().filter(|operand| operand.role.is_edge());
            for label in edges.filter_map(|edge| edge.target.label()) {
                let (piece, index) = program.locate(label);
                if seen.insert((label, unwritten, live_on_leaving)) {
                    pending.push((piece, index.unwrap_or(0), unwritten, live_on_leaving));
                }
            }
            if insn.ends_flow() {
                break;
            }
        }
    }
    false
}

fn calls_compiled_code(program: &Program, insn: &Insn) -> bool {
    insn.flow == Flow::Call
        && program.branch_target(insn).and_then(|target| target.label()).is_none_or(|label| {
            let callee = program.piece_of(label);
            program[callee].kind == Kind::Function && is_traced(program, callee)
        })
}

fn always_written(decoded: &Instruction) -> u32 {
    use Mnemonic::*;
    let is_shift =
        matches!(decoded.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    let counts_in_register =
        is_shift && decoded.op_kind(decoded.op_count() - 1) == OpKind::Register;
    let repeats = decoded.is_string_instruction()
        && (decoded.has_repe_prefix() || decoded.has_repne_prefix());
    // A count of zero leaves the flags as they were.
    if counts_in_register || repeats { 0 } else { decoded.rflags_modified() }
}
