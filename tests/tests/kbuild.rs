//! The Kbuild fragment, with real `make` against the stock kernels' headers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use guest::{Guest, Kernel, Series};
use product_tests::{
    KeyPair, OrFail, assert_all_ok, elfsplit_binary, mips_kernel, run_checks, run_on_host,
    scratch_folder, stock_kernel, succeeded,
};
use tempfile::TempDir;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const BOTH: [&str; 2] = ["one-file.ko", "several.ko"];
const NONE: [&str; 0] = [];

/// A copy of `modules/fragment`, beside an installed elfsplit whose path has a space.
struct Project {
    kernel: Kernel,
    scratch: TempDir,
    plain_kbuild: String,
}

impl Project {
    fn new(kernel: Kernel) -> Project {
        let sources = Path::new(PACKAGE).join("modules/fragment");
        let plain_kbuild = fs::read_to_string(sources.join("Kbuild")).or_fail();
        let project = Project { kernel, scratch: scratch_folder(), plain_kbuild };
        run_on_host(Command::new("cp").arg("-RL").arg(sources).arg(project.path("")));
        fs::copy(elfsplit_binary(), project.program()).or_fail();
        project
    }

    fn program(&self) -> PathBuf {
        self.scratch.path().join("my elfsplit")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("module").join(name)
    }

    /// Gives the Kbuild file the one line, and then these.
    fn configure(&self, settings: &str) {
        let line = format!("include $(shell '{}' kbuild)/elfsplit.mk", self.program().display());
        self.append(&format!("{line}\n{settings}"));
    }

    fn append(&self, lines: &str) {
        fs::write(self.path("Kbuild"), format!("{}{lines}\n", self.plain_kbuild)).or_fail();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut make = Command::new("make");
        make.env_remove("MAKEFLAGS").env("ELFSPLIT_CACHE", self.scratch.path().join("cache"));
        make.arg("-j4").arg("-C").arg(self.kernel.headers().or_fail());
        make.args(self.kernel.architecture().make_arguments());
        make.arg(format!("M={}", self.scratch.path().join("module").display())).args(arguments);
        make
    }

    /// Runs make, and returns the modules that it split.
    #[track_caller]
    fn make(&self, arguments: &[&str]) -> Vec<String> {
        let log = run_on_host(&mut self.command(arguments));
        let lines = log.lines().filter(|line| line.starts_with("  SPLIT "));
        let mut names: Vec<_> = lines.map(|it| it.rsplit('/').next().unwrap().into()).collect();
        names.sort();
        names
    }

    #[track_caller]
    fn make_fails(&self, arguments: &[&str], message: &str) {
        let output = self.command(arguments).output().or_fail();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{said}");
    }

    /// Every file, with the time of its last change.
    fn files(&self) -> BTreeMap<String, SystemTime> {
        let entries = fs::read_dir(self.path("")).or_fail().map(OrFail::or_fail);
        let time = |entry: &fs::DirEntry| entry.metadata().or_fail().modified().or_fail();
        entries.map(|entry| (entry.file_name().display().to_string(), time(&entry))).collect()
    }

    #[track_caller]
    fn assert_make_does_nothing(&self) {
        let before = self.files();
        assert_eq!(self.make(&[]), NONE);
        assert_eq!(self.files(), before);
    }

    fn inspect(&self, name: &str) -> elfsplit::Inspection {
        elfsplit::inspect(&fs::read(self.path(name)).or_fail()).or_fail()
    }

    fn is_split(&self, name: &str) -> bool {
        self.inspect(name).split.is_some()
    }

    fn btf(&self, name: &str) -> Option<Vec<u8>> {
        let bytes = fs::read(self.path(name)).or_fail();
        let object = elfmodel::elf::Object::read(&bytes).or_fail();
        object.find_section(".BTF").map(|section| object[section].data.to_vec())
    }
}

fn set_time(path: &Path, time: SystemTime) {
    File::open(path).or_fail().set_modified(time).or_fail();
}

/// Builds, installs, boots, rebuilds and cleans. Returns whether the module had BTF.
fn builds_modules_that_run_hardened(kernel: Kernel) -> bool {
    let project = Project::new(kernel);
    // A Kbuild file may change what make exports, and the last stage must not see that.
    project.configure("ELFSPLIT_HARDEN = fptr, stack-clear\nKBUILD_CFLAGS += -DUNUSED");
    let sources = project.files();
    assert_eq!(project.make(&[]), BOTH);
    project.assert_make_does_nothing();
    let btf = project.btf("several.ko.orig");
    assert!(project.btf("several.ko") == btf);

    let root = project.scratch.path().join("root");
    project.make(&["modules_install", &format!("INSTALL_MOD_PATH={}", root.display())]);
    let guest = Guest::new(&project.kernel).overlay(root).load("several").cpus(1);
    let guest = guest.timeout(Duration::from_secs(120));
    let outcome = succeeded(run_checks(guest, include_str!("../scripts/fragment.sh")));
    assert_all_ok(&outcome, 3);
    assert_eq!(outcome.stdout.contains("btf loaded"), btf.is_some());

    set_time(&project.path("several_part.c"), SystemTime::now());
    assert_eq!(project.make(&[]), ["several.ko"]);
    assert!(project.is_split("several.ko") && !project.is_split("several.ko.orig"));
    assert_eq!(project.make(&["ELFSPLIT_FLAGS_one-file=--seed 1"]), ["one-file.ko"]);

    project.make(&["clean"]);
    assert!(project.files().keys().eq(sources.keys()), "{:?}", project.files());
    btf.is_some()
}

#[test]
fn builds_modules_that_run_hardened_on_6_1() {
    builds_modules_that_run_hardened(stock_kernel(Series::V6_1));
}

#[test]
fn builds_modules_that_run_hardened_and_keep_their_btf_on_6_12() {
    assert!(builds_modules_that_run_hardened(stock_kernel(Series::V6_12)));
}

#[test]
fn cross_builds_modules_that_run_hardened_on_mips() {
    builds_modules_that_run_hardened(mips_kernel());
}

#[test]
fn follows_its_settings_its_program_and_its_key() {
    let project = Project::new(stock_kernel(Series::V6_1));
    assert_eq!(project.make(&[]), NONE);
    project.configure("");
    assert_eq!(project.make(&[]), BOTH);

    // As a package manager leaves it: new, but with an old date.
    set_time(&project.program(), SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000));
    assert_eq!(project.make(&[]), BOTH);

    project.configure("ELFSPLIT_MODULES := one_file");
    assert_eq!(project.make(&[]), NONE);
    assert!(project.is_split("one-file.ko") && !project.is_split("several.ko"));
    project.make_fails(&["ELFSPLIT_MODULES=severall"], "no module is called severall");
    project.make_fails(&["ELFSPLIT=absent-program"], "cannot run `absent-program`");

    KeyPair::generate(&project.path(""), "mok");
    project.configure("ELFSPLIT_SIGN_KEY := mok.key\nELFSPLIT_SIGN_CERT := mok.pub");
    assert_eq!(project.make(&[]), BOTH);
    assert!(project.inspect("several.ko").signed);
    KeyPair::generate(&project.path(""), "mok");
    assert_eq!(project.make(&[]), BOTH);

    project.make_fails(&["-k", "ELFSPLIT_SIGN_KEY=mok.pub"], "no private key");
    assert!(BOTH.iter().all(|module| !project.path(module).exists()));
    assert_eq!(project.make(&[]), BOTH);
    fs::remove_file(project.path("several.ko.orig")).or_fail();
    assert_eq!(project.make(&[]), ["several.ko"]);
    project.assert_make_does_nothing();

    project.append("");
    fs::remove_file(project.path("several.ko")).or_fail();
    assert_eq!(project.make(&[]), NONE);
    assert!(!project.is_split("several.ko"));
}

#[test]
fn works_from_a_checkout_and_as_a_copy_in_a_makefile() {
    let project = Project::new(stock_kernel(Series::V6_1));
    // The profile that the tests have built already.
    let profile = if cfg!(debug_assertions) { "" } else { "--release" };
    project.append(&format!(
        "ELFSPLIT_CARGO_FLAGS := {profile}\ninclude {PACKAGE}/../kbuild/elfsplit.mk"
    ));
    assert_eq!(project.make(&["one-file.ko"]), ["one-file.ko"]);
    let command = fs::read_to_string(project.path(".one-file.ko.json.cmd")).or_fail();
    assert!(command.contains(&*elfsplit_binary().to_string_lossy()), "{command}");

    let fragment = run_on_host(Command::new(project.program()).args(["kbuild", "--text"]));
    fs::write(project.path("elfsplit.mk"), fragment).or_fail();
    fs::remove_file(project.path("Kbuild")).or_fail();
    let makefile = format!(
        "obj-m := one-file.o\ninclude $(or $(src),.)/elfsplit.mk\n\
         all:\n\t$(MAKE) -C {} M=$(CURDIR)\n",
        project.kernel.headers().or_fail().display()
    );
    fs::write(project.path("Makefile"), makefile).or_fail();
    let make = || {
        let mut make = Command::new("make");
        make.env_remove("MAKEFLAGS").current_dir(project.path(""));
        run_on_host(make.env("ELFSPLIT", elfsplit_binary())).contains("  SPLIT ")
    };
    assert!(make() && !make());
    set_time(&project.path("elfsplit.mk"), SystemTime::now());
    assert!(make() && project.is_split("one-file.ko"));
}
