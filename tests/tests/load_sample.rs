//! Of a seeded sample of each kernel's modules, every one that loads stock also loads rewritten.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use guest::{Error, Guest, Kernel, Series};
use product_tests::{OrFail, Rewrite, mips_kernel, rewritten_modules, stock_kernel};

const SAMPLE_SIZE: usize = 500;
const MIPS_SAMPLE_SIZE: usize = 300;

/// Modules stay loaded, so more than this in one boot would get in each other's way.
const MODULES_PER_BOOT: usize = 50;

/// For each module, why it did not load.
type Refusals<'a> = BTreeMap<&'a str, String>;

/// Loads the modules in turn. When one takes the guest down, the rest go on in a new guest.
fn load_each<'a>(
    kernel: &Kernel,
    overlay: &Path,
    prelude: &str,
    mut names: &[&'a str],
) -> Refusals<'a> {
    let mut refusals = Refusals::new();
    while !names.is_empty() {
        // The marks are in the kernel's log, where they are in order with its complaints.
        let script = format!(
            r#"set -e
            {prelude}
            for name in {}; do
                echo "sample: trying $name" >/dev/kmsg
                cause=$(modprobe "$name" 2>&1) && grep -q "^$name " /proc/modules ||
                    echo "$name $cause" | head -n 1
            done"#,
            names.join(" ")
        );
        let guest = Guest::new(kernel).overlay(overlay).timeout(Duration::from_secs(400));
        let guest = names.iter().copied().fold(guest, Guest::provide);
        let (outcome, tried) = match guest.run_script(&script) {
            Ok(outcome) => {
                assert!(outcome.succeeded(), "{}", outcome.stderr);
                assert_eq!(outcome.log.lines().find(|line| line.contains(" violation at ")), None);
                (outcome, names.len())
            }
            Err(Error::Guest { failure, outcome }) => {
                let before = match &failure {
                    guest::Failure::Complaint(line) => outcome.log.split(line).next().unwrap(),
                    _ => &outcome.log,
                };
                let tried = before.matches("sample: trying ").count();
                let cause = format!("{failure}\n{}", outcome.log_excerpt(&failure));
                assert!(tried > 0, "{cause}");
                refusals.insert(names[tried - 1], cause);
                (*outcome, tried)
            }
            Err(error) => panic!("{error}"),
        };
        for (name, cause) in outcome.stdout.lines().filter_map(|line| line.split_once(' ')) {
            if let Some(name) = names[..tried].iter().find(|tried| **tried == name) {
                refusals.entry(name).or_insert(cause.into());
            }
        }
        names = &names[tried..];
    }
    refusals
}

/// A name, a rewrite, and what the guest does first.
type Form = (&'static str, Rewrite, &'static str);

const SPLIT: [Form; 2] = [
    ("unbound", Rewrite::Split, ""),
    ("hardened", Rewrite::Split, "modprobe elfsplit; echo 1 >/sys/kernel/split/hdn_all"),
];

const CONVERTED: [Form; 2] = [
    ("placed once", Rewrite::Pic, ""),
    ("moving", Rewrite::MOVING, "modprobe elfsplit; echo 100 >/sys/kernel/split/rerandomize_ms"),
];

fn sample_loads(series: Series, forms: [Form; 2]) {
    sample_of_size_loads(&stock_kernel(series), SAMPLE_SIZE, &forms);
}

fn sample_of_size_loads(kernel: &Kernel, size: usize, forms: &[Form]) {
    let release = kernel.release();
    let shipped = kernel.modules_by_name().or_fail();
    let mut sample: Vec<&str> = shipped.keys().map(String::as_str).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut sample);

    let (mut loaded_stock, mut failures) = (0, Vec::new());
    for batch in sample[..size].chunks(MODULES_PER_BOOT) {
        let stock = rewritten_modules(kernel, batch, Rewrite::Stock);
        let refused_stock = load_each(kernel, stock.path(), "", batch);
        for (name, cause) in &refused_stock {
            println!(
                "{release}: stock {name} does not load: {}",
                cause.lines().next().unwrap_or("")
            );
        }
        let loadable: Vec<_> =
            batch.iter().copied().filter(|name| !refused_stock.contains_key(name)).collect();
        loaded_stock += loadable.len();

        for &(form, rewrite, prelude) in forms {
            let rewritten = rewritten_modules(kernel, &loadable, rewrite);
            let refused = load_each(kernel, rewritten.path(), prelude, &loadable).into_iter();
            failures.extend(refused.map(|(name, cause)| format!("{name}, {form}: {cause}")));
        }
    }
    println!("{release}: {loaded_stock} of {size} modules load stock");
    assert!(loaded_stock > size * 4 / 5, "too few load stock to prove anything");
    assert!(failures.is_empty(), "these load stock but not rewritten:\n{}", failures.join("\n"));
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn sample_loads_split_on_6_1() {
    sample_loads(Series::V6_1, SPLIT);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn sample_loads_split_on_6_12() {
    sample_loads(Series::V6_12, SPLIT);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn sample_loads_converted_on_6_1() {
    sample_loads(Series::V6_1, CONVERTED);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn sample_loads_converted_on_6_12() {
    sample_loads(Series::V6_12, CONVERTED);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn sample_loads_split_and_converted_on_mips() {
    sample_of_size_loads(&mips_kernel(), MIPS_SAMPLE_SIZE, &[SPLIT[0], SPLIT[1], CONVERTED[0]]);
}
