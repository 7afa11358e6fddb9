//! Probes that few stock modules have, and probes where none may stand.

use guest::Series;
use verify::{Form, Violation};

use crate::sample::{Sample, assemble};

fn sample() -> Sample {
    Sample::instrumented(Series::V6_1, assemble("probe_forms"))
}

#[test]
fn every_byte_of_rare_probes_matters() {
    let sample = sample();
    assert!(matches!(sample.verdict().form, Form::Instrumented { probes: 18.., .. }));
    sample.assert_every_byte_of_code_matters();
}

#[test]
fn a_probe_in_code_that_may_have_none_is_found() {
    for (from, to, reason) in [
        ("noinstr.texx", "noinstr.text", "this code runs where no instrumentation may"),
        ("static_call.texx", "static_call.text", "the kernel patches this trampoline"),
        ("altinstr_auy", "altinstr_aux", "it is inside an alternative"),
        ("orphan.colt", "orphan.cold", "it is in no function"),
        ("__fentrz__", "__fentry__", "the kernel patches the start of a function"),
    ] {
        sample().misread(from.as_bytes(), to.as_bytes()).finding(Violation::MisplacedProbe(reason));
    }
}

#[test]
fn a_call_without_a_probe_is_found() {
    let finding =
        sample().misread(b"noinstr.text", b"noinstr.texy").finding(Violation::MissingProbe);
    assert_eq!(finding.place.name, "in_noinstr.texy");
}

#[test]
fn a_probe_of_no_call_is_found() {
    let mut sample = sample();
    for image in [&mut sample.original, &mut sample.output] {
        let call = image.relocs.iter().find(|it| it.symbol == "__fentrz__").unwrap().field;
        // mov $…, %eax
        image.write(call.plus(-1), &[0xb8]);
    }
    sample.finding(Violation::MisplacedProbe("no call or return follows"));
}

#[test]
fn a_probe_inside_an_alternative_is_found() {
    const TABLE: &str = ".altinstructions";
    let mut sample = sample();
    // As if the rewriter had overlooked that the second alternative covers a call.
    for image in [&mut sample.original, &mut sample.output] {
        image.write(image.section(TABLE).plus(12 + 10), &[6]);
    }
    assert_eq!(sample.finding(Violation::PatchSiteLength(TABLE)).place.name, "has_result");
    sample.finding(Violation::MisplacedProbe("the kernel may replace the call before it"));
}

#[test]
fn a_probe_that_a_table_entry_forbids_is_found() {
    for (function, offset, reason) in [
        ("conditional", 2, "the kernel may replace the jump to it"),
        ("indirect", 3, "its push may fault, and has no fixup"),
    ] {
        let mut sample = sample();
        let original = &mut sample.original;
        let site = original.symbol(function).at.plus(offset);
        original.retarget(&original.relocs_in("__ex_table")[0], site);
        assert_eq!(sample.finding(Violation::MisplacedProbe(reason)).place.name, function);
    }
}

#[test]
fn a_push_of_another_target_is_found() {
    let sample = sample();
    let start = sample.output.symbol("indirect").at;
    let push = sample.output.find(start, &[0xff, 0x74, 0x24, 0x08]);
    sample.expect(Violation::BadProbe, |output| output.flip(push.plus(3), 0x18));
    let load = sample.output.reloc_at(sample.output.find(start, &[0xff, 0x35]).plus(2)).unwrap();
    sample.expect(Violation::WrongTarget, |it| it.retarget(&load, load.target.plus(8)));
}

#[test]
fn a_stub_that_leads_elsewhere_is_found() {
    let sample = sample();
    let jump = sample.output.relocs.iter().find(|reloc| reloc.symbol == "imported").unwrap();
    let leaf = sample.output.symbol("leaf").at;
    let finding = sample.expect(Violation::WrongTarget, |it| it.retarget(jump, leaf.plus(-4)));
    assert_eq!(finding.place.name, "conditional");
}
