//! What Spillway asks of a target. Coercion, quarantine, policy and the ledger stay outside.
//!
//! Rows given to a target have one cell for each column of the source's schema, in that order, already in the
//! canonical form of the target column's type.

mod checkpoint;
pub mod fold;

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::Stream;
use spillway_proto::row::Row;
use spillway_proto::token::Durable;
use spillway_proto::v1::{CatalogTable, Column, Fault, Problem, TableName};

pub use checkpoint::{Checkpoint, Ledger, Owner, Progress, TableCheckpoint};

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

/// One subscription's hold on a target, from opening it until the first outage. Opening fences every earlier
/// hold of the same subscription: once it returns, nothing that they wrote can commit.
#[async_trait]
pub trait Target: Send + Sync {
    /// What was last committed, with every table that the subscription has claimed.
    fn checkpoint(&self) -> Checkpoint;

    /// The tables that other subscriptions write, of this installation or another.
    async fn claims_of_others(&self) -> Result<Vec<(TableName, Owner)>>;

    /// Finds the table, or with `create` makes it if it is missing, and checks that it can be written.
    async fn table(&self, source: &CatalogTable, create: bool) -> Result<Arc<dyn Table>>;

    /// Claims the table and starts replacing its rows, fencing any earlier load of it. Unless `overwrite` is set,
    /// it refuses a table that another subscription has claimed, or that holds rows Spillway did not put there.
    /// Rows left by an unfinished first load are removed.
    async fn load(&self, table: &Arc<dyn Table>, overwrite: bool) -> Result<Arc<dyn Load>>;

    /// Gives up the claim on a table. Its rows stay.
    async fn release(&self, table: &TableName) -> Result<()>;

    /// Removes the checkpoint and every claim. The rows stay.
    async fn forget(&self) -> Result<()>;

    /// Fails if the target has gone away, so that an idle subscription notices.
    async fn ping(&self) -> Result<()>;

    /// A connection of its own.
    async fn writer(&self) -> Result<Box<dyn Writer>>;

    /// Whether readers see a commit's tables change together.
    fn commits_span_tables(&self) -> bool;
}

/// A target table, as found when it was asked for.
pub trait Table: std::any::Any + Send + Sync {
    /// The column that each of the source's columns goes to.
    fn columns(&self) -> &[Column];
}

/// The replacement of one table's rows. Readers of a table that had rows see the old ones until the commit.
pub trait Load: std::any::Any + Send + Sync {}

/// Writes into one transaction at a time, which the first write opens. Dropping it rolls back.
#[async_trait]
pub trait Writer: Send {
    /// Writes as fast as the target can, assuming that it is as the source was. Returns each table's drift.
    /// Anything unexpected may be [`Error::Refused`], and after any error only `rollback` may follow.
    async fn write(&mut self, tables: &[(&dyn Table, &[Write<'_>])]) -> Result<Vec<u64>>;

    /// Writes all or nothing, and returns the drift. After [`Error::Refused`] the transaction goes on.
    async fn write_with_care(&mut self, table: &dyn Table, writes: &[Write<'_>]) -> Result<u64>;

    /// The row that the open transaction sees under a key, every value in its text form.
    async fn read(&mut self, table: &dyn Table, key: Row<'_>) -> Result<Option<Vec<u8>>>;

    /// Adds rows to a load, all or none, outside any transaction. Many writers may add to one load at a time.
    async fn add(&mut self, load: &dyn Load, rows: &[Row<'_>]) -> Result<()>;

    /// As `add`, for any amount of rows. It may refuse them for no fault of theirs, and without taking them all.
    async fn pour(&mut self, load: &dyn Load, chunks: Chunks<'_>) -> Result<()>;

    /// Makes the load's rows the table's, in a transaction that the next `commit` ends.
    async fn finish(&mut self, load: &dyn Load) -> Result<()>;

    /// Commits what was written, if anything, together with the checkpoint, whose `tables` holds only those that
    /// changed. It fails unless the batch number is one above the last, and returns that number.
    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<Durable<u64>>;

    /// As `commit`, without waiting for the disk. A crash of the target may undo it, whole and with all that came
    /// after it, until a later `commit` returns.
    async fn commit_lazily(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.commit(checkpoint).await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()>;
}
