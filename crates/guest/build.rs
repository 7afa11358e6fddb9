//! Embeds the sources in `kmod/`, so that an installed program can build `elfsplit.ko`.

use std::{env, fs, io, path::Path};

#[path = "src/litter.rs"]
mod litter;

fn main() -> io::Result<()> {
    let folder = |variable| env::var_os(variable).ok_or(io::ErrorKind::NotFound);
    // A link in the checkout, which `cargo package` replaces with the files.
    let kmod = Path::new(&folder("CARGO_MANIFEST_DIR")?).join("kmod");
    println!("cargo::rerun-if-changed=kmod");

    let mut rows = Vec::new();
    for entry in fs::read_dir(&kmod)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if path.is_file() && !litter::is_build_litter(&name.to_string_lossy()) {
            // No absolute path: Cargo reuses this table for a copy of the sources in another folder.
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/kmod/", {name:?})"#);
            rows.push(format!("({name:?}, include_bytes!({path})),"));
        }
    }
    rows.sort();
    let table = Path::new(&folder("OUT_DIR")?).join("kmod_sources.rs");
    fs::write(table, format!("&[{}]", rows.concat()))
}
