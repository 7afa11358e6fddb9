//! Carves real modules at points of their frontiers.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use elfmodel::container::decompress;
use elfsplit::graph::{GraphOptions, graph};
use guest::{Kernel, Outcome};
use profile::{Partition, Profile};
use serde_json::Value;

use crate::frontier::partition;
use crate::{
    OrFail, elfsplit_binary, first_report, frontier, run_on_host, section_bytes, test_module,
};

/// Those of the recorded modules that the paper has split too.
pub const CARVED_MODULES: [&str; 3] = ["romfs", "psmouse", "8139cp"];

/// A partition in a file.
pub struct Cut {
    /// The file.
    pub path: PathBuf,
    /// What it holds.
    pub solution: Value,
}

impl Cut {
    /// The figure with this name.
    pub fn number(&self, name: &str) -> f64 {
        self.solution[name].as_f64().expect(name)
    }

    /// Whether a function moves.
    pub fn moves(&self, function: &str) -> bool {
        self.solution["user"].as_array().expect("a side").iter().any(|name| name == function)
    }
}

/// So many points of a profile's frontier, evenly spread from the smallest kernel to the last that has a cost.
/// Their files lie beside the profile.
pub fn cuts(profile: &Path, count: usize) -> Vec<Cut> {
    let points = frontier(profile);
    let last = points.iter().rposition(|point| point.cut_cost_ns > 0.0).expect("a cost");
    assert!(last + 1 >= count, "only {} points", last + 1);
    let cut = |number: usize| {
        let index = number * last / (count - 1).max(1);
        let next = points.get(index + 1).map_or(1.0, |next| next.lambda);
        let lambda = if index == 0 { 0.0 } else { points[index].lambda.midpoint(next) };
        let solution = partition(&["solve", "--lambda", &format!("{lambda:.15}")], profile);
        let path = profile.with_extension(format!("{number}.partition"));
        fs::write(&path, solution.to_string()).or_fail();
        Cut { path, solution }
    };
    (0..count).map(cut).collect()
}

/// Runs `elfsplit carve`, and returns its report's entry.
pub fn carve(kernel: &Kernel, module: &Path, partition: &Path, folder: &Path) -> Value {
    let (mut command, report) = (Command::new(elfsplit_binary()), folder.join("report.json"));
    command.arg("carve").arg(module).arg("--partition").arg(partition).arg("--out-dir").arg(folder);
    run_on_host(command.arg("--kernel").arg(kernel.root()).arg("--report").arg(&report));
    first_report(&report)
}

/// What the kernel has logged for each carved module that was unloaded.
pub fn channel_totals(outcome: &Outcome) -> Vec<HashMap<&str, u64>> {
    let lines = outcome.log.lines().filter_map(|line| Some(line.split_once(" is unloaded: ")?.1));
    let figure = |word| str::split_once(word, '=').map(|(name, it)| (name, it.parse().or_fail()));
    lines.map(|line| line.split_whitespace().filter_map(figure).collect()).collect()
}

/// Moves the functions of `modules/errand` whose names begin so. Returns a new folder in `folder`, with
/// the module, the program, and the module's `descriptor`.
pub fn carve_errand(kernel: &Kernel, start: &str, folder: &Path) -> PathBuf {
    let (stock, carved) = (test_module(kernel, "errand"), folder.join(start));
    let functions =
        graph(&fs::read(&stock).or_fail(), &GraphOptions::default()).or_fail().functions;
    let (user, kept): (Vec<_>, Vec<_>) =
        functions.into_iter().map(|it| it.name).partition(|it| it.starts_with(start));
    let partition = carved.with_extension("json");
    fs::write(&partition, serde_json::json!({ "kernel": kept, "user": user }).to_string())
        .or_fail();
    carve(kernel, &stock, &partition, &carved);
    fs::write(carved.join("descriptor"), descriptor(&carved.join("errand.ko"))).or_fail();
    carved
}

/// The descriptor of a carved module, with its last tables unpacked.
fn descriptor(module: &Path) -> Vec<u8> {
    let mut tables = section_bytes(&fs::read(module).or_fail(), ".elfsplit.carve");
    let packed = tables.windows(5).position(|it| it == b"\xfd7zXZ").expect("an xz stream");
    let rest = decompress(tables.split_off(packed)).or_fail();
    [tables, rest].concat()
}

/// The partition that moves every function without a pin.
pub fn all_that_can_move(graph: Profile) -> Partition {
    let (user, kernel): (Vec<_>, Vec<_>) =
        graph.functions.into_iter().partition(|it| it.pin.is_none());
    let [kernel, user] = [kernel, user].map(|side| side.into_iter().map(|it| it.name).collect());
    Partition::new(kernel, user)
}
