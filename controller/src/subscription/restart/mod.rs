//! Restart points. Setting one only stores it and ends the session; the next session makes the `cold_start`.
//! A subscription with no load has a `beginning` at one.

pub mod beginning;
mod cold_start;
pub mod replay;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use spillway_changelog::Totals;
use spillway_proto::token::{Ordinal, Position};
use spillway_proto::v1::log_point::Point;
use spillway_proto::v1::{
    GetRestartPointResponse, LogPoint, RestartBound, SetRestartPointResponse, TableName, TableRestart,
};
use spillway_target::TableCheckpoint;
use tokio::task::block_in_place;
use tokio::time::timeout;
use tonic::Status;

use super::{Subscription, feed};
use crate::lifecycle::{Event, Facts, Fate, Phase, Restart, Restarting, TableState, fate};
use crate::source::Link;
use crate::source::points::{Place, Range};
use crate::{internal, lock};

/// How long a command waits for an agent to say how the source stands, and for a running subscription to move.
const PATIENCE: Duration = Duration::from_secs(5);

/// Making a slot waits for the source's open transactions.
const NEW_HISTORY_PATIENCE: Duration = Duration::from_secs(30);

/// Tables by their names and their ids in the source.
type Tables = Vec<(TableName, u64)>;

impl Subscription {
    pub(super) fn restart(&self) -> Restart {
        lock(&self.state).restart
    }

    pub fn restart_point(&self) -> GetRestartPointResponse {
        let Restart { revision, point, set_at, pending, .. } = self.restart();
        let offer = self.offer(&self.placed_ids());
        let applied = lock(&self.standing).progress.cursor;
        let bound = |place: Place| RestartBound { token: place.position.to_string(), time: place.time };
        GetRestartPointResponse {
            revision,
            token: point.map(|point| point.to_string()).unwrap_or_default(),
            set_at: point.map(|_| set_at),
            pending,
            applied_token: if applied.generation == 0 { String::new() } else { applied.to_string() },
            applied_time: block_in_place(|| feed::next_commit_time(&self.source.log, applied)),
            earliest: offer.map(|offer| bound(offer.earliest)),
            latest: offer.map(|offer| bound(offer.latest)),
        }
    }

    pub async fn set_restart_point(
        &self,
        asked: &LogPoint,
        forward_only: bool,
        dry_run: bool,
    ) -> Result<SetRestartPointResponse, Status> {
        let end = matches!(asked.point, Some(Point::End(_)));
        let (forward_only, new_history) = (forward_only || end, end && self.is_history_broken().await);
        let mut answer = SetRestartPointResponse { forward_only, new_history, ..Default::default() };
        let (point, totals) = if new_history && dry_run {
            (Position { generation: u32::MAX, ..Position::default() }, Totals::new())
        } else {
            if new_history {
                self.source.begin_history().map_err(internal)?;
                drop(
                    timeout(NEW_HISTORY_PATIENCE, self.source.view().wait_for(|view| view.link == Link::Mining)).await,
                );
            }
            let tables = if forward_only { Vec::new() } else { self.placed_ids() };
            let (point, passing) = self.resolve(asked, &tables).await?;
            answer.token = point.to_string();
            answer.passing_token = passing.map(|passing| passing.to_string()).unwrap_or_default();
            answer.next_commit_time = block_in_place(|| feed::next_commit_time(&self.source.log, point));
            (point, block_in_place(|| self.source.log.totals_at(point)).map_err(|error| internal(error.into()))?)
        };
        let fates = block_in_place(|| self.fates(point, forward_only, &totals)).map_err(internal)?;
        let tables = lock(&self.state).tables.clone();
        answer.tables = tables.iter().map(|(name, table)| told(name, table, fates.get(name).copied())).collect();
        answer.revision = self.restart().revision + 1;
        if !dry_run {
            self.handle(&self.rules(), [Event::Restart(Restarting::Set { point, forward_only })]).map_err(internal)?;
            answer.revision = self.restart().revision;
            self.hold_log();
            // Ends the session, if there is one.
            self.running.send_modify(|_| {});
            self.until_restart(PATIENCE, |restart| !restart.pending).await;
        }
        Ok(SetRestartPointResponse { subscription_stopped: !self.is_running(), ..answer })
    }

    /// Also returns when the subscription stops.
    async fn until_restart(&self, patience: Duration, condition: impl Fn(Restart) -> bool) {
        let (mut awaited, mut running) = (self.awaited.subscribe(), self.running.subscribe());
        let met = async { while !condition(self.restart()) && awaited.changed().await.is_ok() {} };
        tokio::select! {
            () = met => {}
            _ = running.wait_for(|running| !running) => {}
            () = tokio::time::sleep(patience) => {}
        }
    }

    /// The agent looks again first, as the operator may just have put it right.
    async fn is_history_broken(&self) -> bool {
        if self.source.is_broken() {
            self.source.look_again().await;
        }
        let mut view = self.source.view();
        drop(timeout(PATIENCE, view.wait_for(|view| !matches!(view.link, Link::Detached | Link::Connecting))).await);
        self.source.is_broken()
    }

    /// The place between transactions that `asked` stands for. For a token inside one, also the place past it.
    async fn resolve(&self, asked: &LogPoint, tables: &Tables) -> Result<(Position, Option<Position>), Status> {
        let token = self.source.locate(asked).await?;
        let point = block_in_place(|| self.source.whole_transactions_after(token))?;
        if matches!(asked.point, Some(Point::Earliest(_))) {
            return Ok((self.offer(tables).map_or(point, |offer| offer.earliest.position), None));
        }
        self.check_capture(point, tables)?;
        Ok((point, (point != token.position).then_some(token.position)))
    }

    fn check_capture(&self, point: Position, tables: &Tables) -> Result<(), Status> {
        let late = self.last_captured(tables).filter(|(_, since)| point < since.position);
        let Some(((name, _), offer)) = late.zip(self.offer(tables)) else { return Ok(()) };
        Err(Status::out_of_range(format!(
            "the point lies before the capture of {name} began. Subscription `{}` has the range {offer}",
            self.name
        )))
    }

    fn last_captured<'t>(&self, tables: &'t Tables) -> Option<(&'t TableName, Place)> {
        let captured = tables.iter().filter_map(|(name, id)| Some((name, self.source.captured_since(*id)?)));
        captured.max_by_key(|(_, since)| since.position)
    }

    /// The stretch in which the change log has all changes of all these tables.
    fn offer(&self, tables: &Tables) -> Option<Range> {
        let range = self.source.range()?;
        let since = self.last_captured(tables).map(|(_, since)| since);
        let earliest = since.filter(|since| since.position > range.earliest.position).unwrap_or(range.earliest);
        Some(Range { earliest, ..range })
    }

    /// The tables that a point moves, where the target was last seen to have them.
    fn placed(&self) -> Vec<(TableName, TableCheckpoint)> {
        let (state, standing) = (lock(&self.state), lock(&self.standing));
        let placed = state.tables.iter().filter(|(_, table)| table.phase.has_place());
        placed.filter_map(|(name, _)| Some((name.clone(), standing.loaded(name)?))).collect()
    }

    fn placed_ids(&self) -> Tables {
        self.placed().into_iter().map(|(name, table)| (name, table.table_id)).collect()
    }

    /// `totals` are those at the point.
    fn fates(&self, point: Position, forward_only: bool, totals: &Totals) -> Result<BTreeMap<TableName, Fate>> {
        let entries = lock(&self.browser).open_entries()?;
        let (mut fates, mut old_totals, last) = (BTreeMap::new(), BTreeMap::new(), Ordinal::new(&[u8::MAX; 31])?);
        for (name, table) in self.placed() {
            let count = |totals: &Totals| totals.get(&table.table_id).map_or(0, |count| count.changes);
            let generation = table.cursor.generation;
            // What is trimmed of an old history is part of the gap.
            let at_its_end = || self.source.log.totals_at(Position { generation, commit: last }).unwrap_or_default();
            let facts = Facts {
                at_point: count(totals),
                in_old_history: match generation == point.generation {
                    true => 0,
                    false => count(old_totals.entry(generation).or_insert_with(at_its_end)),
                },
                keyless: self.is_keyless(&name)?,
                has_entries: entries.get(&name).is_some_and(|open| *open > 0),
            };
            fates.insert(name, fate(&table, point, forward_only, facts));
        }
        Ok(fates)
    }

    fn is_keyless(&self, name: &TableName) -> Result<bool> {
        Ok(self.layout(name)?.is_none_or(|layout| layout.schema().key.is_empty()))
    }
}

fn told(name: &TableName, table: &TableState, fate: Option<Fate>) -> TableRestart {
    let (action, applied_again, skipped, gap, reason) = match (fate, &table.phase) {
        (Some(Fate::Stays | Fate::Replays(0) | Fate::Skips { changes: 0, gap: false }), _) => ("none", 0, 0, false, ""),
        (Some(Fate::Replays(changes)), _) => ("replay", changes, 0, false, ""),
        (Some(Fate::Skips { changes, gap }), _) => ("skip", 0, changes, gap, ""),
        (Some(Fate::Refreshes { changes, cause }), _) => ("refresh", changes, 0, false, cause),
        (None, phase) if phase.is_unread() => ("none", 0, 0, false, "it has yet to begin, and does so at this point"),
        (None, Phase::Loading(_)) => ("none", 0, 0, false, "it is being loaded, and that load begins again"),
        (None, phase) if phase.has_place() => ("none", 0, 0, false, "its place is known once the target is reached"),
        (None, _) => ("none", 0, 0, false, "it is parked, and only a load brings it back"),
    };
    TableRestart { table: name.to_string(), action: action.into(), applied_again, skipped, gap, reason: reason.into() }
}
