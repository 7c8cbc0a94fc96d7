//! The target's checkpoint gives way to the restart point, in one commit.
//!
//! The life cycle learns first which tables need a refresh, and last that the point is done. After a crash in between,
//! the checkpoint says whether the commit happened.

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::fault::Reason;
use spillway_proto::token::Position;
use spillway_proto::v1::TableName;
use spillway_target::{Checkpoint, Error, Ledger, TableCheckpoint, Target};
use tokio::task::block_in_place;

use crate::lifecycle::{Event, Fate, Happening, Passage, Restarting};
use crate::lock;
use crate::source::Link;
use crate::subscription::commit::Commit;
use crate::subscription::session::Session;
use crate::subscription::{Spec, Subscription};

impl Session<'_> {
    /// Comes before any table follows the log.
    pub(in crate::subscription) async fn follow_restart(&mut self) -> Result<()> {
        let (subscription, progress) = (self.subscription, self.cursors.progress());
        let restart = subscription.restart();
        let due = restart.due(progress);
        // A checkpoint that is ahead of a restored data folder keeps its revision.
        let revision = restart.revision.max(progress.revision + u64::from(due.is_some()));
        self.cursors.revise(revision, restart.set_at);
        let mut events = match due {
            Some(point) => self.cold_start(point, restart.forward_only).await?,
            None => Vec::new(),
        };
        if let Some(point) = restart.point.filter(|_| restart.pending) {
            let mut standing = lock(&subscription.standing);
            standing.need = standing.need.min(point);
            drop(standing);
            subscription.save_standing();
        }
        events.push(Event::Restart(Restarting::Done { set_at: restart.set_at, revision }));
        subscription.handle(&self.rules, events).map(drop)
    }

    /// Returns what the life cycle may only learn once the commit is made.
    async fn cold_start(&mut self, point: Position, forward_only: bool) -> Result<Vec<Event>> {
        let subscription = self.subscription;
        Point::RestartStored.pass();
        let cause = "its quarantine entries cannot follow the target back in time";
        let doubted = self.doubts.keys().map(|name| Event::Table(name.clone(), Happening::Rewritten(cause.into())));
        subscription.handle(&self.rules, doubted.collect::<Vec<_>>())?;
        let totals = block_in_place(|| subscription.source.log.totals_at(point)).or_else(|error| match error {
            // The point has left the log since it was set, which each table is about to meet as a fault.
            spillway_changelog::Error::Missing { .. } => Ok(Default::default()),
            error => Err(error),
        })?;
        let fates = block_in_place(|| subscription.fates(point, forward_only, &totals))?;
        if fates.values().any(|fate| matches!(fate, Fate::Skips { gap: true, .. })) {
            let mut view = subscription.source.view();
            drop(view.wait_for(|view| view.catalog.is_some() && !matches!(view.link, Link::Connecting)).await);
        }
        self.cursors.restart(point);
        let mut rewound = Vec::new();
        for (name, fate) in fates {
            let Some(was) = self.cursors.tables().get(&name).cloned() else { continue };
            let at_point = totals.get(&was.table_id).copied().unwrap_or_default();
            let mut table = TableCheckpoint {
                cursor: point,
                seen: at_point.changes,
                seen_deletes: at_point.deletes,
                ..was.clone()
            };
            match fate {
                Fate::Stays => continue,
                Fate::Refreshes { cause, .. } => {
                    let happening = Happening::Rewritten(format!("it cannot be rewound, as {cause}"));
                    subscription.handle(&self.rules, [Event::Table(name, happening)])?;
                    continue;
                }
                Fate::Replays(0) | Fate::Skips { changes: 0, gap: false } => {}
                Fate::Replays(changes) => {
                    table.replays_until = was.replays_until.max(was.cursor);
                    let message = "goes back to the restart point, and applies its changes again".into();
                    self.note("restart_point", &name, message, Some(changes));
                    rewound.push(Event::Table(name.clone(), Happening::Rewound(point)));
                }
                Fate::Skips { changes, gap } => {
                    table.ledger += Ledger { captured: changes, ignored: changes, ..Ledger::default() };
                    if gap {
                        (table.floor, table.replays_until) = Default::default();
                    }
                    self.cursors.amend(&name, |now| *now = table);
                    self.skip(&name, was.cursor, changes, gap)?;
                    continue;
                }
            }
            self.cursors.amend(&name, |now| *now = table);
        }
        self.commit(Commit::Durably).await?;
        Point::RestartCommitted.pass();
        Ok(rewound)
    }

    fn skip(&mut self, name: &TableName, from: Position, changes: u64, gap: bool) -> Result<()> {
        let message = match gap {
            true => format!("A restart point skipped a gap in the source's history, and {changes} captured changes."),
            false => "A restart point skipped changes.".into(),
        };
        if gap {
            self.adopt_continuity(name)?;
        }
        self.note_passed(name, Passage::Ignore, (!gap).then_some(changes), &Reason::Skipped.fault(message).at(from))
    }
}

impl Subscription {
    /// A restart point is the operator's word for where a target stands that has lost its checkpoint. The tables are
    /// claimed again and get the checkpoints that they were last seen with, which then give way to the point.
    pub(in crate::subscription) async fn reclaim(
        &self,
        spec: &Spec,
        target: &dyn Target,
        checkpoint: &mut Checkpoint,
    ) -> Result<()> {
        let (state, patterns) = (lock(&self.state).clone(), spec.patterns());
        if !state.is_running() || state.restart.due(&checkpoint.progress).is_none() {
            return Ok(());
        }
        let (entries, mut events) = (lock(&self.browser).open_entries()?, Vec::new());
        for (name, _) in state.tables.iter().filter(|(name, table)| table.phase.has_place() && patterns.matches(name)) {
            if matches!(checkpoint.tables.get(name), Some(Some(_))) {
                continue;
            }
            let claimed = match self.layout(name)? {
                Some(layout) => target.adopt(&layout, false).await,
                None => Ok(false),
            };
            let known = match claimed {
                Ok(true) => {
                    let replays_until = self.source.head();
                    let known = lock(&self.standing).loaded(name);
                    let known = known.map(|known| TableCheckpoint { level: false, replays_until, ..known });
                    checkpoint.tables.insert(name.clone(), known.clone());
                    known.is_some()
                }
                // The refresh meets the same fault, and the policy answers it.
                Ok(false) | Err(Error::Table(_) | Error::Refused(_)) => false,
                Err(outage) => return Err(outage.into()),
            };
            let happening = if !known || self.is_keyless(name)? || entries.get(name).is_some_and(|open| *open > 0) {
                Happening::Rewritten("the target lost its checkpoint, and a replay cannot make up for that".into())
            } else if state.restart.forward_only {
                Happening::Passed(Reason::Skipped.fault("A restart point skipped what the target may have lost."))
            } else {
                continue;
            };
            events.push(Event::Table(name.clone(), happening));
        }
        self.handle(&self.rules(), events).map(drop)
    }
}
