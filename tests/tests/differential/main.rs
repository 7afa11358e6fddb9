//! Random C programs, from both compilers at each level, give the same results after each rewrite.
//!
//! They run as a module in a guest, so the checks, wrappers and channels are the real ones.

mod generator;

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use elfsplit::graph::{GraphOptions, graph};
use elfsplit::{CarveOptions, InstrumentOptions, IsolateOptions, KernelTypes};
use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, Rewrite, all_that_can_move, kernel_types, mips_kernel, run_on_host, scratch_folder,
    stock_kernel, succeeded,
};
use rayon::prelude::*;

/// How many programs share a module and a guest.
const BATCH: u64 = 50;

const FLAGS: &str =
    "-c -w -ffreestanding -fno-pic -fno-stack-protector -fno-asynchronous-unwind-tables";
const X86_FLAGS: &str =
    "-mcmodel=kernel -mno-red-zone -mgeneral-regs-only -fcf-protection=branch -pg -mfentry";
const MIPS_FLAGS: &str = "-march=mips32 -mno-abicalls -G0 -msoft-float -mlong-calls";

/// Every other module is built without retpolines, which leaves its jump tables in.
fn compiler(kernel: &Kernel, name: &str, has_retpolines: bool) -> String {
    let own = match (kernel.architecture().is_mips(), name, has_retpolines) {
        (true, "gcc", _) => return format!("mipsel-linux-gnu-gcc {MIPS_FLAGS}"),
        (true, ..) => return format!("clang --target=mipsel-linux-gnu {MIPS_FLAGS}"),
        (false, "gcc", true) => {
            "-mindirect-branch=thunk-extern -mindirect-branch-register -mfunction-return=thunk-extern"
        }
        (false, _, true) => "-mretpoline-external-thunk",
        (false, _, false) => "",
    };
    format!("{name} {X86_FLAGS} {own}")
}

fn build(kernel: &Kernel, seeds: Range<u64>, has_retpolines: bool, folder: &Path) -> Vec<u8> {
    let count = seeds.end - seeds.start;
    let kbuild = format!("PROGRAMS := {count}\n{}", include_str!("Kbuild"));
    let files = [
        ("programs.inc", generator::source(seeds)),
        ("driver.c", include_str!("driver.c").into()),
        ("Kbuild", kbuild),
    ];
    files.into_iter().for_each(|(name, text)| fs::write(folder.join(name), text).or_fail());
    let builds = ["gcc", "clang"].map(|name| ["0", "2", "s"].map(|level| (name, level))).concat();
    builds.into_par_iter().for_each(|(name, level)| {
        let line = format!(
            "{} {FLAGS} -O{level} -DRUN=run_{name}_{level} -x c programs.inc -o {name}_{level}.built",
            compiler(kernel, name, has_retpolines)
        );
        run_on_host(Command::new("sh").args(["-c", &line]).current_dir(folder));
    });
    fs::read(kernel.build_modules(folder).or_fail().join("programs.ko")).or_fail()
}

/// The module and the program, with every function moved that can move.
fn carve(stock: &[u8], types: KernelTypes) -> elfsplit::Carved {
    let mut options = GraphOptions::default();
    options.no_indirect = true;
    let partition = all_that_can_move(graph(stock, &options).or_fail());
    assert!(partition.user.len() > partition.kernel.len(), "{partition:?}");
    elfsplit::carve(stock, &CarveOptions::new(types, partition)).or_fail()
}

/// Each form that `verify` can check, by the name that the script knows.
fn rewrites(stock: &[u8], types: Option<&KernelTypes>) -> Vec<(&'static str, Vec<u8>)> {
    let apply = |rewrite: Rewrite, bytes| rewrite.apply_to(bytes).or_fail();
    let split = apply(Rewrite::Split, stock);
    let counting = InstrumentOptions::new(types.cloned().unwrap_or_else(KernelTypes::none));
    let mut forms = vec![
        ("relifted", apply(Rewrite::Relift, stock)),
        ("split", split.clone()),
        ("hardened", split.clone()),
        ("placed", apply(Rewrite::Pic, stock)),
        ("instrumented", elfsplit::instrument(stock, &counting).or_fail().bytes),
    ];
    if let Some(types) = types {
        let mut options = IsolateOptions::new(types.clone());
        options.audit = true;
        forms.push(("isolated", elfsplit::isolate(stock, &options).or_fail().bytes));
        forms.push(("moving", apply(Rewrite::MOVING, stock)));
        forms.push(("hardened-moving", apply(Rewrite::MOVING, &split)));
    }
    for (name, bytes) in &forms {
        let original = if *name == "hardened-moving" { &split } else { stock };
        assert_eq!(verify::check(original, bytes).or_fail().findings, [], "{name}");
    }
    forms
}

/// Only x86-64 has `types`, and with them the forms that need them.
fn results_agree(
    kernel: &Kernel,
    types: Option<&KernelTypes>,
    seeds: Range<u64>,
    has_retpolines: bool,
) {
    let folder = scratch_folder();
    let stock = build(kernel, seeds.clone(), has_retpolines, folder.path());
    let mut forms = rewrites(&stock, types);
    let mut guest = Guest::new(kernel).cpus(1).load("elfsplit").timeout(Duration::from_secs(1200));
    if let Some(types) = types {
        let carved = carve(&stock, types.clone());
        guest = guest.file("/programs-user", carved.program);
        forms.push(("carved", carved.module));
    }
    forms.insert(0, ("stock", stock));
    let names: Vec<_> = forms.iter().map(|it| it.0).collect();
    guest =
        forms.into_iter().fold(guest, |it, (name, bytes)| it.file(format!("/{name}.ko"), bytes));
    let script = include_str!("../../scripts/differential.sh");
    let outcome = succeeded(guest.run_script(&format!("FORMS='{}'\n{script}", names.join(" "))));

    let complaint = |line: &&str| line.contains("violation at") || line.contains("channel failure");
    assert_eq!(outcome.log.lines().find(complaint), None, "seeds {seeds:?}");
    let lines: Vec<_> = outcome.stdout.lines().filter_map(|it| it.rsplit_once(' ')).collect();
    assert_eq!(lines.len(), 6 * names.len(), "{}", outcome.stdout);
    for ((_, expected), (what, actual)) in lines[..6].iter().cycle().zip(&lines) {
        let pairs = expected.split(',').zip(actual.split(','));
        let wrong = seeds.clone().zip(pairs).find(|(_, (a, b))| a != b);
        assert_eq!(wrong, None, "{what}: the seed, and its result before and after");
        assert!(actual.split(',').all(|it| it != "0"), "{what}: a program has not run: {actual}");
    }
}

fn a_thousand_agree(kernel: &Kernel, types: Option<&KernelTypes>) {
    (0..1000 / BATCH).par_bridge().for_each(|batch| {
        results_agree(kernel, types, batch * BATCH..(batch + 1) * BATCH, batch % 2 == 0);
    });
}

#[test]
fn a_few_agree_on_x86_64() {
    results_agree(&stock_kernel(Series::V6_12), Some(&kernel_types(Series::V6_12)), 0..10, false);
}

#[test]
fn a_few_agree_on_mips() {
    results_agree(&mips_kernel(), None, 0..10, false);
}

#[test]
#[ignore = "takes many minutes; make test-full runs it"]
fn a_thousand_agree_on_x86_64() {
    a_thousand_agree(&stock_kernel(Series::V6_12), Some(&kernel_types(Series::V6_12)));
}

#[test]
#[ignore = "takes many minutes; make test-full runs it"]
fn a_thousand_agree_on_mips() {
    a_thousand_agree(&mips_kernel(), None);
}
