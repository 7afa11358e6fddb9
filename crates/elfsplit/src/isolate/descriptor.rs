//! Writes what `elfsplit.ko` reads of an isolated module. `docs/isolate-format.md` describes it.

use std::collections::HashMap;

use annotations::{Constant, Op};
use elfmodel::Result;
use elfmodel::code::{Label, Program, Target};
use elfmodel::elf::constants::{SHF_WRITE, STB_LOCAL, STT_OBJECT, SectionFlags};
use elfmodel::elf::{Place, SectionId, Symbol, SymbolId};
use x86rewrite::passes::isolate::{self as pass, Compiled, Counts, Stub, Survey, Way};

use super::IsolateOptions;
use super::plan::{Crossing, MAX_STACK_WORDS, Plan, Subject};

const STATE_SECTION: &str = ".elfsplit.state";
const SYMBOL: &str = "__elfsplit_isolation";
pub(crate) const MAGIC: &[u8; 8] = b"ELFISOLT";
const HEADER_SIZE: usize = 40;
const CONTRACT_SIZE: usize = 48;
const OP_SIZE: usize = 24;

/// Rewrites the code by the plan, and adds the descriptor.
pub(super) fn add(
    program: &mut Program,
    survey: &Survey,
    plan: &Plan,
    options: &IsolateOptions,
) -> Result<Counts> {
    let section = program.object.add_section(rewrite::ISOLATE_SECTION, SectionFlags(0), 8);
    let state = program.object.add_section(STATE_SECTION, SHF_WRITE, 8);
    program.object[state].data = vec![0; 8].into();
    let (start, state) =
        (program.object.section_symbol(section), program.object.section_symbol(state));

    let grants = plan.grants.iter().flat_map(|grant| grant.ops(program));
    let load: Vec<_> = grants.chain(plan.load.iter().cloned()).collect();
    let first_op = HEADER_SIZE + plan.crossings.len() * CONTRACT_SIZE + survey.left_alone.len() * 8;
    let stubs = stubs_of(plan, start, first_op + program_size(&load), !options.interpreted);
    let (counts, labels) = pass::apply(program, survey, &stubs)?;

    let programs = plan.crossings.iter().flat_map(|it| [&it.contract.pre, &it.contract.post]);
    let is_old = programs.clone().chain([&load]).flatten().all(Op::is_in_first_format);
    let version = if options.interpreted && is_old { 1 } else { 2 };
    let mut writer = Writer {
        first_text: first_op + programs.chain([&load]).map(|ops| program_size(ops)).sum::<usize>(),
        first_pointer: plan
            .crossings
            .iter()
            .take_while(|it| !matches!(it.subject, Subject::Pointer))
            .count(),
        next_op: first_op,
        texts: Vec::new(),
        known_texts: HashMap::new(),
        program,
        section,
        start,
        state,
    };

    let first = writer.place_program(&load, 0);
    let sizes = [plan.crossings.len() as u32, survey.left_alone.len() as u32];
    writer.bytes(MAGIC);
    writer.words(&[version, options.audit.into(), sizes[0], sizes[1], first, 0]);
    writer.pointer(Some(state.into()));
    let mut labels = labels.into_iter();
    for crossing in &plan.crossings {
        writer.contract(crossing, way_of(crossing).and_then(|_| labels.next()));
    }
    for &function in survey.left_alone.keys() {
        writer.pointer(Some(writer.program[function].entry().into()));
    }
    writer.ops(&load, None);
    for (index, Crossing { contract, .. }) in plan.crossings.iter().enumerate() {
        let own = (version > 1).then_some(HEADER_SIZE + index * CONTRACT_SIZE);
        [&contract.pre, &contract.post].into_iter().for_each(|ops| writer.ops(ops, own));
    }
    let texts = std::mem::take(&mut writer.texts);
    writer.bytes(&texts);

    let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(section));
    symbol.size = program.object[section].size();
    program.object.add_symbol(symbol);
    Ok(counts)
}

/// The programs of the contracts will follow each other from `next_op` on.
fn stubs_of(plan: &Plan, start: SymbolId, mut next_op: usize, compiles: bool) -> Vec<Stub<'_>> {
    let mut stubs = Vec::new();
    for (index, crossing) in plan.crossings.iter().enumerate() {
        let mut addresses = Vec::new();
        for ops in [&crossing.contract.pre, &crossing.contract.post] {
            let offsets = (next_op..).step_by(OP_SIZE).take(ops.len());
            addresses.extend(offsets.map(|it| Target::Symbol { symbol: start, addend: it as i64 }));
            next_op += program_size(ops);
        }
        let compiles = compiles && matches!(crossing.subject, Subject::Import(_));
        let compiled = Compiled::new(&crossing.contract, addresses).filter(|_| compiles);
        let contract = contract_at(start, index);
        stubs.extend(way_of(crossing).map(|way| Stub { way, contract, compiled }));
    }
    stubs
}

fn way_of(Crossing { subject, contract, is_annotated }: &Crossing) -> Option<Way> {
    match *subject {
        Subject::Entry(function) => Some(Way::Entry(function)),
        Subject::Inside(function) => Some(Way::Inside(function)),
        Subject::Import(_) if *is_annotated && contract.is_empty() => None,
        Subject::Import(import) if contract.post.is_empty() => Some(Way::Before(import)),
        Subject::Import(import) => Some(Way::Around(import)),
        Subject::Pointer => None,
    }
}

fn contract_at(symbol: SymbolId, index: usize) -> Target {
    Target::Symbol { symbol, addend: (HEADER_SIZE + index * CONTRACT_SIZE) as i64 }
}

/// A program ends in an operation of zeros. An empty one takes no room.
fn program_size(ops: &[Op]) -> usize {
    if ops.is_empty() { 0 } else { (ops.len() + 1) * OP_SIZE }
}

struct Writer<'p, 'a> {
    program: &'p mut Program<'a>,
    section: SectionId,
    start: SymbolId,
    state: SymbolId,
    /// The index of the first contract for a type of pointer.
    first_pointer: usize,
    next_op: usize,
    first_text: usize,
    texts: Vec<u8>,
    known_texts: HashMap<String, usize>,
}

impl Writer<'_, '_> {
    fn here(&self) -> usize {
        self.program.object[self.section].data.len()
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.program.object[self.section].data.to_mut().extend(bytes);
    }

    fn words(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.bytes(&word.to_le_bytes()));
    }

    fn pointer(&mut self, target: Option<Target>) {
        match target {
            Some(target) => self.program.append_pointer(self.section, target),
            None => self.bytes(&[0; 8]),
        }
    }

    /// Takes room for a program, and gives its distance from `origin`; 0 for none.
    fn place_program(&mut self, ops: &[Op], origin: usize) -> u32 {
        self.next_op += program_size(ops);
        if ops.is_empty() { 0 } else { (self.next_op - program_size(ops) - origin) as u32 }
    }

    fn place_text(&mut self, text: String, origin: usize) -> u32 {
        let offset = *self.known_texts.entry(text).or_insert_with_key(|text| {
            self.texts.extend(text.bytes().chain([0]));
            self.texts.len() - text.len() - 1
        });
        (self.first_text + offset - origin) as u32
    }

    fn contract(&mut self, crossing: &Crossing, stub: Option<Label>) {
        let (Crossing { subject, contract, is_annotated }, origin) = (crossing, self.here());
        let (kind, import) = match *subject {
            Subject::Entry(_) => (1, None),
            Subject::Import(import) => (2, Some(import.into())),
            Subject::Inside(_) => (3, None),
            Subject::Pointer => (4, None),
        };
        self.pointer(stub.map(Target::from));
        self.pointer(import);
        self.pointer(Some(self.state.into()));
        let [pre, post] = [&contract.pre, &contract.post].map(|it| self.place_program(it, origin));
        let name = self.place_text(contract.name.clone(), origin);
        self.words(&[contract.type_id, contract.fails as u32, pre, post, name]);
        let stack_words = contract.stack_words.unwrap_or(u32::MAX).min(MAX_STACK_WORDS) as u8;
        self.bytes(&[kind, u8::from(!is_annotated), contract.is_fatal.into(), stack_words]);
    }

    fn ops(&mut self, ops: &[Op], contract: Option<usize>) {
        for op in ops {
            let origin = self.here();
            self.bytes(&[op.code, op.to, op.left, op.right]);
            self.bytes(&op.offset.to_le_bytes());
            match op.constant {
                Constant::Number(number) => self.bytes(&number.to_le_bytes()),
                Constant::Symbol(symbol) => self.pointer(Some(SymbolId(symbol).into())),
                Constant::Contract(index) => {
                    self.pointer(Some(contract_at(self.start, self.first_pointer + index)));
                }
            }
            // Without its folder, so that the output does not depend on where the file lay.
            let place = op.source.as_ref().map(|source| {
                let file = source.file.rsplit('/').next().unwrap_or_default();
                format!("{file}:{}:{}", source.line, source.column)
            });
            let place = place.map_or(0, |place| self.place_text(place, origin));
            self.words(&[place, contract.map_or(0, |contract| (origin - contract) as u32)]);
        }
        self.bytes(&[0; OP_SIZE][..program_size(ops).min(OP_SIZE)]);
    }
}
