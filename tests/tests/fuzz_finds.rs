//! The fuzzer starts from good inputs, and what it has found stays mended.

use product_tests::FUZZ_TARGETS;

#[test]
fn each_target_accepts_its_seeds_and_refuses_noise() {
    for target in FUZZ_TARGETS {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "{}: seed {number}", target.name);
        }
        assert!(!(target.run)(b"\x01 {noise"), "{}", target.name);
    }
}
