//! `elfsplit graph`

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use elfsplit::graph::{GraphOptions, graph};

use super::files;

#[derive(clap::Args)]
pub struct Args {
    /// A module or an object, compressed or not
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Where to write the profile
    #[arg(short, long, value_name = "PROFILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let bytes = files::read_module(&args.input)?;
    let options = GraphOptions::default();
    let profile = graph(&bytes, &options).with_context(|| args.input.display().to_string())?;
    files::write_whole(&args.output, |file| {
        let mut out = BufWriter::new(file);
        serde_json::to_writer_pretty(&mut out, &profile)?;
        writeln!(out)?;
        out.flush()
    })?;
    Ok(ExitCode::SUCCESS)
}
