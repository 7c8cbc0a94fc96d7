//! Gathers batches until one is committed for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use spillway_proto::row::{Cell, Row, encode};
use spillway_proto::v1::{Buckets, TableName};
use spillway_target::{Checkpoint, Load, Part, Result, Table, Writer, Written, own};

use crate::error::outage;
use crate::hold::Hold;
use crate::intent::Intent;
use crate::load::IcebergLoad;
use crate::pending::{MEMORY_BYTES, Pending};
use crate::table::IcebergTable;

pub struct IcebergWriter {
    hold: Arc<Hold>,
    tables: BTreeMap<TableName, (IcebergTable, Pending)>,
    /// The lazy commits so far, as one.
    lazy: Option<Checkpoint>,
    /// How much has gone into files since the last commit.
    sealed_bytes: u64,
    /// A load that is finished, and waits for its commit.
    finished: Option<(TableName, Intent)>,
}

impl IcebergWriter {
    pub fn new(hold: Arc<Hold>) -> Self {
        Self { hold, tables: BTreeMap::new(), lazy: None, sealed_bytes: 0, finished: None }
    }

    /// A table's schema does not change while it has changes pending.
    async fn pending(&mut self, table: &IcebergTable) -> Result<&mut Pending> {
        if !self.tables.contains_key(&table.name) {
            let (hold, stored) = (&self.hold, self.hold.table(&table.name).await?);
            let pending =
                Pending::new(hold.manifests.view(&stored).await?, hold.folder(&stored), hold.settings.lookup_limit);
            self.tables.insert(table.name.clone(), (table.clone(), pending));
        }
        self.tables.get_mut(&table.name).map(|(_, pending)| pending).ok_or_else(|| outage("a table went missing"))
    }

    fn bytes(&self) -> usize {
        self.tables.values().map(|(_, pending)| pending.bytes()).sum()
    }

    /// Past `limit`, the tables with the most in memory write theirs to files.
    async fn make_room(&mut self, limit: usize) -> Result<()> {
        let mut bytes = self.bytes();
        if bytes > limit {
            let mut tables: Vec<_> = self.tables.values_mut().collect();
            tables.sort_by_key(|(_, pending)| pending.bytes());
            while let Some((table, pending)) = tables.pop().filter(|_| bytes > MEMORY_BYTES / 2) {
                (bytes, self.sealed_bytes) = (bytes - pending.bytes(), self.sealed_bytes + pending.bytes() as u64);
                pending.seal(table).await?;
            }
        }
        Ok(())
    }

    async fn gather(&mut self, next: &Checkpoint) -> Result<()> {
        let (last, mut tables) = match self.lazy.take() {
            Some(lazy) => (lazy.batch, lazy.tables),
            None => (self.hold.state.lock().await.batch, BTreeMap::new()),
        };
        if next.batch != last + 1 {
            return Err(outage("the batch does not follow the target's checkpoint"));
        }
        tables.extend(next.tables.clone());
        self.lazy = Some(Checkpoint { batch: next.batch, progress: next.progress.clone(), tables });
        self.tables.values_mut().for_each(|(_, pending)| pending.keep());
        Ok(())
    }

    async fn publish(&mut self) -> Result<()> {
        let mut intents = Vec::from_iter(self.finished.take());
        for (name, (table, pending)) in std::mem::take(&mut self.tables) {
            intents.extend(pending.into_intent(&table).await?.map(|intent| (name, intent)));
        }
        self.sealed_bytes = 0;
        self.hold.publish(&mut *self.hold.state.lock().await, self.lazy.take().as_ref(), intents).await
    }
}

#[async_trait]
impl Writer for IcebergWriter {
    async fn write(&mut self, parts: &[Part<'_>]) -> Result<Vec<u64>> {
        for Part { table, writes, stamps } in parts {
            let table = own::<IcebergTable>(*table)?;
            self.pending(table).await?.write(table, writes, stamps).await?;
        }
        // Files are best made between transactions, where nothing can be rolled back.
        self.make_room(MEMORY_BYTES * 3 / 2).await.map(|()| vec![0; parts.len()])
    }

    async fn write_with_care(&mut self, part: Part<'_>) -> Result<u64> {
        self.write(&[part]).await.map(|_| 0)
    }

    async fn read(&mut self, table: &dyn Table, key: Row<'_>) -> Result<Option<Vec<u8>>> {
        let table = own::<IcebergTable>(table)?;
        if !table.is_keyed() {
            return Ok(None);
        }
        let wanted = [table.key_of(&table.kept(key)?)].into_iter().collect();
        let Some(row) = self.pending(table).await?.rows(table, wanted).await?.into_values().flatten().next() else {
            return Ok(None);
        };
        let texts: Vec<_> =
            table.fields().iter().zip(Row(&row).cells()).map(|(field, cell)| field.text(cell)).collect();
        Ok(Some(encode(texts.iter().map(|text| text.as_deref().map_or(Cell::Null, Cell::Value)))))
    }

    async fn add(&mut self, load: &dyn Load, rows: &[Row<'_>]) -> Result<()> {
        own::<IcebergLoad>(load)?.add(rows).await
    }

    async fn finish(&mut self, load: &dyn Load, _: Option<&Buckets>) -> Result<Written> {
        let load = own::<IcebergLoad>(load)?;
        let (intent, written) = load.finish().await?;
        self.finished = Some((load.table.name.clone(), intent));
        Ok(written)
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.gather(checkpoint).await?;
        self.publish().await
    }

    async fn commit_lazily(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.gather(checkpoint).await?;
        match self.sealed_bytes + self.bytes() as u64 >= self.hold.settings.pace.bytes {
            true => self.publish().await,
            false => self.make_room(MEMORY_BYTES).await,
        }
    }

    async fn rollback(&mut self) -> Result<()> {
        self.finished = None;
        // With nothing to keep, nothing may remember the table's files as they were.
        self.tables.retain(|_, _| self.lazy.is_some());
        self.tables.values_mut().for_each(|(_, pending)| pending.roll_back());
        Ok(())
    }
}
