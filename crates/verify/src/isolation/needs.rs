//! What each instruction and each family of the original needs in order to be isolated.

use super::is_own_data;
use crate::elf::Target;
use crate::original::{Operand, PieceKind, Program};
use crate::tables::Table;
use crate::x86::{self, Decoder, Flow, Store, Uses, Via, Write};

/// How far below the stack pointer a store still counts as within the frame.
const BELOW_STACK: i64 = 128;
const RETURN_ADDRESS_BYTES: i64 = 8;
/// A store of this size could hit a guarded function pointer.
const POINTER_BYTES: i64 = 8;
/// `call *…(%rip)`
const CALL_THROUGH_VARIABLE: &[u8] = &[0xff, 0x15];

/// What one instruction needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Nothing,
    /// A call that the kernel does not take for the tracer's. Its caller's return address is at risk.
    Call,
    ProvenStore,
    CheckedStore,
    IndirectCall,
    IndirectJump,
    /// A return, or a direct jump out of the family or to its entry.
    Exit,
    /// It may store, and no check describes where.
    UnusualStore,
}

/// What a family needs.
#[derive(Clone, Copy, Default)]
pub struct Family {
    pub uses_shadow_stack: bool,
    pub names_r11: bool,
    /// Whether its function begins with `call __fentry__`, and so is compiled code.
    pub is_traced: bool,
}

/// The needs of all code.
pub struct Needs {
    /// For each instruction.
    pub duties: Vec<Duty>,
    /// For each piece that is the head of a family.
    pub families: Vec<Family>,
}

impl Needs {
    pub fn of(program: &Program, decoder: &Decoder) -> Needs {
        let made_direct = calls_made_direct(program);
        let duty = |insn| match made_direct.binary_search(&insn) {
            Ok(_) => Duty::Call,
            Err(_) => duty_of(program, insn),
        };
        let duties: Vec<_> = (0..program.insns.len()).map(duty).collect();
        let mut families = vec![Family::default(); program.pieces.len()];
        for piece in &program.pieces {
            let family = &mut families[piece.family];
            family.is_traced |= piece.kind == PieceKind::Function && program.is_traced(piece);
            family.uses_shadow_stack |= (duties[piece.insns.clone()].iter())
                .any(|duty| !matches!(duty, Duty::Nothing | Duty::ProvenStore | Duty::Exit));
            family.names_r11 =
                family.names_r11 || piece.insns.clone().any(|it| names_r11(program, decoder, it));
        }
        Needs { duties, families }
    }
}

/// The paravirtual calls through an import, in order. The loader always replaces them.
fn calls_made_direct(program: &Program) -> Vec<usize> {
    let alternatives = program.tables.of(Table::Alternatives).iter();
    let entries = alternatives.filter(|entry| entry.is_direct_call());
    let mut calls: Vec<_> = (entries.chain(program.tables.of(Table::Paravirt)))
        .filter_map(|entry| program.insn_at(entry.site))
        .filter(|&insn| program.bytes_of(insn).starts_with(CALL_THROUGH_VARIABLE))
        .filter(|&insn| matches!(program.target_of(insn), Some(Target::Import(..))))
        .collect();
    calls.sort_unstable();
    calls
}

fn duty_of(program: &Program, insn: usize) -> Duty {
    let decoded = &program.insns[insn].decoded;
    match decoded.flow {
        Flow::Trap | Flow::Data => Duty::Nothing,
        Flow::Return => Duty::Exit,
        Flow::Call if decoded.via.is_some() => Duty::IndirectCall,
        Flow::Call if program.target_of(insn) == Some(Target::Import("__fentry__", 0)) => {
            Duty::Nothing
        }
        Flow::Call => Duty::Call,
        Flow::Jump | Flow::Branch if decoded.via.is_some() => Duty::IndirectJump,
        Flow::Jump | Flow::Branch => match program.target_of(insn).and_then(Target::place) {
            Some(target) if program.stays_inside(insn, target) => Duty::Nothing,
            _ => Duty::Exit,
        },
        Flow::Next => match program.encoding_of(insn).map_or(Write::Unusual, Write::of) {
            Write::Nothing => Duty::Nothing,
            Write::Store(store) => duty_of_store(program, insn, &store),
            Write::Unusual => Duty::UnusualStore,
        },
    }
}

fn duty_of_store(program: &Program, insn: usize, store: &Store) -> Duty {
    let (address, size) = (store.address, i64::from(store.size));
    let is_simple = address.index.is_none()
        && !(store.through_gs || store.repeats)
        && store.bit_register.is_none();
    let is_proven = match (address.base, program.displacement_of(insn)) {
        // No `lea` can shift a relocated displacement by the check's own pushes.
        (Some(x86::RSP), Some(_)) => return Duty::UnusualStore,
        (Some(x86::RSP), None) => {
            let state = program.orc.state_at(program.place_of(insn));
            let is_known = state.base() == Some(x86::RSP) && !program.is_replaceable(insn);
            let frame = if is_known { i64::from(state.depth()) - RETURN_ADDRESS_BYTES } else { 0 };
            (-BELOW_STACK..=frame.max(0) - size).contains(&address.displacement)
        }
        (None, Some(Operand { target: Target::Defined(place, _), kind, from_end, .. })) => {
            let section = &program.elf.sections[place.section];
            // Linux 6.1 copies a replacement without adjusting its distances.
            let is_fixed = kind.is_relative() == from_end && !program.is_replaceable(insn);
            let room = 0..=(section.size as i64).saturating_sub(size);
            is_fixed && size < POINTER_BYTES && is_own_data(section) && room.contains(&place.offset)
        }
        _ => false,
    };
    if is_simple && is_proven { Duty::ProvenStore } else { Duty::CheckedStore }
}

fn names_r11(program: &Program, decoder: &Decoder, insn: usize) -> bool {
    const R11: u16 = 1 << x86::R11;
    let decoded = &program.insns[insn].decoded;
    decoded.via == Some(Via::Register(x86::R11))
        || decoded.flow != Flow::Data
            && program.encoding_of(insn).is_some_and(|it| x86::may_name(it) & R11 != 0)
            && Uses::of(decoder, program.bytes_of(insn)).touched() & R11 != 0
}
