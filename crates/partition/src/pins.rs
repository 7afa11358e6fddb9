//! The functions that have no choice: pinned ones, atomic ones, and all that an atomic one reaches.

use std::collections::VecDeque;

use profile::{Profile, Side};

use crate::Error;

/// Why a function may run where it may not sleep.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    Atomic,
    /// This function calls it, and may be in atomic context then.
    CalledBy(usize),
}

/// Why a function has no choice, in words: its pin, its context, or both.
pub(crate) fn describe(
    profile: &Profile,
    function: usize,
    reason: Option<Reason>,
) -> Option<String> {
    let function = &profile.functions[function];
    let pin = function.pin.map(|_| match profile.pin_reasons.get(&function.name) {
        Some(why) => format!("pinned: {why}"),
        None => "pinned".into(),
    });
    let context = reason.map(|reason| match reason {
        Reason::Atomic => "ran in atomic context".into(),
        Reason::CalledBy(caller) => {
            format!("reached from atomic context, by {}", profile.functions[caller].name)
        }
    });
    pin.into_iter().chain(context).reduce(|pin, context| format!("{pin}; {context}"))
}

/// For each function, why its context keeps it in the kernel, if it does.
///
/// `calls` are the profile's, as numbers. One that was never made counts too: it still could be.
pub(crate) fn reasons(
    profile: &Profile,
    calls: &[[usize; 2]],
) -> Result<Vec<Option<Reason>>, Error> {
    let functions = &profile.functions;
    let mut callees = vec![Vec::new(); functions.len()];
    for &[from, to] in calls.iter().filter(|ends| ends.iter().all(|&end| end < functions.len())) {
        callees[from].push(to);
    }
    let mut reasons = vec![None; functions.len()];

    // Breadth first, so that a conflict is shown by its shortest chain.
    let mut is_reached: Vec<_> = functions.iter().map(|function| function.atomic).collect();
    let mut callers = vec![None; functions.len()];
    let mut pending: VecDeque<_> =
        (0..functions.len()).filter(|&function| is_reached[function]).collect();
    while let Some(function) = pending.pop_front() {
        reasons[function] = Some(callers[function].map_or(Reason::Atomic, Reason::CalledBy));
        if functions[function].pin == Some(Side::User) {
            let upwards = std::iter::successors(Some(function), |&link| callers[link]);
            let mut chain: Vec<_> = upwards.map(|link| functions[link].name.clone()).collect();
            chain.reverse();
            return Err(Error::ConflictingPins { chain });
        }
        for &callee in &callees[function] {
            if !std::mem::replace(&mut is_reached[callee], true) {
                callers[callee] = Some(function);
                pending.push_back(callee);
            }
        }
    }
    Ok(reasons)
}
