//! Keeps more than has run, as a granularity asks.

use std::collections::HashSet;
use std::ops::Range;

use crate::call_graph::{self, Loaded, Node};
use crate::device::Record;
use crate::memory::Memory;
use crate::patterns::{RACES, SERVICES};
use crate::{Granularity, Result, holes};

/// Offsets in the text at a place in the list.
type Addition = (usize, Range<u32>);

pub(crate) fn widen(
    records: &mut [Record],
    granularity: Granularity,
    memory: &Memory,
) -> Result<()> {
    let mut loaded: Vec<_> = records.iter_mut().filter(|it| it.address.is_some()).collect();
    let additions = additions(&loaded, granularity, memory)?;
    for (index, record) in loaded.iter_mut().enumerate() {
        let own = additions.iter().filter(|(text, _)| *text == index);
        record.text.kept.add(own.map(|(_, range)| range.clone()));
    }
    Ok(())
}

fn additions(
    records: &[&mut Record],
    granularity: Granularity,
    memory: &Memory,
) -> Result<Vec<Addition>> {
    let texts: Vec<Loaded> =
        records.iter().filter_map(|it| Some((&it.text.functions[..], it.address?))).collect();
    let function = |&(text, index): &Node| &texts[text].0[index];
    let mut whole: Vec<Node> = Vec::new();
    for (index, record) in records.iter().enumerate() {
        whole.extend(functions_that_ran(record).map(|function| (index, function)));
    }
    let mut additions = Vec::new();
    match granularity {
        Granularity::Symbol => {}
        Granularity::Syscall => {
            let calls = whole.iter().copied().filter(|node| is_system_call(function(node).name()));
            let read = |address, size| memory.read(address, size);
            whole.extend(call_graph::reach(&texts, calls.collect(), read)?);
        }
        Granularity::Block => {
            for &node in &whole {
                additions.extend(side_paths(node, &texts, records, memory)?);
            }
            whole.retain(|node| RACES.has(function(node).name()));
        }
    }
    additions.extend(whole.iter().map(|node| (node.0, function(node).range())));
    Ok(additions)
}

fn side_paths(
    (text, index): Node,
    texts: &[Loaded],
    records: &[&mut Record],
    memory: &Memory,
) -> Result<Vec<Addition>> {
    let (start, range) = (texts[text].1, texts[text].0[index].range());
    let is_kept =
        |text: usize, offset: u32| records[text].text.kept.bytes_in(offset..offset + 1) > 0;
    let own = start + u64::from(range.start)..start + u64::from(range.end);
    let may_run = |address: u64| {
        if own.contains(&address) {
            return is_kept(text, (address - start) as u32);
        }
        call_graph::node_at(texts, address).is_some_and(|(text, index)| {
            is_kept(text, (address - texts[text].1) as u32)
                || SERVICES.has(texts[text].0[index].name())
        })
    };
    let paths = holes::find(&memory.read(own.start, range.len())?, own.start, may_run);
    let offset = |address| (address - start) as u32;
    Ok(paths.into_iter().map(|path| (text, offset(path.start)..offset(path.end))).collect())
}

fn is_system_call(name: &str) -> bool {
    let name = name.strip_prefix("__x64_").or(name.strip_prefix("__ia32_"));
    name.is_some_and(|name| name.starts_with("sys_") || name.starts_with("compat_sys_"))
}

/// Their places in the list. Cold parts count, and what no view masks does not.
fn functions_that_ran(record: &Record) -> impl Iterator<Item = usize> {
    let (functions, kept) = (&record.text.functions, &record.text.kept);
    let has_run = |index: &usize| {
        let range = functions[*index].range();
        kept.bytes_in(range.clone()) > 0 && record.spared.bytes_in(range) == 0
    };
    let ran: Vec<_> = (0..functions.len()).filter(has_run).collect();
    let names: HashSet<_> = ran.iter().map(|&index| functions[index].name()).collect();
    let cold = (0..functions.len()).filter(move |&index| {
        functions[index].name().strip_suffix(".cold").is_some_and(|parent| names.contains(parent))
    });
    ran.into_iter().chain(cold)
}
