//! Carves a module into a smaller one, and a program that runs the functions that have moved.

mod descriptor;
mod holds;
mod prototypes;

use std::collections::HashMap;

use elfmodel::code::{Program, Target};
use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use elfmodel::{Error, Result, build_id};
use profile::Partition;
use rewrite::calls::CallGraph;
use rewrite::split::{refuse_split, refuse_stripped};
use serde::Serialize;
use x86rewrite::passes::carve::{self as pass, Carving, Kind, Origin};

use crate::{KernelTypes, Report};
pub(crate) use descriptor::MAGIC;
use prototypes::Prototypes;

/// The choices for [`carve`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CarveOptions {
    /// The types of the kernel that the module was built for.
    pub kernel: KernelTypes,
    /// Which functions move.
    pub partition: Partition,
}

impl CarveOptions {
    /// The options that every carving needs.
    pub fn new(kernel: KernelTypes, partition: Partition) -> Self {
        Self { kernel, partition }
    }
}

/// The two parts of a module.
#[derive(Debug)]
#[non_exhaustive]
pub struct Carved {
    /// The module that stays, uncompressed and unsigned.
    pub module: Vec<u8>,
    /// The executable that serves it.
    pub program: Vec<u8>,
    /// What was done.
    pub report: Report,
}

/// What [`carve`] has moved.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CarvedSummary {
    /// The functions.
    pub moved: Vec<MovedFunction>,
    /// The places at which they call the kernel or what stays.
    pub calls: usize,
    /// Those at which they use memory at a fixed distance from a pointer that they were given.
    pub fixed_accesses: usize,
    /// Those at which they may use all of the object that such a pointer points into.
    pub object_accesses: usize,
    /// Those at which they may use any object that the call has.
    pub open_accesses: usize,
}

/// A function that runs in the program.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MovedFunction {
    /// Its name in the partition.
    pub name: String,
    /// Whether the kernel or the module can call it.
    pub is_entry: bool,
    /// Whether BTF has its prototype.
    pub has_type: bool,
    /// What a call that fails returns. A function without a result waits for the program instead.
    pub fails_with: Option<i32>,
}

/// Moves the functions of an uncompressed module that a partition gives to user space.
pub fn carve(bytes: &[u8], options: &CarveOptions) -> Result<Carved> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let object = Object::read(input)?;
    object.layout().require_x86("carve")?;
    let Some(name) = crate::module_name(&object).filter(|_| object.is_module()) else {
        return Err(Error::Unsupported("only a linked module can be carved".into()));
    };
    refuse_split(&object)?;
    let (types, code_bytes) = (options.kernel.of_module(input, &object)?, object.code_size());
    let mut program = crate::machine::lift(object)?;
    refuse_stripped(&program)?;
    let graph = crate::machine::call_graph(&program);

    let moved = choose(&graph, &options.partition)?;
    let prototypes = Prototypes::new(&program, &types);
    let carving = pass::translate(&program, &graph, &moved, &|it| prototypes.of_callee(it))?;
    let entries = carving.functions.iter().map(|it| prototypes.of_moved(it));
    let entries = entries.collect::<Result<Vec<_>>>()?;
    let summary = summarize(&graph, &carving, &entries);
    let identity = descriptor::add(&mut program, &carving, &entries)?;
    let mut object = pass::finish(program)?;
    build_id::mix(&mut object, identity);

    let mut report = Report::new(&object, unsigned.is_some());
    (report.functions, report.carved) = (graph.functions.len(), Some(summary));
    (report.code_bytes_before, report.code_bytes_after) = (code_bytes, object.code_size());
    let program = pass::link(&carving.code, &name, identity, carving.places.len())?;
    Ok(Carved { module: object.write()?, program, report })
}

/// The indices of the functions that move, in order.
fn choose(graph: &CallGraph, partition: &Partition) -> Result<Vec<usize>> {
    const MAX_NAMED: usize = 20;
    let refusal = |cause: String| Err(Error::BadPartition(cause));
    let mut sides: HashMap<_, _> = partition.kernel.iter().map(|name| (name, false)).collect();
    sides.extend(partition.user.iter().map(|name| (name, true)));
    let (mut moved, mut obstacles) = (Vec::new(), Vec::new());
    let missing = graph.functions.iter().find(|node| !sides.contains_key(&node.name));
    for (index, node) in graph.functions.iter().enumerate() {
        if sides.remove(&node.name) == Some(true) {
            moved.push(index);
            obstacles
                .extend(node.ring0.as_ref().map(|why| format!("{} cannot move: {why}", node.name)));
        }
    }
    if let Some(name) = sides.into_keys().min() {
        return refusal(format!("the module has no function {name}; is it of another build?"));
    }
    if let Some(node) = missing {
        return refusal(format!("{} is on neither side; is it of another build?", node.name));
    }
    if obstacles.len() > MAX_NAMED {
        let more = format!("nor can {} more", obstacles.len() - MAX_NAMED);
        obstacles.splice(MAX_NAMED.., [more]);
    }
    if obstacles.is_empty() { Ok(moved) } else { refusal(obstacles.join("; ")) }
}

fn summarize(graph: &CallGraph, carving: &Carving, entries: &[prototypes::Entry]) -> CarvedSummary {
    let moved = carving.functions.iter().zip(entries).map(|(function, entry)| MovedFunction {
        name: graph.functions[function.index].name.clone(),
        is_entry: function.is_entered,
        has_type: entry.has_type,
        fails_with: (entry.result_size > 0).then_some(entry.fails),
    });
    let mut summary = CarvedSummary { moved: moved.collect(), ..CarvedSummary::default() };
    for site in &carving.sites {
        let sources = || site.operands.first().into_iter().flatten();
        *match site.kind {
            Kind::Library | Kind::Call | Kind::Indirect => &mut summary.calls,
            Kind::Warn | Kind::Bug => continue,
            Kind::Movs | Kind::Stos | Kind::Copy | Kind::Fill => &mut summary.object_accesses,
            _ if sources().any(|it| it.0 == Origin::Anywhere) => &mut summary.open_accesses,
            _ if sources().all(|it| it.1.is_some()) => &mut summary.fixed_accesses,
            _ => &mut summary.object_accesses,
        } += 1;
    }
    summary
}

/// The program with which `elfsplit calibrate` times the channel; see `kmod/calibrate.c`.
#[doc(hidden)]
pub fn timing_program(identity: u64) -> Result<Vec<u8>> {
    pass::timing_program(identity)
}

/// The name of the function at a target, if it is an import or an entry.
fn name_at<'p>(program: &'p Program, target: Target) -> Option<&'p str> {
    let symbol = match target {
        Target::Symbol { symbol, addend: 0 } => symbol,
        _ => program[program.entered_function(target)?].names().next()?,
    };
    Some(&program.object[symbol].name)
}
