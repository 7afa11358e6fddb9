//! Writes the descriptor of a carved module. `kmod/carving.h` is the other side.

use std::collections::HashMap;

use elfmodel::code::{Program, Target};
use elfmodel::container::Compression;
use elfmodel::elf::constants::{R_X86_64_64, STB_LOCAL, STT_OBJECT, SectionFlags};
use elfmodel::elf::{Place as Definition, Relocation, Symbol};
use elfmodel::{Error, Result};
use x86rewrite::passes::carve::{self as pass, Carving, Kind, Origin, Place, Site, Sources};

use super::holds;
use super::prototypes::Entry;

const SYMBOL: &str = "__elfsplit_carving";
pub(crate) const MAGIC: &[u8; 8] = b"ELFCARVE";
const VERSION: u32 = 1;
const HEADER_SIZE: usize = 48;
/// Of a place, a function and a site.
const RECORD_SIZE: usize = 16;

/// The tables of sources and of operands, in which what is alike stands once.
#[derive(Default)]
struct Operands<'c> {
    sources: Vec<[u32; 2]>,
    operands: Vec<u32>,
    lists: HashMap<&'c Sources, u32>,
    runs: HashMap<&'c [Sources], u32>,
}

impl<'c> Operands<'c> {
    fn add(&mut self, run: &'c [Sources]) -> u32 {
        *self.runs.entry(run).or_insert_with(|| {
            let first = self.operands.len() as u32;
            for list in run {
                self.operands.push(*self.lists.entry(list).or_insert_with(|| {
                    let first = self.sources.len() as u32;
                    let sources = list.iter().map(|&(origin, offset)| {
                        [number(origin), offset.unwrap_or(i32::MIN) as u32]
                    });
                    self.sources.extend(sources.chain([[0; 2]]));
                    first
                }));
            }
            first
        })
    }
}

fn number(origin: Origin) -> u32 {
    match origin {
        Origin::Frame => 1,
        Origin::Stack => 2,
        Origin::Anywhere => 3,
        Origin::Task => 4,
        Origin::Argument(function, register) => 1 << 30 | function << 3 | u32::from(register),
        Origin::Site(site) => 2 << 30 | site,
        Origin::Place(place) => 3 << 30 | place,
    }
}

fn site_words(program: &Program, site: &Site, operands: u32) -> [u32; 4] {
    let is_call = matches!(site.kind, Kind::Library | Kind::Call | Kind::Indirect);
    let size = if is_call { site.signature.words } else { site.size };
    let flags =
        u8::from(site.is_locked) | u8::from(site.counts_bits) << 1 | u8::from(site.repeats) << 2;
    let import =
        site.callee.filter(|it| it.label().is_none()).and_then(|it| super::name_at(program, it));
    let [low, high] = (site.function as u16).to_le_bytes();
    [
        u32::from_le_bytes([
            site.kind as u8,
            size,
            flags | site.signature.results << 4,
            site.signature.registers,
        ]),
        u32::from_le_bytes([site.dead, import.map_or(0, holds::of_import), low, high]),
        site.offset,
        operands,
    ]
}

/// Adds the descriptor, and puts stubs in place of the moved code. Returns the carving's identity.
pub(super) fn add(program: &mut Program, carving: &Carving, entries: &[Entry]) -> Result<u64> {
    let mut operands = Operands::default();
    let mut tables = Vec::new();
    for (function, Entry { signature, result_size, fails, hold, .. }) in
        carving.functions.iter().zip(entries)
    {
        let passing =
            u32::from_le_bytes([signature.registers, signature.words.min(16), *result_size, *hold]);
        tables.extend([function.place, operands.add(&function.results), *fails as u32, passing]);
    }
    for site in &carving.sites {
        tables.extend(site_words(program, site, operands.add(&site.operands)));
    }
    let Operands { sources, operands, .. } = operands;
    let counts = [
        carving.places.len(),
        entries.len(),
        carving.sites.len(),
        sources.len(),
        operands.len(),
        0,
    ];
    tables.extend(sources.into_iter().flatten().chain(operands));
    let mut tables: Vec<_> = tables.into_iter().flat_map(u32::to_le_bytes).collect();
    let identity =
        u64::from(crc32fast::hash(&tables)) << 32 | u64::from(crc32fast::hash(&carving.code.bytes));
    let packed = tables.split_off(entries.len() * RECORD_SIZE);
    Compression::Xz
        .compress(&packed, &mut tables)
        .map_err(|cause| Error::Compression { format: "xz", cause })?;

    let section = program.object.add_section(rewrite::CARVE_SECTION, SectionFlags(0), 8);
    let first_function = HEADER_SIZE + carving.places.len() * RECORD_SIZE;
    let size = first_function + tables.len();
    let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Definition::Section(section));
    symbol.size = size as u64;
    let symbol = program.object.add_symbol(symbol);
    let record =
        |number| Target::Symbol { symbol, addend: (first_function + number * RECORD_SIZE) as i64 };
    let addresses = pass::replace_with_stubs(program, carving, record)?;

    let header = program.object[section].data.to_mut();
    header.extend(MAGIC);
    header.extend([VERSION, size as u32].into_iter().flat_map(u32::to_le_bytes));
    header.extend(identity.to_le_bytes());
    header.extend(counts.into_iter().flat_map(|count| (count as u32).to_le_bytes()));
    for (place, address) in carving.places.iter().zip(addresses) {
        if let Target::Symbol { symbol, addend } = address {
            let own = &mut program.object[section];
            own.relocations.push(Relocation {
                offset: own.data.len() as u32,
                kind: R_X86_64_64,
                symbol,
                addend,
            });
            own.data.to_mut().extend([0; 8]);
        } else {
            program.append_pointer(section, address);
        }
        let size = match *place {
            Place::Section(data) => program.object[data].size(),
            Place::Import(_) => 0,
            Place::Code(_) | Place::Way(_) => 1,
        };
        program.object[section].data.to_mut().extend(size.to_le_bytes());
    }
    program.object[section].data.to_mut().extend(tables);
    Ok(identity)
}
