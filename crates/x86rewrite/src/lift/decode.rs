//! Bytes and relocations to instructions. Addresses come out as symbols, to become labels later.

use std::ops::Range;

use elfmodel::code::extents::Extent;
use elfmodel::code::{Flow, Insn, Kind, Operand, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Relocation, SectionId};
use elfmodel::{Error, Result};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::asm::REGISTER_NAMES;

/// Decodes the instruction at the start of `bytes`, as if it were at address 0.
pub(crate) fn decode_one(bytes: &[u8]) -> Instruction {
    Decoder::new(64, bytes, DecoderOptions::NONE).decode()
}

/// What a branch to one of the kernel's thunks stands for.
#[derive(Clone, Copy)]
enum Thunk {
    Return,
    Indirect(u8),
    Trace,
}

impl Thunk {
    fn named(name: &str) -> Option<Self> {
        match name {
            "__x86_return_thunk" => Some(Self::Return),
            "__fentry__" => Some(Self::Trace),
            _ => {
                let register = name.strip_prefix("__x86_indirect_thunk_")?;
                let number = REGISTER_NAMES.iter().position(|&known| known == register)?;
                Some(Self::Indirect(number as u8))
            }
        }
    }
}

/// Whether a branch to this import stands for a return, an indirect branch or the tracer's call.
pub fn is_thunk(name: &str) -> bool {
    Thunk::named(name).is_some()
}

/// The thunks among an object's symbols.
pub(super) struct Imports(Vec<Option<Thunk>>);

impl Imports {
    pub(super) fn new(object: &Object) -> Self {
        Self(object.symbols.iter().map(|symbol| Thunk::named(&symbol.name)).collect())
    }
}

/// Decodes one section, piece by piece in order.
pub(super) struct SectionDecoder<'a> {
    section: SectionId,
    data: &'a [u8],
    decoder: Decoder<'a>,
    /// Those that no instruction has taken yet, by offset.
    relocations: &'a [Relocation],
    imports: &'a Imports,
    is_split: bool,
    operands: Vec<Operand>,
    body: Vec<Insn>,
}

impl<'a> SectionDecoder<'a> {
    pub(super) fn new(
        section: SectionId,
        data: &'a [u8],
        relocations: &'a [Relocation],
        imports: &'a Imports,
        is_split: bool,
    ) -> Self {
        let decoder = Decoder::new(64, data, DecoderOptions::NONE);
        Self {
            section,
            data,
            decoder,
            relocations,
            imports,
            is_split,
            operands: Vec::new(),
            body: Vec::new(),
        }
    }

    pub(super) fn has_relocation_before(&self, offset: u32) -> bool {
        self.relocations.first().is_some_and(|relocation| relocation.offset < offset)
    }

    /// Gives a piece its lead and its body.
    pub(super) fn fill(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        extent: &Extent,
    ) -> Result<()> {
        let padding = self.push_alternate_address(program, piece, extent)?;
        self.push_raw(program, piece, padding..extent.body.start)?;
        program[piece].lead = self.body.drain(..).collect();
        if matches!(program[piece].kind, Kind::Data | Kind::Padding) {
            self.push_raw(program, piece, extent.body.clone())?;
        } else {
            self.push_instructions(program, piece, extent.body.clone())?;
        }
        self.body.push(program.new_insn(piece, Flow::End, &[], &[]));
        program[piece].body = self.body.drain(..).collect();
        Ok(())
    }

    /// Takes the words before a function of a split module. Returns where its padding starts.
    fn push_alternate_address(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        extent: &Extent,
    ) -> Result<u32> {
        let is_word =
            |word: &&Relocation| word.kind == R_X86_64_64 && word.offset + 8 <= extent.body.start;
        let Some(&Relocation { offset, kind, symbol, addend }) = self
            .relocations
            .first()
            .filter(|word| self.is_split && is_word(word) && word.offset >= extent.lead)
        else {
            return Ok(extent.lead);
        };
        self.push_raw(program, piece, extent.lead..offset)?;
        self.relocations = &self.relocations[1..];
        let operand = Operand {
            role: Role::Address,
            field: 0,
            kind,
            target: Target::Symbol { symbol, addend },
        };
        self.body.push(program.new_insn(piece, Flow::Raw, &[0; 8], &[operand]));
        Ok(offset + 8)
    }

    fn push_raw(&mut self, program: &mut Program, piece: PieceId, range: Range<u32>) -> Result<()> {
        if self.has_relocation_before(range.end) {
            let place =
                format!("{}+{:#x}", program.object[self.section].name, self.relocations[0].offset);
            return Err(Error::Code { place, cause: "a relocation in data among the code".into() });
        }
        let chunks = self.data[range.start as usize..range.end as usize].chunks(u8::MAX.into());
        self.body.extend(chunks.map(|chunk| program.new_insn(piece, Flow::Raw, chunk, &[])));
        Ok(())
    }

    fn push_instructions(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        range: Range<u32>,
    ) -> Result<()> {
        self.decoder.set_position(range.start as usize).expect("extents lie in the section");
        self.decoder.set_ip(range.start.into());
        let mut decoded = Instruction::default();
        while self.decoder.ip() < range.end.into() {
            self.decoder.decode_out(&mut decoded);
            let lifted = if decoded.is_invalid() {
                Err("bytes that are no instruction")
            } else if decoded.next_ip() > range.end.into() {
                Err("an instruction that reaches past the end of its function")
            } else {
                self.lift(program, piece, &decoded)
            };
            self.body.push(lifted.map_err(|cause| Error::Code {
                place: format!(
                    "{}+{:#x}",
                    program.name(piece),
                    decoded.ip() - u64::from(range.start)
                ),
                cause: cause.into(),
            })?);
        }
        Ok(())
    }

    #[inline]
    fn lift(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        decoded: &Instruction,
    ) -> std::result::Result<Insn, &'static str> {
        let (mut flow, mut traits, mut register) = classify(decoded);
        self.operands.clear();
        let is_branch = decoded.op0_kind() == OpKind::NearBranch64;
        if is_branch
            || decoded.is_ip_rel_memory_operand()
            || self.has_relocation_before(decoded.next_ip() as u32)
        {
            self.find_operands(program, decoded)?;
        }
        if is_branch
            && let Operand { field, target: Target::Symbol { symbol, addend }, .. } =
                self.operands[0]
        {
            traits.set(Traits::SHORT, usize::from(field) + 1 == decoded.len());
            match (self.imports.0[symbol.0 as usize].filter(|_| addend == 0), flow) {
                (Some(Thunk::Return), Flow::Jump) => flow = Flow::Return,
                (Some(Thunk::Trace), Flow::Call) => traits |= Traits::TRACE,
                (Some(Thunk::Indirect(number)), Flow::Call) => {
                    (flow, register) = (Flow::IndirectCall, Some(number))
                }
                (Some(Thunk::Indirect(number)), _) => {
                    (flow, register) = (Flow::IndirectJump, Some(number))
                }
                _ => {}
            }
        }
        let bytes = &self.data[decoded.ip() as usize..decoded.next_ip() as usize];
        let mut insn = program.new_insn(piece, flow, bytes, &self.operands);
        let through =
            register.map_or(Traits::empty(), |number| naming(Register::RAX + u32::from(number)));
        (insn.traits, insn.register) = (traits | through | register_traits(decoded), register);
        Ok(insn)
    }

    fn find_operands(
        &mut self,
        program: &mut Program,
        decoded: &Instruction,
    ) -> std::result::Result<(), &'static str> {
        let fields = self.decoder.get_constant_offsets(decoded);
        let displacement = (fields.displacement_offset(), fields.displacement_size());
        let immediate = (fields.immediate_offset(), fields.immediate_size());
        let memory_role =
            if decoded.mnemonic() == Mnemonic::Lea { Role::Address } else { Role::Memory };
        let mut relative = if decoded.op0_kind() == OpKind::NearBranch64 {
            Some((immediate, Role::Branch, decoded.near_branch64()))
        } else {
            decoded
                .is_ip_rel_memory_operand()
                .then(|| (displacement, memory_role, decoded.memory_displacement64()))
        };

        while self.has_relocation_before(decoded.next_ip() as u32) {
            let Relocation { offset, kind, symbol, mut addend } = self.relocations[0];
            self.relocations = &self.relocations[1..];
            let field = (u64::from(offset) - decoded.ip()) as usize;
            let size = if kind == R_X86_64_64 { 8 } else { 4 };
            let is_relative_field = relative.is_some_and(|(place, ..)| place == (field, size));
            let role = match kind {
                _ if self.operands.last().is_some_and(|last| usize::from(last.field) == field) => {
                    return Err("two relocations for one field");
                }
                R_X86_64_PC32 | R_X86_64_PLT32 if is_relative_field => {
                    // The processor counts from the end of the instruction, the loader from the field.
                    addend = addend.wrapping_add((decoded.len() - field) as i64);
                    relative.take().map(|(_, role, _)| role)
                }
                R_X86_64_PC32 | R_X86_64_PLT32 => None,
                R_X86_64_64 | R_X86_64_32 | R_X86_64_32S if is_relative_field => None,
                R_X86_64_64 | R_X86_64_32 | R_X86_64_32S => {
                    [(displacement, memory_role), (immediate, Role::Address)]
                        .iter()
                        .find(|(place, _)| *place == (field, size))
                        .map(|&(_, role)| role)
                }
                _ => return Err("a relocation of a type that the module loader does not know"),
            };
            let role = role.ok_or("a relocation that fits no operand")?;
            self.operands.push(Operand {
                role,
                field: field as u8,
                kind,
                target: Target::Symbol { symbol, addend },
            });
        }

        if let Some(((field, size), role, address)) = relative {
            if size == 2 {
                return Err("a branch with a 16-bit reach");
            }
            let symbol = program.object.section_symbol(self.section);
            let target = Target::Symbol { symbol, addend: address as i64 };
            self.operands.push(Operand { role, field: field as u8, kind: R_X86_64_PC32, target });
        }
        Ok(())
    }
}

#[inline]
fn classify(decoded: &Instruction) -> (Flow, Traits, Option<u8>) {
    let is_near = decoded.op0_kind() == OpKind::NearBranch64;
    let register =
        || (decoded.op0_kind() == OpKind::Register).then(|| decoded.op0_register().number() as u8);
    let plain = |flow| (flow, Traits::empty(), None);
    match decoded.flow_control() {
        FlowControl::Next => match decoded.mnemonic() {
            Mnemonic::Nop => plain(Flow::Nop),
            _ => (Flow::Next, traits_of(decoded), None),
        },
        FlowControl::Call if is_near => plain(Flow::Call),
        FlowControl::UnconditionalBranch => plain(Flow::Jump),
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if is_near => {
            (Flow::Jump, Traits::CONDITIONAL, None)
        }
        FlowControl::IndirectCall => (Flow::IndirectCall, Traits::empty(), register()),
        FlowControl::IndirectBranch => (Flow::IndirectJump, Traits::empty(), register()),
        FlowControl::Return => plain(Flow::Return),
        FlowControl::Exception => plain(Flow::Trap),
        FlowControl::Interrupt if decoded.mnemonic() == Mnemonic::Int3 => plain(Flow::Halt),
        // Hypercalls, guest entries and software interrupts come back to the next instruction.
        _ => plain(Flow::Next),
    }
}

#[inline]
fn naming(register: Register) -> Traits {
    const TRAITS: [Traits; 256] = {
        let mut traits = [Traits::empty(); 256];
        let (mut size, r10) = (0, [Register::R10L, Register::R10W, Register::R10D, Register::R10]);
        let rsp = [Register::SPL, Register::SP, Register::ESP, Register::RSP];
        while size < r10.len() {
            traits[rsp[size] as usize] = Traits::NAMES_RSP;
            traits[r10[size] as usize] = Traits::NAMES_R10;
            traits[r10[size] as usize + 1] = Traits::NAMES_R11;
            size += 1;
        }
        traits
    };
    TRAITS[register as usize]
}

/// No instruction has a general register as its fourth operand.
#[inline]
fn register_traits(decoded: &Instruction) -> Traits {
    let on_stack =
        if decoded.memory_base() == Register::RSP { Traits::ON_STACK } else { Traits::empty() };
    let registers = [
        decoded.op0_register(),
        decoded.op1_register(),
        decoded.op2_register(),
        decoded.memory_base(),
        decoded.memory_index(),
    ];
    registers.into_iter().fold(on_stack, |all, register| all | naming(register))
}

#[inline]
fn traits_of(decoded: &Instruction) -> Traits {
    let is_stack_pointer =
        |register| matches!(register, Register::RSP | Register::ESP | Register::SP | Register::SPL);
    match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq => Traits::PUSHES,
        Mnemonic::Endbr64 => Traits::LANDING,
        Mnemonic::Leave | Mnemonic::Enter => Traits::SETS_STACK,
        Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt => Traits::empty(),
        Mnemonic::Xchg | Mnemonic::Xadd if is_stack_pointer(decoded.op1_register()) => {
            Traits::SETS_STACK
        }
        _ if is_stack_pointer(decoded.op0_register()) => Traits::SETS_STACK,
        _ => Traits::empty(),
    }
}
