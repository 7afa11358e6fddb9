//! The minimum cut among the functions whose side is still open.

use std::collections::VecDeque;

use ethnum::I256;
use profile::Side;

use crate::problem::Edge;
use crate::region::Region;

impl Region {
    /// For each member, whether it is in the smallest kernel side that minimizes
    /// `cost_weight * cut cost + size_weight * kernel size`.
    pub fn smallest_best(&self, cost_weight: I256, size_weight: I256) -> Vec<bool> {
        Network::new(self, cost_weight, size_weight).saturate()
    }

    /// Sides that members have in every partition that is within `margin` of that minimum.
    ///
    /// Once the flow is greatest, a partition exceeds the minimum by the excess that it has in the
    /// kernel, the lack that it has in user space, and the room on arcs from there to the kernel.
    pub fn sides_within(
        &self,
        cost_weight: I256,
        size_weight: I256,
        margin: I256,
    ) -> Vec<Option<Side>> {
        let mut network = Network::new(self, cost_weight, size_weight);
        network.saturate();
        let Network { starts, arcs, rooms, excess, .. } = network;
        let side = |&excess: &I256| {
            (excess.abs() > margin).then_some(if excess > 0 { Side::User } else { Side::Kernel })
        };
        let mut sides: Vec<_> = excess.iter().map(side).collect();
        let mut pending: Vec<_> = (0..sides.len()).filter(|&node| sides[node].is_some()).collect();
        while let Some(node) = pending.pop() {
            for index in starts[node]..starts[node + 1] {
                let arc = arcs[index];
                let is_user = sides[node] == Some(Side::User);
                let room = rooms[if is_user { index } else { arc.reverse as usize }];
                if room > margin && sides[arc.head as usize].is_none() {
                    sides[arc.head as usize] = sides[node];
                    pending.push(arc.head as usize);
                }
            }
        }
        sides
    }
}

const UNREACHED: u32 = u32::MAX;

/// One direction of an edge. Searches read only this, so it is small enough to stay in the cache.
#[derive(Clone, Copy, Default)]
struct Arc {
    head: u32,
    reverse: u32,
    has_room: bool,
    reverse_has_room: bool,
}

/// Push-relabel. Flow starts at the members that would rather be in user space, and ends at those
/// that would rather be in the kernel. Who can still reach an unfilled end is on the kernel side.
struct Network {
    /// Where each node's arcs start, and one more.
    starts: Vec<usize>,
    arcs: Vec<Arc>,
    /// For each arc, the flow that it can still take.
    rooms: Vec<I256>,
    /// Flow that a node has to pass on; negative where it can still take some.
    excess: Vec<I256>,
    /// A lower bound on the arcs from a node to one that can take flow.
    heights: Vec<u32>,
}

impl Network {
    fn new(region: &Region, cost_weight: I256, size_weight: I256) -> Self {
        let count = region.members.len();
        let mut starts = vec![0; count + 1];
        region.edges.iter().flat_map(|edge| edge.ends).for_each(|end| starts[end + 1] += 1);
        (0..count).for_each(|node| starts[node + 1] += starts[node]);

        let mut free = starts.clone();
        let mut arcs = vec![Arc::default(); 2 * region.edges.len()];
        let mut rooms = vec![I256::ZERO; arcs.len()];
        for &Edge { ends: [a, b], cost } in &region.edges {
            let room = cost * cost_weight;
            for (tail, head) in [(a, b), (b, a)] {
                let (reverse, has_room) = (free[head] as u32, room > 0);
                arcs[free[tail]] =
                    Arc { head: head as u32, reverse, has_room, reverse_has_room: has_room };
                rooms[free[tail]] = room;
            }
            free[a] += 1;
            free[b] += 1;
        }
        let excess = region.members.iter().map(|member| member.burden(cost_weight, size_weight));
        Self { starts, arcs, rooms, excess: excess.collect(), heights: vec![0; count] }
    }

    fn saturate(&mut self) -> Vec<bool> {
        loop {
            self.measure_heights();
            // In the order of memory. Farthest first takes a few less rounds, but more time.
            let mut active: VecDeque<_> = (0..self.heights.len())
                .filter(|&node| self.heights[node] != UNREACHED && self.excess[node] > 0)
                .collect();
            if active.is_empty() {
                return self.heights.iter().map(|&height| height != UNREACHED).collect();
            }
            // Heights go stale, so they are measured again after as much work as that takes.
            let mut work = 0;
            while let Some(node) = active.pop_front().filter(|_| work <= self.arcs.len()) {
                work += self.discharge(node, &mut active);
            }
        }
    }

    /// Makes the heights exact.
    fn measure_heights(&mut self) {
        let mut reached: Vec<_> =
            (0..self.excess.len()).filter(|&node| self.excess[node] < 0).collect();
        self.heights.fill(UNREACHED);
        reached.iter().for_each(|&node| self.heights[node] = 0);
        let mut next = 0;
        while let Some(&node) = reached.get(next) {
            next += 1;
            for arc in &self.arcs[self.starts[node]..self.starts[node + 1]] {
                let tail = arc.head as usize;
                if arc.reverse_has_room && self.heights[tail] == UNREACHED {
                    self.heights[tail] = self.heights[node] + 1;
                    reached.push(tail);
                }
            }
        }
    }

    /// Pushes a node's excess downhill, and lifts the node if some is left. Returns the work done.
    fn discharge(&mut self, node: usize, active: &mut VecDeque<usize>) -> usize {
        let mut lowest = UNREACHED;
        for (work, index) in (1..).zip(self.starts[node]..self.starts[node + 1]) {
            let Arc { head, reverse, has_room, .. } = self.arcs[index];
            let (head, reverse) = (head as usize, reverse as usize);
            if !has_room {
                continue;
            }
            if self.heights[head] >= self.heights[node] {
                lowest = lowest.min(self.heights[head]);
                continue;
            }
            let amount = self.rooms[index].min(self.excess[node]);
            self.rooms[index] -= amount;
            self.rooms[reverse] += amount;
            let has_room = self.rooms[index] > 0;
            (self.arcs[index].has_room, self.arcs[index].reverse_has_room) = (has_room, true);
            (self.arcs[reverse].has_room, self.arcs[reverse].reverse_has_room) = (true, has_room);
            self.excess[node] -= amount;
            let was_idle = self.excess[head] <= 0;
            self.excess[head] += amount;
            if was_idle && self.excess[head] > 0 {
                active.push_back(head);
            }
            if self.excess[node] == 0 {
                return work;
            }
        }
        let has_way = (lowest as usize) < self.heights.len();
        self.heights[node] = if has_way { lowest + 1 } else { UNREACHED };
        if has_way {
            active.push_back(node);
        }
        self.starts[node + 1] - self.starts[node]
    }
}
