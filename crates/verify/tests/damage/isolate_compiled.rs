//! Damage to the compiled contracts of an isolated module.

use std::sync::LazyLock;

use guest::Series;
use verify::Violation;

use crate::image::Image;
use crate::isolate_descriptor::{DESCRIPTOR, contract_of, word};
use crate::sample::{Sample, assemble, isolating};

/// Each form of operation that has code of its own, and some that have none.
const ANNOTATIONS: &str = "version 1;
function kfree(struct sk_buff *a)
    pre(let b = a->len, let c = a->tail,
        require((b + c) * (b - c) & (b | 1) ^ b << c ^ b >> c),
        if (b < c) check(ref(a)) else if (a->skb_iif == b) transfer(memory(a)),
        for (i in 0..b / c) revoke(write(a->head, b)));
function kstrdup(struct sk_buff *text, flags)
    pre(if (flags != 3) revoke(members(text->len, text->tail), write(&text->truesize)))
    post(copy(write(return + 8, 100), write(return + 200, 9), memory(return, strlen(text))),
         copy(write(page_address(return), 64)), drop(memory(return, text->protocol)));";

fn sample() -> Sample {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
        let mut options = isolating(Series::V6_1);
        options.annotations.add("compiled.ann", ANNOTATIONS.as_bytes()).unwrap();
        Sample::isolated(Series::V6_1, assemble("isolate_forms"), &options)
    });
    SAMPLE.clone()
}

fn calls(image: &Image, routine: &str) -> usize {
    image.relocs.iter().filter(|it| it.symbol == format!("__elfsplit_{routine}")).count()
}

#[test]
fn every_byte_of_a_compiled_stub_matters() {
    let sample = sample();
    let counts = ["before", "around", "grant_members", "revoke_members", "resume", "return"];
    assert_eq!(counts.map(|routine| calls(&sample.output, routine)), [0, 0, 2, 1, 1, 1]);
    sample.assert_every_byte_of_code_matters();
}

#[test]
fn code_that_differs_from_its_program_is_found() {
    let sample = sample();
    let kstrdup = contract_of(&sample.output, "kstrdup");
    let first = kstrdup.plus(word(&sample.output, kstrdup.plus(32)));
    // Its register, its offset and its constant; and arguments that the frame would hide.
    for place in [first.plus(2), first.plus(4), first.plus(8), kstrdup.plus(47)] {
        sample.expect(Violation::BadStub, |it| it.flip(place, 1));
    }
    sample.expect(Violation::BadIsolation("a number is out of range"), |it| {
        it.flip(first.plus(20), 8)
    });
    let named = sample.output.relocs_in(".text.isolate");
    let named =
        named.iter().rfind(|it| it.target.0 == sample.output.section(DESCRIPTOR).0).unwrap();
    sample.expect(Violation::BadStub, |it| it.retarget(named, named.target.plus(-24)));
}
