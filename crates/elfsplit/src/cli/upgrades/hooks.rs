//! What makes a kernel's installation run `apply`, and its removal `undo`.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use guest::KMOD_SOURCES;

use super::{config, remove, remove_if_empty};
use crate::cli::files;

/// `elfsplit.ko`, as DKMS knows it.
pub const DKMS_NAME: &str = concat!("elfsplit/", env!("CARGO_PKG_VERSION"));
const SOURCES: &str = concat!("usr/src/elfsplit-", env!("CARGO_PKG_VERSION"));
/// The hooks run as root, so they get a copy that no user can replace. `hook.sh` names it too.
const PROGRAM: &str = "usr/local/libexec/elfsplit";

/// The name sorts after `dkms`, and before `dracut` and `initramfs-tools`.
fn hooks(root: &Path) -> [PathBuf; 3] {
    ["postinst", "header_postinst", "prerm"]
        .map(|event| root.join(format!("etc/kernel/{event}.d/dkms-elfsplit")))
}

pub fn enable(root: &Path) -> Result<()> {
    let program = std::env::current_exe()?;
    let bytes = fs::read(&program).with_context(|| program.display().to_string())?;
    install(&root.join(PROGRAM), &bytes, true)?;
    for (name, bytes) in KMOD_SOURCES {
        install(&root.join(SOURCES).join(name), bytes, bytes.starts_with(b"#!"))?;
    }
    let config = root.join(config::PATH);
    if config.symlink_metadata().is_err() {
        install(&config, include_bytes!("elfsplit.conf"), false)?;
    }
    for hook in hooks(root) {
        install(&hook, include_bytes!("hook.sh"), true)?;
    }
    Ok(writeln!(
        io::stdout(),
        "The hooks are installed. Choose modules in {}, and then run\n  \
         dkms install {DKMS_NAME}\n  elfsplit upgrades apply \"$(uname -r)\"\n  update-initramfs -u",
        config.display()
    )?)
}

/// The configuration stays, as it is the user's work.
pub fn disable(root: &Path) -> Result<()> {
    hooks(root).iter().try_for_each(|hook| remove(hook))?;
    remove(&root.join(PROGRAM))?;
    let mut out = io::stdout();
    writeln!(out, "The hooks are removed.")?;
    // DKMS cannot remove a module whose sources are gone.
    if root.join("var/lib/dkms").join(DKMS_NAME).exists() {
        let next = format!("run `dkms remove {DKMS_NAME} --all`, and this command again");
        return Ok(writeln!(out, "To remove elfsplit.ko and its sources too, {next}.")?);
    }
    let sources = root.join(SOURCES);
    KMOD_SOURCES.iter().try_for_each(|(name, _)| remove(&sources.join(name)))?;
    remove_if_empty(&sources);
    Ok(())
}

fn install(path: &Path, bytes: &[u8], is_program: bool) -> Result<()> {
    files::write_whole(path, |file| {
        file.set_permissions(Permissions::from_mode(if is_program { 0o755 } else { 0o644 }))?;
        file.write_all(bytes)
    })
}
