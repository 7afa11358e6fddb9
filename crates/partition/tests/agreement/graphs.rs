//! Seeded random profiles.

use profile::{Call, Cost, Function, KERNEL, Profile, Side};

/// Small and zero weights make ties; large ones strain the arithmetic.
pub fn random_profile(seed: u64, most_functions: usize) -> Profile {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = random.usize(..=most_functions);
    let [most_size, most_count] =
        [[0, 2, 5, 5000][random.usize(..4)], [0, 2, 5, 1_000_000_000_000][random.usize(..4)]];
    let function = |number| Function {
        name: format!("f{number}"),
        size: random.u64(..=most_size) as u32,
        pin: [Some(Side::Kernel), Some(Side::User)].get(random.usize(..12)).copied().flatten(),
        atomic: random.usize(..25) == 0,
    };
    let functions: Vec<_> = (0..count).map(function).collect();
    let name = |number: usize| {
        functions.get(number).map_or(KERNEL.into(), |function| function.name.clone())
    };
    let calls = (0..random.usize(..=3 * count)).map(|_| Call {
        from: name(random.usize(..count + 2)),
        to: name(random.usize(..count + 1)),
        count: random.u64(..=most_count) >> if most_count > 5 { random.u32(..40) } else { 0 },
        bytes: random.u64(..=most_count.min(3)),
    });
    let mut profile = Profile::new("random".into(), functions.clone(), calls.collect());
    profile.cost = Some(Cost { call_ns: [1.0, 1_205_200.0][random.usize(..2)], byte_ns: 0.25 });
    profile
}

/// Weights that floating point cannot tell apart: multiples of 10^12 that differ in their last digit,
/// beside counts of 1. Nothing is atomic, so no pins conflict.
pub fn near_ties(seed: u64, most_functions: usize) -> Profile {
    let mut profile = random_profile(seed, most_functions);
    let mut random = fastrand::Rng::with_seed(!seed);
    let size_unit = [1, 100, 1_000_000][random.usize(..3)];
    for function in &mut profile.functions {
        (function.size, function.atomic) = (random.u32(..4) * size_unit + random.u32(..2), false);
    }
    for call in &mut profile.calls {
        (call.count, call.bytes) =
            (random.u64(..3) * 500_000_000_000 + random.u64(..3), random.u64(..2));
    }
    profile
}

/// Both kinds in turn.
pub fn mixed(seed: u64, most_functions: usize) -> Profile {
    [random_profile, near_ties][seed as usize % 2](seed, most_functions)
}
