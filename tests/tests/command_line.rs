//! The `elfsplit` command as an operator uses it on files.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use guest::Series;
use product_tests::{
    OrFail, elfsplit_binary, run_on_host, scratch_folder, stock_kernel, stock_module,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to work in, which starts with `romfs.ko`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        let desk = Desk(scratch_folder());
        fs::copy(stock_module(Series::V6_12, "romfs"), desk.path("romfs.ko")).or_fail();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).or_fail()
    }

    fn shell(&self, script: &str) -> String {
        run_on_host(Command::new("sh").args(["-ec", script]).current_dir(self.0.path()))
    }

    /// Runs the command, checks its exit status, and returns its standard output and error.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> (String, String) {
        let output = Command::new(elfsplit_binary())
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .output()
            .or_fail();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).or_fail());
        assert_eq!(output.status.code(), Some(status), "{arguments}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).or_fail()
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn a_seed_fixes_the_output_and_the_signature_goes() {
    let desk = Desk::new();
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
    let desk = Desk::new();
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
    assert_eq!(desk.json("report.json")["inputs"][0]["label"], format!("{label:#018x}"));
    assert_eq!(
        desk.shell("readelf -p .modinfo out.ko | grep -o 'depends=.*'"),
        "depends=mtd,elfsplit\n"
    );
}

#[test]
fn every_compression_gives_the_same_module() {
    let desk = Desk::new();
    desk.shell("mkdir -p in/deep; xz -c romfs.ko >in/deep/a.ko.xz; gzip -c romfs.ko >in/B.KO.GZ; zstd -qc romfs.ko >in/c.ko.zst; touch in/modules.dep");
    desk.run("split romfs.ko -o plain.ko --seed 1", 0);
    assert_has(&desk.run("split in --out-dir out --seed 1", 0).0, "split 3 files");
    desk.shell("xz -dc out/deep/a.ko.xz | cmp - plain.ko; gzip -dc <out/B.KO.GZ | cmp - plain.ko; zstd -dc out/c.ko.zst | cmp - plain.ko");
    assert_has(&desk.shell("xz -l out/deep/a.ko.xz"), "CRC32");
    desk.run("verify out --original in", 0);
}

#[test]
fn bad_files_are_named_with_their_cause_and_stop_nothing() {
    let desk = Desk::new();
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
    let desk = Desk::new();
    let original = desk.read("romfs.ko");
    desk.shell("mkdir other; cp romfs.ko other; echo old >kept.ko; echo text >bad.ko");
    assert_has(&desk.run("split romfs.ko -o ./romfs.ko", 1).1, "would replace an input");
    assert_has(
        &desk.run("split romfs.ko -o out.ko --report romfs.ko", 1).1,
        "would replace a module",
    );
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
    let desk = Desk::new();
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
fn only_and_skip_choose_functions() {
    let desk = Desk::new();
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
    let desk = Desk::new();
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
fn an_object_with_debug_information_and_a_switch_is_split() {
    let desk = Desk::new();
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

/// A desk on which `6.1` and `6.12` are the kernels.
fn desk_with_kernels() -> Desk {
    let desk = Desk::new();
    for series in Series::ALL {
        std::os::unix::fs::symlink(stock_kernel(series).root(), desk.path(&series.to_string()))
            .or_fail();
    }
    desk
}

#[test]
fn an_instrumented_module_is_reproducible_described_and_verified() {
    let desk = desk_with_kernels();
    desk.run("instrument romfs.ko -o out.ko --kernel 6.12 --report report.json", 0);
    desk.run("instrument romfs.ko -o again.ko --kernel 6.12", 0);
    assert!(desk.read("out.ko") == desk.read("again.ko"));

    let probes = &desk.json("report.json")["inputs"][0]["instrumented"]["probes"];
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

#[test]
fn a_converted_module_is_reproducible_described_and_verified() {
    let desk = Desk::new();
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

        let report = &desk.json("report.json")["inputs"][0]["pic"];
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
    let desk = Desk::new();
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

#[test]
fn isolate_prints_drafts_that_it_then_accepts() {
    let desk = desk_with_kernels();
    let (drafts, stderr) = desk.run("isolate romfs.ko -o out.ko --kernel 6.12", 1);
    assert_has(&stderr, "of its imports have no annotation");
    assert!(!desk.path("out.ko").exists());
    fs::write(desk.path("my.ann"), drafts).or_fail();
    desk.run("isolate romfs.ko -o out.ko --kernel 6.12 --annotations my.ann --report r.json", 0);
    desk.run("isolate romfs.ko -o again.ko --kernel 6.12 --annotations my.ann", 0);
    assert!(desk.read("out.ko") == desk.read("again.ko"));
    assert_eq!(desk.json("r.json")["inputs"][0]["isolated"]["drafts"], json!([]));
    desk.run("verify out.ko --original romfs.ko", 0);

    desk.run("split romfs.ko -o split.ko", 0);
    for (words, cause) in [
        ("isolate split.ko --kernel 6.12", "split.ko: already split"),
        ("isolate out.ko --kernel 6.12", "out.ko: already isolated"),
        ("isolate romfs.ko --kernel 6.12 --annotations none.ann", "none.ann: No such file"),
        ("split out.ko", "out.ko: already isolated"),
        ("pic out.ko", "out.ko: already isolated"),
        ("instrument out.ko --kernel 6.12", "out.ko: already isolated"),
    ] {
        assert_has(&desk.run(&format!("{words} -o refused.ko"), 1).1, cause);
    }
}
