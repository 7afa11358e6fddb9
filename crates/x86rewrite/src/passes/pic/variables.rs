//! Moves along the variables whose address never escapes.
//!
//! A relocation says where it points, not which variable it means: `table[i - 1]` points into the
//! variable before. So only scalars move, and only if no other reference could be to them.

use elfmodel::code::{Insn, Operand, PieceId, Program, Role, Target};
use elfmodel::elf::constants::{R_X86_64_PC32, SHF_WRITE, STT_OBJECT, STT_SECTION};
use elfmodel::elf::{Object, Place, SectionId, SymbolId};
use iced_x86::{Mnemonic, Register};
use rustc_hash::FxHashMap;

use super::PAGE;
use super::plan::Plan;
use crate::lift::decode_one;

pub(super) const SECTION: &str = ".moving.data";
const SOURCES: [&str; 3] = [".data", ".bss", ".data..read_mostly"];
/// How far before a variable a reference may point and still be taken to mean it.
const BIAS: i64 = 256;

/// By the section and the offset that each had.
#[derive(Default)]
pub(super) struct MovedVariables {
    by_place: FxHashMap<(SectionId, i64), SymbolId>,
    section: Option<SectionId>,
}

#[derive(Clone, Copy)]
struct Variable {
    section: SectionId,
    start: i64,
    end: i64,
    symbol: SymbolId,
    is_used: bool,
    stays: bool,
}

/// The variables of the sections that some may leave, by place.
struct Candidates {
    all: Vec<Variable>,
    sources: Sources,
}

/// By section: whether it is one of those.
pub(super) struct Sources(Vec<bool>);

/// An instruction's reference to a place in such a section.
pub(super) struct Use {
    piece: PieceId,
    place: (SectionId, i64),
    how: How,
}

impl Sources {
    pub fn new(object: &Object) -> Self {
        Self(object.sections.iter().map(|section| SOURCES.contains(&&*section.name)).collect())
    }

    fn has(&self, section: SectionId) -> bool {
        self.0[section.0 as usize]
    }

    /// Where an address leads, if that is in one of them.
    fn place_of(&self, object: &Object, target: Target) -> Option<(SectionId, i64)> {
        place_of(object, target).filter(|&(section, _)| self.has(section))
    }

    pub fn uses_in(&self, program: &Program, piece: PieceId) -> Vec<Use> {
        let mut uses = Vec::new();
        program.operands_in(piece).for_each(|(insn, operand)| {
            let place = self.place_of(&program.object, operand.target);
            uses.extend(place.map(|place| Use {
                piece,
                place,
                how: How::of(program, insn, operand),
            }));
        });
        uses
    }
}

#[derive(Clone, Copy)]
enum How {
    /// It may reach other places from there.
    Address { is_indexed: bool },
    /// It touches so many bytes, and perhaps has no other address.
    Access { size: i64, is_alone: bool },
}

impl How {
    fn of(program: &Program, insn: &Insn, operand: &Operand) -> Self {
        let decoded = decode_one(program.bytes(insn));
        // A bit's number in a register can reach any distance.
        let is_bit_string = matches!(
            decoded.mnemonic(),
            Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc
        ) && decoded.op1_register() != Register::None;
        if operand.role == Role::Memory && operand.kind == R_X86_64_PC32 && !is_bit_string {
            let is_alone = program.operands(insn).len() == 1;
            return Self::Access { size: decoded.memory_size().size() as i64, is_alone };
        }
        let is_indexed = !matches!(decoded.memory_base(), Register::None | Register::RIP)
            || decoded.memory_index() != Register::None;
        let is_own_field = operand.role == Role::Memory || decoded.mnemonic() == Mnemonic::Lea;
        Self::Address { is_indexed: is_indexed && is_own_field }
    }
}

fn place_of(object: &Object, target: Target) -> Option<(SectionId, i64)> {
    let Target::Symbol { symbol, addend } = target else { return None };
    let Place::Section(section) = object[symbol].place else { return None };
    Some((section, (object[symbol].value as i64).saturating_add(addend)))
}

impl Candidates {
    fn new(object: &Object) -> Self {
        let sources = Sources::new(object);
        let mut all: Vec<_> = (object.symbols().filter(|(_, symbol)| symbol.kind != STT_SECTION))
            .filter_map(|(id, symbol)| {
                let Place::Section(section) = symbol.place else { return None };
                let (start, end) =
                    (symbol.value as i64, symbol.value.saturating_add(symbol.size.max(1)) as i64);
                let stays = symbol.kind != STT_OBJECT || !matches!(symbol.size, 1 | 2 | 4 | 8);
                sources.has(section).then_some(Variable {
                    section,
                    start,
                    end,
                    symbol: id,
                    is_used: false,
                    stays,
                })
            })
            .collect();
        all.sort_unstable_by_key(|variable| (variable.section, variable.start));
        let mut furthest = 0;
        for next in 1..all.len() {
            if all[furthest].section == all[next].section && all[next].start < all[furthest].end {
                (all[furthest].stays, all[next].stays) = (true, true);
            }
            if all[furthest].section != all[next].section || all[next].end > all[furthest].end {
                furthest = next;
            }
        }
        Self { all, sources }
    }

    /// The index of the first variable that starts after a place.
    fn after(&self, place: (SectionId, i64)) -> usize {
        self.all.partition_point(|variable| (variable.section, variable.start) <= place)
    }

    fn holder(&mut self, place: (SectionId, i64)) -> Option<&mut Variable> {
        let index = self.after(place).checked_sub(1)?;
        Some(&mut self.all[index])
            .filter(|variable| variable.section == place.0 && place.1 < variable.end)
    }

    /// Notes an address, which may be that of the end of a variable or be biased towards one.
    fn note_address(&mut self, (section, offset): (SectionId, i64), is_indexed: bool) {
        let is_start =
            self.holder((section, offset)).is_some_and(|variable| variable.start == offset);
        let reach = if is_start && !is_indexed { 0 } else { BIAS };
        let end = self.after((section, offset.saturating_add(reach)));
        let near = |variable: &&mut Variable| variable.section == section && variable.end >= offset;
        self.all[..end]
            .iter_mut()
            .rev()
            .take_while(near)
            .for_each(|variable| variable.stays = true);
    }

    fn note_data(&mut self, program: &Program) {
        let object = &program.object;
        for id in object.section_ids().filter(|&id| object[id].is_loaded()) {
            for relocation in &object[id].relocations {
                if self.sources.has(id)
                    && let Some(variable) = self.holder((id, relocation.offset.into()))
                {
                    variable.stays = true;
                }
                let target =
                    Target::Symbol { symbol: relocation.symbol, addend: relocation.addend };
                if let Some(place) = self.sources.place_of(object, target) {
                    self.note_address(place, false);
                }
            }
        }
        let links = program
            .tables
            .iter()
            .flat_map(|table| &table.entries)
            .flat_map(|entry| entry.details.links());
        for link in links.flatten() {
            if let Some(place) = self.sources.place_of(object, link) {
                self.note_address(place, false);
            }
        }
    }

    fn note_code(&mut self, plan: &Plan) {
        for &Use { piece, place, how } in &plan.variable_uses {
            match how {
                How::Address { is_indexed } => self.note_address(place, is_indexed),
                How::Access { size, is_alone } => {
                    if let Some(variable) = self.holder(place) {
                        let covers =
                            variable.start == place.1 && size == variable.end - variable.start;
                        variable.is_used = true;
                        variable.stays |= !covers || !plan.moves(piece) || !is_alone;
                    }
                }
            }
        }
    }
}

pub(super) fn move_private(program: &mut Program, plan: &Plan) -> MovedVariables {
    let mut candidates = Candidates::new(&program.object);
    let mut moved = MovedVariables::default();
    if candidates.all.iter().all(|variable| variable.stays) {
        return moved;
    }
    candidates.note_data(program);
    candidates.note_code(plan);
    let object = &mut program.object;
    for variable in candidates.all.iter().filter(|variable| variable.is_used && !variable.stays) {
        let section =
            *moved.section.get_or_insert_with(|| object.add_section(SECTION, SHF_WRITE, PAGE));
        let (start, size) = (variable.start as usize, (variable.end - variable.start) as usize);
        let value = object[variable.section]
            .data
            .get(start..start + size)
            .map_or(vec![0; size], <[u8]>::to_vec);
        let data = object[section].data.to_mut();
        let offset = data.len().next_multiple_of(size);
        data.resize(offset, 0);
        data.extend(value);
        (object[variable.symbol].place, object[variable.symbol].value) =
            (Place::Section(section), offset as u64);
        moved.by_place.insert((variable.section, variable.start), variable.symbol);
    }
    moved
}

impl MovedVariables {
    pub fn count(&self) -> usize {
        self.by_place.len()
    }

    /// Where the variable at an address is now, if it has moved.
    pub fn new_place(&self, program: &Program, address: Target) -> Option<Target> {
        let place = self.section.and(place_of(&program.object, address))?;
        // A reference by the variable's own symbol has followed it.
        match Some(place.0) == self.section {
            true => Some(address),
            false => self.by_place.get(&place).map(|&symbol| symbol.into()),
        }
    }
}
