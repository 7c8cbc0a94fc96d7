//! Processes that do not outlive the demo.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A command that cannot be steered towards the user's own databases or controller.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("PG") || name.starts_with("SPILLWAY_")) {
            command.env_remove(name);
        }
    }
    command.env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// A process whose output goes to a file. Dropping it ends it and waits for that.
pub struct Child {
    name: &'static str,
    process: std::process::Child,
    log: PathBuf,
    ends_on: Signal,
}

impl Child {
    pub fn spawn(name: &'static str, command: &mut Command, log: &Path, ends_on: Signal) -> anyhow::Result<Self> {
        let file = File::create(log).with_context(|| format!("cannot write {}", log.display()))?;
        let process = command.stdout(file.try_clone()?).stderr(file).spawn();
        let process = process.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { name, process, log: log.into(), ends_on })
    }

    pub async fn exit(&mut self) -> anyhow::Result<ExitStatus> {
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// An error that carries the process's output, since the file is about to be removed.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        let output = std::fs::read(&self.log).unwrap_or_default();
        anyhow::anyhow!("{what}\nThe output of {}:\n{}", self.name, String::from_utf8_lossy(&output).trim_end())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Once a process has been waited for, its id may be another's.
        if let Ok(None) = self.process.try_wait()
            && kill(Pid::from_raw(self.process.id().cast_signed()), self.ends_on).is_ok()
        {
            let _ = self.process.wait();
        }
    }
}
