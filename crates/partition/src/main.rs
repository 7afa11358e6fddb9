//! The `partition` command.

mod files;
mod patience;
mod tables;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use partition::{Budget, Lambda, Nanoseconds, Partition, Problem, printable};
use profile::import::{self, Import};
use profile::{Profile, Side};

/// Finds the best division of a kernel module between kernel and user space, from its profile.
#[derive(Parser)]
#[command(
    name = "partition",
    version,
    after_help = "Exit status: 0 done; 1 an input was refused; 2 wrong usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// The best partition for one balance, or within a budget
    Solve(Solve),
    /// Every partition that is best for some balance
    Frontier {
        #[command(flatten)]
        common: Common,
        /// Also write a page to explore them in
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// A profile from the kernel's own tracers
    Import {
        #[command(flatten)]
        trace: Trace,
        /// A profile that gives the module's functions; its counts are replaced
        #[arg(long, value_name = "PROFILE")]
        graph: PathBuf,
        /// Where to write the profile
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
    #[command(flatten)]
    Manual(manual::Request),
}

#[derive(clap::Args)]
struct Solve {
    #[command(flatten)]
    goal: Goal,
    /// How to solve it [default: mincut, but ilp for a budget]
    #[arg(long)]
    solver: Option<Solver>,
    /// Give up on a budget after about this long
    #[arg(long, value_name = "SECONDS", conflicts_with = "lambda", allow_negative_numbers = true, value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// Also write the problem as a 0-1 program, in the CPLEX LP format
    #[arg(long, value_name = "FILE")]
    lp: Option<PathBuf>,
    /// Also draw the partition of a small module, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Goal {
    /// From 0, the smallest kernel, to 1, the least cost
    #[arg(long, value_name = "L", allow_negative_numbers = true)]
    lambda: Option<Lambda>,
    /// The least cut cost with a kernel side of at most this size
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_kernel_size: Option<u64>,
    /// The smallest kernel side with a cut cost of at most this
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_cost_ns: Option<Nanoseconds>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Solver {
    /// A minimum cut
    Mincut,
    /// The 0-1 program, by HiGHS
    Ilp,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Trace {
    /// The text of ftrace's function tracer
    #[arg(long, value_name = "FILE")]
    ftrace: Option<PathBuf>,
    /// Folded stacks, as for a flame graph
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Common {
    /// Profiles of one module, which add up
    #[arg(value_name = "PROFILE", required = true)]
    profiles: Vec<PathBuf>,
    /// Put a function on one side, in place of the profile's pin
    #[arg(long = "pin", value_name = "NAME=kernel|user", value_parser = parse_pin)]
    pins: Vec<(String, Side)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_pin(text: &str) -> Result<(String, Side), &'static str> {
    match text.rsplit_once('=') {
        Some((name, side)) if side.eq_ignore_ascii_case("kernel") => {
            Ok((name.into(), Side::Kernel))
        }
        Some((name, side)) if side.eq_ignore_ascii_case("user") => Ok((name.into(), Side::User)),
        _ => Err("expected NAME=kernel or NAME=user"),
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds above 0")
}

impl Common {
    fn load(&self) -> Result<Profile> {
        let mut profile = files::read(&self.profiles[0], Profile::from_bytes)?;
        for path in &self.profiles[1..] {
            profile = files::read(path, |bytes| profile.merge(Profile::from_bytes(bytes)?))?;
        }
        for (name, side) in &self.pins {
            ensure!(
                !self.pins.iter().any(|other| other.0 == *name && other.1 != *side),
                "--pin puts {name:?} on both sides"
            );
            let function = profile.functions.iter_mut().find(|function| function.name == *name);
            let function = function.with_context(|| format!("--pin: unknown function {name:?}"))?;
            if function.pin.replace(*side) != Some(*side)
                && let Some(reason) = profile.pin_reasons.remove(name)
            {
                let notice =
                    format!("--pin overrides the pin of {name}, whose reason was: {reason}");
                eprintln!("partition: {}", printable(&notice));
            }
        }
        Ok(profile)
    }
}

/// The problem, or an error that also says why the profile has a pin that is in conflict.
fn problem(profile: &Profile) -> Result<Problem<'_>> {
    Problem::new(profile).map_err(|error| {
        let pinned = match &error {
            partition::Error::ConflictingPins { chain } => chain.last(),
            _ => None,
        };
        match pinned.and_then(|name| profile.pin_reasons.get(name)) {
            Some(reason) => anyhow!("{error}; the pin's reason: {reason}"),
            None => error.into(),
        }
    })
}

/// A hard budget can take hours, so a long wait is explained, and a time limit ends it.
fn solve_within<'a>(
    problem: &Problem<'a>,
    budget: Budget,
    time_limit: Option<Duration>,
) -> Result<Partition<'a>> {
    const PATIENCE: Duration = Duration::from_secs(10);
    const ADVICE: &str = "`partition frontier` quickly gives the points on either side of it";
    let notify = || {
        if time_limit.is_none() {
            eprintln!(
                "partition: still solving; this budget is hard, and may take very long. --time-limit ends the wait, and {ADVICE}"
            );
        }
    };
    let deadline = time_limit.and_then(|limit| Instant::now().checked_add(limit));
    let solve = || problem.solve_within_until(budget, deadline);
    patience::notify_after(PATIENCE, notify, solve).map_err(|error| match error {
        partition::Error::OutOfTime => anyhow!("{error}; {ADVICE}"),
        _ => error.into(),
    })
}

fn solve(Solve { goal, solver, time_limit, lp, dot, common }: Solve) -> Result<String> {
    let budget =
        goal.max_kernel_size.map(Budget::KernelSize).or(goal.max_cost_ns.map(Budget::CutCost));
    if budget.is_some() && solver == Some(Solver::Mincut) {
        let message = "a minimum cut cannot keep a budget; leave out --solver, or use ilp";
        Cli::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    let profile = common.load()?;
    let problem = problem(&profile)?;
    if dot.is_some() {
        problem.check_drawable().context("--dot")?;
    }
    let lambda = || goal.lambda.expect("clap requires a balance or a budget");
    if let Some(path) = lp {
        files::write(&path, &common.profiles, |file| match budget {
            Some(budget) => problem.write_lp_within(budget, file),
            None => problem.write_lp(lambda(), file),
        })?;
    }
    let partition = match (budget, solver) {
        (Some(budget), _) => solve_within(&problem, budget, time_limit)?,
        (None, Some(Solver::Ilp)) => problem.solve_ilp(lambda())?,
        (None, _) => problem.solve(lambda()),
    };
    if let Some(path) = dot {
        let text = problem.dot(&partition)?;
        files::write(&path, &common.profiles, |file| file.write_all(text.as_bytes()))?;
    }
    Ok(if common.json {
        serde_json::to_string_pretty(&partition)?
    } else {
        tables::partition(&partition, &problem, budget)
    })
}

fn frontier(common: &Common, html: Option<&Path>) -> Result<String> {
    #[derive(serde::Serialize)]
    struct Frontier<T> {
        points: T,
    }
    let profile = common.load()?;
    let problem = problem(&profile)?;
    let points = problem.frontier();
    if let Some(path) = html {
        files::write(path, &common.profiles, |file| {
            file.write_all(problem.page(&points).as_bytes())
        })?;
    }
    Ok(if common.json {
        serde_json::to_string_pretty(&Frontier { points })?
    } else {
        tables::frontier(&points, problem.total_size())
    })
}

fn import(trace: Trace, graph_path: PathBuf, output: &Path) -> Result<String> {
    let graph = files::read(&graph_path, Profile::from_bytes)?;
    let importer = if trace.ftrace.is_some() { import::ftrace } else { import::folded };
    let path = trace.ftrace.or(trace.folded).context("no trace")?;
    let Import { profile, gaps, .. } = files::read(&path, |bytes| importer(&graph, bytes))?;
    if gaps > 0 {
        eprintln!(
            "partition: {}: the tracer lost events, so counts are too low; give it a larger buffer_size_kb",
            path.display()
        );
    }
    let text = serde_json::to_string_pretty(&profile)?;
    files::write(output, &[path, graph_path], |file| writeln!(file, "{text}"))?;
    let used = profile.calls.iter().filter(|call| call.count > 0).count();
    Ok(format!("the trace used {used} of {} edges", profile.calls.len()))
}

fn run(command: Command) -> Result<()> {
    let text = match command {
        Command::Solve(arguments) => solve(arguments),
        Command::Frontier { common, html } => frontier(&common, html.as_deref()),
        Command::Import { trace, graph, output } => import(trace, graph, &output),
        Command::Manual(request) => return Ok(request.answer(Cli::command(), &mut io::stdout())?),
    }?;
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else {
        return ExitCode::SUCCESS;
    };
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        eprintln!("partition: {}", printable(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}
