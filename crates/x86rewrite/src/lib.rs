//! x86rewrite
