//! `elfsplit instrument`

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use elfmodel::elf::Layout;
use elfsplit::{Hints, InstrumentOptions, KernelTypes, Report};

use super::{count, files, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// What `void *` points to, how long buffers are, and what types variables have
    #[arg(long, value_name = "FILE")]
    hints: Option<PathBuf>,
    /// Has no effect: the same input always gives the same bytes
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let hints = args.hints.as_deref().map(read_hints).transpose()?.unwrap_or_default();
    // By the kernel's release, since `--kernel /` may hold several.
    let kernels = Mutex::new(HashMap::new());
    let options_for = |release: String| -> Result<Arc<InstrumentOptions>> {
        let mut kernels = kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let options = kernels.entry(release).or_insert_with_key(|release| {
            let types = kernel_types(args.files.kernel.as_deref(), release);
            let mut options = InstrumentOptions::new(types.map_err(|error| format!("{error:#}"))?);
            options.hints = hints.clone();
            Ok::<_, String>(Arc::new(options))
        });
        options.clone().map_err(|message| anyhow!(message))
    };
    let done = rewrite::run(&args.files, |bytes| {
        let release = elfsplit::kernel_release(bytes)?.context(
            "not a linked module; calls between objects would count as calls of the kernel",
        )?;
        if Layout::of(bytes)?.is_mips() {
            ensure!(
                args.hints.is_none(),
                "--hints is for x86-64 only: MIPS32 kernels have no types"
            );
            return Ok(elfsplit::instrument(bytes, &InstrumentOptions::new(KernelTypes::none()))?);
        }
        Ok(elfsplit::instrument(bytes, &*options_for(release)?)?)
    })?;
    if !done.reports.is_empty() {
        for subject in done.unmatched() {
            eprintln!(
                "elfsplit: the hint for {subject} is unused: no call or shared variable leads to it"
            );
        }
        summarize(&done.reports)?;
    }
    Ok(done.conclude())
}

fn read_hints(path: &Path) -> Result<Hints> {
    let read = || -> Result<_> { Ok(Hints::parse(&files::read_at_most(path, Hints::MAX_SIZE)?)?) };
    let name = path.display().to_string();
    Ok(read().context(name.clone())?.with_file_name(&name))
}

fn kernel_types(root: Option<&Path>, release: &str) -> Result<KernelTypes> {
    let images = match root {
        Some(root) => vec![root.join(format!("boot/vmlinuz-{release}")), root.join("vmlinux")],
        None => {
            let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
            ensure!(
                running.trim() == release,
                "built for the kernel {release}, which is not the running one; give --kernel ROOT \
                 for its types (`elfsplit kernel {release}` fetches it)"
            );
            vec!["/sys/kernel/btf/vmlinux".into()]
        }
    };
    let image = images.iter().find(|image| image.exists()).unwrap_or(&images[0]);
    let read = || -> Result<_> { Ok(KernelTypes::new(&fs::read(image)?)?) };
    let types = read().with_context(|| format!("the kernel's types: {}", image.display()))?;

    let root = root.unwrap_or(Path::new("/"));
    let packaged = ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules").join(release));
    let is_build_folder = image.starts_with(root.join("vmlinux"));
    let folder = packaged.into_iter().find(|folder| folder.is_dir());
    let folder = folder.or(is_build_folder.then(|| root.into()));
    let modules = folder.map(|folder| guest::module_files(&folder)).transpose()?;
    let by_name: HashMap<_, _> = (modules.into_iter().flatten())
        .filter_map(|path| Some((guest::module_name(&path)?, path)))
        .collect();
    Ok(types
        .with_modules(move |name| files::read_module(by_name.get(&name.replace('-', "_"))?).ok()))
}

fn summarize(reports: &[Report]) -> Result<()> {
    let summaries = || reports.iter().filter_map(|report| report.instrumented.as_ref());
    let without_types = summaries().filter(|summary| !summary.has_types).count();
    if without_types > 0 {
        let modules = count(without_types, "module");
        eprintln!(
            "elfsplit: {modules} without BTF: calls are counted, and most or all of their bytes are unknown"
        );
    }
    writeln!(
        std::io::stdout(),
        "instrumented {}: {}, {}; {} without a type",
        count(reports.len(), "file"),
        count(reports.iter().map(|report| report.functions).sum(), "function"),
        count(summaries().map(|summary| summary.probes).sum(), "probe"),
        count(summaries().map(|summary| summary.untyped.len()).sum(), "callee"),
    )?;
    rewrite::list_left_alone(reports.iter().flat_map(|report| &report.left_alone))
}
