//! The hashes that a kernel can be configured to check modules with.

use std::str::FromStr;

use pkcs8::{AssociatedOid, ObjectIdentifier};
use rsa::Pkcs1v15Sign;
use sha2::Digest;

use super::SignError;

/// The hash of a signature. A kernel is sure to know only its own `CONFIG_MODULE_SIG_HASH`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hash {
    /// `sha1`
    Sha1,
    /// `sha224`
    Sha224,
    /// `sha256`, as in Debian's kernels.
    #[default]
    Sha256,
    /// `sha384`
    Sha384,
    /// `sha512`
    Sha512,
    /// `sha3-256`
    Sha3_256,
    /// `sha3-384`
    Sha3_384,
    /// `sha3-512`
    Sha3_512,
}

pub(super) struct Facts {
    name: &'static str,
    identifier: ObjectIdentifier,
    /// Names ECDSA with this hash.
    pub ecdsa: ObjectIdentifier,
    pub rsa_padding: Pkcs1v15Sign,
    pub digest: fn(&[u8]) -> Vec<u8>,
}

fn facts<D: Digest + AssociatedOid>(name: &'static str, ecdsa: &str) -> Facts {
    Facts {
        name,
        identifier: D::OID,
        ecdsa: ObjectIdentifier::new_unwrap(ecdsa),
        rsa_padding: Pkcs1v15Sign::new::<D>(),
        digest: |bytes| D::digest(bytes).to_vec(),
    }
}

impl Hash {
    pub(super) const ALL: [Self; 8] = [
        Self::Sha1,
        Self::Sha224,
        Self::Sha256,
        Self::Sha384,
        Self::Sha512,
        Self::Sha3_256,
        Self::Sha3_384,
        Self::Sha3_512,
    ];

    pub(super) fn facts(self) -> Facts {
        match self {
            Self::Sha1 => facts::<sha1::Sha1>("sha1", "1.2.840.10045.4.1"),
            Self::Sha224 => facts::<sha2::Sha224>("sha224", "1.2.840.10045.4.3.1"),
            Self::Sha256 => facts::<sha2::Sha256>("sha256", "1.2.840.10045.4.3.2"),
            Self::Sha384 => facts::<sha2::Sha384>("sha384", "1.2.840.10045.4.3.3"),
            Self::Sha512 => facts::<sha2::Sha512>("sha512", "1.2.840.10045.4.3.4"),
            Self::Sha3_256 => facts::<sha3::Sha3_256>("sha3-256", "2.16.840.1.101.3.4.3.10"),
            Self::Sha3_384 => facts::<sha3::Sha3_384>("sha3-384", "2.16.840.1.101.3.4.3.11"),
            Self::Sha3_512 => facts::<sha3::Sha3_512>("sha3-512", "2.16.840.1.101.3.4.3.12"),
        }
    }

    /// The name that the kernel's configuration gives it.
    pub fn name(self) -> &'static str {
        self.facts().name
    }

    pub(super) fn identifier(self) -> ObjectIdentifier {
        self.facts().identifier
    }
}

impl FromStr for Hash {
    type Err = SignError;

    /// Takes the kernel's name in any letter case, and with or without a hyphen: `SHA-256`.
    fn from_str(name: &str) -> Result<Self, SignError> {
        let bare = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let found = Self::ALL.into_iter().find(|hash| bare(hash.name()) == bare(name));
        found.ok_or_else(|| SignError::UnknownHash(name.into()))
    }
}
