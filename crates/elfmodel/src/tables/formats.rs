//! The layout of every table of code places that Linux 6.1 to 6.12 has on x86-64 and MIPS32.

use object::elf::{R_MIPS_32, R_X86_64_64, R_X86_64_PC32, R_X86_64_PC64, RelocationType};

/// What a relocated field after an entry's first means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Something that a copy of the code shares with the original.
    Shared,
    /// Where a jump label jumps to.
    Jump,
    /// Where the kernel resumes after a fault.
    Fixup,
    /// The code that the kernel may copy over the site.
    Replacement,
}

/// The layout of a table. Every entry starts with the address of its site.
#[derive(Debug, PartialEq, Eq)]
pub struct Format {
    /// The section's name.
    pub name: &'static str,
    /// The sizes that an entry has, by kernel version and configuration. New tables get the first.
    pub entry_sizes: &'static [usize],
    /// How the site's address is stored.
    pub site: RelocationType,
    /// The other relocated fields: offset, form and meaning.
    pub links: &'static [(u32, RelocationType, Link)],
    /// For tables whose site is a stretch of bytes: where its length is, from the entry's end.
    pub length_from_end: Option<usize>,
    /// Whether the site is a function's entry, whatever instruction comes to stand there.
    pub names_entry: bool,
    /// Whether the kernel writes to the table after loading.
    pub is_writable: bool,
}

const fn relative(name: &'static str) -> Format {
    Format {
        name,
        entry_sizes: &[4],
        site: R_X86_64_PC32,
        links: &[],
        length_from_end: None,
        names_entry: false,
        is_writable: false,
    }
}

const fn absolute(name: &'static str) -> Format {
    Format { entry_sizes: &[8], site: R_X86_64_64, ..relative(name) }
}

/// `struct jump_entry`
pub static JUMP_LABELS: Format = Format {
    entry_sizes: &[16],
    links: &[(4, R_X86_64_PC32, Link::Jump), (8, R_X86_64_PC64, Link::Shared)],
    is_writable: true,
    ..relative("__jump_table")
};

/// `struct exception_table_entry`
pub static EXCEPTIONS: Format = Format {
    entry_sizes: &[12],
    links: &[(4, R_X86_64_PC32, Link::Fixup)],
    ..relative("__ex_table")
};

/// `struct alt_instr`, which ends in the lengths of the site and of the replacement.
pub static ALTERNATIVES: Format = Format {
    entry_sizes: &[12, 13, 14],
    links: &[(4, R_X86_64_PC32, Link::Replacement)],
    length_from_end: Some(2),
    ..relative(".altinstructions")
};

/// Direct calls, for call depth tracking.
pub static CALL_SITES: Format = relative(".call_sites");

/// The padding before functions.
pub static PADDINGS: Format = absolute("__patchable_function_entries");

/// The functions that must get no kprobe.
pub static KPROBE_BLACKLIST: Format = Format { names_entry: true, ..absolute("_kprobe_blacklist") };

/// Every known table but ORC's, which holds states and not sites.
pub static ALL: [&Format; 14] = [
    &JUMP_LABELS,
    &EXCEPTIONS,
    &ALTERNATIVES,
    &CALL_SITES,
    &PADDINGS,
    &absolute("__mcount_loc"),
    &relative(".return_sites"),
    &relative(".retpoline_sites"),
    &relative(".ibt_endbr_seal"),
    &relative(".smp_locks"),
    &KPROBE_BLACKLIST,
    &Format { entry_sizes: &[16], length_from_end: Some(7), ..absolute(".parainstructions") },
    &Format {
        entry_sizes: &[8],
        links: &[(4, R_X86_64_PC32, Link::Shared)],
        ..relative(".static_call_sites")
    },
    &Format {
        entry_sizes: &[12, 8],
        links: &[(4, R_X86_64_PC32, Link::Shared)],
        ..relative("__bug_table")
    },
];

/// The immediates that the core kernel fills in while it boots. Each constant has a section.
static RUNTIME_CONSTANTS: [Format; 2] = [relative("runtime_ptr_"), relative("runtime_shift_")];

/// The format of the section with this name.
pub fn find(name: &str) -> Option<&'static Format> {
    let constant = || RUNTIME_CONSTANTS.iter().find(|format| name.starts_with(format.name));
    ALL.into_iter().find(|format| format.name == name).or_else(constant)
}

const fn mips(name: &'static str) -> Format {
    Format { site: R_MIPS_32, ..relative(name) }
}

/// `struct jump_entry` on MIPS32.
pub static MIPS_JUMP_LABELS: Format = Format {
    entry_sizes: &[12],
    links: &[(4, R_MIPS_32, Link::Jump), (8, R_MIPS_32, Link::Shared)],
    is_writable: true,
    ..mips("__jump_table")
};

const MIPS_EXCEPTIONS: Format =
    Format { entry_sizes: &[8], links: &[(4, R_MIPS_32, Link::Fixup)], ..mips("__ex_table") };

static MIPS: [&Format; 5] = [
    &MIPS_JUMP_LABELS,
    &MIPS_EXCEPTIONS,
    &Format { name: "__dbe_table", ..MIPS_EXCEPTIONS },
    &mips("__mcount_loc"),
    &Format { names_entry: true, ..mips("_kprobe_blacklist") },
];

/// The same as [`find`], for an object of any machine.
pub fn find_for(layout: crate::elf::Layout, name: &str) -> Option<&'static Format> {
    if layout.is_mips() { MIPS.into_iter().find(|format| format.name == name) } else { find(name) }
}
