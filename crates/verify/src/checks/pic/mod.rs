//! The checks of a position-independent file, beyond those that every form has.

mod boundary;
mod frames;
mod linkage;
mod moving_part;
mod split_descriptors;
mod variables;

use crate::original::Spot;
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::{Entry, Table};
use crate::walk::pic::makes_direct_call;
use crate::walk::{CopyKind, Layout};
use crate::x86::Decoder;

/// The tables whose entries stay on moved code.
const KEPT: [Table; 4] = [Table::JumpLabels, Table::Bugs, Table::Locks, Table::Alternatives];

pub fn check<'a>(
    subject: &Subject<'a>,
    pic: &PicDescriptor,
    decoder: &Decoder,
    layout: &Layout<'a>,
    report: &mut Report,
) {
    moving_part::check(subject, pic, report);
    linkage::check(subject, pic, layout, report);
    boundary::check(subject, pic, layout, report);
    variables::check(subject, pic, decoder, layout, report);
    split_descriptors::check(subject, pic, layout, report);
    if pic.movement.rerandomize {
        frames::check(&subject.program, layout, report);
    }
    super::tables::check_survivors(subject, layout, report, |table, entry| {
        copy_with_entry(subject, layout, table, entry)
    });
}

/// The copy on which an entry of the original must be, unless it must go.
fn copy_with_entry(
    subject: &Subject,
    layout: &Layout,
    table: Table,
    entry: &Entry,
) -> Option<CopyKind> {
    let program = &subject.program;
    let Some(spot) = program.spot(entry.site).filter(|&it| layout.moves(program.piece_at(it)))
    else {
        return Some(CopyKind::Base);
    };
    if KEPT.contains(&table) {
        let goes = table == Table::Alternatives && makes_direct_call(program, entry);
        return (!goes).then_some(CopyKind::Base);
    }
    let piece = program.piece_at(spot);
    let in_preamble =
        matches!(spot, Spot::In(insn, _) if insn < program.body_of(&program.pieces[piece]).0);
    (in_preamble && layout.wrappers.pieces[piece].is_some()).then_some(CopyKind::Wrapper)
}
