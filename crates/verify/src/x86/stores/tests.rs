//! Holds the lists of opcodes to a decoder that knows what each instruction writes.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register,
};

use super::{Encoding, Write};
use crate::x86::is_privileged;

/// What may stand before an opcode: prefixes and escapes, and all kinds of VEX and EVEX.
fn fronts() -> Vec<Vec<u8>> {
    let mut fronts = Vec::new();
    for prefixes in [&[][..], &[0x66], &[0xf2], &[0xf3], &[0x66, 0xf2], &[0x66, 0xf3], &[0x65]] {
        for rex in [&[][..], &[0x48], &[0x43]] {
            let escapes = [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
            fronts.extend(escapes.map(|escape| [prefixes, rex, escape].concat()));
        }
    }
    for selector in 0..4 {
        fronts.extend([0, 4].map(|length| vec![0xc5, 0xf8 | length | selector]));
        for (map, wide) in (1..7).flat_map(|map| [(map, 0), (map, 0x80)]) {
            let bits = wide | 0x78 | selector;
            fronts.extend([0, 4].map(|length| vec![0xc4, 0x80 | map, bits | length]));
            fronts.extend([0x08, 0x28, 0x48, 0x49].map(|it| vec![0x62, 0x90 | map, bits | 4, it]));
        }
    }
    fronts
}

/// Every opcode with `0x10(%rbx,%rcx,4)` and each extension, and the groups with each register form.
fn instructions() -> impl Iterator<Item = (Vec<u8>, Instruction)> {
    let with_opcodes = |front: Vec<u8>| (0..=255).map(move |it| [&front[..], &[it]].concat());
    let with_operands = |head: Vec<u8>| {
        let step = if head.ends_with(&[0x0f, 0x01]) { 1 } else { 8 };
        let modrms = (0x44..0x80).step_by(8).chain((0xc0..=0xff).step_by(step));
        modrms.map(move |modrm| [&head[..], &[modrm, 0x8b, 0x10], &[0; 8]].concat())
    };
    fronts().into_iter().flat_map(with_opcodes).flat_map(with_operands).filter_map(|mut bytes| {
        let decoded = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        bytes.truncate(decoded.len());
        (!decoded.is_invalid()).then_some((bytes, decoded))
    })
}

#[test]
fn no_store_is_overlooked_or_mismeasured() {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite};
    let mut factory = InstructionInfoFactory::new();
    let (mut stores, mut wrong) = (0, std::collections::BTreeMap::new());
    for (bytes, decoded) in instructions() {
        let encoding = Encoding::parse(&bytes).unwrap();
        let pushes = decoded.stack_pointer_increment() < 0;
        let written = (factory.info(&decoded).used_memory().iter())
            .filter(|it| {
                matches!(it.access(), OpAccess::Write | CondWrite | ReadWrite | ReadCondWrite)
            })
            .find(|it| !(pushes && it.base() == Register::RSP));
        let number = |register: Register| register.is_gpr64().then(|| register.number() as u8);
        let is_right = match (Write::of(encoding), written) {
            _ if is_privileged(&encoding) => true,
            (Write::Unusual, _) | (Write::Nothing, None) => true,
            (Write::Nothing, Some(_)) | (Write::Store(_), None) => false,
            (Write::Store(store), Some(memory)) => {
                stores += 1;
                let index = number(memory.index()).map(|it| (it, memory.scale() as u8));
                usize::from(store.size) == decoded.memory_size().size()
                    && (store.address.base, store.address.index) == (number(memory.base()), index)
                    && (store.is_rip_relative
                        || store.address.displacement == memory.displacement() as i64)
                    && store.through_gs == (memory.segment() == Register::GS)
                    && (memory.access() != CondWrite || decoded.op0_kind() == OpKind::MemoryESRDI)
            }
        };
        if !is_right {
            wrong.insert(format!("{:?}", decoded.code()), format!("{bytes:02x?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(stores > 5000, "only {stores} stores");
}

#[test]
fn a_store_that_no_check_describes_is_unusual() {
    let cases: [(&str, &[u8]); 8] = [
        ("mov %eax, %fs:(%rbx)", &[0x64, 0x89, 0x03]),
        ("mov %eax, (%ebx)", &[0x67, 0x89, 0x03]),
        ("addr32 stosb", &[0x67, 0xaa]),
        ("pop (%rbx)", &[0x8f, 0x03]),
        ("xsave (%rbx)", &[0x0f, 0xae, 0x23]),
        ("bts %r11, (%rbx)", &[0x4c, 0x0f, 0xab, 0x1b]),
        ("clzero", &[0x0f, 0x01, 0xfc]),
        ("an opcode that nothing has yet", &[0x0f, 0x38, 0xfe, 0x03]),
    ];
    for (name, bytes) in cases {
        assert!(matches!(Write::of(Encoding::parse(bytes).unwrap()), Write::Unusual), "{name}");
    }
}
