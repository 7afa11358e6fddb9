//! `.modinfo`: the `key=value` strings that describe a module.

use crate::Result;
use crate::elf::{Object, Place};

const SECTION: &str = ".modinfo";

/// The keys and values of an uncompressed module, in order. An object that is no module has none.
pub fn read(elf: &[u8]) -> Result<Vec<(String, String)>> {
    Ok(entries(&Object::read(elf)?))
}

/// The keys and values of a module that has been read.
pub fn entries(object: &Object) -> Vec<(String, String)> {
    let Some(section) = object.find_section(SECTION) else {
        return Vec::new();
    };
    String::from_utf8_lossy(&object[section].data)
        .split('\0')
        .filter_map(|entry| entry.split_once('='))
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

/// Adds `module` to `depends=`. An object without that key gets it from modpost later.
pub fn add_dependency(object: &mut Object, module: &str) {
    const KEY: &[u8] = b"depends=";
    let Some(section) = object.find_section(SECTION) else {
        return;
    };
    let mut start = 0;
    let found = object[section].data.split(|&byte| byte == 0).find_map(|entry| {
        let range = start..start + entry.len();
        start = range.end + 1;
        entry.starts_with(KEY).then_some(range)
    });
    let Some(entry) = found else {
        return;
    };
    let separator = if entry.len() == KEY.len() { "" } else { "," };
    let addition = format!("{separator}{module}");
    object[section].data.to_mut().splice(entry.end..entry.end, addition.bytes());

    let (at, growth) = (entry.end as u64, addition.len() as u64);
    for symbol in object.symbols.iter_mut().filter(|s| s.place == Place::Section(section)) {
        if symbol.value > at {
            symbol.value = symbol.value.saturating_add(growth);
        } else if symbol.size > at - symbol.value {
            symbol.size = symbol.size.saturating_add(growth);
        }
    }
}
