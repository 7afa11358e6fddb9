//! Where indirect calls may lead, told from machine code alone.
//!
//! A pointer is followed back through registers, arguments and results to a constant or a load.
//! Without types, a field of a structure that is not static is known only by its displacement: a
//! load may give whatever some store puts at the same one.
//!
//! | step | file |
//! |---|---|
//! | the static objects, and the pointers in them | `data.rs` |
//! | what a register holds, within one function | `definitions.rs`, `trace.rs`, `values.rs` |
//! | what each function stores, passes and returns | `facts.rs` |
//! | where structures lie within others, which shifts their displacements | `embedding.rs` |
//! | which addresses a value may be | `stores.rs`, `solve.rs` |

mod data;
pub(crate) mod definitions;
mod embedding;
mod facts;
mod solve;
mod stores;
mod trace;
mod values;

use super::body::Bodies;
use super::{IndirectCalls, MAX_TARGETS};
use data::Data;
use embedding::Embeddings;
use facts::Facts;
use solve::{Fields, Solver};

/// Only a site with at most this many targets is trusted to tell them about their arguments.
const MAX_BOUND_TARGETS: usize = 16;
/// How many indirect calls in a row an argument is followed through, plus one.
const ROUNDS: usize = 6;

pub(super) fn find(bodies: &Bodies) -> IndirectCalls {
    let mut found = IndirectCalls::default();
    if bodies.graph.sites.iter().all(|site| site.callee != super::Callee::Indirect) {
        return found;
    }
    let data = Data::new(bodies.program, bodies.graph);
    let mut facts = Facts::gather(bodies, &data);
    let mut embeddings = Embeddings::new(&facts.values);
    let pointers: Vec<_> = facts.indirect.iter().map(|call| call.pointer).collect();
    let mut targets: Vec<_> = {
        let mut solver = Solver::new(bodies.graph, &data, &facts, &embeddings);
        pointers.iter().map(|&pointer| solver.targets(pointer, Fields::Direct)).collect()
    };
    // Thorough searches add to that. A site that one would make vague keeps what it has.
    let mut open: Vec<usize> = (0..pointers.len()).collect();
    for _ in 0..ROUNDS {
        embeddings.refine(&facts);
        let mut solver = Solver::new(bodies.graph, &data, &facts, &embeddings);
        let mut has_changed = false;
        open.retain(|&call| {
            let Some(mut all) = solver.targets(pointers[call], Fields::All) else {
                return false;
            };
            all.extend(targets[call].iter().flatten());
            all.sort_unstable();
            all.dedup();
            if all.len() > MAX_TARGETS {
                return false;
            }
            has_changed |= targets[call].as_ref() != Some(&all);
            targets[call] = Some(all);
            true
        });
        let has_bound = facts
            .bind(|call| targets[call].as_deref().filter(|all| all.len() <= MAX_BOUND_TARGETS));
        if !has_changed && !has_bound {
            break;
        }
    }
    for (call, targets) in facts.indirect.iter().zip(targets) {
        found.vague_sites += usize::from(targets.is_none());
        found
            .edges
            .extend(targets.into_iter().flatten().map(|callee| (call.caller, callee as usize)));
    }
    found.edges.sort_unstable();
    found.edges.dedup();
    found
}
