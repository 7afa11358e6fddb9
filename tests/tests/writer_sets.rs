//! A kernel with writer sets does not call what a module has wrongly stored, and calls all else.

use std::fs;
use std::path::Path;
use std::process::Command;

use elfsplit::SplitOptions;
use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, Payload, assert_all_ok, assert_no_violation, c_program, first_report, isolate,
    isolated_modules, run_checks, run_on_host, scratch_folder, stock_kernel, succeeded,
    test_module, writer_sets_kernel,
};
use tempfile::TempDir;

const ANNOTATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/listener/listener.ann");

fn listener(kernel: &Kernel, audits: bool) -> TempDir {
    let arguments = ["--annotations", ANNOTATIONS, "--audit"].map(Path::new);
    isolate(kernel, &[test_module(kernel, "listener")], &arguments[..2 + usize::from(audits)])
}

#[test]
fn each_call_is_checked_at_the_word_that_it_came_from() {
    let (folder, sources) = (scratch_folder(), concat!(env!("CARGO_MANIFEST_DIR"), "/objects"));
    let gcc = |words: &str| {
        let flags = ["-O2", "-fno-pic", "-no-pie", "-mno-red-zone", "-fcf-protection=none"];
        run_on_host(Command::new("gcc").current_dir(&folder).args(flags).args(words.split(' ')))
    };
    for name in ["tiny_kernel.c", "tiny_writers.c", "tiny_writers_main.c"] {
        fs::copy(format!("{sources}/{name}"), folder.path().join(name)).or_fail();
    }
    gcc("-c tiny_kernel.c tiny_writers.c tiny_writers_main.c");
    let rewrite = |name| {
        let bytes = fs::read(folder.path().join(name)).or_fail();
        elfsplit::split_kernel_with_writer_sets(&bytes, &SplitOptions::default())
    };
    let refusal = rewrite("tiny_kernel.o").unwrap_err().to_string();
    assert!(refusal.contains("CONFIG_SPLIT_WRITER_SETS"), "{refusal}");

    let split = rewrite("tiny_writers.o").or_fail();
    let sets = split.report.writer_sets.expect("a report");
    let untraced = sets.untraced.iter().map(|it| (it.place.split('+').next(), it.kind));
    let mut untraced: Vec<_> = untraced.collect();
    untraced.sort_unstable();
    let expected = [("forbidden", "noinstr"), ("open_to_all", "argument"), ("returned", "result")];
    assert_eq!(untraced, expected.map(|(name, kind)| (Some(name), kind)));
    assert_eq!((sets.constant, sets.noted_stores), (1, 2));

    fs::write(folder.path().join("split.o"), split.bytes).or_fail();
    gcc("split.o tiny_writers_main.o -o program");
    let each_copy = "\
        direct: load 1, refused\n\
        chosen: load 2, refused\n\
        chosen: load 0, refused\n\
        kept: load 3, refused\n\
        passed: load 2, refused\n\
        compared: load 1, refused\n\
        constant: called\n\
        stored: note 3, note 0\n";
    let transcript = run_on_host(&mut Command::new(folder.path().join("program")));
    assert_eq!(transcript.replace(",\n", "\n"), each_copy.repeat(2));
}

#[test]
#[ignore = "builds a kernel"]
fn the_kernel_calls_nothing_that_a_bug_has_stored() {
    let kernel = writer_sets_kernel();
    let [enforce, audit] = [false, true].map(|audits| listener(kernel, audits));
    let guest = Guest::new(kernel).cpus(2).copy(enforce.path(), "/enforce");
    let script = include_str!("../scripts/writer_sets.sh");
    assert_all_ok(&succeeded(run_checks(guest.copy(audit.path(), "/audit"), script)), 22);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn a_stock_kernel_calls_it_though_the_module_is_isolated() {
    let kernel = stock_kernel(Series::V6_12);
    let isolated = listener(&kernel, false);
    let script = "
        echo other-type >/dev/listener
        echo heard $(cat /sys/module/listener/parameters/heard) >/dev/kmsg
        echo long-label >/dev/listener";
    let guest = Guest::new(&kernel).load_file(isolated.path().join("listener.ko"));
    let Err(guest::Error::Guest { outcome, .. }) = guest.run_script(script) else {
        panic!("the kernel has survived the call of a label");
    };
    for sign in ["heard 100", "general protection fault", "notifier_call_chain+0x"] {
        assert!(outcome.log.contains(sign), "no {sign:?} in {}", outcome.log);
    }
    assert!(!outcome.log.contains(" violation at "), "{}", outcome.log);
}

#[test]
#[ignore = "builds a kernel"]
fn real_modules_are_not_stopped() {
    const ISOLATED: [&str; 3] = ["e1000", "can", "can_bcm"];
    let (kernel, folder, payload) = (writer_sets_kernel(), scratch_folder(), Payload::generate());
    let overlay = isolated_modules(kernel, &ISOLATED);
    let modules = ISOLATED.into_iter().chain(["can_raw", "vcan"]);
    let guest = (modules.fold(payload.attach(Guest::new(kernel)), Guest::provide))
        .cpus(2)
        .overlay(overlay.path())
        .nic_pair("e1000")
        .program(c_program("can_traffic", folder.path()));
    let script = concat!(
        include_str!("../scripts/real_work.sh"),
        include_str!("../scripts/writer_sets_traffic.sh")
    );
    let outcome = succeeded(guest.run_script(script));

    assert_no_violation(&outcome, &ISOLATED);
    let sums = format!("checksum e1000-in {0}\nchecksum e1000-out {0}\n", payload.checksum);
    let can = "raw cyclic filters files churn\nloaded: can can_bcm can_dev can_raw vcan\n";
    assert_eq!(outcome.stdout, format!("{sums}{sums}{can}"));
    let first = outcome.stderr.lines().find(|line| line.starts_with("writer sets: "));
    assert!(first.is_some_and(|line| !line.contains("checked=0 ")), "{}", outcome.stderr);
}

#[test]
#[ignore = "builds a kernel"]
fn nearly_every_call_is_traced_and_the_others_have_a_reason() {
    let report = first_report(&writer_sets_kernel().root().join("vmlinux.split.json"));
    let sets = &report["writer_sets"];
    let [calls, checked] = ["calls", "checked"].map(|key| sets[key].as_u64().expect(key));
    assert!(calls > 2000 && checked * 100 > calls * 80, "{checked} of {calls}");
    for call in sets["untraced"].as_array().expect("a list") {
        assert!(call["place"].as_str().is_some_and(|place| place.contains("+0x")), "{call}");
        let kind = format!("`{}`", call["kind"].as_str().expect("a kind"));
        assert!(include_str!("../../docs/writer-sets.md").contains(&kind), "{call}");
    }
}
