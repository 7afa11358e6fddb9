//! The `elfsplit` command as an operator uses it on files.

mod files;
mod instrument;
mod isolate;
mod pic;
mod split;

use guest::Series;
use product_tests::{Desk, OrFail, stock_kernel, stock_module};

/// A desk that starts with `romfs.ko`.
fn desk() -> Desk {
    let desk = Desk::empty();
    std::fs::copy(stock_module(Series::V6_12, "romfs"), desk.path("romfs.ko")).or_fail();
    desk
}

/// A desk on which `6.1` and `6.12` are the kernels.
fn desk_with_kernels() -> Desk {
    let desk = desk();
    for series in Series::ALL {
        std::os::unix::fs::symlink(stock_kernel(series).root(), desk.path(&series.to_string()))
            .or_fail();
    }
    desk
}
