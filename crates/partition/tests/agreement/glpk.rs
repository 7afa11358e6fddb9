//! Another solver on the exported programs.

use std::fs::File;
use std::process::Command;

use partition::{Budget, Lambda, Problem};

use crate::assert_close;
use crate::graphs::{mixed, random_profile};

fn glpsol_optimum(write: impl FnOnce(&mut File) -> std::io::Result<()>) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    write(&mut File::create(folder.path().join("in.lp")).unwrap()).unwrap();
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
    assert_eq!(words[4], "o", "not optimal");
    words[5].parse().unwrap()
}

/// GLPK stops within its tolerance of 1e-7 for each variable.
const TOLERANCE: f64 = 1e-6;

#[test]
fn glpsol_finds_the_same_optimum_for_a_balance() {
    let mut compared = 0;
    for seed in 0..250 {
        let profile = mixed(seed, 40);
        let Ok(problem) = Problem::new(&profile) else { continue };
        let lambda = Lambda::new([0.0, 0.3, 0.5, 0.9, 1.0][seed as usize % 5]).unwrap();
        let optimum = glpsol_optimum(|file| problem.write_lp(lambda, file));
        assert_close(problem.solve(lambda).objective, optimum, TOLERANCE, seed);
        assert_close(problem.solve_ilp(lambda).unwrap().objective, optimum, TOLERANCE, seed);
        compared += 1;
    }
    assert!(compared > 200, "only {compared} graphs");
}

#[test]
fn glpsol_finds_the_same_optimum_within_a_budget() {
    let mut compared = 0;
    for seed in 0..400 {
        let profile = random_profile(seed, 30);
        let Ok(problem) = Problem::new(&profile) else { continue };
        let points = problem.frontier();
        let [first, .., last] = &points[..] else { continue };
        let mut budgets = vec![Budget::KernelSize((first.kernel_size + last.kernel_size) / 2)];
        // GLPK would take a constraint with longer weights as met when it is only nearly so.
        if profile.calls.iter().all(|call| call.count <= 5) && profile.cost.unwrap().call_ns == 1.0
        {
            let cost = (first.cut_cost_ns + last.cut_cost_ns) / 2.0;
            budgets.push(Budget::CutCost(cost.to_string().parse().unwrap()));
        }
        for budget in budgets {
            let optimum = glpsol_optimum(|file| problem.write_lp_within(budget, file));
            assert_close(problem.solve_within(budget).unwrap().objective, optimum, TOLERANCE, seed);
            compared += 1;
        }
    }
    assert!(compared > 100, "only {compared} budgets");
}
