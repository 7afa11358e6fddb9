//! Statements to operations.

use super::expressions::Value;
use super::program::{Binding, Builder, Operand, Side};
use crate::ops::{Code, Constant, Op, Verb};
use crate::syntax::{Expression, Form, Kind, Statement};
use crate::types::Ty;
use crate::{Result, Source};

/// What the verb around a statement asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// No verb is around it, so it must name no capability.
    Missing,
    /// The verb concerns only the kernel, which has every capability.
    Nothing,
    Do(Verb),
}

impl Action {
    /// Whether the module gets a capability to keep.
    pub fn grants(self) -> bool {
        matches!(self, Self::Do(Verb::Grant | Verb::Take))
    }
}

impl<'t> Builder<'_, 't> {
    /// What these name with `let` stays known after them.
    pub fn statements(&mut self, statements: &'t [Statement], action: Action) -> Result<()> {
        statements.iter().try_for_each(|statement| self.statement(statement, action))
    }

    fn statement(&mut self, statement: &'t Statement, action: Action) -> Result<()> {
        let (length, free, names) = (self.ops.len(), self.free, self.names.len());
        match statement {
            Statement::Let(name, value) => {
                let value = self.value(value)?;
                self.names.push((name, Binding::Value(value)));
                return Ok(());
            }
            Statement::Verb(verb, body) => self.statements(body, self.meaning(verb))?,
            Statement::Block(body) => self.statements(body, action)?,
            Statement::Use(at, name, given) => {
                self.deeper(at, |builder| builder.apply(name, given, action, at))?;
            }
            Statement::If(condition, then, otherwise) => {
                self.deeper(&condition.source, |builder| {
                    builder.branch(condition, then, otherwise.as_deref(), action)
                })?;
            }
            Statement::For(counter, first, end, body) => {
                self.deeper(&first.source, |builder| {
                    builder.repeat(counter, first, end, |builder| builder.scoped(body, action))
                })?;
            }
        }
        if !self.ops[length..].iter().any(Op::has_effect) {
            self.ops.truncate(length);
        }
        self.free = free;
        self.names.truncate(names);
        Ok(())
    }

    /// Capabilities pass from the caller before a call, and from the callee after it. The kernel
    /// has them all.
    fn meaning(&self, verb: &str) -> Action {
        let module_gives = self.side == Side::Both || (self.side == Side::Caller) != self.is_post;
        match (verb, module_gives) {
            ("revoke", _) => Action::Do(Verb::Revoke),
            ("drop", _) => Action::Do(Verb::Drop),
            ("share", _) => Action::Do(Verb::Share),
            ("check" | "copy" | "lend", true) => Action::Do(Verb::Check),
            ("transfer", true) => Action::Do(Verb::Give),
            ("copy", false) => Action::Do(Verb::Grant),
            ("transfer", false) => Action::Do(Verb::Take),
            ("lend", false) => Action::Do(Verb::Lend),
            _ => Action::Nothing,
        }
    }

    fn apply(
        &mut self,
        name: &str,
        given: &'t [Expression],
        how: Action,
        at: &Source,
    ) -> Result<()> {
        if let ("require", [condition]) = (name, given) {
            let condition = self.value(condition)?.operand;
            return self.act(Code::Require as u8, condition, 0.into(), at).map(drop);
        }
        match self.compiler.find(Kind::Iterator, name) {
            Some(iterator) => {
                self.compiler.note("iterator", name, iterator);
                self.expand(iterator, given, at, |builder| builder.statements(&iterator.pre, how))
            }
            None => self.capability(name, given, how, at),
        }
    }

    /// Gives the jump's index, for [`Self::land`].
    fn jump_if_zero(&mut self, condition: Operand, at: &Source) -> Result<usize> {
        self.act(Code::JumpIfZero as u8, condition, 0.into(), at)?;
        Ok(self.ops.len() - 1)
    }

    /// Jumps count from themselves, so that programs can be joined.
    fn land(&mut self, jump: usize, target: usize) {
        self.ops[jump].constant = Constant::Number(target as i64 - jump as i64);
    }

    fn scoped(&mut self, statement: &'t Statement, action: Action) -> Result<()> {
        let (free, names) = (self.free, self.names.len());
        self.statement(statement, action)?;
        self.free = free;
        self.names.truncate(names);
        Ok(())
    }

    /// Something that is 0 just when the expression is.
    fn condition(&mut self, expression: &'t Expression) -> Result<Operand> {
        let Form::Binary("!=", pair) = &expression.form else {
            return Ok(self.value(expression)?.operand);
        };
        let (a, b) = (self.value(&pair[0])?.operand, self.value(&pair[1])?.operand);
        self.fold(Code::Subtract, a, b, &expression.source)
    }

    fn branch(
        &mut self,
        condition: &'t Expression,
        then: &'t Statement,
        otherwise: Option<&'t Statement>,
        action: Action,
    ) -> Result<()> {
        let (at, free) = (&condition.source, self.free);
        let condition = self.condition(condition)?;
        if let Some(constant) = condition.constant() {
            let taken = if constant != 0 { Some(then) } else { otherwise };
            return taken.map_or(Ok(()), |taken| self.scoped(taken, action));
        }
        let mut pending = self.jump_if_zero(condition, at)?;
        self.free = free;
        self.scoped(then, action)?;
        if let Some(otherwise) = otherwise {
            let past = self.jump_if_zero(0.into(), at)?;
            self.land(pending, past + 1);
            self.scoped(otherwise, action)?;
            pending = past;
        }
        self.land(pending, self.ops.len());
        Ok(())
    }

    pub fn repeat(
        &mut self,
        name: &'t str,
        first: &'t Expression,
        end: &'t Expression,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let at = &first.source;
        let (first, end) = (self.value(first)?.operand, self.value(end)?.operand);
        let counter = self.compute(Code::Add, 0.into(), first, at)?;
        let (start, free) = (self.ops.len(), self.free);
        let goes_on = self.compute(Code::Less, counter, end, at)?;
        let exit = self.jump_if_zero(goes_on, at)?;
        self.free = free;
        self.names.push((name, Binding::Value(Value::new(counter, Ty::NUMBER))));
        body(self)?;
        self.names.pop();
        self.emit(Code::Add as u8, counter.0, counter, 1.into(), at)?;
        let back = self.jump_if_zero(0.into(), at)?;
        self.land(back, start);
        self.land(exit, back + 1);
        Ok(())
    }
}
