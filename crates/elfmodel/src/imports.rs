//! New imports, with the version entries that the loader demands.

use object::elf::{STB_GLOBAL, STT_NOTYPE};

use crate::elf::{Object, Place, Symbol, SymbolId};
use crate::{Error, Result};

/// `struct modversion_info`: the CRC in a `long`, then the name.
const VERSION_SIZE: usize = 64;

/// Adds the undefined symbol `name`, whose exporter gives it the CRC `crc`.
pub fn add(object: &mut Object, name: &str, crc: u32) -> Result<SymbolId> {
    if object.find_section("__version_ext_crcs").is_some() {
        return Err(Error::Unsupported("extended symbol versions (__version_ext_crcs)".into()));
    }
    if let Some(section) = object.find_section("__versions") {
        let crc = object.layout().long_bytes(crc.into());
        let versions = object[section].data.to_mut();
        let start = versions.len();
        if !start.is_multiple_of(VERSION_SIZE) {
            return Err(Error::Unsupported("__versions whose entries are not 64 bytes".into()));
        }
        versions.extend(crc);
        versions.extend(name.bytes());
        versions.resize(start + VERSION_SIZE, 0);
    }
    Ok(object.add_symbol(Symbol::new(name.to_owned(), STB_GLOBAL, STT_NOTYPE, Place::Undefined)))
}
