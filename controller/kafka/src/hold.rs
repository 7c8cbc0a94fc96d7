//! One subscription's hold on a Kafka cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use spillway_proto::crash::Point;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{CatalogTable, Problem, TableName};
use spillway_target::{Checkpoint, Error, Load, LoadOptions, Mapping, Owner, Reshaped, Result, Table, Target, Writer};
use tokio::sync::Mutex;

use crate::broker::{Broker, Purpose, Topic};
use crate::checkpoint::{self, Entry, Head, check_epoch};
use crate::claims::{self, Claim, Claims};
use crate::load::{KafkaLoad, Lanes};
use crate::sender::{BATCH_BYTES, Sender};
use crate::settings::Settings;
use crate::table::{self, KafkaTable};
use crate::writer::KafkaWriter;

const CLAIMS_LIFE: Duration = Duration::from_secs(2);

pub struct KafkaTarget {
    hold: Arc<Hold>,
    checkpoint: Checkpoint,
}

/// What the target, its writers and its loads share.
pub struct Hold {
    pub broker: Broker,
    pub owner: Owner,
    mapping: Mapping,
    /// Of its checkpoint's topic, and its transactional id.
    pub name: String,
    /// No more than any of its topics takes.
    pub batch_bytes: usize,
    /// A writer has it for the length of a transaction.
    pub main: Arc<Mutex<Sender>>,
    pub lanes: Lanes,
    /// Taken after `main`, where both are.
    pub state: Mutex<State>,
}

pub struct State {
    pub head: Head,
    pub entries: BTreeMap<TableName, Entry>,
    claims: Claims,
    loads: Vec<Weak<KafkaLoad>>,
}

impl KafkaTarget {
    pub async fn open(settings: Settings, owner: &Owner, mapping: &Mapping) -> Result<Self> {
        let (broker, name) = (Broker::connect(settings).await?, checkpoint::name(owner));
        tokio::try_join!(broker.require(claims::TOPIC, Purpose::State), broker.require(&name, Purpose::State))?;
        // An owner that is out of date must not fence its successor.
        let mut claims = Claims::read(&broker.settings, owner).await?;
        check_epoch(owner, claims.tenure.epoch)?;
        let topics = broker.partitions(None).await?;
        let ours: Vec<_> = claims.ours.keys().filter_map(|topic| Some((topic.as_str(), *topics.get(topic)?))).collect();
        let limits = broker.configured(&ours).await?.into_iter().flatten().map(|topic| topic.most_bytes);
        let batch_bytes = limits.fold(BATCH_BYTES, usize::min);

        // A lane is counted in a transaction of the main sender before it is used. So once that is fenced, the count
        // is final, and once the lanes are too, so is the checkpoint.
        let mut main = Sender::connect(&broker.settings, &name, batch_bytes).await?;
        claims.catch_up().await?;
        let ids: Vec<_> = (0..claims.tenure.lanes).map(|lane| Lanes::id(&name, lane)).collect();
        try_join_all(ids.iter().map(|id| Sender::connect(&broker.settings, id, batch_bytes))).await?;
        let (mut head, mut entries) = checkpoint::read(&broker, &name).await?;
        check_epoch(owner, head.epoch)?;
        head.epoch = owner.epoch;
        checkpoint::write_head(&mut main, &name, Some(&head))?;
        claims::write_tenure(&mut main, owner, Some(0))?;

        // A topic that was deleted, taken over or given another prefix does not hold what the checkpoint says.
        let prefix = table::prefix(&broker.settings, mapping);
        for entry in entries.values_mut().filter(|entry| entry.checkpoint.is_some()) {
            let is_gone = match topics.get(&entry.topic) {
                Some(&partitions) => entry.sent && !broker.has_had_records(&entry.topic, partitions).await?,
                // One that the user may not see is not listed either, and is a fault of another kind.
                None => matches!(broker.describe(&entry.topic).await, Ok(None)),
            };
            if is_gone || claims.is_taken(&entry.topic) {
                (entry.checkpoint, entry.sent) = (None, false);
                checkpoint::write_entry(&mut main, &name, &entry.table, Some(entry))?;
            }
            // That one is not stored, so that the old prefix can be put back.
            entry.checkpoint.take_if(|_| entry.prefix != prefix);
        }
        main.commit().await?;
        let tables = entries.iter().map(|(name, entry)| (name.clone(), entry.checkpoint.clone())).collect();
        let checkpoint = Checkpoint { batch: head.batch, progress: head.progress.clone(), tables };
        let state = Mutex::new(State { head, entries, claims, loads: Vec::new() });
        let (owner, mapping, main, lanes) = (owner.clone(), mapping.clone(), Arc::new(main.into()), Lanes::default());
        Ok(Self { hold: Arc::new(Hold { broker, owner, mapping, name, batch_bytes, main, lanes, state }), checkpoint })
    }
}

impl Hold {
    fn table(&self, source: &CatalogTable, name: String, topic: Topic) -> Result<KafkaTable> {
        if topic.most_bytes < self.batch_bytes {
            return Err(
                Problem::new(format!("reconnecting to Kafka, to send {name} the smaller batches it takes")).into()
            );
        }
        if topic.compacted && source.schema().key.is_empty() {
            let fault =
                Reason::TargetMismatch.fault(format!("The topic {name} is compacted, and the table has no key."));
            let fault = fault.with_next_step("Set the topic's cleanup.policy to delete, or give the table a key.");
            return Err(Error::table(fault, source.schema().name()));
        }
        KafkaTable::new(&self.broker.settings, &self.mapping, source, name, topic)
    }

    /// Records the claim, unless the topic is another table's. With `overwrite`, it is taken from other subscriptions.
    async fn contend(
        &self,
        main: &mut Sender,
        state: &mut State,
        topic: &str,
        claim: Claim,
        overwrite: bool,
    ) -> Result<()> {
        let (claims, table) = (&mut state.claims, &claim.source);
        let taken =
            |by: String| Error::table(Reason::TargetTaken.fault(format!("The topic {topic} is written {by}.")), table);
        let rival = |claims: &Claims| {
            let (_, Claim { subscription, installation, .. }) = claims.rivals(topic).next()?;
            Some(taken(format!("by subscription `{subscription}` of installation {installation}")))
        };
        claims.catch_up().await?;
        match claims.ours.get(topic) {
            Some(ours) if ours.source != *table => return Err(taken(format!("for the table {}", ours.source))),
            // Only a claim that has won gets an entry.
            Some(_) if state.entries.get(table).is_some_and(|entry| entry.topic == topic) => return Ok(()),
            _ if overwrite => claims.oust(main, topic)?,
            Some(_) => {}
            None => rival(claims).map_or(Ok(()), Err)?,
        }
        claims.set(main, topic, Some(&claim))?;
        main.commit().await?;
        Point::TopicClaimed.pass();
        claims.catch_up().await?;
        let Some(taken) = rival(claims) else { return Ok(()) };
        claims.set(main, topic, None)?;
        main.commit().await.and(Err(taken))
    }

    /// Makes the topic if it is missing, and claims it. Also says whether its consumers may have rows.
    async fn claim(&self, source: &CatalogTable, overwrite: bool, has_rows: bool) -> Result<(KafkaTable, bool)> {
        let (settings, table) = (&self.broker.settings, source.schema().name());
        let name = table::topic(settings, &self.mapping, source)?;
        table::columns(&self.mapping, source)?;
        let topic = self.broker.ensure(&name, Purpose::Rows).await?.map_err(|refusal| {
            let fault = Reason::TargetMismatch.fault(format!("Kafka says that {refusal}."));
            Error::table(fault.with_next_step("Create the topic, or let the user create it."), table)
        })?;
        let (main, state) = (&mut *self.main.lock().await, &mut *self.state.lock().await);
        let Owner { installation, subscription, .. } = self.owner.clone();
        let claim =
            Claim { installation, subscription, source: table.clone(), name: table::name(&self.mapping, source) };
        self.contend(main, state, &name, claim, overwrite).await?;
        let old = state.entries.get(table).cloned();
        let (had_rows, sent) = match &old {
            Some(old) if old.topic == name => (old.has_rows, old.sent),
            _ => (self.broker.has_had_records(&name, topic.partitions).await?, false),
        };
        if let Some(old) = old.as_ref().filter(|old| old.topic != name) {
            state.claims.set(main, &old.topic, None)?;
        }
        let entry = Entry {
            table: table.clone(),
            topic: name.clone(),
            prefix: table::prefix(settings, &self.mapping),
            has_rows: had_rows || has_rows,
            sent,
            columns: column_ids(source),
            checkpoint: old.and_then(|old| old.checkpoint),
        };
        checkpoint::write_entry(main, &self.name, table, Some(&entry))?;
        main.commit().await?;
        state.entries.insert(table.clone(), entry);
        Ok((self.table(source, name, topic)?, had_rows))
    }

    /// Records that consumers are about to see rows of an unfinished load.
    pub async fn note_rows(&self, table: &TableName) -> Result<()> {
        let (main, state) = (&mut *self.main.lock().await, &mut *self.state.lock().await);
        let Some(entry) = state.entries.get_mut(table).filter(|entry| !entry.has_rows) else { return Ok(()) };
        entry.has_rows = true;
        checkpoint::write_entry(main, &self.name, table, Some(entry))?;
        main.commit().await
    }

    /// With no table, it gives up all of them, and the checkpoint.
    async fn give_up(&self, table: Option<&TableName>) -> Result<()> {
        let (main, state) = (&mut *self.main.lock().await, &mut *self.state.lock().await);
        for (name, entry) in state.entries.extract_if(.., |name, _| table.is_none_or(|table| table == name)) {
            state.claims.set(main, &entry.topic, None)?;
            checkpoint::write_entry(main, &self.name, &name, None)?;
        }
        checkpoint::write_head(main, &self.name, table.map(|_| &state.head))?;
        if table.is_none() {
            claims::write_tenure(main, &self.owner, None)?;
        }
        main.commit().await
    }
}

fn column_ids(source: &CatalogTable) -> BTreeMap<String, u64> {
    source.definition().columns.iter().map(|column| (column.name.clone(), column.id)).collect()
}

#[async_trait]
impl Target for KafkaTarget {
    fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.clone()
    }

    async fn claims_of_others(&self) -> Result<Vec<(TableName, Owner)>> {
        let (hold, state) = (&self.hold, &mut *self.hold.state.lock().await);
        let prefix = table::prefix(&hold.broker.settings, &hold.mapping);
        state.claims.no_older_than(CLAIMS_LIFE).await?;
        let others =
            state.claims.others.iter().filter(|((topic, _), claim)| *topic == table::topic_name(&prefix, &claim.name));
        let owned =
            |Claim { installation, subscription, name, .. }| (name, Owner { installation, subscription, epoch: 0 });
        Ok(others.map(|(_, claim)| owned(claim.clone())).collect())
    }

    async fn table(&self, source: &CatalogTable) -> Result<Arc<dyn Table>> {
        let hold = &self.hold;
        let name = table::topic(&hold.broker.settings, &hold.mapping, source)?;
        let state = &mut *hold.state.lock().await;
        state.claims.no_older_than(CLAIMS_LIFE).await?;
        if state.claims.is_taken(&name) {
            return Err(Problem::new(format!("another subscription has taken the topic {name}")).into());
        }
        let gone = || Problem::new(format!("the topic {name} is gone, or its settings cannot be read"));
        let topic = hold.broker.describe(&name).await?.ok_or_else(gone)?;
        Ok(Arc::new(hold.table(source, name, topic)?))
    }

    /// Each record carries its own layout, so there is nothing to alter. But consumers know columns only by name, so
    /// after a rename they need every row again.
    async fn reshape(&self, source: &CatalogTable) -> Result<Reshaped> {
        let (hold, columns) = (&self.hold, column_ids(source));
        let topic = table::topic(&hold.broker.settings, &hold.mapping, source)?;
        let mut state = hold.state.lock().await;
        let Some(entry) = state.entries.get_mut(source.schema().name()) else { return Ok(Reshaped::NeedsLoad) };
        let known: BTreeSet<_> = entry.columns.values().collect();
        let is_clear =
            |(name, id): (&String, &u64)| entry.columns.get(name).map_or(!known.contains(id), |old| old == id);
        let mapping = entry.checkpoint.as_ref().map(|loaded| loaded.mapping.as_str());
        if entry.topic != topic
            || mapping != Some(&hold.mapping.summary(source.schema()))
            || !columns.iter().all(is_clear)
        {
            return Ok(Reshaped::NeedsLoad);
        }
        // The commit that follows stores it.
        entry.columns.extend(columns);
        Ok(Reshaped::Done(Vec::new()))
    }

    /// A topic cannot be renamed.
    async fn rename(&self, _: &TableName, _: &CatalogTable) -> Result<bool> {
        Ok(false)
    }

    async fn load(&self, source: &CatalogTable, options: LoadOptions) -> Result<Arc<dyn Load>> {
        let (table, had_rows) = self.hold.claim(source, options.overwrite, false).await?;
        let load = Arc::new(KafkaLoad::new(table, had_rows || options.overwrite));
        self.hold.state.lock().await.loads.push(Arc::downgrade(&load));
        Ok(load)
    }

    async fn adopt(&self, source: &CatalogTable, create: bool) -> Result<bool> {
        let hold = &self.hold;
        let name = table::topic(&hold.broker.settings, &hold.mapping, source)?;
        if !create && hold.broker.describe(&name).await?.is_none() {
            return Ok(false);
        }
        hold.claim(source, false, true).await.map(|_| true)
    }

    async fn release(&self, table: &TableName) -> Result<()> {
        self.hold.give_up(Some(table)).await
    }

    async fn forget(&self) -> Result<()> {
        self.hold.give_up(None).await?;
        Point::TopicsGivenUp.pass();
        self.hold.broker.delete(&self.hold.name).await;
        Ok(())
    }

    async fn ping(&self) -> Result<()> {
        match self.hold.broker.partitions(Some(&self.hold.name)).await?.is_empty() {
            true => {
                Err(Problem::new(format!("the topic {}, which holds the checkpoint, is gone", self.hold.name)).into())
            }
            false => Ok(()),
        }
    }

    async fn writer(&self, _: Option<Duration>) -> Result<Box<dyn Writer>> {
        Ok(Box::new(KafkaWriter::new(self.hold.clone())))
    }

    /// A load that gets no rows for a while must not let its transaction time out.
    async fn tend(&self) -> Result<()> {
        let loads: Vec<_> = {
            let loads = &mut self.hold.state.lock().await.loads;
            loads.retain(|load| load.strong_count() > 0);
            loads.iter().filter_map(Weak::upgrade).collect()
        };
        for load in loads {
            if let Ok(mut work) = load.work.try_lock()
                && let Some(lane) = &mut work.lane
            {
                load.renew(lane, &self.hold).await?;
            }
        }
        Ok(())
    }
}
