//! Damage to code gives the finding that names it.

use verify::{Check, Violation};

use crate::sample::{File, Rewrite, Sample};

// The upper halves of instructions.
const TLTIU_AT: u32 = 0x042b;
const SW_ZERO_SP: u32 = 0xafa0;
const MOVE_FROM_V0: u32 = 0x0040;
const JAL: u32 = 0x0c00;
const B: u32 = 0x1000;
const LW_V0_V0: u32 = 0x8c42;

fn at(function: &str, upper_half: u32, amount: i32) -> impl FnOnce(&mut File) {
    move |file| file.add(file.find(function, upper_half), amount)
}

#[test]
fn changed_code_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        let finding = sample.expect(Violation::BaseCodeChanged, at("leaf", 0x2482, 1));
        assert_eq!((finding.place.name.as_str(), finding.place.offset), ("leaf", 4));
        sample.expect(Violation::HardenedCodeChanged, at("leaf__hdn", 0x2482, 1));
        sample.expect(Violation::WrongTarget, at("halves", B, 1));
        sample.expect(Violation::WrongTarget, at("known_calls__hdn", JAL, 1));
        sample.expect(Violation::BadGate, at("pointers", B, -1));
        sample.expect(Violation::BadGate, at("__elfsplit_to_gate", 0xafb9, 4));
        sample.expect(Violation::StrayCode, |file| file.write(file.symbol("init_module").end, 1));
    }
}

#[test]
fn a_wrong_check_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        let missing = Violation::MissingCheck;
        sample.expect(missing(Check::Stack), at("frames__hdn", TLTIU_AT, -8));
        sample.expect(missing(Check::Clearing), at("pointers__hdn", SW_ZERO_SP, 4));
        sample.expect(missing(Check::Clearing), at("frames__hdn", 0x27a1, -8));
        sample.expect(missing(Check::Pointer), at("pointers__hdn", MOVE_FROM_V0, 1 << 21));
        sample.expect(missing(Check::Pointer), at("pointers__hdn", JAL, 1));
        sample.expect(missing(Check::Pointer), at("__elfsplit_to_jump", 0x2739, 4));
    }
}

#[test]
fn a_way_around_the_hardening_is_found() {
    for sample in Sample::both(Rewrite::Split) {
        // The first case of the switch begins with a check of two instructions.
        sample.expect(Violation::CheckBypassed, |file| {
            file.add(file.section(".rodata.hdn").start, 8)
        });
        sample.expect(Violation::HardenedReachesBase, |file| {
            let call = file.find("known_calls__hdn", JAL);
            file.write(file.relocation(".text.hdn", call) + 4, 0);
            file.write(call, 0x0200_f809); // jalr $s0
        });
        sample.expect(Violation::HardenedReachesBase, |file| {
            let (base, copy) =
                (file.section(".rodata").start + 4, file.section(".rodata.hdn").start);
            file.write(copy, file.word(base));
            let symbol = file.word(file.relocation(".rodata", base) + 4);
            file.write(file.relocation(".rodata.hdn", copy) + 4, symbol);
        });
    }
}

#[test]
fn wrong_words_before_a_function_are_found() {
    for sample in Sample::both(Rewrite::Split) {
        let entry = sample.output.symbol("leaf__hdn").start;
        sample.expect(Violation::BadLabel, |file| file.add(entry - 8, 1));
        sample.expect(Violation::BadAlternateAddress, |file| file.add(entry - 4, 4));
        let label = sample.output.word(entry - 8);
        sample.expect(Violation::LabelNotUnique, |file| {
            file.write(file.symbol("init_module").end, label)
        });
    }
}

#[test]
fn a_wrong_load_from_the_got_is_found() {
    for sample in Sample::both(Rewrite::Pic) {
        sample.expect(Violation::BadGotEntry, at("scratch", LW_V0_V0, 2));
        sample.expect(Violation::WrongTarget, |file| {
            file.add(file.symbol("__elfsplit_got").start, 4)
        });
        sample.expect(Violation::MovedCodeChanged, at("halves", 0x2442, 4));
        // `move $at, $ra` no longer keeps the return address.
        sample.expect(Violation::RegisterClobbered, |file| {
            file.write(file.find("scratch", 0x03e0), 0)
        });
        sample.expect(Violation::BadDescriptor, |file| {
            file.add(file.section(".elfsplit.got").start + 8, 1)
        });
        sample.expect(Violation::NotPositionIndependent, |file| {
            let (text, entry) = (file.section(".text"), file.symbol("traced").start);
            let call = file.find("traced", 0x2463);
            let record = file.relocation(".text", call);
            let other = file.find("halves", 0x2442);
            assert!(entry < other);
            file.write(record, (other - text.start) as u32);
        });
    }
}

#[test]
fn a_wrong_probe_is_found() {
    const RECORD_BYTES: i32 = 48;
    for sample in Sample::both(Rewrite::Instrument) {
        // It pushes another register than the one that is called.
        sample.expect(Violation::BadProbe, at("pointers", 0xafa2, 1 << 16));
        sample.expect(Violation::BadProbe, at("__elfsplit_to_probe", 0xafb9, 4));
        sample.expect(
            Violation::WrongRecord("it is none of the table's"),
            at("pointers", 0x2421, RECORD_BYTES / 2),
        );
        let table = sample.output.section(".elfsplit.probes").start;
        let record =
            table + (sample.output.word(sample.output.find("pointers", 0x2421)) & 0xffff) as usize;
        sample.expect(Violation::WrongRecord("its flags do not fit its place"), |file| {
            file.add(record + 40, 1)
        });
        sample
            .expect(Violation::BadProbeTable("a counter is not zero"), |file| file.add(record, 1));
    }
}
