//! Declarations and types to contracts.

mod builtins;
mod capabilities;
mod expressions;
mod program;
mod statements;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use btf::Type;

use crate::ops::{Constant, Op};
use crate::pointers::{Holder, PointerType, PointerTypes, id_of};
use crate::syntax::{Declaration, Kind};
use crate::{Annotations, Result, Source, Types, drafts};
use program::{Builder, Side};

/// What happens at one kind of call.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Contract {
    /// The function, or the type of pointer.
    pub name: String,
    /// The type of pointer that the function may be stored as; 0 for none.
    pub type_id: u32,
    /// Runs before the call.
    pub pre: Vec<Op>,
    /// Runs after it.
    pub post: Vec<Op>,
    /// The words of arguments on the stack, if that is known.
    pub stack_words: Option<u32>,
    /// The registers that hold its arguments, if it is known to be a C function.
    pub argument_registers: Option<u32>,
    /// Whether its result may take two registers.
    pub returns_pair: bool,
    /// What an entry returns when it is stopped.
    pub fails: i32,
    /// Whether a stopped entry must not return at all.
    pub is_fatal: bool,
}

impl Contract {
    /// For a function without an annotation.
    pub fn empty(name: String, stack_words: Option<u32>) -> Self {
        Self { name, stack_words, ..Self::default() }
    }

    /// Whether nothing runs, before or after.
    pub fn is_empty(&self) -> bool {
        self.pre.is_empty() && self.post.is_empty()
    }
}

/// A function of the module whose address is taken.
#[derive(Debug, Default)]
pub struct Function<'a> {
    /// Its name and its aliases.
    pub names: Vec<&'a str>,
    /// Whether other modules can import it.
    pub is_exported: bool,
    /// The variables that hold its address.
    pub holders: Vec<Holder>,
}

/// What the annotations say about such a function.
#[derive(Debug)]
pub enum Entered {
    /// The kernel may call it under this contract.
    Under(Contract),
    /// Nothing: only the module may call it.
    Unannotated,
    /// Two of them apply, and differ.
    Conflict(crate::Error),
}

/// What an imported variable gives the module.
#[derive(Debug)]
#[non_exhaustive]
pub struct Variable {
    /// Runs when the module loads.
    pub grants: Vec<Op>,
    /// The offsets that code may call through, where the kernel makes such calls direct.
    pub patched: Vec<i64>,
}

/// Compiles the annotations that one module needs.
pub struct Compiler<'t> {
    annotations: &'t Annotations,
    module: &'t str,
    types: &'t Types<'t>,
    /// The number of each symbol of the module that an annotation may name.
    symbols: &'t HashMap<&'t str, u32>,
    pointers: PointerTypes<'t>,
    /// The types of pointer that the module gets to call.
    called: Vec<PointerType<'t>>,
    used: BTreeMap<(&'static str, String), Source>,
}

impl<'t> Compiler<'t> {
    /// For the module with this name, these types and these symbols.
    pub fn new(
        annotations: &'t Annotations,
        module: &'t str,
        types: &'t Types<'t>,
        symbols: &'t HashMap<&'t str, u32>,
    ) -> Self {
        let pointers = PointerTypes::new(annotations, module, types);
        let (called, used) = Default::default();
        Self { annotations, module, types, symbols, pointers, called, used }
    }

    fn find(&self, kind: Kind, name: &str) -> Option<&'t Declaration> {
        self.annotations.find(self.module, kind, name)
    }

    fn note(&mut self, what: &'static str, name: &str, declaration: &Declaration) {
        self.used.entry((what, name.into())).or_insert_with(|| declaration.source.clone());
    }

    /// Each annotation that was used so far: its kind, its name and its place.
    pub fn used(&self) -> impl Iterator<Item = (&'static str, &str, &Source)> {
        self.used.iter().map(|((what, name), source)| (*what, name.as_str(), source))
    }

    /// The contract of an imported function, if it has an annotation.
    pub fn import(&mut self, name: &str) -> Result<Option<Contract>> {
        let Some(declaration) = self.find(Kind::Function, name) else { return Ok(None) };
        self.note("function", name, declaration);
        let prototype = self.types.imported_prototype(name);
        let mut contract = self.declared(name, declaration, prototype, Side::Caller)?;
        contract.argument_registers.take_if(|_| !self.types.is_unique(name));
        Ok(Some(contract))
    }

    fn declared(
        &mut self,
        name: &str,
        declaration: &'t Declaration,
        prototype: Option<Type<'t>>,
        side: Side,
    ) -> Result<Contract> {
        let Some(like) = &declaration.like else {
            let type_id = id_of(declaration, &prototype.map(Type::signature).unwrap_or_default());
            let contract = Builder::new(self, side).contract(declaration, prototype)?;
            return Ok(Contract { name: name.into(), type_id, ..contract });
        };
        let missing =
            || declaration.source.error(format!("{like} is no annotated type of pointer"));
        let ty = self.pointers.named(like).ok_or_else(missing)?.clone();
        Ok(Contract { name: name.into(), ..self.of_pointer(&ty, side)? })
    }

    fn of_pointer(&mut self, ty: &PointerType<'t>, side: Side) -> Result<Contract> {
        self.note("pointer", &ty.name, ty.declaration);
        let contract = Builder::new(self, side).contract(ty.declaration, Some(ty.prototype))?;
        Ok(Contract { name: ty.name.clone(), type_id: ty.id, ..contract })
    }

    /// What an imported variable gives, if it has an annotation.
    pub fn variable(&mut self, name: &str) -> Result<Option<Variable>> {
        let Some(declaration) = self.find(Kind::Variable, name) else { return Ok(None) };
        self.note("variable", name, declaration);
        Builder::new(self, Side::Callee).variable(declaration).map(Some)
    }

    /// An annotation for an import that has none, to be finished by someone who knows it.
    pub fn draft(&self, name: &str, is_called: bool) -> String {
        match self.types.imported_prototype(name) {
            None if !is_called => format!("variable {name};"),
            prototype => drafts::function(name, prototype),
        }
    }

    /// The contract under which the kernel calls a function of the module.
    pub fn entry(&mut self, function: &Function) -> Result<Entered> {
        let name = function.names.first().copied().unwrap_or_default();
        let prototype = self.types.own_prototype(&function.names);
        let signature = prototype.map(Type::signature);
        let holders = function.holders.iter();
        let mut candidates: Vec<_> =
            holders.flat_map(|&it| self.pointers.at(it, signature.as_deref())).cloned().collect();
        let own = function.names.iter().find_map(|name| match function.is_exported {
            true => self.find(Kind::Function, name),
            false => self.annotations.find_in(self.module, Kind::Function, name),
        });
        if let Some(declaration) = own {
            self.note("function", name, declaration);
            let contract = self.declared(name, declaration, prototype, Side::Callee)?;
            // Of several types that fit a place, the annotation may choose one.
            let fits = |&holder: &Holder| {
                let types = self.pointers.at(holder, signature.as_deref());
                types.is_empty() || types.iter().any(|ty| ty.id == contract.type_id)
            };
            let other = candidates.iter().find(|ty| ty.id != contract.type_id);
            return Ok(match other.filter(|_| !function.holders.iter().all(fits)) {
                Some(other) => Entered::Conflict(conflict(name, "its own", declaration, other)),
                None => Entered::Under(contract),
            });
        }
        if candidates.is_empty() {
            let like = signature.iter().flat_map(|signature| self.pointers.like(signature));
            candidates = like.cloned().collect();
        }
        let Some(first) = candidates.first() else { return Ok(Entered::Unannotated) };
        if let Some(other) = candidates.iter().find(|other| other.id != first.id) {
            let whose = format!("that of {}", first.name);
            return Ok(Entered::Conflict(conflict(name, &whose, first.declaration, other)));
        }
        Ok(Entered::Under(Contract { name: name.into(), ..self.of_pointer(first, Side::Callee)? }))
    }

    /// The words of arguments that a function of the module takes on the stack, if that is known.
    pub fn stack_words(&self, names: &[&str]) -> Option<u32> {
        program::stack_words(self.types.own_prototype(names)?)
    }

    /// The type that an import has where a variable of the module holds its address: its id, and
    /// its contract as a constant.
    pub fn held_import(&mut self, name: &str, holder: Holder) -> Option<(u32, Constant)> {
        let signature = self.types.imported_prototype(name).map(Type::signature);
        let ty = (*self.pointers.at(holder, signature.as_deref()).first()?).clone();
        Some((ty.id, self.call_through(ty)))
    }

    fn call_through(&mut self, ty: PointerType<'t>) -> Constant {
        let known = self.called.iter().position(|other| other.id == ty.id);
        Constant::Contract(known.unwrap_or_else(|| {
            self.called.push(ty);
            self.called.len() - 1
        }))
    }

    /// The functions at which the files change the principal.
    pub fn insides(&self) -> BTreeSet<&'t str> {
        self.annotations.names_in(self.module, Kind::Inside).collect()
    }

    /// The contract of one of those, which is an error unless the module has that function.
    pub fn inside(&mut self, name: &str, exists: bool) -> Result<Contract> {
        let Some(declaration) = self.find(Kind::Inside, name) else {
            return Ok(Contract::default());
        };
        if !exists {
            let cause = format!("{} has no function {name}; it may be inlined", self.module);
            return Err(declaration.source.error(cause));
        }
        self.note("inside", name, declaration);
        let contract =
            self.declared(name, declaration, self.types.own_prototype(&[name]), Side::Both)?;
        if declaration.principal.is_none() || !contract.pre.iter().any(Op::is_check) {
            let cause = "a change of principal needs principal(), and a check or require in pre()";
            return Err(declaration.source.error(cause));
        }
        Ok(contract)
    }

    /// The contracts that [`Constant::Contract`] means. Call this last.
    pub fn pointer_contracts(&mut self) -> Result<Vec<Contract>> {
        let mut contracts = Vec::new();
        while let Some(ty) = self.called.get(contracts.len()).cloned() {
            contracts.push(self.of_pointer(&ty, Side::Caller)?);
        }
        Ok(contracts)
    }
}

fn conflict(name: &str, whose: &str, one: &Declaration, other: &PointerType) -> crate::Error {
    one.source.error(format!(
        "conflict: {name} has two annotations, {whose} and that of {} at {}",
        other.name, other.declaration.source
    ))
}
