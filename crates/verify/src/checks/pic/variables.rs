//! A variable that moves keeps its value, and nothing but moved code can mean it.

use std::collections::{BTreeMap, HashSet};

use crate::Violation;
use crate::elf::Place;
use crate::original::Program;
use crate::pairing::is_significant;
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;
use crate::walk::pic::Way;
use crate::x86::{Decoder, map};

const SOURCES: [&str; 3] = [".data", ".bss", ".data..read_mostly"];
/// How far before a variable an address may point and still mean it, as in `table[i - 1]`.
const BIAS: i64 = 256;
/// What an access counts as if capstone does not know its width.
const UNKNOWN_WIDTH: i64 = 512;

struct Variable {
    symbol: usize,
    size: i64,
    new: Place,
}

/// By their old places.
struct Variables(BTreeMap<Place, Variable>);

impl Variables {
    /// Whether one of them has a byte among the `length` at `start`.
    fn overlap(&self, start: Place, length: i64) -> bool {
        let before = self.0.range(..start.plus(length)).next_back();
        before.is_some_and(|(&place, it)| {
            place.section == start.section && start < place.plus(it.size)
        })
    }
}

pub fn check(
    subject: &Subject,
    pic: &PicDescriptor,
    decoder: &Decoder,
    layout: &Layout,
    report: &mut Report,
) {
    let Some(data) = pic.data else { return };
    let program = &subject.program;
    let variables = read(subject, data, report);
    let mut followed = HashSet::new();
    for it in layout.moves.indirections.iter().filter(|it| it.way == Way::Variable) {
        let variable = it.original.place().and_then(|old| variables.0.get(&old));
        match variable.filter(|variable| variable.new == it.through) {
            Some(variable) if width(program, decoder, it.insn) == Some(variable.size) => {
                _ = followed.insert(it.insn)
            }
            Some(_) => {}
            None => report.add(it.place, Violation::WrongTarget),
        }
    }

    let symbols =
        program.elf.symbols.iter().enumerate().filter(|&(index, it)| is_significant(index, it));
    let mut starts = HashSet::new();
    for (index, symbol) in symbols {
        let Some(place) = symbol.place() else { continue };
        starts.insert(place);
        if variables.0.get(&place).is_none_or(|it| it.symbol != index)
            && variables.overlap(place, symbol.size.max(1))
        {
            report.add_original(place, Violation::VariableEscapes);
        }
    }
    let reach = |to: Place| if starts.contains(&to) { 1 } else { BIAS };
    for (index, section) in
        program.elf.sections.iter().enumerate().filter(|(_, it)| it.is_loaded() && !it.is_code())
    {
        for reloc in &section.relocs {
            let field = Place::new(index, reloc.offset);
            let to = program.elf.target(reloc).place();
            if variables.overlap(field, reloc.kind.width() as i64)
                || to.is_some_and(|to| variables.overlap(to, reach(to)))
            {
                report.add_original(field, Violation::VariableEscapes);
            }
        }
    }
    let mut operands = Vec::new();
    for insn in (0..program.insns.len()).filter(|insn| !followed.contains(insn)) {
        program.read_operands(insn, &mut operands);
        for operand in &operands {
            let Some(to) =
                operand.target.place().filter(|&to| variables.overlap(to, UNKNOWN_WIDTH))
            else {
                continue;
            };
            let is_indexed = program.encoding_of(insn).is_some_and(|encoding| {
                encoding.memory().is_some_and(|it| {
                    let is_displacement = operand.at < encoding.tail_at + it.length;
                    is_displacement && (it.base.is_some() || it.index.is_some())
                })
            });
            let exact = operand.from_end.then(|| width(program, decoder, insn)).flatten();
            if variables.overlap(to, exact.unwrap_or(if is_indexed { BIAS } else { reach(to) })) {
                report.add_original(program.place_of(insn), Violation::VariableEscapes);
            }
        }
    }
}

/// How many bytes the instruction accesses, if its operand is no mere starting point.
fn width(program: &Program, decoder: &Decoder, insn: usize) -> Option<i64> {
    match program.encoding_of(insn)?.scalar() {
        // lea, and bt and its kin with the number of the bit in a register
        Some((map::PLAIN, 0x8d) | (map::X0F, 0xa3 | 0xab | 0xb3 | 0xbb)) => None,
        _ => Some(decoder.access_width(program.bytes_of(insn)).map_or(UNKNOWN_WIDTH, i64::from)),
    }
}

/// Finds the variables by their symbols, and compares the section with their old values.
fn read(subject: &Subject, data: usize, report: &mut Report) -> Variables {
    let (original, section) = (&subject.program.elf, &subject.output.sections[data]);
    let mut expected = vec![None; section.data.len()];
    let mut variables = BTreeMap::new();
    for (index, symbol) in original.symbols.iter().enumerate() {
        let Some(new) = subject.moved_symbol(index).filter(|new| new.section == data) else {
            continue;
        };
        let old =
            symbol.place().filter(|old| SOURCES.contains(&original.sections[old.section].name));
        let is_scalar = matches!(symbol.size, 1 | 2 | 4 | 8) && new.offset % symbol.size == 0;
        let bytes = (usize::try_from(new.offset).ok().filter(|_| is_scalar))
            .and_then(|at| expected.get_mut(at..)?.get_mut(..symbol.size as usize))
            .filter(|bytes| bytes.iter().all(Option::is_none));
        let Some((old, bytes)) = old.zip(bytes) else {
            report.add(new, Violation::BadSymbol(symbol.name.to_owned()));
            continue;
        };
        for (at, byte) in bytes.iter_mut().enumerate() {
            *byte = Some(original.bytes_from(old).get(at).copied().unwrap_or(0));
        }
        variables.insert(old, Variable { symbol: index, size: symbol.size, new });
    }
    let changed = expected.iter().zip(section.data).position(|(was, &is)| was.unwrap_or(0) != is);
    if let Some(offset) = changed.map(|at| at as i64).or(section.relocs.first().map(|it| it.offset))
    {
        report.add(Place::new(data, offset), Violation::DataChanged);
    }
    Variables(variables)
}
