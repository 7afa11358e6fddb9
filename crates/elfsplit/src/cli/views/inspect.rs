//! `elfsplit inspect`, for a view

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use view::{Reach, Share, View};

use crate::cli::{count, printable};

/// Whether a file begins as JSON does, in UTF-8 or UTF-16. No module does, compressed or not.
pub fn is_view(path: &Path) -> bool {
    let mut start = Vec::new();
    // Reading from a pipe would take away its start.
    path.is_file()
        && File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).is_ok()
        && encoding_rs::UTF_8.decode(&start).0.trim_start().starts_with('{')
}

/// What the view in a file removes, or whether it lets one function run.
pub fn describe(path: &Path, function: Option<&str>, as_json: bool) -> Result<String> {
    let view = super::read(path)?;
    let Some(name) = function else {
        return if as_json { to_json(&view, json!(view.summary())) } else { Ok(tables(&view)) };
    };
    let answers = view.reach(name);
    ensure!(!answers.is_empty(), "{}: its kernel and modules have no {name}", path.display());
    if as_json {
        return to_json(&view, json!({ "function": name, "places": answers }));
    }
    let lines =
        answers.iter().map(|it| printable(&format!("{name} in {}: {}", it.text, verdict(it))));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

fn to_json(view: &View, mut fields: serde_json::Value) -> Result<String> {
    fields["format"] = "elfsplit-view-inspection".into();
    fields["version"] = 1.into();
    fields["kernel"] = json!(view.kernel);
    fields["granularity"] = json!(view.granularity);
    fields["runs"] = view.runs.into();
    Ok(serde_json::to_string_pretty(&fields)?)
}

fn verdict(reach: &Reach) -> String {
    match reach.kept_bytes {
        _ if reach.is_service => "reachable, as a service that every view unmasks on demand".into(),
        0 => "masked".into(),
        kept if kept == reach.bytes => "reachable".into(),
        kept => format!("reachable, {kept} of {} bytes", reach.bytes),
    }
}

fn tables(view: &View) -> String {
    let summary = view.summary();
    let header = format!(
        "kernel      {}\nlearned     by {}, in {}\nremoved     {:.2}% of the core kernel, {:.2}% with the modules",
        printable(&view.kernel.to_string()),
        view.granularity,
        count(view.runs as usize, "run"),
        summary.core.removed_percent(),
        summary.all().removed_percent(),
    );
    let blocks =
        [header, table("subsystem", &summary.subsystems), table("module", &summary.modules)];
    blocks.join("\n\n")
}

fn table(title: &str, shares: &BTreeMap<String, Share>) -> String {
    let rows = shares.iter().map(|(name, share)| {
        let functions = format!("{} of {}", share.kept_functions, share.functions);
        let (removed, name) = (share.removed_percent(), printable(name));
        format!(
            "\n{:>9}  {:>9}  {removed:>6.1}%  {functions:>14}  {name}",
            share.bytes, share.kept_bytes
        )
    });
    format!("    bytes       kept  removed  functions kept  {title}{}", rows.collect::<String>())
}
