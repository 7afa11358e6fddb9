//! The best division of a module between kernel and user space, from its profile.
//!
//! For one balance λ the problem is a minimum cut, and the best kernel sides are nested as λ rises.
//! All of it is done in integers, so ties are ties and no breakpoint is lost to rounding.
//! Budgets need the 0-1 program, which goes to HiGHS.

mod cut;
mod dot;
mod frontier;
mod ilp;
mod lp;
mod nanoseconds;
mod page;
mod pins;
mod problem;
mod region;
mod solve;

pub use dot::MAX_DRAWN_FUNCTIONS;
pub use frontier::Point;
pub use ilp::Budget;
pub use nanoseconds::Nanoseconds;
pub use outputs::printable;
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
    /// The text is no cost.
    #[error("{0:?} is not a number of nanoseconds, such as 1500, 0.25 or 2e9")]
    BadCost(String),
    /// No partition is within the budget. This is the least budget that one is within.
    #[error("no partition is within the budget; the least that the pins allow is {0}")]
    BudgetTooSmall(Budget),
    /// The time limit passed before a partition was proved the best.
    #[error("the time limit passed before a partition was proved the best within the budget")]
    OutOfTime,
    /// HiGHS failed, or its answer did not stand the check in integers.
    #[error("HiGHS gave no exact answer: {0}")]
    Solver(String),
    /// The module has more than [`MAX_DRAWN_FUNCTIONS`].
    #[error(
        "{functions} functions are too many to draw, the limit is {MAX_DRAWN_FUNCTIONS}; use `frontier --html`"
    )]
    TooLargeToDraw {
        /// How many it has.
        functions: usize,
    },
}
