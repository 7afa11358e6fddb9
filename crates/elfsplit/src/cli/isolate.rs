//! `elfsplit isolate`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use elfmodel::elf::Layout;
use elfsplit::{Annotations, IsolateError, IsolateOptions, Isolated, Report};

use super::kernel_types::PerKernel;
use super::{count, files, printable_lines, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// More annotations, which take the place of shipped ones about the same; may be repeated
    #[arg(long, value_name = "FILE")]
    annotations: Vec<PathBuf>,
    /// Refuse nothing, and let the module log and go on where it would be stopped
    #[arg(long)]
    audit: bool,
    /// Compile no contract: the module is smaller and slower
    #[arg(long)]
    interpret: bool,
    /// Has no effect: the same input always gives the same bytes
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut annotations = Annotations::shipped();
    for path in &args.annotations {
        let name = path.display().to_string();
        let text = files::read_at_most(path, Annotations::MAX_SIZE).context(name.clone())?;
        annotations.add(&name, &text)?;
    }
    let kernels = PerKernel::new(args.files.kernel.as_deref(), |types| {
        let mut options = IsolateOptions::new(types);
        (options.annotations, options.audit) = (annotations.clone(), args.audit);
        options.interpreted = args.interpret;
        options
    });
    let drafts = Mutex::new(Vec::new());
    let done = rewrite::run(&args.files, |bytes| {
        Layout::of(bytes)?.require_x86("isolate")?;
        let release = elfsplit::kernel_release(bytes)?
            .context("not a linked module; calls between objects would count as imports")?;
        let result = elfsplit::isolate(bytes, &*kernels.get(release)?);
        if let Err(IsolateError::Missing(missing)) = &result {
            drafts.lock().unwrap_or_else(PoisonError::into_inner).extend(missing.clone());
        }
        Ok(result?)
    })?;
    let drafts = drafts.into_inner().unwrap_or_else(PoisonError::into_inner);
    if !done.reports.is_empty() {
        summarize(&done.reports, args.audit, !drafts.is_empty())?;
    }
    print_drafts(drafts)?;
    Ok(done.conclude())
}

/// Standard output is then a file of annotations.
fn print_drafts(mut drafts: Vec<String>) -> Result<()> {
    drafts.sort();
    drafts.dedup();
    let mut out = std::io::stdout().lock();
    let version = (!drafts.is_empty()).then(|| "version 1;".into());
    Ok(version
        .into_iter()
        .chain(drafts)
        .try_for_each(|line| writeln!(out, "{}", printable_lines(&line)))?)
}

fn summarize(reports: &[Report], audit: bool, as_comment: bool) -> Result<()> {
    let all = || reports.iter().filter_map(|report| report.isolated.as_ref());
    let sum = |part: fn(&Isolated) -> usize| all().map(part).sum::<usize>();
    let without_types = sum(|it| usize::from(!it.has_types));
    if without_types > 0 {
        let modules = count(without_types, "module");
        eprintln!(
            "elfsplit: {modules} without BTF: a function gets an annotation only by its name, or by its place in a table"
        );
    }
    let (mut out, mark) = (std::io::stdout(), if as_comment { "# " } else { "" });
    writeln!(
        out,
        "{mark}isolated {}{}: {}, {} and {} checked; {} that only the module may call",
        count(reports.len(), "file"),
        if audit { " in audit mode" } else { "" },
        count(reports.iter().map(|report| report.functions).sum(), "function"),
        count(sum(|it| it.checked_stores), "store"),
        count(reports.iter().map(|report| report.pointer_checks).sum(), "indirect call"),
        count(sum(|it| it.unannotated_entries.len()), "function"),
    )?;
    if audit {
        writeln!(
            out,
            "{} fully annotated; {} without an annotation and {}, which --report FILE lists",
            count(reports.iter().filter(|report| report.can_enforce()).count(), "file"),
            count(sum(|it| it.drafts.len()), "import"),
            count(sum(|it| it.conflicts.len()), "conflict"),
        )?;
    }
    rewrite::list_left_alone(reports.iter().flat_map(|report| &report.left_alone))
}
