//! One entry: its row, its history, and the ways in which it closes.

use anyhow::Result;
use prost::Message;
use rusqlite::Connection;
use spillway_proto::row::{Cell, Row, encode};
use spillway_proto::v1::{Fault, QuarantineStep, TableName, TableSchema};

use super::table_name;

/// An entry keeps its first step and its latest ones.
const HISTORY_STEPS: usize = 20;

/// An open entry.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Absent until it is saved.
    pub id: Option<i64>,
    /// The source's newest row.
    pub row: Vec<u8>,
    /// A row with the key under which the target holds an older version, if it holds one.
    pub held: Option<Vec<u8>>,
    /// The values that `row` omits, as text, from an older version that had to leave the target. They have been
    /// through the transform, so they are kept apart from the source's.
    pub salvaged: Option<Vec<u8>>,
    /// The source has deleted the row, and the target refused that.
    pub deleted: bool,
    pub(super) history: History,
}

pub struct Found {
    pub entry: Entry,
    pub table: TableName,
    /// That of the schema that its row has. A record that could not be decoded has none.
    pub version: Option<u64>,
    pub fault: Fault,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct History {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<QuarantineStep>,
    /// That of its latest fault.
    #[prost(string, tag = "2")]
    pub trace_id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closure {
    Superseded,
    Deleted,
    Truncated,
    Refreshed,
    Retried,
    Edited,
    Filtered,
    Discarded,
    Removed,
}

impl Entry {
    pub fn new(row: Vec<u8>, held: Option<Vec<u8>>) -> Self {
        Self { id: None, row, held, salvaged: None, deleted: false, history: History::default() }
    }

    /// From a row that begins with `id, payload, held, deleted, history, salvaged`.
    pub(super) fn read(row: &rusqlite::Row) -> Result<Self> {
        let history = History::decode(row.get_ref(4)?.as_blob()?)?;
        let (held, salvaged) = (row.get(2)?, row.get(5)?);
        Ok(Self { id: row.get(0)?, row: row.get(1)?, held, salvaged, deleted: row.get(3)?, history })
    }

    /// Keeps what its row omits of `older`, the target's row in text form.
    pub fn salvage(&mut self, older: Row<'_>) {
        let omitted = |(cell, older)| if cell == Cell::Unchanged { older } else { Cell::Unchanged };
        self.salvaged = Some(encode(Row(&self.row).cells().zip(older.cells()).map(omitted)));
    }

    /// Where in the source its row is from.
    pub fn token(&self) -> &str {
        self.history.steps.last().map_or("", |step| &step.token)
    }
}

impl Found {
    /// The entry with this id, if it is open.
    pub(super) fn read(connection: &Connection, id: i64) -> Result<Option<Self>> {
        let sql = "SELECT id, coalesce(payload, x''), held, deleted, history, salvaged, table_name, version, raw, fault
                   FROM entries WHERE id = ? AND state = 'open'";
        let found = |row: &rusqlite::Row| {
            Ok(Self {
                entry: Entry::read(row)?,
                table: table_name(row.get_ref(6)?.as_blob()?),
                version: (!row.get::<_, bool>(8)?).then_some(row.get::<_, i64>(7)? as u64),
                fault: Fault::decode(row.get_ref(9)?.as_blob()?)?,
            })
        };
        connection.prepare_cached(sql)?.query_and_then([id], found)?.next().transpose()
    }
}

impl History {
    pub fn with_fault(self, what: &str, fault: &Fault, trace_id: &str) -> Vec<u8> {
        Self { trace_id: trace_id.into(), ..self }.with(what, fault.token.clone(), &fault.reason)
    }

    pub fn with(mut self, what: &str, token: String, reason: &str) -> Vec<u8> {
        if self.steps.len() >= HISTORY_STEPS {
            self.steps.remove(1);
        }
        self.steps.push(QuarantineStep {
            time: spillway_proto::now(),
            token,
            what: what.into(),
            reason: reason.into(),
        });
        self.encode_to_vec()
    }
}

impl Closure {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Superseded => "superseded",
            Self::Deleted => "deleted",
            Self::Truncated => "truncated",
            Self::Refreshed => "refreshed",
            Self::Retried => "retried",
            Self::Edited => "edited",
            Self::Filtered => "filtered",
            Self::Discarded => "discarded",
            Self::Removed => "removed",
        }
    }
}

/// The bytes that identify a row: its key's cells, or all of it where there is no key.
pub fn key_of(schema: &TableSchema, row: Row<'_>) -> Vec<u8> {
    let mut key = Vec::new();
    write_key(schema, row, &mut key);
    key
}

#[inline]
pub fn write_key(schema: &TableSchema, row: Row<'_>, out: &mut Vec<u8>) {
    if schema.key.is_empty() { out.extend_from_slice(row.0) } else { row.write_columns(&schema.key, out) }
}
