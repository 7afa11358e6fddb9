//! Reads both copies in lockstep with the original, and notes where everything went.

mod base;
mod gate;
mod hardened;
mod instruction;
mod instrumented;
mod isolated;
mod isolation_stubs;
mod layout;
mod locate;
pub mod pic;
mod pointer_checks;
mod reader;
mod stack_checks;
mod stack_clearing;

pub use instrumented::{CountingProbe, Stand};
pub use layout::{CopyKind, Layout, Reference, Span, Unwind};

use crate::report::Report;
use crate::subject::Subject;
use crate::x86::Decoder;

/// The routines and variables of `elfsplit.ko` that inserted code uses.
pub mod imports {
    pub const BOUND: &str = "__elfsplit_bound";
    pub const CONTEXT: &str = "__elfsplit_context";
    pub const GATE: &str = "__elfsplit_gate";
    pub const GATE_PUSHED: &str = "__elfsplit_gate_pushed";
    pub const STACK_EXHAUSTED: &str = "__elfsplit_stack_exhausted";
    pub const STACK_CHECK: &str = "__elfsplit_stack_check";
    pub const STACK_CLEAR: &str = "__elfsplit_stack_clear";
    pub const PROBE: &str = "__elfsplit_probe";
    /// The name of a register follows.
    pub const CHECK: &str = "__elfsplit_check_";
}

/// Walks all code. The walk of a piece ends at its first violation.
pub fn walk<'a>(subject: &Subject<'a>, decoder: &Decoder, report: &mut Report) -> Layout<'a> {
    let mut layout = Layout::new(&subject.program, locate::hardened_entries(subject, report));
    // Without its records, a probe cannot be told from other code.
    if subject.probe_table.as_ref().is_some_and(|table| !table.is_readable)
        || subject.pic.as_ref().is_some_and(|pic| !pic.is_sound)
        || subject.isolation.as_ref().is_some_and(|it| !it.descriptor.is_sound)
    {
        layout.complete = false;
        return layout;
    }
    if let Some(descriptor) = &subject.pic {
        pic::walk(subject, descriptor, decoder, &mut layout, report);
    } else if let Some(isolation) = &subject.isolation {
        isolated::mark_left_alone(subject, isolation, &mut layout);
        base::walk(subject, &mut layout, report);
        isolated::mark_left_alone(subject, isolation, &mut layout);
        if layout.complete {
            isolation_stubs::walk(subject, isolation, &mut layout, report);
        }
    } else {
        base::walk(subject, &mut layout, report);
        hardened::walk(subject, &mut layout, report);
    }
    layout.spans.sort_unstable_by_key(|span| span.start);
    layout
}
