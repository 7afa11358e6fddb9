//! Rewrites compiled Linux kernel objects: bytes in, bytes and a report out.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let module = elfsplit::decompress(std::fs::read("e1000.ko.xz")?)?;
//! let split = elfsplit::split(&module, &elfsplit::SplitOptions::default())?;
//! println!("{} functions hardened", split.report.hardened);
//! std::fs::write("e1000.ko", split.bytes)?;
//! # Ok(()) }
//! ```
//!
//! | to | call |
//! |---|---|
//! | harden | [`split`], [`split_kernel`], [`split_kernel_with_writer_sets`] |
//! | harden objects before their link | [`split_object`], [`prologues`], [`twin_versions`] |
//! | move | [`pic()`] |
//! | harden or move, and write straight to a file | [`split_to_image`], [`pic_to_image`] |
//! | confine | [`isolate()`] |
//! | profile | [`instrument()`], [`record`], [`graph`] |
//! | move functions to user space, and try faults | [`carve()`], [`inject()`] |
//! | clone, rename, weaken, globalize or localize | [`steps`] |
//! | look | [`inspect()`], [`kernel_release`] |
//! | unpack and pack | [`decompress`], [`Compression::compress`] |
//!
//! No function prints, exits, opens a file or keeps anything between calls, so any number may run
//! at once. A refusal is a typed error, which lacks only the file's name. Called in a rayon pool,
//! a rewrite shares a large object among that pool's threads; otherwise it starts none.
//!
//! The default feature `cli` builds the command. Turn it off to embed only the rewriter.
//! The feature `sign` adds the module `sign`, for module signatures.

#![warn(unnameable_types)]

mod carve;
pub mod graph;
mod inject;
mod inspect;
mod instrument;
mod isolate;
mod kernel_types;
mod machine;
mod objects;
mod options;
mod pic;
pub mod record;
mod report;
#[cfg(feature = "sign")]
pub mod sign;
pub mod steps;

use elfmodel::container::strip_signature;
use elfmodel::elf::{Layout, Object};
use rewrite::split::{self as pass, Request};
use x86rewrite::passes::kernel::writers;

pub use annotations::{Annotations, Error as AnnotationError};
pub use carve::{CarveOptions, Carved, CarvedSummary, MovedFunction, carve, timing_program};
pub use elfmodel::container::{Compression, MAX_OBJECT_SIZE, decompress};
pub use elfmodel::elf::Image;
pub use elfmodel::{Error, Result};
pub use inject::{InjectOptions, Injected, inject};
pub use inspect::{
    CarvedForm, Extent, Function, GotEntry, Inspection, InstrumentedForm, IsolatedForm, PicForm,
    SplitForm, Table, Variable, inspect,
};
pub use instrument::{HintError, Hints, InstrumentOptions, instrument};
pub use isolate::{IsolateError, IsolateOptions, isolate};
pub use kernel_types::KernelTypes;
pub use objects::{prologues, split_object, split_to_image, twin_versions};
pub use options::SplitOptions;
pub use pic::{PicOptions, pic, pic_to_image};
pub use profile;
pub use report::{
    GotForm, Instrumented, Isolated, LeftAlone, Moved, Report, UntracedCall, UsedAnnotation,
    WriterSets,
};
pub use rewrite::split::{Hardenings, Stage};
pub use x86rewrite::passes::pic::Rerandomization;

/// A rewritten object, uncompressed and unsigned.
#[derive(Debug)]
pub struct Rewritten {
    /// The file.
    pub bytes: Vec<u8>,
    /// What was done to it.
    pub report: Report,
}

/// The same before its parts are put together, which writing it to a file does not need.
#[derive(Debug)]
pub struct Unwritten<'a> {
    /// The file.
    pub image: Image<'a>,
    /// What was done to it.
    pub report: Report,
}

impl From<Rewritten> for Unwritten<'_> {
    fn from(Rewritten { bytes, report }: Rewritten) -> Self {
        Self { image: bytes.into(), report }
    }
}

impl<'a> Unwritten<'a> {
    fn new(object: Object<'a>, report: Report) -> Result<Self> {
        Ok(Self { image: object.into_image()?, report })
    }

    fn into_memory(self) -> Rewritten {
        Rewritten { bytes: self.image.into_bytes(), report: self.report }
    }
}

/// Gives every function of an uncompressed module or object a hardened copy.
pub fn split(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    split_object(bytes, options, Stage::default())
}

/// Splits a whole kernel: the `vmlinux.o` of a tree that has `kernel/split.patch`.
pub fn split_kernel(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    split_with(machine::split_kernel, bytes, options).map(Unwritten::into_memory)
}

/// The same for an x86-64 kernel with `CONFIG_SPLIT_WRITER_SETS`, whose indirect calls it checks.
pub fn split_kernel_with_writer_sets(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    Layout::of(bytes)?.require_x86("split --writer-sets")?;
    let (checked, outcome) = writers::insert(bytes, &|names| options.exclusion(names))?;
    let dropped_sections = Report::new(&checked, false).dropped_sections;
    let mut split = split_kernel(&checked.write()?, options)?;
    split.report = Report { dropped_sections, ..split.report.with_writer_sets(outcome) };
    Ok(split)
}

fn split_with<'a>(
    pass: impl Fn(&'a [u8], &mut Request) -> Result<(Object<'a>, pass::Outcome)>,
    bytes: &'a [u8],
    options: &SplitOptions,
) -> Result<Unwritten<'a>> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let mut random = labels(input, options.seed);
    let mut request = Request {
        hardenings: options.hardenings,
        exclude: &|names| options.exclusion(names),
        next_label: &mut || random.u64(..),
    };
    let (object, outcome) = pass(input, &mut request)?;
    let mut report =
        Report::new(&object, unsigned.is_some()).with_split(outcome, options.hardenings);
    report.unmatched = options.unmatched(&object);
    report.too_early_for_prologues = objects::awaits_objtool(&object);
    Unwritten::new(object, report)
}

/// With the contents mixed in, one seed gives each module a label of its own.
fn labels(input: &[u8], seed: Option<u64>) -> fastrand::Rng {
    let seed = seed.map(|seed| seed ^ u64::from(crc32fast::hash(input)).rotate_left(32));
    seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed)
}

/// Lifts an uncompressed module or object and writes it again, with no pass between.
///
/// If a module works as shipped and not after this, the fault is in the model and not in a pass.
pub fn relift(bytes: &[u8]) -> Result<Rewritten> {
    let unsigned = strip_signature(bytes);
    let object = Object::read(unsigned.unwrap_or(bytes))?;
    pass::refuse_split(&object)?;
    let object = machine::relift(object)?;
    Ok(Rewritten { report: Report::new(&object, unsigned.is_some()), bytes: object.write()? })
}

/// The kernel release that an uncompressed module was built for. An object has none.
pub fn kernel_release(bytes: &[u8]) -> Result<Option<String>> {
    let vermagic = elfmodel::modinfo::read(bytes)?.into_iter().find(|(key, _)| key == "vermagic");
    Ok(vermagic.and_then(|(_, value)| value.split_whitespace().next().map(str::to_owned)))
}
