//! `elfsplit clone`, `rename`, `weaken`, `globalize` and `localize`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ArgGroup;
use elfsplit::steps::{self, Changes, NewNames, Selection, StepError, SymbolKind};
use elfsplit::{Report, Rewritten};

use super::{count, files, printable, rewrite};

const MAX_LIST_SIZE: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Step {
    /// Copy functions under a suffix, with their table entries, and harden nothing
    Clone {
        #[command(flatten)]
        common: Common,
        /// What the name of a copy adds to its function's
        #[arg(long, value_name = "TEXT", default_value = "__hdn", value_parser = parse_name)]
        suffix: String,
    },
    /// Give symbols other names
    #[command(group = ArgGroup::new("names").args(["prefix", "suffix", "map"]).required(true).multiple(true))]
    #[command(group = choice().arg("map"))]
    Rename {
        #[command(flatten)]
        symbols: Symbols,
        /// Put this before each name
        #[arg(long, value_name = "TEXT", value_parser = parse_name)]
        prefix: Option<String>,
        /// Put this after each name
        #[arg(long, value_name = "TEXT", value_parser = parse_name)]
        suffix: Option<String>,
        /// Rename exactly these symbols
        #[arg(long, value_name = "OLD=NEW", value_delimiter = ',', value_parser = parse_pair)]
        #[arg(conflicts_with_all = ["prefix", "suffix", "only", "only_from"])]
        map: Vec<(String, String)>,
    },
    /// Make global symbols weak
    #[command(group = choice())]
    Weaken(Symbols),
    /// Make local symbols global, and make relocations name them
    #[command(group = choice())]
    Globalize(Symbols),
    /// Make global and weak symbols local
    #[command(group = choice())]
    Localize(Symbols),
}

/// Changing every symbol is hardly ever meant, so it takes `--only '*'`.
fn choice() -> ArgGroup {
    ArgGroup::new("choice").args(["only", "only_from", "kind"]).required(true).multiple(true)
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Common {
    #[command(flatten)]
    files: rewrite::Args,
    /// Only the symbols with these names; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// The same, with one name on each line of a file
    #[arg(long, value_name = "FILE")]
    only_from: Option<PathBuf>,
    /// Leave these symbols alone; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skip: Vec<String>,
    /// Print the names of the changed or new symbols, for a later --only-from
    #[arg(long)]
    list: bool,
    /// Has no effect: the same input always gives the same bytes
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Symbols {
    #[command(flatten)]
    common: Common,
    /// Only the symbols of these kinds
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    kind: Vec<Kind>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// Functions, and other places in code
    Code,
    /// Variables and constants
    Data,
    /// What another object defines
    Undefined,
    /// The undefined symbols that are called or jumped to
    Called,
}

fn parse_name(text: &str) -> Result<String, StepError> {
    steps::check_name(text).map(|()| text.to_owned())
}

fn parse_pair(text: &str) -> Result<(String, String)> {
    let (old, new) = text.split_once('=').context("expected OLD=NEW")?;
    Ok((parse_name(old.trim())?, parse_name(new.trim())?))
}

pub fn run(step: Step) -> Result<ExitCode> {
    if let Step::Globalize(symbols) | Step::Localize(symbols) = &step
        && symbols.kind.iter().any(|kind| matches!(kind, Kind::Undefined | Kind::Called))
    {
        let message = "an undefined symbol cannot be local; use --kind code or data\n";
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, message).exit();
    }
    match step {
        Step::Clone { common, suffix } => {
            common.apply("cloned", &[], |bytes, chosen| steps::clone(bytes, chosen, &suffix))
        }
        Step::Rename { mut symbols, prefix, suffix, map } => {
            symbols.common.only.extend(map.iter().map(|(old, _)| old.clone()));
            let names = if map.is_empty() {
                NewNames::around(&prefix.unwrap_or_default(), &suffix.unwrap_or_default())
            } else {
                NewNames::map(one_to_one(map)?)
            };
            symbols.apply("renamed", |bytes, chosen| steps::rename(bytes, chosen, &names))
        }
        Step::Weaken(symbols) => symbols.apply("weakened", steps::weaken),
        Step::Globalize(symbols) => symbols.apply("globalized", steps::globalize),
        Step::Localize(symbols) => symbols.apply("localized", steps::localize),
    }
}

fn one_to_one(pairs: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for (old, new) in pairs {
        let earlier = map.insert(old.clone(), new.clone());
        ensure!(earlier.is_none_or(|earlier| earlier == new), "--map gives {old} two new names");
    }
    Ok(map)
}

trait Action: Fn(&[u8], &Selection) -> Result<Rewritten, StepError> + Sync {}
impl<F: Fn(&[u8], &Selection) -> Result<Rewritten, StepError> + Sync> Action for F {}

impl Symbols {
    fn apply(&self, verb: &str, step: impl Action) -> Result<ExitCode> {
        self.common.apply(verb, &self.kind, step)
    }
}

impl Common {
    fn apply(&self, verb: &str, kinds: &[Kind], step: impl Action) -> Result<ExitCode> {
        let selection = self.selection(kinds)?;
        let unknown = |name: &str| anyhow!("{name:?} names no symbol that can be {verb} here");
        let mut done = rewrite::run(&self.files, |bytes| {
            let rewritten = step(bytes, &selection)?;
            // Among several files, the name may yet be another's.
            match rewritten.report.unmatched.iter().find(|name| selection.asks_for(name)) {
                Some(name) if self.files.has_one_file() => Err(unknown(name)),
                _ => Ok(rewritten),
            }
        })?;
        for name in BTreeSet::from_iter(rewrite::unmatched(&done.reports)) {
            if selection.asks_for(name) {
                done.problems.push(unknown(name));
            } else {
                eprintln!("elfsplit: --skip {name:?} names no symbol");
            }
        }
        if !done.reports.is_empty() {
            self.summarize(verb, &done.reports)?;
        }
        Ok(done.conclude())
    }

    fn selection(&self, kinds: &[Kind]) -> Result<Selection> {
        let mut listed = String::new();
        if let Some(path) = &self.only_from {
            listed = files::read_with(path, MAX_LIST_SIZE, |bytes| {
                ensure!(bytes.len() as u64 <= MAX_LIST_SIZE, "larger than the limit of 64 MiB");
                Ok(String::from_utf8(bytes)?)
            })?;
        }
        let selection = if self.only.is_empty() && self.only_from.is_none() {
            Selection::all()
        } else {
            let lines = listed.lines().map(str::trim).filter(|line| !line.is_empty());
            Selection::named(self.only.iter().map(|name| name.trim()).chain(lines))
        };
        let selection = selection.except(self.skip.iter().map(|name| name.trim()));
        Ok(kinds.iter().fold(selection, |selection, kind| {
            selection.of_kind(match kind {
                Kind::Code => SymbolKind::Code,
                Kind::Data => SymbolKind::Data,
                Kind::Undefined => SymbolKind::Undefined,
                Kind::Called => SymbolKind::Called,
            })
        }))
    }

    fn summarize(&self, verb: &str, reports: &[Report]) -> Result<()> {
        let changes = || reports.iter().flat_map(|report| &report.changes);
        let sum = |field: fn(&Changes) -> usize| changes().map(field).sum::<usize>();
        let notices = [
            (
                sum(|c| c.guessed.len()),
                "reference",
                "whose variable had to be guessed, which matters if one is overridden",
            ),
            (
                sum(|c| c.resolved.len()),
                "reference",
                "without a relocation, which no override gets",
            ),
        ];
        for (number, noun, text) in notices.into_iter().filter(|&(number, ..)| number > 0) {
            eprintln!("elfsplit: {} {text}; --report FILE lists them", count(number, noun));
        }
        let left_alone = reports.iter().flat_map(|report| &report.left_alone);
        let left_alone: Vec<_> = left_alone.filter(|symbol| !symbol.by_design).collect();
        match left_alone[..] {
            [] => {}
            [one] => eprintln!(
                "elfsplit: left alone: {}: {}",
                printable(&one.name),
                printable(&one.reason)
            ),
            _ => eprintln!(
                "elfsplit: {} left alone; --report FILE gives each reason",
                count(left_alone.len(), "symbol")
            ),
        }

        let mut out = std::io::stdout().lock();
        if !self.list {
            let (symbols, files) = (sum(|c| c.symbols.len()), reports.len());
            return Ok(writeln!(
                out,
                "{verb} {} in {}",
                count(symbols, "symbol"),
                count(files, "file")
            )?);
        }
        let symbols = changes().flat_map(|changes| &changes.symbols);
        let names: BTreeSet<_> = symbols.map(|s| s.new_name.as_ref().unwrap_or(&s.name)).collect();
        Ok(names.into_iter().try_for_each(|name| writeln!(out, "{}", printable(name)))?)
    }
}
