//! The label and the alternate address before a function of a split module, which are not code.

use elfmodel::code::extents::Extent;
use elfmodel::elf::Relocation;
use elfmodel::elf::constants::R_X86_64_64;

/// Takes those words from the end of a gap, and makes them the start of the next function's lead.
pub(super) fn join_to_functions(
    extents: &mut Vec<Extent>,
    relocations: &[Relocation],
    has_labels: bool,
) {
    let size = if has_labels { 16 } else { 8 };
    for index in 1..extents.len() {
        let [gap, function] = &mut extents[index - 1..=index] else { continue };
        if gap.is_function || !function.is_function || gap.body.len() < size {
            continue;
        }
        let word = relocations.binary_search_by_key(&(function.lead - 8), |word| word.offset);
        if word.is_ok_and(|word| relocations[word].kind == R_X86_64_64) {
            function.lead -= size as u32;
            gap.body.end = function.lead;
        }
    }
    extents.retain(|extent| {
        extent.is_function || !extent.body.is_empty() || !extent.symbols.is_empty()
    });
}
