//! The two files, read and paired, and the form that the rewritten one claims.

use goblin::elf::header::EM_MIPS;
use goblin::elf::sym::STB_LOCAL;

use super::original::{Name, Program};
use super::text::{Text, pointer_at, word_from};
use super::walk::Routine;
use crate::descriptor::{HARDENED_TEXT, SECTION};
use crate::elf::{self, Elf, Place, context};
use crate::pairing::Pairing;
use crate::probe_table::{self, ProbeTable};
use crate::report::Report;
use crate::{Error, Form, Hardenings, Side, Violation};

pub const DESCRIPTOR_BYTES: usize = 32;
/// The section that marks the GOT form.
pub const GOT_MARK: &str = ".elfsplit.got";
/// The section of the routine that probes call.
pub const PROBE_TEXT: &str = ".text.elfsplit";
pub const GOT_SYMBOL: &str = "__elfsplit_got";
/// The bytes of the header that say for which kind of MIPS a file is: byte order, and `e_flags`.
const KIND: [usize; 5] = [5, 36, 37, 38, 39];

/// What every check works from.
pub struct Subject<'a> {
    pub program: Program<'a>,
    pub output: Elf<'a>,
    pub text: Text<'a>,
    pub pairing: Pairing,
    pub form: Form,
    /// The word before each hardened function, in a split file.
    pub label: u32,
    pub probe_table: Option<ProbeTable<'a>>,
}

impl<'a> Subject<'a> {
    pub fn read(
        original: &'a [u8],
        rewritten: &'a [u8],
        report: &mut Report,
    ) -> Result<Self, Error> {
        let read = |bytes, side| {
            let both = elf::read_for(bytes, EM_MIPS).and_then(|elf| Ok((Text::read(&elf)?, elf)));
            both.map_err(|cause| Error::Unreadable { side, cause })
        };
        let (original_text, original) = read(original, Side::Original)?;
        let (text, output) = read(rewritten, Side::Rewritten)?;
        if KIND.iter().any(|&at| original.bytes[at] != output.bytes[at]) {
            let cause = "it is for another kind of MIPS than the original".into();
            return Err(Error::Unreadable { side: Side::Rewritten, cause });
        }
        let pairing = Pairing::new(&original, &output);
        let (form, label) = read_form(&output, report);
        let probe_table =
            (form == Form::Relifted).then(|| ProbeTable::read(&output, report)).flatten();
        let form = if probe_table.is_some() { Form::Instrumented { probes: 0 } } else { form };
        if form != Form::Relifted
            && let Some(section) = [SECTION, GOT_MARK, probe_table::SECTION]
                .iter()
                .find_map(|name| original.find(name))
        {
            report.add_original(Place::new(section, 0), Violation::ExtraSection);
        }
        let names = function_names(&original, &output, &pairing);
        let program = Program::analyze(original, original_text, names, report)?;
        Ok(Subject { program, output, text, pairing, form, label, probe_table })
    }

    pub fn is_split(&self) -> bool {
        matches!(self.form, Form::Split(_))
    }

    /// Whether the file is in a form that needs `elfsplit.ko`.
    pub fn needs_runtime(&self) -> bool {
        self.is_split() || self.probe_table.is_some()
    }

    /// Where a place of the original is in the output, if nothing in its section has moved.
    pub fn unmoved(&self, place: Place) -> Option<Place> {
        Some(Place::new(self.pairing.sections[place.section]?, place.offset))
    }
}

/// What is damaged is reported, and read as it is.
fn read_form(elf: &Elf, report: &mut Report) -> (Form, u32) {
    let Some(section) = elf.find(SECTION).or(elf.find(GOT_MARK)) else {
        return (Form::Relifted, 0);
    };
    let (start, own) = (Place::new(section, 0), &elf.sections[section]);
    let word = |offset| word_from(elf.bytes, elf.bytes_from(start.plus(offset))).unwrap_or(0);
    let has = |text: &[u8], bytes, relocs| {
        own.data.starts_with(text)
            && word(8) == 1
            && (own.data.len(), own.relocs.len()) == (bytes, relocs)
    };
    let (form, is_sound) = if own.name == GOT_MARK {
        (Form::Got, has(b"elfspgot", 12, 0))
    } else {
        let bits = word(12);
        let [stack_check, stack_clear, fptr] = [1, 2, 4].map(|bit| bits & bit != 0);
        let bounds = [24, 28].map(|offset| pointer_at(elf, start.plus(offset))?.place());
        let has_bounds = elf.find(HARDENED_TEXT).is_some_and(|text| {
            // The routines that lead to `elfsplit.ko` follow the copies, and are no hardened code.
            let routines = elf.symbols.iter().filter(|it| {
                it.section == text && Routine::ALL.iter().any(|routine| routine.symbol() == it.name)
            });
            let end = routines.map(|it| it.value).min().unwrap_or(elf.sections[text].end());
            bounds == [0, end].map(|offset| Some(Place::new(text, offset)))
        });
        let is_sound = has(b"elfsplit", DESCRIPTOR_BYTES, 2) && bits < 8 && has_bounds;
        (Form::Split(Hardenings { stack_check, stack_clear, fptr }), is_sound)
    };
    if !is_sound {
        report.add(start, Violation::BadDescriptor);
    }
    (form, !word(if context(elf.bytes).is_little_endian() { 16 } else { 20 }))
}

/// The original's functions, and those that the output's `sub_*` symbols claim it has.
fn function_names<'a>(original: &Elf<'a>, output: &Elf<'a>, pairing: &Pairing) -> Vec<Name<'a>> {
    let mut is_new = vec![true; output.symbols.len()];
    pairing.symbols.iter().flatten().for_each(|&paired| is_new[paired] = false);
    let mut sources = vec![None; output.sections.len()];
    for (old, new) in pairing.sections.iter().enumerate() {
        new.iter().for_each(|&new| sources[new] = Some(old));
    }
    let own = (original.symbols.iter().zip(&pairing.symbols))
        .filter(|(symbol, _)| symbol.is_function())
        .filter_map(|(symbol, &copy)| {
            let (text, size) = (symbol.name, symbol.size);
            Some(Name { text, place: symbol.place()?, size, copy, is_claimed: false })
        });
    let claimed = (output.symbols.iter().enumerate())
        .filter(|&(index, it)| is_new[index] && it.is_function() && it.binding() == STB_LOCAL)
        .filter_map(|(index, symbol)| {
            let digits = symbol.name.strip_prefix("sub_")?.rsplit(['_', '.']).next()?;
            let offset = u32::from_str_radix(digits, 16).ok()?;
            let place = Place::new(sources[symbol.place()?.section]?, offset.into());
            Some(Name { text: symbol.name, place, size: 0, copy: Some(index), is_claimed: true })
        });
    own.chain(claimed).collect()
}
