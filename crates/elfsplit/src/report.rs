//! The account of one rewrite, as `--report` writes it.

use elfmodel::elf::Object;
use mipsrewrite::passes::got;
use rewrite::split::{Hardenings, Outcome, Reason};
use serde::Serialize;
use x86rewrite::passes::kernel::writers;
use x86rewrite::passes::{pic, split};

/// What was done to one object. After [`relift`](crate::relift) the counts are zero.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The protections in the hardened copy, by their names in `--harden`.
    pub hardenings: Vec<&'static str>,
    /// The verification label, in hexadecimal.
    pub label: Option<String>,
    /// The functions outside init, exit and noinstr code. Trampolines, aliases and cold parts do not count.
    pub functions: usize,
    /// Those of them that have a hardened copy.
    pub hardened: usize,
    /// Those of them that have a gate.
    pub gates: usize,
    /// The places that check for stack exhaustion.
    pub stack_checks: usize,
    /// The places that clear a stack frame.
    pub stack_clears: usize,
    /// The indirect branches that are checked.
    pub pointer_checks: usize,
    /// The bytes of code in the input.
    pub code_bytes_before: usize,
    /// The bytes of code in the output.
    pub code_bytes_after: usize,
    /// Whether the input had a signature, which the output no longer fits.
    pub signature_removed: bool,
    /// The sections that were dropped because they describe the old addresses.
    pub dropped_sections: Vec<String>,
    /// Whether it has prologues, which objtool cannot read, though objtool has yet to see it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub too_early_for_prologues: bool,
    /// The names in `only` and `skip` that no function has, or the subjects of unused hints.
    pub unmatched: Vec<String>,
    /// Every function without a hardened copy.
    pub left_alone: Vec<LeftAlone>,
    /// What [`instrument`](crate::instrument()) did. It counts every function, and leaves alone
    /// those with a call that it cannot count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instrumented: Option<Instrumented>,
    /// What [`carve`](crate::carve()) did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carved: Option<crate::CarvedSummary>,
    /// What [`inject`](crate::inject()) did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub injected: Option<crate::Injected>,
    /// What [`pic`](crate::pic()) did. It leaves alone the functions that stay in the fixed part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pic: Option<Moved>,
    /// What [`pic`](crate::pic()) did on MIPS32, where it converts every function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub got: Option<GotForm>,
    /// What [`isolate`](crate::isolate()) did. In audit mode it leaves alone what it cannot check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolated: Option<Isolated>,
    /// What [`split_kernel_with_writer_sets`](crate::split_kernel_with_writer_sets) did besides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_sets: Option<WriterSets>,
    /// What one of the [`steps`](crate::steps) did. It leaves alone what it would break.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<crate::steps::Changes>,
}

/// What moves of a position-independent module.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// Whether it moves while it runs.
    pub rerandomize: bool,
    /// Whether it encrypts return addresses.
    pub encrypt: bool,
    /// Whether its entries get fresh stacks.
    pub stacks: bool,
    /// The functions that move.
    pub moved: usize,
    /// The bytes of code in the input outside init and exit, without padding and replacements.
    pub code_bytes: usize,
    /// Those of them that move.
    pub moved_bytes: usize,
    /// The moved functions that can be entered from outside.
    pub wrappers: usize,
    /// The addresses that moved code needs.
    pub got_entries: usize,
    /// The functions outside that it calls.
    pub plt_entries: usize,
    /// The variables that move along.
    pub variables: usize,
    /// Every moved function that should encrypt its return address and cannot.
    pub unencrypted: Vec<LeftAlone>,
}

/// A MIPS32 object in GOT form.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GotForm {
    /// The version of that form.
    pub version: u32,
    /// The addresses in its tables.
    pub entries: usize,
}

/// What a module got for counting.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Instrumented {
    /// The places that count a call or measure a result.
    pub probes: usize,
    /// Whether the module has BTF.
    pub has_types: bool,
    /// The functions and imports without a known type, whose arguments add no bytes.
    pub untyped: Vec<String>,
}

/// What a module got to confine it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Isolated {
    /// Whether it only logs.
    pub audit: bool,
    /// Whether the module has BTF.
    pub has_types: bool,
    /// The stores that are checked.
    pub checked_stores: usize,
    /// The stores that provably go to their function's frame or the module's variables.
    pub proven_stores: usize,
    /// The functions that use the shadow stack.
    pub shadowed: usize,
    /// The annotations that it needed.
    pub annotations: Vec<UsedAnnotation>,
    /// In audit mode: a draft for each import without an annotation.
    pub drafts: Vec<String>,
    /// In audit mode: the functions to which two different annotations apply.
    pub conflicts: Vec<String>,
    /// The functions whose address is taken and that only the module may call.
    pub unannotated_entries: Vec<String>,
}

/// What became of a kernel's indirect calls and jumps. Each counts once, for both copies.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WriterSets {
    /// All of them, apart from jumps through tables and paravirtual calls.
    pub calls: usize,
    /// Those whose target is, on every path, a constant or a word that is checked.
    pub checked: usize,
    /// Those whose target is always a constant, or from read-only data.
    pub constant: usize,
    /// The loads that got a check.
    pub checked_loads: usize,
    /// The stores of a function's address that the kernel notes as its own.
    pub noted_stores: usize,
    /// All other calls.
    pub untraced: Vec<UntracedCall>,
}

/// An indirect call whose target may come from a word that is not checked.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UntracedCall {
    /// Its function and offset in the input.
    pub place: String,
    /// A word for the reason, for programs. `docs/writer-sets.md` lists them.
    pub kind: &'static str,
    /// The reason, for people.
    pub reason: String,
}

/// An annotation that a module needed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct UsedAnnotation {
    /// `function`, `pointer`, `variable`, `inside` or `iterator`.
    pub kind: &'static str,
    /// What it is about.
    pub name: String,
    /// Its file, line and column.
    pub place: String,
}

impl UsedAnnotation {
    pub(crate) fn new((kind, name, place): (&'static str, &str, &annotations::Source)) -> Self {
        Self { kind, name: name.into(), place: place.to_string() }
    }
}

/// A function without a hardened copy.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeftAlone {
    /// Its name; for code without one, its section and offset.
    pub name: String,
    /// Its other names, and those of its cold parts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Its section.
    pub section: String,
    /// A word for the reason, for programs. `docs/split.md` lists them.
    pub kind: &'static str,
    /// The reason, for people.
    pub reason: String,
    /// Whether code of its kind is never hardened, and so not among [`Report::functions`].
    pub by_design: bool,
}

impl LeftAlone {
    pub(crate) fn new(
        name: String,
        aliases: Vec<String>,
        section: String,
        reason: &Reason,
    ) -> Self {
        let (kind, by_design) = (reason.key(), reason.is_by_design());
        Self { name, aliases, section, kind, reason: reason.to_string(), by_design }
    }
}

impl Report {
    pub(crate) fn new(object: &Object, signature_removed: bool) -> Self {
        let dropped_sections = object.dropped.iter().map(|&name| name.to_owned()).collect();
        Self { signature_removed, dropped_sections, ..Self::default() }
    }

    /// Whether this is an isolated module that would be accepted outside audit mode too.
    pub fn can_enforce(&self) -> bool {
        let is_whole = |it: &Isolated| it.drafts.is_empty() && it.conflicts.is_empty();
        self.left_alone.is_empty() && self.isolated.as_ref().is_some_and(is_whole)
    }

    pub(crate) fn with_pic(self, outcome: pic::Outcome, how: Option<pic::Rerandomization>) -> Self {
        let pic::Outcome {
            moved,
            code_bytes,
            moved_bytes,
            wrappers,
            got_entries,
            plt_entries,
            variables,
            ..
        } = outcome;
        let (rerandomize, unencrypted) = (how.is_some(), listed(outcome.unencrypted));
        let (encrypt, stacks) = how.map_or((false, false), |how| (how.encrypt, how.stacks));
        let left_alone = listed(outcome.left_alone);
        Self {
            functions: moved + left_alone.iter().filter(|function| !function.by_design).count(),
            left_alone,
            pic: Some(Moved {
                rerandomize,
                encrypt,
                stacks,
                moved,
                code_bytes,
                moved_bytes,
                wrappers,
                got_entries,
                plt_entries,
                variables,
                unencrypted,
            }),
            ..self
        }
    }

    pub(crate) fn with_writer_sets(self, outcome: writers::Outcome) -> Self {
        let entry = |writers::Untraced { place, gap }| UntracedCall {
            place,
            kind: gap.key(),
            reason: gap.to_string(),
        };
        Self {
            code_bytes_before: outcome.code_before,
            writer_sets: Some(WriterSets {
                calls: outcome.checked + outcome.constant + outcome.untraced.len(),
                checked: outcome.checked,
                constant: outcome.constant,
                checked_loads: outcome.loads,
                noted_stores: outcome.stores,
                untraced: outcome.untraced.into_iter().map(entry).collect(),
            }),
            ..self
        }
    }

    pub(crate) fn with_got(self, outcome: got::Outcome) -> Self {
        Self {
            functions: outcome.functions,
            code_bytes_before: outcome.code_before,
            code_bytes_after: outcome.code_after,
            got: Some(GotForm { version: got::VERSION, entries: outcome.entries }),
            ..self
        }
    }

    pub(crate) fn with_split(self, outcome: Outcome, hardenings: Hardenings) -> Self {
        let left_alone = listed(outcome.left_alone);
        Self {
            hardenings: hardening_names(hardenings),
            label: Some(label_text(outcome.label)),
            functions: outcome.counts.hardened
                + left_alone.iter().filter(|function| !function.by_design).count(),
            hardened: outcome.counts.hardened,
            gates: outcome.counts.gates,
            stack_checks: outcome.counts.stack_checks,
            stack_clears: outcome.counts.stack_clears,
            pointer_checks: outcome.counts.pointer_checks,
            code_bytes_before: outcome.code_before,
            code_bytes_after: outcome.code_after,
            left_alone,
            ..self
        }
    }
}

fn listed(functions: Vec<split::LeftAlone>) -> Vec<LeftAlone> {
    let entry = |left: split::LeftAlone| {
        LeftAlone::new(left.name, left.aliases, left.section, &left.reason)
    };
    functions.into_iter().map(entry).collect()
}

pub(crate) fn hardening_names(hardenings: Hardenings) -> Vec<&'static str> {
    let all = [
        ("stack-check", hardenings.stack_check),
        ("stack-clear", hardenings.stack_clear),
        ("fptr", hardenings.fptr),
    ];
    all.into_iter().filter_map(|(name, is_on)| is_on.then_some(name)).collect()
}

/// Text, since many JSON readers round integers above 2^53.
pub(crate) fn label_text(label: u64) -> String {
    format!("{label:#018x}")
}
