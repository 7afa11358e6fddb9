//! The GOT, and the stubs by which moved code branches out of its part.
//!
//! ```text
//! call kmalloc               call 2f
//!                            ...
//!                        2:  call 1f
//!                            int3                     # where the ret is predicted to go
//!                        1:  push GOT(kmalloc)(%rip)
//!                            ret $8
//! ```
//!
//! That is a retpoline which needs no register, so it suits every calling convention.

use elfmodel::code::{
    Flow, Insn, Kind, Label, Mark, Operand, Piece, PieceId, Placement, Program, Role, Target,
};
use elfmodel::elf::constants::{R_X86_64_PC32, STB_LOCAL, STT_FUNC, SectionFlags};
use elfmodel::elf::{Place, SectionId, Symbol, SymbolId};
use elfmodel::tables::orc::{Base, UnwindId};
use rustc_hash::FxHashMap;

use super::plan::Plan;
use super::{MOVING_GOT, PAGE};
use crate::asm::{Asm, RAX};

/// The size of a stub that `elfsplit.ko` may replace.
const STUB_SIZE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stub {
    Plt(Target),
    Thunk(u8),
    Paravirtual(Target),
}

pub(super) struct Linkage {
    got: SectionId,
    got_symbol: SymbolId,
    entries: FxHashMap<Target, i64>,
    stubs: FxHashMap<Stub, Label>,
    /// The PLT, the thunks and the paravirtual stubs, with their code so far.
    pieces: [(PieceId, Vec<Insn>); 3],
    /// The state at the entry of a function.
    unwind: UnwindId,
}

/// The start and the end of each array of stubs.
pub(super) struct Stubs {
    pub plt: (Label, Label),
    pub thunks: (Label, Label),
}

/// An operand for a 32-bit field that counts from the end of its instruction.
pub(super) fn relative(role: Role, field: u8, target: Target) -> [Operand; 1] {
    [Operand { role, field, kind: R_X86_64_PC32, target }]
}

/// `mov SOURCE(%rip), %REGISTER`
pub(super) fn load(asm: &mut Asm, register: u8, source: Target) {
    let bytes = [0x48 | (register >> 3) << 2, 0x8b, (register & 7) << 3 | 5, 0, 0, 0, 0];
    asm.emit(Flow::Next, &bytes, &relative(Role::Memory, 3, source));
}

/// Leaves a return address on the stack that only speculation goes to.
fn catch_speculation(asm: &mut Asm) {
    asm.emit(Flow::Next, &[0xe8, 1, 0, 0, 0], &[]);
    asm.halt();
    asm.adjust_unwind(8);
}

/// Jumps to the address in a GOT entry.
pub(super) fn jump_through(asm: &mut Asm, entry: Target) {
    catch_speculation(asm);
    asm.emit(Flow::Next, &[0xff, 0x35, 0, 0, 0, 0], &relative(Role::Memory, 2, entry));
    asm.adjust_unwind(8);
    asm.emit(Flow::Return, &[0xc2, 8, 0], &[]);
    asm.halt();
}

impl Linkage {
    pub fn new(program: &mut Program, plan: &Plan, text: SectionId) -> Self {
        let entries = plan.moving_pieces().flat_map(|piece| &program[piece].body);
        let mut states = entries.map(|insn| insn.unwind);
        let unwind = states
            .find(|&state| program.orc.base(state) == Base::Stack(8))
            .unwrap_or(UnwindId::INHERITED);
        let got = program.object.add_section(MOVING_GOT, SectionFlags(0), PAGE);
        let pieces = [(); 3].map(|()| {
            let piece = Piece::new(Kind::Function, text, 0, Placement::Aligned(STUB_SIZE as u32));
            (program.add_piece(piece), Vec::new())
        });
        let got_symbol = program.object.section_symbol(got);
        Self {
            got,
            got_symbol,
            entries: Default::default(),
            stubs: Default::default(),
            pieces,
            unwind,
        }
    }

    /// The entries of the GOT and of the PLT.
    pub fn counts(&self) -> (usize, usize) {
        (self.entries.len(), self.stubs.keys().filter(|stub| matches!(stub, Stub::Plt(_))).count())
    }

    /// The GOT entry that holds an address.
    pub fn entry(&mut self, program: &mut Program, address: Target) -> Target {
        let addend = *self.entries.entry(address).or_insert_with(|| {
            let offset = program.object[self.got].data.len();
            program.append_pointer(self.got, address);
            offset as i64
        });
        Target::Symbol { symbol: self.got_symbol, addend }
    }

    /// The stub that leads to a function outside.
    pub fn plt(&mut self, program: &mut Program, function: Target) -> Target {
        self.stub(program, Stub::Plt(function))
    }

    /// The stub that leads to the address in a register.
    pub fn thunk(&mut self, program: &mut Program, register: u8) -> Target {
        self.stub(program, Stub::Thunk(register))
    }

    /// The stub that leads to the function which a pointer at an address holds.
    pub fn paravirtual(&mut self, program: &mut Program, pointer: Target) -> Target {
        self.stub(program, Stub::Paravirtual(pointer))
    }

    fn stub(&mut self, program: &mut Program, stub: Stub) -> Target {
        if let Some(&label) = self.stubs.get(&stub) {
            return label.into();
        }
        let (array, code) = match stub {
            Stub::Plt(function) => {
                let entry = self.entry(program, function);
                let mut asm = Asm::new(program, self.pieces[0].0, self.unwind);
                jump_through(&mut asm, entry);
                (0, asm.finish())
            }
            Stub::Thunk(register) => {
                let mut asm = Asm::new(program, self.pieces[1].0, self.unwind);
                catch_speculation(&mut asm);
                // mov %REGISTER, (%rsp)
                asm.plain(&[0x48 | (register >> 3) << 2, 0x89, (register & 7) << 3 | 4, 0x24]);
                asm.emit(Flow::Return, &[0xc3], &[]);
                (11..STUB_SIZE).for_each(|_| asm.halt());
                (1, asm.finish())
            }
            Stub::Paravirtual(pointer) => {
                let entry = self.entry(program, pointer);
                let mut asm = Asm::new(program, self.pieces[2].0, self.unwind);
                catch_speculation(&mut asm);
                asm.push(RAX);
                load(&mut asm, RAX, entry);
                // mov (%rax), %rax; mov %rax, 8(%rsp)
                asm.plain(&[0x48, 0x8b, 0x00]);
                asm.plain(&[0x48, 0x89, 0x44, 0x24, 8]);
                asm.pop(RAX);
                asm.emit(Flow::Return, &[0xc3], &[]);
                asm.halt();
                (2, asm.finish())
            }
        };
        let label = code[0].label;
        self.pieces[array].1.extend(code);
        self.stubs.insert(stub, label);
        label.into()
    }

    /// Puts the stubs in their pieces.
    pub fn finish(self, program: &mut Program) -> Stubs {
        let names = ["__elfsplit_plt", "__elfsplit_thunks", "__elfsplit_paravirtual"];
        let mut names = names.into_iter();
        let [plt, thunks, _] = self.pieces.map(|(piece, mut code)| {
            if let Some(name) = names.next().filter(|_| !code.is_empty()) {
                let symbol =
                    Symbol::new(name, STB_LOCAL, STT_FUNC, Place::Section(program[piece].section));
                let symbol = program.object.add_symbol(symbol);
                program[piece].symbols.push((symbol, Mark::Body));
            }
            let end = program.new_insn(piece, Flow::End, &[], &[]);
            code.push(end);
            program[piece].body = code;
            (program[piece].entry(), end.label)
        });
        Stubs { plt, thunks }
    }
}
