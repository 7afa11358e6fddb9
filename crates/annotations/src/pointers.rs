//! Types of function pointer, and how their annotations pass to a module's functions.

use std::collections::BTreeSet;

use btf::{Namespace, Type};

use crate::Annotations;
use crate::syntax::{Declaration, Kind};
use crate::types::{Types, members, prototype_behind};

/// A variable of the module that holds a function's address from the start.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    /// The variable's size.
    pub size: u64,
    /// Where in it the address stands.
    pub offset: u64,
}

/// An annotated type of function pointer.
#[derive(Clone)]
pub(crate) struct PointerType<'t> {
    pub name: String,
    pub declaration: &'t Declaration,
    pub prototype: Type<'t>,
    /// Equal for equal prototypes with equal annotations, in every module. Never 0.
    pub id: u32,
    signature: String,
    /// The size of its structure, and its offset there.
    place: Option<(u64, u64)>,
}

/// Every annotated type that a module's BTF knows, by name.
pub(crate) struct PointerTypes<'t>(Vec<PointerType<'t>>);

impl<'t> PointerTypes<'t> {
    pub fn new(annotations: &'t Annotations, module: &str, types: &Types<'t>) -> Self {
        let names = ["", module].into_iter().flat_map(|it| annotations.names_in(it, Kind::Pointer));
        let subjects: BTreeSet<_> = names
            .map(|name| name.split_once('.').map_or((name, false), |(tag, _)| (tag, true)))
            .collect();
        let find = |name: &str| annotations.find(module, Kind::Pointer, name);
        let mut all = Vec::new();
        for (subject, is_tag) in subjects {
            if !is_tag {
                let typedef = types.find(Namespace::Type, subject);
                let prototype = typedef.and_then(|ty| prototype_behind(ty).or(Some(ty)));
                let both = find(subject).zip(prototype);
                all.extend(both.map(|both| PointerType::new(subject.into(), both, None)));
            } else if let Some(holder) = types.find(Namespace::Tag, subject) {
                let others = find(&format!("{subject}.*"));
                all.extend(members(holder).into_iter().filter_map(|member| {
                    let prototype = prototype_behind(member.ty)?;
                    let name = format!("{subject}.{}", member.name);
                    let both = (find(&name).or(others)?, prototype);
                    let place = (holder.size().into(), member.offset.into());
                    Some(PointerType::new(name, both, Some(place)))
                }));
            }
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Self(all)
    }

    pub fn named(&self, name: &str) -> Option<&PointerType<'t>> {
        self.0.binary_search_by(|it| it.name.as_str().cmp(name)).ok().map(|index| &self.0[index])
    }

    /// The type of a member, or of a value without one, by its own annotation or its typedef's.
    pub fn of(&self, member: Option<&str>, ty: Option<Type>) -> Option<&PointerType<'t>> {
        let pointee = ty.and_then(prototype_behind);
        let typedefs = ty.into_iter().chain(pointee).flat_map(Type::layers).map(Type::name);
        member.into_iter().chain(typedefs).find_map(|name| self.named(name))
    }

    /// The members that a variable, or an array, may have at a place. BTF has no types for a
    /// module's variables, so size, offset and prototype together stand for one.
    pub fn at(&self, holder: Holder, signature: Option<&str>) -> Vec<&PointerType<'t>> {
        let fits = |ty: &&PointerType| {
            let Some((size, offset)) = ty.place.filter(|place| place.0 > 0) else { return false };
            match signature {
                Some(signature) => {
                    holder.size.is_multiple_of(size)
                        && holder.offset % size == offset
                        && ty.signature == signature
                }
                None => (holder.size, holder.offset) == (size, offset),
            }
        };
        let mut found: Vec<_> = self.0.iter().filter(fits).collect();
        // One structure of the variable's size is likelier than an array of smaller ones.
        let is_whole = |ty: &&PointerType| ty.place.is_some_and(|place| place.0 == holder.size);
        if found.iter().any(is_whole) {
            found.retain(is_whole);
        }
        found
    }

    /// The types that a function may have whose address no known table holds.
    pub fn like(&self, signature: &str) -> Vec<&PointerType<'t>> {
        self.0.iter().filter(|ty| !ty.declaration.in_table && ty.signature == signature).collect()
    }
}

impl<'t> PointerType<'t> {
    fn new(
        name: String,
        (declaration, prototype): (&'t Declaration, Type<'t>),
        place: Option<(u64, u64)>,
    ) -> Self {
        let signature = prototype.signature();
        Self { id: id_of(declaration, &signature), name, declaration, prototype, signature, place }
    }
}

pub(crate) fn id_of(declaration: &Declaration, signature: &str) -> u32 {
    let mut checksum = crc32fast::Hasher::new_with_initial(declaration.checksum);
    checksum.update(signature.as_bytes());
    checksum.finalize().max(1)
}
