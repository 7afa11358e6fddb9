//! An isolated module, as `docs/isolate-format.md` gives it: what its descriptor says, and what
//! the original's code calls for.

pub mod compiled;
mod descriptor;
mod needs;
mod obstacles;
mod programs;

pub use descriptor::{Contract, Descriptor, Party};
pub use needs::{Duty, Needs};
pub use obstacles::{find_obstacles, may_lack_entry_stub};
pub use programs::Operation;

use crate::elf::{Elf, Place, Section};
use crate::original::Program;
use crate::report::Report;
use crate::walk::Layout;
use crate::x86::Decoder;
use crate::{Confinement, Error, Violation};

pub const SECTION: &str = ".elfsplit.isolate";
pub const STATE: &str = ".elfsplit.state";
pub const STUBS: &str = ".text.isolate";
pub const SYMBOL: &str = "__elfsplit_isolation";

/// The routines of `elfsplit.ko` that isolated code uses.
pub mod routine {
    pub const ENTRY: &str = "__elfsplit_entry";
    pub const BEFORE: &str = "__elfsplit_before";
    pub const AROUND: &str = "__elfsplit_around";
    pub const INDIRECT: &str = "__elfsplit_indirect";
    pub const WRITE_ANY: &str = "__elfsplit_write_any";
    /// For 1, 2, 4 and 8 bytes.
    pub const WRITE: [&str; 4] =
        ["__elfsplit_write_1", "__elfsplit_write_2", "__elfsplit_write_4", "__elfsplit_write_8"];
    /// The second of each pair keeps the flags.
    pub const PUSH: [&str; 2] = ["__elfsplit_shadow_push", "__elfsplit_shadow_push_flags"];
    pub const POP: [&str; 2] = ["__elfsplit_shadow_pop", "__elfsplit_shadow_pop_flags"];

    pub fn is_known(name: &str) -> bool {
        [&[ENTRY, BEFORE, AROUND, INDIRECT, WRITE_ANY][..], &WRITE, &PUSH, &POP]
            .iter()
            .any(|names| names.contains(&name))
            || super::compiled::is_routine(name)
    }
}

/// What an isolated module is held to.
pub struct Isolation<'a> {
    pub descriptor: Descriptor<'a>,
    pub needs: Needs,
}

impl<'a> Isolation<'a> {
    /// Gives nothing for a file without the descriptor's section.
    pub fn read(
        program: &Program,
        output: &Elf<'a>,
        report: &mut Report,
    ) -> Result<Option<Self>, Error> {
        let Some(mut descriptor) = Descriptor::read(output, report) else { return Ok(None) };
        // With these, the original could name the state, or bring a descriptor of its own.
        let original = &program.elf;
        for section in [SECTION, STATE, STUBS].into_iter().filter_map(|name| original.find(name)) {
            report.add_original(Place::new(section, 0), Violation::ExtraSection);
            descriptor.is_sound = false;
        }
        if original.symbols.iter().any(|symbol| symbol.name == SYMBOL) {
            report.add_original(Place::FILE, Violation::BadSymbol(SYMBOL.into()));
        }
        Ok(Some(Isolation { descriptor, needs: Needs::of(program, &Decoder::new()?) }))
    }

    pub fn count(&self, program: &Program, layout: &Layout) -> Confinement {
        let mut counts = Confinement { stubs: layout.stubs.all.len(), ..Default::default() };
        for (index, piece) in program.pieces.iter().enumerate() {
            let is_head = piece.family == index;
            if layout.left_alone[index] {
                counts.left_alone += usize::from(is_head);
                continue;
            }
            counts.shadowed += usize::from(self.needs.families[index].uses_shadow_stack);
            for duty in &self.needs.duties[piece.insns.clone()] {
                match duty {
                    Duty::CheckedStore => counts.checked_stores += 1,
                    Duty::ProvenStore => counts.proven_stores += 1,
                    Duty::IndirectCall | Duty::IndirectJump => counts.indirect_branches += 1,
                    _ => {}
                }
            }
        }
        counts
    }
}

/// Whether the module may write all of a section for as long as it is loaded.
fn is_own_data(section: &Section) -> bool {
    let begins = |starts: &[&str]| starts.iter().any(|start| section.name.starts_with(start));
    section.is_writable()
        && section.is_loaded()
        && !section.is_code()
        && begins(&[".data", ".bss", ".ref.data", ".exit.data"])
        && !begins(&[".data..percpu", ".data..ro_after_init", ".data.rel.ro"])
}

/// Whether a section's pointers only tell the kernel where functions are.
pub fn is_kernel_note(section: &Section) -> bool {
    section.name.starts_with(".discard.") || section.name == "_error_injection_whitelist"
}
