//! What a program that embeds the library counts on.

use std::fs;
use std::process::Command;

use product_tests::{OrFail, run_on_host};

/// What a library would need in order to print, exit, reach outside or remember.
const FORBIDDEN: [&str; 14] = [
    "print!(",
    "println!(",
    "dbg!(",
    "stdout",
    "stderr",
    "process::",
    "env::",
    "fs::",
    "net::",
    "thread_local!",
    "static mut ",
    "set_hook",
    "global_allocator",
    "fastrand::seed",
];
/// What makes a `static` more than a constant.
const CHANGEABLE: [&str; 5] = ["Mutex", "RwLock", "Atomic", "Cell", "OnceLock"];

#[test]
fn the_library_neither_prints_nor_exits_nor_keeps_state() {
    let tree = run_on_host(
        Command::new(env!("CARGO")).args(
            "tree --offline --package elfsplit --no-default-features --features sign --edges normal --prefix none"
                .split(' '),
        ),
    );
    let folders = tree.lines().filter_map(|line| line.split_once(" (/")?.1.split_once(')'));
    let sources = folders.flat_map(|(folder, _)| walkdir::WalkDir::new(format!("/{folder}/src")));
    let (mut files, mut found) = (0, Vec::new());
    for entry in sources {
        let path = entry.or_fail().into_path();
        let is_command =
            path.ends_with("src/main.rs") || path.ancestors().any(|p| p.ends_with("src/cli"));
        if is_command || path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        files += 1;
        let text = fs::read_to_string(&path).or_fail();
        let code = text.lines().take_while(|line| *line != "#[cfg(test)]").map(str::trim);
        for line in code.filter(|line| !line.starts_with("//")) {
            let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
            let is_static = line.split(' ').take(2).any(|word| word == "static");
            if has(&FORBIDDEN) || is_static && has(&CHANGEABLE) {
                found.push(format!("{}: {line}", path.display()));
            }
        }
    }
    assert!(files > 50, "{tree}");
    assert!(found.is_empty(), "{found:#?}");
}
