//! Where each table stands in the change log.
//!
//! Level tables share one cursor and are applied together. A table whose load ended before that cursor is behind:
//! it is applied on its own until it gets there, and then joins. One whose load ended after it is level at once, and
//! passes over changes until the shared cursor reaches its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use spillway_proto::token::Position;
use spillway_proto::v1::TableName;
use spillway_target::{Checkpoint, Ledger, Progress, TableCheckpoint};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Level,
    Behind,
}

#[derive(Debug, Default)]
pub struct Cursors {
    batch: u64,
    progress: Progress,
    /// Every table that has been loaded, whether or not it follows the log now.
    tables: BTreeMap<TableName, TableCheckpoint>,
    following: HashMap<u64, TableName>,
    behind: BTreeSet<TableName>,
    /// The earliest of their cursors. It is asked for after each table's load, however many are behind.
    last_behind: Option<Position>,
    /// Following, and not yet reported to be at the shared cursor.
    arriving: BTreeSet<TableName>,
    /// Changed since the last commit.
    changed: BTreeSet<TableName>,
    regroup: bool,
}

impl Cursors {
    /// No table follows the log until it is told to.
    pub fn new(checkpoint: Checkpoint) -> Self {
        let tables = checkpoint.tables.into_iter().filter_map(|(name, table)| Some((name, table?))).collect();
        let mut cursors = Self { batch: checkpoint.batch, progress: checkpoint.progress, tables, ..Self::default() };
        for name in cursors.tables.keys().cloned().collect::<Vec<_>>() {
            cursors.freeze(&name);
        }
        cursors
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn tables(&self) -> &BTreeMap<TableName, TableCheckpoint> {
        &self.tables
    }

    /// The position up to which the table's changes are in the target.
    pub fn cursor(&self, table: &TableCheckpoint) -> Position {
        if table.level { table.cursor.max(self.progress.cursor) } else { table.cursor }
    }

    /// The table of that id, if it is in the lane.
    pub fn member(&self, lane: Lane, table_id: u64) -> Option<(&TableName, &TableCheckpoint)> {
        let member = self.tables.get_key_value(self.following.get(&table_id)?);
        member.filter(|(_, table)| table.level == (lane == Lane::Level))
    }

    /// Where the lane reads from, if it has tables.
    pub fn start(&self, lane: Lane) -> Option<Position> {
        match lane {
            Lane::Level => (self.following.len() > self.behind.len()).then_some(self.progress.cursor),
            Lane::Behind => self.last_behind,
        }
    }

    fn find_last_behind(&mut self) {
        self.last_behind = self.behind.iter().map(|name| self.tables[name].cursor).min();
    }

    /// The earliest cursor of the tables that follow the log.
    pub fn need(&self) -> Option<Position> {
        self.start(Lane::Behind).into_iter().chain(self.start(Lane::Level)).min()
    }

    /// The name under which the source's table follows the log. It can have only one.
    pub fn follower(&self, table_id: u64) -> Option<&TableName> {
        self.following.get(&table_id)
    }

    /// The tables that follow the log.
    pub fn following(&self) -> impl Iterator<Item = (&TableName, &TableCheckpoint)> {
        self.tables.iter().filter(|(name, table)| self.following.get(&table.table_id) == Some(name))
    }

    pub fn behind(&self) -> &BTreeSet<TableName> {
        &self.behind
    }

    /// Returns false if the source's table follows the log under another name.
    pub fn follow(&mut self, name: &TableName) -> bool {
        let Some(table) = self.tables.get(name) else { return true };
        if self.follower(table.table_id).is_some_and(|follower| follower != name) {
            return false;
        }
        if self.following.insert(table.table_id, name.clone()).is_none() {
            self.behind.insert(name.clone());
            self.last_behind = self.last_behind.into_iter().chain([table.cursor]).min();
            self.regroup = true;
        }
        // It may have been parked and resumed with no batch in between.
        self.arriving.insert(name.clone());
        true
    }

    /// Changes what the checkpoint says of a table, and leaves it in its lane.
    pub fn amend(&mut self, name: &TableName, change: impl FnOnce(&mut TableCheckpoint)) {
        if let Some(table) = self.tables.get_mut(name) {
            let cursor = table.cursor;
            change(table);
            self.changed.insert(name.clone());
            if table.cursor != cursor {
                self.find_last_behind();
            }
        }
    }

    /// The next commit records the restart point as gone to.
    pub fn revise(&mut self, revision: u64, set_at: i64) {
        (self.progress.revision, self.progress.restarted_at) = (revision, self.progress.restarted_at.max(set_at));
    }

    /// Moves the shared cursor, which no table may be using, and has the next commit record every table.
    pub fn restart(&mut self, point: Position) {
        self.progress.cursor = point;
        self.changed.extend(self.tables.keys().cloned());
    }

    /// Whether the table holds rows that are newer than its next changes.
    pub fn is_replaying(&self, name: &TableName) -> bool {
        self.tables.get(name).is_some_and(|table| self.cursor(table) < table.replays_until)
    }

    /// The table must be told to follow the log again.
    pub fn rename(&mut self, from: &TableName, to: &TableName) {
        self.freeze(from);
        self.changed.remove(from);
        if let Some(table) = self.tables.remove(from) {
            self.tables.insert(to.clone(), table);
            self.changed.insert(to.clone());
        }
    }

    /// The table keeps its place while the others go on.
    pub fn freeze(&mut self, name: &TableName) {
        let Some(table) = self.tables.get_mut(name) else { return };
        if std::mem::take(&mut table.level) {
            table.cursor = table.cursor.max(self.progress.cursor);
            self.changed.insert(name.clone());
        }
        if self.following.get(&table.table_id) == Some(name) {
            self.following.remove(&table.table_id);
            if self.behind.remove(name) {
                self.find_last_behind();
            }
            self.arriving.remove(name);
            self.regroup = true;
        }
    }

    pub fn forget(&mut self, name: &TableName) {
        self.freeze(name);
        self.tables.remove(name);
        self.changed.remove(name);
    }

    /// Records a load. `loaded.ledger` counts its rows. Changes that the load made unnecessary are covered.
    pub fn loaded(&mut self, name: &TableName, mut loaded: TableCheckpoint) {
        self.freeze(name);
        if let Some(old) = self.tables.get(name) {
            let same_count = (old.table_id, old.cursor.generation) == (loaded.table_id, loaded.cursor.generation);
            let covered = loaded.seen.saturating_sub(if same_count { old.seen } else { 0 });
            loaded.ledger += old.ledger;
            loaded.ledger += Ledger { captured: covered, covered, ..Ledger::default() };
        }
        self.tables.insert(name.clone(), loaded);
        self.changed.insert(name.clone());
    }

    /// Records that the lane was applied up to `reached`, with what became of each table's changes and how many
    /// of them were deletes.
    pub fn advance(&mut self, lane: Lane, reached: Position, ledgers: BTreeMap<TableName, (Ledger, u64)>) {
        for (name, (ledger, deletes)) in ledgers {
            if let Some(table) = self.tables.get_mut(&name) {
                table.seen += ledger.captured;
                table.seen_deletes += deletes;
                table.ledger += ledger;
                self.changed.insert(name);
            }
        }
        match lane {
            Lane::Level => self.progress.cursor = self.progress.cursor.max(reached),
            Lane::Behind => {
                for name in &self.behind {
                    if let Some(table) = self.tables.get_mut(name).filter(|table| table.cursor < reached) {
                        table.cursor = reached;
                        self.changed.insert(name.clone());
                    }
                }
                self.last_behind = self.last_behind.map(|last| last.max(reached));
                self.regroup = true;
            }
        }
    }

    /// Moves tables that have caught up into the level lane.
    pub fn regroup(&mut self) {
        if std::mem::take(&mut self.regroup) {
            let shared = self.progress.cursor;
            let level = self.following.values().map(|name| &self.tables[name]).filter(|table| table.level);
            // The shared cursor goes to where the first table that uses it stands.
            self.progress.cursor = match level.map(|table| self.cursor(table)).min() {
                Some(first) => first,
                None if self.behind.iter().any(|name| self.tables[name].cursor == shared) => shared,
                None => self.start(Lane::Behind).unwrap_or(shared),
            };
            let caught_up = self.behind.extract_if(.., |name| self.tables[name].cursor >= self.progress.cursor);
            for name in caught_up.collect::<Vec<_>>() {
                self.tables.entry(name.clone()).and_modify(|table| table.level = true);
                self.changed.insert(name);
            }
            self.find_last_behind();
        }
    }

    /// The tables that have come to stand where the others do, each once.
    pub fn arrivals(&mut self) -> Vec<TableName> {
        let arrived = |table: &TableCheckpoint| table.level && table.cursor <= self.progress.cursor;
        self.arriving.extract_if(.., |name| arrived(&self.tables[name])).collect()
    }

    /// The checkpoint of the next batch. If it cannot be committed, these cursors must be thrown away.
    pub fn next_checkpoint(&mut self, quarantine_changed: bool) -> Checkpoint {
        self.batch += 1;
        if quarantine_changed {
            self.progress.quarantine_batch = self.batch;
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        let tables = changed.map(|name| (self.tables.get(&name).cloned(), name)).map(|(table, name)| (name, table));
        Checkpoint { batch: self.batch, progress: self.progress.clone(), tables: tables.collect() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(commit: u64) -> Position {
        Position { generation: 1, commit: commit.into() }
    }

    fn number(position: Position) -> u64 {
        u64::from_be_bytes(position.commit.as_bytes().try_into().unwrap())
    }

    fn name(table_id: u64) -> TableName {
        TableName::new("public", table_id.to_string())
    }

    fn commit(cursors: &mut Cursors, target: &mut Checkpoint) {
        let checkpoint = cursors.next_checkpoint(false);
        (target.batch, target.progress) = (checkpoint.batch, checkpoint.progress);
        target.tables.extend(checkpoint.tables);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Every commit changes every table once, so a table's rows are the number of the last commit in them.
        #[test]
        fn each_change_is_applied_once_through_loads_parks_and_crashes(
            steps in prop::collection::vec((0..6, 0..3u64, 1..9u64), 0..60)
        ) {
            let (mut cursors, mut target) = (Cursors::default(), Checkpoint::default());
            let (mut rows, mut following, mut head) = (BTreeMap::new(), BTreeSet::new(), 10);
            for (kind, table_id, distance) in steps {
                head += 2;
                match kind {
                    0 => {
                        let snapshot = (head - distance).max(rows.get(&table_id).copied().unwrap_or(0));
                        let loaded = TableCheckpoint { table_id, cursor: at(snapshot), seen: snapshot, ..Default::default() };
                        cursors.loaded(&name(table_id), loaded);
                        commit(&mut cursors, &mut target);
                        cursors.follow(&name(table_id));
                        rows.insert(table_id, snapshot);
                        following.insert(table_id);
                    }
                    1 => {
                        cursors.freeze(&name(table_id));
                        following.remove(&table_id);
                    }
                    2 => {
                        cursors = Cursors::new(target.clone());
                        prop_assert!(following.iter().all(|&table_id| cursors.follow(&name(table_id))));
                    }
                    _ => {
                        let lane = if kind == 3 { Lane::Behind } else { Lane::Level };
                        let Some(start) = cursors.start(lane).map(number) else { continue };
                        let limit = if lane == Lane::Behind { number(cursors.progress().cursor) } else { head };
                        let (reached, mut ledgers) = ((start + distance).min(limit), BTreeMap::new());
                        for (&table_id, rows) in &mut rows {
                            let Some((name, table)) = cursors.member(lane, table_id) else { continue };
                            for commit in (start + 1..=reached).filter(|&commit| at(commit) > cursors.cursor(table)) {
                                prop_assert_eq!(commit, *rows + 1);
                                *rows = commit;
                                let (ledger, _): &mut (Ledger, u64) = ledgers.entry(name.clone()).or_default();
                                *ledger += Ledger { captured: 1, applied: 1, ..Ledger::default() };
                            }
                        }
                        cursors.advance(lane, at(reached), ledgers);
                        commit(&mut cursors, &mut target);
                    }
                }
                let earliest = cursors.behind().iter().map(|name| cursors.tables()[name].cursor).min();
                prop_assert_eq!(cursors.start(Lane::Behind), earliest);
                cursors.regroup();
                for name in cursors.arrivals() {
                    prop_assert_eq!(cursors.cursor(&cursors.tables()[&name]), cursors.progress().cursor);
                }
                for (&table_id, &rows) in &rows {
                    let table = &cursors.tables()[&name(table_id)];
                    prop_assert_eq!((cursors.cursor(table), table.seen), (at(rows), rows));
                    prop_assert!(table.ledger.adds_up());
                    prop_assert!(!following.contains(&table_id) || cursors.need().is_some_and(|need| need <= at(rows)));
                }
            }
        }
    }
}
