//! Brings one kernel's rewritten copies in line with the configuration.
//!
//! A module that cannot be rewritten, verified or served by `elfsplit.ko` gets no copy, and loses
//! the one that it had: modprobe then loads the original.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use ::rewrite::runtime::MODULE;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use elfmodel::container::strip_signature;
use elfsplit::Report;

use super::announce;
use super::config::{Config, Rewrite};
use super::copies::{self, Copies, ModuleCopy};
use super::rewrite::Rewriter;
use super::runtime::Runtime;
use super::tree::Tree;
use crate::cli::{batch, count, files, printable};

struct Job {
    /// The whole path of the original.
    input: PathBuf,
    copy: ModuleCopy,
    rewrites: BTreeSet<Rewrite>,
}

/// What goes wrong with single modules is added to `problems`, and does not stop the rest.
pub fn apply(tree: &Tree, config: &Config, problems: &mut Vec<Error>) -> Result<()> {
    ensure!(tree.has_kernel(), "{}: no kernel here: no modules.order", tree.folder.display());
    let mut copies = Copies::read(tree)?;
    let had_copies = !copies.list().is_empty();
    let signer = config.signing.signer(&tree.config())?;
    let originals = originals(tree, config, &mut copies)?;
    let jobs = choose(tree, config, &originals, &copies, problems);

    let (mut made, mut reports) = (Vec::new(), Vec::new());
    if !jobs.is_empty() {
        if let Some(why) = tree.demand_for_signatures().filter(|_| signer.is_none()) {
            bail!("{why} demands signed modules; set sign-key and sign-cert");
        }
        let runtime = Runtime::open(tree, originals.get(MODULE).map(PathBuf::as_path))?;
        copies.reserve(&jobs.iter().map(|job| job.copy.clone()).collect::<Vec<_>>())?;
        let rewriter = Rewriter { options: &config.split, runtime, signer };
        let make = |job: &Job| {
            let rewritten = rewriter.run(files::read_module(&job.input)?, &job.rewrites);
            let (module, reports) = rewritten.with_context(|| job.input.display().to_string())?;
            copies.write(&job.copy, module).map(|()| reports)
        };
        for (job, result) in jobs.iter().zip(batch::run(&jobs, None, |job| &job.input, make)?) {
            match result {
                Ok(own) => {
                    made.push(job.copy.clone());
                    reports.extend(own);
                }
                Err(problem) => problems.push(problem),
            }
        }
    }
    copies.keep_only(made.clone())?;
    if !made.is_empty() {
        problems.extend(passed_over(tree, &made)?);
    }
    let unmatched = crate::cli::rewrite::unmatched(&reports);
    for name in config.split.skip.iter().filter(|name| unmatched.contains(name)) {
        eprintln!("elfsplit: {}: skip {name:?} names no function", printable(&tree.release));
    }
    announce(tree, &summary(made.len(), &reports), had_copies || !made.is_empty())
}

fn summary(modules: usize, reports: &[Report]) -> String {
    let made = format!("{} in {}", count(modules, "rewritten module"), copies::FOLDER);
    let left_alone = reports.iter().flat_map(|report| &report.left_alone);
    match left_alone.filter(|function| !function.by_design).count() {
        0 => made,
        some => format!("{made}; {} left alone, as `inspect` shows", count(some, "function")),
    }
}

/// For when [`apply`] cannot run: removes the copies that would not load, or that would hide a
/// newer original.
pub fn drop_outdated(tree: &Tree) -> Result<()> {
    let mut copies = Copies::read(tree)?;
    let before = copies.list();
    if before.is_empty() {
        return Ok(());
    }
    let runtimes = tree.originals()?.remove(MODULE).unwrap_or_default();
    let can_load = Runtime::open(tree, runtimes.last().map(PathBuf::as_path)).is_ok();
    let needs_signature = tree.demand_for_signatures().is_some();
    let is_signed = |copy: &ModuleCopy| {
        let module = files::read_module(&tree.folder.join(copy.path()));
        module.is_ok_and(|module| strip_signature(&module).is_some())
    };
    let is_current = |copy: &&ModuleCopy| {
        can_load
            && (!needs_signature || is_signed(copy))
            && checksum(&tree.folder.join(&copy.original)).is_ok_and(|it| it == copy.crc32)
    };
    let kept: Vec<_> = before.iter().filter(is_current).cloned().collect();
    let dropped = before.len() - kept.len();
    let done = format!("kept {}, removed {dropped}", count(kept.len(), "rewritten module"));
    if dropped > 0 {
        copies.keep_only(kept)?;
    }
    announce(tree, &done, dropped > 0)
}

fn checksum(path: &Path) -> Result<u32> {
    Ok(crc32fast::hash(&fs::read(path).with_context(|| path.display().to_string())?))
}

/// For each name, the file that modprobe would load if there were no copies.
fn originals(
    tree: &Tree,
    config: &Config,
    copies: &mut Copies,
) -> Result<BTreeMap<String, PathBuf>> {
    let all = tree.originals()?;
    let is_chosen = |path: &PathBuf| config.choices.iter().any(|choice| choice.matches(path));
    let is_in_doubt = |(name, paths): (&String, &Vec<PathBuf>)| {
        paths.len() > 1 && (name == MODULE || paths.iter().any(is_chosen))
    };
    if !all.iter().any(is_in_doubt) {
        return Ok(all.into_iter().filter_map(|(name, mut it)| Some((name, it.pop()?))).collect());
    }
    // Only depmod knows which of two it prefers, and it can say so only without the copies.
    if copies.list().is_empty() { tree.depmod() } else { copies.keep_only(Vec::new()) }?;
    tree.in_force()
}

fn choose(
    tree: &Tree,
    config: &Config,
    originals: &BTreeMap<String, PathBuf>,
    copies: &Copies,
    problems: &mut Vec<Error>,
) -> Vec<Job> {
    let candidates = || originals.iter().filter(|(name, _)| *name != MODULE).map(|(_, path)| path);
    let (mut chosen, built_in) = (BTreeMap::<_, BTreeSet<_>>::new(), tree.built_in());
    for choice in &config.choices {
        let matching: Vec<_> = candidates().filter(|path| choice.matches(path)).collect();
        if matching.is_empty() && built_in.iter().any(|path| choice.matches(path)) {
            // No fault of the configuration, which serves all kernels.
            let notice = format!("{}: {} is built into the kernel", tree.release, choice.text);
            eprintln!("elfsplit: {}, and so not rewritten", printable(&notice));
        } else if matching.is_empty() {
            problems.push(anyhow!("{:?} names no module that can be rewritten", choice.text));
        }
        for path in matching {
            chosen.entry(path).or_default().insert(choice.rewrite);
        }
    }
    let job = |(original, rewrites): (&PathBuf, _)| {
        let input = tree.folder.join(original);
        let copy = ModuleCopy { original: original.clone(), crc32: checksum(&input)? };
        copies.check_free(&copy)?;
        Ok(Job { input, copy, rewrites })
    };
    chosen.into_iter().map(job).filter_map(|job| job.map_err(|e| problems.push(e)).ok()).collect()
}

/// One problem for each copy that modprobe would not load.
fn passed_over(tree: &Tree, copies: &[ModuleCopy]) -> Result<Vec<Error>> {
    let in_force: BTreeSet<_> = tree.in_force()?.into_values().collect();
    let unused = copies.iter().map(ModuleCopy::path).filter(|path| !in_force.contains(path));
    let problem = |path: PathBuf| {
        anyhow!("{}: depmod prefers another file; see `search` in depmod.d", path.display())
    };
    Ok(unused.map(problem).collect())
}
