//! Keeps names from a file from driving a terminal, or from passing for a line of their own.

/// Text with its control characters spelled out.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}
