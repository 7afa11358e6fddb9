//! Numbers the places at which moved code needs the kernel, and the addresses that it names.

use std::collections::HashMap;

use elfmodel::code::{Insn, Label, PieceId, Role, Target, Traits};
use elfmodel::elf::{Place as Definition, SectionId, SymbolId};
use elfmodel::{Error, Result};
use iced_x86::{Instruction, Mnemonic, OpKind};
use rewrite::calls::address_taken;

use super::steps::{Callee, Notes, Step};
use super::values::Sources;
use super::{Carving, Code};
use crate::calls::body::{Bodies, Body};

/// What a site asks for. `kmod/carving.h` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Memory is read.
    Load = 1,
    /// It is written.
    Store,
    /// It is read, and then written.
    Update,
    /// `movs`
    Movs,
    /// `stos`
    Stos,
    /// `memcpy` or `memmove`
    Copy,
    /// `memset`
    Fill,
    /// A `WARN`.
    Warn,
    /// A `BUG`, or a failed check of the compiler's.
    Bug,
    /// A function that needs nothing of the calling task.
    Library,
    /// Any other function in the kernel.
    Call,
    /// A function through a pointer.
    Indirect,
}

/// How a function is called.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    /// How many of `%rdi`, `%rsi`, `%rdx`, `%rcx`, `%r8`, `%r9` and `%rax` it gets.
    pub registers: u8,
    /// The words of arguments on the stack.
    pub words: u8,
    /// How many of `%rax`, `%rdx` and `%rcx` it sets.
    pub results: u8,
    /// Whether its result is too small for a pointer.
    pub returns_number: bool,
}

impl Signature {
    /// All that any function may need.
    pub const UNKNOWN: Self = Self { registers: 7, words: 16, results: 3, returns_number: false };
    const NONE: Self = Self { registers: 0, words: 0, results: 0, returns_number: false };
}

/// A place at which moved code needs the kernel.
#[derive(Clone, Debug)]
pub struct Site {
    /// What it asks for.
    pub kind: Kind,
    /// The bytes of an access.
    pub size: u8,
    /// It is atomic.
    pub is_locked: bool,
    /// A register counts bits from its address.
    pub counts_bits: bool,
    /// It has a `rep` prefix.
    pub repeats: bool,
    /// The function that it calls, if that is fixed.
    pub callee: Option<Target>,
    /// The registers and words that pass.
    pub signature: Signature,
    /// A bit for each of those registers that may hold nothing of use.
    pub dead: u8,
    /// The number of its function among the moved ones.
    pub function: usize,
    /// Its offset in the original function, whose cold parts count on from its end.
    pub offset: u32,
    /// An address or a target, and then a value or each register.
    pub operands: Vec<Sources>,
}

/// An address that the loader fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The start of a section of data.
    Section(SectionId),
    /// An import.
    Import(SymbolId),
    /// A place in the module's code.
    Code(Label),
    /// A stub that jumps there.
    Way(Target),
}

/// A function that moves.
#[derive(Clone, Debug)]
pub struct Moved {
    /// Its index in the call graph.
    pub index: usize,
    /// The piece with its entry.
    pub piece: PieceId,
    /// The number of the place of its stub.
    pub place: u32,
    /// Whether what stays can call it.
    pub is_entered: bool,
    /// Whether it, or a function that it jumps to, may read arguments on the stack.
    pub reads_stack: bool,
    /// Where `%rax` and `%rdx` come from when it returns.
    pub results: [Sources; 2],
    /// Whether its result may be a small negative number of 64 bits.
    pub may_return_error: bool,
}

pub(super) struct Function<'b> {
    pub moved: Moved,
    pub body: Body<'b>,
    pub has_address_taken: bool,
    /// For each position that can be reached: its step, and the number of its first site.
    pub steps: Vec<Option<(Step, u32)>>,
}

pub(super) struct Plan<'b> {
    pub functions: Vec<Function<'b>>,
    /// For each function of the graph, its number among the moved ones.
    pub numbers: Vec<Option<usize>>,
    pub sites: Vec<Site>,
    pub places: Places,
}

#[derive(Default)]
pub(super) struct Places {
    all: Vec<Place>,
    numbers: HashMap<Place, u32>,
}

impl Places {
    pub fn number(&mut self, place: Place) -> u32 {
        *self.numbers.entry(place).or_insert_with(|| {
            self.all.push(place);
            self.all.len() as u32 - 1
        })
    }

    /// The number of an address's place, and its distance from that.
    pub fn locate(&mut self, body: &Body, target: Target) -> (u32, i64) {
        let (program, graph) = (body.all.program, body.all.graph);
        let (place, offset) = match target {
            // What remains of a function's own places, as in `_THIS_IP_`, is its stub.
            Target::Code { label, .. } if body.position(label).is_some() => {
                (Place::Code(program[graph.functions[body.function].piece].entry()), 0)
            }
            Target::Code { label, delta, .. } => (Place::Code(label), delta.into()),
            Target::Symbol { symbol, addend } => match program.object[symbol].place {
                Definition::Section(section) => (
                    Place::Section(section),
                    addend.wrapping_add_unsigned(program.object[symbol].value),
                ),
                _ => (Place::Import(symbol), addend),
            },
        };
        (self.number(place), offset)
    }
}

/// The addresses in an instruction's displacement and in its immediate.
pub(super) fn named_by(body: &Body, insn: &Insn, decoded: &Instruction) -> [Option<Target>; 2] {
    let operands = body.all.program.operands(insn).iter();
    let mut named = [None; 2];
    for operand in operands.filter(|it| !it.role.is_edge()) {
        let is_immediate = operand.role == Role::Address && decoded.mnemonic() != Mnemonic::Lea;
        named[usize::from(is_immediate)] = Some(operand.target);
    }
    named
}

/// Whether it is `bt`, `bts`, `btr` or `btc` of memory, with a register.
pub(super) fn counts_bits(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(decoded.mnemonic(), Bt | Bts | Btr | Btc) && decoded.op1_kind() == OpKind::Register
}

impl<'b> Plan<'b> {
    pub fn new(
        bodies: &'b Bodies<'b>,
        moved: &[usize],
        signature_of: &dyn Fn(Target) -> Signature,
    ) -> Result<Self> {
        let (program, graph) = (bodies.program, bodies.graph);
        let mut numbers = vec![None; graph.functions.len()];
        moved.iter().enumerate().for_each(|(number, &index)| numbers[index] = Some(number));
        let mut is_entered: Vec<_> = graph.functions.iter().map(|node| node.is_entry).collect();
        let stays = |piece| graph.function_of(piece).is_none_or(|index| numbers[index].is_none());
        for (_, operand) in
            program.piece_ids().filter(|&it| stays(it)).flat_map(|it| program.operands_in(it))
        {
            if let Some(index) =
                operand.target.label().and_then(|it| graph.function_at(program, it))
            {
                is_entered[index] = true;
            }
        }
        let mut is_taken = vec![false; graph.functions.len()];
        address_taken(program, graph, bodies.jump_tables)
            .into_iter()
            .for_each(|it| is_taken[it] = true);

        let mut plan =
            Self { functions: Vec::new(), numbers, sites: Vec::new(), places: Places::default() };
        let mut notes = Notes::new(bodies);
        for body in bodies.iter() {
            let (index, node) = (body.function, &graph.functions[body.function]);
            if plan.numbers[index].is_none() {
                continue;
            }
            let steps = notes
                .steps(&body)
                .map_err(|(what, at)| program.error_at(body.insns[at].label, what))?;
            let mut offset = 0;
            let mut numbered = Vec::with_capacity(steps.len());
            for (position, step) in steps.into_iter().enumerate() {
                numbered.push(step.map(|step| (step, plan.sites.len() as u32)));
                step.into_iter()
                    .for_each(|step| plan.add_sites(&body, position, step, offset, signature_of));
                offset += u32::from(body.insns[position].len);
            }
            let moved = Moved {
                index,
                piece: node.piece,
                place: plan.places.number(Place::Code(program[node.piece].entry())),
                is_entered: is_entered[index],
                reads_stack: false,
                results: Default::default(),
                may_return_error: false,
            };
            plan.functions.push(Function {
                moved,
                body,
                has_address_taken: is_taken[index],
                steps: numbered,
            });
        }
        if plan.functions.len() > usize::from(u16::MAX) {
            return Err(Error::Unsupported("more than 65,535 functions move".into()));
        }
        Ok(plan)
    }

    fn add_sites(
        &mut self,
        body: &Body,
        position: usize,
        step: Step,
        offset: u32,
        signature_of: &dyn Fn(Target) -> Signature,
    ) {
        let site = |kind, size| Site {
            kind,
            size,
            is_locked: false,
            counts_bits: false,
            repeats: false,
            callee: None,
            signature: Signature::NONE,
            dead: 0,
            function: self.functions.len(),
            offset,
            operands: Vec::new(),
        };
        let call = |kind, target| Site {
            callee: Some(target),
            signature: signature_of(target),
            ..site(kind, 0)
        };
        let with = |registers| Signature { registers, ..Signature::NONE };
        let indirect = || Site { signature: Signature::UNKNOWN, ..site(Kind::Indirect, 0) };
        match step {
            Step::Access { kind, size } => {
                let decoded = body.decode(position);
                self.sites.push(Site {
                    is_locked: decoded.has_lock_prefix() || decoded.mnemonic() == Mnemonic::Xchg,
                    counts_bits: counts_bits(&decoded),
                    repeats: decoded.is_string_instruction()
                        && (decoded.has_rep_prefix() || decoded.has_repne_prefix()),
                    signature: with(if decoded.is_string_instruction() { 7 } else { 0 }),
                    ..site(kind, size)
                });
            }
            Step::Switch { .. } => self.sites.push(site(Kind::Load, 4)),
            Step::Warn => self.sites.push(site(Kind::Warn, 0)),
            Step::Bug => self.sites.push(site(Kind::Bug, 0)),
            Step::Call { callee, .. } => match callee {
                Callee::Own(index) if self.numbers[index].is_some() => {}
                Callee::Own(index) => {
                    let entry = body.all.program[body.all.graph.functions[index].piece].entry();
                    self.sites.push(call(Kind::Call, entry.into()));
                }
                Callee::Kernel(_, kind @ (Kind::Copy | Kind::Fill)) => {
                    self.sites.push(Site {
                        signature: Signature { results: 1, ..with(3) },
                        ..site(kind, 0)
                    });
                }
                Callee::Kernel(target, kind) => self.sites.push(call(kind, target)),
                Callee::Memory if !body.insns[position].is(Traits::ON_STACK) => {
                    self.sites.extend([site(Kind::Load, 8), indirect()]);
                }
                Callee::Register(_) | Callee::Memory => self.sites.push(indirect()),
            },
            Step::Skip | Step::Plain | Step::PerCpu(_) | Step::Jump { .. } | Step::Return => {}
        }
    }

    pub fn finish(self, code: Code) -> Carving {
        let functions = self.functions.into_iter().map(|it| it.moved).collect();
        Carving { functions, sites: self.sites, places: self.places.all, code }
    }
}
