//! Addresses of code in ordinary data: operation structures, exports, jump tables.

use object::elf::{R_MIPS_32, R_X86_64_32, R_X86_64_64, R_X86_64_PC32, RelocationType};

use crate::code::{Origins, Positions, Program, Target};
use crate::elf::{Relocation, SectionId, SymbolId};
use crate::{Error, Result};

/// Sections, by the start of their names, whose pointers the kernel only calls through or compares.
const PLAIN_DATA: &[&str] = &[
    ".data",
    ".rodata",
    ".init.data",
    ".init.rodata",
    ".exit.data",
    ".ref.data",
    ".ref.rodata",
    ".gnu.linkonce.this_module",
    ".init_array",
    ".fini_array",
    ".ctors",
    ".export_symbol",
    ".discard.",
    ".pdr",
    "__param",
    "__tracepoints",
    "__bpf_raw_tp_map",
    "_error_injection_whitelist",
    // Only the core kernel has these.
    ".init.setup",
    ".exitcall.exit",
    ".x86_cpu_dev.init",
    ".lsm_info.init",
    ".early_lsm_info.init",
    ".meminit.data",
    ".meminit.rodata",
    "__earlycon_table",
    "__modver",
];

/// The same by the end of their names.
const PLAIN_DATA_ENDS: &[&str] = &["_sched_class", "_of_table", "_acpi_probe_table"];

/// Sections, by the start of their names, whose 32-bit pointers count from their own address.
const SELF_RELATIVE: &[&str] = &[
    "__ksymtab",
    "___ksymtab",
    ".discard.",
    ".initcall",
    ".con_initcall",
    ".pci_fixup_",
    ".static_call_tramp_key",
];

/// A field of data that holds a code address.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    /// The data's section.
    pub section: SectionId,
    /// The field's offset there.
    pub offset: u32,
    /// The address.
    pub target: Target,
    relocation: usize,
}

impl Program<'_> {
    /// Adds a pointer at the end of a data section.
    pub fn append_pointer(&mut self, section: SectionId, target: Target) {
        self.append_field(section, self.object.layout().pointer_kind(), target);
    }

    /// Adds a pointer of the same form as `like` at the end of its section.
    pub fn append_pointer_like(&mut self, like: Pointer, target: Target) {
        let kind = self.object[like.section].relocations[like.relocation].kind;
        self.append_field(like.section, kind, target);
    }

    fn append_field(&mut self, section: SectionId, kind: RelocationType, target: Target) {
        let data = &mut self.object[section];
        let offset = data.data.len() as u32;
        data.data.to_mut().extend(&[0; 8][..if kind == R_X86_64_64 { 8 } else { 4 }]);
        self.pointers.push(Pointer { section, offset, target, relocation: data.relocations.len() });
        data.relocations.push(Relocation { offset, kind, symbol: SymbolId::NONE, addend: 0 });
    }
}

/// Finds the pointers, once the known tables are taken out. Any other reference to code is refused.
pub(super) fn attach(program: &mut Program, origins: &Origins) -> Result<()> {
    for section in program.object.section_ids() {
        let name = &program.object[section].name;
        let is_in = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        let is_annotation = name.starts_with(".discard.");
        let is_self_relative = is_in(SELF_RELATIVE);
        let is_plain = is_in(PLAIN_DATA) || PLAIN_DATA_ENDS.iter().any(|end| name.ends_with(end));
        if program.object[section].is_code() {
            continue;
        }
        for relocation in 0..program.object[section].relocations.len() {
            let Relocation { offset, kind, symbol, addend } =
                program.object[section].relocations[relocation];
            if program.object.code_address(symbol, addend).is_none() {
                continue;
            }
            let is_understood = match kind {
                // The numbers of the two machines' relocations overlap.
                _ if program.object.layout().is_mips() => {
                    kind == R_MIPS_32 && (is_plain || is_self_relative)
                }
                R_X86_64_64 => is_plain || is_self_relative,
                R_X86_64_PC32 => is_self_relative,
                R_X86_64_32 => is_annotation,
                _ => false,
            };
            if !is_understood {
                return Err(Error::UnknownTable(program.object[section].name.to_string()));
            }
            let target = origins.resolve(program, symbol, addend)?;
            program.pointers.push(Pointer { section, offset, target, relocation });
        }
    }
    program.pointers.sort_by_key(|pointer| (pointer.section, pointer.offset));
    Ok(())
}

pub(crate) fn write(program: &mut Program, positions: &Positions) {
    for pointer in std::mem::take(&mut program.pointers) {
        let (symbol, addend) = positions.relocate(program, pointer.target);
        let relocation = &mut program.object[pointer.section].relocations[pointer.relocation];
        (relocation.symbol, relocation.addend) = (symbol, addend);
    }
}
