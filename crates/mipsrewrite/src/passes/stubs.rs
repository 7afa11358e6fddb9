//! The way to the routines of `elfsplit.ko`, which may be out of a `jal`'s reach.
//!
//! No register is free for their address, so a stub saves one, and the routine restores it.

use elfmodel::Result;
use elfmodel::code::{Flow, Kind, Label, Mark, Piece, Placement};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Place, SectionId, Symbol};
use rewrite::Context;
use rewrite::runtime::Import;

use crate::asm::{Asm, Filled};
use crate::word::{SP, T9, Word};

/// The stubs of one object so far.
pub(super) struct Stubs {
    section: SectionId,
    made: Vec<(Import, Label)>,
}

impl Stubs {
    /// Stubs go to the end of `section`.
    pub fn new(section: SectionId) -> Self {
        Self { section, made: Vec::new() }
    }

    /// The stub for a routine, which is added on first use.
    pub fn get(&mut self, context: &mut Context, import: Import) -> Result<Label> {
        if let Some(&(_, stub)) = self.made.iter().find(|(known, _)| *known == import) {
            return Ok(stub);
        }
        let routine = context.import(import)?;
        let program = &mut context.program;
        let piece =
            program.add_piece(Piece::new(Kind::Function, self.section, 0, Placement::Aligned(4)));
        let mut asm = Asm::new(program, piece);
        asm.plain(&[Word::add(SP, SP, -8), Word::store(T9, 0, SP)]);
        asm.emit(&[Filled::with(Word::load_upper(T9), R_MIPS_HI16, routine)]);
        asm.emit(&[Filled::with(Word::add(T9, T9, 0), R_MIPS_LO16, routine)]);
        asm.emit(&[Word::jump_through(T9, false).into(), Word::NOP.into()]);
        let mut body = asm.finish();
        body.push(program.new_insn(piece, Flow::End, &[], &[]));

        let name = import.name().replacen("__elfsplit_", "__elfsplit_to_", 1);
        let symbol = Symbol::new(name, STB_LOCAL, STT_FUNC, Place::Section(self.section));
        let symbol = program.object.add_symbol(symbol);
        (program[piece].body, program[piece].symbols) = (body, vec![(symbol, Mark::Body)]);
        self.made.push((import, program[piece].entry()));
        Ok(program[piece].entry())
    }
}
