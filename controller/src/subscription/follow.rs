//! Following a schema change on the target.
//!
//! The catalogue is ahead of the stream. A change is followed when the stream shows the first row in the new layout,
//! or passes the position at which the catalogue was read, whichever comes first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::fault::{Class, Reason};
use spillway_proto::pattern::Pattern;
use spillway_proto::token::Position;
use spillway_proto::v1::{CatalogTable, TableName};
use spillway_target::{Error, Reshaped, TableCheckpoint};
use tokio::task::block_in_place;

use super::commit::Commit;
use super::layout::{Alteration, alteration};
use super::session::Session;
use crate::lifecycle::Happening;
use crate::lock;
use crate::quarantine::{self, Closure};
use crate::source::Catalog;

/// After an agent has let a batch wait in vain, it is left alone for this long.
const AGENT_REST: Duration = Duration::from_secs(10);

/// How fresh the catalogue is known to be.
#[derive(Default)]
pub struct Looked {
    after: Position,
    in_vain: Option<Instant>,
}

impl Session<'_> {
    /// The source's table as the target's was last brought in line with it, if the checkpoint agrees.
    pub(super) fn layout(&mut self, name: &TableName) -> Result<Option<Arc<CatalogTable>>> {
        if !self.layouts.contains_key(name) {
            let Some(layout) = self.subscription.layout(name)? else { return Ok(None) };
            self.layouts.insert(name.clone(), Arc::new(layout));
        }
        let agrees = |layout: &&Arc<CatalogTable>| {
            let (schema, loaded) = (layout.schema(), self.cursors.tables().get(name));
            loaded.is_some_and(|loaded| {
                (loaded.table_id, loaded.version, loaded.continuity)
                    == (schema.table_id, schema.version, layout.continuity)
            })
        };
        Ok(self.layouts.get(name).filter(agrees).cloned())
    }

    pub(super) fn keep_layout(&mut self, layout: Arc<CatalogTable>) -> Result<()> {
        block_in_place(|| self.subscription.store().set_layout(&self.subscription.name, &layout))?;
        self.pipelines.remove(layout.schema().name());
        self.layouts.insert(layout.schema().name().clone(), layout);
        Ok(())
    }

    /// The table's entry in a catalogue that was read after `position`, unless the agent cannot be asked.
    pub(super) async fn described_after(&mut self, name: &TableName, position: Position) -> Option<Arc<CatalogTable>> {
        let source = &self.subscription.source;
        if self.looked.after < position && self.looked.in_vain.is_none_or(|at| at.elapsed() > AGENT_REST) {
            match source.look().await {
                Some(after) => self.looked = Looked { after, in_vain: None },
                None => self.looked.in_vain = source.is_mining().then(Instant::now),
            }
        }
        let table = source.catalog()?.by_id(self.cursors.tables().get(name)?.table_id)?.clone();
        Some(if table.schema().name() == name { table } else { Arc::new((*table).clone().named(name)) })
    }

    /// The stream has a row of the table in the layout `version`, which is not the one that the target is in.
    pub(super) async fn meet_version(&mut self, name: &TableName, version: u64, at: Position) -> Result<()> {
        match self.described_after(name, at).await {
            Some(now) if now.fault.is_some() => {
                let happening = if now.fault_in_stream { Happening::PassedOver } else { Happening::Uncaptured };
                self.tell(name, happening(now.fault.clone().unwrap_or_default()))
            }
            Some(now) if now.schema().version == version => self.follow_change(name, now).await,
            _ => self.reload(name, "its columns changed again before the first change could be followed"),
        }
    }

    /// Brings the target's table in line with `now`. No row in an older layout may be waiting, unless they are alike.
    pub(super) async fn follow_change(&mut self, name: &TableName, now: Arc<CatalogTable>) -> Result<()> {
        let Some(old) = self.layout(name)? else { return self.reload(name, LAYOUT_UNKNOWN) };
        if Arc::ptr_eq(&old, &now) {
            return Ok(());
        }
        match alteration(&old, &now) {
            // The catalogue's own copy is kept, so that the next survey need not compare.
            Alteration::None if old == now => drop(self.layouts.insert(name.clone(), now)),
            Alteration::None => self.keep_layout(now)?,
            Alteration::Reload(cause) => self.reload(name, cause)?,
            Alteration::InPlace if self.quarantine.open_entries(name)? > 0 => {
                self.reload(name, "its definition changed while it had rows in quarantine")?;
            }
            Alteration::InPlace => self.reshape(now).await?,
        }
        Ok(())
    }

    /// Follows a change to `schemas` or `types`.
    pub(super) async fn remap(&mut self) -> Result<()> {
        let unmapped = self.spec.mapping == Default::default();
        let following = self.cursors.following().filter(|(_, table)| !(unmapped && table.mapping.is_empty()));
        for name in following.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            if let Some(layout) = self.layout(&name)?.filter(|layout| !self.is_mapped(layout)) {
                self.reshape(layout).await?;
            }
        }
        Ok(())
    }

    /// The same for a table that is parked or stopped, if that takes no load. The next commit records it.
    pub(super) async fn remap_idle(&mut self, name: &TableName) -> Result<()> {
        let at_its_cursor =
            lock(&self.subscription.state).tables.get(name).is_some_and(|table| table.phase.has_place());
        let Some(layout) = self.layout(name)?.filter(|layout| at_its_cursor && !self.is_mapped(layout)) else {
            return Ok(());
        };
        match self.target.reshape(&layout).await {
            Ok(Reshaped::Done(_)) => {
                let mapping = self.spec.mapping.summary(layout.schema());
                self.cursors.amend(name, |table| table.mapping = mapping);
            }
            Err(outage @ Error::Outage(_)) => return Err(outage.into()),
            Ok(Reshaped::NeedsLoad) | Err(_) => {}
        }
        Ok(())
    }

    pub(super) fn is_mapped(&self, layout: &CatalogTable) -> bool {
        let loaded = self.cursors.tables().get(layout.schema().name());
        loaded.is_some_and(|loaded| loaded.mapping == self.spec.mapping.summary(layout.schema()))
    }

    /// The target is altered first. After a crash before the commit, the same change is met and followed again.
    async fn reshape(&mut self, now: Arc<CatalogTable>) -> Result<()> {
        let name = &now.schema().name().clone();
        self.flush().await?;
        let changes = match self.target.reshape(&now).await {
            Ok(Reshaped::Done(changes)) => changes,
            Ok(Reshaped::NeedsLoad) => {
                return self.reload(name, "a column's type or the table's place on the target changes");
            }
            Err(Error::Busy(_)) => return self.reload(name, "the target's table was locked when it had to be altered"),
            Err(Error::Table(fault) | Error::Refused(fault)) => return self.tell(name, Happening::Fault(*fault)),
            Err(outage) => return Err(outage.into()),
        };
        let (version, mapping) = (now.schema().version, self.spec.mapping.summary(now.schema()));
        Point::TableAltered.pass();
        self.keep_layout(now)?;
        Point::LayoutStored.pass();
        self.cursors.amend(name, |table| {
            table.floor = if table.version == version { table.floor } else { table.seen };
            (table.version, table.mapping) = (version, mapping);
        });
        if !changes.is_empty() {
            // Other tables may share an enum.
            self.pipelines.clear();
            self.note("schema", name, format!("followed a schema change: {}", changes.join("; ")), None);
        }
        self.commit(Commit::Durably).await
    }

    pub(super) fn reload(&mut self, name: &TableName, cause: &str) -> Result<()> {
        self.tell(name, Happening::Rewritten(cause.into()))
    }

    /// The source has no table of this name any more, and all of its changes are applied.
    pub(super) async fn follow_vanishing(&mut self, name: &TableName, catalog: &Catalog) -> Result<()> {
        // In another history, the id may be any table's.
        let same_history = |loaded: &&TableCheckpoint| {
            catalog.as_of.is_some_and(|as_of| as_of.generation == self.cursors.cursor(loaded).generation)
        };
        let successor =
            self.cursors.tables().get(name).filter(same_history).and_then(|loaded| catalog.by_id(loaded.table_id));
        let wanted =
            |to: &&TableName| self.patterns.matches(to) && !lock(&self.subscription.state).tables.contains_key(to);
        if let Some(table) = successor.filter(|table| wanted(&table.schema().name())) {
            self.commit(Commit::Durably).await?;
            match self.target.rename(name, table).await {
                Ok(true) => return self.renamed(name, table.schema().name()).await,
                Err(Error::Busy(_)) => {
                    self.survey.soon();
                    return Ok(());
                }
                Ok(false) | Err(Error::Table(_) | Error::Refused(_)) => {}
                Err(outage) => return Err(outage.into()),
            }
        }
        let fate = successor.map_or("dropped".into(), |table| format!("renamed to {}", table.schema().name()));
        let mut literal = self.spec.selection.tables.iter().filter(|pattern| !pattern.contains(['*', '?']));
        if literal.any(|pattern| Pattern::new(pattern).matches(name)) {
            let fault = Reason::TableGone.fault(format!("The source no longer has {name}, which `tables` names."));
            return self.tell(name, Happening::Unfit(fault));
        }
        // The claim stays, so that a table that takes the name may replace these rows.
        self.note("schema", name, format!("was {fate} at the source; the target keeps its table and rows"), None);
        self.quarantine.close_all(name, Closure::Removed, self.cursors.progress().cursor.into())?;
        self.commit(Commit::Durably).await?;
        Point::TableVanished.pass();
        self.tell(name, Happening::Removed)
    }

    /// The target has renamed the table. After a crash before the store knows, the next session finishes this.
    async fn renamed(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        Point::TableRenamed.pass();
        block_in_place(|| quarantine::rename(&self.subscription.folder, from, to))?;
        self.subscription.secure()?;
        Point::EntriesRenamed.pass();
        self.quarantine.renamed(from, to);
        self.cursors.rename(from, to);
        let doubt = self.doubts.remove(from);
        self.doubts.extend(doubt.map(|doubt| (to.clone(), doubt)));
        self.survey.claims.remove(from);
        self.survey.claims.insert(to.clone());
        lock(&self.subscription.standing).tables.remove(from);
        self.tell(from, Happening::RenamedTo(to.clone()))?;
        Point::RenameStored.pass();
        for class in Class::ALL {
            let [was, now] = [from, to].map(|name| self.rules.action(class, name).name());
            if was != now {
                let message =
                    format!("gets {now} for {} faults, and not {was} as {from} did: rules go by name", class.name());
                self.note("policy", to, message, None);
            }
        }
        self.commit(Commit::Durably).await
    }
}

pub const LAYOUT_UNKNOWN: &str = "the target's checkpoint is from another definition of it than the store's";
