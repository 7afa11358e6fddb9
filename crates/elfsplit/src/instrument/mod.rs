//! Makes a module count its calls, their bytes and their context.

mod hints;
mod plan;
mod shapes;
pub(crate) mod table;
mod variables;

use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use elfmodel::{Error, Result, build_id};
use rewrite::probes;
use rewrite::split::{refuse_split, refuse_stripped};

pub use hints::{HintError, Hints};

use crate::{KernelTypes, Report, Rewritten};
use plan::Plan;
use shapes::Shapes;

/// The choices for [`instrument`].
#[derive(Debug)]
#[non_exhaustive]
pub struct InstrumentOptions {
    /// The types of the kernel that the module was built for.
    pub kernel: KernelTypes,
    /// What the types do not say.
    pub hints: Hints,
    /// Whether to count accesses to memory too, each of which a carved function pays for.
    pub accesses: bool,
}

impl InstrumentOptions {
    /// Options without hints.
    pub fn new(kernel: KernelTypes) -> Self {
        Self { kernel, hints: Hints::default(), accesses: false }
    }
}

/// Gives an uncompressed module a probe at each call, for [`record`](crate::record) to read.
pub fn instrument(bytes: &[u8], options: &InstrumentOptions) -> Result<Rewritten> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let object = Object::read(input)?;
    if !object.is_module() {
        let cause = "calls between objects would count as the kernel's; give the linked module";
        return Err(Error::Unsupported(cause.into()));
    }
    refuse_split(&object)?;
    let types = options.kernel.of_module(input, &object)?;
    let mut program = crate::machine::lift(object)?;
    refuse_stripped(&program)?;
    let calls = crate::machine::call_graph(&program);

    let mut shapes = Shapes::new(&types, &options.hints)?;
    let mut plan = Plan::new(&program, &calls, &mut shapes)?;
    if options.accesses {
        program.object.layout().require_x86("instrument --accesses")?;
        plan.add_accesses(&program, &calls);
    }
    let mut graph = crate::graph::profile_of(&program, &calls);
    plan.pin_uncounted(&mut graph);
    let (summary, left_alone) = plan.summary(&program, &calls, types.own.is_some());
    let unmatched = shapes.unused_hints();

    let probes = table::add(&mut program, &calls, &plan, &shapes, &graph)?;
    let mut object = crate::machine::insert_probes(program, &probes)?;
    let table = object.find_section(probes::SECTION).map(|id| crc32fast::hash(&object[id].data));
    build_id::mix(&mut object, table.unwrap_or_default().into());

    let mut report = Report::new(&object, unsigned.is_some());
    (report.functions, report.instrumented) = (calls.functions.len(), Some(summary));
    (report.left_alone, report.unmatched) = (left_alone, unmatched);
    Ok(Rewritten { bytes: object.write()?, report })
}
