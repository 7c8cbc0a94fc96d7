//! The schema `spillway`, where a target keeps its checkpoints and claims.

use spillway_proto::v1::{Problem, Symptom, TableName};
use spillway_support::postgres::{Settings, identifier};
use tokio_postgres::{Client, GenericClient};

use crate::error;

const FORMAT: i32 = 1;

/// Held to the end of a transaction that creates anything. The number spells "spillway".
pub const TAKE_TURNS: &str = "SELECT pg_advisory_xact_lock(x'7370696c6c776179'::bigint)";

/// Fences and attempts are unique so that changing one waits for everyone who holds its row `FOR KEY SHARE`, while
/// moving a checkpoint waits for nobody. Names are sorted as bytes, which no change of a library reorders.
const TABLES: &str = r#"
    CREATE TABLE spillway.format (version integer PRIMARY KEY);
    CREATE SEQUENCE spillway.fences;
    CREATE TABLE spillway.checkpoints (
        installation text COLLATE "C",
        subscription text COLLATE "C",
        epoch bigint NOT NULL,
        fence bigint NOT NULL UNIQUE,
        batch bigint NOT NULL DEFAULT 0,
        progress json,
        PRIMARY KEY (installation, subscription)
    );
    CREATE TABLE spillway.claims (
        table_schema text COLLATE "C",
        table_name text COLLATE "C",
        installation text COLLATE "C" NOT NULL,
        subscription text COLLATE "C" NOT NULL,
        source_schema text COLLATE "C" NOT NULL,
        source_table text COLLATE "C" NOT NULL,
        attempt bigint NOT NULL UNIQUE,
        shape json NOT NULL,
        parents text[] NOT NULL DEFAULT '{}',
        checkpoint json,
        PRIMARY KEY (table_name, table_schema),
        UNIQUE (source_table, source_schema, installation, subscription)
    );
    CREATE INDEX ON spillway.claims (table_name) WHERE array_ndims(parents) = 1;
    COMMENT ON TABLE spillway.checkpoints IS 'Where each Spillway subscription stands. Do not edit.';
    COMMENT ON TABLE spillway.claims IS 'Which Spillway subscription writes each table. Do not edit.'"#;

const EXAMINE: &str = "
    SELECT current_setting('transaction_read_only')::boolean,
           has_database_privilege(current_database(), 'CREATE'),
           has_schema_privilege(n.oid, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE'),
           (SELECT bool_and(CASE c.relkind WHEN 'S' THEN has_sequence_privilege(c.oid, 'USAGE')
                                           ELSE has_table_privilege(c.oid, privilege) END)
            FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
            WHERE c.relnamespace = n.oid AND c.relname IN ('format', 'fences', 'checkpoints', 'claims'))
    FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = 'spillway'";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Missing,
    /// An administrator made the schema for us.
    Empty,
    Ready,
}

pub fn owns(name: &TableName) -> bool {
    name.schema == "spillway" && matches!(name.table.as_str(), "format" | "checkpoints" | "claims")
}

/// Finds how far the schema is made, and checks that the role can do the rest.
pub async fn examine(client: &impl GenericClient, settings: &Settings) -> Result<Home, Problem> {
    let rights = Rights::read(client).await?;
    match rights.read_only(settings) {
        Some(problem) => Err(problem),
        None => rights.home(client, settings).await.map_err(|symptom| (*symptom).into()),
    }
}

pub struct Rights {
    read_only: bool,
    may_create: bool,
    /// Whether the role may use the schema, if there is one.
    schema: Option<bool>,
    /// The same for its tables.
    tables: Option<bool>,
}

impl Rights {
    pub async fn read(client: &impl GenericClient) -> Result<Rights, Problem> {
        let ask = async {
            let row = client.query_typed_one(EXAMINE, &[]).await?;
            let (read_only, may_create) = (row.try_get(0)?, row.try_get(1)?);
            Ok(Rights { read_only, may_create, schema: row.try_get(2)?, tables: row.try_get(3)? })
        };
        ask.await.map_err(|error| error::problem(&error))
    }

    pub fn read_only(&self, settings: &Settings) -> Option<Problem> {
        self.read_only.then(|| {
            Problem::new(format!("the target {} is read-only", settings.place()))
                .with_fix("point the URL at the primary server, or turn default_transaction_read_only off")
        })
    }

    pub fn has_tables(&self) -> bool {
        self.tables.is_some()
    }

    pub async fn home(&self, client: &impl GenericClient, settings: &Settings) -> Result<Home, Box<Symptom>> {
        let (place, role) = (settings.place(), identifier(settings.user()));
        let (verb, grants) = match (self.may_create, self.schema, self.tables) {
            (true, None, _) => return Ok(Home::Missing),
            (_, Some(true), None) => return Ok(Home::Empty),
            (_, Some(true), Some(true)) => {
                let row = client.query_typed_one("SELECT max(version) FROM spillway.format", &[]).await;
                let version = row.and_then(|row| row.try_get(0)).map_err(|error| error::problem(&error));
                let checked = version.and_then(|version| check_format(version, &place));
                return checked.map(|()| Home::Ready).map_err(|problem| Box::new(problem.into()));
            }
            (_, None, _) => ("create", vec![format!("CREATE ON DATABASE {}", identifier(settings.database()))]),
            _ => (
                "use",
                ["", "ALL TABLES IN ", "ALL SEQUENCES IN "].map(|on| format!("ALL ON {on}SCHEMA spillway")).into(),
            ),
        };
        let sql: Vec<_> = grants.iter().map(|what| format!("GRANT {what} TO {role};")).collect();
        let message = format!("role {role} may not {verb} the schema spillway in the target {place}");
        Err(Box::new(Symptom::failure(message, format!("on the target, run: {}", sql.join(" "))).with_sql(sql)))
    }
}

fn check_format(version: Option<i32>, place: &str) -> Result<(), Problem> {
    match version {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => Err(Problem::new(format!(
            "the schema spillway in the target {place} has format {newer}, and this Spillway knows only {FORMAT}"
        ))
        .with_fix("upgrade Spillway")),
        _ => Err(Problem::new(format!("the schema spillway in the target {place} has no format version"))
            .with_fix("restore it, or drop it and refresh every table")),
    }
}

/// Makes whatever is missing.
pub async fn prepare(client: &mut Client, settings: &Settings) -> Result<(), Problem> {
    if examine(client, settings).await? == Home::Ready {
        return Ok(());
    }
    let failed = |error| error::problem(&error);
    let transaction = client.transaction().await.map_err(failed)?;
    transaction.batch_execute(TAKE_TURNS).await.map_err(failed)?;
    let schema = match examine(&transaction, settings).await? {
        Home::Ready => return Ok(()),
        Home::Empty => "",
        Home::Missing => "CREATE SCHEMA spillway;",
    };
    let create = format!("{schema} {TABLES}; INSERT INTO spillway.format VALUES ({FORMAT})");
    transaction.batch_execute(&create).await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}
