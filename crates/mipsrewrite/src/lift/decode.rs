//! Words and relocations to instructions. Addresses come out as symbols, to become labels later.

use std::ops::Range;

use capstone::arch::mips::ArchMode;
use capstone::prelude::{BuildsCapstone, Capstone};
use elfmodel::code::{Flow, Insn, Kind, Operand, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Relocation, SectionId};
use elfmodel::{Error, Result};
use rustc_hash::FxHashMap;

use crate::TRACER;
use crate::asm::{SLOT, classify};
use crate::word::{Aim, Word, op};

pub(super) fn words_of(object: &Object, data: &[u8]) -> Vec<Word> {
    data.chunks_exact(4).map(|bytes| Word(object.layout().read_u32(bytes))).collect()
}

/// The offset after the slot of each jump from which control does not go on.
pub(super) fn ends_of_flow(words: &[Word]) -> Vec<u32> {
    let ends = |word: &Word| word.branch().is_some_and(|jump| !jump.is_conditional && !jump.links);
    (0..).step_by(4).zip(words).filter(|(_, word)| ends(word)).map(|(at, _)| at + 8).collect()
}

/// Tells instructions from other words.
pub(super) struct Validity {
    capstone: Capstone,
    known: FxHashMap<u32, bool>,
}

impl Validity {
    pub fn new() -> Result<Self> {
        let capstone = Capstone::new().mips().mode(ArchMode::Mips32).build();
        let capstone =
            capstone.map_err(|cause| Error::Unsupported(format!("capstone: {cause}")))?;
        Ok(Self { capstone, known: FxHashMap::default() })
    }

    #[inline]
    fn is_instruction(&mut self, word: Word) -> bool {
        // Capstone is asked once for each form, without the fields that take any value.
        let form = match word.opcode() {
            op::SPECIAL if (0x20..=0x2b).contains(&(word.0 & 63)) => word.0 & 0xfc00_07ff,
            op::SPECIAL | op::COP0..=0x13 | op::SPECIAL2..=op::SPECIAL3 => word.0,
            op::REGIMM | 6 | 7 | 0x16 | 0x17 => word.0 & 0xfc1f_0000,
            op::LUI => word.0 & 0xffe0_0000,
            _ => word.0 & 0xfc00_0000,
        };
        let decodes = || {
            self.capstone
                .disasm_count(&form.to_le_bytes(), 0, 1)
                .is_ok_and(|found| !found.is_empty())
        };
        *self.known.entry(form).or_insert_with(decodes)
    }
}

/// Decodes one section, piece by piece in order.
pub(super) struct SectionDecoder<'a> {
    section: SectionId,
    data: &'a [u8],
    words: &'a [Word],
    /// Those that no instruction has taken yet, by offset.
    relocations: &'a [Relocation],
    validity: &'a mut Validity,
    operands: Vec<Operand>,
    /// Whether a call of the tracer has begun. The kernel patches it as a whole.
    is_in_trace: bool,
}

impl<'a> SectionDecoder<'a> {
    pub fn new(
        section: SectionId,
        data: &'a [u8],
        words: &'a [Word],
        relocations: &'a [Relocation],
        validity: &'a mut Validity,
    ) -> Self {
        Self {
            section,
            data,
            words,
            relocations,
            validity,
            operands: Vec::new(),
            is_in_trace: false,
        }
    }

    fn words(&self, range: Range<u32>) -> &'a [Word] {
        &self.words[range.start as usize / 4..range.end as usize / 4]
    }

    fn relocations_before(&self, end: u32) -> impl Iterator<Item = &'a Relocation> + use<'a> {
        self.relocations.iter().take_while(move |relocation| relocation.offset < end)
    }

    pub fn is_filler(&self, range: Range<u32>) -> bool {
        self.relocations_before(range.end).next().is_none()
            && self.words(range).iter().all(|&word| word == Word::NOP)
    }

    pub fn looks_like_code(&mut self, range: Range<u32>) -> bool {
        let (words, mut relocations) =
            (self.words(range.clone()), self.relocations_before(range.end));
        relocations.all(|relocation| relocation.kind != R_MIPS_32)
            && words.iter().all(|&word| self.validity.is_instruction(word))
            && words.iter().any(|&word| classify(word).0 != Flow::Next && word != Word::NOP)
    }

    /// Gives a piece its body.
    pub fn fill(&mut self, program: &mut Program, piece: PieceId, range: Range<u32>) -> Result<()> {
        let is_code = !matches!(program[piece].kind, Kind::Data | Kind::Padding);
        let mut body = Vec::with_capacity(range.len() / 4 + 1);
        let mut offset = range.start;
        self.is_in_trace = false;
        while offset < range.end {
            let insn = self.lift(program, piece, offset..range.end, is_code).map_err(|cause| {
                let place = format!("{}+{:#x}", program.name(piece), offset - range.start);
                Error::Code { place, cause: cause.into() }
            })?;
            offset += u32::from(insn.len);
            body.push(insn);
        }
        body.push(program.new_insn(piece, Flow::End, &[], &[]));
        program[piece].body = body;
        Ok(())
    }

    /// The instruction at the start of `rest`.
    #[inline]
    fn lift(
        &mut self,
        program: &mut Program,
        piece: PieceId,
        rest: Range<u32>,
        is_code: bool,
    ) -> std::result::Result<Insn, &'static str> {
        let (offset, words) = (rest.start, self.words(rest));
        let is_address = |first: &Relocation| (first.offset, first.kind) == (offset, R_MIPS_32);
        let is_insn = is_code
            && !self.relocations.first().is_some_and(is_address)
            && self.validity.is_instruction(words[0]);
        let (flow, mut traits) =
            if is_insn { classify(words[0]) } else { (Flow::Raw, Traits::empty()) };
        let branch = words[0].branch().filter(|_| is_insn);
        match (branch, words.get(1)) {
            (Some(_), None) => {
                return Err("a branch whose delay slot is past the end of its function");
            }
            (Some(_), Some(slot)) if slot.branch().is_some() => {
                return Err("a branch in a delay slot");
            }
            _ => {}
        }
        let end = offset + if branch.is_some() { 8 } else { 4 };

        self.operands.clear();
        while let Some(&relocation) = self.relocations.first().filter(|first| first.offset < end) {
            self.relocations = &self.relocations[1..];
            self.take(relocation, offset, flow)?;
            self.is_in_trace |= relocation.kind != R_MIPS_32
                && program.object[relocation.symbol].name == TRACER
                && (relocation.kind != R_MIPS_LO16);
        }
        match branch.map(|branch| branch.aim) {
            _ if self.operands.first().is_some_and(|first| first.role == Role::Branch) => {}
            Some(Aim::Relative) => {
                let symbol = program.object.section_symbol(self.section);
                let addend = i64::from(offset) + 4 + 4 * i64::from(words[0].value());
                let target = Target::Symbol { symbol, addend };
                self.operands
                    .insert(0, Operand { role: Role::Branch, field: 0, kind: R_MIPS_PC16, target });
            }
            Some(Aim::Region) => return Err("a jump to a fixed address"),
            _ => {}
        }
        if self.is_in_trace {
            let is_call = matches!(flow, Flow::Call | Flow::IndirectCall);
            traits.set(Traits::TRACE, is_call);
            traits |= Traits::FIXED;
            self.is_in_trace = branch.is_none();
        }
        let bytes = &self.data[offset as usize..end as usize];
        let mut insn = program.new_insn(piece, flow, bytes, &self.operands);
        insn.traits = traits;
        if let Some(Aim::Register(register)) = branch.map(|branch| branch.aim) {
            insn.set_register(Some(register));
        }
        Ok(insn)
    }

    /// Makes a relocation an operand of the instruction at `start`.
    fn take(
        &mut self,
        relocation: Relocation,
        start: u32,
        flow: Flow,
    ) -> std::result::Result<(), &'static str> {
        let Relocation { offset, kind, symbol, mut addend } = relocation;
        let (field, word) = ((offset - start) as u8, self.words[offset as usize / 4]);
        let aim = word.branch().map(|branch| branch.aim);
        let role = match kind {
            _ if field % SLOT != 0 => return Err("a relocation inside a word"),
            _ if self.operands.last().is_some_and(|last| last.field == field) => {
                return Err("two relocations for one word");
            }
            R_MIPS_32 if flow == Flow::Raw => Role::Address,
            _ if flow == Flow::Raw => return Err("a relocation in data among the code"),
            R_MIPS_26 if aim == Some(Aim::Region) => Role::Branch,
            R_MIPS_PC16 if aim == Some(Aim::Relative) => {
                // The processor counts from the slot, the loader from the branch.
                addend += 4;
                Role::Branch
            }
            R_MIPS_HI16 if word.opcode() == op::LUI => Role::Address,
            R_MIPS_LO16 if word.opcode() == op::ADDIU => Role::Address,
            R_MIPS_LO16 if word.opcode() >= 0x20 => Role::Memory,
            _ => return Err("a relocation that does not fit its instruction"),
        };
        self.operands.push(Operand {
            role,
            field,
            kind,
            target: Target::Symbol { symbol, addend },
        });
        Ok(())
    }
}
