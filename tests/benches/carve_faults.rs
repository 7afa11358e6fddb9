//! How many null pointers in a module end in an oops, stock and carved at points of its frontier.
//!
//! Prints the table in docs/performance.md, and fails if a fault in moved code makes an oops at its
//! access. A module's name on the command line chooses that one.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use guest::Series;
use product_tests::{
    CARVED_MODULES, Cut, Payload, Recordings, carve, cuts, elfsplit_binary, first_report,
    is_chosen, run_on_host, scratch_folder, stock_kernel, stock_module, workload_guest,
};
use rayon::prelude::*;

/// The nearer of the two to the paper's.
const SERIES: Series = Series::V6_1;
const FAULTS: usize = 50;
const POINTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Effect {
    /// The workload has not come to the fault.
    None,
    /// A call has failed, and the kernel has gone on.
    Failure,
    /// The kernel has had an oops after such a failure.
    LaterOops,
    Oops,
}

/// Boots, and runs the workload on the module in a folder.
fn effect_of(module: &str, payload: &Payload, folder: &Path) -> Effect {
    let kernel = stock_kernel(SERIES);
    let guest = (workload_guest(&kernel, payload, &[module]).copy(folder, "/trial"))
        .cpus(1)
        .kernel_args("oops=panic")
        .allow_log("WARNING")
        .timeout(Duration::from_secs(300));
    let script = format!("module={module}\n{}", include_str!("../scripts/carve_faults.sh"));
    let log = match guest.run_script(&script) {
        Ok(outcome) => outcome.log,
        Err(guest::Error::Guest { outcome, .. }) => outcome.log,
        Err(other) => panic!("{other}"),
    };
    let oops = ["BUG: ", "general protection fault", "kernel BUG at", "Oops: "];
    match (log.find("channel failure"), oops.iter().filter_map(|it| log.find(it)).min()) {
        (Some(failure), Some(oops)) if failure < oops => Effect::LaterOops,
        (_, Some(_)) => Effect::Oops,
        (Some(_), None) => Effect::Failure,
        (None, None) if log.contains("the work is done") => Effect::None,
        (None, None) => panic!("the work has failed, and nothing says why:\n{log}"),
    }
}

/// For the stock module and then each cut: the effect of a fault, and whether its function has moved.
/// There are none if the workload does not come to it in the stock module.
fn effects(module: &str, profile: &Path, cuts: &[Cut], fault: usize) -> Vec<(Effect, bool)> {
    let (stock, payload) = (scratch_folder(), Payload::generate());
    let [mutant, report] = ["ko", "json"].map(|it| stock.path().join(format!("{module}.{it}")));
    let mut inject = Command::new(elfsplit_binary());
    inject.arg("inject").arg(stock_module(SERIES, module)).arg("--profile").arg(profile);
    inject.args(["--seed", "1", "--fault", &fault.to_string()]);
    run_on_host(inject.arg("-o").arg(&mutant).arg("--report").arg(&report));
    let report = first_report(&report);
    let text = |key| report["injected"][key].as_str().expect("a name");

    let unsplit = effect_of(module, &payload, stock.path());
    let carved = cuts.iter().map(|cut| {
        let folder = scratch_folder();
        carve(&stock_kernel(SERIES), &mutant, &cut.path, folder.path());
        (effect_of(module, &payload, folder.path()), cut.moves(text("function")))
    });
    let all = [(unsplit, false)].into_iter().chain(carved);
    let all: Vec<_> = all.take(if unsplit == Effect::None { 0 } else { 1 + POINTS }).collect();
    eprintln!("{module} {fault}, {}: {all:?}", text("place"));
    all
}

/// Prints the rows of a module. Returns whether no moved fault has made an oops at once.
fn study(module: &str) -> bool {
    let recordings = Recordings::of(SERIES, &[module], &[]);
    let profile = recordings.path(module);
    let mut cuts = cuts(&profile, POINTS);
    cuts.reverse();
    let faults = (0..FAULTS).into_par_iter().with_max_len(1);
    let effects: Vec<_> = faults.map(|fault| effects(module, &profile, &cuts, fault)).collect();

    let whole: u32 = recordings.profile(module).functions.iter().map(|it| it.size).sum();
    let sizes = cuts.iter().map(|cut| cut.number("kernel_size") / f64::from(whole));
    for (point, size) in [1.0].into_iter().chain(sizes).enumerate() {
        let own = || effects.iter().filter_map(|it| it.get(point));
        let counts = [Effect::Failure, Effect::LaterOops, Effect::Oops];
        let [failures, later, at_once] =
            counts.map(|effect| own().filter(|it| it.0 == effect).count());
        let reached = failures + later + at_once;
        let share = 100.0 * (later + at_once) as f64 / reached as f64;
        println!(
            "| {module} | {:.1}% | {reached} | {failures} | {later} | {at_once} | {share:.0}% |",
            100.0 * size
        );
    }
    let all = effects.concat();
    assert!(all.iter().any(|it| it.1), "{module}: no fault in moved code was reached");
    !all.contains(&(Effect::Oops, true))
}

fn main() -> ExitCode {
    println!(
        "| module | kernel side | faults reached | a call fails | an oops after that | an oops at once | oopses |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let contained: Vec<_> = CARVED_MODULES.into_iter().filter(is_chosen).map(study).collect();
    if contained.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
