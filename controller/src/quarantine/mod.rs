//! One subscription's quarantine: a SQLite file beside the change log.
//!
//! Every change to an entry carries the number of the target batch that it belongs to, and is made durable before
//! that batch commits. [`Quarantine::recover`] undoes what lies above the target's checkpoint, so a crash between
//! the two commits neither loses an entry nor doubles it.

mod browse;
mod entry;
mod mirror;
mod recover;
mod staging;

use std::path::Path;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use prost::Message;
use rusqlite::{Connection, Params, params};
use spillway_proto::row::Row;
use spillway_proto::token::Token;
use spillway_proto::v1::{Fault, TableName, TableSchema};

pub use browse::{Browser, Filter, fields};
pub use entry::{Closure, Entry, Found, key_of};
pub use mirror::{Mirror, fetch, retain_mirrors, upload};

use self::entry::History;

pub const FILE: &str = "entries.db";
const FORMAT: u32 = 1;
const SCHEMA: &str = include_str!("schema.sql");

/// The writing end.
pub struct Quarantine {
    connection: Connection,
    batch: u64,
    /// For each table, the hashes of at least every key that an open entry has or holds. Rows that no entry is
    /// about, which is nearly all, cost one look here and none in the file.
    marks: HashMap<TableName, HashSet<i64>>,
    /// Whether the next write must first set a savepoint, and whether one is set.
    trial: (bool, bool),
    /// That of the faults that are being saved. Empty unless traces are exported.
    pub trace_id: String,
}

fn hash(key: &[u8]) -> i64 {
    xxhash_rust::xxh3::xxh3_64(key) as i64
}

/// Names with dots in them cannot be told apart when joined by one. No name holds a NUL.
fn table_key(name: &TableName) -> Vec<u8> {
    format!("{}\0{}", name.schema, name.table).into_bytes()
}

fn table_name(key: &[u8]) -> TableName {
    let key = String::from_utf8_lossy(key);
    let (schema, table) = key.split_once('\0').unwrap_or_default();
    TableName::new(schema, table)
}

fn connect(folder: &Path) -> Result<Connection> {
    std::fs::create_dir_all(folder)?;
    crate::sqlite::open(&folder.join(FILE), FORMAT, SCHEMA)
}

/// Has a table's entries go by its new name. Doing it again changes nothing. Call it between batches.
pub fn rename(folder: &Path, from: &TableName, to: &TableName) -> Result<()> {
    let mut connection = connect(folder)?;
    let transaction = connection.transaction()?;
    for (table, column) in
        [("tables", "name"), ("schemas", "table_name"), ("entries", "table_name"), ("undo", "table_name")]
    {
        let sql = format!("UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ?");
        transaction.execute(&sql, [table_key(to), table_key(from)])?;
    }
    Ok(transaction.commit()?)
}

impl Quarantine {
    /// To be called after [`rename`].
    pub fn renamed(&mut self, from: &TableName, to: &TableName) {
        let marks = self.marks.remove(from);
        self.marks.extend(marks.map(|marks| (to.clone(), marks)));
    }

    /// Whether any of the table's rows may have an entry.
    pub fn has_entries(&self, table: &TableName) -> bool {
        self.marks.contains_key(table)
    }

    /// False if no entry has or holds the key of the row. `scratch` spares it an allocation.
    pub fn may_concern(&self, schema: &TableSchema, row: Row<'_>, scratch: &mut Vec<u8>) -> bool {
        scratch.clear();
        entry::write_key(schema, row, scratch);
        self.is_marked(schema, hash(scratch))
    }

    fn is_marked(&self, schema: &TableSchema, hash: i64) -> bool {
        self.marks.get(schema.name()).is_some_and(|marks| marks.contains(&hash))
    }

    pub fn open_entries(&self, table: &TableName) -> Result<u64> {
        let mut statement = self.connection.prepare_cached("SELECT total(open) FROM tables WHERE name = ?")?;
        Ok(statement.query_row([table_key(table)], |row| row.get::<_, f64>(0))? as u64)
    }

    /// The newest open entry for a key.
    pub fn find(&self, schema: &TableSchema, key: &[u8]) -> Result<Option<Entry>> {
        let sql = "SELECT id, payload, held, deleted, history, salvaged FROM entries
                   WHERE state = 'open' AND table_name = ? AND key_hash = ? AND NOT raw ORDER BY id DESC";
        // Equal rows are different rows in a table with no key, so nothing follows one that is deleted.
        self.search(sql, schema, key, |entry| (!(entry.deleted && schema.key.is_empty())).then_some(&entry.row))
    }

    /// The open entry whose older row the target holds under a key.
    pub fn find_holder(&self, schema: &TableSchema, key: &[u8]) -> Result<Option<Entry>> {
        let sql = "SELECT id, payload, held, deleted, history, salvaged FROM entries
                   WHERE state = 'open' AND table_name = ? AND held_hash = ?";
        self.search(sql, schema, key, |entry| entry.held.as_ref())
    }

    /// The entry with this id, if it is open.
    pub fn get(&self, id: i64) -> Result<Option<Found>> {
        Found::read(&self.connection, id)
    }

    fn search(
        &self,
        sql: &str,
        schema: &TableSchema,
        key: &[u8],
        keyed_by: impl Fn(&Entry) -> Option<&Vec<u8>>,
    ) -> Result<Option<Entry>> {
        let hash = hash(key);
        if !self.is_marked(schema, hash) {
            return Ok(None);
        }
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params![table_key(schema.name()), hash])?;
        while let Some(row) = rows.next()? {
            let entry = Entry::read(row)?;
            if keyed_by(&entry).is_some_and(|row| key_of(schema, Row(row)) == key) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Opens the entry, or records its newest row and fault.
    pub fn save(&mut self, schema: &TableSchema, entry: Entry, fault: &Fault) -> Result<()> {
        let (key, key_hash, held_hash) = self.mark(schema, &entry);
        let what = if entry.id.is_some() { "changed" } else { "opened" };
        let history = entry.history.with_fault(what, fault, &self.trace_id);
        self.remember(schema)?;
        self.write(
            "INSERT INTO entries (id, table_name, version, state, opened_batch, batch, key, key_hash, payload, held,
                                  held_hash, deleted, fault, history, column_name, reason)
             VALUES (?1, ?2, ?3, 'open', ?4, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
             ON CONFLICT (id) DO UPDATE
             SET (batch, key, key_hash, payload, held, held_hash, deleted, fault, history, column_name, reason)
               = (?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
            params![
                entry.id,
                table_key(schema.name()),
                schema.version as i64,
                self.batch as i64,
                key,
                key_hash,
                entry.row,
                entry.held,
                held_hash,
                entry.deleted,
                fault.encode_to_vec(),
                history,
                fault.column,
                fault.reason
            ],
        )
    }

    /// Opens an entry for a record that could not be decoded. It has no key, so nothing follows it.
    pub fn save_raw(&mut self, schema: &TableSchema, raw: Option<&[u8]>, fault: &Fault) -> Result<()> {
        self.marks.entry(schema.name().clone()).or_default().insert(0);
        self.remember(schema)?;
        let (table, history) =
            (table_key(schema.name()), History::default().with_fault("opened", fault, &self.trace_id));
        self.write(
            "INSERT INTO entries (table_name, version, state, opened_batch, batch, key, key_hash, payload, deleted, raw,
                                  fault, history, column_name, reason)
             VALUES (?1, ?2, 'open', ?3, ?3, x'', 0, ?4, false, true, ?5, ?6, '', ?7)",
            params![table, schema.version as i64, self.batch as i64, raw, fault.encode_to_vec(), history, fault.reason],
        )
    }

    /// Records why a retry of the entry failed.
    pub fn tried(&mut self, entry: Entry, fault: &Fault) -> Result<()> {
        let history = entry.history.with_fault("tried", fault, &self.trace_id);
        self.write(
            "UPDATE entries SET (batch, fault, history, column_name, reason) = (?, ?, ?, ?, ?) WHERE id = ?",
            params![self.batch as i64, fault.encode_to_vec(), history, fault.column, fault.reason, entry.id],
        )
    }

    /// Records that the target no longer holds an older version of the entry's row, and what was salvaged of it.
    pub fn unhold(&mut self, entry: &Entry) -> Result<()> {
        self.write(
            "UPDATE entries SET (batch, salvaged, held, held_hash) = (?, ?, NULL, NULL) WHERE id = ?",
            params![self.batch as i64, entry.salvaged, entry.id],
        )
    }

    pub fn close(&mut self, entry: Entry, closure: Closure, token: Token) -> Result<()> {
        self.close_id(entry.id, entry.history, closure, token)
    }

    fn close_id(&mut self, id: Option<i64>, history: History, closure: Closure, token: Token) -> Result<()> {
        self.write(
            "UPDATE entries SET (state, batch, history, payload, held, salvaged, key_hash, held_hash)
               = (?, ?, ?, NULL, NULL, NULL, NULL, NULL) WHERE id = ?",
            params![closure.name(), self.batch as i64, history.with(closure.name(), token.to_string(), ""), id],
        )
    }

    pub fn close_all(&mut self, table: &TableName, closure: Closure, token: Token) -> Result<()> {
        if !self.has_entries(table) {
            return Ok(());
        }
        let sql = "SELECT id FROM entries WHERE state = 'open' AND table_name = ?";
        let ids: Vec<i64> = self
            .connection
            .prepare_cached(sql)?
            .query_map([table_key(table)], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for id in ids {
            let history: Vec<u8> = self
                .connection
                .prepare_cached("SELECT history FROM entries WHERE id = ?")?
                .query_row([id], |row| row.get(0))?;
            self.close_id(Some(id), History::decode(&history[..])?, closure, token)?;
        }
        Ok(())
    }

    /// Begins changes that [`Quarantine::end_trial`] may take back.
    pub fn begin_trial(&mut self) {
        self.trial = (true, false);
    }

    pub fn end_trial(&mut self, keep: bool) -> Result<()> {
        if std::mem::take(&mut self.trial).1 {
            self.connection.execute_batch(if keep { "RELEASE trial" } else { "ROLLBACK TO trial; RELEASE trial" })?;
        }
        Ok(())
    }

    /// Makes the batch's changes durable, ahead of the target's commit. Returns whether there were any.
    pub fn prepare(&mut self) -> Result<bool> {
        let changed = !self.connection.is_autocommit();
        if changed {
            self.write("UPDATE progress SET batch = ?", [self.batch as i64])?;
            self.connection.execute_batch("COMMIT")?;
        }
        Ok(changed)
    }

    /// The target has committed the batch, so it will never be undone.
    pub fn settle(&mut self, changed: bool) -> Result<()> {
        self.batch += 1;
        if changed {
            // A row that an entry no longer holds must not stay behind in the journal.
            if self.connection.execute("DELETE FROM undo WHERE true", [])? > 0 {
                crate::sqlite::empty_journal(&self.connection)?;
            }
            for (table, marks) in
                self.marks.iter().map(|(table, marks)| (table.clone(), marks.len())).collect::<Vec<_>>()
            {
                // An open entry has at most two marks; the rest are left by closed ones.
                if marks as u64 > 8 * self.open_entries(&table)? {
                    self.remark(&table)?;
                }
            }
        }
        Ok(())
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.trial = (false, false);
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        Ok(())
    }

    fn write(&mut self, sql: &str, parameters: impl Params) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
        }
        if self.trial == (true, false) {
            self.connection.execute_batch("SAVEPOINT trial")?;
            self.trial.1 = true;
        }
        self.connection.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }

    /// Keeps the schema by which the table's payloads are read.
    fn remember(&mut self, schema: &TableSchema) -> Result<()> {
        let (table, version) = (table_key(schema.name()), schema.version as i64);
        let sql = "SELECT 1 FROM schemas WHERE (table_name, version) = (?, ?)";
        if !self.connection.prepare_cached(sql)?.exists(params![table, version])? {
            self.write("INSERT OR IGNORE INTO tables (name) VALUES (?)", [&table])?;
            self.write("INSERT INTO schemas VALUES (?, ?, ?)", params![table, version, schema.encode_to_vec()])?;
        }
        Ok(())
    }

    /// Returns the key as it is kept once the entry closes, its hash, and the held key's hash.
    fn mark(&mut self, schema: &TableSchema, entry: &Entry) -> (Option<Vec<u8>>, i64, Option<i64>) {
        let key = key_of(schema, Row(&entry.row));
        let hashes = (hash(&key), entry.held.as_ref().map(|held| hash(&key_of(schema, Row(held)))));
        self.marks.entry(schema.name().clone()).or_default().extend([hashes.0].into_iter().chain(hashes.1));
        ((!schema.key.is_empty()).then_some(key), hashes.0, hashes.1)
    }

    fn remark(&mut self, table: &TableName) -> Result<()> {
        let sql = "SELECT key_hash FROM entries WHERE state = 'open' AND table_name = ?1 UNION ALL
                   SELECT held_hash FROM entries WHERE state = 'open' AND table_name = ?1 AND held_hash IS NOT NULL";
        let mut statement = self.connection.prepare_cached(sql)?;
        let marks: HashSet<i64> =
            statement.query_map([table_key(table)], |row| row.get(0))?.collect::<Result<_, _>>()?;
        match marks.is_empty() {
            true => self.marks.remove(table),
            false => self.marks.insert(table.clone(), marks),
        };
        Ok(())
    }
}
