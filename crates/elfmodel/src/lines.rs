//! The source lines that code comes from, by DWARF's line table.

use std::io::Read;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, DebugLineStr, DebugStr, LittleEndian};
use object::read::elf::ElfFile64;
use object::{
    CompressionFormat, Object as _, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind,
};

use crate::container::MAX_OBJECT_SIZE;
use crate::elf::{Object, SectionId};
use crate::{Error, Result};

type File<'a> = ElfFile64<'a, object::LittleEndian>;

/// A place in the code at which a source line's instructions start.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The code's section.
    pub section: SectionId,
    /// The offset in it.
    pub offset: u32,
    /// A number for the source file, within its compilation unit.
    pub file: u64,
    /// Whether that file's name ends in `.h`.
    pub is_header: bool,
    /// The line, counted from 1.
    pub line: u64,
}

/// The rows of the file that `object` was read from, by section and offset. Without DWARF there are none.
pub fn read(bytes: &[u8], object: &Object) -> Result<Vec<Row>> {
    let file = File::parse(bytes)?;
    let [lines, line_strings, strings] =
        [".debug_line", ".debug_line_str", ".debug_str"].map(|name| contents(&file, name));
    let code: Vec<_> = object.section_ids().filter(|&id| object[id].is_code()).collect();
    let mut rows = read_rows(&lines?, &line_strings?, &strings?, &code)
        .map_err(|cause| Error::Damaged(format!(".debug_line: {cause}")))?;
    rows.sort_by_key(|row| (row.section, row.offset));
    Ok(rows)
}

fn read_rows(
    lines: &[u8],
    line_strings: &[u8],
    strings: &[u8],
    code: &[SectionId],
) -> gimli::Result<Vec<Row>> {
    let mut found = Vec::new();
    let mut offset = 0;
    while offset < lines.len() {
        let program =
            DebugLine::new(lines, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header();
        offset += usize::from(header.format().initial_length_size()) + header.unit_length();
        let mut rows = program.rows();
        while let Some((header, row)) = rows.next_row()? {
            let section = code.get(((row.address() >> 32) as usize).wrapping_sub(1));
            let (Some(&section), Some(line), Some(file), false) =
                (section, row.line(), row.file(header), row.end_sequence())
            else {
                continue;
            };
            let name = match file.path_name() {
                AttributeValue::String(name) => name,
                AttributeValue::DebugLineStrRef(at) => {
                    DebugLineStr::new(line_strings, LittleEndian).get_str(at)?
                }
                AttributeValue::DebugStrRef(at) => {
                    DebugStr::new(strings, LittleEndian).get_str(at)?
                }
                _ => return Err(gimli::Error::ExpectedStringAttributeValue),
            };
            found.push(Row {
                section,
                offset: row.address() as u32,
                file: row.file_index(),
                is_header: name.ends_with(b".h"),
                line: line.get(),
            });
        }
    }
    Ok(found)
}

/// A debug section, uncompressed and relocated as if the nth section of code were at `n << 32`.
fn contents(file: &File, name: &str) -> Result<Vec<u8>> {
    let old_name = name.replace(".debug", ".zdebug");
    let Some(section) = file.section_by_name(name).or(file.section_by_name(&old_name)) else {
        return Ok(Vec::new());
    };
    let damaged = |cause: &str| Error::Damaged(format!("{name}: {cause}"));
    let stored = section.compressed_data()?;
    if stored.uncompressed_size > MAX_OBJECT_SIZE {
        return Err(Error::TooLarge);
    }
    let stream: Box<dyn Read> = match stored.format {
        CompressionFormat::None => Box::new(stored.data),
        CompressionFormat::Zlib => Box::new(flate2::read::ZlibDecoder::new(stored.data)),
        CompressionFormat::Zstandard => {
            Box::new(zstd::Decoder::new(stored.data).map_err(|cause| damaged(&cause.to_string()))?)
        }
        _ => return Err(Error::Unsupported(format!("the compression of {name}"))),
    };
    let mut data = Vec::new();
    let result = stream.take(stored.uncompressed_size).read_to_end(&mut data);
    result.map_err(|cause| damaged(&cause.to_string()))?;

    let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
    let code: Vec<_> = code.map(|section| section.index().0).collect();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else {
            continue;
        };
        let symbol = file.symbol_by_index(symbol)?;
        let number = symbol.section_index().and_then(|index| code.binary_search(&index.0).ok());
        let base = number.map_or(0, |number| (number as u64 + 1) << 32);
        let value = base.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
        let size = usize::from(relocation.size() / 8).min(8);
        let field = data.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..size));
        field
            .ok_or_else(|| damaged("a relocation past its end"))?
            .copy_from_slice(&value.to_le_bytes()[..size]);
    }
    Ok(data)
}
