//! The checks around the walk. Each file proves one property.

pub mod confinement;
pub mod coverage;
pub mod crossings;
pub mod data;
pub mod entries;
pub mod exports;
pub mod flags;
pub mod imports;
pub mod labels;
pub mod linking;
pub mod objtool_notes;
pub mod orc;
pub mod pic;
pub mod probe_table;
pub mod probes;
pub mod references;
pub mod sections;
pub mod sites;
pub mod symbols;
pub mod tables;

/// The offset of the first byte at which two slices differ, or at which one ends.
fn first_difference(a: &[u8], b: &[u8]) -> Option<i64> {
    (a != b).then(|| a.iter().zip(b).take_while(|(a, b)| a == b).count() as i64)
}
