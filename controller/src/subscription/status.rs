//! What a subscription shows of itself.

use std::sync::{Arc, Weak};

use spillway_changelog::{Count, Lost, Totals};
use spillway_proto::pattern::Pattern;
use spillway_proto::v1::{Ledger, Parking, SubscriptionStatus, TableName, TableStatus};
use spillway_target::TableCheckpoint;

use super::{Subscription, feed};
use crate::lifecycle::{Comeback, Phase, Run, TableState};
use crate::lock;

const LOSSES_KEPT: usize = 256;

impl Subscription {
    pub fn status(&self) -> SubscriptionStatus {
        let (spec, state) = (self.spec(), lock(&self.state).clone());
        let mut warnings = self.warnings(&spec.selection.tables);
        let quarantined = lock(&self.browser).open_entries().unwrap_or_else(|error| {
            warnings.push(format!("the quarantine cannot be read: {error:#}"));
            Default::default()
        });
        let (progress, loaded): (_, Vec<_>) = {
            let standing = lock(&self.standing);
            (standing.progress.clone(), state.tables.keys().map(|name| standing.loaded(name)).collect())
        };
        // Read after the standing, so that nothing is counted as applied before it is counted as captured.
        let totals = self.source.log.totals();
        let table = |((name, table), loaded): ((&TableName, &TableState), Option<TableCheckpoint>)| TableStatus {
            quarantined: quarantined.get(name).copied().unwrap_or(0),
            ..self.table_status(name, table, loaded.as_ref(), &totals)
        };
        let tables: Vec<_> = state.tables.iter().zip(loaded).map(table).collect();
        let lagging =
            |table: &TableStatus| table.state == "mirroring" && table.ledger.is_some_and(|ledger| ledger.pending > 0);
        let committed =
            tables.iter().any(lagging).then(|| feed::next_commit_time(&self.source.log, progress.cursor)).flatten();
        if let Some(point) = state.restart.point.filter(|_| state.restart.pending) {
            warnings.push(format!("the target has yet to go to the restart point {point}"));
        }
        let (run, fault, problem) = match &state.run {
            Run::Running => ("running", None, self.problem()),
            Run::Stopped(cause) => ("stopped", self.stopped_by(cause), None),
        };
        SubscriptionStatus {
            name: self.name.clone(),
            source: self.source.name.clone(),
            target: spec.target,
            state: run.into(),
            revision: state.restart.revision,
            token: if progress.cursor.generation == 0 { String::new() } else { progress.cursor.to_string() },
            lag_seconds: committed.map_or(0.0, |time| (spillway_proto::now() - time).max(0) as f64 / 1e6),
            fault,
            problem: problem.or_else(|| self.source.problem()),
            tables,
            warnings,
            ..SubscriptionStatus::default()
        }
    }

    /// Whether the checkpoints are ahead of what the target holds durably.
    pub fn is_unflushed(&self) -> bool {
        lock(&self.standing).unflushed
    }

    /// Each table's phase, and its checkpoint if it was ever loaded.
    pub fn checkpoints(&self) -> Vec<(TableName, Phase, Option<TableCheckpoint>)> {
        let tables = lock(&self.state).tables.clone();
        let standing = lock(&self.standing);
        tables.into_iter().map(|(name, table)| (name.clone(), table.phase, standing.loaded(&name))).collect()
    }

    fn table_status(
        &self,
        name: &TableName,
        table: &TableState,
        loaded: Option<&TableCheckpoint>,
        totals: &Totals,
    ) -> TableStatus {
        let generation = self.source.head().generation;
        let pending = loaded.map_or_else(Count::default, |loaded| {
            let total = totals.get(&loaded.table_id).copied().unwrap_or_default();
            let (seen, seen_deletes) =
                if loaded.cursor.generation == generation { (loaded.seen, loaded.seen_deletes) } else { (0, 0) };
            Count { changes: total.changes.saturating_sub(seen), deletes: total.deletes.saturating_sub(seen_deletes) }
        });
        let spillway_target::Ledger { captured, applied, quarantined, filtered, ignored, covered, drift } =
            loaded.map(|loaded| loaded.ledger).unwrap_or_default();
        let ledger = Ledger {
            captured: captured + pending.changes,
            applied,
            quarantined,
            filtered,
            ignored,
            covered,
            pending: pending.changes,
            drift,
        };
        let refresh = "Run `spillway table refresh SUB TABLE --differential`.";
        let mut status = TableStatus {
            name: name.to_string(),
            state: table.phase.name().into(),
            ledger: Some(ledger),
            needs_refresh: table
                .stale
                .clone()
                .map(|fault| self.with_commands(fault.in_table(name).with_next_step(refresh))),
            last_refresh: table.last_refresh,
            ..TableStatus::default()
        };
        match &table.phase {
            Phase::Loading(want) => {
                status.load = lock(&self.loads).get(name).and_then(Weak::upgrade).map(|job| job.progress());
                status.refresh_cause.clone_from(&want.cause);
            }
            Phase::Parked { fault, since, comeback } => {
                let resumable_until =
                    loaded.filter(|_| *comeback == Comeback::Log).and_then(|loaded| self.resumable_until(loaded));
                let comeback = if *comeback == Comeback::Log && loaded.is_some() && resumable_until.is_none() {
                    &Comeback::Refresh
                } else {
                    comeback
                };
                status.fault = Some(self.parked_by(&(**fault).clone().in_table(name), comeback));
                if matches!(comeback, Comeback::Automatic(_)) && !self.is_running() {
                    status.fault = status.fault.map(|fault| self.once_started(fault));
                }
                let comeback = match comeback {
                    Comeback::Automatic(_) => "automatic",
                    Comeback::Load(_) | Comeback::Log => "resume",
                    Comeback::Refresh => "refresh",
                };
                status.parking = Some(Parking {
                    since: *since,
                    comeback: comeback.into(),
                    resumable_until,
                    deletes_withheld: pending.deletes,
                });
            }
            Phase::CatchingUp | Phase::Mirroring => {}
        }
        status
    }

    /// Until when retention keeps the changes that a parked table lacks, unless some are gone.
    pub(super) fn resumable_until(&self, loaded: &TableCheckpoint) -> Option<i64> {
        let log = &self.source.log;
        if loaded.cursor.generation != self.source.head().generation || self.source.is_broken() {
            return None;
        }
        // What was trimmed may have held nothing of this table's.
        let untouched = |lost: &Lost| {
            lost.totals
                .as_ref()
                .is_some_and(|totals| totals.get(&loaded.table_id).map_or(0, |total| total.changes) == loaded.seen)
        };
        let past_the_trimmed = || {
            let mut losses = lock(&self.losses);
            let known =
                losses.get(&loaded.cursor).filter(|lost| !untouched(lost) || log.kept_since(lost.through).is_some());
            let lost = known.cloned().or_else(|| log.lost_after(loaded.cursor).ok()?.map(Arc::new))?;
            if losses.len() >= LOSSES_KEPT {
                losses.clear();
            }
            losses.insert(loaded.cursor, lost.clone());
            log.kept_since(lost.through).filter(|_| untouched(&lost))
        };
        let since = log.kept_since(loaded.cursor).or_else(past_the_trimmed)?;
        Some(since.saturating_add(self.source.retention_microseconds()))
    }

    /// Patterns that match nothing, and what the source says about how the tables are captured.
    pub(super) fn warnings(&self, patterns: &[String]) -> Vec<String> {
        let Some(catalog) = self.source.catalog() else { return Vec::new() };
        let unmatched = patterns.iter().filter(|text| {
            let pattern = Pattern::new(text);
            catalog.selections.iter().any(|selection| selection.tables.contains(text))
                && !catalog.tables.iter().any(|table| pattern.matches(table.schema().name()))
        });
        let unmatched =
            unmatched.map(|text| format!("the pattern `{text}` matches no table in source `{}`", self.source.name));
        let state = lock(&self.state);
        let ours = catalog
            .tables
            .iter()
            .filter(|table| !table.warnings.is_empty() && state.tables.contains_key(table.schema().name()));
        unmatched.chain(ours.flat_map(|table| table.warnings.clone())).collect()
    }
}
