//! The best partition for one balance.

use std::str::FromStr;

use ethnum::I256;
use profile::Side;
use serde::Serialize;

use crate::nanoseconds::to_nanoseconds;
use crate::region::Region;
use crate::{Error, Problem};

/// The balance λ, to 15 decimals: 0 counts only the kernel's size, and 1 only the cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lambda(u64);

impl Lambda {
    const ONE: u64 = 1_000_000_000_000_000;
    pub(crate) const ONLY_SIZE: Self = Self(0);
    pub(crate) const ONLY_COST: Self = Self(Self::ONE);

    /// The balance nearest to a number from 0 to 1.
    pub fn new(value: f64) -> Result<Self, Error> {
        let is_valid = (0.0..=1.0).contains(&value);
        is_valid
            .then(|| Self((value * Self::ONE as f64).round() as u64))
            .ok_or_else(|| Error::BadLambda(value.to_string()))
    }

    /// As a number from 0 to 1.
    pub fn value(self) -> f64 {
        self.0 as f64 / Self::ONE as f64
    }
}

impl FromStr for Lambda {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::new(text.trim().parse().map_err(|_| Error::BadLambda(text.into()))?)
    }
}

/// A partition, as `solve --json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Partition<'a> {
    /// The balance that it is best for. Within a budget, 1 if cost was minimized and 0 if size was.
    pub lambda: f64,
    /// The functions that stay, in the profile's order.
    pub kernel: Vec<&'a str>,
    /// The functions that move.
    pub user: Vec<&'a str>,
    /// The size of those that stay.
    pub kernel_size: u64,
    /// The cost of the calls between the sides.
    pub cut_cost_ns: f64,
    /// The value that it minimizes.
    pub objective: f64,
}

impl<'a> Problem<'a> {
    /// The best partition for a balance. Among equals, the one with the smallest kernel.
    pub fn solve(&self, lambda: Lambda) -> Partition<'a> {
        let [cost_weight, size_weight] = self.exact_weights(lambda);
        let region = Region::of(self);
        let mut in_kernel = self.smallest_kernel();
        for (member, stays) in
            region.members.iter().zip(region.smallest_best(cost_weight, size_weight))
        {
            in_kernel[member.function] = stays;
        }
        self.partition(&in_kernel, lambda)
    }

    /// Whole weights of cut cost and kernel size, in the ratio that the balance gives them.
    pub(crate) fn exact_weights(&self, lambda: Lambda) -> [I256; 2] {
        match lambda.0 {
            // Only size counts, but of two kernels of one size the cheaper is the better advice.
            0 => [I256::ONE, self.total_cost + 1],
            share => [
                I256::from(share) * I256::from(self.total_size.max(1)),
                I256::from(Lambda::ONE - share) * self.total_cost,
            ],
        }
    }

    pub(crate) fn partition(&self, in_kernel: &[bool], lambda: Lambda) -> Partition<'a> {
        let names =
            |side| self.members(in_kernel, side).map(|function| self.name(function)).collect();
        let (kernel_size, cut_cost) = (self.kernel_size(in_kernel), self.cut_cost(in_kernel));
        let [per_cost, per_size] = self.objective_weights(lambda);
        Partition {
            lambda: lambda.value(),
            kernel: names(Side::Kernel),
            user: names(Side::User),
            kernel_size,
            cut_cost_ns: to_nanoseconds(cut_cost),
            objective: per_cost * cut_cost.as_f64() + per_size * kernel_size as f64,
        }
    }

    /// What a unit of cut cost and a unit of kernel size add to the objective.
    pub(crate) fn objective_weights(&self, lambda: Lambda) -> [f64; 2] {
        let share = |weight: f64, total: f64| if total == 0.0 { 0.0 } else { weight / total };
        [
            share(lambda.value(), self.total_cost.as_f64()),
            share(1.0 - lambda.value(), self.total_size as f64),
        ]
    }
}
