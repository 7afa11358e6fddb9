//! Makes a module run at any address, and move while it runs.

use elfmodel::Result;
use elfmodel::container::strip_signature;
use elfmodel::elf::Layout;
use x86rewrite::passes::pic::{self as pass, Request, Rerandomization};

use crate::{Report, Rewritten, SplitOptions, Unwritten};

/// The choices for [`pic`]. The default gives a module that is placed once, when it loads.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PicOptions {
    /// Whether and how the code moves while it runs.
    pub rerandomize: Option<Rerandomization>,
    /// Keep functions with one of these names in the fixed part. `*` and `?` are wildcards.
    pub skip: Vec<String>,
}

/// Converts an uncompressed module, which may be split, to position-independent form.
///
/// On MIPS32 that is GOT form, which takes no options.
pub fn pic(bytes: &[u8], options: &PicOptions) -> Result<Rewritten> {
    pic_to_image(bytes, options).map(Unwritten::into_memory)
}

/// The same, with less memory: the result can be written without being put together first.
pub fn pic_to_image<'a>(bytes: &'a [u8], options: &PicOptions) -> Result<Unwritten<'a>> {
    let unsigned = strip_signature(bytes);
    let layout = Layout::of(unsigned.unwrap_or(bytes))?;
    if options.rerandomize.is_some() {
        layout.require_x86("pic --rerandomize")?;
    }
    if !options.skip.is_empty() {
        layout.require_x86("pic --skip")?;
    }
    if layout.is_mips() {
        let (object, outcome) = mipsrewrite::passes::got::convert(unsigned.unwrap_or(bytes))?;
        let report = Report::new(&object, unsigned.is_some()).with_got(outcome);
        return Unwritten::new(object, report);
    }
    let choice = SplitOptions { skip: options.skip.clone(), ..Default::default() };
    let request =
        Request { rerandomize: options.rerandomize, exclude: &|names| choice.exclusion(names) };
    let (object, outcome) = pass::convert(unsigned.unwrap_or(bytes), &request)?;
    let mut report =
        Report::new(&object, unsigned.is_some()).with_pic(outcome, options.rerandomize);
    report.unmatched = choice.unmatched(&object);
    Unwritten::new(object, report)
}
