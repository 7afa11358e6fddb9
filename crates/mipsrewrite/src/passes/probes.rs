//! Probes: calls into `elfsplit.ko` that count.
//!
//! ```text
//! jalr $v0; X            addiu $sp, $sp, -8
//!                        sw $ra, 0($sp)
//!                        sw $v0, 4($sp)                # if the target is not known
//!                        lui $at, %hi(RECORD)
//!                        jal __elfsplit_to_probe; addiu $at, $at, %lo(RECORD)
//!                        lw $ra, 0($sp)
//!                        addiu $sp, $sp, 8
//!                        jalr $v0; X
//! ```

use std::collections::BTreeMap;

use elfmodel::Result;
use elfmodel::code::{Flow, Patches, PieceId, Program, Traits};
use elfmodel::elf::Object;
use elfmodel::elf::constants::{R_MIPS_HI16, R_MIPS_LO16, SHF_EXECINSTR};
use rewrite::Context;
use rewrite::probes::{Probe, Spot, exclusion};
use rewrite::runtime::Import;
use rewrite::split::Reason;

use super::stubs::Stubs;
use crate::asm::{Asm, Filled, words};
use crate::layout::{Reach, lay_out};
use crate::word::{AT, SP, Word};

/// The section of the way to the routine.
const STUB_SECTION: &str = ".text.elfsplit";

/// Why a probe cannot stand at a spot, if it cannot.
pub fn obstacle(program: &Program, piece: PieceId, spot: Spot) -> Option<Reason> {
    let (Spot::Branch(index) | Spot::Returned(index)) = spot else {
        return exclusion(program, piece);
    };
    let insn = &program[piece].body[index];
    let enters = program
        .branch_target(insn)
        .is_none_or(|to| to.label().is_none() || program.entered_function(to).is_some());
    let what = if insn.is(Traits::FIXED | Traits::CONDITIONAL) {
        "a branch that is conditional, or that the kernel may replace"
    } else if !enters || words(program, insn).iter().any(|word| word.uses().names(AT)) {
        "a branch outside the C calling convention"
    } else {
        return exclusion(program, piece);
    };
    exclusion(program, piece).or_else(|| Some(Reason::Obstacle(what, program.describe(insn.label))))
}

/// Inserts probes, none of which has an [`obstacle`], and writes the program.
pub fn insert<'a>(program: Program<'a>, probes: &[Probe]) -> Result<Object<'a>> {
    let mut context = Context { program, runtime: Default::default(), counts: Default::default() };
    let section = context.program.object.add_section(STUB_SECTION, SHF_EXECINSTR, 4);
    let stub = Stubs::new(section).get(&mut context, Import::Probe)?;
    let mut program = context.program;
    let mut all_patches = BTreeMap::new();
    // An entry's probe comes first where it shares its place with another.
    let (entries, others): (Vec<&Probe>, _) = probes.iter().partition(|p| p.spot == Spot::Entry);
    for &Probe { piece, spot, record } in entries.into_iter().chain(others) {
        let target = match spot {
            Spot::Branch(index) => Some(program[piece].body[index]),
            _ => None,
        };
        let target =
            target.filter(|insn| matches!(insn.flow, Flow::IndirectCall | Flow::IndirectJump));
        let mut asm = Asm::new(&mut program, piece);
        asm.plain(&Word::PUSH_RA);
        asm.plain(target.and_then(|insn| Some(Word::store(insn.register()?, 4, SP))).as_slice());
        asm.emit(&[Filled::with(Word::load_upper(AT), R_MIPS_HI16, record)]);
        asm.branch(Word::JAL, stub, Filled::with(Word::add(AT, AT, 0), R_MIPS_LO16, record));
        asm.plain(&Word::POP_RA);
        let patches = all_patches.entry(piece).or_insert_with(|| Patches::new(piece));
        match spot {
            Spot::Entry => patches.before(0, asm.finish()),
            Spot::Branch(index) => patches.before(index, asm.finish()),
            Spot::Returned(index) => patches.after(index, asm.finish()),
        }
    }
    Patches::apply_all(all_patches.into_values(), &mut program);
    lay_out(program, Reach::Absolute).map_err(|stuck| stuck.error)
}
