//! The static call graph of a module, as a profile.

use std::collections::BTreeSet;

use elfmodel::code::Program;
use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use elfmodel::{Result, modinfo};
use profile::{Call, Function, KERNEL, Profile, Side};
use x86rewrite::calls::{CallGraph, Callee};
use x86rewrite::passes::split::{refuse_split, refuse_stripped};

/// The choices for [`graph`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GraphOptions {
    /// The profile's `module` if the file names none, as an object does not.
    pub fallback_name: String,
}

/// The call graph of an uncompressed module or object, as a profile with zero counts.
pub fn graph(bytes: &[u8], options: &GraphOptions) -> Result<Profile> {
    let object = Object::read(strip_signature(bytes).unwrap_or(bytes))?;
    refuse_split(&object)?;
    let program = x86rewrite::lift(object)?;
    refuse_stripped(&program)?;
    let mut profile = profile_of(&program, &CallGraph::new(&program));
    if profile.module.is_empty() {
        profile.module.clone_from(&options.fallback_name);
    }
    Ok(profile)
}

/// The profile of a program that no pass has changed yet. Its functions are those of `calls`, in order.
pub(crate) fn profile_of(program: &Program, calls: &CallGraph) -> Profile {
    let module = modinfo::entries(&program.object).into_iter().find(|(key, _)| key == "name");
    let functions = calls.functions.iter().map(|node| Function {
        name: node.name.clone(),
        size: node.size,
        pin: node.ring0.as_ref().map(|_| Side::Kernel),
        atomic: false,
    });
    let name = |end: Option<usize>| end.map_or(KERNEL, |index| &calls.functions[index].name).into();
    let edges = edges(calls).into_iter();
    let mut profile = Profile::new(
        module.map(|(_, name)| name).unwrap_or_default(),
        functions.collect(),
        edges
            .map(|(from, to)| Call { from: name(from), to: name(to), count: 0, bytes: 0 })
            .collect(),
    );
    profile.pin_reasons = calls
        .functions
        .iter()
        .filter_map(|node| Some((node.name.clone(), node.ring0.clone()?)))
        .collect();
    profile
}

/// Pairs of functions, in which `None` is the kernel.
fn edges(calls: &CallGraph) -> BTreeSet<(Option<usize>, Option<usize>)> {
    let entries = (0..calls.functions.len()).filter(|&index| calls.functions[index].is_entry);
    let sites = calls.sites.iter().map(|site| match site.callee {
        Callee::Function(callee) => (Some(site.caller), Some(callee)),
        Callee::Kernel(_) | Callee::Indirect => (Some(site.caller), None),
    });
    entries.map(|entry| (None, Some(entry))).chain(sites).collect()
}
