//! Finds the jumps that go through a jump table, and so need no function pointer check.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Program, Spot};
use crate::elf::Place;
use crate::x86::{Decoder, Flow, Via, map};

/// How many instructions may stand between the load of a register and its use.
const LOOK_BACK: usize = 32;
const MOV: (u8, u8) = (map::PLAIN, 0x8b);
const LEA: (u8, u8) = (map::PLAIN, 0x8d);

/// The jump tables of the original.
#[derive(Default)]
pub struct JumpTables {
    /// The instructions that jump through a table.
    pub jumps: HashSet<usize>,
    /// The instructions that hold a table's address, each with that address.
    pub loads: HashMap<usize, Place>,
    /// The place of each table, with the place that each of its entries leads to.
    pub targets: BTreeMap<Place, Vec<Place>>,
    /// The place of each entry, with the function that it belongs to.
    pub slots: HashMap<Place, usize>,
}

impl JumpTables {
    pub(super) fn find(program: &Program, decoder: &Decoder) -> JumpTables {
        let mut tables = JumpTables::default();
        let mut owners = BTreeMap::new();
        for (jump, insn) in program.insns.iter().enumerate() {
            if insn.decoded.flow == Flow::Jump
                && let Some(load) = table_load(program, decoder, jump)
                && let Some(table) = program.target_of(load).and_then(|target| target.place())
                && is_table(program, table, program.piece_of(jump).family)
            {
                tables.jumps.insert(jump);
                tables.loads.insert(load, table);
                owners.insert(table, program.piece_of(jump).family);
            }
        }
        for (&table, &family) in &owners {
            let slots = (0..).map(|index| table.plus(8 * index));
            let targets: Vec<_> = slots
                .take_while(|slot| *slot == table || !owners.contains_key(slot))
                .map_while(|slot| entry_into(program, slot, family))
                .collect();
            let slots = (0..targets.len() as i64).map(|index| (table.plus(8 * index), family));
            tables.slots.extend(slots);
            tables.targets.insert(table, targets);
        }
        tables
    }
}

fn is_table(program: &Program, table: Place, family: usize) -> bool {
    let section = &program.elf.sections[table.section];
    !section.is_writable() && !section.is_code() && entry_into(program, table, family).is_some()
}

/// The target of the pointer at `slot`, if it is inside the function and not its entry.
fn entry_into(program: &Program, slot: Place, family: usize) -> Option<Place> {
    let target = program.elf.pointer_at(slot)?.place()?;
    let spot = program.spot_from(target, Some(family))?;
    let inside = match spot {
        Spot::In(insn, _) => !program.is_entry(insn),
        Spot::After(_, distance) => distance == 0,
    };
    (inside && program.pieces[program.piece_at(spot)].family == family).then_some(target)
}

/// The instruction that holds the address of the array from which `jump` takes its target.
fn table_load(program: &Program, decoder: &Decoder, jump: usize) -> Option<usize> {
    let read = match program.insns[jump].decoded.via? {
        Via::Memory => jump,
        Via::Register(register) => writer(program, decoder, jump, register, MOV)?,
        Via::FarPointer => return None,
    };
    let memory = program.encoding_of(read)?.memory()?;
    match (memory.base, memory.index?.1) {
        (None, 8) => Some(read),
        (Some(base), 8) if read != jump && memory.displacement == 0 => {
            writer(program, decoder, read, base, LEA)
                .filter(|&lea| program.encoding_of(lea).is_some_and(|lea| lea.is_rip_relative()))
        }
        _ => None,
    }
}

/// The instruction that gives `register` its value on every path to `user`, if it has `opcode`.
fn writer(
    program: &Program,
    decoder: &Decoder,
    user: usize,
    register: u8,
    opcode: (u8, u8),
) -> Option<usize> {
    let found = (program.piece_of(user).insns.start..user)
        .rev()
        .take(LOOK_BACK)
        .take_while(|&insn| {
            !program.marks[insn + 1].target
                && !program.marks[insn].patched
                && matches!(program.insns[insn].decoded.flow, Flow::Next | Flow::Branch)
        })
        .find(|&insn| decoder.may_write(program.bytes_of(insn), register))?;
    let encoding = program.encoding_of(found)?;
    (encoding.scalar() == Some(opcode) && encoding.is_64_bit() && encoding.reg() == Some(register))
        .then_some(found)
}
