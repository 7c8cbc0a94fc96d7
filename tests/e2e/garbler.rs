//! A relay between a real agent and the controller that makes chosen records undecodable, which PostgreSQL's own
//! seldom are.

use std::sync::Arc;

use spillway_proto::block::{BlockWriter, Change, Record, Records, decompress};
use spillway_proto::fault::Reason;
use spillway_proto::v1::agent_service_client::AgentServiceClient;
use spillway_proto::v1::agent_service_server::{AgentService, AgentServiceServer};
use spillway_proto::v1::{
    AttachRequest, AttachResponse, AwaitExaminationsRequest, AwaitExaminationsResponse, Block, JoinRequest,
    JoinResponse, RenewRequest, RenewResponse, ReportRequest, ReportResponse, TableSchema, Undecoded, UploadRequest,
    UploadResponse, attach_request,
};
use spillway_tests::{Pair, Spillway};
use tokio::runtime::Runtime;
use tonic::codegen::tokio_stream::{Stream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status, Streaming};

/// An inserted row that holds this reaches the controller as a `decode` fault. A load reads it as it is.
pub const GARBLED: &str = "garbled4242";

/// A controller and an agent with the relay between them, after the first load. The relay ends with the runtime.
pub fn start(pair: &Pair, settings: &str) -> (Runtime, Spillway) {
    let mut spillway = Spillway::idle();
    spillway.set_variable("SPILLWAY_TOKEN", "a-token-made-up-for-the-tests-0123456789");
    spillway.start(&["controller"]);
    spillway.write("spillway.toml", &format!("[sources.source]\n{}{settings}", pair.target_and_subscription()));
    spillway.ok(&["apply", "-f", "spillway.toml"]);

    let runtime = Runtime::new().unwrap();
    let address = runtime.block_on(async {
        let controller = Endpoint::from_shared(format!("http://{}", spillway.address())).unwrap().connect_lazy();
        let service = AgentServiceServer::new(Garbler(AgentServiceClient::new(controller)));
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let address = incoming.local_addr().unwrap();
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        address
    });
    spillway.start_agent_dialling(&address.to_string(), &pair.source.url());
    spillway.wait();
    (runtime, spillway)
}

struct Garbler(AgentServiceClient<Channel>);

#[tonic::async_trait]
impl AgentService for Garbler {
    type AttachStream = Streaming<AttachResponse>;
    type UploadStream = Streaming<UploadResponse>;

    async fn attach(&self, call: Request<Streaming<AttachRequest>>) -> Result<Response<Self::AttachStream>, Status> {
        let garbled = |mut request: AttachRequest| {
            if let Some(attach_request::Message::Block(block)) = &mut request.message {
                garble(block);
            }
            request
        };
        Ok(Response::new(self.0.clone().attach(passed_on(call, garbled)).await?.into_inner()))
    }

    async fn upload(&self, call: Request<Streaming<UploadRequest>>) -> Result<Response<Self::UploadStream>, Status> {
        Ok(Response::new(self.0.clone().upload(passed_on(call, |request| request)).await?.into_inner()))
    }

    type AwaitExaminationsStream = Streaming<AwaitExaminationsResponse>;

    async fn await_examinations(
        &self,
        _: Request<AwaitExaminationsRequest>,
    ) -> Result<Response<Self::AwaitExaminationsStream>, Status> {
        std::future::pending().await
    }

    async fn report(&self, _: Request<Streaming<ReportRequest>>) -> Result<Response<ReportResponse>, Status> {
        std::future::pending().await
    }

    async fn join(&self, _: Request<JoinRequest>) -> Result<Response<JoinResponse>, Status> {
        std::future::pending().await
    }

    async fn renew(&self, _: Request<RenewRequest>) -> Result<Response<RenewResponse>, Status> {
        std::future::pending().await
    }
}

fn passed_on<T>(call: Request<Streaming<T>>, change: fn(T) -> T) -> Request<impl Stream<Item = T>> {
    let token = call.metadata().get("authorization").cloned();
    let mut request = Request::new(call.into_inner().map_while(Result::ok).map(change));
    request.metadata_mut().insert("authorization", token.unwrap());
    request
}

fn garble(block: &mut Block) {
    let mut writer = BlockWriter::default();
    for record in Records(&decompress(&block.records).unwrap()) {
        match record.unwrap() {
            Record::Begin { commit, time } => writer.begin(commit, time),
            Record::Change { table, ordinal, change } => {
                let (table_id, version) = (block.tables[table].table_id, block.tables[table].version);
                let schema = Arc::new(TableSchema { table_id, version, ..TableSchema::default() });
                match change {
                    Change::Insert(row) if String::from_utf8_lossy(row.0).contains(GARBLED) => {
                        let fault = Some(Reason::Undecodable.fault("The record makes no sense."));
                        writer.push_fault(&schema, ordinal, &Undecoded { fault, raw: Some(row.0.to_vec().into()) });
                    }
                    _ => writer.push(&schema, ordinal, change),
                }
            }
        }
    }
    Block { tables: block.tables, records: block.records, .. } = writer.finish(None);
}
