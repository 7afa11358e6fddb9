//! Jump tables: a hardened function gets a copy of each, which leads to hardened code.

use std::collections::HashMap;
use std::ops::Range;

use elfmodel::code::{Copies, PieceId, Program, Target};
use elfmodel::elf::Place;
use elfmodel::elf::constants::SectionFlags;

const SECTION: &str = ".rodata.hdn";
/// The table of the kernel's BPF interpreter, which its linker script makes read-only.
const COMPUTED_GOTOS: &str = ".data.rel.ro.c_jump_table";

/// One instruction that names a table.
struct Use {
    piece: PieceId,
    /// The index of the instruction that names the table.
    naming: usize,
    /// The table's entries among the program's pointers.
    pointers: Range<usize>,
}

/// The jump tables of a program.
pub struct JumpTables {
    uses: Vec<Use>,
    /// The entries of each jump's table.
    jumps: HashMap<(PieceId, usize), Range<usize>>,
    /// For each of the program's pointers, whether it is in a table.
    members: Vec<bool>,
}

impl JumpTables {
    /// No tables yet.
    pub fn new(program: &Program) -> Self {
        Self {
            uses: Vec::new(),
            jumps: HashMap::new(),
            members: vec![false; program.pointers.len()],
        }
    }

    /// Notes that the instruction at `naming` holds the address of these [`entries`].
    pub fn add_use(&mut self, piece: PieceId, naming: usize, pointers: Range<usize>) {
        self.members[pointers.clone()].fill(true);
        self.uses.push(Use { piece, naming, pointers });
    }

    /// Notes that the instruction at `index` jumps through these [`entries`].
    pub fn add_jump(&mut self, piece: PieceId, index: usize, pointers: Range<usize>) {
        self.jumps.insert((piece, index), pointers);
    }

    /// Whether the instruction at `index` jumps through a table.
    pub fn serves(&self, piece: PieceId, index: usize) -> bool {
        self.jumps.contains_key(&(piece, index))
    }

    /// Those of the program's pointers that the instruction at `index` may jump through.
    pub fn entries_of(&self, piece: PieceId, index: usize) -> Range<usize> {
        self.jumps.get(&(piece, index)).cloned().unwrap_or_default()
    }

    /// Whether one of the program's pointers is an entry of a table.
    pub fn holds(&self, pointer: usize) -> bool {
        self.members[pointer]
    }

    /// Copies the tables of copied code, and makes that code use the copies.
    pub fn copy(&self, program: &mut Program, copies: &Copies) {
        let mut sections = HashMap::new();
        // Adjacent tables of one function form one run, which is copied once.
        let (mut run, mut run_offset) = (0..0, 0);
        let mut uses: Vec<_> = self.uses.iter().collect();
        uses.sort_by_key(|table| table.pointers.start);
        let size = program.object.layout().pointer_size();
        for Use { piece, naming, pointers } in uses {
            let Some(copy) = copies.piece(*piece) else {
                continue;
            };
            let group = program.object.discardable_with(program[copy].section);
            let section = *sections.entry(group).or_insert_with(|| {
                let section = program.object.add_section(SECTION, SectionFlags(0), size as u64);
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
            let addend = (run_offset + (pointers.start - run.start) * size) as i64;
            program.fill_copies(&[*piece], copies);
            let insn = program[copy].body[*naming];
            let mut operands = program.operands_mut(&insn).iter_mut();
            let table =
                operands.find(|operand| !operand.role.is_edge()).expect("it names the table");
            table.target = Target::Symbol { symbol, addend };
        }
    }
}

/// The run of read-only pointers at `table` that lead into `function`.
pub fn entries(program: &Program, function: PieceId, table: Target) -> Option<Range<usize>> {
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
    let run = program.pointers[start..]
        .iter()
        .zip((offset..).step_by(program.object.layout().pointer_size()))
        .take_while(|&(pointer, offset)| {
            let is_inside = pointer
                .target
                .label()
                .is_some_and(|label| program.owner(program.piece_of(label)) == function);
            (pointer.section, pointer.offset) == (section, offset)
                && is_inside
                && program.entered_function(pointer.target).is_none()
        });
    let section = &program.object[section];
    let is_constant = !section.is_writable() || section.name == COMPUTED_GOTOS;
    Some(start..start + run.count()).filter(|run| !run.is_empty() && is_constant)
}
