//! Real drivers carry checksummed data while they move.

use std::fs::File;
use std::time::Duration;

use guest::{Guest, Outcome, Series};
use product_tests::{
    OrFail, Payload, Rewrite, rewritten_modules, scratch_folder, stock_kernel, succeeded,
};

const DRIVERS: [&str; 9] =
    ["e1000", "e1000e", "nvme", "crc32c_intel", "ext4", "xhci_pci", "usb_storage", "sd_mod", "ena"];

#[derive(Clone, Copy)]
enum Paging {
    FourLevels,
    FiveLevels,
}

/// Runs a script with every driver moving, and checks each checksum that it prints.
fn run(series: Series, paging: Paging, work: &str, minutes: u64) -> Outcome {
    let (kernel, payload, folder) = (stock_kernel(series), Payload::generate(), scratch_folder());
    let mut modules = DRIVERS.to_vec();
    modules.extend(has_fuse_module(series).then_some("fuse"));
    let overlay = rewritten_modules(&kernel, &modules, Rewrite::MOVING);
    let stick = folder.path().join("stick");
    File::create(&stick).and_then(|file| file.set_len(32 << 20)).or_fail();

    let (cpu, check) = match paging {
        Paging::FourLevels => ("max,-la57", "[ \"$(grep -c la57 /proc/cpuinfo)\" = 0 ]"),
        Paging::FiveLevels => ("max", "grep -q la57 /proc/cpuinfo"),
    };
    let guest = payload.attach(Guest::new(&kernel)).cpus(2).cpu_model(cpu).overlay(overlay.path());
    let guest = guest.usb_disk(stick).nic_pair("e1000").nic_pair("e1000e").program("fuse2fs");
    let guest = modules.into_iter().fold(guest.load("elfsplit"), Guest::provide);
    let script = [
        include_str!("../scripts/real_work.sh"),
        include_str!("../scripts/moving_drivers.sh"),
        check,
        work,
        "[ \"$(status 'failed moves')\" = 0 ]",
    ];
    let outcome =
        succeeded(guest.timeout(Duration::from_secs(minutes * 60)).run_script(&script.join("\n")));
    eprintln!("{series}: took {:.0?}", outcome.elapsed);
    for line in outcome.stdout.lines().filter(|line| line.starts_with("checksum ")) {
        assert!(line.ends_with(&payload.checksum), "{line}");
    }
    payload.check_ext4();
    outcome
}

fn has_fuse_module(series: Series) -> bool {
    stock_kernel(series).modules_by_name().or_fail().contains_key("fuse")
}

/// The numbers on each line that begins with this word.
fn rows(outcome: &Outcome, word: &str) -> Vec<Vec<i64>> {
    let rests = outcome.stdout.lines().filter_map(|line| line.strip_prefix(word));
    rests
        .map(|rest| rest.split_whitespace().map(|number| number.parse().or_fail()).collect())
        .collect()
}

fn drivers_work(series: Series, paging: Paging, periods: &[u32]) {
    let mut works = vec!["ext4_on_nvme", "card e1000", "card e1000e", "usb_stick"];
    works.extend(has_fuse_module(series).then_some("over_fuse"));
    let mut script = String::from("modprobe ena; moving ena; rmmod ena\n");
    for period in periods {
        script.extend(works.iter().map(|work| format!("every {period} {work}\n")));
    }
    let outcome = run(series, paging, &(script + "unload_all"), 15);
    let moves = rows(&outcome, "moves ");
    assert_eq!(moves.len(), periods.len() * works.len());
    assert!(moves.iter().all(|row| row[0] >= 50), "{moves:?}");
    // Three for ext4, two for each card, and one for each of the others.
    assert_eq!(outcome.stdout.matches("checksum ").count(), periods.len() * (works.len() + 4));
}

#[test]
fn drivers_move_with_four_levels_on_6_1() {
    drivers_work(Series::V6_1, Paging::FourLevels, &[5]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn drivers_move_at_every_period_on_6_1() {
    drivers_work(Series::V6_1, Paging::FourLevels, &[1, 5, 20]);
    drivers_work(Series::V6_1, Paging::FiveLevels, &[1, 5, 20]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn drivers_move_at_every_period_on_6_12() {
    drivers_work(Series::V6_12, Paging::FourLevels, &[1, 5, 20]);
    drivers_work(Series::V6_12, Paging::FiveLevels, &[1, 5, 20]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn drivers_unload_under_load() {
    for series in Series::ALL {
        let script = "echo 1 >$SPLIT/rerandomize_ms; unload_under_load 10; ext4_on_nvme";
        assert_eq!(rows(&run(series, Paging::FiveLevels, script, 15), "unloaded "), [[10]]);
    }
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn a_hundred_thousand_moves_leak_nothing() {
    const MOVES: i64 = 100_000;
    let outcome = run(Series::V6_12, Paging::FourLevels, &format!("long_run {MOVES}"), 60);
    let rows = rows(&outcome, "resources ");
    eprintln!("moves, page tables, stacks, modules, free KiB, vmalloc areas: {rows:?}");
    let [before, after] = [0, 1].map(|index| <[i64; 6]>::try_from(&rows[index][..]).or_fail());
    let [moves, _, _, _, free, areas] = std::array::from_fn(|index| after[index] - before[index]);
    let [_, tables, stacks, modules, ..] = after;
    assert!(moves >= MOVES);
    // Two tables for each stack and each of a module's four sections, which may cross a boundary.
    assert!(stacks < 100 && tables <= 2 + 2 * stacks + 2 * 5 * modules, "{after:?}");
    // The smallest thing that a move allocates has over 64 bytes.
    assert!(-free * 1024 < 32 * moves, "{} KiB are gone", -free);
    assert!(areas < 20, "{areas} more vmalloc areas");
}
