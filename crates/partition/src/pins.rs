//! The functions that have no choice: pinned ones, atomic ones, and all that an atomic one reaches.

use std::collections::VecDeque;

use profile::{Profile, Side};

use crate::Error;

/// Why a function must stay in the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    Pinned,
    Atomic,
    /// This function calls it, and may be in atomic context then.
    CalledBy(usize),
}

impl Reason {
    pub fn describe(self, profile: &Profile) -> String {
        match self {
            Self::Pinned => "pinned".into(),
            Self::Atomic => "ran in atomic context".into(),
            Self::CalledBy(caller) => {
                format!("reached from atomic context, by {}", profile.functions[caller].name)
            }
        }
    }
}

/// For each function, why it must stay in the kernel, if it must.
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
    let mut reasons: Vec<_> = functions
        .iter()
        .map(|function| (function.pin == Some(Side::Kernel)).then_some(Reason::Pinned))
        .collect();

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
