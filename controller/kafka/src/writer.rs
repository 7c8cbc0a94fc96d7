//! Sends a table's writes, and commits them with the checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use spillway_proto::row::Row;
use spillway_proto::v1::{Buckets, Problem, TableName};
use spillway_target::{Checkpoint, Load, Part, Result, Table, Writer, Written, own};
use tokio::sync::OwnedMutexGuard;

use crate::checkpoint::{self, Head};
use crate::hold::Hold;
use crate::load::{KafkaLoad, Lane};
use crate::sender::Sender;
use crate::table::KafkaTable;

pub struct KafkaWriter {
    hold: Arc<Hold>,
    /// Held while the stream's transaction is open.
    main: Option<OwnedMutexGuard<Sender>>,
    /// That of a load that is finished, and waits for its commit.
    lane: Option<Lane>,
    /// The tables that have records in the open transaction.
    sent: BTreeSet<TableName>,
}

impl KafkaWriter {
    pub fn new(hold: Arc<Hold>) -> Self {
        Self { hold, main: None, lane: None, sent: BTreeSet::new() }
    }

    async fn main(&mut self) -> &mut Sender {
        let main = match self.main.take() {
            Some(main) => main,
            None => self.hold.main.clone().lock_owned().await,
        };
        self.main.insert(main)
    }

    /// A record that is too large ends it, with those before it sent.
    async fn send(&mut self, Part { table, writes, stamps }: Part<'_>) -> Result<()> {
        let (table, sender) = (own::<KafkaTable>(table)?, self.main().await);
        let mut encoder = table.encoder();
        for (write, stamp) in writes.iter().zip(stamps) {
            encoder.write(write, stamp, &mut |record| sender.send(&table.topic, table.admit(record)?))?;
            if sender.is_full() {
                sender.make_room().await?;
            }
        }
        self.sent.extend(writes.first().map(|_| table.source.clone()));
        Ok(())
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    async fn write(&mut self, parts: &[Part<'_>]) -> Result<Vec<u64>> {
        for part in parts {
            self.send(*part).await?;
        }
        Ok(vec![0; parts.len()])
    }

    /// A record cannot be taken back alone, so each is measured before any is sent.
    async fn write_with_care(&mut self, part: Part<'_>) -> Result<u64> {
        let table = own::<KafkaTable>(part.table)?;
        let mut encoder = table.encoder();
        for (write, stamp) in part.writes.iter().zip(part.stamps) {
            encoder.write(write, stamp, &mut |record| table.admit(record).map(drop))?;
        }
        self.send(part).await.map(|()| 0)
    }

    /// A topic cannot be asked for a key.
    async fn read(&mut self, _: &dyn Table, _: Row<'_>) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn add(&mut self, load: &dyn Load, rows: &[Row<'_>]) -> Result<()> {
        let load = own::<KafkaLoad>(load)?;
        let (table, stamp) = (&load.table, load.stamp());
        let mut encoder = table.encoder();
        for row in rows.iter().filter(|row| !table.surely_admits(**row)) {
            encoder.loaded(*row, &stamp, &mut |record| table.admit(record).map(drop))?;
        }
        let work = &mut *load.work.lock().await;
        let mut lane = load.lane(work, &self.hold).await?;
        for row in rows {
            encoder.loaded(*row, &stamp, &mut |record| lane.sender.send(&table.topic, record))?;
            if lane.sender.is_full() {
                lane.sender.make_room().await?;
            }
        }
        (work.lane, work.rows) = (Some(lane), work.rows + rows.len() as u64);
        Ok(())
    }

    async fn finish(&mut self, load: &dyn Load, _: Option<&Buckets>) -> Result<Written> {
        let load = own::<KafkaLoad>(load)?;
        let work = &mut *load.work.lock().await;
        if work.lane.is_some() || load.replaces {
            self.sent.insert(load.table.source.clone());
            self.lane = Some(load.lane(work, &self.hold).await?);
        }
        Ok(Written { inserted: if load.replaces { work.rows } else { 0 }, ..Written::default() })
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (hold, mut lane, sent) = (self.hold.clone(), self.lane.take(), std::mem::take(&mut self.sent));
        let sender = match &mut lane {
            Some(lane) => &mut lane.sender,
            None => self.main().await,
        };
        let state = &mut *hold.state.lock().await;
        if checkpoint.batch != state.head.batch + 1 {
            return Err(Problem::new("the batch does not follow the target's checkpoint").into());
        }
        for (name, table) in &checkpoint.tables {
            let Some(entry) = state.entries.get_mut(name) else { continue };
            (entry.checkpoint, entry.has_rows) = (table.clone(), entry.has_rows || table.is_some());
            entry.sent |= sent.contains(name);
            checkpoint::write_entry(sender, &hold.name, name, Some(entry))?;
        }
        let head = Head { epoch: hold.owner.epoch, batch: checkpoint.batch, progress: checkpoint.progress.clone() };
        checkpoint::write_head(sender, &hold.name, Some(&head))?;
        sender.commit().await?;
        (state.head, self.main) = (head, None);
        if let Some(lane) = lane {
            hold.lanes.give_back(lane).await;
        }
        Ok(())
    }

    async fn rollback(&mut self) -> Result<()> {
        // It keeps the sender until the abort is over, so that being dropped meanwhile spoils it.
        if let Some(main) = &mut self.main {
            main.abort().await?;
        }
        (self.main, self.lane, self.sent) = Default::default();
        Ok(())
    }
}

/// What it left open must not be committed by whoever has the main sender next.
impl Drop for KafkaWriter {
    fn drop(&mut self) {
        if let Some(main) = &mut self.main {
            main.spoil();
        }
    }
}
