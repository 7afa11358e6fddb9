//! The C types of a kernel and its modules, from their BTF.
//!
//! A module's BTF is split: its type numbers and string offsets go on where the kernel's end.

mod calling_convention;
mod image;
mod parse;
mod spelling;
mod types;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use calling_convention::{Place, Places};
pub use types::{Field, Fields, Shape, Type};

use parse::{Kind, Record};

/// Why types cannot be read. The caller knows the file's name and adds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel was built without `CONFIG_DEBUG_INFO_BTF`, or the file is no kernel.
    #[error("no BTF here: expected a vmlinuz or vmlinux built with CONFIG_DEBUG_INFO_BTF")]
    Missing,
    /// The BTF breaks a rule of its format, or belongs to another kernel.
    #[error("damaged BTF, or that of another kernel: {0}")]
    Damaged(String),
    /// The file around the BTF cannot be read.
    #[error(transparent)]
    Container(#[from] elfmodel::Error),
}

/// C keeps these kinds of names apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Namespace {
    /// Structures, unions and enumerations.
    Tag,
    /// Typedefs, and the integer and floating types.
    Type,
    /// Functions. Their type is a prototype.
    Function,
    /// Variables.
    Variable,
}

/// The types of a kernel, or those that a module adds to them.
#[derive(Debug)]
pub struct Btf {
    base: Option<Arc<Btf>>,
    first_id: u32,
    first_string: u32,
    records: Vec<Record>,
    strings: String,
    /// The first type with each name.
    names: [HashMap<Box<str>, u32>; 4],
    /// The names of functions that have several prototypes.
    namesakes: HashSet<Box<str>>,
    /// The value of the first enumerator with each name.
    values: HashMap<Box<str>, i64>,
}

impl Btf {
    /// The types of a kernel, from a `vmlinuz`, a `vmlinux` or `/sys/kernel/btf/vmlinux`.
    pub fn of_kernel(file: &[u8]) -> Result<Self, Error> {
        Self::parse(&image::btf_of(file)?, None)
    }

    /// The types of an uncompressed module of `kernel`, if it has any.
    pub fn of_module(module: &[u8], kernel: &Arc<Btf>) -> Result<Option<Self>, Error> {
        let Some(own) = image::section(module, ".BTF")? else {
            return Ok(None);
        };
        // A module that was built outside the tree may bring an excerpt of the kernel's types.
        let base = match image::section(module, ".BTF.base")? {
            Some(excerpt) => Arc::new(Self::parse(excerpt, None)?),
            None => kernel.clone(),
        };
        Self::parse(own, Some(base)).map(Some)
    }

    /// The type with a name, leaving out those of the base.
    pub fn find_own(&self, namespace: Namespace, name: &str) -> Option<Type<'_>> {
        let id = *self.names[namespace as usize].get(name)?;
        Some(Type::new(self, id))
    }

    /// Whether static functions give a name several prototypes, so that the first may be wrong.
    pub fn has_namesakes(&self, function: &str) -> bool {
        self.namesakes.contains(function)
    }

    /// The type with a name.
    pub fn find(&self, namespace: Namespace, name: &str) -> Option<Type<'_>> {
        self.find_own(namespace, name).or_else(|| self.base.as_ref()?.find(namespace, name))
    }

    /// The value of an enumerator, leaving out those of the base.
    pub fn own_enumerator(&self, name: &str) -> Option<i64> {
        self.values.get(name).copied()
    }

    fn string(&self, offset: u32) -> Option<&str> {
        match offset.checked_sub(self.first_string) {
            Some(own) => self.strings.get(own as usize..)?.split('\0').next(),
            None => self.base.as_ref()?.string(offset),
        }
    }

    fn index_names(&mut self) {
        let mut names: [HashMap<Box<str>, u32>; 4] = Default::default();
        let mut namesakes = HashSet::new();
        for (record, id) in self.records.iter().zip(self.first_id..) {
            let namespace = match record.kind {
                Kind::Composite { .. } | Kind::Enumeration(_) => Namespace::Tag,
                Kind::Number(_) | Kind::Alias(_) => Namespace::Type,
                Kind::Function(_) => Namespace::Function,
                Kind::Variable(_) => Namespace::Variable,
                _ => continue,
            };
            if let Some(name) = self.string(record.name).filter(|name| !name.is_empty()) {
                let first = *names[namespace as usize].entry(name.into()).or_insert(id);
                let [first, own] = [first, id].map(|id| Type::new(self, id));
                if namespace == Namespace::Function && first.plain() != own.plain() {
                    namesakes.insert(name.into());
                }
            }
        }
        (self.names, self.namesakes) = (names, namesakes);
    }
}
