//! A throw-away PostgreSQL server on a loopback port.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use tempfile::TempDir;

use crate::binaries::postgres_program;
use crate::until::PATIENCE;
use crate::{Authority, Database, Outcome, Process, scratch, until};

/// `app` owns the databases, `reader` owns nothing, and `plain` may not replicate. None is a superuser.
const ROLES: &str =
    "create role app login replication\ncreate role reader login replication\ncreate role plain login\n";

const SETTINGS: [&str; 7] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "wal_level=logical",
    "max_replication_slots=128",
    "max_wal_senders=128",
    "max_connections=300",
    "fsync=off",
];

/// A handle; the server goes when the last handle, or database, does.
#[derive(Clone)]
pub struct Server(Arc<Instance>);

struct Instance {
    // Declared before the folder, so that the server ends before its files go.
    postmaster: Mutex<Option<Process>>,
    settings: Mutex<Vec<String>>,
    port: u16,
    folder: TempDir,
}

impl Server {
    /// `settings` are `name=value`, and override the defaults.
    pub fn new(settings: &[&str]) -> Server {
        static TEMPLATE: LazyLock<TempDir> = LazyLock::new(|| {
            let folder = owned_folder();
            initdb(&folder.path().join("data"));
            folder
        });
        let server = Server(Arc::new(Instance {
            postmaster: Mutex::new(None),
            settings: Mutex::new(SETTINGS.iter().chain(settings).map(|setting| setting.to_string()).collect()),
            port: scratch::free_port(),
            folder: owned_folder(),
        }));
        copy(&TEMPLATE.path().join("data"), &server.data());
        server.start();
        server
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn pid(&self) -> u32 {
        self.0.postmaster.lock().unwrap().as_ref().expect("the server is stopped").pid()
    }

    /// The major version.
    pub fn version(&self) -> u32 {
        fs::read_to_string(self.data().join("PG_VERSION")).unwrap().trim().parse().unwrap()
    }

    fn data(&self) -> PathBuf {
        self.0.folder.path().join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.0.folder.path().join("log")).unwrap()).into_owned()
    }

    pub fn start(&self) {
        let log = File::options().create(true).append(true).open(self.0.folder.path().join("log")).unwrap();
        let mut command = as_owner("postgres");
        command.arg("-D").arg(self.data()).arg(format!("--port={}", self.port()));
        command.args(self.0.settings.lock().unwrap().iter().map(|setting| format!("--{setting}")));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let mut postmaster = Process::spawn_ended_by(&mut command, Signal::SIGQUIT);
        until("PostgreSQL to start", || {
            assert!(postmaster.exited().is_none(), "PostgreSQL did not start:\n{}", self.log());
            let state = fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default();
            state.contains("\nready")
        });
        *self.0.postmaster.lock().unwrap() = Some(postmaster);
    }

    /// A fast shutdown, as `pg_ctl stop` does it.
    pub fn stop(&self) {
        self.end(Signal::SIGINT);
    }

    /// Ends with no checkpoint, losing what was committed asynchronously and is not yet written.
    pub fn crash(&self) {
        self.end(Signal::SIGQUIT);
    }

    fn end(&self, signal: Signal) {
        let postmaster = self.0.postmaster.lock().unwrap().take();
        postmaster.expect("the server is stopped").stop(signal);
    }

    pub fn restart_with(&self, settings: &[&str]) {
        self.stop();
        self.0.settings.lock().unwrap().extend(settings.iter().map(|setting| setting.to_string()));
        self.start();
    }

    /// The server is then read-only, whatever a session sets, until `pg_promote()`.
    pub fn restart_as_standby(&self) {
        self.stop();
        self.write("standby.signal", "");
        self.start();
    }

    /// A copy of the disk, slots included.
    pub fn back_up(&self) -> TempDir {
        let backup = owned_folder();
        self.stop();
        copy(&self.data(), &backup.path().join("data"));
        self.start();
        backup
    }

    pub fn restore(&self, backup: &TempDir) {
        self.replace_data(|data| copy(&backup.path().join("data"), data));
    }

    /// Puts an unrelated, empty server behind the same port.
    pub fn swap(&self) {
        self.replace_data(initdb);
    }

    fn replace_data(&self, fill: impl FnOnce(&Path)) {
        self.crash();
        fs::remove_dir_all(self.data()).unwrap();
        fill(&self.data());
        self.start();
    }

    /// Runs SQL as the superuser, outside the tests' databases.
    #[track_caller]
    pub fn admin(&self, sql: &str) -> String {
        Database::existing(self, "postgres").admin(sql)
    }

    /// Lets `app` apply changes without firing triggers, in the way that this version allows.
    pub fn grant_replica_mode(&self) {
        self.admin(match self.version() {
            14 => "alter role app set session_replication_role = replica",
            _ => "grant set on parameter session_replication_role to app",
        });
    }

    /// From now on `app` needs `password`, which is checked by `method`: `scram-sha-256`, `md5` or `password`.
    pub fn require_password(&self, method: &str, password: &str) {
        self.admit("host", method, password);
        self.restart_with(&[]);
    }

    /// From now on `app` needs TLS and SCRAM. The server's certificate is for `host`.
    pub fn require_tls(&self, authority: &Authority, host: &str, password: &str) {
        let (certificate, key) = authority.issue(host);
        self.write("server.crt", &certificate);
        self.write("server.key", &key);
        self.admit("hostssl", "scram-sha-256", password);
        self.restart_with(&["ssl=on"]);
    }

    fn admit(&self, connection: &str, method: &str, password: &str) {
        let (stored, password) = (if method == "md5" { "md5" } else { "scram-sha-256" }, password.replace('\'', "''"));
        self.admin(&format!("set password_encryption = '{stored}'; alter role app password '{password}'"));
        let rules = format!("host all postgres 127.0.0.1/32 trust\n{connection} all app 127.0.0.1/32 {method}\n");
        self.write("pg_hba.conf", &rules);
    }

    fn write(&self, name: &str, contents: &str) {
        let path = self.data().join(name);
        fs::write(&path, contents).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600))).unwrap();
        hand_over(&path);
    }
}

/// PostgreSQL refuses to run as root, which therefore borrows another account.
fn owner() -> Option<&'static User> {
    static OWNER: LazyLock<Option<User>> = LazyLock::new(|| {
        let account = || ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
        geteuid().is_root().then(|| account().expect("root needs a `postgres` or `nobody` account"))
    });
    OWNER.as_ref()
}

fn as_owner(program: &str) -> Command {
    let mut command = postgres_program(program);
    if let Some(owner) = owner() {
        command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
    }
    command
}

fn hand_over(path: &Path) {
    if let Some(owner) = owner() {
        chown(path, Some(owner.uid.as_raw()), Some(owner.gid.as_raw())).unwrap();
    }
}

fn owned_folder() -> TempDir {
    let folder = scratch::folder();
    hand_over(folder.path());
    folder
}

fn initdb(data: &Path) {
    let options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"];
    Outcome::of(as_owner("initdb").args(options).arg(data), "", PATIENCE).exits(0);
    Outcome::of(as_owner("postgres").args(["--single", "-F", "-D"]).arg(data).arg("postgres"), ROLES, PATIENCE)
        .exits(0);
}

fn copy(from: &Path, to: &Path) {
    Outcome::of(Command::new("cp").arg("-Rp").args([from, to]), "", PATIENCE).exits(0);
}
