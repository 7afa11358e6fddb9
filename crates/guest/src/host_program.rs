//! Puts one of the host's programs in the guest.

use std::fs;
use std::path::Path;

use object::Object;

use crate::Architecture;
use crate::error::{At, Error, Result};
use crate::initramfs::Initramfs;
use crate::tool::{Tool, find_program};

/// Adds the program as `/usr/local/bin/NAME`, and its shared libraries at their paths on the host.
pub(crate) fn add(
    root: &mut Initramfs,
    guest: Architecture,
    program: &Path,
    name: &Path,
) -> Result<()> {
    let path = find_program(program).ok_or_else(|| Error::bad_input(program, "no such program"))?;
    let bytes = fs::read(&path).at(&path)?;
    if let Some(objection) = guest.objection_to(&bytes) {
        return Err(Error::bad_input(&path, objection));
    }
    root.copy(&path, &Path::new("/usr/local/bin").join(name))?;
    if guest.is_mips() {
        // The host's ldd knows nothing of such a program.
        let elf = object::File::parse(bytes.as_slice());
        if elf.is_ok_and(|elf| elf.section_by_name(".interp").is_some()) {
            return Err(Error::bad_input(&path, "needs shared libraries; link it with -static"));
        }
        return Ok(());
    }

    // Libraries that only this variable finds would not be found in the guest.
    let listing = match Tool::LDD.run(|ldd| ldd.env_remove("LD_LIBRARY_PATH").arg(&path)) {
        // Scripts and static programs have no libraries.
        Err(Error::ToolFailed { .. }) => return Ok(()),
        listing => listing?,
    };
    for line in listing.lines().map(str::trim) {
        if let Some(library) = line.strip_suffix(" => not found") {
            return Err(Error::bad_input(&path, format!("its library {library} is missing")));
        }
        let found = line.split_once(" => ").map_or(line, |(_, found)| found);
        if let Some((library, _address)) = found.rsplit_once(" (")
            && library.starts_with('/')
        {
            root.copy(Path::new(library), Path::new(library))?;
        }
    }
    Ok(())
}
