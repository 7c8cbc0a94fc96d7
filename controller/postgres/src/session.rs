//! The target's kinds of connection, and how each is set up.

use spillway_support::postgres::{Settings, identifier};
use spillway_target::{Error, Result};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::error;

/// How a writer's statements are planned: once, and as one index lookup for each row. Statistics are no guide, as
/// they lag far behind a table that is being loaded or emptied.
pub const PLAN_LOOKUPS: &str = "SET enable_nestloop = on; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan;";

/// How a statement with no index to rely on is planned: for its own values, and reading the table once at most.
pub const PLAN_SEARCHES: &str = "SET enable_nestloop = off; SET enable_hashjoin = on; SET enable_mergejoin = on;
    SET enable_seqscan = on; SET plan_cache_mode = force_custom_plan;";

/// A durable commit that returns must survive a crash. A stronger setting than that is the administrator's, and stays.
const COMMIT_DURABLY: &str =
    "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Session {
    pub client: Client,
    /// Whether triggers, rules and foreign keys lie still, as they do for PostgreSQL's own replication.
    pub replica: bool,
}

impl Session {
    /// For the catalogue and the claims. It gives up on a lock, so that the cause shows in the status. A plan made
    /// while the catalogue was small must not read all of it for each of many tables.
    pub async fn for_control(settings: &Settings) -> Result<Session> {
        Session::connect(settings, &[("jit", "off"), ("lock_timeout", "30s"), ("enable_seqscan", "off")]).await
    }

    /// For rows. The target's checks, defaults and triggers may rely on its usual `search_path`.
    pub async fn for_writing(settings: &Settings) -> Result<Session> {
        let session = Session::connect(settings, &[("jit", "off"), ("enable_indexscan", "on")]).await?;
        session.client.batch_execute(&format!("{PLAN_LOOKUPS} RESET search_path")).await.map_err(error::outage)?;
        Ok(session)
    }

    /// For comparing. It gives up on a lock, and writes only tables of its own.
    pub async fn for_inspecting(settings: &Settings) -> Result<Session> {
        Session::connect(settings, &[("jit", "off"), ("lock_timeout", "10s")]).await
    }

    /// For `doctor` and `scan`, which soon give up on a lock.
    pub async fn for_looking(settings: &Settings) -> Result<Session> {
        Session::connect(settings, &[("jit", "off"), ("lock_timeout", "1s")]).await
    }

    async fn connect(settings: &Settings, extra: &[(&str, &str)]) -> Result<Session> {
        let client = settings.connect(extra).await.map_err(Error::Outage)?;
        client.batch_execute(COMMIT_DURABLY).await.map_err(error::outage)?;
        let replica = become_replica(&client).await.map_err(error::outage)?;
        Ok(Session { client, replica })
    }
}

/// A role that may not change the setting may still have been given it, so it is left alone where it is right.
async fn become_replica(client: &Client) -> std::result::Result<bool, tokio_postgres::Error> {
    const SET: &str = "SELECT set_config('session_replication_role', 'replica', false)
        WHERE current_setting('session_replication_role') <> 'replica'";
    match client.batch_execute(SET).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(false),
        other => other.map(|()| true),
    }
}

/// The statement that lets a role's sessions be replicas.
pub async fn replica_grant(client: &Client, settings: &Settings) -> Result<String> {
    let version = client.query_typed_one("SELECT current_setting('server_version_num')::integer", &[]).await;
    let (role, database) = (identifier(settings.user()), identifier(settings.database()));
    Ok(match version.and_then(|row| row.try_get::<_, i32>(0)).map_err(error::outage)? {
        150_000.. => format!("GRANT SET ON PARAMETER session_replication_role TO {role};"),
        _ => format!("ALTER ROLE {role} IN DATABASE {database} SET session_replication_role = replica;"),
    })
}
