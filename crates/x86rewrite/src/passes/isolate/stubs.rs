//! Stubs: the ways into the module's functions and out to its imports, each with its contract.
//!
//! ```text
//! f.entry:  endbr64                      g.import:  endbr64
//!           mov $CONTRACT, %r11                     push $CONTRACT
//!           jmp __elfsplit_entry                    call __elfsplit_before
//!           endbr64                                 lea 8(%rsp), %rsp
//!           jmp f                                   jmp g
//! ```
//!
//! The routine on the left calls the second half. An import with anything to do after its call has
//! that form too. The one on the right keeps every register, for imports that are not C functions.
//! Most imports have a [compiled](super::compiled) stub instead.

use std::collections::HashMap;

use elfmodel::Result;
use elfmodel::code::{
    Flow, Kind, Label, Mark, Operand, Piece, PieceId, Placement, Program, Role, Target,
};
use elfmodel::elf::constants::{R_X86_64_32S, SHF_EXECINSTR, STB_LOCAL, STT_FUNC};
use elfmodel::elf::{Place, SectionId, Symbol, SymbolId};
use elfmodel::tables::orc::{Base, UnwindId};

use super::Compiled;
use super::survey::{Survey, is_import_call, is_kernel_note};
use crate::asm::{Asm, ENDBR64};
use crate::runtime::{Import, Runtime};

const SECTION: &str = ".text.isolate";
/// Call depth tracking writes into the padding before whatever is called.
const PADDING: [u8; 16] = [0x90; 16];

/// What a stub leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    /// A function, for all who have its address.
    Entry(PieceId),
    /// A function, for its callers in the module and for its entry.
    Inside(PieceId),
    /// An import, with nothing to do when it returns.
    Before(SymbolId),
    /// Any other import.
    Around(SymbolId),
}

/// A stub to add.
#[derive(Clone, Debug)]
pub struct Stub<'c> {
    /// What it leads to.
    pub way: Way,
    /// Its contract in the module's descriptor.
    pub contract: Target,
    /// For an import: the contract itself, if it is to run as machine code.
    pub compiled: Option<Compiled<'c>>,
}

pub(super) fn add(
    program: &mut Program,
    survey: &Survey,
    stubs: &[Stub],
    runtime: &mut Runtime,
) -> Result<Vec<Label>> {
    let originals = program.piece_ids();
    let text = program.object.add_section(SECTION, SHF_EXECINSTR, 16);
    let starts =
        program.pieces.iter().filter(|it| it.kind == Kind::Function).map(|it| it.body[0].unwind);
    let unwind = { starts }.find(|&it| program.orc.base(it) == Base::Stack(8));
    let unwind = unwind.unwrap_or(UnwindId::INHERITED);
    let pieces: Vec<_> = stubs.iter().map(|stub| begin(program, stub, text, unwind)).collect();
    let labels: Vec<_> = pieces.iter().map(|&piece| program[piece].entry()).collect();
    let ways = Ways(stubs.iter().map(|stub| stub.way).zip(labels.iter().copied()).collect());
    for (stub, &piece) in stubs.iter().zip(&pieces) {
        if let (Some(compiled), Way::Before(import) | Way::Around(import)) =
            (&stub.compiled, stub.way)
        {
            let mut asm = Asm::new(program, piece, unwind);
            compiled.emit(&mut asm, import, runtime)?;
            end(asm, piece);
            continue;
        }
        let (routine, target) = match stub.way {
            Way::Entry(function) => {
                (Import::Entry, ways.branch(program, program[function].entry().into()))
            }
            Way::Inside(function) => (Import::Entry, program[function].entry().into()),
            Way::Before(import) => (Import::Before, import.into()),
            Way::Around(import) => (Import::Around, import.into()),
        };
        let routine = runtime.import(&mut program.object, routine)?;
        finish(Asm::new(program, piece, unwind), piece, stub, routine, target);
    }

    for piece in originals {
        let is_isolated = !survey.left_alone.contains_key(&program.owner(piece));
        for index in 0..program[piece].body.len() {
            let insn = program[piece].body[index];
            for slot in 0..program.operands(&insn).len() {
                let Operand { role, target, .. } = program.operands(&insn)[slot];
                program.operands_mut(&insn)[slot].target = match role {
                    Role::Address => ways.address(program, target),
                    _ if is_isolated && is_import_call(&insn, role) => ways.branch(program, target),
                    _ => target,
                };
            }
        }
    }
    for index in 0..program.pointers.len() {
        let pointer = program.pointers[index];
        if !is_kernel_note(&program.object[pointer.section].name) {
            program.pointers[index].target = ways.address(program, pointer.target);
        }
    }
    Ok(labels)
}

struct Ways(HashMap<Way, Label>);

impl Ways {
    fn address(&self, program: &Program, target: Target) -> Target {
        let stub = program.entered_function(target).and_then(|it| self.0.get(&Way::Entry(it)));
        stub.map_or(target, |&label| label.into())
    }

    fn branch(&self, program: &Program, target: Target) -> Target {
        let stub = match target {
            Target::Symbol { symbol, addend: 0 } => {
                self.0.get(&Way::Before(symbol)).or(self.0.get(&Way::Around(symbol)))
            }
            _ => program.entered_function(target).and_then(|it| self.0.get(&Way::Inside(it))),
        };
        stub.map_or(target, |&label| label.into())
    }
}

/// A piece with a name, padding and a first instruction.
fn begin(program: &mut Program, stub: &Stub, text: SectionId, unwind: UnwindId) -> PieceId {
    let name = match stub.way {
        Way::Entry(function) => format!("{}.entry", program.name(function)),
        Way::Inside(function) => format!("{}.inside", program.name(function)),
        Way::Before(import) | Way::Around(import) => {
            format!("{}.import", program.object[import].name)
        }
    };
    let symbol =
        program.object.add_symbol(Symbol::new(name, STB_LOCAL, STT_FUNC, Place::Section(text)));
    let piece = program.add_piece(Piece::new(Kind::Function, text, 0, Placement::Aligned(16)));
    let mut asm = Asm::new(program, piece, unwind);
    asm.emit(Flow::Raw, &PADDING, &[]);
    // Nothing has the address of a compiled stub. The mark only bears the stub's label.
    asm.plain(if stub.compiled.is_some() { &[] } else { &ENDBR64 });
    let mut lead = asm.finish();
    program[piece].body = lead.split_off(1);
    (program[piece].lead, program[piece].symbols) = (lead, vec![(symbol, Mark::Body)]);
    piece
}

fn finish(mut asm: Asm, piece: PieceId, stub: &Stub, routine: SymbolId, target: Target) {
    let contract =
        |field| [Operand { role: Role::Address, field, kind: R_X86_64_32S, target: stub.contract }];
    if matches!(stub.way, Way::Before(_)) {
        asm.push_address(stub.contract);
        asm.call(routine);
        asm.drop_words(1);
    } else {
        // mov $CONTRACT, %r11
        asm.emit(Flow::Next, &[0x49, 0xc7, 0xc3, 0, 0, 0, 0], &contract(3));
        asm.far_jump(routine);
        asm.plain(&ENDBR64);
    }
    asm.far_jump(target);
    end(asm, piece);
}

fn end(mut asm: Asm, piece: PieceId) {
    let end = asm.program.new_insn(piece, Flow::End, &[], &[]);
    let code = asm.take();
    asm.program[piece].body.extend(code.into_iter().chain([end]));
}
