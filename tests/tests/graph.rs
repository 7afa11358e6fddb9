//! `elfsplit graph`: an object whose graph is known, real drivers, and bad input.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use elfsplit::graph::{GraphOptions, Size, graph};
use guest::{Series, module_files};
use product_tests::{
    OrFail, elfsplit_binary, run_on_host, scratch_folder, stock_kernel, stock_module,
};
use profile::{KERNEL, Profile, Side};
use rayon::prelude::*;

const NO_RETPOLINES: &[&str] = &[];
const RETPOLINES: &[&str] = &["-mindirect-branch=thunk-extern", "-mfunction-return=thunk-extern"];

/// Compiles and links `objects/graph_*.c` much as Kbuild would.
fn known_object(folder: &Path, flags: &[&str]) -> PathBuf {
    let (sources, object) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/objects"), folder.join("my-shapes.o"));
    let common =
        "-O2 -r -nostdlib -fno-pie -no-pie -mcmodel=kernel -mno-red-zone -mno-sse -fno-builtin";
    let mut gcc = Command::new("gcc");
    gcc.current_dir(sources).args(common.split(' ')).args(flags);
    run_on_host(gcc.args(["graph_main.c", "graph_twin.c", "-o"]).arg(&object));
    object
}

fn graph_of(path: &Path, options: &GraphOptions) -> Profile {
    graph(&fs::read(path).or_fail(), options).or_fail()
}

fn known_graph(flags: &[&str], options: &GraphOptions) -> Profile {
    graph_of(&known_object(scratch_folder().path(), flags), options)
}

fn callees<'p>(profile: &'p Profile, caller: &str) -> BTreeSet<&'p str> {
    assert!(caller == KERNEL || profile.functions.iter().any(|f| f.name == caller), "no {caller}");
    profile.calls.iter().filter(|call| call.from == caller).map(|call| call.to.as_str()).collect()
}

#[track_caller]
fn assert_callees(profile: &Profile, expected: &[(&str, &str)]) {
    for (caller, names) in expected {
        assert_eq!(callees(profile, caller), names.split_whitespace().collect(), "{caller}");
    }
}

fn size(profile: &Profile, name: &str) -> u32 {
    profile.functions.iter().find(|function| function.name == name).expect(name).size
}

fn run(input: &Path, output: &Path, flags: &[&str]) -> Output {
    let mut command = Command::new(elfsplit_binary());
    command.arg("graph").arg(input).arg("-o").arg(output).args(flags).output().or_fail()
}

#[test]
fn direct_calls_are_those_of_the_source() {
    let folder = scratch_folder();
    let object = known_object(folder.path(), NO_RETPOLINES);
    let profile = graph_of(&object, &GraphOptions::default());
    assert_callees(
        &profile,
        &[
            ("calls_twin", "twin"),
            ("calls_other_twin", "twin#2"),
            ("twin", ""),
            ("twin#2", KERNEL),
            ("tail_calls", "calls_twin"),
            ("recurses", "recurses"),
            ("uses_library", ""),
            ("switches", ""),
            ("has_cold_part", "<kernel> only_when_cold"),
            ("calls_hypervisor", ""),
        ],
    );
    let entries = callees(&profile, KERNEL);
    for name in ["switches", "for_the_kernel", "start", "visit"] {
        assert!(entries.contains(name), "{name} is global, or its address is taken");
    }
    for name in ["twin", "twin#2", "only_when_cold", "walks"] {
        assert!(!entries.contains(name), "{name} is only called");
    }

    let symbols = run_on_host(Command::new("nm").arg("-S").arg(&object));
    let parts = symbols.lines().filter(|line| line.contains(" has_cold_part"));
    let sizes =
        parts.map(|line| u32::from_str_radix(line.split(' ').nth(1).unwrap(), 16).or_fail());
    let sizes: Vec<_> = sizes.collect();
    assert_eq!((sizes.len(), sizes.iter().sum()), (2, size(&profile, "has_cold_part")));
    assert!(profile.functions.iter().all(|function| !function.name.contains(".cold")));
}

#[test]
fn indirect_calls_reach_only_what_their_pointers_may_hold() {
    for flags in [NO_RETPOLINES, RETPOLINES] {
        assert_callees(
            &known_graph(flags, &GraphOptions::default()),
            &[
                ("interrupts", "<kernel> receive_fast receive_slow"),
                ("sends", "<kernel> transmit"),
                ("stops", "<kernel> stop"),
                ("walks", "<kernel> visit"),
                ("detects", "<kernel> detect_a detect_b"),
            ],
        );
    }
    let mut options = GraphOptions::default();
    options.no_indirect = true;
    assert_callees(
        &known_graph(RETPOLINES, &options),
        &[("interrupts", KERNEL), ("walks", KERNEL)],
    );
}

#[test]
fn only_what_needs_ring_0_is_pinned() {
    let profile = known_graph(NO_RETPOLINES, &GraphOptions::default());
    let expected = [
        ("calls_hypervisor", "a paravirtual call at calls_hypervisor+"),
        ("disables_preemption", "inc of the preempt count at disables_preemption+"),
        ("has_static_key", "inc of the preempt count at has_static_key+"),
        ("masks_interrupts", "the instruction cli at masks_interrupts+"),
        ("reads_per_cpu", "mov of the per-CPU variable statistics at reads_per_cpu+"),
        ("reads_user", "mov with an exception fixup at reads_user+"),
        ("switches", "a way into the middle of the function, such as a jump table, at switches"),
        ("takes_no_trap", "code in .noinstr.text"),
        ("writes_port", "the instruction out at writes_port+"),
    ];
    let pinned = profile.functions.iter().filter(|function| function.pin == Some(Side::Kernel));
    let pinned: BTreeSet<_> = pinned.map(|function| function.name.as_str()).collect();
    assert_eq!(pinned, expected.map(|(name, _)| name).into());
    for (name, reason) in expected {
        assert!(profile.pin_reasons[name].starts_with(reason), "{}", profile.pin_reasons[name]);
    }
}

#[test]
fn lines_come_from_dwarf_in_each_of_its_forms() {
    let mut options = GraphOptions::default();
    options.size = Size::Lines;
    for flags in [&["-gdwarf-4"][..], &["-gdwarf-5"], &["-g", "-gz", "-ffunction-sections"]] {
        let profile = known_graph(flags, &options);
        assert_eq!((size(&profile, "five_lines"), size(&profile, "twin#2")), (5, 1), "{flags:?}");
    }
}

/// The expected edges are read from the drivers' source.
#[test]
fn real_drivers_have_their_indirect_edges() {
    let cases = [
        (
            "psmouse",
            "psmouse_handle_byte",
            "psmouse_process_byte alps_process_byte",
            "psmouse_connect alps_init",
        ),
        ("psmouse", "psmouse_resync", "psmouse_poll alps_poll", "psmouse_connect"),
        (
            "psmouse",
            "psmouse_disconnect",
            "alps_disconnect synaptics_disconnect",
            "alps_process_byte",
        ),
        (
            "psmouse",
            "psmouse_attr_set_helper",
            "psmouse_attr_set_rate",
            "psmouse_attr_show_protocol",
        ),
        (
            "e1000e",
            "e1000e_init_rx_addrs",
            "e1000e_rar_set_generic e1000_rar_set_pch_lpt",
            "e1000_probe",
        ),
        (
            "e1000e",
            "e1000_get_eeprom",
            "e1000e_read_nvm_eerd e1000_read_nvm_spt",
            "e1000_write_nvm_82571",
        ),
        ("ext4", "ext4_walk_page_buffers", "do_journal_get_write_access", "ext4_get_block"),
        ("ext4", "ext4_getfsmap", "ext4_getfsmap_datadev", "ext4_readdir"),
    ];
    for series in Series::ALL {
        for cases in cases.chunk_by(|a, b| a.0 == b.0) {
            let profile = graph_of(&stock_module(series, cases[0].0), &GraphOptions::default());
            for (_, caller, present, absent) in cases {
                let found = callees(&profile, caller);
                assert!(
                    present.split(' ').all(|name| found.contains(name))
                        && !absent.split(' ').any(|name| found.contains(name)),
                    "{series}: {caller} calls {found:?}"
                );
            }
        }
    }
}

#[test]
fn every_module_gives_a_sound_profile() {
    check_all(Series::V6_12, 16);
}

#[test]
#[ignore = "follows the indirect calls of two whole kernels"]
fn every_module_gives_a_sound_profile_with_indirect_edges() {
    Series::ALL.into_iter().for_each(|series| check_all(series, 1));
}

/// Checks each module's profile, with indirect edges for one in `step`.
fn check_all(series: Series, step: usize) {
    let folder = stock_kernel(series).uncompressed_modules().or_fail();
    let files = module_files(&folder).or_fail();
    assert!(files.len() > 4000, "only {} modules", files.len());
    files.par_iter().enumerate().for_each(|(index, path)| {
        let mut options = GraphOptions::default();
        options.no_indirect = index % step != 0;
        let fail = |cause: &dyn std::fmt::Display| -> ! { panic!("{}: {cause}", path.display()) };
        let profile = graph(&fs::read(path).or_fail(), &options);
        let profile = profile.unwrap_or_else(|cause| fail(&cause));
        profile.check().unwrap_or_else(|cause| fail(&cause));
        assert_eq!(Some(&profile.module), guest::module_name(path).as_ref());
        let pairs: BTreeSet<_> = profile.calls.iter().map(|call| (&call.from, &call.to)).collect();
        assert_eq!(pairs.len(), profile.calls.len(), "{}: an edge twice", path.display());
    });
}

#[test]
fn damaged_objects_never_cause_a_panic() {
    let object = fs::read(known_object(scratch_folder().path(), &["-g1"])).or_fail();
    let mut options = GraphOptions::default();
    options.size = Size::Lines;
    let accepted = (0..4000).into_par_iter().filter(|&seed| {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), object.clone());
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..object.len())] =
                [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        let outcome =
            std::panic::catch_unwind(|| graph(&bytes, &options).map(|p| p.check().or_fail()));
        outcome.unwrap_or_else(|_| panic!("seed {seed}")).is_ok()
    });
    assert!((1..4000).contains(&accepted.count()), "the damage tests only one path");
}

#[test]
fn the_command_names_an_object_after_its_file() {
    let folder = scratch_folder();
    let (object, output) = (known_object(folder.path(), RETPOLINES), folder.path().join("p.json"));
    let expected = graph_of(&object, &GraphOptions::default());
    run_on_host(Command::new("gzip").arg(&object));
    let result = run(&object.with_extension("o.gz"), &output, &[]);
    let summary = String::from_utf8_lossy(&result.stdout);
    assert!(summary.starts_with("my_shapes: ") && summary.ends_with(" 8 pinned\n"), "{result:?}");
    let written: Profile = serde_json::from_slice(&fs::read(output).or_fail()).or_fail();
    assert_eq!(written.module, "my_shapes");
    assert_eq!((written.functions, written.calls), (expected.functions, expected.calls));
}

#[test]
fn the_command_refuses_bad_input_and_writes_nothing() {
    let folder = scratch_folder();
    let path = |name: &str| folder.path().join(name);
    let module = fs::read(stock_module(Series::V6_12, "romfs")).or_fail();
    let split = elfsplit::split(&module, &Default::default()).or_fail().bytes;
    for (name, bytes, output, flags, cause) in [
        ("text.ko", &b"no module"[..], "p.json", &[][..], "not an ELF file"),
        ("short.ko", &module[..2000], "p.json", &[], "truncated"),
        ("split.ko", &split, "p.json", &[], "already split"),
        ("romfs.ko", &module, "p.json", &["--size", "lines"], "need DWARF"),
        ("romfs.ko", &module, "./romfs.ko", &[], "would replace the input"),
    ] {
        fs::write(path(name), bytes).or_fail();
        let result = run(&path(name), &path(output), flags);
        let message = String::from_utf8_lossy(&result.stderr);
        assert_eq!(result.status.code(), Some(1), "{message}");
        assert!(message.contains(name) && message.contains(cause), "{message}");
        assert!(!path("p.json").exists() && fs::read(path(name)).or_fail() == bytes);
    }
}
