//! The functions that every process may need, whatever it asks of the kernel.

use std::collections::HashSet;
use std::sync::LazyLock;

use wildmatch::WildMatch;

/// In `services.txt`.
pub(crate) fn patterns() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("services.txt").lines();
    lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// Decides as `view_services.c` does.
pub(crate) fn is_service(function: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| patterns().filter(|pattern| !pattern.contains('*')).collect());
    static WILD: LazyLock<Vec<WildMatch>> = LazyLock::new(|| {
        patterns().filter(|pattern| pattern.contains('*')).map(WildMatch::new).collect()
    });
    let name = function.split('.').next().unwrap_or(function);
    let name = name.split("__hdn").next().unwrap_or(name);
    NAMES.contains(name) || WILD.iter().any(|pattern| pattern.matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_hides_another() {
        for (index, pattern) in patterns().enumerate() {
            let wild = WildMatch::new(pattern);
            let mut others = patterns().enumerate().filter(|&(other, _)| other != index);
            assert_eq!(others.find(|(_, other)| wild.matches(other)), None, "{pattern}");
        }
    }

    #[test]
    fn parts_of_a_service_are_services_and_system_calls_are_not() {
        assert!(is_service("schedule") && is_service("kfree.cold") && is_service("kfree__hdn"));
        for call in ["sched_yield", "mmap", "futex", "exit", "bpf", "ptrace", "perf_event_open"] {
            assert!(!is_service(&format!("__x64_sys_{call}")), "{call}");
        }
    }
}
