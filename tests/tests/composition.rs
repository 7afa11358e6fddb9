//! The table in docs/composition.md is true: each pair of rewrites composes, or is refused for its reason.

use std::path::Path;
use std::process::{Command, Output};

use guest::{Kernel, Series};
use product_tests::{
    OrFail, elfsplit_binary, mips_kernel, module_of, partition_binary, run_on_host, scratch_folder,
    stock_kernel,
};

const PAGE: &str = include_str!("../../docs/composition.md");

/// The cells of each row of the table under a heading.
fn table(heading: &str) -> Vec<Vec<&'static str>> {
    let lines =
        PAGE.lines().skip_while(|&line| line != heading).skip_while(|it| !it.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).filter(|it| !it.starts_with("|--"));
    rows.map(|row| row.trim_matches('|').split('|').map(|it| it.trim_matches([' ', '`'])).collect())
        .collect()
}

/// Rewrites `romfs.ko` from one folder into another.
fn rewrite(kernel: &Kernel, words: &str, from: &Path, to: &Path, partition: &Path) -> Output {
    let mut command = Command::new(elfsplit_binary());
    command.args(words.split(' ')).arg(from.join("romfs.ko")).arg("--out-dir").arg(to);
    match words {
        "carve" => command.arg("--partition").arg(partition),
        "isolate" => command.arg("--audit"),
        _ => &mut command,
    };
    command.arg("--kernel").arg(kernel.root()).output().or_fail()
}

fn table_holds(kernel: &Kernel, heading: &str, rewrites: usize) {
    let (stock, folder) = (module_of(kernel, "romfs"), scratch_folder());
    let [graph, partition] = ["graph", "partition"].map(|name| folder.path().join(name));
    run_on_host(Command::new(elfsplit_binary()).arg("graph").arg(&stock).arg("-o").arg(&graph));
    let mut solve = Command::new(partition_binary());
    let solution = run_on_host(solve.args(["solve", "--lambda", "0", "--json"]).arg(graph));
    std::fs::write(&partition, solution).or_fail();

    let rows = table(heading);
    let (seconds, rows) = (&rows[0][1..], &rows[1..]);
    assert_eq!(seconds.len(), rewrites);
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), seconds);
    for row in rows {
        let first = scratch_folder();
        let output = rewrite(kernel, row[0], stock.parent().unwrap(), first.path(), &partition);
        assert!(output.status.success(), "{}: {output:?}", row[0]);
        for (&second, &cell) in seconds.iter().zip(&row[1..]) {
            let (both, pair) = (scratch_folder(), format!("{}, then {second}", row[0]));
            let output = rewrite(kernel, second, first.path(), both.path(), &partition);
            let message = String::from_utf8_lossy(&output.stderr);
            let result = both.path().join("romfs.ko");
            assert_eq!(output.status.code(), Some((cell != "yes").into()), "{pair}: {message}");
            assert_eq!(result.exists(), cell == "yes", "{pair}");
            if cell != "yes" {
                assert!(message.contains(&format!("already {cell}")), "{pair}: {message}");
            } else if !matches!(second, "inject" | "carve") {
                let files =
                    [first.path().join("romfs.ko"), result].map(|it| std::fs::read(it).or_fail());
                assert_eq!(verify::check(&files[0], &files[1]).or_fail().findings, [], "{pair}");
            }
        }
    }
}

#[test]
fn the_table_holds_on_x86_64() {
    table_holds(&stock_kernel(Series::V6_12), "## x86-64", 8);
}

#[test]
fn the_table_holds_on_mips() {
    table_holds(&mips_kernel(), "## MIPS32", 4);
}
