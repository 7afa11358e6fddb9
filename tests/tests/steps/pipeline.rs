//! Programs made with the steps, linked and run.

use product_tests::{Desk, assert_has};
use serde_json::json;

const COMPILERS: [&str; 6] = [
    "gcc -O2 -fno-pie",
    "gcc -O0 -g -fno-pie",
    "gcc -O2 -g -gz -fpie",
    "gcc -Os -fno-pie -ffunction-sections -fdata-sections",
    "clang -O2 -g -fno-pie",
    "clang -O1 -fpie -ffunction-sections",
];

/// What steps_main.c prints when both copies share every variable, up to the call that leaves.
const SHARED: [&str; 2] = ["7/7 10/11 30/31 40/41 ", " 55/60 32/32 10/10 100/101 55/55 "];

#[test]
fn the_papers_build_gives_two_copies_of_the_code_and_one_of_the_data() {
    for compiler in COMPILERS {
        let desk = Desk::empty();
        let output = desk.shell(&format!(
            "{compiler} -c $SRC/steps_unit.c -o base.o
            {compiler} -c $SRC/steps_unit.c -o hdn.o -DCOPY=2
            elfsplit globalize base.o --kind data -o base1.o --list >made-global
            {{
                elfsplit rename hdn.o --kind code,called --suffix __hdn -o hdn1.o
                elfsplit globalize hdn1.o --kind data -o hdn2.o
                elfsplit weaken hdn2.o --kind data -o hdn3.o
                ld -r base1.o hdn3.o -o joined.o
                elfsplit localize joined.o --only-from made-global -o split.o
            }} >&2
            gcc -no-pie $SRC/steps_main.c split.o -o program && ./program"
        ));
        assert_eq!(output, format!("{}1003/2003{}1/2 ", SHARED[0], SHARED[1]), "{compiler}");
        let visible = desk.shell("nm -gj --defined-only split.o");
        assert_eq!(visible, "shared\nwork\nwork__hdn\n", "{compiler}");
    }
}

/// Why the paper patched the assembler.
#[test]
fn objcopy_alone_leaves_each_copy_its_own_variables() {
    let output = Desk::empty().shell(
        "gcc -O2 -fno-pie -c $SRC/steps_unit.c -o unit.o
        objcopy $(printf -- '--globalize-symbol %s ' flag counter table cursor last) unit.o base.o
        objcopy --weaken --redefine-sym work=work__hdn base.o hdn.o
        gcc -no-pie $SRC/steps_main.c base.o hdn.o -o program && ./program",
    );
    assert!(output.starts_with("7/7 10/10 30/30 "), "{output}");
}

#[test]
fn a_clone_runs_its_own_code_on_the_same_data() {
    for compiler in COMPILERS.into_iter().filter(|compiler| compiler.contains("-fno-pie")) {
        let desk = Desk::empty();
        let output = desk.shell(&format!(
            "{compiler} -c $SRC/steps_unit.c -o unit.o
            elfsplit clone unit.o -o once.o >&2
            elfsplit clone once.o --only 'p*' --skip '*__hdn' --suffix _2 -o twice.o --list | grep -v cold
            gcc -no-pie $SRC/steps_main.c twice.o -o program && ./program"
        ));
        let expected = format!("pick_2\n{}1003/1003{}1/1 ", SHARED[0], SHARED[1]);
        assert_eq!(output, expected, "{compiler}");
        let copy = desk.shell("objdump --disassemble=work__hdn program");
        assert_has(&copy, "<helper__hdn>");
        assert_has(&copy, "<pick__hdn>");
    }
}

#[test]
fn a_static_variable_can_be_overridden_alone() {
    for compiler in COMPILERS {
        let output = Desk::empty().shell(&format!(
            "{compiler} -c $SRC/steps_unit.c -o unit.o
            elfsplit globalize unit.o --only counter,last -o global.o >&2
            elfsplit weaken global.o --only counter,last -o weak.o >&2
            cat >main.c <<END
            int printf(const char *, ...), work(int), outside_data, counter = 20;
            short last = 3;
            int outside(int value) {{ return value; }}
            int main(void) {{ int a = work(3), b = work(-2); printf(\"%d %d %d %d\", a, b, counter, last); }}
END
            gcc -no-pie main.c weak.o -o program && ./program"
        ));
        assert_eq!(output, "3 20 22 9", "{compiler}");
    }
}

#[test]
fn only_uses_of_a_symbol_come_to_name_it() {
    let desk = Desk::empty();
    let relocations = desk.shell(
        "as $SRC/steps_odd.s -o odd.o
        elfsplit globalize odd.o --only pair,next,quiet -o global.o --report report.json >&2
        objdump -r global.o | awk '/R_X86/ { print $3 }' | sed 's/0x0*//'",
    );
    // The unnamed word and the table about the code keep their sections.
    let expected = "pair pair+8 .data+14 optional inlined-4 quiet exported .text+1";
    assert_eq!(relocations.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    let changes = &desk.report()["changes"];
    assert_eq!((&changes["relocations"], &changes["guessed"]), (&json!(3), &json!([".text+0x16"])));

    let status = desk.shell(
        "elfsplit weaken global.o --only quiet,optional -o weak.o --report report.json >&2
        elfsplit rename weak.o --map inlined=first,second=other -o renamed.o >&2
        echo 'int inlined(void) { return 0; }' >rival.c
        gcc -no-pie rival.c renamed.o -o program; ./program || echo $?",
    );
    assert_eq!(status, "142\n");
    assert_eq!(desk.report()["changes"]["resolved"], json!([".text+0x9"]));
}

/// The end of each array is also the start of its neighbour, or of data without a name.
#[test]
fn a_loop_ends_at_the_end_of_the_array_that_overrides_its_own() {
    let desk = Desk::empty();
    let output = desk.shell(
        r#"cat >loops.c <<END
        void see(int);
        static int a[8] = { 1 }, b[8] = { 2 };
        __asm__(".data; .long -1; .text");
        void first(void) { for (int *p = a; p != a + 8; p++) see((*p)++); }
        void second(void) { for (int *p = b; p != b + 8; p++) see((*p)++); }
END
        cat >main.c <<END
        int printf(const char *, ...), b[8] = { [7] = 4 }, gap[8] = { 9 }, a[8] = { [7] = 3 };
        void first(void), second(void);
        void see(int value) { printf("%d", value); }
        int main(void) { first(); second(); }
END
        gcc -O1 -fno-pie -fno-toplevel-reorder -c loops.c
        elfsplit globalize loops.o --kind data -o global.o --report report.json >&2
        elfsplit weaken global.o --kind data -o weak.o >&2
        gcc -no-pie main.c weak.o -o program && ./program"#,
    );
    assert_eq!(output, "0000000300000004");
    assert_eq!(desk.report()["changes"]["guessed"].as_array().unwrap().len(), 2);
}
