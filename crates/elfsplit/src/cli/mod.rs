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

/// Prints a problem and its causes on one line.
pub fn complain(error: &anyhow::Error) {
    eprintln!("elfsplit: {}", printable(&format!("{error:#}")));
}

/// Text with its control characters spelled out, so that names from a file cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let is_harmless = |c: char| c == '\n' || !c.is_control();
    text.chars()
        .map(|c| if is_harmless(c) { c.to_string() } else { c.escape_default().to_string() })
        .collect()
}

/// `1 module`, `2 modules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
