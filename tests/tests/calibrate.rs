//! `elfsplit calibrate` in a guest. No time is judged, only what must hold of any measurement.

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, elfsplit_binary, run_checks, sanitized_kernel, stock_kernel, succeeded, time_limit,
};
use profile::{Cost, Function, Profile};

fn calibrate(kernel: &Kernel) {
    let function = Function { name: "f".into(), size: 1, ..Function::default() };
    let mut profile = Profile::new("m".into(), vec![function], Vec::new());
    let guest = Guest::new(kernel)
        .provide("elfsplit")
        .program(elfsplit_binary())
        .file("/profile.json", serde_json::to_vec(&profile).or_fail())
        .timeout(time_limit(kernel, 360));
    let checks = include_str!("../scripts/calibrate.sh");
    let outcome = succeeded(run_checks(guest, checks));

    let expected =
        checks.lines().filter(|line| line.starts_with("is ") || line.starts_with("has "));
    let passed = outcome.stdout.lines().filter(|line| line.starts_with("ok "));
    assert_eq!(passed.count(), expected.count(), "{}{}", outcome.stdout, outcome.stderr);

    let (printed, stored) = outcome.stderr.split_once('\n').expect("a cost and a profile");
    let cost: Cost = serde_json::from_str(printed).or_fail();
    assert!(cost.call_ns > 0.0 && cost != Cost::default(), "{cost:?}");
    let printed: serde_json::Value = serde_json::from_str(printed).or_fail();
    (profile.cost, profile.access_ns) =
        (Some(cost), printed["access_ns"].as_f64().expect("a cost"));
    assert_eq!(Profile::from_bytes(stored.as_bytes()).or_fail(), profile);
}

#[test]
fn calibrates_on_6_1() {
    calibrate(&stock_kernel(Series::V6_1));
}

#[test]
fn calibrates_on_6_12() {
    calibrate(&stock_kernel(Series::V6_12));
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn calibrates_with_sanitizers() {
    calibrate(sanitized_kernel());
}
