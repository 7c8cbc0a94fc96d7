//! Whether a server is set up for capture, and what to do where it is not.

use spillway_proto::v1::Problem;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::server::{Server, failed};

/// One for the stream, and one for the snapshot of a load.
const SLOTS_NEEDED: i64 = 2;

const SET_UP: &str = "
    SELECT current_setting('wal_level'), pg_is_in_recovery(),
           quote_ident(current_user), quote_ident(current_database()),
           (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
               OR coalesce(pg_has_role(to_regrole('rds_replication'), 'MEMBER'), false),
           has_database_privilege(current_database(), 'CREATE')
               OR EXISTS (SELECT FROM pg_publication WHERE pubname = $2),
           current_setting('max_replication_slots')::int8,
           (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $2),
           current_setting('max_wal_senders')::int8, (SELECT count(*) FROM pg_stat_replication),
           quote_ident($1),
           (SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1)";

const HAZARDS: &str = r"
    SELECT current_setting('synchronous_standby_names') ~ '\*', current_setting('max_slot_wal_keep_size') = '-1',
           coalesce(current_setting('synchronized_standby_slots', true) = '', false)
               AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')";

/// `publication` is the supplied one or empty. `own` names the slot and publication that are ours to reuse.
pub async fn check(server: &Server, client: &Client, publication: &str, own: &str) -> Result<(), Problem> {
    let place = server.settings.place();
    match first_obstacle(client, publication, own).await.map_err(failed("read the settings of"))? {
        Some((what, fix)) => Err(Problem::new(format!("the source at {place} {what}")).with_fix(fix)),
        None => Ok(()),
    }
}

async fn first_obstacle(
    client: &Client,
    publication: &str,
    own: &str,
) -> Result<Option<(String, String)>, tokio_postgres::Error> {
    let row = client.query_typed_one(SET_UP, &[(&publication, Type::TEXT), (&own, Type::TEXT)]).await?;
    let (wal_level, role, database): (&str, &str, &str) = (row.try_get(0)?, row.try_get(2)?, row.try_get(3)?);
    if row.try_get(1)? {
        return Ok(Some(("is a standby".into(), "Point the URL at the primary.".into())));
    }
    if wal_level != "logical" {
        let fix = "Run `ALTER SYSTEM SET wal_level = logical;` as a superuser and restart the server.";
        return Ok(Some((format!("has wal_level = {wal_level}, and capture needs logical"), fix.into())));
    }
    if !row.try_get(4)? {
        let fix = format!("Run `ALTER ROLE {role} REPLICATION;` as a superuser.");
        return Ok(Some((format!("does not give the role {role} the REPLICATION attribute"), fix)));
    }
    for (column, thing, setting, view) in [
        (6, "replication slots", "max_replication_slots", "pg_replication_slots"),
        (8, "WAL senders", "max_wal_senders", "pg_stat_replication"),
    ] {
        let (most, used): (i64, i64) = (row.try_get(column)?, row.try_get(column + 1)?);
        if most - used < SLOTS_NEEDED {
            let what = format!(
                "has {} free {thing} of {most}; Spillway needs {SLOTS_NEEDED}, one of them only while a load begins",
                (most - used).max(0)
            );
            let fix = format!(
                "Remove any that are not needed (see {view}), or run `ALTER SYSTEM SET {setting} = {};` as a \
                 superuser and restart the server.",
                used + SLOTS_NEEDED
            );
            return Ok(Some((what, fix)));
        }
    }
    let name: &str = row.try_get(10)?;
    Ok(match (publication, row.try_get(5)?, row.try_get(11)?) {
        ("", true, _) | (_, _, Some(true)) => None,
        ("", false, _) => Some((
            format!("does not give the role {role} the CREATE privilege that making a publication needs"),
            format!(
                "Run `GRANT CREATE ON DATABASE {database} TO {role};`, or supply a publication with `--publication`."
            ),
        )),
        (_, _, None) => Some((
            format!("has no publication named {name}"),
            format!("Correct the name, or have the tables' owner run `CREATE PUBLICATION {name} FOR TABLE ...;`."),
        )),
        (_, _, Some(false)) => Some((
            format!("has a publication {name} that leaves out some kinds of change"),
            format!("Run `ALTER PUBLICATION {name} SET (publish = 'insert, update, delete, truncate');`."),
        )),
    })
}

/// Logs the settings under which a slot can hurt the source.
pub async fn warn(server: &Server, client: &Client) -> Result<(), tokio_postgres::Error> {
    let row = client.query_typed_one(HAZARDS, &[]).await?;
    let warnings = [
        "has `*` in synchronous_standby_names, so its commits may wait for Spillway. Name the standbys instead.",
        "keeps its log without limit while Spillway is down. Set max_slot_wal_keep_size to protect its disk.",
        "may send Spillway changes that a promoted standby lacks. List the standbys in synchronized_standby_slots.",
    ];
    for (column, warning) in warnings.into_iter().enumerate() {
        if row.try_get(column)? {
            tracing::warn!("the source at {} {warning}", server.settings.place());
        }
    }
    Ok(())
}
