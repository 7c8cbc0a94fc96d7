//! Reading a lane's next changes from the change log, a bounded piece at a time, and sorting them by table.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bumpalo::Bump;
use prost::Message;
use spillway_changelog::{ChangeLog, Entry, Error, LogBlock, Reader};
use spillway_proto::Malformed;
use spillway_proto::block::{Change, Record, Records};
use spillway_proto::fault::Reason;
use spillway_proto::token::{Ordinal, Position, Token};
use spillway_proto::v1::{Fault, TableName};

use super::cursors::{Cursors, Lane};
use super::new_load;
use crate::lifecycle::Event;

/// A batch ends with the first block past this many bytes of records that ends a transaction. A transaction that
/// goes on is written piece by piece.
const PIECE_BYTES: usize = 4 << 20;

/// One change to be applied.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    pub position: &'a Position,
    pub ordinal: &'a [u8],
    pub change: Change<'a>,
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
    /// The transaction after [`Feed::boundary`] cannot be applied as things stand.
    Halted(Box<Event>),
}

/// One batch's way through the log.
pub struct Feed {
    lane: Lane,
    reader: Option<Reader>,
    until: Option<Position>,
    /// Every transaction up to here has been sorted whole.
    pub boundary: Position,
    transaction: Position,
}

impl Item<'_> {
    pub fn token(&self) -> Token {
        Token { position: *self.position, change: Ordinal::new(self.ordinal).unwrap_or_default() }
    }
}

impl Feed {
    /// Reads what comes after `start`, up to and including `until`. `reader` must stand at `start`.
    pub fn new(lane: Lane, reader: Option<Reader>, start: Position, until: Option<Position>) -> Self {
        Self { lane, reader, until, boundary: start, transaction: start }
    }

    /// A reader that stands at the boundary, unless a limit made it read past.
    pub fn into_reader(self) -> Option<Reader> {
        self.reader.filter(|_| self.until.is_none_or(|until| self.boundary < until))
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
        let mut bytes = 0;
        while let Some(entry) = reader.next_entry()? {
            let block = match entry {
                Entry::Block(block) => block,
                Entry::Gap(fault) => return Ok(Some(fault)),
            };
            bytes += block.records.len() + size_of::<LogBlock>();
            let limit = if block.end.is_some() { PIECE_BYTES } else { 2 * PIECE_BYTES };
            let past = block.end.zip(self.until).is_some_and(|((end, _), until)| end >= until);
            blocks.push(block);
            if bytes >= limit || past {
                break;
            }
        }
        Ok(None)
    }

    pub fn sort<'a>(&mut self, piece: &'a Piece, cursors: &Cursors, arena: &'a Bump) -> Sorted<'a> {
        let mut tables = Tables::default();
        let mut end = End::Closed;
        for block in &piece.blocks {
            end = match self.sort_block(block, cursors, arena, &mut tables) {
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
        End::Halted(Box::new(Event::Fault { table: None, fault: fault.at(self.boundary) }))
    }

    /// Returns how the piece ends, if it ends in this block.
    fn sort_block<'a>(
        &mut self,
        block: &'a LogBlock,
        cursors: &Cursors,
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
                    table.version == schema.version,
                ))
            })
            .collect();
        let mut current = None;
        for record in Records(&block.records) {
            let (table, ordinal, change) = match record? {
                Record::Change { table, ordinal, change } => (table, ordinal, change),
                Record::Begin { commit, .. } => {
                    let position = Position { generation: block.generation, commit };
                    if position != self.transaction {
                        self.boundary = self.boundary.max(self.transaction);
                    }
                    if let Some(until) = self.until.filter(|until| position > *until) {
                        self.boundary = until;
                        return Ok(Some(End::Closed));
                    }
                    self.transaction = position;
                    current = Some(&*arena.alloc(position));
                    continue;
                }
            };
            let position = current.ok_or(Malformed("transaction"))?;
            let Some((index, name, cursor, same_schema)) = members.get(table).ok_or(Malformed("record"))? else {
                continue;
            };
            if position <= cursor {
                continue;
            }
            let item = Item { position, ordinal, change };
            let fault = match change {
                _ if !same_schema => schema_changed(),
                Change::Fault(fault) => Fault::decode(fault).map_err(|_| Malformed("fault"))?,
                Change::Rewritten => {
                    return Ok(Some(End::Halted(Box::new(Event::Rewritten {
                        table: (*name).clone(),
                        load: new_load(),
                    }))));
                }
                _ => {
                    tables.items[*index].1.push(item);
                    continue;
                }
            };
            let fault = fault.in_table(name).at(item.token());
            return Ok(Some(End::Halted(Box::new(Event::Fault { table: Some((*name).clone()), fault }))));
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

pub fn schema_changed() -> Fault {
    Reason::SchemaChanged.fault("The table's columns or key are no longer those that it was loaded with.")
}

fn sentence(error: &Error) -> String {
    format!("The change log cannot be read: {}.", error.to_string().trim_end_matches('.'))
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
