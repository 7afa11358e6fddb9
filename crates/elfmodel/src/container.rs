//! What wraps a module on disk: compression and the signature.

use std::io::{self, Read, Write};

use liblzma::stream::{Check, Stream};

use crate::{Error, Result};

/// The largest object, after decompression. Offsets in the model are 32 bits wide.
pub const MAX_OBJECT_SIZE: u64 = 1 << 30;

const SIGNATURE_MAGIC: &[u8] = b"~Module signature appended~\n";
/// `struct module_signature`, which ends in the signature's length.
const SIGNATURE_HEADER_SIZE: usize = 12;
/// Its `id_type`: the signature is a PKCS#7 message, which itself names the hash and the key.
const PKEY_ID_PKCS7: u8 = 2;

/// A compression that Kbuild can give a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// `.xz`
    Xz,
    /// `.zst`
    Zstd,
    /// `.gz`
    Gzip,
}

impl Compression {
    /// The compression that a file name's last extension asks for, in any letter case.
    pub fn from_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "xz" => Some(Self::Xz),
            "zst" => Some(Self::Zstd),
            "gz" => Some(Self::Gzip),
            _ => None,
        }
    }

    fn from_magic(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }

    /// Writes `bytes` compressed, in a form that the kernel's own decoders take.
    pub fn compress(self, bytes: &[u8], out: impl Write) -> io::Result<()> {
        match self {
            Self::Xz => {
                // The kernel knows no check but CRC32. Preset 1 has Kbuild's 1 MiB dictionary.
                let stream = Stream::new_easy_encoder(1, Check::Crc32)?;
                let mut encoder = liblzma::write::XzEncoder::new_stream(out, stream);
                encoder.write_all(bytes)?;
                encoder.finish().map(drop)
            }
            Self::Zstd => zstd::stream::copy_encode(bytes, out, 0),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(bytes)?;
                encoder.finish().map(drop)
            }
        }
    }
}

/// The plain bytes of a file that may be compressed.
pub fn decompress(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let Some(compression) = Compression::from_magic(&bytes) else {
        return Ok(bytes);
    };
    let failed = |cause| Error::Compression { format: compression.name(), cause };
    let decoder: Box<dyn Read> = match compression {
        Compression::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(&bytes[..])),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(&bytes[..]).map_err(failed)?),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(&bytes[..])),
    };
    let mut plain = Vec::new();
    decoder.take(MAX_OBJECT_SIZE + 1).read_to_end(&mut plain).map_err(failed)?;
    if plain.len() as u64 > MAX_OBJECT_SIZE {
        return Err(Error::TooLarge);
    }
    Ok(plain)
}

/// Appends a PKCS#7 message, and what lets the kernel find it.
pub fn append_signature(module: &mut Vec<u8>, message: &[u8]) {
    module.extend(message);
    module.extend([0, 0, PKEY_ID_PKCS7, 0, 0, 0, 0, 0]);
    module.extend((message.len() as u32).to_be_bytes());
    module.extend(SIGNATURE_MAGIC);
}

/// The module without its signature, or `None` if it has none.
pub fn strip_signature(bytes: &[u8]) -> Option<&[u8]> {
    let signed = bytes.strip_suffix(SIGNATURE_MAGIC)?;
    let length = u32::from_be_bytes(*signed.last_chunk()?) as usize;
    signed.get(..signed.len().checked_sub(SIGNATURE_HEADER_SIZE + length)?)
}
