//! Damage to stock modules that were isolated in audit mode.

use std::sync::LazyLock;

use elfsplit::IsolateOptions;
use guest::Series;
use verify::{Form, Violation};

use crate::good::ODD_MODULES;
use crate::isolate_descriptor::{DESCRIPTOR, word};
use crate::sample::{DRIVER, Sample, isolating, stock};

/// It raises interrupts with `int N`.
const PRIVILEGED: &str = "mce_inject";

pub fn both(name: &str) -> [Sample; 2] {
    static OPTIONS: LazyLock<[IsolateOptions; 2]> = LazyLock::new(|| {
        Series::ALL.map(isolating).map(|mut options| {
            options.audit = true;
            options
        })
    });
    [0, 1].map(|it| Sample::isolated(Series::ALL[it], stock(Series::ALL[it], name), &OPTIONS[it]))
}

#[test]
fn odd_modules_pass_isolated() {
    for sample in ODD_MODULES.into_iter().flat_map(both) {
        let calls =
            |start| sample.output.relocs.iter().filter(|it| it.symbol.starts_with(start)).count();
        let Form::Isolated { audit: true, confinement, .. } = sample.verdict().form else {
            panic!("not isolated in audit mode");
        };
        assert_eq!(confinement.checked_stores, calls("__elfsplit_write_"));
        assert_eq!(confinement.indirect_branches, calls("__elfsplit_indirect"));
        assert_eq!(confinement.shadowed, calls("__elfsplit_shadow_push"));
    }
}

#[test]
fn gaps_are_found_outside_audit_mode() {
    for sample in both(PRIVILEGED) {
        let mode = sample.output.section(DESCRIPTOR).plus(12);
        for gap in ["the function is left alone", "the import has no annotation"] {
            sample.expect(Violation::NeedsAuditMode(gap), |output| output.write(mode, &[0]));
        }
    }
}

#[test]
fn a_function_that_is_left_alone_in_silence_is_found() {
    for sample in both(PRIVILEGED) {
        let output = &sample.output;
        let header = output.section(DESCRIPTOR);
        let list = header.plus(40 + 48 * word(output, header.plus(16)));
        let listed =
            (0..word(output, header.plus(20))).map(|it| output.reloc_at(list.plus(8 * it)));
        let listed: Vec<_> = listed.flatten().collect();
        let function = output.symbol("trigger_mce").at;
        let own = listed.iter().find(|it| it.target == function).unwrap();
        let other = listed.iter().find(|it| it.target != function).unwrap();
        let privileged = Violation::MustBeLeftAlone("it has a privileged instruction");
        let finding = sample.expect(privileged, |it| it.retarget(own, other.target));
        assert_eq!(finding.place.name, "trigger_mce");
        sample.expect(Violation::BadIsolation("what is left alone is no function"), |it| {
            it.retarget(own, function.plus(1));
        });
    }
}

#[test]
fn tables_unwinding_data_and_symbols_are_checked() {
    for sample in both(DRIVER) {
        let output = &sample.output;
        sample
            .expect(Violation::MissingEntry(".return_sites"), |it| it.shorten(".return_sites", 4));
        if sample.series == Series::V6_12 {
            sample
                .expect(Violation::MissingEntry(".call_sites"), |it| it.shorten(".call_sites", 4));
        }
        // The state that follows the push in a stub.
        let stubs = output.section(".text.isolate").0;
        let changes = output.relocs_in(".orc_unwind_ip");
        let pushed = changes.iter().position(|it| it.target.0 == stubs && it.target.1 % 16 == 9);
        let state = output.section(".orc_unwind").plus(6 * pushed.unwrap() as i64);
        sample.expect(Violation::OrcMismatch, |it| it.flip(state, 0x18));
        sample.expect(Violation::DataChanged, |it| it.flip(it.section(".rodata.str1.1"), 1));

        let name = output.find(output.section(".strtab"), b"__elfsplit_isolation");
        let missing = Violation::BadSymbol("__elfsplit_isolation".into());
        sample.expect(missing, |it| it.flip(name, 1));
        let version = output.find(output.section("__versions"), b"__elfsplit_indirect");
        sample
            .expect(Violation::BadVersion("__elfsplit_indirect".into()), |it| it.flip(version, 1));
    }
}
