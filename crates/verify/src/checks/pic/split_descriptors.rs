//! The descriptors of a split original cover its hardened code, fixed and moved, and no other.

use crate::Violation;
use crate::descriptor::{BOUNDS_FIELD, BYTES, HARDENED_TEXT, SECTION};
use crate::elf::{Place, Target};
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;

pub fn check(subject: &Subject, pic: &PicDescriptor, layout: &Layout, report: &mut Report) {
    if let Some(old) = subject.program.elf.find(SECTION)
        && let Some(new) = subject.pairing.sections[old]
        && compare(subject, pic, layout, old, new).is_none()
    {
        report.add(Place::new(new, 0), Violation::BadDescriptor);
    }
}

fn compare(
    subject: &Subject,
    pic: &PicDescriptor,
    layout: &Layout,
    old: usize,
    new: usize,
) -> Option<()> {
    let Subject { program, output, .. } = subject;
    let hardened = program.elf.find(HARDENED_TEXT)?;
    let text = subject.pairing.sections[hardened]?;
    let fixed = (Place::new(text, 0), Place::new(text, output.sections[text].end()));
    let mut expected: Vec<_> =
        program.elf.sections[old].data.chunks(BYTES).map(|it| (it, fixed)).collect();

    let is_hardened =
        |index: usize| program.pieces[program.pieces[index].family].start.section == hardened;
    let moved = (layout.base.pieces.iter().enumerate()).filter_map(|(index, placed)| {
        Some((index, placed.filter(|it| it.start.section == pic.text)?))
    });
    let mut rest =
        moved.skip_while(|&(index, _)| program.pieces[index].start.section != hardened).peekable();
    if let Some(&(_, first)) = rest.peek() {
        rest.all(|(index, placed)| is_hardened(index) && placed.end <= pic.plt.0).then_some(())?;
        expected.push((expected.first()?.0, (first.entry, pic.plt.0)));
    }

    let section = &output.sections[new];
    let pointer = |offset| output.pointer_at(Place::new(new, offset)).and_then(Target::place);
    let is_right = section.data.len() == expected.len() * BYTES
        && section.relocs.len() == 2 * expected.len()
        && section.data.chunks(BYTES).zip(&expected).enumerate().all(
            |(index, (is, &(was, bounds)))| {
                let field = (index * BYTES) as i64 + BOUNDS_FIELD;
                is == was && pointer(field).zip(pointer(field + 8)) == Some(bounds)
            },
        );
    is_right.then_some(())
}
