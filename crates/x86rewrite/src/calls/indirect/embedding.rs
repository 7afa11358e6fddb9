//! How far into a larger structure each pointer may point.
//!
//! One function stores at `adapter + 0x600`, and another, given `&adapter->hw`, loads from
//! `hw + 0x40`. The two meet once `hw` is known to lie `0x5c0` bytes into something.

use std::cmp::Reverse;

use arrayvec::ArrayVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::values::{Root, Term, Value, Values};

/// A pointer keeps the offsets that it is given most often, and this many of them.
const MAX_OFFSETS: usize = 4;
/// An offset is dropped if another is given this many times as often.
const OUTVOTED: usize = 16;
/// A value keeps this many displacements.
const MAX_DISPLACEMENTS: usize = 12;
/// How many calls further each refinement carries an offset.
const STEPS: usize = 3;
/// Where `work_struct` has its list head and its function.
const WORK_ENTRY: i32 = 0x8;
const WORK_FUNCTION: i32 = 0x18;
/// Below this, a displacement or an offset occurs in too many structures to tell anything.
pub const COMMON: i32 = 0x40;

/// The displacements that one address has, counted from each structure that it may be in.
pub type Displacements = ArrayVec<i32, MAX_DISPLACEMENTS>;
type Offsets = ArrayVec<i32, MAX_OFFSETS>;

/// Something that holds a pointer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Holder {
    /// One argument, result or load.
    Passed(Root),
    /// The fields with this displacement.
    Field(i32),
}

pub struct Embeddings {
    offsets: FxHashMap<Holder, Offsets>,
    /// By value.
    displacements: Vec<Displacements>,
}

impl Embeddings {
    /// No structure lies in another.
    pub fn new(values: &Values) -> Self {
        let mut embeddings = Self { offsets: FxHashMap::default(), displacements: Vec::new() };
        embeddings.spread(values);
        embeddings
    }

    /// The displacements of an address, but for those of its terms whose region is known.
    pub fn displacements(&self, address: Value) -> &[i32] {
        &self.displacements[address.0 as usize]
    }

    /// Carries the offsets a few calls further.
    pub fn refine(&mut self, facts: &Facts) {
        for _ in 0..STEPS {
            let offsets = elect(self.votes(facts));
            if offsets == self.offsets {
                break;
            }
            self.offsets = offsets;
            self.spread(&facts.values);
        }
    }

    /// Works out every value's displacements from the offsets.
    fn spread(&mut self, values: &Values) {
        self.displacements.clear();
        for value in values.all() {
            let terms = values[value].iter().filter(|term| !matches!(term.root, Root::Known(_)));
            let own = terms.clone().map(|term| term.offset);
            let outer = terms.flat_map(|&term| self.outer(term));
            self.displacements.push(distinct(own.chain(outer)));
        }
    }

    /// A term's displacements from the structures that its root is known to be in.
    fn outer(&self, term: Term) -> impl Iterator<Item = i32> {
        let fields = match term.root {
            Root::Load(address) => self.displacements(address),
            _ => &[],
        };

        let holders = fields.iter().map(|&displacement| Holder::Field(displacement));
        holders
            .chain([Holder::Passed(term.root)])
            .filter_map(|holder| self.offsets.get(&holder))
            .flatten()
            .map(move |offset| offset.wrapping_add(term.offset))
    }

    /// The offsets that a value hands on. An argument's own start is no news to anyone else.
    fn handed_on(&self, values: &Values, value: Value) -> Displacements {
        let terms = values[value].iter().filter(|term| !matches!(term.root, Root::Known(_)));
        let offsets = terms.flat_map(|&term| {
            let is_placed = self.offsets.contains_key(&Holder::Passed(term.root));
            (!is_placed).then_some(term.offset).into_iter().chain(self.outer(term))
        });
        distinct(offsets.filter(|&offset| offset >= 0))
    }

    fn votes(&self, facts: &Facts) -> Vec<(Holder, i32)> {
        let values = &facts.values;
        let mut votes = Vec::new();
        let mut vote = |holder, offsets: &[i32]| votes.extend(offsets.iter().map(|&o| (holder, o)));
        // Of the members whose addresses are stored, most are list heads. The others are passed too.
        let mut members = FxHashSet::default();
        for (&root, sources) in &facts.sources {
            for &source in sources {
                vote(Holder::Passed(root), &self.handed_on(values, source));
                members.extend(values[source].iter().map(|term| term.offset));
            }
        }
        // Who passes on a pointer less a constant has used `container_of`.
        let passed =
            facts.sources.values().chain(facts.indirect.iter().map(|call| &call.arguments));
        for term in passed.flatten().flat_map(|&value| &values[value]) {
            if term.offset < 0 && term.offset % 8 == 0 && term.root != Root::Unknown {
                vote(Holder::Passed(term.root), &[term.offset.wrapping_neg()]);
            }
        }
        let empty_lists = facts.stores.iter().filter(|store| store.address == store.value);
        let empty_lists: FxHashSet<Term> =
            empty_lists.flat_map(|store| &values[store.address]).copied().collect();
        for store in &facts.stores {
            if store.address != store.value {
                let mut offsets = self.handed_on(values, store.value);
                offsets.retain(|offset| *offset >= COMMON && members.contains(offset));
                for &displacement in self.displacements(store.address) {
                    vote(Holder::Field(displacement), &offsets);
                }
            }
            // `INIT_WORK` is inline. The kernel calls the function with the address of the item.
            let is_work =
                |term: &Term| empty_lists.contains(&term.plus(WORK_ENTRY - WORK_FUNCTION, false));
            for function in values.functions(store.value) {
                if values[store.address].iter().any(is_work) {
                    let mut starts = self.handed_on(values, store.address);
                    starts.iter_mut().for_each(|start| *start = start.wrapping_sub(WORK_FUNCTION));
                    vote(Holder::Passed(Root::Argument(function, 0)), &starts);
                }
            }
        }
        // What is registered along with a function comes back first, or after an interrupt's number.
        for &(function, value) in &facts.callbacks {
            let offsets = self.handed_on(values, value);
            vote(Holder::Passed(Root::Argument(function, 0)), &offsets);
            vote(Holder::Passed(Root::Argument(function, 1)), &offsets);
        }
        votes
    }
}

fn elect(mut votes: Vec<(Holder, i32)>) -> FxHashMap<Holder, Offsets> {
    votes.sort_unstable();
    let winners = |votes: &[(Holder, i32)]| {
        let mut tallies: Vec<_> = votes.chunk_by(|a, b| a == b).collect();
        tallies.sort_by_key(|tally| Reverse(tally.len()));
        let serious = tallies.iter().filter(|tally| tally.len() * OUTVOTED > tallies[0].len());
        (votes[0].0, serious.map(|tally| tally[0].1).take(MAX_OFFSETS).collect())
    };
    votes.chunk_by(|a, b| a.0 == b.0).map(winners).collect()
}

fn distinct(numbers: impl Iterator<Item = i32>) -> Displacements {
    let mut found = Displacements::new();
    for number in numbers {
        if !found.contains(&number) && found.try_push(number).is_err() {
            break;
        }
    }
    found
}
