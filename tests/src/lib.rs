//! Drives Spillway's binaries from outside, between throw-away PostgreSQL servers.
//!
//! Anything unexpected panics, which fails the test. Every value cleans up after itself when dropped.

mod binaries;
mod browser;
mod captured;
mod certificates;
mod cluster;
mod compare;
mod database;
mod debezium;
mod envelope;
mod etcd;
mod gate;
mod http;
mod java;
mod kafka;
mod lake;
mod oracle;
mod outcome;
mod pair;
mod policy;
mod process;
mod read_back;
mod s3;
mod scenario;
mod scratch;
mod server;
mod spillway;
mod status;
mod until;

pub use binaries::{binary, postgres_folder, workspace};
pub use browser::Browser;
pub use captured::{Captured, Vendor};
pub use certificates::Authority;
pub use cluster::Cluster;
pub use database::{Database, Session};
pub use debezium::Debezium;
pub use etcd::Etcd;
pub use gate::Gate;
pub use http::http;
pub use kafka::{Kafka, Record};
pub use lake::Lake;
pub use nix::sys::signal::Signal;
pub use oracle::{Oracle, OracleSession};
pub use outcome::{Outcome, assert_mentions};
pub use pair::{Pair, Source};
pub use policy::rule;
pub use process::Process;
pub use s3::S3;
pub use scenario::Scenario;
pub use server::Server;
pub use spillway::Spillway;
pub use status::{list, text};
pub use until::{until, until_some, until_within};
