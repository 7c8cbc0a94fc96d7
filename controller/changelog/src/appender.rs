//! Writing to the active segment.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use prost::Message;
use spillway_proto::crash::Point;
use spillway_proto::token::{Ordinal, Position};
use spillway_proto::v1::{Block, CommitTimes, TableSchema};

use crate::error::{Error, failed_to};
use crate::folder::Folder;
use crate::format::{Description, Frame, Kind, Table, Times};
use crate::index::Run;
use crate::segment;
use crate::totals::{Count, Totals};

/// Smaller pieces are gathered into one write; larger records are written from where they lie.
const GATHER_BYTES: usize = 64 << 10;

/// A table's id and its schema's version.
pub type SchemaKey = (u64, u64);

/// Blocks that passed [`check`].
pub struct Checked<'a> {
    pub block: &'a Block,
    kind: Kind,
}

/// Checks blocks against the protocol before any of them is written.
pub fn check<'a>(
    blocks: &'a [Block],
    mut last: Ordinal,
    known: &HashMap<SchemaKey, TableSchema>,
) -> Result<Vec<Checked<'a>>, Error> {
    let mut sent = std::collections::HashSet::new();
    let check_block = |block: &'a Block| {
        sent.extend(block.schemas.iter().map(|schema| (schema.table_id, schema.version)));
        let mut named = block.tables.iter().map(|table| (table.table_id, table.version));
        if let Some(key) = named.find(|key| !known.contains_key(key) && !sent.contains(key)) {
            return Err(unknown_schema(key));
        }
        let Some(end) = &block.end else { return Ok(Checked { block, kind: Kind::Open }) };
        let through = Ordinal::new(&end.through).map_err(|error| Error::Protocol(format!("a {error}")))?;
        if through <= last {
            return Err(Error::Protocol(format!("a block that ends at `{through:?}`, which is not after `{last:?}`")));
        }
        last = through;
        Ok(Checked { block, kind: Kind::Closed { through } })
    };
    blocks.iter().map(check_block).collect()
}

fn unknown_schema((table, version): SchemaKey) -> Error {
    Error::Protocol(format!("changes of table {table} without version {version:x} of its schema"))
}

pub struct Appender {
    pub start: Position,
    path: PathBuf,
    file: File,
    /// The offset of the head.
    durable: u64,
    /// The end of what has been handed to the file, which `gathered` continues.
    written: u64,
    gathered: Vec<u8>,
    /// Whether the file may hold bytes past `written` that have yet to be cut off.
    untidy: bool,
    /// Where this segment has each schema.
    schemas: HashMap<SchemaKey, u64>,
    /// The generation's totals at the head, and those that have changed since.
    totals: Totals,
    changed: Totals,
    /// Those that are written and not yet durable.
    runs: Vec<Run>,
    /// Of the blocks since the last run.
    commits: Option<CommitTimes>,
}

impl Appender {
    pub fn new(folder: &Folder, start: Position, file: File, length: u64, totals: Totals) -> Self {
        Self {
            start,
            path: segment::path(folder, start),
            file,
            durable: length,
            written: length,
            gathered: Vec::new(),
            untidy: false,
            schemas: HashMap::new(),
            totals,
            changed: HashMap::new(),
            runs: Vec::new(),
            commits: None,
        }
    }

    pub fn length(&self) -> u64 {
        self.durable
    }

    pub fn open_bytes(&self) -> u64 {
        self.written - self.durable
    }

    pub fn in_run(&self) -> bool {
        self.open_bytes() > 0
    }

    pub fn write(
        &mut self,
        blocks: &[Checked],
        known: &mut HashMap<SchemaKey, TableSchema>,
        now: i64,
    ) -> Result<(), Error> {
        self.tidy()?;
        for &Checked { block, kind } in blocks {
            for schema in &block.schemas {
                // A version says nothing of the table's name, so a schema that is sent again may differ.
                let key = (schema.table_id, schema.version);
                if known.insert(key, schema.clone()).as_ref() != Some(schema) {
                    self.schemas.remove(&key);
                }
            }
            let mut description = Description { written: now, ..Description::default() };
            for table in &block.tables {
                let (id, schema_offset) = (table.table_id, self.schema_offset((table.table_id, table.version), known)?);
                let total = self.changed.entry(id).or_insert_with(|| self.totals.get(&id).copied().unwrap_or_default());
                let before = *total;
                total.add(Count { changes: table.changes, deletes: table.deletes });
                description.tables.push(Table { id, schema_offset, before, total: *total });
            }
            let mut times = Times { commits: block.commits, end: 0 };
            if let Some(end) = &block.end {
                (description.resume, times.end) = (end.resume.clone(), end.time);
            }
            self.frame(kind, times, &description, &block.records)?;
            self.commits = CommitTimes::join(self.commits, block.commits);
            if let Kind::Closed { through } = kind {
                let (end, offset) = (Position { commit: through, ..self.start }, self.offset());
                self.runs.push(Run { end, offset, times: Times { commits: self.commits.take(), ..times } });
            }
        }
        self.flush()
    }

    /// Makes what is written durable, here and through `copy`; it must end a run. Returns the runs and the totals
    /// they changed.
    pub fn sync(&mut self, copy: impl FnOnce(Range<u64>) -> Result<(), Error>) -> Result<(Vec<Run>, Totals), Error> {
        Point::LogWritten.pass();
        self.file.sync_data().map_err(failed_to("sync", &self.path))?;
        Point::LogSynced.pass();
        copy(self.durable..self.written)?;
        Point::LogCopied.pass();
        self.durable = self.written;
        self.totals.extend(&self.changed);
        Ok((std::mem::take(&mut self.runs), std::mem::take(&mut self.changed)))
    }

    /// Goes back to the head. If the file cannot be cut now, it is before the next write.
    pub fn discard(&mut self) -> Result<(), Error> {
        self.untidy |= self.in_run();
        self.written = self.durable;
        self.schemas.retain(|_, offset| *offset < self.durable);
        self.gathered.clear();
        self.changed.clear();
        self.runs.clear();
        self.commits = None;
        self.tidy()
    }

    /// The cut is synced, so that discarded frames cannot come back among new ones after a power cut.
    fn tidy(&mut self) -> Result<(), Error> {
        if self.untidy {
            self.file
                .set_len(self.written)
                .and_then(|()| self.file.sync_data())
                .map_err(failed_to("truncate", &self.path))?;
            self.untidy = false;
        }
        Ok(())
    }

    fn offset(&self) -> u64 {
        self.written + self.gathered.len() as u64
    }

    fn schema_offset(&mut self, key: SchemaKey, known: &HashMap<SchemaKey, TableSchema>) -> Result<u64, Error> {
        if let Some(offset) = self.schemas.get(&key) {
            return Ok(*offset);
        }
        let offset = self.offset();
        self.frame(Kind::Schema, Times::default(), known.get(&key).ok_or_else(|| unknown_schema(key))?, &[])?;
        self.schemas.insert(key, offset);
        Ok(offset)
    }

    fn frame(&mut self, kind: Kind, times: Times, description: &impl Message, records: &[u8]) -> Result<(), Error> {
        let offset = self.offset();
        Frame::encode(&mut self.gathered, self.start, offset, kind, times, [&description.encode_to_vec(), records]);
        if self.gathered.len() + records.len() < GATHER_BYTES {
            self.gathered.extend_from_slice(records);
            return Ok(());
        }
        self.flush()?;
        // Counted first, so that `discard` also cuts off a write that fails halfway.
        let offset = self.written;
        self.written += records.len() as u64;
        self.file.write_all_at(records, offset).map_err(failed_to("write", &self.path))
    }

    fn flush(&mut self) -> Result<(), Error> {
        let offset = self.written;
        self.written = self.offset();
        let result = self.file.write_all_at(&self.gathered, offset);
        self.gathered.clear();
        result.map_err(failed_to("write", &self.path))
    }
}
