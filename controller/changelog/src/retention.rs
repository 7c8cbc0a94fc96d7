//! Which segments go as the log ages and grows.

use std::sync::PoisonError;

use spillway_proto::crash::Point;
use spillway_proto::now;
use spillway_proto::token::Position;

use crate::error::Error;
use crate::index::Index;
use crate::log::ChangeLog;
use crate::segment;

/// A segment's oldest row waits for its newest, so a segment takes in only this part of the retention.
const SEGMENTS_PER_RETENTION: i64 = 8;

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// What follows this stays, up to `drop_bytes`.
    pub needed: Option<Position>,
    /// What follows this stays, up to `max_bytes`.
    pub kept: Option<Position>,
    /// What was written before this time goes.
    pub before: i64,
    pub max_bytes: u64,
    pub drop_bytes: u64,
}

impl Retention {
    /// The oldest segment, if it may go. A generation's last segment stays for whoever has yet to meet its gap.
    fn expired(&self, index: &Index) -> Option<Position> {
        let (oldest, next) = (index.segments.front()?, index.segments.get(1)?);
        let passed = |position: Option<Position>| position.is_none_or(|position| next.start <= position);
        let unwanted = oldest.last_written < self.before && passed(self.kept) || index.bytes() >= self.max_bytes;
        // However large the newest changes are, their readers get a chance.
        let overtaken = || index.segments.iter().skip(1).any(|later| later.commits.is_some());
        (unwanted && passed(self.needed) || index.bytes() >= self.drop_bytes && overtaken()).then_some(oldest.start)
    }

    /// Whether the active segment should end, so that it can go. Its first run decides, since heartbeats keep the
    /// last one young.
    fn should_roll(&self, index: &Index, now: i64) -> bool {
        let Some((active, written)) = index.segments.back().and_then(|it| Some((it, it.first_written?))) else {
            return false;
        };
        let in_the_way = index.segments.len() == 1 && (written < self.before || index.bytes() >= self.max_bytes);
        let reached = self.needed.into_iter().chain(self.kept).all(|position| position > active.start);
        let aged = now - written > now.saturating_sub(self.before) / SEGMENTS_PER_RETENTION;
        in_the_way || reached && aged && active.commits.is_some()
    }
}

impl ChangeLog {
    /// Removes whole segments, oldest first. Returns whether the log is still at `max_bytes`, and not only for the
    /// sake of the newest changes that `drop_bytes` spares. A log that holds no block is never full.
    pub fn trim(&self, retention: &Retention) -> Result<bool, Error> {
        let _removing = self.removing.lock().unwrap_or_else(PoisonError::into_inner);
        // Removal comes first, since on a full disk it makes the room that rolling needs.
        self.remove_while(|index| retention.expired(index))?;
        if retention.should_roll(&self.index(), now()) {
            self.roll()?;
            self.remove_while(|index| retention.expired(index))?;
        }
        self.uncache(retention.needed);
        let index = self.index();
        let holds_blocks = index.segments.len() > 1 || index.segments.iter().any(|active| active.end().is_some());
        Ok(holds_blocks && index.bytes() >= retention.max_bytes && retention.max_bytes < retention.drop_bytes)
    }

    /// Lets the system forget the segments that every table has passed, so that a day's changes do not push the
    /// databases' own pages out of memory.
    fn uncache(&self, needed: Option<Position>) {
        let mut index = self.index();
        let passed =
            index.segments.iter().skip(1).take_while(|next| needed.is_none_or(|needed| next.start <= needed)).count();
        let fresh = index
            .segments
            .iter_mut()
            .take(passed)
            .rev()
            .map_while(|it| std::mem::take(&mut it.cached).then_some(it.start));
        let fresh: Vec<_> = fresh.collect();
        drop(index);
        fresh.into_iter().for_each(|start| segment::uncache(&segment::path(&self.folder, start)));
    }

    /// Whether the disk holds only a cache of it.
    pub fn is_archived(&self) -> bool {
        self.folder.archive.is_some()
    }

    /// Frees the disk of the closed segments that are in an archive too.
    pub fn evict(&self) -> Result<(), Error> {
        let _removing = self.removing.lock().unwrap_or_else(PoisonError::into_inner);
        let closed: Vec<_> = self.index().segments.iter().rev().skip(1).map(|segment| segment.start).collect();
        closed
            .into_iter()
            .filter(|_| self.is_archived())
            .try_for_each(|start| segment::remove(&segment::path(&self.folder, start)))
    }

    /// About how many bytes lie after `position`.
    pub fn bytes_after(&self, position: Position) -> u64 {
        let index = self.index();
        let Some(holder) = index.around(position).0 else {
            return index.segments.iter().filter(|segment| segment.start > position).map(|it| it.length).sum();
        };
        let from_holder = index.segments.iter().filter(|segment| segment.start >= holder.start);
        let passed = holder.mark_before(position).map_or(0, |mark| mark.offset);
        from_holder.map(|segment| segment.length).sum::<u64>().saturating_sub(passed)
    }

    /// `oldest` gives the oldest segment's start for as long as that is to go.
    pub(crate) fn remove_while(&self, oldest: impl Fn(&Index) -> Option<Position>) -> Result<(), Error> {
        loop {
            let Some(start) = oldest(&self.index()) else { return Ok(()) };
            self.folder.remove(start)?;
            Point::SegmentRemoved.pass();
            self.publish(|index| drop(index.segments.pop_front()));
        }
    }
}
