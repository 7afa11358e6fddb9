//! The types that a module can name: its own, those of the modules it depends on, and the kernel's.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use btf::{Btf, Namespace, Type};
use elfmodel::elf::Object;
use elfmodel::{Error, Result, modinfo};

type ModuleReader = dyn Fn(&str) -> Option<Vec<u8>> + Send + Sync;

/// The C types of a kernel and its modules. A clone shares what has been read.
#[derive(Clone)]
pub struct KernelTypes {
    core: Option<Arc<Btf>>,
    read_module: Arc<ModuleReader>,
    modules: Arc<Mutex<HashMap<String, Option<Arc<Btf>>>>>,
}

impl fmt::Debug for KernelTypes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("KernelTypes").finish_non_exhaustive()
    }
}

fn refusal(error: btf::Error) -> Error {
    match error {
        btf::Error::Container(error) => error,
        other => Error::Types(other.to_string()),
    }
}

impl KernelTypes {
    /// From a `vmlinuz`, a `vmlinux` or `/sys/kernel/btf/vmlinux`.
    pub fn new(image: &[u8]) -> Result<Self> {
        let core = Some(Arc::new(Btf::of_kernel(image).map_err(refusal)?));
        Ok(Self { core, read_module: Arc::new(|_| None), modules: Arc::default() })
    }

    /// No types: calls and contexts are counted, and bytes are unknown. MIPS32 modules get this
    /// whatever is given.
    pub fn none() -> Self {
        Self { core: None, read_module: Arc::new(|_| None), modules: Arc::default() }
    }

    /// Adds a way from a name in `depends` to that module's uncompressed file.
    ///
    /// Without it, calls into other modules are counted, and their bytes are not.
    pub fn with_modules(
        self,
        read: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self { read_module: Arc::new(read), modules: Arc::default(), ..self }
    }

    fn dependency(&self, name: &str) -> Option<Arc<Btf>> {
        let modules = || self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = modules().get(name) {
            return known.clone();
        }
        let file = (self.read_module)(name);
        let types =
            file.and_then(|file| Btf::of_module(&file, self.core.as_ref()?).ok()?).map(Arc::new);
        modules().insert(name.into(), types.clone());
        types
    }

    pub(crate) fn of_module(&self, file: &[u8], object: &Object) -> Result<ModuleTypes> {
        let Some(core) = self.core.as_ref().filter(|_| !object.layout().is_mips()) else {
            return Ok(ModuleTypes { own: None, others: Vec::new() });
        };
        let entries = modinfo::entries(object);
        let depends = entries.iter().filter(|(key, _)| key == "depends");
        let names = depends.flat_map(|(_, list)| list.split(',')).filter(|name| !name.is_empty());
        Ok(ModuleTypes {
            own: Btf::of_module(file, core).map_err(refusal)?,
            others: names.filter_map(|name| self.dependency(name)).chain([core.clone()]).collect(),
        })
    }
}

/// What one module sees.
pub(crate) struct ModuleTypes {
    pub own: Option<Btf>,
    /// The modules that it depends on, and last the kernel.
    others: Vec<Arc<Btf>>,
}

impl ModuleTypes {
    pub fn has_kernel(&self) -> bool {
        !self.others.is_empty()
    }

    pub fn others(&self) -> impl Iterator<Item = &Btf> {
        self.others.iter().map(Arc::as_ref)
    }

    pub fn find_own(&self, namespace: Namespace, name: &str) -> Option<Type<'_>> {
        self.own.as_ref()?.find_own(namespace, name)
    }

    pub fn find_other(&self, namespace: Namespace, name: &str) -> Option<Type<'_>> {
        self.others.iter().find_map(|btf| btf.find_own(namespace, name))
    }

    pub fn find(&self, namespace: Namespace, name: &str) -> Option<Type<'_>> {
        self.find_own(namespace, name).or_else(|| self.find_other(namespace, name))
    }

    /// Whether a structure is the module's own. Its BTF also repeats many that are not, and C lets
    /// it give another's name to one that is.
    pub fn is_own(&self, ty: Type) -> bool {
        let mut namesakes =
            self.others.iter().filter_map(|btf| btf.find_own(Namespace::Tag, ty.name()));
        self.own.as_ref().is_some_and(|own| ty.is_defined_in(own))
            && !namesakes.any(|other| other.size() == ty.size())
    }
}
