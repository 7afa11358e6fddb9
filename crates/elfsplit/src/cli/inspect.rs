//! `elfsplit inspect`

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use elfsplit::{Extent, Inspection, PicForm};
use serde::Serialize;

use super::{files, printable, views};

#[derive(clap::Args)]
pub struct Args {
    /// A module or an object, rewritten or not, or a view
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Only say whether the view lets this function run
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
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
    let text = if args.function.is_some() || views::inspect::is_view(&args.input) {
        views::inspect::describe(&args.input, args.function.as_deref(), args.json)?
    } else {
        describe_module(&args)?
    };
    let mut out = BufWriter::new(std::io::stdout().lock());
    writeln!(out, "{text}")?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn describe_module(args: &Args) -> Result<String> {
    let bytes = files::read_module(&args.input)?;
    let inspection = elfsplit::inspect(&bytes).with_context(|| args.input.display().to_string())?;
    if args.json {
        let json = Json { format: "elfsplit-inspection", version: 1, inspection: &inspection };
        return Ok(serde_json::to_string_pretty(&json)?);
    }
    let mut blocks = vec![header(&inspection), tables(&inspection), functions(&inspection)];
    blocks.extend(inspection.pic.iter().flat_map(linkage));
    let text =
        |lines: &Vec<String>| lines.iter().map(|it| printable(it)).collect::<Vec<_>>().join("\n");
    let blocks: Vec<_> = blocks.iter().map(text).collect();
    Ok(blocks.join("\n\n"))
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
        (None, None) if inspection.pic.is_some() || inspection.got.is_some() => {}
        (None, None) if inspection.isolated.is_some() || inspection.carved.is_some() => {}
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
    if let Some(isolated) = &inspection.isolated {
        fields.extend([
            ("form", format!("isolated, format version {}", isolated.version)),
            ("mode", if isolated.audit { "audit" } else { "enforcing" }.into()),
            ("contracts", isolated.contracts.to_string()),
            ("left alone", isolated.left_alone.to_string()),
        ]);
    }
    if let Some(carved) = &inspection.carved {
        fields.extend([
            ("form", format!("carved, format version {}", carved.version)),
            ("moved", carved.moved.to_string()),
            ("sites", carved.sites.to_string()),
        ]);
    }
    if let Some(got) = &inspection.got {
        fields.push(("form", format!("GOT form, format version {}", got.version)));
        fields.push(("GOT entries", got.entries.to_string()));
    }
    if let Some(pic) = &inspection.pic {
        let features = [
            Some(if pic.rerandomize { "re-randomized" } else { "placed once" }),
            pic.encrypt.then_some("encrypted return addresses"),
            pic.stacks.then_some("fresh stacks"),
        ];
        fields.extend([
            ("form", format!("position-independent, format version {}", pic.version)),
            ("mode", features.into_iter().flatten().collect::<Vec<_>>().join(", ")),
            ("thunks", or_none(pic.thunks.join(", "))),
        ]);
    }
    fields.iter().map(|(name, value)| format!("{name:<11} {value}")).collect()
}

/// The GOT, the PLT and the variables that move.
fn linkage(pic: &PicForm) -> [Vec<String>; 3] {
    let got = pic.got.iter().map(|entry| format!("{:>#8x}  {}", entry.offset, entry.holds));
    let plt = pic.plt.iter().enumerate().map(|(index, target)| format!("{index:>8}  {target}"));
    let variables = pic.variables.iter().map(|it| format!("{:>8}  {}", it.size, it.name));
    [
        ["     GOT  holds".to_owned()].into_iter().chain(got).collect(),
        ["     PLT  leads to".to_owned()].into_iter().chain(plt).collect(),
        ["   bytes  moved variable".to_owned()].into_iter().chain(variables).collect(),
    ]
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
    let row = |base: (String, String),
               hardened: (String, String),
               gate: &str,
               wrapper: &str,
               name: &str| {
        let copy = if inspection.split.is_some() {
            format!("{:<20} {:>6}  {gate:<4}  ", hardened.0, hardened.1)
        } else {
            String::new()
        };
        let wrapper =
            if inspection.pic.is_some() { format!("{wrapper:<22}  ") } else { String::new() };
        format!("{:<24} {:>6}  {copy}{wrapper}{name}", base.0, base.1)
    };
    let title = row(
        ("base copy".into(), "bytes".into()),
        ("hardened copy".into(), "bytes".into()),
        "gate",
        "wrapper",
        "function",
    );
    let rows = inspection.functions.iter().map(|function| {
        let hardened =
            function.hardened.as_ref().map_or(("left alone".into(), String::new()), place);
        let wrapper = match &function.wrapper {
            Some(wrapper) => place(wrapper).0,
            None => if function.moves { "none" } else { "does not move" }.into(),
        };
        let gate = if function.gate { "yes" } else { "" };
        row(place(&function.base), hardened, gate, &wrapper, &function.name)
    });
    [title].into_iter().chain(rows).collect()
}
