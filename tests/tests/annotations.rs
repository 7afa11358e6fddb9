//! What `isolate` makes of annotations, as far as that shows without a guest.

use std::fs;

use elfsplit::{Annotations, IsolateError, IsolateOptions, KernelTypes};
use guest::Series;
use product_tests::{OrFail, module_of, stock_kernel};

/// A stock module, and the types of its kernel.
struct Subject {
    module: Vec<u8>,
    options: IsolateOptions,
}

impl Subject {
    fn new(series: Series, name: &str) -> Subject {
        let kernel = stock_kernel(series);
        let types = KernelTypes::new(&fs::read(kernel.image()).or_fail()).or_fail();
        let module = fs::read(module_of(&kernel, name)).or_fail();
        Subject { module, options: IsolateOptions::new(types) }
    }

    /// With the shipped annotations and this file.
    fn isolate(&mut self, file: impl AsRef<[u8]>) -> Result<Vec<u8>, IsolateError> {
        self.options.annotations = Annotations::shipped();
        self.options.annotations.add("my.ann", file.as_ref())?;
        Ok(elfsplit::isolate(&self.module, &self.options)?.bytes)
    }
}

#[test]
fn each_mistake_has_its_place_and_cause() {
    let mut e1000 = Subject::new(Series::V6_12, "e1000");
    let deep = format!("function kfree(p) pre(require({}p));", "!".repeat(100));
    for (line, expected) in [
        ("Function kfree;", "2:1: expected function, pointer"),
        ("function kfree(p) pre(check(write(p, 1))", "2:41: expected `,` or `)`"),
        ("function kfree; function kfree;", "2:26: kfree is declared already, at my.ann:2:10"),
        ("function kfree(p, q);", "2:10: q: there are 1 parameters"),
        ("function kfree(p) pre(write(p, 1));", "2:23: a capability needs a verb"),
        (
            "function kfree(p) pre(check(write(p)));",
            "2:29: this points to something without a size",
        ),
        ("function kfree(p) pre(require(return));", "2:31: there is no result before the call"),
        ("function skb_put(s) pre(require(s->length));", "2:34: sk_buff has no member length"),
        ("function kfree(struct nothing *p);", "2:16: no type nothing in BTF"),
        (
            "function kfree(p) post(copy(write(0, 8)));",
            "2:29: a capability cannot be for a constant",
        ),
        (
            "function kfree(p) post(copy(write(p, -1)));",
            "2:29: a capability covers at most 256 MiB",
        ),
        (
            "function kfree(p) post(lend(memory(p, 8)));",
            "2:29: only write, object, members, percpu",
        ),
        ("function kfree(p) pre(drop(write(p, 8)));", "2:28: only ref and memory can be dropped"),
        ("iterator i(p) { i(p); } function kfree(p) pre(i(p));", "does a declaration use itself?"),
        ("inside e1000_up;", "2:1: `inside` belongs in a `module` block"),
        (
            "module e1000 { inside e1000_up principal(global); }",
            "2:23: a change of principal needs",
        ),
        ("module e1000 { inside nothing; }", "2:23: e1000 has no function nothing"),
        ("module e1000 { function e1000_open as work_func_t; }", "conflict: e1000_open has two"),
        ("pointer work_struct.func principal(global);", "conflict: e1000_"),
        (&deep, "nested more than 64 deep"),
    ] {
        let error = e1000.isolate(format!("version 1;\n{line}")).expect_err(line).to_string();
        assert!(error.contains("my.ann:2:") && error.contains(expected), "{line}\n{error}");
    }
    for (file, expected) in [("", "1:1: expected `version 1;`"), ("version 2;", "a newer elfsplit")]
    {
        let error = e1000.isolate(file).expect_err(file).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_counts_however_it_was_saved() {
    let mut e1000 = Subject::new(Series::V6_12, "e1000");
    let text = "version 1;\n# Never \u{e9}\nfunction msleep(time) pre(require(time < 10000));\n";
    let clean = e1000.isolate(text).or_fail();
    assert!(clean != e1000.isolate("version 1;").or_fail());
    let marked = format!("\u{feff}{text}");
    for saved in [
        marked.clone().into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', " \t\r").into_bytes(),
        format!("{text}\n\n").into_bytes(),
        text.chars().map(|letter| letter as u8).collect(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert!(e1000.isolate(&saved).or_fail() == clean, "{saved:?}");
    }
}

#[test]
fn the_drafts_of_missing_annotations_are_all_that_is_missing() {
    for series in Series::ALL {
        let mut romfs = Subject::new(series, "romfs");
        let Err(IsolateError::Missing(drafts)) = romfs.isolate("version 1;") else {
            panic!("no annotations of file systems ship");
        };
        let draft = "function unlock_new_inode(inode) pre(check(ref(inode)));";
        assert!(drafts.iter().any(|it| it == draft), "{drafts:#?}");
        romfs.isolate(format!("version 1;\n{}", drafts.join("\n"))).or_fail();
    }
}

#[test]
fn a_privileged_instruction_is_refused_and_an_audit_reports_it() {
    let mut kvm = Subject::new(Series::V6_12, "kvm_amd");
    let error = kvm.isolate("version 1;").expect_err("it enters virtual machines").to_string();
    assert!(error.contains("a privileged instruction"), "{error}");
    kvm.options.audit = true;
    let report = elfsplit::isolate(&kvm.module, &kvm.options).or_fail().report;
    assert!(report.left_alone.iter().any(|it| it.reason.contains("a privileged instruction")));
    assert!(!report.can_enforce());
}

#[test]
fn damaged_annotations_never_cause_a_panic() {
    let mut subject = Subject::new(Series::V6_12, "e1000");
    let text = include_str!("../../crates/annotations/shipped/net.ann");
    let words: Vec<_> = text.split_inclusive([' ', '(', ')', ',', ';']).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let accepted = (0..300).filter(|_| {
        let mut damaged = words.clone();
        damaged[random.usize(..words.len())] = words[random.usize(..words.len())];
        subject.isolate(damaged.concat()).is_ok()
    });
    assert!((10..290).contains(&accepted.count()));
}
