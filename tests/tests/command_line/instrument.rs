//! `instrument`, its hints and its refusals.

use std::fs;

use product_tests::{OrFail, assert_has};
use serde_json::{Value, json};

use crate::desk_with_kernels;

#[test]
fn an_instrumented_module_is_reproducible_described_and_verified() {
    let desk = desk_with_kernels();
    desk.run("instrument romfs.ko -o out.ko --kernel 6.12 --report report.json", 0);
    desk.run("instrument romfs.ko -o again.ko --kernel 6.12", 0);
    assert!(desk.read("out.ko") == desk.read("again.ko"));

    let probes = &desk.report()["instrumented"]["probes"];
    let inspect = |name| -> Value {
        serde_json::from_str(&desk.run(&format!("inspect {name} --json"), 0).0).or_fail()
    };
    assert_eq!(inspect("out.ko")["instrumented"], json!({"version": 1, "probes": probes}));
    assert_eq!(inspect("romfs.ko")["instrumented"], Value::Null);
    let form = format!("form        instrumented, format version 1\nprobes      {probes}\n");
    assert_has(&desk.run("inspect out.ko", 0).0, &form);

    let (summary, _) = desk.run("verify out.ko --original romfs.ko", 0);
    assert_has(&summary, "1 module verified, instrumented: ");
    assert_has(&summary, &format!(" functions, {probes} probes\n"));
}

#[test]
fn instrument_refuses_what_it_cannot_count() {
    let desk = desk_with_kernels();
    desk.run("instrument romfs.ko -o counts.ko --kernel 6.12", 0);
    desk.run("split romfs.ko -o split.ko", 0);
    desk.shell("echo 'int f(void) { return 1; }' | gcc -xc -c -o f.o -");
    // No machine runs this release.
    desk.shell("LC_ALL=C sed 's/vermagic=6/vermagic=0/' romfs.ko > foreign.ko");
    for (arguments, message) in [
        ("instrument foreign.ko", "which is not the running one; give --kernel ROOT"),
        ("instrument romfs.ko --kernel 6.1", "romfs.ko: built for the kernel 6.12"),
        ("instrument f.o --kernel 6.12", "f.o: not a linked module"),
        ("instrument split.ko --kernel 6.12", "split.ko: already split"),
        ("instrument counts.ko --kernel 6.12", "counts.ko: already instrumented"),
        ("split counts.ko", "counts.ko: already instrumented"),
        ("relift counts.ko", "counts.ko: already instrumented"),
    ] {
        assert_has(&desk.run(&format!("{arguments} -o out.ko"), 1).1, message);
        assert!(!desk.path("out.ko").exists(), "{arguments}");
    }
}

#[test]
fn a_wrong_hint_is_refused_with_its_file_and_line() {
    let desk = desk_with_kernels();
    for (hint, cause) in [
        ("romfs_dev_read(buf) u8", "expected FUNCTION(PARAMETER)"),
        ("romfs_dev_read(buffer) = u8", "romfs_dev_read(buffer) does not exist; there are sb, pos"),
        ("romfs_dev_read(buf) = struct nonesuch", "no type with a size is called nonesuch"),
        ("romfs_dev_read(buf) = u8[length]", "no number called length"),
        ("struct inode.i_mode = u8", "struct inode.i_mode cannot hold a pointer"),
        ("romfs_inode_cachep = u32", "romfs_inode_cachep has 8 bytes, and this type 4"),
    ] {
        fs::write(desk.path("my.hints"), format!("version 1\n\n{hint}\n")).or_fail();
        let (_, error) =
            desk.run("instrument romfs.ko -o out.ko --kernel 6.12 --hints my.hints", 1);
        assert_has(&error, &format!("my.hints: line 3: {cause}"));
        assert!(!desk.path("out.ko").exists(), "{hint}");
    }
}

/// The differential test found it, in a module with several static functions of one name.
#[test]
fn a_cold_part_that_only_a_table_leads_to_belongs_to_the_right_namesake() {
    let desk = desk_with_kernels();
    let plain = ".type odd, @function; odd: call __fentry__; ret; .size odd, . - odd";
    for (ending, table) in [("jmp 1b", "2b"), ("ud2", "1b, 2b")] {
        let switch = format!(
            ".type odd, @function; odd: call __fentry__; jmp *3f(,%rdi,8); 1: ret; .size odd, . - odd
            .section .text.unlikely; .type odd.cold, @function
            odd.cold: 2: call kfree; {ending}; .size odd.cold, . - odd.cold
            .section .rodata; 3: .quad {table}"
        );
        desk.shell(&format!(
            "echo '{plain}' | as -o plain.o; echo '{switch}' | as -o switch.o
             ld -r romfs.ko plain.o switch.o plain.o -o odd.ko
             elfsplit instrument odd.ko -o counting.ko --kernel 6.12"
        ));
        assert!(!desk.run("split odd.ko -o split.ko", 0).0.contains("left alone"), "{ending}");
        desk.run("verify counting.ko --original odd.ko", 0);
        desk.run("verify split.ko --original odd.ko", 0);
    }
}
