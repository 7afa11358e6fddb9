//! Profiles from the kernel's own tracers. A trace gives counts, and a graph all else.

mod folded;
mod ftrace;

use std::collections::HashMap;

use crate::{Call, Error, KERNEL, Profile};

pub use folded::folded;
pub use ftrace::ftrace;

/// A profile made from a trace.
#[derive(Debug)]
#[non_exhaustive]
pub struct Import {
    /// The graph with the trace's counts in place of its own. No tracer tells of bytes or accesses.
    pub profile: Profile,
    /// How often the tracer said that it had lost events, which makes the counts too low.
    pub gaps: usize,
}

/// Counts calls against a graph. A function is known by its index, and the kernel as `None`.
struct Counter<'a> {
    graph: &'a Profile,
    functions: HashMap<&'a str, usize>,
    calls: HashMap<[Option<usize>; 2], usize>,
    result: Import,
}

impl<'a> Counter<'a> {
    fn new(graph: &'a Profile) -> Result<Self, Error> {
        graph.check()?;
        let functions: HashMap<_, _> =
            graph.functions.iter().map(|function| function.name.as_str()).zip(0..).collect();
        let ends = graph
            .calls
            .iter()
            .map(|call| [&call.from, &call.to].map(|name| functions.get(name.as_str()).copied()));
        let calls = ends.zip(0..).collect();
        let mut profile = graph.clone();
        profile.calls.iter_mut().for_each(|call| (call.count, call.bytes) = (0, 0));
        profile.accesses.clear();
        Ok(Self { graph, functions, calls, result: Import { profile, gaps: 0 } })
    }

    /// The module's function that a tracer's name for a place stands for.
    ///
    /// The name may be followed by an offset and a module, as in `f.cold+0x1c/0x40 [romfs]`.
    fn function(&self, place: &str) -> Option<usize> {
        let (symbol, module) = place.trim().split_once(" [").unwrap_or((place.trim(), ""));
        let is_ours = module.is_empty()
            || module.trim_end_matches(']') == self.graph.module.replace('-', "_");
        let name = symbol.split('+').next()?;
        let known = |name: &str| self.functions.get(name).copied();
        known(name).or_else(|| known(name.split_once(".cold")?.0)).filter(|_| is_ours)
    }

    fn count(&mut self, line: usize, ends: [Option<usize>; 2], count: u64) -> Result<(), Error> {
        if ends == [None, None] {
            return Ok(());
        }
        let calls = &mut self.result.profile.calls;
        let index = *self.calls.entry(ends).or_insert_with(|| {
            let [from, to] = ends.map(|end| {
                end.map_or(KERNEL, |index| &self.graph.functions[index].name).to_owned()
            });
            calls.push(Call { from, to, count: 0, bytes: 0 });
            calls.len() - 1
        });
        let total = &mut calls[index].count;
        *total = total
            .checked_add(count)
            .ok_or_else(|| at_line(line, "the sum does not fit in 64 bits"))?;
        Ok(())
    }

    fn finish(self) -> Result<Import, Error> {
        if self.result.profile.calls.iter().all(|call| call.count == 0) {
            return Err(Error::new(
                "the file",
                format!("no call of a function of {:?}", self.graph.module),
            ));
        }
        Ok(self.result)
    }
}

/// The lines that are neither empty nor comments, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn at_line(line: usize, cause: &str) -> Error {
    Error::new(format!("line {line}"), cause)
}
