//! Gives each function of a module, an object or a whole kernel a hardened copy.

use elfmodel::container::strip_signature;
use elfmodel::elf::constants::STT_FUNC;
use elfmodel::elf::{Layout, Object};
use rewrite::split::{Hardenings, Outcome, Reason, Request, Stage};
use wildmatch::WildMatch;
use x86rewrite::passes::kernel::writers;

use crate::{Report, Result, Rewritten, Unwritten, machine};

/// The choices for [`split`]. The default hardens everything, with a random label.
#[derive(Clone, Debug, Default)]
pub struct SplitOptions {
    /// The protections of the hardened copy.
    pub hardenings: Hardenings,
    /// Makes the output a function of the input.
    pub seed: Option<u64>,
    /// Unless empty, split only functions with one of these names. `*` and `?` are wildcards.
    pub only: Vec<String>,
    /// Leave alone functions with one of these names. `*` and `?` are wildcards.
    pub skip: Vec<String>,
}

fn matches(pattern: &str, name: &str) -> bool {
    if pattern.contains(['*', '?']) {
        WildMatch::new(pattern).matches(name)
    } else {
        pattern == name
    }
}

impl SplitOptions {
    /// Why the function with these names is left out, if it is.
    pub(crate) fn exclusion(&self, names: &[&str]) -> Option<Reason> {
        let is_in = |patterns: &[String]| {
            patterns.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
        };
        if is_in(&self.skip) {
            Some(Reason::Skipped)
        } else {
            (!self.only.is_empty() && !is_in(&self.only)).then_some(Reason::NotChosen)
        }
    }

    /// The names in `only` and `skip` that no function of an object has.
    pub(crate) fn unmatched(&self, object: &Object) -> Vec<String> {
        let is_known = |pattern: &str| {
            object
                .symbols
                .iter()
                .any(|symbol| symbol.kind == STT_FUNC && matches(pattern, &symbol.name))
        };
        self.only.iter().chain(&self.skip).filter(|pattern| !is_known(pattern)).cloned().collect()
    }
}

/// Gives every function of an uncompressed module or object a hardened copy.
pub fn split(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    split_object(bytes, options, Stage::default())
}

/// [`split`] for an object at some stage of its build.
pub fn split_object(bytes: &[u8], options: &SplitOptions, stage: Stage) -> Result<Rewritten> {
    split_to_image(bytes, options, stage).map(Unwritten::into_memory)
}

/// The same, with less memory: the result can be written without being put together first.
pub fn split_to_image<'a>(
    bytes: &'a [u8],
    options: &SplitOptions,
    stage: Stage,
) -> Result<Unwritten<'a>> {
    let mut split =
        split_with(|bytes, request| machine::split(stage, bytes, request), bytes, options)?;
    if stage == Stage::BeforeObjtool {
        (split.report.label, split.report.too_early_for_prologues) = (None, false);
    }
    Ok(split)
}

/// Splits a whole kernel: the `vmlinux.o` of a tree that has `kernel/split.patch`.
pub fn split_kernel(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    split_with(machine::split_kernel, bytes, options).map(Unwritten::into_memory)
}

/// The same for an x86-64 kernel with `CONFIG_SPLIT_WRITER_SETS`, whose indirect calls it checks.
pub fn split_kernel_with_writer_sets(bytes: &[u8], options: &SplitOptions) -> Result<Rewritten> {
    Layout::of(bytes)?.require_x86("split --writer-sets")?;
    let (checked, outcome) = writers::insert(bytes, &|names| options.exclusion(names))?;
    let dropped_sections = Report::new(&checked, false).dropped_sections;
    let mut split = split_kernel(&checked.write()?, options)?;
    split.report = Report { dropped_sections, ..split.report.with_writer_sets(outcome) };
    Ok(split)
}

fn split_with<'a>(
    pass: impl Fn(&'a [u8], &mut Request) -> Result<(Object<'a>, Outcome)>,
    bytes: &'a [u8],
    options: &SplitOptions,
) -> Result<Unwritten<'a>> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let mut random = labels(input, options.seed);
    let mut request = Request {
        hardenings: options.hardenings,
        exclude: &|names| options.exclusion(names),
        next_label: &mut || random.u64(..),
    };
    let (object, outcome) = pass(input, &mut request)?;
    let mut report =
        Report::new(&object, unsigned.is_some()).with_split(outcome, options.hardenings);
    report.unmatched = options.unmatched(&object);
    report.too_early_for_prologues = awaits_objtool(&object);
    Unwritten::new(object, report)
}

/// With the contents mixed in, one seed gives each module a label of its own.
pub(crate) fn labels(input: &[u8], seed: Option<u64>) -> fastrand::Rng {
    let seed = seed.map(|seed| seed ^ u64::from(crc32fast::hash(input)).rotate_left(32));
    seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed)
}

/// Whether this is kernel code whose returns objtool has not listed yet.
fn awaits_objtool(object: &Object) -> bool {
    !object.is_module()
        && object.find_section(".return_sites").is_none()
        && object.symbols.iter().any(|symbol| symbol.name == "__x86_return_thunk")
}
