//! A partition as a graph in Graphviz's DOT language.

use std::collections::{BTreeMap, HashMap, HashSet};

use profile::KERNEL;

use crate::{Error, Partition, Problem};

/// The most functions in a drawing. More are beyond reading.
pub const MAX_DRAWN_FUNCTIONS: usize = 200;

impl Problem<'_> {
    /// Refuses a module with too many functions for [`Problem::dot`].
    pub fn check_drawable(&self) -> Result<(), Error> {
        match self.profile.functions.len() {
            ..=MAX_DRAWN_FUNCTIONS => Ok(()),
            functions => Err(Error::TooLargeToDraw { functions }),
        }
    }

    /// Draws one of this problem's partitions: a box for each side, and the cut calls in red.
    pub fn dot(&self, partition: &Partition) -> Result<String, Error> {
        self.check_drawable()?;
        let functions = &self.profile.functions;
        let moved: HashSet<_> = partition.user.iter().copied().collect();
        let mut lines = vec![
            "digraph partition {".to_owned(),
            format!("  label={}; labelloc=t; rankdir=LR;", label(&[&self.profile.module])),
            "  node [shape=box, style=filled, fillcolor=white];".to_owned(),
        ];
        for (side, colour, is_moved) in [("kernel", "#dbe9f8", false), ("user", "#e2f3dc", true)] {
            lines.push(format!("  subgraph cluster_{side} {{"));
            lines.push(format!("    label={side}; style=filled; color=\"{colour}\";"));
            if !is_moved {
                lines.push(format!(
                    "    n{} [label={}, shape=oval];",
                    functions.len(),
                    label(&[KERNEL])
                ));
            }
            for (number, function) in functions.iter().enumerate() {
                if moved.contains(function.name.as_str()) == is_moved {
                    let (size, reason) = (format!("size {}", function.size), self.reason(number));
                    let mut text = vec![function.name.as_str(), &size];
                    text.extend(reason.as_deref());
                    let pen = if reason.is_some() { 2 } else { 1 };
                    lines.push(format!("    n{number} [label={}, penwidth={pen}];", label(&text)));
                }
            }
            lines.push("  }".into());
        }

        let names = functions.iter().map(|function| function.name.as_str()).chain([KERNEL]);
        let numbers: HashMap<_, usize> = names.zip(0..).collect();
        let mut calls = BTreeMap::new();
        for call in &self.profile.calls {
            let ends = [&call.from, &call.to].map(String::as_str);
            let is_cut = moved.contains(ends[0]) != moved.contains(ends[1]);
            *calls.entry((ends.map(|end| numbers[end]), is_cut)).or_insert(0) +=
                u128::from(call.count);
        }
        for (([from, to], is_cut), count) in calls {
            let style = match (count, is_cut) {
                (0, _) => "style=dashed, color=gray".into(),
                (_, true) => format!("label={count}, color=red, fontcolor=red, penwidth=2"),
                (_, false) => format!("label={count}"),
            };
            lines.push(format!("  n{from} -> n{to} [{style}];"));
        }
        Ok(lines.join("\n") + "\n}\n")
    }
}

/// Lines as a quoted label. Graphviz gives a meaning to backslashes and to HTML entities in it.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        crate::printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
