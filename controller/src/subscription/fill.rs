//! Writing one table's snapshot rows.
//!
//! Chunks are poured into the target as they come, and kept until it confirms them. If it refuses a pour, they are
//! added again one by one, and narrowed down to the rows at fault.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use bumpalo::Bump;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use spillway_proto::crash::Point;
use spillway_proto::row::{Row, Rows, write_sized};
use spillway_proto::token::Position;
use spillway_proto::v1::Fault;
use spillway_target::{Error, Ledger, Writer};
use spillway_transform::Verdict;
use tokio::sync::{Mutex, SemaphorePermit, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::job::Job;
use super::loader::{Report, Shared};
use super::narrow;
use super::pipeline::{Fitted, Fitter, Outcome, Unfit};
use crate::lifecycle::{Passage, passage};
use crate::lock;
use crate::policy::Rules;

/// The most that one snapshot keeps for pours. The longer a pour, the less the target spends on each row.
pub const UNCONFIRMED_BYTES: usize = 24 << 20;

/// A pour is an open transaction, so it does not outwait a source that has paused.
const PAUSE: Duration = Duration::from_secs(1);

/// A smaller chunk is most likely a whole table, and is not worth a pour.
const LEAST_POURED_BYTES: usize = 64 << 10;

pub struct Fill<'a> {
    shared: &'a Shared,
    job: &'a Arc<Job>,
    position: Position,
    chunks: Mutex<BoxStream<'a, Result<Chunk>>>,
}

/// A chunk as the source sent it, and the rows of it that fit, as the target takes them.
struct Chunk {
    source: Bytes,
    fitted: Bytes,
    rows: u64,
    /// By their place in the chunk. One with no fault is filtered.
    left_out: Vec<(u64, Option<Box<Unfit>>)>,
    filtered: u64,
}

impl Chunk {
    async fn new(fitter: &Fitter, source: Bytes) -> Result<Self> {
        let verdicts = match fitter.transforms() {
            true => fitter.judge(&Rows(&source).flatten().collect::<Vec<_>>()).await?,
            false => Vec::new(),
        };
        Self::fit(fitter, source, &verdicts)
    }

    fn fit(fitter: &Fitter, source: Bytes, verdicts: &[Verdict]) -> Result<Self> {
        let (mut arena, mut scratch, mut left_out) = (Bump::new(), Vec::new(), Vec::new());
        // Nothing is copied until a row differs.
        let (mut fitted, mut same_bytes, mut rows) = (None::<Vec<u8>>, 0, 0);
        for row in Rows(&source) {
            let row = row.context("the agent sent a snapshot that cannot be read")?;
            match fitter.fit(row, verdicts.get(rows as usize), &arena, &mut scratch) {
                Fitted::Row(same) if fitted.is_none() && std::ptr::eq(same.0, row.0) => same_bytes += 4 + row.0.len(),
                other => {
                    let fitted = fitted.get_or_insert_with(|| source[..same_bytes].to_vec());
                    match other {
                        Fitted::Row(row) => write_sized(fitted, |out| out.extend_from_slice(row.0)),
                        Fitted::Filtered => left_out.push((rows, None)),
                        Fitted::Unfit(unfit) => left_out.push((rows, Some(unfit))),
                    }
                    arena.reset();
                }
            }
            rows += 1;
        }
        let filtered = left_out.iter().filter(|(_, unfit)| unfit.is_none()).count() as u64;
        Ok(Self { fitted: fitted.map_or_else(|| source.clone(), Bytes::from), source, rows, left_out, filtered })
    }

    fn misfits(&self) -> usize {
        self.left_out.len() - self.filtered as usize
    }

    fn bytes(&self) -> usize {
        let copy = if self.fitted.as_ptr() == self.source.as_ptr() { 0 } else { self.fitted.len() };
        self.source.len() + copy + size_of_val(&self.left_out[..]) + self.misfits() * 2 * size_of::<Unfit>()
    }

    /// The source's rows that fit, and those that do not.
    fn split(&self, rules: &Rules) -> (Vec<Row<'_>>, Vec<(Row<'_>, Fault)>) {
        let (mut fitting, mut diverted, mut left_out) = (Vec::new(), Vec::new(), self.left_out.iter().peekable());
        for (row, place) in Rows(&self.source).flatten().zip(0..) {
            match left_out.next_if(|(at, _)| *at == place) {
                Some((_, unfit)) => diverted.extend(unfit.clone().map(|unfit| (row, unfit.told(rules)))),
                None => fitting.push(row),
            }
        }
        (fitting, diverted)
    }
}

impl<'a> Fill<'a> {
    pub fn new(shared: &'a Shared, job: &'a Arc<Job>, position: Position, chunks: mpsc::Receiver<Bytes>) -> Self {
        let fitter = &job.pipeline.fitter;
        // The transform works on the next chunk while the target takes this one.
        let ahead = if fitter.transforms() { 2 } else { 1 };
        let chunks = ReceiverStream::new(chunks).map(|source| Chunk::new(fitter, source)).buffered(ahead);
        Self { shared, job, position, chunks: Mutex::new(chunks.boxed()) }
    }

    /// Writes chunks until there are no more. Several may run at a time.
    pub async fn run(&self) -> Result<()> {
        // While the target refuses rows, pouring would only send everything twice.
        let mut refusing = false;
        while let Some(first) = self.next().await? {
            let mut writer = self.shared.writer().await?;
            let (mut chunks, mut room) = (vec![first], Vec::new());
            let pours = !refusing && chunks[0].fitted.len() >= LEAST_POURED_BYTES;
            let poured = pours && self.pour(&mut *writer, &mut chunks, &mut room).await?;
            refusing = false;
            for chunk in chunks {
                let (mut fitting, mut diverted) = Default::default();
                let rules = self.shared.loader.rules.borrow().clone();
                if !poured || chunk.misfits() > 0 {
                    (fitting, diverted) = chunk.split(&rules);
                }
                if !poured {
                    let rows: Vec<_> = fitting.into_iter().zip(Rows(&chunk.fitted).flatten()).collect();
                    let refused = narrow::add(&*self.job.load, &rows, &mut *writer).await?;
                    refusing = !refused.is_empty();
                    diverted.extend(refused);
                }
                Point::LoadRowsAdded.pass();
                self.account(&chunk, diverted, &rules).await?;
            }
            self.shared.give_back(writer);
        }
        Ok(())
    }

    /// Loses nothing if it is dropped.
    async fn next(&self) -> Result<Option<Chunk>> {
        let mut chunks = self.chunks.lock().await;
        let Some(chunk) = self.job.cancelled.run_until_cancelled(chunks.next()).await.flatten().transpose()? else {
            return Ok(None);
        };
        self.job.received_rows.fetch_add(chunk.rows, Relaxed);
        Ok(Some(chunk))
    }

    /// Pours the one chunk and those that follow, for as long as there is room to keep them. Returns whether the
    /// target took them.
    async fn pour<'s>(
        &'s self,
        writer: &mut dyn Writer,
        chunks: &mut Vec<Chunk>,
        room: &mut Vec<SemaphorePermit<'s>>,
    ) -> Result<bool> {
        let (first, mut failure) = (chunks.iter().map(|chunk| chunk.fitted.clone()).collect::<Vec<_>>(), Ok(()));
        let poured = {
            let more = stream::unfold((chunks, room, &mut failure), |(chunks, room, failure)| async move {
                let bytes = u32::try_from(chunks.last()?.bytes()).ok()?;
                room.push(self.shared.unconfirmed.try_acquire_many(bytes).ok()?);
                let next = tokio::time::timeout(PAUSE, self.next()).await.ok()?;
                chunks.push(next.map_err(|error| *failure = Err(error)).ok()??);
                Some((chunks.last()?.fitted.clone(), (chunks, room, failure)))
            });
            writer.pour(&*self.job.load, pin!(stream::iter(first).chain(more))).await
        };
        match failure.map(|()| poured)? {
            Ok(()) => Ok(true),
            Err(Error::Refused(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives each bad row what the policy says.
    async fn account(&self, chunk: &Chunk, bad: Vec<(Row<'_>, Fault)>, rules: &Rules) -> Result<()> {
        let (name, captured, filtered) = (self.job.table(), chunk.rows, chunk.filtered);
        let ledger =
            Ledger { captured, filtered, applied: captured - filtered - bad.len() as u64, ..Ledger::default() };
        let (mut more, mut diverted) = (Outcome { ledger, ..Outcome::default() }, Vec::new());
        for (row, fault) in bad {
            let passage = passage(rules, name, fault.kind(), true);
            let fault = self.job.pipeline.about(row, fault, rules, passage).at(self.position);
            let passage = passage.ok_or_else(|| Error::Table(Box::new(fault.clone())))?;
            more.pass(passage, &fault);
            diverted.extend((passage == Passage::Quarantine).then(|| (row.0.to_vec(), fault)));
        }
        {
            let mut outcome = lock(&self.job.outcome);
            *outcome += more;
            if outcome.ledger.quarantined > rules.quarantine_limit {
                return Err(Error::Table(Box::new(outcome.quarantine_full(rules))).into());
            }
        }
        if !diverted.is_empty() {
            self.shared.loader.report(Report::Diverted(self.job.clone(), diverted)).await?;
        }
        Ok(())
    }
}
