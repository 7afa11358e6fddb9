//! The steps on the kernels' own modules.

use std::collections::HashMap;
use std::fs;

use elfmodel::elf::SymbolId;
use elfmodel::elf::constants::R_X86_64_64;
use elfmodel::symtab::SymbolTable;
use elfsplit::steps::SymbolKind::{Code, Data};
use elfsplit::steps::{self, Selection};
use guest::{Guest, Series, module_files};
use product_tests::{Desk, OrFail, assert_has, stock_kernel, stock_module, succeeded};
use rayon::prelude::*;

#[test]
fn a_module_keeps_its_versions_exports_and_types() {
    let desk = Desk::empty();
    fs::copy(stock_module(Series::V6_12, "mbcache"), desk.path("in.ko")).or_fail();
    let notices = desk.shell(
        "elfsplit rename in.ko --kind code,called --suffix _x -o out.ko --report report.json 2>&1",
    );
    assert_has(&notices, "signature removed");
    assert_has(&notices, "symbols left alone");
    assert_eq!(desk.report()["left_alone"][0]["kind"], "versioned");
    assert_has(&desk.shell("nm out.ko"), " T mb_cache_create_x\n");
    let contents = |file: &str| desk.shell(&format!("objdump -s {file} | tail -n+3"));
    assert!(contents("in.ko") == contents("out.ko"));
}

/// Nothing leads to a clone, so this puts `f_copy` for `f` in the tables of operations.
fn with_pointers_to_copies(module: &[u8]) -> Vec<u8> {
    let mut table = SymbolTable::read(module).or_fail();
    let ids: HashMap<_, _> = table.symbols.iter().map(|s| s.name.to_string()).zip(0..).collect();
    for section in table.sections.iter_mut().filter(|section| section.name == ".rodata") {
        for pointer in section.relocations.iter_mut().filter(|r| r.kind == R_X86_64_64) {
            let name = &table.symbols[pointer.symbol.0 as usize].name;
            pointer.symbol =
                ids.get(&format!("{name}_copy")).map_or(pointer.symbol, |&id| SymbolId(id));
        }
    }
    table.write().or_fail()
}

#[test]
fn clones_run_and_are_traced_and_unwound() {
    for series in Series::ALL {
        let desk = Desk::empty();
        fs::copy(stock_module(series, "binfmt_misc"), desk.path("in.ko")).or_fail();
        desk.shell(
            "elfsplit clone in.ko --suffix _copy -o cloned.ko
            elfsplit globalize cloned.ko --only 'bm_*' -o global.ko
            elfsplit weaken global.ko --kind data -o weak.ko
            elfsplit rename weak.ko --map bm_register_write_copy=other,bm_register_write=first -o renamed.ko
            elfsplit rename renamed.ko --map other=first_copy -o binfmt_misc.ko",
        );
        let path = desk.path("binfmt_misc.ko");
        fs::write(&path, with_pointers_to_copies(&fs::read(&path).or_fail())).or_fail();
        let kernel = stock_kernel(series);
        let outcome = succeeded(Guest::new(&kernel).load_file(path).run_script(
            "set -e
            mkdir /formats /tracing
            mount -t binfmt_misc none /formats
            mount -t tracefs none /tracing
            cd /tracing
            echo first_copy lookup_one_len >set_ftrace_filter
            echo function >current_tracer
            echo 1 >options/func_stack_trace
            echo :text:E::txt::/bin/cat: >/formats/register
            cat /formats/text trace",
        ));
        assert_has(&outcome.stdout, "interpreter /bin/cat");
        assert_has(&outcome.stdout, "first_copy <-vfs_write");
        assert_has(&outcome.stdout, "=> lookup_one_len\n => first_copy\n => vfs_write\n");
    }
}

#[test]
#[ignore = "goes through every module of both kernels"]
fn every_module_clones_and_its_relocations_keep_their_addresses() {
    let addresses = |bytes: &[u8]| -> Vec<_> {
        let table = SymbolTable::read(bytes).or_fail();
        let relocations = table.sections.iter().flat_map(|section| &section.relocations);
        let address = |relocation: &elfmodel::elf::Relocation| {
            let symbol = &table.symbols[relocation.symbol.0 as usize];
            let import = table.section_of(symbol).is_none().then(|| symbol.name.to_string());
            (symbol.place, import, symbol.value as i64 + relocation.addend)
        };
        relocations.map(address).collect()
    };
    for series in Series::ALL {
        let files = module_files(&stock_kernel(series).uncompressed_modules().or_fail()).or_fail();
        let rebound = files.par_iter().map(|path| {
            let named = |cause| format!("{}: {cause}", path.display());
            let module = fs::read(path).or_fail();
            let cloned =
                steps::clone(&module, &Selection::all(), "__copy").map_err(named).or_fail();
            // Lifting checks every table entry of the copies against their instructions.
            elfsplit::relift(&cloned.bytes).map_err(|cause| named(cause.into())).or_fail();

            let mut counts = HashMap::new();
            for symbol in SymbolTable::read(&cloned.bytes).or_fail().symbols {
                *counts.entry(symbol.name).or_insert(0) += 1;
            }
            let unique = counts.into_iter().filter(|&(_, count)| count == 1).map(|(name, _)| name);
            let chosen = Selection::named(unique).of_kind(Code).of_kind(Data);
            let global = steps::globalize(&cloned.bytes, &chosen).map_err(named).or_fail();
            assert!(addresses(&global.bytes) == addresses(&cloned.bytes), "{}", path.display());
            global.report.changes.unwrap().relocations
        });
        assert!(rebound.sum::<usize>() > 100 * files.len());
    }
}
