//! The static call graph of a module, as a profile.

mod lines;

use elfmodel::Result;
use elfmodel::code::Program;
use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use profile::{Call, Function, KERNEL, Profile, Side};
pub use rewrite::calls::MAX_TARGETS;
use rewrite::calls::{CallGraph, Callee, IndirectCalls};
use rewrite::split::{refuse_split, refuse_stripped};

/// The unit of a function's size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// Bytes of code.
    #[default]
    Bytes,
    /// Source lines, which need DWARF.
    Lines,
}

/// The choices for [`graph`]. The default gives every edge, and sizes in bytes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GraphOptions {
    /// The profile's `module` if the file names none, as an object does not.
    pub fallback_name: String,
    /// The unit of sizes.
    pub size: Size,
    /// Leave out the edges from indirect calls to the functions that they may reach.
    pub no_indirect: bool,
}

/// A profile, and what is less than exact in it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Analysis {
    /// The graph.
    pub profile: Profile,
    /// How many indirect calls may reach more than [`MAX_TARGETS`] functions, and have no edge to any.
    pub vague_sites: usize,
    /// The functions that the line table leaves out. Each counts as one line.
    pub without_lines: Vec<String>,
}

/// The call graph of an uncompressed module or object, as a profile with zero counts.
pub fn graph(bytes: &[u8], options: &GraphOptions) -> Result<Profile> {
    Ok(analyze(bytes, options)?.profile)
}

/// The same as [`graph`], with what a user should know about the result.
pub fn analyze(bytes: &[u8], options: &GraphOptions) -> Result<Analysis> {
    let bytes = strip_signature(bytes).unwrap_or(bytes);
    let object = Object::read(bytes)?;
    refuse_split(&object)?;
    let program = crate::machine::lift(object)?;
    refuse_stripped(&program)?;
    let calls = crate::machine::call_graph(&program);
    let lines = match options.size {
        Size::Bytes => Vec::new(),
        Size::Lines => lines::count(bytes, &program, &calls)?,
    };
    let indirect = if options.no_indirect {
        IndirectCalls::default()
    } else {
        crate::machine::indirect_calls(&program, &calls)
    };

    let mut profile = assemble(&program, &calls, &indirect);
    if profile.module.is_empty() {
        profile.module.clone_from(&options.fallback_name);
    }
    let mut without_lines = Vec::new();
    for (function, lines) in profile.functions.iter_mut().zip(lines) {
        without_lines.extend((lines == 0).then(|| function.name.clone()));
        function.size = lines.max(1);
    }
    Ok(Analysis { profile, vague_sites: indirect.vague_sites, without_lines })
}

/// The profile of a program that no pass has changed yet. Its functions are those of `calls`, in order.
pub(crate) fn profile_of(program: &Program, calls: &CallGraph) -> Profile {
    assemble(program, calls, &crate::machine::indirect_calls(program, calls))
}

fn assemble(program: &Program, calls: &CallGraph, indirect: &IndirectCalls) -> Profile {
    let functions = calls.functions.iter().map(|node| Function {
        name: node.name.clone(),
        size: node.size,
        pin: node.ring0.as_ref().map(|_| Side::Kernel),
        atomic: false,
    });
    let name = |end: Option<usize>| end.map_or(KERNEL, |index| &calls.functions[index].name).into();
    let call = |(from, to)| Call { from: name(from), to: name(to), count: 0, bytes: 0 };
    let mut profile = Profile::new(
        crate::module_name(&program.object).unwrap_or_default(),
        functions.collect(),
        edges(calls, indirect).into_iter().map(call).collect(),
    );
    profile.pin_reasons = calls
        .functions
        .iter()
        .filter_map(|node| Some((node.name.clone(), node.ring0.clone()?)))
        .collect();
    profile
}

/// Pairs of functions, each once, in which `None` is the kernel.
fn edges(calls: &CallGraph, indirect: &IndirectCalls) -> Vec<(Option<usize>, Option<usize>)> {
    let entries = (0..calls.functions.len()).filter(|&index| calls.functions[index].is_entry);
    let sites = calls.sites.iter().map(|site| match site.callee {
        Callee::Function(callee) => (Some(site.caller), Some(callee)),
        Callee::Kernel(_) | Callee::Indirect => (Some(site.caller), None),
    });
    let possible = indirect.edges.iter().map(|&(caller, callee)| (Some(caller), Some(callee)));
    let mut edges: Vec<_> =
        entries.map(|entry| (None, Some(entry))).chain(sites).chain(possible).collect();
    edges.sort_unstable();
    edges.dedup();
    edges
}
