//! Every function that a module's graph does not pin can move.

use std::error::Error;
use std::fs;
use std::path::Path;

use elfmodel::elf::Object;
use elfsplit::graph::{GraphOptions, graph};
use elfsplit::{CarveOptions, Report};
use guest::{Series, module_files};
use product_tests::{OrFail, all_that_can_move, kernel_types, stock_kernel};
use profile::Partition;
use rayon::prelude::*;

fn carve_one(path: &Path, options: &mut CarveOptions) -> Result<Report, Box<dyn Error>> {
    let (original, mut direct) = (fs::read(path)?, GraphOptions::default());
    direct.no_indirect = true;
    options.partition = all_that_can_move(graph(&original, &direct)?);
    let carved = loop {
        // Only a prototype shows this, so the graph has no pin for it.
        match elfsplit::carve(&original, options) {
            Err(elfsplit::Error::Code { place, cause }) if cause.contains("over 16 words") => {
                let Partition { kernel, user, .. } = &mut options.partition;
                let index = user.iter().position(|it| place == format!("{it}+0x0"));
                kernel.push(user.remove(index.ok_or(place)?));
            }
            other => break other?,
        }
    };

    let object = Object::read(&carved.module)?;
    // An empty replacement is never read, and may point anywhere.
    for section in object.sections.iter().filter(|it| it.name != ".altinstructions") {
        for relocation in &section.relocations {
            let code = object.code_address(relocation.symbol, relocation.addend);
            let is_gone = code.is_some_and(|(code, offset)| offset > object[code].size() as i64);
            if is_gone || relocation.symbol == elfmodel::elf::SymbolId::NONE {
                return Err(format!(
                    "{}+{:#x} leads to code that is gone",
                    section.name, relocation.offset
                )
                .into());
            }
        }
    }
    let moved = elfsplit::inspect(&carved.module)?.carved.map(|it| it.moved as usize);
    assert_eq!(moved, Some(options.partition.user.len()), "{}", path.display());
    Ok(carved.report)
}

/// Carves every `step`th module, and fails with all that went wrong.
fn carve_all(step: usize) {
    let mut problems = Vec::new();
    for series in Series::ALL {
        let files = module_files(&stock_kernel(series).uncompressed_modules().or_fail()).or_fail();
        let files: Vec<_> = files.into_iter().step_by(step).collect();
        let share = |files: &[std::path::PathBuf]| {
            let mut options = CarveOptions::new(kernel_types(series), Partition::default());
            let one = |path: &Path| {
                carve_one(path, &mut options).map_err(|it| format!("{}: {it}", path.display()))
            };
            files.iter().map(AsRef::as_ref).map(one).collect::<Vec<_>>()
        };
        let results: Vec<_> = files.par_chunks(files.len().div_ceil(4)).flat_map(share).collect();
        problems.extend(results.iter().filter_map(|result| result.clone().err()));
        let reports: Vec<_> = results.into_iter().flatten().collect();

        let carved = || reports.iter().filter_map(|report| report.carved.as_ref());
        let functions: usize = reports.iter().map(|report| report.functions).sum();
        let moved: usize = carved().map(|it| it.moved.len()).sum();
        let kinds = carved().map(|it| [it.fixed_accesses, it.object_accesses, it.open_accesses]);
        let [fixed, object, open] =
            kinds.fold([0; 3], |sum, it| [0, 1, 2].map(|kind| sum[kind] + it[kind]));
        println!("{series}: {} modules, {moved} of {functions} functions moved", reports.len());
        println!("  accesses: {fixed} fixed, {object} within an object, {open} open");
        assert!(moved * 2 > functions && fixed > object + open);
    }
    assert!(problems.is_empty(), "{problems:#?}");
}

#[test]
fn a_sample_of_modules_is_carved() {
    carve_all(41);
}

#[test]
#[ignore = "carves 8,000 modules"]
fn every_module_is_carved() {
    carve_all(1);
}
