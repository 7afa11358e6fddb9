//! Rewrites stock modules of both kernels, damages the output, and expects the matching finding.

mod byte_flips;
mod code;
mod file;
mod good;
mod hardening;
mod image;
mod isolate;
mod isolate_compiled;
mod isolate_descriptor;
mod isolate_forms;
mod pic;
mod pic_forms;
mod probe_forms;
mod probes;
mod rare_forms;
mod sample;
mod tables;
mod unset_words;
