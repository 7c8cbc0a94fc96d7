//! What the viewer sees: each command as a user would type it, and then its real output.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::child::{Child, isolated};
use super::postgres::explain;
use crate::arguments::Global;
use crate::failure::{Failure, Outcome};
use crate::render::text::{columns, indented};
use crate::terminal;

const READING_TIME: Duration = Duration::from_secs(5);
const PLAYING_TIME: Duration = Duration::from_secs(15 * 60);

pub struct Session {
    /// Standard output is then kept for the summary.
    json: bool,
    program: PathBuf,
    home: PathBuf,
    address: String,
    password: String,
    steps: u32,
    run: Option<Child>,
}

impl Session {
    pub fn new(global: &Global, folder: &Path, port: u16, password: &str) -> anyhow::Result<Self> {
        let home = folder.join("home");
        std::fs::create_dir(&home).with_context(|| format!("cannot make {}", home.display()))?;
        Ok(Self {
            json: global.json,
            program: std::env::current_exe().context("cannot find this program's own file")?,
            home,
            address: format!("127.0.0.1:{port}"),
            password: password.into(),
            steps: 0,
            run: None,
        })
    }

    pub fn say(&self, text: &str) -> Outcome {
        if !self.json {
            return terminal::print(text);
        }
        terminal::note(text);
        Ok(())
    }

    pub async fn step(&mut self, title: &str) -> Outcome {
        if self.steps > 0 {
            self.say("")?;
            if !self.json && std::io::stdout().is_terminal() {
                tokio::time::sleep(READING_TIME).await;
            }
        }
        self.steps += 1;
        self.say(&format!("== {}. {title}", self.steps))
    }

    pub fn is_attended(&self) -> bool {
        !self.json && std::io::stdout().is_terminal() && std::io::stdin().is_terminal()
    }

    pub async fn await_enter(&self) -> Outcome {
        self.say("\nPress Enter to clean up. The demo does so by itself after 15 minutes.")?;
        let line = tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new()));
        drop(tokio::time::timeout(PLAYING_TIME, line).await);
        Ok(())
    }

    pub fn start_run(&mut self, source: &str, target: &str) -> Outcome {
        let arguments =
            ["run", "--source", source, "--target", target, "--listen", &self.address, "--data-dir", "data"];
        self.say(&format!("\n$ spillway {} &\n$ export SPILLWAY_CONTROLLER={}", arguments.join(" "), self.address))?;
        let log = self.home.join("run.log");
        self.run = Some(Child::spawn("`spillway run`", &mut self.command(&arguments), &log, Signal::SIGKILL)?);
        Ok(())
    }

    pub fn end(&mut self) {
        self.run = None;
    }

    pub async fn wait(&mut self) -> Outcome {
        self.show(&["wait", "main", "--timeout", "60"]).await
    }

    pub async fn show(&mut self, arguments: &[&str]) -> Outcome {
        self.say(&format!("\n$ spillway {}", arguments.join(" ")))?;
        let output = self.output(arguments).await?;
        self.say(output.trim_end())
    }

    /// The id of the quarantine's one entry, which must be the blank UUID in this state.
    pub async fn only_entry(&mut self, state: &str) -> Outcome<String> {
        let listed = self.output(&["quarantine", "list", "main", "--all", "--json"]).await?;
        match serde_json::from_str::<Vec<Value>>(&listed).unwrap_or_default().as_slice() {
            [entry] if entry["reason"] == "invalid_uuid" && entry["state"] == state => {
                Ok(entry["id"].as_str().unwrap_or_default().into())
            }
            _ => Err(Failure::Failed(format!("the demo went wrong: expected one {state} entry, found {listed}"))),
        }
    }

    /// Shows a statement and its rows, and returns the rows.
    pub async fn sql(&self, side: &str, client: &Client, statement: &str) -> Outcome<Vec<String>> {
        self.say(&format!("\n{side}=> {statement};"))?;
        let messages = client.simple_query(statement).await.map_err(explain)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL").into()).collect()),
            _ => None,
        });
        let lines = columns(rows.collect::<Vec<Vec<String>>>(), &[]);
        indented(lines.clone()).try_for_each(|line| self.say(&line))?;
        Ok(lines)
    }

    async fn output(&mut self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut command = tokio::process::Command::from(self.command(arguments));
        let run = self.run.as_mut().context("`spillway run` has not been started")?;
        let output = tokio::select! {
            output = command.kill_on_drop(true).output() => output.map_err(anyhow::Error::from),
            _ = run.exit() => Err(anyhow!("`spillway run` ended early")),
        };
        let cause = match output {
            Ok(output) if output.status.success() => return Ok(String::from_utf8_lossy(&output.stdout).into()),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim_end().into(),
            Err(error) => error.to_string(),
        };
        Err(run.failure(&format!("`spillway {}` failed: {cause}", arguments.join(" "))))
    }

    /// With a home of its own, it reads none of the user's files and leaves nothing among them.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = isolated(&self.program);
        command.args(arguments).current_dir(&self.home).env("HOME", &self.home).env("XDG_STATE_HOME", &self.home);
        command.env("SPILLWAY_CONTROLLER", &self.address).env("PGPASSWORD", &self.password);
        command
    }
}
