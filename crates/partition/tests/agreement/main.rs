//! On seeded random graphs, the solvers agree with brute force and with GLPK.

mod brute_force;
mod glpk;
mod graphs;
mod ilp;

use brute_force::{Candidate, bits, candidates, hull, totals};
use graphs::{mixed, random_profile};
use partition::{Error, Lambda, Problem};

#[track_caller]
fn assert_close(ours: f64, theirs: f64, tolerance: f64, seed: u64) {
    assert!(
        (ours - theirs).abs() <= tolerance * theirs.abs().max(1.0),
        "seed {seed}: {ours} is not {theirs}"
    );
}

#[test]
fn the_cut_and_the_frontier_agree_with_brute_force() {
    let (mut conflicts, mut breakpoints) = (0, 0);
    for seed in 0..6000 {
        let profile = mixed(seed, 10);
        let candidates = candidates(&profile);
        let problem = match Problem::new(&profile) {
            Ok(problem) => problem,
            Err(error) => {
                assert!(
                    matches!(error, Error::ConflictingPins { .. }) && candidates.is_empty(),
                    "seed {seed}: {error}"
                );
                conflicts += 1;
                continue;
            }
        };
        let (total_size, total_cost) = totals(&profile);
        for tenths in 0..=10 {
            let objective = |&(size, cost, _): &Candidate| {
                tenths * cost * total_size.max(1) + (10 - tenths) * size * total_cost.max(1)
            };
            let best = candidates
                .iter()
                .min_by_key(|it| (objective(it), it.0, it.1, it.2.count_ones()))
                .unwrap();
            let partition = problem.solve(Lambda::new(tenths as f64 / 10.0).unwrap());
            assert_eq!(
                (bits(&partition.kernel), i128::from(partition.kernel_size)),
                (best.2, best.0),
                "seed {seed}, λ = {tenths}/10"
            );
            assert_eq!(partition.kernel.len() + partition.user.len(), profile.functions.len());
            assert_close(partition.cut_cost_ns, best.1 as f64 / 4.0, 1e-14, seed);
            assert_close(
                partition.objective,
                objective(best) as f64 / (10 * total_size.max(1) * total_cost.max(1)) as f64,
                1e-14,
                seed,
            );
        }

        let (points, corners) = (problem.frontier(), hull(candidates));
        assert_eq!((points.len(), points[0].lambda), (corners.len(), 0.0), "seed {seed}");
        let mut side = 0;
        for (point, corner) in points.iter().zip(&corners) {
            side += bits(&point.adds);
            assert_eq!((side, i128::from(point.kernel_size)), (corner.2, corner.0), "seed {seed}");
            assert_close(point.cut_cost_ns, corner.1 as f64 / 4.0, 1e-14, seed);
        }
        for (point, pair) in points[1..].iter().zip(corners.windows(2)) {
            let (against, saving) =
                ((pair[1].0 - pair[0].0) * total_cost, (pair[0].1 - pair[1].1) * total_size);
            assert_close(point.lambda, against as f64 / (against + saving) as f64, 1e-14, seed);
            breakpoints += 1;
        }
    }
    assert!(
        conflicts > 20 && breakpoints > 2000,
        "{conflicts} conflicts and {breakpoints} breakpoints test too little"
    );
}

#[test]
fn on_large_graphs_each_point_is_the_cut_between_its_breakpoints() {
    let mut compared = 0;
    for seed in 0..60 {
        let mut profile = random_profile(seed, 600);
        profile.functions.iter_mut().for_each(|function| function.atomic = false);
        let problem = Problem::new(&profile).unwrap();
        let points = problem.frontier();
        for pair in points.windows(2).filter(|pair| pair[1].lambda - pair[0].lambda > 1e-12) {
            let partition =
                problem.solve(Lambda::new((pair[0].lambda + pair[1].lambda) / 2.0).unwrap());
            assert_eq!(
                (partition.kernel_size, partition.cut_cost_ns),
                (pair[0].kernel_size, pair[0].cut_cost_ns),
                "seed {seed}"
            );
            compared += 1;
        }
    }
    assert!(compared > 500, "only {compared} points");
}
