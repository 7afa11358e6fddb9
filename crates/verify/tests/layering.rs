//! The checker must not inherit the rewriter's mistakes.

use std::process::Command;

#[test]
fn depends_on_no_rewriting_code() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--package", "verify", "--edges", "normal,build"])
        .args(["--prefix", "none"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .expect("cargo runs");
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let tree = String::from_utf8(tree.stdout).unwrap();

    let crates: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"goblin") && crates.contains(&"capstone"), "{tree}");
    for library in ["object", "iced-x86"] {
        assert!(!crates.contains(&library), "verify depends on {library}");
    }
    // Cargo prints the folder of each crate that is not from a registry.
    let local: Vec<_> = tree.lines().skip(1).filter(|line| line.contains(" (/")).collect();
    assert!(local.is_empty(), "verify depends on {local:?}");
}
