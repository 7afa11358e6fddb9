//! Recognizes trouble in the kernel's log.

/// How the first line of a complaint starts. Elsewhere in a line, "WARNING" is mere advice.
const OPENINGS: [&str; 7] = [
    "WARNING: ",
    "BUG: ",
    "Oops",
    "UBSAN: ",
    "INFO: task ",
    "PANIC: ",
    "Initramfs unpacking failed",
];

/// What marks a complaint wherever it stands.
const PHRASES: [&str; 7] = [
    "Fixing recursive fault",
    "Kernel panic",
    "kernel BUG at",
    "BUG: soft lockup",
    "hard LOCKUP",
    "self-detected stall",
    "detected stalls on",
];

/// Taints that prove a complaint, even one that the log has lost: bad page, oops, warning, lockup.
const ALARMING_TAINTS: u64 = 1 << 5 | 1 << 7 | 1 << 9 | 1 << 14;

/// The caller's exceptions to "no complaint in the log".
#[derive(Default)]
pub(crate) struct LogRules {
    pub allowed: Vec<String>,
    pub required: Vec<String>,
}

impl LogRules {
    /// The first complaint that is not allowed.
    pub fn first_complaint<'l>(&self, log: &'l str) -> Option<&'l str> {
        let allowed = |line: &str| self.allowed.iter().any(|text| line.contains(text));
        log.lines().map(message).find(|line| is_complaint(line) && !allowed(line))
    }

    /// The first required text that the log lacks.
    pub fn first_missing(&self, log: &str) -> Option<&String> {
        self.required.iter().find(|text| !log.contains(*text))
    }
}

/// Whether the kernel's taint tells of a complaint although the log has none.
pub(crate) fn is_unexplained_taint(taint: u64, log: &str) -> bool {
    taint & ALARMING_TAINTS != 0 && !log.lines().map(message).any(is_complaint)
}

/// A line without its time and caller.
fn message(line: &str) -> &str {
    let mut rest = line.trim_end();
    while let Some((_, after)) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        rest = after;
    }
    rest.trim_start()
}

fn is_complaint(message: &str) -> bool {
    OPENINGS.iter().any(|opening| message.starts_with(opening))
        || PHRASES.iter().any(|phrase| message.contains(phrase))
        || is_oops_header(message)
}

/// Every kind of oops has its error code and its count, as in `int3: 0000 [#1] SMP`.
/// On MIPS it ends in the count, as in `Kernel bug detected[#1]:`.
fn is_oops_header(message: &str) -> bool {
    let count = message.strip_suffix("]:").and_then(|rest| rest.rsplit_once("[#"));
    if count.is_some_and(|(_, count)| count.parse::<u32>().is_ok()) {
        return true;
    }
    let code = message.split_once(" [#").and_then(|(before, _)| before.rsplit_once(": "));
    code.is_some_and(|(_, code)| code.len() == 4 && code.bytes().all(|c| c.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complaints_are_told_from_advice() {
        let rules = LogRules::default();
        for line in [
            "[    1.5] WARNING: CPU: 0 PID: 1 at x.c:1 f+0x1/0x2",
            "[    1.5][   T12] BUG: kernel NULL pointer dereference, address: 0",
            "[    1.5] general protection fault, maybe for address 0x1: 0000 [#1] PREEMPT SMP",
            "[    1.5] int3: 0000 [#2] SMP",
            "[    1.5] watchdog: BUG: soft lockup - CPU#0 stuck for 22s!",
            "[    1.5] Trap instruction in kernel code[#1]:",
            "Kernel panic - not syncing: Fatal exception",
        ] {
            assert!(rules.first_complaint(line).is_some(), "{line}");
        }
        for line in [
            "[    0.1] RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable",
            "[    0.1] Kernel command line: panic=-1",
            "[    2.0] test_bpf: #12 LD_IND jited:1 PASS",
        ] {
            assert_eq!(rules.first_complaint(line), None);
        }
    }

    #[test]
    fn an_allowed_complaint_hides_no_other() {
        let rules = LogRules { allowed: vec!["at a.c".into()], required: Vec::new() };
        let log = "[1.0] WARNING: at a.c\r\n[2.0] WARNING: at b.c\r\n";
        assert_eq!(rules.first_complaint(log), Some("WARNING: at b.c"));
    }

    #[test]
    fn a_taint_counts_only_if_the_log_is_silent() {
        assert!(is_unexplained_taint(512, "[1.0] all is well"));
        assert!(!is_unexplained_taint(512, "[1.0] WARNING: at a.c"));
        assert!(!is_unexplained_taint(4096 | 8192, ""));
    }
}
