//! The answers by trying every kernel side.

use profile::{Call, Function, KERNEL, Profile, Side};

/// A kernel side: its size, its cut cost in quarters of a nanosecond, and its functions as bits.
pub type Candidate = (i128, i128, u32);

fn cost(profile: &Profile, call: &Call) -> i128 {
    i128::from(call.count) * 4 * profile.cost.unwrap().call_ns as i128 + i128::from(call.bytes)
}

pub fn bits(names: &[&str]) -> u32 {
    names.iter().map(|name| 1 << name[1..].parse::<u32>().unwrap()).sum()
}

/// Every kernel side that the pins allow.
pub fn candidates(profile: &Profile) -> Vec<Candidate> {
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
pub fn hull(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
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

pub fn totals(profile: &Profile) -> (i128, i128) {
    (
        profile.functions.iter().map(|f| i128::from(f.size)).sum(),
        profile.calls.iter().map(|call| cost(profile, call)).sum(),
    )
}
