//! Prints the tables in docs/case-studies.md: real modules beside those of the paper.

use std::collections::HashSet;
use std::fs;

use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use guest::{Guest, Series};
use product_tests::{
    OrFail, Point, Recordings, elfsplit_binary, frontier, scratch_folder, stock_kernel,
    stock_module, succeeded,
};
use profile::{Cost, Profile};
use x86rewrite::calls::{CallGraph, Callee};

/// The nearer of the two to the paper's 3.14.
const SERIES: Series = Series::V6_1;

/// Prints the paper's row for a module, if it has one. These are quoted, not measured.
fn quote(paper: &[&str], module: &str) {
    for row in paper.iter().filter(|row| row.split(',').next() == Some(module)) {
        println!("| *{}* |", row.replace(" | ", "* | *"));
    }
}

/// The paper's 8139too does not drive QEMU's card.
fn in_paper(module: &str) -> &str {
    if module == "8139cp" { "8139too" } else { module }
}

fn heading(columns: &str) {
    println!("\n| {columns} |\n|---|{}", "--:|".repeat(columns.matches('|').count()));
}

fn share(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole as f64)
}

fn duration(nanoseconds: f64) -> String {
    if nanoseconds < 1e9 {
        format!("{:.1} ms", nanoseconds / 1e6)
    } else {
        format!("{:.1} s", nanoseconds / 1e9)
    }
}

fn static_graphs() {
    const PAPER: [&str; 3] = [
        "romfs, paper | 927 lines | 42 | 14 | 25 | 96",
        "psmouse, paper | 1390 lines | 59 | 26 | 42 | 214",
        "8139too, paper | 2087 lines | 123 | 35 | 69 | 378",
    ];
    heading("module | size | functions | entries | kernel functions called | call sites");
    for module in ["romfs", "psmouse", "8139too", "8139cp", "ext4"] {
        let bytes = fs::read(stock_module(SERIES, module)).or_fail();
        let object = Object::read(strip_signature(&bytes).unwrap_or(&bytes)).or_fail();
        let CallGraph { functions, sites, .. } =
            CallGraph::new(&x86rewrite::lift(object).or_fail());
        let imports = sites.iter().filter_map(|site| match site.callee {
            Callee::Kernel(symbol) => Some(symbol),
            _ => None,
        });
        quote(&PAPER, module);
        println!(
            "| {module} | {} bytes | {} | {} | {} | {} |",
            functions.iter().map(|function| function.size).sum::<u32>(),
            functions.len(),
            functions.iter().filter(|function| function.is_entry).count(),
            imports.collect::<HashSet<_>>().len(),
            sites.len(),
        );
    }
}

fn coverage(studies: &[(&str, Profile, Vec<Point>)]) {
    const PAPER: [&str; 3] = [
        "romfs, paper | 36 (85.7%) | 84 (87.5%) | - | - | - | 83.3%",
        "psmouse, paper | 36 (61.0%) | 81 (37.9%) | - | - | - | 83.1%",
        "8139too, paper | 82 (66.7%) | 201 (53.2%) | - | - | - | 65.9%",
    ];
    heading(
        "module | functions run | edges taken | atomic | else pinned | else reached from atomic | movable",
    );
    for (module, Profile { functions, calls, .. }, points) in studies {
        let taken: Vec<_> = calls.iter().filter(|call| call.count > 0).collect();
        let called: HashSet<_> = taken.iter().map(|call| &call.to).collect();
        let run = functions.iter().filter(|function| called.contains(&function.name)).count();
        let atomic = functions.iter().filter(|function| function.atomic).count();
        let pinned = functions.iter().filter(|it| !it.atomic && it.pin.is_some()).count();
        let fixed = points[0].kernel.len();
        quote(&PAPER, in_paper(module));
        println!(
            "| {module} | {run} ({}) | {} ({}) | {atomic} | {pinned} | {} | {} |",
            share(run, functions.len()),
            taken.len(),
            share(taken.len(), calls.len()),
            fixed - atomic - pinned,
            share(functions.len() - fixed, functions.len()),
        );
    }
}

/// The size and the cost of the smallest kernel side, and the size of the smallest free one.
fn extremes(profile: &Profile, points: &[Point]) -> [String; 3] {
    let whole = profile.functions.iter().map(|function| function.size as usize).sum();
    let size = |point: &Point| share(point.kernel_size as usize, whole);
    [size(&points[0]), duration(points[0].cut_cost_ns), size(&points[points.len() - 1])]
}

fn partitions(studies: &[(&str, Profile, Vec<Point>)]) {
    const PAPER: [&str; 3] = [
        "romfs, paper | 5 | 3.7% | 1437.4 s | 98.8%",
        "psmouse, paper | 8 | 18.0% | 84.4 ms | 58.6%",
        "8139too, paper | 7 | 28.4% | 82.0 ms | 71.6%",
    ];
    heading("module | partitions | smallest kernel | its cost | smallest kernel at no cost");
    for (module, profile, points) in studies {
        quote(&PAPER, in_paper(module));
        println!("| {module} | {} | {} |", points.len(), extremes(profile, points).join(" | "));
    }
}

/// Calibrates a guest with this CPU, and returns its cost line and r².
fn calibrate(cpu_model: &str) -> (Cost, f64) {
    let kernel = stock_kernel(SERIES);
    let guest = Guest::new(&kernel).cpu_model(cpu_model).load("elfsplit");
    let outcome = succeeded(guest.program(elfsplit_binary()).run_script("elfsplit calibrate"));
    let figure = |name| {
        let rest = outcome.stdout.lines().find_map(|line| line.strip_prefix(name));
        rest.expect("a line for each figure").trim().parse::<f64>().or_fail()
    };
    (Cost { call_ns: figure("call_ns"), byte_ns: figure("byte_ns") }, figure("r²"))
}

fn cost_lines(romfs: &Profile) {
    heading("line | `call_ns` | `byte_ns` | r² | romfs: partitions | cost of its smallest kernel");
    let folder = scratch_folder();
    let path = folder.path().join("romfs.json");
    for (name, (cost, r_squared)) in [
        ("the paper's, on an i7-4790", (Cost::default(), 0.98)),
        ("guest, `--cpu max`", calibrate("max")),
        ("guest, `--cpu max,-erms,-fsrm`", calibrate("max,-erms,-fsrm")),
    ] {
        let mut profile = romfs.clone();
        profile.cost = Some(cost);
        fs::write(&path, serde_json::to_vec(&profile).or_fail()).or_fail();
        let (points, Cost { call_ns, byte_ns }) = (frontier(&path), cost);
        let (count, most) = (points.len(), duration(points[0].cut_cost_ns));
        println!("| {name} | {call_ns} | {byte_ns:.2} | {r_squared:.2} | {count} | {most} |");
    }
}

fn main() {
    let recordings = Recordings::make(SERIES);
    let studies = Recordings::MODULES
        .map(|module| (module, recordings.profile(module), frontier(&recordings.path(module))));
    static_graphs();
    coverage(&studies);
    partitions(&studies);
    cost_lines(&recordings.profile("romfs"));
}
