//! The executable: `program.s`, its tables, and the moved code.

use elfmodel::elf::{Segment, executable};
use elfmodel::{Error, Result};

use super::Code;

const RUNTIME_ADDRESS: u32 = 0x40_1000;
pub(super) const CODE_ADDRESS: u32 = 0x4000_0000;
/// The bytes of a module's name, with its zero.
const NAME_SIZE: usize = 56;

/// The offsets in a thread's message, and in what follows it.
pub(super) mod field {
    pub const SITE: u32 = 0;
    pub const ADDRESS: u32 = 8;
    pub const VALUE: u32 = 16;
    pub const BIT: u32 = 24;
    pub const STACK_DISTANCE: u32 = 96;
    pub const TASK: u32 = 104;
    pub const PREEMPT_COUNT: u32 = 112;
    pub const CPU: u32 = 116;
    pub const NODE: u32 = 120;
    pub const CANARY: u32 = 128;
    pub const SAVED: u32 = 136;
}

/// In the order of the table at the start of the runtime.
#[derive(Clone, Copy)]
pub(super) enum Routine {
    Main,
    Access,
    Update,
    Commit,
    Call,
    Timed,
}

impl Routine {
    fn offset(self) -> u32 {
        runtime().as_chunks().0.get(self as usize).copied().map_or(0, u32::from_le_bytes)
    }

    pub fn address(self) -> u32 {
        RUNTIME_ADDRESS + self.offset()
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "only symbols lead to what the assembler has made")]
mod assembled {
    std::arch::global_asm!(include_str!("program.s"), options(att_syntax, raw));

    unsafe extern "C" {
        static elfsplit_program: [u8; 0];
        static elfsplit_program_end: [u8; 0];
    }

    pub fn runtime() -> &'static [u8] {
        let (start, end) = (&raw const elfsplit_program, &raw const elfsplit_program_end);
        // SAFETY: the two enclose constant bytes of one section.
        unsafe { std::slice::from_raw_parts(start.cast(), end.addr() - start.addr()) }
    }
}
#[cfg(target_arch = "x86_64")]
use assembled::runtime;

#[cfg(not(target_arch = "x86_64"))]
fn runtime() -> &'static [u8] {
    &[]
}

/// The program that serves a module with this name and identity, and so many places.
pub fn link(code: &Code, name: &str, identity: u64, places: usize) -> Result<Vec<u8>> {
    let entries: Vec<_> = code.functions.iter().map(|it| CODE_ADDRESS + it.1).collect();
    assemble(&runtime()[..Routine::Timed.offset() as usize], &entries, code, name, identity, places)
}

/// The program for the stand-in of a module through which `elfsplit.ko` times its channel.
pub fn timing_program(identity: u64) -> Result<Vec<u8>> {
    let (name, code) = (format!("calibrate:{identity}"), Code::default());
    assemble(runtime(), &[Routine::Timed.address()], &code, &name, identity, 1)
}

fn assemble(
    runtime: &[u8],
    entries: &[u32],
    code: &Code,
    name: &str,
    identity: u64,
    places: usize,
) -> Result<Vec<u8>> {
    if runtime.is_empty() {
        return Err(Error::Unsupported("only elfsplit for x86-64 can make a program".into()));
    }
    if name.len() >= NAME_SIZE {
        return Err(Error::Damaged("the module's name is too long".into()));
    }
    let mut bytes = runtime.to_vec();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    let first_entry = RUNTIME_ADDRESS + bytes.len() as u32;
    let relocations = code.relocations.iter();
    let relocations =
        relocations.flat_map(|it| [CODE_ADDRESS + it.offset, it.size, it.place, it.addend as u32]);
    bytes.extend(entries.iter().copied().chain(relocations).flat_map(u32::to_le_bytes));

    let mut parameters = [&identity.to_le_bytes()[..], name.as_bytes()].concat();
    parameters.resize(8 + NAME_SIZE, 0);
    let first_relocation = first_entry + 4 * entries.len() as u32;
    let words = [
        name.len() as u32,
        places as u32,
        CODE_ADDRESS,
        code.bytes.len() as u32,
        first_entry,
        first_relocation,
        code.relocations.len() as u32,
    ];
    parameters.extend(words.into_iter().flat_map(u32::to_le_bytes));
    bytes[4 * (Routine::Timed as usize + 1)..][..parameters.len()].copy_from_slice(&parameters);

    let routines = [
        ("_start", Routine::Main),
        ("channel.update", Routine::Update),
        ("channel.access", Routine::Access),
        ("channel.commit", Routine::Commit),
        ("channel.call", Routine::Call),
    ];
    let routines = routines.map(|(name, routine)| (name.to_owned(), routine.offset(), 0));
    let segments = [
        Segment {
            name: ".runtime",
            address: RUNTIME_ADDRESS,
            is_writable: false,
            bytes: &bytes,
            functions: &routines,
        },
        Segment {
            name: ".text",
            address: CODE_ADDRESS,
            is_writable: true,
            bytes: &code.bytes,
            functions: &code.functions,
        },
    ];
    executable(Routine::Main.address(), &segments)
}
