//! `split`, and `inspect` and `verify` on its output.

use std::fs;

use product_tests::{OrFail, assert_has};
use serde_json::Value;

use crate::desk;

#[test]
fn a_seed_fixes_the_output_and_the_signature_goes() {
    let desk = desk();
    let (stdout, stderr) = desk.run("split romfs.ko -o a.ko --seed 7", 0);
    assert_has(&stdout, "split 1 file: ");
    assert_has(&stderr, "romfs.ko: signature removed");
    assert!(!desk.read("a.ko").ends_with(b"~Module signature appended~\n"));
    for arguments in ["-o b.ko --seed 7 --jobs 1", "-o c.ko --seed 8", "-o d.ko", "-o e.ko"] {
        desk.run(&format!("split romfs.ko {arguments}"), 0);
    }
    assert!(desk.read("a.ko") == desk.read("b.ko"));
    assert!(desk.read("a.ko") != desk.read("c.ko") && desk.read("d.ko") != desk.read("e.ko"));
    desk.run("verify d.ko --original romfs.ko", 0);
    let (stdout, stderr) = desk.run("verify romfs.ko --original romfs.ko", 1);
    assert_has(&(stdout + &stderr), "romfs.ko: not rewritten");
}

/// The layout that the interface promises, read with binutils and not with our own code.
#[test]
fn alternate_addresses_and_labels_are_where_programs_look() {
    let desk = desk();
    desk.run("split romfs.ko -o out.ko --report report.json", 0);
    let symbols = desk.shell("nm out.ko");
    let address = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).expect(name);
        usize::from_str_radix(&line[..16], 16).or_fail()
    };
    let (base, copy) = (address("__pfx_romfs_lookup"), address("__pfx_romfs_lookup__hdn"));
    let relocations = desk.shell("objdump -r out.ko");
    for place in [base - 8, copy - 8] {
        assert_has(
            &relocations,
            &format!(
                "{place:016x} R_X86_64_64       .text.hdn+{:#018x}",
                address("romfs_lookup__hdn")
            ),
        );
    }
    desk.shell("objcopy -O binary -j .text.hdn out.ko text");
    let label = u64::from_le_bytes(desk.read("text")[copy - 16..copy - 8].try_into().or_fail());
    assert_eq!(desk.report()["label"], format!("{label:#018x}"));
    assert_eq!(
        desk.shell("readelf -p .modinfo out.ko | grep -o 'depends=.*'"),
        "depends=mtd,elfsplit\n"
    );
}

#[test]
fn only_and_skip_choose_functions() {
    let desk = desk();
    desk.run("split romfs.ko -o out.ko --only romfs_read*,romfs_lookup --skip romfs_readdir --report report.json", 0);
    desk.run("verify out.ko --original romfs.ko", 0);
    let inspection: Value = serde_json::from_str(&desk.run("inspect out.ko --json", 0).0).or_fail();
    let functions = inspection["functions"].as_array().unwrap().iter();
    let hardened: Vec<_> = functions
        .filter(|f| f["hardened"].is_object() && f["gate"] == true)
        .map(|f| &f["name"])
        .collect();
    assert_eq!(hardened, ["romfs_lookup", "romfs_read_folio"]);

    let report = desk.json("report.json");
    let left = report["inputs"][0]["left_alone"].as_array().unwrap();
    let kind =
        |name: &str| &left.iter().find(|function| function["name"] == name).expect(name)["kind"];
    assert_eq!(
        [kind("romfs_readdir"), kind("romfs_iget"), kind("init_module")],
        ["skipped", "not-chosen", "init"]
    );
    assert_has(
        &desk.run("split romfs.ko -o typo.ko --only romfs_lokup", 1).1,
        "\"romfs_lokup\" names no function",
    );
    assert!(!desk.path("typo.ko").exists());
}

#[test]
fn inspect_shows_the_form() {
    let desk = desk();
    assert_has(&desk.run("inspect romfs.ko", 0).0, "not rewritten");
    desk.run("split romfs.ko -o out.ko --harden FPTR,stack-clear", 0);
    let (text, _) = desk.run("inspect out.ko", 0);
    for part in [
        "hardenings  stack-clear, fptr",
        "label       0x",
        "__jump_table",
        ".text.hdn+0x",
        "left alone",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn an_object_with_debug_information_and_a_switch_is_split() {
    let desk = desk();
    let cases: String = (0..9)
        .map(|number| format!("case {number}: return g({number}, x) * {};", number + 3))
        .collect();
    fs::write(
        desk.path("f.c"),
        format!("int g(int, int); int f(int x) {{ switch (x) {{ {cases} }} return 0; }}"),
    )
    .or_fail();
    desk.shell("gcc -c -g -O2 -fno-pic -mcmodel=kernel -mno-red-zone -ffunction-sections f.c");
    let (stdout, stderr) = desk.run("split f.o -o out.o", 0);
    assert_has(&stdout, "1 of 1 function hardened, 1 gate");
    assert_has(&stderr, "f.o: debug information dropped");
    assert_has(&desk.shell("readelf -SW out.o"), ".rodata.hdn");
    desk.run("verify out.o --original f.o", 0);
}
