//! `function`, `pointer`, `table` and their kin.

use std::sync::Arc;

use super::Parser;
use crate::lexer::Class;
use crate::syntax::{Declaration, Expression, Item, Kind, Parameter};
use crate::{Result, Source};

/// How many modules a block may name. Each gets every declaration of the block.
const MAX_MODULES: usize = 64;

impl Parser<'_> {
    pub(super) fn declaration(&mut self, modules: &[&str]) -> Result<()> {
        let word = self.peek(0).text;
        let kind = match word {
            "function" => Kind::Function,
            "pointer" => Kind::Pointer,
            "inside" => Kind::Inside,
            "variable" => Kind::Variable,
            "iterator" => Kind::Iterator,
            "define" => Kind::Define,
            "table" => return self.table(modules),
            "module" if modules == [""] => return self.module(),
            _ => {
                let words =
                    "function, pointer, table, variable, inside, iterator, define or module";
                return Err(self.expected(&format!("{words}, in lower case")));
            }
        };
        if kind == Kind::Inside && modules == [""] {
            return Err(self.source().error("`inside` belongs in a `module` block"));
        }
        self.next += 1;
        self.names_and_body(modules, kind, None)
    }

    fn module(&mut self) -> Result<()> {
        self.next += 1;
        let mut names = Vec::new();
        while names.is_empty() || names.len() < MAX_MODULES && self.take(",") {
            let mut name = self.name()?;
            while self.take("-") {
                name = format!("{name}_{}", self.name()?);
            }
            names.push(name);
        }
        self.expect("{")?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        while !self.take("}") {
            self.declaration(&names)?;
        }
        Ok(())
    }

    fn table(&mut self, modules: &[&str]) -> Result<()> {
        self.next += 1;
        let table = self.name()?;
        self.expect("{")?;
        while !self.take("}") {
            self.names_and_body(modules, Kind::Pointer, Some(&table))?;
        }
        Ok(())
    }

    /// `a`, `a.b` or `a.isra.0`
    fn dotted_name(&mut self) -> Result<String> {
        let mut name = self.name()?;
        while self.take(".") {
            if !matches!(self.peek(0).class, Class::Name | Class::Number(_)) {
                return Err(self.expected("a name"));
            }
            name.extend([".", self.peek(0).text]);
            self.next += 1;
        }
        Ok(name)
    }

    fn names_and_body(&mut self, modules: &[&str], kind: Kind, table: Option<&str>) -> Result<()> {
        let mut names = Vec::new();
        while names.is_empty() || self.take(",") {
            let source = self.source();
            let name = match table {
                Some(table) if self.take("*") => format!("{table}.*"),
                Some(table) => format!("{table}.{}", self.name()?),
                None => self.dotted_name()?,
            };
            names.push((source, name));
        }
        let declaration = Arc::new(self.body(kind, names[0].0.clone(), table.is_some())?);
        for (source, name) in names {
            self.items.extend(modules.iter().map(|&module| Item {
                module: module.into(),
                kind,
                name: name.clone(),
                source: source.clone(),
                declaration: declaration.clone(),
            }));
        }
        Ok(())
    }

    fn body(&mut self, kind: Kind, source: Source, in_table: bool) -> Result<Declaration> {
        let first = self.next;
        let has_parameters = self.peek(0).text == "(" && kind != Kind::Variable;
        let mut body = Declaration {
            source,
            checksum: 0,
            parameters: if has_parameters { self.list(Self::parameter)? } else { Vec::new() },
            like: None,
            in_table,
            pre: Vec::new(),
            post: Vec::new(),
            principal: None,
            value: None,
            is_fatal: false,
            patched: Vec::new(),
        };
        match kind {
            Kind::Iterator => body.pre = self.block()?,
            Kind::Define => {
                self.expect("=")?;
                body.value = Some(self.expression()?);
                self.expect(";")?;
            }
            Kind::Function if !has_parameters && self.take("as") => {
                body.like = Some(self.dotted_name()?);
                self.expect(";")?;
            }
            _ => {
                while !self.take(";") {
                    self.clause(kind, &mut body)?;
                }
            }
        }
        let words: Vec<_> = self.tokens[first..self.next].iter().map(|token| token.text).collect();
        body.checksum = crc32fast::hash(words.join(" ").as_bytes());
        Ok(body)
    }

    fn parameter(&mut self) -> Result<Parameter> {
        let has_type = self.peek(1).class == Class::Name || self.peek(1).text == "*";
        let ty = has_type.then(|| self.type_name()).transpose()?;
        Ok(Parameter { name: self.name()?, ty })
    }

    fn clause(&mut self, kind: Kind, body: &mut Declaration) -> Result<()> {
        if kind == Kind::Variable {
            if self.take("patched") {
                body.patched.extend(self.list(Self::expression)?);
            } else {
                body.pre.push(self.statement()?);
            }
        } else if self.take("pre") {
            body.pre.extend(self.list(Self::statement)?);
        } else if self.take("post") {
            body.post.extend(self.list(Self::statement)?);
        } else if body.principal.is_none() && self.take("principal") {
            body.principal = Some(self.one_value()?);
        } else if body.value.is_none() && self.take("fails") {
            body.value = Some(self.one_value()?);
        } else if self.take("fatal") {
            body.is_fatal = true;
        } else {
            return Err(self.expected("pre, post, one principal, one fails, fatal or `;`"));
        }
        Ok(())
    }

    pub(super) fn one_value(&mut self) -> Result<Expression> {
        self.expect("(")?;
        let value = self.expression()?;
        self.expect(")").map(|()| value)
    }
}
