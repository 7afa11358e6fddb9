//! Signing keys, made with openssl as their users make them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run_on_host;

/// A private key and its self-signed certificate.
pub struct KeyPair {
    /// `NAME.key`, as PEM.
    pub key: PathBuf,
    /// `NAME.pub`, as DER.
    pub certificate: PathBuf,
}

impl KeyPair {
    /// An RSA pair in `folder`, like DKMS's `mok.key` and `mok.pub`.
    pub fn generate(folder: &Path, name: &str) -> KeyPair {
        Self::generate_with(folder, name, "-nodes -newkey rsa:2048")
    }

    /// A pair of the kind that these options of `openssl req` ask for.
    pub fn generate_with(folder: &Path, name: &str, options: &str) -> KeyPair {
        let outputs = format!("-keyout {name}.key -outform DER -out {name}.pub");
        openssl(folder, &format!("req -new -x509 -subj /CN={name} {options} {outputs}"));
        let path = |ending| folder.join(format!("{name}.{ending}"));
        KeyPair { key: path("key"), certificate: path("pub") }
    }
}

/// Runs openssl in `folder`. The arguments are separated by spaces.
#[track_caller]
pub fn openssl(folder: &Path, arguments: &str) {
    run_on_host(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
}
