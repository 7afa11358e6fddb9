//! Reads parts of what a rewrite has written.

use std::fs;
use std::path::Path;

use elfmodel::elf::Object;
use serde_json::Value;

use crate::OrFail;

/// What the file of a `--report` says about the first input.
pub fn first_report(path: &Path) -> Value {
    serde_json::from_slice::<Value>(&fs::read(path).or_fail()).or_fail()["inputs"][0].take()
}

/// The contents of a section that the module must have.
pub fn section_bytes(module: &[u8], name: &str) -> Vec<u8> {
    let object = Object::read(module).or_fail();
    object[object.find_section(name).expect(name)].data.to_vec()
}

/// What the device gives for an instrumented module that has counted nothing: its table of probes.
pub fn empty_recording(module: &[u8]) -> Vec<u8> {
    let mut table = section_bytes(module, ".elfsplit.probes");
    table.truncate(u32::from_le_bytes(*table[12..].first_chunk().expect("a header")) as usize);
    table
}
