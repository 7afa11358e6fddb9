//! On seeded random graphs, the solvers agree with brute force and with GLPK.

use std::process::Command;

use partition::{Error, Lambda, Problem};
use profile::{Call, Cost, Function, KERNEL, Profile, Side};

/// Small and zero weights make ties; large ones strain the arithmetic.
fn random_profile(seed: u64, most_functions: usize) -> Profile {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = random.usize(..=most_functions);
    let [most_size, most_count] =
        [[0, 2, 5, 5000][random.usize(..4)], [0, 2, 5, 1_000_000_000_000][random.usize(..4)]];
    let function = |number| Function {
        name: format!("f{number}"),
        size: random.u64(..=most_size) as u32,
        pin: [Some(Side::Kernel), Some(Side::User)].get(random.usize(..12)).copied().flatten(),
        atomic: random.usize(..25) == 0,
    };
    let functions: Vec<_> = (0..count).map(function).collect();
    let name = |number: usize| {
        functions.get(number).map_or(KERNEL.into(), |function| function.name.clone())
    };
    let calls = (0..random.usize(..=3 * count)).map(|_| Call {
        from: name(random.usize(..count + 2)),
        to: name(random.usize(..count + 1)),
        count: random.u64(..=most_count) >> if most_count > 5 { random.u32(..40) } else { 0 },
        bytes: random.u64(..=most_count.min(3)),
    });
    let mut profile = Profile::new("random".into(), functions.clone(), calls.collect());
    profile.cost = Some(Cost { call_ns: [1.0, 1_205_200.0][random.usize(..2)], byte_ns: 0.25 });
    profile
}

/// A kernel side: its size, its cut cost in quarters of a nanosecond, and its functions as bits.
type Candidate = (i128, i128, u32);

fn cost(profile: &Profile, call: &Call) -> i128 {
    i128::from(call.count) * 4 * profile.cost.unwrap().call_ns as i128 + i128::from(call.bytes)
}

fn bits(names: &[&str]) -> u32 {
    names.iter().map(|name| 1 << name[1..].parse::<u32>().unwrap()).sum()
}

/// Every kernel side that the pins allow.
fn candidates(profile: &Profile) -> Vec<Candidate> {
    let bit = |name: &str| if name == KERNEL { 0 } else { bits(&[name]) };
    let all = |wanted: fn(&Function) -> bool| {
        profile.functions.iter().filter(|f| wanted(f)).map(|f| bit(&f.name)).sum::<u32>()
    };
    let mut atomic = all(|function| function.atomic);
    for call in profile.calls.iter().cycle().take(profile.calls.len() * profile.functions.len()) {
        atomic |= if atomic & bit(&call.from) != 0 { bit(&call.to) } else { 0 };
    }
    let (stay, go) =
        (atomic | all(|f| f.pin == Some(Side::Kernel)), all(|f| f.pin == Some(Side::User)));
    let ends: Vec<_> = profile
        .calls
        .iter()
        .map(|call| (bit(&call.from), bit(&call.to), cost(profile, call)))
        .collect();
    let allowed =
        (0..1u32 << profile.functions.len()).filter(|side| side & stay == stay && side & go == 0);
    let measure = |side: u32| {
        let size = profile
            .functions
            .iter()
            .enumerate()
            .filter(|(n, _)| side >> n & 1 == 1)
            .map(|(_, f)| i128::from(f.size));
        let cut = ends
            .iter()
            .filter(|(from, to, _)| (side & from == *from) != (side & to == *to))
            .map(|end| end.2);
        (size.sum(), cut.sum(), side)
    };
    allowed.map(measure).collect()
}

/// The corners of the lower convex hull, from the smallest kernel to the least cost.
fn hull(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by_key(|&(size, cost, side)| (size, cost, side.count_ones()));
    let mut corners: Vec<Candidate> = Vec::new();
    for next in candidates {
        if corners.last().is_some_and(|last| next.1 >= last.1) {
            continue;
        }
        while let [.., a, b] = corners[..]
            && (a.1 - b.1) * (next.0 - b.0) <= (b.1 - next.1) * (b.0 - a.0)
        {
            corners.pop();
        }
        corners.push(next);
    }
    corners
}

fn totals(profile: &Profile) -> (i128, i128) {
    (
        profile.functions.iter().map(|f| i128::from(f.size)).sum(),
        profile.calls.iter().map(|call| cost(profile, call)).sum(),
    )
}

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
    for seed in 0..4000 {
        let profile = random_profile(seed, 10);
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

#[test]
fn glpsol_finds_the_same_optimum_in_the_exported_program() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..200 {
        let mut profile = random_profile(seed, 40);
        profile
            .functions
            .iter_mut()
            .for_each(|function| function.atomic &= seed % 8 == 0 && function.pin.is_none());
        profile
            .functions
            .iter_mut()
            .for_each(|function| function.pin = function.pin.filter(|_| seed % 8 != 0));
        let problem = Problem::new(&profile).unwrap();
        let lambda = Lambda::new([0.0, 0.3, 0.5, 0.9, 1.0][seed as usize % 5]).unwrap();
        problem
            .write_lp(lambda, &mut std::fs::File::create(folder.path().join("in.lp")).unwrap())
            .unwrap();
        let run = Command::new("glpsol")
            .args(["--lp", "in.lp", "--write", "out"])
            .current_dir(&folder)
            .output();
        let run = run.expect("glpsol is missing; run `make setup`");
        assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stdout));

        // s mip ROWS COLUMNS STATUS OBJECTIVE
        let solution = std::fs::read_to_string(folder.path().join("out")).unwrap();
        let words: Vec<_> =
            solution.lines().find(|line| line.starts_with("s mip")).unwrap().split(' ').collect();
        assert_eq!(words[4], "o", "seed {seed}: not optimal");
        // GLPK stops within its tolerance of 1e-7 for each variable.
        assert_close(problem.solve(lambda).objective, words[5].parse().unwrap(), 1e-6, seed);
    }
}
