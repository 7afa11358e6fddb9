//! A running QEMU: reads what it writes, and makes sure that it ends.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::error::{At, Result};
use crate::machine::PORTS;
use crate::mouse::Mouse;
use crate::tool::Tool;

/// A file that QEMU is writing, and all that has been read from it.
pub(crate) struct Tail {
    path: PathBuf,
    file: File,
    pub bytes: Vec<u8>,
}

impl Tail {
    pub fn create(path: PathBuf) -> Result<Tail> {
        let file = File::options().create(true).append(true).read(true).open(&path).at(&path)?;
        Ok(Tail { path, file, bytes: Vec::new() })
    }

    /// Returns what has come since the last call.
    pub fn read_more(&mut self) -> Result<&[u8]> {
        let known = self.bytes.len();
        self.file.read_to_end(&mut self.bytes).at(&self.path)?;
        Ok(&self.bytes[known..])
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// A running QEMU, which is stopped when this is dropped.
pub(crate) struct Qemu {
    tool: Tool,
    child: Child,
    pub log: Tail,
    pub stdout: Tail,
    pub stderr: Tail,
    /// What `init.sh` tells the host.
    pub reports: Tail,
    pub mouse: Option<Mouse>,
    /// QEMU's own standard error.
    complaints: Tail,
}

impl Qemu {
    /// Starts a `command` that writes its ports to files in `folder`.
    pub fn spawn(
        tool: Tool,
        mut command: Command,
        folder: &Path,
        mouse: Option<Mouse>,
    ) -> Result<Qemu> {
        let path = folder.join("qemu");
        command.stderr(File::create(&path).at(&path)?);
        let [log, stdout, stderr, reports] = PORTS.map(|(name, _)| Tail::create(folder.join(name)));
        Ok(Qemu {
            tool,
            log: log?,
            stdout: stdout?,
            stderr: stderr?,
            reports: reports?,
            mouse,
            complaints: Tail::create(path)?,
            child: command.spawn().at(Path::new(command.get_program()))?,
        })
    }

    /// Whether QEMU has ended. It is an error if QEMU itself, not the guest, went wrong.
    pub fn has_ended(&mut self) -> Result<bool> {
        let status = self.child.try_wait().at(Path::new("qemu"))?;
        self.complaints.read_more()?;
        // After such an error QEMU pauses the guest for good, and stays.
        let paused = ["KVM internal error", "KVM: entry failed"];
        let complaints = self.complaints.text();
        if paused.iter().any(|text| complaints.contains(text)) {
            return Err(self.tool.failed(&complaints));
        }
        match status {
            Some(status) if !status.success() => {
                Err(self.tool.failed(&format!("{complaints}({status})")))
            }
            status => Ok(status.is_some()),
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process};

        // Ask first: a killed QEMU leaves the terminal raw.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        for _ in 0..100 {
            if !matches!(self.child.try_wait(), Ok(None)) {
                return;
            }
            std::thread::sleep(crate::monitor::POLL_INTERVAL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
