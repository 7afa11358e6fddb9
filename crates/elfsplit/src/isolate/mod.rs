//! Confines a module to the capabilities that annotations give it.

mod descriptor;
mod holders;
mod plan;

use std::collections::HashMap;

use annotations::{Annotations, Compiler, Types};
use elfmodel::build_id;
use elfmodel::code::{Kind, PieceId, Program};
use elfmodel::container::strip_signature;
use elfmodel::elf::constants::STT_OBJECT;
use elfmodel::elf::{Object, Place};
use rewrite::split::{refuse_split, refuse_stripped};
use x86rewrite::passes::isolate::{self as pass, Survey};

use crate::report::{Isolated, UsedAnnotation};
use crate::{Error, KernelTypes, LeftAlone, Report, Rewritten};
pub(crate) use descriptor::MAGIC;
use plan::Plan;

/// Each try leaves one more function alone whose short branches do not reach.
const MAX_TRIES: usize = 64;

/// The choices for [`isolate`].
#[derive(Debug)]
#[non_exhaustive]
pub struct IsolateOptions {
    /// The types of the kernel that the module was built for.
    pub kernel: KernelTypes,
    /// What passes at each call.
    pub annotations: Annotations,
    /// Whether the module only logs what it would be stopped for. Nothing is refused then.
    pub audit: bool,
    /// Whether to compile no contract, which makes the module smaller and slower.
    pub interpreted: bool,
}

impl IsolateOptions {
    /// Options that enforce the shipped annotations.
    pub fn new(kernel: KernelTypes) -> Self {
        Self { kernel, annotations: Annotations::shipped(), audit: false, interpreted: false }
    }
}

/// Why a module cannot be isolated. The caller knows the file's name and adds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IsolateError {
    /// The file cannot be rewritten.
    #[error(transparent)]
    Object(#[from] Error),
    /// An annotation is wrong, or two conflict.
    #[error(transparent)]
    Annotation(#[from] annotations::Error),
    /// Imports have no annotation. This holds a draft for each.
    #[error("{} of its imports have no annotation; finish these drafts and give them with --annotations, or use --audit", .0.len())]
    Missing(Vec<String>),
    /// These functions cannot be checked.
    #[error("code that cannot be confined, which only --audit lets pass: {}", listed(.0))]
    Unconfinable(Vec<LeftAlone>),
}

fn listed(functions: &[LeftAlone]) -> String {
    let entries = functions.iter().map(|it| format!("{}: {}", it.name, it.reason));
    entries.collect::<Vec<_>>().join("; ")
}

/// Checks the stores, indirect calls and returns of an uncompressed module, and its calls to and
/// from the kernel.
pub fn isolate(bytes: &[u8], options: &IsolateOptions) -> Result<Rewritten, IsolateError> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let mut stuck = Vec::new();
    loop {
        let (program, mut report) = prepare(input, options, &stuck)?;
        let mut object = match pass::finish(program) {
            Ok(object) => object,
            Err(failure) if stuck.len() < MAX_TRIES && !stuck.contains(&failure.function) => {
                stuck.push(failure.function);
                continue;
            }
            Err(failure) => return Err(failure.error.into()),
        };
        let table = object.find_section(rewrite::ISOLATE_SECTION);
        let checksum = table.map(|id| crc32fast::hash(&object[id].data)).unwrap_or_default();
        build_id::mix(&mut object, checksum.into());
        (report.code_bytes_after, report.signature_removed) =
            (object.code_size(), unsigned.is_some());
        return Ok(Rewritten { bytes: object.write()?, report });
    }
}

fn prepare<'a>(
    input: &'a [u8],
    options: &IsolateOptions,
    stuck: &[PieceId],
) -> Result<(Program<'a>, Report), IsolateError> {
    let object = Object::read(input)?;
    refuse_unfit(&object)?;
    let module = crate::module_name(&object).unwrap_or_default();
    let own_types = options.kernel.of_module(input, &object)?;
    if !own_types.has_kernel() {
        return Err(Error::Types("annotations need the kernel's BTF".into()).into());
    }
    let mut report = Report::new(&object, false);
    report.code_bytes_before = object.code_size();
    let mut program = x86rewrite::lift(object)?;
    refuse_stripped(&program)?;
    let survey = Survey::new(&program, stuck);
    report.functions = program.pieces.iter().filter(|it| it.kind == Kind::Function).count();
    report.left_alone = left_alone(&program, &survey);
    if !options.audit && !report.left_alone.is_empty() {
        return Err(IsolateError::Unconfinable(report.left_alone));
    }

    let (types, symbols) =
        (Types::new(own_types.own.as_ref(), own_types.others()), nameable(&program.object));
    let mut compiler = Compiler::new(&options.annotations, &module, &types, &symbols);
    let plan = Plan::new(&program, &survey, &mut compiler)?;
    if !options.audit {
        plan.refuse_gaps()?;
    }
    let annotations = compiler.used().map(UsedAnnotation::new).collect();
    let counts = descriptor::add(&mut program, &survey, &plan, options)?;
    report.pointer_checks = counts.checked_calls;
    report.isolated = Some(Isolated {
        audit: options.audit,
        has_types: own_types.own.is_some(),
        checked_stores: counts.checked_stores,
        proven_stores: counts.proven_stores,
        shadowed: counts.shadowed,
        annotations,
        conflicts: plan.conflicts.iter().map(ToString::to_string).collect(),
        drafts: plan.drafts,
        unannotated_entries: plan.unannotated_entries,
    });
    Ok((program, report))
}

fn refuse_unfit(object: &Object) -> Result<(), Error> {
    object.layout().require_x86("isolate")?;
    if !object.is_module() {
        let cause = "calls between objects would count as imports; give the linked module";
        return Err(Error::Unsupported(cause.into()));
    }
    refuse_split(object)
}

/// The imports and the variables. Of namesakes, the first counts.
fn nameable<'o>(object: &'o Object) -> HashMap<&'o str, u32> {
    let mut symbols = HashMap::new();
    for (id, symbol) in object.symbols() {
        if symbol.place == Place::Undefined || symbol.kind == STT_OBJECT {
            symbols.entry(&*symbol.name).or_insert(id.0);
        }
    }
    symbols
}

fn left_alone(program: &Program, survey: &Survey) -> Vec<LeftAlone> {
    let entry = |(&function, reason)| {
        let section = program.object[program[function].section].name.to_string();
        let mut left = LeftAlone::new(program.name(function), Vec::new(), section, reason);
        left.by_design = false;
        left
    };
    survey.left_alone.iter().map(entry).collect()
}
