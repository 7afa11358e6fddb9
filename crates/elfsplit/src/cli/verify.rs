//! `elfsplit verify`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use verify::{Confinement, Counts, Form, Verdict};

use super::{batch, complain, count, files, printable};

/// One fault in a large module can cause thousands of findings.
const FINDINGS_PER_MODULE: usize = 20;
const WRONG_USAGE: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The rewritten file, or a folder of them
    #[arg(value_name = "OUT")]
    rewritten: PathBuf,
    /// The file that it was made from, or the folder
    #[arg(long, value_name = "IN")]
    original: PathBuf,
    /// Threads [default: all cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// List every finding, not just the first 20 of each module
    #[arg(long)]
    all: bool,
}

/// A rewritten file and its original.
struct Pair {
    rewritten: PathBuf,
    original: PathBuf,
}

/// What was checked in the modules of one form.
#[derive(Default)]
struct Totals {
    modules: usize,
    counts: Counts,
    /// Only instrumented modules have these.
    probes: Option<usize>,
    /// Only position-independent modules have these.
    moves: Option<Moves>,
    /// Only isolated modules have these.
    confinement: Option<Confinement>,
}

/// Counts of functions.
#[derive(Default)]
struct Moves {
    moved: usize,
    wrappers: usize,
    encrypting: usize,
}

impl Totals {
    fn add(&mut self, verdict: &Verdict) {
        self.modules += 1;
        self.counts += verdict.counts;
        if let Form::Instrumented { probes, .. } = verdict.form {
            *self.probes.get_or_insert(0) += probes;
        }
        if let Form::Isolated { confinement, .. } = verdict.form {
            *self.confinement.get_or_insert_default() += confinement;
        }
        if let Form::PositionIndependent { moved, wrappers, encrypting, .. } = verdict.form {
            let moves = self.moves.get_or_insert_default();
            moves.moved += moved;
            moves.wrappers += wrappers;
            moves.encrypting += encrypting;
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (pairs, mut problems) = match (is_folder(&args.rewritten)?, is_folder(&args.original)?) {
        (true, true) => pair_folders(&args.rewritten, &args.original),
        (false, false) => {
            (vec![Pair { rewritten: args.rewritten, original: args.original }], vec![])
        }
        _ => {
            complain(&anyhow!("OUT and --original must be two files or two folders"));
            return Ok(ExitCode::from(WRONG_USAGE));
        }
    };
    let verdicts = batch::run(&pairs, args.jobs, |pair| &pair.rewritten, check)?;

    let mut out = io::stdout().lock();
    let limit = if args.all { usize::MAX } else { FINDINGS_PER_MODULE };
    let mut passed: BTreeMap<String, Totals> = BTreeMap::new();
    let mut failed = 0;
    for (pair, verdict) in pairs.iter().zip(verdicts) {
        match verdict {
            Ok(verdict) if verdict.passed() => {
                passed.entry(verdict.form.to_string()).or_default().add(&verdict);
                continue;
            }
            Ok(verdict) => print_findings(&mut out, &pair.rewritten, &verdict, limit)?,
            Err(error) => problems.push(error),
        }
        failed += 1;
    }
    problems.iter().for_each(complain);
    for (form, totals) in &passed {
        writeln!(
            out,
            "{} verified, {form}: {}",
            count(totals.modules, "module"),
            describe(totals)
        )?;
    }
    if failed > 0 {
        writeln!(out, "{} failed", count(failed, "module"))?;
    }
    Ok(if failed == 0 && problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_folder(path: &Path) -> Result<bool> {
    Ok(path.metadata().with_context(|| path.display().to_string())?.is_dir())
}

/// Pairs the modules of two folders by their relative paths, whatever their compression.
fn pair_folders(rewritten: &Path, original: &Path) -> (Vec<Pair>, Vec<anyhow::Error>) {
    let mut problems = Vec::new();
    let mut by_name: BTreeMap<PathBuf, [Vec<PathBuf>; 2]> = BTreeMap::new();
    for (side, folder) in [rewritten, original].into_iter().enumerate() {
        let (modules, unreadable) = files::find_modules(folder);
        problems.extend(unreadable);
        for module in modules {
            by_name.entry(files::plain_name(&module)).or_default()[side].push(folder.join(module));
        }
    }
    let mut pairs = Vec::new();
    for [outputs, inputs] in by_name.into_values() {
        let lone = |path: &Path, what, folder: &Path| {
            anyhow!("{}: no {what} in {}", path.display(), folder.display())
        };
        if outputs.is_empty() {
            problems.extend(inputs.iter().map(|input| lone(input, "rewritten file", rewritten)));
        }
        for output in outputs {
            // A folder may hold both `a.ko` and `a.ko.xz`.
            let alike = inputs.iter().find(|input| input.extension() == output.extension());
            match alike.or(inputs.first()) {
                Some(input) => pairs.push(Pair { rewritten: output, original: input.clone() }),
                None => problems.push(lone(&output, "original", original)),
            }
        }
    }
    (pairs, problems)
}

fn check(pair: &Pair) -> Result<Verdict> {
    let original = files::read_module(&pair.original)?;
    let rewritten = files::read_module(&pair.rewritten)?;
    anyhow::ensure!(
        rewritten != original,
        "{}: not rewritten: it is the original",
        pair.rewritten.display()
    );
    verify::check(&original, &rewritten).with_context(|| pair.rewritten.display().to_string())
}

fn print_findings(
    out: &mut impl Write,
    path: &Path,
    verdict: &Verdict,
    limit: usize,
) -> Result<()> {
    let mut print =
        |text: String| writeln!(out, "{}", printable(&format!("{}: {text}", path.display())));
    for finding in verdict.findings.iter().take(limit) {
        print(finding.to_string())?;
    }
    if verdict.findings.len() > limit {
        print(format!("and {} more; --all lists them", verdict.findings.len() - limit))?;
    }
    Ok(())
}

fn describe(Totals { counts, probes, moves, confinement, .. }: &Totals) -> String {
    let inserted = match (*probes, moves, confinement) {
        (.., Some(it)) => format!(
            "{} left alone; {} checked and {} proven, {} checked, {} on the shadow stack, {}",
            it.left_alone,
            count(it.checked_stores, "store"),
            it.proven_stores,
            count(it.indirect_branches, "indirect call"),
            count(it.shadowed, "function"),
            count(it.stubs, "stub"),
        ),
        (Some(probes), ..) => count(probes, "probe"),
        (_, Some(Moves { moved, wrappers, encrypting }), _) => {
            format!("{moved} moved, {}, {encrypting} encrypting", count(*wrappers, "wrapper"))
        }
        _ => format!(
            "{} hardened, {}, {}",
            counts.hardened,
            count(counts.gates, "gate"),
            count(counts.checks, "check")
        ),
    };
    let mut text = format!("{}, {inserted}", count(counts.functions, "function"));
    if counts.data_in_code > 0 {
        text +=
            &format!("; {} between functions compared as data", count(counts.data_in_code, "byte"));
    }
    text
}
