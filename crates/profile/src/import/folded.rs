//! Folded stacks, as flame graph tools write them, outermost frame first:
//!
//! ```text
//! cat;vfs_read;romfs_read_folio;romfs_dev_read 12
//! ```

use super::{Counter, Import, at_line, lines};
use crate::read::decode;
use crate::{Error, Profile};

/// Counts each stack's number for every call on it. Stacks tell nothing of atomic context.
pub fn folded(graph: &Profile, stacks: &[u8]) -> Result<Import, Error> {
    let mut counter = Counter::new(graph)?;
    for (number, line) in lines(&decode(stacks)?) {
        let parts = line
            .rsplit_once([' ', '\t'])
            .and_then(|(stack, count)| Some((stack, count.parse().ok()?)));
        let (stack, count) = parts.ok_or_else(|| {
            at_line(number, "expected frames with ; between them, then a whole number")
        })?;
        // Whatever is outermost was called by the kernel.
        let mut caller = None;
        for frame in stack.split(';') {
            let callee = counter.function(frame.trim().trim_end_matches("_[k]"));
            counter.count(number, [caller, callee], count)?;
            caller = callee;
        }
    }
    counter.finish()
}
