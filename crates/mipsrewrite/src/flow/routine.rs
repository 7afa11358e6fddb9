//! A function and its fragments as a graph of instructions.

use std::collections::HashMap;

use elfmodel::code::{Flow, Insn, Kind, Label, Mark, PieceId, Program, Role, Target, Traits};
use rustc_hash::FxHashSet;

use crate::asm::{SLOT, words};
use crate::word::{T9, Word};

/// One instruction.
pub(crate) struct Node {
    pub piece: PieceId,
    pub index: usize,
    pub insn: Insn,
    pub words: [Word; 2],
    /// Whether control can go on in another function, and not come back.
    pub leaves: bool,
    /// Whether another function can enter here.
    pub is_entry: bool,
}

impl Node {
    pub fn is_call(&self) -> bool {
        matches!(self.insn.flow, Flow::Call | Flow::IndirectCall)
    }

    pub fn goes_on(&self) -> bool {
        !self.insn.ends_flow() && self.insn.flow != Flow::End
    }

    /// Whether the slot is left out on the way to the next instruction.
    pub fn is_likely(&self) -> bool {
        self.insn.len > SLOT && self.words[0].branch().is_some_and(|branch| branch.is_likely)
    }
}

/// A path other than to the next instruction, by the numbers of two nodes.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: usize,
    pub to: usize,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Taken,
    /// The instruction may not have run.
    Fault,
    /// It leads into the slot of the node before, as the kernel's 64-bit division does.
    BySlot,
}

/// One function. Its last node is no instruction: jumps through tables lead by it to their targets.
pub(crate) struct Routine {
    pub nodes: Vec<Node>,
    /// In the order of where they start.
    pub edges: Vec<Edge>,
    /// The number of each piece's first node.
    starts: Vec<(PieceId, usize)>,
}

impl Routine {
    pub fn edges_from(&self, node: usize) -> impl Iterator<Item = &Edge> {
        let first = self.edges.partition_point(|edge| edge.from < node);
        self.edges[first..].iter().take_while(move |edge| edge.from == node)
    }

    /// The node of an instruction, if it is this function's.
    pub fn number(&self, piece: PieceId, index: usize) -> Option<usize> {
        let found = self.starts.binary_search_by_key(&piece, |&(piece, _)| piece).ok()?;
        Some(self.starts[found].1 + index)
    }
}

/// What the graphs of a program's functions need to know of all the rest.
pub(crate) struct Routines {
    fragments: HashMap<PieceId, Vec<PieceId>>,
    /// The labels inside a function whose address code or data holds.
    addressed: FxHashSet<Label>,
    /// Those that other functions name.
    foreign: FxHashSet<Label>,
}

impl Routines {
    /// For a program that has not been patched.
    pub fn new(program: &Program) -> Self {
        let mut all = Self {
            fragments: HashMap::new(),
            addressed: FxHashSet::default(),
            foreign: FxHashSet::default(),
        };
        let inner = |target| program.entered_function(target).map_or(target.label(), |_| None);
        for piece in program.piece_ids() {
            if let Some(parent) = program[piece].parent {
                all.fragments.entry(parent).or_default().push(piece);
            }
            for (_, operand) in program.operands_in(piece) {
                let Some(label) = inner(operand.target) else { continue };
                if program.owner(program.piece_of(label)) != program.owner(piece) {
                    all.foreign.insert(label);
                } else if !operand.role.is_edge() {
                    all.addressed.insert(label);
                }
            }
        }
        all.addressed.extend(program.pointers.iter().filter_map(|pointer| inner(pointer.target)));
        all
    }

    /// The pieces of code that are part of no other.
    pub fn owners(&self, program: &Program) -> impl Iterator<Item = PieceId> {
        program.piece_ids().filter(|&id| {
            program[id].parent.is_none() && !matches!(program[id].kind, Kind::Data | Kind::Padding)
        })
    }

    /// A function and its fragments.
    pub fn parts(&self, function: PieceId) -> impl Iterator<Item = PieceId> {
        [function].into_iter().chain(self.fragments.get(&function).into_iter().flatten().copied())
    }

    pub fn of(&self, program: &Program, function: PieceId) -> Routine {
        let mut routine = Routine {
            nodes: Vec::with_capacity(program[function].body.len() + 1),
            edges: Vec::new(),
            starts: Vec::new(),
        };
        for piece in self.parts(function) {
            routine.starts.push((piece, routine.nodes.len()));
            routine.nodes.extend(program[piece].body.iter().enumerate().map(|(index, &insn)| {
                Node {
                    piece,
                    index,
                    insn,
                    words: words(program, &insn),
                    leaves: insn.flow == Flow::IndirectJump,
                    is_entry: insn.is(Traits::TARGET) && self.foreign.contains(&insn.label),
                }
            }));
            // Assembly may be entered at any of its symbols.
            for &(_, mark) in &program[piece].symbols {
                if let Mark::Inner(label, _) = mark {
                    let number = routine.starts[routine.starts.len() - 1].1
                        + program.locate(label).1.unwrap_or(0);
                    routine.nodes[number].is_entry = true;
                }
            }
        }
        routine.starts.sort_unstable();
        routine.nodes[0].is_entry = true;
        self.add_edges(program, &mut routine);
        routine
    }

    fn add_edges(&self, program: &Program, routine: &mut Routine) {
        let hub = routine.nodes.len();
        let mut cases = Vec::new();
        for from in 0..hub {
            let insn = routine.nodes[from].insn;
            for operand in program.operands(&insn).iter().filter(|operand| operand.role.is_edge()) {
                let to = operand.target.label().and_then(|label| {
                    let (piece, index) = program.locate(label);
                    routine.number(piece, index?)
                });
                match to.filter(|&to| to != 0 || insn.flow != Flow::Call) {
                    Some(to) => {
                        let is_whole = matches!(operand.target, Target::Code { delta: 0, .. });
                        let way = match operand.role {
                            _ if !is_whole && to + 1 < hub => Way::BySlot,
                            Role::Detour => Way::Fault,
                            _ => Way::Taken,
                        };
                        routine.edges.push(Edge {
                            from,
                            to: to + usize::from(way == Way::BySlot),
                            way,
                        });
                    }
                    None => routine.nodes[from].leaves |= insn.flow != Flow::Call,
                }
            }
            if insn.flow == Flow::IndirectJump {
                routine.edges.push(Edge { from, to: hub, way: Way::Taken });
            }
            if insn.is(Traits::TARGET) && self.addressed.contains(&insn.label) {
                cases.push(Edge { from: hub, to: from, way: Way::Taken });
            }
        }
        // A jump that is no tail call stays in a function that has somewhere to go.
        for node in routine.nodes.iter_mut().filter(|node| node.insn.flow == Flow::IndirectJump) {
            node.leaves = cases.is_empty() || node.insn.register() == Some(T9);
        }
        routine.edges.extend(cases);
        let end = Node { leaves: false, is_entry: false, ..routine.nodes[hub - 1] };
        routine.nodes.push(end);
    }
}
