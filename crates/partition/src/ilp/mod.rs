//! The paper's 0-1 program, solved by HiGHS and yet exact.
//!
//! HiGHS computes in floating point with tolerances near 10^-6, and weights here span 10^30 and
//! more. So it only ever sees small integers, in programs whose answers together prove the optimum.

mod balance;
mod budget;
mod program;
mod sum;

pub use budget::Budget;
