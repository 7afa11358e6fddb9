//! The static objects of a program, and the pointers that they start out with.

use elfmodel::code::{Program, Role, Target};
use elfmodel::elf::constants::{R_X86_64_64, STB_LOCAL, STT_OBJECT};
use elfmodel::elf::{Place, SectionId};
use rustc_hash::FxHashMap;

use super::values::{Region, Root, Term};
use rewrite::calls::CallGraph;
use rewrite::calls::{lists_exports, pointee};

const WORD: i32 = 8;
/// The largest element that an array is thought to have.
const MAX_ELEMENT: i32 = 4096;
/// From this many elements on, a pattern in an object is no accident.
const MIN_ELEMENTS: usize = 4;
/// How many pointers one load from an array gives at most.
const MAX_POINTERS: usize = 256;
/// How far before an array an address may lie that an index brings into it.
const MAX_BEFORE: i32 = 64;
/// How many of the addresses taken before a field may be the start of its structure.
const MAX_STARTS: usize = 3;

/// A variable or a constant, or the bytes between two.
#[derive(Default)]
pub struct Object {
    pub size: i32,
    pub is_writable: bool,
    /// By offset.
    pointers: Vec<(i32, Term)>,
    /// The size of its elements, if it looks like an array.
    stride: Option<i32>,
    /// The offsets inside it whose addresses are taken, in order.
    starts: Vec<i32>,
}

impl Object {
    /// The pointers at an offset, or at that place of any element.
    fn pointers_at(&self, offset: i32, is_indexed: bool) -> impl Iterator<Item = Term> {
        let range = match self.pointers.binary_search_by_key(&offset, |&(at, _)| at) {
            _ if is_indexed => 0..self.pointers.len(),
            Ok(index) => index..index + 1,
            Err(_) => 0..0,
        };
        let stride = self.stride.unwrap_or(WORD);
        let is_in_place = move |at: i32| at.rem_euclid(stride) == offset.rem_euclid(stride);
        self.pointers[range].iter().filter(move |(at, _)| is_in_place(*at)).map(|&(_, term)| term)
    }

    /// Whether it starts out with any pointer.
    pub fn has_pointers(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// The smallest size at which each place of an element always holds the same kind of thing.
    fn find_stride(&self, bytes: &[u8]) -> Option<i32> {
        let (number, data, code) = (1, 2, 3);
        let is_set = |word: &[u8]| word.iter().any(|&byte| byte != 0);
        let mut kinds: Vec<u8> =
            bytes.chunks(WORD as usize).map(|word| if is_set(word) { number } else { 0 }).collect();
        for &(at, term) in &self.pointers {
            match (kinds.get_mut((at / WORD) as usize), term.root) {
                (Some(kind), Root::Known(Region::Function(_))) => *kind = code,
                (Some(kind), Root::Known(Region::Object(_))) => *kind = data,
                _ => {}
            }
        }
        let fits = |words: usize| {
            (0..words).all(|place| {
                let mut used = kinds.iter().skip(place).step_by(words).filter(|&&kind| kind != 0);
                used.next().is_none_or(|first| used.all(|kind| kind == first))
            })
        };
        (WORD..=MAX_ELEMENT.min(self.size / 2))
            .step_by(WORD as usize)
            .find(|stride| self.size % stride == 0 && fits((stride / WORD) as usize))
    }

    /// The displacements with which code may reach an offset: from the object, its element, or a member.
    fn displacements(&self, offset: i32) -> impl Iterator<Item = i32> {
        let in_element = self.stride.filter(|&stride| stride > WORD).map(|stride| offset % stride);
        // No code takes a long array, with pointers all over it, for one structure.
        let elements = self.stride.map_or(1, |stride| (self.size / stride) as usize);
        let is_array =
            in_element.is_some() && (MIN_ELEMENTS..=self.pointers.len()).contains(&elements);
        let in_object = (!is_array).then_some(offset);
        // One start after the field too, for `container_of`.
        let after = self.starts.partition_point(|&start| start <= offset);
        let near = after.saturating_sub(MAX_STARTS)..self.starts.len().min(after + 1);
        self.starts[near].iter().map(move |start| offset - start).chain(in_object).chain(in_element)
    }
}

/// The static objects of a program.
pub struct Data<'p> {
    program: &'p Program<'p>,
    graph: &'p CallGraph,
    /// Where each object starts, in order.
    places: Vec<(SectionId, i64)>,
    pub objects: Vec<Object>,
    /// The functions at each displacement, in the objects that code can come by.
    slots: FxHashMap<i32, Vec<u32>>,
}

impl<'p> Data<'p> {
    pub fn new(program: &'p Program, graph: &'p CallGraph) -> Self {
        let (places, objects) = cut_into_objects(program);
        let mut data = Self { program, graph, places, objects, slots: FxHashMap::default() };
        data.read_pointers();
        let reachable = data.mark_references();
        for (object, &(section, start)) in data.objects.iter_mut().zip(&data.places) {
            if !object.pointers.is_empty() {
                let bytes = program.object[section].data.as_ref();
                let own = bytes.get(start as usize..).unwrap_or_default();
                object.stride = object.find_stride(&own[..own.len().min(object.size as usize)]);
            }
        }
        for (object, _) in data.objects.iter().zip(reachable).filter(|&(_, reachable)| reachable) {
            for &(offset, term) in &object.pointers {
                if let Root::Known(Region::Function(function)) = term.root {
                    for displacement in object.displacements(offset) {
                        data.slots.entry(displacement).or_default().push(function);
                    }
                }
            }
        }
        for functions in data.slots.values_mut() {
            functions.sort_unstable();
            functions.dedup();
        }
        data
    }

    /// The functions that some static structure has at a displacement.
    pub fn functions_at(&self, displacement: i32) -> &[u32] {
        self.slots.get(&displacement).map_or(&[], Vec::as_slice)
    }

    /// An operand's address, unless it is in the middle of code.
    pub fn term(&self, target: Target) -> Option<Term> {
        let Target::Symbol { symbol, addend } = target else {
            let function = pointee(self.program, self.graph, target)?;
            return Some(Root::Known(Region::Function(function as u32)).into());
        };
        let (region, offset) = match self.program.object[symbol].place {
            Place::Section(section) => {
                let address = (self.program.object[symbol].value as i64).wrapping_add(addend);
                let (object, offset) = self.locate(section, address)?;
                (Region::Object(object as u32), offset)
            }
            _ => (Region::Import(symbol.0), addend as i32),
        };
        Some(Term::from(Root::Known(region)).plus(offset, false))
    }

    /// The pointers at an offset of an object, or at that place of any of its elements.
    pub fn pointers_at(&self, object: u32, offset: i32, is_indexed: bool) -> Vec<Term> {
        let (index, object) = (object as usize, &self.objects[object as usize]);
        let own: Vec<_> = object.pointers_at(offset, is_indexed).take(MAX_POINTERS).collect();
        let is_last = self.places.get(index + 1).is_none_or(|next| next.0 != self.places[index].0);
        if !own.is_empty() || !is_indexed || is_last || object.size - MAX_BEFORE > offset {
            return own;
        }
        // `table[i - 1]` names an address before its table.
        let next = self.objects[index + 1].pointers_at(offset.wrapping_sub(object.size), true);
        next.take(MAX_POINTERS).collect()
    }

    fn locate(&self, section: SectionId, address: i64) -> Option<(usize, i32)> {
        let index = self.places.partition_point(|&place| place <= (section, address.max(0)));
        let (found, start) = self.places[index.checked_sub(1)?];
        (found == section).then_some((index - 1, address.wrapping_sub(start) as i32))
    }

    fn read_pointers(&mut self) {
        let program = self.program;
        let to_code = program.pointers.iter().map(|p| (p.section, p.offset, p.target));
        let to_data = program.object.section_ids().flat_map(|section| {
            let words =
                program.object[section].relocations.iter().filter(|r| r.kind == R_X86_64_64);
            words.map(move |r| {
                (section, r.offset, Target::Symbol { symbol: r.symbol, addend: r.addend })
            })
        });
        for (section, offset, target) in to_code.chain(to_data) {
            if let Some(((object, offset), term)) =
                self.locate(section, offset.into()).zip(self.term(target))
            {
                self.objects[object].pointers.push((offset, term));
            }
        }
        self.objects.iter_mut().for_each(|object| object.pointers.sort_unstable());
    }

    /// Notes the addresses taken inside objects, and returns whether code can come by each object.
    ///
    /// Parameters and trace events are found by the loader alone, so only the kernel calls through them.
    fn mark_references(&mut self) -> Vec<bool> {
        let (program, file) = (self.program, &self.program.object);
        let in_code = program.piece_ids().flat_map(|piece| program.operands_in(piece));
        let exports = file.sections.iter().filter(|section| lists_exports(section));
        let exported =
            exports.flat_map(|section| &section.relocations).map(|r| (r.symbol, r.addend));
        let is_linked = file.is_module();
        let globals =
            file.symbols().filter(|(_, symbol)| !is_linked && symbol.binding != STB_LOCAL);
        let named = exported.chain(globals.map(|(id, _)| (id, 0)));
        let mut pending: Vec<(Term, bool)> = in_code
            .map(|(_, operand)| (operand.target, operand.role == Role::Address))
            .chain(named.map(|(symbol, addend)| (Target::Symbol { symbol, addend }, true)))
            .filter_map(|(target, is_address)| Some((self.term(target)?, is_address)))
            .collect();
        let mut reachable = vec![false; self.objects.len()];
        while let Some((term, is_address)) = pending.pop() {
            let Root::Known(Region::Object(index)) = term.root else {
                continue;
            };
            let object = &mut self.objects[index as usize];
            if is_address && (1..object.size).contains(&term.offset) {
                object.starts.push(term.offset);
            }
            if !std::mem::replace(&mut reachable[index as usize], true) {
                pending.extend(object.pointers.iter().map(|&(_, term)| (term, true)));
            }
        }
        for object in &mut self.objects {
            object.starts.sort_unstable();
            object.starts.dedup();
        }
        reachable
    }
}

/// Cuts each section of data where a symbol starts or ends.
fn cut_into_objects(program: &Program) -> (Vec<(SectionId, i64)>, Vec<Object>) {
    let file = &program.object;
    let holds_data = |section: SectionId| file[section].is_loaded() && !file[section].is_code();
    let mut places: Vec<_> =
        file.section_ids().filter(|&id| holds_data(id)).map(|id| (id, 0)).collect();
    for symbol in file.symbols.iter().filter(|symbol| symbol.kind == STT_OBJECT) {
        if let Place::Section(section) = symbol.place
            && holds_data(section)
        {
            let bounds = [symbol.value, symbol.value.saturating_add(symbol.size)];
            places.extend(bounds.map(|bound| (section, bound.min(i32::MAX as u64) as i64)));
        }
    }
    places.sort_unstable();
    places.dedup();
    let objects = places.iter().enumerate().map(|(index, &(section, start))| {
        let next = places.get(index + 1).filter(|next| next.0 == section);
        let end = next.map_or(file[section].data.len() as i64, |next| next.1);
        let size = (end - start).max(0) as i32;
        // Only the kernel gives a tracepoint its probes.
        let is_writable = file[section].is_writable() && file[section].name != "__tracepoints";
        Object { size, is_writable, ..Object::default() }
    });
    let objects = objects.collect();
    (places, objects)
}
