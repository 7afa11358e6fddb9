//! The best division of a module between kernel and user space, from its profile.
//!
//! For one balance λ the problem is a minimum cut, and the best kernel sides are nested as λ rises.
//! All of it is done in integers, so ties are ties and no breakpoint is lost to rounding.

mod cut;
mod frontier;
mod lp;
mod page;
mod pins;
mod problem;
mod solve;

pub use frontier::Point;
pub use problem::Problem;
pub use solve::{Lambda, Partition};

/// Why there is no answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The profile breaks a rule of its format.
    #[error(transparent)]
    Profile(#[from] profile::Error),
    /// A function is pinned to user space, and must stay in the kernel.
    #[error("{} is pinned to user space, but runs in atomic context: {}", .chain[.chain.len() - 1], .chain.join(" -> "))]
    ConflictingPins {
        /// The calls that lead from an atomic function to the pinned one.
        chain: Vec<String>,
    },
    /// The text is no balance.
    #[error("{0:?} is not a number from 0 to 1")]
    BadLambda(String),
}
