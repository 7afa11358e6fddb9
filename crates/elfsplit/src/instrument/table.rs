//! Writes the table of an instrumented module. `kmod/probes.h` is the other side.

use elfmodel::code::{Program, Target};
use elfmodel::container::Compression;
use elfmodel::elf::constants::{R_X86_64_64, SHF_WRITE, STB_LOCAL, STT_OBJECT};
use elfmodel::elf::{Place, Relocation, SectionId, Symbol};
use elfmodel::{Error, Result};
use profile::Profile;
use rewrite::calls::CallGraph;
use rewrite::probes::{Probe, SECTION};

use super::plan::Plan;
use super::shapes::{Extent, Link, Shapes};

const SYMBOL: &str = "__elfsplit_probes";
pub(crate) const MAGIC: &[u8; 8] = b"esprobes";
pub(crate) const VERSION: u32 = 1;

/// Where the header has the offset and the count of its first part, and how many parts there are.
pub(crate) const PARTS_OFFSET: usize = 32;
const PARTS: usize = 9;
pub(crate) const PROBE_SIZE: usize = 48;

/// In place of a function's number.
pub(crate) const KERNEL: u32 = u32::MAX;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub(crate) struct Flags: u32 {
        /// The callee is known only when it runs.
        const INDIRECT = 1 << 0;
        /// The return address is on the stack.
        const IN_CALLEE = 1 << 1;
        /// It measures a result, and counts no call.
        const RESULT = 1 << 2;
        /// A probe after the call measures its result.
        const HAS_RESULT_PROBE = 1 << 3;
        /// It leads into the middle of the callee, past the probe at its entry.
        const SKIPS_ENTRY = 1 << 4;
        /// It counts no call, but an access that would be a request if its function moved.
        const ACCESS = 1 << 5;
        /// That access is a load and a store.
        const TWICE = 1 << 6;
    }
}

/// What a probe counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Record {
    pub caller: u32,
    pub callee: u32,
    pub shape: u32,
    pub flags: Flags,
}

struct Writer<'p, 'a> {
    program: &'p mut Program<'a>,
    section: SectionId,
    parts: usize,
}

impl Writer<'_, '_> {
    fn data(&mut self) -> &mut Vec<u8> {
        self.program.object[self.section].data.to_mut()
    }

    fn here(&mut self) -> u32 {
        self.data().len() as u32
    }

    fn words(&mut self, words: impl IntoIterator<Item = u32>) {
        let layout = self.program.object.layout();
        self.data().extend(words.into_iter().flat_map(|word| layout.u32_bytes(word)));
    }

    fn set(&mut self, offset: usize, word: u32) {
        let bytes = self.program.object.layout().u32_bytes(word);
        self.data()[offset..][..4].copy_from_slice(&bytes);
    }

    /// Begins the next of the parts, which follow one another as the header lists them.
    fn part(&mut self, count: usize) {
        let (start, field) = (self.here().next_multiple_of(8), PARTS_OFFSET + self.parts * 8);
        self.data().resize(start as usize, 0);
        self.set(field, start);
        self.set(field + 4, count as u32);
        self.parts += 1;
    }
}

/// Adds the table, and returns the probes that refer to it.
pub(super) fn add(
    program: &mut Program,
    calls: &CallGraph,
    plan: &Plan,
    shapes: &Shapes,
    graph: &Profile,
) -> Result<Vec<Probe>> {
    let section = program.object.add_section(SECTION, SHF_WRITE, 8);
    let mut table = Writer { program, section, parts: 0 };
    table.data().extend(MAGIC);
    table.words([VERSION]);
    table.data().resize(PARTS_OFFSET + PARTS * 8, 0);

    table.part(plan.records.len());
    let first_record = table.here() as usize;
    for &Record { caller, callee, shape, flags } in &plan.records {
        let offset = table.here();
        table.words([0, 0, 0, 0, 0, 0, offset, callee, caller, shape, flags.bits(), 0]);
    }
    let counters = indirect_counters(calls, plan);
    table.part(counters);
    table.words(std::iter::repeat_n(0, counters * PROBE_SIZE / 4));
    let graph = compressed(graph)?;
    table.part(graph.len());
    table.data().extend(graph);
    let public_size = table.here();
    table.set(12, public_size);

    write_functions(&mut table, plan);
    write_shapes(&mut table, shapes);
    write_addresses(&mut table, calls, plan);

    let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(section));
    symbol.size = table.here().into();
    let symbol = program.object.add_symbol(symbol);
    let probes = plan.probes.iter().map(|&(piece, spot, index)| {
        let addend = (first_record + index * PROBE_SIZE) as i64;
        Probe { piece, spot, record: Target::Symbol { symbol, addend } }
    });
    Ok(probes.collect())
}

fn compressed(graph: &Profile) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let json = serde_json::to_vec(graph).map_err(std::io::Error::from);
    json.and_then(|json| Compression::Zstd.compress(&json, &mut bytes))
        .map_err(|cause| Error::Compression { format: "zstd", cause })?;
    Ok(bytes)
}

/// Room for every pair of a caller and a target in a small module, and for many in a large one.
fn indirect_counters(calls: &CallGraph, plan: &Plan) -> usize {
    let callers = plan.records.iter().filter(|r| r.flags.contains(Flags::INDIRECT)).count();
    let targets = calls.functions.iter().filter(|node| node.is_entry).count();
    match (callers * targets).min(1024.max(4 * (callers + targets))) {
        0 => 0,
        pairs => pairs.next_power_of_two(),
    }
}

fn write_functions(table: &mut Writer, plan: &Plan) {
    table.part(plan.signatures.len());
    let mut first_use = 0;
    for (signature, uses) in plan.signatures.iter().zip(&plan.variables.uses) {
        table.words([signature.call, first_use, uses.len() as u32]);
        first_use += uses.len() as u32;
    }
    table.part(first_use as usize);
    table.words(plan.variables.uses.iter().flatten().copied());
}

fn write_shapes(table: &mut Writer, shapes: &Shapes) {
    table.part(shapes.all.len());
    let mut first_link = 0;
    for shape in &shapes.all {
        table.words([shape.size, first_link, shape.links.len() as u32]);
        first_link += shape.links.len() as u32;
    }
    table.part(first_link as usize);
    for &Link { offset, shape, extent } in shapes.all.iter().flat_map(|shape| &shape.links) {
        let (kind, length, length_size) = match extent {
            Extent::Object => (0, 0, 0),
            Extent::String => (1, 0, 0),
            Extent::Array(count) => (2, count, 0),
            Extent::Counted { offset, size } => (3, offset, u32::from(size)),
        };
        table.words([offset, shape, length, kind | length_size << 8]);
    }
}

fn write_addresses(table: &mut Writer, calls: &CallGraph, plan: &Plan) {
    let targets: Vec<_> =
        calls.functions.iter().zip(0..).filter(|(node, _)| node.is_entry).collect();
    table.part(targets.len());
    for (node, number) in targets {
        let entry = table.program[node.piece].entry();
        table.program.append_pointer(table.section, entry.into());
        // An address has 8 bytes on any machine.
        let end = table.here().next_multiple_of(8);
        table.data().resize(end as usize, 0);
        table.words([number, 0]);
    }
    table.part(plan.variable_shapes.len());
    for (&symbol, &shape) in plan.variables.shared.iter().zip(&plan.variable_shapes) {
        let relocation = Relocation { offset: table.here(), kind: R_X86_64_64, symbol, addend: 0 };
        table.program.object[table.section].relocations.push(relocation);
        table.words([0, 0, shape, 0]);
    }
}
