//! The `partition` command on files.

use std::process::Command;

use serde_json::{Value, json};

const PROFILE: &str = r#"{
  "format": "elfsplit-profile", "version": 1, "module": "demo",
  "cost": {"call_ns": 10, "byte_ns": 0.5},
  "functions": [
    {"name": "lookup", "size": 50},
    {"name": "parse", "size": 30},
    {"name": "interrupt", "size": 15, "atomic": true},
    {"name": "wake", "size": 5}
  ],
  "calls": [
    {"from": "<kernel>", "to": "lookup", "count": 8, "bytes": 20},
    {"from": "lookup", "to": "parse", "count": 1, "bytes": 0},
    {"from": "interrupt", "to": "wake", "count": 0, "bytes": 0}
  ]
}"#;

/// Runs the command beside `a.json`, which is `PROFILE`, and `b.json`. Returns what it printed.
#[track_caller]
fn run(arguments: &str, other: impl AsRef<[u8]>, status: i32) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), PROFILE).unwrap();
    std::fs::write(folder.path().join("b.json"), other).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_partition"))
        .args(arguments.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = String::from_utf8(if status == 0 { output.stdout } else { output.stderr }).unwrap();
    assert_eq!(output.status.code(), Some(status), "{arguments}: {text}");
    text
}

fn json_of(arguments: &str, other: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&run(arguments, other, 0)).unwrap()
}

#[test]
fn solve_prints_the_partition() {
    let expected = json!({"lambda": 0.5, "kernel": ["lookup", "interrupt", "wake"], "user": ["parse"], "kernel_size": 70, "cut_cost_ns": 10.0});
    let mut partition = json_of("solve a.json --lambda 0.5 --json", "");
    let objective = partition.as_object_mut().unwrap().remove("objective").unwrap();
    assert_eq!(partition, expected);
    assert!((objective.as_f64().unwrap() - 0.4).abs() < 1e-12);
    assert!(run("solve a.json --lambda 0.5", "", 0).contains("kernel size  70 of 100 (70.0%)"));
}

#[test]
fn at_a_breakpoint_the_smaller_kernel_wins() {
    let frontier = json_of("frontier a.json --json", "");
    let last = json!({"lambda": 0.75, "kernel_size": 100, "cut_cost_ns": 0.0, "adds": ["parse"]});
    assert_eq!((frontier["points"].as_array().unwrap().len(), &frontier["points"][2]), (3, &last));
    assert_eq!(json_of("solve a.json --lambda 0.75 --json", "")["kernel_size"], 70);
    assert_eq!(json_of("solve a.json --lambda 0.750000000001 --json", "")["kernel_size"], 100);
}

#[test]
fn profiles_add_up_however_they_were_saved() {
    let windows = format!("\u{feff}{}\r\n\r\n", PROFILE.replace('\n', "\r\n"));
    for bytes in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        assert_eq!(json_of("solve a.json b.json --lambda 0 --json", bytes)["cut_cost_ns"], 180.0);
    }
}

#[test]
fn pins_hold_or_are_refused_with_their_chain() {
    assert_eq!(
        json_of("solve a.json --lambda 1 --pin parse=user --json", "")["user"],
        json!(["parse"])
    );
    assert!(
        run("frontier a.json --pin wake=user", "", 1).contains(
            "wake is pinned to user space, but runs in atomic context: interrupt -> wake"
        )
    );
    assert!(
        run("frontier a.json --pin nobody=user", "", 1).contains("unknown function \"nobody\"")
    );
}

#[test]
fn a_bad_profile_is_refused_with_its_place() {
    let cases = [
        ("\"to\": \"parse\"", "\"to\": \"prase\"", "calls[1].to: unknown function \"prase\""),
        (
            "\"name\": \"wake\"",
            "\"name\": \"parse\"",
            "functions[3].name: \"parse\" is already the name of functions[1]",
        ),
        ("\"count\": 8", "\"count\": -8", "calls[0].count: invalid value: integer `-8`"),
        ("\"byte_ns\": 0.5", "\"byte_ns\": -0.5", "cost.byte_ns: -0.5 is not between"),
        ("\"version\": 1", "\"version\": 2, \"novelty\": 1", "version: 2 is newer than 1"),
        ("\"atomic\"", "\"atomik\"", "functions[2].atomik: unknown field"),
        (
            "\"size\": 50",
            "\"size\": 51",
            "functions[0].size: \"lookup\" has 50 in an earlier profile",
        ),
        ("\"demo\"", "\"other\"", "module: \"other\", but an earlier profile is of \"demo\""),
        ("\"count\": 8", "\"count\": 18446744073709551615", "calls[0]: the sum does not fit"),
    ];
    for (old, new, message) in cases {
        let error = run("frontier a.json b.json", PROFILE.replace(old, new), 1);
        assert!(error.starts_with(&format!("partition: b.json: {message}")), "{error}");
    }
}

#[test]
fn import_reads_a_trace_and_names_a_bad_line() {
    let arguments = "import --folded b.json --graph a.json -o out.json";
    assert_eq!(run(arguments, "lookup;parse 4\n", 0), "the trace used 2 of 3 edges\n");
    assert!(
        run(arguments, "lookup;parse 4\nlookup\n", 1).starts_with("partition: b.json: line 2: ")
    );
}

/// The page as headless Chromium has it after its script has run, for the point with this number.
fn rendered(profile: &str, point: usize) -> String {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    run(&format!("frontier b.json --html {}", page.display()), profile, 0);
    let is_root = std::os::unix::fs::MetadataExt::uid(&page.metadata().unwrap()) == 0;
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom";
    let mut chromium = Command::new("chromium");
    chromium.args(quiet.split(' ')).args(is_root.then_some("--no-sandbox"));
    chromium
        .arg(format!("--user-data-dir={}/state", folder.path().display()))
        .arg(format!("file://{}#{point}", page.display()));
    let output = chromium.output().expect("chromium is missing; run `make setup`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_page_shows_the_chosen_point_and_keeps_names_as_text() {
    let page = rendered(&PROFILE.replace("parse", "</script><b>/* script */"), 1);
    let name = "&lt;/script&gt;&lt;b&gt;/* script */";
    for part in [
        "λ from 0.384615 to 0.75: kernel size 70 of 100, cut cost 10 ns.",
        "<td>wake</td><td>reached from atomic context, by interrupt</td><td>5</td>",
        &format!("<tbody id=\"user\"><tr><td>{name}</td><td>30</td></tr></tbody>"),
        &format!(
            "<tbody id=\"edges\"><tr><td>lookup</td><td>{name}</td><td>10 ns</td></tr></tbody>"
        ),
        "%22kernel%22%3A%5B%22lookup%22%2C%22interrupt%22%2C%22wake%22%5D",
    ] {
        assert!(page.contains(part), "no {part} in:\n{page}");
    }
}

#[test]
fn wrong_usage_has_status_2_and_no_profile_is_replaced() {
    for arguments in [
        "solve a.json",
        "solve a.json --lambda 1.5",
        "solve a.json --lambda NaN",
        "frontier a.json --pin parse",
    ] {
        run(arguments, "", 2);
    }
    assert!(run("solve a.json --lambda 1 --lp a.json", "", 1).contains("would replace an input"));
}
