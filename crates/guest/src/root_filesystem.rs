//! Decides what is in the guest's root, and what it does before the command.

use std::path::Path;

use crate::error::{Error, Result};
use crate::guest::{Content, Source};
use crate::initramfs::Initramfs;
use crate::{Guest, ModuleSet, busybox, host_program};

/// Writes the initramfs and returns its size. Without a script, the guest runs a shell.
pub(crate) fn write(guest: &Guest, script: Option<&str>, archive: &Path) -> Result<u64> {
    let (modules, loads) = gather_modules(guest)?;
    let mut root = Initramfs::default();
    let architecture = guest.kernel.architecture();
    root.copy(&busybox::program(&guest.kernel.cache, architecture)?, Path::new("/bin/busybox"))?;
    root.add("/init", 0o755, include_bytes!("init.sh"));
    root.add("/usr/local/bin/disk", 0o755, include_bytes!("disk.sh"));
    if architecture.is_mips() {
        root.add("/usr/local/bin/elfsplit", 0o755, include_bytes!("elfsplit.sh"));
    }
    if guest.machine.mouse {
        root.add("/usr/local/bin/mouse", 0o755, include_bytes!("mouse.sh"));
    }
    root.add("/etc/passwd", 0o644, b"root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n");
    root.add("/etc/group", 0o644, b"root:x:0:\nuser:x:1000:\n");
    root.add("/guest/setup", 0o644, setup_script(guest, &modules, &loads)?.into_bytes());
    if let Some(script) = script {
        root.add("/guest/command", 0o644, script.as_bytes());
    }
    add_modules(&mut root, &modules, guest.kernel.release());
    for (path, content) in &guest.files {
        match content {
            Content::Bytes(bytes) => root.add(path, 0o755, bytes),
            Content::Copy(host) => root.copy(host, path)?,
            Content::Program(host) => host_program::add(&mut root, architecture, host, path)?,
        }
    }
    root.write(archive)
}

/// Quotes words so that the shell takes them as text.
pub(crate) fn quote<'w>(words: impl IntoIterator<Item = &'w str>) -> Result<String> {
    shlex::try_join(words).map_err(|cause| Error::BadSetting(cause.to_string()))
}

/// Returns all that goes in the guest, and the names of those to load.
fn gather_modules<'k>(guest: &Guest<'k>) -> Result<(ModuleSet<'k>, Vec<String>)> {
    let mut modules = ModuleSet::new(guest.kernel)?;
    for folder in &guest.overlays {
        modules.offer_folder(folder)?;
    }
    // Every file is on offer before any dependency is looked up.
    let mut names = Vec::new();
    for request in &guest.modules {
        names.push(match &request.source {
            Source::Name(name) => name.clone(),
            Source::File(path) => modules.offer_file(path)?,
        });
    }
    let mut loads = Vec::new();
    for (request, name) in guest.modules.iter().zip(names) {
        let added = modules.add(&name)?;
        if request.load {
            loads.extend(added);
        }
    }
    if let Some(name) = guest.parameters.keys().find(|name| modules.load_order(name).is_empty()) {
        return Err(Error::BadSetting(format!(
            "a parameter is for {name}, which is not in the guest"
        )));
    }
    Ok((modules, loads))
}

fn setup_script(guest: &Guest, modules: &ModuleSet, loads: &[String]) -> Result<String> {
    let mut script = String::new();
    let mut has_nvme = false;
    for module in loads.iter().flat_map(|name| modules.load_order(name)) {
        // These may fail: crc32c_intel, for one, refuses a CPU without SSE 4.2.
        for wish in modules.soft_dependencies(module.name()) {
            script += &format!("modprobe -q {wish}\n");
        }
        let parameters = guest.parameters.get(module.name()).into_iter().flatten();
        let words = ["load", module.name()].into_iter().chain(parameters.map(String::as_str));
        script += &(quote(words)? + "\n");
        has_nvme |= module.name() == "nvme";
    }
    if has_nvme {
        for disk in 1..=guest.machine.disks.len() {
            script += &format!("await_disk {disk}\n");
        }
    }
    Ok(script)
}

/// Adds the modules with the tables that `modprobe`, and so the kernel's own requests, go by.
fn add_modules<'a>(root: &mut Initramfs<'a>, modules: &'a ModuleSet, release: &str) {
    let folder = Path::new("/lib/modules").join(release);
    let (mut dependencies, mut aliases) = (String::new(), String::new());
    for module in modules.iter() {
        let name = module.name();
        root.add(folder.join(format!("{name}.ko")), 0o644, module.bytes());
        // modprobe loads a line from its end.
        let needed = modules.load_order(name).into_iter().rev().skip(1);
        let needed: String = needed.map(|other| format!(" {}.ko", other.name())).collect();
        dependencies += &format!("{name}.ko:{needed}\n");
        aliases.extend(module.aliases().map(|alias| format!("alias {alias} {name}\n")));
    }
    root.add(folder.join("modules.dep"), 0o644, dependencies.into_bytes());
    root.add(folder.join("modules.alias"), 0o644, aliases.into_bytes());
}
