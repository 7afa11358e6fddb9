//! Tells a module's sources from what Kbuild leaves beside them. The build script uses this too.

/// Whether a file of this name is hidden, an editor's backup or a product of Kbuild.
pub(crate) fn is_build_litter(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [".o", ".ko", ".mod", ".mod.c", ".symvers", ".order", "~"];
    name.starts_with('.') || ENDINGS.iter().any(|ending| name.ends_with(ending))
}
