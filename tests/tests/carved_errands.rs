//! Moved code does what it did in the kernel, and its bugs and a wrong program fail only a call.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use elfmodel::container::decompress;
use elfmodel::elf::Object;
use elfsplit::graph::{GraphOptions, graph};
use guest::{Guest, Series};
use product_tests::{
    OrFail, assert_all_ok, c_program, carve, run_checks, scratch_folder, stock_kernel, succeeded,
    test_module,
};

/// Writes the partition that moves the functions whose names begin so.
fn partition(module: &Path, start: &str, folder: &Path) -> PathBuf {
    let functions =
        graph(&fs::read(module).or_fail(), &GraphOptions::default()).or_fail().functions;
    let (user, kernel): (Vec<_>, Vec<_>) =
        functions.into_iter().map(|it| it.name).partition(|it| it.starts_with(start));
    let path = folder.join(format!("{start}.json"));
    fs::write(&path, serde_json::json!({ "kernel": kernel, "user": user }).to_string()).or_fail();
    path
}

/// The descriptor of a carved module, with its last tables unpacked.
fn descriptor(module: &Path) -> Vec<u8> {
    let bytes = fs::read(module).or_fail();
    let object = Object::read(&bytes).or_fail();
    let section = object.find_section(".elfsplit.carve").expect("a descriptor");
    let mut tables = object[section].data.to_vec();
    let packed = tables.windows(5).position(|it| it == b"\xfd7zXZ").expect("an xz stream");
    let rest = decompress(tables.split_off(packed)).or_fail();
    [tables, rest].concat()
}

fn errands_run(series: Series) {
    let (kernel, folder) = (stock_kernel(series), scratch_folder());
    let stock = test_module(&kernel, "errand");
    let [carved, other] = ["moved_", "moved_nest"].map(|start| {
        carve(
            &kernel,
            &stock,
            &partition(&stock, start, folder.path()),
            &folder.path().join(start),
        );
        folder.path().join(start)
    });
    fs::write(carved.join("descriptor"), descriptor(&carved.join("errand.ko"))).or_fail();
    let guest = (Guest::new(&kernel).cpus(2).load("elfsplit"))
        .program(c_program("wrong_messages", folder.path()))
        .copy(&stock, "/stock/errand.ko")
        .copy(carved, "/carved")
        .copy(other, "/other")
        .timeout(Duration::from_secs(200));
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/carved_errands.sh"))), 35);
}

#[test]
fn errands_run_on_6_1() {
    errands_run(Series::V6_1);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn errands_run_on_6_12() {
    errands_run(Series::V6_12);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn the_null_pointer_is_an_oops_in_the_kernel() {
    let kernel = stock_kernel(Series::V6_1);
    let guest = Guest::new(&kernel).load_file(test_module(&kernel, "errand"));
    let failure = guest.run_script("echo null >/dev/errand").expect_err("an oops");
    assert!(failure.to_string().contains("NULL pointer dereference"), "{failure}");
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn an_oops_in_a_library_function_frees_the_caller() {
    let (kernel, folder) = (stock_kernel(Series::V6_1), scratch_folder());
    let stock = test_module(&kernel, "errand");
    carve(&kernel, &stock, &partition(&stock, "moved_", folder.path()), folder.path());
    let guest = Guest::new(&kernel).load("elfsplit").copy(folder.path(), "/carved");
    let guest = guest.allow_log("BUG: ").allow_log("Oops");
    let outcome = succeeded(guest.run_script(
        "insmod /carved/errand.ko; /carved/errand-user &
         echo nest >/dev/errand
         echo 1000 >/sys/kernel/split/carve_deadline_ms
         echo measure >/dev/errand; wait",
    ));
    assert!(outcome.log.contains("has had an oops; the call of moved_measure"), "{}", outcome.log);
}
