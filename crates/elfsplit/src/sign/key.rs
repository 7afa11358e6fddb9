//! Private keys of the two kinds that the kernel's build makes.

use p384::ecdsa::signature::hazmat::PrehashSigner;
use p384::ecdsa::{DerSignature, SigningKey, VerifyingKey};
use pkcs8::der::referenced::OwnedToRef;
use pkcs8::der::{Any, Decode};
use pkcs8::{EncryptedPrivateKeyInfo, PrivateKeyInfo, pkcs5};
use rsa::pkcs1::{self, DecodeRsaPrivateKey};
use rsa::rand_core::OsRng;
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, RsaPrivateKey};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};

use super::{Hash, SignError};

pub(super) enum Key {
    Rsa(Box<RsaPrivateKey>),
    Ecdsa(Box<SigningKey>),
}

const CONVERT: &str = "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

fn unusable(cause: impl Into<String>) -> SignError {
    SignError::Key(cause.into())
}

impl Key {
    /// The first private key of a PEM text, or a DER file's.
    pub fn read(bytes: &[u8], passphrase: Option<&[u8]>) -> Result<Self, SignError> {
        let blocks = pem::parse_many(bytes).map_err(|e| unusable(format!("damaged key: {e}")))?;
        let Some(block) = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")) else {
            let absent = || Err(unusable("no private key, as PEM or DER"));
            return Self::decode(bytes, passphrase).unwrap_or_else(absent);
        };
        if block.headers().get("DEK-Info").is_some() {
            return Err(unusable(format!("the key is encrypted in OpenSSL's old way; {CONVERT}")));
        }
        Self::decode(block.contents(), passphrase).unwrap_or_else(|| {
            Err(match block.tag() {
                "ENCRYPTED PRIVATE KEY" => unknown_cipher(),
                _ => unsupported(),
            })
        })
    }

    /// `None` if the bytes are no key in any known form.
    fn decode(der: &[u8], passphrase: Option<&[u8]>) -> Option<Result<Self, SignError>> {
        if let Ok(encrypted) = EncryptedPrivateKeyInfo::from_der(der) {
            return Some(Self::decrypt(&encrypted, passphrase));
        }
        if let Ok(info) = PrivateKeyInfo::from_der(der) {
            return Some(Self::from_info(info));
        }
        let rsa = RsaPrivateKey::from_pkcs1_der(der).map(|key| Self::Rsa(key.into()));
        let ecdsa = || p384::SecretKey::from_sec1_der(der).ok().map(SigningKey::from);
        rsa.ok().or_else(|| ecdsa().map(|key| Self::Ecdsa(key.into()))).map(Ok)
    }

    fn decrypt(key: &EncryptedPrivateKeyInfo, pass: Option<&[u8]>) -> Result<Self, SignError> {
        let plain = key.decrypt(pass.ok_or(SignError::PassphraseMissing)?);
        let plain = plain.map_err(|error| match error {
            pkcs8::Error::EncryptedPrivateKey(
                pkcs5::Error::NoPbes1CryptSupport | pkcs5::Error::UnsupportedAlgorithm { .. },
            ) => unknown_cipher(),
            _ => SignError::PassphraseWrong,
        })?;
        Self::from_info(plain.decode_msg().map_err(|_| SignError::PassphraseWrong)?)
    }

    fn from_info(info: PrivateKeyInfo) -> Result<Self, SignError> {
        if info.algorithm.oid == pkcs1::ALGORITHM_OID {
            let key = RsaPrivateKey::try_from(info);
            return Ok(Self::Rsa(key.map_err(|e| unusable(format!("damaged key: {e}")))?.into()));
        }
        Ok(Self::Ecdsa(SigningKey::try_from(info).map_err(|_| unsupported())?.into()))
    }

    /// Whether this is the private half of a certificate's key.
    pub fn fits(&self, public: &SubjectPublicKeyInfoOwned) -> bool {
        match self {
            // By its numbers, because `rsa::RsaPublicKey` stops at 4,096 bits.
            Self::Rsa(key) => pkcs1::RsaPublicKey::from_der(public.subject_public_key.raw_bytes())
                .is_ok_and(|public| {
                    BigUint::from_bytes_be(public.modulus.as_bytes()) == *key.n()
                        && BigUint::from_bytes_be(public.public_exponent.as_bytes()) == *key.e()
                }),
            Self::Ecdsa(key) => VerifyingKey::try_from(public.owned_to_ref())
                .is_ok_and(|public| public == *key.verifying_key()),
        }
    }

    pub fn algorithm(&self, hash: Hash) -> AlgorithmIdentifierOwned {
        let (oid, parameters) = match self {
            Self::Rsa(_) => (pkcs1::ALGORITHM_OID, Some(Any::null())),
            Self::Ecdsa(_) => (hash.facts().ecdsa, None),
        };
        AlgorithmIdentifierOwned { oid, parameters }
    }

    /// The same bytes always get the same signature: chance only blinds the RSA operation.
    pub fn sign(&self, hash: Hash, bytes: &[u8]) -> Result<Vec<u8>, SignError> {
        let facts = hash.facts();
        let digest = (facts.digest)(bytes);
        let signature = match self {
            Self::Rsa(key) => key.sign_with_rng(&mut OsRng, facts.rsa_padding, &digest).ok(),
            Self::Ecdsa(key) => {
                key.sign_prehash(&digest).ok().map(|it: DerSignature| it.as_bytes().to_vec())
            }
        };
        signature.ok_or_else(|| {
            SignError::Signature(format!("{} does not suit the size of the key", hash.name()))
        })
    }
}

fn unsupported() -> SignError {
    unusable("the key is damaged, or is neither RSA nor ECDSA on P-384")
}

fn unknown_cipher() -> SignError {
    unusable(format!("the key's cipher is not supported; {CONVERT}"))
}
