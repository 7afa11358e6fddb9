//! Guards against outputs that would destroy an input, or one another.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// One file to rewrite.
pub struct Job {
    pub input: PathBuf,
    pub output: PathBuf,
}

pub struct Clashes<'a> {
    inputs: HashSet<PathBuf>,
    keys: Vec<PathBuf>,
    first_writers: HashMap<&'a Path, &'a Job>,
}

impl<'a> Clashes<'a> {
    pub fn new(jobs: &'a [Job], keys: impl Iterator<Item = &'a PathBuf>) -> Self {
        Self {
            inputs: jobs.iter().filter_map(|job| job.input.canonicalize().ok()).collect(),
            keys: keys.filter_map(|path| path.canonicalize().ok()).collect(),
            first_writers: jobs.iter().rev().map(|job| (job.output.as_path(), job)).collect(),
        }
    }

    fn is_input(&self, path: &Path) -> bool {
        path.exists() && path.canonicalize().is_ok_and(|path| self.inputs.contains(&path))
    }

    fn spare_keys(&self, path: &Path) -> Result<()> {
        let is_key = || path.canonicalize().is_ok_and(|path| self.keys.contains(&path));
        ensure!(
            self.keys.is_empty() || !is_key(),
            "writing {} would replace the key or its certificate",
            path.display()
        );
        Ok(())
    }

    pub fn check(&self, job: &Job) -> Result<()> {
        self.spare_keys(&job.output)?;
        let first = self.first_writers[job.output.as_path()];
        ensure!(
            std::ptr::eq(first, job),
            "{} is already the output of {}",
            job.output.display(),
            first.input.display()
        );
        ensure!(
            !self.is_input(&job.output),
            "the output {} would replace an input, which verify needs",
            job.output.display()
        );
        Ok(())
    }

    pub fn check_report(&self, path: &Path) -> Result<()> {
        self.spare_keys(path)?;
        let report = outputs::identity(path);
        let is_output = self.first_writers.keys().any(|output| outputs::identity(output) == report);
        ensure!(
            !self.is_input(path) && !is_output,
            "{}: the report would replace a module",
            path.display()
        );
        Ok(())
    }
}
