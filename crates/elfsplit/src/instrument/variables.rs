//! Which of the module's variables each function uses. Both ends of a call must agree on those.

use elfmodel::code::{Program, Target};
use elfmodel::elf::constants::STT_OBJECT;
use elfmodel::elf::{Place, SectionId, SymbolId};
use rewrite::calls::CallGraph;

/// Writable sections whose objects are the kernel's bookkeeping, or of which each CPU has its own.
const NOT_STATE: [&str; 4] = [".data.once", ".data..once", ".data..percpu", ".data..ro_after_init"];

pub(super) struct Variables {
    /// Those that more than one function uses.
    pub shared: Vec<SymbolId>,
    /// For each function of the graph, its indices into `shared`, rising.
    pub uses: Vec<Vec<u32>>,
}

impl Variables {
    /// For a module whose bytes are not counted.
    pub fn none(calls: &CallGraph) -> Self {
        Self { shared: Vec::new(), uses: vec![Vec::new(); calls.functions.len()] }
    }

    pub fn new(program: &Program, calls: &CallGraph) -> Self {
        let object = &program.object;
        let holds_state = |section: SectionId| {
            let name = &*object[section].name;
            object[section].is_writable()
                && [".data", ".bss"].iter().any(|start| name.starts_with(start))
                && !NOT_STATE.iter().any(|start| name.starts_with(start))
        };
        let mut places: Vec<_> = (object.symbols())
            .filter(|(_, symbol)| symbol.kind == STT_OBJECT && symbol.size > 0)
            .filter_map(|(id, symbol)| match symbol.place {
                Place::Section(section) if holds_state(section) => {
                    Some((section, symbol.value, id))
                }
                _ => None,
            })
            .collect();
        places.sort_unstable();
        let variable_at = |target: Target| {
            let Target::Symbol { symbol, addend } = target else { return None };
            let Place::Section(section) = object[symbol].place else { return None };
            let offset = object[symbol].value.checked_add_signed(addend)?;
            let before = places.partition_point(|place| (place.0, place.1) <= (section, offset));
            let (holder, start, id) = places[before.checked_sub(1)?];
            (holder == section && offset - start < object[id].size).then_some(id)
        };

        let mut numbers = vec![None; program.pieces.len()];
        (calls.functions.iter().zip(0..))
            .for_each(|(node, n)| numbers[node.piece.index()] = Some(n));
        let mut pairs: Vec<(SymbolId, usize)> = Vec::new();
        for piece in program.piece_ids() {
            if let Some(function) = numbers[program.owner(piece).index()] {
                let used = program.operands_in(piece).filter_map(|(_, o)| variable_at(o.target));
                pairs.extend(used.map(|variable| (variable, function)));
            }
        }
        pairs.sort_unstable();
        pairs.dedup();

        let mut variables = Self::none(calls);
        for users in pairs.chunk_by(|a, b| a.0 == b.0).filter(|users| users.len() > 1) {
            let index = variables.shared.len() as u32;
            users.iter().for_each(|&(_, function)| variables.uses[function].push(index));
            variables.shared.push(users[0].0);
        }
        variables
    }
}
