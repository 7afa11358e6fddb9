//! Kernel objects as a model that passes can edit, with no knowledge of an instruction set.
//!
//! [`elf`] reads and writes sections, symbols and relocations. [`code`] holds instructions whose
//! targets are labels, and [`tables`] ties the kernel's tables to those instructions, so that the
//! tables follow by themselves when code moves or is copied.

pub mod build_id;
pub mod code;
pub mod container;
pub mod elf;
mod error;
pub mod exports;
pub mod imports;
pub mod lines;
pub mod modinfo;
pub mod symtab;
pub mod tables;
pub mod threads;

pub use error::{Error, Result};
