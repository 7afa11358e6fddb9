//! What the whole-product tests share. Every helper panics with the cause when it cannot work.
//!
//! | folder | holds |
//! |---|---|
//! | `tests/`, `benches/` | the host's side of each test and benchmark |
//! | `examples/` | the fuzzer |
//! | `kernels/` | configurations of kernels to test on |
//! | `objects/` | sources and files that are compiled or read on the host |
//! | `scripts/` | what the tests and benchmarks run in the guest |
//! | `programs/`, `modules/` | C programs and kernel modules for the guest |

mod carving;
mod checks;
mod desk;
mod fixtures;
mod frontier;
mod fuzzing;
mod host;
mod isolation;
mod keys;
mod measuring;
mod outputs;
mod payload;
mod peer;
mod rewrite;
mod servers;
mod system;
mod workloads;

pub use carving::{
    CARVED_MODULES, Cut, all_that_can_move, carve, carve_errand, channel_totals, cuts,
};
pub use checks::{assert_all_ok, run_checks};
pub use desk::{Desk, assert_has};
pub use fixtures::{
    c_program, c_program_for, cache, elfsplit_binary, guest_with_elfsplit, kernel_types,
    mips_kernel, module_of, partition_binary, sanitized_kernel, split_kernel, stock_kernel,
    stock_module, test_module, test_modules, time_limit, with_call_depth_tracking,
    writer_sets_kernel,
};
pub use frontier::{Point, frontier, solved_kernel};
pub use fuzzing::{FUZZ_TARGETS, FuzzTarget, STORED_VIEW};
pub use host::{OrFail, run_on_host, scratch_folder, succeeded};
pub use isolation::{assert_no_violation, isolate, isolated_modules};
pub use keys::{KeyPair, openssl};
pub use measuring::{best_busy_round, best_round, is_chosen, logged_costs, metered};
pub use outputs::{empty_recording, first_report, section_bytes};
pub use payload::Payload;
pub use peer::copy_with_objcopy;
pub use rewrite::{Rewrite, rewritten_modules};
pub use servers::Servers;
pub use system::System;
pub use workloads::{MOUSE_EVENTS, Recordings, workload_guest};
