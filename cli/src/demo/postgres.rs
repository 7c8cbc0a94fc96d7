//! A throw-away PostgreSQL server.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::Signal;
use spillway_support::postgres::describe;
use tokio_postgres::{Client, Config, NoTls};

use super::child::{Child, POLL_INTERVAL};
use super::programs::Programs;

const USER: &str = "demo";
const DATABASE: &str = "shop";
const START_LIMIT: Duration = Duration::from_secs(60);
const SETTINGS: [&str; 5] =
    ["listen_addresses=127.0.0.1", "unix_socket_directories=", "wal_level=logical", "fsync=off", "timezone=UTC"];

pub struct Server {
    port: u16,
    /// Taken from nowhere but the demo, unlike Spillway's own settings, which honour the user's `PG*` variables.
    login: Config,
    _process: Child,
}

impl Server {
    /// The port is open to every local user, hence the password.
    pub async fn start(programs: &Programs, folder: PathBuf, port: u16, password: &str) -> anyhow::Result<Self> {
        initialise(programs, &folder, password).await?;
        let mut command = programs.command("postgres", &folder);
        command.args(["-D", "data", "-p", &port.to_string()]).args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        // SIGQUIT is the immediate shutdown: it waits for no client and saves nothing.
        let mut process = Child::spawn("postgres", &mut command, &folder.with_extension("log"), Signal::SIGQUIT)?;

        let mut login = Config::new();
        login.host("127.0.0.1").port(port).user(USER).password(password).dbname("postgres");
        let first_client = tokio::select! {
            client = once_ready(&login) => Some(client),
            _ = tokio::time::timeout(START_LIMIT, process.exit()) => None,
        };
        let first_client = first_client.ok_or_else(|| process.failure("PostgreSQL did not start."))?;
        first_client.batch_execute(&format!("CREATE DATABASE {DATABASE}")).await.map_err(explain)?;
        login.dbname(DATABASE);
        Ok(Self { port, login, _process: process })
    }

    pub fn url(&self) -> String {
        format!("postgres://{USER}@127.0.0.1:{}/{DATABASE}", self.port)
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        connect(&self.login).await
    }
}

pub fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    anyhow::anyhow!("the demo's database failed: {}", describe(&error))
}

async fn initialise(programs: &Programs, folder: &Path, password: &str) -> anyhow::Result<()> {
    let prepare = || {
        let password_file = folder.join("password");
        std::fs::DirBuilder::new().mode(0o700).create(folder)?;
        std::fs::write(&password_file, password)?;
        programs.hand_over(&password_file)?;
        programs.hand_over(folder)
    };
    prepare().with_context(|| format!("cannot prepare {}", folder.display()))?;
    let mut command = programs.command("initdb", folder);
    command.args(["-D", "data", "-U", USER, "--pwfile=password", "--auth=scram-sha-256"]);
    command.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
    let mut initdb = Child::spawn("initdb", &mut command, &folder.with_extension("log"), Signal::SIGTERM)?;
    if initdb.exit().await?.success() { Ok(()) } else { Err(initdb.failure("PostgreSQL could not be set up.")) }
}

async fn once_ready(login: &Config) -> Client {
    loop {
        match connect(login).await {
            Ok(client) => return client,
            Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

async fn connect(login: &Config) -> anyhow::Result<Client> {
    let (client, connection) = login.connect(NoTls).await.map_err(explain)?;
    tokio::spawn(connection);
    Ok(client)
}
