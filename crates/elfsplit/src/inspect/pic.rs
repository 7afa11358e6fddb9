//! Describes the position-independent form, from its symbols and relocations.

use std::collections::{BTreeMap, HashMap};

use elfmodel::Result;
use elfmodel::elf::constants::{STT_FUNC, STT_OBJECT};
use elfmodel::elf::{Object, Place, Relocation, SectionId, Symbol};
use serde::Serialize;
use x86rewrite::passes::pic::{Descriptor, MOVING_GOT, MOVING_TEXT, SUFFIX};
use x86rewrite::passes::split::{self, HARDENED_SECTION};

const WRAPPERS: &str = ".text.entries";
const WRAPPER_GOT: &str = ".got.entries";
const VARIABLES: &str = ".moving.data";
const PLT: &str = "__elfsplit_plt";
const THUNKS: &str = "__elfsplit_thunks";
const STUBS: [&str; 3] = [PLT, THUNKS, "__elfsplit_paravirtual"];
const STUB_SIZE: usize = 16;
/// The `endbr64` before the moved code of a wrapped function.
const LANDING: i64 = 4;
const REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

/// How a module is position-independent.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PicForm {
    /// The version of the position-independent format.
    pub version: u32,
    /// Whether its code can move while it runs.
    pub rerandomize: bool,
    /// Whether return addresses are encrypted.
    pub encrypt: bool,
    /// Whether each entry from outside gets a fresh stack.
    pub stacks: bool,
    /// The addresses that moved code needs.
    pub got: Vec<GotEntry>,
    /// What each stub of the PLT leads to, in order.
    pub plt: Vec<String>,
    /// The registers that have a thunk.
    pub thunks: Vec<&'static str>,
    /// The variables that move along.
    pub variables: Vec<Variable>,
}

/// An entry of `.moving.got`.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct GotEntry {
    /// Where it is in that section.
    pub offset: u64,
    /// A symbol or a section, with an offset unless that is 0.
    pub holds: String,
}

/// A variable that moves.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
}

type Defined<'o, 'a> = (SectionId, &'o Symbol<'a>);

fn defined<'o, 'a>(object: &'o Object<'a>) -> impl Iterator<Item = Defined<'o, 'a>> {
    object.symbols.iter().filter_map(|symbol| match symbol.place {
        Place::Section(section) => Some((section, symbol)),
        _ => None,
    })
}

/// The symbol's place plus the addend. A field that counts from its end means 4 bytes more.
fn target(object: &Object, relocation: &Relocation, bias: i64) -> Option<(SectionId, u64)> {
    let symbol = &object[relocation.symbol];
    let Place::Section(section) = symbol.place else { return None };
    Some((section, symbol.value.wrapping_add_signed(relocation.addend).wrapping_add_signed(bias)))
}

/// The relocations in the bytes of a symbol.
fn relocations_in<'o>(object: &'o Object, (section, symbol): Defined) -> &'o [Relocation] {
    let all = &object[section].relocations;
    let from = |offset: u64| all.partition_point(|it| u64::from(it.offset) < offset);
    all.get(from(symbol.value)..from(symbol.value.saturating_add(symbol.size))).unwrap_or_default()
}

pub(super) fn describe(object: &Object) -> Result<Option<PicForm>> {
    let Some(descriptor) = Descriptor::read(object)? else { return Ok(None) };
    let got = got_entries(object);
    let array = |name| defined(object).find(|(_, symbol)| symbol.name == name);
    let leads_to = |push: &Relocation| {
        let (_, offset) = target(object, push, 4)?;
        Some(got[got.binary_search_by_key(&offset, |entry| entry.offset).ok()?].holds.clone())
    };
    let pushes = array(PLT).map(|plt| relocations_in(object, plt)).unwrap_or_default();
    let thunks = array(THUNKS).and_then(|(section, symbol)| {
        object[section].data.get(symbol.value as usize..)?.get(..symbol.size as usize)
    });
    // After the call and the int3: mov %REGISTER, (%rsp)
    let register =
        |stub: &[u8; STUB_SIZE]| REGISTERS[usize::from((stub[6] & 4) << 1 | stub[8] >> 3 & 7)];
    let data = object.find_section(VARIABLES);
    let variables =
        defined(object).filter(|&(section, it)| Some(section) == data && it.kind == STT_OBJECT);
    Ok(Some(PicForm {
        version: Descriptor::VERSION,
        rerandomize: descriptor.rerandomize.is_some(),
        encrypt: descriptor.rerandomize.is_some_and(|how| how.encrypt),
        stacks: descriptor.rerandomize.is_some_and(|how| how.stacks),
        plt: pushes.iter().filter_map(leads_to).collect(),
        thunks: thunks.unwrap_or_default().as_chunks().0.iter().map(register).collect(),
        variables: variables
            .map(|(_, it)| Variable { name: it.name.to_string(), size: it.size })
            .collect(),
        got,
    }))
}

fn got_entries(object: &Object) -> Vec<GotEntry> {
    let names: BTreeMap<_, _> = defined(object)
        .filter(|(_, it)| matches!(it.kind, STT_FUNC | STT_OBJECT) && it.size > 0)
        .map(|(section, symbol)| ((section, symbol.value), symbol))
        .collect();
    let name = |relocation: &Relocation| {
        let Some((section, offset)) = target(object, relocation, 0) else {
            return (&*object[relocation.symbol].name, relocation.addend);
        };
        match names.range((section, 0)..=(section, offset)).next_back() {
            Some((_, it)) if offset - it.value < it.size => (&*it.name, (offset - it.value) as i64),
            _ => (&*object[section].name, offset as i64),
        }
    };
    let entry = |relocation: &Relocation| GotEntry {
        offset: relocation.offset.into(),
        holds: match name(relocation) {
            (name, 0) => name.to_owned(),
            (name, offset @ 1..) => format!("{name}+{offset:#x}"),
            (name, offset) => format!("{name}-{:#x}", offset.unsigned_abs()),
        },
    };
    object
        .find_section(MOVING_GOT)
        .iter()
        .flat_map(|&got| &object[got].relocations)
        .map(entry)
        .collect()
}

/// Tells moved functions from the others, and knows their wrappers.
pub(super) struct Moves<'o, 'a> {
    text: Option<SectionId>,
    is_split: bool,
    /// By the offset of the moved code.
    wrappers: HashMap<u64, Defined<'o, 'a>>,
}

impl<'o, 'a> Moves<'o, 'a> {
    /// Also takes wrappers and stubs out of the `functions`.
    pub fn read(object: &'o Object<'a>, functions: &mut Vec<Defined<'o, 'a>>) -> Self {
        let (text, entries) = (object.find_section(MOVING_TEXT), object.find_section(WRAPPER_GOT));
        let wrappers = object.find_section(WRAPPERS).filter(|_| text.is_some());
        let moved_code = |relocation: &Relocation| match target(object, relocation, 4)? {
            (section, offset) if Some(section) == text => Some(offset.wrapping_add_signed(LANDING)),
            (section, offset) if Some(section) == entries => {
                let words = &object[section].relocations;
                let word = words.binary_search_by_key(&offset, |it| it.offset.into()).ok()?;
                Some(target(object, &words[word], 0)?.1)
            }
            _ => None,
        };
        let wrappers = (functions.extract_if(.., |it| Some(it.0) == wrappers))
            .filter_map(|it| {
                Some((relocations_in(object, it).iter().take(3).find_map(moved_code)?, it))
            })
            .collect();
        functions.retain(|&(section, it)| Some(section) != text || !STUBS.contains(&&*it.name));
        Self { text, is_split: object.find_section(HARDENED_SECTION).is_some(), wrappers }
    }

    pub fn holds(&self, section: SectionId) -> bool {
        Some(section) == self.text
    }

    pub fn wrapper(&self, section: SectionId, symbol: &Symbol) -> Option<Defined<'o, 'a>> {
        self.wrappers.get(&symbol.value).copied().filter(|_| self.holds(section))
    }

    /// The name that the function had before it moved.
    pub fn name<'s>(&self, section: SectionId, symbol: &'s Symbol) -> &'s str {
        symbol.name.strip_suffix(SUFFIX).filter(|_| self.holds(section)).unwrap_or(&symbol.name)
    }

    /// Whether it is a hardened copy that has left its section.
    pub fn is_hardened(&self, section: SectionId, symbol: &Symbol) -> bool {
        self.is_split && self.holds(section) && symbol.name.contains(split::SUFFIX)
    }
}
