//! Which kernel is running.

use std::fs;

use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use crate::{Error, KernelBuild, Result, View};

const NOTES: &str = "/sys/kernel/notes";
const RELEASE: &str = "/proc/sys/kernel/osrelease";

impl KernelBuild {
    /// The kernel that this process runs on.
    pub fn running() -> Result<Self> {
        let release = fs::read_to_string(RELEASE).map_err(Error::at(RELEASE))?.trim().to_owned();
        let notes = fs::read(NOTES).map_err(Error::at(NOTES))?;
        let build_id =
            build_id(&notes).ok_or(Error::kernel(NOTES, "the kernel has no build ID"))?;
        Ok(KernelBuild { release, build_id })
    }
}

fn build_id(notes: &[u8]) -> Option<String> {
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, notes).ok()?;
    let note = notes
        .map_while(std::result::Result::ok)
        .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LittleEndian) == NT_GNU_BUILD_ID)?;
    Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect())
}

impl View {
    /// Fails unless the view was learned on the running kernel.
    pub fn check_kernel(&self) -> Result<()> {
        let running = KernelBuild::running()?;
        if running.build_id != self.kernel.build_id {
            return Err(Error::OtherKernel { learned: self.kernel.clone(), running });
        }
        Ok(())
    }
}
