//! Moves the guest's PS/2 mouse when the guest asks for it, through QEMU's monitor.
//!
//! The monitor can reach the host's files, so no text of the guest's is passed on to it.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags};

use crate::error::{At, Error, Result};
use crate::machine::escape;
use crate::qemu::Tail;
use crate::tool::Tool;

/// The host's end of the monitor.
pub(crate) struct Mouse {
    path: PathBuf,
    commands: File,
    replies: Tail,
    /// What the pipe has had no room for.
    unsent: Vec<u8>,
    /// How much of the guest's reports has been dealt with.
    seen: usize,
}

impl Mouse {
    /// Gives QEMU a monitor whose files are in `folder`.
    pub fn attach(qemu: &mut Command, folder: &Path) -> Result<Mouse> {
        // Under KVM the driver would otherwise prefer VMware's absolute pointer.
        qemu.args(["-machine", "vmport=off", "-mon", "monitor,mode=control", "-chardev"]);
        qemu.arg(format!("pipe,id=monitor,path={}", escape(folder.join("monitor").display())));
        let path = folder.join("monitor.in");
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).at(&path)?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(Mouse {
            commands: rustix::fs::open(&path, flags, Mode::empty()).at(&path)?.into(),
            replies: Tail::create(folder.join("monitor.out"))?,
            unsent: br#"{"execute":"qmp_capabilities"}"#.into(),
            seen: 0,
            path,
        })
    }

    /// Carries out the requests that are new among all of the guest's `reports`.
    pub fn follow(&mut self, reports: &[u8]) -> Result<()> {
        let lines = reports[self.seen..].split_inclusive(|&byte| byte == b'\n');
        for line in lines.filter(|line| line.ends_with(b"\n")) {
            self.seen += line.len();
            if let Some(request) = String::from_utf8_lossy(line).strip_prefix("mouse ") {
                self.unsent.extend(command(request)?.bytes());
            }
        }
        match self.commands.write(&self.unsent) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            written => drop(self.unsent.drain(..written.at(&self.path)?)),
        }
        let replies = String::from_utf8_lossy(self.replies.read_more()?);
        let refusal = replies.lines().find(|reply| reply.starts_with(r#"{"error""#));
        refusal.map_or(Ok(()), |reply| Err(Tool::QEMU.failed(reply)))
    }
}

fn command(request: &str) -> Result<String> {
    let events = events(request).ok_or_else(|| {
        Error::BadSetting(format!(
            "the guest ran `mouse {}`; use `move DX DY`, or `press` or `release` with `left`, \
             `middle` or `right`",
            request.trim()
        ))
    })?;
    Ok(format!(r#"{{"execute":"input-send-event","arguments":{{"events":[{events}]}}}}"#))
}

fn events(request: &str) -> Option<String> {
    let motion = |axis, distance: &str| {
        let distance: i16 = distance.parse().ok()?;
        Some(format!(r#"{{"type":"rel","data":{{"axis":"{axis}","value":{distance}}}}}"#))
    };
    match request.split_whitespace().collect::<Vec<_>>()[..] {
        ["move", right, down] => Some(format!("{},{}", motion('x', right)?, motion('y', down)?)),
        [action @ ("press" | "release"), button @ ("left" | "middle" | "right")] => {
            let down = action == "press";
            Some(format!(r#"{{"type":"btn","data":{{"button":"{button}","down":{down}}}}}"#))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_moves_and_buttons_reach_the_monitor() {
        assert!(command("move 3 -4\n").unwrap().contains(r#""axis":"y","value":-4"#));
        assert!(command("release left").unwrap().contains(r#""button":"left","down":false"#));
        for request in ["", "move 1", "move 1 2 3", "move 1 2}", "move 1 99999", "press left\""] {
            let refusal = command(request).unwrap_err().to_string();
            assert!(refusal.contains(&format!("`mouse {request}`")), "{refusal}");
        }
    }
}
