//! What Spillway asks of a target. Coercion, quarantine, policy and the ledger stay outside.
//!
//! Rows given to a target have one cell for each column of the source's schema, in that order, already in the
//! canonical form of the target column's type. Tables go by their names in the source, and a target applies the
//! subscription's [`Mapping`] itself.

mod checkpoint;
pub mod fold;
mod inspect;
mod mapping;
pub mod portable;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::Stream;
use spillway_proto::row::Row;
use spillway_proto::token::{Ordinal, Position, Token};
use spillway_proto::v1::{Buckets, CatalogTable, Column, Fault, Problem, TableName};

pub use checkpoint::{Checkpoint, Ledger, Owner, Progress, TableCheckpoint};
pub use inspect::{Differences, Inspector, Prospect};
pub use mapping::{Mapping, Origin, folded};
pub use spillway_support::address::Address;

pub type Result<T> = std::result::Result<T, Error>;

/// Runs of rows, each as [`spillway_proto::row::Rows`] reads them.
pub type Chunks<'a> = Pin<&'a mut (dyn Stream<Item = Bytes> + Send + 'a)>;

/// Every error of a target, sorted by who is to blame.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// Nobody's fault, and worth trying again with a new [`Target`].
    #[error("{0}")]
    Outage(Problem),
    /// The table cannot be written at all. The fault names it.
    #[error("{0}")]
    Table(Box<Fault>),
    /// The rows could not be written together. For a single row written with care, the row is at fault.
    #[error("{0}")]
    Refused(Box<Fault>),
    /// Somebody else has a lock on the table. Nothing was changed, and the target can go on being used.
    #[error("{0}")]
    Busy(Problem),
}

impl Error {
    /// The table cannot be written.
    pub fn table(fault: Fault, name: &TableName) -> Self {
        Self::Table(Box::new(fault.in_table(name)))
    }

    pub fn into_problem(self) -> Problem {
        match self {
            Self::Outage(problem) | Self::Busy(problem) => problem,
            Self::Table(fault) | Self::Refused(fault) => Problem::new(fault.message).with_fix(fault.next_step),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Outage(problem)
    }
}

/// What became of a request to bring a table in line with the source's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reshaped {
    /// What was changed, in words. It may be nothing.
    Done(Vec<String>),
    /// Nothing was changed, as stored values would have to be converted or the table is to be in another place.
    NeedsLoad,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LoadOptions {
    /// The load may take a table that another subscription has claimed, or that holds rows Spillway did not put there.
    pub overwrite: bool,
    /// Only the rows that differ are to be written.
    pub differential: bool,
}

/// What finishing a load did to the table's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Written {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// One change to a target table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write<'a> {
    /// Overwrites a row that has the same key.
    Insert(Row<'a>),
    /// `before` holds the key under which the target has the row, or the whole row where there is no key. It is
    /// absent when `after` has the same key. With no such row, `after` is inserted if it is whole, and refused
    /// if not. A different row under the new key is overwritten.
    Update {
        before: Option<Row<'a>>,
        after: Row<'a>,
    },
    /// Holds the key, or the whole row where there is no key. With no such row there is nothing to do.
    Delete(Row<'a>),
    Truncate,
}

/// Where and when a write happened in the source, and to what.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp<'a> {
    pub token: Token,
    /// Of its commit, in microseconds since 1970.
    pub time: i64,
    /// The row that it updates or deletes, as the target got it, if the log has more of it than its key. Other values
    /// in a [`Write`]'s old row have not been through the transform, and must not be shown.
    pub old: Option<Row<'a>>,
}

impl Stamp<'_> {
    /// For what Spillway writes by itself. Such stamps sort by `turn`, after every change up to `position`.
    pub fn after(position: Position, turn: Turn) -> Self {
        let change = Ordinal::new(&[u8::MAX, turn as u8]).unwrap_or_default();
        Self { token: Token { position, change }, time: spillway_proto::now(), old: None }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Turn {
    Truncate,
    Load,
    Retry,
}

/// Some of one table's writes, in order.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub table: &'a dyn Table,
    pub writes: &'a [Write<'a>],
    /// One for each write if the table [`Table::keeps_history`], and otherwise none.
    pub stamps: &'a [Stamp<'a>],
}

/// How often a target whose commits are dear wants one: after this long, or after this much, whichever comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pace {
    pub interval: Duration,
    pub bytes: u64,
}

/// One subscription's hold on a target, from opening it until the first outage. Opening fences every earlier
/// hold of the same subscription: once it returns, nothing that they wrote can commit.
#[async_trait]
pub trait Target: Send + Sync {
    /// What was last committed, with every table that the subscription has claimed.
    fn checkpoint(&self) -> Checkpoint;

    /// The tables that other subscriptions write, of this installation or another, by their names in the target.
    async fn claims_of_others(&self) -> Result<Vec<(TableName, Owner)>>;

    /// Finds the table and checks that it can be written.
    async fn table(&self, source: &CatalogTable) -> Result<Arc<dyn Table>>;

    /// Alters a claimed table from the definition and mapping that it last had to these, wholly or not at all, in a
    /// moment. Doing it again changes nothing. What the target cannot follow is a fault of the class `schema`.
    async fn reshape(&self, source: &CatalogTable) -> Result<Reshaped>;

    /// Renames a claimed table, with its claim and its checkpoint. Returns false, having done nothing, if the new
    /// name is taken or the table cannot be renamed.
    async fn rename(&self, from: &TableName, to: &CatalogTable) -> Result<bool>;

    /// Claims the table, makes it if it is missing, reshapes it, and starts replacing its rows, fencing any earlier
    /// load of it. It takes a moment: whatever must touch every row is left to [`Writer::finish`].
    async fn load(&self, source: &CatalogTable, options: LoadOptions) -> Result<Arc<dyn Load>>;

    /// Claims the table with the rows that it has, and reads none. If it is missing, it is made where `create` says
    /// so, and otherwise the answer is false.
    async fn adopt(&self, source: &CatalogTable, create: bool) -> Result<bool>;

    /// Gives up the claim on a table. Its rows stay.
    async fn release(&self, table: &TableName) -> Result<()>;

    /// Removes the checkpoint and every claim. The rows stay.
    async fn forget(&self) -> Result<()>;

    /// Fails if the target has gone away, so that an idle subscription notices.
    async fn ping(&self) -> Result<()>;

    /// A connection of its own. With `patience`, a write that has waited that long for a lock is [`Error::Busy`].
    async fn writer(&self, patience: Option<Duration>) -> Result<Box<dyn Writer>>;

    /// Whether readers see a lazy commit at once, and so sooner than one that waits for the disk.
    fn shows_lazy_commits(&self) -> bool {
        false
    }

    /// With one, readers may not see a lazy commit either.
    fn pace(&self) -> Option<Pace> {
        None
    }

    /// Does a bounded amount of upkeep. It is called now and then, while all that was written is durable.
    async fn tend(&self) -> Result<()> {
        Ok(())
    }
}

/// A target table, as found when it was asked for.
pub trait Table: std::any::Any + Send + Sync {
    /// The column that each of the source's columns goes to.
    fn columns(&self) -> &[Column];

    /// The most bytes that it takes for a row, if it counts them itself.
    fn most_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether it stores the source's values as they are, so that checksums from both ends can be compared.
    fn is_verbatim(&self) -> bool {
        false
    }

    /// Whether it records each change, and not just the rows that they leave.
    fn keeps_history(&self) -> bool {
        false
    }
}

/// The replacement of one table's rows. Readers of a table that had rows see the old ones until the commit.
pub trait Load: std::any::Any + Send + Sync {
    /// The table as it will be.
    fn table(&self) -> Arc<dyn Table>;

    /// Whether only the rows that differ are written. The target has the last word: it compares with what an
    /// unfinished first load left, and does not where the table is empty or a column changes its type.
    fn is_differential(&self) -> bool;

    /// Whether its rows go into a table that gets its index after them, so that writers do not meet there.
    fn is_unindexed(&self) -> bool {
        false
    }

    /// Tells it where its snapshot was taken, before any row is added.
    fn taken_at(&self, _position: Position) {}
}

/// Writes into one transaction at a time, which the first write opens. Dropping it rolls back.
#[async_trait]
pub trait Writer: Send {
    /// Writes as fast as the target can, assuming that it is as the source was. Returns each table's drift.
    /// Anything unexpected may be [`Error::Refused`], and after any error only `rollback` may follow.
    async fn write(&mut self, parts: &[Part<'_>]) -> Result<Vec<u64>>;

    /// Writes all or nothing, and returns the drift. After [`Error::Refused`] the transaction goes on.
    async fn write_with_care(&mut self, part: Part<'_>) -> Result<u64>;

    /// The places of writes that the target is likely to refuse, in rising order. It writes nothing, and may be wrong
    /// either way: each is then tried alone.
    async fn suspects(&mut self, _part: Part<'_>) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    /// The row that the open transaction sees under a key, every value in its text form.
    async fn read(&mut self, table: &dyn Table, key: Row<'_>) -> Result<Option<Vec<u8>>>;

    /// Adds rows to a load, all or none, outside any transaction. Many writers may add to one load at a time.
    async fn add(&mut self, load: &dyn Load, rows: &[Row<'_>]) -> Result<()>;

    /// As `add`, for any amount of rows. It may refuse them for no fault of theirs, and without taking them all.
    async fn pour(&mut self, _load: &dyn Load, _chunks: Chunks<'_>) -> Result<()> {
        Err(Error::Refused(Box::default()))
    }

    /// Makes the load's rows the table's, in a transaction that the next `commit` ends. A differential load may have
    /// been given only the rows `within` some buckets, and then leaves the others alone. If its rows clash with
    /// those others, that is [`Error::Refused`]. Rows that went straight into the table are not counted.
    /// Where a column changes its type, the target may commit by itself; a crash after that only repeats the load.
    async fn finish(&mut self, load: &dyn Load, within: Option<&Buckets>) -> Result<Written>;

    /// Commits what was written, if anything, together with the checkpoint, whose `tables` holds only those that
    /// changed. It fails unless the batch number is one above the last. When it returns, all is durable.
    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()>;

    /// As `commit`, without waiting for the disk. A crash of the target may undo it, whole and with all that came
    /// after it, until a later `commit` returns.
    async fn commit_lazily(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.commit(checkpoint).await
    }

    async fn rollback(&mut self) -> Result<()>;
}

/// A table or a load as the target that made it knows it.
pub fn own<T: std::any::Any>(given: &dyn std::any::Any) -> Result<&T> {
    given.downcast_ref().ok_or_else(|| Problem::new("the target was given a table of another").into())
}
