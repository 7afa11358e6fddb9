//! Adds up profiles of one module.

use std::collections::HashMap;

use crate::{Call, Error, Function, Profile};

impl Profile {
    /// The sum of two checked profiles. The places in an error are those of `other`.
    pub fn merge(mut self, other: Self) -> Result<Self, Error> {
        if other.module != self.module {
            return Err(Error::new(
                "module",
                format!("{:?}, but an earlier profile is of {:?}", other.module, self.module),
            ));
        }
        if self
            .cost
            .zip(other.cost)
            .is_some_and(|(ours, theirs)| (ours, self.access_ns) != (theirs, other.access_ns))
        {
            return Err(Error::new(
                "cost",
                "differs from that of an earlier profile; leave out one of them",
            ));
        }
        (self.cost, self.access_ns) =
            (self.cost.or(other.cost), self.access_ns.max(other.access_ns));
        self.add_functions(other.functions)?;
        self.add_calls(other.calls)?;
        for (name, reason) in other.pin_reasons {
            self.pin_reasons.entry(name).or_insert(reason);
        }
        for (name, count) in other.accesses {
            let sum = self.accesses.entry(name).or_default();
            *sum = sum
                .checked_add(count)
                .ok_or_else(|| Error::new("accesses", "the sum does not fit in 64 bits"))?;
        }
        self.check()?;
        Ok(self)
    }

    fn add_functions(&mut self, functions: Vec<Function>) -> Result<(), Error> {
        let indices: HashMap<_, _> =
            self.functions.iter().map(|function| function.name.clone()).zip(0..).collect();
        for (index, function) in functions.into_iter().enumerate() {
            let Some(known) =
                indices.get(&function.name).map(|&known: &usize| &mut self.functions[known])
            else {
                self.functions.push(function);
                continue;
            };
            let conflict = |field, cause| {
                Err(Error::new(
                    format!("functions[{index}].{field}"),
                    format!("{:?} {cause}", function.name),
                ))
            };
            if known.size != function.size {
                return conflict(
                    "size",
                    format!("has {} in an earlier profile; is that of another build?", known.size),
                );
            }
            if known.pin.zip(function.pin).is_some_and(|(ours, theirs)| ours != theirs) {
                return conflict("pin", "is pinned to the other side in an earlier profile".into());
            }
            known.pin = known.pin.or(function.pin);
            known.atomic |= function.atomic;
        }
        Ok(())
    }

    fn add_calls(&mut self, calls: Vec<Call>) -> Result<(), Error> {
        let ends = |call: &Call| (call.from.clone(), call.to.clone());
        let indices: HashMap<_, usize> = self.calls.iter().map(ends).zip(0..).collect();
        for (index, call) in calls.into_iter().enumerate() {
            let Some(known) = indices.get(&ends(&call)).map(|&known| &mut self.calls[known]) else {
                self.calls.push(call);
                continue;
            };
            let sums = known.count.checked_add(call.count).zip(known.bytes.checked_add(call.bytes));
            (known.count, known.bytes) = sums.ok_or_else(|| {
                Error::new(format!("calls[{index}]"), "the sum does not fit in 64 bits")
            })?;
        }
        Ok(())
    }
}
