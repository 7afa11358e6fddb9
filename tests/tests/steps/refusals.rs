//! Requests that would break the object, or mean nothing.

use elfsplit::steps::{self, NewNames, Selection, StepError, SymbolKind};
use product_tests::{Desk, assert_has};
use serde_json::json;

fn desk() -> Desk {
    let desk = Desk::empty();
    desk.shell(
        "as $SRC/steps_odd.s -o odd.o
        clang -O2 -g -fno-pie -c $SRC/steps_unit.c -o unit.o
        echo '.section .text.f,\"axG\",@progbits,f,comdat; .weak f; .type f,@function; f: ret' |
            as -o grouped.o
        elfsplit clone unit.o -o cloned.o
        elfsplit rename unit.o --map work=work2,shared=shared2 -o other.o
        ld -r unit.o other.o -o twins.o",
    );
    desk
}

#[test]
fn each_refusal_has_its_cause_and_writes_nothing() {
    let desk = desk();
    for (arguments, status, cause) in [
        ("rename unit.o --map work=shared", 1, "unit.o: two symbols would have the name shared"),
        ("rename unit.o --map work=x,pick=x", 1, "two symbols would have the name x"),
        ("rename unit.o --map work=x,work=y", 1, "--map gives work two new names"),
        ("rename unit.o --map wrok=x", 1, "\"wrok\" names no symbol"),
        ("rename odd.o --map second=x", 1, "cannot rename second: its COMDAT group"),
        ("rename odd.o --map exported=x", 1, "cannot rename exported: modpost"),
        ("rename unit.o --map work", 2, "expected OLD=NEW"),
        ("rename unit.o --only work", 2, "--suffix"),
        ("rename unit.o --only work --suffix 'a b'", 2, "no part of a symbol's name"),
        ("globalize twins.o --only counter", 1, "two symbols would have the name counter"),
        ("globalize unit.o --only outside", 1, "cannot globalize outside: it is not defined"),
        ("globalize unit.o --only work --kind data", 1, "\"work\" names no symbol"),
        ("globalize unit.o", 2, "--only"),
        ("weaken unit.o --only counter", 1, "globalize it first"),
        ("weaken unit.o --only 'count*'", 1, "names no symbol that can be weakened"),
        ("weaken odd.o --only tentative", 1, "-fno-common"),
        ("weaken unit.o --only-from missing", 1, "missing: No such file"),
        ("weaken $SRC/steps_odd.s --kind data", 1, "steps_odd.s: not an ELF file"),
        ("localize odd.o --only inlined", 1, "may discard its section"),
        ("localize odd.o --only exported", 1, "modpost"),
        ("localize unit.o --kind called", 2, "an undefined symbol cannot be local"),
        ("clone grouped.o --only f", 1, "cannot clone f: code that the linker may discard"),
        ("clone cloned.o", 1, "two symbols would have the name"),
        ("clone unit.o --only shared", 1, "\"shared\" names no symbol"),
        ("clone unit.o --suffix ''", 2, "no part of a symbol's name"),
    ] {
        let output =
            desk.shell(&format!("elfsplit {arguments} -o out.o 2>&1 || echo $?; ! test -e out.o"));
        assert_has(&output, cause);
        assert!(output.ends_with(&format!("\n{status}\n")), "{arguments}: {output}");
    }
}

#[test]
fn a_broad_request_reports_what_it_leaves() {
    let desk = desk();
    let output =
        desk.shell("elfsplit localize odd.o --only '*' -o out.o --list --report report.json");
    assert_eq!(output, "main\n");
    let report = desk.report();
    let mut left: Vec<_> = (report["left_alone"].as_array().unwrap().iter())
        .map(|left| json!([left["name"], left["kind"]]).to_string().replace('"', ""))
        .collect();
    left.sort();
    assert_eq!(
        left.concat(),
        "[exported,exported][inlined,grouped][second,grouped][tentative,common]"
    );

    let list = |arguments: &str| desk.shell(&format!("elfsplit {arguments} -o out.o --list"));
    assert_eq!(list("rename odd.o --map quiet=q"), "__pfx_q\nq\nq.cold\n");
    assert_eq!(list("rename twins.o --map counter=last,last=counter"), "counter\nlast\n");
    assert_eq!(list("localize unit.o --only-from /dev/null"), "");
}

#[test]
fn the_library_gives_typed_errors_and_survives_damage() {
    let desk = desk();
    let read = |name| desk.read(name);
    let data = Selection::all().of_kind(SymbolKind::Data);
    assert!(matches!(steps::globalize(&read("twins.o"), &data), Err(StepError::Collision(_))));
    assert!(matches!(
        steps::weaken(b"text", &data),
        Err(StepError::Input(elfsplit::Error::NotElf))
    ));

    let mut random = fastrand::Rng::with_seed(5);
    let (all, called) = (Selection::all(), Selection::all().of_kind(SymbolKind::Called));
    let mut accepted = 0;
    for good in [read("odd.o"), read("unit.o")] {
        for _ in 0..10_000 {
            let mut bytes = good.clone();
            for _ in 0..random.usize(1..6) {
                bytes[random.usize(..good.len())] =
                    [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
            }
            let results = [
                steps::globalize(&bytes, &all),
                steps::weaken(&bytes, &all),
                steps::localize(&bytes, &all),
                steps::rename(&bytes, &called, &NewNames::suffix("_x")),
                steps::clone(&bytes, &all, "_x"),
            ];
            accepted += results.iter().flatten().count();
        }
    }
    assert!((10_000..90_000).contains(&accepted), "{accepted}");
}
