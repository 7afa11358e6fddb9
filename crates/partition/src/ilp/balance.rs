//! The 0-1 program for one balance.
//!
//! If the weights are rounded so that the kernel side gets dearer for every function, whatever its
//! neighbours do, the best kernel side can only shrink. Rounded the other way, it can only grow. So
//! two programs with short weights settle most functions, and the few between are a new problem,
//! with a finer scale. Near ties, which no rounding settles, are solved digit by digit.

use ethnum::I256;

use super::program::Program;
use super::sum::{Sum, bits};
use crate::region::Region;
use crate::{Error, Lambda, Partition, Problem};

/// The length of a rounded weight. No constraint holds one, so it can be longer than a digit.
const ROUNDED_BITS: u32 = 24;

impl<'a> Problem<'a> {
    /// The same partition as [`Problem::solve`], but from HiGHS, without any minimum cut.
    pub fn solve_ilp(&self, lambda: Lambda) -> Result<Partition<'a>, Error> {
        let weights = self.exact_weights(lambda);
        let mut in_kernel = self.smallest_kernel();
        let mut keep = |region: Region| region.functions().for_each(|f| in_kernel[f] = true);
        let mut pending = Region::of(self).connected_parts();
        while let Some(region) = pending.pop() {
            let count = region.members.len();
            let surely = solve_rounded(&region, weights, Favour::User)?;
            let [kernel, rest] = region.halve(&surely);
            keep(kernel);
            let perhaps = solve_rounded(&rest, weights, Favour::Kernel)?;
            let [open, _] = rest.halve(&perhaps);
            if open.members.len() < count {
                pending.extend(open.connected_parts());
                continue;
            }
            let mut program = Program::new(&open, &vec![false; count]);
            program.minimize(Sum::weighted(&open, weights[0], weights[1]))?;
            program.minimize(Sum::headcount(&open))?;
            let stays = program.in_kernel();
            let [kernel, _] = open.halve(&stays);
            keep(kernel);
        }
        Ok(self.partition(&in_kernel, lambda))
    }
}

/// The side that gains from the rounding.
enum Favour {
    User,
    Kernel,
}

/// A kernel side that lies within the smallest best one, or one that holds it.
fn solve_rounded(
    region: &Region,
    [cost_weight, size_weight]: [I256; 2],
    favour: Favour,
) -> Result<Vec<bool>, Error> {
    let burdens: Vec<_> =
        region.members.iter().map(|member| member.burden(cost_weight, size_weight)).collect();
    let all_user = vec![false; burdens.len()];
    // All on one side loses no more than this, so no best partition pays a greater weight.
    let total = |sign: i128| burdens.iter().map(|&it| (it * sign).max(I256::ZERO)).sum::<I256>();
    if total(-1) == 0 {
        return Ok(all_user);
    }
    if burdens.iter().all(|&burden| burden < 0) {
        return Ok(vec![true; burdens.len()]);
    }
    let too_much = total(1).min(total(-1)) + 1;
    let burdens: Vec<_> = burdens.iter().map(|&it| it.clamp(-too_much, too_much)).collect();
    let costs: Vec<_> =
        region.edges.iter().map(|edge| (edge.cost * cost_weight).min(too_much)).collect();

    // Short weights are lengthened, so that a margin of 1 is small beside them.
    let length = burdens.iter().chain(&costs).map(|&weight| bits(weight)).max().unwrap_or(0);
    let (up, down) = (ROUNDED_BITS.saturating_sub(length), length.saturating_sub(ROUNDED_BITS));
    let mut errors = vec![I256::ZERO; burdens.len()];
    for (edge, &cost) in region.edges.iter().zip(&costs) {
        edge.ends.iter().for_each(|&end| errors[end] += cost - (cost >> down << down));
    }
    let burdens = burdens.iter().zip(errors).map(|(&burden, error)| match favour {
        Favour::User => ((burden + error) << up >> down) + 1,
        Favour::Kernel => (burden - error) << up >> down,
    });
    let mut program = Program::new(region, &all_user);
    program.minimize_short(&Sum::new(burdens.chain(costs.iter().map(|&it| it << up >> down))))?;
    Ok(program.in_kernel())
}
