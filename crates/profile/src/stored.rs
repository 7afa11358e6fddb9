//! A profile as it stands in a file, where all that is about one function stands with it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Call, Side};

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

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Cost {
    call_ns: f64,
    byte_ns: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    access_ns: Option<f64>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    accesses: Option<u64>,
}

impl Default for Cost {
    fn default() -> Self {
        let crate::Cost { call_ns, byte_ns } = crate::Cost::default();
        Self { call_ns, byte_ns, access_ns: None }
    }
}

impl From<Cost> for crate::Cost {
    fn from(Cost { call_ns, byte_ns, .. }: Cost) -> Self {
        Self { call_ns, byte_ns }
    }
}

impl From<Profile> for crate::Profile {
    fn from(Profile { format, version, module, cost, functions, calls }: Profile) -> Self {
        let (mut pin_reasons, mut counted) = (BTreeMap::new(), BTreeMap::new());
        let plain = |Function { name, size, pin, reason, atomic, accesses }| {
            pin_reasons.extend(reason.map(|why| (name.clone(), why)));
            counted.extend(accesses.map(|count| (name.clone(), count)));
            crate::Function { name, size, pin, atomic }
        };
        let functions = functions.into_iter().map(plain).collect();
        let (access_ns, cost) =
            (cost.and_then(|it| it.access_ns).unwrap_or(0.0), cost.map(Into::into));
        Self {
            format,
            version,
            module,
            cost,
            functions,
            calls,
            pin_reasons,
            accesses: counted,
            access_ns,
        }
    }
}

impl From<crate::Profile> for Profile {
    fn from(mut profile: crate::Profile) -> Self {
        let functions =
            profile.functions.into_iter().map(|crate::Function { name, size, pin, atomic }| {
                let (reason, accesses) =
                    (profile.pin_reasons.remove(&name), profile.accesses.remove(&name));
                Function { name, size, pin, reason, atomic, accesses }
            });
        let functions = functions.collect();
        let crate::Profile { format, version, module, cost, calls, access_ns, .. } = profile;
        let access_ns = Some(access_ns).filter(|&it| it != 0.0);
        let cost =
            cost.map(|crate::Cost { call_ns, byte_ns }| Cost { call_ns, byte_ns, access_ns });
        Self { format, version, module, cost, functions, calls }
    }
}
