//! Turns `.bss+8` into `counter+0`, which the Split Kernel paper patched the assembler for.
//!
//! No address changes. What an offset meant is lost, though: `table[i - 1]` and the end of
//! `table` lie outside it. An offset goes to the local variable that holds it, and one in padding,
//! in a global variable or outside the section to the nearest. Where one variable ends and
//! something else starts, the other references of the same function decide.

use std::collections::HashSet;

use elfmodel::elf::constants::*;
use elfmodel::elf::{Place, SymbolId};
use elfmodel::symtab::{Section, SymbolTable};
use x86rewrite::fields::Purpose;

use super::Changes;
use super::fields::Fields;
use super::layout::Layout;

/// A relocation against a section.
struct Reference {
    /// Its own section, and its index there.
    from: usize,
    slot: usize,
    /// Where the function or variable that it is in starts.
    user: i64,
    /// The section and offset that it leads to.
    to: usize,
    address: i64,
    purpose: Purpose,
}

/// That a function or variable, by its section and start, refers to a symbol for a purpose.
type Uses = HashSet<(usize, i64, usize, Purpose)>;

/// Makes the relocations against sections name the `chosen` local symbols that they reach.
pub(super) fn to_symbols(table: &mut SymbolTable, chosen: &[usize], changes: &mut Changes) {
    let chosen: HashSet<usize> = chosen.iter().copied().collect();
    let layouts = Layout::all(table, &chosen);
    let references = references(table, &layouts);
    let used =
        |r: &Reference| Some((r.from, r.user, layouts[r.to].local_holding(r.address)?, r.purpose));
    let uses: Uses = references.iter().filter_map(used).collect();

    for reference in references {
        let (to, layout) = (&table.sections[reference.to], &layouts[reference.to]);
        let Meaning { symbol, rival, is_guess } = reference.meaning(to, layout, &uses);
        let from = &mut table.sections[reference.from];
        let relocation = &mut from.relocations[reference.slot];
        if is_guess && [symbol, rival].iter().flatten().any(|symbol| chosen.contains(symbol)) {
            changes.guessed.push(format!("{}+{:#x}", from.name, relocation.offset));
        }
        if let Some(symbol) = symbol.filter(|symbol| chosen.contains(symbol)) {
            relocation.symbol = SymbolId(symbol as u32);
            relocation.addend = relocation.addend.wrapping_sub(table.symbols[symbol].value as i64);
            changes.relocations += 1;
        }
    }
}

fn references(table: &SymbolTable, layouts: &[Layout]) -> Vec<Reference> {
    let fields = Fields::find(table);
    let mut references = Vec::new();
    for (from, section) in table.sections.iter().enumerate().filter(|(_, s)| s.is_loaded()) {
        let holds_variables = section.name.split('.').any(|part| matches!(part, "data" | "rodata"));
        for (slot, relocation) in section.relocations.iter().enumerate() {
            let base = &table.symbols[relocation.symbol.0 as usize];
            let (STT_SECTION, Place::Section(to)) = (base.kind, base.place) else {
                continue;
            };
            // Tables such as ORC describe this very code, and must not follow an override.
            let is_use = section.is_code() || holds_variables && relocation.kind == R_X86_64_64;
            if table.sections[to.0 as usize].is_code() && !is_use {
                continue;
            }
            let field = fields.at(from, relocation.offset);
            let bias = match relocation.kind {
                // The processor counts from the end of the instruction, the linker from the field.
                R_X86_64_PC32 | R_X86_64_PLT32 => field.map_or(0, |field| field.end - field.offset),
                R_X86_64_64 | R_X86_64_32 | R_X86_64_32S | R_X86_64_PC64 | R_X86_64_GOTOFF64 => 0,
                _ => continue,
            };
            references.push(Reference {
                from,
                slot,
                user: layouts[from].last_start(relocation.offset.into()),
                to: to.0 as usize,
                address: relocation.addend.wrapping_add(bias as i64),
                purpose: field.map_or(Purpose::Take, |field| field.purpose),
            });
        }
    }
    references
}

/// The local symbol that a reference was most likely made from.
#[derive(Default)]
struct Meaning {
    symbol: Option<usize>,
    /// Another that it may have been made from.
    rival: Option<usize>,
    is_guess: bool,
}

impl Reference {
    fn meaning(&self, section: &Section, layout: &Layout, uses: &Uses) -> Meaning {
        let sure = |symbol| Meaning { symbol, ..Meaning::default() };
        if section.is_code() {
            return sure(layout.local_starting(self.address));
        }
        let holder = layout.local_holding(self.address);
        if holder.is_none() && !layout.is_unnamed_data(section, self.address) {
            let symbol = layout.nearest_local(self.address);
            return Meaning { symbol, rival: None, is_guess: layout.has_choice() };
        }
        // A loop takes the address of an array, and compares its pointer with the array's end.
        let has = |symbol, purpose| uses.contains(&(self.from, self.user, symbol, purpose));
        let array = layout.local_ending(self.address).filter(|&array| has(array, Purpose::Take));
        if array.is_none() || self.purpose == Purpose::Access {
            return sure(holder);
        }
        let is_end = match holder {
            Some(next) => !has(next, Purpose::Take) && !has(next, Purpose::Access),
            None => self.purpose == Purpose::Compare || !layout.has_pointer(self.address),
        };
        let (symbol, rival) = if is_end { (array, holder) } else { (holder, array) };
        Meaning { symbol, rival, is_guess: true }
    }
}
