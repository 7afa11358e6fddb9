//! What writer sets cost, in instructions of an emulated guest, and how many calls they cover.
//!
//! Prints the tables in docs/performance.md. The kernel beside which they are measured is linked
//! from the same `vmlinux.o`, and split without the checks.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use guest::{Guest, Kernel, SplitKernelBuild};
use product_tests::{
    OrFail, assert_no_violation, best_busy_round, c_program, cache, elfsplit_binary, first_report,
    isolate, logged_costs, metered, module_of, scratch_folder, succeeded, test_module,
    writer_sets_kernel,
};

const ANNOTATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/listener/listener.ann");
/// In the order in which the script runs them.
const WORKLOADS: [&str; 4] = ["syscalls", "pipes", "TCP over e1000", "UDP over e1000"];

struct Figures {
    /// For a round of each workload.
    workloads: Vec<f64>,
    /// For one call through each kind of word.
    calls: Vec<(String, f64)>,
}

fn measure(kernel: &Kernel) -> Figures {
    let stock = [test_module(kernel, "listener"), module_of(kernel, "e1000")];
    let isolated = isolate(kernel, &stock, &["--annotations", ANNOTATIONS].map(Path::new));
    let folder = scratch_folder();
    let guest = metered(Guest::new(kernel))
        .kernel_args("norandmaps")
        .load_file(isolated.path().join("listener.ko"))
        .load_file(isolated.path().join("e1000.ko"))
        .nic_pair("e1000")
        .program(c_program("workload", folder.path()));
    let script = concat!(
        include_str!("../scripts/two_ends.sh"),
        include_str!("../scripts/writer_sets_cost.sh")
    );
    let outcome = succeeded(guest.timeout(Duration::from_secs(1800)).run_script(script));
    assert_no_violation(&outcome, &["e1000", "listener"]);

    Figures {
        workloads: outcome.stdout.lines().map(best_busy_round).collect(),
        calls: logged_costs(&outcome),
    }
}

/// Links the kernel in a folder with a command that leaves the checks out, and then as it was.
fn measure_unchecked(root: &Path) -> Figures {
    let folder = scratch_folder();
    let rewriter = folder.path().join("elfsplit");
    let script = format!(
        "#!/bin/sh\nfor word; do shift; [ \"$word\" = --writer-sets ] || set -- \"$@\" \"$word\"; done\n\
         exec '{}' \"$@\"\n",
        elfsplit_binary().display()
    );
    fs::write(&rewriter, script).or_fail();
    fs::set_permissions(&rewriter, fs::Permissions::from_mode(0o755)).or_fail();
    let link = |rewriter: &Path| {
        // Make does not notice another command.
        fs::remove_file(root.join("vmlinux")).or_fail();
        SplitKernelBuild::new(&cache(), rewriter).writer_sets(true).folder(root).run().or_fail()
    };
    let figures = std::panic::catch_unwind(|| measure(&link(&rewriter)));
    // Whatever has happened, the folder must not keep a kernel that only seems to check.
    link(elfsplit_binary());
    figures.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn print_coverage(root: &Path) {
    let report = first_report(&root.join("vmlinux.split.json"));
    let sets = &report["writer_sets"];
    let number = |key| sets[key].as_u64().expect("a count");
    let mut kinds = BTreeMap::new();
    for call in sets["untraced"].as_array().expect("a list") {
        *kinds
            .entry(format!("not traced: {}", call["kind"].as_str().unwrap_or("")))
            .or_insert(0) += 1;
    }
    println!("| indirect calls | {} | share |\n|---|--:|--:|", number("calls"));
    let traced = ["checked", "constant"].map(|key| (key.to_owned(), number(key)));
    for (kind, count) in traced.into_iter().chain(kinds) {
        println!("| {kind} | {count} | {:.1}% |", 100.0 * count as f64 / number("calls") as f64);
    }
    println!(
        "\n{} loads are checked, {} stores noted\n",
        number("checked_loads"),
        number("noted_stores")
    );
}

fn main() {
    let kernel = writer_sets_kernel();
    print_coverage(kernel.root());
    let checked = measure(kernel);
    let unchecked = measure_unchecked(kernel.root());

    println!("| a call through a word | added instructions (emulated) |\n|---|--:|");
    for ((kind, with), (_, without)) in checked.calls.iter().zip(&unchecked.calls) {
        println!("| {kind} | {:.0} |", with - without);
    }
    println!("\n| workload | without the checks (emulated) | with them |\n|---|--:|--:|");
    for (name, (with, without)) in
        WORKLOADS.iter().zip(checked.workloads.iter().zip(&unchecked.workloads))
    {
        println!("| {name} | {:.2} M | {:+.1}% |", without / 1e6, 100.0 * (with / without - 1.0));
    }
}
