//! Gives the type `FUNC` to the imports that a module only calls, and to no others.
//!
//! A split kernel loads hardened code with the addresses of their hardened copies. Nothing can
//! notice that, since such an address is neither stored, passed nor compared.

use elfmodel::code::{Kind, Program, Role, Target, Traits};
use elfmodel::elf::Place;
use elfmodel::elf::constants::{STT_FUNC, STT_NOTYPE};

pub(super) fn mark(program: &mut Program) {
    // By symbol, once code holds its address.
    let mut is_only_called = vec![None; program.object.symbols.len()];
    for piece in program.piece_ids() {
        for (insn, operand) in program.operands_in(piece) {
            let Target::Symbol { symbol, addend } = operand.target else { continue };
            if matches!(operand.role, Role::Address | Role::Memory) {
                // The copy of a fragment lies outside the hardened section.
                *is_only_called[symbol.0 as usize].get_or_insert(true) &= addend == 0
                    && insn.is(Traits::ONLY_CALLS)
                    && program[piece].kind != Kind::Fragment;
            }
        }
    }
    // A later link would merge the symbol with that of an object which may take the address.
    let is_module = program.object.is_module();
    let symbols = program.object.symbols.iter_mut().zip(is_only_called);
    for (symbol, is_only_called) in symbols.filter(|(symbol, _)| symbol.place == Place::Undefined) {
        match (symbol.kind, is_module && is_only_called == Some(true)) {
            (STT_NOTYPE | STT_FUNC, true) => symbol.kind = STT_FUNC,
            (STT_FUNC, false) => symbol.kind = STT_NOTYPE,
            _ => {}
        }
    }
}
