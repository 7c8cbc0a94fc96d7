//! The console's way into the API, since a browser cannot speak gRPC. A JSON request becomes the same call that any
//! client makes, and each response becomes a line of JSON. The last line is the call's status.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Limited, StreamBody};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use spillway_proto::{DESCRIPTORS, MAX_MESSAGE_BYTES, MAX_REQUEST_BYTES};
use tokio::task::block_in_place;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Status, Streaming};

use super::{Gate, Request, Response};
use crate::api::web::{TEXT, page};

pub const PREFIX: &str = "/console/api/";

/// Times in microseconds, and counts, are far below the 2^53 that JavaScript's numbers hold exactly.
const STYLE: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false).stringify_64_bit_integers(false);

static CONTRACT: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build has compiled the contract"));

pub async fn answer(gate: Arc<Gate>, request: Request) -> Response {
    // Another origin has no token to send. This holds even if it has come by one.
    if request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return page(StatusCode::FORBIDDEN, TEXT, "Only the console's own pages may call this.\n".to_owned());
    }
    let lines = stream::unfold(Some(begin(gate, request).await), async |call| {
        let end = match call? {
            Ok((mut responses, kind)) => match responses.message().await {
                Ok(Some(bytes)) => match block_in_place(|| message_line(&kind, bytes)) {
                    Ok(line) => return Some((line, Some(Ok((responses, kind))))),
                    Err(error) => crate::internal(error),
                },
                Ok(None) => Status::ok(""),
                Err(status) => status,
            },
            Err(status) => status,
        };
        let status = serde_json::json!({"status": {"code": end.code() as i32, "message": end.message()}});
        Some((format!("{status}\n").into_bytes(), None))
    });
    let frames = lines.map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(line))));
    page(StatusCode::OK, "application/x-ndjson", StreamBody::new(frames))
}

async fn begin(gate: Arc<Gate>, request: Request) -> Result<(Streaming<Bytes>, MessageDescriptor), Status> {
    let (mut head, body) = request.into_parts();
    // A browser shows its certificate unasked, so only a token counts. Nothing is read for a stranger.
    head.extensions.clear();
    gate.identify(&head)?;
    if head.headers.get(CONTENT_TYPE).is_none_or(|kind| kind != "application/json") {
        return Err(Status::invalid_argument("the request must be application/json"));
    }
    let name = &head.uri.path()[PREFIX.len()..];
    let unknown = || Status::unimplemented(format!("there is no call {name}"));
    let (service, method) = name.split_once('/').ok_or_else(unknown)?;
    let service = CONTRACT.get_service_by_name(&format!("spillway.v1.{service}")).ok_or_else(unknown)?;
    let method = service.methods().find(|it| it.name() == method && !it.is_client_streaming()).ok_or_else(unknown)?;
    let unread =
        |error| Status::out_of_range(format!("the request cannot be read, and may have up to 16 MiB: {error}"));
    let text = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(unread)?.to_bytes();
    let message = DynamicMessage::deserialize(method.input(), &mut serde_json::Deserializer::from_slice(&text))
        .map_err(|error| Status::invalid_argument(format!("the request is no {}: {error}", method.input().name())))?;

    let mut call = tonic::Request::new(Bytes::from(message.encode_to_vec()));
    let token = HeaderMap::from_iter(head.headers.get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone())));
    *call.metadata_mut() = tonic::metadata::MetadataMap::from_headers(token);
    let path = format!("/spillway.v1.{name}").parse().map_err(|_| unknown())?;
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let gate = gate.clone();
        async move { Ok::<_, Infallible>(gate.call(request).await.unwrap_or_else(Status::into_http)) }.boxed()
    });
    let service = tower::util::BoxService::new(service);
    let mut client = tonic::client::Grpc::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Ok((client.server_streaming(call, path, Verbatim).await?.into_inner(), method.output()))
}

fn message_line(kind: &MessageDescriptor, bytes: Bytes) -> anyhow::Result<Vec<u8>> {
    let mut line = br#"{"message":"#.to_vec();
    DynamicMessage::decode(kind.clone(), bytes)?
        .serialize_with_options(&mut serde_json::Serializer::new(&mut line), &STYLE)?;
    line.extend(b"}\n");
    Ok(line)
}

/// Leaves messages encoded.
struct Verbatim;

impl Codec for Verbatim {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
