//! GOT form: code that holds no address, and finds each in a table at the end of its section.
//!
//! ```text
//! lui $v0, %hi(x)                bal 1f; lui $v0, %hi(ENTRY - 1f)
//!                            1:  addu $v0, $v0, $ra
//!                                lw $v0, %lo(ENTRY - 1b)($v0)
//! lw $v1, %lo(x)($v0)            lw $v1, 8($v0)        # if x is 8 bytes past what ENTRY holds
//! ```
//!
//! An entry stands in for an upper half, so the instructions with the lower half need not be found
//! from it. Only `bal` can read the program counter, and no relocation gives the distance to
//! another section, which is why each section has a table of its own.

use elfmodel::code::{
    Flow, Insn, Kind, Label, Mark, Operand, Patches, Piece, PieceId, Placement, Program, Role,
    Target, Traits,
};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Place, SectionId, Symbol};
use elfmodel::{Error, Result, build_id};
use rustc_hash::FxHashMap;

use crate::asm::{Asm, Filled, SLOT, assemble};
use crate::flow::{Liveness, Routines};
use crate::layout::{R_MIPS_PCHI16, R_MIPS_PCLO16, Reach, lay_out};
use crate::word::{AT, RA, Register, Registers, Word, bit, function, op};
use crate::{TRACER, lift, slots};

/// The section that marks this form.
pub const SECTION: &str = rewrite::GOT_SECTION;
/// The version of this form.
pub const VERSION: u32 = 1;
/// The local symbol of each table.
pub const SYMBOL: &str = "__elfsplit_got";
const MAGIC: &[u8; 8] = b"elfspgot";

/// The account of one conversion.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The functions, all of which are converted.
    pub functions: usize,
    /// The bytes of code in the input.
    pub code_before: usize,
    /// The bytes of code in the output, with the tables.
    pub code_after: usize,
    /// The entries of all tables.
    pub entries: usize,
}

/// Converts an uncompressed module or object.
pub fn convert(bytes: &[u8]) -> Result<(Object<'_>, Outcome)> {
    let object = Object::read(bytes)?;
    rewrite::split::refuse_split(&object)?;
    let code_before = object.code_size();
    let mut program = lift(object)?;
    let functions = program.pieces.iter().filter(|piece| piece.kind == Kind::Function).count();

    let routines = Routines::new(&program);
    let mut tables = Tables::default();
    let mut patches = Vec::new();
    for function in routines.owners(&program).collect::<Vec<_>>() {
        let routine = routines.of(&program, function);
        let liveness = Liveness::new(&routine);
        for piece in routines.parts(function) {
            patches.push(Patches::new(piece));
            let (patches, first) =
                (patches.last_mut().expect("just pushed"), routine.number(piece, 0));
            for index in 0..program[piece].body.len() {
                let live = || liveness.around(&routine, first.expect("a part") + index);
                convert_insn(&mut program, &mut tables, patches, index, live)?;
            }
        }
    }
    Patches::apply_all(patches, &mut program);
    let entries = tables.finish(&mut program);

    let mark = program.object.add_section(SECTION, SectionFlags(0), 4);
    program.object[mark].data =
        [&MAGIC[..], &program.object.layout().u32_bytes(VERSION)].concat().into();
    let mut object = lay_out(program, Reach::Relative).map_err(|stuck| stuck.error)?;
    build_id::mix(&mut object, u64::from_le_bytes(*MAGIC));
    let code_after = object.code_size();
    Ok((object, Outcome { functions, code_before, code_after, entries }))
}

/// The tables so far.
#[derive(Default)]
struct Tables {
    pieces: FxHashMap<SectionId, PieceId>,
    entries: FxHashMap<(SectionId, Target), Label>,
}

impl Tables {
    fn entry(&mut self, program: &mut Program, section: SectionId, target: Target) -> Label {
        *self.entries.entry((section, target)).or_insert_with(|| {
            let new =
                || program.add_piece(Piece::new(Kind::Data, section, 0, Placement::Aligned(4)));
            let table = *self.pieces.entry(section).or_insert_with(new);
            let mut asm = Asm::new(program, table);
            let label = asm.data(0, Some(target));
            let entry = asm.finish();
            program[table].body.extend(entry);
            label
        })
    }

    /// Gives each table its symbol, and counts the entries.
    fn finish(self, program: &mut Program) -> usize {
        let mut tables: Vec<_> = self.pieces.into_values().collect();
        tables.sort_unstable();
        for table in tables {
            let symbol =
                Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(program[table].section));
            let (symbol, end) =
                (program.object.add_symbol(symbol), program.new_insn(table, Flow::End, &[], &[]));
            program[table].symbols.push((symbol, Mark::Body));
            program[table].body.push(end);
        }
        self.entries.len()
    }
}

/// An address as what its entry holds, and what its lower half adds to that.
fn divide(target: Target) -> (Target, i32) {
    match target {
        Target::Symbol { symbol, addend } => {
            let low = addend as i16;
            (Target::Symbol { symbol, addend: addend - i64::from(low) }, low.into())
        }
        Target::Code { .. } => (target, 0),
    }
}

fn convert_insn(
    program: &mut Program,
    tables: &mut Tables,
    patches: &mut Patches,
    index: usize,
    live: impl Fn() -> Registers,
) -> Result<()> {
    let (piece, mut insn) = (patches.piece, program[patches.piece].body[index]);
    let is_absolute =
        |operand: &Operand| matches!(operand.kind, R_MIPS_HI16 | R_MIPS_LO16 | R_MIPS_26);
    let is_tracers = |operand: &Operand| match operand.target {
        Target::Symbol { symbol, .. } => program.object[symbol].name == TRACER,
        Target::Code { .. } => false,
    };
    let leaves_section =
        |operand: &Operand| operand.kind == R_MIPS_PC16 && !is_near(program, piece, operand.target);
    if !program
        .operands(&insn)
        .iter()
        .any(|operand| is_absolute(operand) && !is_tracers(operand) || leaves_section(operand))
    {
        return Ok(());
    }
    settle_in_place(program, piece, &mut insn);
    program[piece].body[index] = insn;

    let section = program[piece].section;
    let words: Vec<_> =
        (0..insn.len).step_by(4).map(|field| Filled::of(program, &insn, field)).collect();
    let far = words[0].1.filter(|operand| {
        operand.role == Role::Branch
            && operand.kind != R_MIPS_NONE
            && !is_near(program, piece, operand.target)
    });
    let is_upper = |word: &Filled| word.1.is_some_and(|operand| operand.kind == R_MIPS_HI16);
    if far.is_none() && !words.iter().any(is_upper) {
        return Ok(());
    }
    let live = live();
    let way = (insn.len > SLOT).then(|| slots::way(program, &insn));
    let needs_at = far.is_some()
        || way == Some(Some(slots::Way::HoistedPastAt))
        || words.iter().any(|word| is_upper(word) && word.0.rt() == RA);
    let is_stuck = insn.is(Traits::FIXED)
        || way == Some(None)
        || far.is_some() && insn.is(Traits::CONDITIONAL);
    if is_stuck || needs_at && live & bit(AT) != 0 {
        return Err(program.error_at(insn.label, "an address here cannot come from a table"));
    }

    let mut asm = Asm::new(program, piece);
    let mut load = |asm: &mut Asm, register, target, live| {
        let entry = tables.entry(asm.program, section, divide(target).0);
        load_entry(asm, register, entry, live);
    };
    let live_in_slot =
        if way == Some(Some(slots::Way::HoistedPastAt)) { live | bit(AT) } else { live };
    let mut emit = |asm: &mut Asm, word: Filled| match word.1.filter(|_| is_upper(&word)) {
        Some(upper) => load(asm, word.0.rt(), upper.target, live_in_slot),
        None => drop(asm.emit(&[word])),
    };
    match far {
        Some(branch) => {
            emit(&mut asm, words[1]);
            let links = insn.flow == Flow::Call;
            load(&mut asm, AT, branch.target, if links { 0 } else { live | bit(RA) });
            if divide(branch.target).1 != 0 {
                asm.plain(&[Word::add(AT, AT, divide(branch.target).1)]);
            }
            asm.emit(&[Word::jump_through(AT, links).into(), Word::NOP.into()]);
        }
        None if insn.len > SLOT => slots::take_out(&mut asm, &insn, emit),
        None => emit(&mut asm, words[0]),
    }
    patches.instead(index, asm.finish());
    Ok(())
}

/// Whether a branch from `piece` can count the distance to a target.
fn is_near(program: &Program, piece: PieceId, target: Target) -> bool {
    let Target::Code { label, via, .. } = target else {
        return false;
    };
    program[program.piece_of(label)].section == program[piece].section
        && program.object[via].binding != STB_WEAK
}

/// Makes the changes that need no more room: lower halves become numbers, and near jumps branches.
fn settle_in_place(program: &mut Program, piece: PieceId, insn: &mut Insn) {
    let settled = |field| match Filled::of(program, insn, field) {
        Filled(word, Some(lower)) if lower.kind == R_MIPS_LO16 => {
            word.with_value(divide(lower.target).1).into()
        }
        Filled(
            word,
            Some(Operand {
                kind: kind @ (R_MIPS_26 | R_MIPS_PC16),
                target: target @ Target::Code { label, delta, .. },
                ..
            }),
        ) if is_near(program, piece, target) => {
            let relative = if word.opcode() == op::JAL { Word::BAL } else { Word::B };
            let target = Target::Code { label, delta, via: elfmodel::elf::SymbolId::NONE };
            Filled::branch(if kind == R_MIPS_26 { relative } else { word }, target)
        }
        other => other,
    };
    let words: Vec<_> = (0..insn.len).step_by(4).map(settled).collect();
    let (bytes, mut operands) = assemble(program, &words);
    operands.extend(
        program
            .operands(insn)
            .iter()
            .filter(|operand| matches!(operand.role, Role::JumpLabel | Role::Detour)),
    );
    program.recode(insn, &bytes, &operands);
    insn.traits.set(Traits::SHORT, operands.iter().any(|operand| operand.kind == R_MIPS_PC16));
}

/// Loads an entry into `register`, and keeps those that are `live`.
fn load_entry(asm: &mut Asm, register: Register, entry: Label, live: Registers) {
    let base = if register == RA { AT } else { register };
    let keeps_ra = live & bit(RA) != 0 && register != RA;
    let has_at = live & bit(AT) == 0 && register != AT;
    let (save, restore): (&[Word], &[Word]) = match (keeps_ra, has_at) {
        (false, _) => (&[], &[]),
        (true, true) => (&[Word::copy(AT, RA)], &[Word::copy(RA, AT)]),
        (true, false) => (&Word::PUSH_RA, &Word::POP_RA),
    };
    asm.plain(save);
    let load = asm.emit(&[
        Word::BAL.with_value(1).into(),
        Filled::with(Word::load_upper(base), R_MIPS_PCHI16, entry),
        Word::special(function::ADDU, base, base, RA).into(),
        Filled::with(Word::load(register, 0, base), R_MIPS_PCLO16, entry),
    ]);
    (load.flow, load.traits) = (Flow::Next, Traits::empty());
    asm.plain(restore);
}

/// The version of an object's GOT form, if it has that form.
pub fn version(object: &Object) -> Result<Option<u32>> {
    let Some(section) = object.find_section(SECTION) else {
        return Ok(None);
    };
    let number = object[section].data.strip_prefix(MAGIC).filter(|number| number.len() == 4);
    let number = number.ok_or_else(|| Error::Damaged(format!("{SECTION} holds no mark")))?;
    Ok(Some(object.layout().read_u32(number)))
}
