//! Handing out pieces, and knowing when a table has ended.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use spillway_proto::v1::SnapshotTableEnd;
use spillway_proto::v1::snapshot_table_end::Outcome;

use super::plan::Piece;

pub struct Queue(Mutex<State>);

struct State {
    waiting: VecDeque<Piece>,
    /// For each table, its pieces that are waiting or being read, and its outcome so far.
    tables: HashMap<u64, (usize, Outcome)>,
}

impl Queue {
    pub fn new(pieces: Vec<Piece>) -> Self {
        let mut tables = HashMap::new();
        for piece in &pieces {
            tables.entry(piece.table.schema.table_id).or_insert((0, Outcome::Rows(0))).0 += 1;
        }
        Self(Mutex::new(State { waiting: pieces.into(), tables }))
    }

    pub fn take(&self) -> Option<Piece> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).waiting.pop_front()
    }

    /// Returns the table's end if no other piece of it is out. A failure withdraws the pieces that are waiting.
    pub fn finish(&self, table_id: u64, outcome: Outcome) -> Option<SnapshotTableEnd> {
        let State { waiting, tables } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (unfinished, so_far) = tables.get_mut(&table_id)?;
        *unfinished -= 1;
        match (&mut *so_far, outcome) {
            (Outcome::Rows(total), Outcome::Rows(rows)) => *total += rows,
            (Outcome::Rows(_), failure) => {
                let before = waiting.len();
                waiting.retain(|piece| piece.table.schema.table_id != table_id);
                *unfinished -= before - waiting.len();
                *so_far = failure;
            }
            _ => {}
        }
        (*unfinished == 0).then(|| SnapshotTableEnd { table_id, outcome: Some(so_far.clone()) })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use spillway_proto::v1::{Problem, TableSchema};

    use super::*;
    use crate::postgres::catalog::Table;

    #[test]
    fn a_table_ends_once_after_its_last_piece_even_if_one_failed() {
        let piece = |table_id| {
            let table =
                Table { schema: Arc::new(TableSchema { table_id, ..TableSchema::default() }), ..Table::default() };
            Piece { table: Arc::new(table), first_page: 0, end_page: None }
        };
        let queue = Queue::new([1, 1, 1, 2, 2].map(piece).into());
        let take = || queue.take().map(|piece| piece.table.schema.table_id);
        let finish = |table_id, outcome| queue.finish(table_id, outcome).and_then(|end| end.outcome);
        let again = Outcome::Again(Problem::new("locked"));

        assert_eq!([take(), take()], [Some(1), Some(1)]);
        assert_eq!(finish(1, again.clone()), None);
        assert_eq!([take(), take(), take()], [Some(2), Some(2), None]);
        assert_eq!(finish(1, Outcome::Rows(5)), Some(again));
        assert_eq!([finish(2, Outcome::Rows(3)), finish(2, Outcome::Rows(4))], [None, Some(Outcome::Rows(7))]);
    }
}
