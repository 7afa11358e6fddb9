//! Damage to the checks and stubs of an isolated module, and code that the rewriter misread.

use std::sync::LazyLock;

use guest::Series;
use verify::{Check, Form, Violation};

use crate::image::{At, Image, Reloc};
use crate::sample::{Sample, assemble, isolating};

const MARKED_MOVE: &[u8] = &[0xb8, 0x78, 0x56, 0x34, 0x12];
const NO_STORE_CHECK: Violation = Violation::MissingCheck(Check::Store);

/// In version 1 of the format.
pub fn sample() -> Sample {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
        let mut options = isolating(Series::V6_1);
        options.interpreted = true;
        Sample::isolated(Series::V6_1, assemble("isolate_forms"), &options)
    });
    SAMPLE.clone()
}

/// As if the rewriter had taken this code, in the middle of `compiled`, for a harmless move.
fn overlooking(code: &[u8]) -> Sample {
    sample().misread(MARKED_MOVE, &[code, &[0x90; 5][code.len()..]].concat())
}

fn in_both(mut sample: Sample, edit: impl Fn(&mut Image)) -> Sample {
    edit(&mut sample.original);
    edit(&mut sample.output);
    sample
}

/// The first relocation in code that names this import.
fn named(image: &Image, symbol: &str) -> Reloc {
    let is_it = |it: &&Reloc| it.symbol == symbol && image.sections[it.field.0].is_code;
    image.relocs.iter().find(is_it).unwrap().clone()
}

/// The first branch of `compiled` that leads to this symbol.
fn branch_to(image: &Image, symbol: &str) -> Reloc {
    let target = image.symbol(symbol).at.plus(-4);
    image.relocs_in(".text").into_iter().find(|reloc| reloc.target == target).unwrap()
}

/// Gives a relocation the symbol and the addend of another.
fn redirect(image: &mut Image, reloc: &Reloc, like: &Reloc) {
    let rest = image.bytes[like.record + 12..][..12].to_vec();
    image.write_file(reloc.record + 12, &rest);
}

fn in_text(image: &Image, bytes: &[u8]) -> At {
    image.find(image.section(".text"), bytes)
}

#[test]
fn each_form_is_counted() {
    let Form::Isolated { audit: false, confinement: it, .. } = sample().verdict().form else {
        panic!("not isolated and enforcing");
    };
    assert_eq!((it.checked_stores, it.proven_stores, it.indirect_branches), (14, 2, 4));
    assert_eq!((it.shadowed, it.stubs, it.left_alone), (5, 7, 0));
}

#[test]
fn every_byte_of_checks_and_stubs_matters() {
    sample().assert_every_byte_of_code_matters();
}

#[test]
fn an_overlooked_store_branch_or_exit_is_found() {
    let cases: [(&[u8], Check); 7] = [
        (&[0x89, 0x07], Check::Store),             // mov %eax, (%rdi)
        (&[0x87, 0x07], Check::Store),             // xchg %eax, (%rdi)
        (&[0xaa], Check::Store),                   // stosb
        (&[0xc5, 0xfe, 0x7f, 0x07], Check::Store), // vmovdqu %ymm0, (%rdi)
        (&[0xff, 0xd0], Check::Pointer),           // call *%rax
        (&[0xff, 0xe0], Check::ShadowPop),         // jmp *%rax
        (&[0xc3], Check::ShadowPop),               // ret
    ];
    for (code, check) in cases {
        assert_eq!(
            overlooking(code).finding(Violation::MissingCheck(check)).place.name,
            "compiled"
        );
    }
    // With a store, a leaf needs the shadow stack.
    let leaf = sample().misread(&[0x8b, 0x47, 0x55], &[0x89, 0x47, 0x55]);
    assert_eq!(leaf.finding(Violation::MissingCheck(Check::ShadowPush)).place.name, "inner");
    assert!(overlooking(&[0x8b, 0x07]).verdict().passed(), "a load needs no check");
}

#[test]
fn a_store_is_proven_only_within_the_frame() {
    let moved = |to: u8| sample().misread(&[0x89, 0x7c, 0x24, 0x18], &[0x89, 0x7c, 0x24, to]);
    assert!(moved(0x80).verdict().passed());
    for onto_return_address in [0x19, 0x20] {
        assert_eq!(moved(onto_return_address).finding(NO_STORE_CHECK).place.name, "framed");
    }
}

#[test]
fn a_store_is_proven_only_within_own_data() {
    let past_the_end = in_both(sample(), |image| {
        let store = image.reloc_at(in_text(image, &[0xc7, 0x05]).plus(2)).unwrap();
        image.retarget(&store, store.target.plus(1));
    });
    assert_eq!(past_the_end.finding(NO_STORE_CHECK).place.name, "framed");
    assert_eq!(
        sample().misread(b".data\0", b".dbta\0").finding(NO_STORE_CHECK).place.name,
        "framed"
    );
}

#[test]
fn code_that_cannot_be_isolated_is_found() {
    let cases: [(&[u8], &str); 7] = [
        (&[0x0f, 0x30], "it has a privileged instruction"), // wrmsr
        (&[0x0f, 0x22, 0xc0], "it has a privileged instruction"), // mov %rax, %cr0
        (&[0xfd], "it has a privileged instruction"),       // std
        (&[0x0f, 0xae, 0x27], "it has a store that no check describes"), // xsave (%rdi)
        (&[0x48, 0x29, 0xc4], "it sets %rsp from a variable"), // sub %rax, %rsp
        (&[0xeb, 0xff], "it leads to what is no instruction"), // jmp .+1
        (&[0xe8, 0, 0, 0, 0], "it is entered other than at its start"), // call .+5
    ];
    for (code, reason) in cases {
        let finding = overlooking(code).finding(Violation::MustBeLeftAlone(reason));
        assert_eq!(finding.place.name, "compiled");
    }
    let pushed = in_both(sample(), |it| {
        let changes = it.relocs_in(".orc_unwind_ip");
        let entry = it.symbol("inner").at;
        let state = changes.iter().rposition(|change| change.target <= entry).unwrap();
        it.write(it.section(".orc_unwind").plus(6 * state as i64), &[16]);
    });
    pushed.finding(Violation::MustBeLeftAlone("it returns to what is not its return address"));
    let endless = in_both(sample(), |it| it.write(it.symbol("not_addressed").at, &[0xf8])); // clc
    endless.finding(Violation::MustBeLeftAlone("it leads to what is no instruction"));
    // This `jmp *%rax` stands where `framed` has not yet given back its frame.
    let early = sample().misread(&[0x48, 0x83, 0xc4, 0x20], &[0xff, 0xe0, 0x90, 0x90]);
    let reason = "it has an exit at which the shadow stack cannot be checked";
    assert_eq!(early.finding(Violation::MustBeLeftAlone(reason)).place.name, "framed");
}

#[test]
fn what_the_kernel_patches_in_is_held_to_the_same() {
    let storing = in_both(sample(), |it| it.write(it.section(".altinstr_replacement"), &[0x89]));
    storing.finding(Violation::MustBeLeftAlone("it has a store that the kernel may replace"));
    let partial = in_both(sample(), |it| it.write(it.section(".altinstructions").plus(10), &[1]));
    partial.finding(Violation::MustBeLeftAlone("the kernel patches a part of an instruction"));
    let unpatched = in_both(sample(), |image| image.erase(".parainstructions"));
    assert_eq!(unpatched.finding(Violation::MissingCheck(Check::Pointer)).place.name, "patched");
}

#[test]
fn a_check_that_clobbers_what_is_live_is_found() {
    // setz %al, right after a check that does not keep the flags
    overlooking(&[0x0f, 0x94, 0xc0]).finding(Violation::FlagsClobbered);
    // mov %r10d, %eax becomes mov %r11d, %eax
    sample()
        .misread(&[0x44, 0x89, 0xd0], &[0x44, 0x89, 0xd8])
        .finding(Violation::RegisterClobbered);
    let sample = sample();
    let [keeping, plain] = ["_flags", ""]
        .map(|suffix| named(&sample.output, &format!("__elfsplit_shadow_push{suffix}")));
    let finding = sample.expect(Violation::FlagsClobbered, |it| redirect(it, &keeping, &plain));
    assert_eq!(finding.place.name, "faulting");
}

#[test]
fn a_check_of_another_store_is_found() {
    let sample = sample();
    let output = &sample.output;
    let indexed = in_text(output, &[0x4c, 0x8d, 0x5c, 0x97, 0x22]);
    // The index, the scale, the base and the displacement.
    for (offset, bits) in [(3, 0x08), (3, 0x40), (3, 0x01), (4, 0x04)] {
        sample.expect(NO_STORE_CHECK, |it| it.flip(indexed.plus(offset), bits));
    }
    let shifted = in_text(output, &[0x4c, 0x8d, 0x5c, 0x34, 0x08]).plus(4);
    sample.expect(NO_STORE_CHECK, |it| it.write(shifted, &[0]));
    let variable = output.reloc_at(in_text(output, &[0x4c, 0x8d, 0x1d]).plus(3)).unwrap();
    sample.expect(Violation::WrongTarget, |it| it.retarget(&variable, variable.target.plus(8)));

    let [narrow, wide] = ["__elfsplit_write_1", "__elfsplit_write_8"].map(|it| named(output, it));
    sample.expect(NO_STORE_CHECK, |it| redirect(it, &wide, &narrow));
    let how = in_text(output, &[0x68, 0x08, 0x00, 0x0c, 0x00]).plus(1);
    for bit in 0..32 {
        sample.expect(NO_STORE_CHECK, |it| it.flip(how.plus(bit / 8), 1 << (bit % 8)));
    }
}

#[test]
fn a_way_past_a_check_is_found() {
    let sample = sample();
    let output = &sample.output;
    let jump = in_text(output, &[0x85, 0xf6, 0x74]).plus(3);
    let to_store = in_text(output, &[0x89, 0x74, 0x97, 0x22]).1 - jump.1 - 1;
    sample.expect(Violation::CheckBypassed, |it| it.write(jump, &[to_store as u8]));

    let fixup = &output.relocs_in("__ex_table")[1];
    let store = output.find(fixup.target, &[0x0f, 0x94, 0x06]);
    sample.expect(Violation::CheckBypassed, |it| it.retarget(fixup, store));

    // Past the push of the shadow stack.
    let last_jump = output.reloc_at(output.symbol("compiled.entry").at.plus(21)).unwrap();
    sample.expect(Violation::BadStub, |it| it.retarget(&last_jump, last_jump.target.plus(10)));
}

#[test]
fn a_way_past_a_stub_is_found() {
    let sample = sample();
    let output = &sample.output;
    let inner = output.symbol("inner").at;
    let in_data = &output.relocs_in(".data")[0];
    sample.expect(Violation::StubBypassed, |it| it.retarget(in_data, it.symbol("compiled").at));
    sample.expect(Violation::WrongTarget, |it| {
        it.retarget(in_data, in_data.target.plus(16));
    });
    let entry = output.symbol("inner.entry").at;
    let in_code = output.relocs_in(".text").into_iter().find(|it| it.target == entry).unwrap();
    sample.expect(Violation::StubBypassed, |it| it.retarget(&in_code, inner));
    let call = branch_to(output, "inner.inside");
    sample.expect(Violation::StubBypassed, |it| it.retarget(&call, inner.plus(-4)));
    for import in ["kfree", "kstrdup"] {
        let call = branch_to(output, &format!("{import}.import"));
        sample.expect(Violation::StubBypassed, |it| redirect(it, &call, &named(output, import)));
    }
    sample.expect(Violation::BadStub, |it| {
        it.write(entry.plus(21), &[0; 4]);
        it.add_reloc(entry.plus(21), call.kind, inner.plus(-4));
    });
}

#[test]
fn a_stub_of_another_contract_is_found() {
    let sample = sample();
    let output = &sample.output;
    let contract = output.reloc_at(output.symbol("kfree.import").at.plus(5)).unwrap();
    sample.expect(Violation::BadStub, |it| it.retarget(&contract, contract.target.plus(48)));
    for (from, to) in [("__elfsplit_around", "__elfsplit_entry"), ("kfree", "kstrdup")] {
        sample.expect(Violation::BadStub, |it| {
            redirect(it, &named(output, from), &named(output, to))
        });
    }
}

#[test]
fn a_crossing_without_a_contract_is_found() {
    let called = in_both(sample(), |it| {
        let (call, variable) = (named(it, "schedule"), named(it, "pv_ops"));
        let symbol = it.bytes[variable.record + 12..][..4].to_vec();
        it.write_file(call.record + 12, &symbol);
    });
    assert_eq!(called.finding(Violation::MissingContract).place.name, "compiled");
    let addressed = in_both(sample(), |it| {
        it.retarget(&it.relocs_in(".data")[0], it.symbol("not_addressed").at);
    });
    assert_eq!(addressed.finding(Violation::MissingContract).place.name, ".data");
}
