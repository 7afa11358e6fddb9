//! The instructions that the format inserts.

pub const ZERO: u32 = 0;
pub const AT: u32 = 1;
pub const T9: u32 = 25;
pub const SP: u32 = 29;
pub const S8: u32 = 30;
pub const RA: u32 = 31;

pub const NOP: u32 = 0;
pub const J: u32 = 2 << 26;
pub const JAL: u32 = 3 << 26;
pub const B: u32 = beq(ZERO, ZERO, 0);
pub const BAL: u32 = immediate(1, 0x11, ZERO, 0);

/// The register as a set of one.
pub const fn bit(register: u32) -> u32 {
    1 << register
}

const fn immediate(opcode: u32, rt: u32, rs: u32, value: i32) -> u32 {
    opcode << 26 | rs << 21 | rt << 16 | value as u32 & 0xffff
}

const fn special(function: u32, rd: u32, rs: u32, rt: u32) -> u32 {
    rs << 21 | rt << 16 | rd << 11 | function
}

/// A branch counts `words` from its slot.
pub const fn beq(rs: u32, rt: u32, words: i32) -> u32 {
    immediate(4, rt, rs, words)
}

pub const fn bne(rs: u32, rt: u32, words: i32) -> u32 {
    immediate(5, rt, rs, words)
}

pub const fn addiu(rt: u32, rs: u32, value: i32) -> u32 {
    immediate(9, rt, rs, value)
}

pub const fn andi(rt: u32, rs: u32, value: i32) -> u32 {
    immediate(0xc, rt, rs, value)
}

pub const fn lui(rt: u32) -> u32 {
    immediate(0xf, rt, ZERO, 0)
}

pub const fn lw(rt: u32, offset: i32, base: u32) -> u32 {
    immediate(0x23, rt, base, offset)
}

pub const fn sw(rt: u32, offset: i32, base: u32) -> u32 {
    immediate(0x2b, rt, base, offset)
}

pub const fn tltiu(rs: u32, value: i32) -> u32 {
    immediate(1, 0xb, rs, value)
}

pub const fn tltu(rs: u32, rt: u32) -> u32 {
    special(0x33, 0, rs, rt)
}

pub const fn addu(rd: u32, rs: u32, rt: u32) -> u32 {
    special(0x21, rd, rs, rt)
}

pub const fn subu(rd: u32, rs: u32, rt: u32) -> u32 {
    special(0x23, rd, rs, rt)
}

pub const fn sltu(rd: u32, rs: u32, rt: u32) -> u32 {
    special(0x2b, rd, rs, rt)
}

pub const fn mov(rd: u32, rs: u32) -> u32 {
    special(0x25, rd, rs, ZERO)
}

pub const fn jr(rs: u32) -> u32 {
    special(8, 0, rs, 0)
}

pub const fn jalr(rs: u32) -> u32 {
    special(9, RA, rs, 0)
}

/// The branch that is taken when this conditional one is not. It is never a likely one.
pub const fn opposite(branch: u32) -> u32 {
    let branch = branch & 0xffff_0000;
    match branch >> 26 {
        4..=7 | 0x14..=0x17 => branch & !(0x10 << 26) ^ 1 << 26,
        // Those that compare with zero, and those of coprocessors.
        _ => branch & !(2 << 16) ^ 1 << 16,
    }
}
