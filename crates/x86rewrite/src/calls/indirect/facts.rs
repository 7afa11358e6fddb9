//! What each function stores, copies, passes and returns.

use elfmodel::code::{Flow, Traits};
use iced_x86::{InstructionInfoFactory, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::data::Data;
use super::trace::{ARGUMENTS, STACK_ARGUMENTS, Tracer};
use super::values::{Root, Term, Value, Values};
use crate::asm::{RAX, RCX};
use crate::calls::Callee;
use crate::calls::body::Bodies;

/// The most bytes of a block copy that are followed, and the guess where its length is not constant.
const MAX_COPY: i32 = 1024;
/// Among how many stores before a string instruction the ends of its block are looked for.
const RECENT_STORES: usize = 4;
/// How far before a call its pushes may stand.
const MAX_SETUP: usize = 48;

/// A word that is written to memory.
pub struct Store {
    pub address: Value,
    pub value: Value,
}

/// A call through a pointer.
pub struct IndirectCall {
    pub caller: usize,
    pub pointer: Value,
    pub arguments: Vec<Value>,
}

/// The facts of a whole program.
pub struct Facts {
    pub values: Values,
    /// A block copy is a store for each of its words.
    pub stores: Vec<Store>,
    pub indirect: Vec<IndirectCall>,
    /// What the program itself passes for each [`Root::Argument`] and returns for each [`Root::Result`].
    pub sources: FxHashMap<Root, Vec<Value>>,
    /// Each function that is passed to the kernel, with each other argument of that call.
    pub callbacks: Vec<(u32, Value)>,
    /// The pairs of indirect call and target whose arguments are in `sources`.
    bound: FxHashSet<(usize, u32)>,
}

impl Facts {
    pub fn gather(bodies: &Bodies, data: &Data) -> Self {
        // The values join the other facts at the end, since the tracers hold them until then.
        let (stores, indirect, sources, callbacks, bound) = Default::default();
        let mut facts = Self { values: Values::new(), stores, indirect, sources, callbacks, bound };
        let sites = bodies.graph.sites.iter().filter(|site| site.callee == Callee::Indirect);
        let indirect_sites: FxHashSet<_> = sites.map(|site| (site.piece, site.index)).collect();
        let (mut values, mut info) = (Values::new(), InstructionInfoFactory::new());
        for body in bodies.iter() {
            let mut tracer = Tracer::new(&body, data, &mut values, &mut info);
            for (position, insn) in body.insns.iter().enumerate() {
                match insn.flow {
                    Flow::Next => facts.note_write(&mut tracer, position),
                    Flow::Call | Flow::Jump if !insn.is(Traits::TRACE) => {
                        facts.note_branch(&mut tracer, position);
                    }
                    Flow::IndirectCall | Flow::IndirectJump
                        if indirect_sites.contains(&body.place(position)) =>
                    {
                        let pointer = match insn.register() {
                            Some(register) => tracer.register(position, register),
                            None => tracer.operand(position, 0),
                        };
                        let arguments = arguments(&mut tracer, position);
                        facts.indirect.push(IndirectCall {
                            caller: body.function,
                            pointer,
                            arguments,
                        });
                    }
                    Flow::Return => {
                        let result = tracer.register(position, RAX);
                        facts.add_source(Root::Result(body.function as u32), result);
                    }
                    _ => {}
                }
            }
        }
        Self { values, ..facts }
    }

    /// Passes the arguments of each indirect call, by its index, to these functions too. Returns whether that is news.
    pub fn bind<'t>(&mut self, targets: impl Fn(usize) -> Option<&'t [u32]>) -> bool {
        let before = self.bound.len();
        for call in 0..self.indirect.len() {
            for &target in targets(call).unwrap_or_default() {
                if self.bound.insert((call, target)) {
                    self.pass(target, self.indirect[call].arguments.clone());
                }
            }
        }
        self.bound.len() > before
    }

    fn add_source(&mut self, root: Root, value: Value) {
        if value != Value::NONE {
            self.sources.entry(root).or_default().push(value);
        }
    }

    fn pass(&mut self, function: u32, arguments: Vec<Value>) {
        for (number, value) in (0..).zip(arguments) {
            self.add_source(Root::Argument(function, number), value);
        }
    }

    fn note_write(&mut self, tracer: &mut Tracer, position: usize) {
        let insn = tracer.decoded[position];
        if tracer.is_store(position) {
            let value = tracer.operand(position, 1);
            if value != Value::NONE {
                self.stores.push(Store { address: tracer.address(position), value });
            }
        } else if insn.is_string_instruction()
            && matches!(insn.mnemonic(), Mnemonic::Movsq | Mnemonic::Movsd | Mnemonic::Movsb)
        {
            let count =
                if insn.has_rep_prefix() { tracer.constant(position, RCX) } else { Some(1) };
            let unit = insn.memory_size().size() as i32;
            self.note_copy(tracer, position, count.map(|count| count.saturating_mul(unit)));
            if count.is_none() {
                self.fill_aligned_copy(tracer.values);
            }
        }
    }

    /// String instructions and `memcpy` take their addresses in the same registers.
    fn note_copy(&mut self, tracer: &mut Tracer, position: usize, length: Option<i32>) {
        let [to, from] = [0, 1].map(|number| tracer.register(position, ARGUMENTS[number]));
        // Of a copy whose length varies, only a static source can be told from a buffer.
        let is_static = tracer.values[from].iter().any(|term| matches!(term.root, Root::Known(_)));
        let length = length.unwrap_or(if is_static { MAX_COPY } else { 0 }).min(MAX_COPY);
        self.copy_words(tracer.values, to, from, length);
    }

    /// GCC may move a block's first and last word, and then the rest from the next aligned address on.
    fn fill_aligned_copy(&mut self, values: &mut Values) {
        let moved_word = |store: &Store| match values[store.value] {
            [Term { root: Root::Load(from), offset: 0, .. }] => Some((store.address, from)),
            _ => None,
        };
        let recent: Vec<_> =
            self.stores.iter().rev().take(RECENT_STORES).filter_map(moved_word).collect();
        for &(to, from) in &recent {
            for &last in &recent {
                let offset = |value: Value| values[value].first().map_or(0, |term| term.offset);
                let distance = offset(last.0).wrapping_sub(offset(to));
                if (1..MAX_COPY).contains(&distance)
                    && last
                        == (values.plus(to, distance, false), values.plus(from, distance, false))
                {
                    self.copy_words(values, to, from, distance);
                }
            }
        }
    }

    fn copy_words(&mut self, values: &mut Values, to: Value, from: Value, length: i32) {
        for offset in (0..length.saturating_sub(7)).step_by(8) {
            let source = values.plus(from, offset, false);
            let value = values.one(Root::Load(source));
            self.stores.push(Store { address: values.plus(to, offset, false), value });
        }
    }

    fn note_branch(&mut self, tracer: &mut Tracer, position: usize) {
        match (tracer.callee(position), tracer.import(position)) {
            (Some(callee), _) => self.pass(callee, arguments(tracer, position)),
            (_, Some("memcpy" | "memmove" | "__memcpy" | "__memmove")) => {
                let length = tracer.constant(position, ARGUMENTS[2]);
                self.note_copy(tracer, position, length);
            }
            (_, Some(_)) => {
                let arguments = ARGUMENTS.map(|register| tracer.register(position, register));
                for function in arguments.iter().flat_map(|&value| tracer.values.functions(value)) {
                    self.callbacks.extend(arguments.map(|value| (function, value)));
                }
            }
            _ => return,
        }
        if tracer.body.insns[position].flow == Flow::Jump {
            let result = tracer.returned(position);
            self.add_source(Root::Result(tracer.body.function as u32), result);
        }
    }
}

/// The registers at a call, then the pushes before it. Those that it does not take do no harm.
fn arguments(tracer: &mut Tracer, call: usize) -> Vec<Value> {
    let mut arguments = ARGUMENTS.map(|register| tracer.register(call, register)).to_vec();
    let insns = &tracer.body.insns;
    let setup = (0..call).rev().take(MAX_SETUP).take_while(|&position| {
        insns[position].flow == Flow::Next && !insns[position].is(Traits::SETS_STACK)
    });
    let pushes = setup.filter(|&at| tracer.decoded[at].mnemonic() == Mnemonic::Push);
    for push in pushes.take(STACK_ARGUMENTS).collect::<Vec<_>>() {
        arguments.push(tracer.operand(push, 0));
    }
    arguments
}
