//! A 0-1 program with weights of any length, which HiGHS gets one digit at a time.

use std::collections::HashMap;
use std::time::Instant;

use ethnum::I256;
use good_lp::solvers::SolutionStatus;
use good_lp::solvers::highs::HighsProblem;
use good_lp::{
    Expression, ProblemVariables, Solution, SolverModel, Variable, WithInitialSolution, highs,
    variable,
};

use super::sum::{Sum, Term, bits};
use crate::Error;
use crate::region::Region;

/// A digit times HiGHS's tolerance must stay far below 1.
const DIGIT_BITS: u32 = 16;
const BASE: f64 = (1 << DIGIT_BITS) as f64;

/// The choice of a side for each member of a region. It always knows a solution.
pub(super) struct Program<'a> {
    region: &'a Region,
    variables: ProblemVariables,
    /// The members' variables, the edges', then others.
    columns: Vec<Variable>,
    /// None of these may be above zero.
    rows: Vec<Expression>,
    /// The latest solution.
    solution: HashMap<Variable, f64>,
    deadline: Option<Instant>,
}

impl<'a> Program<'a> {
    /// The paper's constraints: an edge is cut if its ends differ. `start` is a first solution.
    pub fn new(region: &'a Region, start: &[bool]) -> Self {
        let (variables, columns, rows, solution) = Default::default();
        let mut program = Self { region, variables, columns, rows, solution, deadline: None };
        for &in_kernel in start {
            program.add_variable(1.0, in_kernel.into());
        }
        for edge in &region.edges {
            let is_cut =
                program.add_variable(1.0, (start[edge.ends[0]] != start[edge.ends[1]]).into());
            let [a, b] = edge.ends.map(|end| program.columns[end]);
            program.rows.extend([a - b - is_cut, b - a - is_cut]);
        }
        program
    }

    /// Makes it stop at a deadline, if there is one.
    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Fails once the deadline has passed.
    pub fn check_deadline(&self) -> Result<(), Error> {
        if self.seconds_left() > 0.0 { Ok(()) } else { Err(Error::OutOfTime) }
    }

    fn seconds_left(&self) -> f64 {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.deadline.map_or(f64::INFINITY, |deadline| left(deadline).as_secs_f64())
    }

    /// For each member, whether the latest solution has it in the kernel.
    pub fn in_kernel(&self) -> Vec<bool> {
        self.columns[..self.region.members.len()]
            .iter()
            .map(|it| self.solution[it] == 1.0)
            .collect()
    }

    /// For each member and then each edge, its value in the latest solution.
    pub fn values(&self) -> Vec<bool> {
        let mut values = self.in_kernel();
        for edge in &self.region.edges {
            values.push(values[edge.ends[0]] != values[edge.ends[1]]);
        }
        values
    }

    /// Keeps a sum at or below `most`, as the latest solution does.
    ///
    /// This is addition as on paper: a constraint for each digit, and a variable for each carry.
    pub fn limit(&mut self, mut sum: Sum, most: I256) {
        self.forbid_terms_above(&mut sum, most);
        let most = most / sum.reduce();
        let mut carried = Expression::default();
        for shift in (0..bits(most)).step_by(DIGIT_BITS as usize) {
            let column = self.digits(&sum, shift) + carried - digit(most, shift);
            carried = Expression::default();
            if shift + DIGIT_BITS < bits(most) {
                let start = (self.evaluate(&column) / BASE).ceil();
                carried += self.add_variable(sum.0.len() as f64, start);
            }
            self.rows.push(column - carried.clone() * BASE);
        }
    }

    /// Minimizes a sum, and keeps it at its minimum from then on.
    ///
    /// Each round takes in one more digit of the weights. The digits before it stand in one variable:
    /// how far they are above their own minimum. That cannot be far, or no later digits would make up
    /// for it.
    pub fn minimize(&mut self, mut sum: Sum) -> Result<(), Error> {
        let known = sum.value(&self.values(), 0);
        self.forbid_terms_above(&mut sum, known);
        let mut best = known / sum.reduce();
        let (mut above, mut least) = (Expression::default(), I256::ZERO);
        for shift in (0..sum.bits()).step_by(DIGIT_BITS as usize).rev() {
            let objective = above * BASE + self.digits(&sum, shift);
            let minimum = self.solve(&objective)?;
            let values = self.values();
            least = (least << DIGIT_BITS) + I256::from(minimum as i64);
            best = best.min(sum.value(&values, 0));
            if sum.value(&values, shift) != least || least > best >> shift {
                return Err(failed_check());
            }
            above = self.add_variable(((best >> shift) - least).as_f64(), 0.0).into();
            self.rows.push(objective - minimum - above.clone());
        }
        Ok(())
    }

    /// Minimizes a sum of short weights in one go.
    pub fn minimize_short(&mut self, sum: &Sum) -> Result<(), Error> {
        self.solve(&self.expression(sum, I256::as_f64)).map(drop)
    }

    /// Looks briefly for a solution with a lower sum, and proves nothing.
    pub fn improve(&mut self, sum: &Sum) {
        let scale = BASE * 256.0 / f64::from(sum.bits()).exp2();
        let objective = self.expression(sum, |weight| weight.as_f64() * scale);
        let (known, solution) = (sum.value(&self.values(), 0), self.solution.clone());
        // Stopping early counts as an error, and leaves the best solution so far.
        let _ = self.attempt(&objective, |model| model.set_option("mip_max_nodes", 1));
        if sum.value(&self.values(), 0) > known {
            self.solution = solution;
        }
    }

    /// Has HiGHS minimize an objective that is never negative, and returns the minimum.
    ///
    /// On near ties HiGHS fails now and then, with presolve or without, but on different programs.
    /// So a run without it tries to beat the answer of a run with it. Only that second run gets a first
    /// solution: given one, presolve has called it optimal when it was not.
    fn solve(&mut self, objective: &Expression) -> Result<f64, Error> {
        if self.evaluate(objective) > 0.0 {
            let first = self.attempt(objective, |model| model);
            let start = self.solution.clone();
            let second = self.attempt(objective, |model| {
                model.set_option("presolve", "off").with_initial_solution(start)
            });
            // An answer that the second run had no time to beat is not proved.
            self.check_deadline()?;
            first.or(second)?;
        }
        Ok(self.evaluate(objective))
    }

    /// Runs HiGHS once, and takes its solution if that is exactly feasible and no worse than the latest.
    fn attempt(
        &mut self,
        objective: &Expression,
        adjust: impl FnOnce(HighsProblem) -> HighsProblem,
    ) -> Result<(), Error> {
        self.check_deadline()?;
        let model = (self.variables.clone().minimise(objective).using(highs))
            .set_option("output_flag", false)
            .set_option("threads", 1)
            .set_option("time_limit", self.seconds_left())
            .set_option("mip_rel_gap", 0.0)
            .set_option("mip_abs_gap", 0.0)
            .set_option("mip_heuristic_run_feasibility_jump", false)
            .with_all(self.rows.iter().map(|row| row.clone().leq(0)));
        let solved = adjust(model).solve().map_err(|error| Error::Solver(error.to_string()))?;
        let rounded: HashMap<_, _> =
            self.columns.iter().map(|&column| (column, solved.value(column).round())).collect();
        // These are sums of short integers, which floating point holds exactly.
        if self.rows.iter().any(|row| row.eval_with(&rounded) > 0.0)
            || objective.eval_with(&rounded) > self.evaluate(objective)
        {
            return Err(failed_check());
        }
        self.solution = rounded;
        match solved.status() {
            // The limit is 0, but good_lp reports a gap of one rounding error as having reached it.
            SolutionStatus::Optimal | SolutionStatus::GapLimit => Ok(()),
            SolutionStatus::TimeLimit => Err(Error::Solver("it stopped before the optimum".into())),
        }
    }

    fn add_variable(&mut self, most: f64, start: f64) -> Variable {
        let variable = self.variables.add(variable().integer().min(0).max(most));
        self.columns.push(variable);
        self.solution.insert(variable, start);
        variable
    }

    /// A term that alone is too much never counts, and its length need not cost any digits.
    fn forbid_terms_above(&mut self, sum: &mut Sum, most: I256) {
        for term in sum.0.extract_if(.., |term| term.weight > most) {
            self.rows.push(self.counts(&term));
        }
    }

    /// 1 if the term counts, and else 0.
    fn counts(&self, term: &Term) -> Expression {
        let variable = self.columns[term.variable];
        if term.counts_if { variable.into() } else { 1 - variable }
    }

    fn expression(&self, sum: &Sum, factor: impl Fn(I256) -> f64) -> Expression {
        let terms = sum.0.iter().filter(|term| factor(term.weight) != 0.0);
        terms.map(|term| self.counts(term) * factor(term.weight)).sum()
    }

    fn digits(&self, sum: &Sum, shift: u32) -> Expression {
        self.expression(sum, |weight| digit(weight, shift))
    }

    fn evaluate(&self, expression: &Expression) -> f64 {
        expression.eval_with(&self.solution)
    }
}

pub(super) fn failed_check() -> Error {
    Error::Solver("its optimum fails the check in integers".into())
}

fn digit(number: I256, shift: u32) -> f64 {
    ((number >> shift).as_u32() % (1 << DIGIT_BITS)).into()
}
