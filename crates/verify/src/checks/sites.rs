//! Each table entry points at the kind of instruction that the kernel will patch or trap on.
//!
//! This reads the output alone, so it holds even if the original was wrong.

use crate::Violation;
use crate::elf::{Elf, Place, Target};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::{Entry, Table};
use crate::x86::{self, Encoding, map};

pub fn check(subject: &Subject, report: &mut Report) {
    let output = &subject.output;
    for table in Table::all() {
        for entry in subject.output_tables.of(table) {
            if !is_right_kind(output, table, entry.site) {
                report.add(entry.site, Violation::WrongInstruction(table.name()));
            } else if table == Table::JumpLabels && !reaches_destination(output, entry) {
                report.add(entry.site, Violation::PatchSiteLength(table.name()));
            }
        }
    }
}

fn is_right_kind(output: &Elf, table: Table, site: Place) -> bool {
    let bytes = output.bytes_from(site);
    let branch = || long_branch(output, site);
    match table {
        Table::Mcount => branch() == Some((x86::CALL, Some("__fentry__"))),
        Table::Patchable => x86::nop_length(bytes).is_some(),
        Table::Returns => {
            matches!(branch(), Some((opcode, Some("__x86_return_thunk"))) if opcode != x86::CALL)
        }
        Table::Retpolines => branch().and_then(|(_, name)| x86::thunk_register(name?)).is_some(),
        Table::Calls => matches!(branch(), Some((x86::CALL, _))),
        Table::SealedEndbr => bytes.starts_with(x86::ENDBR),
        // The assembler may put another prefix first. The kernel then leaves the lock in place.
        Table::Locks => Encoding::parse(bytes).is_some_and(|it| it.prefixes.contains(&0xf0)),
        Table::StaticCalls => branch().is_some(),
        Table::JumpLabels => jump_label_length(bytes).is_some(),
        Table::Bugs => bytes.starts_with(&[0x0f, 0x0b]),
        Table::Exceptions
        | Table::Alternatives
        | Table::Paravirt
        | Table::KprobeBlacklist
        | Table::RuntimeConstants => true,
    }
}

/// The opcode of the direct 32-bit branch at `site`, and the import that it leads to.
fn long_branch<'a>(output: &Elf<'a>, site: Place) -> Option<(u8, Option<&'a str>)> {
    let encoding = Encoding::parse(output.bytes_from(site))?;
    let ((map::PLAIN, x86::CALL | x86::JMP) | (map::X0F, 0x80..=0x8f)) = encoding.scalar()? else {
        return None;
    };
    let field = site.offset + encoding.tail_at as i64;
    let reloc = output.sections[site.section].relocs_in(field, field + 1).first();
    match reloc.map(|reloc| output.target_from(reloc, field + 4)) {
        Some(Target::Import(name, 0)) => Some((encoding.opcode, Some(name))),
        _ => Some((encoding.opcode, None)),
    }
}

fn jump_label_length(bytes: &[u8]) -> Option<i64> {
    match *bytes.first()? {
        x86::SHORT_JMP => Some(2),
        x86::JMP => Some(5),
        _ if bytes.starts_with(x86::NOP2) => Some(2),
        _ => bytes.starts_with(x86::NOP5).then_some(5),
    }
}

/// Whether the jump that the kernel writes over a jump label can reach its target.
fn reaches_destination(output: &Elf, entry: &Entry) -> bool {
    let next = entry.site.plus(2);
    jump_label_length(output.bytes_from(entry.site)) == Some(5)
        || entry
            .destination(output)
            .is_some_and(|to| (next.plus(-128)..next.plus(128)).contains(&to))
}
