//! The rows of `spillway.claims`. Each is unique by its table's name in the target, and within its subscription by
//! the name in the source.

use spillway_proto::v1::TableName;
use spillway_support::postgres::{literal, qualified};
use spillway_target::Owner;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Transaction};

use crate::checkpoint::Fence;
use crate::job::{Job, Queried};
use crate::reshape::Shape;

const READ: &str = "
    SELECT table_schema, table_name, installation, subscription, source_schema, source_table, checkpoint IS NOT NULL,
           shape::text
    FROM spillway.claims WHERE table_schema = $1 AND table_name = $2
        OR installation = $3 AND subscription = $4 AND source_schema = $5 AND source_table = $6";

/// The claim that a table leaves behind when the mapping moves it.
const GIVE_UP_OLD: &str = "
    DELETE FROM spillway.claims WHERE (table_schema, table_name) <> ($1, $2)
        AND installation = $3 AND subscription = $4 AND source_schema = $5 AND source_table = $6";

const INSERT: &str = "
    INSERT INTO spillway.claims AS c
        (table_schema, table_name, installation, subscription, source_schema, source_table, shape, attempt)
    VALUES ($1, $2, $3, $4, $5, $6, $7::json, nextval('spillway.fences'))";

const IS_SAME: &str = "(c.installation, c.subscription, c.source_schema, c.source_table) = ($3, $4, $5, $6)";

/// An empty array has no dimension. Said this way, the index of heirs is used even with no statistics.
const LINKS: &str = "
    SELECT table_schema, table_name, parent FROM spillway.claims, unnest(parents) parent
    WHERE array_ndims(parents) = 1 AND (parent = $3 OR table_schema = $1 AND table_name = $2)";

const ABOVE: &str = "
    SELECT relid::text, (SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = $1)
    FROM pg_partition_ancestors($1::regclass) JOIN pg_class c ON c.oid = relid AND c.oid <> $1
    JOIN pg_namespace n ON n.oid = relnamespace
    JOIN spillway.claims ON table_schema = nspname AND table_name = relname";

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// Who has a table of the target.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Claim {
    #[default]
    None,
    /// Ours, with no load finished.
    Unfinished,
    Finished,
    /// Our subscription's, for another of the source's tables.
    Sibling(TableName),
    Other {
        installation: String,
        subscription: String,
    },
}

/// What the claims say of a source table and of its place in the target.
#[derive(Debug, Default)]
pub struct Claims {
    pub claim: Claim,
    shape: Option<Shape>,
    /// Where the source table is written, if that is not this place.
    pub elsewhere: Option<TableName>,
}

impl Claims {
    pub async fn read(transaction: &Transaction<'_>, job: &Job<'_>) -> Queried<Claims> {
        Self::query(transaction, READ, job.fence, job.source_name(), &job.name).await
    }

    /// Waits for whatever an earlier load is still writing.
    pub async fn lock(
        transaction: &Transaction<'_>,
        fence: &Fence,
        source: &TableName,
        name: &TableName,
    ) -> Queried<Claims> {
        Self::query(transaction, &format!("{READ} FOR UPDATE"), fence, source, name).await
    }

    async fn query(
        transaction: &Transaction<'_>,
        query: &str,
        fence: &Fence,
        source: &TableName,
        name: &TableName,
    ) -> Queried<Claims> {
        let mut claims = Claims::default();
        for row in transaction.query_typed(query, &names(&fence.owner, source, name)).await? {
            let (place, written_from) = (table_name(&row, 0)?, table_name(&row, 4)?);
            let (installation, subscription): (String, String) = (row.try_get(2)?, row.try_get(3)?);
            if place != *name {
                claims.elsewhere = Some(place);
            } else if installation != fence.owner.installation || subscription != fence.owner.subscription {
                claims.claim = Claim::Other { installation, subscription };
            } else if written_from != *source {
                claims.claim = Claim::Sibling(written_from);
            } else {
                claims.claim = if row.try_get(6)? { Claim::Finished } else { Claim::Unfinished };
                claims.shape = shape(&row, 7)?;
            }
        }
        Ok(claims)
    }

    /// What the table was last brought to, if the claim is ours.
    pub fn shape(&mut self) -> Option<Shape> {
        self.shape.take()
    }

    /// Makes the claim ours under a new attempt, which it returns, unless somebody has made one since none was found.
    pub async fn take(
        &self,
        transaction: &Transaction<'_>,
        job: &Job<'_>,
        shape: &Shape,
        parents: &[TableName],
    ) -> Queried<Option<i64>> {
        let names = names(&job.fence.owner, job.source_name(), &job.name);
        if self.elsewhere.is_some() {
            transaction.query_typed(GIVE_UP_OLD, &names).await?;
        }
        let write = format!(
            "{INSERT} ON CONFLICT (table_name, table_schema) DO UPDATE
             SET installation = $3, subscription = $4, source_schema = $5, source_table = $6, shape = excluded.shape,
                 attempt = excluded.attempt, checkpoint = CASE WHEN {IS_SAME} THEN c.checkpoint END
             WHERE $8 RETURNING attempt"
        );
        let (shape, was_claimed) = (json(shape), self.claim != Claim::None);
        let parameters = [&names[..], &[(&shape, Type::TEXT), (&was_claimed, Type::BOOL)]].concat();
        let written = transaction.query_typed_opt(&write, &parameters).await?;
        note_parents(transaction, &job.name, parents).await?;
        written.map(|row| row.try_get(0)).transpose()
    }
}

/// Claims a table that holds our rows, without loading it.
pub async fn keep(
    transaction: &Transaction<'_>,
    fence: &Fence,
    source: &TableName,
    name: &TableName,
    shape: &Shape,
) -> Queried<()> {
    let (names, shape) = (names(&fence.owner, source, name), json(shape));
    transaction.query_typed(GIVE_UP_OLD, &names).await?;
    let write =
        format!("{INSERT} ON CONFLICT (table_name, table_schema) DO UPDATE SET shape = $7::json WHERE {IS_SAME}");
    transaction.query_typed(&write, &[&names[..], &[(&shape, Type::TEXT)]].concat()).await.map(drop)
}

/// Gives a claim new names at both ends.
pub async fn rename(
    transaction: &Transaction<'_>,
    old: &TableName,
    source: &TableName,
    name: &TableName,
) -> Queried<()> {
    const RENAME: &str = "
        UPDATE spillway.claims SET table_schema = $3, table_name = $4, source_schema = $5, source_table = $6
        WHERE table_schema = $1 AND table_name = $2";
    const HEIRS: &str = "UPDATE spillway.claims SET parents = array_replace(parents, $1, $2) WHERE $1 = ANY (parents)";
    transaction.query_typed(RENAME, &[parts(old), parts(name), parts(source)].concat()).await?;
    transaction.query_typed(HEIRS, &[(&qualified(old), Type::TEXT), (&qualified(name), Type::TEXT)]).await.map(drop)
}

pub async fn record(transaction: &Transaction<'_>, name: &TableName, shape: &Shape) -> Queried<()> {
    const RECORD: &str = "UPDATE spillway.claims SET shape = $3::json WHERE table_schema = $1 AND table_name = $2";
    transaction.query_typed(RECORD, &[&parts(name)[..], &[(&json(shape), Type::TEXT)]].concat()).await.map(drop)
}

/// As `record`, for a load's last transaction.
pub fn record_statement(attempt: i64, shape: &Shape) -> String {
    format!("UPDATE spillway.claims SET shape = {} WHERE attempt = {attempt}", literal(&json(shape)))
}

/// The shape of a table, whoever has claimed it.
pub async fn shape_of(transaction: &Transaction<'_>, name: &TableName) -> Queried<Option<Shape>> {
    const SHAPE: &str = "SELECT shape::text FROM spillway.claims WHERE table_schema = $1 AND table_name = $2";
    transaction.query_typed_opt(SHAPE, &parts(name)).await?.map_or(Ok(None), |row| shape(&row, 0))
}

/// The id of the source table whose rows a table holds, if the claim on it is ours.
pub async fn table_id(transaction: &Transaction<'_>, fence: &Fence, name: &TableName) -> Queried<Option<u64>> {
    const SHAPE: &str = "
        SELECT shape::text FROM spillway.claims
        WHERE table_schema = $1 AND table_name = $2 AND installation = $3 AND subscription = $4";
    let row = transaction.query_typed_opt(SHAPE, &names(&fence.owner, name, name)[..4]).await?;
    Ok(row.map_or(Ok(None), |row| shape(&row, 0))?.map(|shape| shape.table_id))
}

/// Remembers what a table inherits from, for the times when it cannot.
pub async fn note_parents(transaction: &Transaction<'_>, name: &TableName, parents: &[TableName]) -> Queried<()> {
    const NOTE: &str = "
        UPDATE spillway.claims SET parents = ARRAY(SELECT DISTINCT unnest(parents || $3))
        WHERE table_schema = $1 AND table_name = $2";
    if !parents.is_empty() {
        let parents: Vec<_> = parents.iter().map(qualified).collect();
        transaction.query_typed(NOTE, &[&parts(name)[..], &[(&parents, Type::TEXT_ARRAY)]].concat()).await?;
    }
    Ok(())
}

/// Each heir and parent, ready for SQL, where this table is one of the two.
pub async fn links(transaction: &Transaction<'_>, name: &TableName) -> Queried<Vec<(String, String)>> {
    let rows = transaction.query_typed(LINKS, &[&parts(name)[..], &[(&qualified(name), Type::TEXT)]].concat()).await?;
    rows.iter().map(|row| Ok((qualified(&table_name(row, 0)?), row.try_get(2)?))).collect()
}

/// A claimed table that a partition belongs to, and the partition's own parent, ready for SQL.
pub async fn above(transaction: &Transaction<'_>, partition: u32) -> Queried<Option<(String, String)>> {
    let rows = transaction.query_typed(ABOVE, &[(&partition, Type::OID)]).await?;
    rows.first().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).transpose()
}

fn parts(name: &TableName) -> [Parameter<'_>; 2] {
    [(&name.schema, Type::TEXT), (&name.table, Type::TEXT)]
}

fn names<'a>(owner: &'a Owner, source: &'a TableName, name: &'a TableName) -> Vec<Parameter<'a>> {
    [parts(name), [(&owner.installation, Type::TEXT), (&owner.subscription, Type::TEXT)], parts(source)].concat()
}

fn table_name(row: &Row, index: usize) -> Queried<TableName> {
    Ok(TableName { schema: row.try_get(index)?, table: row.try_get(index + 1)? })
}

/// In ASCII, since the target's encoding may lack a character of a label or an expression that it never has to store.
fn json(shape: &Shape) -> String {
    let mut ascii = String::new();
    for unit in serde_json::to_string(shape).unwrap_or_default().encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => ascii.push(byte.into()),
            None => ascii += &format!("\\u{unit:04x}"),
        }
    }
    ascii
}

/// A shape that somebody has spoilt is as none: the table is loaded, and used as it is.
fn shape(row: &Row, index: usize) -> Queried<Option<Shape>> {
    Ok(serde_json::from_str(row.try_get(index)?).ok())
}
