//! Loading tables from a snapshot. The first load and every refresh are this one mechanism.
//!
//! Rows arrive in chunks, of any table and in any order, and a few writers add them to the target at a time. When a
//! table's last chunk is in, the writer that finished it is handed to the session, which commits the table's
//! checkpoint through it. Until then the table counts as not loaded, and an interruption starts it again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use bumpalo::Bump;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::maybe_done;
use spillway_proto::row::Rows;
use spillway_proto::token::{Ordinal, Position};
use spillway_proto::v1::snapshot_table_end::Outcome as TableEnd;
use spillway_proto::v1::upload_request::Message;
use spillway_proto::v1::{Fault, LoadProgress, Problem, SnapshotTable};
use spillway_target::{Error, Ledger, Load, Target, Writer};
use tokio::sync::{OwnedRwLockReadGuard, RwLock, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;

use super::batch::quarantine_full;
use super::pipeline::{Outcome, Pipeline};
use super::{QUARANTINE_LIMIT, narrow};
use crate::lock;
use crate::source::Source;

/// One table's load. No other load of the table begins while anything still holds it.
pub struct Job {
    pub name: u64,
    pub pipeline: Arc<Pipeline>,
    load: Arc<dyn Load>,
    /// Each chunk holds a read lock until it is written, so the write lock is had after the last.
    chunks: Arc<RwLock<()>>,
    /// Writers of one table get in each other's way in its indexes, which pays only where cores are to spare.
    /// They take turns in the order of their chunks, which is the source's.
    turns: Semaphore,
    outcome: Mutex<Outcome>,
    estimated_rows: AtomicU64,
    cancelled: AtomicBool,
}

/// What a load asks of the session.
pub enum Report {
    /// Rows for the quarantine.
    Diverted(Arc<Job>, Vec<(Vec<u8>, Fault)>),
    /// The writer's open transaction completes the table. The session commits it and gives the writer back.
    Finished {
        job: Arc<Job>,
        position: Position,
        writer: Box<dyn Writer>,
        back: oneshot::Sender<Box<dyn Writer>>,
    },
    Fault(Arc<Job>, Fault),
    /// What the snapshot is held up by, or that it no longer is.
    Problem(Option<Problem>),
}

enum Work {
    Rows(Bytes, OwnedRwLockReadGuard<()>),
    Finish { rows: u64 },
}

#[derive(Clone)]
pub struct Loader {
    pub source: Arc<Source>,
    pub target: Arc<dyn Target>,
    pub reports: mpsc::Sender<Report>,
}

/// Where a loader needs the change log from: its snapshot, or the end of the log until that is taken.
pub type Pin = Arc<Mutex<Position>>;

type Queue = Arc<tokio::sync::Mutex<mpsc::Receiver<(Arc<Job>, Position, Work)>>>;

fn writers() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4))
}

impl Job {
    pub fn new(name: u64, pipeline: Pipeline, load: Arc<dyn Load>) -> Self {
        Self {
            name,
            pipeline: Arc::new(pipeline),
            load,
            chunks: Arc::default(),
            turns: Semaphore::new(writers() / 2),
            outcome: Mutex::default(),
            estimated_rows: AtomicU64::default(),
            cancelled: AtomicBool::default(),
        }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub fn progress(&self) -> LoadProgress {
        LoadProgress { rows: lock(&self.outcome).ledger.captured, estimated_rows: self.estimated_rows.load(Relaxed) }
    }

    pub fn take_outcome(&self) -> Outcome {
        std::mem::take(&mut lock(&self.outcome))
    }
}

impl Loader {
    /// Loads the tables from one snapshot. Those that it could not read are simply left unfinished; an error is an
    /// outage of the target.
    pub async fn run(self, jobs: Vec<Arc<Job>>, pin: Pin) -> Result<()> {
        let (work, queue) = mpsc::channel(1);
        let queue = Queue::new(queue.into());
        let mut tasks = JoinSet::new();
        for _ in 0..writers() {
            tasks.spawn(self.clone().write(queue.clone()));
        }
        let receive = async {
            if let Err(problem) = self.receive(jobs, &pin, work).await {
                self.report(Report::Problem(Some(problem))).await?;
            }
            anyhow::Ok(())
        };
        let write = async {
            while let Some(written) = tasks.join_next().await {
                written??;
            }
            Ok(())
        };
        tokio::try_join!(receive, write).map(drop)
    }

    async fn receive(
        &self,
        jobs: Vec<Arc<Job>>,
        pin: &Pin,
        work: mpsc::Sender<(Arc<Job>, Position, Work)>,
    ) -> Result<(), Problem> {
        let interrupted = || Problem::new("the load was interrupted, and starts again");
        let request = |job: &Arc<Job>| {
            let (schema, continuity) = (job.pipeline.schema(), job.pipeline.layout.continuity);
            SnapshotTable { table_id: schema.table_id, version: schema.version, continuity }
        };
        let generation = self.source.head().generation;
        let mut upload = self.source.snapshot(jobs.iter().map(request).collect()).await.ok_or_else(interrupted)?;
        let mut jobs: HashMap<_, _> = jobs.into_iter().map(|job| (job.pipeline.schema().table_id, job)).collect();
        let mut taken = None;
        while !jobs.is_empty() {
            let message = upload.messages.message().await.ok().flatten().and_then(|request| request.message);
            let (job, next) = match message.ok_or_else(interrupted)? {
                Message::Header(_) => continue,
                Message::Failed(problem) => return Err(problem),
                Message::Waiting(problem) => {
                    self.report(Report::Problem(Some(problem))).await?;
                    continue;
                }
                Message::Taken(snapshot) => {
                    let commit = Ordinal::new(&snapshot.position).map_err(|error| Problem::new(error.to_string()))?;
                    *lock(pin) = *taken.insert(Position { generation, commit });
                    for (job, rows) in
                        snapshot.estimated_rows.iter().filter_map(|(id, rows)| Some((jobs.get(id)?, rows)))
                    {
                        job.estimated_rows.store(*rows, Relaxed);
                    }
                    self.report(Report::Problem(None)).await?;
                    continue;
                }
                Message::Rows(chunk) => match jobs.get(&chunk.table_id) {
                    Some(job) if !job.is_cancelled() => {
                        (job.clone(), Work::Rows(chunk.rows, job.chunks.clone().read_owned().await))
                    }
                    _ => {
                        jobs.remove(&chunk.table_id);
                        continue;
                    }
                },
                Message::TableEnd(end) => match (jobs.remove(&end.table_id), end.outcome) {
                    (Some(job), Some(TableEnd::Rows(rows))) => (job, Work::Finish { rows }),
                    (Some(job), Some(TableEnd::Fault(fault))) => {
                        self.fail(job, fault).await?;
                        continue;
                    }
                    (Some(job), Some(TableEnd::Again(problem))) => {
                        tracing::info!("{} will be read again: {problem}", job.pipeline.schema().name());
                        continue;
                    }
                    _ => continue,
                },
            };
            work.send((job, taken.ok_or_else(interrupted)?, next)).await.map_err(|_| interrupted())?;
        }
        Ok(())
    }

    async fn write(self, queue: Queue) -> Result<()> {
        let mut idle = None;
        loop {
            let Some((job, position, work)) = queue.lock().await.recv().await else { return Ok(()) };
            if job.is_cancelled() {
                continue;
            }
            let writer = match idle.take() {
                Some(writer) => writer,
                None => self.target.writer().await?,
            };
            let done = match work {
                Work::Rows(rows, _chunk) => {
                    let added = self.add(&job, position, &rows, writer).await;
                    // Before the chunk is let go, so that the table is not finished without these rows.
                    added.map(Some).inspect_err(|_| job.cancel())
                }
                Work::Finish { rows } => self.finish(&job, position, rows, writer).await,
            };
            match done.map_err(anyhow::Error::downcast) {
                Ok(writer) => idle = writer,
                Err(Ok(Error::Table(fault))) => self.fail(job, *fault).await?,
                Err(Ok(error)) => return Err(error.into()),
                Err(Err(error)) => return Err(error),
            }
        }
    }

    async fn add(
        &self,
        job: &Arc<Job>,
        at: Position,
        chunk: &[u8],
        mut writer: Box<dyn Writer>,
    ) -> Result<Box<dyn Writer>> {
        let (arena, mut scratch, mut rows, mut diverted) = (Bump::new(), Vec::new(), Vec::new(), Vec::new());
        let mut turn = std::pin::pin!(maybe_done(job.turns.acquire()));
        // Takes a place in the line, and coerces while it waits.
        turn.as_mut().now_or_never();
        for row in Rows(chunk) {
            let row = row.context("the agent sent a snapshot that cannot be read")?;
            match job.pipeline.coerce(row, &arena, &mut scratch) {
                Ok(coerced) => rows.push((row, coerced)),
                Err(fault) => diverted.push((row, *fault)),
            }
        }
        let captured = (rows.len() + diverted.len()) as u64;
        turn.as_mut().await;
        diverted.extend(narrow::add(&*job.load, &rows, &mut *writer).await?);
        drop(turn.take_output());

        let (name, quarantined) = (job.pipeline.schema().name(), diverted.len() as u64);
        let diverted: Vec<_> =
            diverted.into_iter().map(|(row, fault)| (row.0.to_vec(), fault.in_table(name).at(at))).collect();
        let ledger = Ledger { captured, applied: captured - quarantined, quarantined, ..Ledger::default() };
        {
            let mut outcome = lock(&job.outcome);
            *outcome += Outcome { ledger, first_fault: diverted.first().map(|(_, fault)| fault.clone()) };
            if outcome.ledger.quarantined > QUARANTINE_LIMIT {
                return Err(Error::Table(Box::new(quarantine_full(outcome.first_fault.as_ref()))).into());
            }
        }
        if !diverted.is_empty() {
            self.report(Report::Diverted(job.clone(), diverted)).await?;
        }
        Ok(writer)
    }

    async fn finish(
        &self,
        job: &Arc<Job>,
        position: Position,
        rows: u64,
        mut writer: Box<dyn Writer>,
    ) -> Result<Option<Box<dyn Writer>>> {
        drop(job.chunks.write().await);
        // The ledger needs to know how many of the table's changes came before the snapshot.
        self.source.log.head().wait_for(|head| head.position >= position).await.map(drop)?;
        if job.is_cancelled() || self.source.head().generation != position.generation {
            return Ok(Some(writer));
        }
        let received = job.progress().rows;
        ensure!(
            received == rows,
            "the agent read {rows} rows of {} and {received} arrived",
            job.pipeline.schema().name()
        );
        writer.finish(&*job.load).await.map_err(|error| match error {
            Error::Refused(fault) => narrow::table_refuses("have its rows replaced", &fault),
            error => anyhow!(error),
        })?;
        let (back, returned) = oneshot::channel();
        self.report(Report::Finished { job: job.clone(), position, writer, back }).await?;
        Ok(returned.await.ok())
    }

    async fn fail(&self, job: Arc<Job>, fault: Fault) -> Result<(), Problem> {
        job.cancel();
        self.report(Report::Fault(job, fault)).await
    }

    async fn report(&self, report: Report) -> Result<(), Problem> {
        self.reports.send(report).await.map_err(|_| Problem::new("the subscription's session has ended"))
    }
}
