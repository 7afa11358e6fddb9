//! The checker for MIPS32 (o32, both byte orders).
//!
//! # Why it is right
//!
//! The argument is that of the crate: `original` finds every way into each instruction, `walk`
//! reads each copy in lockstep with the original, and `checks` shows that nothing else is there and
//! that every reference follows the map. Two things are new.
//!
//! - Modules call through registers. A call may lose its check or become direct only where
//!   `original::known` proves its target on all paths, and a function may lack a gate only where
//!   `original::liveness` proves that its address gets nowhere else.
//! - Inserted code overwrites `$at` or `$ra`, so the same liveness must show them to be dead.
//!
//! Where the original was stripped, the output's `sub_*` symbols say where functions start. They
//! are not trusted: a way into the middle of a claimed function, or across a claimed boundary, is
//! found from the original's code and held to the same rules. `docs/verify-mips.md` has the limits.

mod checks;
mod decode;
mod encode;
mod original;
mod relocs;
mod subject;
mod tables;
mod text;
mod walk;

use goblin::elf::header::{EI_CLASS, ELFCLASS32, EM_MIPS, ET_REL, Header};

pub use relocs::read_relocs;

use crate::report::Report;
use crate::{Error, Form, Verdict};
use subject::Subject;

/// In `e_flags`: n32, microMIPS and MIPS16.
const OTHER_ENCODINGS: u32 = 0x20 | 0x0200_0000 | 0x0400_0000;
/// In the top four bits of `e_flags`: the first architecture of release 6.
const RELEASE_6: u32 = 9;

/// Whether the file is for any kind of MIPS.
pub fn is_mips(bytes: &[u8]) -> bool {
    goblin::elf::Elf::parse_header(bytes).is_ok_and(|header| header.e_machine == EM_MIPS)
}

/// Refuses the kinds of MIPS whose instructions this checker would misread.
pub fn check_header(header: &Header) -> Result<(), String> {
    if header.e_machine != EM_MIPS || header.e_type != ET_REL {
        return Err("it is no relocatable MIPS object".into());
    }
    if header.e_ident[EI_CLASS] != ELFCLASS32
        || header.e_flags & OTHER_ENCODINGS != 0
        || header.e_flags >> 28 >= RELEASE_6
    {
        return Err("it is MIPS64, microMIPS, MIPS16 or R6, and only MIPS32 is known".into());
    }
    Ok(())
}

/// Checks `rewritten` against `original`, which is for MIPS.
pub fn check(original: &[u8], rewritten: &[u8]) -> Result<Verdict, Error> {
    let mut report = Report::default();
    let subject = Subject::read(original, rewritten, &mut report)?;

    checks::sections::check(&subject, &mut report);
    crate::checks::probe_table::check(&subject.output, subject.probe_table.as_ref(), &mut report);
    let layout = walk::walk(&subject, &mut report);
    // Without a whole map, each later check would only repeat what the walk has reported.
    if layout.complete {
        checks::coverage::check(&subject, &layout, &mut report);
        checks::references::check(&subject, &layout, &mut report);
        checks::entries::check(&subject, &layout, &mut report);
        checks::imports::check(&subject, &mut report);
        checks::probes::check(&subject, &layout, &mut report);
        checks::tables::check(&subject, &layout, &mut report);
        checks::data::check(&subject, &layout, &mut report);
        checks::symbols::check(&subject, &layout, &mut report);
    }

    Ok(Verdict {
        form: match subject.form {
            Form::Instrumented { .. } => Form::Instrumented { probes: layout.probes.len() },
            form => form,
        },
        counts: layout.counts(&subject.program),
        findings: report.into_findings(&subject.program.elf, &subject.output),
    })
}
