//! Finds the loads that feed indirect branches, and the stores of functions' addresses.
//!
//! A value that is an argument is followed into every direct caller.

use std::collections::{BTreeSet, HashMap, HashSet};

use elfmodel::code::{Flow, Insn, Kind, PieceId, Program, Role, Traits};
use iced_x86::InstructionInfoFactory;
use rewrite::calls::{CallGraph, Callee, address_taken};

use super::origins::{Origin, Paths};
use super::{Gap, Outcome, Untraced};
use crate::calls::body::{Bodies, Body};
use crate::lift::is_thunks;
use crate::passes::fptr;
use crate::passes::kernel::alternate;
use crate::passes::split::{Reason, jump_tables};

/// An instruction, by its piece and its index there.
pub(super) type Place = (PieceId, usize);
/// A function's index, and the register of one of its arguments.
type Parameter = (usize, u8);

/// What to change, and the account of it.
pub(super) struct Survey {
    pub loads: BTreeSet<Place>,
    pub stores: Vec<Place>,
    pub outcome: Outcome,
}

/// `exclusion` tells why a function must stay as it is.
pub(super) fn new(program: &Program, exclusion: &dyn Fn(PieceId) -> Option<Reason>) -> Survey {
    let jump_tables = jump_tables::find(program);
    let graph = CallGraph::new(program, &jump_tables);
    let bodies = Bodies::new(program, &graph, &jump_tables);
    let kernel = Kernel::new(&bodies, exclusion, address_taken(program, &graph, &jump_tables));

    let (mut loads, mut outcome) = (BTreeSet::new(), Outcome::default());
    for (function, paths) in kernel.functions.iter().enumerate() {
        for position in 0..paths.body.insns.len() {
            let (piece, index) = paths.body.place(position);
            // A thunk or a replacement is the second half of a branch that stands elsewhere.
            if !fptr::needs_check(program, piece, index, &jump_tables)
                || program[piece].kind == Kind::Fragment
                || is_thunks(&program.object[program[piece].section].name)
            {
                continue;
            }
            let (found, gap) = kernel.trace(function, paths.of_target(position));
            match gap {
                Some(gap) => {
                    let place = program.describe(paths.body.insns[position].label);
                    outcome.untraced.push(Untraced { place, gap });
                }
                None if found.is_empty() => outcome.constant += 1,
                None => outcome.checked += 1,
            }
            loads.extend(found);
        }
    }
    let stores = kernel.stores_of_functions();
    (outcome.loads, outcome.stores) = (loads.len(), stores.len());
    Survey { loads, stores, outcome }
}

/// All by the index of a function.
struct Kernel<'b> {
    program: &'b Program<'b>,
    functions: Vec<Paths<'b>>,
    exclusions: Vec<Option<Reason>>,
    /// The direct calls of each, as the caller's index and a position in it.
    callers: Vec<Vec<(usize, usize)>>,
    has_unknown_callers: HashSet<usize>,
}

impl<'b> Kernel<'b> {
    fn new(
        bodies: &'b Bodies<'b>,
        exclusion: &dyn Fn(PieceId) -> Option<Reason>,
        address_taken: Vec<usize>,
    ) -> Self {
        let (program, graph) = (bodies.program, bodies.graph);
        let returns: Vec<_> = bodies.iter().map(|body| may_return(&body)).collect();
        let comes_back = |call: &Insn| {
            let callee = program.branch_target(call).and_then(|target| target.label());
            callee.and_then(|at| graph.entered_at(program, at)).is_none_or(|it| returns[it])
        };
        let mut info = InstructionInfoFactory::new();
        let functions: Vec<_> =
            bodies.iter().map(|body| Paths::new(body, &mut info, comes_back)).collect();

        let mut callers = vec![Vec::new(); functions.len()];
        for site in &graph.sites {
            if let Callee::Function(callee) = site.callee {
                let label = program[site.piece].body[site.index].label;
                let position = functions[site.caller].body.position(label);
                callers[callee].extend(position.map(|position| (site.caller, position)));
            }
        }
        let exclusions = graph.functions.iter().map(|node| exclusion(node.piece)).collect();
        let has_unknown_callers = address_taken.into_iter().collect();
        Self { program, functions, exclusions, callers, has_unknown_callers }
    }

    /// What each direct caller passes.
    fn passed(&self, (callee, register): Parameter) -> impl Iterator<Item = (usize, Vec<Origin>)> {
        let callers = self.callers[callee].iter();
        callers.map(move |&(caller, at)| (caller, self.functions[caller].of_register(at, register)))
    }

    /// The loads to check for a target with these origins, and why that may not be all.
    fn trace(&self, function: usize, origins: Vec<Origin>) -> (Vec<Place>, Option<Gap>) {
        let (mut loads, mut gaps, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut pending = vec![(function, origins)];
        while let Some((function, origins)) = pending.pop() {
            for origin in origins {
                match origin {
                    Origin::Load(position) => match self.obstacle(function, position) {
                        Some(gap) => gaps.push(gap),
                        None => loads.push(self.functions[function].body.place(position)),
                    },
                    Origin::Argument(register) if seen.insert((function, register)) => {
                        let is_open = self.has_unknown_callers.contains(&function);
                        gaps.extend(is_open.then_some(Gap::Argument));
                        pending.extend(self.passed((function, register)));
                    }
                    Origin::Lost(gap) => gaps.push(gap),
                    _ => {}
                }
            }
        }
        (loads, gaps.into_iter().next())
    }

    /// Why the load or store at a position must stay as it is.
    fn obstacle(&self, function: usize, position: usize) -> Option<Gap> {
        if let Some(reason) = &self.exclusions[function] {
            return Some(Gap::LeftAlone(reason.clone()));
        }
        let (program, body) = (self.program, &self.functions[function].body);
        let (insn, (piece, index)) = (body.insns[position], body.place(position));
        let is_plain = match insn.flow {
            // With no prefix but REX.W, and no entry in the table of exceptions.
            Flow::Next => {
                program.bytes(insn)[0] & 0xf8 == 0x48
                    && !insn.is(Traits::FIXED)
                    && program.operands(insn).iter().all(|it| it.role != Role::Detour)
            }
            _ => {
                program.bytes(insn)[0] != 0x67
                    && fptr::obstacle(program, piece, index).is_none()
                    && alternate::obstacle(program, piece, &[index]).is_none()
            }
        };
        (!is_plain).then_some(Gap::Unusual)
    }

    /// The stores whose value is, on some path, a function that the kernel's code names.
    fn stores_of_functions(&self) -> Vec<Place> {
        let mut stores = Vec::new();
        for (function, paths) in self.functions.iter().enumerate() {
            for position in 0..paths.body.insns.len() {
                let origins = paths.of_stored(position);
                if !origins.is_empty() && self.obstacle(function, position).is_none() {
                    stores.push((function, position, origins));
                }
            }
        }
        let stored = stores.iter().flat_map(|(function, _, all)| parameters(*function, all));
        let carriers = self.carriers_of_functions(stored.collect());
        stores.retain(|(function, _, origins)| {
            origins.contains(&Origin::Function)
                || parameters(*function, origins).any(|it| carriers.contains(&it))
        });
        stores.iter().map(|&(function, at, _)| self.functions[function].body.place(at)).collect()
    }

    /// Of these parameters and those that feed them, the ones in which a function may arrive.
    fn carriers_of_functions(&self, mut pending: Vec<Parameter>) -> HashSet<Parameter> {
        let (mut seen, mut reached) = (HashSet::new(), Vec::new());
        let mut feeds: HashMap<_, Vec<_>> = HashMap::new();
        while let Some(parameter) = pending.pop() {
            if !seen.insert(parameter) {
                continue;
            }
            for (caller, origins) in self.passed(parameter) {
                reached.extend(origins.contains(&Origin::Function).then_some(parameter));
                for source in parameters(caller, &origins) {
                    feeds.entry(source).or_default().push(parameter);
                    pending.push(source);
                }
            }
        }
        let mut carriers = HashSet::new();
        while let Some(parameter) = reached.pop() {
            carriers.insert(parameter);
            reached.extend(feeds.remove(&parameter).into_iter().flatten());
        }
        carriers
    }
}

fn parameters(function: usize, origins: &[Origin]) -> impl Iterator<Item = Parameter> {
    origins.iter().filter_map(move |origin| match *origin {
        Origin::Argument(register) => Some((function, register)),
        _ => None,
    })
}

/// A compiler gives a function that never returns neither a return nor a tail call.
fn may_return(body: &Body) -> bool {
    let is_compiled = body.all.program[body.place(0).0].kind == Kind::Function;
    !is_compiled
        || body.insns.iter().enumerate().any(|(position, insn)| match insn.flow {
            Flow::Return | Flow::IndirectJump => true,
            Flow::Jump => body.jumps(position).next().is_none(),
            _ => false,
        })
}
