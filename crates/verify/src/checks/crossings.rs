//! In an isolated module, each way in or out leads through the stub that runs its contract.

use super::references;
use crate::Violation;
use crate::elf::{Place, Target};
use crate::isolation::{Contract, Isolation, may_lack_entry_stub};
use crate::original::{Role, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::{CopyKind, Layout, Reference};
use crate::x86::Flow;

/// Compares a reference in code with the original's.
pub fn compare_in_code<'a>(
    subject: &Subject<'a>,
    isolation: &Isolation<'a>,
    layout: &Layout<'a>,
    &Reference { insn, role, original, actual, .. }: &Reference<'a>,
) -> Result<(), Violation> {
    let piece = subject.program.insns[insn].piece();
    let stub = match role {
        Role::Address if is_accessed(subject, insn, original) => None,
        Role::Address => entry_stub(subject, isolation, layout, original)?,
        Role::Branch if layout.left_alone[piece] => None,
        Role::Branch => match contract_of_branch(subject, isolation, insn, original)? {
            Some(contract) => contract.stub,
            None => {
                function_at(subject, original).and_then(|it| layout.stubs.insides.get(&it)).copied()
            }
        },
    };
    let plain =
        references::compare(subject, layout, Some((piece, CopyKind::Base)), role, original, actual);
    judge(stub, actual, plain)
}

/// Compares a pointer in data with the original's, given the verdict that it would get elsewhere.
pub fn compare_in_data<'a>(
    subject: &Subject<'a>,
    layout: &Layout<'a>,
    (original, actual): (Target<'a>, Target<'a>),
    plain: Result<(), Violation>,
) -> Result<(), Violation> {
    let Some(isolation) = &subject.isolation else { return plain };
    judge(entry_stub(subject, isolation, layout, original)?, actual, plain)
}

fn judge(
    stub: Option<Place>,
    actual: Target,
    plain: Result<(), Violation>,
) -> Result<(), Violation> {
    match stub {
        None => plain,
        Some(_) if actual.place() == stub => Ok(()),
        Some(_) => plain.and(Err(Violation::StubBypassed)),
    }
}

/// Whether the instruction reads or writes code there, and so takes no address.
fn is_accessed(subject: &Subject, insn: usize, target: Target) -> bool {
    const LEA: u8 = 0x8d;
    let program = &subject.program;
    let mut operands = Vec::new();
    target.place().is_some_and(|place| program.elf.is_code(place))
        && program.encoding_of(insn).is_some_and(|it| it.scalar() != Some((0, LEA)))
        && program.displacement_of(insn).is_some_and(|field| {
            program.read_operands(insn, &mut operands);
            operands.iter().filter(|it| it.target == target).map(|it| it.at).eq([field.at])
        })
}

fn function_at(subject: &Subject, target: Target) -> Option<usize> {
    let program = &subject.program;
    match program.spot(target.place().filter(|&place| program.elf.is_code(place))?)? {
        Spot::In(insn, 0) if program.is_entry(insn) => Some(program.insns[insn].piece()),
        _ => None,
    }
}

/// The stub that stands for an address, if one must.
fn entry_stub(
    subject: &Subject,
    isolation: &Isolation,
    layout: &Layout,
    target: Target,
) -> Result<Option<Place>, Violation> {
    let Some(function) = function_at(subject, target).filter(|&it| !layout.left_alone[it]) else {
        return Ok(None);
    };
    match layout.stubs.entries.get(&function) {
        Some(&stub) => Ok(Some(stub)),
        None if may_lack_entry_stub(&subject.program, &isolation.needs, function) => Ok(None),
        None => Err(Violation::MissingContract),
    }
}

/// The contract of the import that a branch leads to. Returns and the tracer's call need none.
fn contract_of_branch<'i, 'a>(
    subject: &Subject,
    isolation: &'i Isolation<'a>,
    insn: usize,
    target: Target,
) -> Result<Option<&'i Contract<'a>>, Violation> {
    let Target::Import(name, _) = target else { return Ok(None) };
    match (name, subject.program.insns[insn].decoded.flow) {
        ("__fentry__", Flow::Call) | ("__x86_return_thunk", Flow::Jump | Flow::Branch) => Ok(None),
        _ => isolation.descriptor.contract_of(name).map(Some).ok_or(Violation::MissingContract),
    }
}

/// Where the kernel gives a branch another target, no stub runs.
pub fn check_redirected(subject: &Subject, layout: &Layout, report: &mut Report) {
    let (program, Some(isolation)) = (&subject.program, &subject.isolation) else { return };
    let contract_at = |place: Place| {
        let insn =
            program.insn_at(place).filter(|&it| !layout.left_alone[program.insns[it].piece()]);
        let Target::Import(name, _) = program.target_of(insn?)? else { return None };
        isolation.descriptor.contract_of(name)
    };
    for entry in program.tables.of(Table::StaticCalls) {
        if contract_at(entry.site).is_some_and(Contract::has_clauses) {
            report.add_original(entry.site, Violation::StubBypassed);
        }
    }
    // The kernel adds the distance between two of its own functions to this call.
    for entry in program.tables.of(Table::Alternatives).iter().filter(|it| it.is_direct_call()) {
        if entry.destination(&program.elf).and_then(contract_at).is_some_and(|it| it.stub.is_some())
        {
            report.add_original(entry.site, Violation::WrongTarget);
        }
    }
}
