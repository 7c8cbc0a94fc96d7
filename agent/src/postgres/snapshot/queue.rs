//! Handing out pieces, and knowing when a table has ended.
//!
//! A table's pieces are read at the same time and sent in order. Rows mostly lie in the order of their keys, and
//! a target's index takes them far more cheaply in that order.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use spillway_proto::v1::SnapshotTableEnd;
use spillway_proto::v1::snapshot_table_end::Outcome;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::plan::Piece;

/// Tables are begun from the front, so those under way are the first few.
pub struct Queue(Mutex<VecDeque<Reading>>);

struct Reading {
    table_id: u64,
    waiting: VecDeque<Piece>,
    /// How many pieces are being read.
    out: usize,
    /// Raised when the last piece that was handed out has been sent.
    last: Option<CancellationToken>,
    so_far: Outcome,
}

/// A piece's place in its table's order. Dropping it lets the next piece be sent.
pub struct Turn {
    previous: Option<CancellationToken>,
    _sent: DropGuard,
}

impl Turn {
    pub async fn comes(&self) {
        if let Some(previous) = &self.previous {
            previous.cancelled().await;
        }
    }
}

impl Queue {
    pub fn new(tables: Vec<Vec<Piece>>) -> Self {
        let reading = |pieces: Vec<Piece>| {
            let table_id = pieces.first()?.table.schema.table_id;
            Some(Reading { table_id, waiting: pieces.into(), out: 0, last: None, so_far: Outcome::Rows(0) })
        };
        Self(Mutex::new(tables.into_iter().filter_map(reading).collect()))
    }

    /// A piece of a table that nobody is reading, or else of one that somebody is.
    pub fn take(&self) -> Option<(Piece, Turn)> {
        let mut tables = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let unread = tables.iter().position(|table| table.out == 0);
        let index = unread.or_else(|| tables.iter().position(|table| !table.waiting.is_empty()))?;
        let (table, sent) = (&mut tables[index], CancellationToken::new());
        table.out += 1;
        Some((
            table.waiting.pop_front()?,
            Turn { previous: table.last.replace(sent.clone()), _sent: sent.drop_guard() },
        ))
    }

    /// Returns the table's end if no other piece of it is left. A failure withdraws the pieces that are waiting.
    pub fn finish(&self, table_id: u64, outcome: Outcome) -> Option<SnapshotTableEnd> {
        let mut tables = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = tables.iter().position(|table| table.table_id == table_id)?;
        let table = &mut tables[index];
        table.out -= 1;
        match (&mut table.so_far, outcome) {
            (Outcome::Rows(total), Outcome::Rows(rows)) => *total += rows,
            (Outcome::Rows(_), failure) => (table.waiting, table.so_far) = (VecDeque::new(), failure),
            _ => {}
        }
        let ended = table.out == 0 && table.waiting.is_empty();
        ended.then(|| tables.remove(index))?.map(|table| SnapshotTableEnd { table_id, outcome: Some(table.so_far) })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;
    use spillway_proto::v1::{Problem, TableSchema};

    use super::*;
    use crate::postgres::catalog::Table;

    fn queue(pieces: &[(u64, usize)]) -> Queue {
        let pieces = pieces.iter().map(|&(table_id, count)| {
            let table =
                Table { schema: Arc::new(TableSchema { table_id, ..TableSchema::default() }), ..Table::default() };
            vec![Piece { table: Arc::new(table), first_page: 0, end_page: None }; count]
        });
        Queue::new(pieces.collect())
    }

    #[test]
    fn a_table_ends_once_after_its_last_piece_even_if_one_failed() {
        let queue = queue(&[(1, 3), (2, 2)]);
        let take = || queue.take().map(|(piece, _)| piece.table.schema.table_id);
        let finish = |table_id, outcome| queue.finish(table_id, outcome).and_then(|end| end.outcome);
        let again = Outcome::Again(Problem::new("locked"));

        assert_eq!([take(), take(), take()], [Some(1), Some(2), Some(1)]);
        assert_eq!(finish(1, again.clone()), None);
        assert_eq!([take(), take()], [Some(2), None]);
        assert_eq!(finish(1, Outcome::Rows(5)), Some(again));
        assert_eq!([finish(2, Outcome::Rows(3)), finish(2, Outcome::Rows(4))], [None, Some(Outcome::Rows(7))]);
    }

    #[test]
    fn a_piece_is_sent_after_the_one_before_it() {
        let queue = queue(&[(1, 2)]);
        let ((_, first), (_, second)) = (queue.take().unwrap(), queue.take().unwrap());
        assert_eq!([first.comes().now_or_never(), second.comes().now_or_never()], [Some(()), None]);
        drop(first);
        assert_eq!(second.comes().now_or_never(), Some(()));
    }
}
