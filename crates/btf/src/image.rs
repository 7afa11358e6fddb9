//! Finds the BTF in the files that hold it.

use std::borrow::Cow;

use object::LittleEndian as Le;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::{FileHeader as _, SectionHeader as _};

use crate::Error;
use crate::parse::MAGIC;

/// Fields of the x86 boot protocol's setup header.
const SETUP_SECTORS: usize = 0x1f1;
const SETUP_MAGIC: usize = 0x202;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

pub(crate) fn btf_of(file: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    if file.starts_with(&MAGIC) {
        return Ok(file.into());
    }
    let Some(payload) = payload_of(file) else {
        return section(file, ".BTF")?.map(Cow::from).ok_or(Error::Missing);
    };
    let vmlinux = elfmodel::container::decompress(payload.to_vec())?;
    Ok(section(&vmlinux, ".BTF")?.ok_or(Error::Missing)?.to_vec().into())
}

/// The compressed `vmlinux` in a `bzImage`.
fn payload_of(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    image.get(SETUP_MAGIC..)?.starts_with(b"HdrS").then_some(())?;
    let start = (usize::from(image[SETUP_SECTORS]) + 1) * 512 + word(PAYLOAD_OFFSET)?;
    let payload = image.get(start..)?.get(..word(PAYLOAD_LENGTH)?)?;
    // Kbuild appends the plain size, which gzip alone has as a part of its stream.
    let appended = if payload.starts_with(&[0x1f, 0x8b]) { 0 } else { 4 };
    payload.get(..payload.len().checked_sub(appended)?)
}

pub(crate) fn section<'a>(elf: &'a [u8], name: &str) -> Result<Option<&'a [u8]>, Error> {
    if !elf.starts_with(&ELFMAG) {
        return Err(Error::Missing);
    }
    let read = || {
        let sections = FileHeader64::<Le>::parse(elf)?.sections(Le, elf)?;
        let found = sections.section_by_name(Le, name.as_bytes());
        found.map(|(_, header)| header.data(Le, elf)).transpose()
    };
    Ok(read().map_err(elfmodel::Error::from)?)
}
