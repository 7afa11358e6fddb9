//! The steps of a split build, checked with binutils and by running what they make.

mod modules;
mod peer;
mod pipeline;
mod refusals;
