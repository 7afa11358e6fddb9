//! What is known of a register: the pointers that it may have been computed from.

use std::collections::HashMap;

/// With more origins than this, a value may come from anywhere.
const MAX_ORIGINS: usize = 24;

/// Where the program gets a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    /// The kernel has written it to the moved code's stack.
    Frame,
    /// It points to that stack.
    Stack,
    /// Any of the others.
    Anywhere,
    /// `current`
    Task,
    /// A register at the entry of the moved function with this number.
    Argument(u32, u8),
    /// The load or the call at the site with this number.
    Site(u32),
    /// The address with this number.
    Place(u32),
}

/// Origins in order, each with the distance from it if that is fixed.
pub type Sources = Vec<(Origin, Option<i32>)>;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    pub sources: Sources,
    /// A call may have changed it, or only its lowest bytes are meant.
    pub is_dead: bool,
    pub may_be_error: bool,
}

/// Facts by number, so that a state is small and quick to compare. The default is a plain number.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Value(u32);

pub(super) struct Values {
    all: Vec<Facts>,
    numbers: HashMap<Facts, Value>,
}

impl std::ops::Index<Value> for Values {
    type Output = Facts;
    fn index(&self, value: Value) -> &Facts {
        &self.all[value.0 as usize]
    }
}

impl Values {
    pub fn new() -> Self {
        Self { all: vec![Facts::default()], numbers: [Default::default()].into() }
    }

    fn intern(&mut self, facts: Facts) -> Value {
        *self.numbers.entry(facts).or_insert_with_key(|facts| {
            self.all.push(facts.clone());
            Value(self.all.len() as u32 - 1)
        })
    }

    pub fn of(&mut self, origin: Origin, offset: i64) -> Value {
        let is_vague = matches!(origin, Origin::Stack | Origin::Anywhere);
        let offset = i32::try_from(offset).ok().filter(|_| !is_vague);
        self.intern(Facts { sources: vec![(origin, offset)], ..Facts::default() })
    }

    pub fn error(&mut self) -> Value {
        self.intern(Facts { may_be_error: true, ..Facts::default() })
    }

    pub fn dead(&mut self, value: Value) -> Value {
        self.intern(Facts { is_dead: true, ..self[value].clone() })
    }

    /// The value plus a constant, or plus something unknown.
    pub fn shifted(&mut self, value: Value, distance: Option<i64>) -> Value {
        let shift =
            |offset: Option<i32>| i32::try_from(distance?.checked_add(offset?.into())?).ok();
        let sources = self[value].sources.iter().map(|&(origin, it)| (origin, shift(it))).collect();
        self.intern(Facts { sources, ..Facts::default() })
    }

    /// The one or the other.
    pub fn join(&mut self, a: Value, b: Value) -> Value {
        if a == b || b == Value::default() {
            return a;
        }
        let (a, b) = (&self[a], &self[b]);
        let mut sources = [&a.sources[..], &b.sources].concat();
        sources.sort_unstable();
        sources.dedup_by(|next, kept| {
            kept.1 = kept.1.filter(|_| next.0 != kept.0 || next.1 == kept.1);
            next.0 == kept.0
        });
        if sources.len() > MAX_ORIGINS || sources.iter().any(|it| it.0 == Origin::Anywhere) {
            sources = vec![(Origin::Anywhere, None)];
        }
        let (is_dead, may_be_error) = (a.is_dead || b.is_dead, a.may_be_error || b.may_be_error);
        self.intern(Facts { sources, is_dead, may_be_error })
    }
}
