//! A file as it was written.

use std::sync::Arc;

use crate::Source;

/// Each kind of declaration has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Function,
    /// `struct.member`, `struct.*` or a typedef.
    Pointer,
    Inside,
    Variable,
    Iterator,
    Define,
}

/// One of the names that a declaration is about.
pub struct Item {
    pub module: String,
    pub kind: Kind,
    pub name: String,
    pub source: Source,
    pub declaration: Arc<Declaration>,
}

#[derive(Debug)]
pub struct Declaration {
    pub source: Source,
    /// The checksum of its words after the names. Equal words make equal types of pointer.
    pub checksum: u32,
    pub parameters: Vec<Parameter>,
    /// The type of pointer whose annotation it takes.
    pub like: Option<String>,
    /// It is a member of a `table`, and so matches no function by its prototype alone.
    pub in_table: bool,
    /// Also the body of an iterator, and what a variable grants.
    pub pre: Vec<Statement>,
    pub post: Vec<Statement>,
    pub principal: Option<Expression>,
    /// The result of `fails`, or the value of a `define`.
    pub value: Option<Expression>,
    pub is_fatal: bool,
    pub patched: Vec<Expression>,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub ty: Option<TypeName>,
}

#[derive(Debug)]
pub struct TypeName {
    pub source: Source,
    pub is_tag: bool,
    pub name: String,
    pub stars: u8,
}

#[derive(Debug)]
pub enum Statement {
    /// A verb, with what it applies to.
    Verb(String, Vec<Statement>),
    /// A capability, an iterator or `require`.
    Use(Source, String, Vec<Expression>),
    If(Expression, Box<Statement>, Option<Box<Statement>>),
    For(String, Expression, Expression, Box<Statement>),
    Let(String, Expression),
    Block(Vec<Statement>),
}

#[derive(Debug)]
pub struct Expression {
    pub source: Source,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    Number(i64),
    Name(String),
    Type(TypeName),
    Call(String, Vec<Expression>),
    Member(Box<Expression>, String),
    Cast(TypeName, Box<Expression>),
    Unary(&'static str, Box<Expression>),
    Binary(&'static str, Box<[Expression; 2]>),
    Choice(Box<[Expression; 3]>),
}

impl Expression {
    /// The parts of `a.b.c`.
    pub fn path(&self) -> Option<Vec<&str>> {
        match &self.form {
            Form::Name(name) => Some(vec![name]),
            Form::Member(outer, name) => Some([outer.path()?, vec![name]].concat()),
            _ => None,
        }
    }
}
