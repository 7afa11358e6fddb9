//! The host's programs that this crate runs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{At, Error, Result};

/// A program, and the Debian package to name when it is missing.
#[derive(Clone, Copy)]
pub(crate) struct Tool {
    program: &'static str,
    package: &'static str,
}

impl Tool {
    pub const APT_CACHE: Tool = Tool::new("apt-cache", "apt");
    pub const APT_GET: Tool = Tool::new("apt-get", "apt");
    pub const DPKG_DEB: Tool = Tool::new("dpkg-deb", "dpkg");
    pub const DPKG_SOURCE: Tool = Tool::new("dpkg-source", "dpkg-dev");
    pub const LDD: Tool = Tool::new("ldd", "libc-bin");
    pub const MAKE: Tool = Tool::new("make", "make");
    pub const PATCH: Tool = Tool::new("patch", "patch");
    pub const QEMU: Tool = Tool::new("qemu-system-x86_64", "qemu-system-x86");
    pub const SETPRIV: Tool = Tool::new("setpriv", "util-linux");

    pub const PAHOLE: Tool = Tool::new("pahole", "pahole");
    pub const TAR: Tool = Tool::new("tar", "tar");
    /// What unpacking and building a kernel takes, besides a compiler.
    pub const FOR_KERNELS: [Tool; 6] = [
        Tool::new("bc", "bc"),
        Tool::new("bison", "bison"),
        Tool::new("flex", "flex"),
        Tool::new("openssl", "openssl"),
        Tool::new("perl", "perl"),
        Tool::new("xz", "xz-utils"),
    ];

    pub const fn new(program: &'static str, package: &'static str) -> Tool {
        Tool { program, package }
    }

    pub fn path(self) -> Result<PathBuf> {
        let Tool { program, package } = self;
        find_program(Path::new(program)).ok_or(Error::MissingTool { program, package })
    }

    pub fn failed(self, output: &str) -> Error {
        Error::ToolFailed { program: self.program, output: output.trim_end().to_owned() }
    }

    /// Runs the program to its end and returns its standard output.
    pub fn run(self, arrange: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
        let path = self.path()?;
        let mut command = Command::new(&path);
        command.env("LC_ALL", "C").stdin(Stdio::null());
        let output = arrange(&mut command).output().at(&path)?;
        if !output.status.success() {
            // `patch` complains on its standard output.
            let complaint = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
            return Err(self.failed(&String::from_utf8_lossy(complaint)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Looks a bare name up in `$PATH` and in the `sbin` folders, which only root has there.
pub(crate) fn find_program(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return program.is_file().then(|| program.to_owned());
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
