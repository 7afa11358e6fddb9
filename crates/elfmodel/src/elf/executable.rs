//! A static executable for x86-64, from code that needs no more linking.

use object::Endianness;
use object::elf::*;
use object::write::elf::{Encoder, FileHeader, ProgramHeader, SectionHeader, Sym};

use super::image::{Output, Part, add_string};
use crate::Result;

const PAGE_SIZE: u64 = 4096;

/// Code that is loaded at one address.
pub struct Segment<'s> {
    /// The name of its section.
    pub name: &'s str,
    /// A multiple of the page size.
    pub address: u32,
    /// Whether it is loaded to be written, and only the program makes it executable.
    pub is_writable: bool,
    /// Its contents.
    pub bytes: &'s [u8],
    /// The name, the offset and the size of each function in it.
    pub functions: &'s [(String, u32, u32)],
}

/// The file of a program that starts at `entry`.
pub fn executable(entry: u32, segments: &[Segment]) -> Result<Vec<u8>> {
    let encoder = Encoder::new(Endianness::Little, true, EM_X86_64);
    let mut out = Output::new(encoder);
    let segments = || segments.iter().filter(|segment| !segment.bytes.is_empty());
    let header = |p_type, p_flags, p_offset, address, size| ProgramHeader {
        p_type,
        p_flags,
        p_offset,
        p_vaddr: address,
        p_paddr: address,
        p_filesz: size,
        p_memsz: size,
        p_align: PAGE_SIZE,
    };
    let mut headers = Vec::new();
    for segment in segments() {
        let (offset, address) = (out.align(PAGE_SIZE), segment.address.into());
        let flags = ProgramFlags(PF_R.0 | if segment.is_writable { PF_W.0 } else { PF_X.0 });
        headers.push(header(PT_LOAD, flags, offset, address, segment.bytes.len() as u64));
        let section = SectionHeader {
            sh_type: SHT_PROGBITS,
            sh_flags: SectionFlags(SHF_ALLOC.0 | SHF_EXECINSTR.0),
            sh_addr: address,
            sh_addralign: 16,
            ..SectionHeader::default()
        };
        out.section(segment.name, section, Part::Bytes(segment.bytes.into()));
    }
    headers.push(header(PT_GNU_STACK, ProgramFlags(PF_R.0 | PF_W.0), 0, 0, 0));

    let (mut symbols, mut names) = (vec![0; size_of::<Sym64<Endianness>>()], vec![0]);
    for (segment, index) in segments().zip(1..) {
        for (name, offset, size) in segment.functions {
            let symbol = Sym {
                section: Some(index),
                st_name: add_string(&mut names, name),
                st_info: SymbolInfo::new(STB_GLOBAL, STT_FUNC),
                st_other: SymbolOther(0),
                st_shndx: SHN_UNDEF,
                st_value: (segment.address + offset).into(),
                st_size: (*size).into(),
            };
            encoder.symbol(&mut symbols, &symbol);
        }
    }
    out.section(".symtab", encoder.symtab_section_header(out.next_index() + 1, 1), symbols);
    out.section(".strtab", encoder.strtab_section_header(), names);
    let header = FileHeader {
        os_abi: ELFOSABI_NONE,
        abi_version: 0,
        e_type: ET_EXEC,
        e_machine: EM_X86_64,
        e_entry: entry.into(),
        e_flags: FileFlags(0),
    };
    Ok(out.finish(&header, &headers)?.into_bytes())
}
