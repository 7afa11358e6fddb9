//! elfsplit
