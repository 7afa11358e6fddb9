//! Reads the descriptor of an isolated module. `elfsplit.ko` trusts every number in it.

use std::collections::HashMap;

use super::{SECTION, STATE, programs};
use crate::Violation;
use crate::elf::{Elf, Place, Target};
use crate::report::Report;

const MAGIC: &[u8] = b"ELFISOLT";
const HEADER_BYTES: i64 = 40;
const CONTRACT_BYTES: i64 = 48;
const POINTER_BYTES: i64 = 8;
const MAX_STACK_WORDS: u8 = 16;

/// What a contract is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party<'a> {
    Entry,
    Import(&'a str),
    Inside,
    Pointer,
}

/// One way into or out of the module.
pub struct Contract<'a> {
    pub place: Place,
    pub party: Party<'a>,
    pub stub: Option<Place>,
    pub is_annotated: bool,
    pub stack_words: u8,
    /// Where its programs start.
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl Contract<'_> {
    pub fn has_clauses(&self) -> bool {
        self.before.is_some() || self.after.is_some()
    }
}

/// What an isolated module says of itself.
#[derive(Default)]
pub struct Descriptor<'a> {
    pub section: usize,
    /// Whether it is well formed. Otherwise the rest may be incomplete.
    pub is_sound: bool,
    pub audit: bool,
    /// Whether its version has compiled stubs.
    pub may_compile: bool,
    pub contracts: Vec<Contract<'a>>,
    /// For each import, the index of its contract.
    pub imports: HashMap<&'a str, usize>,
    /// The field of each function that is left alone, and the place that it names.
    pub left_alone: Vec<(Place, Place)>,
}

/// An offset in the descriptor, and what is wrong there.
pub(super) type Fault = (i64, &'static str);

pub(super) fn require(holds: bool, offset: i64, what: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((offset, what)) }
}

/// The descriptor's bytes, and what has been learnt of them.
pub(super) struct Fields<'e, 'a> {
    pub elf: &'e Elf<'a>,
    pub section: usize,
    /// The offsets of the addresses that were read, in order.
    addresses: Vec<i64>,
    /// Each field that leads to a text, and the offset of that text.
    pub texts: Vec<(i64, i64)>,
}

impl<'a> Fields<'_, 'a> {
    pub fn bytes<const N: usize>(&self, offset: i64) -> Result<[u8; N], Fault> {
        let bytes = self.elf.bytes_from(Place::new(self.section, offset)).first_chunk();
        bytes.copied().ok_or((0, "it is cut off"))
    }

    pub fn word(&self, offset: i64) -> Result<i64, Fault> {
        Ok(u32::from_le_bytes(self.bytes(offset)?).into())
    }

    /// The address in a field that may hold one.
    pub fn address(&mut self, offset: i64) -> Option<Target<'a>> {
        let target = self.elf.pointer_at(Place::new(self.section, offset))?;
        self.addresses.push(offset);
        Some(target)
    }

    /// The same for a field that is otherwise 0.
    fn pointer(&mut self, offset: i64) -> Result<Option<Target<'a>>, Fault> {
        require(self.bytes(offset)? == [0; 8], offset, "an address is a number")?;
        Ok(self.address(offset))
    }

    fn state(&mut self, offset: i64) -> Result<(), Fault> {
        let state = self.elf.find(STATE).map(|it| Target::Defined(Place::new(it, 0), None));
        let is_state = state.is_some() && self.pointer(offset)? == state;
        require(is_state, offset, "this is not the address of the state")
    }

    /// The offset that a field gives as a distance from `origin`, unless that is 0.
    pub fn distance(&self, origin: i64, field: i64) -> Result<Option<i64>, Fault> {
        Ok(Some(self.word(origin + field)?).filter(|&it| it != 0).map(|it| origin + it))
    }

    fn check_texts(&self, first: i64) -> Result<(), Fault> {
        let rest = self.elf.bytes_from(Place::new(self.section, first));
        let ended = rest.iter().rposition(|&byte| byte == 0).map_or(0, |last| last as i64 + 1);
        self.texts.iter().try_for_each(|&(field, text)| {
            require((first..first + ended).contains(&text), field, "a text is out of range")
        })
    }

    fn check_relocations(&self) -> Result<(), Fault> {
        let mut offsets = self.elf.sections[self.section].relocs.iter().map(|it| it.offset);
        let stray = offsets.find(|offset| self.addresses.binary_search(offset).is_err());
        stray.map_or(Ok(()), |offset| Err((offset, "a relocation fills no address")))
    }
}

impl<'a> Descriptor<'a> {
    /// Reads the descriptor, if the file has one, and reports its first fault.
    pub fn read(elf: &Elf<'a>, report: &mut Report) -> Option<Self> {
        let section = elf.find(SECTION)?;
        let mut descriptor = Descriptor { section, ..Default::default() };
        let mut fields = Fields { elf, section, addresses: Vec::new(), texts: Vec::new() };
        match descriptor.read_parts(&mut fields) {
            Ok(()) => descriptor.is_sound = true,
            Err((at, what)) => report.add(Place::new(section, at), Violation::BadIsolation(what)),
        }
        Some(descriptor)
    }

    /// Whether a contract starts at this place.
    pub fn has_contract_at(&self, place: Place) -> bool {
        self.contracts.binary_search_by_key(&place, |contract| contract.place).is_ok()
    }

    pub fn contract_of(&self, import: &str) -> Option<&Contract<'a>> {
        self.imports.get(import).map(|&index| &self.contracts[index])
    }

    fn read_parts(&mut self, fields: &mut Fields<'_, 'a>) -> Result<(), Fault> {
        let load = self.read_header(fields)?;
        let mut next = HEADER_BYTES;
        for _ in 0..fields.word(16)? {
            self.read_contract(fields, next)?;
            next += CONTRACT_BYTES;
        }
        for _ in 0..fields.word(20)? {
            let function = fields.pointer(next)?.and_then(Target::place);
            let function = function.ok_or((next, "what is left alone is no function"))?;
            self.left_alone.push((Place::new(self.section, next), function));
            next += POINTER_BYTES;
        }
        let first_text = programs::check(fields, self, load, next)?;
        fields.check_texts(first_text)?;
        fields.check_relocations()
    }

    /// Gives the offset of the load program.
    fn read_header(&mut self, fields: &mut Fields) -> Result<Option<i64>, Fault> {
        let (elf, own) = (fields.elf, &fields.elf.sections[self.section]);
        require(elf.is_module, 0, "the file is no module")?;
        let version = fields.word(8).ok().filter(|_| own.data.starts_with(MAGIC));
        require(matches!(version, Some(1 | 2)), 0, "it has another magic or version")?;
        self.may_compile = version == Some(2);
        require(own.align >= 8, 0, "it is not aligned")?;
        require(fields.word(12)? <= 1 && fields.word(28)? == 0, 12, "it has unknown flags")?;
        self.audit = fields.word(12)? == 1;
        let state = elf.find(STATE).map(|it| &elf.sections[it]);
        let is_fresh =
            state.is_some_and(|it| it.data == [0; 8] && it.relocs.is_empty() && it.align >= 8);
        require(is_fresh, 32, "the state is not a word of zeros")?;
        fields.state(32)?;
        fields.distance(0, 24)
    }

    fn read_contract(&mut self, fields: &mut Fields<'_, 'a>, at: i64) -> Result<(), Fault> {
        let (stub, import) = (fields.pointer(at)?, fields.pointer(at + 8)?);
        fields.state(at + 16)?;
        let [subject, unannotated, is_fatal, stack_words] = fields.bytes(at + 44)?;
        let party = match (subject, import) {
            (1, None) => Party::Entry,
            (2, Some(Target::Import(name, 0))) => Party::Import(name),
            (3, None) => Party::Inside,
            (4, None) => Party::Pointer,
            _ => return Err((at, "a contract has no proper subject")),
        };
        let in_range = unannotated <= 1 && is_fatal <= 1 && stack_words <= MAX_STACK_WORDS;
        require(in_range, at + 45, "a number is out of range")?;
        fields.texts.push((at + 40, at + fields.word(at + 40)?));
        let contract = Contract {
            place: Place::new(self.section, at),
            party,
            stub: stub.and_then(Target::place),
            is_annotated: unannotated == 0,
            stack_words,
            before: fields.distance(at, 32)?,
            after: fields.distance(at, 36)?,
        };
        let is_blank = !contract.has_clauses() && fields.word(at + 24)? == 0;
        let may_be_blank = matches!(party, Party::Entry | Party::Import(_));
        let is_consistent = contract.is_annotated || is_blank && may_be_blank;
        require(is_consistent, at, "a contract lacks the annotation that it needs")?;
        let needs_stub = match party {
            Party::Entry | Party::Inside => true,
            Party::Import(_) => contract.has_clauses() || !contract.is_annotated,
            Party::Pointer => false,
        };
        let is_right = [stub.is_some(), contract.stub.is_some()] == [needs_stub; 2];
        require(is_right, at, "a contract lacks its stub, or has one too many")?;
        if let Party::Import(name) = party {
            let is_first = self.imports.insert(name, self.contracts.len()).is_none();
            require(is_first, at, "an import has two contracts")?;
        }
        self.contracts.push(contract);
        Ok(())
    }
}
