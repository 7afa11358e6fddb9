//! Steps on the host that a test cannot go on without.

use std::env;
use std::fmt::Display;
use std::process::Command;

use guest::Outcome;
use tempfile::TempDir;

/// `unwrap` with the message that a user would see, not a dump of the error's fields.
pub trait OrFail<T> {
    /// The value, or a panic.
    fn or_fail(self) -> T;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}

/// The outcome of a guest whose kernel stayed well and whose command ended with status 0.
#[track_caller]
pub fn succeeded(result: guest::Result<Outcome>) -> Outcome {
    let (outcome, cause) = match result {
        Ok(outcome) if outcome.succeeded() => return outcome,
        Ok(outcome) => {
            let lines: Vec<&str> = outcome.log.lines().collect();
            let log = lines[lines.len().saturating_sub(40)..].join("\n");
            let cause = format!("the command ended with status {:?}\n{log}", outcome.status);
            (outcome, cause)
        }
        Err(ref error @ guest::Error::Guest { ref outcome, .. }) => {
            (*outcome.clone(), error.to_string())
        }
        Err(error) => panic!("{error}"),
    };
    panic!("{cause}\n--- stdout\n{}--- stderr\n{}", outcome.stdout, outcome.stderr);
}

/// A folder that is removed when dropped.
pub fn scratch_folder() -> TempDir {
    tempfile::Builder::new().prefix("elfsplit-test-").tempdir().or_fail()
}

/// Runs a program of the host, which may be in `sbin`, and returns its standard output.
#[track_caller]
pub fn run_on_host(command: &mut Command) -> String {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let output = command.env("PATH", path).output();
    let output =
        output.map_err(|cause| format!("{command:?}: {cause}; run `make setup`")).or_fail();
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
