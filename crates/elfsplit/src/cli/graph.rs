//! `elfsplit graph`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use elfsplit::graph::{Analysis, GraphOptions, MAX_TARGETS, Size, analyze};
use profile::KERNEL;

use super::{count, files, printable};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Unit {
    /// Bytes of code
    Bytes,
    /// Source lines; needs DWARF
    Lines,
}

#[derive(clap::Args)]
pub struct Args {
    /// A module or an object, compressed or not
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Where to write the profile
    #[arg(short, long, value_name = "PROFILE")]
    output: PathBuf,
    /// The unit of a function's size
    #[arg(long, value_name = "UNIT", ignore_case = true, default_value = "bytes")]
    size: Unit,
    /// Leave out the edges from indirect calls to the functions that they may reach
    #[arg(long)]
    no_indirect: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let bytes = files::read_module(&args.input)?;
    let is_device = args.output.starts_with("/dev") && args.output.exists();
    ensure!(
        !files::would_replace(&args.output, &args.input),
        "the output {} would replace the input",
        args.output.display()
    );
    let mut options = GraphOptions::default();
    options.fallback_name = module_name(&args.input);
    options.no_indirect = args.no_indirect;
    options.size = match args.size {
        Unit::Bytes => Size::Bytes,
        Unit::Lines => Size::Lines,
    };
    let analysis = analyze(&bytes, &options).with_context(|| args.input.display().to_string())?;
    files::write_json(&args.output, &analysis.profile)?;
    warn(&analysis);
    // The summary must not run into a profile that goes to standard output.
    if is_device {
        eprintln!("{}", summary(&analysis, options.size));
    } else {
        writeln!(std::io::stdout(), "{}", summary(&analysis, options.size))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The name that Kbuild would give a module with this file's name.
fn module_name(path: &Path) -> String {
    files::plain_name(path).file_stem().unwrap_or_default().to_string_lossy().replace('-', "_")
}

fn warn(analysis: &Analysis) {
    if analysis.vague_sites > 0 {
        eprintln!(
            "elfsplit: no edges for {} with more than {MAX_TARGETS} possible targets; record adds those that happen",
            count(analysis.vague_sites, "indirect call")
        );
    }
    if let Some(first) = analysis.without_lines.first() {
        eprintln!(
            "elfsplit: no source lines for {}, such as {}; each counts as one line",
            count(analysis.without_lines.len(), "function"),
            printable(first)
        );
    }
}

fn summary(Analysis { profile, .. }: &Analysis, unit: Size) -> String {
    let size = profile.functions.iter().map(|function| function.size as usize).sum();
    printable(&format!(
        "{}: {} of {}, {}, {} that the kernel can call, {} pinned",
        profile.module,
        count(profile.functions.len(), "function"),
        count(size, if unit == Size::Lines { "line" } else { "byte" }),
        count(profile.calls.len(), "edge"),
        profile.calls.iter().filter(|call| call.from == KERNEL).count(),
        profile.pin_reasons.len(),
    ))
}
