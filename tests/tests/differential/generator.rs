//! Writes random C programs. Each is a few functions that call one another, and gives one number.

use std::ops::Range;

use fastrand::Rng;

const FUNCTIONS: usize = 4;
const TYPES: [&str; 5] = ["u8", "u16", "u32", "u32", "u64"];
const OPERATORS: [&str; 9] = ["+", "-", "*", "^", "&", "|", "<", "==", ">="];

/// One file with the programs of these seeds, and a function `RUN` that stores the result of each.
pub fn source(seeds: Range<u64>) -> String {
    let programs: String = seeds.clone().map(|seed| Generator::new(seed).program()).collect();
    let calls: String = seeds.map(|seed| format!("\t*results++ = program_{seed}();\n")).collect();
    format!("{}{programs}\nvoid RUN(u32 *results)\n{{\n{calls}}}\n", include_str!("prelude.h"))
}

struct Generator {
    seed: u64,
    random: Rng,
    /// Of each function, after the depth that is left.
    parameters: Vec<Vec<&'static str>>,
    /// The numbers in the current function.
    variables: Vec<String>,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // The first two are called through pointers, and so have one type.
        let counts: Vec<_> = (2..FUNCTIONS).map(|_| random.usize(1..10)).collect();
        let mut types = |count| (0..count).map(|_| TYPES[random.usize(..TYPES.len())]).collect();
        let parameters = [vec!["u32", "u64"], vec!["u32", "u64"]];
        let parameters = parameters.into_iter().chain(counts.into_iter().map(&mut types)).collect();
        Self { seed, random, parameters, variables: Vec::new() }
    }

    fn program(mut self) -> String {
        let seed = self.seed;
        let mut text: String = (0..FUNCTIONS).map(|it| format!("{};\n", self.head(it))).collect();
        text += &format!(
            "static u32 state_{seed}[8] = {{ {} }};\n\
             static u32 (*table_{seed}[2])(u32, u32, u64) = {{ f0_{seed}, f1_{seed} }};\n",
            self.random.u32(..)
        );
        text.extend((0..FUNCTIONS).map(|number| self.function(number)));
        self.variables = vec!["depth".into()];
        let calls: Vec<_> = (0..FUNCTIONS).map(|number| self.call(number)).collect();
        text + &format!(
            "APART u32 program_{seed}(void)\n{{\n\tu32 depth = 4, sum;\n\n\tfuel = 10;\n\tsum = {};\n\
             \ttable_{seed}[sum & 1] = f0_{seed};\n\treturn sum + fold(state_{seed}, 8);\n}}\n",
            calls.join(" * 3 + ")
        )
    }

    fn head(&self, number: usize) -> String {
        let named = self.parameters[number].iter().zip(0..).map(|(ty, it)| format!(", {ty} p{it}"));
        format!("APART u32 f{number}_{}(u32 depth{})", self.seed, named.collect::<String>())
    }

    fn function(&mut self, number: usize) -> String {
        self.variables = (0..self.parameters[number].len()).map(|it| format!("p{it}")).collect();
        let mut body = String::new();
        for local in 0..self.random.usize(1..6) {
            let ty = TYPES[self.random.usize(..TYPES.len())];
            body += &format!("\t{ty} v{local} = {};\n", self.expression(1));
            self.variables.push(format!("v{local}"));
        }
        body += "\tif (!depth || !fuel)\n\t\treturn v0;\n\tfuel--;\n";
        body.extend((0..self.random.usize(2..5)).map(|_| format!("\t{}\n", self.statement(2))));
        let all = self.variables.join(" ^ ");
        let end = match self.random.u8(..3) {
            0 => format!("state_{}[0] += {all};\n\treturn {};", { self.seed }, self.any_call()),
            _ => format!("return {all};"),
        };
        format!("{}\n{{\n{body}\t{end}\n}}\n", self.head(number))
    }

    fn variable(&mut self) -> String {
        self.variables[self.random.usize(..self.variables.len())].clone()
    }

    fn expression(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.random.u8(..6) {
                0 => format!("{}u", self.random.u32(..) >> self.random.u8(..32)),
                1 => format!("state_{}[{} & 7]", { self.seed }, self.variable()),
                _ => format!("(0u + {})", self.variable()),
            };
        }
        let [a, b] = [0; 2].map(|_| self.expression(depth - 1));
        match self.random.u8(..8) {
            0 => format!("((u32){a} / ((u32){b} | 1))"),
            1 => format!("((u32){a} >> ({b} & 31))"),
            2 => format!("({a} & 4 ? {b} : {})", self.expression(0)),
            _ => format!("(0u + ({a} {} {b}))", OPERATORS[self.random.usize(..OPERATORS.len())]),
        }
    }

    fn call(&mut self, number: usize) -> String {
        let count = self.parameters[number].len();
        let arguments: String = (0..count).map(|_| format!(", {}", self.expression(0))).collect();
        format!("f{number}_{}(depth - 1{arguments})", self.seed)
    }

    fn any_call(&mut self) -> String {
        let [a, b] = [0; 2].map(|_| self.expression(0));
        match self.random.usize(..FUNCTIONS + 2) {
            number @ ..FUNCTIONS => self.call(number),
            _ => format!("table_{}[{a} & 1](depth - 1, {b}, {a})", self.seed),
        }
    }

    fn statement(&mut self, depth: u32) -> String {
        let (seed, target) = ({ self.seed }, self.variable());
        let [a, b] = [1, 0].map(|depth| self.expression(depth));
        match self.random.u8(..if depth == 0 { 10 } else { 14 }) {
            0 => format!("{target} += {};", self.expression(2)),
            1 => format!("state_{seed}[{b} & 7] ^= {a};"),
            2 | 3 => format!("{target} ^= {};", self.any_call()),
            4 => {
                let count = self.random.u32(1..48);
                format!(
                    "{{ u32 words[{count}] = {{ {a} }}; stir(&words[(u32){b} % {count}], {target}); \
                     {target} += fold(words + {}, {}); }}",
                    count - count.min(3),
                    count.min(3)
                )
            }
            5 => {
                let count = self.random.usize(1..10);
                let numbers: String =
                    (0..count).map(|_| format!(", (u32){}", self.expression(0))).collect();
                format!("{target} += sum_of({count}{numbers});")
            }
            6 => format!("if (({a} & 3) == 1) {target} += rarely({b});"),
            7 => format!("{target} += weigh(block_of({a}), (struct pair){{ {b}, {target} }});"),
            8 => format!("{target} += varying({a});"),
            9 => format!(
                "{target} += __atomic_fetch_add(&state_{seed}[{b} & 7], {a}, __ATOMIC_RELAXED);"
            ),
            10 | 11 => {
                let [yes, no] = [0; 2].map(|_| self.statement(depth - 1));
                format!("if ({a} & 2) {{ {yes} }} else {{ {no} }}")
            }
            12 => format!(
                "for (u32 i = {a} & 3; i; i--) {{ {target} += i; {} }}",
                self.statement(depth - 1)
            ),
            _ => {
                let case = |it| {
                    let end = if self.random.u8(..4) == 0 { "" } else { " break;" };
                    format!(" case {it}: {}{end}", self.statement(0))
                };
                format!("switch ({a} & 7) {{{} }}", (0..6).map(case).collect::<String>())
            }
        }
    }
}
