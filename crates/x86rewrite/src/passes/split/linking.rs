//! Lets hardened code call the copy of a function that another object defines, if it has one.
//!
//! ```text
//! f:  call g                   f__hdn:  call g__hdn
//!
//!                                       .weak g__hdn
//!                              g__hdn:  jmp g
//! ```
//!
//! The linker prefers a real `g__hdn` to the weak stub. So a global `g__hdn` must be the copy of
//! the very `g` that the link chooses, and the copy of a weak function is local.

use std::collections::HashMap;

use elfmodel::code::{
    Flow, Insn, Kind, Mark, Operand, Piece, PieceId, Placement, Program, Role, Target, Traits,
};
use elfmodel::elf::constants::{R_X86_64_PLT32, SHF_EXECINSTR, STB_LOCAL, STB_WEAK, STT_FUNC};
use elfmodel::elf::{Object, Place, SectionId, SymbolId};
use elfmodel::exports::{self, CopiesByName};
use elfmodel::tables::formats::CALL_SITES;
use elfmodel::tables::orc::UnwindId;

use super::{HARDENED_SECTION, SUFFIX};
use crate::asm::Asm;
use crate::passes::after_preamble;
use crate::runtime;

/// The section of the stubs.
pub const STUB_SECTION: &str = ".text.hdn.stubs";

/// The starts of the names that the kernel recognises a call by, or that never have a copy.
const DIRECT: [&str; 5] = ["__x86_", "__fentry__", "__SCT__", "__stack_chk_fail", runtime::PREFIX];
/// Call depth tracking writes its code into the NOPs before whatever a call leads to.
const PADDING: [u8; 16] = [0x90; 16];

/// Makes local the copies of weak functions, which the link may yet replace.
pub(super) fn localize_weak(program: &mut Program, copies: &[PieceId]) {
    for &copy in copies {
        for &(symbol, _) in &program.pieces[copy.index()].symbols {
            if program.object[symbol].binding == STB_WEAK {
                program.object[symbol].binding = STB_LOCAL;
            }
        }
    }
}

/// The symbol that a branch names, unless the kernel patches the branch or computes from it.
pub(crate) fn free_callee(program: &Program, insn: &Insn) -> Option<SymbolId> {
    if !matches!(insn.flow, Flow::Call | Flow::Jump) || insn.is(Traits::FIXED) {
        return None;
    }
    let (Target::Symbol { symbol, addend: 0 } | Target::Code { via: symbol, .. }) =
        program.branch_target(insn)?
    else {
        return None;
    };
    let name = &program.object[symbol].name;
    let is_direct = DIRECT.iter().any(|start| name.starts_with(start)) || name.ends_with(SUFFIX);
    (symbol != SymbolId::NONE && !is_direct).then_some(symbol)
}

/// Sends each branch from the copies to an undefined function through a stub.
pub(super) fn add_stubs(program: &mut Program, copies: &[PieceId]) {
    let (mut section, mut stubs) = (None, HashMap::new());
    for &copy in copies {
        if program[copy].kind == Kind::Fragment {
            continue;
        }
        for index in 0..program[copy].body.len() {
            let insn = program[copy].body[index];
            let is_import = |&callee: &SymbolId| program.object[callee].place == Place::Undefined;
            let Some(callee) = free_callee(program, &insn).filter(is_import) else { continue };
            let stub = *stubs.entry(callee).or_insert_with(|| {
                let section = *section.get_or_insert_with(|| {
                    program.object.add_section(STUB_SECTION, SHF_EXECINSTR, 1)
                });
                // Like any function's entry, a stub has only a return address on the stack.
                let caller = &program[program.owner(copy)];
                let unwind = caller.body[..=after_preamble(caller)]
                    .iter()
                    .map(|insn| insn.unwind)
                    .rfind(|&unwind| unwind != UnwindId::INHERITED);
                add_stub(program, section, callee, unwind.unwrap_or(UnwindId::INHERITED))
            });
            program.retarget(&insn, stub);
        }
    }
}

fn add_stub(
    program: &mut Program,
    section: SectionId,
    callee: SymbolId,
    unwind: UnwindId,
) -> Target {
    let is_padded = program.table_mut(&CALL_SITES).is_some();
    let align = if is_padded { PADDING.len() as u32 } else { 1 };
    program.object[section].align = align.into();
    let piece =
        program.add_piece(Piece::new(Kind::Function, section, 0, Placement::Aligned(align)));
    if is_padded {
        program[piece].lead = vec![program.new_insn(piece, Flow::Raw, &PADDING, &[])];
    }
    let mut asm = Asm::new(program, piece, unwind);
    let target =
        Operand { role: Role::Branch, field: 1, kind: R_X86_64_PLT32, target: callee.into() };
    asm.emit(Flow::Jump, &[0xe9, 0, 0, 0, 0], &[target]);
    program[piece].body = asm.finish();

    let callee = &program.object[callee];
    let mut symbol = callee.twin([&callee.name, SUFFIX].concat(), section);
    (symbol.binding, symbol.kind) = (STB_WEAK, STT_FUNC);
    let via = program.object.add_symbol(symbol);
    program[piece].symbols.push((via, Mark::Body));
    Target::Code { label: program[piece].entry(), delta: 0, via }
}

/// Exports the copy of each exported function.
pub(super) fn export_copies(object: &mut Object) {
    if !exports::has_any(object) {
        return;
    }
    let globals = object.symbols().filter(|(_, symbol)| symbol.binding != STB_LOCAL);
    let copies: CopiesByName = globals
        .filter(|(_, symbol)| {
            matches!(symbol.place, Place::Section(section) if object[section].name == HARDENED_SECTION)
        })
        .filter_map(|(id, symbol)| Some((symbol.name.strip_suffix(SUFFIX)?.to_owned(), id)))
        .collect();
    exports::add_twins(object, &copies);
}
