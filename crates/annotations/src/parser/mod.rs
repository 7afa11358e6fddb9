//! Tokens to declarations.

mod declarations;
mod expressions;
mod statements;

use crate::lexer::{Class, Token};
use crate::syntax::Item;
use crate::{Error, Result, Source};

const VERSION: i64 = 1;
const MAX_NESTING: u32 = 64;

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: u32,
    items: Vec<Item>,
}

pub fn parse(tokens: Vec<Token>) -> Result<Vec<Item>> {
    let mut parser = Parser { tokens, next: 0, depth: 0, items: Vec::new() };
    if !parser.take("version") {
        return Err(parser.expected("`version 1;` first"));
    }
    if parser.peek(0).class != Class::Number(VERSION) {
        return Err(parser.expected("version 1; a later one needs a newer elfsplit"));
    }
    parser.next += 1;
    parser.expect(";")?;
    while parser.peek(0).class != Class::End {
        parser.declaration(&[""])?;
    }
    Ok(parser.items)
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    fn source(&self) -> Source {
        self.peek(0).source.clone()
    }

    fn take(&mut self, text: &str) -> bool {
        let is_next = self.peek(0).text == text;
        self.next += usize::from(is_next);
        is_next
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.peek(0) {
            Token { class: Class::End, .. } => "the end of the file".into(),
            token => format!("`{:.64}`", token.text),
        };
        self.source().error(format!("expected {what}, found {found}"))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.take(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn name(&mut self) -> Result<String> {
        if self.peek(0).class != Class::Name {
            return Err(self.expected("a name"));
        }
        self.next += 1;
        Ok(self.tokens[self.next - 1].text.into())
    }

    /// `(ITEM, ...)`
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let mut items = Vec::new();
        while !self.take(")") {
            if !items.is_empty() && !self.take(",") {
                return Err(self.expected("`,` or `)`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Counts one more level of the tree.
    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(self.source().error(format!("nested more than {MAX_NESTING} deep")));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        self.descend()?;
        let parsed = parse(self);
        self.depth = depth;
        parsed
    }
}
