//! Scripts that check things in the guest, with the functions of `scripts/expect.sh`.

use guest::{Guest, Outcome};

/// Runs such a script.
pub fn run_checks(guest: Guest, script: &str) -> guest::Result<Outcome> {
    guest.run_script(&format!("{}\n{script}", include_str!("../scripts/expect.sh")))
}

/// Fails unless the script has come to its end, with exactly so many checks and all of them good.
#[track_caller]
pub fn assert_all_ok(outcome: &Outcome, checks: usize) {
    let (good, rest): (Vec<_>, Vec<_>) =
        outcome.stdout.lines().partition(|line| line.starts_with("ok "));
    let transcript = format!("{}\n--- stderr\n{}", rest.join("\n"), outcome.stderr);
    assert!(
        !outcome.stdout.contains("FAILED") && outcome.stdout.ends_with("done\n"),
        "{transcript}"
    );
    assert_eq!(good.len(), checks, "{transcript}");
}
