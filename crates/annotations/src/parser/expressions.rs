//! Expressions, with the operators and the precedence of C.

use super::Parser;
use crate::Result;
use crate::lexer::Class;
use crate::syntax::{Expression, Form, TypeName};

/// From the loosest to the tightest.
const BINARY: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/"],
];
const UNARY: [&str; 5] = ["!", "~", "-", "*", "&"];

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        self.nested(|parser| {
            let (source, condition) = (parser.source(), parser.binary(0)?);
            if !parser.take("?") {
                return Ok(condition);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            let form = Form::Choice([condition, then, parser.expression()?].into());
            Ok(Expression { source, form })
        })
    }

    fn binary(&mut self, loosest: usize) -> Result<Expression> {
        let mut left = self.unary()?;
        loop {
            let source = self.source();
            let levels = BINARY.iter().enumerate().skip(loosest);
            let mut signs = levels.flat_map(|(level, all)| all.iter().map(move |it| (it, level)));
            let Some((&sign, level)) = signs.find(|(sign, _)| self.take(sign)) else {
                return Ok(left);
            };
            self.descend()?;
            let form = Form::Binary(sign, [left, self.binary(level + 1)?].into());
            left = Expression { source, form };
        }
    }

    fn unary(&mut self) -> Result<Expression> {
        let source = self.source();
        let form = if let Some(sign) = UNARY.into_iter().find(|sign| self.take(sign)) {
            Form::Unary(sign, self.nested(Self::unary)?.into())
        } else if self.is_at_cast() {
            self.next += 1;
            let ty = self.type_name()?;
            self.expect(")")?;
            Form::Cast(ty, self.nested(Self::unary)?.into())
        } else {
            return self.postfix();
        };
        Ok(Expression { source, form })
    }

    fn is_at_tag(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead).text, "struct" | "union")
    }

    /// A cast is to a pointer, which tells it from a name in parentheses.
    fn is_at_cast(&self) -> bool {
        let stars = || (2..).take_while(|&ahead| self.peek(ahead).text == "*").count();
        let is_pointer = || stars() > 0 && self.peek(2 + stars()).text == ")";
        self.peek(0).text == "("
            && (self.is_at_tag(1) || self.peek(1).class == Class::Name && is_pointer())
    }

    pub(super) fn type_name(&mut self) -> Result<TypeName> {
        let (source, is_tag) = (self.source(), self.is_at_tag(0));
        self.next += usize::from(is_tag);
        let name = self.name()?;
        let stars = (0..8).take_while(|_| self.take("*")).count() as u8;
        Ok(TypeName { source, is_tag, name, stars })
    }

    fn postfix(&mut self) -> Result<Expression> {
        let mut value = self.primary()?;
        loop {
            let source = self.source();
            let made = |form| Expression { source: source.clone(), form };
            value = if self.take(".") {
                made(Form::Member(value.into(), self.name()?))
            } else if self.take("->") {
                made(Form::Member(made(Form::Unary("*", value.into())).into(), self.name()?))
            } else if self.take("[") {
                let sum = made(Form::Binary("+", [value, self.expression()?].into()));
                self.expect("]")?;
                made(Form::Unary("*", sum.into()))
            } else {
                return Ok(value);
            };
            self.descend()?;
        }
    }

    fn primary(&mut self) -> Result<Expression> {
        let source = self.source();
        let form = match self.peek(0).class {
            Class::Number(number) => {
                self.next += 1;
                Form::Number(number)
            }
            Class::Name if self.is_at_tag(0) => Form::Type(self.type_name()?),
            Class::Name if self.peek(1).text == "(" => {
                Form::Call(self.name()?, self.list(Self::expression)?)
            }
            Class::Name => Form::Name(self.name()?),
            _ if self.peek(0).text == "(" => return self.one_value(),
            _ => return Err(self.expected("a value")),
        };
        Ok(Expression { source, form })
    }
}
