//! Turns what `/dev/elfsplit-record` gives into profiles.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use elfmodel::{Error, Result};
use profile::{Call, Profile};

use crate::instrument::table::{Flags, KERNEL, MAGIC, PARTS_OFFSET, PROBE_SIZE, Record, VERSION};

/// What one module did during a recording, however often it was loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// Its static graph with the counts, and with any edge that the graph lacked.
    pub profile: Profile,
    /// The edges that ran and that the static graph lacked.
    pub unforeseen: Vec<(String, String)>,
    /// The calls of functions without a known type, whose arguments add no bytes.
    pub untyped_calls: u64,
    /// The walks that ended at a limit, and so found too few bytes.
    pub cut_walks: u64,
    /// The indirect calls that found no free counter. They count as calls from the kernel.
    pub lost_calls: u64,
}

/// A record and what it counted.
#[derive(Clone, Copy)]
struct Counter {
    record: Record,
    count: u64,
    /// Of the arguments or the result.
    bytes: u64,
    /// Of the variables that both ends use.
    shared_bytes: u64,
    was_atomic: bool,
}

fn damaged() -> Error {
    Error::Damaged("the recording is not in the form that instrument writes".into())
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or_else(damaged)
}

/// A table has the byte order of its machine, which its version shows.
fn is_big_endian(table: &[u8]) -> bool {
    field(table, MAGIC.len()).is_ok_and(|version| u32::from_be_bytes(version) == VERSION)
}

fn word(table: &[u8], offset: usize) -> Result<u32> {
    field(table, offset).map(if is_big_endian(table) {
        u32::from_be_bytes
    } else {
        u32::from_le_bytes
    })
}

fn long(table: &[u8], offset: usize) -> Result<u64> {
    field(table, offset).map(if is_big_endian(table) {
        u64::from_be_bytes
    } else {
        u64::from_le_bytes
    })
}

/// Where a table has the part with this index, whose items have this size.
fn part(table: &[u8], index: usize, item_size: usize) -> Result<Range<usize>> {
    let [offset, count] = [0, 4].map(|at| word(table, PARTS_OFFSET + index * 8 + at));
    let (start, size) = (offset? as usize, count? as usize * item_size);
    Some(start..start + size).filter(|part| part.end <= table.len()).ok_or_else(damaged)
}

/// One recording for each module, in the order of their names.
pub fn read(mut bytes: &[u8]) -> Result<Vec<Recording>> {
    let mut loads: BTreeMap<&[u8], Vec<&[u8]>> = BTreeMap::new();
    while !bytes.is_empty() {
        if !bytes.starts_with(MAGIC) || word(bytes, 8)? != VERSION {
            return Err(Error::Unsupported(format!(
                "a recording in a version other than {VERSION}"
            )));
        }
        let (table, rest) =
            bytes.split_at_checked(word(bytes, 12)? as usize).ok_or_else(damaged)?;
        loads.entry(&table[part(table, 2, 1)?]).or_default().push(table);
        bytes = rest;
    }
    let recordings = loads.into_iter().map(|(graph, tables)| recording(graph, &tables));
    let mut recordings = recordings.collect::<Result<Vec<_>>>()?;
    recordings.sort_by(|a, b| a.profile.module.cmp(&b.profile.module));
    Ok(recordings)
}

fn recording(graph: &[u8], tables: &[&[u8]]) -> Result<Recording> {
    let profile = Profile::from_bytes(&crate::decompress(graph.to_vec())?)
        .map_err(|error| Error::Damaged(format!("the graph in the module: {error}")))?;
    let mut recording = Recording {
        profile,
        unforeseen: Vec::new(),
        untyped_calls: 0,
        cut_walks: 0,
        lost_calls: 0,
    };
    let mut all = Vec::new();
    for table in tables {
        recording.lost_calls = recording.lost_calls.saturating_add(long(table, 16)?);
        recording.cut_walks = recording.cut_walks.saturating_add(long(table, 24)?);
        all.extend(counters(table)?);
    }
    let is_known = |end: u32| end == KERNEL || (end as usize) < recording.profile.functions.len();
    if !all.iter().all(|c| is_known(c.record.caller) && is_known(c.record.callee)) {
        return Err(damaged());
    }
    for access in all.extract_if(.., |counter| counter.record.flags.contains(Flags::ACCESS)) {
        let Profile { functions, accesses, .. } = &mut recording.profile;
        let function = functions.get(access.record.caller as usize).ok_or_else(damaged)?;
        let each = 1 + u64::from(access.record.flags.contains(Flags::TWICE));
        let sum = accesses.entry(function.name.clone()).or_default();
        *sum = sum.saturating_add(access.count.saturating_mul(each));
    }
    let (results, mut calls): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|counter| counter.record.flags.contains(Flags::RESULT));
    mark_contexts(&mut recording.profile, &calls);
    leave_only_outside_entries(&mut calls);
    let untyped = calls.iter().filter(|call| call.record.shape == 0);
    recording.untyped_calls = untyped.fold(0, |sum, call| sum.saturating_add(call.count));
    recording.add(edges(&calls, &results));
    Ok(recording)
}

/// The counters that counted something.
fn counters(table: &[u8]) -> Result<Vec<Counter>> {
    let [probes, indirect] = [0, 1].map(|index| part(table, index, PROBE_SIZE));
    let mut counters = Vec::new();
    for counter in probes?.step_by(PROBE_SIZE).chain(indirect?.step_by(PROBE_SIZE)) {
        let (count, bytes, shared_bytes) =
            (long(table, counter)?, long(table, counter + 8)?, long(table, counter + 16)?);
        // An indirect call's counter names its probe, and a probe itself.
        let probe = word(table, counter + 24)? as usize;
        let record = Record {
            caller: word(table, probe + 32)?,
            callee: word(table, counter + 28)?,
            shape: word(table, counter + 36)?,
            flags: Flags::from_bits_truncate(word(table, probe + 40)?),
        };
        let was_atomic = word(table, counter + 44)? != 0;
        counters.extend((count > 0).then_some(Counter {
            record,
            count,
            bytes,
            shared_bytes,
            was_atomic,
        }));
    }
    Ok(counters)
}

/// A function that is called in atomic context is atomic. One that only makes such calls has taken
/// a lock itself.
fn mark_contexts(profile: &mut Profile, calls: &[Counter]) {
    let atomic = || calls.iter().filter(|call| call.was_atomic).map(|call| call.record);
    for record in atomic().filter(|record| record.callee != KERNEL) {
        profile.functions[record.callee as usize].atomic = true;
    }
    for record in atomic().filter(|record| record.caller != KERNEL) {
        profile.pin_lock_holder(record.caller as usize);
    }
}

/// A number of calls and their bytes.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    bytes: u64,
}

impl Sums {
    fn add(&mut self, count: u64, bytes: u64) {
        *self = Self {
            count: self.count.saturating_add(count),
            bytes: self.bytes.saturating_add(bytes),
        };
    }
}

/// A probe at an entry also sees the calls that the module makes itself.
fn leave_only_outside_entries(calls: &mut Vec<Counter>) {
    let mut inside: HashMap<u32, Sums> = HashMap::new();
    for call in calls.iter().filter(|call| call.record.caller != KERNEL) {
        if !call.record.flags.contains(Flags::SKIPS_ENTRY) {
            inside.entry(call.record.callee).or_default().add(call.count, call.bytes);
        }
    }
    // A module that was loaded several times has as many counters for one entry.
    for entry in calls.iter_mut().filter(|call| call.record.caller == KERNEL) {
        let own = inside.entry(entry.record.callee).or_default();
        for (seen, own) in [(&mut entry.count, &mut own.count), (&mut entry.bytes, &mut own.bytes)]
        {
            (*seen, *own) = (seen.saturating_sub(*own), own.saturating_sub(*seen));
        }
    }
    calls.retain(|call| call.count > 0);
}

/// The sums of each edge, by its ends.
fn edges(calls: &[Counter], results: &[Counter]) -> BTreeMap<[u32; 2], Sums> {
    let mut edges: BTreeMap<_, Sums> = BTreeMap::new();
    let mut returns: HashMap<u32, Sums> = HashMap::new();
    // The shared variables count once, at the call.
    for &Counter { record, count, bytes, .. } in results {
        if record.flags.contains(Flags::IN_CALLEE) {
            returns.entry(record.callee).or_default().add(count, bytes);
        } else {
            edges.entry([record.caller, record.callee]).or_default().add(0, bytes);
        }
    }
    for &Counter { record, count, bytes, shared_bytes, .. } in calls {
        let edge = edges.entry([record.caller, record.callee]).or_default();
        edge.add(count, bytes.saturating_add(shared_bytes));
        if let Some(all) = returns.get(&record.callee)
            && !record.flags.contains(Flags::HAS_RESULT_PROBE)
        {
            let share = u128::from(all.bytes) * u128::from(count) / u128::from(all.count);
            edge.add(0, share.try_into().unwrap_or(u64::MAX));
        }
    }
    edges
}

impl Recording {
    fn add(&mut self, edges: BTreeMap<[u32; 2], Sums>) {
        let Profile { functions, calls, .. } = &mut self.profile;
        let name = |end: u32| functions.get(end as usize).map_or(profile::KERNEL, |f| &*f.name);
        let mut edges: BTreeMap<_, _> = edges
            .into_iter()
            .map(|(ends, sums)| (ends.map(name).map(String::from), sums))
            .collect();
        for call in calls.iter_mut() {
            let sums = edges.remove(&[call.from.clone(), call.to.clone()]).unwrap_or_default();
            (call.count, call.bytes) = (sums.count, sums.bytes);
        }
        for ([from, to], Sums { count, bytes }) in edges {
            self.unforeseen.push((from.clone(), to.clone()));
            calls.push(Call { from, to, count, bytes });
        }
    }

    /// How many functions ran.
    pub fn reached_functions(&self) -> usize {
        let ran = self.profile.calls.iter().filter(|call| call.count > 0);
        let ends =
            ran.flat_map(|call| [&call.from, &call.to]).filter(|&end| end != profile::KERNEL);
        ends.collect::<HashSet<_>>().len()
    }

    /// How many edges were taken.
    pub fn reached_edges(&self) -> usize {
        self.profile.calls.iter().filter(|call| call.count > 0).count()
    }
}
