//! A file's bytes to a checked [`Profile`].

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use crate::{Error, FORMAT, Profile, VERSION};

/// The largest profile or trace, in bytes.
pub const MAX_FILE_SIZE: u64 = 1 << 30;

/// Read first, so that a newer file is called newer, and not full of unknown fields.
#[derive(Deserialize)]
#[serde(expecting = "a profile")]
struct Header {
    format: String,
    version: u64,
}

impl Profile {
    /// Parses and checks a profile in UTF-8, or in UTF-16 with a byte order mark.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let text = decode(bytes)?;
        let header: Header = parse(&text)?;
        if header.format != FORMAT {
            return Err(Error::new("format", format!("{:?} is not {FORMAT:?}", header.format)));
        }
        match header.version {
            VERSION => {}
            0 => return Err(Error::new("version", "there is no version 0")),
            newer => {
                return Err(Error::new(
                    "version",
                    format!("{newer} is newer than {VERSION}, the last that this release reads"),
                ));
            }
        }
        let profile: Self = parse(&text)?;
        profile.check()?;
        Ok(profile)
    }
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(Error::new("the file", "larger than the limit of 1 GiB"));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::new("the file", format!("not valid {}", encoding.name())));
    }
    Ok(text)
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let mut json = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let is_nowhere = error.path().iter().all(|step| matches!(step, Segment::Unknown));
        Error::new(
            if is_nowhere { "the file".into() } else { error.path().to_string() },
            error.inner().to_string(),
        )
    })?;
    json.end().map_err(|error| Error::new("the file", error.to_string()))?;
    Ok(value)
}
