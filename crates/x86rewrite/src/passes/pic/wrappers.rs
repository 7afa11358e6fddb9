//! Wrappers: the fixed addresses by which everything else enters moved functions.
//!
//! ```text
//! f:  call __fentry__          f:        call __fentry__
//!     ...                                mov HANDLE(%rip), %r10
//!                                        lea f.moved-4(%rip), %r11
//!                                        jmp __elfsplit_enter
//!
//!                              f.moved:  ...
//! ```
//!
//! A wrapper takes the function's names and its preamble, so that tracers find it as before.

use elfmodel::Result;
use elfmodel::code::{
    Anchor, Flow, Insn, Kind, Label, Mark, Piece, PieceId, Placement, Program, Role, Target, Traits,
};
use elfmodel::elf::constants::{SHF_EXECINSTR, STB_LOCAL, STT_FUNC, SectionFlags};
use elfmodel::elf::{Place, SectionId, Symbol};
use elfmodel::tables::orc::UnwindId;
use rustc_hash::FxHashMap;

use super::frames::Arguments;
use super::linkage::{jump_through, load, relative};
use super::plan::Plan;
use super::{Rerandomization, SUFFIX};
use crate::asm::{Asm, ENDBR64, R10};
use crate::passes::after_preamble;
use crate::runtime::{Import, Runtime};

const TEXT: &str = ".text.entries";
pub(super) const GOT: &str = ".got.entries";

pub(super) struct Wrappers {
    /// By the piece of a function.
    entries: Vec<Option<Label>>,
    /// For the padding and the preamble of a wrapped function, the same in its wrapper.
    anchors: FxHashMap<u32, Anchor>,
}

impl Wrappers {
    /// Also takes the preamble from every moved function, and leads the fixed part to the wrappers.
    pub fn add(
        program: &mut Program,
        plan: &Plan,
        rerandomize: Option<Rerandomization>,
        runtime: &mut Runtime,
    ) -> Result<Self> {
        let text = program.object.add_section(TEXT, SHF_EXECINSTR, 16);
        let got = program.object.add_section(GOT, SectionFlags(0), 8);
        if rerandomize.is_some() {
            program.object[got].data = vec![0; 8].into();
        }
        let (fixed, pointers) =
            (program.piece_ids().filter(|&id| !plan.moves(id)), program.pointers.len());
        let mut wrappers =
            Self { entries: vec![None; program.pieces.len()], anchors: Default::default() };
        for function in plan.moving_pieces() {
            let lead = std::mem::take(&mut program[function].lead);
            if plan.needs_wrapper(function) {
                let wrapper = wrappers.begin(program, function, &lead, text);
                let has_arguments = plan.frames.arguments(function) != Arguments::InRegisters;
                let enter = rerandomize
                    .map(|how| Import::Enter { stack: how.stacks, arguments: has_arguments });
                finish(program, function, wrapper, got, enter, runtime)?;
            }
            strip_preamble(program, function);
        }

        for piece in fixed {
            for index in 0..program[piece].body.len() {
                let insn = program[piece].body[index];
                for slot in 0..program.operands(&insn).len() {
                    let outside = wrappers.outside(program, program.operands(&insn)[slot].target);
                    program.operands_mut(&insn)[slot].target = outside;
                }
            }
        }
        for index in 0..pointers {
            program.pointers[index].target =
                wrappers.outside(program, program.pointers[index].target);
        }
        Ok(wrappers)
    }

    pub fn count(&self) -> usize {
        self.entries.iter().flatten().count()
    }

    /// An address as the fixed part and the kernel know it.
    pub fn outside(&self, program: &Program, target: Target) -> Target {
        let function = program.entered_function(target);
        function
            .and_then(|function| *self.entries.get(function.index())?)
            .map_or(target, Target::from)
    }

    /// Where a table entry about a function's padding or preamble goes, if anywhere.
    pub fn anchor(&self, anchor: Anchor) -> Option<Anchor> {
        self.anchors.get(&anchor.0).copied()
    }

    /// A piece with the function's padding, preamble and names.
    fn begin(
        &mut self,
        program: &mut Program,
        function: PieceId,
        lead: &[Insn],
        text: SectionId,
    ) -> PieceId {
        let wrapper =
            program.add_piece(Piece::new(Kind::Function, text, 0, Placement::Aligned(16)));
        // The words of a split function end in its alternate address.
        let padding =
            lead.rsplit(|insn| !program.operands(insn).is_empty()).next().unwrap_or_default();
        let preamble = program[function].body[..after_preamble(&program[function])].to_vec();
        let mut copy = |old: &Insn| {
            let (bytes, operands) = (program.bytes(old).to_vec(), program.operands(old).to_vec());
            let mut new = program.new_insn(wrapper, old.flow, &bytes, &operands);
            (new.unwind, new.traits) = (old.unwind, old.traits);
            self.anchors.insert(old.anchor.0, new.anchor);
            new
        };
        let (lead, body): (Vec<_>, _) =
            (padding.iter().map(&mut copy).collect(), preamble.iter().map(&mut copy).collect());

        let name = format!("{}{SUFFIX}", program.name(function));
        let (inner, mut names): (Vec<_>, Vec<_>) = std::mem::take(&mut program[function].symbols)
            .into_iter()
            .partition(|(_, mark)| matches!(mark, Mark::Inner(..)));
        for (symbol, mark) in &mut names {
            program.object[*symbol].place = Place::Section(text);
            if let (Mark::Padding(label), Some(first)) = (mark, lead.first()) {
                *label = first.label;
            }
        }
        let moved =
            Symbol::new(name, STB_LOCAL, STT_FUNC, Place::Section(program[function].section));
        let moved = program.object.add_symbol(moved);
        program[function].symbols = [(moved, Mark::Body)].into_iter().chain(inner).collect();
        (program[wrapper].lead, program[wrapper].body, program[wrapper].symbols) =
            (lead, body, names);
        let mut asm = Asm::new(program, wrapper, UnwindId::INHERITED);
        asm.here();
        let start = asm.finish();
        program[wrapper].body.extend(start);
        self.entries[function.index()] = Some(program[wrapper].entry());
        wrapper
    }
}

/// Adds the way from a wrapper to its function: through `enter` if there is one.
fn finish(
    program: &mut Program,
    function: PieceId,
    wrapper: PieceId,
    got: SectionId,
    enter: Option<Import>,
    runtime: &mut Runtime,
) -> Result<()> {
    let unwind = program[function].body[after_preamble(&program[function])].unwind;
    let entry = Target::Symbol {
        symbol: program.object.section_symbol(got),
        addend: program.object[got].data.len() as i64,
    };
    let code = if let Some(enter) = enter {
        let enter = runtime.import(&mut program.object, enter)?;
        let mut landing = program.new_insn(function, Flow::Next, &ENDBR64, &[]);
        landing.unwind = unwind;
        program[function].lead.push(landing);
        let handle = program.object.section_symbol(got);
        let mut asm = Asm::new(program, wrapper, unwind);
        load(&mut asm, R10, handle.into());
        // lea LANDING(%rip), %r11
        asm.emit(
            Flow::Next,
            &[0x4c, 0x8d, 0x1d, 0, 0, 0, 0],
            &relative(Role::Address, 3, landing.label.into()),
        );
        asm.emit(Flow::Jump, &[0xe9, 0, 0, 0, 0], &relative(Role::Branch, 1, enter.into()));
        asm.halt();
        asm.finish()
    } else {
        program.append_pointer(got, program[function].entry().into());
        let mut asm = Asm::new(program, wrapper, unwind);
        jump_through(&mut asm, entry);
        asm.finish()
    };
    let end = program.new_insn(wrapper, Flow::End, &[], &[]);
    program[wrapper].body.extend(code.into_iter().chain([end]));
    Ok(())
}

/// Leaves the preamble's instructions empty, so that they keep their labels and their traits.
fn strip_preamble(program: &mut Program, id: PieceId) {
    let length = if program[id].kind == Kind::Function { after_preamble(&program[id]) } else { 0 };
    for index in 0..length {
        let mut insn = program[id].body[index];
        program.recode(&mut insn, &[], &[]);
        (insn.flow, insn.unwind) = (Flow::Nop, UnwindId::INHERITED);
        debug_assert!(insn.is(Traits::LANDING | Traits::TRACE));
        program[id].body[index] = insn;
    }
    let symbols = std::mem::take(&mut program[id].symbols);
    let is_placed = |label| program[id].body.iter().any(|insn| insn.label == label);
    let (kept, lost): (_, Vec<_>) = symbols.into_iter().partition(|&(_, mark)| match mark {
        Mark::Body => true,
        Mark::Padding(_) => false,
        Mark::Inner(label, _) => is_placed(label),
    });
    program[id].symbols = kept;
    lost.into_iter().for_each(|(symbol, _)| program.object[symbol].place = Place::Dropped);
}
