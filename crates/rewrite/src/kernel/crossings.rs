//! Crossings: the places where the kernel's source asks to go on in the hardened copy.
//!
//! ```text
//! f:  ...               f:  ...               f__hdn:  ...
//!     nop                   jmp 1f            1:       nop
//!     ...                   ...                        ...
//! ```
//!
//! No check changes a frame's layout or a register, so both copies agree on them at every
//! instruction. The function returns from the copy, to whichever code called it.

use std::collections::BTreeMap;

use elfmodel::code::{Copies, Flow, Insn, Label, Patches, PieceId, Program, Traits};
use elfmodel::{Error, Result};

/// `split_cross_if()` in `kernel/split.patch` lists its NOPs here.
const SECTION: &str = ".discard.split_crossings";

/// The NOPs that the source has marked.
pub fn marks(program: &Program) -> impl Iterator<Item = Label> {
    let pointers = program.pointers.iter();
    let marks = pointers.filter(|pointer| program.object[pointer.section].name == SECTION);
    marks.filter_map(|mark| mark.target.label())
}

/// The crossings, of which a kernel must have some.
pub fn find(program: &Program) -> Result<Vec<Label>> {
    let crossings: Vec<_> = marks(program).collect();
    if crossings.is_empty() {
        let cause = "no place crosses to the hardened copy; build with CONFIG_SPLIT_KERNEL";
        return Err(Error::Unsupported(cause.into()));
    }
    Ok(crossings)
}

/// Turns each crossing of base code into the `jump` from an index of a piece to a label.
pub fn jumps(
    program: &mut Program,
    crossings: &[Label],
    copies: &Copies,
    jump: impl Fn(&mut Program, PieceId, usize, Label) -> Vec<Insn>,
) -> Result<Vec<Patches>> {
    let mut patches = BTreeMap::new();
    for &crossing in crossings {
        let (insn, (piece, index)) = (program.insn(crossing), program.locate(crossing));
        let Some(index) = index.filter(|_| insn.flow == Flow::Nop && !insn.is(Traits::FIXED))
        else {
            return Err(program.error_at(crossing, "a crossing is no plain NOP"));
        };
        // Leaving it out would let bound contexts run base code in silence.
        let twin = copies.label(crossing).ok_or_else(|| {
            program.error_at(crossing, "a crossing in a function that is left alone")
        })?;
        let jump = jump(program, piece, index, twin);
        patches.entry(piece).or_insert_with(|| Patches::new(piece)).instead(index, jump);
    }
    Ok(patches.into_values().collect())
}
