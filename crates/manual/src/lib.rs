//! The subcommands `completions` and `man`, which `elfsplit` and `partition` both have.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Command;
use clap_complete::{Generator, Shell};

/// What a user can ask a program about itself.
#[derive(clap::Subcommand)]
pub enum Request {
    /// Print the script that completes this program's arguments in a shell
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Print this program's man page, or write those of all its commands
    Man {
        /// Write a page for the program and one for each command here
        #[arg(long, value_name = "DIR")]
        out_dir: Option<PathBuf>,
    },
}

impl Request {
    /// Describes `program`, on `out` unless the request names a folder.
    pub fn answer(self, program: Command, out: &mut dyn Write) -> io::Result<()> {
        let name = program.get_name().to_owned();
        let mut program = program.bin_name(name).disable_help_subcommand(true);
        match self {
            Self::Completions { shell } => {
                // Into memory first, since some of the generators panic on a closed pipe.
                let mut script = Vec::new();
                program.build();
                shell.try_generate(&program, &mut script)?;
                out.write_all(&script)
            }
            Self::Man { out_dir: None } => clap_mangen::Man::new(program).render(out),
            Self::Man { out_dir: Some(folder) } => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(program, &folder))
                .map_err(|cause| {
                    let message = format!("{}: cannot write: {cause}", folder.display());
                    io::Error::new(cause.kind(), message)
                }),
        }
    }
}
