//! Stock modules and their rewritten forms.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use elfsplit::{
    Annotations, InstrumentOptions, IsolateOptions, KernelTypes, PicOptions, SplitOptions,
};
use guest::{Cache, Kernel, Module, Series};
use verify::{Finding, Verdict, Violation};

use crate::image::{At, Image};

/// A driver with every common table, and a function of it that has a gate.
pub const DRIVER: &str = "e1000e";
pub const GATED: &str = "e1000_xmit_frame";

static MODULES: LazyLock<[BTreeMap<String, PathBuf>; 2]> =
    LazyLock::new(|| kernels().map(|kernel| kernel.modules_by_name().unwrap()));

static TYPES: LazyLock<[InstrumentOptions; 2]> =
    LazyLock::new(|| Series::ALL.map(types).map(InstrumentOptions::new));

fn types(series: Series) -> KernelTypes {
    KernelTypes::new(&std::fs::read(kernels()[index(series)].image()).unwrap()).unwrap()
}

fn kernels() -> [Kernel; 2] {
    let cache = Cache::open().unwrap();
    Series::ALL.map(|series| Kernel::open(&cache, &series.to_string().parse().unwrap()).unwrap())
}

fn index(series: Series) -> usize {
    Series::ALL.iter().position(|&known| known == series).unwrap()
}

/// The object that `NAME.s` of this folder gives.
pub fn assemble(name: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let object = folder.path().join("object.o");
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/damage");
    let source = format!("{sources}/{name}.s");
    let status =
        Command::new("as").args(["--64", "-I", sources, &source, "-o"]).arg(&object).status();
    assert!(status.expect("GNU as is installed").success());
    std::fs::read(object).unwrap()
}

/// The module as the kernel of this series ships it.
pub fn stock(series: Series, name: &str) -> Vec<u8> {
    Module::read(&MODULES[index(series)][name]).unwrap().bytes().to_vec()
}

pub fn seeded() -> SplitOptions {
    SplitOptions { seed: Some(1), ..Default::default() }
}

/// Re-randomized, with everything on.
pub fn moving() -> PicOptions {
    let mut options = PicOptions::default();
    options.rerandomize = Some(Default::default());
    options
}

/// Enforcing, with a few annotations that do not change when the shipped ones do.
pub fn isolating(series: Series) -> IsolateOptions {
    let mut options = IsolateOptions::new(types(series));
    options.annotations = Annotations::default();
    options.annotations.add("isolate_forms.ann", include_bytes!("isolate_forms.ann")).unwrap();
    options
}

/// A stock module and its rewritten form, which passed before any damage.
#[derive(Clone)]
pub struct Sample {
    pub series: Series,
    pub original: Image,
    pub output: Image,
}

impl Sample {
    pub fn new(series: Series, name: &str, options: &SplitOptions) -> Sample {
        Sample::split(series, stock(series, name), options)
    }

    pub fn split(series: Series, original: Vec<u8>, options: &SplitOptions) -> Sample {
        let output = elfsplit::split(&original, options).unwrap().bytes;
        Sample::passing(series, original, output)
    }

    pub fn instrumented(series: Series, original: Vec<u8>) -> Sample {
        let output = elfsplit::instrument(&original, &TYPES[index(series)]).unwrap().bytes;
        Sample::passing(series, original, output)
    }

    pub fn converted(series: Series, original: Vec<u8>, options: &PicOptions) -> Sample {
        let output = elfsplit::pic(&original, options).unwrap().bytes;
        Sample::passing(series, original, output)
    }

    pub fn isolated(series: Series, original: Vec<u8>, options: &IsolateOptions) -> Sample {
        let output = elfsplit::isolate(&original, options).unwrap().bytes;
        Sample::passing(series, original, output)
    }

    fn passing(series: Series, original: Vec<u8>, output: Vec<u8>) -> Sample {
        let sample =
            Sample { series, original: Image::parse(original), output: Image::parse(output) };
        assert_eq!(sample.verdict().findings, [], "on {series}, undamaged");
        sample
    }

    /// The module from each kernel.
    pub fn both(name: &str) -> [Sample; 2] {
        Series::ALL.map(|series| Sample::new(series, name, &seeded()))
    }

    /// Replaces bytes in both files, as if the rewriter had misread the original.
    pub fn misread(mut self, from: &[u8], to: &[u8]) -> Sample {
        for image in [&mut self.original, &mut self.output] {
            let found = image.bytes.windows(from.len()).enumerate().filter(|(_, it)| *it == from);
            for position in found.map(|(position, _)| position).collect::<Vec<_>>() {
                image.write_file(position, to);
            }
        }
        self
    }

    pub fn verdict(&self) -> Verdict {
        verify::check(&self.original.bytes, &self.output.bytes).unwrap()
    }

    /// Damages a copy of the output, and gives the finding that must follow.
    #[track_caller]
    pub fn expect(&self, violation: Violation, damage: impl FnOnce(&mut Image)) -> Finding {
        let mut damaged = self.clone();
        damage(&mut damaged.output);
        damaged.finding(violation)
    }

    #[track_caller]
    pub fn finding(&self, violation: Violation) -> Finding {
        let findings = self.verdict().findings;
        let Some(found) = findings.iter().find(|finding| finding.violation == violation) else {
            let some: Vec<_> = findings.iter().take(5).map(Finding::to_string).collect();
            panic!("on {}, expected {violation:?} and got {some:#?}", self.series);
        };
        found.clone()
    }

    pub fn assert_every_byte_of_code_matters(&self) {
        for section in self.output.sections.iter().filter(|section| section.is_code) {
            for position in section.range.clone() {
                let mut damaged = self.output.bytes.clone();
                damaged[position] ^= 1;
                let verdict = verify::check(&self.original.bytes, &damaged).unwrap();
                assert!(
                    !verdict.passed(),
                    "{}+{:#x}",
                    section.name,
                    position - section.range.start
                );
            }
        }
    }

    /// The bytes of `endbr64` and `call __fentry__` at the start of a function.
    pub fn head(&self) -> i64 {
        if self.series == Series::V6_1 { 5 } else { 9 }
    }

    /// The start of a function of the output, with its padding.
    pub fn padded(&self, name: &str) -> At {
        self.output.symbol(name).at.plus(if self.series == Series::V6_1 { 0 } else { -16 })
    }
}
