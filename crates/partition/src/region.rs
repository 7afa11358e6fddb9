//! The functions whose side is still open, with all settled ones folded into their weights.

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

impl Member {
    /// What it adds to the objective by being in the kernel, apart from its edges to other members.
    pub fn burden(&self, cost_weight: I256, size_weight: I256) -> I256 {
        I256::from(self.size) * size_weight - self.pull * cost_weight
    }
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
        whole.settle(&problem.fixed)
    }

    /// Divides the members into `count` parts. To each part, the lower ones are the kernel side and
    /// the higher ones the user side.
    fn divide(mut self, parts: &[usize], count: usize) -> Vec<Self> {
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

    /// The members with no side yet.
    pub fn settle(self, sides: &[Option<Side>]) -> Self {
        let rank = |side: &Option<Side>| match side {
            Some(Side::Kernel) => 0,
            None => 1,
            Some(Side::User) => 2,
        };
        self.divide(&sides.iter().map(rank).collect::<Vec<_>>(), 3).swap_remove(1)
    }

    /// The members on the kernel side, and the others.
    pub fn halve(self, in_kernel: &[bool]) -> [Self; 2] {
        let parts: Vec<_> = in_kernel.iter().map(|&stays| usize::from(!stays)).collect();
        self.divide(&parts, 2).try_into().expect("two parts")
    }

    /// Parts with no edge between them do not affect each other, and most are single functions.
    pub fn connected_parts(self) -> Vec<Self> {
        fn root(parents: &mut [usize], mut node: usize) -> usize {
            while parents[node] != node {
                parents[node] = parents[parents[node]];
                node = parents[node];
            }
            node
        }
        let mut parents: Vec<_> = (0..self.members.len()).collect();
        for edge in &self.edges {
            let [a, b] = edge.ends.map(|end| root(&mut parents, end));
            parents[a.max(b)] = a.min(b);
        }
        // A root is the first member of its part.
        let (mut parts, mut count) = (Vec::with_capacity(parents.len()), 0);
        for node in 0..parents.len() {
            let root = root(&mut parents, node);
            parts.push(if root == node { count } else { parts[root] });
            count += usize::from(root == node);
        }
        self.divide(&parts, count)
    }

    pub fn functions(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|member| member.function)
    }
}
