//! `/etc/elfsplit.conf`: lines of `key = value`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use elfsplit::{Hardenings, SplitOptions};
use wildmatch::WildMatch;

use crate::cli::{files, signing};

/// Where it is, below the root.
pub const PATH: &str = "etc/elfsplit.conf";
const MAX_SIZE: u64 = 1 << 20;
const KEYS: &str = "split, pic, rerandomize, harden, skip, sign-key, sign-cert or sign-hash";
const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];

/// What to do to which modules.
#[derive(Default)]
pub struct Config {
    pub choices: Vec<Choice>,
    pub split: SplitOptions,
    pub signing: signing::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rewrite {
    Split,
    Pic,
    Rerandomize,
}

/// A rewrite for the modules with a name, or below a folder.
pub struct Choice {
    pub rewrite: Rewrite,
    /// As the file has it.
    pub text: String,
    is_path: bool,
    pattern: WildMatch,
}

impl Choice {
    fn new(rewrite: Rewrite, text: &str) -> Self {
        let pattern = WildMatch::new(&comparable(text.trim_matches('/')));
        Self { rewrite, text: text.into(), is_path: text.contains('/'), pattern }
    }

    /// Whether it means the module with this path in the kernel's folder.
    pub fn matches(&self, module: &Path) -> bool {
        let is_meant = |part: &Path| self.pattern.matches(&comparable(&part.to_string_lossy()));
        if self.is_path {
            module.ancestors().any(is_meant)
        } else {
            module.file_name().is_some_and(|name| is_meant(name.as_ref()))
        }
    }
}

/// Without what makes no difference to a module's name.
fn comparable(name: &str) -> String {
    let name = files::plain_name(name.as_ref()).to_string_lossy().to_lowercase().replace('-', "_");
    name.strip_suffix(".ko").unwrap_or(&name).to_owned()
}

impl Config {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(PATH);
        let name = path.display();
        let bytes = files::read_at_most(&path, MAX_SIZE).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => anyhow!("{name}: missing; `upgrades enable` writes it"),
            _ => anyhow!("{name}: {cause}"),
        })?;
        ensure!(bytes.len() as u64 <= MAX_SIZE, "{name}: larger than the limit of 1 MiB");
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);

        let (mut config, mut seen) = (Self::default(), HashSet::new());
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if !line.is_empty() {
                config.set(line, root, &mut seen).with_context(|| format!("{name}:{number}"))?;
            }
        }
        let signing::Args { sign_key, sign_cert, sign_hash } = &config.signing;
        ensure!(
            sign_key.is_some() || sign_cert.is_none() && sign_hash.is_none(),
            "{name}: sign-key is missing"
        );
        Ok(config)
    }

    fn set(&mut self, line: &str, root: &Path, seen: &mut HashSet<String>) -> Result<()> {
        let (key, value) =
            line.split_once(['=', ':']).context("expected KEY = VALUE, such as `split = ext4`")?;
        let key = key.trim().to_lowercase().replace('_', "-");
        let value = value.trim().trim_matches(QUOTES);
        let is_separator = |c: char| c.is_whitespace() || ",;".contains(c) || QUOTES.contains(&c);
        let items = value.split(is_separator).filter(|item| !item.is_empty());
        let mut choose = |rewrite| {
            self.choices.extend(items.clone().map(|item| Choice::new(rewrite, item)));
        };
        let mut only_value = || {
            ensure!(seen.insert(key.clone()), "{key} is set twice");
            ensure!(items.clone().next().is_some(), "{key} has no value");
            Ok(value)
        };
        match key.as_str() {
            "split" => choose(Rewrite::Split),
            "pic" => choose(Rewrite::Pic),
            "rerandomize" => choose(Rewrite::Rerandomize),
            "skip" => self.split.skip.extend(items.map(str::to_owned)),
            "harden" => self.split.hardenings = only_value().and_then(|_| hardenings(items))?,
            "sign-key" => self.signing.sign_key = Some(file(root, only_value()?)),
            "sign-cert" => self.signing.sign_cert = Some(file(root, only_value()?)),
            "sign-hash" => self.signing.sign_hash = Some(only_value()?.parse()?),
            _ => bail!("unknown key {key:?}; use {KEYS}"),
        }
        Ok(())
    }
}

fn hardenings<'a>(names: impl Iterator<Item = &'a str>) -> Result<Hardenings> {
    let mut chosen = Hardenings { stack_check: false, stack_clear: false, fptr: false };
    for name in names {
        match name.to_lowercase().replace('_', "-").as_str() {
            "stack-check" => chosen.stack_check = true,
            "stack-clear" => chosen.stack_clear = true,
            "fptr" => chosen.fptr = true,
            _ => bail!("unknown hardening {name:?}; use stack-check, stack-clear or fptr"),
        }
    }
    Ok(chosen)
}

/// A relative path starts at the configuration's own folder, as a hook has no other.
fn file(root: &Path, path: &str) -> PathBuf {
    match path.strip_prefix('/') {
        Some(absolute) => root.join(absolute.trim_start_matches('/')),
        None if path.starts_with("pkcs11:") => path.into(),
        None => root.join(PATH).with_file_name(path),
    }
}
