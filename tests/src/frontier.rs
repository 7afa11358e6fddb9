//! What the `partition` command prints, read back.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{OrFail, partition_binary, run_on_host};

/// A point of a frontier.
pub struct Point {
    /// From where on it is best.
    pub lambda: f64,
    /// The size of its kernel side.
    pub kernel_size: u64,
    /// The cost of the calls between its sides.
    pub cut_cost_ns: f64,
    /// All of its kernel side.
    pub kernel: HashSet<String>,
}

/// The points of the profile in this file, in rising λ.
pub fn frontier(profile: &Path) -> Vec<Point> {
    let mut kernel = HashSet::new();
    let printed = partition(&["frontier"], profile);
    let points = printed["points"].as_array().expect("a list of points").iter().map(|point| {
        kernel.extend(names(&point["adds"]));
        Point {
            lambda: point["lambda"].as_f64().expect("a balance"),
            kernel_size: point["kernel_size"].as_u64().expect("a size"),
            cut_cost_ns: point["cut_cost_ns"].as_f64().expect("a cost"),
            kernel: kernel.clone(),
        }
    });
    points.collect()
}

/// The kernel side of the best partition for one balance.
pub fn solved_kernel(profile: &Path, lambda: f64) -> HashSet<String> {
    names(&partition(&["solve", "--lambda", &format!("{lambda:.15}")], profile)["kernel"])
}

pub(crate) fn partition(arguments: &[&str], profile: &Path) -> Value {
    let mut command = Command::new(partition_binary());
    serde_json::from_str(&run_on_host(command.args(arguments).arg("--json").arg(profile))).or_fail()
}

fn names(list: &Value) -> HashSet<String> {
    serde_json::from_value(list.clone()).or_fail()
}
