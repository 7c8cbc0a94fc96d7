//! Reaching a controller.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use spillway_proto::v1::Problem;
use tokio::time::timeout;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Endpoint;

use crate::{folders, process_environment, root_cause};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
const DEFAULT_PORT: u16 = 7470;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const WINDOW_BYTES: u32 = 4 << 20;

pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

/// Adds the token to each call. With no token, calls go without one and the controller says what is missing.
#[derive(Debug, Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: &str) -> Result<Self, Problem> {
        let mut header = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| {
            Problem::new("the token holds a character that cannot be sent")
                .with_fix("Set SPILLWAY_TOKEN to a token of letters, digits and punctuation.")
        })?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// Where a controller listens, and the token to show it.
#[derive(Debug, Clone)]
pub struct Controller {
    addresses: Vec<Address>,
    given: Option<Bearer>,
}

impl Controller {
    /// `addresses` holds `host:port` or `http://` URLs, separated by commas. With no `token`, `SPILLWAY_TOKEN` is
    /// used; failing that, a local controller's token is read from its data folder at each connection.
    pub fn new(addresses: &str, token: Option<String>) -> Result<Controller, Problem> {
        let listed = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let mut addresses = listed.map(Address::parse).collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            addresses.push(Address::parse(DEFAULT_ADDRESS)?);
        }
        let token = token.or_else(|| process_environment("SPILLWAY_TOKEN")).filter(|token| !token.trim().is_empty());
        Ok(Self { addresses, given: token.as_deref().map(Bearer::new).transpose()? })
    }

    /// A new connection to the first address that answers.
    pub async fn connect(&self) -> Result<Channel, Problem> {
        let mut failures = Vec::new();
        for address in &self.addresses {
            match address.connect().await {
                Ok((channel, peer)) => {
                    return Ok(InterceptedService::new(channel, self.bearer(peer, folders::local_token)?));
                }
                Err(cause) => failures.push(format!("{address} ({cause})")),
            }
        }
        Err(Problem::new(format!("no controller answers at {}", failures.join(" or "))).with_fix(
            "Start one with `spillway run` or `spillway controller`, or give its address with --controller or \
             SPILLWAY_CONTROLLER.",
        ))
    }

    /// A token that the user did not hand over must not leave the machine.
    fn bearer(&self, peer: SocketAddr, on_disk: impl FnOnce(u16) -> Option<String>) -> Result<Bearer, Problem> {
        let ip = peer.ip().to_canonical();
        match &self.given {
            Some(given) => Ok(given.clone()),
            // A connection to the unspecified address goes over loopback.
            None if ip.is_loopback() || ip.is_unspecified() => {
                on_disk(peer.port()).map_or(Ok(Bearer(None)), |token| Bearer::new(&token))
            }
            None => Ok(Bearer(None)),
        }
    }
}

#[derive(Debug, Clone)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn parse(text: &str) -> Result<Self, Problem> {
        let wrong = |why: &str| {
            Problem::new(format!("`{}` is not a controller's address: {why}", crate::postgres::redact_loosely(text)))
                .with_fix(format!("Write it as host:port, such as {DEFAULT_ADDRESS}."))
        };
        let rest = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err(wrong("the only scheme is http://")),
            None => text,
        };
        let rest = rest.trim_end_matches('/');
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') => {
                (host, port.parse().map_err(|_| wrong("the port is not a number up to 65535"))?)
            }
            _ => (rest, DEFAULT_PORT),
        };
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if host.is_empty() => "127.0.0.1",
            None if is_name && host.parse::<u32>().is_err() => host,
            _ => return Err(wrong("the host is neither a name nor an IP address")),
        };
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }

    /// The name is resolved here, so that the address which decides about the token is the one that is dialled.
    async fn connect(&self) -> Result<(tonic::transport::Channel, SocketAddr), String> {
        let lookup = timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((self.host.as_str(), self.port))).await;
        let mut cause = "unknown host".to_owned();
        for peer in lookup.into_iter().flatten().flatten() {
            match dial(peer).await {
                Ok(channel) => return Ok((channel, peer)),
                Err(error) => cause = root_cause(&error).to_string(),
            }
        }
        Err(cause)
    }
}

async fn dial(peer: SocketAddr) -> Result<tonic::transport::Channel, tonic::transport::Error> {
    Endpoint::from_shared(format!("http://{peer}"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true)
        .http2_keep_alive_interval(Duration::from_secs(10))
        .keep_alive_timeout(Duration::from_secs(20))
        .keep_alive_while_idle(true)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .connect()
        .await
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let controller = Controller::new("a:1, HTTP://B:2/,[::1]:3,[::1],c,:4,", None).unwrap();
        let addresses: Vec<_> = controller.addresses.iter().map(Address::to_string).collect();
        assert_eq!(addresses, ["a:1", "b:2", "[::1]:3", "[::1]:7470", "c:7470", "127.0.0.1:4"]);
        for wrong in ["https://a:1", "a:x", "a:70000", "a b:1", "7470", "::1", "postgres://u:secret@h/db"] {
            let message = Controller::new(wrong, None).unwrap_err().message;
            assert!(message.contains("not a controller's address") && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn a_token_from_disk_goes_to_loopback_only() {
        let sent = |given: Option<&str>, peer: &str| {
            let controller = Controller { addresses: vec![], given: given.map(|token| Bearer::new(token).unwrap()) };
            let bearer = controller.bearer(peer.parse().unwrap(), |_| Some("found".into())).unwrap();
            bearer.0.map(|header| header.to_str().unwrap().to_owned())
        };
        assert_eq!(sent(None, "127.0.0.1:1").unwrap(), "Bearer found");
        assert_eq!(sent(None, "[::1]:1").unwrap(), "Bearer found");
        assert_eq!(sent(None, "192.0.2.1:1"), None);
        assert_eq!(sent(Some("given\n"), "192.0.2.1:1").unwrap(), "Bearer given");
    }
}
