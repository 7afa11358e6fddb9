//! Chooses between KVM and emulation.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::error::{At, Error, Result};
use crate::machine::Machine;
use crate::monitor::POLL_INTERVAL;
use crate::{Kernel, Notice};

/// A KVM that needs longer than this to boot a kernel is no better than emulation.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// Whether to use KVM: as `$ELFSPLIT_ACCEL` says, or else if it works.
pub(crate) fn use_kvm(kernel: &Kernel) -> Result<bool> {
    match env::var_os("ELFSPLIT_ACCEL").unwrap_or_default().to_string_lossy().as_ref() {
        "kvm" => Ok(true),
        "tcg" => Ok(false),
        "" => {
            let obstacle = kvm_obstacle(kernel)?;
            let works = obstacle.is_none();
            if let Some(obstacle) = obstacle {
                kernel.cache.notify(Notice::NoKvm(obstacle));
            }
            Ok(works)
        }
        other => Err(Error::BadSetting(format!("ELFSPLIT_ACCEL is {other:?}; use kvm or tcg"))),
    }
}

fn kvm_obstacle(kernel: &Kernel) -> Result<Option<String>> {
    if let Err(cause) = File::options().read(true).write(true).open("/dev/kvm") {
        return Ok(Some(format!("cannot open /dev/kvm: {cause}")));
    }
    // Inside some virtual machines the device opens and yet runs no guest.
    let boot_id = Path::new("/proc/sys/kernel/random/boot_id");
    let entry = format!("kvm/{}", fs::read_to_string(boot_id).at(boot_id)?.trim());
    let verdict = kernel.cache.text(&entry, || Ok(boots_under_kvm(kernel)?.to_string()))?;
    Ok((verdict != "true").then(|| "KVM does not work on this machine".to_owned()))
}

/// With no root to mount, a kernel that boots panics at once, and QEMU ends.
fn boots_under_kvm(kernel: &Kernel) -> Result<bool> {
    let folder = tempfile::tempdir().at(&env::temp_dir())?;
    let machine = Machine { kvm: true, ..Machine::new(kernel.architecture()) };
    let mut qemu = machine.start(kernel.image(), folder.path())?;
    let start = Instant::now();
    while start.elapsed() < PROBE_TIMEOUT {
        match qemu.has_ended() {
            Ok(false) => thread::sleep(POLL_INTERVAL),
            Ok(true) => {
                qemu.log.read_more()?;
                return Ok(qemu.log.text().contains("Unable to mount root"));
            }
            Err(_) => break,
        }
    }
    Ok(false)
}
