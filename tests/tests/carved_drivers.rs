//! Real modules give stock's results with their functions in a program, at points of their frontiers.

use std::fs;
use std::path::Path;

use guest::Series;
use product_tests::{
    CARVED_MODULES, OrFail, Recordings, assert_all_ok, carve, channel_totals, cuts, run_checks,
    scratch_folder, stock_kernel, stock_module, succeeded, workload_guest,
};
use serde_json::Value;

const POINTS: usize = 4;
/// Only a race between two tasks calls this under a lock, and a recording may have none.
const EXT4_PIN: &str = "find_inode_bit";

/// Keeps a function in the kernel, if the profile has it.
fn pin(path: &Path, name: &str) {
    let mut profile: Value = serde_json::from_slice(&fs::read(path).or_fail()).or_fail();
    let functions = profile["functions"].as_array_mut().expect("functions").iter_mut();
    functions.filter(|it| it["name"] == name).for_each(|it| it["pin"] = "kernel".into());
    fs::write(path, profile.to_string()).or_fail();
}

fn modules_work(series: Series, modules: &[&str]) {
    let (kernel, folder) = (stock_kernel(series), scratch_folder());
    let recordings = Recordings::of(series, modules, &["--accesses"]);
    let (mut script, mut runs) = (". /workloads.sh\n".to_owned(), Vec::new());
    for &module in modules {
        pin(&recordings.path(module), EXT4_PIN);
        for (number, cut) in cuts(&recordings.path(module), POINTS).iter().enumerate() {
            let name = format!("{module}-{number}");
            let report = carve(
                &kernel,
                &stock_module(series, module),
                &cut.path,
                &folder.path().join(&name),
            );
            let [before, after] =
                ["code_bytes_before", "code_bytes_after"].map(|it| report[it].as_u64());
            assert!(
                number > 0 || after < before,
                "{name}: {before:?} bytes of code, and now {after:?}"
            );
            script += &format!("carved {module} /carved/{name}\n");
            runs.push(module);
        }
    }
    let guest =
        workload_guest(&kernel, &recordings.payload, modules).copy(folder.path(), "/carved");
    let outcome = succeeded(guest.run_script(&script));

    assert_eq!(outcome.log.lines().find(|line| line.contains("channel failure")), None);
    recordings.assert_results(&outcome, &runs);
    recordings.payload.check_ext4();
    let totals = channel_totals(&outcome);
    assert_eq!(totals.len(), runs.len(), "{}", outcome.log);
    assert!(totals.iter().all(|it| it["upcalls"] > 0 && it["failures"] == 0), "{totals:?}");
}

#[test]
fn romfs_works_on_6_12() {
    modules_work(Series::V6_12, &["romfs"]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn all_work_on_6_12() {
    modules_work(Series::V6_12, &CARVED_MODULES);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn all_work_on_6_1() {
    modules_work(Series::V6_1, &CARVED_MODULES);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn a_hundred_kills_under_load_leave_the_guest_healthy() {
    for series in Series::ALL {
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let recordings = Recordings::of(series, &["romfs"], &[]);
        let smallest = cuts(&recordings.path("romfs"), 1).remove(0);
        carve(&kernel, &stock_module(series, "romfs"), &smallest.path, folder.path());
        let guest = (workload_guest(&kernel, &recordings.payload, &[])
            .load("mtd")
            .copy(folder.path(), "/carved"))
        .file("/checksum", &*recordings.payload.checksum);
        let script = format!("KILLS=100\n{}", include_str!("../scripts/carved_kills.sh"));
        assert_all_ok(&succeeded(run_checks(guest, &script)), 9);
    }
}

/// Most of its thousand functions move.
#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn ext4_works() {
    modules_work(Series::V6_12, &["ext4"]);
}
