//! A connection that writes one transaction at a time.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use spillway_proto::fault::Reason;
use spillway_proto::row::Row;
use spillway_proto::v1::{Buckets, Problem, TableName};
use spillway_target::{Checkpoint, Chunks, Error, Load, Part, Result, Table, Write, Writer, Written};
use tokio_postgres::Statement;

use crate::checkpoint::Fence;
use crate::error::{self, Failure};
use crate::hold::Hold;
use crate::load::{HOLD_ATTEMPT, PgLoad};
use crate::pipeline::{Connection, Pipeline, Sent};
use crate::plan::{self, Expect, Manner, Step};
use crate::sql::Shape;
use crate::table::{Form, PgTable};
use crate::trial::Trials;
use crate::{catalog, checks, merge};

/// Past 64 savepoints that wrote and were kept, a transaction slows every snapshot on the server.
pub const MOST_KEPT_SAVEPOINTS: u32 = 48;

/// With fewer writes than this, a table's statements wait to be sent together with the next table's.
const WRITES_WORTH_SENDING: usize = 256;

/// With fewer writes than this, round trips cost more than a careful write's extra statements, or than halving.
const FEWEST_WRITES_FOR_SHORTCUTS: usize = 32;

pub const SAVE: &str = "SAVEPOINT careful;";
pub const KEEP: &str = "RELEASE careful;";
pub const UNDO: &str = "ROLLBACK TO careful; RELEASE careful;";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open {
        kept_savepoints: u32,
    },
    /// It may hold part of a write, and must not commit.
    Failed,
}

pub struct PgWriter {
    hold: Arc<Hold>,
    patience: Option<Duration>,
    connection: Connection,
    move_checkpoint: Statement,
    hold_attempt: Statement,
    begin: &'static str,
    /// The table of each constraint that has been left to a commit to check.
    deferred: HashMap<String, TableName>,
    trials: Trials,
    transaction: Transaction,
    /// The end of the last savepoint, which saves a round trip by going with the next statement.
    unsent: &'static str,
}

impl PgWriter {
    pub async fn connect(hold: Arc<Hold>, patience: Option<Duration>) -> Result<PgWriter> {
        let session = hold.connect().await?;
        if let Some(patience) = patience {
            session
                .client
                .batch_execute(&format!("SET lock_timeout = {}", patience.as_millis()))
                .await
                .map_err(error::outage)?;
        }
        Ok(PgWriter {
            deferred: HashMap::default(),
            move_checkpoint: Fence::prepare_move(&session.client).await?,
            hold_attempt: session.client.prepare(HOLD_ATTEMPT).await.map_err(error::outage)?,
            // A replica does not check deferrable constraints at all.
            begin: if session.replica { "BEGIN;" } else { "BEGIN; SET CONSTRAINTS ALL DEFERRED;" },
            connection: Connection::new(session.client),
            hold,
            patience,
            trials: Trials::default(),
            transaction: Transaction::None,
            unsent: "",
        })
    }

    /// Starts some work in the transaction, which counts as failed until [`Self::succeed`], should the work be dropped.
    /// Returns the commands that must come first, and the number of kept savepoints.
    fn enter(&mut self) -> Result<(&'static str, u32)> {
        match std::mem::replace(&mut self.transaction, Transaction::Failed) {
            Transaction::None => Ok((self.begin, 0)),
            Transaction::Open { kept_savepoints } => Ok((std::mem::take(&mut self.unsent), kept_savepoints)),
            Transaction::Failed => Err(Error::Outage(Problem::new("the target's transaction has failed"))),
        }
    }

    fn succeed(&mut self, kept_savepoints: u32, unsent: &'static str) {
        (self.transaction, self.unsent) = (Transaction::Open { kept_savepoints }, unsent);
    }

    fn note_deferred(&mut self, table: &PgTable) {
        self.deferred.extend(table.deferred.iter().map(|constraint| (constraint.clone(), table.source.clone())));
    }

    async fn run(&mut self, first: String, table: &PgTable, steps: Vec<Step>) -> Sent<u64> {
        let mut pipeline = self.connection.pipeline(1);
        pipeline.command(first);
        for step in steps {
            pipeline.step(0, table, step).await?;
        }
        Ok(pipeline.finish().await?.iter().sum())
    }

    /// Finds the value, if any, behind the failure of a single write. `undo` recovers from that failure. Finding the
    /// value fails again, and the caller recovers from that.
    async fn explain(&mut self, failure: Failure, table: &PgTable, rows: &[Row<'_>], mut undo: &str) -> Error {
        let Some(fault) = failure.if_input else { return failure.error };
        let probes: Vec<_> = rows.iter().flat_map(|row| plan::probes(table, *row)).collect();
        for (index, probe) in probes {
            match self.run(std::mem::take(&mut undo).into(), table, vec![probe]).await {
                Ok(_) => {}
                // No input function ran, so what is missing is something that a domain's check needs.
                Err(Failure { error: error @ Error::Table(_), .. }) if table.fields[index].form != Form::Printed => {
                    return error;
                }
                Err(Failure { if_input: Some(_), .. }) => {
                    return Error::Refused(Box::new(fault.in_column(&table.columns[index].name)));
                }
                Err(other) => return other.error,
            }
        }
        failure.error
    }

    /// After a refusal the transaction goes on.
    async fn write_or_undo(&mut self, table: &PgTable, writes: &[Write<'_>], manner: Manner) -> Result<u64> {
        let steps = plan::steps(table, writes, manner)?;
        let (first, kept_savepoints) = self.enter()?;
        self.note_deferred(table);
        match self.run(format!("{first} {SAVE}"), table, steps).await {
            Ok(drift) if kept_savepoints < MOST_KEPT_SAVEPOINTS => {
                self.succeed(kept_savepoints + 1, KEEP);
                Ok(drift)
            }
            Ok(_) => {
                let steps = plan::steps(table, writes, manner)?;
                let drift = self.run(UNDO.into(), table, steps).await.map_err(|failure| {
                    let Error::Refused(_) = failure.error else { return failure.error };
                    Error::Outage(Problem::new(format!("another session changed {} during a write", table.source)))
                })?;
                self.succeed(kept_savepoints, "");
                Ok(drift)
            }
            Err(failure) => {
                let error = match writes {
                    [write] => self.explain(failure, table, &rows_of(write), "ROLLBACK TO careful").await,
                    _ => failure.of_many(),
                };
                if !matches!(error, Error::Outage(_)) {
                    self.succeed(kept_savepoints, UNDO);
                }
                Err(error)
            }
        }
    }

    async fn end_with(&mut self, commit: &'static str, checkpoint: &Checkpoint) -> Result<()> {
        let parameters = self.hold.fence.move_to(checkpoint)?;
        let (first, _) = self.enter()?;
        let mut pipeline = self.connection.pipeline(0);
        let (client, statement) = (pipeline.client, &self.move_checkpoint);
        pipeline.command(first);
        pipeline
            .send(0, async move { Ok(client.execute_raw(statement, parameters).await.map_err(error::of_checkpoint)?) });
        pipeline.command_or(commit, |error| {
            commit_failed(error, &self.deferred, self.hold.replica_grant.as_deref().unwrap_or_default())
        });
        pipeline.finish().await.map_err(|failure| failure.error)?;
        self.transaction = Transaction::None;
        Ok(())
    }

    /// Adds rows to a load in a transaction of their own, which is rolled back unless the failure is an outage.
    async fn add_rows(&mut self, load: &PgLoad, rows: Addition<'_>) -> Result<Sent<()>> {
        if self.transaction != Transaction::None {
            return Err(Error::Outage(Problem::new("rows cannot be loaded while the target has a transaction open")));
        }
        self.enter()?;
        let mut pipeline = self.connection.pipeline(0);
        let added = async {
            // The commit that finishes the load flushes these rows too.
            pipeline.command("BEGIN; SET LOCAL synchronous_commit = off");
            hold_attempt(&mut pipeline, &self.hold_attempt, load);
            pipeline.settle().await?;
            match rows {
                Addition::Step { step, trial } => {
                    pipeline.step(0, &load.table, step).await?;
                    if let Some(trial) = trial {
                        pipeline.command(SAVE);
                        pipeline.step(0, &load.table, trial).await?;
                        // Undoing a failure would let the staged rows commit.
                        pipeline.settle().await?;
                        pipeline.command(UNDO);
                    }
                }
                Addition::Chunks(chunks) => pipeline.pour(&load.table, load.stage.clone(), chunks).await?,
            }
            pipeline.command_or("COMMIT", |error| error::of_rows(&error, &load.table.source).error);
            pipeline.settle().await
        };
        let added = added.await;
        drop(pipeline);
        match added {
            Ok(()) => self.transaction = Transaction::None,
            Err(Failure { error: error @ Error::Outage(_), if_input: None }) => return Err(error),
            Err(_) => self.rollback().await?,
        }
        Ok(added)
    }
}

enum Addition<'a> {
    Step { step: Step, trial: Option<Step> },
    Chunks(Chunks<'a>),
}

fn hold_attempt<'a>(pipeline: &mut Pipeline<'a>, statement: &'a Statement, load: &'a PgLoad) {
    let client = pipeline.client;
    pipeline.send(0, async move {
        match client.execute(statement, &[&load.attempt]).await.map_err(error::outage)? {
            0 => Err(error::fenced().into()),
            _ => Ok(0),
        }
    });
}

/// A deferrable constraint may be broken in the middle of a source transaction, so no row is tried against it. If it
/// is still broken at the commit, no row can be blamed.
fn commit_failed(error: tokio_postgres::Error, deferred: &HashMap<String, TableName>, grant: &str) -> Error {
    let broken = error.as_db_error().and_then(|server| server.schema().zip(server.constraint()));
    let Some((constraint, table)) =
        broken.and_then(|(schema, name)| deferred.get_key_value(&catalog::constraint_name(schema, name)))
    else {
        return error::of_commit(error);
    };
    let message = format!(
        "The target's deferrable constraint {constraint} refuses the changes at their commit, and the role may not \
         set session_replication_role to pass it by."
    );
    let next_step = format!("On the target, as a superuser, run: {grant} Then run `spillway table refresh SUB TABLE`.");
    error::unwritable(Reason::MissingPrivilege.fault(message).with_next_step(next_step), table)
}

fn rows_of<'a>(write: &Write<'a>) -> Vec<Row<'a>> {
    match *write {
        Write::Insert(row) | Write::Delete(row) => vec![row],
        Write::Update { before, after } => [after].into_iter().chain(before).collect(),
        Write::Truncate => Vec::new(),
    }
}

#[async_trait]
impl Writer for PgWriter {
    async fn write(&mut self, tables: &[Part<'_>]) -> Result<Vec<u64>> {
        for Part { table, .. } in tables {
            self.note_deferred(PgTable::of(*table)?);
        }
        let (first, kept_savepoints) = self.enter()?;
        let mut pipeline = self.connection.pipeline(tables.len());
        pipeline.command(first);
        for (tally, Part { table, writes, .. }) in tables.iter().enumerate() {
            let table = PgTable::of(*table)?;
            for step in plan::steps(table, writes, Manner::Fast)? {
                pipeline.step(tally, table, step).await.map_err(Failure::of_many)?;
            }
            if writes.len() >= WRITES_WORTH_SENDING {
                // Lets the connection's task hand the server this table before the next is encoded.
                tokio::task::yield_now().await;
            }
        }
        let drift = pipeline.finish().await.map_err(Failure::of_many)?;
        self.succeed(kept_savepoints, "");
        Ok(drift)
    }

    async fn write_with_care(&mut self, Part { table, writes, .. }: Part<'_>) -> Result<u64> {
        let table = PgTable::of(table)?;
        if writes.len() >= FEWEST_WRITES_FOR_SHORTCUTS && table.refuses_repeats() {
            match self.write_or_undo(table, writes, Manner::Hopeful).await {
                // No care gets a row past a CHECK or a NOT NULL.
                Err(Error::Refused(fault)) if !fault.is(Reason::CheckViolation) && !fault.is(Reason::NotNull) => {}
                Err(Error::Table(_)) => {}
                settled => return settled,
            }
        }
        self.write_or_undo(table, writes, Manner::Careful).await
    }

    async fn suspects(&mut self, Part { table, writes, .. }: Part<'_>) -> Result<Vec<usize>> {
        if writes.len() < FEWEST_WRITES_FOR_SHORTCUTS {
            return Ok(Vec::new());
        }
        let (table, (first, kept_savepoints)) = (PgTable::of(table)?, self.enter()?);
        self.run(format!("{first} {SAVE}"), table, Vec::new()).await.map_err(Failure::of_many)?;
        // Whatever is in the way of asking, the write meets it too and reports it.
        let suspects = checks::failing(self.connection.client(), table, writes).await.unwrap_or_default();
        self.succeed(kept_savepoints, UNDO);
        Ok(suspects)
    }

    async fn read(&mut self, table: &dyn Table, key: Row<'_>) -> Result<Option<Vec<u8>>> {
        let table = PgTable::of(table)?;
        let alone = self.transaction == Transaction::None;
        let (first, kept_savepoints) = self.enter()?;
        let mut pipeline = self.connection.pipeline(0);
        pipeline.command(format!("{first} {SAVE}"));
        let found = match pipeline.read(table, key).await.map_err(Failure::of_many) {
            // No row has a key that the column's type does not accept.
            Err(Error::Refused(_)) => None,
            other => other?,
        };
        self.succeed(kept_savepoints, UNDO);
        if alone {
            self.rollback().await?;
        }
        Ok(found)
    }

    async fn add(&mut self, load: &dyn Load, rows: &[Row<'_>]) -> Result<()> {
        let load = PgLoad::of(load)?;
        let step = Step::append(&load.table, load.stage.clone(), rows)?;
        let tried = self.trials.needed(self.connection.client(), load).await?;
        let trial = tried.then(|| Step::new(&load.table, Shape::Trial, rows, Expect::Anything)).transpose()?;
        let Err(failure) = self.add_rows(load, Addition::Step { step, trial }).await? else { return Ok(()) };
        Err(if rows.len() == 1 { self.explain(failure, &load.table, rows, "").await } else { failure.of_many() })
    }

    async fn pour(&mut self, load: &dyn Load, chunks: Chunks<'_>) -> Result<()> {
        let load = PgLoad::of(load)?;
        // COPY cannot name no columns, and keeps no rows for a trial.
        if load.table.written().next().is_none() || self.trials.needed(self.connection.client(), load).await? {
            return Err(error::refused(Reason::RowRefused.fault("The rows cannot be poured."), &load.table.source));
        }
        self.add_rows(load, Addition::Chunks(chunks)).await?.map_err(Failure::of_many)
    }

    async fn finish(&mut self, load: &dyn Load, within: Option<&Buckets>) -> Result<Written> {
        let load = PgLoad::of(load)?;
        self.note_deferred(&load.table);
        let (first, kept_savepoints) = self.enter()?;
        let mut pipeline = self.connection.pipeline(0);
        pipeline.command(first);
        hold_attempt(&mut pipeline, &self.hold_attempt, load);
        pipeline.finish().await.map_err(|failure| failure.error)?;
        let written = merge::finish(self.connection.client(), load, within).await?;
        self.succeed(kept_savepoints + u32::from(written.updated > 0), "");
        Ok(written)
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.end_with("COMMIT", checkpoint).await
    }

    async fn commit_lazily(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.end_with("SET LOCAL synchronous_commit = off; COMMIT", checkpoint).await
    }

    async fn rollback(&mut self) -> Result<()> {
        if self.connection.is_out_of_step() {
            *self = PgWriter::connect(self.hold.clone(), self.patience).await?;
        } else if self.transaction != Transaction::None {
            let mut pipeline = self.connection.pipeline(0);
            pipeline.command("ROLLBACK");
            pipeline.finish().await.map_err(|failure| failure.error)?;
            (self.transaction, self.unsent) = (Transaction::None, "");
        }
        Ok(())
    }
}
