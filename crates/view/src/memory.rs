//! Reads the running kernel's memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::{Error, Result};

const KCORE: &str = "/proc/kcore";
/// Holds the headers of over a thousand ranges of memory.
const HEADERS_SIZE: usize = 1 << 16;

pub(crate) struct Memory {
    file: File,
    /// The address, size and offset in the file of each range.
    segments: Vec<[u64; 3]>,
}

impl Memory {
    pub fn open() -> Result<Self> {
        let file = File::open(KCORE).map_err(Error::at(KCORE))?;
        let mut bytes = vec![0; HEADERS_SIZE];
        file.read_exact_at(&mut bytes, 0).map_err(Error::at(KCORE))?;
        let headers = FileHeader64::<LittleEndian>::parse(&*bytes)
            .and_then(|header| header.program_headers(LittleEndian, &*bytes))
            .map_err(|error| Error::kernel(KCORE, error))?;
        let order = LittleEndian;
        let segments = headers.iter().filter(|header| header.p_type(order) == PT_LOAD);
        let segments =
            segments.map(|it| [it.p_vaddr(order), it.p_memsz(order), it.p_offset(order)]);
        Ok(Memory { segments: segments.collect(), file })
    }

    pub fn read(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        let holds = |&&[start, length, _]: &&[u64; 3]| address.wrapping_sub(start) < length;
        let [start, _, offset] = (self.segments.iter().find(holds))
            .ok_or(Error::kernel(KCORE, "does not show the kernel's code"))?;
        let mut bytes = vec![0; size];
        self.file
            .read_exact_at(&mut bytes, offset + (address - start))
            .map_err(Error::at(KCORE))?;
        Ok(bytes)
    }
}
