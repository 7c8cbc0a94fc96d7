//! Reaching a controller.

mod address;
mod dial;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use spillway_proto::v1::Problem;
use tokio::time::{sleep, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

pub use self::address::{Address, DEFAULT_ADDRESS};
use self::dial::{CONNECT_TIMEOUT, dial};
use crate::tls::{self, Trust};
use crate::{folders, process_environment};

/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(200);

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

/// Where a controller listens, how to know it, and what to show it.
#[derive(Debug, Clone)]
pub struct Controller {
    addresses: Vec<Address>,
    given: Option<Bearer>,
    pub trust: Trust,
    /// An address with no scheme is reached without TLS, wherever it is.
    pub insecure: bool,
    /// Where a controller on this machine keeps its token, if the user has said.
    pub data_dir: Option<PathBuf>,
}

struct Reached {
    channel: tonic::transport::Channel,
    bearer: Bearer,
    url: String,
}

impl Controller {
    /// `addresses` holds `host:port` or URLs, separated by commas. With no `token`, `SPILLWAY_TOKEN` is used; failing
    /// that, a local controller's token is read from its data folder at each connection.
    pub fn new(addresses: &str, token: Option<String>) -> Result<Controller, Problem> {
        let listed = addresses.split(',').map(str::trim).filter(|address| !address.is_empty());
        let mut addresses = listed.map(Address::parse).collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            addresses.push(Address::parse(DEFAULT_ADDRESS)?);
        }
        let token = token.or_else(|| process_environment("SPILLWAY_TOKEN")).filter(|token| !token.trim().is_empty());
        let trust = Trust { pin: token.as_deref().and_then(tls::pin_in), ..Trust::default() };
        let given = token.as_deref().map(Bearer::new).transpose()?;
        Ok(Self { addresses, given, trust, insecure: false, data_dir: None })
    }

    /// A new connection to the first address that is ready, or else to one that at least answers.
    pub async fn connect(&self) -> Result<Channel, Problem> {
        self.connect_with_url().await.map(|(channel, _)| channel)
    }

    /// As [`Controller::connect`], with the URL of the one that answered.
    pub async fn connect_with_url(&self) -> Result<(Channel, String), Problem> {
        let Reached { channel, bearer, url } = self.reach_any().await?;
        Ok((InterceptedService::new(channel, bearer), url))
    }

    /// As [`Controller::connect`], for a caller that sets its own headers.
    pub async fn connect_bare(&self) -> Result<(tonic::transport::Channel, Bearer), Problem> {
        self.reach_any().await.map(|Reached { channel, bearer, .. }| (channel, bearer))
    }

    async fn reach_any(&self) -> Result<Reached, Problem> {
        let attempt = async |(address, place): (&Address, u32)| {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            (place, self.reach(address).await)
        };
        let mut attempts: FuturesUnordered<_> = self.addresses.iter().zip(0..).map(attempt).collect();
        let (mut unready, mut failures) = (None, Vec::new());
        while let Some((place, reached)) = attempts.next().await {
            match reached {
                Ok((reached, true)) => return Ok(reached),
                Ok((reached, false)) => unready = Some(reached),
                Err(problem) => failures.push((place as usize, problem)),
            }
        }
        unready.ok_or_else(|| {
            failures.sort_by_key(|(place, _)| *place);
            let causes = failures.iter().map(|(place, it)| format!("{} ({})", self.addresses[*place], it.message));
            let fix = failures.iter().map(|(_, problem)| problem.fix.as_str()).find(|fix| !fix.is_empty());
            Problem::new(format!("no controller answers at {}", Vec::from_iter(causes).join(" or "))).with_fix(
                fix.unwrap_or(
                    "Start one with `spillway run` or `spillway controller`, or give its address with --controller or \
                     SPILLWAY_CONTROLLER.",
                ),
            )
        })
    }

    /// Also says whether it is ready. The name is resolved here, so that the address which decides about the token
    /// and about TLS is the one that is dialled.
    async fn reach(&self, address: &Address) -> Result<(Reached, bool), Problem> {
        let lookup = timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((address.host.as_str(), address.port))).await;
        let mut cause = Problem::new("unknown host");
        for peer in lookup.into_iter().flatten().flatten() {
            let (bearer, trust) = self.terms(address, peer, |port| folders::local(self.data_dir.clone(), port))?;
            let url = format!("{}://{address}", if trust.is_some() { "https" } else { "http" });
            match dial(address, peer, trust).await {
                Ok(channel) => {
                    let is_ready = self.addresses.len() == 1 || is_ready(channel.clone()).await?;
                    return Ok((Reached { channel, bearer, url }, is_ready));
                }
                // A refusal says less than a failed handshake does.
                Err(problem) if cause.fix.is_empty() => cause = problem,
                Err(_) => {}
            }
        }
        Err(cause)
    }

    /// What to send, and with TLS whom to trust. A token that the user did not hand over must not leave the machine.
    fn terms(
        &self,
        address: &Address,
        peer: SocketAddr,
        local: impl FnOnce(u16) -> Option<folders::Local>,
    ) -> Result<(Bearer, Option<Trust>), Problem> {
        // A connection to the unspecified address goes over loopback.
        let is_near = peer.ip().to_canonical().is_loopback() || peer.ip().is_unspecified();
        let local = is_near.then(|| local(peer.port())).flatten();
        let bearer = match (&self.given, &local) {
            (Some(given), _) => given.clone(),
            (None, Some(local)) if self.trust.identity.is_none() && !local.token.is_empty() => {
                Bearer::new(&local.token)?
            }
            (None, _) => Bearer(None),
        };
        let mut trust = self.trust.clone();
        trust.files.extend(local.and_then(|local| local.authority));
        let tls = address.tls.unwrap_or(!self.insecure && (!is_near || trust != Trust::default()));
        Ok((bearer, tls.then_some(trust)))
    }

    pub fn trusting(mut self, file: Option<&Path>) -> Self {
        self.trust.files.extend(file.map(PathBuf::from));
        self
    }
}

/// A frozen process accepts connections, so only an answer shows that it is there.
async fn is_ready(channel: tonic::transport::Channel) -> Result<bool, Problem> {
    match timeout(CONNECT_TIMEOUT, HealthClient::new(channel).check(HealthCheckRequest::default())).await {
        Ok(Ok(answer)) => Ok(answer.get_ref().status() == ServingStatus::Serving),
        Ok(Err(status)) => Err(Problem::new(crate::root_cause(&status).to_string())),
        Err(_) => Err(Problem::new("it is silent")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let controller = Controller::new("a:1, HTTP://B:2/,https://[::1]:3,[::1],c,:4,", None).unwrap();
        let addresses: Vec<_> = controller.addresses.iter().map(Address::to_string).collect();
        assert_eq!(addresses, ["a:1", "b:2", "[::1]:3", "[::1]:7470", "c:7470", "127.0.0.1:4"]);
        for wrong in ["grpc://a:1", "a:x", "a:70000", "a b:1", "7470", "::1", "postgres://u:secret@h/db"] {
            let message = Controller::new(wrong, None).unwrap_err().message;
            assert!(message.contains("not a controller's address") && !message.contains("secret"), "{message}");
        }
    }

    /// The token, and whether there is TLS.
    fn terms(address: &str, given: Option<&str>, insecure: bool) -> (Option<String>, bool) {
        let controller = Controller::new(address, Some(given.unwrap_or_default().into())).unwrap();
        let (controller, address) = (Controller { insecure, ..controller }, Address::parse(address).unwrap());
        let local = |_| Some(folders::Local { token: "found".into(), authority: None });
        let (bearer, trust) = controller.terms(&address, address.to_string().parse().unwrap(), local).unwrap();
        (bearer.0.map(|header| header.to_str().unwrap().to_owned()), trust.is_some())
    }

    #[test]
    fn a_token_from_disk_goes_to_loopback_only() {
        assert_eq!(terms("127.0.0.1:1", None, false).0.unwrap(), "Bearer found");
        assert_eq!(terms("[::1]:1", None, false).0.unwrap(), "Bearer found");
        assert_eq!(terms("192.0.2.1:1", None, false).0, None);
        assert_eq!(terms("192.0.2.1:1", Some("given\n"), false).0.unwrap(), "Bearer given");
    }

    #[test]
    fn nothing_leaves_the_machine_in_the_clear_unasked() {
        let pinned = format!("spw_secret.{}", "0".repeat(32));
        assert!(terms("192.0.2.1:1", Some("a"), false).1 && terms("https://127.0.0.1:1", None, true).1);
        assert!(terms("127.0.0.1:1", Some(&pinned), false).1 && !terms("127.0.0.1:1", Some("a.b"), false).1);
        assert!(!terms("192.0.2.1:1", Some("a"), true).1 && !terms("http://192.0.2.1:1", Some(&pinned), false).1);
    }
}
