//! A simulated SQL Server or Db2, which the agent reaches through its real driver. It shares no code with the agent.
//!
//! The application's tables, the catalogue and the change tables are in SQLite files. A thread is the capture process.
//! `tests/python/tds.py` serves SQL Server's files over TDS, and SQLite's ODBC driver serves Db2's.
//!
//! | Statement | Notes |
//! |---|---|
//! | `create table T (C TYPE [not null] [primary key], ...) [uncaptured]` | In the vendor's types. Keys are not enforced. |
//! | `alter table T add C TYPE`, `alter table T drop column C` | A new column is captured after `recapture`. |
//! | Any other | SQLite runs it. A script is one transaction, up to its first DDL. |

mod db2;
mod process;
mod sqlserver;
mod table;

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::types::Value;
use serde_json::json;
use tempfile::TempDir;

use self::process::{Change, Item, Shared};
use self::table::Table;
use crate::{Database, Outcome, Process, Source, scratch, until, workspace};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Vendor {
    SqlServer,
    Db2,
}

impl Vendor {
    pub const ALL: [Vendor; 2] = [Self::SqlServer, Self::Db2];

    /// The application's first. SQLite commits them in this order, so a scan shows as finished only after its rows.
    fn schemas(self) -> &'static [&'static str] {
        match self {
            Self::SqlServer => &["dbo", "cdc", "sys"],
            Self::Db2 => &["APP", "SYSCAT", "ASN", "SYSIBM", "SYSIBMADM"],
        }
    }

    fn fold(self, name: &str) -> String {
        if self == Self::Db2 { name.to_uppercase() } else { name.into() }
    }

    /// As `status` has it.
    pub fn name(self, table: &str) -> String {
        format!("{}.{}", self.schemas()[0], self.fold(table))
    }

    fn attachments(self, folder: &Path) -> Vec<String> {
        self.schemas().iter().map(|schema| format!("ATTACH '{}/{schema}.db' AS {schema}", folder.display())).collect()
    }

    fn connect(self, folder: &Path) -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        for (attach, schema) in self.attachments(folder).iter().zip(self.schemas()) {
            connection
                .execute_batch(&format!(
                    "{attach}; PRAGMA {schema}.journal_mode = WAL; PRAGMA {schema}.synchronous = OFF"
                ))
                .unwrap();
        }
        connection
    }
}

pub struct Captured {
    pub vendor: Vendor,
    application: Mutex<(Connection, Vec<Table>)>,
    shared: Arc<Shared>,
    port: u16,
    _server: Option<Process>,
    folder: TempDir,
}

impl Captured {
    #[track_caller]
    pub fn new(vendor: Vendor, script: &str) -> Captured {
        let (folder, port) = (scratch::folder(), scratch::free_port());
        let connection = vendor.connect(folder.path());
        connection.execute_batch(if vendor == Vendor::Db2 { db2::CATALOGUE } else { sqlserver::CATALOGUE }).unwrap();
        let savepoints = "savepoints (database_transaction_most_recent_savepoint_lsn, transaction_id, database_id)";
        let log = String::from_iter((0..2 * table::MOST_COLUMNS).map(|place| format!(", v{place}")));
        let app = vendor.schemas()[0];
        let script_of_own = format!(
            "CREATE TABLE {app}.{savepoints}; INSERT INTO savepoints VALUES (0, 1, 1); CREATE TEMP TABLE log (id, kind{log})"
        );
        connection.execute_batch(&script_of_own).unwrap();
        let server = (vendor == Vendor::SqlServer).then(|| serve_tds(folder.path(), port));
        let (application, shared) =
            (Mutex::new((connection, Vec::new())), Shared::start(vendor, vendor.connect(folder.path())));
        let captured = Captured { vendor, application, shared, port, _server: server, folder };
        captured.sql(script);
        captured.settle();
        captured
    }

    /// Returns once it is committed, which is a moment before it is captured.
    #[track_caller]
    pub fn sql(&self, script: &str) {
        let ((connection, tables), mut statements) = (&mut *self.application.lock().unwrap(), Vec::new());
        for statement in script.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
            if statement.starts_with("create table") || statement.starts_with("alter table") {
                self.commit(connection, std::mem::take(&mut statements));
                let (table, is_new) = table::define(self.vendor, connection, tables, statement);
                self.shared.push(|_| if is_new { Item::Enable(table) } else { Item::Nothing });
                continue;
            }
            if connection.is_autocommit() {
                connection.execute_batch("BEGIN; UPDATE savepoints SET database_id = 1").unwrap();
            }
            connection.execute_batch(statement).unwrap_or_else(|error| panic!("{error} in {statement}"));
            statements.push(table::changes(connection, tables));
        }
        self.commit(connection, statements);
    }

    fn commit(&self, connection: &Connection, statements: Vec<Vec<Change>>) {
        if statements.is_empty() {
            return;
        }
        self.shared.push(|lsn| {
            let decimal = (lsn >> 16) * 100_000 + (lsn & 0xffff) + 1;
            connection
                .execute_batch(&format!(
                    "UPDATE savepoints SET database_transaction_most_recent_savepoint_lsn = {decimal}; COMMIT"
                ))
                .unwrap();
            Item::Transaction(statements)
        });
    }

    fn table(&self, name: &str) -> Table {
        let tables = &self.application.lock().unwrap().1;
        tables.iter().find(|table| table.name == self.vendor.fold(name)).expect("there is no such table").clone()
    }

    fn order(&self, item: Item) {
        self.shared.push(|_| item);
        self.settle();
    }

    fn settle(&self) {
        until("the capture process to catch up", || self.shared.is_idle());
    }

    /// Captures the table with the columns that it has now: in a further instance, or in a wider CD table.
    pub fn recapture(&self, table: &str) {
        self.order(Item::Enable(self.table(table)));
    }

    /// All but the newest.
    pub fn drop_old_instances(&self, table: &str) {
        self.order(Item::DropOld(self.table(table)));
    }

    /// Removes all of the table's changes, read or not.
    pub fn clean_up(&self, table: &str) {
        self.order(Item::CleanUp(self.table(table)));
    }

    /// Db2's Capture gives the table up, with a message.
    pub fn give_up(&self, table: &str, message: &str) {
        self.order(Item::GiveUp(self.table(table), message.into()));
    }

    /// Stops the capture process, or starts it.
    pub fn pause(&self, paused: bool) {
        self.shared.pause(paused);
    }

    /// Runs a statement on the catalogue or the control tables, and returns the first value that it gives.
    #[track_caller]
    pub fn admin(&self, statement: &str) -> Option<i64> {
        let connection = &self.application.lock().unwrap().0;
        connection.prepare(statement).unwrap().query_map([], |row| row.get(0)).unwrap().next().map(Result::unwrap)
    }

    /// The target's table, in the schema `schema`, has the source's rows and no others.
    #[track_caller]
    pub fn assert_table_equals(&self, table: &str, target: &Database, schema: &str) {
        let table = self.table(table);
        let names = Vec::from_iter(table.columns.iter().map(|column| column.name.to_lowercase()));
        let spelled = |value| match value {
            Value::Null => json!(null),
            Value::Integer(number) => json!(number.to_string()),
            Value::Real(number) => json!(number.to_string()),
            Value::Text(text) => json!(text),
            Value::Blob(bytes) => json!(format!("\\x{}", hex::encode(bytes))),
        };
        let object = |row: &rusqlite::Row| {
            Ok(serde_json::Value::from_iter(
                names.iter().enumerate().map(|(place, name)| (name, spelled(row.get_unwrap(place)))),
            ))
        };
        let connection = &self.application.lock().unwrap().0;
        let mut select = connection.prepare(&format!("SELECT * FROM {}", table.name)).unwrap();
        let rows = json!(Vec::from_iter(select.query_map([], object).unwrap().map(Result::unwrap)))
            .to_string()
            .replace('\'', "''");
        let (name, line) =
            (format!("{schema}.{}", table.name.to_lowercase()), format!("row({})::text as line", names.join(", ")));
        let differing = target.admin(&format!(
            "with ours as (select {line} from json_populate_recordset(null::{name}, '{rows}')), theirs as (select {line} from {name})
             (select 'source only: ' || left(line, 500) from (table ours except all table theirs) it limit 5) union all
             (select 'target only: ' || left(line, 500) from (table theirs except all table ours) it limit 5)"
        ));
        assert!(differing.is_empty(), "{name} differs:\n{differing}");
    }
}

fn serve_tds(folder: &Path, port: u16) -> Process {
    let environment =
        Outcome::of(&mut Command::new(workspace().join("scripts/python-env")), "", Duration::from_secs(600)).exits(0);
    let mut python = Command::new(Path::new(environment.stdout.trim()).join("bin/python"));
    let mut server =
        Process::spawn(python.arg("-B").arg(workspace().join("tests/python/tds.py")).arg(folder).arg(port.to_string()));
    until("the TDS server to start", || {
        assert_eq!(server.exited(), None);
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    server
}

impl Source for Captured {
    /// It ends in its query, so that more settings can follow a `&`.
    fn url(&self) -> String {
        let attachments =
            self.vendor.attachments(self.folder.path()).join(";").replace(' ', "%20").replace('\'', "%27");
        match self.vendor {
            Vendor::SqlServer => {
                format!("sqlserver://cdc:right@127.0.0.1:{}/shop?tls_verify=false&timezone=Asia/Kolkata", self.port)
            }
            Vendor::Db2 => {
                format!("db2://cdc@127.0.0.1:{}/:memory:?driver=SQLite3&on_connect={attachments}", self.port)
            }
        }
    }

    #[track_caller]
    fn run(&self, script: &str) {
        self.sql(script);
    }

    #[track_caller]
    fn assert_equals(&self, target: &Database) {
        let names = Vec::from_iter(self.application.lock().unwrap().1.iter().map(|table| table.name.clone()));
        assert!(!names.is_empty());
        for name in names {
            self.assert_table_equals(&name, target, &self.vendor.schemas()[0].to_lowercase());
        }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        self.shared.end();
    }
}
