//! A profile as a graph with exact weights.

use std::collections::HashMap;

use ethnum::I256;
use profile::{Profile, Side};

use crate::nanoseconds::to_units;
use crate::{Error, pins};

/// Calls between two functions, in either direction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub ends: [usize; 2],
    pub cost: I256,
}

/// What to partition. Functions are numbered as in the profile, and the rest of the kernel is last.
#[derive(Debug)]
pub struct Problem<'a> {
    pub(crate) profile: &'a Profile,
    /// For each function and the kernel, the side that it must be on.
    pub(crate) fixed: Vec<Option<Side>>,
    pub(crate) reasons: Vec<Option<pins::Reason>>,
    /// Each pair of different ends once, if it has a cost.
    pub(crate) edges: Vec<Edge>,
    pub(crate) total_cost: I256,
    pub(crate) total_size: u64,
}

impl<'a> Problem<'a> {
    /// Checks a profile and its pins.
    pub fn new(profile: &'a Profile) -> Result<Self, Error> {
        profile.check()?;
        let kernel = profile.functions.len();
        let numbers: HashMap<_, _> =
            profile.functions.iter().map(|function| function.name.as_str()).zip(0..).collect();
        let number = |name: &str| numbers.get(name).copied().unwrap_or(kernel);
        let calls: Vec<_> =
            profile.calls.iter().map(|call| [number(&call.from), number(&call.to)]).collect();

        let cost = profile.cost.unwrap_or_default();
        let [per_call, per_byte] = [cost.call_ns, cost.byte_ns].map(to_units);
        let costs = profile
            .calls
            .iter()
            .map(|call| per_call * I256::from(call.count) + per_byte * I256::from(call.bytes));
        let mut edges: Vec<_> = calls
            .iter()
            .zip(costs)
            .map(|(&[from, to], cost)| Edge { ends: [from.min(to), from.max(to)], cost })
            .collect();
        // Like a call of the kernel, an access costs just when its function moves.
        let per_access = to_units(profile.access_ns);
        edges.extend(profile.accesses.iter().map(|(name, &count)| Edge {
            ends: [number(name), kernel],
            cost: per_access * I256::from(count),
        }));
        let total_cost = edges.iter().map(|edge| edge.cost).sum();

        edges.retain(|edge| edge.ends[0] != edge.ends[1] && edge.cost > 0);
        edges.sort_unstable_by_key(|edge| edge.ends);
        edges.dedup_by(|next, kept| {
            let is_same = next.ends == kept.ends;
            if is_same {
                kept.cost += next.cost;
            }
            is_same
        });
        let total_size = profile.functions.iter().map(|function| u64::from(function.size)).sum();
        let reasons = pins::reasons(profile, &calls)?;
        let sides = reasons
            .iter()
            .zip(&profile.functions)
            .map(|(reason, function)| reason.map(|_| Side::Kernel).or(function.pin));
        let fixed = sides.chain([Some(Side::Kernel)]).collect();
        Ok(Self { profile, fixed, reasons, edges, total_cost, total_size })
    }

    /// The size of all functions.
    pub fn total_size(&self) -> u64 {
        self.total_size
    }

    /// Each function that has no choice of side, with the reason in words.
    pub fn reasons(&self) -> impl Iterator<Item = (&'a str, String)> {
        (0..self.reasons.len()).filter_map(|it| Some((self.name(it), self.reason(it)?)))
    }

    pub(crate) fn reason(&self, function: usize) -> Option<String> {
        pins::describe(self.profile, function, self.reasons[function])
    }

    pub(crate) fn size(&self, function: usize) -> u64 {
        self.profile.functions[function].size.into()
    }

    pub(crate) fn name(&self, function: usize) -> &'a str {
        &self.profile.functions[function].name
    }

    /// For each function and the kernel, whether it is in the smallest kernel that the pins allow.
    pub(crate) fn smallest_kernel(&self) -> Vec<bool> {
        self.fixed.iter().map(|&side| side == Some(Side::Kernel)).collect()
    }

    /// The functions on one side.
    pub(crate) fn members(&self, in_kernel: &[bool], side: Side) -> impl Iterator<Item = usize> {
        (0..self.profile.functions.len())
            .filter(move |&function| in_kernel[function] == (side == Side::Kernel))
    }

    pub(crate) fn kernel_size(&self, in_kernel: &[bool]) -> u64 {
        self.members(in_kernel, Side::Kernel).map(|function| self.size(function)).sum()
    }

    pub(crate) fn cut_cost(&self, in_kernel: &[bool]) -> I256 {
        self.edges
            .iter()
            .filter(|edge| in_kernel[edge.ends[0]] != in_kernel[edge.ends[1]])
            .map(|edge| edge.cost)
            .sum()
    }
}
