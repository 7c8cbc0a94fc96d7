//! Reading the log: `pgoutput` parses it, `rows` and `relations` turn its rows into ours, `screen` keeps excluded
//! columns out, `stream` gathers them into blocks, and `miner` does the I/O on a thread of its own.

mod miner;
mod pacing;
mod pgoutput;
mod relations;
mod rows;
mod screen;
mod stream;
mod stretch;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use spillway_proto::crash::Point;
use spillway_proto::token::Ordinal;
use spillway_proto::v1::Problem;
use spillway_proto::v1::attach_request::Message;
use spillway_support::postgres::replication::{Connection, Error};
use spillway_support::postgres::types::Types;
use spillway_support::postgres::{identifier, literal};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{PgLsn, Type};

use self::miner::Miner;
use self::relations::{CatchUp, Relations, TypeLookup};
pub use self::stream::End;
use self::stream::Stream;
pub use self::stretch::Stretch;
pub(super) use self::stretch::read_stretch;
use super::catalog::Description;
use super::encoding::Encoding;
use super::history::{Replay, Standing};
use super::notes::Notes;
use super::resume::{Lsn, Resume};
use super::server::{HangUp, Server, failed, replication_failed};
use super::takeover::{self, Checked, Takeover};
use super::watcher::Watcher;
use super::{Lessons, slot};
use crate::outbox::Outbox;
use crate::source::{Halt, Log};
use crate::thread::on_thread;

pub(super) struct Request {
    pub server: Server,
    pub slot: String,
    pub publication: String,
    /// The publication for inserts, if it is to be read too.
    pub inserts: Option<String>,
    /// Whether the stream may have read that one up to the resume state.
    pub inserts_were_read: bool,
    pub binary: bool,
    pub resume: Option<Resume>,
    /// The slot that a new history is to begin from.
    pub original: Option<Checked>,
    /// What is still to be read with that slot's publications.
    pub takeover: Option<Takeover>,
    pub description: watch::Receiver<Arc<Description>>,
    pub notes: watch::Receiver<Notes>,
    pub watcher: Arc<Mutex<Watcher>>,
    pub lessons: Arc<Lessons>,
    pub outbox: Outbox,
    pub acknowledged: watch::Receiver<Ordinal>,
}

impl Request {
    fn publications(&self) -> Vec<String> {
        match (&self.original, &self.takeover) {
            (Some(Checked { publications, .. }), _) | (_, Some(Takeover { publications, .. })) => publications.clone(),
            (None, None) => [&self.publication].into_iter().chain(&self.inserts).cloned().collect(),
        }
    }
}

/// Commits a message that the miner of `slot` answers with a block at once, and returns a place before its commit.
/// The log's own end would not do: an asynchronous commit may lie beyond it.
pub async fn mark(client: &Client, slot: &str) -> Result<Lsn, Problem> {
    let emit = async {
        let row =
            client.query_typed_one("SELECT pg_logical_emit_message(true, $1, '')", &[(&slot, Type::TEXT)]).await?;
        row.try_get::<_, PgLsn>(0)
    };
    Ok(Lsn(emit.await.map_err(failed("write a marker to"))?.into()))
}

/// A connection from which the log can be read with these publications, and the encoding that it sends.
pub async fn connect(server: &Server, publications: &[String]) -> Result<(Connection, Encoding), Problem> {
    // Commands are UTF-8, so a name that is not ASCII needs the server's own conversion.
    let encoding = match server.encoding {
        encoding if encoding == Encoding::Unchecked || publications.iter().all(|name| name.is_ascii()) => encoding,
        _ => Encoding::Utf8,
    };
    let session = [("client_encoding", encoding.client_encoding()), ("wal_sender_timeout", miner::SERVER_PATIENCE)];
    Ok((server.connect_replication(&session).await?, encoding))
}

pub(super) async fn open(mut request: Request) -> Result<Log, Halt> {
    let publications = request.publications();
    let (mut connection, encoding) = connect(&request.server, &publications).await?;
    let (hang_up, mut created_at) = (HangUp::new(&connection), Lsn::default());
    if request.resume.is_none() {
        (connection, created_at) = create_slot(connection, &mut request).await?;
        Point::SlotCreated.pass();
    }

    let (holds, runtime) = (format!("replication slot {}", request.slot), Handle::current());
    let lessons = request.lessons.clone();
    // The miner starts again only for a type that needs text, which the catalogue may not show.
    let learn = move |halt: Halt| {
        lessons.needs_text.fetch_or(halt == Halt::Restart, Relaxed);
        halt
    };
    let (miner, beginning) = on_thread(move || -> Result<_, Halt> {
        let (resume, replay) = start(&mut connection, &request, &publications, created_at)?;
        let types = type_lookup(request.server, runtime.clone());
        let catch_up = catch_up(request.watcher, runtime.clone());
        let relations = Relations::new(request.description, encoding, request.binary, types, catch_up);
        let mut stream = Stream::new(relations, request.slot, resume, request.notes.clone(), replay);
        stream.end = request.takeover.clone().map(End::Takeover);
        let mut miner = Miner::new(connection, stream, request.outbox, request.acknowledged, request.lessons, runtime);
        miner.prove()?;
        if request.resume.is_some() {
            return Ok((miner, None));
        }
        // A stretch that is taken over has at least its marker's commit.
        let time = if request.takeover.is_some() { miner.first_commit_time()? } else { spillway_proto::now() };
        Ok((miner, Some(resume.block_end(time, &request.notes.borrow(), request.takeover.as_ref()))))
    })
    .await?
    .map_err(&learn)?;

    let mining = async move {
        let _hang_up = hang_up;
        match on_thread(move || miner.mine()).await.unwrap_or_else(|problem| Err(problem.into())) {
            // What was taken over has been read, and the next stream is under our own publication.
            Ok(()) => Halt::Restart,
            Err(halt) => learn(halt),
        }
    };
    Ok(Log { holds, beginning, mining: Box::pin(mining) })
}

/// Returns where the new history begins.
async fn create_slot(connection: Connection, request: &mut Request) -> Result<(Connection, Lsn), Problem> {
    let Request { server, slot, outbox, .. } = &*request;
    let notice = |problem| outbox.report(Message::Notice(problem));
    if let Some(original) = &request.original {
        let description = request.description.clone();
        let (connection, takeover) = takeover::begin(server, connection, (original, slot), description, notice).await?;
        request.takeover = Some(takeover);
        return Ok((connection, original.position));
    }
    let options = match server.version {
        17.. => "LOGICAL pgoutput (SNAPSHOT 'nothing', FAILOVER true)",
        _ => "LOGICAL pgoutput NOEXPORT_SNAPSHOT",
    };
    let created = slot::create(server, connection, slot, options, notice).await?;
    Ok((created.connection, created.consistent_point))
}

fn start_command(slot: &str, from: Lsn, publications: &[String], binary: bool) -> String {
    let names = literal(&Vec::from_iter(publications.iter().map(|name| identifier(name))).join(","));
    format!(
        "START_REPLICATION SLOT {slot} LOGICAL {from} \
         (proto_version '1', publication_names {names}, messages 'true', binary '{binary}')"
    )
}

/// The slot is looked at just before each try, since whoever holds it may move it.
fn start(
    connection: &mut Connection,
    request: &Request,
    publications: &[String],
    created_at: Lsn,
) -> Result<(Resume, Option<Replay>), Halt> {
    let (Request { slot, publication, binary, .. }, deadline) = (request, Instant::now() + slot::HAND_OVER);
    loop {
        let rows =
            connection.query(&Standing::query(slot, publication)).map_err(replication_failed("find the slot in"))?;
        let standing = Standing::parse(|column| rows.first()?.get(column)?.as_deref())?;
        let resume = request.resume.unwrap_or(Resume { origin: standing.origin, next: created_at, last: None });
        let mut foothold = standing.continues(&resume, slot, publication).map_err(Halt::Broken)?;
        foothold.last_may_vanish |= request.inserts_were_read && request.inserts.is_none();
        let (from, replay) = Replay::plan(&resume, foothold);
        match connection.start_copy_both(&start_command(slot, from, publications, *binary)) {
            Ok(()) => return Ok((resume, replay)),
            Err(Error::Server { code, .. }) if code == SqlState::OBJECT_IN_USE.code() && Instant::now() < deadline => {
                std::thread::sleep(slot::HAND_OVER_STEP);
            }
            Err(error) => return Err(replication_failed("start reading the log of")(error).into()),
        }
    }
}

/// Needed only for changes that were made under another schema than the catalogue's.
fn type_lookup(server: Server, runtime: Handle) -> TypeLookup {
    Box::new(move |oids| {
        runtime
            .block_on(async { Types::load(&server.connect().await?, oids).await.map_err(failed("read the types of")) })
    })
}

fn catch_up(watcher: Arc<Mutex<Watcher>>, runtime: Handle) -> CatchUp {
    Box::new(move |xid| runtime.block_on(async { watcher.lock().await.catch_up(xid).await }))
}
