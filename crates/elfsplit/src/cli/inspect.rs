//! `elfsplit inspect`

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use elfsplit::{Extent, Inspection};
use serde::Serialize;

use super::{files, printable};

#[derive(clap::Args)]
pub struct Args {
    /// A module or an object, rewritten or not
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    format: &'static str,
    version: u32,
    #[serde(flatten)]
    inspection: &'a Inspection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let bytes = files::read_module(&args.input)?;
    let inspection = elfsplit::inspect(&bytes).with_context(|| args.input.display().to_string())?;
    let text = if args.json {
        serde_json::to_string_pretty(&Json {
            format: "elfsplit-inspection",
            version: 1,
            inspection: &inspection,
        })?
    } else {
        printable(
            &[header(&inspection), tables(&inspection), functions(&inspection)]
                .map(|lines| lines.join("\n"))
                .join("\n\n"),
        )
    };
    let mut out = BufWriter::new(std::io::stdout().lock());
    writeln!(out, "{text}")?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn header(inspection: &Inspection) -> Vec<String> {
    let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
    let mut fields = vec![
        ("module", inspection.module.clone().unwrap_or_else(|| "none: an object".into())),
        ("vermagic", or_none(inspection.vermagic.clone().unwrap_or_default())),
        ("depends", or_none(inspection.depends.join(", "))),
        ("signed", if inspection.signed { "yes" } else { "no" }.into()),
    ];
    match (&inspection.split, &inspection.instrumented) {
        (None, None) => fields.push(("form", "not rewritten".into())),
        (None, Some(instrumented)) => fields.extend([
            ("form", format!("instrumented, format version {}", instrumented.version)),
            ("probes", instrumented.probes.to_string()),
        ]),
        (Some(split), _) => fields.extend([
            ("form", format!("split, format version {}", split.version)),
            ("hardenings", or_none(split.hardenings.join(", "))),
            ("label", split.label.clone()),
            ("imports", split.imports.join(", ")),
        ]),
    }
    fields.iter().map(|(name, value)| format!("{name:<11} {value}")).collect()
}

fn tables(inspection: &Inspection) -> Vec<String> {
    let rows =
        inspection.tables.iter().map(|table| format!("{:>8}  {}", table.entries, table.name));
    [" entries  table".to_owned()].into_iter().chain(rows).collect()
}

fn functions(inspection: &Inspection) -> Vec<String> {
    let place = |extent: &Extent| {
        (format!("{}+{:#x}", extent.section, extent.offset), extent.size.to_string())
    };
    let row = |base: (String, String), hardened: (String, String), gate: &str, name: &str| {
        let copy = if inspection.split.is_some() {
            format!("{:<20} {:>6}  {gate:<4}  ", hardened.0, hardened.1)
        } else {
            String::new()
        };
        format!("{:<24} {:>6}  {copy}{name}", base.0, base.1)
    };
    let title = row(
        ("base copy".into(), "bytes".into()),
        ("hardened copy".into(), "bytes".into()),
        "gate",
        "function",
    );
    let rows = inspection.functions.iter().map(|function| {
        let hardened =
            function.hardened.as_ref().map_or(("left alone".into(), String::new()), place);
        row(place(&function.base), hardened, if function.gate { "yes" } else { "" }, &function.name)
    });
    [title].into_iter().chain(rows).collect()
}
