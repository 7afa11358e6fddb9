//! The same changes as objcopy makes, and no others.

use product_tests::{Desk, assert_has};
use similar_asserts::assert_eq;

/// A step, and the options that make objcopy do the same.
const PAIRS: [(&str, &str); 6] = [
    (
        "rename --map work=labour,outside=inside",
        "--redefine-sym work=labour --redefine-sym outside=inside",
    ),
    ("rename --only '*' --prefix my_", "--prefix-symbols my_"),
    ("weaken --only 'w*,outside'", "-w -W 'w*' -W outside"),
    ("weaken --kind code,data,undefined --skip shared", "-W work -W outside -W outside_data"),
    ("localize --kind data", "-L shared"),
    ("globalize --only 'helper,c*r'", "-w --globalize-symbol helper --globalize-symbol 'c*r'"),
];

#[test]
fn symbols_and_programs_agree_with_objcopy() {
    for compiler in ["gcc -g3 -gz", "clang -g"] {
        let desk = Desk::empty();
        desk.shell(&format!("{compiler} -O2 -fno-pie -c $SRC/steps_unit.c -o unit.o"));
        for (step, options) in PAIRS {
            desk.shell(&format!(
                "elfsplit {step} unit.o -o ours.o; objcopy {options} unit.o peer.o"
            ));
            let linked = |file: &str| {
                desk.shell(&format!(
                    "nm -S {file} | grep -v ' n '
                    ld -r {file} -o joined.o
                    ld joined.o -e 0 --unresolved-symbols=ignore-all -o program
                    objdump -s program"
                ))
            };
            assert_eq!(linked("ours.o"), linked("peer.o"), "{compiler}: {step}");
            assert_eq!(
                desk.shell("readelf -aW --enable-checks ours.o 2>&1 >/dev/null"),
                desk.shell("readelf -aW --enable-checks unit.o 2>&1 >/dev/null")
            );
        }
    }
}

#[test]
fn groups_and_debug_information_outlast_new_symbol_numbers() {
    let desk = Desk::empty();
    desk.shell(
        "gcc -O2 -g3 -c $SRC/steps_unit.c -o unit.o
        as $SRC/steps_odd.s -o odd.o
        ld -r unit.o odd.o -o before.o
        elfsplit localize before.o --only work,main -o local.o
        elfsplit globalize local.o --kind data -o after.o",
    );
    let view =
        |file: &str| desk.shell(&format!("readelf -W -g -w {file}; objdump -s {file} | tail -n+3"));
    let before = view("before.o");
    assert_has(&before, "COMDAT group section");
    assert_has(&before, "DW_TAG_variable");
    assert_eq!(before, view("after.o"));
}

#[test]
fn clangs_list_of_significant_addresses_follows_the_symbols() {
    let desk = Desk::empty();
    desk.shell(
        "clang -O2 -faddrsig -c $SRC/steps_unit.c -o before.o
        elfsplit globalize before.o --only helper,pick,flag -o after.o",
    );
    let names = |file: &str| {
        desk.shell(&format!(
            "readelf -x .llvm_addrsig {file} | awk '/^  0x/ {{ print substr($0, 14, 35) }}' |
                grep -o '[0-9a-f][0-9a-f]' | while read -r index; do
                readelf -sW {file} | awk -v n=$((0x$index)): '$1 == n {{ print $8 }}'
            done"
        ))
    };
    assert_has(&names("before.o"), "table\n");
    assert_eq!(names("before.o"), names("after.o"));
}
