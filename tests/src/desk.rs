//! A folder in which a test runs the command as its user would.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{OrFail, elfsplit_binary, run_on_host, scratch_folder};

/// The folder. It is removed when dropped.
pub struct Desk(TempDir);

impl Desk {
    /// One with no file.
    pub fn empty() -> Desk {
        Desk(scratch_folder())
    }

    /// The path of a file in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The bytes of a file in it.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).or_fail()
    }

    /// The same for a file of JSON.
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).or_fail()
    }

    /// What a command wrote about its first input, with `--report report.json`.
    pub fn report(&self) -> serde_json::Value {
        crate::first_report(&self.path("report.json"))
    }

    /// Runs a script that has `elfsplit`, and `objects/` as `$SRC`. Returns its standard output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let script = format!("elfsplit() {{ \"$ELFSPLIT\" \"$@\"; }}\n{script}");
        run_on_host(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(&self.0)
                .env("ELFSPLIT", elfsplit_binary())
                .env("SRC", concat!(env!("CARGO_MANIFEST_DIR"), "/objects")),
        )
    }

    /// Runs `elfsplit`, checks its exit status, and returns its standard output and error.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> (String, String) {
        let mut command = Command::new(elfsplit_binary());
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().or_fail();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).or_fail());
        assert_eq!(output.status.code(), Some(status), "{arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }
}

/// Fails, and shows the text, unless it has this part.
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
