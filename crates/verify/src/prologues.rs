//! The form that `elfsplit prologues` writes: the original had both copies, and gains only the words.

use std::collections::{HashMap, HashSet};

use crate::descriptor::{self, Descriptor, HARDENED_TEXT};
use crate::elf::{Elf, Place, Symbol, Target};
use crate::original::{PieceKind, Program, Role};
use crate::pairing::Pairing;
use crate::report::Report;
use crate::walk::Reference;
use crate::{Hardenings, Violation};

const SUFFIX: &str = "__hdn";
/// The kernel's largest padding, and a word.
const FARTHEST_WORD: i64 = 64 + 8;

/// The pairs of the original, by the indices of its pieces.
pub struct Prologues {
    pub label: [u8; 8],
    pub copies: Vec<usize>,
    /// The copy of each base.
    pub bases: HashMap<usize, usize>,
    /// The output's, if the original came from `split`.
    pub descriptor: Option<Descriptor>,
}

impl Prologues {
    /// Whether the output claims to be of this form.
    pub fn are_claimed(original: &Elf, output: &Elf) -> bool {
        let has_words = |elf: &Elf| elf.symbols.iter().any(|symbol| has_own_address(elf, symbol));
        match original.find(descriptor::SECTION) {
            Some(_) => descriptor::unfinished_hardenings(original).is_some(),
            None => {
                output.find(descriptor::SECTION).is_none()
                    && original.symbols.iter().any(|symbol| symbol.name.ends_with(SUFFIX))
                    && has_words(output)
                    && !has_words(original)
            }
        }
    }

    /// The output's words say which base has which copy. Names and gates must agree.
    pub fn read(program: &Program, output: &Elf, pairing: &Pairing, report: &mut Report) -> Self {
        let functions = || {
            (0..program.pieces.len()).filter(|&it| program.pieces[it].kind == PieceKind::Function)
        };
        let names = |piece: usize| {
            program.pieces[piece].symbols.iter().map(|&it| program.elf.symbols[it].name)
        };
        let stems = |piece| names(piece).filter_map(|name| name.strip_suffix(SUFFIX));
        // Where a function starts with its padding, and where it is entered.
        let moved = |index: usize| {
            let piece = &program.pieces[index];
            let entry = output.symbols[pairing.symbols[*piece.symbols.first()?]?].place()?;
            Some((entry.plus(piece.start.offset - piece.entry.offset), entry))
        };
        let known: HashSet<_> = functions().flat_map(names).collect();
        let is_copy = |&piece: &usize| {
            is_hardened(program, piece) || stems(piece).any(|stem| known.contains(stem))
        };
        let copies: Vec<_> = functions().filter(is_copy).collect();
        let by_entry: HashMap<_, _> =
            copies.iter().filter_map(|&it| Some((moved(it)?.1, it))).collect();
        let gated = gated(program);

        let (mut bases, mut claimed) = (HashMap::new(), HashSet::new());
        for base in functions().filter(|piece| copies.binary_search(piece).is_err()) {
            let word =
                moved(base).and_then(|(start, _)| output.pointer_at(start.plus(-8))?.place());
            if let Some(&copy) = word.and_then(|entry| by_entry.get(&entry))
                && stems(copy).any(|stem| names(base).any(|name| name == stem))
                && gated.get(&copy).is_none_or(|&piece| piece == base)
                && claimed.insert(copy)
            {
                bases.insert(base, copy);
            }
        }
        for copy in copies.iter().filter(|copy| !claimed.contains(copy)) {
            // A weak function that the linker has overridden has lost its name.
            if gated.get(copy).is_none_or(|&base| program.pieces[base].kind != PieceKind::Gap) {
                report.add_original(program.pieces[*copy].entry, Violation::BadAlternateAddress);
            }
        }

        let descriptor = descriptor::unfinished_hardenings(&program.elf)
            .and_then(|promised| read_descriptor(output, promised, report));
        let first = copies
            .first()
            .and_then(|&copy| output.bytes_from(moved(copy)?.0.plus(-16)).first_chunk());
        let label = descriptor.as_ref().map(|it| it.label).or(first.copied()).unwrap_or_default();
        Prologues { label, copies, bases, descriptor }
    }

    /// The copy that a hardened branch to the function of another object must now lead to.
    pub fn bound_copy(&self, program: &Program, reference: &Reference) -> Option<Place> {
        let Target::Defined(place, None) = reference.original else { return None };
        let is_free = self.descriptor.is_some()
            && reference.role == Role::Branch
            && !program.marks[reference.insn].patched
            && is_hardened(program, program.insns[reference.insn].piece());
        let base = program.insns[program.insn_at(place).filter(|_| is_free)?].piece();
        let copy = self.bases.get(&base).filter(|_| program.pieces[base].entry == place)?;
        Some(program.pieces[*copy].entry)
    }
}

fn read_descriptor(output: &Elf, promised: Hardenings, report: &mut Report) -> Option<Descriptor> {
    let descriptor = Descriptor::read(output, report);
    if descriptor.as_ref().is_none_or(|it| it.is_unfinished || it.hardenings != promised) {
        report.add(Place::FILE, Violation::BadDescriptor);
    }
    descriptor
}

fn is_hardened(program: &Program, piece: usize) -> bool {
    program.elf.sections[program.pieces[piece].start.section].name == HARDENED_TEXT
}

/// For each hardened function, the piece whose gate leads to it.
fn gated(program: &Program) -> HashMap<usize, usize> {
    let mut gated = HashMap::new();
    for call in 0..program.insns.len() {
        if !matches!(program.target_of(call), Some(Target::Import(name, 0)) if name.starts_with("__elfsplit_gate"))
        {
            continue;
        }
        // Either form of the tail ends within five instructions.
        let tail = call + 1..program.piece_of(call).insns.end.min(call + 6);
        let targets = tail.filter_map(|insn| program.insn_at(program.target_of(insn)?.place()?));
        let copy =
            targets.map(|insn| program.insns[insn].piece()).find(|&it| is_hardened(program, it));
        gated.extend(copy.map(|copy| (copy, program.insns[call].piece())));
    }
    gated
}

fn has_own_address(elf: &Elf, symbol: &Symbol) -> bool {
    let is_copy = symbol.is_function() && symbol.name.ends_with(SUFFIX);
    symbol.place().filter(|_| is_copy).is_some_and(|entry| {
        let before =
            elf.sections[entry.section].relocs_in(entry.offset - FARTHEST_WORD, entry.offset);
        let word =
            before.last().and_then(|it| elf.pointer_at(Place::new(entry.section, it.offset)));
        word.and_then(Target::place) == Some(entry)
    })
}
