//! `spillway console`.

use serde_json::json;
use spillway_proto::v1::console_service_client::ConsoleServiceClient;
use spillway_proto::v1::{CreateSignInRequest, CreateSignInResponse};
use spillway_support::moment::rfc3339;

use crate::arguments::Global;
use crate::failure::Outcome;
use crate::{api, terminal};

/// Only the link goes to standard output, so that it can be handed to a browser.
pub async fn run(global: &Global) -> Outcome {
    let (channel, url) = api::channel_with_url(global).await?;
    let CreateSignInResponse { code, expires_at } =
        ConsoleServiceClient::new(channel).create_sign_in(CreateSignInRequest {}).await?.into_inner();
    if !global.json {
        terminal::note("This link signs in once, within an hour, with your token's role.");
    }
    let link = link(&url, &code);
    terminal::answer(global, || json!({"url": link, "expires_at": rfc3339(expires_at)}), || link.clone())
}

/// A browser sends no server the fragment, so a program that fetches links to preview them does not spend the code.
pub fn link(url: &str, code: &str) -> String {
    format!("{url}/#sign-in={code}")
}
