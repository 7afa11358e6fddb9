//! The text of ftrace's function tracer:
//!
//! ```text
//! cat-212  [001] d.h1.  31.204817: romfs_lookup <-__lookup_slow
//! ```

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{Counter, Import, at_line, lines};
use crate::read::decode;
use crate::{Error, Profile};

/// The task's name comes first and can hold anything, so the last match in a line is the true one.
static EVENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^.*\[[0-9]+\] +(?:([.a-zA-Z0-9]{4,5}) +)?[0-9.]+: (.*)$").expect("a valid pattern")
});

/// Counts each call in a trace, and marks the functions that ran where they may not sleep.
pub fn ftrace(graph: &Profile, trace: &[u8]) -> Result<Import, Error> {
    let mut counter = Counter::new(graph)?;
    let text = decode(trace)?;
    let mut atomic_callers = BTreeSet::new();
    for (number, line) in lines(&text) {
        if line.starts_with("CPU:") && line.ends_with("EVENTS]") {
            counter.result.gaps += 1;
            continue;
        }
        // The frames of a stack trace.
        if line.starts_with("=>") {
            continue;
        }
        let event = EVENT
            .captures(line)
            .ok_or_else(|| at_line(number, "not a line of ftrace's function tracer"))?;
        // Tracepoints and markers may stand between the calls. Their name ends in a colon.
        let Some((callee, caller)) =
            event[2].split_once(" <-").filter(|(callee, _)| !callee.contains(':'))
        else {
            continue;
        };
        let flags = event
            .get(1)
            .ok_or_else(|| at_line(number, "no context flags; trace with the option irq-info"))?;
        let ends = [caller, callee].map(|place| counter.function(place));
        counter.count(number, ends, 1)?;
        let flags = flags.as_str().as_bytes();
        if is_atomic(flags) {
            let [caller, callee] = ends;
            // Outside an interrupt, the caller may have taken a lock itself.
            for function in callee.into_iter().chain(caller.filter(|_| is_interrupt(flags))) {
                counter.result.profile.functions[function].atomic = true;
            }
            atomic_callers.extend(caller);
        }
    }
    atomic_callers.into_iter().for_each(|caller| counter.result.profile.pin_lock_holder(caller));
    counter.result.gaps += usize::from(has_overwritten(&text));
    counter.finish()
}

/// The flags are: interrupts off, rescheduling, kind of interrupt, preemption depth, migration.
fn is_atomic(flags: &[u8]) -> bool {
    matches!(flags[0], b'd' | b'D' | b'b')
        || is_interrupt(flags)
        || !matches!(flags[3], b'.' | b'0')
}

fn is_interrupt(flags: &[u8]) -> bool {
    flags[2] != b'.'
}

/// Whether the header says that the ring buffer has wrapped.
fn has_overwritten(text: &str) -> bool {
    let counts =
        text.lines().find_map(|line| line.strip_prefix("# entries-in-buffer/entries-written: "));
    counts
        .and_then(|rest| rest.split(' ').next()?.split_once('/'))
        .is_some_and(|(kept, written)| kept != written)
}
