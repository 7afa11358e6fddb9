//! The static call graph of a module, as a profile.
