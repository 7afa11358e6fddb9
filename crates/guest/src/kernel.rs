//! Finds or fetches a kernel's image and modules.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{At, Error, Result};
use crate::{Cache, KernelSpec, Series, apt};

/// A kernel on disk, ready to boot.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) cache: Cache,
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
            KernelSpec::Release(release) => {
                check_release(release)?;
                Kernel::in_package(cache, Path::new("/"), release)
                    .or_else(|_| Kernel::fetch(cache, release))
            }
            KernelSpec::Root(root) => Kernel::in_folder(cache, root),
        }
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
            apt::unpack(cache, &format!("linux-image-{release}"), folder)
        })?;
        Kernel::in_package(cache, &root, release)
    }

    fn in_folder(cache: &Cache, root: &Path) -> Result<Kernel> {
        if !root.is_dir() {
            return Err(Error::bad_input(root, "not 6.1, 6.12 or a kernel's folder"));
        }
        let root = &root.canonicalize().at(root)?;
        if let Ok(release) = fs::read_to_string(root.join("include/config/kernel.release")) {
            let image = root.join("arch/x86/boot/bzImage");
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
                "no kernel here: expected boot/vmlinuz-RELEASE or arch/x86/boot/bzImage",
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
        fs::File::open(&image).at(&image)?;
        Ok(Kernel {
            cache: cache.clone(),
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
        apt::dependencies(cache, package)?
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

/// A release comes from input files, and becomes part of paths and package names.
fn check_release(release: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || ".+-_~".contains(c);
    if release.starts_with(|c: char| c.is_ascii_digit()) && release.chars().all(plain) {
        return Ok(());
    }
    Err(Error::BadSetting(format!("{release:?} is not a kernel release")))
}
