//! The 0-1 program for a budget.
//!
//! The best partition within a budget need not be on the frontier, but it is near. The frontier's
//! last point within the budget bounds how near, and that settles many functions before HiGHS starts.

use std::time::Instant;

use ethnum::I256;
use profile::Side;

use super::program::{Program, failed_check};
use super::sum::Sum;
use crate::frontier::Step;
use crate::{Error, Lambda, Nanoseconds, Partition, Problem};

/// For each quick round, how often the margin is halved.
const NARROWINGS: [u32; 5] = [12, 9, 6, 3, 0];

/// A limit on one of the two measures. The other is then minimized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// The greatest size of the kernel side.
    KernelSize(u64),
    /// The greatest cut cost.
    CutCost(Nanoseconds),
}

impl Budget {
    /// The balance that counts only what is minimized.
    pub(crate) fn lambda(self) -> Lambda {
        match self {
            Self::KernelSize(_) => Lambda::ONLY_COST,
            Self::CutCost(_) => Lambda::ONLY_SIZE,
        }
    }
}

/// A point of the frontier that is within the budget.
struct Anchor<'s> {
    in_kernel: Vec<bool>,
    /// The step between it and the first point beyond the budget, if there is one.
    next: Option<&'s Step>,
}

impl<'a> Problem<'a> {
    /// The best partition within a budget, which holds exactly. Among equals, the one that uses the
    /// least of the budget, and then the one with the fewest functions in the kernel.
    pub fn solve_within(&self, budget: Budget) -> Result<Partition<'a>, Error> {
        self.solve_within_until(budget, None)
    }

    /// The same as [`Self::solve_within`], but gives up soon after a deadline.
    pub fn solve_within_until(
        &self,
        budget: Budget,
        deadline: Option<Instant>,
    ) -> Result<Partition<'a>, Error> {
        let steps = self.steps();
        let Anchor { in_kernel: anchor, next } = self.anchor(&steps, budget)?;
        let Some(next) = next else {
            return Ok(self.partition(&anchor, budget.lambda()));
        };
        let (cost, size) = ([I256::ONE, I256::ZERO], [I256::ZERO, I256::ONE]);
        let (limited, minimized) = match budget {
            Budget::KernelSize(_) => (size, cost),
            Budget::CutCost(_) => (cost, size),
        };
        let balanced = |in_kernel: &[bool]| {
            self.cut_cost(in_kernel) * next.size
                + I256::from(self.kernel_size(in_kernel)) * next.saving
        };
        let price = limited[0] * next.size + limited[1] * next.saving;

        // The better the partition that is known, the more is settled. So quick rounds come first, in
        // which only the functions that are nearest to changing sides are open.
        let mut best = anchor.clone();
        let first_margin = self.spare(&anchor, budget) * price;
        for narrowing in NARROWINGS.map(Some).into_iter().chain([None]) {
            // At the next step's balance the anchor is best. A partition that beats the known one
            // falls behind the anchor by no more than that one would with the whole budget spent.
            let spare = self.spare(&best, budget);
            let margin = balanced(&best) + spare * price - balanced(&anchor);
            let margin = margin.min(first_margin >> narrowing.unwrap_or(0));
            let region = self.open_functions_that_ever_stay();
            let sides = region.sides_within(next.size, next.saving, margin);
            let open = region.settle(&sides);

            let sum = |weights: [I256; 2]| Sum::weighted(&open, weights[0], weights[1]);
            let start: Vec<_> = open.functions().map(|function| best[function]).collect();
            let mut program = Program::new(&open, &start).until(deadline);
            program.check_deadline()?;
            program.limit(sum(limited), sum(limited).value(&program.values(), 0) + spare);
            if narrowing.is_none() {
                for objective in [sum(minimized), sum(limited), Sum::headcount(&open)] {
                    program.minimize(objective)?;
                }
            } else {
                program.improve(&sum(minimized));
            }
            open.functions().zip(program.in_kernel()).for_each(|(it, stays)| best[it] = stays);
            if self.spare(&best, budget) < 0 {
                return Err(failed_check());
            }
        }
        Ok(self.partition(&best, budget.lambda()))
    }

    /// Walks the frontier from the end that uses least of the budget, for as long as that holds.
    fn anchor<'s>(&self, steps: &'s [Step], budget: Budget) -> Result<Anchor<'s>, Error> {
        let (mut in_kernel, steps) = self.first_point(steps);
        let (path, side): (Vec<_>, _) = match budget {
            Budget::KernelSize(_) => (steps.iter().map(|it| (it, it.size)).collect(), Side::Kernel),
            Budget::CutCost(_) => {
                steps.iter().for_each(|step| step.put(&mut in_kernel, Side::Kernel));
                (steps.iter().rev().map(|it| (it, it.saving)).collect(), Side::User)
            }
        };
        let mut spare = self.spare(&in_kernel, budget);
        if spare < 0 {
            return Err(Error::BudgetTooSmall(match budget {
                Budget::KernelSize(_) => Budget::KernelSize(self.kernel_size(&in_kernel)),
                Budget::CutCost(_) => Budget::CutCost(Nanoseconds(self.cut_cost(&in_kernel))),
            }));
        }
        for (step, price) in path {
            if price > spare {
                return Ok(Anchor { in_kernel, next: Some(step) });
            }
            spare -= price;
            step.put(&mut in_kernel, side);
        }
        Ok(Anchor { in_kernel, next: None })
    }

    fn spare(&self, in_kernel: &[bool], budget: Budget) -> I256 {
        match budget {
            Budget::KernelSize(most) => I256::from(most) - I256::from(self.kernel_size(in_kernel)),
            Budget::CutCost(most) => most.0 - self.cut_cost(in_kernel),
        }
    }
}

impl std::fmt::Display for Budget {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::KernelSize(size) => write!(out, "a kernel size of {size}"),
            Self::CutCost(cost) => write!(out, "a cut cost of {cost} ns"),
        }
    }
}
