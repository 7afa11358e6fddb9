//! Annotations say which capabilities pass between a module and the kernel at each call.
//! `docs/annotations.md` describes the language.
//!
//! [`Annotations`] holds parsed files, which name no offset and no size. A [`Compiler`] joins them
//! with the types of one module and its kernel, and gives [`Contract`]s that `elfsplit.ko` runs.

mod compile;
mod drafts;
mod lexer;
mod ops;
mod parser;
mod pointers;
mod syntax;
mod types;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use compile::{Compiler, Contract, Entered, Function, Variable};
pub use ops::{Capability, Code, Constant, Op, Verb};
pub use pointers::Holder;
pub use types::Types;

use syntax::{Declaration, Kind};

/// The files that ship with the tool, by name.
const SHIPPED: [(&str, &str); 6] = [
    ("core.ann", include_str!("../shipped/core.ann")),
    ("pci.ann", include_str!("../shipped/pci.ann")),
    ("net.ann", include_str!("../shipped/net.ann")),
    ("sockets.ann", include_str!("../shipped/sockets.ann")),
    ("sound.ann", include_str!("../shipped/sound.ann")),
    ("block.ann", include_str!("../shipped/block.ann")),
];

/// A place in a file of annotations.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source {
    /// The file's name.
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
}

impl Source {
    fn error(&self, cause: impl Into<String>) -> Error {
        Error { source_place: self.clone(), cause: cause.into() }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// What is wrong with an annotation.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{source_place}: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// Where.
    pub source_place: Source,
    /// What.
    pub cause: String,
}

type Result<T> = std::result::Result<T, Error>;

type Scope = HashMap<Kind, HashMap<String, Arc<Declaration>>>;

/// The declarations of any number of files.
#[derive(Clone, Debug, Default)]
pub struct Annotations {
    /// By the name of a module. Those for every module are under the empty name.
    scopes: HashMap<String, Scope>,
}

impl Annotations {
    /// The largest file, in bytes.
    pub const MAX_SIZE: u64 = 16 << 20;

    /// The annotations that ship with the tool.
    pub fn shipped() -> Self {
        let mut all = Self::default();
        for (name, text) in SHIPPED {
            all.add(name, text.as_bytes()).expect("a test reads the shipped files");
        }
        all
    }

    /// Reads a file. What it declares takes the place of what earlier files said about the same.
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        let start = Source { file: file.into(), line: 1, column: 1 };
        if bytes.len() as u64 > Self::MAX_SIZE {
            return Err(start.error("larger than the limit of 16 MiB"));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let items = parser::parse(lexer::tokens(&text, start)?)?;
        let mut seen = HashMap::new();
        for item in &items {
            if let Some(first) = seen.insert((&item.module, item.kind, &item.name), &item.source) {
                let name = &item.name;
                return Err(item.source.error(format!("{name} is declared already, at {first}")));
            }
        }
        for item in items {
            let scope = self.scopes.entry(item.module).or_default();
            scope.entry(item.kind).or_default().insert(item.name, item.declaration);
        }
        Ok(())
    }

    fn find_in(&self, module: &str, kind: Kind, name: &str) -> Option<&Declaration> {
        self.scopes.get(module)?.get(&kind)?.get(name).map(Arc::as_ref)
    }

    fn find(&self, module: &str, kind: Kind, name: &str) -> Option<&Declaration> {
        self.find_in(module, kind, name).or_else(|| self.find_in("", kind, name))
    }

    fn names_in(&self, module: &str, kind: Kind) -> impl Iterator<Item = &str> + use<'_> {
        let names = self.scopes.get(module).and_then(|scope| scope.get(&kind));
        names.into_iter().flat_map(HashMap::keys).map(String::as_str)
    }
}
