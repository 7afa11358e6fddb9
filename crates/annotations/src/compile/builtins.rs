//! What looks like a call in an expression: a `define`, or one of the language's own functions.

use super::expressions::Value;
use super::program::{Binding, Builder};
use crate::ops::Code;
use crate::syntax::{Declaration, Expression, Form, Kind};
use crate::types::Ty;
use crate::{Result, Source};

impl<'t> Builder<'_, 't> {
    pub fn call(&mut self, name: &str, given: &'t [Expression], at: &Source) -> Result<Value<'t>> {
        let first_variadic = self
            .first_variadic
            .ok_or_else(|| at.error(format!("{name} needs a function with `...`")));
        let mut run = |code, first, second: i64, ty| {
            let first = self.value(first)?.operand;
            Ok(Value::new(self.compute(code, first, second.into(), at)?, ty))
        };
        match (name, given) {
            ("strlen", [text]) => run(Code::StringLength, text, 0, Ty::WORD),
            ("page_address", [page]) => run(Code::PageAddress, page, 0, Ty::ADDRESS),
            ("extent", [start]) => run(Code::Extent, start, 0, Ty::WORD),
            ("allocated", [start]) => run(Code::Extent, start, 1, Ty::WORD),
            ("formatted", [format]) => run(Code::Formatted, format, first_variadic?, Ty::WORD),
            ("scanned", [format, index]) => {
                let (format, index) = (self.value(format)?.operand, self.value(index)?.operand);
                Ok(Value::new(self.compute(Code::Scanned, format, index, at)?, Ty::WORD))
            }
            ("variadic", [index]) => {
                let word = self.value(index)?.operand.plus(first_variadic?);
                Ok(Value::new(self.compute(Code::Argument, word, 0.into(), at)?, Ty::WORD))
            }
            ("sum", [Expression { form: Form::Name(counter), .. }, first, end, term]) => {
                let total = self.compute(Code::Add, 0.into(), 0.into(), at)?;
                self.repeat(counter, first, end, |builder| {
                    let term = builder.value(term)?.operand;
                    builder.emit(Code::Add as u8, total.0, total, term, at)
                })?;
                self.free = total.0 + 1;
                Ok(Value::new(total, Ty::WORD))
            }
            ("has", [subject]) => {
                let exists = self.without_code(|builder| builder.type_of(subject)).is_ok();
                Ok(Value::new(i64::from(exists), Ty::NUMBER))
            }
            ("sizeof", [subject]) => {
                let ty = self.without_code(|builder| builder.type_of(subject))?;
                Ok(Value::new(i64::from(ty.size()), Ty::NUMBER))
            }
            ("offsetof", [ty, path]) => Ok(Value::new(self.offset(ty, path)?, Ty::NUMBER)),
            ("container_of", [inner, ty, path]) => {
                let outer = self.value(inner)?.operand.plus(-self.offset(ty, path)?);
                Ok(Value::new(outer, self.type_of(ty)?.pointer()))
            }
            _ => {
                let unknown = || at.error(format!("no define {name} with {} values", given.len()));
                let define = self.compiler.find(Kind::Define, name).ok_or_else(unknown)?;
                let value = define.value.as_ref().ok_or_else(unknown)?;
                self.expand(define, given, at, |builder| builder.value(value))
            }
        }
    }

    fn without_code<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> T {
        let (length, free) = (self.ops.len(), self.free);
        let result = compile(self);
        self.ops.truncate(length);
        self.free = free;
        result
    }

    fn type_of(&mut self, subject: &'t Expression) -> Result<Ty<'t>> {
        match &subject.form {
            Form::Type(name) => self.compiler.types.named(name),
            Form::Member(..) | Form::Unary("*", _) => Ok(self.stored(subject)?.at.ty),
            _ => Ok(self.value(subject)?.ty),
        }
    }

    fn offset(&mut self, ty: &'t Expression, path: &Expression) -> Result<i64> {
        let mut place = Value::new(0, self.without_code(|builder| builder.type_of(ty))?);
        for name in path.path().ok_or_else(|| path.source.error("expected a member"))? {
            place = self.member(place, name, &path.source)?.at;
        }
        Ok(place.operand.1)
    }

    /// Compiles the body of a define or an iterator, which sees its parameters alone.
    pub fn expand<T>(
        &mut self,
        declaration: &'t Declaration,
        given: &'t [Expression],
        at: &Source,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let count = declaration.parameters.len();
        if given.len() != count {
            return Err(at.error(format!("this takes {count} values: see {}", declaration.source)));
        }
        let mut names = Vec::new();
        for (parameter, argument) in declaration.parameters.iter().zip(given) {
            let mut value = self.value(argument)?;
            if let Some(name) = &parameter.ty {
                value.ty = self.compiler.types.named(name)?;
            }
            names.push((parameter.name.as_str(), Binding::Value(value)));
        }
        let outer = std::mem::replace(&mut self.names, names);
        let result = self.deeper(at, body);
        self.names = outer;
        result
    }
}
