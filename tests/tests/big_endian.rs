//! A small big-endian MIPS32 kernel from the source: as it is with split modules, and split whole.

use std::fs;

use elfsplit::SplitOptions;
use guest::{Architecture, Kernel, SplitKernelBuild};
use product_tests::{
    OrFail, Payload, Rewrite, assert_all_ok, c_program_for, cache, elfsplit_binary, first_report,
    guest_with_elfsplit, rewritten_modules, run_checks, scratch_folder, succeeded, test_module,
};

const CONFIG: &str = "CONFIG_BLOCK=y\nCONFIG_BLK_DEV=y\nCONFIG_BLK_DEV_RAM=y
CONFIG_BLK_DEV_RAM_SIZE=16384\nCONFIG_MISC_FILESYSTEMS=y\nCONFIG_ROMFS_FS=m\n";

fn build(is_split: bool) -> Kernel {
    let folder = scratch_folder();
    let (config, choice) = (folder.path().join("config"), if is_split { "y" } else { "n" });
    fs::write(&config, format!("{CONFIG}CONFIG_SPLIT_KERNEL={choice}\n")).or_fail();
    let build = SplitKernelBuild::new(&cache(), elfsplit_binary());
    let build = build.architecture(Architecture::MipsBig).config(config);
    build.folder(cache().root().join("big-endian-test")).run().or_fail()
}

/// Runs romfs and a module with bugs, both split, and then `more`.
fn check(kernel: &Kernel, more: &str, checks: usize) {
    assert_eq!(kernel.architecture(), Architecture::MipsBig);
    let (modules, payload) =
        (rewritten_modules(kernel, &["romfs"], Rewrite::Split), Payload::generate());
    let original = fs::read(test_module(kernel, "handover")).or_fail();
    let split = elfsplit::split(&original, &SplitOptions::default()).or_fail();
    assert_eq!(verify::check(&original, &split.bytes).or_fail().findings, []);
    fs::write(modules.path().join("handover.ko"), split.bytes).or_fail();

    let guest = guest_with_elfsplit(kernel).overlay(modules.path()).load("romfs").load("handover");
    let script =
        concat!(include_str!("../scripts/handover.sh"), include_str!("../scripts/big_endian.sh"));
    let script = format!("CHECKSUM={}\n{script}\n{more}\necho done", payload.checksum);
    let folder = scratch_folder();
    let program = c_program_for(kernel.architecture(), "indirect_uname", folder.path());
    let guest = guest.copy(payload.romfs_image(), "/romfs.img").program(program);
    assert_all_ok(&succeeded(run_checks(guest, &script)), checks);
}

/// One test, so that one folder is compiled once.
#[test]
#[ignore = "builds a kernel"]
fn split_modules_run_on_it_and_then_it_runs_split() {
    check(&build(false), "unsplit_kernel", 9);

    let kernel = build(true);
    check(&kernel, "split_kernel", 24);
    let report = first_report(&kernel.root().join("vmlinux.split.json"));
    let left = report["left_alone"].as_array().expect("a list").iter();
    let left = left.filter(|function| function["by_design"] != true).count() as u64;
    let hardened = report["hardened"].as_u64().expect("a count");
    println!("{hardened} functions are hardened, and {left} left alone");
    assert!(hardened > 10_000 && left * 99 <= hardened && report["gates"] == 0);
}
