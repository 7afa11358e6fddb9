//! The checks around the walk. Each file proves one property.

pub mod coverage;
pub mod data;
pub mod entries;
pub mod imports;
pub mod probes;
pub mod references;
pub mod sections;
pub mod symbols;
pub mod tables;
