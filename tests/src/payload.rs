//! The data that real drivers move.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use guest::Guest;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::{OrFail, run_on_host, scratch_folder};

/// Seeded files of many sizes: as an ext4 image, as a romfs image, and joined into one.
pub struct Payload {
    folder: TempDir,
    /// The SHA-256 of the files, in the order of their names.
    pub checksum: String,
    /// The size of each file.
    pub sizes: Vec<usize>,
}

impl Payload {
    /// Makes the files and the images.
    pub fn generate() -> Payload {
        let folder = scratch_folder();
        let files = folder.path().join("root/files");
        fs::create_dir_all(&files).or_fail();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut all, mut sizes) = (Vec::new(), Vec::new());
        for number in 0..100 {
            let mut bytes = vec![0; random.usize(..=1 << (number % 20))];
            random.fill(&mut bytes);
            fs::write(files.join(format!("{number:03}")), &bytes).or_fail();
            sizes.push(bytes.len());
            all.extend(bytes);
        }
        fs::write(folder.path().join("all"), &all).or_fail();
        let payload = Payload { folder, checksum: format!("{:x}", Sha256::digest(all)), sizes };
        payload.run("mke2fs", "-q -t ext4 -b 4096 -d root ext4.img 64M");
        payload.run("genromfs", "-d root/files -f romfs.img");
        // romfs reads whole pages, also at the end of the disk.
        payload.run("truncate", "-s %4096 romfs.img");
        payload
    }

    /// Puts it where `real_work.sh` looks for it. These must be the guest's first disks.
    pub fn attach<'a>(&self, guest: Guest<'a>) -> Guest<'a> {
        let path = |name| self.folder.path().join(name);
        let guest = guest.nvme_disk(path("ext4.img")).nvme_disk(path("romfs.img"));
        guest.copy(path("all"), "/payload/all")
    }

    /// The files as a romfs image.
    pub fn romfs_image(&self) -> PathBuf {
        self.folder.path().join("romfs.img")
    }

    /// Fails unless the guest has left the ext4 image sound.
    pub fn check_ext4(&self) {
        self.run("e2fsck", "-f -n ext4.img");
    }

    fn run(&self, program: &str, arguments: &str) {
        run_on_host(Command::new(program).args(arguments.split(' ')).current_dir(&self.folder));
    }
}
