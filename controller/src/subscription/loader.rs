//! Loading tables from a snapshot. The first load and every refresh are this one mechanism.
//!
//! Chunks of a few tables arrive at a time, and each table has a task that writes its own (see [`super::fill`]).
//! When a table's last chunk is in, a writer that has finished the table is handed to the session, which commits the
//! table's checkpoint through it. Until then the table counts as not loaded, and an interruption starts it again.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use prost::Message as _;
use spillway_proto::crash::Point;
use spillway_proto::token::{Ordinal, Position};
use spillway_proto::v1::snapshot_table_end::Outcome as TableEnd;
use spillway_proto::v1::upload_request::Message;
use spillway_proto::v1::{Buckets, Checksums, Fault, Problem, SnapshotTable};
use spillway_target::{Error, Inspector, Target, Writer, Written};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::fill::{Fill, UNCONFIRMED_BYTES};
use super::job::{Job, Step};
use super::{Spec, narrow};
use crate::policy::Rules;
use crate::source::{Chooser, Source};
use crate::{lock, targets};

/// More than an agent has under way, or those being written would wait for those that cannot begin.
const TABLES_AT_A_TIME: usize = 6;

/// What a load asks of the session.
pub enum Report {
    /// Rows for the quarantine.
    Diverted(Arc<Job>, Vec<(Vec<u8>, Fault)>),
    /// The writer's open transaction completes the table. The session commits it and gives the writer back.
    Finished {
        finished: Finished,
        writer: Box<dyn Writer>,
        back: oneshot::Sender<Box<dyn Writer>>,
    },
    Fault(Arc<Job>, Fault),
    /// The rows that checksums chose clash with others on the target, so the next attempt must send all.
    Widen(Arc<Job>),
    /// What the snapshot is held up by, or that it no longer is.
    Problem(Option<Problem>),
}

pub struct Finished {
    pub job: Arc<Job>,
    pub position: Position,
    pub written: Written,
}

#[derive(Clone)]
pub struct Loader {
    pub spec: Spec,
    pub rules: watch::Receiver<Arc<Rules>>,
    pub source: Arc<Source>,
    pub target: Arc<dyn Target>,
    pub reports: mpsc::Sender<Report>,
}

/// Where a loader needs the change log from: its snapshot, or the end of the log until that is taken.
pub type Pin = Arc<Mutex<Position>>;

/// What a snapshot's tables share.
pub struct Shared {
    pub loader: Loader,
    /// Room, in bytes, for chunks that the target has not confirmed.
    pub unconfirmed: Semaphore,
    idle: Mutex<Vec<Box<dyn Writer>>>,
    inspectors: Mutex<Vec<Box<dyn Inspector>>>,
}

/// One table's rows on their way in.
struct Arrival {
    job: Arc<Job>,
    position: Position,
    chunks: mpsc::Receiver<Bytes>,
    /// How many rows the agent read, if it read them all.
    rows: oneshot::Receiver<u64>,
    summing: Option<Summing>,
}

/// The source is summing a table, and will wait to hear which rows to send.
struct Summing {
    buckets: u32,
    checksums: oneshot::Receiver<Checksums>,
    chooser: Chooser,
}

/// The other end of an [`Arrival`].
struct UnderWay {
    job: Arc<Job>,
    chunks: mpsc::Sender<Bytes>,
    rows: oneshot::Sender<u64>,
    checksums: Option<oneshot::Sender<Checksums>>,
}

/// A message about one table.
enum Content {
    Summing(u32),
    Checksums(Checksums),
    Rows(Bytes),
    End(Option<TableEnd>),
}

impl Loader {
    /// Loads the tables from one snapshot. Those that it could not read are simply left unfinished; an error is an
    /// outage of the target.
    pub async fn run(self, jobs: Vec<Arc<Job>>, pin: Pin) -> Result<()> {
        let unconfirmed = Semaphore::new(UNCONFIRMED_BYTES);
        let shared = Arc::new(Shared {
            loader: self.clone(),
            unconfirmed,
            idle: Mutex::default(),
            inspectors: Mutex::default(),
        });
        let (arrivals, arrived) = mpsc::channel(1);
        let receive = async {
            if let Err(problem) = self.receive(jobs, &pin, arrivals).await {
                self.report(Report::Problem(Some(problem))).await?;
            }
            anyhow::Ok(())
        };
        let write = ReceiverStream::new(arrived).map(Ok).try_for_each_concurrent(TABLES_AT_A_TIME, |arrival| {
            let task = AbortOnDropHandle::new(tokio::spawn(shared.clone().load(arrival)));
            async { task.await? }
        });
        tokio::try_join!(receive, write).map(drop)
    }

    async fn receive(&self, jobs: Vec<Arc<Job>>, pin: &Pin, arrivals: mpsc::Sender<Arrival>) -> Result<(), Problem> {
        let interrupted = || Problem::new("the load was interrupted, and starts again");
        let request = |job: &Arc<Job>| {
            let (schema, continuity) = (job.pipeline.schema(), job.pipeline.layout.continuity);
            SnapshotTable { table_id: schema.table_id, version: schema.version, continuity, narrow: job.narrow }
        };
        let generation = self.source.head().generation;
        let mut upload = self.source.snapshot(jobs.iter().map(request).collect()).await.ok_or_else(interrupted)?;
        let mut jobs: HashMap<_, _> = jobs.into_iter().map(|job| (job.pipeline.schema().table_id, job)).collect();
        let (mut taken, mut under_way) = (None, HashMap::new());
        while !(jobs.is_empty() && under_way.is_empty()) {
            let message = upload.messages.message().await.ok().flatten().and_then(|request| request.message);
            let (table_id, content) = match message.ok_or_else(interrupted)? {
                Message::Summing(summing) => (summing.table_id, Content::Summing(summing.buckets)),
                Message::Checksums(sums) => (sums.table_id, Content::Checksums(sums.checksums.unwrap_or_default())),
                Message::Rows(chunk) => (chunk.table_id, Content::Rows(chunk.rows)),
                Message::TableEnd(end) => (end.table_id, Content::End(end.outcome)),
                Message::Header(_) => continue,
                Message::Failed(problem) => return Err(problem),
                Message::Waiting(problem) => {
                    self.report(Report::Problem(Some(problem))).await?;
                    continue;
                }
                Message::Taken(snapshot) => {
                    let commit = Ordinal::new(&snapshot.position).map_err(|error| Problem::new(error.to_string()))?;
                    *lock(pin) = *taken.insert(Position { generation, commit });
                    for (table_id, job) in &jobs {
                        job.estimated_rows
                            .store(snapshot.estimated_rows.get(table_id).map_or(0, |rows| *rows), Relaxed);
                    }
                    self.report(Report::Problem(None)).await?;
                    continue;
                }
            };
            if let Some(job) = jobs.remove(&table_id) {
                let ((send_chunk, chunks), (send_rows, rows)) = (mpsc::channel(1), oneshot::channel());
                let (send_checksums, checksums) = oneshot::channel();
                let ends =
                    UnderWay { job: job.clone(), chunks: send_chunk, rows: send_rows, checksums: Some(send_checksums) };
                under_way.insert(table_id, ends);
                let summing = match content {
                    Content::Summing(buckets) => Some(Summing { buckets, checksums, chooser: upload.chooser.clone() }),
                    _ => None,
                };
                let arrival = Arrival { job, position: taken.ok_or_else(interrupted)?, chunks, rows, summing };
                arrivals.send(arrival).await.map_err(|_| interrupted())?;
            }
            if let Some(table) = under_way.remove(&table_id) {
                under_way.extend(self.pass_on(table, content).await?.map(|table| (table_id, table)));
            }
        }
        Ok(())
    }

    /// Hands the table back unless it has ended. One whose task has ended is let go of, and its rows are passed over.
    async fn pass_on(&self, mut table: UnderWay, content: Content) -> Result<Option<UnderWay>, Problem> {
        match content {
            Content::Summing(_) => return Ok(Some(table)),
            Content::Checksums(checksums) => {
                table.job.received_bytes.fetch_add(checksums.encoded_len() as u64, Relaxed);
                drop(table.checksums.take().map(|waiting| waiting.send(checksums)));
                return Ok(Some(table));
            }
            Content::Rows(chunk) => {
                table.job.received_bytes.fetch_add(chunk.len() as u64, Relaxed);
                return Ok(table.chunks.send(chunk).await.is_ok().then_some(table));
            }
            Content::End(Some(TableEnd::Rows(rows))) => table.rows.send(rows).unwrap_or(()),
            Content::End(Some(TableEnd::Fault(fault))) => self.fail(table.job, fault).await?,
            Content::End(Some(TableEnd::Again(problem))) => tracing::info!("{problem}; it will be read again"),
            Content::End(None) => {}
        }
        Ok(None)
    }

    async fn fail(&self, job: Arc<Job>, fault: Fault) -> Result<(), Problem> {
        job.cancel();
        self.report(Report::Fault(job, fault)).await
    }

    pub async fn report(&self, report: Report) -> Result<(), Problem> {
        self.reports.send(report).await.map_err(|_| Problem::new("the subscription's session has ended"))
    }
}

impl Shared {
    pub async fn writer(&self) -> Result<Box<dyn Writer>> {
        let idle = lock(&self.idle).pop();
        match idle {
            Some(writer) => Ok(writer),
            None => Ok(self.loader.target.writer(None).await?),
        }
    }

    pub fn give_back(&self, writer: Box<dyn Writer>) {
        lock(&self.idle).push(writer);
    }

    async fn load(self: Arc<Self>, Arrival { job, position, chunks, rows, summing }: Arrival) -> Result<()> {
        job.load.taken_at(position);
        let loaded = async {
            let within = match summing {
                Some(summing) => self.choose(&job, summing).await?,
                None => None,
            };
            job.enter(Step::Copying);
            let fill = Fill::new(&self, &job, position, chunks);
            // Writers of one table get in each other's way in its indexes, which pays only with cores to spare.
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let writers = if job.load.is_unindexed() { cores } else { cores / 2 }.clamp(1, 3);
            try_join_all((0..writers).map(|_| fill.run())).await?;
            drop(fill);
            match rows.await {
                Ok(rows) => self.finish(&job, position, rows, within).await,
                Err(_) => Ok(()),
            }
        };
        match loaded.await.map_err(anyhow::Error::downcast) {
            Ok(()) => Ok(()),
            Err(Ok(Error::Table(fault))) => Ok(self.loader.fail(job, *fault).await?),
            Err(Ok(error)) => Err(error.into()),
            Err(Err(error)) => Err(error),
        }
    }

    /// Sums the target's table while the source sums its own, and asks for the buckets that differ. Nothing else
    /// writes to a table that is being loaded, so the others stay equal.
    async fn choose(&self, job: &Job, Summing { buckets, checksums, chooser }: Summing) -> Result<Option<Buckets>> {
        job.enter(Step::Summing);
        let (idle, spec) = (lock(&self.inspectors).pop(), &self.loader.spec);
        let mut inspector = match idle {
            Some(inspector) => inspector,
            None => targets::inspect(&spec.endpoint, &spec.mapping).await?,
        };
        let ours = match inspector.checksums(&*job.pipeline.table, buckets).await {
            Err(outage @ Error::Outage(_)) => return Err(outage.into()),
            ours => ours.ok(),
        };
        lock(&self.inspectors).push(inspector);
        let Ok(theirs) = checksums.await else { return Ok(None) };
        job.summed_rows.store(theirs.rows, Relaxed);
        let mut within = ours.and_then(|ours| theirs.differing(&ours));
        if job.is_cancelled() {
            within = Some(Buckets { of: buckets, chosen: Vec::new() });
        }
        if let Some(within) = &within {
            job.estimated_rows.store(theirs.rows * within.chosen.len() as u64 / u64::from(within.of.max(1)), Relaxed);
        }
        chooser.choose(job.pipeline.schema().table_id, within.clone());
        Ok(within)
    }

    async fn finish(&self, job: &Arc<Job>, position: Position, rows: u64, within: Option<Buckets>) -> Result<()> {
        job.enter(Step::Finishing);
        let source = &self.loader.source;
        // The ledger needs to know how many of the table's changes came before the snapshot.
        source.log.head().wait_for(|head| head.position >= position).await.map(drop)?;
        if job.is_cancelled() || source.head().generation != position.generation {
            return Ok(());
        }
        let (name, written) = (job.pipeline.schema().name(), lock(&job.outcome).ledger.captured);
        ensure!(written == rows, "the agent read {rows} rows of {name} and {written} arrived");
        let mut writer = self.writer().await?;
        let written = match writer.finish(&*job.load, within.as_ref()).await {
            Ok(written) => written,
            Err(Error::Refused(_)) if within.is_some() => {
                return Ok(self.loader.report(Report::Widen(job.clone())).await?);
            }
            Err(Error::Refused(fault)) => return Err(narrow::table_refuses("have its rows replaced", &fault)),
            // The table is loaded again, and the other tables are not disturbed.
            Err(Error::Busy(problem)) => return Ok(self.loader.report(Report::Problem(Some(problem))).await?),
            Err(error) => return Err(error.into()),
        };
        Point::LoadFinished.pass();
        let ((back, returned), finished) = (oneshot::channel(), Finished { job: job.clone(), position, written });
        self.loader.report(Report::Finished { finished, writer, back }).await?;
        if let Ok(writer) = returned.await {
            self.give_back(writer);
        }
        Ok(())
    }
}
