//! How many null pointers in a module end in an oops, stock and carved at points of its frontier.
//!
//! Prints the table in docs/performance.md, and fails if a fault in moved code makes an oops at its access.
//! Each fault runs at each point. A module's name on the command line chooses that one.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{fs, iter};

use guest::{Kernel, Series};
use product_tests::{
    CARVED_MODULES, Cut, OrFail, Recordings, carve, cuts, elfsplit_binary, run_on_host,
    scratch_folder, stock_kernel, stock_module,
};
use rayon::prelude::*;
use serde_json::Value;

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

/// A module with one fault, stock or carved.
struct Trial {
    point: usize,
    fault: usize,
    is_moved: bool,
    place: String,
}

impl Trial {
    fn folder(&self) -> String {
        format!("{}-{}", self.point, self.fault)
    }
}

/// Point 0 is the stock module.
fn prepare(
    kernel: &Kernel,
    module: &str,
    profile: &Path,
    cuts: &[Cut],
    folder: &Path,
) -> Vec<Trial> {
    let mut trials = Vec::new();
    for fault in 0..FAULTS {
        let (mutant, report) =
            (folder.join(format!("0-{fault}/{module}.ko")), folder.join("report.json"));
        let mut inject = Command::new(elfsplit_binary());
        inject.arg("inject").arg(stock_module(SERIES, module)).args([
            "--seed",
            "1",
            "--fault",
            &fault.to_string(),
        ]);
        run_on_host(
            inject
                .arg("--profile")
                .arg(profile)
                .arg("-o")
                .arg(&mutant)
                .arg("--report")
                .arg(&report),
        );
        let report: Value = serde_json::from_slice(&fs::read(report).or_fail()).or_fail();
        let text = |key| report["inputs"][0]["injected"][key].as_str().expect("a name");
        for (point, cut) in iter::once(None).chain(cuts.iter().map(Some)).enumerate() {
            let is_moved = cut.is_some_and(|cut| cut.moves(text("function")));
            let trial = Trial { point, fault, is_moved, place: text("place").into() };
            cut.map(|cut| carve(kernel, &mutant, &cut.path, &folder.join(trial.folder())));
            trials.push(trial);
        }
    }
    trials
}

/// Runs trials in one guest, up to the first that has an effect: after that the guest is not as it was.
fn run(
    kernel: &Kernel,
    recordings: &Recordings,
    module: &str,
    folder: &Path,
    trials: &[Trial],
) -> Vec<Effect> {
    const MOST: usize = 6;
    let trials = &trials[..trials.len().min(MOST)];
    let folders: Vec<_> = trials.iter().map(Trial::folder).collect();
    let guest = recordings
        .guest(kernel, &[module])
        .cpus(1)
        .kernel_args("oops=panic")
        .timeout(Duration::from_secs(300));
    let guest = folders
        .iter()
        .fold(guest, |guest, name| guest.copy(folder.join(name), format!("/trials/{name}")));
    let script = format!(
        "{}\ntrials {module} {}",
        include_str!("../scripts/carve_faults.sh"),
        folders.join(" ")
    );
    let log = match guest.allow_log("WARNING").run_script(&script) {
        Ok(outcome) => outcome.log,
        Err(guest::Error::Guest { outcome, .. }) => outcome.log,
        Err(other) => panic!("{other}"),
    };
    let effect = |part: &str| {
        let oops = ["BUG: ", "general protection fault", "kernel BUG at"]
            .iter()
            .filter_map(|it| part.find(it))
            .min();
        match (part.find("channel failure"), oops) {
            (Some(failure), Some(oops)) if failure < oops => Effect::LaterOops,
            (_, Some(_)) => Effect::Oops,
            (Some(_), None) => Effect::Failure,
            (None, None) if part.contains("the work is done") => Effect::None,
            (None, None) => panic!("the work has failed, and nothing says why:\n{part}"),
        }
    };
    let effects: Vec<_> = log.split("the next trial").skip(1).map(effect).collect();
    assert!(!effects.is_empty(), "no trial has begun:\n{log}");
    effects
}

/// The rows of a module, and whether no moved fault has made an oops at once.
fn study(module: &str) -> (Vec<String>, bool) {
    let (kernel, folder) = (stock_kernel(SERIES), scratch_folder());
    let recordings = Recordings::of(SERIES, &[module], &[]);
    let mut cuts = cuts(&recordings.path(module), POINTS);
    cuts.reverse();
    let trials = prepare(&kernel, module, &recordings.path(module), &cuts, folder.path());
    let mut effects = Vec::new();
    while effects.len() < trials.len() {
        effects.extend(run(&kernel, &recordings, module, folder.path(), &trials[effects.len()..]));
        let (trial, effect) = (&trials[effects.len() - 1], effects[effects.len() - 1]);
        eprintln!(
            "{module} {}, {}, moved: {}: {effect:?}",
            trial.folder(),
            trial.place,
            trial.is_moved
        );
    }

    let whole: u32 = recordings.profile(module).functions.iter().map(|it| it.size).sum();
    let sizes =
        iter::once(1.0).chain(cuts.iter().map(|cut| cut.number("kernel_size") / f64::from(whole)));
    let row = |(point, size): (usize, f64)| {
        let own = || trials.iter().zip(&effects).filter(|(trial, _)| trial.point == point);
        let count = |effect| own().filter(|it| *it.1 == effect).count();
        let (reached, oopses) =
            (FAULTS - count(Effect::None), count(Effect::Oops) + count(Effect::LaterOops));
        format!(
            "| {module} | {:.1}% | {reached} | {} | {} | {} | {:.0}% |",
            100.0 * size,
            count(Effect::Failure),
            count(Effect::LaterOops),
            count(Effect::Oops),
            100.0 * oopses as f64 / reached as f64,
        )
    };
    let is_contained =
        trials.iter().zip(&effects).all(|(trial, &it)| !trial.is_moved || it != Effect::Oops);
    (sizes.enumerate().map(row).collect(), is_contained)
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let chosen = CARVED_MODULES
        .into_par_iter()
        .filter(|it| words.is_empty() || words.contains(&it.to_string()));
    let studies: Vec<_> = chosen.map(study).collect();
    println!(
        "| module | kernel side | faults reached | a call fails | an oops after that | an oops at once | oopses |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    studies.iter().flat_map(|it| &it.0).for_each(|row| println!("{row}"));
    if studies.iter().all(|it| it.1) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
