//! Puts the alternate address and the label before each pair of `f` and `f__hdn`.
//!
//! This is the part of a split that must wait for objtool, which would decode those words. It
//! comes after the link, so it also sends hardened branches to the copies that other objects brought.

use std::collections::HashMap;

use elfmodel::code::{Flow, Kind, PieceId, Placement, Program, Target};
use elfmodel::elf::constants::{R_X86_64_64, STB_LOCAL};
use elfmodel::elf::{Object, Place, SymbolId};
use elfmodel::{Error, Result, build_id};

use super::split::{
    self, Descriptor, HARDENED_SECTION, Hardenings, SUFFIX, add_boundary, add_words, descriptor,
};
use crate::layout::lay_out;
use crate::lift;
use crate::runtime::Import;

/// What [`add`] did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The verification label.
    pub label: u64,
    /// The copies that got it.
    pub copies: usize,
    /// The protections that all of them have, if `split` made them.
    pub hardenings: Option<Hardenings>,
}

/// Adds the words to an uncompressed object. `next_label` gives a fresh candidate on each call.
pub fn add<'a>(
    bytes: &'a [u8],
    next_label: &mut dyn FnMut() -> u64,
) -> Result<(Object<'a>, Outcome)> {
    for _ in 0..split::MAX_ATTEMPTS {
        let object = Object::read(bytes)?;
        super::refuse_unliftable(&object)?;
        let hardenings = descriptor::require_unfinished(&object)?;
        let mut program = lift(object)?;
        let pairs = pairs(&program)?;
        let label = next_label();
        if let Some(hardenings) = hardenings {
            bind_branches(&mut program, &pairs);
            describe(&mut program, Descriptor { hardenings, label })?;
        }
        for &(base, copy) in &pairs {
            add_words(&mut program, base, copy, label);
        }
        let mut object = lay_out(program).map_err(|stuck| stuck.error)?;
        if split::occurrences(&object, label) == pairs.len() {
            build_id::mix(&mut object, label);
            return Ok((object, Outcome { label, copies: pairs.len(), hardenings }));
        }
    }
    Err(Error::Unsupported("every label that was tried occurs in the code".into()))
}

/// Each copy, after its base. A weak base that the linker has overridden is gone.
fn pairs(program: &Program) -> Result<Vec<(Option<PieceId>, PieceId)>> {
    let functions = program.piece_ids().filter(|&id| program[id].kind == Kind::Function);
    let mut names: Vec<_> =
        functions.flat_map(|id| program[id].names().map(move |name| (name, id))).collect();
    names.sort_unstable();
    let gates = gates(program);
    let is_split = program.object.find_section(descriptor::SECTION).is_some();
    let mut bases: HashMap<&str, Vec<(SymbolId, PieceId)>> = HashMap::new();
    for &(name, piece) in &names {
        // What is never split may yet be cloned.
        if !is_split || split::exclusion(program, piece, &|_| None).is_none() {
            bases.entry(&program.object[name].name).or_default().push((name, piece));
        }
    }

    let mut pairs = Vec::new();
    let mut is_paired = vec![false; program.pieces.len()];
    // Static namesakes come object by object, and in each the functions before their copies.
    for &(symbol, copy) in names.iter().rev() {
        let Some(stem) = program.object[symbol].name.strip_suffix(SUFFIX) else { continue };
        if is_paired[copy.index()] {
            continue;
        }
        let is_local = |symbol: SymbolId| program.object[symbol].binding == STB_LOCAL;
        let by_name = || {
            let namesakes = bases.get_mut(stem)?;
            while namesakes.len() > 1
                && let Some(&(name, base)) = namesakes.last()
                && (is_paired[base.index()] || is_local(symbol) && name > symbol)
            {
                namesakes.pop();
            }
            namesakes.last().map(|&(_, base)| base).filter(|base| !is_paired[base.index()])
        };
        let Some(base) = gates.get(&copy).copied().or_else(by_name) else { continue };
        (is_paired[base.index()], is_paired[copy.index()]) = (true, true);
        let base = Some(base).filter(|&base| program[base].kind == Kind::Function);
        base.into_iter().chain([copy]).try_for_each(|piece| refuse_unfit(program, piece))?;
        pairs.push((base, copy));
    }
    if pairs.is_empty() && !is_split {
        return Err(Error::Unsupported(format!("no function NAME has a copy NAME{SUFFIX}")));
    }
    Ok(pairs)
}

/// For each copy, the piece whose gate leads to it.
fn gates(program: &Program) -> HashMap<PieceId, PieceId> {
    let routines = [Import::Gate.name(), Import::GatePushed.name()];
    let mut gates = HashMap::new();
    for piece in program.piece_ids() {
        let mut in_tail = false;
        for insn in &program[piece].body {
            let Some(target) = program.branch_target(insn) else { continue };
            if let Target::Symbol { symbol, .. } = target {
                in_tail = routines.iter().any(|name| *name == program.object[symbol].name);
            } else if let Some(copy) = program.entered_function(target)
                && in_tail
                && insn.flow == Flow::Jump
                && program.object[program[copy].section].name == HARDENED_SECTION
            {
                gates.insert(copy, piece);
                in_tail = false;
            }
        }
    }
    gates
}

fn refuse_unfit(program: &Program, piece: PieceId) -> Result<()> {
    let piece = &program[piece];
    let mut operands = piece.lead.iter().flat_map(|insn| program.operands(insn));
    let cause = if operands.any(|word| word.kind == R_X86_64_64) {
        "it has its prologue already"
    } else if piece.placement == Placement::Glued {
        "it must stay next to its neighbour, so no word fits before it"
    } else {
        return Ok(());
    };
    Err(program.error_at(piece.entry(), cause))
}

/// Sends each hardened branch to a function of another object to that function's copy.
fn bind_branches(program: &mut Program, pairs: &[(Option<PieceId>, PieceId)]) {
    let copies: HashMap<_, _> =
        pairs.iter().filter_map(|&(base, copy)| Some((base?, copy))).collect();
    for piece in program.piece_ids() {
        if program.object[program[piece].section].name != HARDENED_SECTION {
            continue;
        }
        for index in 0..program[piece].body.len() {
            let insn = program[piece].body[index];
            let callee = split::free_callee(program, &insn);
            if callee.is_some_and(|callee| !program.object.is_replaceable(callee))
                && let Some(target) = program.branch_target(&insn)
                && let Some(copy) = program.entered_function(target).and_then(|it| copies.get(&it))
            {
                program.retarget(&insn, program[*copy].entry().into());
            }
        }
    }
}

/// One descriptor for each hardened section, in the place of those that the objects brought.
fn describe(program: &mut Program, descriptor: Descriptor) -> Result<()> {
    let object = &program.object;
    let named = |name| object.section_ids().filter(move |&id| object[id].name == name);
    let texts: Vec<_> = named(HARDENED_SECTION).filter(|&id| object[id].is_code()).collect();
    let homes: Vec<_> = named(descriptor::SECTION).collect();
    if texts.len() != homes.len() {
        let cause = format!("{} does not fit {HARDENED_SECTION}", descriptor::SECTION);
        return Err(Error::Damaged(cause));
    }
    for symbol in program.object.symbols.iter_mut().filter(|it| it.name == descriptor::SYMBOL) {
        symbol.place = Place::Dropped;
    }
    for (text, home) in texts.into_iter().zip(homes) {
        let start = program.object.section_symbol(text).into();
        let end = add_boundary(program, text).into();
        descriptor.write(program, home, Some((start, end)));
    }
    Ok(())
}
