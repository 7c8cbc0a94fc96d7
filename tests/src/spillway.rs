//! One installation of Spillway: its processes, its folders and its command line.

use std::cell::RefCell;
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;
use spillway_proto::crash;
use tempfile::TempDir;

use crate::until::PATIENCE;
use crate::{Outcome, Pair, Process, Source, binary, postgres_folder, scratch, until};

const CRASH_FILE: &str = "crash-at";

/// Dropping it fails the test if a process panicked, or logged an error that was not expected.
pub struct Spillway {
    /// `spillway run` or `spillway controller`.
    controller: Option<Process>,
    agent: Option<Process>,
    arguments: Vec<String>,
    /// The words that come before the controller's program.
    launcher: Vec<String>,
    environment: Vec<(String, String)>,
    expected_errors: RefCell<Vec<String>>,
    address: String,
    home: TempDir,
}

impl Spillway {
    /// Folders and a free port, with nothing running yet.
    pub fn idle() -> Spillway {
        Spillway {
            controller: None,
            agent: None,
            arguments: Vec::new(),
            launcher: Vec::new(),
            environment: Vec::new(),
            expected_errors: RefCell::default(),
            address: format!("127.0.0.1:{}", scratch::free_port()),
            home: scratch::folder(),
        }
    }

    /// `spillway run` between the pair.
    pub fn run(pair: &Pair<impl Source>) -> Spillway {
        Self::run_with(pair, &[])
    }

    pub fn run_with(pair: &Pair<impl Source>, options: &[&str]) -> Spillway {
        let mut spillway = Self::idle();
        spillway.start(&[&["run", "--source", &pair.source.url(), "--target", &pair.target.url()], options].concat());
        spillway
    }

    /// `spillway run -f`.
    pub fn run_file(configuration: &str) -> Spillway {
        let mut spillway = Self::idle();
        spillway.write("spillway.toml", configuration);
        spillway.start(&["run", "-f", "spillway.toml"]);
        spillway
    }

    /// `spillway run -f` into the target at `url`. `more` goes on in `[subscriptions.main]`.
    pub fn run_into(source: &impl Source, url: &str, more: &str) -> Spillway {
        Self::run_file(&Self::configuration(source, url, more))
    }

    pub fn configuration(source: &impl Source, url: &str, more: &str) -> String {
        let source = source.url();
        format!(
            "[sources.source]\nurl = \"{source}\"\n[targets.target]\nurl = \"{url}\"\n\
             [subscriptions.main]\nsource = \"source\"\ntarget = \"target\"\n{more}\n"
        )
    }

    /// A controller, and an agent that alone knows the source's URL.
    pub fn split(pair: &Pair<impl Source>) -> Spillway {
        let mut spillway = Self::idle();
        spillway.start(&["controller"]);
        spillway.declare_for_agent(&pair.target_and_subscription());
        spillway.start_agent(&pair.source);
        spillway
    }

    /// Applies a source that has no URL, and the `rest` of a configuration.
    #[track_caller]
    pub fn declare_for_agent(&self, rest: &str) {
        self.write("spillway.toml", &format!("[sources.source]\n{rest}"));
        self.ok(&["apply", "-f", "spillway.toml"]);
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// A path in the folder where the commands run. The data folder is `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// For every process started from now on.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.environment.push((name.into(), value.into()));
    }

    pub fn launch_with(&mut self, launcher: &[&str]) {
        self.launcher = launcher.iter().map(|word| word.to_string()).collect();
    }

    /// A command that sees nothing of the user's own set-up. Even the default database host is its own folder.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        self.launched(&[], program, arguments)
    }

    fn launched(&self, launcher: &[String], program: &str, arguments: &[&str]) -> Command {
        let mut words = launcher.iter().map(PathBuf::from).chain([binary(program)]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.args(arguments).current_dir(self.home.path()).env_clear().stdin(Stdio::null());
        command.envs(["PATH", "SPILLWAY_LOG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(["HOME", "TMPDIR", "PGHOST"].map(|name| (name, self.home.path())));
        command.env("XDG_STATE_HOME", self.path("state")).env("PG_BIN", postgres_folder());
        command.env("SPILLWAY_CONTROLLER", &self.address).envs(self.environment.iter().cloned());
        command
    }

    /// `run` or `controller`, on this installation's port and data folder.
    pub fn server_command(&self, arguments: &[&str]) -> Command {
        self.launched(
            &self.launcher,
            "spillway",
            &[arguments, &["--data-dir", "data", "--listen", &self.address]].concat(),
        )
    }

    fn spawn(&self, mut command: Command, log: &str) -> Process {
        let log = File::options().create(true).append(true).open(self.path(log)).unwrap();
        Process::spawn(command.stdout(log.try_clone().unwrap()).stderr(log))
    }

    /// Starts `run` or `controller`, and returns when it listens.
    pub fn start(&mut self, arguments: &[&str]) {
        assert!(self.controller.is_none(), "Spillway is running already");
        self.arguments = arguments.iter().map(|argument| argument.to_string()).collect();
        let mut process = self.spawn(self.server_command(arguments), "controller.log");
        until("Spillway to listen", || {
            assert_eq!(process.exited(), None, "Spillway ended as it started");
            TcpStream::connect(&self.address).is_ok()
        });
        self.controller = Some(process);
    }

    pub fn start_again(&mut self) {
        let arguments = self.arguments.clone();
        self.start(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.controller.take().expect("Spillway is not running").stop(signal)
    }

    pub fn signal(&self, signal: Signal) {
        self.controller.as_ref().expect("Spillway is not running").signal(signal);
    }

    #[track_caller]
    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.start_again();
    }

    pub fn start_agent(&mut self, source: &impl Source) {
        self.start_agent_dialling(&self.address.clone(), &source.url());
    }

    /// For an agent that reaches the controller through a relay.
    pub fn start_agent_dialling(&mut self, address: &str, url: &str) {
        assert!(self.agent.is_none(), "the agent is running already");
        let arguments = ["--controller", address, "--source", &format!("source={url}")];
        self.agent = Some(self.spawn(self.command("spillway-agent", &arguments), "agent.log"));
    }

    #[track_caller]
    pub fn stop_agent(&mut self, signal: Signal) -> ExitStatus {
        self.agent.take().expect("the agent is not running").stop(signal)
    }

    pub fn signal_agent(&self, signal: Signal) {
        self.agent.as_ref().expect("the agent is not running").signal(signal);
    }

    /// Lets every process that is started from now on be made to crash.
    pub fn heed_crash_points(&mut self) {
        self.set_variable(crash::VARIABLE, self.path(CRASH_FILE).to_str().unwrap());
    }

    /// The next process to pass the point ends there.
    pub fn arm(&self, point: crash::Point) {
        self.write(CRASH_FILE, &format!("{point:?}"));
    }

    pub fn has_crashed(&self) -> bool {
        !self.path(CRASH_FILE).exists()
    }

    /// Returns whether that was in time.
    pub fn disarm(&self) -> bool {
        fs::remove_file(self.path(CRASH_FILE)).is_ok()
    }

    #[track_caller]
    pub fn until_crashed(&mut self) {
        let ended = self.controller.take().expect("Spillway is not running").finish(PATIENCE);
        assert_eq!(ended.code(), Some(crash::EXIT_CODE));
    }

    pub fn pid(&self) -> u32 {
        self.controller.as_ref().expect("Spillway is not running").pid()
    }

    pub fn agent_pid(&self) -> u32 {
        self.agent.as_ref().expect("the agent is not running").pid()
    }

    /// Runs a `run` or `controller` that is expected to end by itself.
    #[track_caller]
    pub fn try_start(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.server_command(arguments), "", PATIENCE).hides("panicked at")
    }

    /// Runs a client command.
    #[track_caller]
    pub fn call(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.command("spillway", arguments), "", PATIENCE * 2).hides("panicked at")
    }

    /// Runs a client command, and `meanwhile` beside it.
    #[track_caller]
    pub fn call_during(&self, arguments: &[&str], meanwhile: impl FnOnce()) -> Outcome {
        let mut command = self.command("spillway", arguments);
        let outcome = std::thread::scope(|scope| {
            let call = scope.spawn(|| Outcome::of(&mut command, "", PATIENCE));
            meanwhile();
            call.join().unwrap()
        });
        outcome.hides("panicked at")
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Outcome {
        self.call(arguments).exits(0)
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.ok(&[arguments, &["--json"]].concat()).json()
    }

    /// All that the long-running processes have printed, across restarts.
    pub fn output(&self) -> String {
        let read = |log| Some(format!("--- {log}\n{}", String::from_utf8_lossy(&fs::read(self.path(log)).ok()?)));
        ["controller.log", "agent.log"].into_iter().filter_map(read).collect()
    }

    /// Lets `ERROR` lines that contain `phrase` pass.
    pub fn expect_error(&self, phrase: &str) {
        self.expected_errors.borrow_mut().push(phrase.into());
    }

    fn is_surprise(&self, line: &str) -> bool {
        let is_error = line.split_whitespace().take(3).any(|word| word == "ERROR");
        let expected = self.expected_errors.borrow().iter().any(|phrase| line.contains(phrase));
        line.contains("panicked at") || (is_error && !expected)
    }
}

impl Drop for Spillway {
    fn drop(&mut self) {
        // Read before the processes are killed, which the survivor of the two would report.
        let output = self.output();
        if std::thread::panicking() {
            return println!("{output}");
        }
        if let Some(line) = output.lines().find(|line| self.is_surprise(line)) {
            panic!("Spillway logged: {line}\n{output}");
        }
        for process in self.controller.iter_mut().chain(&mut self.agent) {
            assert_eq!(process.exited(), None, "a process ended by itself:\n{output}");
        }
    }
}
