//! Records four real modules under real work, for the tests and the case studies alike.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use guest::{Guest, Series};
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
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let (instrumented, results) = (folder.path().join("ko"), folder.path().join("results.tar"));
        let mut instrument = Command::new(elfsplit_binary());
        instrument.arg("instrument").args(Self::MODULES.map(|name| stock_module(series, name)));
        run_on_host(
            instrument.arg("--out-dir").arg(&instrumented).arg("--kernel").arg(kernel.root()),
        );
        File::create(&results).or_fail().set_len(64 << 20).or_fail();

        let payload = Payload::generate();
        let (events, packets) = mouse_events();
        let functions =
            [include_str!("../scripts/real_work.sh"), include_str!("../scripts/workloads.sh")];
        let guest = Self::MODULES.into_iter().fold(Guest::new(&kernel), Guest::provide);
        let guest = (payload.attach(guest).nvme_disk(&results))
            .load("nvme")
            .load("elfsplit")
            .nic_pair("rtl8139")
            .mouse()
            .program(elfsplit_binary())
            .copy(&instrumented, "/instrumented")
            .file("/payload/mouse", events)
            .file("/workloads.sh", functions.concat())
            .timeout(Duration::from_secs(400));
        let script = format!(". /workloads.sh; record_all {}", Self::MODULES.join(" "));
        let outcome = succeeded(guest.run_script(&script));
        eprintln!("{}took {:.0?}", outcome.stderr, outcome.elapsed);

        let (files, mouse) = (&payload.checksum, format!("{:x}", Sha256::digest(packets)));
        let expected = format!(
            "checksum romfs {files}\nchecksum mouse {mouse}\n\
             checksum 8139cp-in {files}\nchecksum 8139cp-out {files}\n\
             checksum ext4-read {files}\nchecksum ext4-written {files}\n\
             checksum ext4-written-beside {files}\n"
        );
        let checksums = outcome.stdout.lines().filter(|line| line.starts_with("checksum "));
        assert_eq!(checksums.collect::<Vec<_>>(), expected.repeat(2).lines().collect::<Vec<_>>());
        payload.check_ext4();
        run_on_host(Command::new("tar").arg("-xf").arg(&results).current_dir(&folder));
        Recordings { folder, payload }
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
