//! The problem as a 0-1 program in the CPLEX LP format, for other solvers.

use std::io::{self, Write};

use profile::{KERNEL, Side};

use crate::{Budget, Lambda, Nanoseconds, Problem};

impl Problem<'_> {
    /// Writes the program whose optimum is the objective of [`Problem::solve`].
    ///
    /// `xN` is 1 if function N is in the kernel, and `yN` if edge N is cut.
    pub fn write_lp(&self, lambda: Lambda, out: &mut impl Write) -> io::Result<()> {
        self.write_program(lambda, None, out)
    }

    /// Likewise for [`Problem::solve_within`].
    pub fn write_lp_within(&self, budget: Budget, out: &mut impl Write) -> io::Result<()> {
        self.write_program(budget.lambda(), Some(budget), out)
    }

    fn write_program(
        &self,
        lambda: Lambda,
        budget: Option<Budget>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let [per_cost, per_size] = self.objective_weights(lambda);
        let kernel = self.profile.functions.len();
        // Names are only ever comments, and escaped: the format allows few characters.
        writeln!(
            out,
            "\\ {} at lambda = {}",
            self.profile.module.escape_default(),
            lambda.value()
        )?;
        for function in 0..kernel {
            writeln!(out, "\\ x{function}: {}", self.name(function).escape_default())?;
        }
        writeln!(out, "\\ x{kernel}: {KERNEL}\nMinimize\n objective: 0 x{kernel}")?;
        for function in 0..kernel {
            writeln!(out, " + {:e} x{function}", per_size * self.size(function) as f64)?;
        }
        for (number, edge) in self.edges.iter().enumerate() {
            writeln!(out, " + {:e} y{number}", per_cost * edge.cost.as_f64())?;
        }
        writeln!(out, "Subject To")?;
        for (number, edge) in self.edges.iter().enumerate() {
            let [a, b] = edge.ends;
            writeln!(out, " y{number} - x{a} + x{b} >= 0\n y{number} + x{a} - x{b} >= 0")?;
        }
        for (function, side) in self.fixed.iter().enumerate() {
            if let Some(side) = side {
                writeln!(out, " x{function} = {}", u8::from(*side == Side::Kernel))?;
            }
        }
        match budget {
            Some(Budget::KernelSize(most)) => {
                writeln!(out, " budget: 0 x{kernel}")?;
                (0..kernel).try_for_each(|it| writeln!(out, " + {} x{it}", self.size(it)))?;
                writeln!(out, " <= {most}")?;
            }
            Some(Budget::CutCost(most)) => {
                writeln!(out, " budget: 0 x{kernel}")?;
                for (number, edge) in self.edges.iter().enumerate() {
                    writeln!(out, " + {} y{number}", Nanoseconds(edge.cost))?;
                }
                writeln!(out, " <= {most}")?;
            }
            None => {}
        }
        writeln!(out, "Binary")?;
        (0..=kernel).try_for_each(|function| writeln!(out, " x{function}"))?;
        (0..self.edges.len()).try_for_each(|number| writeln!(out, " y{number}"))?;
        writeln!(out, "End")
    }
}
