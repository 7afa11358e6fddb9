//! Talks to `elfsplit.ko`. Its `views.h` and `view_device.c` have the same layouts.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;

use crate::file::MAX_NAME;
use crate::patterns::SERVICES;
use crate::{Error, Granularity, Result, Spans, Text, View};

const DEVICE: &str = "/dev/elfsplit-view";
const PROTOCOL: u32 = 1;

const ESRCH: i32 = 3;
const EPROTO: i32 = 71;

/// What happens when masked code is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The process is killed.
    Enforce = 0,
    /// It is logged and unmasked.
    Audit = 1,
}

const LEARN_BLOCKS: u32 = 2;
const LEARN_FUNCTIONS: u32 = 3;

enum Verb {
    Install,
    EnterAtExec,
    EnterAtChildExec,
    Bind,
    Unbind,
}

/// A text as an installed view has it now.
pub(crate) struct Record {
    /// Without functions and subsystems.
    pub text: Text,
    /// `None` for a module that has been unloaded.
    pub address: Option<u64>,
    /// What no view masks.
    pub spared: Spans,
}

/// The open device. A view that it has installed stays at least until this is dropped.
pub struct Device {
    file: File,
    /// Whether its view began empty, so that all that it keeps has run.
    pub(crate) is_learning: bool,
}

impl Device {
    /// Opens it, which needs root.
    pub fn open() -> Result<Self> {
        let file = File::options().read(true).write(true).open(DEVICE);
        file.map(|file| Device { file, is_learning: false }).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound => "missing; load elfsplit.ko, on a stock x86-64 kernel".into(),
                ErrorKind::PermissionDenied => {
                    "only root may use views, from outside any view and without lockdown".into()
                }
                _ => error.to_string(),
            };
            Error::kernel(DEVICE, cause)
        })
    }

    /// Installs a view. The kernel's log and status will show `name`.
    pub fn install(&mut self, view: &View, name: &str, mode: Mode) -> Result<()> {
        view.check_kernel()?;
        self.send_request(mode as u32, name, &view.texts)
    }

    /// Installs a view that keeps nothing, and unmasks all that is reached.
    pub fn start_learning(&mut self, name: &str, granularity: Granularity) -> Result<()> {
        let mode = if granularity == Granularity::Block { LEARN_BLOCKS } else { LEARN_FUNCTIONS };
        self.is_learning = true;
        self.send_request(mode, name, &[])
    }

    /// Gives the view to this thread's process when it next calls `execve`.
    pub fn enter_at_exec(&mut self) -> Result<()> {
        self.send(Verb::EnterAtExec, 0, &[])
    }

    /// Gives it to the next child of this thread that calls `execve`.
    pub fn enter_at_child_exec(&mut self) -> Result<()> {
        self.send(Verb::EnterAtChildExec, 0, &[])
    }

    /// Gives it to every process that executes this file, from now on.
    pub fn bind(&mut self, executable: &File) -> Result<()> {
        self.send(Verb::Bind, executable.as_raw_fd() as u32, &[])
    }

    /// Ends a file's binding, and returns whether it had one.
    pub fn unbind(&mut self, executable: &File) -> Result<bool> {
        match self.write(Verb::Unbind, executable.as_raw_fd() as u32, &[]) {
            Err(error) if error.raw_os_error() == Some(ESRCH) => Ok(false),
            result => result.map(|()| true).map_err(explain),
        }
    }

    pub(crate) fn records(&mut self) -> Result<Vec<Record>> {
        let mut bytes = Vec::with_capacity(1 << 20);
        self.file.rewind().and_then(|()| self.file.read_to_end(&mut bytes)).map_err(explain)?;
        let (mut rest, mut records) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            records.push(take_record(&mut rest).ok_or(Error::kernel(DEVICE, "a record is cut"))?);
        }
        Ok(records)
    }

    fn send_request(&mut self, mode: u32, name: &str, texts: &[Text]) -> Result<()> {
        let mut patterns: Vec<u8> =
            SERVICES.all.iter().flat_map(|pattern| pattern.bytes().chain([0])).collect();
        patterns.resize(patterns.len().next_multiple_of(8), 0);
        let name = name.replace(|letter: char| !letter.is_ascii_graphic(), "_");

        let mut request = Vec::new();
        put_words(&mut request, [mode, patterns.len() as u32]);
        put_name(&mut request, &name);
        request.extend(patterns);
        for text in texts {
            put_name(&mut request, &text.name);
            put_words(&mut request, [text.fingerprint.0, text.fingerprint.1]);
            // The address and the spared spans.
            put_words(&mut request, [0; 6]);
            put_words(&mut request, [text.size, text.kept.iter().len() as u32]);
            put_words(&mut request, text.kept.iter().flat_map(|span| [span.start, span.end]));
        }
        self.send(Verb::Install, 0, &request)
    }

    fn send(&mut self, verb: Verb, descriptor: u32, rest: &[u8]) -> Result<()> {
        self.write(verb, descriptor, rest).map_err(explain)
    }

    fn write(&mut self, verb: Verb, descriptor: u32, rest: &[u8]) -> io::Result<()> {
        let mut command = Vec::new();
        put_words(&mut command, [PROTOCOL, verb as u32, descriptor, 0]);
        command.extend(rest);
        self.file.write_all(&command)
    }
}

fn explain(error: io::Error) -> Error {
    let cause = match error.kind() {
        _ if error.raw_os_error() == Some(EPROTO) => "elfsplit.ko is from another release".into(),
        ErrorKind::StorageFull => "1,024 different views are installed, which is the limit".into(),
        ErrorKind::ArgumentListTooLong => "the view exceeds the kernel's limit of 32 MiB".into(),
        ErrorKind::PermissionDenied => "process 1 cannot have a view".into(),
        ErrorKind::NotFound | ErrorKind::ResourceBusy | ErrorKind::Unsupported => {
            "this kernel cannot have views now; its log says why".into()
        }
        _ => error.to_string(),
    };
    Error::kernel(DEVICE, cause)
}

fn put_words(bytes: &mut Vec<u8>, words: impl IntoIterator<Item = u32>) {
    bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
}

fn put_name(bytes: &mut Vec<u8>, name: &str) {
    let end = bytes.len() + MAX_NAME + 1;
    bytes.extend(name.bytes().take(MAX_NAME));
    bytes.resize(end, 0);
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn take_pair(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    Some((u32::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?)))
}

fn take_spans(bytes: &mut &[u8], count: u32) -> Option<Spans> {
    (0..count).map(|_| take_pair(bytes).map(|(start, end)| start..end)).collect()
}

fn take_record(bytes: &mut &[u8]) -> Option<Record> {
    let name = take::<{ MAX_NAME + 1 }>(bytes)?;
    let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?).into_owned();
    let fingerprint = take_pair(bytes)?;
    let address = Some(u64::from_le_bytes(take(bytes)?)).filter(|&address| address != 0);
    let spared = take_spans(bytes, 2)?;
    let (size, count) = take_pair(bytes)?;
    let kept = take_spans(bytes, count)?;
    let (functions, subsystems) = Default::default();
    Some(Record {
        text: Text { name, fingerprint, size, kept, functions, subsystems },
        address,
        spared,
    })
}
