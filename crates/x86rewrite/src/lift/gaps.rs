//! Tells what the bytes outside functions are.

use elfmodel::code::Kind;
use elfmodel::code::extents::Extent;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

/// Code needs evidence: data that is mistaken for it would have its "branches" rewritten.
pub(super) fn classify(
    extent: &Extent,
    bytes: &[u8],
    has_relocation: bool,
    has_fragments: bool,
) -> Kind {
    if has_fragments {
        // A replacement may be a lone prefix.
        let is_code = has_relocation || instructions(bytes).all(|insn| !insn.is_invalid());
        return if is_code { Kind::Fragment } else { Kind::Data };
    }
    if extent.has_data {
        Kind::Data
    } else if has_relocation {
        Kind::Unnamed
    } else if is_padding(bytes) {
        if extent.symbols.is_empty() { Kind::Padding } else { Kind::Data }
    } else if looks_like_code(bytes) {
        Kind::Unnamed
    } else {
        Kind::Data
    }
}

/// The offset after each instruction from which control does not go on.
pub(super) fn ends_of_flow(bytes: &[u8]) -> Vec<u32> {
    instructions(bytes).filter(ends_flow).map(|insn| insn.next_ip() as u32).collect()
}

fn instructions(bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, bytes, DecoderOptions::NONE).into_iter()
}

fn is_filler(insn: &Instruction) -> bool {
    matches!(insn.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn ends_flow(insn: &Instruction) -> bool {
    use FlowControl::*;
    matches!(insn.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

fn is_padding(mut bytes: &[u8]) -> bool {
    while let Some(&first) = bytes.first() {
        let length = if matches!(first, 0x00 | 0x90 | 0xcc) {
            1
        } else {
            let insn = super::decode_one(bytes);
            // The assembler starts a long run of NOPs with a jump over it.
            let skips_rest =
                insn.is_jmp_short_or_near() && insn.near_branch_target() == bytes.len() as u64;
            if !is_filler(&insn) && !skips_rest {
                return false;
            }
            insn.len()
        };
        bytes = &bytes[length..];
    }
    true
}

fn looks_like_code(bytes: &[u8]) -> bool {
    instructions(bytes).all(|insn| !insn.is_invalid())
        && instructions(bytes)
            .filter(|insn| !is_filler(insn))
            .last()
            .is_some_and(|last| ends_flow(&last))
}
