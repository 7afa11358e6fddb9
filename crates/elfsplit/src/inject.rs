//! Puts a fault into a module, to see what it does to the kernel.

use std::collections::HashSet;

use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use elfmodel::{Error, Result, build_id};
use rewrite::split::{refuse_split, refuse_stripped};
use serde::Serialize;
use x86rewrite::passes::inject as pass;

use crate::{Report, Rewritten};

/// The choices for [`inject`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InjectOptions {
    /// Shuffles the dereferences.
    pub seed: u64,
    /// Which of them, in that order, gets the fault.
    pub number: usize,
    /// The functions to choose from, by their names in a profile; all if there are none.
    pub functions: HashSet<String>,
}

/// The fault that [`inject`] has put in.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Injected {
    /// Its function, by its name in a profile.
    pub function: String,
    /// The symbol and the offset of the dereference in the original.
    pub place: String,
    /// How many dereferences there were to choose from.
    pub dereferences: usize,
}

/// Makes one dereference in an uncompressed module or object that of a null pointer.
pub fn inject(bytes: &[u8], options: &InjectOptions) -> Result<Rewritten> {
    let unsigned = strip_signature(bytes);
    let object = Object::read(unsigned.unwrap_or(bytes))?;
    object.layout().require_x86("inject")?;
    refuse_split(&object)?;
    let program = crate::machine::lift(object)?;
    refuse_stripped(&program)?;
    let graph = crate::machine::call_graph(&program);

    let named = pass::dereferences(&program).into_iter();
    let named =
        named.filter_map(|it| Some((it, &graph.functions[graph.function_of(it.piece)?].name)));
    let is_wanted = |name| options.functions.is_empty() || options.functions.contains(name);
    let mut candidates: Vec<_> = named.filter(|it| is_wanted(it.1)).collect();
    if !options.functions.is_empty() && !graph.functions.iter().any(|it| is_wanted(&it.name)) {
        return Err(Error::Unsupported("the profile is of another module".into()));
    }
    fastrand::Rng::with_seed(options.seed).shuffle(&mut candidates);
    let dereferences = candidates.len();
    let Some(&(chosen, function)) = candidates.get(options.number) else {
        let cause =
            format!("fault {} of {dereferences} dereferences, which count from 0", options.number);
        return Err(Error::Unsupported(cause));
    };
    let place = program.describe(program[chosen.piece].body[chosen.index].label);

    let mut object = pass::insert(program, chosen)?;
    build_id::mix(&mut object, crc32fast::hash(place.as_bytes()).into());
    let mut report = Report::new(&object, unsigned.is_some());
    report.functions = graph.functions.len();
    report.injected = Some(Injected { function: function.clone(), place, dereferences });
    Ok(Rewritten { bytes: object.write()?, report })
}
