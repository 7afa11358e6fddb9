//! Hints: what a `void *` points to, how long a buffer is, and what type a variable has.
//!
//! ```text
//! romfs_dev_read(buf) = u8[buflen]
//! struct psmouse.private = struct synaptics_data
//! first_device = struct device_entry *
//! ```

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};

/// The newest version of the format.
const VERSION: &str = "1";

/// What is wrong with a line of hints. The caller knows the file's name and adds it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct HintError {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub cause: String,
}

/// What BTF does not say about a module's pointers and variables.
#[derive(Clone, Debug, Default)]
pub struct Hints(pub(crate) Vec<Hint>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    /// What errors call the file.
    pub file: Arc<str>,
    pub line: usize,
    pub subject: Subject,
    pub ty: TypeName,
    /// How many stars follow the type.
    pub stars: usize,
    pub length: Option<Length>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Parameter { function: String, name: String },
    Result { function: String },
    Member { tag: String, name: String },
    Variable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TypeName {
    Nothing,
    String,
    Tag(String),
    Plain(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    Fixed(u32),
    /// The parameter or member beside the pointer that holds it.
    Named(String),
}

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^
        (?: (?i:struct|union) \s+ (?<tag>\w+) \s*\.\s* (?<member>\w+)
          | (?<function>[\w.]+) \s*\(\s* (?<parameter>\w+) \s*\)
          | (?<variable>[\w.]+) )
        \s*=\s* (?: (?i:struct|union|enum) \s+ (?<tagged>\w+) | (?<plain>\w+(?:\s+\w+)*) )
        (?<stars>[\s*]*) (?: \[\s* (?<length>\w+) \s*\] )? $";
    Regex::new(pattern).expect("a valid pattern")
});

impl Hints {
    /// The largest file of hints, in bytes.
    pub const MAX_SIZE: u64 = 16 << 20;

    /// Parses a file of hints in UTF-8, or in UTF-16 with a byte order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, HintError> {
        if bytes.len() as u64 > Self::MAX_SIZE {
            return Err(HintError { line: 1, cause: "larger than the limit of 16 MiB".into() });
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let (mut hints, mut subjects) = (Vec::new(), HashSet::new());
        let file = Arc::from("the hints");
        for (line, text) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let wrong = |cause: &str| HintError { line, cause: cause.into() };
            let text = text.split('#').next().unwrap_or_default().trim();
            match text.split_whitespace().collect::<Vec<_>>()[..] {
                [] => {}
                [word, version] if word.eq_ignore_ascii_case("version") => {
                    if version != VERSION {
                        return Err(wrong(&format!("this release reads only version {VERSION}")));
                    }
                }
                _ => {
                    let parts = LINE.captures(text).ok_or_else(|| wrong(
                        "expected FUNCTION(PARAMETER), struct NAME.MEMBER or VARIABLE, and then = TYPE or = TYPE[LENGTH]",
                    ))?;
                    let hint = hint(&file, line, &parts).map_err(wrong)?;
                    if !subjects.insert(hint.subject.clone()) {
                        return Err(wrong(&format!("a second hint for {}", hint.subject)));
                    }
                    hints.push(hint);
                }
            }
        }
        Ok(Self(hints))
    }

    /// Names their file, for the errors that only a module's types can show.
    pub fn with_file_name(mut self, name: &str) -> Self {
        let name = Arc::<str>::from(name);
        self.0.iter_mut().for_each(|hint| hint.file = name.clone());
        self
    }
}

fn hint(file: &Arc<str>, line: usize, parts: &Captures) -> Result<Hint, &'static str> {
    let part = |name| parts.name(name).map(|found| found.as_str().to_owned());
    let subject = match (part("tag").zip(part("member")), part("function").zip(part("parameter"))) {
        (Some((tag, name)), _) => Subject::Member { tag, name },
        (_, Some((function, name))) if name.eq_ignore_ascii_case("return") => {
            Subject::Result { function }
        }
        (_, Some((function, name))) => Subject::Parameter { function, name },
        _ => Subject::Variable(parts["variable"].into()),
    };
    let ty = match part("plain") {
        Some(name) if name.eq_ignore_ascii_case("nothing") => TypeName::Nothing,
        Some(name) if name.eq_ignore_ascii_case("string") => TypeName::String,
        Some(name) => TypeName::Plain(name.split_whitespace().collect::<Vec<_>>().join(" ")),
        None => TypeName::Tag(parts["tagged"].into()),
    };
    let length = part("length").map(|text| match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => {
            text.parse().map(Length::Fixed).map_err(|_| "a length is a decimal number below 2^32")
        }
        false => Ok(Length::Named(text)),
    });
    let (stars, length) = (parts["stars"].matches('*').count(), length.transpose()?);
    match (&subject, &ty, &length) {
        _ if stars > 8 => Err("more than 8 stars"),
        (_, TypeName::Nothing | TypeName::String, _) if stars > 0 || length.is_some() => {
            Err("nothing and string stand alone")
        }
        (Subject::Variable(_) | Subject::Result { .. }, _, Some(Length::Named(_))) => {
            Err("only a parameter or a member can take its length from another")
        }
        _ => Ok(Hint { file: file.clone(), line, subject, ty, stars, length }),
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Parameter { function, name } => write!(f, "{function}({name})"),
            Self::Result { function } => write!(f, "{function}(return)"),
            Self::Member { tag, name } => write!(f, "struct {tag}.{name}"),
            Self::Variable(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let clean = "version 1\nf(p) = u8[n]\nstruct s.m = struct t\nv = unsigned  int *[4]\nf(return) = string";
        let saved = "\u{feff}Version 1\r\n f ( p )=u8 [ n ] # why\r\nSTRUCT s.m = Struct t\r\nv = unsigned int* [4]\r\nf(Return) = STRING\r\n\r\n";
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = Hints::parse(clean.as_bytes()).unwrap().0;
        assert_eq!(expected[2].ty, TypeName::Plain("unsigned int".into()));
        assert_eq!((expected[2].stars, &expected[2].length), (1, &Some(Length::Fixed(4))));
        assert_eq!(Hints::parse(saved.as_bytes()).unwrap().0, expected);
        assert_eq!(Hints::parse(&utf16).unwrap().0, expected);
    }

    #[test]
    fn a_wrong_line_is_named() {
        for (text, cause) in [
            ("version 2", "only version 1"),
            ("f(p) u8", "expected FUNCTION"),
            ("f(p) = u8[99999999999]", "below 2^32"),
            ("f(return) = u8[n]", "only a parameter"),
            ("f(p) = string[4]", "stand alone"),
            ("v = u16", "a second hint for v"),
        ] {
            let error = Hints::parse(format!("v = u8\n\n{text}").as_bytes()).unwrap_err();
            assert!(error.line == 3 && error.cause.contains(cause), "{text}: {error}");
        }
    }
}
