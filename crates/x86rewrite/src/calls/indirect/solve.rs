//! Which known addresses a value may be.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::MAX_TARGETS;
use super::data::Data;
use super::embedding::{COMMON, Embeddings};
use super::facts::Facts;
use super::stores::{self, Cell, is_open_structure};
use super::values::{Region, Root, Term, Value};
use rewrite::calls::CallGraph;

/// How many loads in a row are followed.
const MAX_LOADS: u8 = 4;
/// Through how many terms an argument or a result is followed, and to how many loads.
const MAX_SOURCES: usize = 256;
const MAX_SOURCE_LOADS: usize = 8;
/// A value keeps this many addresses at most.
const MAX_ADDRESSES: usize = 256;
/// A copy of a word that may be more addresses than this is taken for a copy of something else.
const MAX_COPIED: usize = 32;
/// Up to this many functions, a displacement's are all taken even though some table was found.
const FEW: usize = 8;

/// What a value may be.
#[derive(Default)]
struct Contents {
    terms: Vec<Term>,
    /// Whether it may also come from where it cannot be followed.
    is_open: bool,
}

impl Contents {
    fn functions(&self) -> impl Iterator<Item = u32> {
        self.terms.iter().filter_map(|term| match term.root {
            Root::Known(Region::Function(function)) => Some(function),
            _ => None,
        })
    }

    /// Adds `other`, moved by the offset of `by`.
    fn add(&mut self, other: &Self, by: Option<Term>) {
        let moved = |term: &Term| by.map_or(*term, |by| term.plus(by.offset, by.is_indexed));
        self.terms.extend(other.terms.iter().map(moved));
        self.is_open |= other.is_open;
    }

    fn finish(mut self) -> Rc<Self> {
        self.terms.sort_unstable();
        self.terms.dedup();
        // One function too many makes a site as vague as any number would.
        let most = if self.functions().count() == self.terms.len() {
            MAX_TARGETS + 1
        } else {
            MAX_ADDRESSES
        };
        if self.terms.len() > most {
            self.terms.truncate(most);
            self.is_open = true;
        }
        self.terms.shrink_to_fit();
        Rc::new(self)
    }
}

/// What a search is for, and how much further it may go.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Search {
    /// Functions, or else the data that leads to them.
    wants_code: bool,
    loads: u8,
    fields: Fields,
}

/// Which fields a search looks in. Without a limit, copies would merge all fields into one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fields {
    All,
    /// All, but only for the constants that are stored there, and not once a table is found.
    Direct,
    /// Those with a telling displacement, since this is what a copy reads.
    Telling,
    None,
}

pub struct Solver<'s> {
    graph: &'s CallGraph,
    data: &'s Data<'s>,
    facts: &'s Facts,
    embeddings: &'s Embeddings,
    stores: Rc<FxHashMap<Cell, Vec<Value>>>,
    /// The regions that code stores to by name.
    written: FxHashSet<Region>,
    /// The functions that code passes to the kernel.
    callbacks: Vec<u32>,
    origins: FxHashMap<Root, Rc<Contents>>,
    roots: FxHashMap<(Root, Search), Rc<Contents>>,
    cells: FxHashMap<(Cell, Search), Rc<Contents>>,
}

impl<'s> Solver<'s> {
    pub fn new(
        graph: &'s CallGraph,
        data: &'s Data,
        facts: &'s Facts,
        embeddings: &'s Embeddings,
    ) -> Self {
        let stores = Rc::new(stores::by_cell(data, facts, embeddings));
        let mut callbacks: Vec<_> = facts.callbacks.iter().map(|&(function, _)| function).collect();
        callbacks.sort_unstable();
        callbacks.dedup();
        callbacks.truncate(MAX_TARGETS + 1);
        let region = |cell: &Cell| match *cell {
            Cell::Exact(region, _) => Some(region),
            Cell::Field(_) => None,
        };
        let written = stores.keys().filter_map(region).collect();
        let (origins, roots, cells) = Default::default();
        Self { graph, data, facts, embeddings, stores, written, callbacks, origins, roots, cells }
    }

    /// The functions that a pointer may lead to, in order, unless they are too many.
    pub fn targets(&mut self, pointer: Value, fields: Fields) -> Option<Vec<u32>> {
        let terms = &self.facts.values[pointer];
        let mut found = Contents::default();
        let search = Search { wants_code: true, loads: MAX_LOADS, fields };
        self.resolve(terms, search, &mut found);
        let mut targets: Vec<_> = found.functions().collect();
        // A function that the kernel returns can be one that it was given.
        if terms.iter().any(|term| term.root == Root::Unknown) {
            targets.extend(&self.callbacks);
        }
        targets.sort_unstable();
        targets.dedup();
        (targets.len() <= MAX_TARGETS).then_some(targets)
    }

    /// Adds the known addresses that terms may be, as far as the search wants them.
    fn resolve(&mut self, terms: &[Term], search: Search, found: &mut Contents) {
        for &term in terms {
            match term.root {
                _ if search.wants_code && term.offset != 0 => {}
                Root::Known(Region::Function(_)) if search.wants_code => found.terms.push(term),
                Root::Known(Region::Object(_) | Region::Frame(_)) if !search.wants_code => {
                    let is_useful = self.may_hold_pointers(term);
                    found.terms.extend(is_useful.then_some(term));
                    found.is_open |= !is_useful;
                }
                Root::Known(Region::Import(_)) | Root::Unknown => found.is_open = true,
                Root::Known(_) => {}
                root => found.add(&self.root(root, search), Some(term)),
            }
        }
    }

    fn may_hold_pointers(&self, term: Term) -> bool {
        match term.root {
            Root::Known(Region::Object(index))
                if term.is_indexed || self.data.objects[index as usize].has_pointers() =>
            {
                true
            }
            Root::Known(region) => self.written.contains(&region),
            _ => false,
        }
    }

    /// What a load, an argument or a result may be.
    fn root(&mut self, root: Root, search: Search) -> Rc<Contents> {
        if let Some(known) = self.roots.get(&(root, search)) {
            return Rc::clone(known);
        }
        let mut found = Contents::default();
        match root {
            Root::Load(_) if search.loads == 0 => found.is_open = true,
            Root::Load(address) => {
                self.load(address, Search { loads: search.loads - 1, ..search }, &mut found);
            }
            _ => {
                let origins = self.origins(root);
                found.is_open = origins.is_open;
                self.resolve(&origins.terms, search, &mut found);
            }
        }
        Rc::clone(self.roots.entry((root, search)).or_insert(found.finish()))
    }

    /// The constants and loads that an argument or a result comes from.
    fn origins(&mut self, root: Root) -> Rc<Contents> {
        if let Some(known) = self.origins.get(&root) {
            return Rc::clone(known);
        }
        let mut found = Contents::default();
        let (mut queue, mut seen) = (vec![Term::from(root)], FxHashSet::default());
        let (mut next, mut loads) = (0, 0);
        while let Some(&term) = queue.get(next) {
            next += 1;
            match term.root {
                Root::Argument(..) | Root::Result(_) => {
                    found.is_open |= matches!(term.root, Root::Argument(function, _)
                        if self.graph.functions[function as usize].is_entry);
                    let sources = self.facts.sources.get(&term.root).into_iter().flatten();
                    let terms = sources.flat_map(|&source| &self.facts.values[source]);
                    let moved = terms.map(|source| source.plus(term.offset, term.is_indexed));
                    let room = MAX_SOURCES - queue.len();
                    queue.extend(moved.filter(|&source| seen.insert(source)).take(room));
                    found.is_open |= queue.len() == MAX_SOURCES;
                }
                Root::Load(_) if loads == MAX_SOURCE_LOADS => found.is_open = true,
                other => {
                    loads += usize::from(matches!(other, Root::Load(_)));
                    found.terms.push(term);
                }
            }
        }
        Rc::clone(self.origins.entry(root).or_insert(found.finish()))
    }

    /// Adds what the word at an address may be.
    fn load(&mut self, address: Value, search: Search, found: &mut Contents) {
        let terms = &self.facts.values[address];
        let mut bases = Contents::default();
        self.resolve(terms, Search { wants_code: false, ..search }, &mut bases);
        if !search.wants_code && bases.terms.len() > MAX_COPIED {
            bases = Contents { terms: Vec::new(), is_open: true };
        }
        bases.terms.iter().for_each(|&base| self.load_exactly(base, search, found));
        let has_table = found.functions().next().is_some();
        if has_table && search.fields == Fields::Direct {
            return;
        }

        let is_constant = |base: &Term| {
            matches!(base.root, Root::Known(Region::Object(index))
                if !self.data.objects[index as usize].is_writable)
        };
        if bases.is_open || !bases.terms.iter().all(is_constant) {
            let is_indexed = terms.iter().any(|term| term.is_indexed);
            for &displacement in self.embeddings.displacements(address) {
                let mut stored = Contents::default();
                self.load_field(displacement, is_indexed, search, &mut stored);
                if !has_table || displacement >= COMMON || stored.terms.len() <= FEW {
                    found.add(&stored, None);
                }
                found.is_open = true;
            }
        }
        found.is_open |= bases.is_open;
        if bases.is_open && search.wants_code && search.fields != Fields::None {
            // The kernel hands static structures back: a device's id, an attribute, an inode's operations.
            for term in terms.iter().filter(|term| !matches!(term.root, Root::Known(_))) {
                let functions = self.data.functions_at(term.offset);
                if functions.len() <= FEW || !has_table && search.fields != Fields::Telling {
                    let term = |&function| Term::from(Root::Known(Region::Function(function)));
                    found.terms.extend(functions.iter().take(MAX_TARGETS + 1).map(term));
                }
            }
        }
    }

    fn load_exactly(&mut self, base: Term, search: Search, found: &mut Contents) {
        let Root::Known(region) = base.root else {
            return;
        };
        if let Region::Object(index) = region {
            for pointer in self.data.pointers_at(index, base.offset, base.is_indexed) {
                self.resolve(&[pointer], search, found);
            }
            if !self.data.objects[index as usize].is_writable {
                return;
            }
        }
        found.add(&self.cell(Cell::Exact(region, base.offset), search), None);
        if is_open_structure(self.data, region) && base.offset >= COMMON {
            self.load_field(base.offset, base.is_indexed, search, found);
        }
    }

    /// An indexed load goes on through the following fields for as long as they hold functions.
    fn load_field(
        &mut self,
        displacement: i32,
        is_indexed: bool,
        search: Search,
        found: &mut Contents,
    ) {
        found.is_open = true;
        let is_telling = displacement >= COMMON;
        let constants = Search { loads: 0, fields: Fields::None, ..search };
        let inner = match search.fields {
            Fields::All if is_telling => Search { fields: Fields::Telling, ..search },
            Fields::All => Search { fields: Fields::None, ..search },
            Fields::Telling if is_telling => Search { fields: Fields::None, ..search },
            Fields::Direct => constants,
            Fields::Telling | Fields::None => return,
        };
        found.add(&self.cell(Cell::Field(displacement), inner), None);
        let elements = if is_indexed && search.wants_code { MAX_TARGETS as i32 } else { 1 };
        for element in 1..elements {
            let cell = Cell::Field(displacement.wrapping_add(8 * element));
            let contents = self.cell(cell, constants);
            if contents.terms.is_empty() {
                break;
            }
            found.add(&contents, None);
        }
    }

    /// What code stores in a cell.
    fn cell(&mut self, cell: Cell, search: Search) -> Rc<Contents> {
        if let Some(known) = self.cells.get(&(cell, search)) {
            return Rc::clone(known);
        }
        let stores = Rc::clone(&self.stores);
        let stored = stores.get(&cell).map_or(&[][..], Vec::as_slice);
        let mut found = Contents { terms: Vec::new(), is_open: stored.is_empty() };
        for &value in stored {
            let mut one = Contents::default();
            self.resolve(&self.facts.values[value], search, &mut one);
            let is_copy =
                self.facts.values[value].iter().any(|term| matches!(term.root, Root::Load(_)));
            if is_copy && one.terms.len() > MAX_COPIED {
                found.is_open = true;
            } else {
                found.add(&one, None);
            }
        }
        if matches!(cell, Cell::Field(_)) {
            // A field seldom points into a stack, but many seem to.
            found.terms.retain(|term| !matches!(term.root, Root::Known(Region::Frame(_))));
        }
        Rc::clone(self.cells.entry((cell, search)).or_insert(found.finish()))
    }
}
