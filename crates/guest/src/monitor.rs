//! Follows a running guest to its verdict.

use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::kernel_log::{LogRules, is_unexplained_taint};
use crate::qemu::Qemu;
use crate::{Failure, Guest, Outcome, Stream};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long the kernel gets to finish its stack trace.
const TIME_FOR_TRACE: Duration = Duration::from_secs(2);

/// Waits until the guest powers off, complains or runs out of time. `folder` has QEMU's files.
pub(crate) fn watch(mut qemu: Qemu, folder: TempDir, guest: &mut Guest) -> Result<Outcome> {
    let mut folder = Some(folder);
    let start = Instant::now();
    let mut judged = 0;
    let mut complained = None;
    let timed_out = loop {
        // Asked before reading, so that the last words are never missed.
        let ended = qemu.has_ended()?;
        for (stream, tail) in [
            (Stream::KernelLog, &mut qemu.log),
            (Stream::Stdout, &mut qemu.stdout),
            (Stream::Stderr, &mut qemu.stderr),
        ] {
            match tail.read_more()? {
                [] => {}
                bytes => (guest.listener)(stream, bytes),
            }
        }
        qemu.reports.read_more()?;
        if let Some(mouse) = &mut qemu.mouse {
            mouse.follow(&qemu.reports.bytes)?;
        }
        // QEMU has opened them all by now. Removed this early, they are gone after a kill too.
        if !qemu.log.bytes.is_empty() {
            drop(folder.take());
        }

        // Only whole lines: the rest of one may be what allows it.
        let fresh = &qemu.log.bytes[judged..];
        let whole = fresh.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if guest.log_rules.first_complaint(&String::from_utf8_lossy(&fresh[..whole])).is_some() {
            complained.get_or_insert_with(Instant::now);
        }
        judged += whole;

        if ended || complained.is_some_and(|moment| moment.elapsed() > TIME_FOR_TRACE) {
            break false;
        }
        if start.elapsed() > guest.timeout && report(&qemu.reports.text(), "ready").is_none() {
            break true;
        }
        thread::sleep(POLL_INTERVAL);
    };

    let reports = qemu.reports.text();
    let outcome = Outcome {
        status: report(&reports, "exit").and_then(|status| status.parse().ok()),
        stdout: qemu.stdout.text(),
        stderr: qemu.stderr.text(),
        log: qemu.log.text().replace('\r', ""),
        elapsed: start.elapsed(),
    };
    match judge(&outcome, &reports, &guest.log_rules, timed_out.then_some(guest.timeout)) {
        Some(failure) => Err(Error::Guest { failure, outcome: Box::new(outcome) }),
        None => Ok(outcome),
    }
}

/// The rest of the line that `init.sh` began with `word`.
fn report<'r>(reports: &'r str, word: &str) -> Option<&'r str> {
    reports.lines().find_map(|line| line.strip_prefix(word)).map(str::trim)
}

/// Causes come before what they lead to: an oops explains a hang, and not the reverse.
fn judge(
    outcome: &Outcome,
    reports: &str,
    rules: &LogRules,
    missed: Option<Duration>,
) -> Option<Failure> {
    if let Some(line) = rules.first_complaint(&outcome.log) {
        return Some(Failure::Complaint(line.into()));
    }
    if let Some(rest) = report(reports, "unloadable") {
        let (name, cause) = rest.split_once(' ').unwrap_or((rest, "insmod was killed"));
        return Some(Failure::Unloadable { name: name.into(), cause: cause.into() });
    }
    if let Some(disk) = report(reports, "missing") {
        return Some(Failure::MissingDisk(disk.into()));
    }
    if let Some(timeout) = missed {
        return Some(Failure::TimedOut(timeout));
    }
    if outcome.status.is_none() {
        return Some(Failure::StoppedEarly);
    }
    let taint = report(reports, "tainted").and_then(|taint| taint.parse().ok()).unwrap_or(0);
    if is_unexplained_taint(taint, &outcome.log) {
        return Some(Failure::Tainted(taint));
    }
    rules.first_missing(&outcome.log).cloned().map(Failure::MissingLogLine)
}
