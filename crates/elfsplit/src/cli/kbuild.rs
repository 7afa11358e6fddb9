//! `elfsplit kbuild`: hands out the fragment that splits modules as Kbuild builds them.

use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::files;
use super::kernel::open_cache;

const FRAGMENT: &str = include_str!("../../kbuild/elfsplit.mk");

#[derive(clap::Args)]
#[command(after_help = "In a Kbuild file:  include $(shell elfsplit kbuild)/elfsplit.mk")]
pub struct Args {
    /// Print the fragment itself, to keep a copy with the module
    #[arg(long, group = "part")]
    text: bool,
    /// Print the path of this program, which the fragment tracks
    #[arg(long, group = "part")]
    program: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut out = io::stdout();
    if args.text {
        out.write_all(FRAGMENT.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let program = env::current_exe()?;
    let program = program.to_str().filter(|path| !path.contains('\n'));
    let program = program.context("make cannot name the path of this program; move it")?;
    writeln!(out, "{}", if args.program { program.to_owned() } else { cached_fragment(program)? })?;
    Ok(ExitCode::SUCCESS)
}

/// The folder of a copy of the fragment that runs `program`, even if that is not on the `PATH`.
fn cached_fragment(program: &str) -> Result<String> {
    let quoted = program.replace('\'', r"'\''").replace('$', "$$").replace('#', r"\#");
    let text = format!("ELFSPLIT ?= '{quoted}'\n{FRAGMENT}");
    let name = format!("kbuild/{:08x}", crc32fast::hash(text.as_bytes()));
    let folder = open_cache()?.root().join(name);
    let name = folder.display().to_string();
    ensure!(
        !name.contains(|c: char| c.is_whitespace() || "#$%'():;\\".contains(c)),
        "{name}: make cannot name this folder; set ELFSPLIT_CACHE to a plainer path"
    );
    // Writing it again would make every module look outdated.
    let path = folder.join("elfsplit.mk");
    if !fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) {
        files::write_whole(&path, |file| file.write_all(text.as_bytes()))?;
    }
    Ok(name)
}
