//! Objects that are split one by one and then linked. The programs run on the host, in user space.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use elfmodel::elf::constants::{STB_GLOBAL, STB_WEAK};
use elfmodel::elf::{Object, SectionId, Symbol, SymbolId};
use elfsplit::{SplitOptions, Stage};
use guest::Series;
use product_tests::{OrFail, run_on_host, scratch_folder, stock_module};
use tempfile::TempDir;
use verify::Violation;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/objects");

/// A folder with `NAME.o`, `NAME.split.o` and `NAME.early.o` for each source.
struct Objects(TempDir);

impl Objects {
    fn new(compiler: &str) -> Self {
        let objects = Objects(scratch_folder());
        for name in ["caller", "callee", "other", "main"] {
            let source = format!("{SOURCES}/link_{name}.c");
            let command = format!("{compiler} -O2 -fno-pie -fcommon -mno-red-zone -c -o {name}.o");
            run_on_host(objects.command(&command).arg(source));
            let original = objects.read(&format!("{name}.o"));
            for (form, stage) in [("split", Stage::Part), ("early", Stage::BeforeObjtool)] {
                let path = objects.path(&format!("{name}.{form}.o"));
                fs::write(path, split(&original, stage)).or_fail();
            }
            assert_verified(&original, &elfsplit::relift(&original).or_fail().bytes);
        }
        objects
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).or_fail()
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.0.path());
        command
    }

    fn link(&self, inputs: &str) -> Vec<u8> {
        run_on_host(&mut self.command(&format!("ld -r -o linked.o {inputs}")));
        self.read("linked.o")
    }

    /// The functions that `call_all__hdn` of this object reaches.
    fn run(&self, object: &[u8]) -> String {
        fs::write(self.path("run.o"), object).or_fail();
        run_on_host(&mut self.command("gcc -no-pie -o program main.o run.o"));
        let addresses = run_on_host(&mut Command::new(self.path("program")));
        let lines = run_on_host(&mut self.command(&format!("addr2line -fe program {addresses}")));
        lines.lines().step_by(2).collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
fn assert_verified(original: &[u8], output: &[u8]) {
    assert_eq!(verify::check(original, output).or_fail().findings, []);
}

fn split(original: &[u8], stage: Stage) -> Vec<u8> {
    let split = elfsplit::split_object(original, &SplitOptions::default(), stage).or_fail().bytes;
    assert_verified(original, &split);
    split
}

fn prologues(original: &[u8]) -> Vec<u8> {
    let finished = elfsplit::prologues(original, None).or_fail().bytes;
    assert_verified(original, &finished);
    finished
}

/// No gate opens in user space, so a call that meets one shows as the base copy.
#[test]
fn hardened_code_calls_the_copy_that_the_link_brings_or_else_the_function() {
    let compilers = ["gcc", "gcc -ffunction-sections -fdata-sections -g3", "clang -g"];
    let more = "clang -ffunction-sections -fpatchable-function-entry=16,16";
    for compiler in compilers.into_iter().chain([more]) {
        let objects = Objects::new(compiler);
        for (inputs, expected) in [
            ("caller.split.o callee.o other.o", "plain hidden overridden weak grouped"),
            (
                "caller.split.o callee.split.o other.split.o",
                "plain__hdn hidden__hdn overridden__hdn weak grouped__hdn",
            ),
            // The weak copy yields to the unsplit function, and so does the copy in the later group.
            (
                "other.o callee.split.o caller.split.o",
                "plain__hdn hidden__hdn overridden weak grouped",
            ),
        ] {
            assert_eq!(objects.run(&objects.link(inputs)), expected, "{compiler}: {inputs}");
        }

        let early = objects.link("caller.early.o other.o callee.early.o");
        let expected = "plain__hdn hidden__hdn overridden weak grouped";
        assert_eq!(objects.run(&prologues(&early)), expected, "{compiler}");

        let whole = split(&objects.link("caller.o callee.o other.o"), Stage::Whole);
        let expected = "plain__hdn hidden__hdn overridden__hdn weak grouped";
        assert_eq!(objects.run(&whole), expected, "{compiler}");
    }
}

#[test]
fn inspect_pairs_the_copies_of_linked_objects() {
    let objects = Objects::new("gcc");
    for form in ["split", "early"] {
        let linked = objects.link(&format!("caller.{form}.o callee.{form}.o"));
        let functions = elfsplit::inspect(&linked).or_fail().functions;
        assert_eq!(functions.len(), 6, "{functions:?}");
        assert!(functions.iter().all(|it| it.hardened.is_some() && it.gate), "{functions:?}");
    }
}

#[test]
fn prologues_need_pairs_that_have_none() {
    let objects = Objects::new("gcc");
    let refusal = |bytes: &[u8]| elfsplit::prologues(bytes, None).unwrap_err().to_string();
    assert!(refusal(&objects.read("callee.o")).contains("no function NAME has a copy"));
    assert!(refusal(&objects.link("caller.early.o callee.split.o")).contains("prologues already"));

    // Any function may serve as a copy, by its name alone.
    run_on_host(&mut objects.command("objcopy --redefine-sym hidden=plain__hdn callee.o pair.o"));
    let finished = prologues(&objects.read("pair.o"));
    assert!(refusal(&finished).contains("relocation"), "{}", refusal(&finished));
}

/// Asserts that `verify` finds this violation once the output is damaged.
#[track_caller]
fn assert_caught(
    (original, output): (&[u8], &[u8]),
    expected: Violation,
    damage: impl FnOnce(&mut Object),
) {
    let mut object = Object::read(output).or_fail();
    damage(&mut object);
    let findings = verify::check(original, &object.write().or_fail()).or_fail().findings;
    assert!(findings.iter().any(|finding| finding.violation == expected), "{findings:?}");
}

fn id(object: &Object, name: &str) -> SymbolId {
    object.symbols().find(|(_, symbol)| symbol.name == name).expect(name).0
}

fn symbol<'o, 'a>(object: &'o mut Object<'a>, name: &str) -> &'o mut Symbol<'a> {
    let id = id(object, name);
    &mut object[id]
}

fn section(object: &Object, name: &str) -> SectionId {
    object.find_section(name).expect(name)
}

/// Makes every relocation of a section that names one symbol name another.
fn redirect(object: &mut Object, name: &str, from: &str, to: &str) {
    let (section, from, to) = (section(object, name), id(object, from), id(object, to));
    let fields = object[section].relocations.iter_mut().filter(|field| field.symbol == from);
    fields.for_each(|field| field.symbol = to);
}

fn flip(object: &mut Object, name: &str, bytes: Range<usize>) {
    let section = section(object, name);
    object[section].data.to_mut()[bytes].iter_mut().for_each(|byte| *byte ^= 1);
}

#[test]
fn verify_catches_wrong_stubs_bindings_and_groups() {
    let objects = Objects::new("gcc");
    let caller = (&objects.read("caller.o")[..], &objects.read("caller.split.o")[..]);
    assert_caught(caller, Violation::BadLinkStub, |it| {
        redirect(it, ".text.hdn.stubs", "plain", "weak")
    });
    assert_caught(caller, Violation::BadLinkStub, |it| {
        symbol(it, "plain__hdn").binding = STB_GLOBAL
    });
    assert_caught(caller, Violation::WrongTarget, |it| {
        redirect(it, ".text.hdn", "plain__hdn", "plain")
    });
    assert_caught(caller, Violation::WrongTarget, |it| {
        redirect(it, ".text", "plain", "plain__hdn")
    });

    let callee = (&objects.read("callee.o")[..], &objects.read("callee.split.o")[..]);
    let bad = Violation::BadSymbol("plain__hdn".into());
    assert_caught(callee, bad, |it| symbol(it, "plain__hdn").binding = STB_WEAK);
    assert_caught(callee, Violation::WrongGroup, |it| {
        let group = it.discardable_with(section(it, ".text.grouped"));
        it.join_group(section(it, "__jump_table"), group);
    });
}

#[test]
fn verify_catches_wrong_prologues() {
    let objects = Objects::new("gcc");
    let early = objects.link("caller.early.o callee.early.o");
    let files = (&early[..], &prologues(&early)[..]);
    assert_caught(files, Violation::BadLabel, |it| flip(it, ".text.hdn", 0..1));
    assert_caught(files, Violation::BadDescriptor, |it| flip(it, ".elfsplit", 12..13));
    assert_caught(files, Violation::BadAlternateAddress, |it| {
        let text = section(it, ".text");
        it[text].relocations[0].addend += 1;
    });
}

#[test]
fn exports_of_a_module_get_twins_that_verify_checks() {
    for series in [Series::V6_1, Series::V6_12] {
        let original = fs::read(stock_module(series, "mii")).or_fail();
        let output = split(&original, Stage::Part);
        let folder = scratch_folder();
        let path = folder.path().join("mii.ko");
        fs::write(&path, &output).or_fail();
        let exports = run_on_host(Command::new("modprobe").arg("--show-exports").arg(path));
        let line = exports.lines().find(|line| line.ends_with("\tmii_link_ok")).unwrap();
        assert!(exports.contains(&format!("{line}__hdn\n")), "{exports}");

        let (files, bad) =
            ((&original[..], &output[..]), Violation::BadExport("mii_link_ok__hdn".into()));
        assert_caught(files, bad.clone(), |it| {
            let crc = symbol(it, "__crc_mii_link_ok__hdn").value as usize;
            flip(it, "__kcrctab", crc..crc + 1);
        });
        assert_caught(files, bad, |it| {
            redirect(it, "__ksymtab", "mii_link_ok__hdn", "mii_link_ok")
        });
    }
}

#[test]
fn flags_that_were_loaded_for_an_indirect_call_are_kept() {
    let folder = scratch_folder();
    let path = folder.path().join("popf.o");
    run_on_host(Command::new("as").arg(format!("{SOURCES}/popf_call.s")).arg("-o").arg(&path));
    let original = fs::read(path).or_fail();
    assert_caught((&original, &split(&original, Stage::Part)), Violation::FlagsClobbered, |it| {
        // `pushf; call CHECK; popf; call *%rdi; xor; ret` loses its `pushf` and `popf`.
        let text = section(it, ".text.hdn");
        let data = it[text].data.to_mut();
        let at = data.windows(2).position(|bytes| bytes == [0x9c, 0xe8]).unwrap();
        data.remove(at + 6);
        data.remove(at);
        data.extend([0xcc; 2]);
        let later = it[text].relocations.iter_mut().filter(|field| field.offset as usize > at);
        later.for_each(|field| field.offset -= if field.offset as usize == at + 2 { 1 } else { 2 });
    });
}
