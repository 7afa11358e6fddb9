//! Rids instructions of their addresses, which come from the GOT instead.
//!
//! ```text
//! mov $A, %rdi               mov GOT(A)(%rip), %rdi
//!
//! incl %gs:A(%rip)           mov GOT(A)(%rip), %r11        # pushed and popped unless it is dead
//!                            incl %gs:(%r11)
//! ```
//!
//! The flags stay as they are, and an access stays one instruction, so it is as atomic as before.

use elfmodel::code::{Flow, Insn, PieceId, Program, Role, Target, Traits};
use iced_x86::{Code, Encoder, Instruction, Mnemonic, OpKind, Register};

use super::scratch::{Scratch, Uses};
use super::tables::is_paravirtual;
use crate::asm::RSP;
use crate::lift::decode_one;

/// The registers to save when none is dead. Any instruction can have these.
const SAVABLE: [u8; 6] = [6, 7, 1, 2, 0, 3];

/// What becomes of one instruction.
#[derive(Clone, Debug, Default)]
pub(super) struct Conversion {
    pub index: usize,
    /// The registers to push before and pop after.
    pub saved: [Option<u8>; 2],
    /// The registers to load from the GOT.
    pub loads: [Option<(u8, Target)>; 2],
    /// A register to add to the first of those.
    pub added: Option<u8>,
    /// The entry that the new instruction itself reads. Its field is the last.
    pub entry: Option<Target>,
    /// Whether it leaves in the saved register what is to take that one's place on the stack.
    pub is_push: bool,
    bytes: [u8; 15],
    length: u8,
}

impl Conversion {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

pub(super) struct Converter<'t> {
    encoder: Encoder,
    scratch: Scratch<'t>,
}

/// An operation's forms with a register in the place of its immediate: `op MEM, %r` and `op %r, MEM`.
fn forms(mnemonic: Mnemonic, size: usize) -> Option<(Code, Code)> {
    use Code::*;
    let (wide, narrow) = match mnemonic {
        Mnemonic::Mov | Mnemonic::Lea => {
            ((Mov_r64_rm64, Mov_rm64_r64), (Mov_r32_rm32, Mov_rm32_r32))
        }
        Mnemonic::Add => ((Add_r64_rm64, Add_rm64_r64), (Add_r32_rm32, Add_rm32_r32)),
        Mnemonic::Or => ((Or_r64_rm64, Or_rm64_r64), (Or_r32_rm32, Or_rm32_r32)),
        Mnemonic::Adc => ((Adc_r64_rm64, Adc_rm64_r64), (Adc_r32_rm32, Adc_rm32_r32)),
        Mnemonic::Sbb => ((Sbb_r64_rm64, Sbb_rm64_r64), (Sbb_r32_rm32, Sbb_rm32_r32)),
        Mnemonic::And => ((And_r64_rm64, And_rm64_r64), (And_r32_rm32, And_rm32_r32)),
        Mnemonic::Sub => ((Sub_r64_rm64, Sub_rm64_r64), (Sub_r32_rm32, Sub_rm32_r32)),
        Mnemonic::Xor => ((Xor_r64_rm64, Xor_rm64_r64), (Xor_r32_rm32, Xor_rm32_r32)),
        Mnemonic::Cmp => ((Cmp_r64_rm64, Cmp_rm64_r64), (Cmp_r32_rm32, Cmp_rm32_r32)),
        Mnemonic::Test => ((Test_rm64_r64, Test_rm64_r64), (Test_rm32_r32, Test_rm32_r32)),
        _ => return None,
    };
    [(8, wide), (4, narrow)].into_iter().find_map(|(bytes, codes)| (bytes == size).then_some(codes))
}

fn register(number: u8, size: usize) -> Register {
    (if size == 4 { Register::EAX } else { Register::RAX }) + u32::from(number)
}

impl<'t> Converter<'t> {
    /// `traits` are those of all instructions of each function, by its piece.
    pub fn new(traits: &'t [Traits]) -> Self {
        Self { encoder: Encoder::new(64), scratch: Scratch::new(traits) }
    }

    /// A conversion for each instruction of a piece that needs one, or the first that has none.
    pub fn plan(
        &mut self,
        program: &Program,
        piece: PieceId,
    ) -> Result<Vec<Conversion>, (usize, &'static str)> {
        let has_address = |(_, insn): &(usize, &Insn)| {
            program.operands(insn).iter().any(|operand| !operand.role.is_edge())
                && !is_paravirtual(program, insn)
        };
        let convert = |(index, insn): (usize, &Insn)| match insn.is(Traits::FIXED) {
            true => Err((index, "an address in code that the kernel may replace")),
            false => {
                self.convert(program, piece, index).ok_or((index, "an unusual use of an address"))
            }
        };
        program[piece].find_all(Insn::has_operands).filter(has_address).map(convert).collect()
    }

    fn convert(&mut self, program: &Program, piece: PieceId, index: usize) -> Option<Conversion> {
        let insn = &program[piece].body[index];
        let mut conversion = Conversion { index, ..Default::default() };
        // By far the most common: mov $A, %r
        if let [rex @ (0x48 | 0x49), 0xc7, modrm @ 0xc0..=0xc7, ..] = *program.bytes(insn) {
            conversion.bytes[..3].copy_from_slice(&[
                0x48 | (rex & 1) << 2,
                0x8b,
                (modrm & 7) << 3 | 5,
            ]);
            (conversion.length, conversion.entry) = (7, Some(program.operands(insn)[0].target));
            return Some(conversion);
        }
        let mut decoded = decode_one(program.bytes(insn));
        let is_lea = decoded.mnemonic() == Mnemonic::Lea;
        let with_role = |role| {
            program
                .operands(insn)
                .iter()
                .find(|operand| operand.role == role)
                .map(|operand| operand.target)
        };
        let (memory, immediate) = match is_lea {
            true => (with_role(Role::Address), None),
            false => (with_role(Role::Memory), with_role(Role::Address)),
        };
        let is_bare = matches!(decoded.memory_base(), Register::None | Register::RIP)
            && decoded.memory_index() == Register::None;
        if is_lea && is_bare || memory.is_none() && decoded.op0_kind() != OpKind::Memory {
            conversion.entry = immediate.or(memory);
            decoded = reading_entry(&decoded)?;
        } else {
            let uses = self.scratch.uses(&decoded);
            let wanted = u32::from(memory.is_some()) + u32::from(immediate.is_some());
            let dead = self.scratch.dead(program, piece, index, uses, wanted);
            through_registers(&mut decoded, &mut conversion, [memory, immediate], uses, dead)?;
            let may_push = insn.flow == Flow::Next && !insn.is(Traits::SETS_STACK);
            (may_push || conversion.saved[0].is_none()).then_some(())?;
        }
        let encoded = self.encoder.encode(&decoded, 0);
        let mut buffer = self.encoder.take_buffer();
        conversion.length = encoded.ok()? as u8;
        conversion.bytes[..buffer.len()].copy_from_slice(&buffer);
        buffer.clear();
        self.encoder.set_buffer(buffer);
        Some(conversion)
    }
}

/// An instruction on a register or a `push`, with a GOT entry in the place of its address.
fn reading_entry(decoded: &Instruction) -> Option<Instruction> {
    let entry = iced_x86::MemoryOperand::with_base_displ(Register::RIP, 0);
    if decoded.code() == Code::Pushq_imm32 {
        return Instruction::with1(Code::Push_rm64, entry).ok();
    }
    let destination = decoded.op0_register();
    let (code, _) = forms(decoded.mnemonic(), destination.size())?;
    match decoded.mnemonic() {
        Mnemonic::Test => Instruction::with2(code, entry, destination).ok(),
        _ => Instruction::with2(code, destination, entry).ok(),
    }
}

/// Puts a scratch register in the place of each address.
fn through_registers(
    decoded: &mut Instruction,
    conversion: &mut Conversion,
    [memory, immediate]: [Option<Target>; 2],
    uses: Uses,
    mut dead: u16,
) -> Option<()> {
    let (mut taken, mut pushes) = (uses.read | uses.overwritten, 0);
    let mut scratch = || {
        if let Some(number) = dead.checked_ilog2() {
            (dead, taken) = (dead & !(1 << number), taken | 1 << number);
            return Some(number as u8);
        }
        let number = SAVABLE.into_iter().find(|number| taken & 1 << number == 0)?;
        conversion.saved[pushes] = Some(number);
        (taken, pushes) = (taken | 1 << number, pushes + 1);
        Some(number)
    };
    if let Some(target) = memory {
        let pointer = scratch()?;
        conversion.loads[0] = Some((pointer, target));
        let base = Some(decoded.memory_base())
            .filter(|base| !matches!(base, Register::None | Register::RIP));
        base.is_none_or(|base| base.is_gpr64() && base != Register::RSP).then_some(())?;
        match (base, decoded.memory_index()) {
            (Some(base), Register::None) => {
                decoded.set_memory_index(base);
                decoded.set_memory_index_scale(1);
            }
            _ => conversion.added = base.map(|base| base.number() as u8),
        }
        decoded.set_memory_base(register(pointer, 8));
        decoded.set_memory_displacement64(0);
        decoded.set_memory_displ_size(0);
    }
    if let Some(target) = immediate {
        let (value, size) = (scratch()?, decoded.memory_size().size());
        conversion.loads[1] = Some((value, target));
        decoded.set_code(forms(decoded.mnemonic(), size)?.1);
        decoded.set_op1_kind(OpKind::Register);
        decoded.set_op1_register(register(value, size));
    }

    let pushed = conversion.saved.iter().flatten().count() as u64 * 8;
    match conversion.saved[0] {
        Some(saved) if decoded.code() == Code::Push_rm64 => {
            conversion.is_push = true;
            decoded.set_code(Code::Mov_r64_rm64);
            decoded.set_op1_kind(OpKind::Memory);
            decoded.set_op0_kind(OpKind::Register);
            decoded.set_op0_register(register(saved, 8));
        }
        Some(_) if decoded.memory_base() == Register::RSP => {
            // Below the stack pointer is where the saved register would be.
            (decoded.memory_displacement64() as i64 >= 0).then_some(())?;
            decoded.set_memory_displacement64(decoded.memory_displacement64().wrapping_add(pushed));
            decoded.set_memory_displ_size(1);
        }
        Some(_) if (uses.read | uses.overwritten) & 1 << RSP != 0 => return None,
        _ => {}
    }
    Some(())
}
