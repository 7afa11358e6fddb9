//! The product away from its checkout: packaged, installed, and embedded in another crate.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use guest::{Cache, Series};
use product_tests::{OrFail, run_on_host, scratch_folder, stock_kernel, stock_module};
use serde_json::Value;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Unoptimized, but for HiGHS, which ccache then has from the workspace's own build.
const QUICK_PROFILE: &str = "--config profile.dev.opt-level=0 \
    --config profile.dev.debug='\"line-tables-only\"' \
    --config profile.dev.package.highs-sys.opt-level=2";

/// Runs a script in `folder`. All builds share one target folder, which outlasts the test.
#[track_caller]
fn shell(folder: &Path, script: &str) -> String {
    let script = format!("cargo() {{ \"$CARGO\" {QUICK_PROFILE} \"$@\"; }}\n{script}");
    run_on_host(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(folder)
            .env("CARGO", env!("CARGO"))
            .env("CHECKOUT", CHECKOUT)
            .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/install")),
    )
}

/// Runs a script that builds our crates from nothing, and only other crates from what is there.
///
/// Cargo would take one copy of the workspace for another, so one such script runs at a time.
#[track_caller]
fn build_anew(folder: &Path, script: &str) -> String {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    shell(Path::new(CHECKOUT), "cargo clean --quiet $(ls crates | sed 's/^/--package=/')");
    shell(folder, script)
}

/// Uses the programs in `folder/bin`, with a cache that has the kernel but no `elfsplit.ko`.
fn assert_programs_work(folder: &Path) {
    stock_kernel(Series::V6_12).headers().or_fail();
    fs::copy(stock_module(Series::V6_12, "romfs"), folder.join("romfs.ko")).or_fail();
    fs::create_dir(folder.join("cache")).or_fail();
    for entry in fs::read_dir(Cache::open().or_fail().root()).or_fail() {
        let entry = entry.or_fail();
        if entry.file_name() != "builds" {
            symlink(entry.path(), folder.join("cache").join(entry.file_name())).or_fail();
        }
    }
    let output = shell(
        folder,
        "export PATH=$PWD/bin:$PATH ELFSPLIT_CACHE=$PWD/cache
        elfsplit split romfs.ko -o out/romfs.ko
        elfsplit verify out/romfs.ko --original romfs.ko
        elfsplit try out/romfs.ko --kernel 6.12 -- grep -c romfs_lookup__hdn /proc/kallsyms >count
        ls cache/builds/*/elfsplit.ko
        elfsplit graph romfs.ko -o romfs.json
        partition solve romfs.json --lambda 0.5 --solver ilp --json",
    );
    assert!(output.contains("\"romfs_lookup\""), "{output}");
    // The function and its padding.
    assert_eq!(fs::read_to_string(folder.join("count")).or_fail().trim(), "2");
}

#[test]
#[ignore = "builds both programs anew"]
fn works_when_installed_from_the_archive() {
    let folder = scratch_folder();
    shell(folder.path(), r#"cp "$("$CHECKOUT"/scripts/dist --allow-dirty)" archive"#);
    build_anew(
        folder.path(),
        "tar -xzf archive
        for program in elfsplit partition; do
            cargo install --debug --locked --root . --path elfsplit-*/crates/$program
        done
        rm -r elfsplit-*",
    );
    assert_programs_work(folder.path());
}

#[test]
#[ignore = "builds both programs anew"]
fn works_when_installed_from_git() {
    let folder = scratch_folder();
    shell(
        folder.path(),
        r#"git init -q source
        git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard |
            tar -C "$CHECKOUT" --null -T - -c | tar -C source -x
        git -C source add .
        git -C source -c user.name=test -c user.email=test@localhost commit -qm copy"#,
    );
    // Cargo names its own copies of a repository after the URL's last part, so that is unique.
    build_anew(
        folder.path(),
        r#"name=$(basename "$PWD")
        mv source "$name"
        trap 'rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/*/"$name"-* "$name"' EXIT
        cargo install --debug --locked --root . --git "file://$PWD/$name" elfsplit partition"#,
    );
    assert_programs_work(folder.path());
}

/// Copies the example out of the workspace, with the workspace's versions of other crates.
fn example_in(folder: &Path, features: &str) -> PathBuf {
    shell(
        folder,
        &format!(
            "cp -R \"$CHECKOUT\"/examples/build-script example
            cp \"$CHECKOUT\"/Cargo.lock example
            sed -i -e \"s|\\.\\./\\.\\.|$CHECKOUT|\" \
                -e 's|default-features = false|{features}|' example/Cargo.toml"
        ),
    );
    folder.join("example")
}

#[test]
#[ignore = "builds the library anew"]
fn the_example_splits_an_object_in_its_build_script() {
    let folder = scratch_folder();
    let example = example_in(folder.path(), "default-features = false");
    let symbols = build_anew(&example, "cargo run --quiet >checksum.o && nm checksum.o");
    for name in ["checksum", "checksum__hdn", "checksum_block", "checksum_block__hdn"] {
        assert!(symbols.contains(&format!(" T {name}\n")), "no {name} in:\n{symbols}");
    }
}

#[test]
fn embedding_needs_no_solver() {
    for (features, has_command) in
        [("default-features = false", false), ("default-features = true", true)]
    {
        let folder = scratch_folder();
        let tree =
            shell(&example_in(folder.path(), features), "cargo tree --offline --prefix none");
        let has = |name: &str| tree.lines().any(|line| line.starts_with(name));
        assert!(has("x86rewrite ") && !has("highs"), "{tree}");
        assert_eq!(has("clap "), has_command, "{tree}");
    }
}

/// Once packaged, a dependency is only a name and a version, which Cargo looks up on crates.io.
#[test]
fn no_namesake_on_a_registry_can_stand_in_for_a_crate() {
    let metadata = shell(Path::new(CHECKOUT), "cargo metadata --no-deps --format-version 1");
    let metadata: Value = serde_json::from_str(&metadata).or_fail();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let local: Vec<_> = packages
        .filter(|package| package["publish"].is_null())
        .flat_map(|package| package["dependencies"].as_array().unwrap())
        .filter(|dependency| dependency["path"].is_string() && dependency["kind"] != "dev")
        .collect();
    assert!(!local.is_empty());
    for dependency in local {
        let wanted = dependency["req"].as_str().unwrap();
        assert!(wanted.starts_with('=') && wanted.ends_with("-elfsplit"), "{dependency}");
    }
}
