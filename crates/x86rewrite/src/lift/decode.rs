//! Bytes and relocations to instructions. Addresses come out as symbols, to become labels later.

use std::ops::Range;

use elfmodel::code::extents::Extent;
use elfmodel::code::{Draft, Flow, Kind, Operand, Role, Target, Text, Traits};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Relocation, SymbolId};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::classify::{classify, naming, register_traits};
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

/// A code section of the input.
pub(super) struct Input<'a> {
    pub data: &'a [u8],
    pub text: Text,
    pub symbol: SymbolId,
    /// By offset.
    pub relocations: &'a [Relocation],
    pub imports: &'a Imports,
    pub is_split: bool,
}

impl Input<'_> {
    /// Those from an offset on.
    pub fn relocations_from(&self, start: u32) -> &[Relocation] {
        &self.relocations[self.relocations.partition_point(|it| it.offset < start)..]
    }
}

/// What is wrong at an offset of the section.
pub(super) enum Flaw {
    RelocatedData(u32),
    Code(u32, &'static str),
}

/// Decodes neighbouring pieces of a section, in order.
pub(super) struct SectionDecoder<'a> {
    input: &'a Input<'a>,
    decoder: Decoder<'a>,
    /// Those that no instruction has taken yet.
    relocations: &'a [Relocation],
    draft: Draft,
}

impl<'a> SectionDecoder<'a> {
    /// For the pieces from an offset on.
    pub(super) fn new(input: &'a Input<'a>, start: u32) -> Self {
        let decoder = Decoder::new(64, input.data, DecoderOptions::NONE);
        Self { input, decoder, relocations: input.relocations_from(start), draft: Draft::default() }
    }

    #[inline]
    fn has_relocation_before(&self, offset: u32) -> bool {
        self.relocations.first().is_some_and(|relocation| relocation.offset < offset)
    }

    /// The lead and the body of the next piece.
    pub(super) fn decode(&mut self, extent: &Extent, kind: Kind) -> Result<Draft, Flaw> {
        let padding = self.push_alternate_address(extent)?;
        self.push_raw(padding..extent.body.start)?;
        self.draft.end_lead();
        if matches!(kind, Kind::Data | Kind::Padding) {
            self.push_raw(extent.body.clone())?;
        } else {
            self.push_instructions(extent.body.clone())?;
        }
        Ok(self.draft.finish())
    }

    /// Takes the words before a function of a split module. Returns where its padding starts.
    fn push_alternate_address(&mut self, extent: &Extent) -> Result<u32, Flaw> {
        let is_word =
            |word: &&Relocation| word.kind == R_X86_64_64 && word.offset + 8 <= extent.body.start;
        let Some(&Relocation { offset, kind, symbol, addend }) = self
            .relocations
            .first()
            .filter(|word| self.input.is_split && is_word(word) && word.offset >= extent.lead)
        else {
            return Ok(extent.lead);
        };
        self.push_raw(extent.lead..offset)?;
        self.relocations = &self.relocations[1..];
        let target = Target::Symbol { symbol, addend };
        self.draft.push_operand(Operand { role: Role::Address, field: 0, kind, target });
        self.draft.push(Flow::Raw, self.input.text, offset..offset + 8);
        Ok(offset + 8)
    }

    fn push_raw(&mut self, range: Range<u32>) -> Result<(), Flaw> {
        const LONGEST: u32 = u8::MAX as u32;
        if self.has_relocation_before(range.end) {
            return Err(Flaw::RelocatedData(self.relocations[0].offset));
        }
        for start in range.clone().step_by(LONGEST as usize) {
            self.draft.push(Flow::Raw, self.input.text, start..range.end.min(start + LONGEST));
        }
        Ok(())
    }

    fn push_instructions(&mut self, range: Range<u32>) -> Result<(), Flaw> {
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
                self.lift(&decoded)
            };
            lifted.map_err(|cause| Flaw::Code(decoded.ip() as u32, cause))?;
        }
        Ok(())
    }

    #[inline]
    fn lift(&mut self, decoded: &Instruction) -> Result<(), &'static str> {
        let (mut flow, mut traits, mut register) = classify(decoded);
        let is_branch = decoded.op0_kind() == OpKind::NearBranch64;
        if is_branch
            || decoded.is_ip_rel_memory_operand()
            || self.has_relocation_before(decoded.next_ip() as u32)
        {
            self.find_operands(decoded)?;
        }
        if is_branch
            && let Operand { field, target: Target::Symbol { symbol, addend }, .. } =
                self.draft.next_operands()[0]
        {
            traits.set(Traits::SHORT, usize::from(field) + 1 == decoded.len());
            match (self.input.imports.0[symbol.0 as usize].filter(|_| addend == 0), flow) {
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
        let insn =
            self.draft.push(flow, self.input.text, decoded.ip() as u32..decoded.next_ip() as u32);
        let through =
            register.map_or(Traits::empty(), |number| naming(Register::RAX + u32::from(number)));
        insn.traits = traits | through | register_traits(decoded);
        insn.set_register(register);
        Ok(())
    }

    fn find_operands(&mut self, decoded: &Instruction) -> Result<(), &'static str> {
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
                _ if self
                    .draft
                    .next_operands()
                    .last()
                    .is_some_and(|last| usize::from(last.field) == field) =>
                {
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
            self.draft.push_operand(Operand {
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
            let target = Target::Symbol { symbol: self.input.symbol, addend: address as i64 };
            self.draft.push_operand(Operand {
                role,
                field: field as u8,
                kind: R_X86_64_PC32,
                target,
            });
        }
        Ok(())
    }
}
