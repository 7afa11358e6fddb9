//! Views in guests: what they stop, what they let run, and that they follow the kernel's changes.

use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    Rewrite, assert_all_ok, c_program, guest_with_elfsplit, rewritten_modules, run_checks,
    sanitized_kernel, scratch_folder, stock_kernel, succeeded, test_module,
    with_call_depth_tracking,
};

/// The functions of `views.sh`, and how many checks each makes.
const STOPS: [(&str, usize); 3] = [("stops", 13), ("the_bug", 3), ("unloading", 4)];
const CHANGES: [(&str, usize); 3] = [("patches", 11), ("modules", 4), ("unloading", 4)];
const COMMANDS: [(&str, usize); 2] = [("audits", 7), ("refusals", 6)];
const LEARNING_CHECKS: usize = 5;

fn check(
    kernel: &Kernel,
    granularity: &str,
    parts: &[(&str, usize)],
    equip: impl Fn(Guest) -> Guest,
) {
    let folder = scratch_folder();
    let programs = ["calls", "as_user", "fexit"].map(|name| c_program(name, folder.path()));
    let guest = programs.into_iter().fold(guest_with_elfsplit(kernel), Guest::program);
    let guest = guest.load("elfsplit").load_file(test_module(kernel, "viewed")).provide("dummy");
    let calls: String = parts.iter().map(|(function, _)| format!("{function}\n")).collect();
    let functions = include_str!("../scripts/views.sh");
    let script = format!("GRANULARITY={granularity}\n{functions}\nlearning\n{calls}echo done");
    let outcome = succeeded(run_checks(equip(guest.timeout(Duration::from_secs(900))), &script));
    assert_all_ok(
        &outcome,
        LEARNING_CHECKS + parts.iter().map(|(_, checks)| checks).sum::<usize>(),
    );
}

#[test]
fn masked_code_is_stopped_on_6_1() {
    check(&stock_kernel(Series::V6_1), "symbol", &[&COMMANDS[..], &STOPS].concat(), |guest| {
        guest.kernel_args("pti=on")
    });
}

#[test]
fn views_follow_the_kernels_changes_on_6_12() {
    check(&stock_kernel(Series::V6_12), "symbol", &CHANGES, |guest| guest);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn the_same_holds_on_the_other_kernel_and_with_four_levels() {
    check(&stock_kernel(Series::V6_12), "symbol", &[&COMMANDS[..], &STOPS].concat(), |guest| {
        guest.kernel_args("no5lvl")
    });
    check(&stock_kernel(Series::V6_1), "symbol", &CHANGES, |guest| {
        guest.kernel_args("no5lvl pti=on")
    });
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn views_of_blocks_stop_the_bug_and_follow_the_kernels_changes() {
    for series in Series::ALL {
        check(
            &stock_kernel(series),
            "block",
            &[&[("the_bug", 3)], &CHANGES[..]].concat(),
            |guest| guest,
        );
    }
}

/// Here calls enter each function through its padding.
#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn views_work_under_call_depth_tracking() {
    check(
        &stock_kernel(Series::V6_12),
        "symbol",
        &[&[("modules", 4)], &STOPS[..]].concat(),
        with_call_depth_tracking,
    );
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn two_hundred_stops_under_load_leave_the_guest_healthy() {
    for series in Series::ALL {
        check(
            &stock_kernel(series),
            "symbol",
            &[("many_stops 200", 4), ("unloading", 4)],
            |guest| guest,
        );
    }
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn backtraces_of_all_cpus_do_not_hang() {
    check(&stock_kernel(Series::V6_1), "symbol", &[("backtraces", 1)], |guest| guest.cpus(4));
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn split_and_moving_modules_work_in_views() {
    const SCRIPT: &str = r#"
        echo 1 >$SPLIT/hdn_all; echo 20 >$SPLIT/rerandomize_ms
        mke2fs /dev/ram0 >/dev/null
        work='mount -t ext4 /dev/ram0 /mnt; seq 9999 >/mnt/f; sync; md5sum </mnt/f; rm /mnt/f; umount /mnt'
        for _ in 1 2 3; do elfsplit learn -o /v -- sh -c "$work" >/dev/null; done
        is "in the view" "$(seq 9999 | md5sum)" "$(elfsplit run --view /v --audit -- sh -c "$work")"
        is "no check fails" "0 0" "$(status 'fptr violations') $(status 'stack-check violations')"
        has "it is masked" ' [1-9][0-9]\.[0-9]% +[1-9][0-9]* of [0-9]+  ext4$' "$(elfsplit inspect /v)"
        echo done"#;
    let kernel = stock_kernel(Series::V6_12);
    for rewrite in [Rewrite::Split, Rewrite::MOVING] {
        let modules = rewritten_modules(&kernel, &["ext4"], rewrite);
        let guest = guest_with_elfsplit(&kernel).overlay(modules.path());
        let guest = ["brd", "crc32c_generic", "ext4"].into_iter().fold(guest, Guest::load);
        assert_all_ok(&succeeded(run_checks(guest, SCRIPT)), 3);
    }
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn views_work_with_sanitizers() {
    check(sanitized_kernel(), "symbol", &[&COMMANDS[..], &STOPS].concat(), |guest| guest);
}
