//! Expressions for what a register may hold. Equal ones are stored once.

use std::ops::Index;
use std::rc::Rc;

use rustc_hash::FxHashMap;

/// A value keeps this many alternatives at most.
const MAX_TERMS: usize = 64;

/// Something whose address is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Region {
    /// A function, by its index.
    Function(u32),
    /// A static object, by its index in [`Data`](super::data::Data).
    Object(u32),
    /// A function's stack frame, counted from its return address.
    Frame(u32),
    /// A symbol of the kernel.
    Import(u32),
}

/// What a [`Term`] counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Root {
    Known(Region),
    /// A function, and the number of its argument.
    Argument(u32, u8),
    /// What a function returns.
    Result(u32),
    /// The word at an address.
    Load(Value),
    /// What the kernel returned, or anything else that cannot be followed.
    Unknown,
}

/// One alternative of a [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub root: Root,
    pub offset: i32,
    /// Whether a variable amount is added too, as for an element of an array.
    pub is_indexed: bool,
}

impl Term {
    pub fn plus(self, offset: i32, is_indexed: bool) -> Self {
        let offset = self.offset.wrapping_add(offset);
        Self { root: self.root, offset, is_indexed: self.is_indexed || is_indexed }
    }
}

impl From<Root> for Term {
    fn from(root: Root) -> Self {
        Self { root, offset: 0, is_indexed: false }
    }
}

/// A set of [`Term`]s. It loads only through values with lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

impl Value {
    /// No pointer: a number, or NULL.
    pub const NONE: Self = Self(0);
}

/// Every [`Value`] of a program.
pub struct Values {
    terms: Vec<Rc<[Term]>>,
    known: FxHashMap<Rc<[Term]>, Value>,
}

impl Values {
    pub fn new() -> Self {
        let mut values = Self { terms: Vec::new(), known: FxHashMap::default() };
        values.of(Vec::new());
        values
    }

    pub fn all(&self) -> impl Iterator<Item = Value> + use<> {
        (0..self.terms.len() as u32).map(Value)
    }

    pub fn of(&mut self, mut terms: Vec<Term>) -> Value {
        terms.sort_unstable();
        terms.dedup();
        terms.truncate(MAX_TERMS);
        if let Some(&value) = self.known.get(&terms[..]) {
            return value;
        }
        let (value, terms) = (Value(self.terms.len() as u32), Rc::from(terms));
        self.known.insert(Rc::clone(&terms), value);
        self.terms.push(terms);
        value
    }

    pub fn one(&mut self, term: impl Into<Term>) -> Value {
        self.of(vec![term.into()])
    }

    pub fn union(&mut self, values: &[Value]) -> Value {
        match *values {
            [only] => only,
            _ => self.of(values.iter().flat_map(|&value| &self[value]).copied().collect()),
        }
    }

    /// An address at a distance from `base`. Whatever is used as a base is a pointer.
    pub fn plus(&mut self, base: Value, offset: i32, is_indexed: bool) -> Value {
        if base == Value::NONE {
            return self.one(Term::from(Root::Unknown).plus(offset, is_indexed));
        }
        self.of(self[base].iter().map(|term| term.plus(offset, is_indexed)).collect())
    }

    /// The sum of a pointer and an index, in either order.
    pub fn sum(&mut self, first: Value, second: Value) -> Value {
        let is_table =
            |value: Value| self[value].iter().any(|term| matches!(term.root, Root::Known(_)));
        let pointer = match (is_table(first), is_table(second)) {
            (true, false) => first,
            (false, true) => second,
            _ => self.union(&[first, second]),
        };
        if pointer == Value::NONE { pointer } else { self.plus(pointer, 0, true) }
    }

    /// The functions that a value names outright.
    pub fn functions(&self, value: Value) -> impl Iterator<Item = u32> {
        self[value].iter().filter_map(|term| match term.root {
            Root::Known(Region::Function(function)) => Some(function),
            _ => None,
        })
    }
}

impl Index<Value> for Values {
    type Output = [Term];
    fn index(&self, value: Value) -> &[Term] {
        &self.terms[value.0 as usize]
    }
}
