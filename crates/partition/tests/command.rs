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

/// Runs the command beside `a.json`, which is `PROFILE`, and `b.json`. Returns both outputs.
#[track_caller]
fn run_fully(arguments: &str, other: impl AsRef<[u8]>, status: i32) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), PROFILE).unwrap();
    std::fs::write(folder.path().join("b.json"), other).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_partition"))
        .args(arguments.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    let [results, messages] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(status), "{arguments}: {messages}");
    (results, messages)
}

/// The same, but returns the results, or the messages of a failure.
#[track_caller]
fn run(arguments: &str, other: impl AsRef<[u8]>, status: i32) -> String {
    let (results, messages) = run_fully(arguments, other, status);
    if status == 0 { results } else { messages }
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
fn the_ilp_prints_what_the_cut_prints_and_nothing_else() {
    for lambda in ["0", "0.5", "0.75", "1"] {
        let [cut, ilp] = ["mincut", "ilp"].map(|solver| {
            run_fully(&format!("solve a.json --lambda {lambda} --solver {solver}"), "", 0)
        });
        assert_eq!((&ilp.0, &*ilp.1), (&cut.0, ""));
    }
}

#[test]
fn a_budget_holds_to_the_last_digit() {
    let expected = json!({"lambda": 1.0, "kernel": ["lookup", "interrupt", "wake"], "user": ["parse"], "kernel_size": 70, "cut_cost_ns": 10.0, "objective": 0.1});
    assert_eq!(json_of("solve a.json --max-kernel-size 99 --json", ""), expected);
    let partition = json_of("solve a.json --max-cost-ns 1e1 --json", "");
    assert_eq!((&partition["lambda"], &partition["kernel_size"]), (&json!(0.0), &json!(70)));
    assert!((partition["objective"].as_f64().unwrap() - 0.7).abs() < 1e-12);

    // Floating point has one number for both of these.
    let hot = PROFILE
        .replace("\"count\": 1,", "\"count\": 1000000000000,")
        .replace(": 8,", ": 2000000000000,");
    for (budget, size) in [("10000000000000", 70), ("9999999999999.999999999", 100)] {
        let arguments = format!("solve b.json --max-cost-ns {budget} --json");
        assert_eq!(json_of(&arguments, &hot)["kernel_size"], size);
    }
    for (budget, least) in [
        ("--max-kernel-size 19", "a kernel size of 20\n"),
        ("--max-cost-ns 9.5 --pin parse=user", "a cut cost of 10 ns\n"),
    ] {
        let error = run(&format!("solve a.json {budget}"), "", 1);
        assert!(error.ends_with(&format!("the least that the pins allow is {least}")), "{error}");
    }
}

#[test]
fn a_time_limit_ends_a_budget_with_advice() {
    let solve = "solve a.json --max-kernel-size 99 --json";
    let error = run(&format!("{solve} --time-limit 1e-9"), "", 1);
    assert!(error.contains("time limit passed") && error.contains("frontier"), "{error}");
    for ample in ["600", "1e19"] {
        assert_eq!(json_of(&format!("{solve} --time-limit {ample}"), ""), json_of(solve, ""));
    }
    for wrong in ["0", "-1", "nan", "inf", "soon"] {
        assert!(run(&format!("{solve} --time-limit {wrong}"), "", 2).contains("above 0"));
    }
    run("solve a.json --lambda 1 --time-limit 5", "", 2);
}

/// `PROFILE` with `name` pinned for a reason.
fn with_reason(name: &str, side: &str) -> String {
    let name = format!("\"name\": \"{name}\",");
    PROFILE.replace(&name, &format!("{name} \"pin\": \"{side}\", \"reason\": \"runs <cli>\","))
}

#[test]
fn the_reason_for_a_pin_is_shown_until_the_pin_is_overridden() {
    let pinned = with_reason("parse", "kernel");
    for pin in ["", " --pin parse=kernel"] {
        let (text, notices) =
            run_fully(&format!("solve a.json b.json --lambda 0{pin}"), &pinned, 0);
        assert!(text.contains("  parse  (pinned: runs <cli>)\n") && notices.is_empty(), "{text}");
        assert!(text.contains("  wake  (reached from atomic context, by interrupt)\n"), "{text}");
    }
    let (text, notices) = run_fully("solve b.json --lambda 1 --pin parse=user", &pinned, 0);
    assert!(text.ends_with("user (1)\n  parse  (pinned)\n"), "{text}");
    assert_eq!(
        notices,
        "partition: --pin overrides the pin of parse, whose reason was: runs <cli>\n"
    );

    let both = run("solve b.json --lambda 0", with_reason("interrupt", "kernel"), 0);
    assert!(both.contains("interrupt  (pinned: runs <cli>; ran in atomic context)"), "{both}");
    let conflict = run("frontier b.json", with_reason("wake", "user"), 1);
    assert!(conflict.ends_with("interrupt -> wake; the pin's reason: runs <cli>\n"), "{conflict}");
}

#[test]
fn graphviz_draws_the_partition_with_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("out.dot");
    let arguments = format!("solve b.json --lambda 0.5 --dot {}", file.display());
    run(&arguments, with_reason("wake", "kernel").replace("parse", r#"a\"];\\N&lt;\n"#), 0);
    let output = Command::new("dot").arg("-Tsvg").arg(&file).output();
    let output = output.expect("graphviz is missing; run `make setup`");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let picture = String::from_utf8(output.stdout).unwrap();
    for text in
        [r">a&quot;];\N&amp;lt;\n<", ">&lt;kernel&gt;<", ">pinned: runs &lt;cli&gt;; reached"]
    {
        assert!(picture.contains(text), "no {text} in:\n{picture}");
    }
    let dot = std::fs::read_to_string(&file).unwrap();
    let cut: Vec<_> = dot.lines().filter(|line| line.contains("color=red")).collect();
    assert!(matches!(cut[..], [line] if line.starts_with("  n0 -> n1 [label=1,")), "{dot}");

    let with_functions = |count| {
        let more: String =
            (4..count).map(|n| format!(r#"{{"name": "f{n}", "size": 1}},"#)).collect();
        PROFILE.replace("\"functions\": [", &format!("\"functions\": [{more}"))
    };
    run(&arguments, with_functions(200), 0);
    let error = run(&arguments, with_functions(201), 1);
    assert!(error.contains("201 functions are too many to draw, the limit is 200"), "{error}");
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
        ("]\n}", "],\n}", "the file: trailing comma at line 15"),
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
    let page = rendered(
        &with_reason("interrupt", "kernel").replace("parse", "</script><b>/* script */"),
        1,
    );
    let name = "&lt;/script&gt;&lt;b&gt;/* script */";
    for part in [
        "λ from 0.384615 to 0.75: kernel size 70 of 100, cut cost 10 ns.",
        "<td>interrupt</td><td>pinned: runs &lt;cli&gt;; ran in atomic context</td>",
        "<td>wake</td><td>reached from atomic context, by interrupt</td><td>5</td>",
        &format!("<tbody id=\"user\"><tr><td>{name}</td><td></td><td>30</td></tr></tbody>"),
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
        "solve a.json --lambda 1 --max-kernel-size 50",
        "solve a.json --max-kernel-size 50 --max-cost-ns 50",
        "solve a.json --max-kernel-size 50 --solver mincut",
        "solve a.json --max-kernel-size -1",
        "solve a.json --max-cost-ns -1",
        "solve a.json --max-cost-ns 1,5",
        "frontier a.json --pin parse",
    ] {
        run(arguments, "", 2);
    }
    assert!(run("solve a.json --lambda 1 --lp a.json", "", 1).contains("would replace an input"));
}
