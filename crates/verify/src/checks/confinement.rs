//! All code of an isolated module can be confined, unless the module is in audit mode and says so.

use std::collections::HashSet;

use crate::Violation;
use crate::elf::Place;
use crate::isolation::{Party, find_obstacles};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;

/// This also runs after a failed walk, of which an obstacle is a likely cause.
pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Some(isolation) = subject.isolation.as_ref().filter(|it| it.descriptor.is_sound) else {
        return;
    };
    let (program, descriptor) = (&subject.program, &isolation.descriptor);
    for (family, obstacle) in find_obstacles(program, &isolation.needs).into_iter().enumerate() {
        if let Some((place, reason)) = obstacle.filter(|_| !layout.left_alone[family]) {
            report.add_original(place, Violation::MustBeLeftAlone(reason));
        }
    }

    // `elfsplit.ko` lets the module call whatever is listed.
    let heads: HashSet<Place> = (program.pieces.iter().enumerate())
        .filter(|&(index, piece)| piece.family == index)
        .filter_map(|(index, _)| Some(layout.base.pieces[index]?.entry))
        .collect();
    for &(field, function) in &descriptor.left_alone {
        if layout.complete && !heads.contains(&function) {
            report.add(field, Violation::BadIsolation("what is left alone is no function"));
        } else if !descriptor.audit {
            report.add(function, Violation::NeedsAuditMode("the function is left alone"));
        }
    }
    for contract in descriptor.contracts.iter().filter(|it| !it.is_annotated && !descriptor.audit) {
        // An entry without an annotation is one that only the module may call.
        if let (Party::Import(_), Some(stub)) = (contract.party, contract.stub) {
            report.add(stub, Violation::NeedsAuditMode("the import has no annotation"));
        }
    }
}
