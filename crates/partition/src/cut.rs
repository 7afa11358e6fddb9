//! The minimum cut among the functions whose side is still open.

use std::collections::VecDeque;

use ethnum::I256;
use profile::Side;

use crate::Problem;
use crate::problem::Edge;

/// A function whose side is open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub function: usize,
    pub size: u64,
    /// The cost of its edges to the settled kernel side, less that of those to the settled user side.
    pub pull: I256,
}

/// Functions whose side is open, with the edges among them. Those name members by their index.
#[derive(Debug, Default)]
pub(crate) struct Region {
    pub members: Vec<Member>,
    pub edges: Vec<Edge>,
}

impl Region {
    /// All the functions that are not fixed.
    pub fn of(problem: &Problem) -> Self {
        let member = |function| Member {
            function,
            size: problem.profile.functions.get(function).map_or(0, |f| f.size.into()),
            pull: I256::ZERO,
        };
        let whole = Self {
            members: (0..problem.fixed.len()).map(member).collect(),
            edges: problem.edges.clone(),
        };
        let rank = |side: &Option<Side>| match side {
            Some(Side::Kernel) => 0,
            None => 1,
            Some(Side::User) => 2,
        };
        whole.divide(&problem.fixed.iter().map(rank).collect::<Vec<_>>(), 3).swap_remove(1)
    }

    /// Divides the members into `count` parts. To each part, the lower ones are the kernel side and
    /// the higher ones the user side.
    pub fn divide(mut self, parts: &[usize], count: usize) -> Vec<Self> {
        for edge in &self.edges {
            let [a, b] = edge.ends;
            if parts[a] != parts[b] {
                let (lower, higher) = if parts[a] < parts[b] { (a, b) } else { (b, a) };
                self.members[lower].pull -= edge.cost;
                self.members[higher].pull += edge.cost;
            }
        }
        let mut regions: Vec<Self> = std::iter::repeat_with(Self::default).take(count).collect();
        let mut indices = Vec::with_capacity(parts.len());
        for (member, &part) in self.members.into_iter().zip(parts) {
            indices.push(regions[part].members.len());
            regions[part].members.push(member);
        }
        for edge in self.edges.into_iter().filter(|edge| parts[edge.ends[0]] == parts[edge.ends[1]])
        {
            regions[parts[edge.ends[0]]]
                .edges
                .push(Edge { ends: edge.ends.map(|end| indices[end]), ..edge });
        }
        regions
    }

    /// For each member, whether it is in the smallest kernel side that minimizes
    /// `cost_weight * cut cost + size_weight * kernel size`.
    pub fn smallest_best(&self, cost_weight: I256, size_weight: I256) -> Vec<bool> {
        Network::new(self, cost_weight, size_weight).saturate()
    }
}

const UNREACHED: u32 = u32::MAX;

/// One direction of an edge.
#[derive(Clone, Copy, Default)]
struct Arc {
    head: u32,
    reverse: u32,
    room: I256,
}

/// Push-relabel. Flow starts at the members that would rather be in user space, and ends at those
/// that would rather be in the kernel. Who can still reach an unfilled end is on the kernel side.
struct Network {
    /// Where each node's arcs start, and one more.
    starts: Vec<usize>,
    arcs: Vec<Arc>,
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
        for &Edge { ends: [a, b], cost } in &region.edges {
            let room = cost * cost_weight;
            arcs[free[a]] = Arc { head: b as u32, reverse: free[b] as u32, room };
            arcs[free[b]] = Arc { head: a as u32, reverse: free[a] as u32, room };
            free[a] += 1;
            free[b] += 1;
        }
        let excess = region
            .members
            .iter()
            .map(|member| I256::from(member.size) * size_weight - member.pull * cost_weight);
        Self { starts, arcs, excess: excess.collect(), heights: vec![0; count] }
    }

    fn saturate(mut self) -> Vec<bool> {
        loop {
            // Farthest first, so that flow gathers on its way.
            let reached = self.measure_heights();
            let mut active: VecDeque<_> =
                reached.into_iter().rev().filter(|&node| self.excess[node] > 0).collect();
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

    /// Makes the heights exact, and returns the nodes that have one, lowest first.
    fn measure_heights(&mut self) -> Vec<usize> {
        let mut reached: Vec<_> =
            (0..self.excess.len()).filter(|&node| self.excess[node] < 0).collect();
        self.heights.fill(UNREACHED);
        reached.iter().for_each(|&node| self.heights[node] = 0);
        let mut next = 0;
        while let Some(&node) = reached.get(next) {
            next += 1;
            for arc in &self.arcs[self.starts[node]..self.starts[node + 1]] {
                let tail = arc.head as usize;
                if self.heights[tail] == UNREACHED && self.arcs[arc.reverse as usize].room > 0 {
                    self.heights[tail] = self.heights[node] + 1;
                    reached.push(tail);
                }
            }
        }
        reached
    }

    /// Pushes a node's excess downhill, and lifts the node if some is left. Returns the work done.
    fn discharge(&mut self, node: usize, active: &mut VecDeque<usize>) -> usize {
        let mut lowest = UNREACHED;
        for (work, index) in (1..).zip(self.starts[node]..self.starts[node + 1]) {
            let Arc { head, reverse, room } = self.arcs[index];
            let head = head as usize;
            if room == 0 {
                continue;
            }
            if self.heights[head] >= self.heights[node] {
                lowest = lowest.min(self.heights[head]);
                continue;
            }
            let amount = room.min(self.excess[node]);
            self.arcs[index].room -= amount;
            self.arcs[reverse as usize].room += amount;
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
