//! The `elfsplit` command.

mod cli;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Each module takes and frees megabytes, which the C library would hand back to the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Rewrites compiled Linux kernel modules, with no source and no patched compiler.
#[derive(Parser)]
#[command(
    name = "elfsplit",
    version,
    after_help = "Exit status: 0 done; 1 an input was refused or a check failed; 2 wrong usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Give every function a hardened copy
    Split(cli::split::Args),
    /// Make modules run at a random address, and move while they run
    Pic(cli::pic::Args),
    /// Confine modules: check their writes and calls against capabilities
    Isolate(cli::isolate::Args),
    /// Make modules count their calls, for `record`
    Instrument(cli::instrument::Args),
    /// Move the user side of a partition out of a module, into a program
    Carve(cli::carve::Args),
    /// Put a null pointer at a seeded choice among the dereferences of a module
    Inject(cli::inject::Args),
    /// Check rewritten files against their originals, without trusting the rewriter
    Verify(cli::verify::Args),
    /// Show a module's functions, copies, label and tables, or what a view removes
    Inspect(cli::inspect::Args),
    /// Write a module's static call graph, as a profile with zero counts
    Graph(cli::graph::Args),
    /// Boot a stock kernel in QEMU, load modules, and run a command or a shell
    Try(cli::try_modules::Args),
    /// Run a command and its children on the hardened copy, or on a view of the kernel
    Run(cli::run::Args),
    /// Run a command, and write the view of the kernel that it needs
    Learn(cli::views::learn::Args),
    /// Give a view to every process that runs an executable
    Bind(cli::views::bind::Args),
    /// Run a command, and write the profile of the instrumented module meanwhile
    Record(cli::record::Args),
    /// Measure what a call between the kernel and user space costs on this machine
    Calibrate(cli::calibrate::Args),
    /// Print the folder of elfsplit.mk, which splits modules as Kbuild builds them
    Kbuild(cli::kbuild::Args),
    /// Keep chosen modules rewritten across kernel upgrades
    Upgrades(cli::upgrades::Args),
    /// Fetch a stock kernel without installing it, and print where it is
    Kernel(cli::kernel::Args),
    /// Build a whole split kernel from Debian's source of Linux 6.12, and print where it is
    SplitKernel(cli::split_kernel::Args),
    /// Put labels and alternate addresses before functions and their copies, after objtool
    Prologues(cli::objects::Prologues),
    /// Tell modpost that the exported copies in split objects have the CRCs of their functions
    Symvers(cli::objects::Symvers),
    /// Lift modules and write them again unchanged, to tell a fault of the model from one of a pass
    Relift(cli::rewrite::Args),
    #[command(flatten)]
    Step(cli::steps::Step),
    #[command(flatten)]
    Manual(manual::Request),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Split(args) => cli::split::run(args),
        Command::Prologues(args) => cli::objects::prologues(args),
        Command::Symvers(args) => cli::objects::symvers(args),
        Command::Pic(args) => cli::pic::run(args),
        Command::Isolate(args) => cli::isolate::run(args),
        Command::Instrument(args) => cli::instrument::run(args),
        Command::Carve(args) => cli::carve::run(args),
        Command::Inject(args) => cli::inject::run(args),
        Command::Record(args) => cli::record::run(args),
        Command::Verify(args) => cli::verify::run(args),
        Command::Inspect(args) => cli::inspect::run(args),
        Command::Graph(args) => cli::graph::run(args),
        Command::Calibrate(args) => cli::calibrate::run(args),
        Command::Try(args) => cli::try_modules::run(args),
        Command::Run(args) => cli::run::run(args),
        Command::Learn(args) => cli::views::learn::run(args),
        Command::Bind(args) => cli::views::bind::run(args),
        Command::Kbuild(args) => cli::kbuild::run(args),
        Command::Upgrades(args) => cli::upgrades::run(args),
        Command::Kernel(args) => cli::kernel::run(args),
        Command::SplitKernel(args) => cli::split_kernel::run(args),
        Command::Relift(args) => cli::relift::run(args),
        Command::Step(step) => cli::steps::run(step),
        Command::Manual(request) => request
            .answer(Cli::command(), &mut std::io::stdout())
            .map(|()| ExitCode::SUCCESS)
            .map_err(Into::into),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough is no failure to report.
        let is_closed_pipe = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe);
        if !is_closed_pipe {
            cli::complain(&error);
        }
        ExitCode::FAILURE
    })
}
