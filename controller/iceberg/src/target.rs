//! Claiming, altering and giving up tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{CatalogTable, TableName};
use spillway_target::{
    Checkpoint, Error, Load, LoadOptions, Mapping, Owner, Pace, Reshaped, Result, Table, Target, Writer,
};
use tokio::sync::Mutex;

use crate::catalog::{OWN_NAMESPACE, Stored};
use crate::error::{fenced, meddled};
use crate::hold::{Hold, OWNER, blame};
use crate::intent::{Intent, last_commit};
use crate::load::IcebergLoad;
use crate::record::{Claim, Record};
use crate::settings::Settings;
use crate::table::{self, IcebergTable};
use crate::writer::IcebergWriter;
use crate::{shape, upkeep};

const PING_EVERY: Duration = Duration::from_secs(5);
/// How many files of a table's metadata are kept.
const VERSIONS: u32 = 20;

pub struct IcebergTarget {
    hold: Arc<Hold>,
    checkpoint: Checkpoint,
    pinged: Mutex<Instant>,
}

impl IcebergTarget {
    pub async fn open(settings: Settings, owner: &Owner, mapping: &Mapping) -> Result<Self> {
        let mut hold = Hold::open(settings, owner, mapping).await?;
        let state = hold.state.get_mut();
        let tables = state.claims.iter().map(|(name, claim)| (name.clone(), claim.checkpoint.clone())).collect();
        let checkpoint = Checkpoint { batch: state.batch, progress: state.progress.clone(), tables };
        Ok(Self { hold: Arc::new(hold), checkpoint, pinged: Mutex::new(Instant::now()) })
    }

    fn planned(&self, source: &CatalogTable, stored: &Stored) -> Result<IcebergTable> {
        IcebergTable::planned(source, &self.hold.mapping, self.hold.settings.history, stored)
    }

    async fn find(&self, source: &CatalogTable) -> Result<Option<Stored>> {
        let found = self.hold.catalog.load(&table::place(&self.hold.mapping, source)).await;
        found.map_err(|error| blame(error, source.schema().name()))
    }

    async fn create(&self, source: &CatalogTable) -> Result<Stored> {
        let Hold { catalog, mapping, settings, .. } = &*self.hold;
        let schema = shape::plan(source, mapping, settings.history, None)?.schema;
        catalog
            .create(&table::place(mapping, source), schema, VERSIONS)
            .await
            .map_err(|it| blame(it, source.schema().name()))
    }

    /// Signs the table. The claim is in the record from the next commit on.
    async fn claim(&self, name: &TableName, mut stored: Stored, overwrite: bool) -> Result<Stored> {
        let (hold, signature) = (&self.hold, self.hold.signature(name));
        if stored.property(OWNER) != Some(&signature) {
            let signed = stored.property(OWNER).and_then(|theirs| serde_json::from_str::<[String; 4]>(theirs).ok());
            if let Some([installation, subscription, schema, table]) = signed {
                let is_sibling = (&installation, &subscription) == (&hold.owner.installation, &hold.owner.subscription);
                let sibling = hold.state.lock().await.claims.get(&TableName::new(&schema, &table)).cloned();
                if if is_sibling { sibling.is_some_and(|claim| claim.place == stored.name) } else { !overwrite } {
                    return Err(Error::table(
                        Reason::TargetTaken.fault(format!(
                            "{} is written for {schema}.{table} by subscription `{subscription}` of installation {installation}.",
                            stored.name
                        )),
                        name,
                    ));
                }
            }
            let signed =
                hold.catalog.commit(&stored, |builder| builder.set_properties([(OWNER.into(), signature)].into()));
            stored = signed.await.map_err(|error| blame(error, name))?.ok_or_else(|| meddled(name))?;
        }
        let state = &mut *hold.state.lock().await;
        let old = state.claims.remove(name);
        if let Some(old) = old.as_ref().filter(|old| old.place != stored.name) {
            self.unsign(name, old).await?;
        }
        // A checkpoint is about the table's last commit, and none other.
        let old = old.filter(|old| old.place == stored.name && old.commit == last_commit(&stored));
        let claim = Claim { place: stored.name.clone(), commit: last_commit(&stored), checkpoint: None };
        state.claims.insert(name.clone(), old.unwrap_or(claim));
        Ok(stored)
    }

    async fn unsign(&self, name: &TableName, claim: &Claim) -> Result<()> {
        let Some(table) = self.hold.ours(name, claim).await? else { return Ok(()) };
        let unsigned = self.hold.catalog.commit(&table, |builder| builder.remove_properties(&[OWNER.into()]));
        unsigned.await?.map(drop).ok_or_else(|| meddled(&claim.place))
    }

    async fn alter(&self, stored: &Stored, IcebergTable { name, plan, .. }: IcebergTable) -> Result<()> {
        let same_fields = plan.schema.as_struct() == stored.metadata.current_schema().as_struct();
        if same_fields && table::shape(stored).as_ref() == Some(&plan.shape) {
            return Ok(());
        }
        let mut intent = Intent::default();
        intent.reshape = Some((plan.schema, plan.shape));
        self.hold.publish(&mut *self.hold.state.lock().await, None, vec![(name, intent)]).await
    }
}

#[async_trait]
impl Target for IcebergTarget {
    fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.clone()
    }

    async fn claims_of_others(&self) -> Result<Vec<(TableName, Owner)>> {
        let (catalog, mut claims) = (&self.hold.catalog, Vec::new());
        let own = self.hold.state.lock().await.table.name.clone();
        for name in catalog.list(OWN_NAMESPACE).await?.into_iter().filter(|name| *name != own.table) {
            let table = match catalog.load(&TableName::new(OWN_NAMESPACE, name)).await {
                Err(Error::Table(_)) => continue,
                loaded => loaded?,
            };
            let Some(Ok(record)) = table.as_ref().map(Record::read) else { continue };
            let owner =
                Owner { installation: record.installation, subscription: record.subscription, epoch: record.epoch };
            claims.extend(record.claims.into_iter().map(|(_, claim)| (claim.place, owner.clone())));
        }
        Ok(claims)
    }

    async fn table(&self, source: &CatalogTable) -> Result<Arc<dyn Table>> {
        let stored = self.hold.table(source.schema().name()).await?;
        Ok(Arc::new(IcebergTable::found(source, &self.hold.mapping, self.hold.settings.history, &stored)?))
    }

    async fn reshape(&self, source: &CatalogTable) -> Result<Reshaped> {
        let stored = self.hold.table(source.schema().name()).await?;
        let table = self.planned(source, &stored)?;
        if !table.plan.keeps_rows || stored.name != table::place(&self.hold.mapping, source) {
            return Ok(Reshaped::NeedsLoad);
        }
        let changes = table.plan.changes.clone();
        self.alter(&stored, table).await.map(|()| Reshaped::Done(changes))
    }

    /// Its files would stay in the folder of its old name, where readers that go by paths look for another table.
    async fn rename(&self, _: &TableName, _: &CatalogTable) -> Result<bool> {
        Ok(false)
    }

    async fn load(&self, source: &CatalogTable, options: LoadOptions) -> Result<Arc<dyn Load>> {
        let (hold, name) = (&self.hold, source.schema().name());
        if options.overwrite {
            hold.catalog.clear_away(&table::place(&hold.mapping, source)).await?;
        }
        let stored = match self.find(source).await? {
            Some(stored) => stored,
            None => self.create(source).await?,
        };
        let (table, view) = (self.planned(source, &stored)?, hold.manifests.view(&stored).await?);
        if !options.overwrite && stored.property(OWNER).is_none() && !view.files.is_empty() {
            let message = format!("{} holds rows that this subscription did not put there.", stored.name);
            return Err(Error::table(Reason::TargetNotEmpty.fault(message), name));
        }
        let stored = self.claim(name, stored, options.overwrite).await?;
        let load = Arc::new(IcebergLoad::new(table, &stored, view, hold.folder(&stored), options.differential)?);
        hold.state.lock().await.upkeep.entry(name.clone()).or_default().load = Arc::downgrade(&load);
        Ok(load)
    }

    async fn adopt(&self, source: &CatalogTable, create: bool) -> Result<bool> {
        let stored = match self.find(source).await? {
            Some(stored) => stored,
            None if create => self.create(source).await?,
            None => return Ok(false),
        };
        let table = self.planned(source, &stored)?;
        if !table.plan.keeps_rows {
            let fault = Reason::TargetMismatch
                .fault(format!("{} has other types or another key than the source's.", stored.name));
            return Err(Error::table(fault.with_next_step("Run `spillway table refresh SUB TABLE`."), &table.name));
        }
        let stored = self.claim(&table.name, stored, false).await?;
        self.alter(&stored, table).await.map(|()| true)
    }

    async fn release(&self, table: &TableName) -> Result<()> {
        let state = &mut *self.hold.state.lock().await;
        state.upkeep.remove(table);
        let Some(claim) = state.claims.remove(table) else { return Ok(()) };
        self.hold.publish(state, None, Vec::new()).await?;
        self.unsign(table, &claim).await
    }

    async fn forget(&self) -> Result<()> {
        let state = &mut *self.hold.state.lock().await;
        for (name, claim) in &state.claims {
            self.unsign(name, claim).await?;
        }
        self.hold.catalog.remove(&state.table).await
    }

    async fn ping(&self) -> Result<()> {
        let pinged = &mut *self.pinged.lock().await;
        if pinged.elapsed() < PING_EVERY {
            return Ok(());
        }
        *pinged = Instant::now();
        let ours = &self.hold.state.lock().await.table;
        let now = self.hold.catalog.load(&ours.name).await?.and_then(|now| now.metadata.current_snapshot_id());
        if now == ours.metadata.current_snapshot_id() { Ok(()) } else { Err(fenced()) }
    }

    async fn writer(&self, _: Option<Duration>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(IcebergWriter::new(self.hold.clone())))
    }

    fn pace(&self) -> Option<Pace> {
        Some(self.hold.settings.pace)
    }

    async fn tend(&self) -> Result<()> {
        upkeep::tend(&self.hold).await
    }
}
