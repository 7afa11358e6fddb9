//! Finds the function that each cold part and fragment belongs to.
//!
//! Names cannot tell, since static functions may share one. Control flow can.

use std::collections::HashMap;

use super::{Kind, PieceId, Program};

/// The name of the function that a cold part is named after, and the rest of the part's name.
pub(super) fn split_cold_name(name: &str) -> Option<(&str, &str)> {
    let (parent, suffix) = name.split_at(name.find('.').and_then(|_| name.rfind(".cold"))?);
    let number = &suffix[".cold".len()..];
    let is_numbered =
        number.strip_prefix('.').is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_digit()));
    (number.is_empty() || is_numbered).then_some((parent, suffix))
}

impl Kind {
    /// What a function symbol with this name stands for.
    pub fn of_function(name: &str) -> Self {
        if split_cold_name(name).is_some() { Self::Cold } else { Self::Function }
    }
}

impl Program<'_> {
    /// The function that a piece belongs to, or the piece itself.
    #[inline]
    pub fn owner(&self, piece: PieceId) -> PieceId {
        self[piece].parent.unwrap_or(piece)
    }

    /// Sets the parent of every cold part and fragment that has one.
    pub fn find_parents(&mut self) {
        let is_part = |kind| matches!(kind, Kind::Cold | Kind::Fragment);
        if !self.pieces.iter().any(|piece| is_part(piece.kind)) {
            return;
        }
        let parts: Vec<Vec<_>> = self.map_pieces(|piece| {
            let edges = self[piece].lifted_operands().iter().filter(|it| it.role.is_edge());
            let reached = edges.filter_map(|edge| Some(self.piece_of(edge.target.label()?)));
            reached.filter(|&part| part != piece && is_part(self[part].kind)).collect()
        });
        let claim_reached = |program: &mut Self, mut pending: Vec<PieceId>| {
            while let Some(piece) = pending.pop() {
                for &part in &parts[piece.index()] {
                    if program[part].parent.is_none() {
                        program[part].parent = Some(program.owner(piece));
                        pending.push(part);
                    }
                }
            }
        };
        let roots = self
            .piece_ids()
            .filter(|&id| matches!(self[id].kind, Kind::Function | Kind::Unnamed))
            .collect();
        claim_reached(self, roots);
        let adopted = self.adopt_by_name();
        claim_reached(self, adopted);
    }

    /// For each cold part, the pieces that the pointers next to those into it lead into.
    fn table_neighbours(&self) -> HashMap<PieceId, Vec<PieceId>> {
        let mut neighbours = HashMap::<_, Vec<_>>::new();
        let size = self.object.layout().pointer_size() as u32;
        for pair in self.pointers.windows(2) {
            let are_adjacent =
                (pair[0].section, pair[0].offset + size) == (pair[1].section, pair[1].offset);
            let labels =
                pair[0].target.label().zip(pair[1].target.label()).filter(|_| are_adjacent);
            let Some((a, b)) = labels.map(|(a, b)| (self.piece_of(a), self.piece_of(b))) else {
                continue;
            };
            for (part, other) in
                [(a, b), (b, a)].into_iter().filter(|it| self[it.0].kind == Kind::Cold)
            {
                neighbours.entry(part).or_default().push(other);
            }
        }
        neighbours
    }

    /// For the cold parts that only a jump table, or nothing at all, leads to.
    fn adopt_by_name(&mut self) -> Vec<PieceId> {
        let orphans: Vec<_> = self
            .piece_ids()
            .filter(|&id| self[id].kind == Kind::Cold && self[id].parent.is_none())
            .collect();
        if orphans.is_empty() {
            return orphans;
        }
        let functions = self.piece_ids().filter(|&id| self[id].kind == Kind::Function);
        let by_name: HashMap<String, PieceId> = functions.map(|id| (self.name(id), id)).collect();
        let mut in_tables = self.table_neighbours();
        let mut adopted = Vec::new();
        for part in orphans {
            let name = self.name(part);
            let Some((name, _)) = split_cold_name(&name) else { continue };
            // Of several with that name, it is the one that it goes back to or shares a table with.
            let edges = self[part].lifted_operands().iter().filter(|it| it.role.is_edge());
            let inner = edges.filter(|edge| self.entered_function(edge.target).is_none());
            let rejoined = inner.filter_map(|edge| Some(self.piece_of(edge.target.label()?)));
            let mut near = rejoined.chain(in_tables.remove(&part).into_iter().flatten());
            let found = near.find(|&id| self[id].kind == Kind::Function && self.name(id) == name);
            self[part].parent = found.or_else(|| by_name.get(name).copied());
            adopted.extend(self[part].parent.map(|_| part));
        }
        adopted
    }
}
