//! `carve`, `inject` and `instrument --accesses` on the host: their files, their reports and their refusals.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use elfsplit::graph::{GraphOptions, graph};
use elfsplit::{CarveOptions, Error, InjectOptions, InstrumentOptions};
use guest::Series;
use product_tests::{
    OrFail, carve, elfsplit_binary, kernel_types, scratch_folder, stock_kernel, stock_module,
};
use profile::{Partition, Profile};
use serde_json::json;

const SERIES: Series = Series::V6_1;

static ROMFS: LazyLock<(PathBuf, Vec<u8>)> = LazyLock::new(|| module("romfs"));

fn module(name: &str) -> (PathBuf, Vec<u8>) {
    let path = stock_module(SERIES, name);
    let bytes = fs::read(&path).or_fail();
    (path, bytes)
}

fn moving_all(bytes: &[u8]) -> Partition {
    let functions = graph(bytes, &GraphOptions::default()).or_fail().functions;
    Partition::new(Vec::new(), functions.into_iter().map(|it| it.name).collect())
}

#[test]
fn the_moved_code_is_gone_and_each_failure_suits_its_type() {
    let (folder, user) = (scratch_folder(), moving_all(&ROMFS.1).user);
    let partition = folder.path().join("partition.json");
    // As an editor might save it.
    let text = format!("\u{feff}{:#}\n\n", json!({ "kernel": [], "user": user }));
    fs::write(&partition, text.replace('\n', "\r\n")).or_fail();
    let report = carve(&stock_kernel(SERIES), &ROMFS.0, &partition, folder.path());

    let moved = report["carved"]["moved"].as_array().expect("a list");
    let fails_with = |name| &moved.iter().find(|it| it["name"] == name).expect(name)["fails_with"];
    let names = ["romfs_readdir", "romfs_lookup", "romfs_alloc_inode", "romfs_kill_sb"];
    assert_eq!(names.map(fails_with), [&json!(-5), &json!(-5), &json!(0), &json!(null)]);

    let carved = fs::read(folder.path().join("romfs.ko")).or_fail();
    let functions = elfsplit::inspect(&carved).or_fail().functions;
    assert!(functions.len() > user.len() && functions.iter().all(|it| it.base.size < 32));
    assert!(carved.len() < ROMFS.1.len());
    let again = elfsplit::split(&carved, &Default::default()).unwrap_err();
    assert!(matches!(again, Error::AlreadyRewritten("carved")), "{again}");
    assert!(matches!(verify::check(&ROMFS.1, &carved), Err(verify::Error::Carved)));
}

#[test]
fn what_cannot_move_is_refused_with_its_reason() {
    let bytes = module("8139cp").1;
    let options = CarveOptions::new(kernel_types(SERIES), moving_all(&bytes));
    let refusal = elfsplit::carve(&bytes, &options).unwrap_err().to_string();
    assert!(refusal.contains("cp_get_stats cannot move: a spinlock"), "{refusal}");
    assert!(refusal.contains("cp_rx_poll cannot move: "), "{refusal}");
}

#[test]
fn a_bad_partition_is_named_with_its_fault_and_nothing_is_written() {
    let all = moving_all(&ROMFS.1).user;
    let cases = [
        (String::new(), "EOF"),
        (json!({ "user": all }).to_string(), "missing field `kernel`"),
        (json!({ "kernel": [all[0]], "user": all }).to_string(), "is listed twice"),
        (json!({ "kernel": ["other"], "user": all }).to_string(), "has no function other"),
        (json!({ "kernel": [], "user": all[1..] }).to_string(), "is on neither side"),
        (json!({ "version": 2, "sides": [] }).to_string(), "reads 1, not 2"),
    ];
    for (text, cause) in cases {
        let folder = scratch_folder();
        fs::write(folder.path().join("bad.json"), text).or_fail();
        let mut command = Command::new(elfsplit_binary());
        command.current_dir(&folder).arg("carve").arg(&ROMFS.0).arg("--kernel");
        command.arg(stock_kernel(SERIES).root()).args([
            "--partition",
            "bad.json",
            "--out-dir",
            "out",
        ]);
        let output = command.output().or_fail();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("bad.json: "), "{said}");
        assert!(said.contains(cause) && !folder.path().join(Path::new("out")).exists(), "{said}");
    }
}

#[test]
fn a_seed_gives_each_number_another_fault_and_always_the_same() {
    let inject = |seed, number, functions: &[&str]| {
        let mut options = InjectOptions::default();
        (options.seed, options.number) = (seed, number);
        options.functions = functions.iter().map(|&it| it.to_owned()).collect();
        elfsplit::inject(&ROMFS.1, &options)
            .map(|it| (it.report.injected.expect("a fault"), it.bytes))
    };
    let places =
        |seed| (0..20).map(|it| inject(seed, it, &[]).or_fail().0.place).collect::<Vec<_>>();
    let mut first = places(1);
    assert!(first == places(1) && first != places(2));
    first.sort();
    first.dedup();
    assert_eq!(first.len(), 20);

    let (fault, bytes) = inject(1, 0, &["romfs_lookup"]).or_fail();
    let size = |bytes| {
        let functions = graph(bytes, &GraphOptions::default()).or_fail().functions;
        functions.iter().find(|it| it.name == "romfs_lookup").expect("the function").size
    };
    assert!(fault.function == "romfs_lookup" && size(&bytes) >= size(&ROMFS.1) + 5);
    assert!(inject(1, fault.dereferences, &["romfs_lookup"]).is_err());
}

#[test]
fn probes_of_accesses_pass_the_checker() {
    let mut options = InstrumentOptions::new(kernel_types(SERIES));
    for name in ["romfs", "psmouse", "ext4"] {
        let bytes = module(name).1;
        let [without, with] = [false, true].map(|accesses| {
            options.accesses = accesses;
            elfsplit::instrument(&bytes, &options).or_fail().bytes
        });
        let findings = verify::check(&bytes, &with).or_fail().findings;
        assert_eq!(findings, [], "{name}");
        assert!(with.len() > without.len(), "{name}");
    }
}

#[test]
fn accesses_add_up_and_cost_only_in_user_space() {
    let text = json!({
        "format": "elfsplit-profile", "version": 1, "module": "m",
        "cost": { "call_ns": 100, "byte_ns": 0, "access_ns": 7 },
        "functions": [{ "name": "f", "size": 1, "accesses": 3 }],
        "calls": [{ "from": "<kernel>", "to": "f", "count": 1 }],
    });
    let read = || Profile::from_bytes(text.to_string().as_bytes()).or_fail();
    let folder = scratch_folder();
    let path = folder.path().join("twice.json");
    fs::write(&path, serde_json::to_vec(&read().merge(read()).or_fail()).or_fail()).or_fail();
    let costs: Vec<_> = product_tests::frontier(&path).iter().map(|it| it.cut_cost_ns).collect();
    assert_eq!(costs, [242.0, 0.0]);
}
