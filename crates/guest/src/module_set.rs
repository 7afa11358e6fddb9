//! A set of modules that holds all that its members need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::module::canonical_name;
use crate::{Kernel, Module, module_files, module_name};

/// The module that rewritten modules depend on.
const RUNTIME: &str = "elfsplit";

/// Modules with their dependencies, hard and soft.
///
/// A name stands for the file that was last offered under it, or else for the kernel's own
/// module. `elfsplit` is built if nobody offers it, unless the kernel has it built in.
pub struct ModuleSet<'k> {
    kernel: &'k Kernel,
    files: BTreeMap<String, PathBuf>,
    /// Read only when needed, because the first time means reading every module of the kernel.
    stock_aliases: Option<BTreeMap<String, Vec<String>>>,
    members: BTreeMap<String, Module>,
    soft_dependencies: BTreeMap<String, Vec<String>>,
}

impl<'k> ModuleSet<'k> {
    /// An empty set that draws on this kernel's modules.
    pub fn new(kernel: &'k Kernel) -> Result<Self> {
        Ok(ModuleSet {
            kernel,
            files: kernel.modules_by_name()?,
            stock_aliases: None,
            members: BTreeMap::new(),
            soft_dependencies: BTreeMap::new(),
        })
    }

    /// Prefers the modules in or below `folder` from now on. They are known by their file names.
    pub fn offer_folder(&mut self, folder: &Path) -> Result<()> {
        let files = module_files(folder)?.into_iter();
        self.files.extend(files.filter_map(|path| Some((module_name(&path)?, path))));
        Ok(())
    }

    /// Prefers this file from now on, whatever it is called, and returns the module's name.
    pub fn offer_file(&mut self, path: &Path) -> Result<String> {
        let name = Module::read(path)?.name().to_owned();
        self.files.insert(name.clone(), path.to_owned());
        Ok(name)
    }

    /// Adds the module with this name, or all those with this alias, and what they need.
    /// Returns the names that it stood for.
    pub fn add(&mut self, name: &str) -> Result<Vec<String>> {
        let names = self.resolve(name)?;
        if names.is_empty() {
            return Err(self.missing(name, None));
        }
        for name in &names {
            self.insert(name, None)?;
        }
        Ok(names)
    }

    /// The members, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.members.values()
    }

    /// The member `name` after all that it cannot load without, each after what it needs.
    pub fn load_order(&self, name: &str) -> Vec<&Module> {
        let mut order = Vec::new();
        self.visit(&canonical_name(name), &mut BTreeSet::new(), &mut order);
        order
    }

    /// The members that `name` would like to have loaded, but can do without.
    pub(crate) fn soft_dependencies(&self, name: &str) -> &[String] {
        self.soft_dependencies.get(name).map_or(&[], Vec::as_slice)
    }

    fn visit<'s>(&'s self, name: &str, seen: &mut BTreeSet<&'s str>, order: &mut Vec<&'s Module>) {
        if let Some(module) = self.members.get(name)
            && seen.insert(module.name())
        {
            module.depends().for_each(|dependency| self.visit(&dependency, seen, order));
            order.push(module);
        }
    }

    fn resolve(&mut self, name: &str) -> Result<Vec<String>> {
        let name = canonical_name(name);
        if name == RUNTIME || self.files.contains_key(&name) {
            return Ok(vec![name]);
        }
        let aliases = match &self.stock_aliases {
            Some(aliases) => aliases,
            None => self.stock_aliases.insert(self.kernel.modules_by_alias()?),
        };
        Ok(aliases.get(&name).cloned().unwrap_or_default())
    }

    fn insert(&mut self, name: &str, needed_by: Option<&str>) -> Result<()> {
        if self.members.contains_key(name) || name == RUNTIME && self.kernel.is_split() {
            return Ok(());
        }
        let module = match self.files.get(name) {
            Some(path) => Module::read(path)?,
            None if name == RUNTIME => Module::read(&self.kernel.elfsplit_module()?)?,
            None => return Err(self.missing(name, needed_by)),
        };
        if module.name() != name {
            let cause = format!("holds the module {}, not {name}", module.name());
            return Err(Error::bad_input(module.path(), cause));
        }
        if let Some(objection) = self.kernel.architecture().objection_to(module.bytes()) {
            return Err(Error::bad_input(module.path(), objection));
        }
        let mut soft = Vec::new();
        for wish in module.soft_depends() {
            soft.extend(self.resolve(wish)?);
        }
        let needed: Vec<String> = module.depends().chain(soft.iter().cloned()).collect();
        self.members.insert(name.to_owned(), module);
        self.soft_dependencies.insert(name.to_owned(), soft);
        needed.iter().try_for_each(|dependency| self.insert(dependency, Some(name)))
    }

    fn missing(&self, name: &str, needed_by: Option<&str>) -> Error {
        Error::MissingModule {
            release: self.kernel.release().into(),
            name: name.into(),
            needed_by: needed_by.map(str::to_owned),
        }
    }
}
