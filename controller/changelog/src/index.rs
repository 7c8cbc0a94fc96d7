//! What is known in memory about the durable part of the log. It does no I/O.

use std::collections::VecDeque;

use bytes::Bytes;
use spillway_proto::token::Position;
use spillway_proto::v1::{CommitTimes, Fault};

use crate::format::{Header, Times};
use crate::log::Head;
use crate::totals::Totals;

const MARKS_PER_SEGMENT: u64 = 128;
/// For all but the newest two, so that a large log takes little memory.
const MARKS_PER_OLD_SEGMENT: u64 = 32;
const DAY: i64 = 86_400_000_000;

/// A place between transactions, with the source's clock there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    pub position: Position,
    pub time: i64,
}

/// A segment, as its users see it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Listed {
    /// It holds what lies after `first`, up to and including `last`.
    pub first: Position,
    pub last: Position,
    pub commits: Option<CommitTimes>,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Index {
    /// Oldest first. The last is the active one.
    pub segments: VecDeque<Segment>,
    /// The resume state, source time and totals at the head.
    pub resume: Bytes,
    pub time: i64,
    pub totals: Totals,
    /// As in [`Header`].
    pub undercounted: bool,
    /// The generation's first block end.
    pub beginning: Option<Place>,
}

pub struct Segment {
    /// Whether the system may still hold it in memory for our sake.
    pub cached: bool,
    pub start: Position,
    /// Up to the end of its last durable run.
    pub length: u64,
    /// Our clock when its first run was written. Known for the active segment only.
    pub first_written: Option<i64>,
    pub last_written: i64,
    /// In a generation's first segment: where the generation before ended, and why.
    pub gap: Option<(Position, Fault)>,
    /// Where it can be read from, with the time from which no commit lies before that. A generation's history begins
    /// at its first block end.
    pub first: Option<Place>,
    pub commits: Option<CommitTimes>,
    /// Damage may have hidden some of `commits`.
    pub unsure: bool,
    /// The start of the segment that it was written after.
    previous: Option<Position>,
    /// Some ends of runs, always with the last, to shorten a seek.
    pub marks: Vec<Mark>,
}

/// The offset at which everything up to a position has been passed.
#[derive(Debug, Clone, Copy)]
pub struct Mark {
    pub position: Position,
    pub offset: u64,
    /// The source's clock there.
    pub time: i64,
    /// The newest of the segment's commits before it.
    pub newest: Option<i64>,
}

pub struct Run {
    pub end: Position,
    pub offset: u64,
    pub times: Times,
}

impl Segment {
    pub fn new(start: Position, length: u64, header: Option<&Header>, now: i64) -> Self {
        let gap = header.and_then(|header| Some((header.previous_end.parse().ok()?, header.gap.clone()?)));
        let previous = header.and_then(|header| header.previous_start.parse().ok());
        let time = header.map_or(now, |header| header.since);
        let first = (!start.commit.as_bytes().is_empty()).then_some(Place { position: start, time });
        let (first_written, commits, unsure, marks) = Default::default();
        Self {
            cached: true,
            start,
            length,
            first_written,
            last_written: now,
            gap,
            first,
            commits,
            unsure,
            previous,
            marks,
        }
    }

    pub fn add_run(&mut self, Run { end, offset, times }: Run, segment_bytes: u64) {
        if let Some(first) = &mut self.first {
            self.commits = CommitTimes::join(self.commits, times.commits);
            // A history that begins from another tool's slot begins in the past.
            if let Some(commits) = times.commits.filter(|_| first.position != self.start) {
                first.time = first.time.min(commits.oldest);
            }
        }
        self.first.get_or_insert(Place { position: end, time: times.end });
        if let [.., kept, last] = self.marks[..]
            && last.offset - kept.offset < segment_bytes / MARKS_PER_SEGMENT
        {
            self.marks.pop();
        }
        self.marks.push(Mark { position: end, offset, time: times.end, newest: self.commits.map(|it| it.newest) });
    }

    pub fn fewer_marks(&self) -> Vec<Mark> {
        let mut marks: Vec<_> = self.marks.iter().rev().copied().collect();
        marks.dedup_by(|earlier, kept| kept.offset - earlier.offset < self.length / MARKS_PER_OLD_SEGMENT);
        marks.into_iter().rev().collect()
    }

    /// The time from which no commit lies before a place in it, given the newest of its own that does.
    pub fn since(&self, newest: Option<i64>, clock: i64) -> i64 {
        // A clock that was once set far ahead must not put every later time out of range.
        let carried = self.first.map(|first| first.time).filter(|time| *time < clock.saturating_add(DAY));
        let hidden = (self.unsure || carried.is_none()).then_some(clock);
        carried.max(hidden).max(newest.map(|time| time.saturating_add(1))).unwrap_or(clock)
    }

    /// The end of its last run.
    pub fn end(&self) -> Option<Position> {
        self.marks.last().map(|mark| mark.position)
    }

    pub fn mark_before(&self, position: Position) -> Option<Mark> {
        self.marks[..self.marks.partition_point(|mark| mark.position <= position)].last().copied()
    }
}

impl Index {
    pub fn position(&self) -> Position {
        self.segments.back().map(|active| active.end().unwrap_or(active.start)).unwrap_or_default()
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.length).sum()
    }

    pub fn head(&self) -> Head {
        Head { position: self.position(), resume: self.resume.clone(), time: self.time, bytes: self.bytes() }
    }

    pub fn push(&mut self, segment: Segment) {
        self.segments.push_back(segment);
        if let Some(older) = self.segments.iter_mut().nth_back(2) {
            older.marks = older.fewer_marks();
        }
    }

    /// The segment in which whatever follows `position` would begin, and the segment after that.
    pub fn around(&self, position: Position) -> (Option<&Segment>, Option<&Segment>) {
        let next = self.segments.partition_point(|segment| segment.start <= position);
        let holder = next.checked_sub(1).and_then(|index| self.segments.get(index));
        (holder.filter(|segment| segment.start.generation == position.generation), self.segments.get(next))
    }

    /// The index of the oldest segment with no gap or missing segment between it and the head.
    pub fn unbroken(&self) -> usize {
        // A cut leaves a segment with a later start than the next one knows.
        let joined = |one: &Segment, next: &Segment| {
            one.start.generation == next.start.generation && next.previous.is_none_or(|previous| previous <= one.start)
        };
        (1..self.segments.len()).rfind(|&next| !joined(&self.segments[next - 1], &self.segments[next])).unwrap_or(0)
    }

    /// The segment that holds what follows `position`, if it is one of those.
    pub fn unbroken_from(&self, position: Position) -> Option<&Segment> {
        self.around(position).0.filter(|holder| holder.start >= self.segments[self.unbroken()].start)
    }

    pub fn add_run(&mut self, run: Run, written: i64, segment_bytes: u64) {
        let Some(active) = self.segments.back_mut() else { return };
        self.time = run.times.end;
        active.first_written.get_or_insert(written);
        (active.length, active.last_written) = (run.offset, written);
        active.add_run(run, segment_bytes);
        if active.start.commit.as_bytes().is_empty() {
            self.beginning = active.first;
        }
    }

    /// The header of a segment that starts at the head.
    pub fn header(&self) -> Header {
        let since = |active: &Segment| active.since(active.commits.map(|commits| commits.newest), self.time);
        Header {
            resume: self.resume.clone(),
            time: self.time,
            totals: self.totals.clone(),
            undercounted: self.undercounted,
            since: self.segments.back().map_or(self.time, since),
            beginning: self.beginning.map(|beginning| beginning.position.to_string()).unwrap_or_default(),
            beginning_time: self.beginning.map_or(0, |beginning| beginning.time),
            ..Header::default()
        }
    }

    pub fn stand_at(&mut self, header: Header) {
        (self.beginning, self.undercounted) = (header.beginning(), header.undercounted);
        (self.resume, self.time, self.totals) = (header.resume, header.time, header.totals);
    }
}
