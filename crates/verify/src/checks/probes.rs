//! Each probe stands where one may, its record says what happens there, and no plain call lacks one.

use std::collections::{HashMap, HashSet};

use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::{NOINSTR, PieceKind, Program, Spot, TRAMPOLINES};
use crate::probe_table::{KERNEL, Part, ProbeTable, flag};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::{CopyKind, CountingProbe, Layout, Stand};
use crate::x86::{Flow, RETURN_THUNK, Via};

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Some(table) = &subject.probe_table else { return };
    let program = &subject.program;
    let entries = Table::all().flat_map(|table| program.tables.of(table));
    let mut checker = Checker {
        program,
        listed: entries.map(|entry| entry.site).collect(),
        probed: (layout.counting_probes.iter())
            .filter(|probe| probe.record.flags & flag::ACCESS == 0)
            .map(|probe| (probe.stand, probe.insn))
            .collect(),
        numbers: Numbers::default(),
    };
    checker.check_targets(subject, layout, table, report);
    for probe in &layout.counting_probes {
        if let Err(violation) = checker.check_probe(probe) {
            report.add(probe.place, violation);
        }
    }
    for insn in (0..program.insns.len()).filter(|&insn| checker.lacks_probe(insn)) {
        report.add_original(program.place_of(insn), Violation::MissingProbe);
    }
}

/// A function by the index of its piece, or else the kernel.
type End = Option<usize>;

/// The numbers that the table gives to functions, as far as they were seen.
#[derive(Default)]
pub struct Numbers {
    by_function: HashMap<usize, u32>,
    functions: HashMap<u32, usize>,
}

impl Numbers {
    /// Each target of the table is one of the functions' `entries`, and has a number of its own.
    pub fn check_targets<'a>(
        &mut self,
        table: &ProbeTable,
        mut entries: HashMap<Place, usize>,
        pointer_at: impl Fn(Place) -> Option<Target<'a>>,
        report: &mut Report,
    ) {
        for item in table.items(Part::Targets) {
            let address = pointer_at(item.place).and_then(Target::place);
            let fault = match address.and_then(|address| entries.remove(&address)) {
                None => "a target is no function's entry, or is listed twice",
                function if self.agree(function, item.words::<3>()[2]) => continue,
                _ => "two targets have one number",
            };
            report.add(item.place, Violation::BadProbeTable(fault));
        }
    }

    /// Whether `end` can have this number: no function has two, and no two share one.
    pub fn agree(&mut self, end: End, number: u32) -> bool {
        let Some(function) = end else { return number == KERNEL };
        number != KERNEL
            && *self.by_function.entry(function).or_insert(number) == number
            && *self.functions.entry(number).or_insert(function) == function
    }
}

/// What a probe's record must say.
struct Expected {
    caller: End,
    callee: End,
    flags: u32,
}

struct Checker<'c, 'a> {
    program: &'c Program<'a>,
    /// The places of the original that a kernel table names.
    listed: HashSet<Place>,
    probed: HashSet<(Stand, usize)>,
    numbers: Numbers,
}

impl Checker<'_, '_> {
    fn check_targets(
        &mut self,
        subject: &Subject,
        layout: &Layout,
        table: &ProbeTable,
        report: &mut Report,
    ) {
        let entries: HashMap<Place, usize> = (self.program.pieces.iter().enumerate())
            .filter(|(_, piece)| piece.kind == PieceKind::Function)
            .filter_map(|(index, piece)| {
                let entry = Spot::In(piece.entry_insn, 0);
                Some((layout.landing(self.program, CopyKind::Base, entry)?, index))
            })
            .collect();
        let pointer_at = |place| subject.output.pointer_at(place);
        self.numbers.check_targets(table, entries, pointer_at, report);
    }

    fn check_probe(&mut self, probe: &CountingProbe) -> Result<(), Violation> {
        let expected = self.expect(probe).map_err(Violation::MisplacedProbe)?;
        let record = probe.record;
        if probe.pushes_target != (expected.flags & flag::TARGET_PUSHED != 0) {
            Err(Violation::BadProbe)
        } else if record.flags != expected.flags {
            Err(Violation::WrongRecord("its flags do not fit its place"))
        } else if !self.numbers.agree(expected.caller, record.caller) {
            Err(Violation::WrongRecord("it names another caller"))
        } else if !self.numbers.agree(expected.callee, record.callee) {
            Err(Violation::WrongRecord("it names another callee"))
        } else {
            Ok(())
        }
    }

    /// The record for a probe at this place, or why none may stand there.
    fn expect(&self, probe: &CountingProbe) -> Result<Expected, &'static str> {
        let (program, insn) = (self.program, probe.insn);
        self.obstacle(insn).map_or(Ok(()), Err)?;
        let (piece, marks) = (program.piece_of(insn), program.marks[insn]);
        let (own, via) = (Some(piece.family), program.insns[insn].decoded.via);
        match probe.stand {
            Stand::Entry
                if piece.kind == PieceKind::Function && program.body_of(piece).0 == insn =>
            {
                Ok(Expected { caller: None, callee: own, flags: flag::RETURN_ADDRESS })
            }
            Stand::Entry => Err("it is not at a function's entry"),
            Stand::After if marks.patched => Err("the kernel may replace the call before it"),
            Stand::After => Ok(Expected { flags: flag::RESULT, ..self.edge(insn) }),
            Stand::Stub if marks.patched || self.listed.contains(&program.place_of(insn)) => {
                Err("the kernel may replace the jump to it")
            }
            Stand::Before | Stand::Stub if probe.record.flags & flag::ACCESS != 0 => {
                let flags = flag::ACCESS | probe.record.flags & flag::TWICE;
                Ok(Expected { caller: own, callee: None, flags })
            }
            Stand::Stub => Ok(self.edge(insn)),
            Stand::Before if via == Some(Via::Memory) && marks.may_fault => {
                Err("its push may fault, and has no fixup")
            }
            Stand::Before if self.is_return(insn) => Ok(Expected {
                caller: None,
                callee: own,
                flags: flag::RESULT | flag::RETURN_ADDRESS,
            }),
            Stand::Before => {
                Ok(self.edge(self.branch_from(insn).ok_or("no call or return follows")?))
            }
        }
    }

    /// Why no probe at all may stand at an instruction.
    fn obstacle(&self, insn: usize) -> Option<&'static str> {
        let (program, piece) = (self.program, self.program.piece_of(insn));
        match program.elf.sections[piece.start.section].name {
            name if NOINSTR.contains(&name) => Some("this code runs where no instrumentation may"),
            TRAMPOLINES => Some("the kernel patches this trampoline"),
            _ if piece.kind == PieceKind::Fragment => Some("it is inside an alternative"),
            _ if program.pieces[piece.family].kind != PieceKind::Function => {
                Some("it is in no function")
            }
            _ if piece.kind == PieceKind::Function && insn < program.body_of(piece).0 => {
                Some("the kernel patches the start of a function")
            }
            _ => None,
        }
    }

    fn is_return(&self, insn: usize) -> bool {
        match self.program.insns[insn].decoded.flow {
            Flow::Jump => self.program.target_of(insn) == Some(RETURN_THUNK),
            flow => flow == Flow::Return,
        }
    }

    /// The branch that a probe before `start` counts: that, or the call in the run of instructions
    /// that the kernel may replace. `tables` shows that no probe is inside such a run.
    fn branch_from(&self, start: usize) -> Option<usize> {
        let program = self.program;
        let flow = |insn: usize| program.insns[insn].decoded.flow;
        let leads_on = |insn: usize| program.marks[insn].patched && flow(insn) == Flow::Next;
        let branch = (start..program.piece_of(start).insns.end).find(|&insn| !leads_on(insn))?;
        let is_direct = program.insns[branch].decoded.via.is_none();
        match flow(branch) {
            Flow::Call | Flow::Jump if branch == start => Some(branch),
            Flow::Call if is_direct && program.marks[branch].patched => Some(branch),
            _ => None,
        }
    }

    /// The function that a direct branch leads to, and whether it leads to its entry.
    fn callee(&self, insn: usize) -> Option<(usize, bool)> {
        let (program, decoded) = (self.program, &self.program.insns[insn].decoded);
        let target = decoded.branches.then(|| program.target_of(insn))??.place()?;
        let spot = program.spot_from(target, Some(program.insns[insn].piece()))?;
        let enters = matches!(spot, Spot::In(first, 0) if program.is_entry(first));
        let function = program.pieces[program.piece_at(spot)].family;
        (program.elf.sections[target.section].name != TRAMPOLINES).then_some((function, enters))
    }

    /// The record for a call or a tail call.
    fn edge(&self, insn: usize) -> Expected {
        let (decoded, callee) = (&self.program.insns[insn].decoded, self.callee(insn));
        let flags = [
            (flag::TARGET_PUSHED, decoded.via.is_some()),
            (flag::RETURN_ADDRESS, decoded.flow != Flow::Call),
            (flag::RESULT_FOLLOWS, self.probed.contains(&(Stand::After, insn))),
            (flag::PAST_ENTRY, callee.is_some_and(|(_, enters)| !enters)),
        ];
        Expected {
            caller: Some(self.program.piece_of(insn).family),
            callee: callee.map(|(function, _)| function),
            flags: flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum(),
        }
    }

    /// Whether this is a direct call or tail call of a function of the module, or a call through a
    /// register, that has no probe though nothing is in the way.
    fn lacks_probe(&self, insn: usize) -> bool {
        let (program, decoded) = (self.program, &self.program.insns[insn].decoded);
        let stand = match decoded.flow {
            Flow::Call | Flow::Jump => Stand::Before,
            // `loop` and `jrcxz` cannot reach a stub.
            Flow::Branch if matches!(program.bytes_of(insn)[0], 0x0f | 0x70..=0x7f) => Stand::Stub,
            _ => return false,
        };
        let (index, marks) = (program.insns[insn].piece(), program.marks[insn]);
        let is_call = match decoded.via {
            Some(via) => decoded.flow == Flow::Call && matches!(via, Via::Register(_)),
            None => self.callee(insn).is_some_and(|(_, enters)| enters),
        };
        let is_glued = program.pieces[index.saturating_sub(1)..=index].iter().any(|it| it.runs_on);
        is_call
            && !self.probed.contains(&(stand, insn))
            && !(marks.patched || marks.jump_label || is_glued || self.obstacle(insn).is_some())
    }
}
