//! Kernels, programs and modules that tests use, fetched or built on demand.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use guest::{Cache, Kernel, KernelSpec, Series, SplitKernelBuild};

use crate::{OrFail, run_on_host};

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// Debian's kernel of this series.
pub fn stock_kernel(series: Series) -> Kernel {
    Kernel::open(&cache(), &KernelSpec::Stock(series)).or_fail()
}

/// The whole split kernel, brought up to date. The first build takes minutes.
pub fn split_kernel() -> &'static Kernel {
    static KERNEL: LazyLock<Kernel> =
        LazyLock::new(|| SplitKernelBuild::new(&cache(), elfsplit_binary()).run().or_fail());
    &KERNEL
}

/// The user's cache, with its notices on standard error.
pub fn cache() -> Cache {
    Cache::open().or_fail().on_notice(|notice| eprintln!("{notice}"))
}

/// The uncompressed file of one of that kernel's modules, by the name that `lsmod` shows.
pub fn stock_module(series: Series, name: &str) -> PathBuf {
    let folder = stock_kernel(series).uncompressed_modules().or_fail();
    let mut files = guest::module_files(&folder).or_fail().into_iter();
    let found = files.find(|file| guest::module_name(file).is_some_and(|known| known == name));
    found.ok_or_else(|| format!("Linux {series} has no module {name}")).or_fail()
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
    let (source, program) = (format!("{PACKAGE}/programs/{name}.c"), folder.join(name));
    let flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-o"];
    run_on_host(Command::new("gcc").args(flags).arg(&program).arg(source));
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
