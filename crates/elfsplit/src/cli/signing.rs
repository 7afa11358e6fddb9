//! The key and the certificate that outputs are signed with.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use elfsplit::sign::{Hash, SignError, Signer};

use super::files;
use super::kernel_root::setting;

/// The kernel's own build takes the passphrase from this variable too.
const PASSPHRASE: &str = "KBUILD_SIGN_PIN";
const MAX_FILE_SIZE: u64 = 1 << 20;

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Sign each output with this private key (PEM or DER); its passphrase is $KBUILD_SIGN_PIN
    #[arg(long, value_name = "FILE")]
    pub sign_key: Option<PathBuf>,
    /// The key's certificate (PEM or DER) [default: the one in the key's file]
    #[arg(long, value_name = "FILE", requires = "sign_key")]
    pub sign_cert: Option<PathBuf>,
    /// The signature's hash, such as sha512 [default: that of --kernel, or sha256]
    #[arg(long, value_name = "HASH", requires = "sign_key")]
    pub sign_hash: Option<Hash>,
}

impl Args {
    /// The signer, if one is asked for. `kernel_config` is the text of the target's `.config`.
    pub fn signer(&self, kernel_config: &str) -> Result<Option<Signer>> {
        let Some(key_file) = &self.sign_key else {
            return Ok(None);
        };
        // The address may hold a PIN, so it is not repeated.
        ensure!(
            !key_file.as_os_str().as_bytes().starts_with(b"pkcs11:"),
            "a key in a PKCS#11 token is not supported; run the kernel's sign-file on the output"
        );
        let hash = match (self.sign_hash, setting(kernel_config, "CONFIG_MODULE_SIG_HASH")) {
            (None, Some(name)) => name.parse().context("the kernel's CONFIG_MODULE_SIG_HASH")?,
            (chosen, _) => chosen.unwrap_or_default(),
        };
        let key = read(key_file)?;
        // Not read twice, as it may be a pipe.
        let certificate = self.sign_cert.as_deref().map_or_else(|| Ok(key.clone()), read)?;
        let passphrase = env::var_os(PASSPHRASE);
        let signer =
            Signer::new(&key, passphrase.as_deref().map(OsStrExt::as_bytes), &certificate, hash);
        let key_name = key_file.display();
        let certificate_name = self.sign_cert.as_ref().unwrap_or(key_file).display();
        signer.map(Some).map_err(|error| match error {
            SignError::Certificate(_) if self.sign_cert.is_none() => {
                anyhow!("{key_name}: {error}; name the certificate's file with sign-cert")
            }
            SignError::Certificate(_) => anyhow!("{certificate_name}: {error}"),
            SignError::Mismatch => anyhow!("{key_name}: {error} in {certificate_name}"),
            SignError::PassphraseMissing | SignError::PassphraseWrong => {
                anyhow!("{key_name}: {error} in {PASSPHRASE}")
            }
            _ => anyhow!("{key_name}: {error}"),
        })
    }

    /// The files that it reads.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.sign_key.iter().chain(&self.sign_cert)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let bytes = files::read_at_most(path, MAX_FILE_SIZE).with_context(|| name.to_string())?;
    ensure!(bytes.len() as u64 <= MAX_FILE_SIZE, "{name}: too large for a key or a certificate");
    Ok(bytes)
}
