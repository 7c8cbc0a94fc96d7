//! Spillway's own publication. A supplied one is never touched.
//!
//! Adding or dropping a table takes a lock that the application's reads and writes do not conflict with, but DDL
//! and vacuum do. So no lock is waited for long, and a locked table is left to a connection of its own.

use std::collections::HashSet;

use spillway_proto::v1::Problem;
use spillway_support::postgres::{describe, identifier};
use tokio::task::JoinSet;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::catalog::REFUSES_UPDATES;
use super::server::{Server, failed};

/// Each table in a statement takes a place in the server's lock table.
const BATCH: usize = 100;
const BRIEFLY: &str = "'100ms'";
/// An autovacuum gives way to whoever has waited for `deadlock_timeout`.
const PAST_AUTOVACUUM: &str = "(SELECT (setting::int + 500)::text FROM pg_settings WHERE name = 'deadlock_timeout')";

const LOCKED: &str = "
    SELECT relation FROM pg_locks
    WHERE locktype = 'relation' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock', 'SIReadLock')";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Drop,
}

/// A table to add or drop: a plain one or a leaf partition.
#[derive(Debug, Clone)]
pub struct Member {
    pub oid: u32,
    pub sql_name: String,
}

pub struct Publisher {
    server: Server,
    name: String,
    waiting: JoinSet<()>,
    logged: HashSet<u32>,
}

impl Publisher {
    pub fn new(server: Server, name: &str) -> Self {
        Self { server, name: identifier(name), waiting: JoinSet::new(), logged: HashSet::new() }
    }

    /// Does what can be done now, and says whether that was anything. The caller asks again for the rest.
    pub async fn alter(&mut self, client: &Client, steps: &[(Verb, &[Member])]) -> Result<bool, tokio_postgres::Error> {
        if steps.iter().all(|(_, members)| members.is_empty()) {
            return Ok(false);
        }
        let rows = client.query_typed(LOCKED, &[]).await?;
        let locked = rows.iter().map(|row| row.try_get(0)).collect::<Result<HashSet<u32>, _>>()?;
        let (mut altered, mut later) = (false, Vec::new());
        for &(verb, members) in steps {
            let (held, free): (Vec<_>, Vec<_>) =
                members.iter().cloned().partition(|member| locked.contains(&member.oid));
            later.extend(held.into_iter().map(|member| (verb, member)));
            for batch in free.chunks(BATCH) {
                if let Ok(true) = attempt(client, &self.name, verb, batch, BRIEFLY).await? {
                    altered = true;
                    continue;
                }
                for member in batch {
                    match attempt(client, &self.name, verb, std::slice::from_ref(member), BRIEFLY).await? {
                        Ok(done) => altered |= done,
                        Err(error) => self.log_once(member, &error),
                    }
                }
            }
        }
        while self.waiting.try_join_next().is_some() {}
        if !later.is_empty() && self.waiting.is_empty() {
            self.waiting.spawn(wait_for_locks(self.server.clone(), self.name.clone(), later));
        }
        Ok(altered)
    }

    fn log_once(&mut self, member: &Member, error: &tokio_postgres::Error) {
        if error.code() != Some(&SqlState::LOCK_NOT_AVAILABLE) && self.logged.insert(member.oid) {
            tracing::warn!("cannot alter publication {} for {}: {}", self.name, member.sql_name, describe(error));
        }
    }
}

/// Failures are not reported: whatever stays undone is tried again at the next reading of the catalogue.
async fn wait_for_locks(server: Server, name: String, steps: Vec<(Verb, Member)>) {
    let Ok(client) = server.connect().await else { return };
    for (verb, member) in steps {
        if attempt(&client, &name, verb, &[member], PAST_AUTOVACUUM).await.is_err() {
            return;
        }
    }
}

/// The outer error is the connection's and the inner the statement's. A table may have lost its key since the
/// catalogue was read, so that is checked again under the lock, and `false` says that it had.
async fn attempt(
    client: &Client,
    name: &str,
    verb: Verb,
    members: &[Member],
    lock_timeout: &str,
) -> Result<Result<bool, tokio_postgres::Error>, tokio_postgres::Error> {
    let tables = members.iter().map(|member| format!("ONLY {}", member.sql_name)).collect::<Vec<_>>().join(", ");
    let keyword = if verb == Verb::Add { "ADD" } else { "DROP" };
    let begin = format!("BEGIN; SELECT set_config('lock_timeout', {lock_timeout}, true)");
    let harms = format!(
        "SELECT FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid
         WHERE r.xmin = pg_current_xact_id()::xid AND {REFUSES_UPDATES}"
    );
    let outcome = async {
        client.batch_execute(&format!("{begin}; ALTER PUBLICATION {name} {keyword} TABLE {tables}")).await?;
        Ok(verb == Verb::Drop || client.query_typed(&harms, &[]).await?.is_empty())
    }
    .await;
    client.batch_execute(if matches!(outcome, Ok(true)) { "COMMIT" } else { "ROLLBACK" }).await?;
    Ok(outcome)
}

pub async fn create(server: &Server, client: &Client, name: &str) -> Result<(), Problem> {
    if exists(client, name).await? {
        return Ok(());
    }
    // From 18 on, a table refuses updates if its identity holds a generated column that is not published.
    let options = if server.version >= 18 { " WITH (publish_generated_columns = stored)" } else { "" };
    let create = format!("CREATE PUBLICATION {}{options}", identifier(name));
    client.batch_execute(&create).await.map_err(failed("create a publication in"))
}

/// Drops the publication and says whether there was one.
pub async fn remove(client: &Client, name: &str) -> Result<bool, Problem> {
    let existed = exists(client, name).await?;
    if existed {
        let drop = format!("DROP PUBLICATION IF EXISTS {}", identifier(name));
        client.batch_execute(&drop).await.map_err(failed("drop a publication in"))?;
    }
    Ok(existed)
}

async fn exists(client: &Client, name: &str) -> Result<bool, Problem> {
    let found = client.query_typed_opt("SELECT FROM pg_publication WHERE pubname = $1", &[(&name, Type::TEXT)]).await;
    Ok(found.map_err(failed("list the publications of"))?.is_some())
}
