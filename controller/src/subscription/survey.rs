//! Comparing the source's catalogue with the subscription's tables.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::fault::Reason;
use spillway_proto::token::Position;
use spillway_proto::v1::{CatalogTable, TableName};
use spillway_target::Origin;

use super::commit::Commit;
use super::cursors::Cursors;
use super::session::Session;
use crate::lifecycle::{Event, Happening, TableState};
use crate::lock;
use crate::quarantine::Closure;
use crate::source::{Catalog, Link};

/// When the next survey is due.
pub struct Survey {
    now: bool,
    at_next_tick: bool,
    /// The catalogue runs ahead of the stream, so what it says of a table waits until the tables are here.
    at_position: Option<Position>,
    /// When the target is next asked about tables that it found unfit.
    pub recheck: Instant,
    /// The target's tables that this subscription has claimed.
    pub claims: BTreeSet<TableName>,
    warnings: Vec<String>,
}

/// A table that can be loaded, and its state.
pub type Wanted = (Arc<CatalogTable>, TableState);

impl Survey {
    pub fn new(claims: BTreeSet<TableName>) -> Self {
        Self {
            now: true,
            at_next_tick: false,
            at_position: None,
            recheck: Instant::now(),
            claims,
            warnings: Vec::new(),
        }
    }

    pub fn now(&mut self) {
        self.now = true;
    }

    pub fn soon(&mut self) {
        self.at_next_tick = true;
    }

    pub fn tick(&mut self) {
        self.now |= self.at_next_tick;
    }

    /// Whether it waits for the tables to get further.
    pub fn is_waiting(&self) -> bool {
        self.at_position.is_some()
    }

    pub fn is_due(&self, cursors: &Cursors) -> bool {
        self.now || self.at_position.is_some_and(|position| cursors.need().is_none_or(|cursor| cursor >= position))
    }
}

impl Session<'_> {
    /// Returns whether the survey was complete. A `thorough` one asks the target again about every unfit table.
    pub(super) async fn survey(&mut self, thorough: bool) -> Result<bool> {
        let (link, catalog) = {
            let view = self.subscription.source.view();
            let view = view.borrow();
            (view.link.clone(), view.catalog.clone())
        };
        (self.survey.now, self.survey.at_next_tick, self.survey.at_position) = (false, false, None);
        let complete = self.survey_with(link, catalog, thorough).await;
        // The changes that it made itself give no cause for another at once.
        self.survey.at_next_tick |= std::mem::take(&mut self.survey.now);
        complete
    }

    async fn survey_with(&mut self, link: Link, catalog: Option<Arc<Catalog>>, thorough: bool) -> Result<bool> {
        let source = &self.subscription.source;
        if let Link::Broken(fault) = &link {
            // What the change log holds is applied first.
            if self.cursors.need().is_some_and(|cursor| cursor < source.head()) {
                self.survey.at_position = Some(source.head());
                return Ok(false);
            }
            self.meet_break(fault)?;
            if self.cursors.need().is_some() {
                return source.begin_history().map(|()| false);
            }
            // The catalogue may be another database's, and is not acted on until somebody wants a load from it.
            let state = lock(&self.subscription.state).tables.clone();
            if !state.is_empty() && !state.values().any(|table| table.phase.is_loading()) {
                return self.handle([Event::Surveyed]).map(|()| false);
            }
        }
        let Some(catalog) = catalog.filter(|catalog| catalog.selections.contains(&self.spec.selection)) else {
            return Ok(false);
        };
        let unbegun = link == Link::Describing && source.head().generation == 0 || matches!(link, Link::Broken(_));
        if !unbegun && link != Link::Mining {
            return Ok(false);
        }
        let warned =
            std::mem::replace(&mut self.survey.warnings, self.subscription.warnings(&self.spec.selection.tables));
        for warning in self.survey.warnings.iter().filter(|warning| !warned.contains(warning)) {
            tracing::warn!("{}: {warning}", self.subscription.name);
        }
        if let Some(declared) = self.subscription.restart().declared {
            if unbegun {
                return source.begin_history().map(|()| false);
            }
            self.begin(declared, &catalog).await?;
        }
        self.meet_new_history(&catalog)?;
        let settled = self.check_tables(&catalog).await?;
        self.find_tables(&catalog)?;
        if self.survey.claims.is_empty() {
            self.check_for_lost_folder(&self.wanted(&catalog)).await?;
        }
        let wanted = self.wanted(&catalog);
        if !unbegun {
            let wanted = self.adopt(wanted, thorough).await?;
            self.start_loads(wanted, thorough).await?;
        } else if !wanted.is_empty() || lock(&self.subscription.state).tables.is_empty() {
            return source.begin_history().map(|()| false);
        }
        self.handle([Event::Surveyed])?;
        Ok(!unbegun && settled)
    }

    /// Acts on what the catalogue says of each table. Returns whether nothing had to be put off.
    async fn check_tables(&mut self, catalog: &Catalog) -> Result<bool> {
        let (tables, mut settled, mut events) = (lock(&self.subscription.state).tables.clone(), true, Vec::new());
        for (name, table) in &tables {
            let now = catalog.get(name);
            let loaded = self.cursors.tables().get(name).map(|loaded| (loaded.table_id, self.cursors.cursor(loaded)));
            let unwanted = !self.patterns.matches(name) || now.is_none() && loaded.is_none();
            if unwanted || now.is_none() {
                // A load holds its claim until it has let go, and that may need this session.
                if let Some(job) = self.job(name) {
                    job.cancel();
                    self.survey.soon();
                    settled = false;
                    continue;
                }
                if unwanted {
                    self.remove(name).await?;
                    continue;
                }
            }
            if let Some((_, cursor)) = loaded.filter(|_| table.phase.follows_log()) {
                let same = now
                    .zip(self.layout(name)?)
                    .is_some_and(|(now, layout)| Arc::ptr_eq(now, &layout) || *now == layout);
                if !same && catalog.as_of.is_none_or(|as_of| cursor < as_of) {
                    (self.survey.at_position, settled) = (catalog.as_of, false);
                    continue;
                }
            }
            let Some(now) = now else {
                self.follow_vanishing(name, catalog).await?;
                match lock(&self.subscription.state).tables.get(name) {
                    Some(table) => settled &= table.phase.fault().is_some(),
                    // Under a new name, it has yet to be checked.
                    None => (self.survey.at_position, settled) = (Some(Position::default()), false),
                }
                continue;
            };
            let same_table = loaded.is_some_and(|(table_id, _)| table_id == now.schema().table_id);
            match now.fault.clone() {
                Some(fault) if now.fault_in_stream => {
                    events.push(Event::Table(name.clone(), Happening::PassedOver(fault)));
                }
                Some(fault) if table.phase.want().is_none() && same_table => {
                    events.push(Event::Table(name.clone(), Happening::Uncaptured(fault)));
                }
                Some(fault) => events.push(Event::Table(name.clone(), Happening::Unfit(fault))),
                None if table.phase.follows_log() => self.follow_change(name, now.clone()).await?,
                None => {}
            }
        }
        self.handle(events)?;
        Ok(settled)
    }

    /// Lets go of a table that the subscription no longer wants, or that vanished before it was loaded.
    async fn remove(&mut self, name: &TableName) -> Result<()> {
        // In this order, so that a crash in between cannot leave a claim or an entry that nobody knows of.
        self.quarantine.unstage(name)?;
        self.cursors.forget(name);
        if self.quarantine.has_entries(name) {
            self.quarantine.close_all(name, Closure::Removed, self.cursors.progress().cursor.into())?;
            self.commit(Commit::Durably).await?;
            Point::EntriesClosed.pass();
        }
        if self.survey.claims.remove(name) {
            self.flush().await?;
            self.target.release(name).await?;
            Point::ClaimReleased.pass();
        }
        self.tell(name, Happening::Removed)
    }

    /// Takes in the tables that the patterns match, unless one may yet turn out to be a known table under a new name.
    fn find_tables(&mut self, catalog: &Catalog) -> Result<()> {
        let found: Vec<_> = {
            let state = lock(&self.subscription.state);
            let vanished = state.tables.iter().filter(|(name, table)| {
                catalog.get(name).is_none() && (table.phase.follows_log() || table.phase.is_loading())
            });
            let undecided: HashSet<_> =
                vanished.filter_map(|(name, _)| Some(self.cursors.tables().get(name)?.table_id)).collect();
            let schemas = catalog
                .tables
                .iter()
                .map(|table| table.schema())
                .filter(|schema| !undecided.contains(&schema.table_id));
            let new = schemas
                .map(|schema| schema.name())
                .filter(|name| !state.tables.contains_key(name) && self.patterns.matches(name));
            new.map(|name| Event::Table(name.clone(), Happening::Found)).collect()
        };
        self.handle(found)?;
        let state = lock(&self.subscription.state).tables.clone();
        let loading = catalog
            .tables
            .iter()
            .filter(|table| state.get(table.schema().name()).is_some_and(|table| table.phase.is_loading()));
        let unfit = loading.filter_map(|table| {
            let happening = if table.fault_in_stream { Happening::PassedOver } else { Happening::Unfit };
            Some(Event::Table(table.schema().name().clone(), happening(table.fault.clone()?)))
        });
        self.handle(unfit)
    }

    /// The tables that can be loaded, in the catalogue's order.
    fn wanted(&self, catalog: &Catalog) -> Vec<Wanted> {
        let state = lock(&self.subscription.state);
        let wanted = catalog.tables.iter().filter(|table| table.fault.is_none()).filter_map(|table| {
            let wanted = state.tables.get(table.schema().name()).filter(|state| state.phase.want().is_some())?;
            Some((table.clone(), wanted.clone()))
        });
        wanted.collect()
    }

    /// A subscription with no past, whose tables another installation wrote under the same name, has lost its past.
    async fn check_for_lost_folder(&mut self, wanted: &[Wanted]) -> Result<()> {
        let unasked = wanted
            .iter()
            .filter(|(_, state)| state.phase.is_loading() && state.phase.want().is_some_and(|want| !want.overwrite));
        let names: Vec<_> = unasked.map(|(table, _)| (table.schema().name(), Origin::of(table))).collect();
        if names.is_empty() {
            return Ok(());
        }
        let (subscription, source) = (&self.subscription.name, &self.subscription.source.name);
        let mut claims = self.target.claims_of_others().await?;
        claims.retain(|(_, owner)| owner.subscription == *subscription);
        let claims: std::collections::BTreeMap<_, _> = claims.into_iter().collect();
        let lost = |(name, origin): (&TableName, Origin)| {
            let places = self.spec.mapping.names(name, origin);
            let installation = &places.iter().find_map(|place| claims.get(place))?.installation;
            let mut fault = Reason::DataFolderLost.fault(format!(
                "The target table {name} is already written by a subscription `{subscription}` of another data folder \
                 (installation {installation}), and this folder knows nothing of it."
            ));
            if origin == Origin::Postgresql {
                fault.message += &format!(
                    " That folder's slot keeps the source's log until `spillway source drop {source} --source URL \
                     --installation {installation}` is run."
                );
            }
            Some(Event::Table(name.clone(), Happening::Fault(fault)))
        };
        let events: Vec<_> = names.into_iter().filter_map(lost).collect();
        self.handle(events)
    }
}
