//! How inputs, outputs and arguments are treated, with `split` standing for every rewrite.

use product_tests::assert_has;

use crate::{desk, desk_with_kernels};

#[test]
fn every_compression_gives_the_same_module() {
    let desk = desk();
    desk.shell("mkdir -p in/deep; xz -c romfs.ko >in/deep/a.ko.xz; gzip -c romfs.ko >in/B.KO.GZ; zstd -qc romfs.ko >in/c.ko.zst; touch in/modules.dep");
    desk.run("split romfs.ko -o plain.ko --seed 1", 0);
    assert_has(&desk.run("split in --out-dir out --seed 1", 0).0, "split 3 files");
    desk.shell("xz -dc out/deep/a.ko.xz | cmp - plain.ko; gzip -dc <out/B.KO.GZ | cmp - plain.ko; zstd -dc out/c.ko.zst | cmp - plain.ko");
    assert_has(&desk.shell("xz -l out/deep/a.ko.xz"), "CRC32");
    desk.run("verify out --original in", 0);
}

#[test]
fn bad_files_are_named_with_their_cause_and_stop_nothing() {
    let desk = desk();
    desk.run("split romfs.ko -o in/split.ko", 0);
    desk.shell(
        "cp romfs.ko in/good.ko; head -c 9000 romfs.ko >in/short.ko; xz -c romfs.ko | head -c 3000 >in/short.ko.xz
         : >in/empty.ko; echo text >in/text.ko; cp /bin/true in/program.ko; printf 'BC\\300\\336' >in/clang.o
         echo 'int f(void) { return 1; }' >f.c; gcc -c -flto f.c -o in/gcc.o; gcc -c -m32 f.c -o in/i386.o
         strip --strip-unneeded -o in/stripped.ko romfs.ko
         objcopy --rename-section .return_sites=.mystery_sites romfs.ko in/table.ko",
    );
    let (stdout, stderr) = desk.run("split in missing.ko --out-dir out --report report.json", 1);
    let expected = [
        "in/clang.o: LTO bitcode",
        "in/empty.ko: truncated",
        "in/gcc.o: LTO bitcode",
        "in/i386.o: foreign file: built for 32-bit x86",
        "in/program.ko: foreign file: a linked program",
        "in/short.ko: truncated",
        "in/short.ko.xz: truncated or damaged xz",
        "in/split.ko: already split",
        "in/stripped.ko: not supported: its local symbols were stripped",
        "in/table.ko: unknown table .mystery_sites",
        "in/text.ko: not an ELF file",
        "missing.ko: No such file",
    ];
    let problems: Vec<_> = stderr.lines().skip(1).collect();
    assert_eq!(problems.len(), expected.len(), "{stderr}");
    problems.iter().zip(expected).for_each(|(line, cause)| assert_has(line, cause));
    assert_has(&stdout, "split 1 file");
    assert_eq!(desk.shell("ls -A out"), "good.ko\n");
    let report = desk.json("report.json");
    assert_eq!(
        report["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|input| input["error"].is_string())
            .count(),
        expected.len()
    );
}

#[test]
fn nothing_is_overwritten_by_mistake() {
    let desk = desk();
    let original = desk.read("romfs.ko");
    desk.shell("mkdir other; cp romfs.ko other; echo old >kept.ko; echo text >bad.ko");
    assert_has(&desk.run("split romfs.ko -o ./romfs.ko", 1).1, "would replace an input");
    assert_has(
        &desk.run("split romfs.ko -o out.ko --report romfs.ko", 1).1,
        "would replace a module",
    );
    for report in ["./new/out.ko", "other/../new/out.ko"] {
        let command = format!("split romfs.ko -o new/out.ko --report {report}");
        assert_has(&desk.run(&command, 1).1, "would replace a module");
    }
    assert_has(
        &desk.run("split romfs.ko other/romfs.ko --out-dir out", 1).1,
        "already the output of romfs.ko",
    );
    desk.run("split bad.ko -o kept.ko", 1);
    assert!(desk.read("romfs.ko") == original && desk.read("kept.ko") == b"old\n");
    for _ in 0..2 {
        assert_has(&desk.run("split other --out-dir other/out", 0).0, "split 1 file");
    }
}

#[test]
fn wrong_usage_has_status_2() {
    let desk = desk();
    for arguments in [
        "split romfs.ko",
        "split romfs.ko romfs.ko -o a",
        "split . -o a",
        "split romfs.ko -o a --out-dir b",
        "split romfs.ko -o a --harden magic",
        "split romfs.ko -o a --jobs 0",
        "run --hardened",
    ] {
        desk.run(arguments, 2);
    }
}

#[test]
fn a_module_of_another_kernel_is_refused_on_request() {
    let desk = desk_with_kernels();
    desk.run("split romfs.ko -o out.ko --kernel 6.12", 0);
    assert_has(
        &desk.run("split romfs.ko -o out.ko --kernel 6.1", 1).1,
        "romfs.ko: built for the kernel 6.12",
    );
    assert_has(&desk.run("split romfs.ko -o out.ko --kernel .", 1).1, "no kernel here");
}

#[test]
fn a_name_cannot_pass_for_a_line_and_a_summary_stays_out_of_a_profile() {
    let desk = desk();
    desk.shell("objcopy --redefine-sym \"romfs_lookup=$(printf 'one\\ntwo')\" romfs.ko odd.ko");
    assert_has(&desk.run("inspect odd.ko", 0).0, "one\\ntwo");
    desk.shell("elfsplit graph romfs.ko -o /dev/stdout | cat >piped.json");
    assert_eq!(desk.json("piped.json")["module"], "romfs");
}
