//! How many changes the log has captured for each table.

use std::collections::HashMap;
use std::sync::Arc;

use spillway_proto::block::{Record, Records};
use spillway_proto::token::{Ordinal, Position};

use crate::error::Error;
use crate::format::{Description, Kind};
use crate::log::ChangeLog;
use crate::segment::{FIRST_FRAME, SegmentFile};

type Totals = HashMap<u64, u64>;

impl ChangeLog {
    /// The changes of each table id since the head's generation began. Trimming does not lower them.
    pub fn totals(&self) -> HashMap<u64, u64> {
        self.index().totals.clone()
    }

    /// The same in `position`'s generation, counting only the commits at or before it.
    pub fn totals_at(self: &Arc<Self>, position: Position) -> Result<HashMap<u64, u64>, Error> {
        let index = self.index();
        let (head, next) = (index.position(), index.around(position).1);
        if position.generation == head.generation && position >= head {
            return Ok(index.totals.clone());
        }
        let goes_on = next.is_some_and(|next| next.start.generation == position.generation);
        drop(index);

        let mut file = self.segment_at(position)?;
        match self.noting_damage(count(&mut file, position.commit))? {
            // The segment ends short of the position, so the one after it is lost.
            (_, false) if goes_on => Err(Error::Missing { after: position }),
            (totals, _) => Ok(totals),
        }
    }
}

/// The totals at `commit`, and whether the segment reaches that far.
fn count(file: &mut SegmentFile, commit: Ordinal) -> Result<(Totals, bool), Error> {
    let (mut totals, mut changed) = (file.header()?.totals, Totals::new());
    let (mut run, mut offset, mut reached) = (FIRST_FRAME, FIRST_FRAME, file.start.commit);
    while reached < commit && offset < file.limit {
        let frame = file.frame(offset)?;
        offset = frame.end();
        match frame.kind {
            Kind::Header | Kind::Schema => {}
            Kind::Closed { through } if through > commit => {
                count_records(file, run..offset, commit, &mut totals)?;
                reached = through;
            }
            Kind::Open => changed.extend(file.description::<Description>(&frame)?.totals()),
            Kind::Closed { through } => {
                totals.extend(changed.drain().chain(file.description::<Description>(&frame)?.totals()));
                (run, reached) = (offset, through);
            }
        }
    }
    Ok((totals, reached >= commit))
}

/// Adds the changes at or before `last` from the run that goes past it.
fn count_records(
    file: &mut SegmentFile,
    mut run: std::ops::Range<u64>,
    last: Ordinal,
    totals: &mut Totals,
) -> Result<(), Error> {
    while !run.is_empty() {
        let frame = file.frame(run.start)?;
        run.start = frame.end();
        if matches!(frame.kind, Kind::Header | Kind::Schema) {
            continue;
        }
        let description: Description = file.description(&frame)?;
        for record in Records(&file.records(&frame)?) {
            match record.map_err(|_| file.corrupt(frame.offset))? {
                Record::Begin { commit, .. } if commit > last => return Ok(()),
                Record::Begin { .. } => {}
                Record::Change { table, .. } => {
                    let table = description.tables.get(table).ok_or_else(|| file.corrupt(frame.offset))?;
                    *totals.entry(table.id).or_default() += 1;
                }
            }
        }
    }
    Ok(())
}
