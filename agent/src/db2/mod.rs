//! Db2 LUW as a source, through the tables that SQL Replication's Capture fills. Only `driver.rs` touches ODBC.
//!
//! The agent stands where an Apply program would: it has Capture begin, and says how far that may prune.

#[cfg(feature = "db2")]
mod dictionary;
#[cfg_attr(not(feature = "db2"), expect(dead_code, reason = "with no driver, they are only listed"))]
mod doctor;
#[cfg(feature = "db2")]
mod driver;
#[cfg(feature = "db2")]
mod pruning;
#[cfg(feature = "db2")]
mod server;
mod types;

use spillway_proto::token::Log;
use spillway_support::quoting::qualified;

use crate::polled::Dialect;
use crate::polled::database::TableEntry;

pub static DIALECT: Dialect = Dialect {
    name: "db2",
    title: "Db2",
    log: Log::Db2,
    width: 16,
    port: 50000,
    options: &["driver", "capture_schema", "tls", "tls_ca", "load", "decompression_messages", "on_connect"],
    rules: doctor::SHARED,
    holds: "subscription set in Capture's control tables",
    process: "Db2's Capture",
    start_process: "Start asncap, or see in IBMSNAP_CAPTRACE why it has stopped or fallen behind.",
    enable_step: "Register the table with both images, as docs/db2-source.md shows; it is then loaded by itself.",
    add_columns: "Add them to the CD table, each with its before image, and run `asnccmd reinit`.",
    enable: |table| {
        let long = if has_long(table) { " INCLUDE LONGVAR COLUMNS" } else { "" };
        vec![format!("ALTER TABLE {} DATA CAPTURE CHANGES{long};", qualified(&table.name))]
    },
    grant: |table| {
        let names = table.feeds.iter().map(|feed| &feed.table).chain([&table.name]);
        names.map(|name| format!("GRANT SELECT ON {} TO USER <user>;", qualified(name))).collect()
    },
    carried_as: types::carried_as,
    #[cfg(feature = "db2")]
    connect: server::connect,
    #[cfg(not(feature = "db2"))]
    connect: |_| {
        let problem = spillway_proto::v1::Problem::new("this program was built without Db2, which needs ODBC");
        Err(problem.with_fix("Run an agent from `cargo install spillway-agent --features db2`.").into())
    },
};

fn has_long(table: &TableEntry) -> bool {
    table.columns.iter().any(|column| column.type_name.starts_with("LONG "))
}
