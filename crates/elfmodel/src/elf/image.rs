//! A file whose layout is settled. It can be written without standing in memory a second time.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use object::Endianness;
use object::write::elf::{
    Encoder, FileHeader, FileHeaderLayout, ProgramHeader, Rel, SectionHeader,
};

use super::Relocation;
use crate::{Error, Result, threads};

/// Offsets in the file need not honour larger alignments: the loader copies each section.
const MAX_FILE_ALIGN: u64 = 64;
/// Small parts are gathered up to so many bytes before they are written.
const BUFFER: usize = 512 << 10;

/// The contents of a file, which may borrow from the input.
#[derive(Debug)]
pub struct Image<'a> {
    /// Each with its offset. Zeros lie between.
    parts: Vec<(u64, Part<'a>)>,
    size: u64,
}

#[derive(Debug)]
pub(super) enum Part<'a> {
    Bytes(Cow<'a, [u8]>),
    /// Those of a section.
    Relocations(Vec<Relocation>, Arc<RelocationForm>),
}

impl From<Vec<u8>> for Part<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<Vec<u8>> for Image<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, parts: vec![(0, bytes.into())] }
    }
}

impl Part<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Relocations(all, form) => all.len() as u64 * form.header().sh_entsize,
        }
    }
}

impl Image<'_> {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Writes it in a few large pieces, so `out` needs no buffer.
    pub fn write_to(&self, mut out: impl Write + Send) -> io::Result<()> {
        let (mut buffer, mut spare, mut end) = (Vec::with_capacity(2 * BUFFER), Vec::new(), 0);
        for (offset, part) in &self.parts {
            buffer.resize(buffer.len() + (offset - end) as usize, 0);
            end = offset + part.size();
            match part {
                Part::Bytes(bytes) if buffer.len() + bytes.len() > BUFFER => {
                    out.write_all(&buffer)?;
                    buffer.clear();
                    out.write_all(bytes)?;
                }
                Part::Bytes(bytes) => buffer.extend_from_slice(bytes),
                Part::Relocations(all, form) => {
                    for some in all.chunks(BUFFER / size_of::<Rel>()) {
                        // One buffer fills while the other is written.
                        if buffer.len() > BUFFER / 2 {
                            std::mem::swap(&mut buffer, &mut spare);
                        }
                        let fill = || form.encode(some, &mut buffer);
                        threads::join(|| out.write_all(&spare), fill).0?;
                        spare.clear();
                    }
                }
            }
        }
        out.write_all(&buffer)
    }

    /// All of it at once.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.write_to(&mut bytes).expect("memory takes every write");
        bytes
    }
}

/// How a file stores relocations.
#[derive(Debug)]
pub(super) struct RelocationForm {
    pub encoder: Encoder<Endianness>,
    pub has_addends: bool,
    /// The index of each symbol.
    pub indices: Vec<u32>,
}

impl RelocationForm {
    pub fn header(&self) -> SectionHeader {
        self.encoder.relocation_section_header(self.has_addends)
    }

    fn encode(&self, all: &[Relocation], out: &mut Vec<u8>) {
        for &Relocation { offset, kind, symbol, addend } in all {
            let r_sym = self.indices[symbol.0 as usize];
            let entry = Rel { r_offset: offset.into(), r_sym, r_type: kind, r_addend: addend };
            self.encoder.relocation(out, self.has_addends, &entry);
        }
    }
}

/// An ELF file while it grows.
pub(super) struct Output<'a> {
    pub encoder: Encoder<Endianness>,
    pub headers: Vec<SectionHeader>,
    image: Image<'a>,
    section_names: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(encoder: Encoder<Endianness>) -> Self {
        let image = Image { parts: Vec::new(), size: encoder.file_header_size() };
        Self { encoder, headers: Vec::new(), image, section_names: vec![0] }
    }

    pub fn next_index(&self) -> u32 {
        self.headers.len() as u32 + 1
    }

    pub fn section(
        &mut self,
        name: &str,
        mut header: SectionHeader,
        contents: impl Into<Part<'a>>,
    ) {
        let contents = contents.into();
        header.sh_name = add_string(&mut self.section_names, name);
        header.sh_offset = self.align(header.sh_addralign.min(MAX_FILE_ALIGN));
        header.sh_size += contents.size();
        self.headers.push(header);
        self.append(contents);
    }

    fn append(&mut self, part: Part<'a>) {
        let offset = self.image.size;
        self.image.size += part.size();
        self.image.parts.push((offset, part));
    }

    pub fn align(&mut self, align: u64) -> u64 {
        self.image.size = self.image.size.next_multiple_of(align);
        self.image.size
    }

    /// The headers of segments follow the file's, where there must be room for them.
    pub fn finish(mut self, header: &FileHeader, segments: &[ProgramHeader]) -> Result<Image<'a>> {
        const NAME: &str = ".shstrtab";
        let (encoder, shstrtab_index) = (self.encoder, self.next_index());
        let mut names = self.section_names.clone();
        add_string(&mut names, NAME);
        self.section(NAME, encoder.strtab_section_header(), names);

        let layout = FileHeaderLayout {
            e_phoff: if segments.is_empty() { 0 } else { encoder.file_header_size() },
            segment_num: segments.len() as u32,
            e_shoff: self.align(8),
            section_num: self.next_index(),
            shstrtab_index,
        };
        let (mut start, mut end) = (Vec::new(), Vec::new());
        encoder.null_section_header(&mut end, &layout);
        self.headers.iter().for_each(|header| encoder.section_header(&mut end, header));
        self.append(end.into());
        encoder
            .file_header(&mut start, header, &layout)
            .map_err(|e| Error::Unsupported(e.to_string()))?;
        segments.iter().for_each(|segment| encoder.program_header(&mut start, segment));
        self.image.parts.insert(0, (0, start.into()));
        Ok(self.image)
    }
}

pub(super) fn add_string(table: &mut Vec<u8>, string: &str) -> u32 {
    if string.is_empty() {
        return 0;
    }
    let offset = table.len() as u32;
    table.extend_from_slice(string.as_bytes());
    table.push(0);
    offset
}
