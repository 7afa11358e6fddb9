//! [`SymbolTable`] to bytes. A section that changes its size moves to the end of the file.

use object::elf::*;
use object::pod::{bytes_of, bytes_of_slice};
use object::read::elf::{FileHeader as _, SectionHeader as _};
use object::{Bytes, LittleEndian as Le};

use super::{Section, SymbolTable};
use crate::{Error, Result};

/// The symbols whose address matters, as clang lists them for the linker.
const SHT_LLVM_ADDRSIG: SectionType = SectionType(0x6fff_4c03);

impl SymbolTable<'_> {
    /// The file with the changes made.
    pub fn write(&self) -> Result<Vec<u8>> {
        // ELF wants the local symbols first, so a new binding renumbers them.
        let is_local = |&old: &usize| self.symbols[old].binding == STB_LOCAL;
        let mut order: Vec<usize> = (0..self.symbols.len()).collect();
        order.sort_by_key(|old| !is_local(old));
        let mut numbers = vec![0; order.len()];
        (0..).zip(&order).for_each(|(new, &old)| numbers[old] = new);

        let mut file = self.file.to_vec();
        let mut headers: Vec<_> = self.sections.iter().map(|section| section.header).collect();
        let strings = headers[self.index].sh_link(Le) as usize;
        let mut names = self.sections[strings].data.to_vec();
        replace(&mut file, &mut headers[self.index], &self.entries(&order, &mut names)?);
        replace(&mut file, &mut headers[strings], &names);
        headers[self.index].sh_info.set(Le, order.partition_point(is_local) as u32);

        for (section, header) in self.sections.iter().zip(&mut headers) {
            let names_symbols = header.sh_link(Le) as usize == self.index;
            let contents = match header.sh_type(Le) {
                SHT_RELA => self.relocations(section, &numbers),
                SHT_GROUP => {
                    header.sh_info.set(Le, numbers[header.sh_info(Le) as usize]);
                    continue;
                }
                SHT_LLVM_ADDRSIG if names_symbols => self.significant(section, &numbers)?,
                SHT_SYMTAB_SHNDX if section.data.len() == order.len() * 4 => {
                    order.iter().flat_map(|old| &section.data[old * 4..][..4]).copied().collect()
                }
                _ if names_symbols && !order.is_sorted() => {
                    let cause = format!("{} refers to symbols in an unknown way", section.name);
                    return Err(Error::Unsupported(cause));
                }
                _ => continue,
            };
            replace(&mut file, header, &contents);
        }
        let start = FileHeader64::<Le>::parse(self.file)?.e_shoff(Le) as usize;
        let headers = bytes_of_slice(&headers);
        file[start..][..headers.len()].copy_from_slice(headers);
        Ok(file)
    }

    /// New names go after the old ones, which sections may share.
    fn entries(&self, order: &[usize], names: &mut Vec<u8>) -> Result<Vec<u8>> {
        let entries: &[Sym64<Le>] =
            self.sections[self.index].header.data_as_array(Le, self.file)?;
        let mut bytes = Vec::with_capacity(size_of_val(entries));
        for &old in order {
            let (symbol, mut entry) = (&self.symbols[old], entries[old]);
            entry.st_info = SymbolInfo::new(symbol.binding, symbol.kind);
            if symbol.name != self.old_names[old] {
                entry.st_name.set(Le, names.len().try_into().map_err(|_| Error::TooLarge)?);
                names.extend(symbol.name.bytes().chain([0]));
            }
            bytes.extend(bytes_of(&entry));
        }
        Ok(bytes)
    }

    fn relocations(&self, section: &Section, numbers: &[u32]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(section.data.len());
        let held = section.holds.iter();
        for entry in held.flat_map(|(of, range)| &self.sections[*of].relocations[range.clone()]) {
            let symbol = numbers[entry.symbol.0 as usize];
            bytes.extend(u64::from(entry.offset).to_le_bytes());
            bytes.extend(bytes_of(&Rela64::r_info(Le, false, symbol, entry.kind)));
            bytes.extend(entry.addend.to_le_bytes());
        }
        bytes
    }

    fn significant(&self, section: &Section, numbers: &[u32]) -> Result<Vec<u8>> {
        let (mut old, mut new) = (Bytes(section.data), Vec::new());
        while !old.is_empty() {
            let index = old.read_uleb128().ok().and_then(|index| index.try_into().ok());
            let index = index.ok_or_else(|| Error::Damaged(format!("{} is cut", section.name)))?;
            let mut number = numbers[self.symbol(index)?.0 as usize];
            while number >= 0x80 {
                new.push(number as u8 | 0x80);
                number >>= 7;
            }
            new.push(number as u8);
        }
        Ok(new)
    }
}

fn replace(file: &mut Vec<u8>, header: &mut SectionHeader64<Le>, contents: &[u8]) {
    if contents.len() as u64 != header.sh_size(Le) {
        header.sh_offset.set(Le, file.len() as u64);
        header.sh_size.set(Le, contents.len() as u64);
        file.extend(contents);
    } else if !contents.is_empty() {
        file[header.sh_offset(Le) as usize..][..contents.len()].copy_from_slice(contents);
    }
}
