//! `instrument` and `record`: the counts, the bytes and the contexts are the true ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, c_program, elfsplit_binary, run_checks, run_on_host, sanitized_kernel, scratch_folder,
    stock_kernel, stock_module, succeeded, test_module, time_limit,
};
use profile::{KERNEL, Profile, Side};

const HINTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/counted/counted.hints");

/// Instruments a module into `folder`, checks the result, and returns whether it has BTF.
fn instrument(kernel: &Kernel, module: &Path, folder: &Path, more: &[&str]) -> bool {
    let mut command = Command::new(elfsplit_binary());
    command.arg("instrument").arg(module).arg("--out-dir").arg(folder).args(more);
    run_on_host(command.arg("--kernel").arg(kernel.root()));
    let original = fs::read(module).or_fail();
    elfmodel::elf::Object::read(&original).or_fail().find_section(".BTF").is_some()
}

/// The text before the first line `== NAME`, and each file after such a line.
fn files(output: &str) -> (&str, HashMap<&str, &str>) {
    let output =
        output.strip_prefix("== ").map_or(output.split_once("\n== "), |all| Some(("", all)));
    let (before, files) = output.expect("the guest printed no file");
    (before, files.split("\n== ").filter_map(|file| file.split_once('\n')).collect())
}

fn edge(profile: &Profile, from: &str, to: &str) -> (u64, u64) {
    let call = profile.calls.iter().find(|call| call.from == from && call.to == to);
    call.map_or((0, 0), |call| (call.count, call.bytes))
}

/// With lockdep, taking and giving two locks makes more calls than four.
fn counts_are_known(kernel: Kernel, calls_for_locks: u64) -> (Profile, bool) {
    let folder = scratch_folder();
    let module = test_module(&kernel, "counted");
    let has_types = instrument(&kernel, &module, folder.path(), &["--hints", HINTS]);
    let guest = Guest::new(&kernel).cpus(2).timeout(time_limit(&kernel, 240));
    let guest = guest.provide_file(folder.path().join("counted.ko")).program(elfsplit_binary());
    let guest = guest.program(c_program("as_user", folder.path()));
    let outcome = succeeded(run_checks(guest, include_str!("../scripts/counting.sh")));
    let (checks, files) = files(&outcome.stdout);
    assert_eq!(checks.lines().filter(|line| line.starts_with("ok ")).count(), 12, "{checks}");
    let [lives, second, stopped] = ["lives", "second", "stopped"]
        .map(|name| Profile::from_bytes(files[name].as_bytes()).or_fail());

    const ROUNDS: u64 = 8000;
    for (from, to, count) in [
        (KERNEL, "counted_init", 2),
        (KERNEL, "counted_exit", 2),
        (KERNEL, "counted_write", 8),
        ("counted_write", "one_round", ROUNDS),
        ("one_round", "leaf", 2 * ROUNDS),
        ("tail_caller", "leaf", ROUNDS),
        ("recurse", "recurse", 4 * ROUNDS),
        ("dispatch", "left", ROUNDS / 4),
        ("dispatch", "right", ROUNDS / 2),
        ("dispatch", KERNEL, ROUNDS / 4),
        (KERNEL, "right", 0),
        ("sorter", "compare", 2 * ROUNDS),
        ("sorter", KERNEL, ROUNDS),
        (KERNEL, "compare", ROUNDS),
        ("locker", KERNEL, calls_for_locks * ROUNDS),
        ("if_odd", "on_odd", ROUNDS / 2),
        ("through_memory", "carry", ROUNDS),
        (KERNEL, "on_interrupt", 8),
    ] {
        assert_eq!(edge(&lives, from, to).0, count, "{from} -> {to}");
    }
    assert_eq!(edge(&second, "counted_write", "one_round").0, 3);
    assert_eq!(edge(&second, KERNEL, "counted_init").0, 0);
    assert_eq!(edge(&stopped, "counted_write", "one_round").0, 2);

    let atomic = lives.functions.iter().filter(|function| function.atomic);
    let atomic: HashSet<_> = atomic.map(|function| &*function.name).collect();
    assert_eq!(atomic, ["under_lock", "under_rcu", "on_interrupt", "in_interrupt_too"].into());
    let locker = lives.functions.iter().find(|function| function.name == "locker");
    assert_eq!(locker.and_then(|function| function.pin), Some(Side::Kernel));
    assert!(lives.pin_reasons["locker"].contains("spinlock"));
    (lives, has_types)
}

/// The headers of this kernel give a module no BTF.
#[test]
fn counts_are_known_on_6_1() {
    counts_are_known(stock_kernel(Series::ALL[0]), 4);
}

#[test]
fn counts_and_bytes_are_known_on_6_12() {
    let (profile, has_types) = counts_are_known(stock_kernel(Series::ALL[1]), 4);
    assert!(has_types);
    const NODE: u64 = 64;
    for (from, to, bytes) in [
        ("one_round", "leaf", 8 + 8),
        ("dispatch", "right", 8 + 8),
        ("sorter", "compare", 16 + 4),
        (KERNEL, "compare", 16 + 4),
        ("passer", "takes_ring", 16 + 3 * NODE),
        ("counted_write", "takes_chain", 8 + 256 * NODE),
        ("passer", "takes_packet", 8 + 24 + 10 * 4 + 5),
        ("passer", "takes_buffer", 12 + 33),
        ("passer", "takes_unhinted", 8),
        ("passer", "takes_pair", 4 + 16 + 3 * NODE),
        ("passer", "takes_junk", 32),
        ("passer", "passes_seven", 56 + 8),
        ("passes_seven", "takes_seven", 56 + 8),
        ("passer", "gives_ring", 8 + 3 * NODE),
        ("passer", "tail_gives_ring", 8 + 3 * NODE),
        ("tail_gives_ring", "gives_ring", 8 + 3 * NODE),
        ("shares_caller", "shares_callee", 40 + 8 + 3 * NODE),
    ] {
        let (count, total) = edge(&profile, from, to);
        assert!(count > 0 && total == count * bytes, "{from} -> {to}: {total} in {count} calls");
    }
}

/// The calls of each function that ran.
fn tallies(profile: &Profile) -> BTreeMap<&str, u64> {
    let mut calls = BTreeMap::new();
    for call in profile.calls.iter().filter(|call| call.count > 0 && call.to != KERNEL) {
        *calls.entry(&*call.to).or_default() += call.count;
    }
    calls
}

#[test]
fn counts_equal_those_of_ftrace() {
    for series in Series::ALL {
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let (modules, disk) = (folder.path().join("modules"), folder.path().join("disk"));
        let ext4 = stock_module(series, "ext4");
        instrument(&kernel, &ext4, &modules, &[]);
        // Without lazy work, so that nothing runs before or after the recording.
        let mut make = Command::new("mkfs.ext4");
        run_on_host(make.args(["-q", "-E", "lazy_itable_init=0"]).arg(&disk).arg("8M"));
        let guest = Guest::new(&kernel).cpus(2).timeout(Duration::from_secs(120)).overlay(&modules);
        let guest = guest.load("nvme").load("crc32c_generic").load("ext4").nvme_disk(&disk);
        let script = include_str!("../scripts/counting_traced.sh");
        let outcome = succeeded(guest.program(elfsplit_binary()).run_script(script));
        let (_, files) = files(&outcome.stdout);

        let recorded = Profile::from_bytes(files["profile"].as_bytes()).or_fail();
        let traced = profile::import::ftrace(&recorded, files["trace"].as_bytes()).or_fail();
        assert_eq!(traced.gaps, 0);
        let traceable = files["traceable"].lines().filter_map(|line| line.split(' ').next());
        let traceable: HashSet<_> = traceable.collect();
        let mut ours = tallies(&recorded);
        ours.retain(|name, _| traceable.contains(name));
        assert!(ours.len() > 200, "only {} functions ran", ours.len());
        similar_asserts::assert_eq!(ours, tallies(&traced.profile), "{series}");

        // Ftrace takes a tail call for one of the caller's caller. Every other edge is the same.
        let bytes = fs::read(&ext4).or_fail();
        let program = x86rewrite::lift(elfmodel::elf::Object::read(&bytes).or_fail()).or_fail();
        let graph = x86rewrite::calls::CallGraph::new(&program);
        let by_tail_call: HashSet<_> = (graph.sites.iter())
            .filter(|site| program[site.piece].body[site.index].flow == elfmodel::code::Flow::Jump)
            .filter_map(|site| match site.callee {
                x86rewrite::calls::Callee::Function(callee) => Some(callee),
                _ => None,
            })
            .chain((0..graph.functions.len()).filter(|&index| graph.functions[index].is_entry))
            .map(|index| &*graph.functions[index].name)
            .collect();
        let plain = |call: &&profile::Call| {
            ours.contains_key(&*call.to) && !by_tail_call.contains(&*call.to)
        };
        let mut compared = 0;
        for call in recorded.calls.iter().filter(plain) {
            let theirs = edge(&traced.profile, &call.from, &call.to).0;
            assert_eq!(call.count, theirs, "{series}: {} -> {}", call.from, call.to);
            compared += usize::from(call.count > 0);
        }
        assert!(compared > 250, "only {compared} edges were compared");
    }
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn counts_are_known_with_sanitizers() {
    counts_are_known(sanitized_kernel().clone(), 10);
}
