//! The store: configuration, tokens and table states. It holds no row data, unless `log_sensitive_data` put some in a
//! fault.
//!
//! The installation has its records, and so has each source, whose owner alone writes them.

mod file;
mod records;
mod shared;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use prost::Message;
use spillway_proto::v1::Configuration;

use self::file::File;
pub use self::records::{Records, put};
pub use self::shared::InEtcd;
pub use self::source::SourceStore;

/// The name of the installation's records.
pub const INSTALLATION: &str = "installation";
/// What the keys of tokens and of the certificate authority begin with.
pub const ACCESS: &str = "access/";
pub const AUTHORITY: &str = "access/authority";
pub const SESSIONS: &str = "access/sessions/";
const ID: &str = "id";
const CONFIGURATION: &str = "configuration";
const EPOCH: &str = "epoch";

/// The installation's records.
#[derive(Clone)]
pub struct Store(pub Arc<dyn Records>);

impl Store {
    /// Draws the installation's id, unless it has one.
    pub fn found(&self) -> Result<()> {
        match self.0.get(ID)? {
            Some(_) => Ok(()),
            None => self.0.commit(vec![put(ID, &hex::encode(rand::random::<[u8; 4]>()))?]),
        }
    }

    /// Slots and checkpoints carry it.
    pub fn installation(&self) -> Result<String> {
        self.0.read(ID)?.context("the store has no installation")
    }

    pub fn configuration(&self) -> Result<Configuration> {
        let bytes = self.0.get(CONFIGURATION)?.unwrap_or_default();
        Configuration::decode(bytes).context("the stored configuration is damaged")
    }

    pub fn set_configuration(&self, configuration: &Configuration) -> Result<()> {
        self.0.commit(vec![(CONFIGURATION.into(), Some(configuration.encode_to_vec().into()))])
    }

    /// That of a controller that is alone: 1, unless its targets have seen a cluster's.
    pub fn epoch(&self) -> Result<u64> {
        Ok(self.0.read(EPOCH)?.unwrap_or(1))
    }

    pub fn set_epoch(&self, epoch: u64) -> Result<()> {
        self.0.commit(vec![put(EPOCH, &epoch)?])
    }

    /// Lays the tokens and revocations of `current` over its own, since going back must not undo a revocation. Its own
    /// authority stays, which signed its agents' certificates, and its own console sessions go.
    pub fn keep_access_of(&self, current: &Store) -> Result<()> {
        let has_authority = self.0.get(AUTHORITY)?.is_some();
        let kept = current.0.list(ACCESS)?.into_iter().filter(|(key, _)| key != AUTHORITY || !has_authority);
        // Signing out and spending a link leave no record to lay over these.
        let mut writes: BTreeMap<_, _> = self.0.list(SESSIONS)?.into_iter().map(|(key, _)| (key, None)).collect();
        writes.extend(kept.map(|(key, value)| (key, Some(value))));
        self.0.commit(writes.into_iter().collect())
    }
}

/// A whole store in one SQLite file.
pub struct StoreFile {
    pub store: Store,
    file: File,
}

impl StoreFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let store = Store(file.scope(INSTALLATION));
        store.found().map(|()| Self { store, file })
    }

    pub fn source(&self, name: &str) -> SourceStore {
        SourceStore {
            states: self.file.scope(&source::scope(name)),
            positions: self.file.scope(&format!("positions/{name}")),
        }
    }

    pub fn replace_with(&self, other: &StoreFile) -> Result<()> {
        self.file.replace_with(&other.file)
    }
}
