//! What rewritten modules cost at run time, in instructions of an emulated guest.
//!
//! Prints the table in docs/performance.md, which explains the method, and fails if a figure is
//! over its limit. Further words on the command line choose setups by the start or end of their name,
//! and `x86-64` or `mips` only that table.

use std::process::{Command, ExitCode};
use std::time::Duration;

use guest::{Guest, Kernel, Series, module_files};
use product_tests::{
    OrFail, Rewrite, c_program_for, metered, mips_kernel, rewritten_modules, run_on_host,
    scratch_folder, stock_kernel, succeeded,
};
use rayon::prelude::*;

/// The hash seed decides the layout of folders, and with it several percent of the work.
const MKE2FS_OPTIONS: &str = "-q -t ext4 -b 4096 -U 01234567-89ab-cdef-0123-456789abcdef \
    -E hash_seed=01234567-89ab-cdef-0123-456789abcdef,lazy_itable_init=0,lazy_journal_init=0";

/// Kernels that share a table.
struct Table {
    name: &'static str,
    /// Each with the heading of its columns.
    kernels: fn() -> Vec<(String, Kernel)>,
    /// The network card, and its driver.
    card: &'static str,
    setups: &'static [Setup],
}

const TABLES: [Table; 2] = [
    Table {
        name: "x86-64",
        kernels: || Series::ALL.map(|series| (series.to_string(), stock_kernel(series))).into(),
        card: "e1000e",
        setups: &SETUPS,
    },
    Table {
        name: "mips",
        kernels: || vec![("MIPS".into(), mips_kernel())],
        card: "e1000",
        setups: &MIPS_SETUPS,
    },
];

#[derive(Clone, Copy)]
struct Setup {
    name: &'static str,
    rewrite: Rewrite,
    /// Runs in the guest before the workloads.
    binding: &'static str,
    /// The most that it may cost over the stock before it, in percent, if there is a target.
    limit: Option<f64>,
    /// Whether only the file system and the card's driver are rewritten, and not what they need.
    is_alone: bool,
    kernel_args: &'static str,
}

const STOCK: Setup = Setup {
    name: "stock",
    rewrite: Rewrite::Stock,
    binding: "",
    limit: None,
    is_alone: false,
    kernel_args: "",
};
const SPLIT: Setup = Setup { rewrite: Rewrite::Split, ..STOCK };
const UNBOUND: Setup = Setup { name: "split, nothing bound", limit: Some(0.5), ..SPLIT };
const HARDENED: Setup =
    Setup { name: "split, hardened", binding: "echo 1 >/sys/kernel/split/hdn_all", ..SPLIT };
const PLACED: Setup = Setup { rewrite: Rewrite::Pic, limit: Some(1.0), ..STOCK };
const MOVING: Setup = Setup {
    rewrite: Rewrite::MOVING,
    binding: "echo 20 >/sys/kernel/split/rerandomize_ms",
    limit: Some(5.0),
    ..STOCK
};

/// The emulated CPU has no IBRS, so only this stands for one that needs no retpolines.
const PLAIN: &str = "spectre_v2=off";

const SETUPS: [Setup; 11] = [
    STOCK,
    UNBOUND,
    Setup {
        name: "split, another process bound",
        binding: "sleep 100000 & echo $! >/sys/kernel/split/harden",
        limit: Some(2.0),
        ..SPLIT
    },
    Setup { limit: Some(8.0), ..HARDENED },
    Setup { name: "pic, placed once", ..PLACED },
    Setup { name: "pic, moving", ..MOVING },
    Setup { name: "pic, moving, the driver alone", is_alone: true, ..MOVING },
    Setup { name: "stock, no retpolines", kernel_args: PLAIN, ..STOCK },
    Setup { name: "pic, placed once, no retpolines", kernel_args: PLAIN, ..PLACED },
    Setup { name: "pic, moving, no retpolines", kernel_args: PLAIN, ..MOVING },
    Setup {
        name: "pic, moving, the driver alone, no retpolines",
        is_alone: true,
        kernel_args: PLAIN,
        ..MOVING
    },
];

const MIPS_SETUPS: [Setup; 4] =
    [STOCK, UNBOUND, HARDENED, Setup { name: "pic, placed once", limit: None, ..PLACED }];

struct Figure {
    instructions: f64,
    /// The part of them that ran in modules, in percent.
    module_share: f64,
}

impl Figure {
    fn parse(line: &str) -> Figure {
        let numbers: Vec<f64> = line.split(' ').map(|word| word.parse().or_fail()).collect();
        let [instructions, samples, in_modules, idle] = numbers[..] else {
            panic!("the workload printed {line:?}");
        };
        assert!(samples > 1000.0, "too few samples: {line}");
        assert!(
            idle == 0.0,
            "the guest was idle, so its clock counted more than instructions: {line}"
        );
        Figure { instructions, module_share: 100.0 * in_modules / samples }
    }
}

/// Boots once, and returns a figure for each workload.
fn measure(kernel: &Kernel, card: &str, setup: &Setup) -> Vec<Figure> {
    let modules = ["brd", "ext4", card];
    let overlay = rewritten_modules(kernel, &modules, setup.rewrite);
    for module in module_files(overlay.path()).or_fail() {
        let is_driver = ["ext4", card].iter().any(|name| module.ends_with(format!("{name}.ko")));
        if setup.is_alone && !is_driver {
            std::fs::remove_file(module).or_fail();
        }
    }
    let folder = scratch_folder();
    let guest = (modules.into_iter().fold(Guest::new(kernel), Guest::load))
        .overlay(overlay.path())
        .parameter("brd", "rd_nr=1")
        .parameter("brd", "rd_size=131072")
        .count_instructions()
        .kernel_args(setup.kernel_args)
        .nic_pair(card)
        .program(c_program_for(kernel.architecture(), "workload", folder.path()))
        .timeout(Duration::from_secs(1200));
    let (guest, fill_disk) = if kernel.architecture().is_mips() {
        // The host's mke2fs cannot run there, and memory is short.
        let image = folder.path().join("ext4.img");
        run_on_host(Command::new("mke2fs").args(MKE2FS_OPTIONS.split(' ')).arg(&image).arg("32M"));
        (guest.copy(image, "/ext4.img"), "cat /ext4.img >$1".to_owned())
    } else {
        let guest = metered(guest).memory_mib(1024).program("mke2fs");
        (guest, format!("/usr/local/bin/mke2fs {MKE2FS_OPTIONS} $1"))
    };
    let workloads = concat!(
        include_str!("../scripts/two_ends.sh"),
        include_str!("../scripts/run_time_cost.sh")
    );
    let script = format!("set -e\nfill_disk() {{ {fill_disk}; }}\n{}\n{workloads}", setup.binding);
    succeeded(guest.run_script(&script)).stdout.lines().map(Figure::parse).collect()
}

/// Measures the setups that the words choose, and returns whether all are within their limits.
fn print_table(table: &Table, words: &[String]) -> bool {
    let is_chosen = |setup: &Setup| {
        setup.rewrite == Rewrite::Stock
            || words.is_empty()
            || words.iter().any(|word| setup.name.ends_with(word) || setup.name.starts_with(word))
    };
    let (kernels, card) = ((table.kernels)(), table.card);
    // In the order in which the script runs them.
    let workloads = ["ext4".to_owned(), format!("{card}, frames"), format!("{card}, UDP")];
    let columns: Vec<_> = (workloads.iter())
        .flat_map(|name| kernels.iter().map(move |(heading, _)| format!("{name}, {heading}")))
        .collect();
    println!(
        "| modules | limit | {} |\n|---|--:|{}",
        columns.join(" | "),
        "--:|".repeat(columns.len())
    );

    let setups: Vec<_> = table.setups.iter().copied().filter(is_chosen).collect();
    let measure_on_each = |setup: Setup| {
        let figures = kernels.par_iter().map(|(_, kernel)| measure(kernel, card, &setup));
        (setup, figures.collect::<Vec<_>>())
    };
    let (mut stock, mut all_within_limits) = (Vec::new(), true);
    for (setup, figures) in setups.into_par_iter().map(measure_on_each).collect::<Vec<_>>() {
        let row = (0..workloads.len()).flat_map(|index| figures.iter().map(move |all| &all[index]));
        let is_stock = setup.rewrite == Rewrite::Stock;
        if is_stock {
            stock = row.clone().map(|figure| figure.instructions).collect();
        }
        let cells = row.zip(&stock).map(|(Figure { instructions, module_share }, stock)| {
            if is_stock {
                return format!("{:.2} M, {module_share:.0}% in modules", instructions / 1e6);
            }
            let cost = 100.0 * (instructions / stock - 1.0);
            let is_missed = setup.limit.is_some_and(|limit| cost > limit);
            all_within_limits &= !is_missed;
            format!("{cost:+.2}%{}", if is_missed { ", missed" } else { "" })
        });
        let limit = setup.limit.map(|limit| format!("+{limit}%")).unwrap_or_default();
        println!("| {} | {limit} | {} |", setup.name, cells.collect::<Vec<_>>().join(" | "));
    }
    println!();
    all_within_limits
}

fn main() -> ExitCode {
    let words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let (names, words): (Vec<_>, Vec<_>) =
        words.partition(|word| TABLES.iter().any(|table| table.name == word));
    let mut all_within_limits = true;
    for table in &TABLES {
        if names.is_empty() || names.iter().any(|name| name == table.name) {
            all_within_limits &= print_table(table, &words);
        }
    }
    if all_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
