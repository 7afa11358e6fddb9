//! What a split did, and what it left alone.

use std::fmt;

use elfmodel::code::{Kind, PieceId, Program};

/// The account of one split.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The verification label.
    pub label: u64,
    /// What was inserted.
    pub counts: Counts,
    /// The bytes of code in the input.
    pub code_before: usize,
    /// The bytes of code in the output.
    pub code_after: usize,
    /// Every function without a hardened copy.
    pub left_alone: Vec<LeftAlone>,
}

/// How much was inserted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Functions with a hardened copy.
    pub hardened: usize,
    /// Those of them that have a gate.
    pub gates: usize,
    /// Places that check for stack exhaustion.
    pub stack_checks: usize,
    /// Places that clear a frame.
    pub stack_clears: usize,
    /// Checked indirect branches.
    pub pointer_checks: usize,
}

/// A function without a hardened copy.
#[derive(Clone, Debug)]
pub struct LeftAlone {
    /// Its name, or its section and offset.
    pub name: String,
    /// Its other names, and those of its cold parts.
    pub aliases: Vec<String>,
    /// Its section.
    pub section: String,
    /// Why.
    pub reason: Reason,
}

impl LeftAlone {
    /// Every function that has a reason. `reasons` go by piece, and only those of owners count.
    pub fn list(program: &Program, reasons: &[Option<Reason>]) -> Vec<Self> {
        let mut names = vec![Vec::new(); program.pieces.len()];
        for piece in program.piece_ids().filter(|&id| reasons[program.owner(id).index()].is_some())
        {
            names[program.owner(piece).index()].extend(program[piece].names());
        }
        let is_listed = |&id: &PieceId| {
            matches!(program[id].kind, Kind::Function | Kind::Cold | Kind::Unnamed)
                && program[id].parent.is_none()
        };
        let entry = |piece: PieceId| {
            let reason = reasons[piece.index()].clone()?;
            let others = names[piece.index()]
                .iter()
                .filter(|&&name| Some(name) != program[piece].names().next());
            let aliases = others.map(|&name| program.object[name].name.to_string()).collect();
            Some(LeftAlone {
                name: program.name(piece),
                aliases,
                section: program.object[program[piece].section].name.to_string(),
                reason,
            })
        };
        program.piece_ids().filter(is_listed).filter_map(entry).collect()
    }
}

/// Why a function is left alone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It is init code.
    Init,
    /// It is exit code.
    Exit,
    /// The kernel forbids instrumenting it.
    NoInstrumentation,
    /// It is a static call's trampoline.
    Trampoline,
    /// In a whole kernel: it is what inserted code calls, or the kernel counts on its address.
    Machinery,
    /// `--only` does not name it.
    NotChosen,
    /// `--skip` names it.
    Skipped,
    /// It is code without a function symbol, or a cold part without a function.
    Unnamed,
    /// It must keep its distance from a neighbour.
    Glued,
    /// Something at this place enters it past its gate.
    EnteredInside(String),
    /// It holds something that cannot be hardened: what, and where.
    Obstacle(&'static str, String),
    /// A short branch in it would be out of reach, and has no long form.
    BranchOutOfReach,
}

impl Reason {
    /// A word for the reason, which stays the same in later releases.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Exit => "exit",
            Self::NoInstrumentation => "noinstr",
            Self::Trampoline => "trampoline",
            Self::Machinery => "machinery",
            Self::NotChosen => "not-chosen",
            Self::Skipped => "skipped",
            Self::Unnamed => "unnamed",
            Self::Glued => "glued",
            Self::EnteredInside(_) => "entered-inside",
            Self::Obstacle(..) => "unusual-code",
            Self::BranchOutOfReach => "out-of-reach",
        }
    }

    /// Whether code of this kind is never hardened, by design.
    pub fn is_by_design(&self) -> bool {
        matches!(self, Self::Init | Self::Exit | Self::NoInstrumentation | Self::Trampoline)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Init => f.write_str("init code, which runs once while the module loads"),
            Self::Exit => f.write_str("exit code, which runs once while the module unloads"),
            Self::NoInstrumentation => f.write_str("code that the kernel forbids to instrument"),
            Self::Trampoline => f.write_str("a static call's trampoline: one jump, which the kernel points at a function"),
            Self::Machinery => f.write_str("a thunk, the tracer's entry, or a routine that the checks call"),
            Self::NotChosen => f.write_str("not named by --only"),
            Self::Skipped => f.write_str("named by --skip"),
            Self::Unnamed => f.write_str("code that belongs to no function symbol, such as an overridden weak function"),
            Self::Glued => f.write_str("must keep its distance from a neighbour: reached by address arithmetic, or by running into it"),
            Self::EnteredInside(place) => write!(f, "entered in the middle from {place}"),
            Self::Obstacle(what, place) => write!(f, "{what} at {place}"),
            Self::BranchOutOfReach => f.write_str("a short branch of fixed length would not reach past the new code"),
        }
    }
}
