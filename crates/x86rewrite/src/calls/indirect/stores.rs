//! The stores of a program, by where they may write.

use rustc_hash::FxHashMap;

use super::data::Data;
use super::embedding::Embeddings;
use super::facts::Facts;
use super::values::{Region, Root, Value};

/// Somewhere that code stores to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Exact(Region, i32),
    /// Any structure, at this displacement.
    Field(i32),
}

/// The values that are stored in each cell, each once.
pub fn by_cell(data: &Data, facts: &Facts, embeddings: &Embeddings) -> FxHashMap<Cell, Vec<Value>> {
    let mut stores: FxHashMap<Cell, Vec<Value>> = FxHashMap::default();
    for store in &facts.stores {
        let mut add = |cell| stores.entry(cell).or_default().push(store.value);
        embeddings.displacements(store.address).iter().for_each(|&d| add(Cell::Field(d)));
        for term in &facts.values[store.address] {
            if let Root::Known(region) = term.root {
                add(Cell::Exact(region, term.offset));
                if is_open_structure(data, region) {
                    add(Cell::Field(term.offset));
                }
            }
        }
    }
    for values in stores.values_mut() {
        values.sort_unstable();
        values.dedup();
    }
    stores
}

/// Whether a region is a static structure that code may also write or read through a pointer.
pub fn is_open_structure(data: &Data, region: Region) -> bool {
    let Region::Object(index) = region else {
        return false;
    };
    let object = &data.objects[index as usize];
    object.is_writable && object.size > 8
}
