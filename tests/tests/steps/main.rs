//! The steps of a split build, checked with binutils and by running what they make.

mod modules;
mod peer;
mod pipeline;
mod refusals;

use std::process::Command;

use product_tests::{OrFail, elfsplit_binary, run_on_host, scratch_folder};
use tempfile::TempDir;

/// A folder to work in. Its scripts have `elfsplit`, and the sources in `$SRC`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        Desk(scratch_folder())
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let script = format!("elfsplit() {{ \"$ELFSPLIT\" \"$@\"; }}\n{script}");
        run_on_host(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(self.0.path())
                .env("ELFSPLIT", elfsplit_binary())
                .env("SRC", concat!(env!("CARGO_MANIFEST_DIR"), "/objects")),
        )
    }

    /// What a step wrote about its one input, with `--report report.json`.
    fn report(&self) -> serde_json::Value {
        let text = std::fs::read(self.0.path().join("report.json")).or_fail();
        serde_json::from_slice::<serde_json::Value>(&text).or_fail()["inputs"][0].take()
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
