//! What `scripts/fuzz` tries: each parser, with whatever uses its result. Any input may be refused, and none may panic.

use std::fs;
use std::sync::LazyLock;

use elfsplit::graph::{GraphOptions, graph};
use elfsplit::steps::{self, Selection};
use elfsplit::{
    CarveOptions, Hints, InjectOptions, InstrumentOptions, IsolateOptions, KernelTypes,
};
use guest::Series;
use profile::{Partition, Profile, import};
use view::View;

use crate::{
    OrFail, Rewrite, all_that_can_move, empty_recording, kernel_types, mips_kernel, module_of,
    stock_module,
};

/// A parser, and good inputs to start from.
pub struct FuzzTarget {
    /// What the script calls it.
    pub name: &'static str,
    /// Returns whether it has accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const FUZZ_TARGETS: [FuzzTarget; 12] = [
    FuzzTarget { name: "split", run: split, seeds: x86_modules },
    FuzzTarget { name: "pic", run: pic, seeds: x86_modules },
    FuzzTarget { name: "mips", run: |it| split(it) | pic(it) | count(it), seeds: mips_modules },
    FuzzTarget {
        name: "typed",
        run: |it| count(it) | confine(it),
        seeds: || modules(Series::V6_12),
    },
    FuzzTarget { name: "steps", run: edit, seeds: x86_modules },
    FuzzTarget { name: "rewritten", run: check, seeds: rewritten },
    FuzzTarget { name: "profile", run: read_profile, seeds: profiles },
    FuzzTarget { name: "trace", run: read_trace, seeds: || texts(&[FTRACE, FOLDED]) },
    FuzzTarget { name: "recording", run: read_recording, seeds: recordings },
    FuzzTarget { name: "annotations", run: annotate, seeds: || texts(&ANNOTATIONS) },
    FuzzTarget { name: "hints", run: hint, seeds: || texts(&[HINTS]) },
    FuzzTarget { name: "view", run: read_view, seeds: || texts(&[STORED_VIEW]) },
];

/// Version 1 of the format of views, which every later release must read.
pub const STORED_VIEW: &str = include_str!("../objects/stored.view");
const FTRACE: &str = "cat-21 [001] d.h1. 31.2: flags_read <-vfs_read\n\
    cat-21 (21) [000] ..... 31.3: kfree+0x4/0x30 <-flags_read.cold+0x10/0x80 [mce_inject]\n";
const FOLDED: &str = "cat;vfs_read_[k];flags_read_[k];kfree_[k] 12\nsh;flags_read 1\n";
const HINTS: &str = "version 1\nstruct inode.i_private = u8[4]\nflags_write(ubuf) = char[cnt]\n";
const ANNOTATIONS: [&str; 3] = [
    include_str!("../modules/tenant/tenant.ann"),
    include_str!("../modules/careless/careless.ann"),
    include_str!("../modules/listener/listener.ann"),
];

/// Small ones that have most kinds of table between them.
const MODULES: [&str; 4] = ["mce_inject", "crc32c_intel", "eeprom_93cx6", "cpuid"];

static TYPES: LazyLock<KernelTypes> = LazyLock::new(|| kernel_types(Series::V6_12));
static ORIGINAL: LazyLock<Vec<u8>> = LazyLock::new(|| modules(Series::V6_12).swap_remove(0));
static GRAPH: LazyLock<Profile> =
    LazyLock::new(|| graph(&ORIGINAL, &GraphOptions::default()).or_fail());

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

fn modules(series: Series) -> Vec<Vec<u8>> {
    MODULES.map(|name| fs::read(stock_module(series, name)).or_fail()).into()
}

fn x86_modules() -> Vec<Vec<u8>> {
    Series::ALL.map(modules).concat()
}

fn mips_modules() -> Vec<Vec<u8>> {
    ["romfs", "eeprom_93cx6"].map(|name| fs::read(module_of(&mips_kernel(), name)).or_fail()).into()
}

fn rewritten() -> Vec<Vec<u8>> {
    let forms = [Rewrite::Relift, Rewrite::Split, Rewrite::Pic, Rewrite::MOVING];
    let mut all: Vec<_> = forms.map(|it| it.apply_to(&ORIGINAL).or_fail()).into();
    all.push(elfsplit::isolate(&ORIGINAL, &auditing()).or_fail().bytes);
    all.push(instrumented());
    all
}

fn instrumented() -> Vec<u8> {
    elfsplit::instrument(&ORIGINAL, &InstrumentOptions::new(TYPES.clone())).or_fail().bytes
}

fn profiles() -> Vec<Vec<u8>> {
    vec![serde_json::to_vec(&*GRAPH).or_fail(), br#"{"kernel": ["f"], "user": ["g"]}"#.to_vec()]
}

fn recordings() -> Vec<Vec<u8>> {
    vec![empty_recording(&instrumented())]
}

fn auditing() -> IsolateOptions {
    let mut options = IsolateOptions::new(TYPES.clone());
    options.audit = true;
    options
}

fn rewrite(rewrite: Rewrite, bytes: &[u8]) -> bool {
    rewrite.apply_to(bytes).map(|output| drop(verify::check(bytes, &output))).is_ok()
}

fn split(bytes: &[u8]) -> bool {
    drop(elfsplit::inspect(bytes));
    rewrite(Rewrite::Split, bytes)
}

fn pic(bytes: &[u8]) -> bool {
    rewrite(Rewrite::MOVING, bytes) || rewrite(Rewrite::Pic, bytes)
}

fn count(bytes: &[u8]) -> bool {
    elfsplit::instrument(bytes, &InstrumentOptions::new(TYPES.clone())).is_ok()
}

fn confine(bytes: &[u8]) -> bool {
    static OPTIONS: LazyLock<IsolateOptions> = LazyLock::new(auditing);
    drop((elfsplit::isolate(bytes, &OPTIONS), elfsplit::inject(bytes, &InjectOptions::default())));
    graph(bytes, &GraphOptions::default()).is_ok_and(|profile| {
        elfsplit::carve(bytes, &CarveOptions::new(TYPES.clone(), all_that_can_move(profile)))
            .is_ok()
    })
}

fn edit(bytes: &[u8]) -> bool {
    let all = Selection::all();
    drop((steps::globalize(bytes, &all), steps::weaken(bytes, &all), steps::localize(bytes, &all)));
    steps::clone(bytes, &all, "__hdn")
        .is_ok_and(|it| elfsplit::prologues(&it.bytes, Some(1)).is_ok())
        | rewrite(Rewrite::Relift, bytes)
}

fn check(bytes: &[u8]) -> bool {
    drop((elfsplit::inspect(bytes), Rewrite::MOVING.apply_to(bytes)));
    verify::check(&ORIGINAL, bytes).is_ok()
}

fn read_profile(bytes: &[u8]) -> bool {
    let doubled = Profile::from_bytes(bytes).and_then(|profile| profile.clone().merge(profile));
    doubled.is_ok() | Partition::from_bytes(bytes).is_ok()
}

fn read_trace(bytes: &[u8]) -> bool {
    import::ftrace(&GRAPH, bytes).is_ok() | import::folded(&GRAPH, bytes).is_ok()
}

fn read_recording(bytes: &[u8]) -> bool {
    let reach = |it: &elfsplit::record::Recording| it.reached_functions() + it.reached_edges();
    elfsplit::record::read(bytes).map(|all| all.iter().map(reach).max()).is_ok()
}

/// What parses is also compiled, for a module that the seeds' names are given to.
fn annotate(bytes: &[u8]) -> bool {
    static SHIPPED: LazyLock<elfsplit::Annotations> = LazyLock::new(elfsplit::Annotations::shipped);
    let text = String::from_utf8_lossy(bytes).replace("module careless", "module mce_inject");
    let mut options = IsolateOptions::new(TYPES.clone());
    (options.annotations, options.audit) = (SHIPPED.clone(), true);
    let parses = options.annotations.add("input.ann", text.as_bytes()).is_ok();
    drop(parses.then(|| elfsplit::isolate(&ORIGINAL, &options)));
    parses
}

fn hint(bytes: &[u8]) -> bool {
    Hints::parse(bytes).is_ok_and(|hints| {
        let mut options = InstrumentOptions::new(TYPES.clone());
        options.hints = hints;
        drop(elfsplit::instrument(&ORIGINAL, &options));
        true
    })
}

fn read_view(bytes: &[u8]) -> bool {
    View::from_bytes(bytes).is_ok_and(|view| {
        drop((view.summary().all().removed_percent(), view.reach("twin")));
        view.write(std::io::sink()).is_ok()
    })
}
