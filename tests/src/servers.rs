//! Guests with nginx, redis and a memory loop, and the views that they pass on to later boots.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use guest::{Guest, Kernel, Outcome};
use tempfile::TempDir;

use crate::{
    OrFail, c_program, cache, elfsplit_binary, run_checks, run_on_host, scratch_folder, succeeded,
};

/// The boots of one kernel. Each finds in `/views` what those before have left there.
pub struct Servers<'a> {
    kernel: &'a Kernel,
    folder: TempDir,
    programs: Vec<PathBuf>,
}

impl<'a> Servers<'a> {
    /// Fetches and compiles the programs.
    pub fn new(kernel: &'a Kernel) -> Self {
        let folder = scratch_folder();
        let mut programs = ["ab", "redis-benchmark", "redis-cli"].map(PathBuf::from).to_vec();
        programs.extend(["calls", "stream", "workload"].map(|name| c_program(name, folder.path())));
        programs.push(cache().package("nginx").or_fail().join("usr/sbin/nginx"));
        programs.push(elfsplit_binary().into());
        File::create(folder.path().join("disk")).or_fail().set_len(128 << 20).or_fail();
        std::fs::create_dir(folder.path().join("views")).or_fail();
        Servers { kernel, folder, programs }
    }

    /// A guest for [`Servers::run`].
    pub fn guest(&self) -> Guest<'a> {
        let guest = self.programs.iter().fold(Guest::new(self.kernel), Guest::program);
        // One program is the server and its checker, by the name that it is given.
        (guest.program_as("redis-check-rdb", "redis-server"))
            .copy(self.folder.path().join("views"), "/views")
            .nvme_disk(self.folder.path().join("disk"))
            .load("nvme")
            .load("elfsplit")
            .file("/servers.sh", include_str!("../scripts/servers.sh"))
            .timeout(Duration::from_secs(1800))
    }

    /// Runs a script that has the functions of `servers.sh` and `expect.sh`.
    pub fn run(&self, guest: Guest, script: &str) -> Outcome {
        let script = format!(
            "mkdir -p /views\n. /servers.sh\n{script}\ntar -cf \"$(disk 1)\" views && sync && echo done"
        );
        let outcome = succeeded(run_checks(guest, &script));
        run_on_host(Command::new("tar").args(["-xf", "disk"]).current_dir(&self.folder));
        outcome
    }

    /// The percentage of the core kernel's code that a view removes.
    pub fn removed_percent(&self, view: &str) -> f64 {
        let mut inspect = Command::new(elfsplit_binary());
        inspect.args(["inspect", "--json"]).arg(self.folder.path().join("views").join(view));
        let report: serde_json::Value = serde_json::from_str(&run_on_host(&mut inspect)).or_fail();
        let bytes = |key| report["core"][key].as_f64().expect("a size");
        100.0 * (1.0 - bytes("kept_bytes") / bytes("bytes"))
    }
}
