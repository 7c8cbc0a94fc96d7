//! Bringing an installation into a cluster, and a copy of one out.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use spillway_cluster::{Claim, Cluster, Vault};
use spillway_proto::crash::Point;
use spillway_proto::v1::{BackupSummary, Controller, Event};

use super::{Fleet, Turn};
use crate::data_folder::{self, DataFolder, STORE};
use crate::journal::Journal;
use crate::store::{SourceStore, Store, StoreFile};
use crate::{backup, home, quarantine};

const COPY_ATTEMPTS: u32 = 3;

/// Moves the installation of a data folder that nothing runs on into a cluster that has no source.
pub async fn import(data_dir: &Path, cluster: Cluster) -> Result<BackupSummary> {
    ensure!(data_dir.join(STORE).exists(), "{} holds no installation. Fix: give its --data-dir", data_dir.display());
    let folder = DataFolder::open(data_dir)?;
    let file = StoreFile::open(&folder.store())?;
    cluster.check()??;
    let fleet = Fleet::new(cluster, &Controller::default())?;
    let turn = fleet.take_turn().await?;
    let there = Store(fleet.records.clone());
    let summary = backup::summary(folder.root(), &file, spillway_proto::now())?;
    if !there.configuration()?.sources.is_empty() {
        let is_done = folder.has_moved() && there.installation()? == summary.installation;
        ensure!(is_done, "the cluster has sources of its own. Fix: use another --etcd-prefix and object store prefix");
        return Ok(summary);
    }
    let scratch = folder.scratch()?;
    let journal = Journal::shared(&scratch.path().join("events.db"), fleet.cluster.objects.clone())?;
    upload(&turn, folder.root(), &file)?;
    journal.adopt(&Journal::open(&folder.events())?)?;
    // Before the cluster can run it. After a crash in between, the same command finishes the job.
    folder.mark_moved()?;
    Point::FolderMoved.pass();
    there.0.replace_with(&*file.store.0)?;
    let message = format!("the installation in {} was moved into the cluster", folder.root().display());
    journal.record(vec![Event { kind: "cluster".into(), message, ..Event::default() }]);
    Ok(summary)
}

/// Fills each source's vault and records from `root`, which is laid out like a data folder.
pub fn upload(turn: &Turn, root: &Path, file: &StoreFile) -> Result<()> {
    let (cluster, configuration) = (&turn.fleet.cluster, file.store.configuration()?);
    for source in configuration.sources.keys() {
        let vault = Arc::new(Vault::take_over(&cluster.objects, source, turn.claim.clone())?);
        vault.remove("")?;
        let log = data_folder::log(root, source);
        if log.exists() {
            // Opening it drops what a crash left unfinished.
            drop(spillway_changelog::ChangeLog::open(&log)?);
            home::upload_log(&log, &vault)?;
        }
        for (name, _) in configuration.subscriptions.iter().filter(|(_, it)| it.source == *source) {
            quarantine::upload(&vault, name, &data_folder::quarantine(root, name))?;
        }
        SourceStore::shared(cluster, source, vault, Some(turn.claim.clone()))?.replace_with(&file.source(source))?;
    }
    Ok(())
}

/// Writes the cluster's store and quarantines to `root`, as a data folder has them.
pub fn download(fleet: &Fleet, root: &Path) -> Result<()> {
    let (cluster, file) = (&fleet.cluster, StoreFile::open(&root.join(STORE))?);
    file.store.0.replace_with(&*fleet.records)?;
    let (configuration, mut epoch) = (file.store.configuration()?, 1);
    for source in configuration.sources.keys() {
        let copy = || {
            let vault = Arc::new(Vault::look(&cluster.objects, source)?);
            for (name, _) in configuration.subscriptions.iter().filter(|(_, it)| it.source == *source) {
                data_folder::remove(&data_folder::quarantine(root, name))?;
                quarantine::fetch(&vault, name, &data_folder::quarantine(root, name))?;
            }
            file.source(source).replace_with(&SourceStore::shared(cluster, source, vault.clone(), None)?)?;
            anyhow::Ok(vault.epoch())
        };
        // The owner may tidy a part away while it is read.
        let copied = (1..COPY_ATTEMPTS).fold(copy(), |copied, _| copied.or_else(|_| copy()));
        epoch = epoch.max(copied.with_context(|| format!("source `{source}` cannot be copied"))?);
    }
    file.store.set_epoch(epoch)
}

/// Removes all that the cluster has of a source that is not declared.
pub fn erase(cluster: &Cluster, claim: &Arc<Claim>, source: &str) -> Result<()> {
    if !Vault::look(&cluster.objects, source)?.list("").is_empty() {
        let vault = Vault::take_over(&cluster.objects, source, claim.clone())?;
        vault.remove("")?;
        vault.tidy()?;
    }
    SourceStore::erase_shared(cluster, source, claim)
}
