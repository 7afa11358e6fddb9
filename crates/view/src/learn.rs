//! Adds what a run has reached to a view.

use crate::device::Record;
use crate::file::CORE;
use crate::memory::Memory;
use crate::symbols::Listing;
use crate::widen::widen;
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
        // An audit unmasks whole functions, and side paths of side paths would have no end.
        if device.is_learning || self.granularity != Granularity::Block {
            widen(&mut records, self.granularity, &memory)?;
        }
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
}
