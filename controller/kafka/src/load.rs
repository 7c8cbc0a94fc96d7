//! A load goes out in a transaction of its own, beside the stream's, and so through a sender of its own: a lane.

use std::sync::{Arc, OnceLock, mpsc};

use spillway_proto::crash::Point;
use spillway_proto::token::Position;
use spillway_target::{Load, Result, Stamp, Table};
use tokio::sync::Mutex;

use crate::claims;
use crate::hold::Hold;
use crate::sender::Sender;
use crate::table::KafkaTable;

pub struct KafkaLoad {
    pub table: Arc<KafkaTable>,
    /// Whether it begins by telling consumers to drop the rows that they have.
    pub replaces: bool,
    stamp: OnceLock<Stamp<'static>>,
    pub work: Mutex<Work>,
}

#[derive(Default)]
pub struct Work {
    pub lane: Option<Lane>,
    pub rows: u64,
}

/// A lane that ends, as that of a cancelled load does, leaves its number to the next.
pub struct Lane {
    pub sender: Sender,
    number: u32,
    spare: mpsc::Sender<u32>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        let _ = self.spare.send(self.number);
    }
}

pub struct Lanes(Mutex<Pool>);

struct Pool {
    idle: Vec<Lane>,
    count: u32,
    spare: (mpsc::Sender<u32>, mpsc::Receiver<u32>),
}

impl Default for Lanes {
    fn default() -> Self {
        Self(Mutex::new(Pool { idle: Vec::new(), count: 0, spare: mpsc::channel() }))
    }
}

impl Lanes {
    pub fn id(hold: &str, lane: u32) -> String {
        format!("{hold}.load-{lane}")
    }

    async fn take(&self, hold: &Hold) -> Result<Lane> {
        let (number, spare) = {
            let pool = &mut *self.0.lock().await;
            if let Some(lane) = pool.idle.pop() {
                return Ok(lane);
            }
            let number = pool.spare.1.try_recv().unwrap_or(pool.count);
            pool.count = pool.count.max(number + 1);
            (number, pool.spare.0.clone())
        };
        let sender = Sender::connect(&hold.broker.settings, &Self::id(&hold.name, number), hold.batch_bytes).await?;
        // This fails if a later hold has begun. If not, that one learns of the lane, and fences it.
        let main = &mut *hold.main.lock().await;
        claims::write_tenure(main, &hold.owner, Some(self.0.lock().await.count))?;
        main.commit().await?;
        Point::LaneCounted.pass();
        Ok(Lane { sender, number, spare })
    }

    pub async fn give_back(&self, lane: Lane) {
        self.0.lock().await.idle.push(lane);
    }
}

impl KafkaLoad {
    pub fn new(table: KafkaTable, replaces: bool) -> Self {
        Self { table: Arc::new(table), replaces, stamp: OnceLock::new(), work: Mutex::default() }
    }

    pub fn stamp(&self) -> Stamp<'static> {
        self.stamp.get().copied().unwrap_or_default()
    }

    /// The load's lane, which the caller puts back into `work` or commits. Its transaction has time left.
    pub async fn lane(&self, work: &mut Work, hold: &Hold) -> Result<Lane> {
        let Some(mut lane) = work.lane.take() else {
            let mut lane = hold.lanes.take(hold).await?;
            if self.replaces {
                let topic = &self.table.topic;
                self.table.encoder().truncate(&self.stamp(), &mut |record| lane.sender.send(topic, record))?;
            }
            return Ok(lane);
        };
        self.renew(&mut lane, hold).await.map(|()| lane)
    }

    /// Commits what the lane has, if half of its time is up.
    pub async fn renew(&self, lane: &mut Lane, hold: &Hold) -> Result<()> {
        if lane.sender.began.is_some_and(|began| began.elapsed() > hold.broker.settings.transaction_timeout / 2) {
            hold.note_rows(&self.table.source).await?;
            Point::PartNoted.pass();
            lane.sender.commit().await?;
            Point::PartCommitted.pass();
        }
        Ok(())
    }
}

impl Load for KafkaLoad {
    fn table(&self) -> Arc<dyn Table> {
        self.table.clone()
    }

    /// A topic cannot be compared with a table.
    fn is_differential(&self) -> bool {
        false
    }

    fn taken_at(&self, position: Position) {
        self.stamp.get_or_init(|| Stamp { token: position.into(), time: spillway_proto::now(), old: None });
    }
}
