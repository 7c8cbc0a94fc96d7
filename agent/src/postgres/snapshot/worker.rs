//! One connection inside the snapshot, reading one piece at a time.

use std::sync::Arc;

use futures_util::TryStreamExt;
use spillway_proto::fault::Reason;
use spillway_proto::v1::snapshot_table_end::Outcome;
use spillway_proto::v1::upload_request::Message;
use spillway_proto::v1::{Problem, SnapshotRows};
use spillway_support::postgres::describe;
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, Statement};

use super::Load;
use super::copy::{self, Converter};
use super::plan::Piece;
use super::queue::Turn;
use super::shape::{self, Shape};
use crate::postgres::catalog::Table;
use crate::postgres::encoding::Encoding;
use crate::postgres::server::quotes_bad_text;
use crate::upload::CHUNK_BYTES;

/// Releases the piece's locks and settings, and leaves the savepoint for the next.
const RELEASE: &str = "ROLLBACK TO piece";
/// Room for the row that fills a chunk, so that the buffer seldom grows.
const CHUNK_CAPACITY: usize = CHUNK_BYTES + (64 << 10);

pub struct Worker {
    pub pid: i32,
    /// Raised when somebody waits for this worker's lock.
    pub give_way: Arc<Notify>,
    client: Client,
    shape: Statement,
    load: Arc<Load>,
}

impl Worker {
    pub(super) async fn new(client: Client, load: Arc<Load>) -> Result<Self, Error> {
        let (pid, shape, ()) = tokio::try_join!(
            client.query_typed_one("SELECT pg_backend_pid()", &[]),
            client.prepare(shape::QUERY),
            client.batch_execute("SET LOCAL lock_timeout = '500ms'; SAVEPOINT piece"),
        )?;
        Ok(Self { pid: pid.try_get(0)?, give_way: Arc::default(), client, shape, load })
    }

    pub async fn run(self) -> Result<(), Error> {
        while let Some((piece, turn)) = self.load.queue.take() {
            let table = &piece.table;
            let outcome = tokio::select! {
                read = self.read(&piece, turn) => match read {
                    Ok(outcome) => outcome,
                    Err(error) => self.explain(table, error).await?,
                },
                () = self.give_way.notified() => {
                    self.load.present.execute("SELECT pg_cancel_backend($1)", &[&self.pid]).await?;
                    again(table, "gave way to a statement that needs its lock")
                }
            };
            // A cancellation that comes late may hit the first of these.
            if self.client.batch_execute(RELEASE).await.is_err() {
                self.client.batch_execute(RELEASE).await?;
            }
            if let Some(end) = self.load.queue.finish(table.schema.table_id, outcome) {
                self.load.upload.send(Message::TableEnd(end)).await;
            }
        }
        Ok(())
    }

    async fn read(&self, piece: &Piece, turn: Turn) -> Result<Outcome, Error> {
        let (table, load) = (&piece.table, &self.load);
        self.client.batch_execute(&format!("LOCK {} IN ACCESS SHARE MODE", copy::relation(table))).await?;
        let (then, now) = tokio::try_join!(
            Shape::read(&self.client, &self.shape, table),
            Shape::read(&load.present, &load.present_shape, table)
        )?;
        if then != now || !then.fits(table) {
            return Ok(again(table, "met a change to the table"));
        }
        // The statement's names are parsed as UTF-8 before the rows are asked for in their stored encoding.
        let statement = self.client.prepare(&copy::statement(piece)).await?;
        if load.encoding != Encoding::Utf8 {
            self.client
                .batch_execute(&format!("SET LOCAL client_encoding = {}", load.encoding.client_encoding()))
                .await?;
        }

        let mut messages = std::pin::pin!(self.client.copy_out(&statement).await?);
        let (mut converter, mut chunk) = (Converter::new(&table.fields, load.encoding), Vec::with_capacity(CHUNK_CAPACITY));
        while let Some(message) = messages.try_next().await? {
            if let Err(error) = converter.push(&message, &mut chunk) {
                return Ok(again(table, &format!("met a {error}")));
            }
            if chunk.len() >= CHUNK_BYTES {
                self.send(table, &turn, chunk).await;
                chunk = Vec::with_capacity(CHUNK_CAPACITY);
            }
        }
        if !chunk.is_empty() {
            self.send(table, &turn, chunk).await;
        }
        Ok(Outcome::Rows(converter.rows))
    }

    async fn send(&self, table: &Table, turn: &Turn, rows: Vec<u8>) {
        turn.comes().await;
        self.load.upload.send(Message::Rows(SnapshotRows { table_id: table.schema.table_id, rows: rows.into() })).await;
    }

    /// An error of the server's is the table's; any other is the whole load's.
    async fn explain(&self, table: &Table, error: Error) -> Result<Outcome, Error> {
        let Some(code) = error.code() else { return Err(error) };
        let name = &table.sql_name;
        let fault = if *code == SqlState::INSUFFICIENT_PRIVILEGE {
            let ask = "SELECT row_security_active($1::oid), quote_ident(current_user)";
            let row = self.load.present.query_one(ask, &[&(table.schema.table_id as u32)]).await?;
            let role: &str = row.try_get(1)?;
            if row.try_get(0)? {
                Reason::RowSecurity.fault(format!("Row-level security on {name} may hide rows from the role {role}."))
            } else {
                Reason::MissingPrivilege
                    .fault(format!("The role {role} may not read {name}."))
                    .with_next_step(format!("Run `GRANT SELECT ON {name} TO {role};` at the source."))
            }
        } else if quotes_bad_text(code.code()) {
            Reason::Unsupported
                .fault(format!("{name} holds a value that the source cannot convert to UTF-8."))
                .with_next_step("Correct the value at the source, then run `spillway table refresh SUB TABLE`.")
        } else if *code == SqlState::LOCK_NOT_AVAILABLE {
            return Ok(again(table, "waits for another session to release its lock"));
        } else {
            return Ok(again(table, &format!("failed: {}", describe(&error))));
        };
        Ok(Outcome::Fault(fault.in_table(table.schema.name())))
    }
}

fn again(table: &Table, what: &str) -> Outcome {
    Outcome::Again(Problem::new(format!("the load of {} {what}", table.sql_name)))
}
