//! The 0-1 program against the cut, and its budgets against brute force.

use std::ops::Range;

use partition::{Budget, Error, Lambda, Problem};

use crate::brute_force::{Candidate, bits, candidates};
use crate::graphs::mixed;

/// At both ends, and as near to a breakpoint as a balance can be.
fn compare_with_the_cut(seeds: Range<u64>, most_functions: usize) {
    let mut compared = 0;
    for seed in seeds.clone() {
        let profile = mixed(seed, most_functions);
        let Ok(problem) = Problem::new(&profile) else { continue };
        let points = problem.frontier();
        let near = points[points.len() / 2].lambda;
        for value in [0.0, 1.0, 0.5, near, near - 1e-15, near + 1e-15] {
            let lambda = Lambda::new(value.clamp(0.0, 1.0)).unwrap();
            assert_eq!(problem.solve_ilp(lambda), Ok(problem.solve(lambda)), "seed {seed}");
        }
        compared += 1;
    }
    assert!(2 * compared >= seeds.count(), "only {compared} graphs");
}

/// Each budget is exactly what some partition needs, or the least step below.
fn compare_budgets_with_brute_force(seeds: Range<u64>, most_functions: usize) {
    let size_budget = |size: i128| Budget::KernelSize(size as u64);
    let cost_budget =
        |quarters: i128| Budget::CutCost(format!("{}e-2", 25 * quarters).parse().unwrap());
    // What is limited, and what is minimized.
    type Measures = fn(&Candidate) -> (i128, i128);
    type Limit = fn(i128) -> Budget;
    let kinds: [(Measures, Limit); 2] =
        [(|it| (it.0, it.1), size_budget), (|it| (it.1, it.0), cost_budget)];

    let (mut refused, mut off_the_frontier) = (0, 0);
    for seed in seeds.clone() {
        let profile = mixed(seed, most_functions);
        let Ok(problem) = Problem::new(&profile) else { continue };
        let (candidates, points) = (candidates(&profile), problem.frontier());
        let mut random = fastrand::Rng::with_seed(seed);
        for (measures, budget) in kinds {
            let rank = |it: &Candidate| (measures(it).1, measures(it).0, it.2.count_ones());
            let best = |most| {
                candidates.iter().filter(|it| measures(it).0 <= most).min_by_key(|it| rank(it))
            };
            let least = candidates.iter().map(|it| measures(it).0).min().unwrap();
            let greatest = measures(best(i128::MAX).unwrap()).0;
            let tight = measures(best(random.i128(least..=greatest)).unwrap()).0;
            for most in [tight, (tight - 1).max(0), random.i128(least..=greatest + 1)] {
                let answer = problem.solve_within(budget(most));
                let Some(best) = best(most) else {
                    assert_eq!(answer, Err(Error::BudgetTooSmall(budget(least))), "seed {seed}");
                    refused += 1;
                    continue;
                };
                let answer = answer.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                let ours = candidates.iter().find(|it| it.2 == bits(&answer.kernel));
                assert_eq!(ours.map(rank), Some(rank(best)), "seed {seed}, {}", budget(most));
                off_the_frontier +=
                    usize::from(points.iter().all(|it| it.kernel_size != answer.kernel_size));
            }
        }
    }
    assert!(
        refused.min(off_the_frontier) > seeds.count() / 10,
        "{refused} refusals and {off_the_frontier} answers off the frontier test too little"
    );
}

#[test]
fn the_ilp_gives_the_very_partition_of_the_cut() {
    compare_with_the_cut(0..500, 10);
    compare_with_the_cut(0..30, 200);
}

#[test]
fn budgets_agree_with_brute_force() {
    compare_budgets_with_brute_force(0..400, 12);
}

#[test]
#[ignore = "takes minutes"]
fn the_ilp_agrees_on_many_more_graphs() {
    compare_budgets_with_brute_force(400..2500, 16);
    compare_with_the_cut(500..2500, 30);
    compare_with_the_cut(30..100, 600);
}
