//! Decides which probes a module gets, and what each one counts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use elfmodel::Result;
use elfmodel::code::{Flow, PieceId, Program};
use elfmodel::elf::SymbolId;
use profile::{Profile, Side};
use rewrite::calls::{CallGraph, Callee, Site};
use rewrite::probes::Spot;
use rewrite::split::Reason;
use x86rewrite::passes::carve;

use super::shapes::{Shapes, Signature, UNKNOWN};
use super::table::{Flags, KERNEL, Record};
use super::variables::Variables;
use crate::machine::probe_obstacle;
use crate::{Instrumented, LeftAlone};

pub(super) struct Plan {
    /// Sites that count the same thing share a record.
    pub records: Vec<Record>,
    /// Each probe's place, and its index into `records`.
    pub probes: Vec<(PieceId, Spot, usize)>,
    /// For each function of the graph.
    pub signatures: Vec<Signature>,
    pub variables: Variables,
    /// For each shared variable.
    pub variable_shapes: Vec<u32>,
    indices: HashMap<Record, usize>,
    imports: BTreeMap<SymbolId, Signature>,
    /// The functions with an entry or a call that is not counted, and the first reason for each.
    uncounted: BTreeMap<usize, Reason>,
}

impl Plan {
    pub fn new(program: &Program, calls: &CallGraph, shapes: &mut Shapes) -> Result<Self> {
        let object = &program.object;
        let signature = |piece: PieceId| {
            let names: Vec<_> = program[piece].names().map(|name| &*object[name].name).collect();
            shapes.signature(&names, true)
        };
        let pieces = calls.functions.iter().map(|node| node.piece);
        let signatures = pieces.map(signature).collect::<Result<_>>()?;
        let variables = match shapes.has_types() {
            true => Variables::new(program, calls),
            false => Variables::none(calls),
        };
        let variable_shapes = (variables.shared.iter().map(|&id| &object[id]))
            .map(|symbol| shapes.variable(&symbol.name, symbol.size.try_into().unwrap_or(u32::MAX)))
            .collect::<Result<_>>()?;
        let mut plan = Self {
            records: Vec::new(),
            probes: Vec::new(),
            signatures,
            variables,
            variable_shapes,
            indices: HashMap::new(),
            imports: BTreeMap::new(),
            uncounted: BTreeMap::new(),
        };
        for (node, callee) in calls.functions.iter().zip(0..).filter(|(node, _)| node.is_entry) {
            let shape = plan.signatures[callee as usize].call;
            let record = Record { caller: KERNEL, callee, shape, flags: Flags::IN_CALLEE };
            plan.count(program, callee, node.piece, Spot::Entry, record);
        }
        for site in &calls.sites {
            plan.add_site(program, site, shapes)?;
        }
        plan.add_returns(program, calls);
        Ok(plan)
    }

    fn add(&mut self, piece: PieceId, spot: Spot, record: Record) {
        let next = self.records.len();
        let index = *self.indices.entry(record).or_insert(next);
        if index == next {
            self.records.push(record);
        }
        self.probes.push((piece, spot, index));
    }

    /// Adds a probe that a count depends on, or notes why `function` cannot have it.
    fn count(
        &mut self,
        program: &Program,
        function: u32,
        piece: PieceId,
        spot: Spot,
        record: Record,
    ) {
        match probe_obstacle(program, piece, spot) {
            Some(reason) => _ = self.uncounted.entry(function as usize).or_insert(reason),
            None => self.add(piece, spot, record),
        }
    }

    fn add_site(&mut self, program: &Program, site: &Site, shapes: &mut Shapes) -> Result<()> {
        let (callee, signature, mut flags) = match site.callee {
            Callee::Function(index) => (index as u32, self.signatures[index], Flags::empty()),
            Callee::Indirect => (KERNEL, Signature::default(), Flags::INDIRECT),
            Callee::Kernel(symbol) => {
                let signature = match self.imports.get(&symbol) {
                    Some(&known) => known,
                    None => shapes.signature(&[&program.object[symbol].name], false)?,
                };
                self.imports.insert(symbol, signature);
                (KERNEL, signature, Flags::empty())
            }
        };
        let insn = &program[site.piece].body[site.index];
        let (flow, target) = (insn.flow, program.branch_target(insn));
        let enters = target.and_then(|target| program.entered_function(target)).is_some();
        flags.set(Flags::SKIPS_ENTRY, callee != KERNEL && !enters);
        flags.set(Flags::IN_CALLEE, !matches!(flow, Flow::Call | Flow::IndirectCall));
        let (caller, returned) = (site.caller as u32, Spot::Returned(site.index));
        if let Some(shape) = signature.result
            && flow == Flow::Call
            && probe_obstacle(program, site.piece, returned).is_none()
        {
            self.add(site.piece, returned, Record { caller, callee, shape, flags: Flags::RESULT });
            flags |= Flags::HAS_RESULT_PROBE;
        }
        let record = Record { caller, callee, shape: signature.call, flags };
        self.count(program, caller, site.piece, Spot::Branch(site.index), record);
        Ok(())
    }

    /// Where no probe follows a call, its result is measured where the callee returns.
    fn add_returns(&mut self, program: &Program, calls: &CallGraph) {
        let measured: HashMap<_, _> = (self.records.iter())
            .filter(|record| !record.flags.intersects(Flags::RESULT | Flags::HAS_RESULT_PROBE))
            .filter_map(|record| {
                let shape = self.signatures.get(record.callee as usize)?.result?;
                let flags = Flags::RESULT | Flags::IN_CALLEE;
                let returns = Record { caller: KERNEL, callee: record.callee, shape, flags };
                Some((calls.functions[record.callee as usize].piece, returns))
            })
            .collect();
        for piece in program.piece_ids() {
            let Some(&record) = measured.get(&program.owner(piece)) else { continue };
            for (index, insn) in program[piece].body.iter().enumerate() {
                let spot = Spot::Branch(index);
                if insn.flow == Flow::Return && probe_obstacle(program, piece, spot).is_none() {
                    self.add(piece, spot, record);
                }
            }
        }
    }

    /// Counts what would go through the channel of a carved module and is no edge.
    pub fn add_accesses(&mut self, program: &Program, calls: &CallGraph) {
        for (function, piece, index, count) in carve::accesses(program, calls) {
            let flags = if count > 1 { Flags::ACCESS | Flags::TWICE } else { Flags::ACCESS };
            let record = Record { caller: function as u32, callee: KERNEL, shape: UNKNOWN, flags };
            let is_branch =
                matches!(program[piece].body[index].flow, Flow::IndirectCall | Flow::IndirectJump);
            if !is_branch && probe_obstacle(program, piece, Spot::Branch(index)).is_none() {
                self.add(piece, Spot::Branch(index), record);
            }
        }
    }

    /// A function whose calls are not all counted would seem cheaper to move than it is.
    pub fn pin_uncounted(&self, graph: &mut Profile) {
        for (&index, reason) in &self.uncounted {
            let function = &mut graph.functions[index];
            function.pin = Some(Side::Kernel);
            let why = format!("its calls are not all counted: {reason}");
            graph.pin_reasons.entry(function.name.clone()).or_insert(why);
        }
    }

    pub fn summary(
        &self,
        program: &Program,
        calls: &CallGraph,
        has_types: bool,
    ) -> (Instrumented, Vec<LeftAlone>) {
        let own = calls.functions.iter().map(|node| &*node.name).zip(&self.signatures);
        let imported = self.imports.iter().map(|(&id, found)| (&*program.object[id].name, found));
        let untyped = own.chain(imported).filter(|(_, signature)| signature.call == UNKNOWN);
        let untyped: BTreeSet<_> = untyped.map(|(name, _)| name.to_owned()).collect();
        let left_alone = self.uncounted.iter().map(|(&index, reason)| {
            let node = &calls.functions[index];
            let section = &program.object[program[node.piece].section].name;
            LeftAlone::new(node.name.clone(), Vec::new(), section.to_string(), reason)
        });
        let summary = Instrumented {
            probes: self.probes.len(),
            has_types,
            untyped: untyped.into_iter().collect(),
        };
        (summary, left_alone.collect())
    }
}
