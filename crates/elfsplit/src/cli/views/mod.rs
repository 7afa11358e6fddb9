//! The commands for views, and what they share.

pub mod bind;
pub mod inspect;
pub mod learn;

use std::path::Path;

use anyhow::{Context, Result};
use view::{Device, Mode, View};

use super::{files, printable};

/// The error names the file.
pub fn read(path: &Path) -> Result<View> {
    files::read_with(path, view::MAX_FILE_SIZE, |bytes| Ok(View::from_bytes(&bytes)?))
}

/// What the kernel's log and status call the view in a file.
fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Installs the view in a file.
pub fn install(path: &Path, is_audit: bool) -> Result<Device> {
    let view = read(path)?;
    view.check_kernel().with_context(|| path.display().to_string())?;
    let mut device = Device::open()?;
    device.install(&view, &name_of(path), if is_audit { Mode::Audit } else { Mode::Enforce })?;
    for module in view.outdated_modules(&mut device)? {
        let text = format!("{}: learned with another build of {module}", path.display());
        eprintln!("elfsplit: {}, so all of that is masked; learn again", printable(&text));
    }
    Ok(device)
}
