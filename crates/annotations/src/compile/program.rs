//! The two programs of one declaration, and the registers that they share.

use btf::{Place, Places, Shape, Type};

use super::expressions::Value;
use super::statements::Action;
use super::{Compiler, Contract, Variable};
use crate::ops::{Code, Constant, Op, REGISTERS, RESULT, ZERO};
use crate::syntax::{Declaration, Expression, Form};
use crate::types::Ty;
use crate::{Result, Source};

/// How many parts of declarations one contract may visit, and how deep they may use each other.
const MAX_STEPS: u32 = 100_000;
const MAX_DEPTH: u32 = 192;
const EIO: i32 = 5;

/// Which side of a call the module is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Caller,
    Callee,
    Both,
}

/// A register plus a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Operand(pub u8, pub i64);

impl Operand {
    pub fn constant(self) -> Option<i64> {
        (self.0 == ZERO).then_some(self.1)
    }

    pub fn plus(self, offset: i64) -> Self {
        Self(self.0, self.1.wrapping_add(offset))
    }
}

impl From<i64> for Operand {
    fn from(constant: i64) -> Self {
        Self(ZERO, constant)
    }
}

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Binding<'t> {
    Value(Value<'t>),
    /// The bits of its place above its type's size mean nothing.
    Argument(Place, Ty<'t>),
}

pub(super) struct Builder<'c, 't> {
    pub compiler: &'c mut Compiler<'t>,
    pub side: Side,
    pub is_post: bool,
    pub ops: Vec<Op>,
    pub names: Vec<(&'t str, Binding<'t>)>,
    /// The lowest register that holds nothing.
    pub free: u8,
    /// The first word of the arguments that `...` stands for.
    pub first_variadic: Option<i64>,
    steps: u32,
    depth: u32,
}

impl<'c, 't> Builder<'c, 't> {
    pub fn new(compiler: &'c mut Compiler<'t>, side: Side) -> Self {
        let (ops, names, first_variadic, is_post, steps, depth) = Default::default();
        Self { compiler, side, is_post, ops, names, free: ZERO + 1, first_variadic, steps, depth }
    }

    pub fn contract(
        mut self,
        declaration: &'t Declaration,
        prototype: Option<Type<'t>>,
    ) -> Result<Contract> {
        let result = self.bind_parameters(declaration, prototype)?;
        let fails = match &declaration.value {
            Some(value) => self.constant(value)? as i32,
            None if result.known().is_some_and(Type::is_signed) => -EIO,
            None => 0,
        };
        let principal = declaration.principal.as_ref();
        // The kernel's grants are for the new principal. A module's checks are about the old one.
        if self.side == Side::Callee {
            self.principal(principal)?;
        }
        self.statements(&declaration.pre, Action::Missing)?;
        if self.side == Side::Both {
            self.principal(principal)?;
        }
        let mut pre = std::mem::take(&mut self.ops);
        self.names.push(("return", Binding::Argument(Place::Register(RESULT.into()), result)));
        self.is_post = true;
        self.statements(&declaration.post, Action::Missing)?;
        let mut post = self.ops;
        if !post.iter().any(Op::has_effect) {
            post.clear();
            if !pre.iter().any(Op::has_effect) {
                pre.clear();
            }
        }
        Ok(Contract {
            pre,
            post,
            stack_words: prototype.and_then(stack_words),
            argument_registers: prototype.and_then(argument_registers),
            returns_pair: result.size() > 8,
            fails,
            is_fatal: declaration.is_fatal,
            ..Contract::default()
        })
    }

    pub fn variable(mut self, declaration: &'t Declaration) -> Result<Variable> {
        let patched = declaration.patched.iter().map(|offset| self.constant(offset));
        let patched = patched.collect::<Result<_>>()?;
        self.statements(&declaration.pre, Action::Missing)?;
        Ok(Variable { grants: self.ops, patched })
    }

    /// Gives the type of the result. Without a prototype, everything is a word.
    fn bind_parameters(
        &mut self,
        declaration: &'t Declaration,
        prototype: Option<Type<'t>>,
    ) -> Result<Ty<'t>> {
        let (result, mut types): (_, Vec<_>) = match prototype.map(Type::shape) {
            Some(Shape::Function(result, fields)) => {
                (result.into(), fields.map(|field| field.ty.into()).collect())
            }
            _ => (Ty::WORD, Vec::new()),
        };
        // BTF says that a function in assembly has no parameters.
        if types.is_empty() {
            types = vec![Ty::WORD; declaration.parameters.len()];
        }
        if let Some(extra) = declaration.parameters.get(types.len()) {
            let (name, count) = (&extra.name, types.len());
            return Err(declaration.source.error(format!("{name}: there are {count} parameters")));
        }
        let mut places = Places::new(result.size());
        for (index, &ty) in types.iter().enumerate() {
            let place = places.next(ty.size(), ty.known().is_some_and(Type::is_floating));
            let Some(parameter) = declaration.parameters.get(index) else { continue };
            let cast = parameter.ty.as_ref().map(|name| self.compiler.types.named(name));
            let ty = cast.transpose()?.unwrap_or(ty);
            self.names.push((&parameter.name, Binding::Argument(place, ty)));
        }
        self.first_variadic =
            prototype.is_some_and(Type::is_variadic).then_some(types.len() as i64);
        Ok(result)
    }

    fn principal(&mut self, principal: Option<&'t Expression>) -> Result<()> {
        let Some(principal) = principal else { return Ok(()) };
        let free = self.free;
        let (code, name) = match &principal.form {
            Form::Name(name) if name == "shared" && self.side == Side::Callee => return Ok(()),
            Form::Name(name) if name == "shared" => (Code::PrincipalNamed, 0.into()),
            Form::Name(name) if name == "global" => (Code::PrincipalGlobal, 0.into()),
            Form::Call(name, arguments) if name == "owner" && arguments.len() == 1 => {
                (Code::PrincipalOwning, self.value(&arguments[0])?.operand)
            }
            _ => (Code::PrincipalNamed, self.value(principal)?.operand),
        };
        self.act(code as u8, name, 0.into(), &principal.source)?;
        self.free = free;
        Ok(())
    }

    /// Runs `compile` one level deeper.
    pub fn deeper<T>(
        &mut self,
        source: &Source,
        compile: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.depth >= MAX_DEPTH {
            return Err(source.error("too much to compile; does a declaration use itself?"));
        }
        self.depth += 1;
        let result = compile(self);
        self.depth -= 1;
        result
    }

    pub fn register(&mut self, source: &Source) -> Result<u8> {
        if self.free == REGISTERS {
            return Err(source.error("too many values at once; use fewer `let`s, or shorter sums"));
        }
        self.free += 1;
        Ok(self.free - 1)
    }

    pub fn emit(&mut self, code: u8, to: u8, a: Operand, b: Operand, at: &Source) -> Result<()> {
        let (left, offset) = match i32::try_from(a.1) {
            Ok(offset) => (a.0, offset),
            Err(_) => (self.compute(Code::Add, 0.into(), a, at)?.0, 0),
        };
        let constant = Constant::Number(b.1);
        self.ops.push(Op { code, to, left, right: b.0, offset, constant, source: None });
        Ok(())
    }

    /// An operation with a result.
    pub fn compute(&mut self, code: Code, a: Operand, b: Operand, at: &Source) -> Result<Operand> {
        let to = self.register(at)?;
        self.emit(code as u8, to, a, b, at)?;
        Ok(Operand(to, 0))
    }

    /// An operation that may fail.
    pub fn act(&mut self, code: u8, a: Operand, b: Operand, at: &Source) -> Result<&mut Op> {
        self.emit(code, 0, a, b, at)?;
        let op = self.ops.last_mut().expect("just emitted");
        op.source = Some(at.clone());
        Ok(op)
    }
}

/// The places that a function's arguments take, unless that varies.
fn places_of(prototype: Type) -> Option<Places> {
    let Shape::Function(result, parameters) = prototype.shape() else { return None };
    let mut places = Places::new(result.size());
    for parameter in parameters {
        places.next(parameter.ty.size(), parameter.ty.is_floating());
    }
    (!prototype.is_variadic()).then_some(places)
}

/// How many words of arguments a function takes on the stack, unless that varies.
pub(super) fn stack_words(prototype: Type) -> Option<u32> {
    Some(places_of(prototype)?.stack_words())
}

/// Nothing is known of a function without arguments: BTF says that of those in assembly.
fn argument_registers(prototype: Type) -> Option<u32> {
    let registers = places_of(prototype)?.integer_registers();
    (registers > 0).then_some(registers)
}
