//! Proves, from the bytes of two files, that one is a correct rewriting of the other.
//!
//! # Why it is right
//!
//! The checker never asks what the output does. It works out from the original what the output
//! must be, and then finds a reason for every byte that the kernel will load.
//!
//! 1. `original` decodes all code of the original, and finds every way into each instruction:
//!    branches, pointers, jump tables and kernel tables.
//! 2. `walk` reads each copy in lockstep with those instructions. It accepts only the next
//!    original instruction, or a sequence that the format puts at that very place, and it demands
//!    each sequence that the descriptor promises. So each copy is the original plus known code,
//!    and the walk yields a map from original instructions to their copies. Symbols and addresses
//!    in the output only say where to start reading: a wrong hint makes the walk fail.
//! 3. `checks::coverage` shows that no byte was read twice and that the rest is padding. There is
//!    therefore no code but what the walk saw.
//! 4. Every reference (a branch, an address in code or data, a field of a kernel table, a symbol)
//!    must equal the original's under the map. The map sends a branch to the checks before its
//!    target, and a hardened branch to hardened code. So the control flow graph of each copy is
//!    the original's, no check can be jumped over, and no edge leads back to the base copy.
//! 5. Inserted code keeps every register. It may change the status flags, so `checks::flags`
//!    searches the original for a reader; and it may push, so `checks::orc` follows it.
//!
//! In an object that is yet to be linked, a hardened branch to an import leads to a weak stub, which
//! `checks::linking` shows to be a jump to that import. Where only the prologues were added, both
//! copies are in the original, and the walk reads them as one base copy.
//!
//! An instrumented file has the base copy alone, and its inserted code is probes. `checks::probes`
//! and `checks::probe_table` show that each hands `elfsplit.ko` a record that it can trust.
//!
//! An isolated module has the base copy alone too. `isolation::needs` works out from the original
//! which instructions store, branch indirectly or leave, and `walk::isolated` demands the check of
//! each. `checks::confinement` shows that control reaches only those instructions, and enters and
//! leaves a function only past its shadow stack's push and pop. `checks::crossings` shows that
//! addresses and branches lead to the stubs. All three pass over a family only if the descriptor
//! lists it, and then the module must be in audit mode.
//!
//! A position-independent file has one copy of each piece, fixed or moved. `walk::pic` accepts an
//! instruction that had an address only as the same operation on registers that it saw loaded, and
//! that are saved or dead. `checks::pic` shows that the GOT and the stubs hold what the original
//! named, that nothing ties moved code to its place, and that it is entered only by its wrappers.
//!
//! By induction over the instructions executed, either copy does what the original does until a
//! check stops it. This trusts the original, capstone's instruction lengths and the routines in
//! `elfsplit.ko`. It shares no code with the rewriter. `docs/verify.md` lists the limits.

mod checks;
mod descriptor;
mod elf;
mod error;
mod exports;
mod finding;
mod isolation;
mod mips;
mod orc;
mod original;
mod pairing;
mod pic_descriptor;
mod probe_table;
mod prologues;
mod report;
mod subject;
mod tables;
mod verdict;
mod walk;
mod x86;

pub use error::{Error, Side};
pub use finding::{Check, Finding, Location, Violation};
pub use verdict::{Confinement, Counts, Form, Hardenings, Movement, Verdict};

use report::Report;
use subject::Subject;

/// Checks `rewritten` against `original`. Both are uncompressed ELF files, signed or not.
///
/// # Errors
///
/// Fails if either file cannot be read as an object for the original's machine, x86-64 or MIPS32.
/// A file that can be read and is wrong gives a [`Verdict`] with findings.
pub fn check(original: &[u8], rewritten: &[u8]) -> Result<Verdict, Error> {
    if mips::is_mips(original) {
        return mips::check(original, rewritten);
    }
    let mut report = Report::default();
    let subject = Subject::read(original, rewritten, &mut report)?;

    checks::sections::check(&subject, &mut report);
    checks::imports::check(&subject, &mut report);
    checks::probe_table::check(&subject.output, subject.probe_table.as_ref(), &mut report);
    let decoder = x86::Decoder::new()?;
    let layout = walk::walk(&subject, &decoder, &mut report);
    checks::confinement::check(&subject, &layout, &mut report);
    // Without a whole map, each later check would only repeat what the walk has reported.
    if layout.complete {
        checks::coverage::check(&subject, &layout, &mut report);
        if let Some(pic) = &subject.pic {
            checks::pic::check(&subject, pic, &decoder, &layout, &mut report);
        } else {
            checks::references::check(&subject, &layout, &mut report);
            checks::crossings::check_redirected(&subject, &layout, &mut report);
            checks::entries::check(&subject, &layout, &mut report);
            checks::labels::check(&subject, &layout, &mut report);
            checks::linking::check(&subject, &layout, &mut report);
            checks::exports::check(&subject, &layout, &mut report);
            checks::flags::check(&subject, &layout, &mut report);
            checks::probes::check(&subject, &layout, &mut report);
            checks::tables::check(&subject, &layout, &mut report);
        }
        checks::sites::check(&subject, &mut report);
        checks::orc::check(&subject, &layout, &mut report);
        checks::data::check(&subject, &layout, &mut report);
        checks::symbols::check(&subject, &layout, &mut report);
    }

    Ok(Verdict {
        form: subject.form(&layout),
        counts: subject.counts(&layout),
        findings: report.into_findings(&subject.program.elf, &subject.output),
    })
}
