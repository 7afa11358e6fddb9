//! Records four real modules under real work, for the tests and the case studies alike.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use guest::{Guest, Kernel, Outcome, Series};
use profile::Profile;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{
    OrFail, Payload, elfsplit_binary, run_on_host, scratch_folder, stock_kernel, stock_module,
    succeeded,
};

/// How often the mouse is moved, or one of its buttons pressed or released.
pub const MOUSE_EVENTS: u64 = 200;

/// What one guest recorded.
pub struct Recordings {
    folder: TempDir,
    /// The files that the modules moved.
    pub payload: Payload,
}

impl Recordings {
    /// The modules, each with a workload in `workloads.sh`.
    pub const MODULES: [&str; 4] = ["romfs", "psmouse", "8139cp", "ext4"];

    /// Boots once, and runs each workload on the stock module and then on the instrumented one.
    /// Fails unless both give the checksums of what went in.
    pub fn make(series: Series) -> Recordings {
        Self::of(series, &Self::MODULES, &[])
    }

    /// The same for some of the modules, with more arguments for `instrument`.
    pub fn of(series: Series, modules: &[&str], arguments: &[&str]) -> Recordings {
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let (instrumented, results) = (folder.path().join("ko"), folder.path().join("results.tar"));
        let mut instrument = Command::new(elfsplit_binary());
        instrument.arg("instrument").args(modules.iter().map(|name| stock_module(series, name)));
        instrument.args(arguments).arg("--out-dir").arg(&instrumented);
        run_on_host(instrument.arg("--kernel").arg(kernel.root()));
        File::create(&results).or_fail().set_len(64 << 20).or_fail();

        let recordings = Recordings { folder, payload: Payload::generate() };
        let guest = (workload_guest(&kernel, &recordings.payload, modules).nvme_disk(&results))
            .program(elfsplit_binary())
            .copy(&instrumented, "/instrumented");
        let script = format!(". /workloads.sh; record_all {}", modules.join(" "));
        let outcome = succeeded(guest.run_script(&script));
        eprintln!("{}took {:.0?}", outcome.stderr, outcome.elapsed);

        recordings.assert_results(&outcome, &modules.repeat(2));
        recordings.payload.check_ext4();
        run_on_host(Command::new("tar").arg("-xf").arg(&results).current_dir(&recordings.folder));
        recordings
    }

    /// Fails unless the workloads of these modules, in this order, gave the checksums of what went in.
    #[track_caller]
    pub fn assert_results(&self, outcome: &Outcome, modules: &[&str]) {
        let (files, mouse) =
            (&self.payload.checksum, format!("{:x}", Sha256::digest(mouse_events().1)));
        let expected = modules.iter().flat_map(|&module| match module {
            "psmouse" => vec![format!("checksum mouse {mouse}")],
            "8139cp" => ["in", "out"].map(|it| format!("checksum 8139cp-{it} {files}")).into(),
            "ext4" => ["read", "written", "written-beside"]
                .map(|it| format!("checksum ext4-{it} {files}"))
                .into(),
            _ => vec![format!("checksum {module} {files}")],
        });
        let checksums = outcome.stdout.lines().filter(|line| line.starts_with("checksum "));
        assert_eq!(checksums.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }

    /// The file of a module's profile.
    pub fn path(&self, module: &str) -> PathBuf {
        self.folder.path().join(format!("{module}.json"))
    }

    /// A module's profile.
    pub fn profile(&self, module: &str) -> Profile {
        Profile::from_bytes(&fs::read(self.path(module)).or_fail()).or_fail()
    }
}

/// A guest that has `/workloads.sh`, and all that it needs for these modules.
pub fn workload_guest<'k>(kernel: &'k Kernel, payload: &Payload, modules: &[&str]) -> Guest<'k> {
    let functions =
        [include_str!("../scripts/real_work.sh"), include_str!("../scripts/workloads.sh")];
    let guest = modules.iter().copied().fold(Guest::new(kernel), Guest::provide);
    (payload.attach(guest).load("nvme").load("elfsplit"))
        .nic_pair("rtl8139")
        .mouse()
        .file("/payload/mouse", mouse_events().0)
        .file("/workloads.sh", functions.concat())
        .timeout(Duration::from_secs(400))
}

/// Seeded words for the guest's `mouse`, and the PS/2 packets in which it should read them.
fn mouse_events() -> (String, Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut events, mut packets, mut buttons) = (String::new(), Vec::new(), 0);
    for number in 0..MOUSE_EVENTS {
        let (mut right, mut up) = (0, 0);
        if number % 4 == 0 {
            // Every press has its release, so that the next workload finds the mouse as this did.
            let (bit, button) = [(1, "left"), (2, "right"), (4, "middle")][number as usize / 8 % 3];
            buttons ^= bit;
            events += &format!("{} {button}\n", if buttons == 0 { "release" } else { "press" });
        } else {
            // Never zero, which would be no event.
            (right, up) = (random.i8(-100..100) | 1, random.i8(-100..100));
            events += &format!("move {right} {}\n", -up);
        }
        let signs = u8::from(right < 0) << 4 | u8::from(up < 0) << 5;
        packets.extend([8 | signs | buttons, right as u8, up as u8]);
    }
    (events, packets)
}
