//! Carries the object that the build script has split, and writes it to standard output.

use std::io::{self, Write};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/checksum.o"));

fn main() -> io::Result<()> {
    eprintln!("{} functions hardened", env!("HARDENED_FUNCTIONS"));
    io::stdout().write_all(OBJECT)
}
