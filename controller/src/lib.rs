//! The controller: it keeps each source's change log, applies it to targets, and answers the API.

mod access;
mod api;
mod backup;
mod cluster;
mod configuration;
mod consumer;
mod data_folder;
pub mod diagnosis;
mod examinations;
mod home;
mod journal;
mod lifecycle;
mod metrics;
mod policy;
mod quarantine;
mod registry;
mod source;
mod sqlite;
mod store;
mod subscription;
mod targets;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use anyhow::{Result, ensure};
use spillway_proto::v1::{self, ApplyResponse, Configuration, Endpoint, GetStatusResponse};
use spillway_support::backoff::Backoff;
use spillway_support::folders::AUTHORITY_FILE;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use api::tls::{Certificate, Tls};
pub use backup::{Restoration, Unusable};
pub use cluster::import::import;
pub use configuration::validate;
pub use registry::Describe;
pub use spillway_cluster::{Cluster, EtcdSettings};
pub use targets::{options as target_options, place as target_place};

use crate::api::tls::Acceptor;
use crate::cluster::{Fleet, READY};
use crate::data_folder::DataFolder;
use crate::journal::Journal;
use crate::metrics::Metrics;
use crate::registry::{Base, Registry};
use crate::store::StoreFile;

/// Its name in traces and metrics.
pub const SERVICE: &str = "spillway-controller";

pub struct Settings {
    /// With none, the data folder's own is the admin token.
    pub token: Option<String>,
    pub name: String,
    /// Where other controllers reach the listener.
    pub url: String,
    pub tls: Option<Tls>,
    pub cluster: Option<Cluster>,
    pub describe: Describe,
}

/// A data folder that no other process can use.
pub struct Locked(DataFolder);

impl Locked {
    pub fn open(data_dir: &Path) -> Result<Self> {
        DataFolder::open(data_dir).map(Self)
    }
}

/// It needs tokio's multi-threaded runtime.
pub struct Controller {
    registry: Arc<Registry>,
    metrics: Arc<Metrics>,
    acceptor: Option<Arc<Acceptor>>,
    token: String,
}

impl Controller {
    /// Opens what is in the data folder or, waiting for etcd and the object store, what is in the cluster.
    pub async fn open(Locked(folder): Locked, settings: Settings) -> Result<Self> {
        let Settings { token, name, url, tls, cluster, describe } = settings;
        let token = match token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            Some(token) => token.to_owned(),
            None if cluster.is_some() => {
                tracing::warn!(
                    "with no SPILLWAY_TOKEN, the admin token in this data folder works at no other controller"
                );
                folder.token()?
            }
            None => folder.token()?,
        };
        ensure!(token.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "SPILLWAY_TOKEN must be printable ASCII");
        let (version, state, started_at) = (spillway_proto::VERSION.into(), READY.into(), spillway_proto::now());
        let me = v1::Controller { name, url, version, state, started_at, sources: Vec::new() };
        let (base, journal) = match cluster {
            Some(cluster) => join(&folder, cluster, &me).await?,
            None => {
                folder.check_not_moved()?;
                (Base::Alone(StoreFile::open(&folder.store())?), Journal::open(&folder.events())?)
            }
        };
        let data_dir = folder.root().to_owned();
        // Clients of the same user take it for a sign of TLS.
        drop(std::fs::remove_file(data_dir.join(AUTHORITY_FILE)));
        let registry = Arc::new(Registry::open(folder, base, journal, me, tls.clone(), &token, describe)?);
        registry.found(tls.as_ref().is_some_and(Tls::is_own)).await?;
        let acceptor =
            tls.map(|tls| Acceptor::new(tls, registry.access.clone(), data_dir).map(Arc::new)).transpose()?;
        Ok(Self { metrics: Arc::new(Metrics::new(&registry)?), registry, acceptor, token })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The code of a link that signs in to the console once, as the admin.
    pub async fn sign_in_code(&self) -> Result<String, Status> {
        self.registry.change_access(|access| Ok((access.create_link(&access::hash(&self.token))?.code, None))).await
    }

    pub fn installation(&self) -> Result<String> {
        self.registry.store.installation()
    }

    pub fn configuration(&self) -> Arc<Configuration> {
        self.registry.configuration()
    }

    /// The configuration with the stored passwords in place of those that an export hid.
    pub fn with_passwords(&self, mut declared: Configuration) -> Result<Configuration, Status> {
        configuration::passwords::restore(&self.configuration(), &mut declared).map_err(Status::invalid_argument)?;
        Ok(declared)
    }

    /// Applies a configuration, removing nothing.
    pub async fn declare(&self, configuration: Configuration) -> Result<ApplyResponse, Status> {
        self.registry.apply(configuration, false, false).await
    }

    /// Waits, while it serves, for subscriptions with no load to fix their points. Warns of those that are slow to.
    pub async fn until_begun(&self) -> Vec<String> {
        self.registry.until_begun().await
    }

    /// The sources that it runs and whose URL it holds. The caller runs an agent for each.
    pub fn hosted_sources(&self) -> watch::Receiver<BTreeMap<String, Endpoint>> {
        self.registry.hosted.subscribe()
    }

    /// Of the sources that it runs.
    pub fn status(&self) -> GetStatusResponse {
        self.registry.status()
    }

    /// Answers the API and runs the subscriptions until `stop`, and in a cluster until it has handed them over.
    /// `public` has the TLS, if there is any. `private` is on loopback, for the agents of this process.
    pub async fn serve(
        &self,
        public: Option<TcpListener>,
        private: Option<TcpListener>,
        stop: CancellationToken,
    ) -> Result<()> {
        let listen = async |listener: Option<TcpListener>, tls| match listener {
            Some(listener) => api::serve(listener, tls, self.registry.clone(), self.metrics.clone()).await,
            None => std::future::pending().await,
        };
        let (registry, stopped) = (self.registry.clone(), stop.clone());
        registry.start();
        // In a task of its own, since it blocks.
        let running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            match registry.fleet() {
                Some(fleet) => cluster::run(&registry, fleet, &stopped).await,
                None => stopped.cancelled().await,
            }
        }));
        let served = tokio::select! {
            served = listen(public, self.acceptor.clone()) => served,
            served = listen(private, None) => served,
            ended = running => ended.map_err(Into::into),
        };
        self.registry.halt().await;
        served
    }
}

async fn join(folder: &DataFolder, cluster: Cluster, me: &v1::Controller) -> Result<(Base, Journal)> {
    if folder.store().exists() && !folder.has_moved() {
        ensure!(
            StoreFile::open(&folder.store())?.store.configuration()?.sources.is_empty(),
            "the data folder {} holds an installation that runs alone. Fix: move it with `spillway cluster import`, \
             or give another --data-dir",
            folder.root().display()
        );
    }
    let (mut backoff, mut logged) = (Backoff::default(), None);
    loop {
        let attempt = || {
            if let Err(refusal) = cluster.check()? {
                return Ok(Err(refusal));
            }
            let cache = folder.scratch()?;
            let journal = Journal::shared(&cache.path().join("events.db"), cluster.objects.clone())?;
            anyhow::Ok(Ok((Base::Member(Box::new(Fleet::new(cluster.clone(), me)?), cache), journal)))
        };
        let outage = match block_in_place(attempt) {
            Ok(joined) => return joined,
            Err(error) => format!("{error:#}"),
        };
        if logged.replace(outage.clone()).as_ref() != Some(&outage) {
            tracing::warn!("waiting to join the cluster: {outage}");
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// No lock here guards anything that a panic could leave half changed. In a cluster some are held during requests, so
/// the runtime is told of a wait.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    match mutex.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => block_in_place(|| mutex.lock()).unwrap_or_else(PoisonError::into_inner),
    }
}

fn internal(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}

fn unavailable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("{error:#}"))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7470);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
