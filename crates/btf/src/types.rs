//! A type, and what it is made of.

use std::hash::{Hash, Hasher};

use crate::Btf;
use crate::parse::{Kind, Member, Quality, Record};

/// How many typedefs, qualifiers or array dimensions may wrap a type. The kernel's limit is 32.
const MAX_WRAPPINGS: usize = 64;

/// A type of a kernel or of a module.
#[derive(Clone, Copy)]
pub struct Type<'a> {
    /// The one that defines it.
    btf: &'a Btf,
    id: u32,
}

/// What a type is below its typedefs and qualifiers.
#[derive(Clone)]
pub enum Shape<'a> {
    /// `void`, or a type that is only declared.
    Opaque,
    /// An integer, an enumeration or a floating type.
    Number,
    /// A pointer to this type.
    Pointer(Type<'a>),
    /// This many of this type.
    Array(Type<'a>, u32),
    /// A structure with these members.
    Struct(Fields<'a>),
    /// A union with these members.
    Union(Fields<'a>),
    /// A function with this result and these named parameters.
    Function(Type<'a>, Fields<'a>),
}

/// A member or a parameter.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// Its name, which may be empty.
    pub name: &'a str,
    /// Its type.
    pub ty: Type<'a>,
    /// A member's offset in bytes.
    pub offset: u32,
    /// Whether it is a bit field.
    pub is_bit_field: bool,
    /// A bit field's first bit in the byte at `offset`, and its width.
    pub bits: (u8, u8),
}

/// The members or parameters of a type. Each is read on demand, since there may be 65,535.
#[derive(Clone)]
pub struct Fields<'a> {
    holder: Type<'a>,
    members: std::slice::Iter<'a, Member>,
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let member = self.members.next()?;
        Some(Field {
            name: self.holder.btf.string(member.name).unwrap_or_default(),
            ty: self.holder.other(member.id),
            offset: member.bit_offset / 8,
            is_bit_field: member.bits != 0,
            bits: ((member.bit_offset % 8) as u8, member.bits),
        })
    }
}

impl<'a> Type<'a> {
    pub(crate) fn new(btf: &'a Btf, id: u32) -> Self {
        match &btf.base {
            Some(base) if id < btf.first_id => Self::new(base, id),
            _ => Self { btf, id },
        }
    }

    fn record(self) -> Option<&'a Record> {
        Some(&self.btf.records[self.id.checked_sub(self.btf.first_id)? as usize])
    }

    fn other(self, id: u32) -> Self {
        Self::new(self.btf, id)
    }

    /// Its name, which may be empty.
    pub fn name(self) -> &'a str {
        self.record().and_then(|record| self.btf.string(record.name)).unwrap_or_default()
    }

    /// Whether `btf` defines it, and not that one's base.
    pub fn is_defined_in(self, btf: &Btf) -> bool {
        std::ptr::eq(self.btf, btf)
    }

    /// This type, and each one below its typedefs and qualifiers.
    pub fn layers(self) -> impl Iterator<Item = Self> {
        let unwrap = |ty: &Self| match ty.record()?.kind {
            Kind::Alias(inner) | Kind::Function(inner) | Kind::Variable(inner) => {
                Some(ty.other(inner))
            }
            _ => None,
        };
        std::iter::successors(Some(self), unwrap).take(MAX_WRAPPINGS)
    }

    /// The type below typedefs and qualifiers; of a function or a variable, its type.
    pub fn plain(self) -> Self {
        self.layers().last().unwrap_or(self)
    }

    fn has(self, quality: Quality) -> bool {
        self.layers().any(|ty| ty.record().is_some_and(|record| record.quality == quality))
    }

    /// Whether it is a signed integer or enumeration.
    pub fn is_signed(self) -> bool {
        self.has(Quality::Signed)
    }

    /// Whether it is a floating type.
    pub fn is_floating(self) -> bool {
        self.has(Quality::Floating)
    }

    /// Whether it is `const`.
    pub fn is_constant(self) -> bool {
        self.has(Quality::Constant)
    }

    /// Whether it is a function whose parameters end in `...`.
    pub fn is_variadic(self) -> bool {
        self.has(Quality::Variadic)
    }

    /// What it is made of.
    pub fn shape(self) -> Shape<'a> {
        let ty = self.plain();
        let fields = |members: &'a [Member]| Fields { holder: ty, members: members.iter() };
        match ty.record().map(|record| &record.kind) {
            Some(Kind::Number(_) | Kind::Enumeration(_)) => Shape::Number,
            Some(Kind::Pointer(target)) => Shape::Pointer(ty.other(*target)),
            Some(Kind::Array { element, length }) => Shape::Array(ty.other(*element), *length),
            Some(Kind::Composite { is_union: false, members, .. }) => {
                Shape::Struct(fields(members))
            }
            Some(Kind::Composite { is_union: true, members, .. }) => Shape::Union(fields(members)),
            Some(Kind::Prototype { result, parameters }) => {
                Shape::Function(ty.other(*result), fields(parameters))
            }
            _ => Shape::Opaque,
        }
    }

    /// Its size in bytes on a 64-bit kernel; 0 if it has none.
    pub fn size(self) -> u32 {
        let (mut ty, mut count) = (self.plain(), 1u32);
        for _ in 0..MAX_WRAPPINGS {
            let size = match ty.record().map(|record| &record.kind) {
                Some(Kind::Array { element, length }) => {
                    (ty, count) = (ty.other(*element).plain(), count.saturating_mul(*length));
                    continue;
                }
                Some(
                    Kind::Number(size) | Kind::Enumeration(size) | Kind::Composite { size, .. },
                ) => *size,
                Some(Kind::Pointer(_)) => 8,
                _ => 0,
            };
            return count.saturating_mul(size);
        }
        0
    }
}

impl PartialEq for Type<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.is_defined_in(other.btf)
    }
}

impl Eq for Type<'_> {}

impl Hash for Type<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
