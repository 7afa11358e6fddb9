//! Both ends of a timed call. `kmod/calibrate.c` describes the protocol.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command};
use std::thread;

use anyhow::{Context, Result, bail};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::cli::complain;

const PATH: &str = "/dev/elfsplit-calibrate";
const CALL_OFFSET: u64 = 1 << 20;
/// Exists where modules can be carved.
const CARVE_PATH: &str = "/dev/elfsplit-carve";
const CARVED_OFFSET: u64 = 2 << 20;
/// Above this bit, the argument of the timed function says how many loads to make.
const LOADS_SHIFT: u32 = 20;

/// A channel between a caller in the kernel and a server in user space.
pub struct Device {
    file: File,
    /// The program of the carved modules' channel. Without one, a thread answers bare calls.
    program: Option<Child>,
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(program) = &mut self.program {
            _ = program.kill().and_then(|()| program.wait());
        }
    }
}

impl Device {
    /// Opens a channel of its own, with a server for so many calls of up to so many bytes.
    pub fn open(calls: usize, max_bytes: usize) -> Result<Device> {
        let mut device = Device { file: Self::open_file()?, program: None };
        if Path::new(CARVE_PATH).exists() {
            device.start_program().context("cannot start the program that answers")?;
        } else {
            device.serve(calls, max_bytes)?;
        }
        Ok(device)
    }

    fn start_program(&mut self) -> Result<()> {
        let identity = fastrand::u64(..1 << 48);
        self.file.read_at(&mut [], CARVED_OFFSET + identity).context(PATH)?;
        let mut program = File::from(memfd_create("calibrate-user", MemfdFlags::CLOEXEC)?);
        program.write_all(&elfsplit::timing_program(identity)?)?;
        let path = format!("/proc/self/fd/{}", program.as_raw_fd());
        self.program = Some(Command::new(path).spawn()?);
        Ok(())
    }

    fn open_file() -> Result<File> {
        match File::options().read(true).write(true).open(PATH) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{PATH} is missing; load elfsplit.ko first")
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("{PATH}: permission denied; run this as root")
            }
            result => result.context(PATH),
        }
    }

    /// Starts a thread that answers this many calls. If it fails, the next call times out.
    fn serve(&self, calls: usize, max_bytes: usize) -> Result<()> {
        let file = self.file.try_clone().context(PATH)?;
        let mut request = vec![0; max_bytes];
        let mut answer = move |_| -> io::Result<()> {
            file.read_at(&mut request, 0)?;
            file.write_at(&[], 0).map(drop)
        };
        let server = move || {
            let result = (0..calls).try_for_each(&mut answer);
            if let Err(error) = result.with_context(|| format!("{PATH}: cannot answer a call")) {
                complain(&error);
            }
        };
        thread::Builder::new().spawn(server).map(drop).context("cannot start a thread")
    }

    /// The nanoseconds, by the kernel's clock, of one call that passes this many bytes.
    pub fn call(&self, bytes: usize) -> Result<u64> {
        let first = if self.program.is_some() { CARVED_OFFSET } else { CALL_OFFSET };
        self.time(first + bytes as u64)
            .with_context(|| format!("{PATH}: a call with {bytes} bytes failed"))
    }

    /// The same for one in which the program makes so many loads, if it can make any.
    pub fn call_with_loads(&self, loads: u64) -> Result<Option<u64>> {
        let time = self.program.as_ref().map(|_| self.time(CARVED_OFFSET + (loads << LOADS_SHIFT)));
        time.transpose().with_context(|| format!("{PATH}: a call with {loads} loads failed"))
    }

    fn time(&self, offset: u64) -> io::Result<u64> {
        let mut nanoseconds = [0; 8];
        self.file.read_exact_at(&mut nanoseconds, offset).map(|()| u64::from_ne_bytes(nanoseconds))
    }
}
