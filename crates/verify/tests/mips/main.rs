//! Rewrites hand-written MIPS32 in both byte orders, damages the output, and expects a finding.

mod code;
mod file;
mod forms;
mod misreadings;
mod sample;
