//! The instructions that could switch off the checks of an isolated module, or leave them behind.

use super::encoding::{Encoding, map};

pub fn is_privileged(encoding: &Encoding) -> bool {
    let Some(opcode) = encoding.scalar() else {
        // wrmsrns and uwrmsr with an immediate
        return encoding.map == 7;
    };
    let has_register = encoding.rm_register().is_some();
    match (opcode, encoding.extension()) {
        // a load of a segment register, far returns, int N, iret, int1, std; far branches
        ((map::PLAIN, 0x8e | 0xca | 0xcb | 0xcd | 0xcf | 0xf1 | 0xfd), _)
        | ((map::PLAIN, 0xff), Some(3 | 5)) => true,
        // syscall, sysret, loads of control and debug registers, wrmsr, sysenter, sysexit, getsec
        ((map::X0F, 0x05 | 0x07 | 0x22 | 0x23 | 0x30 | 0x34 | 0x35 | 0x37), _) => true,
        // pop %fs, pop %gs, rsm, lss, lfs, lgs; lldt, ltr, lkgs
        ((map::X0F, 0xa1 | 0xa9 | 0xaa | 0xb2 | 0xb4 | 0xb5), _)
        | ((map::X0F, 0x00), Some(2 | 3 | 6)) => true,
        ((map::X0F, 0x01), _) if has_register => !is_harmless_system_instruction(encoding),
        // lgdt, lidt, lmsw
        ((map::X0F, 0x01), Some(2 | 3 | 6)) => true,
        // wrfsbase, wrgsbase; uwrmsr
        ((map::X0F, 0xae), Some(2 | 3)) | ((map::X0F38, 0xf8), _) => has_register,
        _ => false,
    }
}

/// New system instructions go into this group, so it lists those that may run.
fn is_harmless_system_instruction(encoding: &Encoding) -> bool {
    let is_bare = !encoding.prefixes.iter().any(|prefix| matches!(prefix, 0x66 | 0xf2 | 0xf3));
    match encoding.modrm() {
        // vmmcall and vmgexit, tdcall, smsw
        Some(0xd9 | 0xcc | 0xe0..=0xe7) => true,
        // vmcall, vmxoff, monitor, mwait, clac, stac, xgetbv, xsetbv, xend, xtest, stgi, clgi, invlpga
        Some(0xc1 | 0xc4 | 0xc8..=0xcb | 0xd0 | 0xd1 | 0xd5 | 0xd6 | 0xdc | 0xdd | 0xdf) => is_bare,
        // serialize, rdpkru, wrpkru, rdtscp, monitorx, mwaitx, clzero, rdpru
        Some(0xe8 | 0xee | 0xef | 0xf9..=0xfd) => is_bare,
        _ => false,
    }
}
