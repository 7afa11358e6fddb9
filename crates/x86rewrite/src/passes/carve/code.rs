//! The moved code: the original's instructions, with a request wherever it needs the kernel.
//!
//! ```text
//! add %esi, 8(%rdi)          mov %rax, %fs:SAVED
//!                            lea 8(%rdi), %rax
//!                            mov %rax, %fs:ADDRESS
//!                            mov %fs:SAVED, %rax
//!                            movl $SITE, %fs:SITE
//!                            call update
//!                            add %esi, %fs:VALUE
//!                            call commit
//! ```
//!
//! Every pointer in it is an address in the kernel, and one to the stack is that in the kernel's copy.
//! Only `%rsp` itself is the program's own, so it is converted wherever it is read or set.

use elfmodel::code::{Insn, Target, Traits};
use elfmodel::{Error, Result};
use iced_x86::{
    Code as Op, Encoder, IcedError, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic,
    OpKind, Register,
};

use super::program::{CODE_ADDRESS, Routine, field};
use super::sites::{Function, Kind, Places, Plan, counts_bits, named_by};
use super::steps::{Callee, Step};
use crate::asm::INT3;
use crate::calls::body::Body;

const JUMP: &[u8] = &[0xe9];
const CALL: &[u8] = &[0xe8];
const RETURN: u8 = 0xc3;
/// The condition of `je`. That of `jne` follows, as each negation does.
const IF_EQUAL: u8 = 4;

/// The code of the moved functions.
#[derive(Debug, Default)]
pub struct Code {
    /// The instructions.
    pub bytes: Vec<u8>,
    /// The name, the offset and the size of each function.
    pub(super) functions: Vec<(String, u32, u32)>,
    pub(super) relocations: Vec<Relocation>,
}

/// A field that the program fills in once the module is loaded.
#[derive(Debug)]
pub(super) struct Relocation {
    pub offset: u32,
    pub size: u32,
    pub place: u32,
    pub addend: i32,
}

struct Emitter<'e> {
    code: Code,
    places: &'e mut Places,
    numbers: &'e [Option<usize>],
    /// The fields of branches: to a position in this function, and to a function.
    jumps: Vec<(usize, usize)>,
    calls: Vec<(usize, usize)>,
    info: InstructionInfoFactory,
}

type Emitted = std::result::Result<(), IcedError>;

pub(super) fn emit(plan: &mut Plan) -> Result<Code> {
    let mut emitter = Emitter {
        code: Code::default(),
        places: &mut plan.places,
        numbers: &plan.numbers,
        jumps: Vec::new(),
        calls: Vec::new(),
        info: InstructionInfoFactory::new(),
    };
    plan.functions.iter().try_for_each(|function| emitter.function(function))?;
    for (field, number) in std::mem::take(&mut emitter.calls) {
        emitter.aim(field, emitter.code.functions[number].1.into());
    }
    if emitter.code.bytes.len() > 1 << 30 {
        return Err(Error::TooLarge);
    }
    Ok(emitter.code)
}

fn in_message(offset: u32) -> MemoryOperand {
    MemoryOperand::new(Register::None, Register::None, 1, offset.into(), 8, false, Register::FS)
}

/// The same instruction on a field of the message, which no other thread uses.
fn on_message(mut decoded: Instruction, offset: u32) -> Instruction {
    decoded.set_memory_base(Register::None);
    decoded.set_memory_index(Register::None);
    decoded.set_memory_index_scale(1);
    decoded.set_memory_displacement64(offset.into());
    decoded.set_memory_displ_size(8);
    decoded.set_segment_prefix(Register::FS);
    decoded.set_has_lock_prefix(false);
    decoded
}

impl Emitter<'_> {
    fn function(&mut self, function: &Function) -> Result<()> {
        let (body, bytes) = (&function.body, &mut self.code.bytes);
        bytes.resize(bytes.len().next_multiple_of(16), INT3);
        let mut offsets = Vec::with_capacity(function.steps.len());
        for (position, step) in function.steps.iter().enumerate() {
            offsets.push(self.code.bytes.len());
            if let &Some((step, site)) = step {
                let refusal = |cause| {
                    body.all.program.error_at(body.insns[position].label, format!("{cause}"))
                };
                self.step(body, position, step, site).map_err(refusal)?;
            }
        }
        for (field, position) in std::mem::take(&mut self.jumps) {
            self.aim(field, offsets[position] as i64);
        }
        let name = body.all.graph.functions[body.function].name.clone();
        self.code.functions.push((
            name,
            offsets[0] as u32,
            (self.code.bytes.len() - offsets[0]) as u32,
        ));
        Ok(())
    }

    fn step(&mut self, body: &Body, position: usize, step: Step, site: u32) -> Emitted {
        let (insn, decoded) = (body.insns[position], body.decode(position));
        let named = named_by(body, insn, &decoded);
        let is_conditional = insn.is(Traits::CONDITIONAL) && decoded.is_jcc_short_or_near();
        let condition = is_conditional.then(|| decoded.condition_code() as u8 - 1);
        match step {
            Step::Skip => {}
            Step::Plain => self.original(body, Some(insn), decoded, named)?,
            Step::PerCpu(offset) => {
                self.original(body, None, on_message(decoded, offset), [None, named[1]])?
            }
            Step::Access { kind: Kind::Movs | Kind::Stos, .. } | Step::Warn | Step::Bug => {
                self.request(site, CALL, Routine::Call)?;
            }
            Step::Access { kind, .. } => self.access(body, decoded, named, kind, site)?,
            Step::Jump { to } => self.jump(condition, to),
            Step::Switch { key, to, if_on } => {
                self.set_address(body, MemoryOperand::with_displ(0, 8), Some(key))?;
                self.request(site, CALL, Routine::Access)?;
                // No flags live across a jump label.
                self.plain(Instruction::with2(Op::Cmp_rm32_imm8, in_message(field::VALUE), 0)?)?;
                self.jump(Some(IF_EQUAL + u8::from(if_on)), to);
            }
            Step::Return | Step::Call { .. } => {
                let around =
                    condition.map(|condition| self.branch(&[0x0f, 0x80 + (condition ^ 1)]));
                match step {
                    Step::Call { callee, is_tail } => {
                        self.call(body, decoded, named, callee, is_tail, site)?
                    }
                    _ => self.code.bytes.push(RETURN),
                }
                around.into_iter().for_each(|field| self.aim(field, self.code.bytes.len() as i64));
            }
        }
        Ok(())
    }

    fn access(
        &mut self,
        body: &Body,
        decoded: Instruction,
        named: [Option<Target>; 2],
        kind: Kind,
        site: u32,
    ) -> Emitted {
        self.set_address(body, operand_of(&decoded), named[0])?;
        let bit = counts_bits(&decoded).then(|| decoded.op1_register());
        if let Some(bit) = bit {
            self.plain(Instruction::with2(
                Op::Mov_rm64_r64,
                in_message(field::BIT),
                bit.full_register(),
            )?)?;
        }
        match kind {
            Kind::Load => self.request(site, CALL, Routine::Access)?,
            Kind::Update => self.request(site, CALL, Routine::Update)?,
            _ => {}
        }
        if let Some(bit) = bit {
            // The kernel has chosen the word.
            self.plain(Instruction::with2(
                Op::And_rm64_imm8,
                bit.full_register(),
                8 * bit.size() as i32 - 1,
            )?)?;
        }
        self.original(body, None, on_message(decoded, field::VALUE), [None, named[1]])?;
        if let Some(bit) = bit {
            self.plain(Instruction::with2(
                Op::Mov_r64_rm64,
                bit.full_register(),
                in_message(field::BIT),
            )?)?;
        }
        match kind {
            Kind::Store => self.request(site, CALL, Routine::Access)?,
            Kind::Update => self.go(CALL, Routine::Commit),
            _ => {}
        }
        Ok(())
    }

    fn call(
        &mut self,
        body: &Body,
        decoded: Instruction,
        named: [Option<Target>; 2],
        callee: Callee,
        is_tail: bool,
        mut site: u32,
    ) -> Emitted {
        let opcode = if is_tail { JUMP } else { CALL };
        match callee {
            Callee::Own(index) if self.numbers[index].is_some() => {
                let field = self.branch(opcode);
                self.calls.extend(self.numbers[index].map(|number| (field, number)));
                return Ok(());
            }
            Callee::Own(_) | Callee::Kernel(..) => {}
            Callee::Register(register) => {
                let register = Register::RAX + u32::from(register);
                self.plain(Instruction::with2(
                    Op::Mov_rm64_r64,
                    in_message(field::ADDRESS),
                    register,
                )?)?;
            }
            Callee::Memory => {
                let mut target = operand_of(&decoded);
                if decoded.memory_base() != Register::RSP {
                    self.set_address(body, target, named[0])?;
                    self.request(site, CALL, Routine::Access)?;
                    (target, site) = (in_message(field::VALUE), site + 1);
                }
                self.plain(Instruction::with1(Op::Push_rm64, target)?)?;
                self.plain(Instruction::with1(Op::Pop_rm64, in_message(field::ADDRESS))?)?;
            }
        }
        self.request(site, opcode, Routine::Call)
    }

    /// Emits an instruction of the original, whose bytes stay if it is given and needs no change.
    fn original(
        &mut self,
        body: &Body,
        insn: Option<&Insn>,
        mut decoded: Instruction,
        named: [Option<Target>; 2],
    ) -> Emitted {
        use Mnemonic::*;
        let is_stack = |decoded: &Instruction, it| {
            decoded.op_kind(it) == OpKind::Register && decoded.op_register(it) == Register::RSP
        };
        let is_lea_of_stack = decoded.mnemonic() == Lea && decoded.memory_base() == Register::RSP;
        let sets_stack = is_stack(&decoded, 0) && !matches!(decoded.mnemonic(), Cmp | Test | Push);
        let reads_stack = !sets_stack
            && (is_lea_of_stack || (0..decoded.op_count()).any(|it| is_stack(&decoded, it)));
        if decoded.mnemonic() == Leave {
            self.original(
                body,
                None,
                Instruction::with2(Op::Mov_r64_rm64, Register::RSP, Register::RBP)?,
                named,
            )?;
            return self.plain(Instruction::with1(Op::Pop_r64, Register::RBP)?);
        }
        let loads_stack = sets_stack && matches!(decoded.mnemonic(), Mov | Lea) && !is_lea_of_stack;
        if !reads_stack && !loads_stack {
            match insn.filter(|_| named == [None; 2]) {
                Some(insn) => self.code.bytes.extend(body.all.program.bytes(insn)),
                None => self.relocated(body, decoded, named)?,
            }
            return Ok(());
        }

        let used = self.info.info(&decoded).used_registers();
        let is_free =
            |it: &Register| used.iter().all(|used| used.register().full_register() != *it);
        let spare = (8..16u32).map(|it| Register::RAX + it).find(is_free).unwrap_or(Register::R15);
        for operand in
            (0..decoded.op_count()).filter(|&it| is_stack(&decoded, it)).collect::<Vec<_>>()
        {
            decoded.set_op_register(operand, spare);
        }
        if is_lea_of_stack {
            decoded.set_memory_base(spare);
        }
        self.plain(Instruction::with2(Op::Mov_rm64_r64, in_message(field::SAVED), spare)?)?;
        if reads_stack {
            self.plain(Instruction::with2(
                Op::Mov_r64_rm64,
                spare,
                in_message(field::STACK_DISTANCE),
            )?)?;
            self.plain(Instruction::with2(
                Op::Lea_r64_m,
                spare,
                MemoryOperand::with_base_index(Register::RSP, spare),
            )?)?;
        }
        self.relocated(body, decoded, named)?;
        if !reads_stack {
            self.plain(Instruction::with(Op::Pushfq))?;
            self.plain(Instruction::with2(
                Op::Sub_r64_rm64,
                spare,
                in_message(field::STACK_DISTANCE),
            )?)?;
            self.plain(Instruction::with(Op::Popfq))?;
            self.plain(Instruction::with2(Op::Mov_r64_rm64, Register::RSP, spare)?)?;
        }
        self.plain(Instruction::with2(Op::Mov_r64_rm64, spare, in_message(field::SAVED))?)
    }

    fn set_address(
        &mut self,
        body: &Body,
        mut operand: MemoryOperand,
        named: Option<Target>,
    ) -> Emitted {
        self.plain(Instruction::with2(Op::Mov_rm64_r64, in_message(field::SAVED), Register::RAX)?)?;
        if operand.base == Register::RSP {
            let distance = in_message(field::STACK_DISTANCE);
            self.plain(Instruction::with2(Op::Mov_r64_rm64, Register::RAX, distance)?)?;
            operand.index = Register::RAX;
        }
        self.relocated(
            body,
            Instruction::with2(Op::Lea_r64_m, Register::RAX, operand)?,
            [named, None],
        )?;
        self.plain(Instruction::with2(
            Op::Mov_rm64_r64,
            in_message(field::ADDRESS),
            Register::RAX,
        )?)?;
        self.plain(Instruction::with2(Op::Mov_r64_rm64, Register::RAX, in_message(field::SAVED))?)
    }

    fn request(&mut self, site: u32, opcode: &[u8], routine: Routine) -> Emitted {
        self.plain(Instruction::with2(Op::Mov_rm32_imm32, in_message(field::SITE), site)?)?;
        self.go(opcode, routine);
        Ok(())
    }

    /// Every address in the kernel's image or a module fits an absolute field of 32 bits.
    fn relocated(
        &mut self,
        body: &Body,
        mut decoded: Instruction,
        named: [Option<Target>; 2],
    ) -> Emitted {
        if named[0].is_some() {
            if decoded.memory_base() == Register::RIP {
                decoded.set_memory_base(Register::None);
            }
            decoded.set_memory_displacement64(0);
            decoded.set_memory_displ_size(8);
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(&decoded, 0)?;
        let fields = encoder.get_constant_offsets();
        let fields = [
            (fields.displacement_offset(), 4),
            (fields.immediate_offset(), fields.immediate_size()),
        ];
        for (target, (field, size)) in named.into_iter().zip(fields) {
            let Some((place, addend)) = target.map(|it| self.places.locate(body, it)) else {
                continue;
            };
            let offset = (self.code.bytes.len() + field) as u32;
            self.code.relocations.push(Relocation {
                offset,
                size: size as u32,
                place,
                addend: addend as i32,
            });
        }
        self.code.bytes.extend(encoder.take_buffer());
        Ok(())
    }

    fn plain(&mut self, instruction: Instruction) -> Emitted {
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, 0)?;
        self.code.bytes.extend(encoder.take_buffer());
        Ok(())
    }

    /// Emits a branch, and gives the offset of its field.
    fn branch(&mut self, opcode: &[u8]) -> usize {
        self.code.bytes.extend(opcode.iter().chain(&[0; 4]));
        self.code.bytes.len() - 4
    }

    fn aim(&mut self, field: usize, offset: i64) {
        let distance = (offset - field as i64 - 4) as i32;
        self.code.bytes[field..][..4].copy_from_slice(&distance.to_le_bytes());
    }

    fn jump(&mut self, condition: Option<u8>, position: usize) {
        let field = match condition {
            Some(condition) => self.branch(&[0x0f, 0x80 + condition]),
            None => self.branch(JUMP),
        };
        self.jumps.push((field, position));
    }

    fn go(&mut self, opcode: &[u8], routine: Routine) {
        let field = self.branch(opcode);
        self.aim(field, i64::from(routine.address()) - i64::from(CODE_ADDRESS));
    }
}

fn operand_of(decoded: &Instruction) -> MemoryOperand {
    let (base, index, scale) =
        (decoded.memory_base(), decoded.memory_index(), decoded.memory_index_scale());
    MemoryOperand::new(
        base,
        index,
        scale,
        decoded.memory_displacement64() as i64,
        8,
        false,
        Register::None,
    )
}
