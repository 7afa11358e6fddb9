//! An output such as `/dev/stdout` is written to, and never replaced.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;

#[test]
fn a_link_to_a_redirected_descriptor_stays_a_link_and_nothing_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let (link, redirected) = (folder.path().join("stdout"), folder.path().join("redirected"));
    let mut file = File::create(&redirected).unwrap();
    file.write_all(b"old, ").unwrap();
    symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), &link).unwrap();

    outputs::write_whole(&link, |file| file.write_all(b"new")).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(redirected).unwrap(), b"old, new");
}
