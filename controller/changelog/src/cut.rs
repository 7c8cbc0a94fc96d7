//! Erasing everything up to an exact position, whoever needs it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, PoisonError};

use spillway_proto::block::{BlockWriter, Record, Records};
use spillway_proto::crash::Point;
use spillway_proto::token::{Ordinal, Position};
use spillway_proto::v1::{Block, BlockEnd, TableSchema};

use crate::appender::{self, Appender};
use crate::error::{Error, failed_to};
use crate::format::{Description, Frame, Header, Kind};
use crate::index::{Index, Segment};
use crate::log::ChangeLog;
use crate::recovery::read_runs;
use crate::seek::behind;
use crate::segment::{self, SegmentFile};

/// The segment that holds `position` together with something before it.
fn straddling(index: &Index, position: Position) -> Option<&Segment> {
    index.around(position).0.filter(|holder| holder.first.is_some_and(|first| first.position < position))
}

impl ChangeLog {
    /// About how many bytes [`ChangeLog::cut`] would remove. Zero only if it would do nothing.
    pub fn bytes_through(&self, position: Position) -> Result<u64, Error> {
        let index = self.index();
        let holder = index.around(position).0.map_or(position, |holder| holder.start);
        let whole = index.segments.iter().filter(|segment| segment.start < holder).map(|it| it.length).sum();
        let Some((start, length)) = straddling(&index, position).map(|it| (it.start, it.length)) else {
            return Ok(whole);
        };
        drop(index);
        let mut file = SegmentFile::open(&self.folder, start, length)?;
        Ok(whole + behind(&mut file, None, |commit| commit <= position.commit)?.offset)
    }

    /// Durably removes every change up to and including `position`, which must not lie past the head. The segment
    /// that holds it is written anew.
    pub fn cut(self: &Arc<Self>, position: Position) -> Result<(), Error> {
        let _removing = self.removing.lock().unwrap_or_else(PoisonError::into_inner);
        let spent = |index: &Index| {
            let (oldest, next) = (index.segments.front()?, index.segments.get(1)?);
            (next.start <= position).then_some(oldest.start)
        };
        let in_active = || {
            let index = self.index();
            index.around(position).1.is_none() && straddling(&index, position).is_some()
        };
        if in_active() {
            self.roll()?;
            if in_active() {
                return Err(Error::Busy);
            }
        }
        self.remove_while(spent)?;
        let oldest = straddling(&self.index(), position).map(|oldest| (oldest.start, oldest.length));
        if let Some((start, length)) = oldest {
            self.rewrite(SegmentFile::open(&self.folder, start, length)?, position)?;
        }
        segment::sync_folder(&self.folder.path)
    }

    /// Replaces the oldest segment with its part after `start`.
    fn rewrite(self: &Arc<Self>, mut old: SegmentFile, start: Position) -> Result<(), Error> {
        let (behind, reckoning) = (behind(&mut old, None, |commit| commit <= start.commit)?, self.reckon(start)?);
        let index = self.index();
        let oldest = index.segments.front().ok_or(Error::Missing { after: start })?;
        let since = oldest.since(behind.newest_commit, oldest.marks.last().map_or(index.time, |last| last.time));
        let last_written = oldest.last_written;
        drop(index);
        let (totals, undercounted) = (reckoning.totals, !reckoning.exact);
        let header = Header { start: start.to_string(), since, totals, undercounted, cut: true, ..Header::default() };

        let fill = |file: &File, length| {
            let file = file.try_clone().map_err(failed_to("rewrite", &self.folder.path))?;
            let mut appender = Appender::new(&self.folder, start, file, length, header.totals.clone());
            copy(&mut old, behind.offset, start.commit, &mut appender)?;
            appender.sync(|_| Ok(())).map(|_| appender.length())
        };
        let (_, length) = segment::create(&self.folder, start, &header, fill)?;
        let mut rewritten = Segment::new(start, length, Some(&header), last_written);
        read_runs(&mut rewritten, &mut SegmentFile::open(&self.folder, start, length)?)?;
        self.publish(|index| index.segments[0] = rewritten);
        // After a crash here, the new header has the old file removed on opening.
        Point::SegmentRewritten.pass();
        self.folder.remove(old.start)
    }
}

/// Appends the blocks from `offset` on, without the commits up to `last`.
fn copy(old: &mut SegmentFile, mut offset: u64, last: Ordinal, appender: &mut Appender) -> Result<(), Error> {
    let (mut read, mut written) = (HashMap::new(), HashMap::new());
    while offset < old.limit {
        let frame = old.frame(offset)?;
        offset = frame.end();
        if matches!(frame.kind, Kind::Header | Kind::Schema) {
            continue;
        }
        let description: Description = old.description(&frame)?;
        let mut tables = Vec::new();
        for table in &description.tables {
            let known = read.get(&table.schema_offset).cloned();
            tables.push(known.map_or_else(|| old.schema(table.schema_offset).map(Arc::new), Ok)?);
        }
        read.extend(description.tables.iter().map(|table| table.schema_offset).zip(tables.iter().cloned()));
        let blocks = [block_after(old, &frame, &description, &tables, last)?];
        appender.write(&appender::check(&blocks, last, &written)?, &mut written, description.written)?;
    }
    Ok(())
}

fn block_after(
    old: &mut SegmentFile,
    frame: &Frame,
    description: &Description,
    tables: &[Arc<TableSchema>],
    last: Ordinal,
) -> Result<Block, Error> {
    let (mut writer, mut kept) = (BlockWriter::default(), false);
    for record in Records(&old.records(frame)?) {
        match record.map_err(|_| old.corrupt(frame.offset))? {
            Record::Begin { commit, time } => {
                kept = commit > last;
                writer.begin(commit, time);
            }
            Record::Change { table, ordinal, change } if kept => {
                writer.push(tables.get(table).ok_or_else(|| old.corrupt(frame.offset))?, ordinal, change);
            }
            Record::Change { .. } => {}
        }
    }
    let Kind::Closed { through } = frame.kind else { return Ok(writer.finish(None)) };
    let (through, resume) = (through.as_bytes().to_vec().into(), description.resume.clone());
    Ok(writer.finish(Some(BlockEnd { through, resume, time: frame.times.end })))
}
