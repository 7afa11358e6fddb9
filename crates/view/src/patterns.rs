//! Lists of the kernel's functions, by name. Each list's file says what it is for.

use std::collections::HashSet;
use std::sync::LazyLock;

use wildmatch::WildMatch;

pub(crate) static SERVICES: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(include_str!("services.txt")));
pub(crate) static RACES: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(include_str!("races.txt")));

pub(crate) struct Patterns {
    pub all: Vec<&'static str>,
    names: HashSet<&'static str>,
    wild: Vec<WildMatch>,
}

impl Patterns {
    fn new(file: &'static str) -> Self {
        let lines = file.lines().filter(|line| !line.starts_with('#'));
        let all: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        let (wild, names): (Vec<&str>, Vec<&str>) = all.iter().partition(|it| it.contains('*'));
        let wild = wild.into_iter().map(WildMatch::new).collect();
        Patterns { all, names: names.into_iter().collect(), wild }
    }

    /// Ignores suffixes, as `view_services.c` does.
    pub fn has(&self, function: &str) -> bool {
        let name = function.split('.').next().unwrap_or(function);
        let name = name.split("__hdn").next().unwrap_or(name);
        self.names.contains(name) || self.wild.iter().any(|pattern| pattern.matches(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_hides_another() {
        for list in [&SERVICES.all, &RACES.all] {
            for (index, pattern) in list.iter().enumerate() {
                let wild = WildMatch::new(pattern);
                let mut others = list.iter().enumerate().filter(|&(other, _)| other != index);
                assert_eq!(others.find(|(_, other)| wild.matches(other)), None, "{pattern}");
            }
        }
    }

    #[test]
    fn parts_of_a_service_are_services_and_system_calls_are_not() {
        assert!(["schedule", "kfree.cold", "kfree__hdn"].iter().all(|name| SERVICES.has(name)));
        for call in ["sched_yield", "mmap", "futex", "exit", "bpf", "ptrace", "perf_event_open"] {
            assert!(!SERVICES.has(&format!("__x64_sys_{call}")), "{call}");
        }
    }
}
