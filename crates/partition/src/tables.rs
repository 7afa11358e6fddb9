//! Results as text for a terminal.

use std::collections::HashMap;

use partition::{Budget, Partition, Point, Problem, printable};

/// A row of the frontier names this many functions.
const MAX_NAMES: usize = 3;

fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| nanoseconds >= scale).unwrap_or((1.0, "ns"));
    format!("{:.2} {unit}", nanoseconds / scale)
}

fn share(size: u64, total_size: u64) -> String {
    format!("{:.1}%", 100.0 * size as f64 / total_size.max(1) as f64)
}

pub fn partition(partition: &Partition, problem: &Problem, budget: Option<Budget>) -> String {
    let total_size = problem.total_size();
    let reasons: HashMap<_, _> = problem.reasons().collect();
    let mut lines = vec![
        match budget {
            Some(budget) => format!("budget       {budget}"),
            None => format!("lambda       {}", partition.lambda),
        },
        format!(
            "kernel size  {} of {total_size} ({})",
            partition.kernel_size,
            share(partition.kernel_size, total_size)
        ),
        format!("cut cost     {}", duration(partition.cut_cost_ns)),
        format!("objective    {:.6}", partition.objective),
    ];
    for (side, names) in [("kernel", &partition.kernel), ("user", &partition.user)] {
        lines.push(format!("\n{side} ({})", names.len()));
        lines.extend(names.iter().map(|name| {
            printable(&match reasons.get(name) {
                Some(reason) => format!("  {name}  ({reason})"),
                None => format!("  {name}"),
            })
        }));
    }
    lines.join("\n")
}

pub fn frontier(points: &[Point], total_size: u64) -> String {
    let row = |[lambda, size, share, cost, adds]: [&str; 5]| {
        format!("{lambda:<12} {size:>11} {share:>7} {cost:>12}  {adds}")
    };
    let mut lines =
        vec![row(["from lambda", "kernel size", "share", "cut cost", "adds to the kernel"])];
    for point in points {
        let mut adds = printable(&point.adds[..point.adds.len().min(MAX_NAMES)].join(", "));
        if point.adds.len() > MAX_NAMES {
            adds += &format!(" and {} more", point.adds.len() - MAX_NAMES);
        }
        let (lambda, size) = (format!("{:.9}", point.lambda), point.kernel_size);
        lines.push(row([
            &lambda,
            &size.to_string(),
            &share(size, total_size),
            &duration(point.cut_cost_ns),
            &adds,
        ]));
    }
    lines.join("\n")
}
