//! Damage to data, sections, symbols and imports.

use verify::{Error, Form, Side, Violation};

use crate::sample::{DRIVER, GATED, Sample};

#[test]
fn changed_data_is_found() {
    for sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let string = output.section(".rodata.str1.1").plus(3);
        let finding = sample.expect(Violation::DataChanged, |output| output.flip(string, 1));
        assert_eq!(finding.place.to_string(), ".rodata.str1.1+0x3");

        let relocs = output.relocs_in(".rodata");
        let pointer = relocs.iter().find(|it| it.target == output.symbol(GATED).at).unwrap();
        let hardened = output.symbol(&format!("{GATED}__hdn")).at;
        sample.expect(Violation::WrongTarget, |output| output.retarget(pointer, hardened));
        sample.expect(Violation::DataChanged, |output| output.remove(pointer));
    }
}

#[test]
fn a_relocated_field_that_is_not_zero_is_found() {
    for sample in Sample::both(DRIVER) {
        for section in [".text", ".text.hdn", ".orc_unwind_ip"] {
            let field = sample.output.relocs_in(section)[0].field;
            sample.expect(Violation::RelocatedFieldNotZero, |output| output.flip(field, 1));
        }
    }
}

#[test]
fn missing_and_changed_sections_are_found() {
    for sample in Sample::both(DRIVER) {
        sample.expect(Violation::MissingSection, |output| output.erase(".smp_locks"));
        for name in [".rodata", ".text.hdn"] {
            let flags = sample.output.sections[sample.output.section(name).0].header + 8;
            sample.expect(Violation::SectionChanged, |output| output.bytes[flags] |= 1);
        }
    }
}

#[test]
fn a_split_file_needs_its_descriptor() {
    for mut sample in Sample::both(DRIVER) {
        let descriptor = sample.output.section(".elfsplit");
        sample.expect(Violation::BadDescriptor, |output| output.flip(descriptor.plus(8), 2));
        let end = sample.output.reloc_at(descriptor.plus(32)).unwrap();
        sample
            .expect(Violation::BadDescriptor, |output| output.retarget(&end, end.target.plus(-1)));

        sample.output.erase(".elfsplit");
        assert_eq!(sample.verdict().form, Form::Relifted);
        assert_eq!(sample.finding(Violation::ExtraSection).place.name, ".text.hdn");
    }
}

#[test]
fn a_symbol_that_is_too_short_or_too_far_is_found() {
    const SYMBOL_BYTES: i64 = 24;
    for sample in Sample::both(DRIVER) {
        let record = |name: &str| {
            let index = sample.output.symbols.iter().position(|it| it.name == name).unwrap();
            sample.output.section(".symtab").plus(index as i64 * SYMBOL_BYTES)
        };
        for name in [GATED.to_owned(), format!("{GATED}__hdn")] {
            let size = record(&name).plus(16);
            sample.expect(Violation::BadSymbol(name), |output| output.flip(size, 1));
        }
        sample.expect(Violation::Misplaced, |output| output.write(record(GATED).plus(8), &[0; 8]));
    }
}

#[test]
fn imports_that_the_loader_cannot_resolve_are_found() {
    for sample in Sample::both(DRIVER) {
        let output = &sample.output;
        let version = output.find(output.section("__versions"), b"__elfsplit_gate\0");
        let unversioned = Violation::BadVersion("__elfsplit_gate".into());
        sample.expect(unversioned, |output| output.flip(version, 1));

        let depends = output.find(output.section(".modinfo"), b"elfsplit");
        sample.expect(Violation::MissingDependency, |output| output.flip(depends, 1));
    }
}

#[test]
fn a_stale_build_id_or_signature_is_found() {
    const NOTE: &str = ".note.gnu.build-id";
    for sample in Sample::both(DRIVER) {
        let original = &sample.original;
        sample.expect(Violation::StaleIdentity("build ID"), |output| {
            output.write(output.section(NOTE), original.contents(NOTE));
        });
        let signature: &[u8; 400] = original.bytes.last_chunk().unwrap();
        sample
            .expect(Violation::StaleIdentity("signature"), |output| output.bytes.extend(signature));
    }
}

#[test]
fn a_truncated_file_is_an_error_that_names_its_side() {
    for Sample { original, output, .. } in Sample::both("romfs") {
        let side = |original, output| match verify::check(original, output) {
            Err(Error::Unreadable { side, .. }) => side,
            other => panic!("{other:?}"),
        };
        for length in [0, 3, 63, 64, 4096, original.bytes.len() / 2] {
            assert_eq!(side(&original.bytes[..length], &output.bytes), Side::Original);
            assert_eq!(side(&original.bytes, &output.bytes[..length]), Side::Rewritten);
        }
    }
}
