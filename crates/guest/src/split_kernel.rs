//! Builds a split kernel from Debian's source of Linux 6.12.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::cache::content_key;
use crate::error::{At, Error, Result};
use crate::kbuild::{KMOD_SOURCES, kbuild};
use crate::kernel_config::Config;
use crate::tool::Tool;
use crate::{Architecture, Cache, Kernel, KernelSpec, Notice};

const PATCH: &str = include_str!("../kernel/split.patch");
const SMALL_CONFIG: &str = include_str!("../kernel/small.config");
const X86_CONFIG: &str = include_str!("../kernel/x86.config");
const MIPS_CONFIG: &str = include_str!("../kernel/mips.config");
const WRITER_SETS_CONFIG: &str = include_str!("../kernel/writer-sets.config");
const PACKAGE: &str = "linux-source-6.12";

/// In the build folder: the source, and the patch that it has.
const SOURCE: &str = "linux";
const APPLIED_PATCH: &str = "linux/applied.patch";
const PARTIAL_SOURCE: &str = "linux.partial";

/// One build of a split kernel. Another in the same folder compiles only what has changed.
#[must_use]
pub struct SplitKernelBuild {
    cache: Cache,
    rewriter: PathBuf,
    architecture: Architecture,
    folder: Option<PathBuf>,
    configs: Vec<PathBuf>,
    has_writer_sets: bool,
}

impl SplitKernelBuild {
    /// A build in the cache, with a small configuration. `rewriter` is the `elfsplit` command.
    pub fn new(cache: &Cache, rewriter: impl Into<PathBuf>) -> Self {
        let architecture = Architecture::default();
        Self {
            cache: cache.clone(),
            rewriter: rewriter.into(),
            architecture,
            folder: None,
            configs: Vec::new(),
            has_writer_sets: false,
        }
    }

    /// Builds in this folder, which must be new, empty, or that of an earlier build.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Builds for this machine, and not for x86-64.
    pub fn architecture(self, architecture: Architecture) -> Self {
        Self { architecture, ..self }
    }

    /// Whether isolated modules can load, and the kernel checks its calls through their memory.
    pub fn writer_sets(self, has_writer_sets: bool) -> Self {
        Self { has_writer_sets, ..self }
    }

    /// Lays the options in this file over the configuration so far.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.configs.push(file.into());
        self
    }

    /// Fetches, patches, configures and compiles.
    pub fn run(&self) -> Result<Kernel> {
        let config = self.wishes()?;
        Tool::FOR_KERNELS.into_iter().try_for_each(|tool| tool.path().map(drop))?;
        self.architecture.check_cross_compiler()?;
        self.has_writer_sets.then(|| Tool::PAHOLE.path()).transpose()?;
        let rewriter = self.rewriter.canonicalize().at(&self.rewriter)?;
        let folder = self.open_folder()?;
        let _lock =
            self.cache.lock(&format!("builds/{}", content_key([folder.as_os_str().as_bytes()])))?;

        self.prepare_source(&folder)?;
        self.cache.notify(Notice::BuildingKernel(folder.clone()));
        let make = |arguments: &[&str]| {
            kbuild(&folder.join(SOURCE), |make| {
                make.args(self.architecture.make_arguments());
                make.arg(format!("O={}", folder.display()))
                    .args(arguments)
                    .env("ELFSPLIT", &rewriter)
            })
        };
        let (wishes, granted) = (folder.join("wishes.config"), folder.join(".config"));
        fs::write(&wishes, config.text()).at(&wishes)?;
        make(&["KCONFIG_ALLCONFIG=wishes.config", "allnoconfig"])?;
        let mut result = Config::default();
        result.add(&fs::read_to_string(&granted).at(&granted)?, &granted)?;
        config.check_granted(&result)?;
        // The other images that MIPS has need more tools.
        make(if self.architecture.is_mips() { &["vmlinux", "modules"] } else { &["all"] })?;
        Kernel::open(&self.cache, &KernelSpec::Root(folder))
    }

    fn wishes(&self) -> Result<Config> {
        let mut config = Config::default();
        config.add(SMALL_CONFIG, Path::new("kernel/small.config"))?;
        let (text, name) = match self.architecture {
            Architecture::X86_64 => (X86_CONFIG.into(), "kernel/x86.config"),
            Architecture::MipsLittle => {
                (format!("{MIPS_CONFIG}CONFIG_CPU_LITTLE_ENDIAN=y"), "kernel/mips.config")
            }
            Architecture::MipsBig => {
                (format!("{MIPS_CONFIG}CONFIG_CPU_BIG_ENDIAN=y"), "kernel/mips.config")
            }
        };
        config.add(&text, Path::new(name))?;
        if self.has_writer_sets {
            if self.architecture.is_mips() {
                return Err(Error::BadSetting("writer sets are for x86-64 only".into()));
            }
            config.add(WRITER_SETS_CONFIG, Path::new("kernel/writer-sets.config"))?;
        }
        for file in &self.configs {
            config.add(&fs::read_to_string(file).at(file)?, file)?;
        }
        Ok(config)
    }

    fn open_folder(&self) -> Result<PathBuf> {
        // The two share no object file, so each keeps its own.
        let variant = if self.has_writer_sets { "-writer-sets" } else { "" };
        let name = format!("{}split-kernel{variant}", self.architecture.tool_prefix());
        let folder = self.folder.clone().unwrap_or_else(|| self.cache.root().join(name));
        let folder = std::path::absolute(&folder).at(&folder)?;
        let is_plain = |c: char| c.is_alphanumeric() || "/._+-@".contains(c);
        if !folder.to_str().is_some_and(|path| path.chars().all(is_plain)) {
            let cause = "Kbuild takes only letters, digits and ._+-@ in a folder's path";
            return Err(Error::bad_input(&folder, cause));
        }
        fs::create_dir_all(&folder).at(&folder)?;
        let mut entries = fs::read_dir(&folder).at(&folder)?.flatten();
        let is_ours = folder.join(APPLIED_PATCH).is_file()
            || entries.all(|entry| entry.file_name() == PARTIAL_SOURCE);
        if !is_ours {
            return Err(Error::bad_input(&folder, "is neither empty nor a split kernel's folder"));
        }
        folder.canonicalize().at(&folder)
    }

    /// Leaves alone each file that is up to date, since make goes by their times.
    fn prepare_source(&self, folder: &Path) -> Result<()> {
        let (source, applied) = (folder.join(SOURCE), folder.join(APPLIED_PATCH));
        if !source.exists() {
            let partial = folder.join(PARTIAL_SOURCE);
            self.unpack(&partial)?;
            apply_patch(&partial)?;
            fs::rename(&partial, &source).at(&source)?;
        } else if fs::read(&applied).at(&applied)? != PATCH.as_bytes() {
            patch(&source, &["--reverse"])?;
            apply_patch(&source)?;
        }
        let runtime = source.join("security/elfsplit");
        fs::create_dir_all(&runtime).at(&runtime)?;
        for &(name, bytes) in KMOD_SOURCES {
            let path = runtime.join(name);
            if fs::read(&path).ok().as_deref() != Some(bytes) {
                fs::write(&path, bytes).at(&path)?;
            }
        }
        Ok(())
    }

    fn unpack(&self, tree: &Path) -> Result<()> {
        let archive = self.cache.package(PACKAGE)?.join(format!("usr/src/{PACKAGE}.tar.xz"));
        if tree.exists() {
            fs::remove_dir_all(tree).at(tree)?;
        }
        fs::create_dir(tree).at(tree)?;
        Tool::TAR.run(|tar| {
            tar.arg("-xf").arg(archive).arg("-C").arg(tree).arg("--strip-components=1")
        })?;
        Ok(())
    }
}

fn apply_patch(tree: &Path) -> Result<()> {
    let file = tree.join("applied.patch");
    fs::write(&file, PATCH).at(&file)?;
    patch(tree, &[])
}

/// Allows no fuzz: a hook in the wrong place would leave code unhardened in silence.
fn patch(tree: &Path, more: &[&str]) -> Result<()> {
    let flags = ["-p1", "--force", "--fuzz=0", "--no-backup-if-mismatch", "--input=applied.patch"];
    Tool::PATCH.run(|patch| patch.current_dir(tree).args(flags).args(more).arg("--quiet")).map(drop)
}
