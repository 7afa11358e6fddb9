//! MIPS keeps addends in the fields that they are for. The model has them in its relocations.
//!
//! An `R_MIPS_HI16` holds the upper half of its addend, and shares the lower one with the
//! `R_MIPS_LO16` that follows it in the table. Any other `R_MIPS_LO16` has only that half.

use object::elf::*;

use super::{Layout, Relocation, Section};
use crate::{Error, Result};

/// The bits of a word that a relocation fills in.
fn mask(kind: RelocationType) -> Option<u32> {
    match kind {
        R_MIPS_32 => Some(u32::MAX),
        R_MIPS_26 => Some(0x03ff_ffff),
        R_MIPS_HI16 | R_MIPS_LO16 | R_MIPS_PC16 => Some(0xffff),
        _ => None,
    }
}

/// Reads the addends of a section whose relocations have the order of the file.
pub(super) fn take(layout: Layout, section: &mut Section) -> Result<()> {
    let Section { name, data, relocations, .. } = section;
    let mut waiting = Vec::new();
    let lonely = |high: &Relocation| {
        Error::Damaged(format!("the R_MIPS_HI16 at {name}+{:#x} has no R_MIPS_LO16", high.offset))
    };
    for index in 0..relocations.len() {
        let Relocation { offset, kind, symbol, .. } = relocations[index];
        let mask = mask(kind).ok_or_else(|| {
            Error::Unsupported(format!(
                "relocation type {} at {name}+{offset:#x}; kernel code is built with -mno-abicalls -G0",
                kind.0
            ))
        })?;
        let word = data.get(offset as usize..offset as usize + 4);
        let word =
            word.ok_or_else(|| Error::Damaged(format!("bad relocation at {name}+{offset:#x}")))?;
        let field = layout.read_u32(word) & mask;
        let mut addend = match kind {
            R_MIPS_32 => i64::from(field as i32),
            R_MIPS_26 => i64::from(field) << 2,
            R_MIPS_HI16 => i64::from(field as i16) << 16,
            R_MIPS_LO16 => i64::from(field as i16),
            _ => i64::from(field as i16) << 2,
        };
        if kind == R_MIPS_HI16 {
            waiting.push(index);
        } else if kind == R_MIPS_LO16 {
            for high in waiting.drain(..) {
                let high = &mut relocations[high];
                if high.symbol != symbol {
                    return Err(lonely(high));
                }
                high.addend += i64::from(field as i16);
                addend = high.addend;
            }
        }
        relocations[index].addend = addend;
    }
    waiting.first().map_or(Ok(()), |&high| Err(lonely(&relocations[high])))
}

/// Writes the addends into a section's bytes, and returns its relocations in the loader's order.
pub(super) fn put(layout: Layout, section: &Section, data: &mut [u8]) -> Result<Vec<Relocation>> {
    let relocations = &section.relocations;
    let key = |index: usize| {
        (relocations[index].symbol, relocations[index].addend as u16, relocations[index].addend)
    };
    let mut lows: Vec<_> =
        (0..relocations.len()).filter(|&i| relocations[i].kind == R_MIPS_LO16).collect();
    lows.sort_by_cached_key(|&low| key(low));

    // Each with its place in the order: an upper half goes just before its partner.
    let mut ordered = Vec::with_capacity(relocations.len());
    for (index, &relocation) in relocations.iter().enumerate() {
        let Relocation { offset, kind, addend, .. } = relocation;
        let (place, field) = match kind {
            R_MIPS_HI16 => {
                let low = partner(&lows, key(index), key).ok_or_else(|| Error::Code {
                    place: format!("{}+{offset:#x}", section.name),
                    cause: "an R_MIPS_HI16 has no R_MIPS_LO16".into(),
                })?;
                (2 * low, (addend - i64::from(relocations[low].addend as i16) + 0x8000) >> 16)
            }
            R_MIPS_26 | R_MIPS_PC16 => (2 * index + 1, addend >> 2),
            _ => (2 * index + 1, addend),
        };
        let (word, mask) =
            (&mut data[offset as usize..][..4], mask(kind).expect("read or made here"));
        word.copy_from_slice(
            &layout.u32_bytes(layout.read_u32(word) & !mask | field as u32 & mask),
        );
        ordered.push((place, relocation));
    }
    ordered.sort_by_key(|&(place, _)| place);
    Ok(ordered.into_iter().map(|(_, relocation)| relocation).collect())
}

/// The lower half with the same addend, or else with the next higher one, as the assembler chooses:
/// a compiler shares an upper half only with later parts of one aligned object.
fn partner<S: Ord + Copy>(
    lows: &[usize],
    high: (S, u16, i64),
    key: impl Fn(usize) -> (S, u16, i64),
) -> Option<usize> {
    const MAX_ALIGNMENT: u16 = 4096;
    let first_from = |wanted| lows.get(lows.partition_point(|&low| key(low) < wanted)).copied();
    let exact = first_from(high).filter(|&low| key(low) == high);
    let near = first_from((high.0, high.1, i64::MIN));
    exact.or(near.filter(|&low| key(low).0 == high.0 && key(low).1 - high.1 < MAX_ALIGNMENT))
}
