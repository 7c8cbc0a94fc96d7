//! One subscription's hold on a catalog, and its one way to commit.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use spillway_proto::crash::Point;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{Problem, TableName};
use spillway_target::{Checkpoint, Error, Mapping, Owner, Progress, Result};
use tokio::sync::Mutex;

use crate::catalog::{Catalog, Stored};
use crate::error::meddled;
use crate::files::Folder;
use crate::intent::{Intent, Manifests, last_commit};
use crate::record::{Claim, Record};
use crate::settings::Settings;
use crate::upkeep::Upkeep;

/// A property of each table: the installation, the subscription, and the table's name in the source.
pub const OWNER: &str = "spillway.owner";
const TABLES_AT_ONCE: usize = 8;
const ATTEMPTS: usize = 5;

pub struct Hold {
    pub settings: Settings,
    pub catalog: Catalog,
    pub manifests: Manifests,
    pub owner: Owner,
    pub mapping: Mapping,
    /// That of the record with which it began. Its files carry it.
    pub number: u64,
    pub state: Mutex<State>,
}

pub struct State {
    /// The record's table, as this hold last wrote it.
    pub table: Stored,
    pub batch: u64,
    pub progress: Progress,
    number: u64,
    /// By the tables' names in the source, as is `upkeep`.
    pub claims: BTreeMap<TableName, Claim>,
    pub upkeep: BTreeMap<TableName, Upkeep>,
}

/// Works on a few at a time.
async fn each<T, R, F: Future<Output = Result<R>>>(items: Vec<T>, work: impl FnMut(T) -> F) -> Result<Vec<R>> {
    let work: Vec<_> = items.into_iter().map(work).collect();
    stream::iter(work).buffered(TABLES_AT_ONCE).try_collect().await
}

fn next_number(last: u64) -> u64 {
    (last + 1).max(spillway_proto::now() as u64)
}

impl Hold {
    pub async fn open(settings: Settings, owner: &Owner, mapping: &Mapping) -> Result<Self> {
        let catalog = Catalog::connect(&settings).await?;
        let table = Record::table(&catalog, owner).await?;
        let found = Record::read(&table)?;
        if found.epoch > owner.epoch {
            let problem =
                Problem::new(format!("a newer owner of subscription {} has written to the target", owner.subscription));
            return Err(problem.with_fix("stop this process, whose data folder is out of date").into());
        }
        // The intents stay in it until they are known to be carried out.
        let Owner { installation, subscription, epoch } = owner.clone();
        let record = Record { installation, subscription, epoch, number: next_number(found.number), ..found };
        let table = record.write(&catalog, &table).await?;

        let Record { batch, progress, number, claims, intents, .. } = record;
        let upkeep = claims.iter().map(|(name, _)| (name.clone(), Upkeep::default())).collect();
        let state = Mutex::new(State { table, batch, progress, number, claims: BTreeMap::new(), upkeep });
        let (owner, mapping, manifests) = (owner.clone(), mapping.clone(), Manifests::default());
        let mut hold = Self { settings, catalog, manifests, owner, mapping, number, state };
        let intents = BTreeMap::from_iter(intents);
        let claims = each(claims, |(name, claim)| hold.recover(name, claim, &intents)).await?;
        hold.state.get_mut().claims = claims.into_iter().collect();
        Ok(hold)
    }

    /// Carries out the table's intent. A table that does not hold what its claim says loses its checkpoint.
    async fn recover(
        &self,
        name: TableName,
        mut claim: Claim,
        intents: &BTreeMap<TableName, Intent>,
    ) -> Result<(TableName, Claim)> {
        let found = async {
            let Some(table) = self.ours(&name, &claim).await? else { return Ok(None) };
            match intents.get(&name) {
                Some(intent) => self.carry_out(&name, &claim, intent, table).await,
                None => Ok(Some(table)),
            }
        };
        let holds = |table: &Stored| {
            let same_mode = crate::table::shape(table).is_some_and(|shape| shape.history == self.settings.history);
            same_mode && last_commit(table) == claim.commit
        };
        match found.await {
            Ok(Some(table)) if holds(&table) => {}
            Ok(_) | Err(Error::Table(_)) => claim.checkpoint = None,
            Err(outage) => return Err(outage),
        }
        Ok((name, claim))
    }

    /// The value of [`OWNER`] for one of the source's tables.
    pub fn signature(&self, source: &TableName) -> String {
        serde_json::json!([self.owner.installation, self.owner.subscription, source.schema, source.table]).to_string()
    }

    pub async fn ours(&self, name: &TableName, claim: &Claim) -> Result<Option<Stored>> {
        match self.catalog.load(&claim.place).await {
            Err(Error::Table(fault)) if fault.is(Reason::TargetMismatch) => Ok(None),
            loaded => Ok(loaded?.filter(|table| table.property(OWNER) == Some(&self.signature(name)))),
        }
    }

    /// The table as it is now, which must be as this hold left it.
    pub async fn current(&self, name: &TableName, claim: Option<&Claim>) -> Result<Stored> {
        let claim = claim.ok_or_else(|| meddled(name))?;
        let table = self.ours(name, claim).await.map_err(|error| blame(error, name))?;
        table.filter(|table| last_commit(table) == claim.commit).ok_or_else(|| meddled(&claim.place))
    }

    pub async fn table(&self, name: &TableName) -> Result<Stored> {
        let claim = self.state.lock().await.claims.get(name).cloned();
        self.current(name, claim.as_ref()).await
    }

    pub fn folder(&self, table: &Stored) -> Folder {
        Folder::of(table, self.number)
    }

    /// Commits the intents, by the tables' names in the source, and the checkpoint if there is one. Once the record is
    /// written they all count, and a crash only delays those that are not carried out.
    pub async fn publish(
        &self,
        state: &mut State,
        checkpoint: Option<&Checkpoint>,
        mut intents: Vec<(TableName, Intent)>,
    ) -> Result<()> {
        let claims = &state.claims;
        let checked = each(intents.iter().collect(), async |(name, intent)| {
            let table = self.current(name, claims.get(name)).await?;
            if intent.fits(&table, &self.manifests).await? { Ok(table) } else { Err(meddled(&table.name)) }
        });
        let tables = checked.await?;
        state.number = next_number(tables.iter().map(last_commit).fold(state.number, u64::max));
        if let Some(Checkpoint { batch, progress, tables }) = checkpoint {
            (state.batch, state.progress) = (*batch, progress.clone());
            for (name, table) in tables {
                state.claims.entry(name.clone()).and_modify(|claim| claim.checkpoint.clone_from(table));
            }
        }
        for (name, intent) in &mut intents {
            let Some(claim) = state.claims.get_mut(name) else { continue };
            let shared = state.progress.cursor;
            let cursor = claim.checkpoint.as_ref().map(|it| if it.level { it.cursor.max(shared) } else { it.cursor });
            intent.token = cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
            intent.follows = std::mem::replace(&mut claim.commit, state.number);
            state.upkeep.entry(name.clone()).or_default().note(intent);
        }
        let Owner { installation, subscription, epoch } = self.owner.clone();
        let (State { batch, number, .. }, progress) = (&*state, state.progress.clone());
        let claims = state.claims.clone().into_iter().collect();
        let record =
            Record { installation, subscription, epoch, batch: *batch, progress, number: *number, claims, intents };
        state.table = record.write(&self.catalog, &state.table).await?;
        if !record.intents.is_empty() {
            Point::LakeRecorded.pass();
        }

        let claims = &state.claims;
        let carried = each(record.intents.iter().zip(tables).collect(), async |((name, intent), table)| {
            let done = self.carry_out(name, &claims[name], intent, table).await.map_err(|error| blame(error, name))?;
            done.map(drop).ok_or_else(|| meddled(name))
        });
        carried.await.map(drop)
    }

    /// Does nothing if that has been done. Returns nothing if it no longer can be.
    async fn carry_out(
        &self,
        name: &TableName,
        claim: &Claim,
        intent: &Intent,
        mut table: Stored,
    ) -> Result<Option<Stored>> {
        for _ in 0..ATTEMPTS {
            if last_commit(&table) >= claim.commit {
                return Ok(Some(table));
            }
            if last_commit(&table) != intent.follows || !intent.fits(&table, &self.manifests).await? {
                return Ok(None);
            }
            let done =
                intent.commit(claim.commit, &table, &self.folder(&table), &self.catalog, &self.manifests).await?;
            if done.is_some() {
                return Ok(done);
            }
            let Some(newer) = self.ours(name, claim).await? else { return Ok(None) };
            table = newer;
        }
        Err(meddled(&claim.place))
    }
}

/// A catalog's refusal names the table as the source does.
pub fn blame(error: Error, name: &TableName) -> Error {
    match error {
        Error::Table(fault) => Error::table(*fault, name),
        other => other,
    }
}
