//! `spillway apply`.

use std::path::Path;

use serde_json::json;
use spillway_proto::v1::ApplyRequest;

use crate::arguments::Global;
use crate::failure::Outcome;
use crate::render::{differences, json};
use crate::{api, config, terminal};

pub async fn run(global: &Global, file: &Path, dry_run: bool, prune: bool) -> Outcome {
    let request = ApplyRequest { configuration: Some(config::read(file)?), dry_run, prune };
    let mut client = api::connect(global).await?;
    if prune && !dry_run {
        let plan = client.apply(ApplyRequest { dry_run: true, ..request.clone() }).await?.into_inner();
        if let Some(removals) = differences::removals(&plan.differences) {
            terminal::confirm(global, &removals)?;
        }
    }
    let differences = client.apply(request).await?.into_inner().differences;
    terminal::answer(
        global,
        || json!({"dry_run": dry_run, "differences": json::each(&differences, json::difference)}),
        || differences::page(&differences, dry_run),
    )
}
