//! Finds and reads the C types of the kernel that a module was built for.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use elfsplit::KernelTypes;

use super::files;

/// A command's options for each release, since `--kernel /` may hold several.
pub struct PerKernel<'a, T, F> {
    root: Option<&'a Path>,
    options: F,
    known: Mutex<HashMap<String, Result<Arc<T>, String>>>,
}

impl<'a, T, F: Fn(KernelTypes) -> T> PerKernel<'a, T, F> {
    pub fn new(root: Option<&'a Path>, options: F) -> Self {
        Self { root, options, known: Mutex::default() }
    }

    pub fn get(&self, release: String) -> Result<Arc<T>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let options = known.entry(release).or_insert_with_key(|release| {
            let types = read(self.root, release).map_err(|error| format!("{error:#}"))?;
            Ok(Arc::new((self.options)(types)))
        });
        options.clone().map_err(|message| anyhow!(message))
    }
}

fn read(root: Option<&Path>, release: &str) -> Result<KernelTypes> {
    let images = match root {
        Some(root) => vec![root.join(format!("boot/vmlinuz-{release}")), root.join("vmlinux")],
        None => {
            let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
            ensure!(
                running.trim() == release,
                "built for the kernel {release}, which is not the running one; give --kernel ROOT \
                 for its types, such as --kernel \"$(elfsplit kernel {})\"",
                release.split('.').take(2).collect::<Vec<_>>().join(".")
            );
            vec!["/sys/kernel/btf/vmlinux".into()]
        }
    };
    let image = images.iter().find(|image| image.exists()).unwrap_or(&images[0]);
    let read = || -> Result<_> { Ok(KernelTypes::new(&fs::read(image)?)?) };
    let types = read().with_context(|| format!("the kernel's types: {}", image.display()))?;

    let root = root.unwrap_or(Path::new("/"));
    let packaged = ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules").join(release));
    let is_build_folder = image.starts_with(root.join("vmlinux"));
    let folder = packaged.into_iter().find(|folder| folder.is_dir());
    let folder = folder.or(is_build_folder.then(|| root.into()));
    let modules = folder.map(|folder| guest::module_files(&folder)).transpose()?;
    let by_name: HashMap<_, _> = (modules.into_iter().flatten())
        .filter_map(|path| Some((guest::module_name(&path)?, path)))
        .collect();
    Ok(types
        .with_modules(move |name| files::read_module(by_name.get(&name.replace('-', "_"))?).ok()))
}
