//! The whole frontier of amdgpu's call graph, beside HiGHS on one balance, and on ten times that graph.
//!
//! Times are CPU times, which depend less on what else the machine does.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use good_lp::{Expression, ProblemVariables, Solution, SolverModel, highs, variable};
use guest::{Cache, Kernel, KernelSpec, Series};
use partition::{Lambda, Problem};
use profile::{Call, Function, KERNEL, Profile, Side};

const ROUNDS: usize = 7;
const COPIES: usize = 10;
const LAMBDA: f64 = 0.5;
const PATIENCE: &str = "60s";

const MAX_SHARE_OF_HIGHS: f64 = 0.1;
const MAX_GROWTH: f64 = 20.0;
const MAX_MEGABYTES: u64 = 1000;

/// Without the edges that indirect calls might take, since [`with_counts`] takes every edge.
fn amdgpu() -> Result<Profile> {
    let cache = Cache::open()?.on_notice(|notice| eprintln!("{notice}"));
    let kernel = Kernel::open(&cache, &KernelSpec::Stock(Series::ALL[1]))?;
    let file = guest::module_files(&kernel.uncompressed_modules()?)?
        .into_iter()
        .find(|file| guest::module_name(file).is_some_and(|name| name == "amdgpu"));
    let mut options = elfsplit::graph::GraphOptions::default();
    options.no_indirect = true;
    Ok(elfsplit::graph::graph(&fs::read(file.context("no amdgpu")?)?, &options)?)
}

/// Copies of a graph that make one. Each call has a twin in every copy, but one in ten ends in the
/// next copy, so that no copy can be solved by itself.
fn interwoven(graph: &Profile, random: &mut fastrand::Rng) -> Profile {
    let name = |name: &str, copy| match name {
        KERNEL => KERNEL.into(),
        _ => format!("{name}.{}", copy % COPIES),
    };
    let (mut functions, mut calls) = (Vec::new(), Vec::new());
    for copy in 0..COPIES {
        let twin = |it: &Function| Function { name: name(&it.name, copy), ..it.clone() };
        functions.extend(graph.functions.iter().map(twin));
        calls.extend(graph.calls.iter().map(|call| {
            let to = name(&call.to, copy + usize::from(random.usize(..10) == 0));
            Call { from: name(&call.from, copy), to, ..*call }
        }));
    }
    Profile::new(graph.module.clone(), functions, calls)
}

/// Every edge is used, from once to a million times, and each order of magnitude is as likely.
fn with_counts(mut graph: Profile, random: &mut fastrand::Rng) -> Profile {
    for call in &mut graph.calls {
        call.count = 1e6f64.powf(random.f64()) as u64;
        call.bytes = call.count * random.u64(..512);
    }
    graph
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = ProcessTime::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// The time from a profile in memory to all its points, and their number.
fn frontier(profile: &Profile) -> Result<(f64, usize)> {
    let (seconds, points) = timed(|| Problem::new(profile).map(|it| it.frontier().len()));
    Ok((seconds, points?))
}

/// The paper's program, solved once. `--solver ilp` would be too easy to beat: it solves several to
/// be exact. Returns the time in HiGHS and the objective.
fn plain_ilp(profile: &Profile) -> Result<(f64, f64)> {
    // Lifts the weights above HiGHS's tolerances.
    const SCALE: f64 = 1e9;
    let prices = profile.cost.unwrap_or_default();
    let cost =
        |call: &Call| call.count as f64 * prices.call_ns + call.bytes as f64 * prices.byte_ns;
    let per_cost = SCALE * LAMBDA / profile.calls.iter().map(cost).sum::<f64>();
    let per_size = SCALE * (1.0 - LAMBDA) / Problem::new(profile)?.total_size() as f64;

    let (mut variables, mut objective) = (ProblemVariables::new(), Expression::default());
    let mut stays = HashMap::from([(KERNEL, variables.add(variable().binary().min(1)))]);
    for function in &profile.functions {
        let least = u8::from(function.pin == Some(Side::Kernel));
        let in_kernel = variables.add(variable().binary().min(least));
        objective += per_size * f64::from(function.size) * in_kernel;
        stays.insert(&function.name, in_kernel);
    }
    let mut constraints = Vec::new();
    for call in &profile.calls {
        let (is_cut, a, b) =
            (variables.add(variable().binary()), stays[&*call.from], stays[&*call.to]);
        objective += per_cost * cost(call) * is_cut;
        constraints.extend([(a - b).leq(is_cut), (b - a).leq(is_cut)]);
    }
    let model = variables.minimise(&objective).using(highs).set_option("mip_rel_gap", 0.0);
    let model = model.set_option("threads", 1).with_all(constraints);
    let (seconds, solution) = timed(|| model.solve());
    Ok((seconds, solution?.eval(&objective) / SCALE))
}

/// The CPU time and peak memory in MB of the whole command, or `None` if it outlasts `PATIENCE`.
fn run(profile: &Profile, arguments: &str) -> Result<Option<(f64, u64)>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, serde_json::to_vec_pretty(profile)?)?;
    let mut command = Command::new("time");
    command.args(["-f", "%U %M", "timeout", PATIENCE, env!("CARGO_BIN_EXE_partition")]);
    let output = command.args(arguments.split(' ')).arg(file.path()).output();
    let output = output.context("time; run `make setup`")?;
    if output.status.code() == Some(124) {
        return Ok(None);
    }
    let report = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{report}");
    let figures = report.lines().last().and_then(|line| line.split_once(' '));
    let (seconds, kibibytes) = figures.context("no report from time")?;
    Ok(Some((seconds.parse()?, kibibytes.parse::<u64>()? * 1024 / 1_000_000)))
}

/// These have no limit: how hard a budget is depends on where it falls.
fn budgets(profile: &Profile, total_size: u64) -> Result<()> {
    for percent in [10, 25, 50, 75, 90] {
        match run(profile, &format!("solve --max-kernel-size {}", total_size * percent / 100))? {
            Some((seconds, _)) => println!("a budget of {percent}% of the size: {seconds:.1} s"),
            None => println!("a budget of {percent}% of the size: over {PATIENCE} of wall time"),
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let (graph, mut random) = (amdgpu()?, fastrand::Rng::with_seed(1));
    let profiles =
        [graph.clone(), interwoven(&graph, &mut random)].map(|it| with_counts(it, &mut random));

    let mut best = [(f64::MAX, 0); 2];
    for _ in 0..ROUNDS {
        for (profile, best) in profiles.iter().zip(&mut best) {
            let (seconds, points) = frontier(profile)?;
            *best = (seconds.min(best.0), points);
        }
    }
    for (profile, (seconds, points)) in profiles.iter().zip(best) {
        let (functions, edges) = (profile.functions.len(), profile.calls.len());
        let (_, memory) =
            run(profile, "frontier --json")?.context("the frontier takes too long")?;
        println!(
            "{functions} functions, {edges} edges: {points} points in {seconds:.3} s; {memory} MB"
        );
        ensure!(memory < MAX_MEGABYTES, "the limit is {MAX_MEGABYTES} MB");
    }

    let (problem, lambda) = (Problem::new(&profiles[0])?, Lambda::new(LAMBDA)?);
    let cut = problem.solve(lambda);
    let (highs_seconds, objective) = plain_ilp(&profiles[0])?;
    ensure!(
        (objective - cut.objective).abs() < 1e-6,
        "HiGHS has {objective}, not {}",
        cut.objective
    );
    let (exact_seconds, exact) = timed(|| problem.solve_ilp(lambda));
    ensure!(exact? == cut, "the ILP and the cut disagree");
    println!("lambda {LAMBDA}: HiGHS once {highs_seconds:.2} s; --solver ilp {exact_seconds:.2} s");

    budgets(&profiles[0], problem.total_size())?;

    let (share, growth) = (best[0].0 / highs_seconds, best[1].0 / best[0].0);
    println!("the frontier takes {share:.4} of HiGHS's time; the limit is {MAX_SHARE_OF_HIGHS}");
    println!("{COPIES} times the graph takes {growth:.1} times as long; the limit is {MAX_GROWTH}");
    ensure!(share <= MAX_SHARE_OF_HIGHS && growth <= MAX_GROWTH, "above a limit");
    Ok(())
}
