//! Fetches Debian's stock kernels, builds modules for them and boots them in QEMU.
//!
//! Nothing here needs root, installs anything or loads a module on the host.
//!
//! ```no_run
//! use guest::{Cache, Guest, Kernel};
//!
//! let kernel = Kernel::open(&Cache::open()?, &"6.12".parse()?)?;
//! let outcome = Guest::new(&kernel).load("romfs").run_script("cat /proc/filesystems")?;
//! assert!(outcome.stdout.contains("romfs"));
//! # Ok::<(), guest::Error>(())
//! ```

mod accelerator;
mod apt;
mod architecture;
mod busybox;
mod cache;
mod error;
mod guest;
mod headers;
mod host_program;
mod initramfs;
mod kbuild;
mod kernel;
mod kernel_config;
mod kernel_log;
mod kernel_spec;
mod litter;
mod machine;
mod module;
mod module_index;
mod module_set;
mod monitor;
mod mouse;
mod outcome;
mod qemu;
mod root_filesystem;
mod split_kernel;
mod tool;

pub use architecture::Architecture;
pub use cache::{Cache, Notice};
pub use error::{Error, Result};
pub use guest::Guest;
pub use kbuild::KMOD_SOURCES;
pub use kernel::Kernel;
pub use kernel_spec::{KernelSpec, Series};
pub use module::{Module, module_files, module_name};
pub use module_set::ModuleSet;
pub use outcome::{Failure, Outcome, Stream};
pub use split_kernel::SplitKernelBuild;
