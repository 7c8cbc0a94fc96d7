//! The sources and subscriptions that exist, kept in step with the stored configuration.

mod backups;
mod changes;
mod checks;
mod owners;
mod status;
mod turn;
mod unit;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use spillway_cluster::Claim;
use spillway_proto::v1::{Configuration, Controller, Endpoint};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tonic::Status;

pub use self::checks::Describe;
pub use self::owners::{ROUTING_PATIENCE, Route};
pub use self::unit::Unit;
use crate::access::Access;
use crate::api::tls::Tls;
use crate::cluster::Fleet;
use crate::configuration::{choices, rules};
use crate::consumer::Consumers;
use crate::data_folder::DataFolder;
use crate::examinations::Examinations;
use crate::home::Home;
use crate::journal::Journal;
use crate::lock;
use crate::policy::Policy;
use crate::source::Source;
use crate::store::{Store, StoreFile};
use crate::subscription::Subscription;

pub enum Base {
    Alone(StoreFile),
    /// With the folder of the journal's copy.
    Member(Box<Fleet>, #[expect(dead_code, reason = "it is removed when dropped")] tempfile::TempDir),
}

pub struct Registry {
    pub me: Controller,
    pub tls: Option<Tls>,
    pub hosted: watch::Sender<BTreeMap<String, Endpoint>>,
    pub journal: Arc<Journal>,
    pub examinations: Arc<Examinations>,
    pub access: Arc<Access>,
    pub store: Store,
    base: Base,
    folder: DataFolder,
    describe: Describe,
    /// One change of the installation's records at a time. Reading never waits for it.
    changing: tokio::sync::Mutex<()>,
    /// Held while units are brought in line with the configuration. It says whether they are to run.
    realising: Mutex<bool>,
    /// A commit of the cluster's records that is known to be in force.
    realised: AtomicU64,
    configuration: Mutex<Arc<Configuration>>,
    /// Those that this controller runs.
    units: Mutex<BTreeMap<String, Arc<Unit>>>,
}

impl Registry {
    pub fn open(
        folder: DataFolder,
        base: Base,
        journal: Journal,
        me: Controller,
        tls: Option<Tls>,
        admin_token: &str,
        describe: Describe,
    ) -> Result<Self> {
        let store = match &base {
            Base::Alone(file) => file.store.clone(),
            Base::Member(fleet, _) => Store(fleet.records.clone()),
        };
        let registry = Self {
            me,
            tls,
            hosted: watch::Sender::default(),
            journal: Arc::new(journal),
            examinations: Arc::default(),
            access: Arc::new(Access::open(store.clone(), admin_token)?),
            store,
            base,
            folder,
            describe,
            changing: ().into(),
            realising: Mutex::default(),
            realised: AtomicU64::default(),
            configuration: Mutex::default(),
            units: Mutex::default(),
        };
        registry.realise().map(|()| registry)
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        match &self.base {
            Base::Alone(_) => None,
            Base::Member(fleet, _) => Some(fleet),
        }
    }

    pub fn unready(&self) -> Option<&'static str> {
        self.fleet()?.unready()
    }

    pub fn configuration(&self) -> Arc<Configuration> {
        lock(&self.configuration).clone()
    }

    pub fn units(&self) -> Vec<Arc<Unit>> {
        lock(&self.units).values().cloned().collect()
    }

    pub fn unit(&self, source: &str) -> Result<Arc<Unit>, Status> {
        let unit = lock(&self.units).get(source).cloned();
        unit.ok_or_else(|| absent("source", source, &self.configuration().sources))
    }

    pub fn source(&self, name: &str) -> Result<Arc<Source>, Status> {
        Ok(self.unit(name)?.source.clone())
    }

    pub fn consumers(&self, source: &str) -> Result<Arc<Consumers>, Status> {
        Ok(self.unit(source)?.consumers.clone())
    }

    pub fn source_of(&self, subscription: &str) -> Option<String> {
        Some(self.configuration().subscriptions.get(subscription)?.source.clone())
    }

    pub fn subscription(&self, name: &str) -> Result<Arc<Subscription>, Status> {
        let found = self.source_of(name).and_then(|source| self.unit(&source).ok()?.subscription(name));
        found.ok_or_else(|| absent("subscription", name, &self.configuration().subscriptions))
    }

    /// Runs the subscriptions and trims the logs, until [`Registry::halt`].
    pub fn start(&self) {
        *lock(&self.realising) = true;
        self.units().iter().for_each(Unit::start);
    }

    pub async fn halt(&self) {
        *lock(&self.realising) = false;
        futures_util::future::join_all(self.units().iter().map(|unit| unit.halt())).await;
    }

    /// Puts in force what other controllers have stored. It blocks.
    pub fn catch_up(&self) -> Result<()> {
        let Some(fleet) = self.fleet() else { return Ok(()) };
        let head = fleet.records.scope.catch_up()?;
        if self.realised.load(Relaxed) != head {
            self.realise()?;
            self.realised.store(head, Relaxed);
        }
        Ok(())
    }

    /// Puts in force what is stored, if that has changed. It blocks.
    fn realise(&self) -> Result<()> {
        self.access.reload()?;
        let running = lock(&self.realising);
        let configuration = Arc::new(self.store.configuration()?);
        if configuration == self.configuration() {
            return Ok(());
        }
        let policy = policy_of(&configuration)?;
        for source in configuration.sources.keys() {
            let unit = match (self.unit(source), &self.base) {
                (Ok(unit), _) => unit,
                (Err(_), Base::Alone(file)) => {
                    Unit::open(Home::local(source, &self.folder, file)?.into(), self.journal.clone())?
                }
                (Err(_), Base::Member(..)) => continue,
            };
            match unit.realise(&configuration, &policy) {
                Err(error) if unit.source.home.forfeit() => {
                    tracing::warn!("source {source} is opened afresh: {error:#}")
                }
                realised => realised?,
            }
            if let Base::Alone(_) = self.base {
                running.then(|| unit.start());
                lock(&self.units).insert(source.clone(), unit);
            }
        }
        let gone: Vec<_> =
            lock(&self.units).extract_if(.., |name, _| !configuration.sources.contains_key(name)).collect();
        *lock(&self.configuration) = configuration;
        gone.iter().for_each(|(_, unit)| unit.dismiss());
        self.publish_hosted();
        self.fleet().into_iter().for_each(Fleet::poke);
        Ok(())
    }

    /// Fences the earlier owners of a source that this controller has claimed in a cluster. It blocks.
    pub fn take_over(&self, source: &str, claim: Arc<Claim>) -> Result<Arc<Home>> {
        let fleet = self.fleet().context("this controller is in no cluster")?;
        // Under an older configuration, a new subscription's records would be taken for leftovers.
        self.catch_up()?;
        ensure!(self.configuration().sources.contains_key(source), "it has been dropped");
        Home::take_over(source, &fleet.cluster, claim, self.store.installation()?, self.folder.scratch()?).map(Arc::new)
    }

    /// Opens a source that has been taken over. It blocks, and can be tried again.
    pub fn open_unit(&self, home: Arc<Home>) -> Result<Arc<Unit>> {
        self.journal.pen(&home.source, home.epoch).fence()?;
        let (unit, configuration) = (Unit::open(home, self.journal.clone())?, self.configuration());
        unit.realise(&configuration, &policy_of(&configuration)?).map(|()| unit)
    }

    /// Runs a source that has been taken over.
    pub fn seat(&self, unit: &Arc<Unit>) -> Result<()> {
        block_in_place(|| {
            let (_realising, configuration) = (lock(&self.realising), self.configuration());
            unit.realise(&configuration, &policy_of(&configuration)?)?;
            unit.start();
            lock(&self.units).insert(unit.source.name.clone(), unit.clone());
            self.publish_hosted();
            Ok(())
        })
    }

    /// No call reaches it any more, and those that have are ended.
    pub fn unseat(&self, unit: &Unit) {
        lock(&self.units).remove(&unit.source.name);
        self.publish_hosted();
        unit.ended.cancel();
    }

    fn publish_hosted(&self) {
        self.hosted.send_modify(|hosted| {
            let (configuration, units) = (self.configuration(), lock(&self.units));
            let endpoint =
                |name: &String| configuration.sources.get(name)?.endpoint.clone().filter(|it| !it.url.is_empty());
            *hosted = units.keys().filter_map(|name| Some((name.clone(), endpoint(name)?))).collect();
        });
    }
}

fn policy_of(configuration: &Configuration) -> Result<Arc<Policy>> {
    Policy::new(&rules::in_force(&configuration.policy)).map(Arc::new).map_err(anyhow::Error::msg)
}

/// Why something is not here.
pub fn absent<T>(kind: &str, name: &str, declared: &BTreeMap<String, T>) -> Status {
    match declared.contains_key(name) {
        true => Status::unavailable(format!("{kind} `{name}` is moving to another controller; try again")),
        false => Status::not_found(format!("there is no {kind} `{name}`{}", choices(declared))),
    }
}
