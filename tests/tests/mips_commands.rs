//! What each command does with MIPS objects, as far as that shows without a guest.

use std::fs;
use std::process::Command;

use elfsplit::graph::{GraphOptions, graph};
use elfsplit::{InstrumentOptions, KernelTypes, PicOptions, SplitOptions};
use product_tests::{OrFail, elfsplit_binary, mips_kernel, module_of, run_on_host, scratch_folder};

const SOURCE: &str = "
    extern int outside(int);
    __attribute__((noipa)) static int leaf(int n) { return n * 3; }
    __attribute__((noipa)) static int callback(int n) { return outside(n) + 1; }
    int (*pointer)(int) = callback;
    int entry(int n) { int sum = 0; while (n--) sum += leaf(n) + pointer(n); return sum; }";
const KERNEL_FLAGS: &str = "-O2 -mno-abicalls -fno-pic -G0 -msoft-float";

fn compile(flags: &str) -> Vec<u8> {
    let folder = scratch_folder();
    fs::write(folder.path().join("unit.c"), SOURCE).or_fail();
    let mut gcc = Command::new("mipsel-linux-gnu-gcc");
    run_on_host(gcc.current_dir(&folder).args(flags.split(' ')).args(["-c", "unit.c"]));
    fs::read(folder.path().join("unit.o")).or_fail()
}

#[test]
fn other_kinds_of_mips_are_refused_by_name() {
    for (flags, name) in [
        ("-mabi=64 -march=mips64r2", "MIPS64"),
        ("-mabi=n32 -march=mips64r2", "n32"),
        ("-mmicromips", "microMIPS"),
        ("-mips16", "MIPS16"),
        ("-march=mips32r6", "R6"),
        ("-march=mips1", "MIPS I,"),
        ("-mabicalls -fpic", "-mno-abicalls"),
    ] {
        let object = compile(&format!("{KERNEL_FLAGS} {flags}"));
        let error = elfsplit::split(&object, &SplitOptions::default()).unwrap_err().to_string();
        assert!(error.contains(name), "{flags}: {error}");
    }
}

#[test]
fn commands_that_mips_lacks_are_refused() {
    let (folder, module) = (scratch_folder(), module_of(&mips_kernel(), "romfs"));
    for words in [
        "pic --rerandomize",
        "pic --skip romfs_lookup",
        "split --no-prologues",
        "prologues",
        "isolate",
        "clone",
        "weaken --only romfs_dev_read",
        "graph --size lines",
    ] {
        let mut command = Command::new(elfsplit_binary());
        command.args(words.split(' ')).arg(&module).arg("-o").arg(folder.path().join("out"));
        let output = command.output().or_fail();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{words}: {message}");
        assert!(
            message.contains("romfs.ko") && message.contains("x86-64 only"),
            "{words}: {message}"
        );
    }
    assert_eq!(fs::read_dir(&folder).or_fail().count(), 0);
}

#[test]
fn long_and_short_calls_give_one_graph_and_the_same_gates() {
    for flags in ["-EL -mlong-calls", "-EB -mlong-calls", "-EL", "-EB -mlong-calls -pg"] {
        let object = compile(&format!("{KERNEL_FLAGS} {flags}"));
        let mut options = GraphOptions::default();
        options.no_indirect = true;
        let calls = graph(&object, &options).or_fail().calls;
        let mut edges: Vec<_> =
            calls.iter().map(|call| format!("{}>{}", call.from, call.to)).collect();
        edges.sort();
        let expected =
            "<kernel>>callback <kernel>>entry callback><kernel> entry><kernel> entry>leaf";
        assert_eq!(edges.join(" "), expected, "{flags}");

        let split = elfsplit::split(&object, &SplitOptions::default()).or_fail();
        assert_eq!((split.report.hardened, split.report.pointer_checks), (3, 1), "{flags}");
        let functions = elfsplit::inspect(&split.bytes).or_fail().functions;
        assert!(functions.iter().all(|function| function.hardened.is_some()), "{functions:?}");
        let gated = functions.iter().filter(|function| function.gate).map(|it| it.name.as_str());
        assert_eq!(gated.collect::<Vec<_>>(), ["callback", "entry"], "{flags}");
    }
}

#[test]
fn inspect_knows_each_form_and_none_is_rewritten_twice() {
    let module = fs::read(module_of(&mips_kernel(), "romfs")).or_fail();
    let converted = elfsplit::pic(&module, &PicOptions::default()).or_fail();
    let entries = elfsplit::inspect(&converted.bytes).or_fail().got.expect("GOT form").entries;
    assert!(entries > 0 && Some(entries) == converted.report.got.map(|got| got.entries));

    let counting =
        elfsplit::instrument(&module, &InstrumentOptions::new(KernelTypes::none())).or_fail();
    let probes = elfsplit::inspect(&counting.bytes).or_fail().instrumented.expect("probes").probes;
    assert!(probes > 0 && Some(probes) == counting.report.instrumented.map(|it| it.probes));

    let split = elfsplit::split(&module, &SplitOptions::default()).or_fail();
    for bytes in [converted.bytes, counting.bytes, split.bytes] {
        let error = elfsplit::pic(&bytes, &PicOptions::default()).unwrap_err().to_string();
        assert!(error.starts_with("already"), "{error}");
    }
}

#[test]
fn a_kernel_may_share_a_delay_slot_between_functions_and_have_wild_frame_entries() {
    let folder = scratch_folder();
    let (original, output) = (folder.path().join("kernel.o"), folder.path().join("split.o"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/objects/tiny_kernel_mips.s");
    run_on_host(Command::new("mips-linux-gnu-as").args(["-mips32r2", source, "-o"]).arg(&original));
    let bytes = fs::read(original).or_fail();
    let split = elfsplit::split_kernel(&bytes, &SplitOptions::default()).or_fail();
    assert_eq!((split.report.hardened, split.report.left_alone.len()), (1, 1));

    fs::write(&output, split.bytes).or_fail();
    let symbols = run_on_host(Command::new("mips-linux-gnu-nm").arg(output));
    let address = |name| {
        let line = symbols.lines().find(|line| line.ends_with(name)).expect("the symbol");
        u32::from_str_radix(&line[..8], 16).or_fail()
    };
    assert_eq!(address(" second"), address(" first") + 4);
}

#[test]
fn damaged_modules_are_refused_or_rewritten_and_never_panic() {
    let module = fs::read(module_of(&mips_kernel(), "romfs")).or_fail();
    let mut random = fastrand::Rng::with_seed(6);
    let mut refused = 0;
    for _ in 0..1500 {
        let mut bytes = module.clone();
        for _ in 0..random.usize(1..6) {
            bytes[random.usize(..module.len())] = random.u8(..);
        }
        refused += usize::from(elfsplit::split(&bytes, &SplitOptions::default()).is_err());
        let _ = elfsplit::pic(&bytes, &PicOptions::default());
        let _ = elfsplit::instrument(&bytes, &InstrumentOptions::new(KernelTypes::none()));
        let _ = elfsplit::inspect(&bytes);
    }
    assert!((100..1400).contains(&refused), "{refused}");
}
