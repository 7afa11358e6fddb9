//! Describes an object, rewritten or not, from its symbols and tables.

mod pic;

use std::collections::HashMap;

use elfmodel::code::Kind;
use elfmodel::code::extents::PADDING_PREFIX;
use elfmodel::container::strip_signature;
use elfmodel::elf::constants::{R_MIPS_HI16, STT_FUNC};
use elfmodel::elf::{Object, Place, Relocation, SectionId, Symbol};
use elfmodel::tables::formats::JUMP_LABELS;
use elfmodel::tables::raw::{self, RawTable};
use elfmodel::{Error, Result, modinfo};
use mipsrewrite::passes::got;
use rewrite::{CARVE_SECTION, ISOLATE_SECTION, probes};
use serde::Serialize;
use x86rewrite::passes::split::{Descriptor, HARDENED_SECTION, STUB_SECTION, SUFFIX};

pub use pic::{GotEntry, PicForm, Variable};

use crate::GotForm;
use crate::instrument::table::MAGIC;
use crate::report::{hardening_names, label_text};

const RUNTIME_PREFIX: &str = "__elfsplit_";
/// Of the ways to `elfsplit.ko` on MIPS32.
const STUB_PREFIX: &str = "__elfsplit_to_";
const PROBE_ROUTINE: &str = "__elfsplit_probe";

/// What an object holds.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The module's name; an object has none.
    pub module: Option<String>,
    /// The kernel and options that it was built for.
    pub vermagic: Option<String>,
    /// The modules that it needs.
    pub depends: Vec<String>,
    /// Whether a signature is appended.
    pub signed: bool,
    /// How it is split, if it is.
    pub split: Option<SplitForm>,
    /// How it is instrumented, if it is.
    pub instrumented: Option<InstrumentedForm>,
    /// How it is position-independent, if it is.
    pub pic: Option<PicForm>,
    /// Its GOT form, if it is for MIPS32 and has that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub got: Option<GotForm>,
    /// How it is isolated, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolated: Option<IsolatedForm>,
    /// How it is carved, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carved: Option<CarvedForm>,
    /// Its functions and cold parts, by address.
    pub functions: Vec<Function>,
    /// Its kernel tables.
    pub tables: Vec<Table>,
}

/// How an object is split.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SplitForm {
    /// The version of the split format; 0 while the prologues are missing.
    pub version: u32,
    /// The protections in the hardened copy.
    pub hardenings: Vec<&'static str>,
    /// The verification label, in hexadecimal.
    pub label: String,
    /// What it imports from the companion module.
    pub imports: Vec<String>,
}

/// How a module is instrumented.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct InstrumentedForm {
    /// The version of the instrumented format.
    pub version: u32,
    /// The number of probes in its code.
    pub probes: usize,
}

/// How a module is isolated.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct IsolatedForm {
    /// The version of the isolated format.
    pub version: u32,
    /// Whether it only logs what it would be stopped for.
    pub audit: bool,
    /// The number of its contracts.
    pub contracts: u32,
    /// The number of its functions that have no checks.
    pub left_alone: u32,
}

/// How a module is carved.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CarvedForm {
    /// The version of the carved format.
    pub version: u32,
    /// The number of its functions that are in its program.
    pub moved: u32,
    /// The number of places at which those need the kernel.
    pub sites: u32,
}

/// A function or a cold part.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Function {
    /// Its name.
    pub name: String,
    /// Whether it is the cold part of another.
    pub cold: bool,
    /// Where its base copy is.
    pub base: Extent,
    /// Where its hardened copy is.
    pub hardened: Option<Extent>,
    /// Whether its base copy has a gate.
    pub gate: bool,
    /// Whether its base copy is in the moving part.
    pub moves: bool,
    /// Where the wrapper of its base copy is.
    pub wrapper: Option<Extent>,
}

/// A stretch of a section.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Extent {
    /// The section's name.
    pub section: String,
    /// Where it starts.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u64,
}

impl Extent {
    fn of(object: &Object, section: SectionId, symbol: &Symbol) -> Self {
        Self { section: object[section].name.to_string(), offset: symbol.value, size: symbol.size }
    }
}

/// A kernel table.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Table {
    /// The section's name.
    pub name: String,
    /// The number of entries.
    pub entries: usize,
}

/// Describes an uncompressed module or object.
pub fn inspect(bytes: &[u8]) -> Result<Inspection> {
    let unsigned = strip_signature(bytes);
    let mut object = Object::read(unsigned.unwrap_or(bytes))?;
    let raw_tables = raw::take_all(&mut object)?;
    // MIPS32 orders them by their pairs.
    object.sections.iter_mut().for_each(|it| it.relocations.sort_by_key(|field| field.offset));
    let mut info: HashMap<_, _> = modinfo::entries(&object).into_iter().collect();
    let form = match Descriptor::read_unfinished(&object) {
        Some(hardenings) => Some((0, hardenings, "none yet".to_owned())),
        None => Descriptor::read(&object)?
            .map(|it| (Descriptor::VERSION, it.hardenings, label_text(it.label))),
    };
    let split = form.map(|(version, hardenings, label)| {
        let imports = object
            .symbols
            .iter()
            .filter(|s| s.place == Place::Undefined && s.name.starts_with(RUNTIME_PREFIX));
        SplitForm {
            version,
            hardenings: hardening_names(hardenings),
            label,
            imports: imports.map(|symbol| symbol.name.to_string()).collect(),
        }
    });
    let mut tables: Vec<_> = raw_tables
        .iter()
        .map(|table| Table { name: table.format.name.into(), entries: table.entries.len() })
        .collect();
    let orc = object.find_section(".orc_unwind_ip").map(|section| &object[section]);
    tables.extend(
        orc.map(|orc| Table { name: orc.name.to_string(), entries: orc.relocations.len() }),
    );
    Ok(Inspection {
        module: info.remove("name"),
        vermagic: info.remove("vermagic").map(|vermagic| vermagic.trim().to_owned()),
        depends: info
            .get("depends")
            .iter()
            .flat_map(|list| list.split(','))
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect(),
        signed: unsigned.is_some(),
        split,
        instrumented: instrumented(&object)?,
        pic: pic::describe(&object)?,
        got: got::version(&object)?
            .map(|version| GotForm { version, entries: got_entries(&object) }),
        isolated: isolated(&object)?,
        carved: carved(&object)?,
        functions: functions(&object, &gates(&object, &raw_tables)),
        tables,
    })
}

fn got_entries(object: &Object) -> usize {
    let tables = object.symbols.iter().filter(|symbol| symbol.name == got::SYMBOL);
    tables.map(|table| table.size as usize / 4).sum()
}

fn instrumented(object: &Object) -> Result<Option<InstrumentedForm>> {
    let Some(table) = object.find_section(probes::SECTION) else { return Ok(None) };
    let version = (object[table].data.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk::<4>))
        .ok_or_else(|| Error::Damaged(format!("{} holds no table of probes", probes::SECTION)))?;
    let relocations = object.sections.iter().flat_map(|section| &section.relocations);
    let is_probe = |it: &&Relocation| match object.layout().is_mips() {
        true => it.kind == R_MIPS_HI16 && object[it.symbol].place == Place::Section(table),
        false => object[it.symbol].name == PROBE_ROUTINE,
    };
    let probes = relocations.filter(is_probe).count();
    Ok(Some(InstrumentedForm { version: object.layout().read_u32(version), probes }))
}

/// The words after the magic number of a descriptor, if the object has its section.
fn header<const N: usize>(object: &Object, name: &str, magic: &[u8]) -> Result<Option<[u32; N]>> {
    let Some(section) = object.find_section(name) else { return Ok(None) };
    let header = (object[section].data.strip_prefix(magic))
        .and_then(|rest| rest.as_chunks().0.first_chunk())
        .ok_or_else(|| Error::Damaged(format!("{name} holds no descriptor")))?;
    Ok(Some(header.map(u32::from_le_bytes)))
}

fn isolated(object: &Object) -> Result<Option<IsolatedForm>> {
    let form = |[version, flags, contracts, left_alone]: [u32; 4]| IsolatedForm {
        version,
        audit: flags & 1 != 0,
        contracts,
        left_alone,
    };
    Ok(header(object, ISOLATE_SECTION, crate::isolate::MAGIC)?.map(form))
}

fn carved(object: &Object) -> Result<Option<CarvedForm>> {
    let form = |[version, .., moved, sites]: [u32; 7]| CarvedForm { version, moved, sites };
    Ok(header(object, CARVE_SECTION, crate::carve::MAGIC)?.map(form))
}

/// The places of the jump labels on the companion's key, in order.
fn gates(object: &Object, tables: &[RawTable]) -> Vec<(SectionId, u64)> {
    let entries = tables
        .iter()
        .filter(|table| table.format.name == JUMP_LABELS.name)
        .flat_map(|table| &table.entries);
    let gates = entries.filter(|entry| {
        entry.details.links()[1]
            .is_some_and(|(key, _)| object[key].name.starts_with(RUNTIME_PREFIX))
    });
    let mut places: Vec<_> = gates.map(|entry| (entry.site.0, entry.site.1 as u64)).collect();
    places.sort_unstable();
    places
}

fn functions(object: &Object, gates: &[(SectionId, u64)]) -> Vec<Function> {
    let mut symbols: Vec<(SectionId, &Symbol)> = (object.symbols.iter())
        .filter(|symbol| symbol.kind == STT_FUNC && !symbol.name.starts_with(PADDING_PREFIX))
        .filter_map(|symbol| {
            if let Place::Section(section) = symbol.place { Some((section, symbol)) } else { None }
        })
        .filter(|&(section, symbol)| {
            object[section].name != STUB_SECTION && !symbol.name.starts_with(STUB_PREFIX)
        })
        .collect();
    symbols.sort_by_key(|&(section, symbol)| (section, symbol.value));
    let is_unfinished = Descriptor::read_unfinished(object).is_some();
    let moves = pic::Moves::read(object, &mut symbols);
    let (hardened, base): (Vec<_>, Vec<_>) = symbols.into_iter().partition(|&(section, symbol)| {
        object[section].name == HARDENED_SECTION || moves.is_hardened(section, symbol)
    });

    // Copies have the order of their originals, which tells apart static functions of one name.
    let mut copies: HashMap<String, Vec<Extent>> = HashMap::new();
    for &(section, symbol) in hardened.iter().rev() {
        if let Some((stem, tail)) = moves.name(section, symbol).rsplit_once(SUFFIX) {
            copies
                .entry([stem, tail].concat())
                .or_default()
                .push(Extent::of(object, section, symbol));
        }
    }
    let function = |(section, symbol): (SectionId, &Symbol)| {
        let name = moves.name(section, symbol);
        let cold = Kind::of_function(name) == Kind::Cold;
        let next_gate = gates.get(gates.partition_point(|&gate| gate < (section, symbol.value)));
        let is_copied = if cold || is_unfinished {
            !object[section].name.starts_with(".init")
        } else {
            moves.holds(section) || has_alternate_address(object, section, symbol)
        };
        Function {
            name: name.to_owned(),
            cold,
            base: Extent::of(object, section, symbol),
            moves: moves.holds(section),
            wrapper: moves
                .wrapper(section, symbol)
                .map(|(section, it)| Extent::of(object, section, it)),
            hardened: copies.get_mut(name).filter(|_| is_copied).and_then(Vec::pop),
            gate: next_gate
                .is_some_and(|&gate| gate < (section, symbol.value.saturating_add(symbol.size))),
        }
    };
    base.into_iter().map(function).collect()
}

/// Whether a pointer into the hardened section stands before a function and its padding.
fn has_alternate_address(object: &Object, section: SectionId, function: &Symbol) -> bool {
    let relocations = &object[section].relocations;
    let before =
        relocations[..relocations.partition_point(|r| u64::from(r.offset) < function.value)].last();
    before.is_some_and(|word| {
        let between = object[section]
            .data
            .get(word.offset as usize + object.layout().pointer_size()..function.value as usize);
        word.kind == object.layout().pointer_kind()
            && between.is_some_and(|padding| padding.iter().all(|&byte| byte == 0x90))
    })
}
