//! Opening a replication connection and logging in.

use std::net::ToSocketAddrs;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;
use spillway_proto::v1::Problem;
use tokio_postgres::config::ChannelBinding;

use super::inbox::{Inbox, USUAL_BYTES};
use super::stream::Stream;
use super::{Connection, message};
use crate::postgres::failure::Failure;
use crate::postgres::search::{Attempt, Search, Step};
use crate::postgres::session;
use crate::postgres::settings::Settings;

const LARGEST_GREETING: usize = 1 << 16;

// The server's requests for authentication.
const ACCEPTED: i32 = 0;
const CLEARTEXT: i32 = 3;
const MD5: i32 = 5;
const SASL: i32 = 10;
const SASL_CONTINUE: i32 = 11;
const SASL_FINAL: i32 = 12;

impl Settings {
    /// Opens a blocking connection in `replication=database` mode, with the hosts, TLS, authentication and session
    /// settings of [`Settings::connect`].
    pub fn connect_replication(&self, extra: &[(&str, &str)]) -> Result<Connection, Problem> {
        self.connect_as("database", extra)
    }

    /// The same in the ordinary mode, which takes none of the server's WAL senders.
    pub fn connect_blocking(&self, extra: &[(&str, &str)]) -> Result<Connection, Problem> {
        self.connect_as("", extra)
    }

    fn connect_as(&self, replication: &str, extra: &[(&str, &str)]) -> Result<Connection, Problem> {
        let mut search = Search::new(self);
        loop {
            match search.next_step()? {
                Step::LookUp(candidate) => {
                    let addresses = (candidate.host.name.as_str(), 0).to_socket_addrs();
                    search.found(candidate, addresses.into_iter().flatten().collect());
                }
                Step::Dial(attempt) => match Connection::open(self, attempt, replication, extra) {
                    Ok(connection) => return Ok(connection),
                    Err(failure) => search.failed(attempt, failure),
                },
            }
        }
    }
}

impl Connection {
    fn open(
        settings: &Settings,
        attempt: Attempt<'_>,
        replication: &str,
        extra: &[(&str, &str)],
    ) -> Result<Self, Failure> {
        let password = settings.password_for(attempt.candidate.host).map_err(Failure::Local)?;
        let stream = Stream::open(settings, attempt)?;
        let mut connection = Self { stream, inbox: Inbox::new(USUAL_BYTES, LARGEST_GREETING), backend_pid: 0 };
        let parameters = [
            ("user", settings.user.as_str()),
            ("database", &settings.database),
            ("client_encoding", "UTF8"),
            ("application_name", &settings.application_name),
        ];
        let options = settings.options.as_deref().map(|options| ("options", options));
        let mode = (!replication.is_empty()).then_some(("replication", replication));
        connection.send(|out| frontend::startup_message(parameters.into_iter().chain(mode).chain(options), out))?;
        connection.authenticate(settings, password.as_deref())?;
        let version = connection.read_greeting()?;
        connection.inbox.limit = i32::MAX as usize;

        connection.exchange(&session::fixed_settings(&version), b'Z')??;
        for row in connection.exchange(&session::extra_settings(extra), b'Z')?? {
            let column = |index: usize| row.get(index).and_then(Option::as_deref);
            attempt.candidate.wanted.accepts(column(0), column(1)).map_err(Failure::WrongKind)?;
        }
        Ok(connection)
    }

    fn authenticate(&mut self, settings: &Settings, password: Option<&str>) -> Result<(), Failure> {
        let password = || password.map(str::as_bytes).ok_or(Failure::NoPassword);
        let (method, data) = self.request()?;
        match (method, data.first_chunk()) {
            (SASL, _) => self.scram(password()?, &data, settings.channel_binding)?,
            _ if settings.channel_binding == ChannelBinding::Require => return Err(unbound()),
            (ACCEPTED, _) => return Ok(()),
            (CLEARTEXT, _) => {
                let password = password()?;
                self.send(|out| frontend::password_message(password, out))?;
            }
            (MD5, Some(salt)) => {
                let hash = md5_hash(settings.user.as_bytes(), password()?, *salt);
                self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
            }
            _ => return Err(unsupported()),
        }
        self.expect(ACCEPTED).map(drop)
    }

    fn scram(&mut self, password: &[u8], offered: &[u8], binding: ChannelBinding) -> Result<(), Failure> {
        let offers = |mechanism: &str| offered.split(|byte| *byte == 0).any(|name| name == mechanism.as_bytes());
        let (mechanism, channel) = match self.stream.end_point().filter(|_| binding != ChannelBinding::Disable) {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
            }
            _ if binding == ChannelBinding::Require => return Err(unbound()),
            _ if !offers(SCRAM_SHA_256) => return Err(unsupported()),
            // Saying that we could have bound lets the server notice if its offer was removed on the way.
            Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        let refused = |error: std::io::Error| Failure::Authentication(error.to_string());
        let mut scram = ScramSha256::new(password, channel);
        self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
        scram.update(&self.expect(SASL_CONTINUE)?).map_err(refused)?;
        self.send(|out| frontend::sasl_response(scram.message(), out))?;
        scram.finish(&self.expect(SASL_FINAL)?).map_err(refused)
    }

    fn request(&mut self) -> Result<(i32, Vec<u8>), Failure> {
        match self.next_message()? {
            (b'R', [a, b, c, d, data @ ..]) => Ok((i32::from_be_bytes([*a, *b, *c, *d]), data.to_vec())),
            (b'E', body) => Err(message::error(body).into()),
            (tag, _) => Err(message::unexpected(tag).into()),
        }
    }

    fn expect(&mut self, expected: i32) -> Result<Vec<u8>, Failure> {
        match self.request()? {
            (method, data) if method == expected => Ok(data),
            _ => Err(message::unexpected(b'R').into()),
        }
    }

    /// Reads until the server is ready, and returns its version.
    fn read_greeting(&mut self) -> Result<String, Failure> {
        let mut version = String::new();
        loop {
            match self.next_message()? {
                (b'K', &[a, b, c, d, ..]) => self.backend_pid = i32::from_be_bytes([a, b, c, d]),
                (b'S', body) => {
                    if let Some(value) = body.strip_prefix(b"server_version\0") {
                        version = String::from_utf8_lossy(value).into_owned();
                    }
                }
                (b'N', _) => {}
                (b'Z', _) => return Ok(version),
                (b'E', body) => return Err(message::error(body).into()),
                (tag, _) => return Err(message::unexpected(tag).into()),
            }
        }
    }
}

fn unbound() -> Failure {
    Failure::Authentication("server did not use channel binding".into())
}

fn unsupported() -> Failure {
    Failure::Authentication("unsupported authentication method".into())
}
