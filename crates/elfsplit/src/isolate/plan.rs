//! Gives every way into and out of a module its contract.

use annotations::{Capability, Compiler, Constant, Contract, Entered, Function, Op};
use elfmodel::code::{Kind, PieceId, Program};
use elfmodel::elf::{Place, SectionId, SymbolId};
use x86rewrite::passes::isolate::{Survey, is_own_data};

use super::IsolateError;
use super::holders::{Held, Holders};
use crate::Error;

/// The most words of arguments on the stack that `elfsplit.ko` passes on.
pub(super) const MAX_STACK_WORDS: u32 = 16;

/// What a contract is about.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Entry(PieceId),
    Import(SymbolId),
    Inside(PieceId),
    Pointer,
}

pub(super) struct Crossing {
    pub subject: Subject,
    pub contract: Contract,
    pub is_annotated: bool,
}

/// What the module may do at a place in its own data, from when it is loaded.
pub(super) enum Grant {
    /// Write the whole section.
    Section(SectionId),
    /// Store functions of this type there, and nothing else.
    Slot(Held, u32),
}

#[derive(Default)]
pub(super) struct Plan {
    /// Those for types of pointer come last.
    pub crossings: Vec<Crossing>,
    pub grants: Vec<Grant>,
    /// What imports give at the same time.
    pub load: Vec<Op>,
    pub drafts: Vec<String>,
    pub conflicts: Vec<annotations::Error>,
    pub unannotated_entries: Vec<String>,
}

impl Plan {
    pub fn new(
        program: &Program,
        survey: &Survey,
        compiler: &mut Compiler,
    ) -> Result<Self, IsolateError> {
        let (object, holders) = (&program.object, Holders::new(program));
        let is_granted =
            |&id: &SectionId| is_own_data(&object[id]) || is_written_by_init(&object[id].name);
        let grants = object.section_ids().filter(is_granted).map(Grant::Section).collect();
        let mut plan = Self { grants, ..Self::default() };
        for &function in &survey.entries {
            let held = holders.functions.get(&function).map(Vec::as_slice).unwrap_or_default();
            plan.add_entry(program, function, held, compiler)?;
        }
        plan.add_insides(program, survey, compiler)?;
        for (import, symbol) in object.symbols().skip(1) {
            if symbol.place == Place::Undefined && !x86rewrite::is_thunk(&symbol.name) {
                let held = holders.imports.get(&import).map(Vec::as_slice).unwrap_or_default();
                plan.add_import(program, survey, import, held, compiler)?;
            }
        }
        for contract in compiler.pointer_contracts()? {
            plan.add(Subject::Pointer, contract, true)?;
        }
        plan.drafts.sort();
        Ok(plan)
    }

    pub fn refuse_gaps(&self) -> Result<(), IsolateError> {
        if !self.drafts.is_empty() {
            return Err(IsolateError::Missing(self.drafts.clone()));
        }
        self.conflicts.first().map_or(Ok(()), |conflict| Err(conflict.clone().into()))
    }

    fn add(
        &mut self,
        subject: Subject,
        contract: Contract,
        is_annotated: bool,
    ) -> Result<(), Error> {
        let is_direct = matches!(subject, Subject::Import(_)) && contract.post.is_empty();
        if !is_direct && contract.stack_words > Some(MAX_STACK_WORDS) {
            let name = &contract.name;
            let cause = format!("{name} takes more than {MAX_STACK_WORDS} words on the stack");
            return Err(Error::Unsupported(cause));
        }
        self.crossings.push(Crossing { subject, contract, is_annotated });
        Ok(())
    }

    fn guard(&mut self, program: &Program, held: Held, type_id: u32) {
        if is_own_data(&program.object[held.section]) && held.offset.is_multiple_of(8) {
            self.grants.push(Grant::Slot(held, type_id));
        }
    }

    fn add_entry(
        &mut self,
        program: &Program,
        piece: PieceId,
        held: &[Held],
        compiler: &mut Compiler,
    ) -> Result<(), IsolateError> {
        let object = &program.object;
        let function = Function {
            names: program[piece].names().map(|symbol| &*object[symbol].name).collect(),
            is_exported: held.iter().any(|it| object[it.section].name.starts_with("__ksymtab")),
            holders: held.iter().filter_map(|held| held.holder).collect(),
        };
        match compiler.entry(&function)? {
            Entered::Under(contract) => {
                held.iter().for_each(|&held| self.guard(program, held, contract.type_id));
                return Ok(self.add(Subject::Entry(piece), contract, true)?);
            }
            Entered::Conflict(conflict) => self.conflicts.push(conflict),
            Entered::Unannotated => {}
        }
        self.unannotated_entries.push(program.name(piece));
        let contract = Contract::empty(program.name(piece), compiler.stack_words(&function.names));
        Ok(self.add(Subject::Entry(piece), contract, false)?)
    }

    fn add_insides(
        &mut self,
        program: &Program,
        survey: &Survey,
        compiler: &mut Compiler,
    ) -> Result<(), IsolateError> {
        for name in compiler.insides() {
            let is_named = |&id: &PieceId| {
                program[id].kind == Kind::Function
                    && !survey.left_alone.contains_key(&id)
                    && program[id].names().any(|symbol| program.object[symbol].name == name)
            };
            let functions: Vec<_> = program.piece_ids().filter(is_named).collect();
            let contract = compiler.inside(name, !functions.is_empty())?;
            for function in functions {
                self.add(Subject::Inside(function), contract.clone(), true)?;
            }
        }
        Ok(())
    }

    fn add_import(
        &mut self,
        program: &Program,
        survey: &Survey,
        import: SymbolId,
        held: &[Held],
        compiler: &mut Compiler,
    ) -> Result<(), IsolateError> {
        let (name, is_called) = (&*program.object[import].name, survey.called.contains(&import));
        let mut patched = Vec::new();
        if let Some(contract) = compiler.import(name)? {
            if name.starts_with("__SCT__") && !contract.is_empty() {
                let cause = format!("the kernel redirects the calls of {name}: no clause can run");
                return Err(Error::Unsupported(cause).into());
            }
            self.add(Subject::Import(import), contract, true)?;
            for &held in held {
                let Some((type_id, contract)) =
                    held.holder.and_then(|it| compiler.held_import(name, it))
                else {
                    continue;
                };
                self.load.extend(Op::grant(Capability::Call, import.0, 0, contract));
                self.guard(program, held, type_id);
            }
        } else if let Some(variable) = compiler.variable(name)?.filter(|_| !is_called) {
            self.load.extend(variable.grants);
            patched = variable.patched;
        } else {
            self.drafts.push(compiler.draft(name, is_called));
            if is_called {
                self.add(Subject::Import(import), Contract::empty(name.into(), None), false)?;
            }
            return Ok(());
        }
        let calls = survey.patched_calls.range((import, i64::MIN)..=(import, i64::MAX));
        let unknown = calls.filter(|call| !patched.contains(&call.1));
        let draft = |call: &(_, i64)| format!("# add to variable {name}: patched({:#x})", call.1);
        self.drafts.extend(unknown.map(draft));
        Ok(())
    }
}

impl Grant {
    pub fn ops(&self, program: &mut Program) -> [Op; 2] {
        let (capability, section, offset, detail) = match *self {
            Self::Section(id) => (Capability::Write, id, 0, program.object[id].size() as i64),
            Self::Slot(held, id) => (Capability::Slot, held.section, held.offset, id.into()),
        };
        let symbol = program.object.section_symbol(section).0;
        Op::grant(capability, symbol, offset as i32, Constant::Number(detail))
    }
}

/// The kernel frees the first when the init function has run, and makes the second read-only.
fn is_written_by_init(section: &str) -> bool {
    matches!(section, ".init.data" | ".data..ro_after_init")
}
