//! What every rewriting command shares: inputs, outputs, notices and the report.

use std::collections::HashSet;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use elfsplit::{LeftAlone, Report, Rewritten, Unwritten};
use serde::Serialize;

use super::clashes::{Clashes, Job};
use super::{batch, complain, count, files, kernel_root, signing};

/// The options of every rewriting command.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true))]
pub struct Args {
    /// Modules or objects (.ko, .o; also .xz, .zst, .gz), or folders of them
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// Write the one input here, compressed as this name asks
    #[arg(short, long, value_name = "OUT", group = "destination")]
    output: Option<PathBuf>,
    /// Write each input under its own name here; a folder keeps its tree
    #[arg(long, value_name = "DIR", group = "destination")]
    out_dir: Option<PathBuf>,
    /// The kernel that the modules must be built for: an unpacked package or a build folder
    #[arg(long, value_name = "ROOT")]
    pub kernel: Option<PathBuf>,
    /// Write as JSON what was rewritten, and each function left alone with its reason
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Threads [default: all cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    signing: signing::Args,
}

/// What came of a command.
pub struct Done {
    /// One for each file that was written.
    pub reports: Vec<Report>,
    /// One for each file that was not, and for whatever else went wrong.
    pub problems: Vec<anyhow::Error>,
}

impl Done {
    /// Lists the problems, last of all output.
    pub fn conclude(self) -> ExitCode {
        self.problems.iter().for_each(complain);
        if self.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

/// The names that the options gave and that matched in no file, in the order of the first report.
pub fn unmatched(reports: &[Report]) -> Vec<&String> {
    let mut names: Vec<_> = reports.first().into_iter().flat_map(|it| &it.unmatched).collect();
    for report in reports.iter().skip(1) {
        let own: HashSet<_> = report.unmatched.iter().collect();
        names.retain(|name| own.contains(name));
    }
    names
}

/// Names the functions on the terminal, if they are few.
pub fn list_left_alone<'r>(functions: impl Iterator<Item = &'r LeftAlone>) -> Result<()> {
    const MAX_NAMED: usize = 5;
    let (functions, mut out) = (functions.collect::<Vec<_>>(), std::io::stdout().lock());
    if functions.len() > MAX_NAMED {
        let number = count(functions.len(), "function");
        return Ok(writeln!(out, "{number} left alone; --report FILE gives each reason")?);
    }
    for LeftAlone { name, reason, .. } in functions {
        writeln!(out, "{}", super::printable(&format!("left alone: {name}: {reason}")))?;
    }
    Ok(())
}

/// Applies `rewrite` to every input. One bad file does not stop the rest.
pub fn run(args: &Args, rewrite: impl Fn(&[u8]) -> Result<Rewritten> + Sync) -> Result<Done> {
    run_to_image(args, |bytes| rewrite(bytes).map(Into::into))
}

/// The same as [`run`] for a rewrite whose result need not stand in memory as a whole.
pub fn run_to_image(
    args: &Args,
    rewrite: impl Fn(&[u8]) -> Result<Unwritten> + Sync,
) -> Result<Done> {
    let releases = args.kernel.as_deref().map(kernel_root::releases).transpose()?;
    let (jobs, mut problems) = args.jobs();
    let target = args.kernel.as_deref().zip(releases.as_ref());
    let config = target.map(|(root, releases)| kernel_root::config(root, &releases[0]));
    let signer = args.signing.signer(&config.unwrap_or_default())?;
    let clashes = Clashes::new(&jobs, args.signing.files());
    if let Some(report) = &args.report {
        clashes.check_report(report)?;
    }
    let results = batch::run(
        &jobs,
        args.jobs,
        |job| &job.input,
        |job| -> Result<Report> {
            let name = || job.input.display().to_string();
            clashes.check(job).with_context(name)?;
            let bytes = files::read_module(&job.input)?;
            if let Some(releases) = &releases {
                let built_for = elfsplit::kernel_release(&bytes).with_context(name)?;
                if let Some(other) = built_for.filter(|built_for| !releases.contains(built_for)) {
                    return Err(anyhow!(
                        "{}: built for the kernel {other}, not for {}",
                        name(),
                        releases.join(" or ")
                    ));
                }
            }
            let mut rewritten = rewrite(&bytes).with_context(name)?;
            if let Some(signer) = &signer {
                ensure!(
                    elfsplit::kernel_release(&bytes).with_context(name)?.is_some(),
                    "{}: only a module can be signed; sign what this object is linked into",
                    name()
                );
                rewritten.image =
                    signer.sign(rewritten.image.into_bytes()).with_context(name)?.into();
            }
            files::write_module(&job.output, rewritten.image)?;
            Ok(rewritten.report)
        },
    )?;

    notice(
        &jobs,
        &results,
        |report| report.signature_removed && signer.is_none(),
        "signature removed, as it no longer fits; sign again where the kernel demands it (--sign-key)",
    );
    notice(
        &jobs,
        &results,
        |report| !report.dropped_sections.is_empty(),
        "debug information dropped, as it describes the old addresses",
    );
    problems
        .extend(args.report.as_deref().and_then(|path| write_report(path, &jobs, &results).err()));
    let reports = results
        .into_iter()
        .filter_map(|result| result.map_err(|problem| problems.push(problem)).ok())
        .collect();
    Ok(Done { reports, problems })
}

impl Args {
    /// For a command that takes one file, and names its output itself.
    pub fn for_one(
        input: PathBuf,
        output: PathBuf,
        kernel: Option<PathBuf>,
        report: Option<PathBuf>,
        signing: signing::Args,
    ) -> Self {
        Self {
            inputs: vec![input],
            output: Some(output),
            out_dir: None,
            kernel,
            report,
            jobs: None,
            signing,
        }
    }

    /// Whether the command is about a single file.
    pub fn has_one_file(&self) -> bool {
        matches!(&self.inputs[..], [input] if !input.is_dir())
    }

    fn jobs(&self) -> (Vec<Job>, Vec<anyhow::Error>) {
        let Some(out_dir) = &self.out_dir else {
            let ([input], Some(output), false) =
                (&self.inputs[..], &self.output, self.inputs[0].is_dir())
            else {
                let message =
                    "-o takes one input file; use --out-dir for several, or for a folder\n";
                clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit();
            };
            return (vec![Job { input: input.clone(), output: output.clone() }], Vec::new());
        };
        let (mut jobs, mut problems) = (Vec::new(), Vec::new());
        for input in &self.inputs {
            if !input.is_dir() {
                jobs.push(Job {
                    input: input.clone(),
                    output: out_dir.join(input.file_name().unwrap_or_default()),
                });
                continue;
            }
            // An output folder inside the input holds the results of an earlier run.
            let inner = out_dir.canonicalize().ok().zip(input.canonicalize().ok());
            let earlier = inner
                .as_ref()
                .filter(|(out, input)| out != input)
                .and_then(|(out, input)| out.strip_prefix(input).ok());
            let (found, unreadable) = files::find_modules(input);
            let wanted = found
                .iter()
                .filter(|path| earlier.is_none_or(|earlier| !path.starts_with(earlier)));
            jobs.extend(
                wanted.map(|path| Job { input: input.join(path), output: out_dir.join(path) }),
            );
            problems.extend(unreadable);
        }
        (jobs, problems)
    }
}

/// One line for all the files that a notice applies to.
fn notice(jobs: &[Job], results: &[Result<Report>], applies: impl Fn(&Report) -> bool, text: &str) {
    let affected: Vec<_> = jobs
        .iter()
        .zip(results)
        .filter(|(_, result)| result.as_ref().is_ok_and(&applies))
        .collect();
    match affected[..] {
        [] => {}
        [(job, _)] => {
            eprintln!("elfsplit: {}: {text}", super::printable(&job.input.to_string_lossy()))
        }
        _ => eprintln!("elfsplit: {} files: {text}", affected.len()),
    }
}

fn write_report(path: &Path, jobs: &[Job], results: &[Result<Report>]) -> Result<()> {
    #[derive(Serialize)]
    struct File<'a> {
        format: &'static str,
        version: u32,
        inputs: Vec<Input<'a>>,
    }
    #[derive(Serialize)]
    struct Input<'a> {
        input: String,
        output: Option<String>,
        error: Option<String>,
        #[serde(flatten)]
        report: Option<&'a Report>,
    }
    let inputs = jobs.iter().zip(results).map(|(job, result)| Input {
        input: job.input.display().to_string(),
        output: result.is_ok().then(|| job.output.display().to_string()),
        error: result.as_ref().err().map(|error| format!("{error:#}")),
        report: result.as_ref().ok(),
    });
    let report = File { format: "elfsplit-report", version: 1, inputs: inputs.collect() };
    files::write_json(path, &report)
}
