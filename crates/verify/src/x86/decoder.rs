//! Decodes instructions: capstone gives the length, and the opcode gives the kind.

use capstone::DisasmIter;
use capstone::arch::x86::{ArchMode, X86Operand, X86OperandType, X86Reg};
use capstone::prelude::*;

use super::encoding::{Encoding, map};
use super::{INT3, StackEffect};
use crate::Error;
use crate::elf::FieldKind;

/// A stream remembers 2 to this power of capstone's answers.
const ANSWER_BITS: u32 = 12;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Jump,
    /// A conditional jump.
    Branch,
    Return,
    /// `int3` or an undefined instruction.
    Trap,
    /// No instruction: bytes that are compared as data.
    Data,
}

/// Where an indirect branch finds its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Register(u8),
    Memory,
    FarPointer,
}

/// What the checker needs to know of each instruction.
#[derive(Clone, Copy, Debug)]
pub struct Decoded {
    pub length: u32,
    pub flow: Flow,
    pub via: Option<Via>,
    /// The offset and kind of the field that counts from the end of the instruction.
    pub relative: Option<(u8, FieldKind)>,
    /// Whether that field is the target of a branch, and not an address in an operand.
    pub branches: bool,
    pub stack: StackEffect,
    /// Whether that, or a part of it, is a register operand.
    pub names_stack_pointer: bool,
}

impl Decoded {
    /// Something of this length that has no operand and leaves the stack alone.
    pub fn plain(length: usize, flow: Flow) -> Decoded {
        let (length, stack) = (length as u32, StackEffect::None);
        Decoded {
            length,
            flow,
            via: None,
            relative: None,
            branches: false,
            stack,
            names_stack_pointer: false,
        }
    }
}

/// Capstone twice: detail costs time, and few instructions need it.
pub struct Decoder {
    quick: Capstone,
    detailed: Capstone,
}

impl Decoder {
    pub fn new() -> Result<Decoder, Error> {
        let build = |detail| Capstone::new().x86().mode(ArchMode::Mode64).detail(detail).build();
        Ok(Decoder { quick: build(false).map_err(failed)?, detailed: build(true).map_err(failed)? })
    }

    /// Starts to decode many instructions with one buffer.
    pub fn stream<'code>(&self) -> Result<Stream<'_, 'code>, Error> {
        let iter = self.quick.disasm_iter(&[], 0).map_err(failed)?;
        Ok(Stream { decoder: self, iter, answers: vec![Answer::default(); 1 << ANSWER_BITS] })
    }

    /// Whether the instruction may write the general register, or a part of it.
    pub fn may_write(&self, bytes: &[u8], register: u8) -> bool {
        let written = || {
            let decoded = self.detailed.disasm_count(bytes, 0, 1).ok()?;
            let detail = self.detailed.insn_detail(decoded.first()?).ok()?;
            let parts = register_parts(register);
            Some(detail.regs_write().iter().any(|id| parts.contains(&id.0.into())))
        };
        written().unwrap_or(true)
    }

    /// The general registers that the instruction reads or writes, as a bit mask.
    pub fn registers_touched(&self, bytes: &[u8]) -> Option<u16> {
        self.with_operands(bytes, |operands, detail| {
            let named = operands.iter().filter_map(|operand| match operand.op_type {
                X86OperandType::Reg(id) => Some(id),
                _ => None,
            });
            let implied = detail.regs_read().iter().chain(detail.regs_write()).copied();
            let number = |id: RegId| (0..16).find(|&it| register_parts(it).contains(&id.0.into()));
            Some(named.chain(implied).filter_map(number).fold(0, |all, it| all | 1 << it))
        })
    }

    /// How many bytes of memory the instruction's operand covers.
    pub fn access_width(&self, bytes: &[u8]) -> Option<u8> {
        self.with_operands(bytes, |operands, _| {
            let is_memory = |it: &&X86Operand| matches!(it.op_type, X86OperandType::Mem(_));
            operands.iter().find(is_memory).map(|it| it.size).filter(|&size| size > 0)
        })
    }

    fn with_operands<T>(
        &self,
        bytes: &[u8],
        read: impl FnOnce(&[X86Operand], &InsnDetail) -> Option<T>,
    ) -> Option<T> {
        let decoded = self.detailed.disasm_count(bytes, 0, 1).ok()?;
        let detail = self.detailed.insn_detail(decoded.first()?).ok()?;
        let operands: Vec<_> = detail.arch_detail().x86()?.operands().collect();
        read(&operands, &detail)
    }
}

fn failed(error: capstone::Error) -> Error {
    Error::Disassembler(error.to_string())
}

/// What capstone said of the instructions that start with `head`.
#[derive(Clone, Copy, Default)]
struct Answer {
    head: u64,
    length: u8,
    names_stack_pointer: bool,
    writes_stack_pointer: bool,
}

/// A decoder with its buffer. It remembers capstone's answers, because code repeats a few hundred
/// heads and capstone formats each instruction as text.
pub struct Stream<'decoder, 'code> {
    decoder: &'decoder Decoder,
    iter: DisasmIter<'decoder, 'code>,
    answers: Vec<Answer>,
}

impl<'code> Stream<'_, 'code> {
    /// Decodes the instruction that `bytes` start with.
    pub fn decode(&mut self, bytes: &'code [u8]) -> Option<Decoded> {
        // A sixth of all instructions are padding.
        match *bytes.first()? {
            0x90 => return Some(Decoded::plain(1, Flow::Next)),
            INT3 => return Some(Decoded::plain(1, Flow::Trap)),
            _ => {}
        }
        let mut encoding = Encoding::parse(bytes)?;
        let answer = self.recall(bytes, &encoding)?;
        let length = usize::from(answer.length);
        encoding.tail = encoding.tail.get(..length.checked_sub(encoding.tail_at)?)?;
        let mut decoded = classify(&encoding, length)?;
        decoded.stack = match StackEffect::of(&encoding) {
            StackEffect::None if answer.writes_stack_pointer => StackEffect::Unknown,
            known => known,
        };
        decoded.names_stack_pointer = answer.names_stack_pointer;
        Some(decoded)
    }

    fn recall(&mut self, bytes: &'code [u8], encoding: &Encoding) -> Option<Answer> {
        let Some(head) = bytes.get(..encoding.head_length()).filter(|head| head.len() < 8) else {
            return self.ask(bytes, encoding, 0);
        };
        // The leading 1 tells heads of different lengths apart, and all from an empty slot.
        let head = head.iter().fold(1, |key: u64, &byte| key << 8 | u64::from(byte));
        let slot = (head.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ANSWER_BITS)) as usize;
        if self.answers[slot].head != head {
            self.answers[slot] = self.ask(bytes, encoding, head)?;
        }
        Some(self.answers[slot])
    }

    fn ask(&mut self, bytes: &'code [u8], encoding: &Encoding, head: u64) -> Option<Answer> {
        self.iter.reset(bytes, 0);
        let (length, suspect) = match self.iter.next() {
            Some(insn) => (insn.len(), names_stack_pointer(insn.op_str().unwrap_or_default())),
            None => (encoding.regular_length()?, false),
        };
        let writes_stack_pointer = suspect && self.decoder.may_write(bytes, super::RSP);
        Some(Answer {
            head,
            length: length as u8,
            names_stack_pointer: suspect,
            writes_stack_pointer,
        })
    }
}

/// Whether the stack pointer is a register operand, given operands in Intel syntax.
fn names_stack_pointer(operands: &str) -> bool {
    (operands.as_bytes().split(|&byte| byte == b','))
        .any(|operand| matches!(operand.trim_ascii_start(), b"rsp" | b"esp" | b"sp" | b"spl"))
}

fn classify(encoding: &Encoding, length: usize) -> Option<Decoded> {
    let mut decoded = Decoded::plain(length, Flow::Next);
    if encoding.is_rip_relative() && encoding.tail.len() >= 5 {
        decoded.relative = Some((encoding.tail_at as u8 + 1, FieldKind::Relative32));
    }
    let mut direct = |flow, skip: usize| {
        let kind = match encoding.tail.len() - skip {
            1 => FieldKind::Relative8,
            4 => FieldKind::Relative32,
            _ => return None,
        };
        decoded.relative = Some(((encoding.tail_at + skip) as u8, kind));
        decoded.branches = true;
        Some(flow)
    };
    decoded.flow = match encoding.scalar() {
        Some((map::PLAIN, 0xe8)) => direct(Flow::Call, 0)?,
        Some((map::PLAIN, 0xe9 | 0xeb)) => direct(Flow::Jump, 0)?,
        Some((map::PLAIN, 0x70..=0x7f | 0xe0..=0xe3) | (map::X0F, 0x80..=0x8f)) => {
            direct(Flow::Branch, 0)?
        }
        // xbegin
        Some((map::PLAIN, 0xc7)) if encoding.modrm() == Some(0xf8) => direct(Flow::Branch, 1)?,
        Some((map::PLAIN, 0xc2 | 0xc3 | 0xca | 0xcb | 0xcf)) => Flow::Return,
        Some((map::X0F, 0x0b | 0xb9 | 0xff)) => Flow::Trap,
        Some((map::PLAIN, 0xff)) if matches!(encoding.extension()?, 2..=5) => {
            let extension = encoding.extension()?;
            let near = encoding.rm_register().map_or(Via::Memory, Via::Register);
            decoded.via = Some(if extension & 1 == 0 { near } else { Via::FarPointer });
            if extension < 4 { Flow::Call } else { Flow::Jump }
        }
        _ => Flow::Next,
    };
    Some(decoded)
}

/// Capstone's names for a general register and its parts.
fn register_parts(register: u8) -> [X86Reg::Type; 5] {
    use X86Reg::*;
    match register {
        0 => [X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL, X86_REG_AH],
        1 => [X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL, X86_REG_CH],
        2 => [X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL, X86_REG_DH],
        3 => [X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL, X86_REG_BH],
        4 => [X86_REG_RSP, X86_REG_ESP, X86_REG_SP, X86_REG_SPL, X86_REG_SPL],
        5 => [X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL, X86_REG_BPL],
        6 => [X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL, X86_REG_SIL],
        7 => [X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL, X86_REG_DIL],
        _ => [X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B, X86_REG_R8B]
            .map(|of_r8| of_r8 + X86Reg::Type::from(register - 8)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack_effect(bytes: &[u8]) -> StackEffect {
        let decoder = Decoder::new().unwrap();
        decoder.stream().unwrap().decode(bytes).unwrap().stack
    }

    #[test]
    fn tells_writes_of_the_stack_pointer_from_reads() {
        assert_eq!(stack_effect(&[0x48, 0x83, 0xc4, 0x80]), StackEffect::Grow(128)); // add $-128
        assert_eq!(stack_effect(&[0x48, 0x83, 0xec, 0x80]), StackEffect::Release); // sub $-128
        assert_eq!(stack_effect(&[0x48, 0x83, 0xe4, 0xe0]), StackEffect::Align(32));
        assert_eq!(stack_effect(&[0x4c, 0x29, 0xe4]), StackEffect::GrowBy(12));
        assert_eq!(stack_effect(&[0x48, 0x94]), StackEffect::Unknown); // xchg %rax, %rsp
        assert_eq!(stack_effect(&[0x48, 0x01, 0xc4]), StackEffect::Unknown); // add %rax, %rsp
        assert_eq!(stack_effect(&[0x48, 0x89, 0xe5]), StackEffect::None); // mov %rsp, %rbp
        assert_eq!(stack_effect(&[0x48, 0x39, 0xc4]), StackEffect::None); // cmp %rax, %rsp
    }

    #[test]
    fn a_remembered_head_is_decoded_with_its_own_operands() {
        let decoder = Decoder::new().unwrap();
        let mut stream = decoder.stream().unwrap();
        let mut stack = |bytes| stream.decode(bytes).map(|decoded| decoded.stack);
        assert_eq!(stack(&[0x48, 0x83, 0xec, 0x08]), Some(StackEffect::Grow(8)));
        assert_eq!(stack(&[0x48, 0x83, 0xec, 0x18]), Some(StackEffect::Grow(24)));
        assert_eq!(stack(&[0x48, 0x83, 0xec]), None);
    }

    #[test]
    fn a_write_to_part_of_a_register_counts() {
        let decoder = Decoder::new().unwrap();
        let xor_r10d = [0x45, 0x31, 0xd2];
        assert!(decoder.may_write(&xor_r10d, 10));
        assert!(!decoder.may_write(&xor_r10d, 9));
    }
}
