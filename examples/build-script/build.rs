//! Compiles `src/checksum.c` as kernel code, and leaves the split object in `OUT_DIR`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use elfsplit::SplitOptions;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/checksum.c");
    let objects = cc::Build::new()
        .file("src/checksum.c")
        .pic(false)
        .debug(false)
        .flags(["-fno-pie", "-mcmodel=kernel", "-mno-red-zone", "-mno-sse"])
        .try_compile_intermediates()?;

    // A seed keeps the build reproducible.
    let options = SplitOptions { seed: Some(1), ..SplitOptions::default() };
    let split = elfsplit::split(&fs::read(&objects[0])?, &options)?;

    // The library prints nothing, so what to tell the user is the caller's choice.
    for function in &split.report.left_alone {
        println!("cargo::warning={} is not hardened: {}", function.name, function.reason);
    }
    println!("cargo::rustc-env=HARDENED_FUNCTIONS={}", split.report.hardened);
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("checksum.o"), split.bytes)?;
    Ok(())
}
