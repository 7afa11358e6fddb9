//! One file for each command, and the plumbing that they share.

mod batch;
pub mod calibrate;
pub mod carve;
mod clashes;
mod files;
pub mod graph;
pub mod inject;
pub mod inspect;
pub mod instrument;
pub mod isolate;
pub mod kbuild;
pub mod kernel;
mod kernel_root;
mod kernel_types;
pub mod objects;
pub mod pic;
pub mod record;
pub mod relift;
pub mod rewrite;
pub mod run;
mod signing;
pub mod split;
pub mod split_kernel;
pub mod steps;
pub mod try_modules;
pub mod upgrades;
pub mod verify;
pub mod views;

pub use outputs::printable;

/// Prints a problem and its causes.
pub fn complain(error: &anyhow::Error) {
    eprintln!("elfsplit: {}", printable_lines(&format!("{error:#}")));
}

/// [`printable`] for a text that has lines of its own, such as a compiler's.
pub fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// `1 module`, `2 modules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
