//! What a guest leaves behind.

use std::time::Duration;

/// Where a piece of the guest's output came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// The command's standard output.
    Stdout,
    /// The command's standard error.
    Stderr,
    /// The kernel's log.
    KernelLog,
}

/// All that a guest printed, and how its command ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The command's exit status as a shell gives it, or `None` if it never ended.
    pub status: Option<u8>,
    /// The command's standard output.
    pub stdout: String,
    /// The command's standard error.
    pub stderr: String,
    /// The kernel's log since boot.
    pub log: String,
    /// How long QEMU ran.
    pub elapsed: Duration,
}

impl Outcome {
    /// Whether the command ended with status 0.
    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    /// The lines of the log that explain `failure`: the complaint, or else the last ones.
    pub fn log_excerpt(&self, failure: &Failure) -> String {
        let lines: Vec<&str> = self.log.lines().collect();
        let complaint = match failure {
            Failure::Complaint(text) => lines.iter().position(|line| line.contains(text)),
            _ => None,
        };
        let start = complaint.map_or(lines.len().saturating_sub(15), |line| line.saturating_sub(5));
        lines[start..lines.len().min(start + 80)].join("\n")
    }
}

/// How a guest went wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The kernel logged this oops, warning, lockup or panic.
    #[error("the guest's kernel complained: {0}")]
    Complaint(String),
    /// The kernel ended with this taint, which tells of a complaint that is not in the log.
    #[error("the guest's kernel is tainted by an oops or a warning (taint {0})")]
    Tainted(u64),
    /// The kernel refused a module.
    #[error("the module {name} did not load: {cause}")]
    Unloadable {
        /// The module.
        name: String,
        /// What `insmod` said.
        cause: String,
    },
    /// The driver never found the disk of this number.
    #[error("disk {0} did not appear in the guest")]
    MissingDisk(String),
    /// The guest was still running after this long.
    #[error("the guest did not finish within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// The guest reset or powered off before its command ended.
    #[error("the guest stopped before its command ended")]
    StoppedEarly,
    /// No line of the log contains this text, which was expected.
    #[error("the guest's kernel never logged {0:?}")]
    MissingLogLine(String),
}
