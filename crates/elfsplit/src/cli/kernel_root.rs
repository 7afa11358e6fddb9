//! What a build folder, an unpacked package or `/` says about the kernels in it.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

/// The releases of the kernels in a build folder or an unpacked package.
pub fn releases(root: &Path) -> Result<Vec<String>> {
    let header =
        fs::read_to_string(root.join("include/generated/utsrelease.h")).unwrap_or_default();
    let folders = ["lib/modules", "usr/lib/modules"]
        .into_iter()
        .flat_map(|folder| root.join(folder).read_dir())
        .flatten();
    let packaged = folders.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut releases: Vec<_> =
        header.split('"').nth(1).map(str::to_owned).into_iter().chain(packaged).collect();
    releases.sort();
    releases.dedup();
    ensure!(
        !releases.is_empty(),
        "{}: no kernel here: expected lib/modules/RELEASE or include/generated/utsrelease.h; \
         `elfsplit kernel 6.12` fetches such a folder",
        root.display()
    );
    Ok(releases)
}

/// The configuration of a kernel in a build folder or below a root. Empty if there is none.
pub fn config(root: &Path, release: &str) -> String {
    let places = [".config".into(), format!("boot/config-{release}")];
    places.iter().find_map(|place| fs::read_to_string(root.join(place)).ok()).unwrap_or_default()
}

/// The value of one option of a kernel's configuration, without its quotes.
pub fn setting<'c>(config: &'c str, name: &str) -> Option<&'c str> {
    let value = config.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim_matches('"'))
}
