//! When to pause between reads.
//!
//! The server sends each row by itself. Waking a reader for each costs it as much as decoding does, so under a
//! backlog it is quicker to let rows pile up in the socket. With no backlog a pause would only add latency.

use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(10);
/// A read of this size shows that the agent, and not the server, is the slower.
const AMPLE_READ_BYTES: usize = 1 << 20;
const LARGE_TRANSACTION_BYTES: usize = 64 << 10;
const BEHIND_MICROSECONDS: i64 = 100_000;

/// What the stream has shown of the work that the server still has.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    /// How long after its commit the latest transaction was sent, by the server's clock. Zero once it is idle.
    pub lag_microseconds: i64,
    /// How much has come of a transaction that is still open.
    pub open_bytes: usize,
}

impl Backlog {
    pub fn exists(self) -> bool {
        self.lag_microseconds > BEHIND_MICROSECONDS || self.open_bytes > LARGE_TRANSACTION_BYTES
    }
}

pub fn pause(backlog: Backlog, last_read_bytes: usize) -> Option<Duration> {
    (backlog.exists() && (1..AMPLE_READ_BYTES).contains(&last_read_bytes)).then_some(PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_read_under_a_backlog_is_followed_by_a_pause() {
        let behind = Backlog { lag_microseconds: 5_000_000, open_bytes: 0 };
        assert!(pause(behind, 300).is_some());
        assert!(pause(Backlog { lag_microseconds: 0, open_bytes: 1 << 20 }, 300).is_some());
        assert!(pause(behind, AMPLE_READ_BYTES).is_none());
        assert!(pause(behind, 0).is_none());
        assert!(pause(Backlog { lag_microseconds: 400, open_bytes: 300 }, 300).is_none());
    }
}
