//! The agent: it reads a source database for a controller, and keeps no state of its own.
//!
//! `session` speaks the agent protocol and knows no database. Each kind of database implements the traits in
//! `source`, in a folder of its own. SQL Server and Db2 do so through `polled`.

mod assignment;
mod cutter;
mod db2;
mod examination;
pub mod identity;
mod keys;
mod oracle;
mod outbox;
mod polled;
mod postgres;
mod queue;
mod session;
mod source;
mod sqlserver;
mod thread;
mod upload;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use spillway_proto::v1::{Assignment, CatalogTable, Endpoint, Examination, Problem, observation};
use spillway_support::client::Controller;
use spillway_support::source_url::Kind;
use spillway_support::{process_environment, variables};
use tokio_util::sync::CancellationToken;

use crate::polled::site::Site;
use crate::polled::{Dialect, Polled};
use crate::source::{Halt, Reach, Source};

/// `doctor`'s rules for every kind of source.
pub fn rules() -> impl Iterator<Item = &'static spillway_proto::check::Rule> {
    postgres::RULES.iter().chain(oracle::RULES).chain(sqlserver::DIALECT.rules.all).chain(db2::DIALECT.rules.all)
}

enum Family {
    Postgres,
    Oracle,
    Polled(&'static Dialect),
}

fn family(url: &str) -> Family {
    match Kind::here(url) {
        Some(Kind::SqlServer) => Family::Polled(&sqlserver::DIALECT),
        Some(Kind::Db2) => Family::Polled(&db2::DIALECT),
        // It also takes Oracle's own spellings of an address, to say how to write them.
        _ if oracle::is_url(url) => Family::Oracle,
        _ => Family::Postgres,
    }
}

fn source_at(endpoint: &Endpoint) -> Arc<dyn Source> {
    match family(&endpoint.url) {
        Family::Postgres => Arc::new(postgres::Postgres::new(endpoint.clone())),
        Family::Oracle => Arc::new(oracle::Oracle::new(endpoint.clone())),
        Family::Polled(dialect) => Arc::new(Polled { dialect, endpoint: endpoint.clone() }),
    }
}

/// Checks that the URL is of a kind of source that the agent has, and is well formed.
pub fn check_url(url: &str) -> Result<(), Problem> {
    match family(url) {
        Family::Postgres => spillway_support::postgres::check_url(url),
        Family::Oracle => oracle::check_url(url),
        // What stands in a `${NAME}` is checked by the process that connects, unless it is just the password.
        Family::Polled(_) if variables::occur_in(url.rsplit('@').next().unwrap_or(url)) => Ok(()),
        Family::Polled(dialect) => {
            let endpoint = Endpoint { url: url.into(), ..Endpoint::default() };
            Site::new(dialect, &endpoint, &|_| Some("unused".into())).map(drop)
        }
    }
}

/// Where the database is, with no user or password.
pub fn place(endpoint: &Endpoint) -> Result<String, Problem> {
    match family(&endpoint.url) {
        Family::Postgres => Ok(spillway_support::postgres::Settings::resolve(endpoint)?.place()),
        Family::Oracle => oracle::place(&endpoint.url),
        Family::Polled(dialect) => {
            Ok(Site::new(dialect, endpoint, &|name| process_environment(name).or(Some("unset".into())))?.place())
        }
    }
}

/// One agent process, however many sources it serves.
#[derive(Clone)]
pub struct Agent {
    controller: Controller,
    name: String,
    instance: u64,
}

impl Agent {
    pub fn new(controller: Controller, name: String) -> Self {
        Self { controller, name, instance: rand::random() }
    }

    /// Serves one source until `stop`, reconnecting for ever. Logs each new problem once. Returns what Spillway was
    /// last known to keep in the source, in words.
    pub async fn serve(self, name: String, endpoint: Endpoint, stop: CancellationToken) -> Option<String> {
        let source = source_at(&endpoint);
        tokio::select! {
            never = examination::serve(&self.controller, &name, &source) => match never {},
            holds = session::serve(&self, &name, &*source, &stop) => holds,
        }
    }
}

/// The tables of the assignment, as an agent would describe them for the source `name`. Changes nothing.
pub async fn describe(endpoint: &Endpoint, name: &str, assignment: &Assignment) -> Result<Vec<CatalogTable>, Problem> {
    let mut capture = source_at(endpoint).open(name, assignment).await?;
    match capture.describe(Reach::Look).await {
        Ok(tables) => Ok(tables.to_vec()),
        Err(Halt::Problem(problem)) => Err(problem),
        Err(Halt::Broken(fault)) => Err(Problem::new(fault.message)),
        Err(Halt::Restart) => Err(Problem::new("the source changed while its catalogue was read")),
    }
}

/// What an examination of the source `name` finds, with no controller. Changes nothing.
pub fn examine(
    endpoint: &Endpoint,
    name: &str,
    examination: Examination,
) -> BoxStream<'static, Result<observation::Message, Problem>> {
    examination::run(source_at(endpoint), name.into(), examination)
}

/// Removes what Spillway keeps in the source, with no controller, and says in words what that was. Without an
/// `installation` it is found by the source's name, unless several installations use that name.
pub async fn release(endpoint: &Endpoint, source: &str, installation: Option<&str>) -> Result<Vec<String>, Problem> {
    source_at(endpoint).release(source, installation).await
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7470);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
