//! A profile as it stands in a file, where the reason for a pin is next to the pin.

use serde::{Deserialize, Serialize};

use crate::{Call, Cost, Side};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    format: String,
    version: u64,
    module: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost: Option<Cost>,
    functions: Vec<Function>,
    calls: Vec<Call>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Function {
    name: String,
    size: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pin: Option<Side>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    atomic: bool,
}

impl From<Profile> for crate::Profile {
    fn from(Profile { format, version, module, cost, mut functions, calls }: Profile) -> Self {
        let pin_reasons = functions
            .iter_mut()
            .filter_map(|function| function.reason.take().map(|why| (function.name.clone(), why)))
            .collect();
        let functions = functions
            .into_iter()
            .map(|Function { name, size, pin, atomic, .. }| crate::Function {
                name,
                size,
                pin,
                atomic,
            })
            .collect();
        Self { format, version, module, cost, functions, calls, pin_reasons }
    }
}

impl From<crate::Profile> for Profile {
    fn from(profile: crate::Profile) -> Self {
        let crate::Profile { format, version, module, cost, functions, calls, mut pin_reasons } =
            profile;
        let functions = functions.into_iter().map(|crate::Function { name, size, pin, atomic }| {
            Function { reason: pin_reasons.remove(&name), name, size, pin, atomic }
        });
        Self { format, version, module, cost, functions: functions.collect(), calls }
    }
}
