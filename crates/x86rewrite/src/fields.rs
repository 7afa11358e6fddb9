//! Finds the fields of code that can hold an address, without lifting it, which may refuse.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};

/// A displacement or an immediate. All offsets are in its section.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Where it starts.
    pub offset: u64,
    /// Where its instruction ends.
    pub end: u64,
    /// Where it leads if it is PC-relative, unless it has a relocation.
    pub target: Option<u64>,
    /// What its instruction does with it.
    pub purpose: Purpose,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Calls it or jumps to it.
    Branch,
    /// Reads or writes memory there.
    Access,
    /// Compares it with another.
    Compare,
    /// Keeps it for later.
    Take,
}

/// The fields in a section, in order. Decoding begins anew at each of the sorted `starts`.
pub fn find(code: &[u8], starts: &[u64]) -> Vec<Field> {
    let mut found = Vec::new();
    let mut start = 0;
    for end in starts.iter().map(|&end| code.len().min(end as usize)).chain([code.len()]) {
        let mut decoder =
            Decoder::with_ip(64, &code[start..end], start as u64, DecoderOptions::NONE);
        while decoder.can_decode() {
            let insn = decoder.decode();
            let places = decoder.get_constant_offsets(&insn);
            let mut note = |offset: usize, target, purpose| {
                let offset = insn.ip() + offset as u64;
                found.push(Field { offset, end: insn.next_ip(), target, purpose });
            };
            let if_it_is = |mnemonic, then, otherwise| {
                if insn.mnemonic() == mnemonic { then } else { otherwise }
            };
            if places.displacement_size() >= 4 {
                let target = insn.is_ip_rel_memory_operand().then(|| insn.memory_displacement64());
                let purpose = if_it_is(Mnemonic::Lea, Purpose::Take, Purpose::Access);
                note(places.displacement_offset(), target, purpose);
            }
            if insn.op0_kind() == OpKind::NearBranch64 {
                note(places.immediate_offset(), Some(insn.near_branch64()), Purpose::Branch);
            } else if places.immediate_size() >= 4 {
                let purpose = if_it_is(Mnemonic::Cmp, Purpose::Compare, Purpose::Take);
                note(places.immediate_offset(), None, purpose);
            }
        }
        start = end;
    }
    found
}
