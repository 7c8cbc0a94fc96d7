//! Reading a lane's next changes from the change log, a bounded piece at a time, and sorting them by table.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bumpalo::Bump;
use prost::Message;
use spillway_changelog::{ChangeLog, Entry, Error, LogBlock, Reader};
use spillway_proto::Malformed;
use spillway_proto::block::{Change, Record, Records};
use spillway_proto::fault::{Class, Reason};
use spillway_proto::token::{Ordinal, Position, Token};
use spillway_proto::v1::{Fault, TableName, Undecoded};

use super::cursors::{Cursors, Lane};

/// A batch ends with the first block past this many bytes of records that ends a transaction. One that goes
/// on is written piece by piece, until the first such block.
const PIECE_BYTES: usize = 4 << 20;

/// One change to be applied.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    pub position: &'a Position,
    /// Of its commit.
    pub time: i64,
    pub ordinal: &'a [u8],
    pub change: Change<'a>,
    /// Present if it is an entry's row that is tried again, and no change from the log.
    pub retry: Option<&'a Retry>,
}

#[derive(Debug)]
pub struct Retry {
    pub id: i64,
    pub edited: bool,
}

pub struct Piece {
    blocks: Vec<LogBlock>,
    /// What keeps the log from being read further.
    fault: Option<Fault>,
}

pub struct Sorted<'a> {
    pub tables: Vec<(TableName, Vec<Item<'a>>)>,
    pub end: End,
}

pub enum End {
    /// In the middle of a transaction.
    Open,
    /// Between transactions: the batch can be committed.
    Closed,
    Halted(Halt),
}

/// Why a lane cannot be applied further as things stand.
pub enum Halt {
    /// The log cannot be read past [`Feed::boundary`].
    Lost(Box<Fault>),
    /// A table cannot take the transaction at this position.
    At(Position, TableName, Obstacle),
}

pub enum Obstacle {
    Fault(Box<Fault>),
    /// It could not be captured then.
    Unfit(Box<Fault>),
    /// Its rows have this layout, and the target another.
    Version(u64),
    /// Rows changed in a way that the log does not spell out.
    Rewritten,
}

/// Whether it matters that a table outside the lane could not be captured at a position.
pub type Minds<'m> = &'m dyn Fn(&TableName, Position) -> bool;

/// How far a batch may go.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// Up to and including this position.
    pub until: Option<Position>,
    /// Not including this transaction.
    pub before: Option<Position>,
}

/// One batch's way through the log.
pub struct Feed {
    lane: Lane,
    reader: Option<Reader>,
    start: Position,
    until: Option<Position>,
    before: Option<Position>,
    /// Every transaction up to here has been sorted whole.
    pub boundary: Position,
    /// The last one that was begun.
    pub transaction: Position,
}

impl Item<'_> {
    pub fn token(&self) -> Token {
        Token { position: *self.position, change: Ordinal::new(self.ordinal).unwrap_or_default() }
    }

    /// What no policy lets the table go past, whatever layout it is in.
    #[inline]
    fn obstacle(&self, table: &TableName) -> Option<Obstacle> {
        let record = match self.change {
            Change::Rewritten => return Some(Obstacle::Rewritten),
            Change::Fault(record) => record,
            _ => return None,
        };
        let fault = Box::new(Undecoded::decode(record).ok()?.fault?.in_table(table).at(self.token()));
        match fault.kind() {
            Class::Table => Some(Obstacle::Unfit(fault)),
            Class::Schema => Some(Obstacle::Fault(fault)),
            _ => None,
        }
    }
}

impl Feed {
    /// Reads what comes after `start`. `reader` must stand at `start`.
    pub fn new(lane: Lane, reader: Option<Reader>, start: Position, Limits { until, before }: Limits) -> Self {
        Self { lane, reader, start, until, before, boundary: start, transaction: start }
    }

    /// A reader that stands at the boundary, unless a limit made it read past.
    pub fn into_reader(self) -> Option<Reader> {
        self.reader.filter(|_| self.before.is_none() && self.until.is_none_or(|until| self.boundary < until))
    }

    pub fn read(&mut self, log: &Arc<ChangeLog>) -> Result<Piece> {
        let mut blocks = Vec::new();
        let fault = match self.read_blocks(log, &mut blocks) {
            Ok(gap) => gap,
            Err(error @ Error::Missing { .. }) => Some(Reason::LogGap.fault(sentence(&error))),
            Err(error @ Error::Corrupt { .. }) => Some(Reason::LogCorrupt.fault(sentence(&error))),
            Err(error) => return Err(error.into()),
        };
        Ok(Piece { blocks, fault })
    }

    fn read_blocks(&mut self, log: &Arc<ChangeLog>, blocks: &mut Vec<LogBlock>) -> Result<Option<Fault>, Error> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => self.reader.insert(log.reader(self.boundary)?),
        };
        let (mut bytes, is_continued) = (0, self.transaction > self.start);
        while let Some(entry) = reader.next_entry()? {
            let block = match entry {
                Entry::Block(block) => block,
                Entry::Gap(fault) => return Ok(Some(fault)),
            };
            bytes += block.records.len() + size_of::<LogBlock>();
            let limit = match (block.end, is_continued) {
                (Some(_), true) => 0,
                (Some(_), false) => PIECE_BYTES,
                // An agent ends a run a little past the size of a piece.
                (None, _) => PIECE_BYTES + PIECE_BYTES / 4,
            };
            let past = block.end.zip(self.until).is_some_and(|((end, _), until)| end >= until);
            blocks.push(block);
            if bytes >= limit || past {
                break;
            }
        }
        Ok(None)
    }

    pub fn sort<'a>(&mut self, piece: &'a Piece, cursors: &Cursors, minds: Minds<'_>, arena: &'a Bump) -> Sorted<'a> {
        let mut tables = Tables::default();
        let mut end = End::Closed;
        for block in &piece.blocks {
            end = match self.sort_block(block, cursors, minds, arena, &mut tables) {
                Ok(Some(end)) => return Sorted { tables: tables.finish(), end },
                Ok(None) if block.end.is_some() => End::Closed,
                Ok(None) => End::Open,
                Err(error) => {
                    let fault = Reason::LogCorrupt.fault(format!("The change log holds a {error}."));
                    return Sorted { tables: Vec::new(), end: self.halt(fault) };
                }
            };
        }
        let end = match &piece.fault {
            Some(fault) => self.halt(fault.clone()),
            // The log never ends in the middle of a transaction, so part of one must not be committed.
            None if piece.blocks.is_empty() && self.transaction > self.boundary => {
                self.halt(Reason::LogCorrupt.fault("The change log ends in the middle of a transaction."))
            }
            None => end,
        };
        Sorted { tables: tables.finish(), end }
    }

    fn halt(&self, fault: Fault) -> End {
        End::Halted(Halt::Lost(Box::new(fault.at(self.boundary))))
    }

    /// Returns how the piece ends, if it ends in this block.
    fn sort_block<'a>(
        &mut self,
        block: &'a LogBlock,
        cursors: &Cursors,
        minds: Minds<'_>,
        arena: &'a Bump,
        tables: &mut Tables<'a>,
    ) -> Result<Option<End>, Malformed> {
        let members: Vec<_> = (block.tables.iter())
            .map(|schema| {
                let (name, table) = cursors.member(self.lane, schema.table_id)?;
                Some((
                    tables.index(schema.table_id, name),
                    name,
                    cursors.cursor(table),
                    (table.version != schema.version).then_some(schema.version),
                ))
            })
            .collect();
        let mut current = None;
        for record in Records(&block.records) {
            let (table, ordinal, change) = match record? {
                Record::Change { table, ordinal, change } => (table, ordinal, change),
                Record::Begin { commit, time } => {
                    let position = Position { generation: block.generation, commit };
                    if position != self.transaction {
                        self.boundary = self.boundary.max(self.transaction);
                    }
                    if let Some(until) = self.until.filter(|until| position > *until) {
                        self.boundary = until;
                        return Ok(Some(End::Closed));
                    }
                    if self.before.is_some_and(|before| position >= before) {
                        return Ok(Some(End::Closed));
                    }
                    self.transaction = position;
                    current = Some((&*arena.alloc(position), time));
                    continue;
                }
            };
            let (position, time) = current.ok_or(Malformed("transaction"))?;
            let item = Item { position, time, ordinal, change, retry: None };
            let Some((index, name, cursor, other_version)) = members.get(table).ok_or(Malformed("record"))? else {
                let name = block.tables[table].name();
                if matches!(change, Change::Fault(_))
                    && (self.lane == Lane::Level && *position > self.start && minds(name, *position))
                    && let Some(obstacle @ Obstacle::Unfit(_)) = item.obstacle(name)
                {
                    return Ok(Some(End::Halted(Halt::At(*position, name.clone(), obstacle))));
                }
                continue;
            };
            if position <= cursor {
                continue;
            }
            match item.obstacle(name).or(other_version.map(Obstacle::Version)) {
                Some(obstacle) => return Ok(Some(End::Halted(Halt::At(*position, (*name).clone(), obstacle)))),
                None => tables.items[*index].1.push(item),
            }
        }
        let Some((end, _)) = block.end else { return Ok(None) };
        self.boundary = self.boundary.max(self.until.map_or(end, |until| until.min(end)));
        Ok((Some(self.boundary) == self.until).then_some(End::Closed))
    }
}

#[derive(Default)]
struct Tables<'a> {
    items: Vec<(TableName, Vec<Item<'a>>)>,
    by_id: HashMap<u64, usize>,
}

impl<'a> Tables<'a> {
    fn index(&mut self, table_id: u64, name: &TableName) -> usize {
        *self.by_id.entry(table_id).or_insert_with(|| {
            self.items.push((name.clone(), Vec::new()));
            self.items.len() - 1
        })
    }

    fn finish(mut self) -> Vec<(TableName, Vec<Item<'a>>)> {
        self.items.retain(|(_, items)| !items.is_empty());
        self.items
    }
}

fn sentence(error: &Error) -> String {
    let mut text = format!("{error}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// When the first transaction after `position` committed, if the log holds one.
pub fn next_commit_time(log: &Arc<ChangeLog>, position: Position) -> Option<i64> {
    let mut reader = log.reader(position).ok()?;
    while let Entry::Block(block) = reader.next_entry().ok()?? {
        let time = Records(&block.records).find_map(|record| match record {
            Ok(Record::Begin { commit, time }) if commit > position.commit => Some(time),
            _ => None,
        });
        if time.is_some() {
            return time;
        }
    }
    None
}
