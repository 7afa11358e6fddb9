//! Modules that Kbuild links from split and unsplit objects, on the stock kernels.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, assert_all_ok, elfsplit_binary, run_checks, run_on_host, scratch_folder, stock_kernel,
    succeeded,
};
use tempfile::TempDir;

const SPLIT: [&str; 2] = ["parts_main.o", "parts_split.o"];
const CHECKS_PER_FORM: usize = 4;

/// A copy of `modules/parts`, and each form of `parts.ko` that was made there.
struct Build {
    kernel: Kernel,
    folder: TempDir,
    forms: Vec<(&'static str, Vec<u8>)>,
    /// Further arguments of make.
    settings: Vec<String>,
}

impl Build {
    fn new(series: Series) -> Self {
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/parts/.");
        run_on_host(Command::new("cp").arg("-rL").arg(sources).arg(folder.path()));
        let companion = kernel.elfsplit_module().or_fail().with_file_name("Module.symvers");
        let settings = vec![
            format!("M={}", folder.path().display()),
            format!("KBUILD_EXTRA_SYMBOLS={}", companion.display()),
            "CONFIG_DEBUG_INFO_BTF_MODULES=".into(),
        ];
        Build { kernel, folder, forms: Vec::new(), settings }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Fails on any warning, which objtool and modpost give without failing themselves.
    fn make(&self, targets: &[&str]) {
        let mut make = Command::new("make");
        make.env_remove("MAKEFLAGS").args(["-sj2", "-C"]).arg(self.kernel.headers().or_fail());
        let output = make.args(&self.settings).args(targets).output().or_fail();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && complaints.is_empty(), "{complaints}");
    }

    fn elfsplit(&self, words: &str) {
        let mut command = Command::new(elfsplit_binary());
        run_on_host(command.current_dir(self.folder.path()).args(words.split(' ')));
    }

    /// Rewrites and verifies a file where it is, and keeps the original as `NAME.orig`.
    fn rewrite(&self, command: &str, name: &str) {
        fs::rename(self.path(name), self.path(&format!("{name}.orig"))).or_fail();
        self.elfsplit(&format!("{command} {name}.orig -o {name}"));
        self.elfsplit(&format!("verify {name} --original {name}.orig"));
    }

    /// Links the modules, in which every twin must have the terms of its function.
    fn link(&self) {
        self.elfsplit("symvers parts_split.o");
        self.make(&["modules"]);
        let symvers = fs::read_to_string(self.path("Module.symvers")).or_fail();
        let rows = symvers.lines().map(|line| line.split('\t').collect::<Vec<_>>());
        let terms: HashMap<_, _> = rows.map(|row| (row[1], [row[0], row[3], row[4]])).collect();
        assert_eq!(terms.len(), 5, "data has no twin: {symvers}");
        for name in ["parts_split", "parts_exported"] {
            assert_eq!(terms[&*format!("{name}__hdn")], terms[name], "{symvers}");
        }
    }

    /// Keeps `parts.ko`, whose hardened code must call the copy in the other object by no gate.
    fn keep(&mut self, form: &'static str) {
        let module = self.path("parts.ko");
        let mut objdump = Command::new("objdump");
        let code = run_on_host(objdump.args(["-r", "--disassemble=calls__hdn"]).arg(&module));
        assert!(code.contains("parts_split__hdn") && !code.contains("parts_split-"), "{code}");
        let symbols = run_on_host(Command::new("nm").arg(&module));
        assert!(symbols.contains(" T parts_split__hdn\n"), "{symbols}");
        self.forms.push((form, fs::read(module).or_fail()));
    }

    /// Splits the module as Kbuild links it from the objects as they are.
    fn keep_finished_module(&mut self) {
        self.make(&["IMPORTER=", "modules"]);
        self.rewrite("split", "parts.ko");
        self.keep("module");
    }

    fn run(self) {
        let guest = Guest::new(&self.kernel).timeout(Duration::from_secs(90));
        let guest =
            guest.program(elfsplit_binary()).load_file(self.kernel.elfsplit_module().or_fail());
        let mut guest = guest.copy(self.path("parts_user.ko"), "/parts_user.ko");
        // What `prologues` was given last.
        guest = guest.copy(self.path("parts.ko.orig"), "/unfinished.ko");
        for (number, (form, bytes)) in self.forms.iter().enumerate() {
            guest = guest.file(format!("/parts/{number}-{form}.ko"), bytes.clone());
        }
        let outcome = succeeded(run_checks(guest, include_str!("../scripts/parts.sh")));
        assert_all_ok(&outcome, CHECKS_PER_FORM * self.forms.len() + 2);
    }
}

/// Linux 6.1 runs objtool as it compiles each object. This stands in for it, and splits first.
fn splitting_objtool(path: &Path, objtool: &Path) {
    let script = format!(
        r#"#!/bin/sh -e
for object; do :; done
case $object in */parts_main.o | */parts_split.o)
	mv "$object" "$object.orig"
	'{elfsplit}' split --no-prologues "$object.orig" -o "$object" >/dev/null 2>&1
	'{elfsplit}' verify "$object" --original "$object.orig" >/dev/null
esac
exec '{objtool}' "$@"
"#,
        elfsplit = elfsplit_binary().display(),
        objtool = objtool.display(),
    );
    fs::write(path, script).or_fail();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).or_fail();
}

#[test]
fn objects_split_before_and_after_objtool_run_hardened_on_6_1() {
    let mut build = Build::new(Series::V6_1);
    build.keep_finished_module();

    SPLIT.iter().for_each(|object| build.rewrite("split", object));
    build.link();
    build.keep("after-objtool");

    let objtool = build.path("objtool");
    splitting_objtool(&objtool, &build.kernel.headers().or_fail().join("tools/objtool/objtool"));
    build.settings.push(format!("objtool={}", objtool.display()));
    build.make(&SPLIT);
    build.link();
    build.rewrite("prologues", "parts.ko");
    build.keep("before-objtool");
    build.run();
}

#[test]
fn objects_split_before_and_after_objtool_run_hardened_on_6_12() {
    let mut build = Build::new(Series::V6_12);
    build.keep_finished_module();

    // Here objtool runs once, on the objects linked together.
    build.rewrite("split", "parts.o");
    build.link();
    build.keep("whole");

    SPLIT.iter().for_each(|object| build.rewrite("split --no-prologues", object));
    build.link();
    build.rewrite("prologues", "parts.ko");
    build.keep("before-objtool");
    build.run();
}
