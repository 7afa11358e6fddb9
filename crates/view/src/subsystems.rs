//! Tells which folder of the source a stretch of the core kernel came from.
//!
//! A stock kernel has no debug information, but each WARN and BUG names its file, and the linker
//! keeps the code of a folder together. So the edges are only as exact as those are dense.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use crate::memory::Memory;
use crate::symbols::Symbols;
use crate::{Result, Spans};

/// Two distances, to the code and to the file's name, and then the line and flags.
const ENTRY_SIZE: usize = 12;
const MAX_PATH: usize = 96;

pub(crate) fn find(
    text: Range<u64>,
    symbols: &Symbols,
    memory: &Memory,
) -> Result<Vec<(u32, String)>> {
    let table =
        symbols.address_of("__start___bug_table").zip(symbols.address_of("__stop___bug_table"));
    let Some((start, end)) = table else { return Ok(Vec::new()) };
    let entries = memory.read(start, end.saturating_sub(start) as usize)?;
    let (mut folders, mut places) = (HashMap::new(), Vec::new());
    for (entry, address) in
        entries.as_chunks::<ENTRY_SIZE>().0.iter().zip((start..).step_by(ENTRY_SIZE))
    {
        let target = |at: usize| {
            let distance =
                i32::from_le_bytes([entry[at], entry[at + 1], entry[at + 2], entry[at + 3]]);
            (address + at as u64).wrapping_add_signed(distance.into())
        };
        if text.contains(&target(0)) {
            if let Entry::Vacant(unknown) = folders.entry(target(4)) {
                unknown
                    .insert(memory.read(target(4), MAX_PATH).ok().and_then(|it| subsystem_of(&it)));
            }
            places.push(((target(0) - text.start) as u32, target(4)));
        }
    }
    places.sort();
    let mut places: Vec<_> = places
        .iter()
        .filter_map(|(offset, file)| Some((*offset, folders[file].as_ref()?)))
        .collect();
    places.dedup_by_key(|(_, folder)| *folder);
    Ok(places.into_iter().map(|(offset, folder)| (offset, folder.clone())).collect())
}

/// Gives what no view masks a name of its own. It comes from every folder.
pub(crate) fn set_apart(subsystems: &mut Vec<(u32, String)>, spared: &Spans) {
    for span in spared.iter() {
        let [first, end] =
            [span.start, span.end].map(|at| subsystems.partition_point(|it| it.0 < at));
        let next = subsystems.get(end).map(|(_, name)| (span.end, name.clone()));
        subsystems
            .splice(first..end, [(span.start, "(never masked)".into())].into_iter().chain(next));
    }
}

/// `None` for a header, whose code can be anywhere.
fn subsystem_of(bytes: &[u8]) -> Option<String> {
    let path = std::str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()?;
    let (folder, _) = path.strip_suffix(".c")?.trim_start_matches("./").rsplit_once('/')?;
    Some(folder.split('/').take(2).collect::<Vec<_>>().join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subsystem_is_two_folders_deep() {
        let of = |path: &str| subsystem_of(format!("{path}\0more").as_bytes());
        assert_eq!(of("mm/slub.c").as_deref(), Some("mm"));
        assert_eq!(of("drivers/tty/vt/vt.c").as_deref(), Some("drivers/tty"));
        assert_eq!(of("include/linux/mm.h"), None);
    }
}
