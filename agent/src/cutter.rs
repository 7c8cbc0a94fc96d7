//! Where one block ends and the next begins: large under a backlog, at once when the source is idle.

use std::time::{Duration, Instant};

use spillway_proto::block::BlockWriter;
use spillway_proto::token::Ordinal;
use spillway_proto::v1::{Block, BlockEnd};

const AT_COMMIT_BYTES: usize = 256 << 10;
const IN_TRANSACTION_BYTES: usize = 1 << 20;
const HEARTBEAT: Duration = Duration::from_secs(1);

pub struct Cutter {
    pub writer: BlockWriter,
    in_transaction: bool,
    /// Whether the position has risen since the last block that had an end.
    advanced: bool,
    /// Whether the next chance to end a block is to be taken, however little it holds.
    hurried: bool,
    last_end: Instant,
}

impl Cutter {
    pub fn new(now: Instant) -> Self {
        Self { writer: BlockWriter::default(), in_transaction: false, advanced: false, hurried: false, last_end: now }
    }

    pub fn begin(&mut self, commit: Ordinal, time: i64) {
        self.writer.begin(commit, time);
        self.in_transaction = true;
    }

    /// The position rose, by a commit or while no transaction was open.
    pub fn advance(&mut self) {
        (self.in_transaction, self.advanced) = (false, true);
    }

    /// Somebody waits for the position.
    pub fn hurry(&mut self) {
        self.hurried = true;
    }

    /// To be called between reads. `dry` says that the source has nothing more for now.
    pub fn tick(&mut self, now: Instant, dry: bool) {
        let waiting = dry && self.advanced && self.writer.bytes() > 0;
        self.hurried |= waiting || now.duration_since(self.last_end) >= HEARTBEAT;
    }

    /// The block, if one is due.
    #[inline]
    pub fn cut(&mut self, now: Instant, end: impl FnOnce() -> BlockEnd) -> Option<Block> {
        let bytes = self.writer.bytes();
        if self.in_transaction {
            if bytes < IN_TRANSACTION_BYTES {
                return None;
            }
            // Nothing in an open block is durable or acknowledged until an end follows it.
            self.hurried = true;
            return Some(self.writer.finish(None));
        }
        if !self.advanced || (bytes < AT_COMMIT_BYTES && !self.hurried) {
            return None;
        }
        (self.advanced, self.hurried, self.last_end) = (false, false, now);
        Some(self.writer.finish(Some(end())))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use spillway_proto::block::Change;
    use spillway_proto::row::Row;

    use super::*;

    fn insert(cutter: &mut Cutter, bytes: usize) {
        cutter.writer.push(&Arc::default(), &[], Change::Insert(Row(&vec![0; bytes])));
    }

    #[test]
    fn heartbeats_wait_a_second_unless_hurried_and_need_a_new_position() {
        let start = Instant::now();
        let mut cutter = Cutter::new(start);
        let cuts_at = |cutter: &mut Cutter, millis| {
            let now = start + Duration::from_millis(millis);
            cutter.tick(now, true);
            cutter.cut(now, BlockEnd::default).is_some()
        };
        cutter.advance();
        assert!(!cuts_at(&mut cutter, 999));
        assert!(cuts_at(&mut cutter, 1000));
        cutter.advance();
        assert!(!cuts_at(&mut cutter, 1001));
        cutter.hurry();
        assert!(cuts_at(&mut cutter, 1002));
        assert!(!cuts_at(&mut cutter, 9000));
    }

    #[test]
    fn a_small_transaction_waits_for_company_only_under_a_backlog() {
        let now = Instant::now();
        let mut cutter = Cutter::new(now);
        cutter.begin(Ordinal::from(1), 0);
        insert(&mut cutter, 10);
        cutter.advance();
        cutter.tick(now, false);
        assert!(cutter.cut(now, BlockEnd::default).is_none());
        cutter.tick(now, true);
        assert!(cutter.cut(now, BlockEnd::default).is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

        #[test]
        fn blocks_are_bounded_and_end_only_at_commits(
            transactions in vec((vec(0..300_000usize, 0..9), any::<bool>()), 1..6)
        ) {
            let now = Instant::now();
            let (mut cutter, mut sent) = (Cutter::new(now), 0);
            for (rows, dry) in &transactions {
                cutter.begin(Ordinal::from(1), 0);
                let mut left_open = false;
                for &bytes in rows {
                    insert(&mut cutter, bytes);
                    if let Some(block) = cutter.cut(now, BlockEnd::default) {
                        prop_assert!(block.end.is_none());
                        (left_open, sent) = (true, sent + block.tables[0].changes);
                    }
                    prop_assert!(cutter.writer.bytes() < IN_TRANSACTION_BYTES);
                }
                cutter.advance();
                cutter.tick(now, *dry);
                let block = cutter.cut(now, BlockEnd::default);
                prop_assert!(block.as_ref().map_or(!left_open, |block| block.end.is_some()));
                let most_kept = if *dry { 0 } else { AT_COMMIT_BYTES };
                prop_assert!(cutter.writer.bytes() <= most_kept);
                sent += block.iter().flat_map(|block| &block.tables).map(|table| table.changes).sum::<u64>();
            }
            sent += cutter.writer.finish(None).tables.iter().map(|table| table.changes).sum::<u64>();
            prop_assert_eq!(sent as usize, transactions.iter().map(|(rows, _)| rows.len()).sum::<usize>());
        }
    }
}
