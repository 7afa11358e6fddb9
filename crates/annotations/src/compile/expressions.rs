//! Expressions to operations. What is known before the module runs is worked out here.

use btf::{Place, Shape, Type};

use super::program::{Binding, Builder, Operand};
use crate::ops::{Code, Constant};
use crate::syntax::{Expression, Form, Kind};
use crate::types::{Ty, members};
use crate::{Result, Source};

#[derive(Clone)]
pub(super) struct Value<'t> {
    pub operand: Operand,
    pub ty: Ty<'t>,
    /// The member that it was read from, as `struct.member`.
    pub member: Option<String>,
}

impl<'t> Value<'t> {
    pub fn new(operand: impl Into<Operand>, ty: Ty<'t>) -> Self {
        Self { operand: operand.into(), ty, member: None }
    }
}

/// Something in memory. Its value's operand is its address.
pub(super) struct Stored<'t> {
    pub at: Value<'t>,
    /// The first bit and the width of a bit field.
    bits: Option<(u8, u8)>,
}

impl<'t> Builder<'_, 't> {
    pub fn constant(&mut self, expression: &'t Expression) -> Result<i64> {
        let constant = self.value(expression)?.operand.constant();
        constant.ok_or_else(|| expression.source.error("this must be a constant"))
    }

    pub fn value(&mut self, expression: &'t Expression) -> Result<Value<'t>> {
        let (at, free) = (&expression.source, self.free);
        let mut value = self.deeper(at, |builder| builder.evaluate(expression))?;
        // The parts are spent: let the whole take the first of their registers.
        let register = value.operand.0;
        if register < free {
            self.free = free;
        } else if let Some(last) = self.ops.last_mut().filter(|last| last.to == register) {
            (last.to, value.operand.0, self.free) = (free, free, free + 1);
        }
        Ok(value)
    }

    fn evaluate(&mut self, expression: &'t Expression) -> Result<Value<'t>> {
        let at = &expression.source;
        match &expression.form {
            Form::Number(number) => Ok(Value::new(*number, Ty::NUMBER)),
            Form::Name(name) => self.name(name, at),
            Form::Type(_) => Err(at.error("a type is no value")),
            Form::Call(name, arguments) => self.call(name, arguments, at),
            Form::Member(outer, name) if matches!(outer.form, Form::Name(_)) => {
                self.member_of_argument(outer, name, at)
            }
            Form::Member(..) | Form::Unary("*", _) => {
                let stored = self.stored(expression)?;
                self.load(stored, at)
            }
            Form::Cast(ty, inner) => {
                Ok(Value::new(self.value(inner)?.operand, self.compiler.types.named(ty)?))
            }
            Form::Unary("&", inner) => {
                let Stored { at: stored, .. } = self.stored(inner)?;
                Ok(Value::new(stored.operand, stored.ty.pointer()))
            }
            Form::Unary(sign, inner) => {
                let Value { operand, ty, .. } = self.value(inner)?;
                Ok(match *sign {
                    "!" => Value::new(self.fold(Code::Equal, operand, 0.into(), at)?, Ty::NUMBER),
                    "~" => Value::new(self.fold(Code::Xor, operand, (-1).into(), at)?, ty),
                    _ => Value::new(self.fold(Code::Subtract, 0.into(), operand, at)?, ty),
                })
            }
            Form::Binary(sign @ ("&&" | "||"), pair) => self.logical(*sign == "||", pair, at),
            Form::Binary(sign, pair) => {
                let start = self.ops.len();
                let (left, right) = (self.value(&pair[0])?, self.value(&pair[1])?);
                if matches!(*sign, "==" | "!=")
                    && matches!(right.operand.constant(), Some(0..=0x7fff_ffff))
                {
                    self.ignore_sign(start, left.operand);
                }
                self.binary(sign, left, right, at)
            }
            Form::Choice(parts) => self.choice(parts, at),
        }
    }

    fn name(&mut self, name: &'t str, at: &Source) -> Result<Value<'t>> {
        match self.names.iter().rev().find(|(known, _)| *known == name).map(|it| it.1.clone()) {
            Some(Binding::Value(value)) => return Ok(value),
            Some(Binding::Argument(place, ty)) => {
                let word = match place {
                    Place::Register(register) => Operand(register as u8, 0),
                    Place::Stack(word) => {
                        self.compute(Code::StackArgument, i64::from(word).into(), 0.into(), at)?
                    }
                    Place::Vector => return Err(at.error(format!("{name} is no integer"))),
                };
                let bits = ty.size().saturating_mul(8);
                return Ok(Value::new(self.narrow(word, bits, ty.is_signed(), at)?, ty));
            }
            None => {}
        }
        if self.compiler.find(Kind::Define, name).is_some() {
            return self.call(name, &[], at);
        }
        if let Some(number) = self.compiler.types.enumerator(name) {
            return Ok(Value::new(number, Ty::NUMBER));
        }
        let Some(&symbol) = self.compiler.symbols.get(name) else {
            return Err(at.error(match name {
                "return" => "there is no result before the call".into(),
                _ => format!("{name} is no parameter, define, enumerator or symbol of the module"),
            }));
        };
        let address = self.compute(Code::Add, 0.into(), 0.into(), at)?;
        self.ops.last_mut().expect("just emitted").constant = Constant::Symbol(symbol);
        Ok(Value::new(address, Ty::ADDRESS))
    }

    /// A member of a structure that is passed by value, on the stack.
    fn member_of_argument(
        &mut self,
        outer: &'t Expression,
        name: &str,
        at: &Source,
    ) -> Result<Value<'t>> {
        let is_outer = |known: &str| matches!(&outer.form, Form::Name(it) if it == known);
        let binding = self.names.iter().rev().find(|it| is_outer(it.0)).map(|it| &it.1);
        let Some(&Binding::Argument(Place::Stack(word), ty)) = binding else {
            return Err(outer.source.error("this has no address; write *p or p->member"));
        };
        let Stored { at: member, bits } = self.member(Value::new(0, ty), name, at)?;
        let (offset, size) = (member.operand.1, member.ty.size());
        if bits.is_some() || offset % 8 + i64::from(size) > 8 {
            return Err(at.error("this is a bit field, or lies in several words of the stack"));
        }
        let index = i64::from(word) + offset / 8;
        let word = self.compute(Code::StackArgument, index.into(), 0.into(), at)?;
        let word = self.compute(Code::ShiftRight, word, (offset % 8 * 8).into(), at)?;
        Ok(Value { operand: self.narrow(word, size * 8, member.ty.is_signed(), at)?, ..member })
    }

    /// Widens an `int` with zeros, which is quicker, if the operations from `start` on end in making it.
    fn ignore_sign(&mut self, start: usize, number: Operand) {
        if let Some(last) = self.ops[start..].last_mut()
            && (last.code, last.to, 0) == (Code::ExtendSign as u8, number.0, number.1)
            && matches!(last.constant, Constant::Number(32))
        {
            (last.code, last.constant) = (Code::And as u8, Constant::Number(u32::MAX.into()));
        }
    }

    fn narrow(&mut self, word: Operand, bits: u32, signed: bool, at: &Source) -> Result<Operand> {
        match bits {
            1..64 if signed => self.compute(Code::ExtendSign, word, i64::from(bits).into(), at),
            1..64 => self.compute(Code::And, word, (!(-1i64 << bits)).into(), at),
            _ => Ok(word),
        }
    }

    pub fn stored(&mut self, expression: &'t Expression) -> Result<Stored<'t>> {
        let at = &expression.source;
        match &expression.form {
            Form::Unary("*", inner) => {
                let pointer = self.value(inner)?;
                let ty = self.pointee(&pointer, at)?;
                Ok(Stored { at: Value::new(pointer.operand, ty), bits: None })
            }
            Form::Member(outer, name) => {
                let outer = self.stored(outer)?;
                self.member(outer.at, name, at)
            }
            _ => Err(at.error("this has no address; write *p or p->member")),
        }
    }

    pub fn pointee(&self, pointer: &Value<'t>, at: &Source) -> Result<Ty<'t>> {
        let ty = pointer.ty.pointee().ok_or_else(|| at.error("this is no pointer"))?;
        Ok(self.compiler.types.complete(ty))
    }

    pub fn member(&self, outer: Value<'t>, name: &str, at: &Source) -> Result<Stored<'t>> {
        let holder = outer.ty.known().map(Type::plain);
        let tag = holder.map(Type::name).filter(|tag| !tag.is_empty());
        let field = holder.into_iter().flat_map(members).find(|field| field.name == name);
        let missing = || at.error(format!("{} has no member {name}", tag.unwrap_or("this")));
        let field = field.ok_or_else(missing)?;
        let operand = outer.operand.plus(field.offset.into());
        let member = tag.map(|tag| format!("{tag}.{name}"));
        let bits = field.is_bit_field.then_some(field.bits);
        Ok(Stored { at: Value { operand, ty: field.ty.into(), member }, bits })
    }

    fn load(&mut self, Stored { at: stored, bits }: Stored<'t>, at: &Source) -> Result<Value<'t>> {
        if let Some(Shape::Array(element, _)) = stored.ty.known().map(Type::shape) {
            return Ok(Value::new(stored.operand, Ty::from(element).pointer()));
        }
        let (size, signed) = (stored.ty.size(), stored.ty.is_signed());
        let (first, width) =
            bits.map_or((0, size.saturating_mul(8)), |it| (it.0.into(), it.1.into()));
        let bytes = u32::saturating_add(first, width).div_ceil(8).next_power_of_two();
        if !matches!(size, 1 | 2 | 4 | 8) || bytes > 8 {
            return Err(at.error("this is no number or pointer; take its address with &"));
        }
        let mut operand = self.compute(Code::Load, stored.operand, i64::from(bytes).into(), at)?;
        if first > 0 {
            operand = self.compute(Code::ShiftRight, operand, i64::from(first).into(), at)?;
        }
        if signed || bits.is_some() {
            operand = self.narrow(operand, width, signed, at)?;
        }
        Ok(Value { operand, ..stored })
    }

    /// An operation on two numbers, or its result if that is known.
    pub fn fold(&mut self, code: Code, a: Operand, b: Operand, at: &Source) -> Result<Operand> {
        Ok(match (code, a.constant(), b.constant()) {
            (Code::Add, _, Some(b)) => a.plus(b),
            (Code::Add, Some(a), _) => b.plus(a),
            (Code::Subtract, _, Some(b)) => a.plus(b.wrapping_neg()),
            (Code::Multiply | Code::Divide, _, Some(1)) => a,
            (Code::Multiply, Some(a), Some(b)) => a.wrapping_mul(b).into(),
            (Code::Divide, Some(a), Some(b)) => {
                ((a as u64).checked_div(b as u64).unwrap_or(0) as i64).into()
            }
            (Code::And, Some(a), Some(b)) => (a & b).into(),
            (Code::Or, Some(a), Some(b)) => (a | b).into(),
            (Code::Xor, Some(a), Some(b)) => (a ^ b).into(),
            (Code::ShiftLeft, Some(a), Some(b)) => a.wrapping_shl(b as u32).into(),
            (Code::ShiftRight, Some(a), Some(b)) => {
                ((a as u64).wrapping_shr(b as u32) as i64).into()
            }
            (Code::Less, Some(a), Some(b)) => i64::from(a < b).into(),
            (Code::Below, Some(a), Some(b)) => i64::from((a as u64) < b as u64).into(),
            (Code::Equal, Some(a), Some(b)) => i64::from(a == b).into(),
            _ => self.compute(code, a, b, at)?,
        })
    }

    fn binary(&mut self, sign: &str, a: Value<'t>, b: Value<'t>, at: &Source) -> Result<Value<'t>> {
        let is_unsigned = a.ty.is_wide_unsigned() || b.ty.is_wide_unsigned();
        let (x, mut y) = (a.operand, b.operand);
        let (less, ty) =
            if is_unsigned { (Code::Below, Ty::WORD) } else { (Code::Less, Ty::NUMBER) };
        if let ("+" | "-", Some(pointee)) = (sign, a.ty.pointee()) {
            let step = i64::from(self.compiler.types.complete(pointee).size().max(1)).into();
            if b.ty.pointee().is_some() && sign == "-" {
                let distance = self.fold(Code::Subtract, x, y, at)?;
                return Ok(Value::new(self.fold(Code::Divide, distance, step, at)?, Ty::NUMBER));
            }
            y = self.fold(Code::Multiply, y, step, at)?;
            let code = if sign == "+" { Code::Add } else { Code::Subtract };
            return Ok(Value::new(self.fold(code, x, y, at)?, a.ty));
        }
        let (code, x, y) = match sign {
            "+" if b.ty.pointee().is_some() => return Err(at.error("write the pointer first")),
            "+" => (Code::Add, x, y),
            "-" => (Code::Subtract, x, y),
            "*" => (Code::Multiply, x, y),
            "/" => (Code::Divide, x, y),
            "&" => (Code::And, x, y),
            "|" => (Code::Or, x, y),
            "^" => (Code::Xor, x, y),
            "<<" => (Code::ShiftLeft, x, y),
            ">>" => (Code::ShiftRight, x, y),
            "<" | ">=" => (less, x, y),
            ">" | "<=" => (less, y, x),
            _ => (Code::Equal, x, y),
        };
        let mut result = self.fold(code, x, y, at)?;
        if matches!(sign, ">=" | "<=" | "!=") {
            result = self.fold(Code::Equal, result, 0.into(), at)?;
        }
        let compares = matches!(code, Code::Less | Code::Below | Code::Equal);
        Ok(Value::new(result, if compares { Ty::NUMBER } else { ty }))
    }

    /// No load can fail, so both sides may run. A side that a constant rules out is not compiled.
    fn logical(
        &mut self,
        is_or: bool,
        pair: &'t [Expression; 2],
        at: &Source,
    ) -> Result<Value<'t>> {
        let left = self.value(&pair[0])?.operand;
        if left.constant().is_some_and(|left| (left != 0) == is_or) {
            return Ok(Value::new(i64::from(is_or), Ty::NUMBER));
        }
        let left = self.fold(Code::Below, 0.into(), left, at)?;
        let right = self.value(&pair[1])?.operand;
        let right = self.fold(Code::Below, 0.into(), right, at)?;
        let code = if is_or { Code::Or } else { Code::And };
        Ok(Value::new(self.fold(code, left, right, at)?, Ty::NUMBER))
    }

    fn choice(&mut self, parts: &'t [Expression; 3], at: &Source) -> Result<Value<'t>> {
        let condition = self.value(&parts[0])?.operand;
        if let Some(constant) = condition.constant() {
            return self.value(&parts[if constant != 0 { 1 } else { 2 }]);
        }
        let is_true = self.fold(Code::Below, 0.into(), condition, at)?;
        let (then, otherwise) = (self.value(&parts[1])?, self.value(&parts[2])?.operand);
        let step = self.fold(Code::Subtract, then.operand, otherwise, at)?;
        let step = self.fold(Code::Multiply, is_true, step, at)?;
        Ok(Value::new(self.fold(Code::Add, otherwise, step, at)?, then.ty))
    }
}
