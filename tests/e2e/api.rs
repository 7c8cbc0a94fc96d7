//! The gRPC API: health is open, and everything else needs the token.

use std::os::unix::fs::PermissionsExt;

use prost::Message;
use prost_types::FileDescriptorSet;
use spillway_tests::{Pair, Spillway};
use tonic::codegen::tokio_stream;
use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_response::MessageResponse};

use crate::NOTES;

const TOKEN: &str = "a-token-made-up-for-the-tests-0123456789";

async fn controller() -> (Spillway, Channel) {
    let mut spillway = Spillway::idle();
    spillway.set_variable("SPILLWAY_TOKEN", TOKEN);
    spillway.start(&["controller"]);
    let channel = Channel::from_shared(format!("http://{}", spillway.address())).unwrap().connect().await.unwrap();
    (spillway, channel)
}

fn bearing<T>(token: Option<&str>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

/// Taken from the contract, so that a new call is covered without anyone remembering to.
fn every_call() -> Vec<String> {
    let mut paths = vec!["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo".to_owned()];
    for file in FileDescriptorSet::decode(spillway_proto::DESCRIPTORS).unwrap().file {
        for service in &file.service {
            paths.extend(
                service.method.iter().map(|call| format!("/{}.{}/{}", file.package(), service.name(), call.name())),
            );
        }
    }
    paths
}

async fn call_with_empty_message(channel: &Channel, path: &str, token: Option<&str>) -> Code {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    let answer = client.server_streaming(bearing(token, ()), path.parse().unwrap(), codec).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_call_needs_the_token() {
    let (_spillway, channel) = controller().await;

    for path in every_call() {
        for wrong in [None, Some(""), Some(&TOKEN[1..]), Some(&format!("{TOKEN}0"))] {
            assert_eq!(
                call_with_empty_message(&channel, &path, wrong).await,
                Code::Unauthenticated,
                "{path} {wrong:?}"
            );
        }
        let code = call_with_empty_message(&channel, &path, Some(TOKEN)).await;
        assert!(![Code::Unauthenticated, Code::Unimplemented].contains(&code), "{path}: {code}");
    }
}

#[tokio::test]
async fn health_needs_no_token() {
    let (_spillway, channel) = controller().await;
    let health = HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let (_spillway, channel) = controller().await;
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let questions = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });

    let answers = ServerReflectionClient::new(channel).server_reflection_info(bearing(Some(TOKEN), questions)).await;

    let answer = answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(listed)) = answer else { panic!("unexpected {answer:?}") };
    for name in ["spillway.v1.ControlService", "spillway.v1.AgentService"] {
        assert!(listed.service.iter().any(|service| service.name == name), "{name} is not in {listed:?}");
    }
}

#[test]
fn the_generated_token_is_private_and_lets_another_user_in() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    let file = spillway.path("data/token");
    let token = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(!spillway.output().contains(token.trim()));

    let (mut visitor, status) = (Spillway::idle(), ["status", "--controller", spillway.address()]);
    visitor.call(&status).exits(1).mentions(&["SPILLWAY_TOKEN"]);
    visitor.set_variable("SPILLWAY_TOKEN", TOKEN);
    visitor.call(&status).exits(1).mentions(&["token"]).hides(TOKEN);
    visitor.set_variable("SPILLWAY_TOKEN", token.trim());
    visitor.ok(&status).mentions(&["public.notes"]);
}

#[test]
fn the_default_listener_is_loopback() {
    for command in ["run", "controller"] {
        Spillway::idle().ok(&[command, "--help"]).mentions(&["127.0.0.1:7470"]);
    }
}
