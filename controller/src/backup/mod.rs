//! Backups of the store and the quarantine.
//!
//! The files need not be copies of one moment: each is squared with the target's checkpoint when a session opens.

mod archive;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use spillway_proto::crash::Point;
use spillway_proto::v1::{BackupSummary, Configuration, Event, RestoreResponse};
use spillway_support::moment;
use tempfile::TempDir;

pub use self::archive::Unusable;
use crate::cluster::{Fleet, Turn, import};
use crate::data_folder::{self, DataFolder, QUARANTINE, STORE};
use crate::journal::Journal;
use crate::quarantine::{self, Browser};
use crate::store::{Store, StoreFile};
use crate::{configuration, sqlite};

/// The files of a backup, in a folder of their own that is laid out like a data folder.
pub struct Backup {
    folder: TempDir,
    pub summary: BackupSummary,
}

fn entries_of(subscription: &str) -> String {
    format!("{QUARANTINE}/{subscription}/{}", quarantine::FILE)
}

impl Backup {
    /// The configuration must not change meanwhile.
    pub fn take(data: &DataFolder, configuration: &Configuration) -> Result<Self> {
        let (folder, taken_at) = (data.scratch()?, spillway_proto::now());
        for name in files(configuration.subscriptions.keys()) {
            sqlite::copy(&data.root().join(&name), &folder.path().join(&name))?;
        }
        Self::open(folder, taken_at)
    }

    /// Of a cluster. Its configuration must not change meanwhile.
    pub fn take_shared(data: &DataFolder, fleet: &Fleet) -> Result<Self> {
        let (folder, taken_at) = (data.scratch()?, spillway_proto::now());
        import::download(fleet, folder.path())?;
        Self::open(folder, taken_at)
    }

    /// Fails with [`Unusable`] if it is the input that is at fault.
    pub fn read(data: &DataFolder, input: impl Read) -> Result<Self> {
        let expected = |name: &str| {
            let subscription = name.split('/').nth(1).filter(|name| configuration::check_name("", name).is_ok());
            name == STORE || subscription.is_some_and(|subscription| name == entries_of(subscription))
        };
        let folder = data.scratch()?;
        let taken_at = archive::unpack(input, folder.path(), expected)?;
        Self::open(folder, taken_at)
    }

    fn open(folder: TempDir, taken_at: i64) -> Result<Self> {
        ensure!(folder.path().join(STORE).exists(), "the backup has no store");
        let summary = summary(folder.path(), &StoreFile::open(&folder.path().join(STORE))?, taken_at)?;
        Ok(Self { folder, summary })
    }

    pub fn write(&self, output: impl Write) -> Result<()> {
        archive::pack(self.folder.path(), &files(&self.summary.subscriptions), self.summary.taken_at, output)
    }

    /// The store goes last, so that after a crash the same restore is still allowed, and finishes the job.
    pub fn install(&self, data: &DataFolder, file: &StoreFile) -> Result<()> {
        let quarantine = data.root().join(QUARANTINE);
        data_folder::remove(&quarantine)?;
        fs::create_dir_all(self.folder.path().join(QUARANTINE))?;
        fs::rename(self.folder.path().join(QUARANTINE), &quarantine)?;
        let folders = self.summary.subscriptions.iter().map(|name| data.quarantine(name));
        folders.chain([quarantine, data.root().into()]).try_for_each(|folder| File::open(folder)?.sync_all())?;
        let (restored, current) = (StoreFile::open(&self.folder.path().join(STORE))?, file.store.configuration()?);
        // Cursors are places in the change log, which stays. A program whose cursor was gone would skip to the end.
        for source in current.sources.keys() {
            let (Ok(cursors), restored) = (file.source(source).cursors(), restored.source(source)) else { continue };
            restored.cursors()?.iter().try_for_each(|(name, _)| restored.set_cursor(name, None))?;
            cursors.iter().try_for_each(|(name, bookmark)| restored.set_cursor(name, Some(bookmark)))?;
        }
        for (name, config) in &current.subscriptions {
            let replaced = file.source(&config.source).subscription(name).ok();
            if let Some(kept) = replaced.and_then(|(state, _)| state.inheritance()) {
                restored.source(&config.source).record(name, &[kept])?;
            }
        }
        restored.store.keep_access_of(&file.store)?;
        // A cluster may have raised its epoch since the backup.
        if restored.store.epoch()?.max(file.store.epoch()?) > 1 {
            restored.store.set_epoch(spillway_cluster::epoch_after(restored.store.epoch()?))?;
        }
        Point::QuarantineRestored.pass();
        file.replace_with(&restored)
    }

    /// Into a cluster that has no source. The installation's records go last here too.
    pub fn install_shared(&self, turn: &Turn, store: &Store) -> Result<()> {
        let restored = StoreFile::open(&self.folder.path().join(STORE))?;
        import::upload(turn, self.folder.path(), &restored)?;
        restored.store.keep_access_of(store)?;
        store.0.replace_with(&*restored.store.0)
    }

    pub fn record(&self, journal: &Journal) {
        let message = format!("the backup of {} was restored", moment::show(self.summary.taken_at));
        journal.record(vec![Event { kind: "configuration".into(), message, ..Event::default() }]);
    }

    /// Refuses to make a controller forget a slot or a checkpoint that it would then never clean up.
    fn check_against(&self, store: &Store, current: &Configuration) -> Result<()> {
        let BackupSummary { installation, sources, subscriptions, .. } = &self.summary;
        let ours = store.installation()?;
        ensure!(
            current.sources.is_empty() || ours == *installation,
            "the data folder belongs to installation {ours} and the backup to {installation}. \
             Fix: restore into a new folder, with --data-dir"
        );
        let sources = current.sources.keys().filter(|name| !sources.contains(name)).map(|name| ("source", name));
        let newer = current.subscriptions.keys().filter(|name| !subscriptions.contains(name));
        match sources.chain(newer.map(|name| ("subscription", name))).next() {
            None => Ok(()),
            Some((kind, name)) => bail!(
                "the data folder has the {kind} `{name}`, which the backup lacks. \
                 Fix: start the controller and run `spillway {kind} drop {name}` first"
            ),
        }
    }
}

/// What the store and the quarantines in `root` hold. Opening each file shows that this version can read it.
pub fn summary(root: &Path, file: &StoreFile, taken_at: i64) -> Result<BackupSummary> {
    let Configuration { sources, subscriptions, .. } = file.store.configuration()?;
    let open_entries =
        |name: &String| Ok(Browser::open(&data_folder::quarantine(root, name))?.open_entries()?.values().sum::<u64>());
    Ok(BackupSummary {
        installation: file.store.installation()?,
        taken_at,
        quarantined: subscriptions.keys().map(open_entries).sum::<Result<_>>()?,
        sources: sources.into_keys().collect(),
        subscriptions: subscriptions.into_keys().collect(),
    })
}

fn files<'a>(subscriptions: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    [STORE.to_owned()].into_iter().chain(subscriptions.into_iter().map(|name| entries_of(name))).collect()
}

/// A backup that is ready to go into a data folder that no controller uses.
pub struct Restoration {
    pub summary: BackupSummary,
    backup: Backup,
    /// Absent if the folder's is unreadable, which is a reason to restore.
    store: Option<StoreFile>,
    data: DataFolder,
}

impl Restoration {
    /// Locks the folder and checks the backup. Nothing in the folder is replaced yet.
    pub fn prepare(data_dir: &Path, input: impl Read) -> Result<Self> {
        let data = DataFolder::open(data_dir)?;
        data.check_not_moved()?;
        let backup = Backup::read(&data, input)?;
        let current = StoreFile::open(&data.store()).and_then(|file| Ok((file.store.configuration()?, file))).ok();
        current.iter().try_for_each(|(configuration, file)| backup.check_against(&file.store, configuration))?;
        Ok(Self { summary: backup.summary.clone(), backup, store: current.map(|(_, store)| store), data })
    }

    /// Whether there is anything to lose.
    pub fn replaces_something(&self) -> bool {
        let declared = |file: &StoreFile| file.store.configuration().is_ok_and(|it| it != Configuration::default());
        self.store.as_ref().is_none_or(declared)
    }

    /// The change log, its cursors and the events stay.
    pub fn finish(self) -> Result<RestoreResponse> {
        let Self { summary, backup, store, data } = self;
        let anew = || sqlite::remove(&data.store()).and_then(|()| StoreFile::open(&data.store()));
        backup.install(&data, &store.map_or_else(anew, Ok)?).context("the backup cannot be put in place")?;
        backup.record(&Journal::open(&data.events())?);
        Ok(RestoreResponse { without_log: data.without_log(&summary.sources), summary: Some(summary) })
    }
}
