//! A subscription: a set of one source's tables, kept current in one target.
//!
//! This file is its lasting handle. The work is done by a [`session::Session`], which lives from one outage or stop
//! to the next and may be dropped at any await: all that it knows is recovered from the target's checkpoint.

mod advice;
mod announce;
mod batch;
mod commands;
mod commit;
mod cursors;
pub mod cutover;
pub mod errand;
mod feed;
mod fill;
mod follow;
mod gate;
mod inputs;
mod job;
pub mod layout;
mod loader;
mod loads;
mod loss;
mod narrow;
pub mod pipeline;
pub mod preview;
mod recover;
pub mod restart;
mod rounds;
mod run;
mod session;
mod standing;
mod status;
mod steps;
mod supervisor;
mod survey;
mod topics;
mod traces;
mod trouble;
mod unfit;
pub mod verify;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use spillway_changelog::Lost;
use spillway_proto::pattern::Patterns;
use spillway_proto::token::Position;
use spillway_proto::v1::{CatalogTable, Endpoint, Problem, Selection, SubscriptionConfig, TableName};
use spillway_target::{Error as TargetError, Mapping, Owner};
use spillway_transform::Transform;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::block_in_place;

use self::errand::Errand;
pub use self::standing::Standing;
use self::topics::Topics;
use self::trouble::Troubles;
use crate::journal::{Journal, Pen};
use crate::lifecycle::{Phase, State};
use crate::policy::Rules;
use crate::quarantine::{Browser, Mirror};
use crate::source::Source;
use crate::store::SourceStore;
use crate::{configuration, lock};

pub struct Subscription {
    pub name: String,
    pub source: Arc<Source>,
    pub browser: Mutex<Browser>,
    pub journal: Arc<Journal>,
    gate: gate::Gate,
    folder: PathBuf,
    /// Present in a cluster.
    mirror: Option<Mirror>,
    spec: watch::Sender<Spec>,
    topics: watch::Sender<Option<Topics>>,
    rules: watch::Sender<Arc<Rules>>,
    state: Mutex<State>,
    running: watch::Sender<bool>,
    /// See [`State::awaited`].
    awaited: watch::Sender<Option<Position>>,
    /// Tells the session that an operator changed the state or the rules.
    poke: Notify,
    /// Held for as long as a session lives.
    waiters: tokio::sync::Mutex<mpsc::Receiver<Waiter>>,
    new_waiter: mpsc::Sender<Waiter>,
    errands: tokio::sync::Mutex<mpsc::Receiver<Errand>>,
    new_errand: mpsc::Sender<Errand>,
    standing: Mutex<Standing>,
    /// Held while the standing is stored, so that an older one cannot overtake a newer.
    saving: Mutex<()>,
    loads: Mutex<BTreeMap<TableName, Weak<job::Job>>>,
    troubles: Mutex<Troubles>,
    /// What the change log lacks after the cursors of parked tables, which takes reading to find out.
    losses: Mutex<HashMap<Position, Arc<Lost>>>,
}

#[derive(Clone, PartialEq)]
pub struct Spec {
    pub target: String,
    pub endpoint: Endpoint,
    pub selection: Selection,
    pub mapping: Mapping,
    pub transform: Option<Arc<Transform>>,
    /// Present if there is no first load.
    beginning: Option<String>,
}

impl Spec {
    pub fn new(config: &SubscriptionConfig, endpoint: Endpoint) -> Self {
        Self {
            target: config.target.clone(),
            endpoint,
            selection: configuration::selection(config),
            mapping: Mapping::new(config),
            transform: config.transform.as_ref().map(|file| Arc::new(Transform::new(file))),
            beginning: restart::beginning::configured(config),
        }
    }

    fn patterns(&self) -> Patterns {
        Patterns::new(std::slice::from_ref(&self.selection))
    }
}

/// Answered once everything up to the position is applied or diverted.
type Waiter = (Position, oneshot::Sender<()>);

/// Ends a session whose own event stopped the subscription.
#[derive(Debug, thiserror::Error)]
#[error("the subscription stopped")]
struct Stopped;

impl Subscription {
    pub fn open(name: &str, spec: Spec, rules: Rules, source: Arc<Source>, journal: Arc<Journal>) -> Result<Self> {
        let (state, standing) = source.home.store.subscription(name)?;
        let (folder, mirror) = (source.home.quarantine_folder(name), source.home.open_quarantine(name)?);
        let (new_waiter, waiters) = mpsc::channel(64);
        let (new_errand, errands) = mpsc::channel(16);
        let subscription = Self {
            name: name.into(),
            source,
            browser: Mutex::new(Browser::open(&folder)?),
            mirror,
            journal,
            gate: Default::default(),
            folder,
            spec: watch::Sender::new(spec),
            topics: watch::Sender::default(),
            running: watch::Sender::new(state.is_running()),
            awaited: watch::Sender::new(state.awaited()),
            state: Mutex::new(state),
            poke: Notify::new(),
            waiters: waiters.into(),
            new_waiter,
            errands: errands.into(),
            new_errand,
            rules: watch::Sender::new(Arc::new(rules)),
            standing: Mutex::new(standing),
            saving: Mutex::default(),
            loads: Mutex::default(),
            troubles: Mutex::default(),
            losses: Mutex::default(),
        };
        // If it fails, `tend` tries again.
        drop(subscription.publish_steps());
        subscription.declare()?;
        subscription.hold_log();
        Ok(subscription)
    }

    pub fn spec(&self) -> Spec {
        self.spec.borrow().clone()
    }

    /// The source's table as the target's was last brought in line with it, unless it has never been loaded.
    pub fn layout(&self, name: &TableName) -> Result<Option<CatalogTable>> {
        self.store().layout(&self.name, name)
    }

    pub fn configure(&self, spec: Spec, rules: Rules) {
        self.spec.send_if_modified(|now| std::mem::replace(now, spec) != *now);
        self.rules.send_replace(Arc::new(rules));
        if let Err(error) = self.declare() {
            tracing::warn!("{}: {error:#}", self.name);
        }
        self.poke.notify_one();
    }

    fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone()
    }

    pub fn is_running(&self) -> bool {
        *self.running.borrow()
    }

    pub fn tables(&self) -> Vec<TableName> {
        lock(&self.state).tables.keys().cloned().collect()
    }

    fn owner(&self) -> Owner {
        let home = &self.source.home;
        Owner { installation: home.installation.clone(), subscription: self.name.clone(), epoch: home.epoch }
    }

    fn pen(&self) -> Pen<'_> {
        self.journal.pen(&self.source.name, self.source.home.epoch)
    }

    fn store(&self) -> &SourceStore {
        &self.source.home.store
    }

    /// Makes the quarantine as durable as the target is about to be, and fails if another controller may own that.
    fn secure(&self) -> Result<()> {
        self.mirror.as_ref().map_or(Ok(()), |mirror| block_in_place(|| mirror.send()))?;
        self.source.home.check()
    }

    /// Sees to what an outage of the journal left undone, and to the quarantine's copy. It blocks.
    pub fn tend(&self) -> Result<()> {
        if let Ok(_no_step_under_way) = self.state.try_lock() {
            self.publish_steps()?;
        }
        self.mirror.as_ref().map_or(Ok(()), Mirror::tidy)
    }

    /// Keeps the change log from where the tables need it, while no session says better.
    fn hold_log(&self) {
        let state = lock(&self.state);
        // A load may have committed just before a crash kept the store from learning of it.
        let needs = |phase: &Phase| phase.follows_log() || state.is_running() && phase.is_loading();
        let needed = !state.restart.pending && state.tables.values().any(|table| needs(&table.phase));
        self.need(needed.then(|| lock(&self.standing).need));
    }

    fn need(&self, after: Option<Position>) {
        self.source.need(&self.name, after.into_iter().chain(*self.awaited.borrow()).min());
    }

    pub fn save_standing(&self) {
        let save = || {
            let _saving = lock(&self.saving);
            let standing = serde_json::to_vec(&*lock(&self.standing))?;
            self.store().set_standing(&self.name, standing)
        };
        if let Some(Err(error)) = self.source.home.check().is_ok().then(|| block_in_place(save)) {
            tracing::warn!("{}: the store cannot be written: {error:#}", self.name);
        }
    }
}

fn problem_of(error: anyhow::Error) -> Problem {
    match (error.downcast_ref(), error.downcast_ref::<Problem>()) {
        (Some(TargetError::Outage(problem)), _) | (_, Some(problem)) => problem.clone(),
        _ => Problem::new(format!("{error:#}")),
    }
}
