//! A small disk for an installation's data folder, which outlives its processes and can be filled.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Process, Spillway, until};

/// It is mounted in a namespace that this process keeps alive.
pub struct Disk(Process);

impl Disk {
    /// For every controller that is started from now on.
    pub fn under(spillway: &mut Spillway, megabytes: u32) -> Disk {
        let mount =
            format!("mkdir data && mount -t tmpfs -o size={megabytes}m tmpfs data && touch mounted && exec cat");
        let mut command = Command::new("unshare");
        command.args(["-Urm", "sh", "-c", &mount]).current_dir(spillway.path("")).stdin(Stdio::piped());
        let mut holder = Process::spawn(&mut command);
        until("the disk to be mounted", || {
            assert_eq!(holder.exited(), None, "`unshare -Urm` could not mount a tmpfs");
            spillway.path("mounted").exists()
        });
        spillway.launch_with(&["nsenter", "-U", "-m", "-w", "--preserve-credentials", "-t", &holder.pid().to_string()]);
        // Clients cannot see the one in the data folder.
        spillway.set_variable("SPILLWAY_TOKEN", "a-token-made-up-for-the-tests");
        Disk(holder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/data/{name}", self.0.pid()).into()
    }

    /// To the last byte.
    pub fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.path("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut ballast).unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.path("ballast")).unwrap();
    }
}
