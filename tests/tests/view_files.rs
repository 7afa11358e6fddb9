//! View files on the host: `inspect`, files as people save them, and damaged ones.

use std::fs;
use std::process::Command;

use product_tests::{OrFail, STORED_VIEW as VIEW, elfsplit_binary, scratch_folder};

/// The exit status, and the output or else the complaint. `VIEW` stands for the file.
fn elfsplit(bytes: impl AsRef<[u8]>, words: &str) -> (Option<i32>, String) {
    let folder = scratch_folder();
    fs::write(folder.path().join("VIEW"), bytes).or_fail();
    let mut command = Command::new(elfsplit_binary());
    let output = command.args(words.split(' ')).current_dir(&folder).output().or_fail();
    let text = if output.status.success() { output.stdout } else { output.stderr };
    (output.status.code(), String::from_utf8_lossy(&text).into_owned())
}

#[test]
fn inspect_counts_by_subsystem_and_module() {
    let expected = "\
kernel      Linux 6.1.0-1-amd64 (build 00ff)
learned     by block, in 2 runs
removed     89.00% of the core kernel, 88.16% with the modules

    bytes       kept  removed  functions kept  subsystem
      200        100    50.0%          1 of 2  fs
      800         10    98.8%          1 of 2  mm

    bytes       kept  removed  functions kept  module
       64         16    75.0%          1 of 2  romfs
";
    assert_eq!(elfsplit(VIEW, "inspect VIEW"), (Some(0), expected.into()));
    let json: serde_json::Value =
        serde_json::from_str(&elfsplit(VIEW, "inspect VIEW --json").1).or_fail();
    assert_eq!([&json["core"]["kept_bytes"], &json["modules"]["romfs"]["bytes"]], [110, 64]);
}

#[test]
fn inspect_answers_for_a_function() {
    for (name, status, answer) in [
        ("alias", 0, "alias in vmlinux: reachable\n"),
        ("part", 0, "part in vmlinux: reachable, 10 of 100 bytes\n"),
        ("twin", 0, "twin in vmlinux: masked\ntwin in romfs: reachable\n"),
        (
            "kfree",
            0,
            "kfree in vmlinux: reachable, as a service that every view unmasks on demand\n",
        ),
        ("odd\u{1b}[2J", 0, "odd\\u{1b}[2J in romfs: masked\n"),
        ("absent", 1, "elfsplit: VIEW: its kernel and modules have no absent\n"),
    ] {
        let words = format!("inspect VIEW --function {name}");
        assert_eq!(elfsplit(VIEW, &words), (Some(status), answer.into()));
    }
}

#[test]
fn a_view_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}\r\n{}\r\n\r\n", VIEW.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        assert_eq!(elfsplit(bytes, "inspect VIEW"), elfsplit(VIEW, "inspect VIEW"));
    }
}

#[test]
fn a_bad_view_is_refused_with_its_cause() {
    for (good, bad, cause) in [
        (r#""version": 1"#, r#""version": 2, "more": 0"#, "format version 2, and needs a newer"),
        ("elfsplit-view", "elfsplit-profile", r#"its format is "elfsplit-profile""#),
        ("[216, 226]", "[216, 5000]", "vmlinux: it keeps bytes beyond its size"),
        ("[316, 700,", "[4294967295, 700,", "a function ends beyond its size"),
        ("[216, 100,", "[150, 100,", "overlap"),
        ("vmlinux", "other", "one text named vmlinux"),
        ("romfs", &"x".repeat(64), "no module can have this name"),
        (r#""block""#, r#""page""#, "unknown variant `page`"),
        ("[[0, 16]]", &"[".repeat(100_000), "line 9"),
    ] {
        let (status, text) = elfsplit(VIEW.replace(good, bad), "inspect VIEW");
        assert!(status == Some(1) && text.starts_with("elfsplit: VIEW: "), "{text}");
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn no_damage_makes_inspect_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let digits: Vec<_> = VIEW.match_indices(char::is_numeric).map(|(at, _)| at).collect();
    for _ in 0..200 {
        let (mut text, at) = (VIEW.to_owned(), digits[random.usize(..digits.len())]);
        text.replace_range(at..=at, ["", "0", "9", "4294967", "-1"][random.usize(..5)]);
        assert!(matches!(elfsplit(&text, "inspect VIEW").0, Some(0 | 1)), "{text}");
    }
}

/// The view is of no real kernel, so nothing reaches this machine's.
#[test]
fn a_view_of_another_kernel_runs_nothing_and_does_not_grow() {
    for words in ["run --view VIEW -- echo ran", "learn -o VIEW -- echo ran"] {
        let (status, text) = elfsplit(VIEW, words);
        let names_cause = text.contains("learned on Linux 6.1.0-1-amd64 (build 00ff), and this is")
            || text.contains("/sys/kernel/notes");
        assert!(status == Some(1) && text.starts_with("elfsplit: VIEW: ") && names_cause, "{text}");
    }
}
