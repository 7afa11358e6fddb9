//! The running kernel's symbols.

use std::fs;
use std::ops::Range;

use crate::{Error, Function, Result};

const KALLSYMS: &str = "/proc/kallsyms";

/// The list as the kernel prints it.
pub(crate) struct Listing(String);

struct Symbol<'a> {
    address: u64,
    is_code: bool,
    name: &'a str,
}

/// In rising order.
pub(crate) struct Symbols<'a>(Vec<Symbol<'a>>);

impl Listing {
    pub fn read() -> Result<Self> {
        let bytes = fs::read(KALLSYMS).map_err(Error::at(KALLSYMS))?;
        Ok(Listing(
            String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        ))
    }

    pub fn symbols(&self) -> Result<Symbols<'_>> {
        let mut symbols: Vec<_> = self.0.lines().filter_map(parse).collect();
        if symbols.iter().all(|symbol| symbol.address == 0) {
            return Err(Error::kernel(KALLSYMS, "shows no addresses; set kernel.kptr_restrict=1"));
        }
        symbols.sort_by_key(|symbol| symbol.address);
        Ok(Symbols(symbols))
    }
}

fn parse(line: &str) -> Option<Symbol<'_>> {
    let (address, rest) = line.split_at_checked(16)?;
    let (kind, rest) = rest.split_at_checked(3)?;
    Some(Symbol {
        address: u64::from_str_radix(address, 16).ok()?,
        is_code: matches!(kind, " t " | " T " | " w " | " W "),
        name: rest.split('\t').next()?,
    })
}

/// What the linker puts between sections. Only filling follows it.
fn is_boundary(name: &str) -> bool {
    let is_edge = name.ends_with("_start") || name.ends_with("_end");
    matches!(name, "_text" | "_stext" | "_etext")
        || (is_edge && name.starts_with("__") && name.contains("_text_"))
}

impl Symbols<'_> {
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.0.iter().rev().find(|symbol| symbol.name == name).map(|symbol| symbol.address)
    }

    /// The functions at some addresses. Each ends at the next symbol, as the kernel has it.
    pub fn functions(&self, text: Range<u64>) -> Vec<Function> {
        let first_from = |address| self.0.partition_point(|symbol| symbol.address < address);
        let symbols = &self.0[first_from(text.start)..first_from(text.end)];
        let mut groups = symbols.chunk_by(|a, b| a.address == b.address).peekable();
        let mut functions = Vec::new();
        while let Some(aliases) = groups.next() {
            let start = aliases[0].address;
            let size = groups.peek().map_or(text.end, |next| next[0].address) - start;
            let is_function = |symbol: &&Symbol| {
                symbol.is_code && !is_boundary(symbol.name) && !symbol.name.starts_with("__pfx_")
            };
            functions.extend(aliases.iter().filter(is_function).map(|symbol| {
                Function((start - text.start) as u32, size as u32, symbol.name.to_owned())
            }));
        }
        functions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_filling_are_no_functions() {
        let listing = Listing(
            "ffffffff81000000 T _stext\nffffffff81000000 T first\nffffffff81000020 t __pfx_f\n\
             ffffffff81000030 t f\nffffffff81000030 T alias\nffffffff81000050 T __entry_text_end\n\
             ffffffffc0000000 t in_module\t[m]\n"
                .into(),
        );
        let functions =
            listing.symbols().unwrap().functions(0xffffffff81000000..0xffffffff81001000);
        let function = |offset, size, name: &str| Function(offset, size, name.into());
        assert_eq!(
            functions,
            [function(0, 32, "first"), function(48, 32, "f"), function(48, 32, "alias")]
        );
    }

    #[test]
    fn hidden_addresses_are_named_as_the_cause() {
        let error = Listing("0000000000000000 T _stext\n".into()).symbols().err().unwrap();
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
