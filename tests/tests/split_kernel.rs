//! The whole split kernel, booted. The checks themselves are in `scripts/`.

use std::collections::HashSet;
use std::fs;
use std::process::Command;
use std::time::Duration;

use elfsplit::{Hardenings, SplitOptions};
use guest::{Failure, Guest};
use product_tests::{
    OrFail, assert_all_ok, c_program, cache, elfsplit_binary, first_report, run_checks,
    run_on_host, scratch_folder, split_kernel, succeeded, test_module, test_modules,
};

/// It runs random bytes and makes no system call, and QEMU 7.2 gets some of them wrong.
const UNFIT_STRESSOR: &str = "opcode";

fn guest() -> Guest<'static> {
    Guest::new(split_kernel()).cpus(2).program(elfsplit_binary())
}

#[test]
fn the_patch_is_small() {
    let changes = include_str!("../../kernel/split.patch").lines().filter(|line| {
        line.starts_with(['+', '-']) && !line.starts_with("+++ ") && !line.starts_with("--- ")
    });
    assert!((1..300).contains(&changes.count()));
}

#[test]
fn a_crossing_leads_to_hardened_code_by_every_kind_of_call() {
    let (folder, sources) = (scratch_folder(), concat!(env!("CARGO_MANIFEST_DIR"), "/objects"));
    let gcc = |words: &str| {
        let flags = ["-O2", "-fno-pic", "-no-pie", "-mno-red-zone", "-fcf-protection=none"];
        run_on_host(Command::new("gcc").current_dir(&folder).args(flags).args(words.split(' ')))
    };
    for name in ["tiny_kernel.c", "tiny_kernel_main.c"] {
        fs::copy(format!("{sources}/{name}"), folder.path().join(name)).or_fail();
    }
    gcc("-c tiny_kernel.c tiny_kernel_main.c");
    let read = |name| fs::read(folder.path().join(name)).or_fail();
    let split = elfsplit::split_kernel(&read("tiny_kernel.o"), &SplitOptions::default()).or_fail();
    assert_eq!((split.report.hardened, split.report.gates), (5, 0));
    let checked = verify::check(&read("tiny_kernel.o"), &split.bytes);
    assert!(matches!(checked, Err(verify::Error::WholeKernel)));
    fs::write(folder.path().join("split.o"), split.bytes).or_fail();
    gcc("split.o tiny_kernel_main.o -o program");
    assert_eq!(run_on_host(&mut Command::new(folder.path().join("program"))), "3 bbbb\n3 HHHH\n");

    let refusal = |name, skip: &str| {
        let options = SplitOptions { skip: vec![skip.into()], ..Default::default() };
        elfsplit::split_kernel(&read(name), &options).unwrap_err().to_string()
    };
    assert!(refusal("tiny_kernel_main.o", "").contains("CONFIG_SPLIT_KERNEL"));
    assert!(
        refusal("tiny_kernel.o", "enter").contains("a crossing in a function that is left alone")
    );
}

#[test]
#[ignore = "builds a kernel"]
fn nearly_every_function_is_hardened() {
    let root = split_kernel().root();
    let symbols = run_on_host(Command::new("objdump").arg("-t").arg(root.join("vmlinux.split.o")));
    let functions: Vec<_> = (symbols.lines().filter_map(|line| line.split_once(" F ")))
        .filter_map(|(_, rest)| Some((rest.split_once('\t')?.0, rest.rsplit_once(' ')?.1)))
        .filter(|(_, name)| !name.starts_with("__pfx_"))
        .collect();
    let copied: HashSet<_> =
        functions.iter().filter_map(|(_, name)| name.strip_suffix("__hdn")).collect();
    let by_design = [".init.text", ".exit.text", ".noinstr.text", ".static_call.text"];
    let (hardened, others): (Vec<_>, Vec<_>) = (functions.iter())
        .filter(|(section, name)| !by_design.contains(section) && !name.contains("__hdn"))
        .filter(|(_, name)| !name.contains(".cold"))
        .map(|&(_, name)| name)
        .partition(|name| copied.contains(name));
    assert!(hardened.len() > 10_000 && others.len() * 99 <= hardened.len(), "{others:?}");

    let report = first_report(&root.join("vmlinux.split.json"));
    assert_eq!(report["gates"], 0);
    let reasons = report["left_alone"].to_string();
    let unexplained: Vec<_> =
        others.iter().filter(|name| !reasons.contains(&format!("{name:?}"))).collect();
    assert!(unexplained.is_empty(), "{unexplained:?}");
}

#[test]
#[ignore = "builds a kernel"]
fn bindings_choose_the_copy_from_entry_to_exit() {
    let folder = scratch_folder();
    let compat = folder.path().join("entries32");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/entries32.S");
    run_on_host(
        Command::new("gcc").args(["-m32", "-nostdlib", "-static", source, "-o"]).arg(&compat),
    );
    let programs =
        [c_program("entries", folder.path()), c_program("as_user", folder.path()), compat];
    let guest = programs.into_iter().fold(guest().nic_pair("e1000"), Guest::program);
    let script = include_str!("../scripts/kernel_bindings.sh");
    assert_all_ok(&succeeded(run_checks(guest.timeout(Duration::from_secs(600)), script)), 37);
}

#[test]
#[ignore = "builds a kernel"]
fn the_kernels_own_checks_stop_bugs_only_when_bound() {
    let module = fs::read(test_module(split_kernel(), "handover")).or_fail();
    // With no stack check of its own, so that only the kernel's can end its recursion.
    let hardenings = Hardenings { stack_check: false, ..Default::default() };
    let split = elfsplit::split(&module, &SplitOptions { hardenings, ..Default::default() });
    let folder = scratch_folder();
    fs::write(folder.path().join("handover.ko"), split.or_fail().bytes).or_fail();

    let guest = guest().overlay(folder.path()).load("handover");
    let result = run_checks(
        guest,
        concat!(include_str!("../scripts/handover.sh"), include_str!("../scripts/kernel_bugs.sh")),
    );
    let Err(guest::Error::Guest { failure: Failure::Complaint(_), outcome, .. }) = result else {
        panic!("the guest survived runaway recursion: {result:?}");
    };
    assert_all_ok(&outcome, 7);
    assert!(outcome.log.contains("stack guard page was hit"), "{}", outcome.log);
}

#[test]
#[ignore = "builds a kernel"]
fn split_modules_follow_the_same_bindings() {
    let (built, folder) = (test_modules(split_kernel(), "specimens"), scratch_folder());
    let module = fs::read(built.join("where.ko")).or_fail();
    let split = elfsplit::split(&module, &SplitOptions::default()).or_fail();
    fs::write(folder.path().join("where.ko"), split.bytes).or_fail();
    let script = r#"
        where() { "$@" cat /proc/where/task /proc/where/irq0 /proc/where/poll0 /proc/where/poll1; }
        hardened sleep 100 &
        sleep 1; modprobe where
        where; where hardened
        cd /sys/kernel/split
        cut -d, -f1 /sys/module/where/parameters/irqs >hdn_irq_list; echo where1 >hdn_napi_if_list
        where"#;
    let outcome = succeeded(run_checks(guest().overlay(folder.path()).provide("where"), script));
    let copies: String = outcome.stdout.split_whitespace().map(|copy| &copy[..1]).collect();
    assert_eq!(copies, ["bbbbb", "hbbbb", "bhhbh"].concat());
}

#[test]
#[ignore = "builds a kernel"]
fn an_ssh_login_is_the_same_bound_and_unbound() {
    // Unpacked, since installing it would start a server on the host.
    let server = cache().package("openssh-server").or_fail().join("usr/sbin/sshd");
    let guest = guest().program(server).program("ssh").program("ssh-keygen");
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/kernel_ssh.sh"))), 4);
}

#[test]
#[ignore = "builds a kernel"]
fn stressors_end_the_same_bound_and_unbound() {
    let listing = Command::new("stress-ng").args(["--class", "os?"]).output().or_fail();
    let listing = String::from_utf8([listing.stdout, listing.stderr].concat()).or_fail();
    let names = listing.split_once("stressors:").expect(&listing).1.split_whitespace();
    let names: Vec<_> = names.filter(|name| *name != UNFIT_STRESSOR).collect();
    let script =
        format!("STRESSORS='{}'\n{}", names.join(" "), include_str!("../scripts/kernel_stress.sh"));
    let guest = guest().program("stress-ng").memory_mib(2048).timeout(Duration::from_secs(3600));
    let outcome = succeeded(run_checks(guest, &script));

    let results: Vec<Vec<_>> =
        outcome.stdout.lines().map(|line| line.split(' ').collect()).collect();
    let (violations, results) = results.split_last().expect("a line for each stressor");
    assert_eq!((&violations[1..], results.len()), (&["0", "0"][..], names.len()));
    let different: Vec<_> = results.iter().filter(|result| result[1] != result[2]).collect();
    assert!(different.is_empty(), "{different:?}\n{}", outcome.stderr);
    let (passed, others): (Vec<_>, Vec<_>) = results.iter().partition(|result| result[1] == "0");
    println!("{} stressors pass both ways; the others end alike: {others:?}", passed.len());
    assert!(passed.len() > 150);
}
