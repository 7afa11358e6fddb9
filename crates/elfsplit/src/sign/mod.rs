//! Signs modules in the kernel's format, as its `scripts/sign-file` does.
//!
//! The order is rewrite, strip, sign, compress.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use elfsplit::sign::{Hash, Signer};
//!
//! let (key, certificate) = (std::fs::read("mok.key")?, std::fs::read("mok.pub")?);
//! let signer = Signer::new(&key, None, &certificate, Hash::Sha256)?;
//! let split = elfsplit::split(&std::fs::read("e1000.ko")?, &Default::default())?;
//! std::fs::write("split/e1000.ko", signer.sign(split.bytes)?)?;
//! # Ok(()) }
//! ```

mod hash;
mod key;

use cms::cert::IssuerAndSerialNumber;
use cms::content_info::{CmsVersion, ContentInfo};
use cms::signed_data::{
    EncapsulatedContentInfo, SignedData, SignerIdentifier, SignerInfo, SignerInfos,
};
use elfmodel::container::{append_signature, strip_signature};
use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::OctetString;
use pkcs8::der::{self, Any, Decode, Encode};
use x509_cert::Certificate;
use x509_cert::spki::AlgorithmIdentifierOwned;

pub use hash::Hash;
use key::Key;

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const SIGNED_DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.2");

/// Why nothing can be signed. The caller knows the files' names and adds them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SignError {
    /// The private key cannot be read, or is of a kind that is not supported.
    #[error("{0}")]
    Key(String),
    /// The private key is encrypted, and no passphrase was given.
    #[error("the key is encrypted, and needs its passphrase")]
    PassphraseMissing,
    /// The passphrase does not decrypt the private key.
    #[error("wrong passphrase")]
    PassphraseWrong,
    /// The certificate cannot be read.
    #[error("{0}")]
    Certificate(String),
    /// The certificate is that of another key.
    #[error("the key does not fit the certificate")]
    Mismatch,
    /// No hash has this name.
    #[error("unknown hash {0:?}; use one of {names}", names = Hash::ALL.map(Hash::name).join(", "))]
    UnknownHash(String),
    /// The key and the hash give no signature.
    #[error("cannot sign: {0}")]
    Signature(String),
}

/// A private key with its certificate, ready for any number of modules and threads.
pub struct Signer {
    key: Key,
    /// How the kernel finds the certificate among those that it trusts.
    name: IssuerAndSerialNumber,
    hash: Hash,
}

impl Signer {
    /// Reads an RSA or ECDSA P-384 key and its X.509 certificate, each as PEM or DER.
    ///
    /// One PEM text may hold both. Of several certificates, the key's own is taken.
    pub fn new(
        key: &[u8],
        passphrase: Option<&[u8]>,
        certificate: &[u8],
        hash: Hash,
    ) -> Result<Self, SignError> {
        let key = Key::read(key, passphrase)?;
        let certificates = read_certificates(certificate)?.into_iter();
        let own = certificates
            .map(|certificate| certificate.tbs_certificate)
            .find(|certificate| key.fits(&certificate.subject_public_key_info))
            .ok_or(SignError::Mismatch)?;
        // A hash may be too long or too short for the key.
        key.sign(hash, &[])?;
        let name = IssuerAndSerialNumber { issuer: own.issuer, serial_number: own.serial_number };
        Ok(Self { key, name, hash })
    }

    /// Appends the signature to an uncompressed module, in place of any that it has.
    pub fn sign(&self, mut module: Vec<u8>) -> Result<Vec<u8>, SignError> {
        module.truncate(strip_signature(&module).unwrap_or(&module).len());
        let message = self.message(self.key.sign(self.hash, &module)?);
        append_signature(&mut module, &message.map_err(|e| SignError::Signature(e.to_string()))?);
        Ok(module)
    }

    /// Detached, and with no certificate. The kernel refuses signed attributes in a module.
    fn message(&self, signature: Vec<u8>) -> der::Result<Vec<u8>> {
        let digest = AlgorithmIdentifierOwned { oid: self.hash.identifier(), parameters: None };
        let signer = SignerInfo {
            version: CmsVersion::V1,
            sid: SignerIdentifier::IssuerAndSerialNumber(self.name.clone()),
            digest_alg: digest.clone(),
            signed_attrs: None,
            signature_algorithm: self.key.algorithm(self.hash),
            signature: OctetString::new(signature)?,
            unsigned_attrs: None,
        };
        let data = SignedData {
            version: CmsVersion::V1,
            digest_algorithms: vec![digest].try_into()?,
            encap_content_info: EncapsulatedContentInfo { econtent_type: DATA, econtent: None },
            certificates: None,
            crls: None,
            signer_infos: SignerInfos(vec![signer].try_into()?),
        };
        ContentInfo { content_type: SIGNED_DATA, content: Any::encode_from(&data)? }.to_der()
    }
}

/// Leaves out the key.
impl std::fmt::Debug for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let issuer = self.name.issuer.to_string();
        f.debug_struct("Signer").field("issuer", &issuer).field("hash", &self.hash).finish()
    }
}

fn read_certificates(bytes: &[u8]) -> Result<Vec<Certificate>, SignError> {
    if let Ok(certificate) = Certificate::from_der(bytes) {
        return Ok(vec![certificate]);
    }
    let damaged = |cause: String| SignError::Certificate(format!("damaged certificate: {cause}"));
    let blocks = pem::parse_many(bytes).map_err(|cause| damaged(cause.to_string()))?;
    let certificates = blocks
        .iter()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| Certificate::from_der(block.contents()).map_err(|e| damaged(e.to_string())))
        .collect::<Result<Vec<_>, _>>()?;
    if certificates.is_empty() {
        return Err(SignError::Certificate("no X.509 certificate, as PEM or DER".into()));
    }
    Ok(certificates)
}
