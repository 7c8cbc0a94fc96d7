//! The log as its owner sees it: appending, rolling and generations.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use spillway_proto::crash::Point;
use spillway_proto::fault::Reason;
use spillway_proto::now;
use spillway_proto::token::{Durable, Position};
use spillway_proto::v1::{Block, Fault, TableSchema};
use tokio::sync::watch;

use crate::appender::{self, Appender, Checked, SchemaKey};
use crate::error::Error;
use crate::folder::{Archive, Folder};
use crate::format::{Header, StoredMark};
use crate::index::{Index, Segment};
use crate::recovery::{Recovered, recover};
use crate::segment;

const SEGMENT_BYTES: u64 = 32 << 20;
const SMALLEST_SEGMENT_BYTES: u64 = 64 << 10;
const SECONDS_UNTIL_2020: i64 = 1_577_836_800;

/// The highest generation of any log in this process. Only its generation tells whose a token is.
static LAST_GENERATION: AtomicU32 = AtomicU32::new(0);

/// The last durable block end.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Head {
    /// Its generation is 0 before the first. Its commit, like `resume`, is empty until a block of it is closed.
    pub position: Position,
    pub resume: Bytes,
    pub time: i64,
    /// The size on disk, without a transaction that is still being received.
    pub bytes: u64,
}

/// One source's log. It takes one appender and any number of readers at a time.
pub struct ChangeLog {
    pub(crate) folder: Folder,
    segment_bytes: AtomicU64,
    /// Held while segments are removed or replaced, and taken before `writing`.
    pub(crate) removing: Mutex<()>,
    /// Held during writes, and taken before `index`.
    writing: Mutex<Writing>,
    /// Never held during I/O, so readers do not wait for a sync.
    index: Mutex<Index>,
    /// Asks for a new segment before the next run, whatever the size of the active one.
    roll_soon: AtomicBool,
    head: watch::Sender<Head>,
}

struct Writing {
    /// Absent before the first generation.
    appender: Option<Appender>,
    /// Every schema sent since the log was opened. An agent sends its schemas again on each call.
    schemas: HashMap<SchemaKey, TableSchema>,
}

impl ChangeLog {
    /// Opens the log, creating it if need be, and drops a torn tail and any half-received transaction.
    pub fn open(folder: &Path) -> Result<Arc<ChangeLog>, Error> {
        Self::open_with(folder, SEGMENT_BYTES)
    }

    /// Opens the log that is in the archive. `folder` must have no segments.
    pub fn open_from(archive: Arc<dyn Archive>, folder: &Path) -> Result<Arc<ChangeLog>, Error> {
        Self::open_in(Folder { path: folder.into(), archive: Some(archive) }, SEGMENT_BYTES)
    }

    pub(crate) fn open_with(folder: &Path, segment_bytes: u64) -> Result<Arc<ChangeLog>, Error> {
        Self::open_in(Folder { path: folder.into(), archive: None }, segment_bytes)
    }

    fn open_in(folder: Folder, segment_bytes: u64) -> Result<Arc<ChangeLog>, Error> {
        let Recovered { index, appender, damaged, head_lost } = recover(&folder, segment_bytes)?;
        LAST_GENERATION.fetch_max(index.position().generation, Ordering::Relaxed);
        let log = Self {
            folder,
            segment_bytes: segment_bytes.into(),
            removing: Mutex::default(),
            writing: Mutex::new(Writing { appender, schemas: HashMap::new() }),
            head: watch::Sender::new(index.head()),
            index: Mutex::new(index),
            roll_soon: AtomicBool::new(damaged),
        };
        // With no resume state the agent starts at the source's present, which must not pass for the same history.
        if let Some(error) = head_lost {
            log.begin_generation(Some(Reason::LogCorrupt.fault(format!("The last position is lost: {error}."))))?;
        }
        Ok(Arc::new(log))
    }

    pub fn head(&self) -> watch::Receiver<Head> {
        self.head.subscribe()
    }

    /// Starts a new history, durably. `gap` is why the last one ended. Numbers follow the clock, so that none is
    /// used twice even if the folder is lost, and no two sources share one.
    pub fn begin_generation(&self, gap: Option<Fault>) -> Result<u32, Error> {
        let mut writing = self.writing();
        let previous = self.index().position();
        let clock = u32::try_from(now() / 1_000_000 - SECONDS_UNTIL_2020).unwrap_or(0);
        LAST_GENERATION.fetch_max(clock.saturating_sub(1), Ordering::Relaxed);
        let generation = loop {
            let next = LAST_GENERATION.fetch_add(1, Ordering::Relaxed).saturating_add(1);
            if self.folder.reserve(next)? {
                break next;
            }
        };
        let gap = gap.unwrap_or_else(|| Reason::LogGap.fault("The source's history was begun again."));
        let header = Header { previous_end: previous.to_string(), gap: Some(gap), ..Header::default() };
        self.begin_segment(&mut writing, Position { generation, ..Position::default() }, header)?;
        Point::HistoryBegun.pass();
        Ok(generation)
    }

    /// Writes the blocks. If any has an end, syncs once, then publishes the head and returns it. After an error the
    /// log ends at its head, and can be appended to from there.
    pub fn append(&self, blocks: &[Block]) -> Result<Option<Durable<Position>>, Error> {
        let mut writing = self.writing();
        let appended = self.try_append(&mut writing, blocks);
        if let (Err(_), Some(appender)) = (&appended, &mut writing.appender) {
            // The first error says more, and a cut that fails is made again before the next write.
            let _ = appender.discard();
        }
        appended
    }

    /// Forgets the blocks after the head.
    pub fn discard_open(&self) -> Result<(), Error> {
        self.writing().appender.as_mut().map_or(Ok(()), Appender::discard)
    }

    /// The size of the blocks after the head.
    pub fn open_bytes(&self) -> u64 {
        self.writing().appender.as_ref().map_or(0, Appender::open_bytes)
    }

    /// Sizes the segments to come, so that a log of `max_bytes` gives up only a small part at a time.
    pub fn fit_segments_to(&self, max_bytes: u64) {
        self.segment_bytes.store((max_bytes / 8).clamp(SMALLEST_SEGMENT_BYTES, SEGMENT_BYTES), Ordering::Relaxed);
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes.load(Ordering::Relaxed)
    }

    /// Whether the history is about to begin, and another came before it.
    pub fn begins_anew(&self) -> bool {
        let index = self.index();
        let ended = index.segments.back().and_then(|active| active.gap.as_ref());
        index.beginning.is_none() && ended.is_some_and(|(end, _)| end.generation > 0)
    }

    /// The time from which retention counts for what follows `after`. `None` unless the log still holds all of it,
    /// up to the head and in one generation. It does no I/O, so it does not look for damage.
    pub fn kept_since(&self, after: Position) -> Option<i64> {
        let index = self.index();
        let holder = index.unbroken_from(after)?;
        Some(if index.around(after).1.is_some() { holder.last_written } else { now() })
    }

    fn try_append(&self, writing: &mut Writing, blocks: &[Block]) -> Result<Option<Durable<Position>>, Error> {
        let head = self.index().position();
        let blocks = appender::check(blocks, head.commit, &writing.schemas)?;
        // Written apart, so that segments roll even if every call stops in the middle of a transaction.
        let closed = blocks.iter().rposition(|checked| checked.block.end.is_some()).map_or(0, |last| last + 1);
        let (runs, open) = blocks.split_at(closed);
        let durable = self.write(writing, runs)?;
        self.write(writing, open)?;
        Ok(durable)
    }

    /// Writes blocks, and makes them durable if the last one ends a run.
    fn write(&self, writing: &mut Writing, blocks: &[Checked]) -> Result<Option<Durable<Position>>, Error> {
        let Some(last) = blocks.last() else { return Ok(None) };
        self.roll_if_due(writing)?;
        let appender =
            writing.appender.as_mut().ok_or_else(|| Error::Protocol("a block before its history began".into()))?;
        let written = now();
        appender.write(blocks, &mut writing.schemas, written)?;
        let Some(end) = &last.block.end else { return Ok(None) };
        let start = appender.start;
        let (runs, totals) = appender.sync(|range| self.folder.archive(start, range))?;
        // Copied, or it would keep the whole of the received message alive.
        let resume = Bytes::copy_from_slice(&end.resume);
        let head = self.publish(|index| {
            runs.into_iter().for_each(|run| index.add_run(run, written, self.segment_bytes()));
            index.resume = resume;
            index.totals.extend(totals);
        });
        Ok(Some(Durable::after_flush(head)))
    }

    fn roll_if_due(&self, writing: &mut Writing) -> Result<(), Error> {
        let Some(appender) = writing.appender.as_ref().filter(|appender| !appender.in_run()) else { return Ok(()) };
        if appender.length() < self.segment_bytes() && !self.roll_soon.load(Ordering::Relaxed) {
            return Ok(());
        }
        let index = self.index();
        // Segments are named after their start, so one with no run cannot be followed by another.
        if index.segments.back().is_some_and(|active| active.first_written.is_none()) {
            return Ok(());
        }
        let (start, header) = (index.position(), index.header());
        drop(index);
        self.begin_segment(writing, start, header)
    }

    fn begin_segment(&self, writing: &mut Writing, start: Position, mut header: Header) -> Result<(), Error> {
        writing.appender.as_mut().map_or(Ok(()), Appender::discard)?;
        header.start = start.to_string();
        if let Some(active) = self.index().segments.back() {
            (header.previous_start, header.previous_written) = (active.start.to_string(), active.last_written);
            (header.previous_commits, header.previous_unsure) = (active.commits, active.unsure);
            header.previous_marks = active.fewer_marks().into_iter().map(StoredMark::new).collect();
        }
        let (file, length) = segment::create(&self.folder, start, &header, |_, length| Ok(length))?;
        writing.appender = Some(Appender::new(&self.folder, start, file, length, header.totals.clone()));
        self.roll_soon.store(false, Ordering::Relaxed);
        self.publish(|index| {
            index.push(Segment::new(start, length, Some(&header), now()));
            index.stand_at(header);
        });
        Ok(())
    }

    /// Begins a new segment now or, in the middle of a run, after it.
    pub(crate) fn roll(&self) -> Result<(), Error> {
        self.roll_soon.store(true, Ordering::Relaxed);
        self.roll_if_due(&mut self.writing())
    }

    pub(crate) fn publish(&self, change: impl FnOnce(&mut Index)) -> Position {
        let mut index = self.index();
        change(&mut index);
        self.head.send_replace(index.head());
        index.position()
    }

    /// Damage to the active segment must not spread to later blocks, which would share its schemas or its removal.
    pub(crate) fn noting_damage<T>(&self, read: Result<T, Error>) -> Result<T, Error> {
        let Err(error) = &read else { return read };
        let hit = self.index().segments.back().is_some_and(|active| match error {
            Error::Corrupt { file, .. } => *file == segment::path(&self.folder, active.start),
            Error::Missing { after } => *after == active.start,
            _ => false,
        });
        self.roll_soon.fetch_or(hit, Ordering::Relaxed);
        read
    }

    /// Leaves a damaged active segment now, since an idle source may send nothing that would.
    pub(crate) fn leave_damage(&self) -> Result<(), Error> {
        if self.roll_soon.load(Ordering::Relaxed) { self.roll_if_due(&mut self.writing()) } else { Ok(()) }
    }

    pub(crate) fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn writing(&self) -> MutexGuard<'_, Writing> {
        self.writing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
