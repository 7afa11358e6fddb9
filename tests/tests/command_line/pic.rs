//! `pic`, on stock and on split modules.

use product_tests::{OrFail, assert_has};
use serde_json::Value;

use crate::{desk, desk_with_kernels};

#[test]
fn a_converted_module_is_reproducible_described_and_verified() {
    let desk = desk();
    for (flags, mode, form) in [
        ("", "placed once", "placed once"),
        (
            " --rerandomize --no-stacks",
            "re-randomized, encrypted return addresses",
            "re-randomized with encryption",
        ),
    ] {
        let command = format!("pic romfs.ko --skip romfs_lookup{flags}");
        desk.run(&format!("{command} -o out.ko --report report.json"), 0);
        desk.run(&format!("{command} -o again.ko"), 0);
        assert!(desk.read("out.ko") == desk.read("again.ko"));

        let report = &desk.report()["pic"];
        let described: Value =
            serde_json::from_str(&desk.run("inspect out.ko --json", 0).0).or_fail();
        let (pic, functions) = (&described["pic"], described["functions"].as_array().unwrap());
        for field in ["rerandomize", "encrypt", "stacks"] {
            assert_eq!(pic[field], report[field], "{field}");
        }
        for (list, count) in
            [("got", "got_entries"), ("plt", "plt_entries"), ("variables", "variables")]
        {
            assert_eq!(pic[list].as_array().unwrap().len(), report[count], "{list}");
        }
        let count = |test: fn(&Value) -> bool| functions.iter().filter(|it| test(it)).count();
        assert_eq!(count(|it| it["moves"] == true && it["cold"] == false), report["moved"]);
        assert_eq!(count(|it| !it["wrapper"].is_null()), report["wrappers"]);

        let (text, _) = desk.run("inspect out.ko", 0);
        assert_has(&text, &format!("position-independent, format version 1\nmode        {mode}\n"));
        assert_has(&text, "does not move           romfs_lookup\n");
        assert_has(&text, "  romfs_context_ops\n");

        let (summary, _) = desk.run("verify out.ko --original romfs.ko", 0);
        assert_has(&summary, &format!("1 module verified, position-independent, {form}: "));
        assert_has(
            &summary,
            &format!("{} moved, {} wrappers", report["moved"], report["wrappers"]),
        );
    }
}

#[test]
fn a_split_module_is_converted_described_and_verified() {
    let desk = desk();
    desk.run("split romfs.ko -o split.ko", 0);
    desk.run("pic split.ko -o both.ko --rerandomize", 0);
    desk.run("verify both.ko --original split.ko", 0);
    desk.run("verify both.ko --original romfs.ko", 1);
    let described: Value = serde_json::from_str(&desk.run("inspect both.ko --json", 0).0).or_fail();
    assert!(described["split"].is_object() && described["pic"].is_object());
    let functions = described["functions"].as_array().unwrap();
    let lookup = functions.iter().find(|it| it["name"] == "romfs_lookup").unwrap();
    let sections = ["base", "hardened", "wrapper"].map(|copy| &lookup[copy]["section"]);
    assert_eq!(sections, [".moving.text", ".moving.text", ".text.entries"]);
    assert_eq!(lookup["gate"], true);
}

#[test]
fn pic_refuses_what_it_cannot_convert_and_its_output_is_final() {
    let desk = desk_with_kernels();
    desk.run("instrument romfs.ko -o counts.ko --kernel 6.12", 0);
    desk.run("pic romfs.ko -o pic.ko", 0);
    desk.shell(
        "echo 'int f(void) { return 1; }' | gcc -xc -c -o f.o -; head -c 9000 romfs.ko > cut.ko",
    );
    let converted = "pic.ko: already position-independent";
    for (arguments, status, message) in [
        ("pic f.o", 1, "f.o: not supported: only a linked module"),
        ("pic cut.ko", 1, "cut.ko: "),
        ("pic counts.ko", 1, "counts.ko: already instrumented"),
        ("pic romfs.ko --kernel 6.1", 1, "romfs.ko: built for the kernel 6.12"),
        ("pic pic.ko", 1, converted),
        ("split pic.ko", 1, converted),
        ("relift pic.ko", 1, converted),
        ("graph pic.ko", 1, converted),
        ("instrument pic.ko --kernel 6.12", 1, converted),
        ("pic romfs.ko --no-encrypt", 2, "--rerandomize"),
        ("pic romfs.ko --no-stacks", 2, "--rerandomize"),
    ] {
        assert_has(&desk.run(&format!("{arguments} -o out.ko"), status).1, message);
        assert!(!desk.path("out.ko").exists(), "{arguments}");
    }
}

/// The fuzzer found the second use.
#[test]
fn a_function_whose_padding_is_in_use_stays() {
    let desk = desk();
    for usage in ["lea odd-8(%rip), %rax", ".pushsection .discard.x; .quad odd-8; .popsection"] {
        let source = format!(
            ".type __pfx_odd, @function; __pfx_odd: .fill 16, 1, 0x90; .size __pfx_odd, 16
            .type odd, @function; odd: call __fentry__; {usage}; ret; .size odd, . - odd"
        );
        desk.shell(&format!("echo '{source}' | as -o odd.o; ld -r romfs.ko odd.o -o odd.ko"));
        assert_has(&desk.run("pic odd.ko -o out.ko", 0).0, "left alone: odd: a use of the padding");
        desk.run("verify out.ko --original odd.ko", 0);
    }
}
