//! Checks that are missing, too weak, or harmful.

use elfsplit::{Hardenings, SplitOptions};
use guest::Series;
use verify::{Check, Violation};

use crate::sample::{DRIVER, Sample, seeded};

#[test]
fn a_hardening_that_is_only_promised_is_found() {
    for series in Series::ALL {
        for (bit, check) in [(1, Check::Stack), (2, Check::Clearing), (4, Check::Pointer)] {
            let hardenings =
                Hardenings { stack_check: bit != 1, stack_clear: bit != 2, fptr: bit != 4 };
            let sample = Sample::new(series, DRIVER, &SplitOptions { hardenings, ..seeded() });
            let promises = sample.output.section(".elfsplit").plus(12);
            sample.expect(Violation::MissingCheck(check), |output| output.flip(promises, bit));
        }
    }
}

#[test]
fn one_weakened_check_is_found() {
    for sample in Sample::both(DRIVER) {
        let (output, text) = (&sample.output, sample.output.section(".text.hdn"));
        let probe = output.find(text, &[0x85, 0x84, 0x24]);
        sample.expect(Violation::MissingCheck(Check::Stack), |it| it.write(probe.plus(4), &[0xff]));

        let store_zero = [0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0, 0x48, 0xc7, 0x44, 0x24, 0x08];
        let second_word = output.find(text, &store_zero).plus(12);
        sample.expect(Violation::MissingCheck(Check::Clearing), |it| it.write(second_word, &[0]));

        let relocs = output.relocs_in(".text.hdn");
        let call = relocs.iter().find(|reloc| reloc.symbol == "__elfsplit_check_rax").unwrap();
        sample.expect(Violation::MissingCheck(Check::Pointer), |output| {
            output.remove(call);
            output.write(call.field.plus(-1), &[0x0f, 0x1f, 0x44, 0x00, 0x00]);
        });
    }
}

#[test]
fn a_check_before_a_reader_of_the_flags_is_found() {
    const TEST_EAX: &[u8] = &[0x85, 0xc0];
    const ADC_EAX: &[u8] = &[0x11, 0xc0];
    for mut sample in Sample::both(DRIVER) {
        // As if the rewriter had overlooked that indirect calls pass the carry on.
        for image in [&mut sample.original, &mut sample.output] {
            let after_calls: Vec<_> = (image.relocs.iter())
                .filter(|reloc| reloc.symbol.starts_with("__x86_indirect_thunk_"))
                .map(|reloc| reloc.field.plus(4))
                .filter(|&next| image.bytes_from(next).starts_with(TEST_EAX))
                .collect();
            after_calls.into_iter().for_each(|next| image.write(next, ADC_EAX));
        }
        sample.finding(Violation::FlagsClobbered);
    }
}

#[test]
fn a_hardened_copy_of_init_code_is_found() {
    for mut sample in Sample::both("romfs") {
        // The same code, but now the kernel frees `.text` after the module has started.
        for image in [&mut sample.original, &mut sample.output] {
            let [text, init] =
                [".text", ".init.text"].map(|it| image.sections[image.section(it).0].header);
            (0..4).for_each(|byte| image.bytes.swap(text + byte, init + byte));
        }
        sample.finding(Violation::MustBeLeftAlone("it is init or exit code"));
    }
}
