//! The wishes for a kernel's configuration, and whether Kconfig has granted them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Options by name, each with its value and the file that asks for it.
#[derive(Debug, Default)]
pub(crate) struct Config(BTreeMap<String, (String, PathBuf)>);

impl Config {
    /// Adds the lines of a `.config` or a part of one. Later values win.
    pub fn add(&mut self, text: &str, file: &Path) -> Result<()> {
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.trim();
            let unset = line.strip_prefix("# ").and_then(|rest| rest.strip_suffix(" is not set"));
            let setting = match unset {
                Some(name) => Some((name, "n")),
                None if line.is_empty() || line.starts_with('#') => continue,
                None => line.split_once('=').map(|(name, value)| (name.trim(), value.trim())),
            };
            let is_option = |name: &str| {
                name.starts_with("CONFIG_")
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            let (name, value) = setting.filter(|(name, _)| is_option(name)).ok_or_else(|| {
                Error::bad_input(file, format!("line {number} is not CONFIG_NAME=VALUE"))
            })?;
            let value =
                if matches!(value, "Y" | "M" | "N") { &value.to_lowercase() } else { value };
            self.0.insert(name.into(), (value.into(), file.into()));
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(name, (value, _))| format!("{name}={value}\n")).collect()
    }

    /// Kconfig drops in silence what it does not know, and what depends on something that is off.
    pub fn check_granted(&self, granted: &Config) -> Result<()> {
        for (name, (value, file)) in &self.0 {
            let got = granted.0.get(name).map_or("n", |(value, _)| value);
            if got != value {
                let cause = format!(
                    "{name} is {got}, not {value}: Linux has no such option, or others rule it out"
                );
                return Err(Error::bad_input(file, cause));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(text: &str) -> Result<Config> {
        let mut config = Config::default();
        config.add(text, Path::new("mine.config")).map(|()| config)
    }

    #[test]
    fn files_as_people_save_them_read_alike() {
        let saved =
            "\u{feff}CONFIG_A=m\r\n\r\n# why\r\n CONFIG_A = Y \r\n# CONFIG_B is not set\r\n";
        assert_eq!(config(saved).unwrap().text(), "CONFIG_A=y\nCONFIG_B=n\n");
    }

    #[test]
    fn bad_lines_and_wishes_that_were_dropped_are_named() {
        let error = config("CONFIG_A=y\nsmp\n").unwrap_err().to_string();
        assert!(error.contains("mine.config") && error.contains("line 2"), "{error}");

        let wishes = config("CONFIG_A=y\nCONFIG_B=n\n").unwrap();
        wishes.check_granted(&config("CONFIG_A=y\nCONFIG_C=y\n").unwrap()).unwrap();
        let error = wishes.check_granted(&config("").unwrap()).unwrap_err().to_string();
        assert!(error.contains("CONFIG_A is n, not y"), "{error}");
    }
}
