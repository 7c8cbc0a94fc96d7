//! A subscription at work, as the one committer: what it knows, and how it keeps in step with the life cycle.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use spillway_changelog::{Reader, Totals};
use spillway_proto::pattern::Patterns;
use spillway_proto::token::Position;
use spillway_proto::v1::{self, CatalogTable, Fault, TableName};
use spillway_target::{Target, Writer};
use tokio::sync::mpsc;
use tokio::task::{self, JoinSet};

use super::cursors::{Cursors, Lane};
use super::follow::{LAYOUT_UNKNOWN, Looked};
use super::loader::{Loader, Pin, Report};
use super::loads::is_wanted;
use super::pipeline::Pipeline;
use super::recover::Recovered;
use super::rounds::Rounds;
use super::survey::Survey;
use super::traces::Timeline;
use super::trouble::Trouble;
use super::unfit::Excused;
use super::{Spec, Stopped, Subscription};
use crate::lifecycle::{Effect, Event, Happening, Phase, TableState};
use crate::lock;
use crate::policy::Rules;
use crate::quarantine::Quarantine;

/// How long a batch waits for a lock before the session sees to other things. It is longer than PostgreSQL takes to
/// have a vacuum give way.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Tables whose loads end this close together catch up together, and read the log once.
const LOADS_TOGETHER: Duration = Duration::from_millis(200);

const MANY_TABLES: usize = 200;

pub(super) struct Session<'s> {
    pub subscription: &'s Subscription,
    pub spec: Spec,
    pub patterns: Patterns,
    /// As they were when the batch began, so that a change is not judged by two policies.
    pub rules: Arc<Rules>,
    pub target: Arc<dyn Target>,
    pub writer: Box<dyn Writer>,
    pub quarantine: Quarantine,
    pub cursors: Cursors,
    /// For each lane, a reader and the position that it stands at.
    pub readers: [Option<(Position, Reader)>; 2],
    pub layouts: HashMap<TableName, Arc<CatalogTable>>,
    pub looked: Looked,
    /// Events that wait for the next commit.
    pub notes: Vec<v1::Event>,
    pub timeline: Timeline,
    /// With the time at which the target's table was described.
    pub pipelines: HashMap<TableName, (Arc<Pipeline>, Instant)>,
    /// The last batch met a target that was other than expected, so the next does not try full speed first.
    pub careful: bool,
    pub survey: Survey,
    /// Tables that are loading or catching up.
    pub unsettled: BTreeSet<TableName>,
    pub loader: Loader,
    pub loaders: JoinSet<Result<()>>,
    pub pins: HashMap<task::Id, Pin>,
    /// The change log's totals at the last snapshot, which many tables may share.
    pub totals: (Position, Totals),
    /// Tables whose quarantine entries may not match the target, until they are loaded again.
    pub doubts: HashMap<TableName, Fault>,
    /// Tables that cannot follow the log, as the source's table that they were loaded from has another name by now.
    displaced: Vec<TableName>,
    pub has_parked: bool,
    pub excused: Excused,
    /// Tables whose next load is not to be narrowed by checksums.
    pub widened: HashSet<TableName>,
    /// The earliest cursor in the last durable commit.
    pub durable_need: Option<Position>,
    /// Whether a later commit may not be durable yet.
    pub unflushed: bool,
    pub rounds: Rounds,
    pub last_load: Instant,
    /// Absent once tables that are behind have moved, since they may be level only for this moment.
    pub regrouped: Option<Instant>,
    pub housekept: Instant,
}

impl<'s> Session<'s> {
    /// No table follows the log until [`Session::follow_state`].
    pub async fn open(
        subscription: &'s Subscription,
        spec: Spec,
        recovered: Recovered,
        reports: mpsc::Sender<Report>,
    ) -> Result<Self> {
        let Recovered { target, checkpoint, mut quarantine, doubts } = recovered;
        let timeline = Timeline::new();
        quarantine.trace_id = timeline.trace_id();
        let (source, rules) = (subscription.source.clone(), subscription.rules.subscribe());
        let session = Self {
            subscription,
            patterns: spec.patterns(),
            rules: subscription.rules(),
            survey: Survey::new(checkpoint.tables.keys().cloned().collect()),
            loader: Loader { spec: spec.clone(), rules, source, target: target.clone(), reports },
            cursors: Cursors::new(checkpoint),
            writer: target.writer(Some(LOCK_PATIENCE)).await?,
            rounds: Rounds::new(target.pace()),
            spec,
            target,
            quarantine,
            readers: [None, None],
            layouts: HashMap::new(),
            looked: Looked::default(),
            notes: Vec::new(),
            timeline,
            pipelines: HashMap::new(),
            careful: false,
            unsettled: BTreeSet::new(),
            loaders: JoinSet::new(),
            pins: HashMap::new(),
            totals: Default::default(),
            doubts: doubts.into_iter().collect(),
            displaced: Vec::new(),
            has_parked: false,
            excused: Excused::new(),
            widened: HashSet::new(),
            durable_need: None,
            unflushed: false,
            last_load: Instant::now(),
            regrouped: None,
            housekept: Instant::now(),
        };
        let mut standing = lock(&subscription.standing);
        standing.tables.clone_from(session.cursors.tables());
        standing.progress.quarantine_batch = session.cursors.progress().quarantine_batch;
        standing.unflushed = false;
        drop(standing);
        Ok(session)
    }

    pub fn tell(&mut self, table: &TableName, happening: Happening) -> Result<()> {
        self.handle([Event::Table(table.clone(), happening)])
    }

    /// Steps the life cycle and acts on what changed.
    pub fn handle(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        for effect in self.subscription.handle(&self.rules, events)? {
            match effect {
                Effect::Table(name, table) => {
                    self.follow(&name, table.as_ref());
                    self.has_parked |= table.as_ref().is_some_and(|table| table.phase.fault().is_some());
                    match table.is_some_and(|table| table.phase.is_loading()) {
                        true => self.survey.now(),
                        false => self.survey.soon(),
                    }
                }
                Effect::Renamed(from, to) => {
                    let table = lock(&self.subscription.state).tables.get(&to).cloned();
                    self.follow(&from, None);
                    self.follow(&to, table.as_ref());
                    self.survey.soon();
                }
                Effect::Run(_) | Effect::Restart(_) | Effect::Acted(..) => {}
            }
        }
        if self.subscription.is_running() { Ok(()) } else { Err(Stopped.into()) }
    }

    /// Acts on what an operator has changed, if anything. Returns whether there was something.
    pub async fn heed_operator(&mut self) -> Result<bool> {
        let poked = self.subscription.poke.notified().now_or_never().is_some();
        if poked {
            self.follow_state().await?;
        }
        Ok(poked)
    }

    /// Acts on the whole state and on the rules.
    pub async fn follow_state(&mut self) -> Result<()> {
        self.rules = self.subscription.rules();
        self.excused.clear();
        let tables = lock(&self.subscription.state).tables.clone();
        // Of two names for one table of the source, that which is mirroring is the right one.
        let (mirroring, others): (Vec<_>, Vec<_>) =
            tables.iter().partition(|(_, table)| table.phase == Phase::Mirroring);
        mirroring.into_iter().chain(others).for_each(|(name, table)| self.follow(name, Some(table)));
        self.cursors.need().into_iter().for_each(|need| self.need_from(need));
        let mut events = Vec::new();
        for (name, _) in tables.iter().filter(|(_, table)| table.phase.follows_log()) {
            if let Some(doubt) = self.doubts.get(name) {
                events.push(Event::Table(name.clone(), Happening::Fault(doubt.clone())));
            } else if self.layout(name)?.is_none() {
                // A crash in the middle of following a schema change leaves the store a step ahead of the checkpoint.
                events.push(Event::Table(name.clone(), Happening::Rewritten(LAYOUT_UNKNOWN.into())));
            }
        }
        self.handle(events)?;
        self.survey.now();
        self.regroup()?;
        self.remap().await
    }

    fn follow(&mut self, name: &TableName, table: Option<&TableState>) {
        let phase = table.map(|table| &table.phase);
        if phase.is_some_and(Phase::follows_log) {
            if !self.cursors.follow(name) {
                self.displaced.push(name.clone());
            }
        } else {
            self.subscription.relieve(&Trouble::Stream);
            self.cursors.freeze(name);
            self.pipelines.remove(name);
            let mut standing = lock(&self.subscription.standing);
            match self.cursors.tables().get(name).filter(|_| table.is_some()) {
                Some(frozen) => standing.tables.insert(name.clone(), frozen.clone()),
                None => standing.tables.remove(name),
            };
        }
        match phase {
            Some(Phase::Loading(_) | Phase::CatchingUp) => self.unsettled.insert(name.clone()),
            _ => self.unsettled.remove(name),
        };
        if let Some(job) = self.job(name).filter(|job| !is_wanted(job, table)) {
            job.cancel();
        }
        if !phase.is_some_and(Phase::is_loading) {
            self.subscription.relieve(&Trouble::Table(name.clone()));
        }
        if table.is_none() {
            self.layouts.remove(name);
            lock(&self.subscription.loads).remove(name);
        }
    }

    pub fn may_go(&self, lane: Lane) -> bool {
        let loads_are_ending = || !self.loaders.is_empty() && self.last_load.elapsed() < LOADS_TOGETHER;
        // A table can join the others with no commit, and so be behind them after a restart. It is mirroring
        // all the same, so they wait for it.
        let awaited = !self.cursors.behind().is_subset(&self.unsettled);
        match lane {
            Lane::Level => !awaited,
            Lane::Behind => awaited || !loads_are_ending(),
        }
    }

    pub fn regroup(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.displaced) {
            self.reload(&name, "another table has taken its name")?;
        }
        // It looks at every table, which would make a load of many take the square of their number.
        if self.unsettled.len() > MANY_TABLES
            && !self.loaders.is_empty()
            && self.regrouped.is_some_and(|at| at.elapsed() < LOADS_TOGETHER)
        {
            return Ok(());
        }
        self.regrouped = Some(Instant::now());
        self.cursors.regroup();
        let levelled = if self.unflushed { Vec::new() } else { self.cursors.arrivals() };
        self.handle(levelled.into_iter().map(|table| Event::Table(table, Happening::Levelled)))
    }
}
