//! The C types of values in annotations.

use btf::{Btf, Field, Namespace, Shape, Type};

use crate::Result;
use crate::syntax::TypeName;

/// How many unnamed structures and unions are searched for a member.
const MAX_UNNAMED: usize = 256;

/// The types that one module sees.
#[derive(Debug)]
pub struct Types<'t> {
    own: Option<&'t Btf>,
    /// Its own first, and the kernel's last.
    all: Vec<&'t Btf>,
}

/// A type from BTF, or a pointer to one that BTF need not have.
#[derive(Clone, Copy)]
pub(crate) struct Ty<'t> {
    base: Base<'t>,
    stars: u8,
}

#[derive(Clone, Copy)]
enum Base<'t> {
    Known(Type<'t>),
    Signed,
    Unsigned,
    Void,
}

impl<'t> Types<'t> {
    /// From the module's BTF, then that of the modules that it depends on, and last the kernel's.
    pub fn new(own: Option<&'t Btf>, others: impl Iterator<Item = &'t Btf>) -> Self {
        Self { own, all: own.into_iter().chain(others).collect() }
    }

    /// The exporter knows an import best.
    pub(crate) fn imported_prototype(&self, name: &str) -> Option<Type<'t>> {
        self.all.iter().rev().find_map(|btf| btf.find_own(Namespace::Function, name))
    }

    /// Whether no other function has an import's name, and so could have lent it a prototype.
    pub(crate) fn is_unique(&self, name: &str) -> bool {
        let holders =
            self.all.iter().filter(|btf| btf.find_own(Namespace::Function, name).is_some());
        holders.map(|btf| 1 + usize::from(btf.has_namesakes(name))).sum::<usize>() <= 1
    }

    pub(crate) fn own_prototype(&self, names: &[&str]) -> Option<Type<'t>> {
        names.iter().find_map(|name| self.own?.find_own(Namespace::Function, name))
    }

    pub(crate) fn find(&self, namespace: Namespace, name: &str) -> Option<Type<'t>> {
        self.all.iter().find_map(|btf| btf.find_own(namespace, name))
    }

    pub(crate) fn enumerator(&self, name: &str) -> Option<i64> {
        self.all.iter().find_map(|btf| btf.own_enumerator(name))
    }

    pub(crate) fn named(&self, name: &TypeName) -> Result<Ty<'t>> {
        let namespace = if name.is_tag { Namespace::Tag } else { Namespace::Type };
        let base = match self.find(namespace, &name.name) {
            Some(ty) => Base::Known(ty),
            None if name.name == "void" => Base::Void,
            None => return Err(name.source.error(format!("no type {} in BTF", name.name))),
        };
        Ok(Ty { base, stars: name.stars })
    }

    /// The definition of a structure that some unit of the kernel only declared.
    pub(crate) fn complete(&self, ty: Ty<'t>) -> Ty<'t> {
        let declared = ty.known().filter(|known| matches!(known.shape(), Shape::Opaque));
        declared.and_then(|it| self.find(Namespace::Tag, it.plain().name())).map_or(ty, Ty::from)
    }
}

impl<'t> From<Type<'t>> for Ty<'t> {
    fn from(ty: Type<'t>) -> Self {
        Self { base: Base::Known(ty), stars: 0 }
    }
}

impl<'t> Ty<'t> {
    pub const NUMBER: Self = Self { base: Base::Signed, stars: 0 };
    pub const WORD: Self = Self { base: Base::Unsigned, stars: 0 };
    pub const ADDRESS: Self = Self { base: Base::Void, stars: 1 };

    pub fn known(self) -> Option<Type<'t>> {
        match self {
            Self { base: Base::Known(ty), stars: 0 } => Some(ty),
            _ => None,
        }
    }

    pub fn pointer(self) -> Self {
        Self { stars: self.stars.saturating_add(1), ..self }
    }

    pub fn pointee(self) -> Option<Self> {
        match (self.stars.checked_sub(1), self.known().map(Type::shape)) {
            (Some(stars), _) => Some(Self { stars, ..self }),
            (None, Some(Shape::Pointer(inner))) => Some(inner.into()),
            _ => None,
        }
    }

    pub fn size(self) -> u32 {
        match self.base {
            _ if self.stars > 0 => 8,
            Base::Known(ty) => ty.size(),
            Base::Signed | Base::Unsigned => 8,
            Base::Void => 0,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self { base: Base::Signed, stars: 0 })
            || self.known().is_some_and(Type::is_signed)
    }

    /// Whether its highest bit is no sign. Narrower numbers are widened, and compare as signed.
    pub fn is_wide_unsigned(self) -> bool {
        self.size() == 8 && !self.is_signed()
    }
}

/// The members of a structure or union, with those of its unnamed parts in their place.
pub(crate) fn members(ty: Type<'_>) -> Vec<Field<'_>> {
    let (mut found, mut pending) = (Vec::new(), vec![(ty, 0u32)]);
    for _ in 0..MAX_UNNAMED {
        let Some((ty, start)) = pending.pop() else { break };
        let (Shape::Struct(fields) | Shape::Union(fields)) = ty.shape() else { continue };
        for field in fields {
            let offset = start.saturating_add(field.offset);
            match field.name {
                "" => pending.push((field.ty, offset)),
                _ => found.push(Field { offset, ..field }),
            }
        }
    }
    found
}

/// The function that a pointer of this type leads to.
pub(crate) fn prototype_behind(pointer: Type<'_>) -> Option<Type<'_>> {
    let Shape::Pointer(inner) = pointer.shape() else { return None };
    matches!(inner.shape(), Shape::Function(..)).then_some(inner)
}
