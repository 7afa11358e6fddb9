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
//! | harden | [`split()`], [`split_kernel`], [`split_kernel_with_writer_sets`] |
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
mod pic;
pub mod record;
mod report;
#[cfg(feature = "sign")]
pub mod sign;
mod split;
pub mod steps;

use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use rewrite::split::refuse_split;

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
pub use objects::{prologues, twin_versions};
pub use pic::{PicOptions, pic, pic_to_image};
pub use profile;
pub use report::{
    GotForm, Instrumented, Isolated, LeftAlone, Moved, Report, UntracedCall, UsedAnnotation,
    WriterSets,
};
pub use rewrite::split::{Hardenings, Stage};
pub use split::{
    SplitOptions, split, split_kernel, split_kernel_with_writer_sets, split_object, split_to_image,
};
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

/// Lifts an uncompressed module or object and writes it again, with no pass between.
///
/// If a module works as shipped and not after this, the fault is in the model and not in a pass.
pub fn relift(bytes: &[u8]) -> Result<Rewritten> {
    let unsigned = strip_signature(bytes);
    let object = Object::read(unsigned.unwrap_or(bytes))?;
    refuse_split(&object)?;
    let object = machine::relift(object)?;
    Ok(Rewritten { report: Report::new(&object, unsigned.is_some()), bytes: object.write()? })
}

/// The kernel release that an uncompressed module was built for. An object has none.
pub fn kernel_release(bytes: &[u8]) -> Result<Option<String>> {
    let vermagic = elfmodel::modinfo::read(bytes)?.into_iter().find(|(key, _)| key == "vermagic");
    Ok(vermagic.and_then(|(_, value)| value.split_whitespace().next().map(str::to_owned)))
}

/// The name in a module's `.modinfo`.
fn module_name(object: &Object) -> Option<String> {
    let entry = elfmodel::modinfo::entries(object).into_iter().find(|(key, _)| key == "name");
    entry.map(|(_, name)| name)
}
