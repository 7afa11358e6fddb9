//! What a split module needs beyond any other: its descriptors and its stack probes kept true.

use elfmodel::code::{Flow, Insn, Kind, Label, PieceId, Program, Role, Target};
use elfmodel::elf::constants::{STB_LOCAL, STT_OBJECT};
use elfmodel::elf::{Object, Place, SectionId, Symbol};
use elfmodel::tables::Entry;
use elfmodel::{Error, Result};

use super::plan::Plan;
use crate::asm::{Asm, RAX};
use crate::lift::decode_one;
use crate::passes::split::descriptor::{HEADER_SIZE, SECTION, SIZE, SYMBOL};
use crate::passes::split::{Descriptor, HARDENED_SECTION, add_boundary};
use crate::passes::stack_check::MARGIN;
use crate::runtime::Import;

/// The descriptors of a split module, without their addresses.
pub(super) struct SplitInput {
    section: SectionId,
    hardened: SectionId,
    headers: Vec<Vec<u8>>,
}

impl SplitInput {
    /// Empties the descriptors' section, whose addresses name no instruction.
    pub fn take(object: &mut Object) -> Result<Option<Self>> {
        let (Some(_), Some(section)) = (Descriptor::read(object)?, object.find_section(SECTION))
        else {
            return Ok(None);
        };
        let hardened = object.find_section(HARDENED_SECTION).filter(|&id| object[id].is_code());
        let hardened = hardened.filter(|_| {
            !object[section].is_code() && object[section].data.len().is_multiple_of(SIZE)
        });
        let hardened = hardened
            .ok_or_else(|| Error::Damaged(format!("{SECTION} does not fit {HARDENED_SECTION}")))?;
        object[section].relocations.clear();
        let data = std::mem::take(&mut object[section].data);
        let headers = data.chunks(SIZE).map(|one| one[..HEADER_SIZE].to_vec()).collect();
        Ok(Some(Self { section, hardened, headers }))
    }

    /// The entry of the first hardened piece that moves. All that move after it are hardened too.
    pub fn first_moved(&self, program: &Program, plan: &Plan) -> Option<Label> {
        let first = plan.moving_pieces().find(|&piece| program[piece].section == self.hardened)?;
        Some(program[first].entry())
    }

    pub fn put_back(self, program: &mut Program, moved: Option<(Label, Label)>) {
        let fixed = (
            program.object.section_symbol(self.hardened).into(),
            add_boundary(program, self.hardened).into(),
        );
        let add = |program: &mut Program, header: &[u8], (start, end): (Target, Target)| {
            program.object[self.section].data.to_mut().extend(header);
            program.append_pointer(self.section, start);
            program.append_pointer(self.section, end);
        };
        self.headers.iter().for_each(|header| add(program, header, fixed));
        if let Some((start, end)) = moved {
            add(program, &self.headers[0], (start.into(), end.into()));
            let mut symbol =
                Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(self.section));
            (symbol.value, symbol.size) = ((self.headers.len() * SIZE) as u64, SIZE as u64);
            program.object.add_symbol(symbol);
        }
    }
}

fn is_exhaustion_stub(program: &Program, fixup: Target) -> bool {
    let Some(label) =
        fixup.label().filter(|&label| program[program.piece_of(label)].kind != Kind::Fragment)
    else {
        return false;
    };
    let stub = program.insn(label);
    stub.flow == Flow::Call
        && matches!(program.branch_target(stub), Some(Target::Symbol { symbol, .. }) if program.object[symbol].name == Import::StackExhausted.name())
}

/// Whether an entry of the exception table is that of a stack probe.
pub(super) fn is_stack_probe(program: &Program, entry: &Entry) -> bool {
    entry.details.links()[0].is_some_and(|fixup| is_exhaustion_stub(program, fixup))
}

/// In code that moves, only a stack probe has a fixup.
pub(super) fn is_probe(program: &Program, insn: &Insn) -> bool {
    let is_fixup = |target: Target| {
        target.label().is_some_and(|label| program[program.piece_of(label)].kind != Kind::Fragment)
    };
    matches!(program.operands(insn), [operand] if operand.role == Role::Detour && is_fixup(operand.target))
}

/// The same check as the probe at `index`, by a routine whose own probes the kernel can find.
pub(super) fn probe_by_call(
    program: &mut Program,
    piece: PieceId,
    index: usize,
    check: Target,
) -> Vec<Insn> {
    let probe = decode_one(program.bytes(&program[piece].body[index]));
    let size = (probe.memory_displacement32().wrapping_neg()).saturating_sub(MARGIN);
    let keeps_flags = probe.is_stack_instruction();
    let mut asm = Asm::at(program, piece, index);
    if keeps_flags {
        asm.push_flags();
    }
    // push $SIZE
    asm.moving_stack(&[&[0x68][..], &size.to_le_bytes()].concat(), 8);
    asm.emit(Flow::Call, &[0xe8, 0, 0, 0, 0], &super::linkage::relative(Role::Branch, 1, check));
    asm.drop_words(1);
    if keeps_flags {
        asm.pop_flags();
        asm.push(RAX);
    }
    asm.finish()
}
