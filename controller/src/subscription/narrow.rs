//! Finding the rows that a target refuses. A row is at fault only if it fails alone, in source order.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use bumpalo::Bump;
use spillway_proto::block::Change;
use spillway_proto::fault::Reason;
use spillway_proto::row::Row;
use spillway_proto::v1::Fault;
use spillway_target::{Error, Load, Part, Write, Writer};

use super::pipeline::{Batch, Outcome, Pipeline, Plan};
use crate::policy::Rules;
use crate::quarantine::{Entry, Quarantine};

/// The parts still to be tried, in order. A part that fails is halved.
pub struct Parts(Vec<Range<usize>>);

impl Parts {
    pub fn of(count: usize) -> Self {
        Self(Vec::from_iter((count > 0).then_some(0..count)))
    }

    pub fn pop(&mut self) -> Option<Range<usize>> {
        self.0.pop()
    }

    /// Returns the part's only place, or puts its halves next in line.
    pub fn failed(&mut self, part: &Range<usize>) -> Option<usize> {
        if part.len() == 1 {
            return Some(part.start);
        }
        let middle = part.start + part.len() / 2;
        self.0.extend([middle..part.end, part.start..middle]);
        None
    }

    /// Puts the part next in line, cut so that each of `places` stands alone. With none it does nothing, and says so.
    fn isolate(&mut self, part: &Range<usize>, places: BTreeSet<usize>) -> bool {
        if places.is_empty() {
            return false;
        }
        let mut cuts = vec![part.start];
        cuts.extend(places.into_iter().flat_map(|place| [place, place + 1]).chain([part.end]));
        self.0.extend(cuts.windows(2).rev().map(|ends| ends[0]..ends[1]).filter(|part| !part.is_empty()));
        true
    }
}

/// Writes a table's changes and diverts those that the target refuses. Also says whether any write failed.
pub async fn write_with_care(
    pipeline: &Pipeline,
    batch: &mut Batch<'_>,
    rules: &Rules,
    writer: &mut dyn Writer,
    quarantine: &mut Quarantine,
) -> Result<(Outcome, bool)> {
    let (mut parts, mut outcome, mut failed) = (Parts::of(batch.items.len()), Outcome::default(), false);
    let mut has_asked = false;
    while let Some(part) = parts.pop() {
        let arena = Bump::new();
        // Each part is planned only once those before it are settled, as they may have opened entries for its keys.
        quarantine.begin_trial();
        let mut plan = pipeline.plan(batch, part.clone(), None, rules, quarantine, &arena)?;
        if !plan.unjudged.is_empty() {
            quarantine.end_trial(false)?;
            batch.judge_too(pipeline, &plan.unjudged).await?;
            parts.0.push(part);
            continue;
        }
        if let Some(entry) = plan.blocked_by {
            quarantine.end_trial(false)?;
            if parts.failed(&part).is_some() {
                take_back(pipeline, entry, writer, quarantine).await?;
                parts.0.push(part);
            }
            continue;
        }
        // Folding may make a bad row unnecessary, so unless there is nothing to fold, a refusal has to come first.
        if !has_asked && plan.writes.iter().all(|write| matches!(write, Write::Insert(_))) {
            has_asked = true;
            if parts.isolate(&part, suspects(pipeline, &plan, writer).await?) {
                quarantine.end_trial(false)?;
                continue;
            }
        }
        let written = if plan.writes.is_empty() { Ok(0) } else { writer.write_with_care(plan.part(pipeline)).await };
        quarantine.end_trial(written.is_ok())?;
        match written {
            Ok(drift) => {
                plan.outcome.ledger.drift += drift;
                outcome += plan.outcome;
            }
            Err(Error::Refused(fault)) => {
                failed = true;
                if !std::mem::replace(&mut has_asked, true)
                    && parts.isolate(&part, suspects(pipeline, &plan, writer).await?)
                {
                    continue;
                }
                match parts.failed(&part).map(|place| batch.items[place].change) {
                    None => {}
                    Some(Change::Truncate) => return Err(table_refuses("be emptied", &fault)),
                    Some(_) => outcome += pipeline.plan(batch, part, Some(*fault), rules, quarantine, &arena)?.outcome,
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok((outcome, failed))
}

/// The places in the batch of the items that the target expects to refuse.
async fn suspects(pipeline: &Pipeline, plan: &Plan<'_>, writer: &mut dyn Writer) -> Result<BTreeSet<usize>> {
    Ok(writer.suspects(plan.part(pipeline)).await?.into_iter().map(|write| plan.places[write]).collect())
}

/// Moves an entry's older row off the target, keeping the values that the entry lacks.
async fn take_back(
    pipeline: &Pipeline,
    mut entry: Entry,
    writer: &mut dyn Writer,
    quarantine: &mut Quarantine,
) -> Result<()> {
    let (arena, held) = (Bump::new(), entry.held.take().unwrap_or_default());
    let key = pipeline.target_key(Row(&held), &arena, &mut Vec::new());
    if let Some(key) = key
        && let Some(row) = writer.read(&*pipeline.table, key).await?
    {
        entry.salvage(Row(&row));
        // If the target refuses this, it refuses the row that wants the key too, and that one is diverted.
        let delete = Part { table: &*pipeline.table, writes: &[Write::Delete(key)], stamps: &[] };
        if let Err(error) = writer.write_with_care(delete).await
            && !matches!(error, Error::Refused(_))
        {
            return Err(error.into());
        }
    }
    quarantine.unhold(&entry)
}

/// Adds rows to a load, each given as the source has it and as it was coerced. Returns those that were refused.
pub async fn add<'a>(
    load: &dyn Load,
    rows: &[(Row<'a>, Row<'a>)],
    writer: &mut dyn Writer,
) -> Result<Vec<(Row<'a>, Fault)>, Error> {
    let (mut parts, mut refused) = (Parts::of(rows.len()), Vec::new());
    while let Some(part) = parts.pop() {
        match writer.add(load, &rows[part.clone()].iter().map(|(_, coerced)| *coerced).collect::<Vec<_>>()).await {
            Ok(()) => {}
            Err(Error::Refused(fault)) => refused.extend(parts.failed(&part).map(|place| (rows[place].0, *fault))),
            Err(error) => return Err(error),
        }
    }
    Ok(refused)
}

/// A refusal that no single row can be blamed for.
pub fn table_refuses(what: &str, refusal: &Fault) -> anyhow::Error {
    let message = format!("The target table refuses to {what}. {}", refusal.message);
    Error::Table(Box::new(Reason::TargetMismatch.fault(message))).into()
}
