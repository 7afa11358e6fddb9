//! Turns C types into the shapes that `kmod/walk.c` follows: a size, and the pointers to more.
//!
//! Nearly any kernel object leads to all of the kernel's memory. So what an argument, a result or a
//! variable points to is counted, but beyond that only the module's own structures lead on, and
//! only to data of its own. A pointer to another's structure is a handle there. Hints overrule this.

use std::collections::{HashMap, HashSet, VecDeque};

use btf::{Field, Fields, Namespace, Place, Places, Shape as Form, Type};
use elfmodel::{Error, Result};

use super::hints::{Hint, Hints, Length, Subject, TypeName};
use crate::kernel_types::ModuleTypes;

/// Offsets in `struct elfsplit_arguments`, and of the stack after it.
const RESULT_OFFSET: u32 = 48;
const STACK_OFFSET: u32 = 56;

/// The shape of what has no known type.
pub(super) const UNKNOWN: u32 = 0;

/// The walk reads no more pointers than this.
const MAX_LINKS: usize = 2048;
/// How deep structures and arrays may lie in one another, and how many pointers in a row.
const MAX_DEPTH: usize = 32;
/// How many parameters are measured, and how many members a hint can choose from.
const MAX_PARAMETERS: usize = 256;
const MAX_MEMBERS: usize = 4096;
/// The links that one module's types may give. A few bytes of BTF can ask for thousands.
const MAX_ALL_LINKS: usize = 1 << 21;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub size: u32,
    pub links: Vec<Link>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub offset: u32,
    pub shape: u32,
    pub extent: Extent,
}

/// How much a pointer points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Extent {
    Object,
    String,
    Array(u32),
    /// As many as a number beside the pointer says.
    Counted {
        offset: u32,
        size: u8,
    },
}

/// What a call passes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signature {
    /// The arguments, and the result as far as its size is fixed.
    pub call: u32,
    /// What the result points to, if anything.
    pub result: Option<u32>,
}

/// The shapes of one module so far.
pub(super) struct Shapes<'t> {
    pub all: Vec<Shape>,
    types: &'t ModuleTypes,
    hints: HashMap<&'t Subject, &'t Hint>,
    used_hints: HashSet<usize>,
    finished: HashMap<Shape, u32>,
    /// Structures get their number first and their links later, since they may lead to themselves.
    structures: HashMap<Type<'t>, u32>,
    unfinished: Vec<Type<'t>>,
    /// The links of a structure, by whether it is or lies in one of the module's own.
    inner_links: HashMap<(Type<'t>, bool), Vec<Link>>,
    links_made: usize,
}

fn wrong(hint: &Hint, cause: impl std::fmt::Display) -> Error {
    Error::Types(format!("{}: line {}: {cause}", hint.file, hint.line))
}

fn shifted(link: &Link, by: u32) -> Link {
    let extent = match link.extent {
        Extent::Counted { offset, size } => {
            Extent::Counted { offset: offset.wrapping_add(by), size }
        }
        other => other,
    };
    Link { offset: link.offset.wrapping_add(by), shape: link.shape, extent }
}

/// The members of a structure, with those of its unnamed members in their place.
fn named_members(ty: Type) -> Vec<Field> {
    let mut found = Vec::new();
    let mut unnamed = VecDeque::from([(ty, 0u32)]);
    let mut room = MAX_MEMBERS;
    while let Some((holder, start)) = unnamed.pop_front() {
        let (Form::Struct(members) | Form::Union(members)) = holder.shape() else { continue };
        for member in members.take(room) {
            let offset = start.wrapping_add(member.offset);
            match member.name {
                "" => unnamed.push_back((member.ty, offset)),
                _ => found.push(Field { offset, ..member }),
            }
            room -= 1;
        }
    }
    found
}

impl<'t> Shapes<'t> {
    /// Whether the kernel has types at all. Without them, no bytes are counted.
    pub fn has_types(&self) -> bool {
        self.types.has_kernel()
    }

    /// Checks each hint about a function or a structure that the module can name.
    pub fn new(types: &'t ModuleTypes, hints: &'t Hints) -> Result<Self> {
        let mut shapes = Self {
            all: vec![Shape::default()],
            types,
            hints: hints.0.iter().map(|hint| (&hint.subject, hint)).collect(),
            used_hints: HashSet::new(),
            finished: HashMap::new(),
            structures: HashMap::new(),
            unfinished: Vec::new(),
            inner_links: HashMap::new(),
            links_made: 0,
        };
        for hint in &hints.0 {
            shapes.check(hint)?;
        }
        Ok(shapes)
    }

    fn check(&mut self, hint: &Hint) -> Result<()> {
        let function = |name| self.types.find(Namespace::Function, name).map(Type::shape);
        let named = |fields: &[Field<'t>], name: &str| {
            let field = fields.iter().find(|field| field.name == name);
            let names: Vec<_> = fields.iter().map(|field| field.name).collect();
            let cause = format!("{} does not exist; there are {}", hint.subject, names.join(", "));
            field.map(|field| field.ty).ok_or_else(|| wrong(hint, cause))
        };
        let ty = match &hint.subject {
            Subject::Parameter { function: name, name: parameter } => match function(name) {
                Some(Form::Function(_, parameters)) => {
                    named(&parameters.take(MAX_PARAMETERS).collect::<Vec<_>>(), parameter)?
                }
                _ => return Ok(()),
            },
            Subject::Result { function: name } => match function(name) {
                Some(Form::Function(result, _)) => result,
                _ => return Ok(()),
            },
            Subject::Member { tag, name } => {
                let Some(holder) = self.types.find(Namespace::Tag, tag) else { return Ok(()) };
                named(&named_members(holder), name)?
            }
            Subject::Variable(_) => return Ok(()),
        };
        // Drivers keep pointers in `unsigned long` too.
        if !matches!(ty.shape(), Form::Pointer(_) | Form::Number) || ty.size() != 8 {
            return Err(wrong(hint, format!("{} cannot hold a pointer", hint.subject)));
        }
        Ok(())
    }

    /// The subjects of the hints that nothing in this module leads to.
    pub fn unused_hints(&self) -> Vec<String> {
        let mut unused: Vec<_> =
            self.hints.values().filter(|hint| !self.used_hints.contains(&hint.line)).collect();
        unused.sort_by_key(|hint| hint.line);
        unused.iter().map(|hint| hint.subject.to_string()).collect()
    }

    /// Of a function of the module, or else of one that it imports.
    pub fn signature(&mut self, names: &[&str], is_own: bool) -> Result<Signature> {
        let find = if is_own { ModuleTypes::find_own } else { ModuleTypes::find_other };
        let found = names.iter().find_map(|&name| find(self.types, Namespace::Function, name));
        let Some((function, Form::Function(result, parameters))) =
            found.map(|function| (function.name(), function.shape()))
        else {
            return Ok(Signature::default());
        };
        let parameters = placed(parameters.take(MAX_PARAMETERS).collect(), result);
        let mut call = Shape { size: result.size(), links: Vec::new() };
        for parameter in &parameters {
            let subject =
                Subject::Parameter { function: function.into(), name: parameter.name.into() };
            call.size = call.size.saturating_add(parameter.ty.size());
            call.links.extend(self.root_links(&subject, parameter, &parameters)?);
        }
        let (offset, bits) = (RESULT_OFFSET, (0, 0));
        let field = Field { name: "", ty: result, offset, is_bit_field: false, bits };
        let links = match result.size() {
            8 => self.root_links(&Subject::Result { function: function.into() }, &field, &[])?,
            _ => Vec::new(),
        };
        let result = (!links.is_empty()).then(|| self.add(Shape { size: 0, links }));
        self.finish_structures()?;
        Ok(Signature { call: self.add(call), result })
    }

    /// Of a variable of the module, whose size is known even where its type is not.
    pub fn variable(&mut self, name: &str, size: u32) -> Result<u32> {
        let subject = Subject::Variable(name.into());
        let mut links = Vec::new();
        if let Some(hint) = self.take_hint(&subject) {
            let (element, count) = (self.hinted_shape(hint)?, hint.length.clone());
            self.finish_structures()?;
            let element = element.map(|shape| &self.all[shape as usize]);
            let count = if let Some(Length::Fixed(count)) = count { count } else { 1 };
            let hinted = element.map_or(size.into(), |one| u64::from(one.size) * u64::from(count));
            if hinted != u64::from(size) {
                return Err(wrong(
                    hint,
                    format!("{name} has {size} bytes, and this type {hinted}"),
                ));
            }
            links = element.map_or(links, |one| repeated(&one.links, one.size, count));
        } else if let Some(ty) = self.types.find_own(Namespace::Variable, name) {
            links = self.links_in(ty, true, 0)?;
            self.finish_structures()?;
        }
        Ok(self.add(Shape { size, links }))
    }

    fn add(&mut self, shape: Shape) -> u32 {
        let next = self.all.len() as u32;
        *self.finished.entry(shape).or_insert_with_key(|shape| {
            self.all.push(shape.clone());
            next
        })
    }

    fn take_hint(&mut self, subject: &Subject) -> Option<&'t Hint> {
        let hint = *self.hints.get(subject)?;
        self.used_hints.insert(hint.line);
        Some(hint)
    }

    fn root_links(
        &mut self,
        subject: &Subject,
        field: &Field<'t>,
        beside: &[Field],
    ) -> Result<Vec<Link>> {
        Ok(match (self.take_hint(subject), field.ty.shape()) {
            (Some(hint), _) => self.hinted_link(hint, field, beside)?.into_iter().collect(),
            (None, Form::Pointer(target)) => {
                self.link(field.offset, target, 0)?.into_iter().collect()
            }
            (None, _) => {
                let links = self.links_in(field.ty, false, 0)?;
                links.iter().map(|link| shifted(link, field.offset)).collect()
            }
        })
    }

    /// For a pointer to `target`, unless that has no size.
    fn link(&mut self, offset: u32, target: Type<'t>, depth: usize) -> Result<Option<Link>> {
        if target.plain().name() == "char" {
            return Ok(Some(Link { offset, shape: UNKNOWN, extent: Extent::String }));
        }
        let shape = (target.size() > 0).then(|| self.shape_of(target, depth)).transpose()?;
        Ok(shape.map(|shape| Link { offset, shape, extent: Extent::Object }))
    }

    fn shape_of(&mut self, ty: Type<'t>, depth: usize) -> Result<u32> {
        let (ty, size) = (ty.plain(), ty.size());
        if !matches!(ty.shape(), Form::Struct(_) | Form::Union(_)) {
            let links = self.links_in(ty, true, depth + 1)?;
            return Ok(self.add(Shape { size, links }));
        }
        let next = self.all.len() as u32;
        Ok(*self.structures.entry(ty).or_insert_with(|| {
            self.all.push(Shape { size, links: Vec::new() });
            self.unfinished.push(ty);
            next
        }))
    }

    fn finish_structures(&mut self) -> Result<()> {
        while let Some(ty) = self.unfinished.pop() {
            let shape = self.structures[&ty] as usize;
            self.all[shape].links = self.links_in(ty, false, 0)?;
        }
        Ok(())
    }

    /// The links in a value of a type. `leads_on` says whether it lies in data of the module's own.
    fn links_in(&mut self, ty: Type<'t>, leads_on: bool, depth: usize) -> Result<Vec<Link>> {
        let ty = ty.plain();
        let links = match ty.shape() {
            _ if depth > MAX_DEPTH => Vec::new(),
            Form::Pointer(target) if leads_on && self.is_own_data(target) => {
                self.link(0, target, depth)?.into_iter().collect()
            }
            Form::Array(element, count) => {
                repeated(&self.links_in(element, leads_on, depth + 1)?, element.size(), count)
            }
            // Nothing says which member of a union is in use.
            Form::Union(_) => self.links_of_members(ty, None, false, depth)?,
            Form::Struct(members) => {
                let is_own = self.types.is_own(ty) || leads_on && ty.name().is_empty();
                self.links_of_members(ty, Some(members), is_own, depth)?
            }
            _ => Vec::new(),
        };
        self.links_made += links.len();
        if self.links_made > MAX_ALL_LINKS {
            return Err(Error::Types(format!("its types hold more than {MAX_ALL_LINKS} pointers")));
        }
        Ok(links)
    }

    fn links_of_members(
        &mut self,
        ty: Type<'t>,
        members: Option<Fields<'t>>,
        is_own: bool,
        depth: usize,
    ) -> Result<Vec<Link>> {
        if let Some(known) = self.inner_links.get(&(ty, is_own)) {
            return Ok(known.clone());
        }
        // Damaged BTF can make a structure its own member, which then adds nothing.
        self.inner_links.insert((ty, is_own), Vec::new());
        let mut links = Vec::new();
        for member in members.into_iter().flatten() {
            let inner = self.links_in(member.ty, is_own, depth + 1)?;
            let room = MAX_LINKS - links.len();
            links.extend(inner.iter().take(room).map(|link| shifted(link, member.offset)));
        }
        let named = if self.hints.is_empty() { Vec::new() } else { named_members(ty) };
        for member in &named {
            let subject = Subject::Member { tag: ty.name().into(), name: member.name.into() };
            if let Some(hint) = self.take_hint(&subject) {
                links.retain(|link| link.offset != member.offset);
                links.extend(self.hinted_link(hint, member, &named)?);
            }
        }
        self.inner_links.insert((ty, is_own), links.clone());
        Ok(links)
    }

    /// Whether a type is, or leads by pointers and arrays to, numbers or a structure of the module.
    fn is_own_data(&self, mut ty: Type) -> bool {
        for _ in 0..MAX_DEPTH {
            ty = match ty.shape() {
                Form::Pointer(inner) | Form::Array(inner, _) => inner,
                Form::Struct(_) | Form::Union(_) => return self.types.is_own(ty.plain()),
                other => return matches!(other, Form::Number),
            };
        }
        false
    }

    fn hinted_link(
        &mut self,
        hint: &Hint,
        field: &Field,
        beside: &[Field],
    ) -> Result<Option<Link>> {
        let extent = match &hint.length {
            None if hint.ty == TypeName::String => Extent::String,
            None => Extent::Object,
            Some(Length::Fixed(count)) => Extent::Array(*count),
            Some(Length::Named(name)) => {
                let is_number = |length: &&Field| {
                    matches!(length.ty.shape(), Form::Number)
                        && !length.is_bit_field
                        && (1..=8).contains(&length.ty.size())
                };
                let length = beside.iter().filter(is_number).find(|length| length.name == name);
                let length = length.ok_or_else(|| {
                    wrong(hint, format!("no number called {name} stands beside {}", hint.subject))
                })?;
                Extent::Counted { offset: length.offset, size: length.ty.size() as u8 }
            }
        };
        let shape = self.hinted_shape(hint)?.or((extent == Extent::String).then_some(UNKNOWN));
        Ok(shape.map(|shape| Link { offset: field.offset, shape, extent }))
    }

    /// Of the type that a hint names, with its stars.
    fn hinted_shape(&mut self, hint: &Hint) -> Result<Option<u32>> {
        let (namespace, name) = match &hint.ty {
            TypeName::Nothing | TypeName::String => return Ok(None),
            TypeName::Tag(name) => (Namespace::Tag, name),
            TypeName::Plain(name) => (Namespace::Type, name),
        };
        let ty = self.types.find(namespace, name).filter(|ty| ty.size() > 0);
        let ty = ty.ok_or_else(|| wrong(hint, format!("no type with a size is called {name}")))?;
        if hint.stars == 0 {
            return self.shape_of(ty, 0).map(Some);
        }
        let links = self.link(0, ty, 0)?.into_iter().collect();
        let pointer = self.add(Shape { size: 8, links });
        Ok(Some((1..hint.stars).fold(pointer, |shape, _| {
            self.add(Shape {
                size: 8,
                links: vec![Link { offset: 0, shape, extent: Extent::Object }],
            })
        })))
    }
}

/// The links of an array, from those of one element.
fn repeated(links: &[Link], element_size: u32, count: u32) -> Vec<Link> {
    let elements = 0..if links.is_empty() { 0 } else { count.min(MAX_LINKS as u32) };
    let of_element =
        |index: u32| links.iter().map(move |link| shifted(link, index.wrapping_mul(element_size)));
    elements.flat_map(of_element).take(MAX_LINKS).collect()
}

/// Gives each parameter its offset. One in a vector register has none, and is no pointer or length.
fn placed<'t>(mut parameters: Vec<Field<'t>>, result: Type) -> Vec<Field<'t>> {
    let mut places = Places::new(result.size());
    for parameter in &mut parameters {
        parameter.offset = match places.next(parameter.ty.size(), parameter.ty.is_floating()) {
            Place::Register(index) => index * 8,
            Place::Vector => RESULT_OFFSET,
            Place::Stack(word) => STACK_OFFSET.saturating_add(word.saturating_mul(8)),
        };
    }
    parameters
}
