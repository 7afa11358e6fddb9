//! The peer that rewriting is timed beside.

use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;

use crate::OrFail;

/// One process for each file, as objcopy takes no more, with as many at once as there are cores.
pub fn copy_with_objcopy(program: &str, files: &[PathBuf], output: &Path) {
    files.par_iter().with_max_len(1).enumerate().for_each(|(number, file)| {
        let status = Command::new(program).arg(file).arg(output.join(number.to_string())).status();
        assert!(status.or_fail().success());
    });
}
