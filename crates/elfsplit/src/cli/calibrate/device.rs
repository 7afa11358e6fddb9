//! Both ends of a timed call. `kmod/calibrate.c` describes the protocol.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::thread;

use anyhow::{Context, Result, bail};

use crate::cli::complain;

const PATH: &str = "/dev/elfsplit-calibrate";
const CALL_OFFSET: u64 = 1 << 20;

/// A channel between a caller in the kernel and a server in user space.
pub struct Device(File);

impl Device {
    /// Opens a channel of its own.
    pub fn open() -> Result<Device> {
        match File::options().read(true).write(true).open(PATH) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{PATH} is missing; load elfsplit.ko first")
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("{PATH}: permission denied; run this as root")
            }
            result => result.map(Device).context(PATH),
        }
    }

    /// Starts a thread that answers this many calls. If it fails, the next call times out.
    pub fn serve(&self, calls: usize, max_bytes: usize) -> Result<()> {
        let file = self.0.try_clone().context(PATH)?;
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
        let mut nanoseconds = [0; 8];
        let result = self.0.read_exact_at(&mut nanoseconds, CALL_OFFSET + bytes as u64);
        result.with_context(|| format!("{PATH}: a call with {bytes} bytes failed"))?;
        Ok(u64::from_ne_bytes(nanoseconds))
    }
}
