//! Gives each `R_MIPS_LO16` the upper half of its addend, which only an `R_MIPS_HI16` holds.
//!
//! The loader needs no more than the lower half. We do, for a target that is going to move.

use std::collections::HashMap;

use elfmodel::code::extents::Extent;
use elfmodel::elf::constants::{R_MIPS_HI16, R_MIPS_LO16};
use elfmodel::elf::{Object, Place, Relocation, SectionId, SymbolId};
use elfmodel::{Error, Result};

/// `relocations` must still have the order of the file.
pub(super) fn complete(
    object: &Object,
    section: SectionId,
    relocations: &mut [Relocation],
    extents: &[Extent],
) -> Result<()> {
    // In a smaller section, the lower half is all that there is.
    let may_move = |symbol: SymbolId| match object[symbol].place {
        Place::Section(target) if target == section => true,
        Place::Section(target) => {
            let target = &object[target];
            target.is_code() || !target.is_writable() && target.data.len() >= 0x8000
        }
        _ => false,
    };
    let extent_of = |offset: u32| extents.partition_point(|extent| extent.body.start <= offset);
    // By symbol, lower half and extent, or `None` for the section: the addend, if there is one only.
    let mut addends = HashMap::new();
    for high in relocations.iter().filter(|r| r.kind == R_MIPS_HI16 && may_move(r.symbol)) {
        for scope in [Some(extent_of(high.offset)), None] {
            let known = addends
                .entry((high.symbol, high.addend as i16, scope))
                .or_insert(Some(high.addend));
            *known = known.filter(|&known| known == high.addend);
        }
    }
    for index in 0..relocations.len() {
        let Relocation { offset, kind, symbol, addend } = relocations[index];
        let is_paired = index > 0 && relocations[index - 1].kind == R_MIPS_HI16;
        if kind != R_MIPS_LO16 || is_paired || !may_move(symbol) {
            continue;
        }
        let in_scope = |scope| addends.get(&(symbol, addend as i16, scope)).copied();
        match in_scope(Some(extent_of(offset))).or_else(|| in_scope(None)) {
            Some(Some(whole)) => relocations[index].addend = whole,
            // A field of a structure, whose upper half is that of its start.
            None if object.code_address(symbol, 0).is_none() => {}
            // Several tables would have to lie 64 KiB apart, with the upper half in another function.
            Some(None)
                if object.code_address(symbol, 0).is_none()
                    && in_scope(Some(extent_of(offset))).is_none() => {}
            _ => {
                let place = format!("{}+{offset:#x}", object[section].name);
                let cause = "no single R_MIPS_HI16 fits this R_MIPS_LO16".into();
                return Err(Error::Code { place, cause });
            }
        }
    }
    Ok(())
}
