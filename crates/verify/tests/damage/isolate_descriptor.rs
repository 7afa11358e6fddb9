//! Damage to the descriptor of an isolated module.

use verify::Violation;

use crate::image::{At, Image};
use crate::isolate_forms::sample;

pub const DESCRIPTOR: &str = ".elfsplit.isolate";
const OPERATION_BYTES: usize = 24;
const JUMP: u8 = 16;

pub fn word(image: &Image, at: At) -> i64 {
    u32::from_le_bytes(*image.bytes_from(at).first_chunk().unwrap()).into()
}

pub fn contract_of(image: &Image, import: &str) -> At {
    image.relocs_in(DESCRIPTOR).iter().find(|it| it.symbol == import).unwrap().field.plus(-8)
}

/// Writes each `(offset, bytes)` from `origin` into a copy of its own, and expects its message.
#[track_caller]
fn expect_all(origin: At, cases: &[(i64, &[u8], &'static str)]) {
    for &(offset, bytes, what) in cases {
        sample().expect(Violation::BadIsolation(what), |it| it.write(origin.plus(offset), bytes));
    }
}

#[test]
fn a_damaged_header_is_found() {
    let sample = sample();
    expect_all(
        sample.output.section(DESCRIPTOR),
        &[
            (8, &[3], "it has another magic or version"),
            (8, &[2], "a number is out of range"),
            (12, &[2], "it has unknown flags"),
            (16, &[1], "a program is not where it must be"),
            (20, &[1], "an address is a number"),
            (25, &[0x7f], "a program is not where it must be"),
        ],
    );
    let state = sample.output.section(".elfsplit.state");
    expect_all(state, &[(0, &[1], "the state is not a word of zeros")]);
    let pointer = &sample.output.relocs_in(DESCRIPTOR)[0];
    sample.expect(Violation::BadIsolation("this is not the address of the state"), |it| {
        it.retarget(pointer, it.section(".data"));
    });
    sample
        .expect(Violation::BadIsolation("a text is out of range"), |it| it.shorten(DESCRIPTOR, 1));
    sample.expect(Violation::BadIsolation("a relocation fills no address"), |it| {
        it.add_reloc(it.section(DESCRIPTOR).plus(24), pointer.kind, state);
    });
    // SHF_WRITE
    sample.expect(Violation::SectionChanged, |it| {
        it.write_file(it.sections[it.section(DESCRIPTOR).0].header + 8, &[3]);
    });
}

#[test]
fn a_damaged_contract_is_found() {
    let sample = sample();
    let kfree = contract_of(&sample.output, "kfree");
    expect_all(
        kfree,
        &[
            (32, &[0; 4], "a contract lacks its stub, or has one too many"),
            (34, &[1], "a program is not where it must be"),
            (42, &[1], "a text is out of range"),
            (44, &[1], "a contract has no proper subject"),
            (45, &[1], "a contract lacks the annotation that it needs"),
            (47, &[17], "a number is out of range"),
        ],
    );
    let stub = sample.output.reloc_at(kfree).unwrap();
    let lacks_stub = Violation::BadIsolation("a contract lacks its stub, or has one too many");
    sample.expect(lacks_stub.clone(), |it| it.remove(&stub));
    // Without an annotation, even an import without clauses needs a stub.
    sample.expect(lacks_stub, |it| {
        let schedule = contract_of(it, "schedule");
        it.write(schedule.plus(24), &[0; 4]);
        it.write(schedule.plus(45), &[1]);
    });
}

#[test]
fn a_damaged_operation_is_found() {
    let sample = sample();
    let output = &sample.output;
    let load = output.section(DESCRIPTOR).plus(word(output, output.section(DESCRIPTOR).plus(24)));
    expect_all(
        load,
        &[
            (0, &[27], "an operation has an unknown code"),
            (0, &[128], "an operation has an unknown code"),
            (0, &[24], "the load program has an operation that needs a call"),
            (1, &[7], "a register is out of range"),
            (2, &[24], "a register is out of range"),
            (3, &[24], "a register is out of range"),
            (18, &[1], "a text is out of range"),
        ],
    );
    let granted = output.reloc_at(load.plus(8)).unwrap();
    for section in [".elfsplit.state", ".text", DESCRIPTOR] {
        let what = "an operation names what is no variable, import or contract";
        sample
            .expect(Violation::BadIsolation(what), |it| it.retarget(&granted, it.section(section)));
    }

    let kfree = contract_of(output, "kfree");
    let program = kfree.plus(word(output, kfree.plus(32)));
    let jump = output.bytes_from(program).chunks(OPERATION_BYTES).position(|it| it[0] == JUMP);
    let leaves = "a jump leaves its program";
    expect_all(
        program.plus((jump.unwrap() * OPERATION_BYTES) as i64),
        &[(8, &[100], leaves), (8, &(-100i64).to_le_bytes(), leaves), (3, &[0], leaves)],
    );
}
