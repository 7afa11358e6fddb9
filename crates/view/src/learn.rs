//! Adds what a run has reached to a view.

use std::collections::HashSet;

use crate::call_graph::{self, Node};
use crate::device::Record;
use crate::file::CORE;
use crate::memory::Memory;
use crate::patterns::RACES;
use crate::symbols::Listing;
use crate::{Device, Granularity, Result, Text, View, subsystems};

/// A function this large may be a small one with a section's filling behind it.
const SUSPICIOUS_SIZE: u32 = 16 << 10;
const INT3: u8 = 0xcc;

/// What one run has added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Growth {
    /// Bytes of code.
    pub bytes: u64,
    /// Functions of which nothing was kept before.
    pub functions: u64,
}

impl View {
    /// Adds all that is unmasked by now in the view that `device` has installed.
    pub fn add_run(&mut self, device: &mut Device) -> Result<Growth> {
        self.check_kernel()?;
        let before = self.summary().all();
        let (mut records, memory) = (device.records()?, Memory::open()?);
        self.describe(&mut records, &memory)?;
        self.widen(&mut records, &memory)?;
        for Record { mut text, .. } in records {
            match self.texts.iter_mut().find(|known| known.identity() == text.identity()) {
                Some(known) => {
                    text.kept.add(known.kept.iter());
                    *known = text;
                }
                None => self.texts.push(text),
            }
        }
        self.runs = self.runs.saturating_add(1);
        let after = self.summary().all();
        Ok(Growth {
            bytes: after.kept_bytes.saturating_sub(before.kept_bytes),
            functions: after.kept_functions.saturating_sub(before.kept_functions),
        })
    }

    /// The modules of which the view keeps something, and which are loaded in another build.
    pub fn outdated_modules(&self, device: &mut Device) -> Result<Vec<String>> {
        let is_outdated = |loaded: &Text| {
            let mut namesakes = self.texts.iter().filter(|text| text.name == loaded.name);
            namesakes.clone().any(|text| text.kept.end() > 0)
                && namesakes.all(|text| text.identity() != loaded.identity())
        };
        let loaded = device.records()?.into_iter().map(|record| record.text);
        Ok(loaded.filter(is_outdated).map(|text| text.name).collect())
    }

    /// Gives each record its functions: those of an earlier run, or else the kernel's.
    fn describe(&self, records: &mut [Record], memory: &Memory) -> Result<()> {
        for Record { text, .. } in records.iter_mut() {
            if let Some(known) = self.texts.iter().find(|known| known.identity() == text.identity())
            {
                (text.functions, text.subsystems) =
                    (known.functions.clone(), known.subsystems.clone());
            }
        }
        let mut unknown = (records.iter_mut().filter(|record| record.text.functions.is_empty()))
            .filter_map(|record| Some((record.address?, &mut record.text, &record.spared)))
            .peekable();
        if unknown.peek().is_none() {
            return Ok(());
        }
        let listing = Listing::read()?;
        let symbols = listing.symbols()?;
        for (start, text, spared) in unknown {
            let addresses = start..start + u64::from(text.size);
            text.functions = symbols.functions(addresses.clone());
            if text.name == CORE {
                text.subsystems = subsystems::find(addresses, &symbols, memory)?;
                subsystems::set_apart(&mut text.subsystems, spared);
                for function in text.functions.iter_mut().filter(|it| it.1 > SUSPICIOUS_SIZE) {
                    let code = memory.read(start + u64::from(function.0), function.1 as usize)?;
                    function.1 =
                        code.iter().rposition(|&byte| byte != INT3).unwrap_or(0) as u32 + 1;
                }
            }
        }
        Ok(())
    }

    /// Keeps more than has run, as the granularity asks.
    fn widen(&self, records: &mut [Record], memory: &Memory) -> Result<()> {
        let mut loaded: Vec<_> = records.iter_mut().filter(|it| it.address.is_some()).collect();
        let mut nodes: Vec<Node> = Vec::new();
        for (index, record) in loaded.iter().enumerate() {
            nodes.extend(functions_that_ran(record).map(|function| (index, function)));
        }
        if self.granularity == Granularity::Block {
            nodes.retain(|node| RACES.has(loaded[node.0].text.functions[node.1].name()));
        } else if self.granularity == Granularity::Syscall {
            let texts = loaded.iter().filter_map(|it| Some((&it.text.functions[..], it.address?)));
            let texts: Vec<_> = texts.collect();
            let is_call = |node: &Node| is_system_call(texts[node.0].0[node.1].name());
            let calls = nodes.iter().copied().filter(is_call).collect();
            nodes.extend(call_graph::reach(&texts, calls, |at, size| memory.read(at, size))?);
        }
        for (index, Record { text, .. }) in loaded.iter_mut().enumerate() {
            let own = nodes.iter().filter(|node| node.0 == index);
            text.kept.add(own.map(|node| text.functions[node.1].range()));
        }
        Ok(())
    }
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
