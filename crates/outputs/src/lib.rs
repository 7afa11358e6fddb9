//! How both commands put things out: files that are whole or not there, and names that stay text.

mod files;
mod text;

pub use files::{Staged, check_writable, folder_of, identity, would_replace, write_whole};
pub use text::printable;
