//! Every partition that is best for some λ.
//!
//! Take a region that is all in user space at one λ and all in the kernel at a higher one, and cut
//! it at the λ where those two tie. If nothing is better there, the region moves as one, and that λ
//! is a breakpoint. Otherwise the cut divides it into a part that moves sooner and one that moves
//! later, and each is such a region again. So each cut is made on a smaller graph than the last.

use std::cmp::Ordering;

use ethnum::I256;
use profile::Side;
use serde::Serialize;

use crate::Problem;
use crate::nanoseconds::to_nanoseconds;
use crate::region::Region;

/// A partition that is best from its `lambda` up to the next point's.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Point<'a> {
    /// Where it ties with the point before.
    pub lambda: f64,
    /// The size of its kernel side.
    pub kernel_size: u64,
    /// The cost of the calls between its sides.
    pub cut_cost_ns: f64,
    /// What its kernel side has beyond those of the points before, in the profile's order.
    pub adds: Vec<&'a str>,
}

/// Functions that join the kernel side together.
pub(crate) struct Step {
    functions: Vec<usize>,
    pub size: I256,
    /// How much less the cut costs once they have; never zero.
    pub saving: I256,
}

impl Step {
    pub fn put(&self, in_kernel: &mut [bool], side: Side) {
        self.functions.iter().for_each(|&function| in_kernel[function] = side == Side::Kernel);
    }

    /// Those that save more for their size join sooner.
    fn order(&self, other: &Self) -> Ordering {
        (self.size * other.saving).cmp(&(other.size * self.saving))
    }
}

impl<'a> Problem<'a> {
    /// The points, in rising λ. The first is at 0.
    pub fn frontier(&self) -> Vec<Point<'a>> {
        let steps = self.steps();
        let (first, steps) = self.first_point(&steps);
        let (mut kernel_size, mut cut_cost) = (self.kernel_size(&first), self.cut_cost(&first));
        let point = |lambda, kernel_size, cut_cost, mut functions: Vec<usize>| {
            functions.sort_unstable();
            let adds = functions.into_iter().map(|function| self.name(function)).collect();
            Point { lambda, kernel_size, cut_cost_ns: to_nanoseconds(cut_cost), adds }
        };

        let mut points =
            vec![point(0.0, kernel_size, cut_cost, self.members(&first, Side::Kernel).collect())];
        for steps in steps.chunk_by(|a, b| a.order(b).is_eq()) {
            kernel_size += steps.iter().map(|step| step.size.as_u64()).sum::<u64>();
            cut_cost -= steps.iter().map(|step| step.saving).sum::<I256>();
            // λ * saving / total cost = (1 - λ) * size / total size
            let against = steps[0].size * self.total_cost;
            let whole = against + steps[0].saving * I256::from(self.total_size);
            let functions = steps.iter().flat_map(|step| step.functions.iter().copied()).collect();
            points.push(point(against.as_f64() / whole.as_f64(), kernel_size, cut_cost, functions));
        }
        points
    }

    /// The steps, in the order in which they join.
    pub(crate) fn steps(&self) -> Vec<Step> {
        let mut steps = find_steps(self.open_functions_that_ever_stay());
        steps.sort_by(Step::order);
        steps
    }

    /// The kernel side at λ = 0, and the steps after it. A step without a size belongs to it.
    pub(crate) fn first_point<'s>(&self, steps: &'s [Step]) -> (Vec<bool>, &'s [Step]) {
        let (free, later) = steps.split_at(steps.partition_point(|step| step.size == 0));
        let mut in_kernel = self.smallest_kernel();
        free.iter().for_each(|step| step.put(&mut in_kernel, Side::Kernel));
        (in_kernel, later)
    }

    /// What is not in the kernel when only cost counts never is, for any balance or budget.
    pub(crate) fn open_functions_that_ever_stay(&self) -> Region {
        let open = Region::of(self);
        let ever = open.smallest_best(I256::ONE, I256::ZERO);
        let [kernel, _] = open.halve(&ever);
        kernel
    }
}

fn find_steps(open: Region) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut pending = open.connected_parts();
    while let Some(region) = pending.pop() {
        let size = I256::from(region.members.iter().map(|member| member.size).sum::<u64>());
        let saving = region.members.iter().map(|member| member.pull).sum();
        let sooner = if region.members.len() > 1 && size > 0 {
            region.smallest_best(size, saving)
        } else {
            Vec::new()
        };
        if sooner.contains(&true) {
            pending.extend(region.halve(&sooner).into_iter().flat_map(Region::connected_parts));
        } else {
            steps.push(Step { functions: region.functions().collect(), size, saving });
        }
    }
    steps
}
