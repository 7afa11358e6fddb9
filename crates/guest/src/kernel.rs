//! Finds or fetches a kernel's image and modules.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::apt::{self, Index};
use crate::error::{At, Error, Result};
use crate::kernel_spec::MALTA;
use crate::{Architecture, Cache, KernelSpec, Series};

/// A kernel on disk, ready to boot.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) cache: Cache,
    architecture: Architecture,
    root: PathBuf,
    release: String,
    image: PathBuf,
    modules: PathBuf,
}

impl Kernel {
    /// Finds the kernel, downloading it if the cache does not have it.
    pub fn open(cache: &Cache, spec: &KernelSpec) -> Result<Kernel> {
        match spec {
            KernelSpec::Stock(series) => Kernel::fetch(cache, &current_release(cache, *series)?),
            KernelSpec::Release(flavour) if flavour == MALTA => {
                Kernel::fetch(cache, &current_malta_release(cache)?)
            }
            KernelSpec::Release(release) => {
                check_release(release)?;
                Kernel::in_package(cache, Path::new("/"), release)
                    .or_else(|_| Kernel::fetch(cache, release))
            }
            KernelSpec::Root(root) => Kernel::in_folder(cache, root),
        }
    }

    /// What it runs on.
    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// What `uname -r` prints in the guest.
    pub fn release(&self) -> &str {
        &self.release
    }

    /// The unpacked package or the build folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The bootable image.
    pub fn image(&self) -> &Path {
        &self.image
    }

    /// The folder of modules as shipped, compressed or not.
    pub fn modules(&self) -> &Path {
        &self.modules
    }

    /// Whether it is a split kernel, which has `elfsplit.ko` built in.
    pub fn is_split(&self) -> bool {
        let list = fs::read_to_string(self.modules.join("modules.builtin")).unwrap_or_default();
        list.lines().any(|module| module.ends_with("/elfsplit.ko"))
    }

    fn fetch(cache: &Cache, release: &str) -> Result<Kernel> {
        let root = cache.entry(&format!("kernels/{release}"), |folder| {
            apt::unpack(
                cache,
                Index::of_release(release),
                &format!("linux-image-{release}"),
                folder,
            )
        })?;
        Kernel::in_package(cache, &root, release)
    }

    fn in_folder(cache: &Cache, root: &Path) -> Result<Kernel> {
        if !root.is_dir() {
            return Err(Error::bad_input(root, "not 6.1, 6.12, mips or a kernel's folder"));
        }
        let root = &root.canonicalize().at(root)?;
        if let Ok(release) = fs::read_to_string(root.join("include/config/kernel.release")) {
            let config = fs::read_to_string(root.join(".config")).unwrap_or_default();
            let is_mips = config.lines().any(|line| line == "CONFIG_MIPS=y");
            let image = root.join(if is_mips { "vmlinux" } else { "arch/x86/boot/bzImage" });
            return Kernel::checked(cache, root, release.trim(), image, root.clone());
        }
        let mut releases: Vec<String> = (fs::read_dir(root.join("boot")).into_iter().flatten())
            .filter_map(|file| {
                Some(file.ok()?.file_name().to_str()?.strip_prefix("vmlinuz-")?.into())
            })
            .collect();
        releases.sort();
        match releases.as_slice() {
            [release] => Kernel::in_package(cache, root, release),
            [] => Err(Error::bad_input(
                root,
                "no kernel here: expected boot/vmlinuz-RELEASE, arch/x86/boot/bzImage or a MIPS build's vmlinux",
            )),
            _ => Err(Error::bad_input(
                root,
                format!("several kernels here: {}", releases.join(", ")),
            )),
        }
    }

    fn in_package(cache: &Cache, root: &Path, release: &str) -> Result<Kernel> {
        let modules = ["lib/modules", "usr/lib/modules"]
            .into_iter()
            .map(|folder| root.join(folder).join(release))
            .find(|folder| folder.is_dir())
            .ok_or_else(|| Error::bad_input(root, format!("has no lib/modules/{release}")))?;
        Kernel::checked(cache, root, release, root.join(format!("boot/vmlinuz-{release}")), modules)
    }

    fn checked(
        cache: &Cache,
        root: &Path,
        release: &str,
        image: PathBuf,
        modules: PathBuf,
    ) -> Result<Kernel> {
        check_release(release)?;
        Ok(Kernel {
            cache: cache.clone(),
            architecture: architecture_of(&image)?,
            root: root.into(),
            release: release.into(),
            image,
            modules,
        })
    }
}

/// Asks apt once and remembers, so that later runs agree with each other and work offline.
fn current_release(cache: &Cache, series: Series) -> Result<String> {
    let package = series.meta_package();
    cache.text(&format!("series/{series}"), || {
        apt::dependencies(cache, Index::Host, package)?
            .iter()
            .filter_map(|name| name.strip_prefix("linux-image-"))
            .find(|release| release.starts_with(&format!("{series}.")))
            .map(str::to_owned)
            .ok_or_else(|| Error::Package {
                package: package.into(),
                cause: format!(
                    "it is not Linux {series} here; stock kernels need Debian 12's sources"
                ),
            })
    })
}

fn current_malta_release(cache: &Cache) -> Result<String> {
    let package = format!("linux-image-{MALTA}");
    cache.text("series/mips", || {
        let names = apt::dependencies(cache, Index::Mipsel, &package)?;
        let release = names.iter().find_map(|name| name.strip_prefix("linux-image-"));
        let cause = "it depends on no kernel".into();
        release.map(str::to_owned).ok_or(Error::Package { package, cause })
    })
}

/// A PC's image is no ELF file, and Malta's is.
fn architecture_of(image: &Path) -> Result<Architecture> {
    let mut header = Vec::new();
    fs::File::open(image).and_then(|file| file.take(64).read_to_end(&mut header)).at(image)?;
    match Architecture::of_elf(&header) {
        None if header.starts_with(&object::elf::ELFMAG) => {
            Err(Error::bad_input(image, "is a kernel for neither x86-64 nor MIPS32"))
        }
        known => Ok(known.unwrap_or_default()),
    }
}

/// A release comes from input files, and becomes part of paths and package names.
fn check_release(release: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".+-_~".contains(c);
    if release.starts_with(|c: char| c.is_ascii_digit()) && release.chars().all(plain) {
        return Ok(());
    }
    Err(Error::BadSetting(format!("{release:?} is not a kernel release")))
}
