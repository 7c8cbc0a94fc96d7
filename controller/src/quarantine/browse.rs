//! Reading the quarantine for the API.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use rusqlite::{Connection, Params};
use spillway_proto::pattern::as_oracle_reads;
use spillway_proto::row::{Cell, Row};
use spillway_proto::v1::{
    Column, EntryGroup, Fault, Field, GetQuarantineEntryResponse, QuarantineEntry, TableName, TableSchema,
};
use spillway_proto::value::write_text;

use super::{Found, History, connect, key_of, table_key, table_name};

const PAGE_ENTRIES: usize = 1000;
const WORK_ENTRIES: usize = 250;
const PAGE_BYTES: usize = 1 << 20;

/// A table with no key has no `key`; its whole row stands for one. SQLite knows a length without reading the value.
const SUMMARY: &str = "id, table_name, version, state, fault, history, coalesce(key, payload),
    CASE WHEN NOT raw AND length(payload) <= 65536 THEN payload END";

const OPEN: &str = "entries INDEXED BY by_state WHERE state = 'open'";
const MATCHES: &str = "(?1 IS NULL OR table_name = ?1) AND (?2 = '' OR column_name COLLATE NOCASE IN (?2, ?6))
    AND (?3 = '[]' OR reason IN (SELECT value FROM json_each(?3)))
    AND (?4 = '[]' OR id IN (SELECT value FROM json_each(?4)))";

/// What is empty matches any entry.
#[derive(Debug, Default)]
pub struct Filter {
    pub table: Option<TableName>,
    pub column: String,
    pub reasons: Vec<&'static str>,
    pub ids: Vec<i64>,
}

impl Filter {
    /// The parameters of [`MATCHES`], with `after` as the fifth.
    fn and(&self, after: i64) -> impl Params {
        let (reasons, ids) = (format!("{:?}", self.reasons), format!("{:?}", self.ids));
        // SQLite knows the capitals of ASCII alone.
        (self.table.as_ref().map(table_key), &self.column, reasons, ids, after, as_oracle_reads(&self.column))
    }
}

pub struct Browser {
    connection: Connection,
}

type Schemas = HashMap<(Vec<u8>, i64), TableSchema>;

impl Browser {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { connection: connect(folder)? })
    }

    pub fn open_entries(&self) -> Result<HashMap<TableName, u64>> {
        let mut statement = self.connection.prepare_cached("SELECT name, open FROM tables WHERE open > 0")?;
        let count = |row: &rusqlite::Row| Ok((table_name(row.get_ref(0)?.as_blob()?), row.get::<_, i64>(1)? as u64));
        statement.query_and_then([], count)?.collect()
    }

    /// A page of the entries after the id `after`, and the id that the next page comes after.
    pub fn list(
        &self,
        filter: &Filter,
        closed: bool,
        after: i64,
        size: usize,
    ) -> Result<(Vec<QuarantineEntry>, Option<i64>)> {
        let entries = if closed { "entries WHERE state <> 'staged'" } else { OPEN };
        let sql = format!("SELECT {SUMMARY} FROM {entries} AND {MATCHES} AND id > ?5 ORDER BY id");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query(filter.and(after))?;
        let (mut page, mut bytes, mut schemas, mut last) = (Vec::new(), 0, Schemas::new(), None);
        while let Some(row) = rows.next()? {
            if page.len() == size.clamp(1, PAGE_ENTRIES) || bytes >= PAGE_BYTES {
                return Ok((page, last));
            }
            let (entry, ..) = self.summary(row, &mut schemas)?;
            (bytes, last) = (bytes + entry.encoded_len(), row.get(0)?);
            page.push(entry);
        }
        Ok((page, None))
    }

    /// The ids of the next open entries, as many as can be worked on between two batches.
    pub fn open_ids(&self, filter: &Filter, after: i64) -> Result<Vec<i64>> {
        let sql = format!("SELECT id, length(payload) FROM {OPEN} AND {MATCHES} AND id > ?5 ORDER BY id");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query(filter.and(after))?;
        let (mut ids, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()?.filter(|_| ids.len() < WORK_ENTRIES && bytes < PAGE_BYTES) {
            ids.push(row.get(0)?);
            bytes += row.get::<_, Option<i64>>(1)?.unwrap_or(0) as usize;
        }
        Ok(ids)
    }

    /// The same entries, with their rows.
    pub fn open_rows(&self, filter: &Filter, after: i64) -> Result<Vec<Found>> {
        let _one_moment = self.connection.unchecked_transaction()?;
        self.open_ids(filter, after)?
            .into_iter()
            .filter_map(|id| Found::read(&self.connection, id).transpose())
            .collect()
    }

    /// The next entries in the order in which they opened, up to a batch: each as its batch and its id.
    pub fn opened(&self, (batch, id): (i64, i64), through: i64) -> Result<Vec<(i64, i64)>> {
        let sql = "SELECT opened_batch, id FROM entries
                   WHERE (opened_batch, id) > (?, ?) AND opened_batch <= ? AND state <> 'staged' ORDER BY 1, 2 LIMIT ?";
        let mut statement = self.connection.prepare_cached(sql)?;
        let opened = statement.query_map((batch, id, through, WORK_ENTRIES as i64), |row| row.try_into())?;
        Ok(opened.collect::<Result<_, _>>()?)
    }

    pub fn last_id(&self) -> Result<i64> {
        Ok(self.connection.query_row("SELECT coalesce(max(id), 0) FROM entries", [], |row| row.get(0))?)
    }

    /// The open entries by table, column and reason.
    pub fn groups(&self, filter: &Filter) -> Result<Vec<EntryGroup>> {
        let sql = format!(
            "SELECT min(id), max(id), count(*) FROM {OPEN} AND {MATCHES} AND id > ?5
             GROUP BY table_name, column_name, reason ORDER BY 3 DESC, 1"
        );
        let group = |row: &rusqlite::Row| {
            let entry = |column| anyhow::Ok(self.entry(row.get(column)?)?.unwrap_or_default());
            let (QuarantineEntry { id, fault, opened_at, .. }, entries) = (entry(0)?, row.get::<_, i64>(2)? as u64);
            Ok(EntryGroup {
                fault,
                oldest_id: id,
                entries,
                first_opened_at: opened_at,
                last_opened_at: entry(1)?.opened_at,
            })
        };
        self.connection.prepare_cached(&sql)?.query_and_then(filter.and(0), group)?.collect()
    }

    pub fn entry(&self, id: i64) -> Result<Option<QuarantineEntry>> {
        let sql = format!("SELECT {SUMMARY} FROM entries WHERE id = ? AND state <> 'staged'");
        let entry = |row: &rusqlite::Row| Ok(self.summary(row, &mut Schemas::new())?.0);
        self.connection.prepare_cached(&sql)?.query_and_then([id], entry)?.next().transpose()
    }

    pub fn get(&self, id: i64) -> Result<Option<GetQuarantineEntryResponse>> {
        let sql =
            format!("SELECT {SUMMARY}, payload, held, raw, salvaged FROM entries WHERE id = ? AND state <> 'staged'");
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query([id])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let mut schemas = Schemas::new();
        let (entry, history, schema) = self.summary(row, &mut schemas)?;
        let payload = row.get_ref(8)?.as_blob_or_null()?;
        let (raw, payload) = if row.get(10)? { (payload, None) } else { (None, payload) };
        let held = row.get_ref(9)?.as_blob_or_null()?.unwrap_or_default();
        let mut shown = fields(schema.columns.iter(), payload.unwrap_or_default())?;
        for (field, cell) in shown.iter_mut().zip(Row(row.get_ref(11)?.as_blob_or_null()?.unwrap_or_default()).cells())
        {
            if let (true, Cell::Value(text)) = (field.omitted, cell) {
                (field.text, field.omitted) = (Some(String::from_utf8_lossy(text).into_owned()), false);
            }
        }
        Ok(Some(GetQuarantineEntryResponse {
            entry: Some(entry),
            row: shown,
            held_key: key_fields(schema, &key_of(schema, Row(held)))?,
            history: history.steps,
            raw: raw.map(Bytes::copy_from_slice),
        }))
    }

    fn summary<'s>(
        &self,
        row: &rusqlite::Row,
        schemas: &'s mut Schemas,
    ) -> Result<(QuarantineEntry, History, &'s TableSchema)> {
        let schema = match schemas.entry((row.get(1)?, row.get(2)?)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let sql = "SELECT schema FROM schemas WHERE (table_name, version) = (?, ?)";
                let bytes: Vec<u8> = self.connection.query_row(sql, unknown.key().clone(), |row| row.get(0))?;
                unknown.insert(TableSchema::decode(&bytes[..])?)
            }
        };
        let history = History::decode(row.get_ref(5)?.as_blob()?)?;
        let fault = Fault::decode(row.get_ref(4)?.as_blob()?)?.in_table(&table_name(row.get_ref(1)?.as_blob()?));
        let mut cells = schema.columns.iter().zip(Row(row.get_ref(7)?.as_blob_or_null()?.unwrap_or_default()).cells());
        let entry = QuarantineEntry {
            at_fault: cells.find(|(column, _)| column.name == fault.column).map(field).transpose()?,
            id: row.get::<_, i64>(0)?.to_string(),
            state: row.get(3)?,
            fault: Some(fault),
            key: key_fields(schema, row.get_ref(6)?.as_blob_or_null()?.unwrap_or_default())?,
            opened_at: history.steps.first().map_or(0, |step| step.time),
            trace_id: history.trace_id.clone(),
        };
        Ok((entry, history, schema))
    }
}

fn key_fields(schema: &TableSchema, key: &[u8]) -> Result<Vec<Field>> {
    match schema.key.is_empty() {
        true => fields(schema.columns.iter(), key),
        false => fields(schema.key.iter().filter_map(|&column| schema.columns.get(column as usize)), key),
    }
}

/// A row's cells as text.
pub fn fields<'a>(columns: impl Iterator<Item = &'a Column>, row: &[u8]) -> Result<Vec<Field>> {
    columns.zip(Row(row).cells()).map(field).collect()
}

fn field((column, cell): (&Column, Cell)) -> Result<Field> {
    let text = match cell {
        Cell::Null | Cell::Unchanged => None,
        Cell::Unreadable(bytes) => Some(bytes.escape_ascii().to_string()),
        Cell::Value(value) => {
            let mut text = Vec::new();
            write_text(column.data_type().logical(), value, &mut text)?;
            Some(String::from_utf8_lossy(&text).into_owned())
        }
    };
    Ok(Field { column: column.name.clone(), text, omitted: cell == Cell::Unchanged })
}
