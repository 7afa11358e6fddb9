//! `elfsplit.ko` counts the calls of an instrumented MIPS module.

use std::fs;

use elfsplit::{InstrumentOptions, KernelTypes};
use guest::Guest;
use product_tests::{OrFail, mips_kernel, scratch_folder, succeeded, test_modules};

#[test]
fn probes_count_exactly_and_keep_the_registers() {
    let (kernel, folder) = (mips_kernel(), scratch_folder());
    let original = fs::read(test_modules(&kernel, "specimens").join("registers.ko")).or_fail();
    let options = InstrumentOptions::new(KernelTypes::none());
    let module = folder.path().join("registers.ko");
    fs::write(&module, elfsplit::instrument(&original, &options).or_fail().bytes).or_fail();

    let guest = Guest::new(&kernel).provide_file(module);
    let outcome = succeeded(guest.run_script(include_str!("../scripts/mips_recording.sh")));
    let (results, table) = outcome.stdout.split_once('\n').expect("two parts");
    assert_eq!(results, "base 0 0 0 0 0");

    let table = table.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).or_fail());
    let recording = elfsplit::record::read(&table.collect::<Vec<_>>()).or_fail().remove(0);
    assert_eq!(recording.lost_calls, 0);
    for (from, to, count) in [
        ("registers_init", "call_filled", 8),
        ("call_filled", "find_changes", 2),
        ("call_filled", "jump_to_second", 4),
        ("jump_to_second", "find_changes", 2),
        ("jump_to_second", "find_changes_unsplit", 2),
    ] {
        let call = recording.profile.calls.iter().find(|call| call.from == from && call.to == to);
        assert_eq!(call.map(|call| (call.count, call.bytes)), Some((count, 0)), "{from} to {to}");
    }
}
