//! Each probe stands where one may, its record says what happens there, and no plain call lacks one.

use std::collections::{HashMap, HashSet};

use super::coverage::runs_on;
use crate::Violation;
use crate::checks::probes::Numbers;
use crate::mips::decode::{Via, rs};
use crate::mips::encode::{AT, bit};
use crate::mips::original::{PieceKind, Program, mark};
use crate::mips::subject::Subject;
use crate::mips::text::pointer_at;
use crate::mips::walk::{Layout, Probe, Stand};
use crate::original::NOINSTR;
use crate::probe_table::flag;
use crate::report::Report;

/// What a probe must pass. An end is a function, or else the kernel.
struct Edge {
    caller: Option<usize>,
    callee: Option<usize>,
    pushed: Option<u32>,
    flags: u32,
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Some(table) = &subject.probe_table else { return };
    let (program, mut numbers) = (&subject.program, Numbers::default());
    let entries: HashMap<_, _> = (layout.base.pieces.iter().enumerate())
        .filter(|&(index, _)| program.pieces[index].kind == PieceKind::Function)
        .filter_map(|(index, placed)| Some((subject.text.place(placed.as_ref()?.start), index)))
        .collect();
    numbers.check_targets(table, entries, |place| pointer_at(&subject.output, place), report);
    for probe in &layout.probes {
        if let Err(violation) = check_probe(program, &mut numbers, probe) {
            report.add(probe.place, violation);
        }
    }
    let probed: HashSet<_> =
        layout.probes.iter().filter(|it| it.stand == Stand::Before).map(|it| it.word).collect();
    for word in 0..program.insns.len() {
        if needs_probe(program, word) && !probed.contains(&word) {
            report.add_original(program.text.place(word), Violation::MissingProbe);
        }
    }
}

fn check_probe(program: &Program, numbers: &mut Numbers, probe: &Probe) -> Result<(), Violation> {
    let own = function_of(program, probe.word).map_err(Violation::MisplacedProbe)?;
    let edge = match probe.stand {
        Stand::Entry => {
            Edge { caller: None, callee: Some(own), pushed: None, flags: flag::RETURN_ADDRESS }
        }
        Stand::Before => edge(program, own, probe.word).map_err(Violation::MisplacedProbe)?,
    };
    if probe.pushed != edge.pushed {
        Err(Violation::BadProbe)
    } else if probe.record.flags != edge.flags {
        Err(Violation::WrongRecord("its flags do not fit its place"))
    } else if !numbers.agree(edge.caller, probe.record.caller) {
        Err(Violation::WrongRecord("it names another caller"))
    } else if !numbers.agree(edge.callee, probe.record.callee) {
        Err(Violation::WrongRecord("it names another callee"))
    } else {
        Ok(())
    }
}

/// The function that holds the word, or why no probe at all may stand there.
fn function_of(program: &Program, word: usize) -> Result<usize, &'static str> {
    let section = program.elf.sections[program.text.place(word).section].name;
    if NOINSTR.contains(&section) {
        return Err("this code runs where no instrumentation may");
    }
    let piece = program.piece_of(word).filter(|&it| program.pieces[it].kind == PieceKind::Function);
    piece.ok_or("it is in no function")
}

/// The edge of a call or tail call, or why the word is none that can have a probe.
fn edge(program: &Program, own: usize, word: usize) -> Result<Edge, &'static str> {
    let transfer = program.insns[word].transfer.filter(|it| it.always).ok_or("no call follows")?;
    if program.is(word, mark::MCOUNT | mark::LABEL) {
        return Err("the kernel patches the call");
    }
    let target = program.target(word);
    let callee = target.and_then(|it| program.family_of(program.word_at(it)?));
    let enters = target.and_then(|it| program.function_at(it)).is_some();
    let is_unknown = transfer.via == Via::Register && target.is_none();
    let stays =
        callee == Some(own) && !enters || is_unknown && program.unknown_jump(word).is_none();
    if !transfer.links && stays {
        return Err("no call follows");
    }
    let flags = [
        (flag::TARGET_PUSHED, is_unknown),
        (flag::RETURN_ADDRESS, !transfer.links),
        (flag::PAST_ENTRY, callee.is_some() && !enters),
    ];
    Ok(Edge {
        caller: Some(own),
        callee,
        pushed: is_unknown.then(|| rs(program.text.words[word])),
        flags: flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum(),
    })
}

/// Whether this is a call or tail call of a function of the module, or a call through a register,
/// and nothing is in the way of a probe.
fn needs_probe(program: &Program, word: usize) -> bool {
    let Some(transfer) = program.insns[word].transfer else { return false };
    let Ok(own) = function_of(program, word) else { return false };
    let Ok(edge) = edge(program, own, word) else { return false };
    // A branch to the end of a function, or back to its start, need not be a call.
    let may_call = transfer.links || transfer.via != Via::Offset;
    let is_call = match edge.callee {
        Some(_) => may_call && edge.flags & flag::PAST_ENTRY == 0,
        None => transfer.links && edge.pushed.is_some(),
    };
    is_call
        && program.live_before(word) & bit(AT) == 0
        && !program.is(word + 1, mark::TARGET)
        && !(own.saturating_sub(1)..=own).any(|piece| runs_on(program, piece))
}
