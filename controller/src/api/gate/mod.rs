//! What every request passes: it learns who is calling, refuses what they may not do, and in a cluster passes the
//! call on to the owner of its source.

mod body;
mod calls;
mod json;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Method};
use tokio::time::Instant;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tower::ServiceExt;

use self::body::Cut;
use self::calls::About;
use super::web;
use crate::access::{self, Caller, Presented, Proof, Role};
use crate::metrics::Metrics;
use crate::registry::{ROUTING_PATIENCE, Registry, Route};

/// The original caller of a call that a controller passes on, as JSON in hexadecimal.
const CALLER: &str = "spillway-caller";
/// Two controllers that each take the other for the owner find out before this.
const MOST_HOPS: u32 = 3;
const REDIAL_AFTER: Duration = Duration::from_millis(100);

type Request = http::Request<Body>;
type Response = http::Response<Body>;

pub struct Gate {
    pub registry: Arc<Registry>,
    pub metrics: Arc<Metrics>,
    pub services: Routes,
}

impl Gate {
    pub async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        if request.method() != Method::POST {
            let is_near = peer(&request).is_some_and(|peer| peer.ip().to_canonical().is_loopback());
            let (head, _) = request.into_parts();
            let reader = || if is_near { Ok(()) } else { self.identify(&head)?.0.check_role(Role::Viewer) };
            return Ok(web::answer(head.uri.path(), &self.registry, &self.metrics, reader));
        }
        if request.uri().path().starts_with(json::PREFIX) {
            return Ok(json::answer(self, request).await);
        }
        if calls::is_open(request.uri().path()) {
            return self.services.clone().oneshot(request).await;
        }
        Ok(self.call(request).await.unwrap_or_else(Status::into_http))
    }

    async fn call(&self, request: Request) -> Result<Response, Status> {
        let (mut head, mut body) = request.into_parts();
        let (caller, proof) = self.identify(&head)?;
        let (mut source, path) = (None, head.uri.path());
        if !calls::is_reflection(path) {
            let call = calls::find(path).ok_or_else(|| Status::unimplemented(format!("there is no call {path}")))?;
            caller.check_role(call.role)?;
            call.rows.then(|| caller.check_rows()).transpose()?;
            if let Some(about) = call.about {
                let first;
                (first, body) = body::peek(body).await?;
                source = match about(first) {
                    Some(About::Source(name)) => caller.check_source(&name).map(|()| Some(name))?,
                    Some(About::Subscription(name)) => self.registry.source_of(&name),
                    None => return Err(Status::invalid_argument("the call does not begin with the message it should")),
                };
            }
        }
        head.extensions.insert(proof.clone());
        let (access, proof) = (self.registry.access.clone(), proof.filter(|_| !calls::ends_its_token(head.uri.path())));
        let lapse = async move {
            match proof {
                Some(proof) => access.lapse(&proof).await,
                None => std::future::pending().await,
            }
        };
        let (owner, moved) = match source.filter(|source| self.registry.is_shared(source)) {
            Some(source) => self.reach_owner(&source, caller.hops).await?,
            None => (None, std::future::pending().boxed()),
        };
        let cut: Cut =
            futures_util::future::select(lapse.boxed(), moved).map(|it| it.factor_first().0).boxed().shared();
        let mut request = Request::from_parts(head, body::request_until(body, cut.clone()));
        let answered = async {
            let Some((channel, secret)) = owner else {
                let Ok(response) = Arc::new(caller).answer(self.services.clone().oneshot(request)).await;
                return Ok(response);
            };
            let caller = serde_json::to_vec(&Caller { hops: caller.hops + 1, ..caller }).map(hex::encode);
            let caller = caller.ok().and_then(|caller| HeaderValue::try_from(caller).ok());
            request.headers_mut().insert(CALLER, caller.ok_or_else(|| Status::internal("the caller has no name"))?);
            request.headers_mut().insert(AUTHORIZATION, secret);
            let failed = |error| format!("the source's controller went away: {}", spillway_support::root_cause(&error));
            channel.oneshot(request).await.map_err(|error| Status::unavailable(failed(error)))
        };
        let response = tokio::select! {
            biased;
            response = answered => response?,
            status = cut.clone() => return Err(status),
        };
        Ok(response.map(|body| body::response_until(body, cut)))
    }

    /// With what they showed, unless another controller has seen to that.
    fn identify(&self, head: &http::request::Parts) -> Result<(Caller, Option<Proof>), Status> {
        let header = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        if let Some((fleet, token)) = self.registry.fleet().zip(token)
            && let Some(member) = fleet.member_with(token)?
        {
            let passed_on =
                head.headers.get(CALLER).map(|caller| serde_json::from_slice(&hex::decode(caller).ok()?).ok());
            let caller =
                passed_on.unwrap_or_else(|| Some(Caller { rows: true, ..Caller::new(member, Role::Controller) }));
            return Ok((caller.ok_or_else(|| Status::internal("the caller cannot be read"))?, None));
        }
        let chain = head.extensions.get::<TlsConnectInfo<TcpConnectInfo>>().and_then(TlsConnectInfo::peer_certs);
        let proof = match (token, chain.and_then(|chain| Presented::read(chain.first()?))) {
            (Some(token), _) => Proof::Token(access::hash(token)),
            (None, Some(shown)) if shown.valid.end < spillway_proto::now() => {
                return Err(Status::unauthenticated(format!("the certificate of `{}` has expired", shown.name)));
            }
            (None, Some(shown)) => Proof::Certificate(shown),
            (None, None) => return Err(Status::unauthenticated("the call has no token")),
        };
        Ok((self.registry.access.identify(&proof)?, Some(proof)))
    }

    /// A connection to the source's owner, unless that is this controller, and a future for its ceasing to be.
    /// Each call has its own connection, so that a reader who stalls holds up no other.
    async fn reach_owner(&self, source: &str, hops: u32) -> Result<(Option<Owner>, Moved), Status> {
        let deadline = Instant::now() + ROUTING_PATIENCE;
        let moved = Status::unavailable(format!("source `{source}` is moving to another controller; try again"));
        loop {
            let peer = match self.registry.route(source, hops > 0, deadline).await? {
                Route::Here(unit) => {
                    return Ok((None, unit.ended.clone().cancelled_owned().map(|()| moved).boxed()));
                }
                Route::There(_) if hops >= MOST_HOPS => return Err(moved),
                Route::There(peer) => peer,
            };
            let mut deposed = peer.deposed(source).boxed();
            tokio::select! {
                connected = peer.connect_bare() => match connected {
                    Ok(owner) => return Ok((Some(owner), deposed.map(|()| moved).boxed())),
                    Err(status) if Instant::now() >= deadline => return Err(status),
                    Err(_) => tokio::time::sleep(REDIAL_AFTER).await,
                },
                () = &mut deposed => {}
            }
        }
    }
}

type Owner = (tonic::transport::Channel, HeaderValue);
type Moved = futures_util::future::BoxFuture<'static, Status>;

fn peer(request: &Request) -> Option<SocketAddr> {
    let tls = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
    tls.or(request.extensions().get())?.remote_addr()
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;
    use crate::{Controller, Locked, Settings};

    #[tokio::test(flavor = "multi_thread")]
    async fn metrics_need_a_token_off_loopback_and_health_needs_none() {
        let folder = tempfile::tempdir().unwrap();
        let (token, name, url) = (Some("right".into()), "one".into(), String::new());
        let settings = Settings { token, name, url, tls: None, cluster: None, describe: |_, _, _| unreachable!() };
        let Controller { registry, metrics, .. } =
            Controller::open(Locked::open(folder.path()).unwrap(), settings).await.unwrap();
        let gate = Arc::new(Gate { registry, metrics, services: Routes::default() });
        for (path, from, token, status) in [
            ("/metrics", "127.0.0.1:1", None, StatusCode::OK),
            ("/metrics", "192.0.2.1:1", None, StatusCode::UNAUTHORIZED),
            ("/metrics", "192.0.2.1:1", Some("Bearer wrong"), StatusCode::UNAUTHORIZED),
            ("/metrics", "192.0.2.1:1", Some("Bearer right"), StatusCode::OK),
            ("/healthz", "192.0.2.1:1", None, StatusCode::OK),
        ] {
            let peer = TcpConnectInfo { local_addr: None, remote_addr: from.parse().ok() };
            let mut request = http::Request::get(path).extension(peer).body(Body::empty()).unwrap();
            request.headers_mut().extend(token.map(|token| (AUTHORIZATION, HeaderValue::from_static(token))));
            assert_eq!(gate.clone().answer(request).await.unwrap().status(), status, "{path} from {from}");
        }
    }
}
