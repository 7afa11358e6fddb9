//! Guests end in the right verdict.

use std::fs;
use std::time::Duration;

use guest::{Architecture, Cache, Error, Failure, Guest, Kernel, KernelSpec, Outcome, Series};

/// Warns, or refuses to load, on request.
const MOODY_MODULE: &str = r#"
#include <linux/module.h>
static int warn, refuse;
module_param(warn, int, 0);
module_param(refuse, int, 0);
static int __init moody_init(void)
{
	WARN_ON(warn);
	return refuse ? -ENODEV : 0;
}
module_init(moody_init);
MODULE_LICENSE("GPL");
"#;

fn kernel() -> Kernel {
    Kernel::open(&Cache::open().unwrap(), &KernelSpec::Stock(Series::V6_1)).unwrap()
}

fn with_moody_module<'a>(kernel: &'a Kernel, parameter: &str) -> Guest<'a> {
    let sources = tempfile::tempdir().unwrap();
    fs::write(sources.path().join("Kbuild"), "obj-m := moody.o\n").unwrap();
    fs::write(sources.path().join("moody.c"), MOODY_MODULE).unwrap();
    let built = kernel.build_modules(sources.path()).unwrap();
    assert_eq!(fs::read_dir(&sources).unwrap().count(), 2, "the build wrote beside the sources");
    Guest::new(kernel).load_file(built.join("moody.ko")).parameter("moody", parameter)
}

#[track_caller]
fn failure(result: guest::Result<Outcome>) -> Failure {
    match result {
        Err(Error::Guest { failure, .. }) => failure,
        other => panic!("expected the guest to fail: {other:?}"),
    }
}

#[test]
fn words_output_and_status_pass_unchanged() {
    let script = r#"printf '%s|' "$@"; grep -c romfs /proc/modules >&2; exit 3"#;
    let words = ["sh", "-c", script, "sh", "a  b", "$HOME", "'; reboot\n", ""];
    let outcome = Guest::new(&kernel()).load("romfs").run_command(&words).unwrap();
    assert_eq!(outcome.stdout, "a  b|$HOME|'; reboot\n||");
    assert_eq!(outcome.stderr, "2\n", "romfs, and mtd which it uses");
    assert_eq!(outcome.status, Some(3));
    assert!(outcome.log.contains("Linux version 6.1."));
}

#[test]
fn the_kernel_can_request_a_provided_module() {
    let script = "lsmod | grep -c romfs; mount -t romfs none /mnt; grep -c romfs /proc/filesystems";
    let outcome = Guest::new(&kernel()).provide("romfs").run_script(script).unwrap();
    assert_eq!(outcome.stdout, "0\n1\n");
}

#[test]
fn a_warning_fails_the_run() {
    let result = with_moody_module(&kernel(), "warn=1").run_script("true");
    assert!(matches!(failure(result), Failure::Complaint(line) if line.contains("moody_init")));
}

#[test]
fn an_expected_warning_passes_and_a_missing_line_does_not() {
    let kernel = kernel();
    let guest = with_moody_module(&kernel, "warn=1").expect_log("moody_init").expect_log("absent!");
    assert_eq!(failure(guest.run_script("true")), Failure::MissingLogLine("absent!".into()));
}

#[test]
fn a_module_that_does_not_load_fails_the_run() {
    let result = with_moody_module(&kernel(), "refuse=1").run_script("true");
    let expected = Failure::Unloadable { name: "moody".into(), cause: "No such device".into() };
    assert_eq!(failure(result), expected);
}

#[test]
fn a_panic_fails_the_run() {
    let result = Guest::new(&kernel()).run_script("echo c >/proc/sysrq-trigger");
    assert!(matches!(failure(result), Failure::Complaint(line) if line.contains("Kernel panic")));
}

#[test]
fn a_hang_ends_at_the_deadline() {
    let timeout = Duration::from_secs(2);
    let result = Guest::new(&kernel()).timeout(timeout).run_script("sleep 1000");
    assert_eq!(failure(result), Failure::TimedOut(timeout));
}

#[test]
fn bad_input_is_named() {
    let (kernel, folder) = (kernel(), tempfile::tempdir().unwrap());
    let junk = folder.path().join("junk.ko");
    fs::write(&junk, "junk").unwrap();
    let refusal = |guest: Guest| guest.run_script("true").unwrap_err().to_string();
    assert!(refusal(Guest::new(&kernel).load_file(&junk)).contains("junk.ko: "));
    assert!(refusal(Guest::new(&kernel).load("absent")).contains("has no module absent"));
    assert!(refusal(Guest::new(&kernel).nvme_disk("absent.img")).starts_with("absent.img: "));
    assert!(refusal(Guest::new(&kernel).nic_pair("absent")).contains("not a valid device model"));

    let cache = Cache::at(&folder.path().join("cache")).unwrap();
    let refusal = |spec| Kernel::open(&cache, &spec).unwrap_err().to_string();
    assert!(refusal(KernelSpec::Root(folder.path().into())).contains("no kernel here"));
    assert!(refusal(KernelSpec::Release("../x".into())).contains("not a kernel release"));
    assert_eq!("mips".parse::<KernelSpec>().unwrap(), KernelSpec::mips());
}

fn mips_kernel() -> Kernel {
    Kernel::open(&Cache::open().unwrap(), &KernelSpec::mips()).unwrap()
}

#[test]
fn a_mips_guest_has_its_four_channels_and_a_cross_built_module() {
    let kernel = mips_kernel();
    assert_eq!(kernel.architecture(), Architecture::MipsLittle);
    let script = "elfsplit run -- uname -m; elfsplit run --hardened -- echo unbound; exit 3";
    let guest = with_moody_module(&kernel, "warn=1").expect_log("moody_init");
    let outcome = guest.run_script(script).unwrap();
    assert_eq!(outcome.stdout, "mips\n");
    assert!(outcome.stderr.contains("load elfsplit.ko first"), "{}", outcome.stderr);
    assert_eq!(outcome.status, Some(3));
}

#[test]
fn what_does_not_suit_the_architecture_is_refused() {
    let (pc, malta) = (kernel(), mips_kernel());
    let romfs = |kernel: &Kernel| kernel.modules_by_name().unwrap().remove("romfs").unwrap();
    for (guest, cause) in [
        (Guest::new(&malta).program("sh"), "is for x86-64, but the guest is little-endian MIPS32"),
        (Guest::new(&malta).load_file(romfs(&pc)), "romfs.ko: is for x86-64"),
        (Guest::new(&pc).load_file(romfs(&malta)), "romfs.ko: is for little-endian MIPS32"),
        (Guest::new(&malta).cpus(2), "has 1 CPU"),
        (Guest::new(&malta).kernel_args(&"x".repeat(200)), "Malta takes"),
    ] {
        let refusal = guest.run_script("true").unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
