//! The listener: the gRPC services and a few pages, all behind the [`gate`].

mod agent;
mod backup;
mod changes;
mod configuration;
mod console;
mod control;
mod doctor;
mod events;
mod fleet;
mod gate;
mod log;
mod names;
mod peer;
mod policy;
mod quarantine;
mod restart;
mod scan;
mod tables;
pub mod tls;
mod transform;
mod verify;
mod web;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use spillway_proto::v1::agent_service_server::AgentServiceServer;
use spillway_proto::v1::backup_service_server::BackupServiceServer;
use spillway_proto::v1::change_service_server::ChangeServiceServer;
use spillway_proto::v1::console_service_server::ConsoleServiceServer;
use spillway_proto::v1::control_service_server::ControlServiceServer;
use spillway_proto::v1::doctor_service_server::DoctorServiceServer;
use spillway_proto::v1::fleet_service_server::FleetServiceServer;
use spillway_proto::v1::log_service_server::LogServiceServer;
use spillway_proto::v1::peer_service_server::PeerServiceServer;
use spillway_proto::v1::restart_service_server::RestartServiceServer;
use spillway_proto::v1::scan_service_server::ScanServiceServer;
use spillway_proto::v1::transform_service_server::TransformServiceServer;
use spillway_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES, MAX_REQUEST_BYTES};
use tokio::net::TcpListener;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use self::gate::Gate;
use self::tls::Acceptor;
use crate::metrics::Metrics;
use crate::registry::Registry;

/// How much an agent may have in flight on one call.
const WINDOW_BYTES: u32 = 4 << 20;

/// An agent that answers no ping for this long is gone, and another may take its source.
const SILENCE: Duration = Duration::from_secs(10);

const REPORT_HEALTH_EVERY: Duration = Duration::from_millis(100);

struct Api(Arc<Registry>);

type Answer<T> = Result<Response<T>, Status>;

/// The responses of a call that streams them. The caller's hanging up drops it.
type Answers<T> = futures_util::stream::BoxStream<'static, Result<T, Status>>;

pub async fn serve(
    listener: TcpListener,
    tls: Option<Arc<Acceptor>>,
    registry: Arc<Registry>,
    metrics: Arc<Metrics>,
) -> Result<()> {
    let (api, (reporter, health)) = (Arc::new(Api(registry.clone())), tonic_health::server::health_reporter());
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    macro_rules! service {
        ($server:ident, $limit:expr) => {
            $server::from_arc(api.clone()).max_decoding_message_size($limit)
        };
    }
    let services = Routes::new(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(service!(BackupServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(ChangeServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(ConsoleServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(ControlServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(DoctorServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(FleetServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(LogServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(RestartServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(ScanServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(TransformServiceServer, MAX_REQUEST_BYTES))
        .add_service(service!(AgentServiceServer, MAX_MESSAGE_BYTES))
        .add_service(service!(PeerServiceServer, MAX_MESSAGE_BYTES))
        .prepare();
    let gate = Arc::new(Gate { registry: registry.clone(), metrics, services });
    let gate = tower::service_fn(move |request| gate.clone().answer(request));
    let server = Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(1 << 20)
        .http2_keepalive_interval(Some(SILENCE / 2))
        .http2_keepalive_timeout(Some(SILENCE));
    let sockets = TcpIncoming::from(listener).with_nodelay(Some(true));
    let serving = async {
        match tls.clone() {
            Some(tls) => server.serve_with_incoming(gate, tls.accept(sockets)).await,
            None => server.serve_with_incoming(gate, sockets).await,
        }
    };
    tokio::select! {
        biased;
        never = report_health(reporter, &registry, tls.as_deref()) => match never {},
        served = serving => served.context("the API stopped listening"),
    }
}

async fn report_health(
    reporter: HealthReporter,
    registry: &Registry,
    tls: Option<&Acceptor>,
) -> std::convert::Infallible {
    let mut reported = None;
    loop {
        tls.into_iter().for_each(Acceptor::follow_authority);
        let status = registry.unready().map_or(ServingStatus::Serving, |_| ServingStatus::NotServing);
        if reported.replace(status) != Some(status) {
            for service in ["", ControlServiceServer::<Api>::NAME, AgentServiceServer::<Api>::NAME] {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(REPORT_HEALTH_EVERY).await;
    }
}

/// A change of configuration is finished even if its caller hangs up.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    crate::access::spawn(change).await.map_err(|error| crate::internal(error.into()))?
}
