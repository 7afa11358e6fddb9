//! Bytes to [`SymbolTable`]. Every index is checked here.

use object::LittleEndian as Le;
use object::elf::{FileHeader64, GRP_COMDAT, SHT_CREL, SHT_GROUP, SHT_REL, SHT_SYMTAB};
use object::read::elf::{FileHeader as _, SectionHeader as _, Sym as _};

use super::{Section, SymbolTable};
use crate::elf::{Object, Place, Relocation, SectionId, Symbol, SymbolId};
use crate::{Error, Result};

impl<'a> SymbolTable<'a> {
    /// Reads an uncompressed, unsigned x86-64 relocatable object.
    pub fn read(file: &'a [u8]) -> Result<Self> {
        // A bad file gets the same words from every command. What only keeps code from being
        // moved, such as livepatch relocations, is no obstacle here.
        crate::elf::Layout::of(file)?.require_x86("this command")?;
        match Object::read(file) {
            Ok(_) | Err(Error::Unsupported(_)) => {}
            Err(error) => return Err(error),
        }
        let headers = FileHeader64::<Le>::parse(file)?.sections(Le, file)?;
        let symbols = headers.symbols(Le, file, SHT_SYMTAB)?;
        let mut table = Self {
            symbols: Vec::with_capacity(symbols.len()),
            sections: Vec::with_capacity(headers.len()),
            file,
            index: symbols.section().0,
            old_names: Vec::with_capacity(symbols.len()),
        };
        let mut total_size = 0;
        for header in headers.iter() {
            let (name, data) = (text(headers.section_name(Le, header)?)?, header.data(Le, file)?);
            total_size += data.len();
            if total_size > file.len() {
                return Err(Error::Damaged(format!("section {name} overlaps another")));
            }
            if matches!(header.sh_type(Le), SHT_REL | SHT_CREL) {
                return Err(Error::Unsupported(format!("{name} is not in RELA form")));
            }
            table.sections.push(Section {
                name,
                data,
                relocations: Vec::new(),
                comdat: None,
                header: *header,
                holds: None,
            });
        }
        for (index, raw) in symbols.enumerate() {
            let name = text(symbols.symbol_name(Le, raw)?)?;
            let place = match symbols.symbol_section(Le, raw, index)? {
                Some(section) => Place::Section(SectionId(table.section(section.0 as u32)? as u32)),
                None if raw.is_undefined(Le) => Place::Undefined,
                None => Place::Reserved(raw.st_shndx(Le)),
            };
            let mut symbol = Symbol::new(name, raw.st_bind(), raw.st_type(), place);
            (symbol.value, symbol.size) = (raw.st_value(Le), raw.st_size(Le));
            table.symbols.push(symbol);
            table.old_names.push(name);
        }
        for index in 0..table.sections.len() {
            table.read_relocations(index)?;
            table.read_group(index)?;
        }
        Ok(table)
    }

    fn read_relocations(&mut self, index: usize) -> Result<()> {
        let header = self.sections[index].header;
        let Some((entries, _)) = header.rela(Le, self.file)? else {
            return Ok(());
        };
        let target = self.section(header.sh_info(Le))?;
        let first = self.sections[target].relocations.len();
        for entry in entries {
            let relocation = Relocation {
                offset: entry.r_offset.get(Le).try_into().map_err(|_| Error::TooLarge)?,
                kind: entry.r_type(Le, false),
                symbol: self.symbol(entry.r_sym(Le, false))?,
                addend: entry.r_addend.get(Le),
            };
            self.sections[target].relocations.push(relocation);
        }
        self.sections[index].holds = Some((target, first..first + entries.len()));
        Ok(())
    }

    fn read_group(&mut self, index: usize) -> Result<()> {
        let Section { header, data, .. } = self.sections[index];
        if header.sh_type(Le) != SHT_GROUP {
            return Ok(());
        }
        let signature = self.symbol(header.sh_info(Le))?;
        let mut words = data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        if words.next().is_some_and(|flags| flags & GRP_COMDAT.0 != 0) {
            for member in words {
                let member = self.section(member)?;
                self.sections[member].comdat = Some(signature);
            }
        }
        Ok(())
    }

    fn section(&self, index: u32) -> Result<usize> {
        let known = Some(index as usize).filter(|&index| index < self.sections.len());
        known.ok_or_else(|| Error::Damaged(format!("there is no section {index}")))
    }

    pub(super) fn symbol(&self, index: u32) -> Result<SymbolId> {
        let known = Some(SymbolId(index)).filter(|_| (index as usize) < self.symbols.len());
        known.ok_or_else(|| Error::Damaged(format!("there is no symbol {index}")))
    }
}

fn text(name: &[u8]) -> Result<&str> {
    if name.len() > 4096 {
        return Err(Error::Unsupported("a name of more than 4096 bytes".into()));
    }
    str::from_utf8(name).map_err(|cause| Error::Damaged(format!("a name: {cause}")))
}
