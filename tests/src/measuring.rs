//! What the benchmarks share.

use guest::{Guest, Outcome};

use crate::OrFail;

/// Whether the command line has this word, or chooses nothing and so everything.
pub fn is_chosen(name: &impl ToString) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.contains(&name.to_string())
}

/// An x86-64 guest whose clock counts instructions.
///
/// The emulator counts each step of a `rep`. With fast strings on offer the kernel would copy by
/// the byte, and that count would drown all others.
pub fn metered(guest: Guest) -> Guest {
    guest.count_instructions().cpu_model("max,-erms,-fsrm")
}

/// The instructions of the best round, in a line that `programs/workload.c` has printed.
pub fn best_round(line: &str) -> f64 {
    line.split(' ').next().unwrap_or(line).parse().or_fail()
}

/// The same for a workload that could have waited. Fails if it has.
pub fn best_busy_round(line: &str) -> f64 {
    assert!(line.ends_with(" 0"), "the guest was idle, and its clock ran on: {line}");
    best_round(line)
}

/// What a module has logged as `cost: KIND: INSTRUCTIONS`. Fails if there is none.
pub fn logged_costs(outcome: &Outcome) -> Vec<(String, f64)> {
    let logged =
        outcome.log.lines().filter_map(|line| line.split_once("cost: ")?.1.split_once(": "));
    let costs: Vec<_> =
        logged.map(|(kind, n)| (kind.to_owned(), n.trim().parse().or_fail())).collect();
    assert!(!costs.is_empty(), "{}", outcome.log);
    costs
}
