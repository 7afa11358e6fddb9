//! The rules of a profile that its syntax does not hold.

use std::collections::HashMap;

use crate::{Cost, Error, KERNEL, Profile};

/// These limits keep every sum and product of the solvers within 256 bits.
const MAX_FUNCTIONS: usize = 1 << 22;
const MAX_CALLS: usize = 1 << 24;
const MAX_COST_NS: f64 = 1e10;

impl Profile {
    /// Checks that names are unique and known, and numbers within their limits.
    pub fn check(&self) -> Result<(), Error> {
        for (place, count, most) in [
            ("functions", self.functions.len(), MAX_FUNCTIONS),
            ("calls", self.calls.len(), MAX_CALLS),
        ] {
            if count > most {
                return Err(Error::new(place, format!("more than the limit of {most}")));
            }
        }
        let Cost { call_ns, byte_ns } = self.cost.unwrap_or_default();
        for (place, value) in [
            ("cost.call_ns", call_ns),
            ("cost.byte_ns", byte_ns),
            ("cost.access_ns", self.access_ns),
        ] {
            if !(0.0..=MAX_COST_NS).contains(&value) {
                return Err(Error::new(
                    place,
                    format!("{value} is not between 0 and {MAX_COST_NS}"),
                ));
            }
        }
        let mut indices = HashMap::with_capacity(self.functions.len());
        for (index, function) in self.functions.iter().enumerate() {
            let name = function.name.as_str();
            let cause = match indices.insert(name, index) {
                Some(first) => format!("{name:?} is already the name of functions[{first}]"),
                None if name.is_empty() || name == KERNEL => {
                    format!("{name:?} cannot name a function")
                }
                None => continue,
            };
            return Err(Error::new(format!("functions[{index}].name"), cause));
        }
        for (index, call) in self.calls.iter().enumerate() {
            for (end, name) in [("from", &call.from), ("to", &call.to)] {
                if name != KERNEL && !indices.contains_key(name.as_str()) {
                    return Err(Error::new(
                        format!("calls[{index}].{end}"),
                        format!("unknown function {name:?}"),
                    ));
                }
            }
        }
        Ok(())
    }
}
