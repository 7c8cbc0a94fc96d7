//! Reaching the controller, and putting its refusals into words.

use std::error::Error;

use spillway_proto::MAX_MESSAGE_BYTES;
use spillway_proto::v1::control_service_client::ControlServiceClient;
use spillway_support::client::{Channel, Controller};
use spillway_support::folders::TOKEN_FILE;
use spillway_support::variable;
use tonic::{Code, Status};

use crate::arguments::Global;
use crate::failure::{Failure, Outcome};
use crate::terminal;

pub type Client = ControlServiceClient<Channel>;

/// Fails with `Usage` for a malformed address, and with `Failed` for what a starting controller would cure.
pub async fn channel(global: &Global) -> Outcome<Channel> {
    channel_with_url(global).await.map(|(channel, _)| channel)
}

pub async fn channel_with_url(global: &Global) -> Outcome<(Channel, String)> {
    let (name, context) = global.destination()?;
    let own = context.token()?;
    if let (Some(name), Some(own), Some(other)) = (name, &own, variable("SPILLWAY_TOKEN"))
        && *own != other
    {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| terminal::warn(&[format!("SPILLWAY_TOKEN is not used, since context {name} has a token")]));
    }
    let token = own.map_or_else(|| token_in_data_dir(global), |token| Ok(Some(token)))?;
    let mut controller =
        Controller::new(&context.controller, token).map_err(Failure::usage)?.trusting(context.tls_ca.as_deref());
    (controller.insecure, controller.data_dir) = (context.insecure, global.data_dir.clone());
    controller.connect_with_url().await.map_err(Failure::failed)
}

/// A client of the main service, over a new [`channel`].
pub async fn connect(global: &Global) -> Outcome<Client> {
    Ok(ControlServiceClient::new(channel(global).await?).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn token_in_data_dir(global: &Global) -> Outcome<Option<String>> {
    let Some(folder) = global.data_dir.as_ref().filter(|_| variable("SPILLWAY_TOKEN").is_none()) else {
        return Ok(None);
    };
    let path = folder.join(TOKEN_FILE);
    match std::fs::read_to_string(&path) {
        Ok(token) => Ok(Some(token.trim().to_owned())),
        Err(error) => Err(Failure::Failed(format!(
            "cannot read the controller's token from {}: {error}. Fix: check --data-dir, or set SPILLWAY_TOKEN",
            path.display()
        ))),
    }
}

/// Whether the call broke off, as opposed to being answered with a refusal. Only the former has a local cause.
pub fn broke_off(status: &Status) -> bool {
    status.source().is_some() || status.code() == Code::Cancelled
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = status.message();
        match status.code() {
            _ if broke_off(&status) => Self::Failed(format!(
                "the controller did not answer: {message}. Fix: check that it is running, and that --controller \
                 names it, with https:// if it has TLS"
            )),
            Code::InvalidArgument | Code::NotFound => Self::usage(message),
            Code::PermissionDenied => Self::Refused(message.into()),
            Code::Unauthenticated => Self::Refused(format!(
                "the controller refused the token: {message}. Fix: set SPILLWAY_TOKEN to one from `spillway token \
                 create`, to the one it was started with, or to the content of the file `token` in its data folder"
            )),
            Code::Unimplemented => Self::failed(
                "what answers at --controller does not know this call. \
                 Fix: check the address, and that the controller is no older than this program",
            ),
            code if message.is_empty() => Self::failed(code),
            _ => Self::failed(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wrong_request_is_wrong_usage() {
        assert_eq!(Failure::from(Status::not_found("no such")), Failure::usage("no such"));
        assert_eq!(Failure::from(Status::invalid_argument("bad")), Failure::usage("bad"));
        assert_eq!(Failure::from(Status::unavailable("no agent")), Failure::failed("no agent"));
    }

    #[test]
    fn a_broken_connection_is_told_from_a_refusal() {
        assert!(broke_off(&Status::from_error(Box::new(std::io::Error::other("reset")))));
        assert!(!broke_off(&Status::internal("the store is damaged")));
    }
}
