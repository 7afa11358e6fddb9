//! Text to tokens.

use crate::{Result, Source};

/// Longer ones first.
const SIGNS: [&str; 33] = [
    "->", "..", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "{", "}", "[", "]", ",",
    ";", ".", "=", "+", "-", "*", "/", "&", "|", "^", "~", "!", "<", ">", "?", ":",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Name,
    Number(i64),
    Sign,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub class: Class,
    pub text: &'a str,
    pub source: Source,
}

/// The last token is [`Class::End`].
pub fn tokens(mut text: &str, mut source: Source) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let run = |is_in: fn(char) -> bool| &text[..text.find(|c| !is_in(c)).unwrap_or(text.len())];
        let word = || run(|c| c.is_ascii_alphanumeric() || c == '_');
        let (class, taken) = match first {
            '\n' | '\r' => {
                text = &text[if text.starts_with("\r\n") { 2 } else { 1 }..];
                (source.line, source.column) = (source.line + 1, 1);
                continue;
            }
            '#' => (None, run(|c| c != '\n' && c != '\r')),
            '0'..='9' => (Some(Class::Number(number(word(), &source)?)), word()),
            'a'..='z' | 'A'..='Z' | '_' => (Some(Class::Name), word()),
            _ if first.is_whitespace() => (None, &text[..first.len_utf8()]),
            _ => match SIGNS.into_iter().find(|sign| text.starts_with(sign)) {
                Some(sign) => (Some(Class::Sign), sign),
                None => return Err(source.error(format!("unexpected character {first:?}"))),
            },
        };
        tokens.extend(class.map(|class| Token { class, text: taken, source: source.clone() }));
        source.column += taken.chars().count() as u32;
        text = &text[taken.len()..];
    }
    tokens.push(Token { class: Class::End, text: "", source });
    Ok(tokens)
}

fn number(word: &str, source: &Source) -> Result<i64> {
    let value = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        // C would read these as octal.
        None if word.len() > 1 && word.starts_with('0') => {
            return Err(source.error("a number must not start with 0; write it in hexadecimal"));
        }
        None => word.parse(),
    };
    value.map(|value| value as i64).map_err(|_| source.error("not a number of at most 64 bits"))
}
