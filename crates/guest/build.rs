//! Embeds the sources in `kmod/`, so that an installed program can build `elfsplit.ko`.

use std::{env, fs, io, path::Path};

#[path = "src/litter.rs"]
mod litter;

fn main() -> io::Result<()> {
    let folder = |variable| env::var_os(variable).ok_or(io::ErrorKind::NotFound);
    // A link in the checkout, which `cargo package` replaces with the files.
    let kmod = Path::new(&folder("CARGO_MANIFEST_DIR")?).join("kmod").canonicalize()?;
    println!("cargo::rerun-if-changed={}", kmod.display());

    let mut rows = Vec::new();
    for entry in fs::read_dir(&kmod)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if path.is_file() && !litter::is_build_litter(&name.to_string_lossy()) {
            rows.push(format!("({name:?}, include_bytes!({path:?})),"));
        }
    }
    rows.sort();
    let table = Path::new(&folder("OUT_DIR")?).join("kmod_sources.rs");
    fs::write(table, format!("&[{}]", rows.concat()))
}
