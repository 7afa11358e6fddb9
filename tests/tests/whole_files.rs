//! A kill or a full disk leaves each output as it was, or whole and new.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use guest::{Guest, Series};
use product_tests::{
    OrFail, assert_all_ok, elfsplit_binary, partition_binary, run_checks, run_on_host,
    scratch_folder, stock_kernel, stock_module, succeeded,
};

/// Every command that writes a file and needs no `elfsplit.ko`. Each writes to `out`.
const COMMANDS: [&str; 13] = [
    "elfsplit split romfs.ko --seed 1 -o out/romfs.ko",
    "elfsplit split romfs.ko --seed 1 -o out/romfs.ko.xz",
    "elfsplit split romfs.ko --seed 1 -o /dev/null --report out/report.json",
    "elfsplit pic romfs.ko -o out/romfs.ko.zst",
    "elfsplit instrument romfs.ko --kernel kernel -o out/romfs.ko",
    "elfsplit isolate romfs.ko --kernel kernel --audit -o out/romfs.ko",
    "elfsplit inject romfs.ko -o out/romfs.ko",
    "elfsplit weaken romfs.ko --only init_module -o out/romfs.ko",
    "elfsplit carve romfs.ko --kernel kernel --partition partition.json --out-dir out",
    "elfsplit graph romfs.ko -o out/romfs.json",
    "partition frontier romfs.json --html out/romfs.html",
    "partition solve romfs.json --lambda 0.5 --dot out/romfs.dot",
    "partition import --folded stacks --graph romfs.json -o out/romfs.json",
];
const SIGXFSZ: i32 = 25;

fn shell(folder: &Path, line: &str) -> Command {
    let commands = [elfsplit_binary(), partition_binary()].map(|it| it.parent().unwrap().display());
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("PATH={}:{}:$PATH; {line}", commands[0], commands[1]));
    shell.current_dir(folder).stdin(Stdio::null());
    shell
}

/// Without those that a killed command had not finished, which are hidden.
fn outputs(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(folder.join("out")).or_fail().map(|entry| entry.or_fail());
    let shown = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    shown.map(|file| (file.path(), fs::read(file.path()).or_fail())).collect()
}

/// The limit on a file's size ends a command in the middle of a write, as a kill would at the worst moment.
#[test]
fn a_command_that_dies_in_a_write_leaves_the_old_files() {
    let scratch = scratch_folder();
    let folder = scratch.path();
    fs::copy(stock_module(Series::V6_12, "romfs"), folder.join("romfs.ko")).or_fail();
    std::os::unix::fs::symlink(stock_kernel(Series::V6_12).root(), folder.join("kernel")).or_fail();
    let inputs = "elfsplit graph romfs.ko -o romfs.json; echo 'sh;romfs_lookup 1' >stacks
        partition solve romfs.json --lambda 0 --json >partition.json";
    run_on_host(&mut shell(folder, inputs));
    for line in COMMANDS {
        run_on_host(&mut shell(folder, &format!("rm -rf out; mkdir out; {line}")));
        let new = outputs(folder);
        let largest = new.values().map(Vec::len).max().expect(line);
        for limit in [0, 1, largest / 2, largest - 1] {
            new.keys().for_each(|path| fs::write(path, "old").or_fail());
            let output =
                shell(folder, &format!("exec prlimit --core=0 --fsize={limit} {line}")).output();
            assert_eq!(output.or_fail().status.signal(), Some(SIGXFSZ), "{line}");
            let left = outputs(folder);
            assert!(left.keys().eq(new.keys()), "{line}: {:?}", left.keys());
            // Not even a whole new file: a module and its program fit only each other.
            assert!(left.values().all(|it| it == b"old"), "{line}: {limit}");
        }
    }
}

#[test]
fn a_full_disk_is_named_and_leaves_the_old_files() {
    let kernel = stock_kernel(Series::V6_1);
    let guest = Guest::new(&kernel).load("elfsplit").provide("mtd").program(elfsplit_binary());
    let guest =
        guest.program(partition_binary()).copy(stock_module(Series::V6_1, "romfs"), "/romfs.ko");
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/full_disk.sh"))), 21);
}
