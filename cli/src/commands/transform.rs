//! `spillway transform`.

use std::path::{Path, PathBuf};

use serde_json::json;
use spillway_proto::MAX_MESSAGE_BYTES;
use spillway_proto::v1::transform_service_client::TransformServiceClient;
use spillway_proto::v1::{PreviewTransformRequest, SetTransformRequest};

use crate::arguments::Global;
use crate::arguments::transform::Transform;
use crate::failure::{Failure, Outcome};
use crate::render::transform;
use crate::{api, config, terminal};

pub async fn run(global: &Global, command: Transform) -> Outcome {
    match command {
        Transform::Preview { subscription, file, table, limit } => {
            preview(global, subscription.required()?, file, table, limit).await
        }
        Transform::Set { subscription, file } => set(global, subscription.required()?, &file).await,
    }
}

async fn set(global: &Global, subscription: String, file: &Path) -> Outcome {
    let transform = Some(config::transform_file(file).map_err(Failure::Usage)?);
    let request = SetTransformRequest { subscription: subscription.clone(), transform, replaces: None };
    let mut client = TransformServiceClient::new(api::channel(global).await?);
    let warnings = client.set_transform(request).await?.into_inner().warnings;
    terminal::warn(&warnings);
    terminal::answer(
        global,
        || json!({"subscription": subscription, "warnings": warnings}),
        || {
            format!(
                "The transform is in force. `spillway quarantine retry {subscription}` sends the entries through it."
            )
        },
    )
}

async fn preview(
    global: &Global,
    subscription: String,
    file: Option<PathBuf>,
    table: Option<String>,
    limit: Option<u32>,
) -> Outcome {
    let request = PreviewTransformRequest {
        subscription: subscription.clone(),
        transform: file.as_deref().map(config::transform_file).transpose().map_err(Failure::Usage)?,
        table: table.unwrap_or_default(),
        limit,
    };
    let mut client =
        TransformServiceClient::new(api::channel(global).await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let spinner = terminal::spinner();
    let response = client.preview_transform(request).await?.into_inner();
    drop(spinner);
    terminal::warn(&response.warnings);
    terminal::answer(
        global,
        || transform::as_json(&subscription, &response),
        || transform::page(&subscription, &response),
    )
}
