//! Jump tables: a hardened function gets a copy of each, which leads to hardened code.

use std::collections::HashMap;
use std::ops::Range;

use elfmodel::code::{Copies, Flow, PieceId, Program, Target, Traits};
use elfmodel::elf::Place;
use elfmodel::elf::constants::SectionFlags;
use iced_x86::{Code, Instruction, OpKind, Register};

use crate::lift::decode_one;

const SECTION: &str = ".rodata.hdn";
/// The table of the kernel's BPF interpreter, which its linker script makes read-only.
const COMPUTED_GOTOS: &str = ".data.rel.ro.c_jump_table";

/// One jump through a table.
struct Use {
    piece: PieceId,
    /// The index of the instruction that names the table.
    naming: usize,
    /// The table's entries among the program's pointers.
    pointers: Range<usize>,
}

/// The jump tables of a program.
pub(crate) struct JumpTables {
    /// By the start of their tables.
    uses: Vec<Use>,
    /// The entries of each jump's table.
    jumps: HashMap<(PieceId, usize), Range<usize>>,
    /// For each of the program's pointers, whether it is in a table.
    members: Vec<bool>,
}

impl JumpTables {
    pub(crate) fn find(program: &Program) -> Self {
        let mut found = Self {
            uses: Vec::new(),
            jumps: HashMap::new(),
            members: vec![false; program.pointers.len()],
        };
        for piece in program.piece_ids() {
            for (jump, _) in program[piece]
                .body
                .iter()
                .enumerate()
                .filter(|(_, insn)| insn.flow == Flow::IndirectJump)
            {
                let Some(naming) = naming_index(program, piece, jump) else {
                    continue;
                };
                let first_operand = program.operands(&program[piece].body[naming]).first();
                if let Some(pointers) = first_operand
                    .and_then(|operand| entries(program, program.owner(piece), operand.target))
                {
                    found.members[pointers.clone()].fill(true);
                    found.jumps.insert((piece, jump), pointers.clone());
                    found.uses.push(Use { piece, naming, pointers });
                }
            }
        }
        found.uses.sort_by_key(|table| table.pointers.start);
        found
    }

    /// Whether the instruction at `index` jumps through a table.
    pub(crate) fn serves(&self, piece: PieceId, index: usize) -> bool {
        self.jumps.contains_key(&(piece, index))
    }

    /// Those of the program's pointers that the instruction at `index` may jump through.
    pub(crate) fn entries_of(&self, piece: PieceId, index: usize) -> Range<usize> {
        self.jumps.get(&(piece, index)).cloned().unwrap_or_default()
    }

    /// Whether one of the program's pointers is an entry of a table.
    pub(crate) fn holds(&self, pointer: usize) -> bool {
        self.members[pointer]
    }

    /// Copies the tables of copied code, and makes that code use the copies.
    pub(crate) fn copy(&self, program: &mut Program, copies: &Copies) {
        let mut sections = HashMap::new();
        // Adjacent tables of one function form one run, which is copied once.
        let (mut run, mut run_offset) = (0..0, 0);
        for Use { piece, naming, pointers } in &self.uses {
            let Some(copy) = copies.piece(*piece) else {
                continue;
            };
            let group = program.object.discardable_with(program[copy].section);
            let section = *sections.entry(group).or_insert_with(|| {
                let section = program.object.add_section(SECTION, SectionFlags(0), 8);
                program.object.join_group(section, group);
                section
            });
            if !run.contains(&pointers.start) {
                (run, run_offset) = (pointers.clone(), program.object[section].data.len());
                for pointer in run.clone() {
                    program
                        .append_pointer(section, copies.target(program.pointers[pointer].target));
                }
            }
            let symbol = program.object.section_symbol(section);
            let addend = (run_offset + (pointers.start - run.start) * 8) as i64;
            let insn = program[copy].body[*naming];
            program.operands_mut(&insn)[0].target = Target::Symbol { symbol, addend };
        }
    }
}

/// The index of the instruction that names the table, if the jump at `jump` has one of the shapes.
fn naming_index(program: &Program, piece: PieceId, jump: usize) -> Option<usize> {
    let body = &program[piece].body;
    let decode = |index: usize| decode_one(program.bytes(&body[index]));
    let is_indexed = |insn: &Instruction| {
        insn.memory_index() != Register::None && insn.memory_index_scale() == 8
    };
    // The previous instruction, if no other path leads to this one.
    let previous = |index: usize| index.checked_sub(1).filter(|_| !body[index].is(Traits::TARGET));

    let load_index = if body[jump].register.is_some() { previous(jump)? } else { jump };
    let load = decode(load_index);
    let loads_target = body[jump].register.is_none_or(|register| {
        load.code() == Code::Mov_r64_rm64
            && load.op1_kind() == OpKind::Memory
            && load.op0_register().number() == register.into()
    });
    if !loads_target || !is_indexed(&load) {
        return None;
    }
    if load.memory_base() == Register::None {
        return Some(load_index);
    }
    let lea_index = previous(load_index).filter(|_| load_index != jump)?;
    let lea = decode(lea_index);
    let gives_base = lea.code() == Code::Lea_r64_m
        && lea.is_ip_rel_memory_operand()
        && lea.op0_register() == load.memory_base();
    (gives_base && load.memory_displacement64() == 0).then_some(lea_index)
}

/// The run of read-only pointers at `table` that lead into `function`.
fn entries(program: &Program, function: PieceId, table: Target) -> Option<Range<usize>> {
    let Target::Symbol { symbol, addend } = table else {
        return None;
    };
    let Place::Section(section) = program.object[symbol].place else {
        return None;
    };
    let offset = u32::try_from((program.object[symbol].value as i64).checked_add(addend)?).ok()?;
    let start = program
        .pointers
        .binary_search_by_key(&(section, offset), |pointer| (pointer.section, pointer.offset))
        .ok()?;
    let run = program.pointers[start..].iter().zip((offset..).step_by(8)).take_while(
        |&(pointer, offset)| {
            let is_inside = pointer
                .target
                .label()
                .is_some_and(|label| program.owner(program.piece_of(label)) == function);
            (pointer.section, pointer.offset) == (section, offset)
                && is_inside
                && program.entered_function(pointer.target).is_none()
        },
    );
    let section = &program.object[section];
    let is_constant = !section.is_writable() || section.name == COMPUTED_GOTOS;
    Some(start..start + run.count()).filter(|run| !run.is_empty() && is_constant)
}
