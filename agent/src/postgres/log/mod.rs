//! Reading the log: `pgoutput` parses it, `rows` and `relations` turn its rows into ours, `stream` gathers them
//! into blocks, and `miner` does the I/O on a thread of its own.

mod miner;
mod pacing;
mod pgoutput;
mod relations;
mod rows;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use spillway_proto::token::Ordinal;
use spillway_proto::v1::Problem;
use spillway_proto::v1::attach_request::Message;
use spillway_support::postgres::identifier;
use spillway_support::postgres::replication::{Connection, Error};
use spillway_support::postgres::types::Types;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{PgLsn, Type};

use self::miner::Miner;
use self::relations::{Relations, TypeLookup};
use self::stream::Stream;
use super::catalog::Description;
use super::encoding::Encoding;
use super::history::{Replay, Standing};
use super::resume::{Lsn, Resume};
use super::server::{HangUp, Server, failed, on_thread, replication_failed};
use super::{Lessons, slot};
use crate::outbox::Outbox;
use crate::source::{Halt, Log};

pub(super) struct Request {
    pub server: Server,
    pub slot: String,
    pub publication: String,
    pub binary: bool,
    pub resume: Option<Resume>,
    pub description: watch::Receiver<Arc<Description>>,
    pub lessons: Arc<Lessons>,
    pub outbox: Outbox,
    pub acknowledged: watch::Receiver<Ordinal>,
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

pub(super) async fn open(request: Request) -> Result<Log, Halt> {
    // Commands are UTF-8, so a name that is not ASCII needs the server's own conversion.
    let encoding = match request.server.encoding {
        encoding if encoding == Encoding::Unchecked || request.publication.is_ascii() => encoding,
        _ => Encoding::Utf8,
    };
    let session = [("client_encoding", encoding.client_encoding()), ("wal_sender_timeout", miner::SERVER_PATIENCE)];
    let mut connection = request.server.connect_replication(&session).await?;
    let hang_up = HangUp::new(&connection);
    let mut created_at = Lsn::default();
    if request.resume.is_none() {
        let options = match request.server.version {
            17.. => "LOGICAL pgoutput (SNAPSHOT 'nothing', FAILOVER true)",
            _ => "LOGICAL pgoutput NOEXPORT_SNAPSHOT",
        };
        let notice = |problem| request.outbox.report(Message::Notice(problem));
        let created = slot::create(&request.server, connection, &request.slot, options, notice).await?;
        (connection, created_at) = (created.connection, created.consistent_point);
    }

    let (holds, is_new, runtime) =
        (format!("replication slot {}", request.slot), request.resume.is_none(), Handle::current());
    let lessons = request.lessons.clone();
    let (miner, resume) = on_thread(move || -> Result<_, Halt> {
        let (resume, replay) = start(&mut connection, &request, created_at)?;
        let types = type_lookup(request.server, runtime.clone());
        let relations = Relations::new(request.description, encoding, request.binary, types);
        let stream = Stream::new(relations, request.slot, resume, replay);
        let mut miner = Miner::new(connection, stream, request.outbox, request.acknowledged, request.lessons, runtime);
        miner.prove()?;
        Ok((miner, resume))
    })
    .await??;

    let mining = async move {
        let _hang_up = hang_up;
        let halt = on_thread(move || miner.mine()).await.unwrap_or_else(Halt::Problem);
        // The miner starts again only for a type that needs text, which the catalogue may no longer show.
        lessons.needs_text.fetch_or(halt == Halt::Restart, Relaxed);
        halt
    };
    Ok(Log { holds, beginning: is_new.then(|| resume.block_end(spillway_proto::now())), mining: Box::pin(mining) })
}

/// The slot is looked at just before each try, since whoever holds it may move it.
fn start(connection: &mut Connection, request: &Request, created_at: Lsn) -> Result<(Resume, Option<Replay>), Halt> {
    let (Request { slot, publication, binary, .. }, deadline) = (request, Instant::now() + slot::HAND_OVER);
    // Replication commands know no escapes in their strings but the doubled quote.
    let names = identifier(publication).replace('\'', "''");
    loop {
        let rows =
            connection.query(&Standing::query(slot, publication)).map_err(replication_failed("find the slot in"))?;
        let standing = Standing::parse(|column| rows.first()?.get(column)?.as_deref())?;
        let resume = request.resume.unwrap_or(Resume { origin: standing.origin, next: created_at, last: None });
        let (from, replay) =
            Replay::plan(&resume, standing.continues(&resume, slot, publication).map_err(Halt::Broken)?);
        let command = format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} \
             (proto_version '1', publication_names '{names}', messages 'true', binary '{binary}')"
        );
        match connection.start_copy_both(&command) {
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
