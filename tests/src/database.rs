//! One database, reached through `psql` so that the tests share no driver with the product.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::binaries::postgres_program;
use crate::until::{PATIENCE, poll};
use crate::{Outcome, Process, Server, Signal, until};

/// The tests read and write the same text whatever settings a database was given.
const SESSION: &str = "-c datestyle=iso,ymd -c intervalstyle=postgres -c timezone=UTC -c extra_float_digits=3 \
    -c bytea_output=hex -c search_path=public -c standard_conforming_strings=on -c array_nulls=on \
    -c xmloption=content -c default_transaction_read_only=off -c default_transaction_isolation=read\\ committed \
    -c statement_timeout=0 -c client_min_messages=error";

/// The benchmark's statements run for minutes.
const LONGEST_SCRIPT: Duration = Duration::from_secs(900);

pub struct Database {
    pub server: Server,
    pub name: String,
    drop_afterwards: bool,
}

impl Database {
    /// A new database owned by `app`. `clauses` go to `CREATE DATABASE`.
    pub fn create(server: &Server, clauses: &str) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("db{}", COUNT.fetch_add(1, Ordering::Relaxed));
        server.admin(&format!("create database {name} owner app template template0 {clauses}"));
        Database { server: server.clone(), name, drop_afterwards: true }
    }

    pub(crate) fn existing(server: &Server, name: &str) -> Database {
        Database { server: server.clone(), name: name.into(), drop_afterwards: false }
    }

    /// The same database, for another thread.
    pub fn handle(&self) -> Database {
        Self::existing(&self.server, &self.name)
    }

    pub fn url(&self) -> String {
        self.url_as("app")
    }

    /// `credentials` is `user` or `user:password`.
    pub fn url_as(&self, credentials: &str) -> String {
        format!("postgres://{credentials}@127.0.0.1:{}/{}", self.server.port(), self.name)
    }

    /// Logs in as the superuser and takes on `role`, so that every login as another role is Spillway's.
    fn client(&self, program: &str, role: &str) -> Command {
        let mut command = postgres_program(program);
        command.env("PGOPTIONS", format!("{SESSION} -c role={role}")).env("PGCLIENTENCODING", "UTF8");
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.server.port().to_string()).env("PGSSLMODE", "disable");
        command.env("PGUSER", "postgres").env("PGDATABASE", &self.name);
        command
    }

    fn psql(&self, role: &str) -> Command {
        let mut command = self.client("psql", role);
        command.args(["-XqAt", "--set=ON_ERROR_STOP=1", "--pset=null=NULL"]);
        command
    }

    fn run(&self, role: &str, script: &str) -> Result<String, String> {
        let outcome = Outcome::of(&mut self.psql(role), script, LONGEST_SCRIPT);
        match outcome.code {
            Some(0) => Ok(outcome.stdout.strip_suffix('\n').unwrap_or_default().into()),
            _ => Err(outcome.stderr),
        }
    }

    /// Runs a script as the application, a statement at a time. Rows come back as lines of `a|b`.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).expect("the application's SQL failed")
    }

    pub fn try_sql(&self, script: &str) -> Result<String, String> {
        self.run("app", script)
    }

    #[track_caller]
    pub fn admin(&self, script: &str) -> String {
        self.run("postgres", script).expect("the superuser's SQL failed")
    }

    /// The rows of a query, for comparing with an array.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        self.admin(query).lines().map(String::from).collect()
    }

    /// A superuser's connection that stays open, to hold a transaction or to poll cheaply.
    pub fn session(&self) -> Session {
        let mut psql = Process::spawn(self.psql("postgres").stdin(Stdio::piped()).stdout(Stdio::piped()));
        Session { answers: BufReader::new(psql.child.stdout.take().unwrap()), psql }
    }

    /// Gives `other` this database's tables, as `pg_dump --schema-only | psql` does.
    pub fn copy_schema_to(&self, other: &Database) {
        let options = ["--schema-only", "--no-owner", "--no-privileges", "--no-publications", "--encoding=UTF8"];
        other.sql(&Outcome::of(self.client("pg_dump", "app").args(options), "", PATIENCE).exits(0).stdout);
    }

    /// Runs pgbench to its end.
    pub fn pgbench(&self, arguments: &[&str]) {
        Outcome::of(self.client("pgbench", "app").args(arguments), "", LONGEST_SCRIPT).exits(0);
    }

    /// Runs pgbench's transactions until the result is dropped.
    pub fn pgbench_in_background(&self, per_second: u32) -> Process {
        let mut command = self.client("pgbench", "app");
        command.args(["--no-vacuum", "--client=2", "--time=3600", &format!("--rate={per_second}")]);
        Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    /// Returns once the server has ended pgbench's sessions, whose last commits may come after its death.
    #[track_caller]
    pub fn stop_pgbench(&self, mut pgbench: Process) {
        pgbench.stop(Signal::SIGKILL);
        let sessions =
            "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'pgbench'";
        until("pgbench's sessions to end", || self.admin(sessions) == "0");
    }

    /// Which transaction wrote each row of a table that has an `id`. It changes whenever the row is written.
    pub fn row_versions(&self, table: &str) -> Vec<String> {
        self.rows(&format!("select id, xmin from {table} order by id"))
    }

    /// The ids in a table, in order, such as `1 2 5`.
    pub fn ids(&self, table: &str) -> String {
        self.rows(&format!("select id from {table} order by id")).join(" ")
    }

    /// The names of the lasting replication slots.
    pub fn slots(&self) -> Vec<String> {
        self.rows("select slot_name from pg_replication_slots where database = current_database() and not temporary")
    }

    pub fn publications(&self) -> Vec<String> {
        self.rows("select pubname from pg_publication order by 1")
    }

    /// Ends every connection that Spillway has here, and waits for that.
    pub fn disconnect_spillway(&self) {
        self.admin(
            "select pg_terminate_backend(pid, 10000) from pg_stat_activity
             where datname = current_database() and usename <> 'postgres'",
        );
    }
}

impl Drop for Database {
    /// A forgotten slot would make a shared server keep all later WAL.
    fn drop(&mut self) {
        if self.drop_afterwards {
            let (server, name) = (Database::existing(&self.server, "postgres"), &self.name);
            let script = format!(
                "select pg_terminate_backend(active_pid) from pg_replication_slots where database = '{name}';
                 drop database if exists {name} (force)"
            );
            let in_use = |error: String| error.contains("replication slot");
            poll(Duration::from_secs(5), || (!server.run("postgres", &script).is_err_and(in_use)).then_some(()));
        }
    }
}

pub struct Session {
    psql: Process,
    answers: BufReader<ChildStdout>,
}

impl Session {
    #[track_caller]
    pub fn sql(&mut self, script: &str) -> String {
        const END: &str = "end-of-answer";
        writeln!(self.psql.child.stdin.as_ref().unwrap(), "{script};\n\\echo {END}").unwrap();
        let mut rows = Vec::new();
        for line in (&mut self.answers).lines().map(Result::unwrap) {
            if line == END {
                return rows.join("\n");
            }
            rows.push(line);
        }
        panic!("the session ended in: {script}");
    }
}
