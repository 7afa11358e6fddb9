//! The build ID, which profilers and debuggers take as the name of the code.

use crate::elf::Object;

/// The three words of a note's header, and `GNU\0`.
const NOTE_HEADER_SIZE: usize = 16;

/// Folds `change` into the build ID, so that no tool applies the original's addresses to the output.
pub fn mix(object: &mut Object, change: u64) {
    if let Some(section) = object.find_section(".note.gnu.build-id") {
        let id = object[section].data.to_mut().iter_mut().skip(NOTE_HEADER_SIZE);
        id.zip(change.to_le_bytes()).for_each(|(byte, mask)| *byte ^= mask);
    }
}
