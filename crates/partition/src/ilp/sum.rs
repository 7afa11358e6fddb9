//! Exact linear sums over a region's 0-1 variables.

use ethnum::I256;

use crate::region::Region;

/// A weight that counts if a variable has a certain value.
#[derive(Clone, Copy)]
pub(super) struct Term {
    /// Each member has one, 1 in the kernel. Then each edge has one, 1 if it is cut.
    pub variable: usize,
    pub counts_if: bool,
    /// Positive, so that rounding down never raises a sum.
    pub weight: I256,
}

pub(super) struct Sum(pub Vec<Term>);

impl Sum {
    /// The sum of weight times variable, less its lowest conceivable value.
    pub fn new(weights: impl IntoIterator<Item = I256>) -> Self {
        let term = |(variable, weight): (usize, I256)| Term {
            variable,
            counts_if: weight > 0,
            weight: weight.abs(),
        };
        Self(weights.into_iter().enumerate().map(term).filter(|term| term.weight > 0).collect())
    }

    /// `cost_weight * cut cost + size_weight * kernel size`, but for a constant.
    pub fn weighted(region: &Region, cost_weight: I256, size_weight: I256) -> Self {
        let members = region.members.iter().map(|member| member.burden(cost_weight, size_weight));
        Self::new(members.chain(region.edges.iter().map(|edge| edge.cost * cost_weight)))
    }

    /// The number of members in the kernel.
    pub fn headcount(region: &Region) -> Self {
        Self::new(region.members.iter().map(|_| I256::ONE))
    }

    /// Its value with the lowest `shift` bits of each weight cut off.
    pub fn value(&self, values: &[bool], shift: u32) -> I256 {
        let counted = self.0.iter().filter(|term| values[term.variable] == term.counts_if);
        counted.map(|term| term.weight >> shift).sum()
    }

    /// Divides the weights by their greatest common divisor, and returns that.
    pub fn reduce(&mut self) -> I256 {
        let divisor = self.0.iter().fold(I256::ZERO, |mut divisor, term| {
            let mut rest = term.weight;
            while divisor != 0 {
                (rest, divisor) = (divisor, rest % divisor);
            }
            rest
        });
        self.0.iter_mut().for_each(|term| term.weight /= divisor);
        divisor.max(I256::ONE)
    }

    /// The length of the greatest weight.
    pub fn bits(&self) -> u32 {
        self.0.iter().map(|term| bits(term.weight)).max().unwrap_or(0)
    }
}

/// The length of a number's magnitude.
pub(super) fn bits(number: I256) -> u32 {
    I256::BITS - number.abs().leading_zeros()
}
