//! Kernels, programs and modules that tests use, fetched or built on demand.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use guest::{Architecture, Cache, Guest, Kernel, KernelSpec, Series, SplitKernelBuild};

use crate::{OrFail, run_on_host};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// Debian's kernel of this series.
pub fn stock_kernel(series: Series) -> Kernel {
    Kernel::open(&cache(), &KernelSpec::Stock(series)).or_fail()
}

/// Debian's little-endian Malta kernel.
pub fn mips_kernel() -> Kernel {
    Kernel::open(&cache(), &KernelSpec::mips()).or_fail()
}

/// A guest of this kernel in which `elfsplit run` works. On MIPS no other command of it does.
pub fn guest_with_elfsplit(kernel: &Kernel) -> Guest<'_> {
    let guest = Guest::new(kernel);
    if kernel.architecture().is_mips() { guest } else { guest.program(elfsplit_binary()) }
}

/// The whole split kernel, brought up to date. The first build takes minutes.
pub fn split_kernel() -> &'static Kernel {
    static KERNEL: LazyLock<Kernel> =
        LazyLock::new(|| SplitKernelBuild::new(&cache(), elfsplit_binary()).run().or_fail());
    &KERNEL
}

/// The same with writer sets, which is a build of its own.
pub fn writer_sets_kernel() -> &'static Kernel {
    static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
        SplitKernelBuild::new(&cache(), elfsplit_binary()).writer_sets(true).run().or_fail()
    });
    &KERNEL
}

/// An unsplit 6.12 with KASAN, lockdep and the checks for sleeping in atomic context.
pub fn sanitized_kernel() -> &'static Kernel {
    static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
        let build = SplitKernelBuild::new(&cache(), elfsplit_binary());
        let build = build.folder(cache().root().join("sanitized-kernel"));
        build.config(format!("{PACKAGE}/kernels/sanitized.config")).run().or_fail()
    });
    &KERNEL
}

/// The time for work that may take so many seconds on a stock kernel. Sanitizers slow it down.
pub fn time_limit(kernel: &Kernel, seconds: u64) -> Duration {
    let config = std::fs::read_to_string(kernel.root().join(".config")).unwrap_or_default();
    Duration::from_secs(if config.contains("\nCONFIG_KASAN=y") { 3 * seconds } else { seconds })
}

/// Makes Linux 6.12 write code into each function's padding, and point calls at it.
pub fn with_call_depth_tracking(guest: Guest) -> Guest {
    guest
        .cpu_model("Skylake-Client,vendor=GenuineIntel")
        .kernel_args("retbleed=stuff spectre_v2=retpoline")
        .expect_log("Setting up call depth tracking")
}

/// The user's cache, with its notices on standard error.
pub fn cache() -> Cache {
    Cache::open().or_fail().on_notice(|notice| eprintln!("{notice}"))
}

/// The uncompressed file of one of that kernel's modules, by the name that `lsmod` shows.
pub fn stock_module(series: Series, name: &str) -> PathBuf {
    module_of(&stock_kernel(series), name)
}

/// The same for any kernel.
pub fn module_of(kernel: &Kernel, name: &str) -> PathBuf {
    let folder = kernel.uncompressed_modules().or_fail();
    let mut files = guest::module_files(&folder).or_fail().into_iter();
    let found = files.find(|file| guest::module_name(file).is_some_and(|known| known == name));
    found.ok_or_else(|| format!("Linux {} has no module {name}", kernel.release())).or_fail()
}

/// Builds `modules/NAME/` for the kernel, and returns the folder of its `.ko` files.
pub fn test_modules(kernel: &Kernel, name: &str) -> PathBuf {
    kernel.build_modules(&Path::new(PACKAGE).join("modules").join(name)).or_fail()
}

/// The same for a folder with one module, and returns the path of `NAME.ko`.
pub fn test_module(kernel: &Kernel, name: &str) -> PathBuf {
    test_modules(kernel, name).join(format!("{name}.ko"))
}

/// Compiles `programs/NAME.c` into `folder`, for [`guest::Guest::program`].
pub fn c_program(name: &str, folder: &Path) -> PathBuf {
    c_program_for(Architecture::X86_64, name, folder)
}

/// The same for a guest of any architecture.
pub fn c_program_for(architecture: Architecture, name: &str, folder: &Path) -> PathBuf {
    let (source, program) = (format!("{PACKAGE}/programs/{name}.c"), folder.join(name));
    let flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-o"];
    let mut gcc = Command::new(format!("{}gcc", architecture.tool_prefix()));
    gcc.arg(format!("-DNS_PER_INSTRUCTION={}", architecture.nanoseconds_per_instruction()));
    run_on_host(
        gcc.args(architecture.is_mips().then_some("-static")).args(flags).arg(&program).arg(source),
    );
    program
}

/// The `elfsplit` command, up to date.
pub fn elfsplit_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| build("elfsplit"));
    &BINARY
}

/// The `partition` command, up to date and in the same folder.
pub fn partition_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| build("partition"));
    &BINARY
}

/// Cargo gives a command's path only to its own package's tests.
fn build(command: &str) -> PathBuf {
    let build = escargot::CargoBuild::new().manifest_path(format!("{PACKAGE}/../Cargo.toml"));
    build.bin(command).current_release().run().or_fail().path().to_owned()
}

/// The types of a stock kernel and of its modules.
pub fn kernel_types(series: Series) -> elfsplit::KernelTypes {
    let kernel = stock_kernel(series);
    let files = kernel.modules_by_name().or_fail();
    let types = elfsplit::KernelTypes::new(&std::fs::read(kernel.image()).or_fail()).or_fail();
    types.with_modules(move |name| {
        Some(guest::Module::read(files.get(&name.replace('-', "_"))?).or_fail().bytes().to_vec())
    })
}
