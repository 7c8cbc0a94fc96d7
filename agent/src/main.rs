//! `spillway-agent`: serves sources to a controller that runs elsewhere.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use spillway_agent::Agent;
use spillway_agent::identity::Identity;
use spillway_proto::v1::{Endpoint, Problem};
use spillway_support::client::{Controller, DEFAULT_ADDRESS};
use spillway_support::process::{self, Logging};
use spillway_support::source_url::Kind;
use spillway_support::telemetry::Traces;
use spillway_support::{folders, tls, variable};
use tokio_util::sync::CancellationToken;

/// Reads the logs of source databases and streams their changes to a Spillway controller.
///
/// It spends SPILLWAY_JOIN_TOKEN on a certificate, which it then keeps and renews. Or it shows SPILLWAY_TOKEN, or a
/// certificate of your own.
#[derive(Parser)]
#[command(name = "spillway-agent", version)]
struct Arguments {
    /// The controller: host:port or a URL, several separated by commas
    #[arg(long, env = "SPILLWAY_CONTROLLER", default_value = DEFAULT_ADDRESS, value_name = "ADDR")]
    controller: String,
    /// A source to serve, under the name that the controller knows it by; may be repeated
    #[arg(long, required = true, value_name = "NAME=URL")]
    source: Vec<String>,
    /// A file with a source's password, read again at each connection; may be repeated
    #[arg(long, value_name = "NAME=PATH")]
    password_file: Vec<String>,
    /// What `spillway agent list` calls it [default: this host's name]
    #[arg(long, env = "SPILLWAY_NAME")]
    name: Option<String>,
    /// Where it keeps the certificate that it gets by joining [default: spillway-agent in your state folder]
    #[arg(long, env = "SPILLWAY_IDENTITY", value_name = "FOLDER")]
    identity: Option<PathBuf>,
    /// The certificate of your own authority, which signed the controller's
    #[arg(long, env = "SPILLWAY_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A certificate of your own to show, read again at each connection
    #[arg(long, env = "SPILLWAY_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "SPILLWAY_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Do without TLS, even between machines
    #[arg(long, env = "SPILLWAY_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    #[command(flatten)]
    logging: Logging,
}

impl Arguments {
    /// With no `token`, SPILLWAY_TOKEN is shown.
    fn dialer(&self, token: Option<String>) -> Controller {
        let controller = Controller::new(&self.controller, token).unwrap_or_else(|problem| wrong_usage(problem));
        let mut controller = controller.trusting(self.tls_ca.as_deref());
        controller.insecure = self.insecure;
        controller
    }

    /// How to reach the controller, and the identity to renew if that is what the agent shows.
    async fn credentials(&self) -> Result<(Controller, Option<Identity>), Problem> {
        self.tls_ca.as_deref().map(tls::read_certificates).transpose()?;
        // A token would count in place of a certificate.
        let mut controller = self.dialer(Some(String::new()));
        if let Some((certificate, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) {
            tls::read_identity(&certificate, &key)?;
            controller.trust.identity = Some((certificate, key));
            return Ok((controller, None));
        }
        let folder = self.identity.clone().or_else(|| Some(folders::state_folder()?.join("spillway-agent")));
        let identity = match (folder, variable("SPILLWAY_JOIN_TOKEN")) {
            (None, Some(_)) => return Err(Problem::new("there is no home folder").with_fix("Give --identity FOLDER.")),
            (Some(folder), Some(join_token)) => {
                let identity = Identity::lock(folder)?;
                identity.join(&self.dialer(Some(join_token.clone())), &join_token).await?;
                identity
            }
            (Some(folder), None) if Identity::exists_in(&folder) && variable("SPILLWAY_TOKEN").is_none() => {
                Identity::lock(folder)?
            }
            (_, None) => return Ok((self.dialer(None), None)),
        };
        identity.equip(&mut controller);
        Ok((controller, Some(identity)))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let endpoints = endpoints(&arguments.source, &arguments.password_file).unwrap_or_else(|error| wrong_usage(error));
    process::init_logging(arguments.logging);
    process::allow_many_files();
    let _traces = Traces::start("spillway-agent");

    let (mut stop_requested, stop) = (std::pin::pin!(process::stop_requested()), CancellationToken::new());
    let (controller, identity) = tokio::select! {
        () = &mut stop_requested => return ExitCode::SUCCESS,
        credentials = arguments.credentials() => match credentials {
            Ok(credentials) => credentials,
            Err(problem) => {
                tracing::error!("{problem}");
                return ExitCode::from(2);
            }
        },
    };
    let agent = Agent::new(controller.clone(), arguments.name.unwrap_or_else(process::host_name));
    if let Some(identity) = identity {
        tokio::spawn(async move { identity.keep_fresh(&controller).await });
    }
    let mut sessions = tokio::task::JoinSet::new();
    for (name, endpoint) in endpoints {
        tracing::info!("serving source {name}");
        let kind = Kind::here(&endpoint.url).unwrap_or(Kind::Postgres);
        let serving = agent.clone().serve(name.clone(), endpoint, stop.clone());
        sessions.spawn(async move { (name, kind, serving.await) });
    }
    tokio::select! {
        () = stop_requested => stop.cancel(),
        // A session ends before it is stopped only by a panic, which has been printed.
        _ = sessions.join_next() => return ExitCode::FAILURE,
    }
    for (name, kind, holds) in sessions.join_all().await {
        if kind != Kind::Postgres {
            let needed = if kind.is_oracle() { "archived logs" } else { "change tables' rows" };
            tracing::info!("stopped serving source {name}; keep its {needed} until an agent is back");
            continue;
        }
        let remains = holds.map_or("any replication slot that Spillway made".into(), |holds| format!("the {holds}"));
        tracing::info!(
            "stopped serving source {name}; {remains} remains, and the database keeps its log until an agent is \
             back. To be rid of it, run `spillway source drop {name} --source URL`."
        );
    }
    ExitCode::SUCCESS
}

fn wrong_usage(message: impl std::fmt::Display) -> ! {
    Arguments::command().error(ErrorKind::ValueValidation, message).exit()
}

/// The values are split here and not by clap, whose errors would repeat a password.
fn endpoints(sources: &[String], password_files: &[String]) -> Result<BTreeMap<String, Endpoint>, String> {
    let mut endpoints = BTreeMap::new();
    for source in sources {
        let (name, url) = named(source).ok_or("--source takes NAME=URL, such as shop=postgres://cdc@db1/shop")?;
        spillway_agent::check_url(url).map_err(|problem| format!("source {name}: {problem}"))?;
        if endpoints.insert(name.to_owned(), Endpoint { url: url.into(), ..Endpoint::default() }).is_some() {
            return Err(format!("source {name} is given twice"));
        }
    }
    for file in password_files {
        let (name, path) = named(file).ok_or("--password-file takes NAME=PATH, such as shop=/run/secrets/shop")?;
        let endpoint =
            endpoints.get_mut(name).ok_or_else(|| format!("--password-file names {name}, but no --source does"))?;
        if !std::mem::replace(&mut endpoint.password_file, path.into()).is_empty() {
            return Err(format!("source {name} is given two password files"));
        }
    }
    Ok(endpoints)
}

/// A URL with no name before it may have an `=` of its own, which must not be taken for the divider.
fn named(argument: &str) -> Option<(&str, &str)> {
    let (name, value) = argument.split_once('=')?;
    let (name, value) = (name.trim(), value.trim());
    (!name.is_empty() && !value.is_empty() && !name.contains([':', '/', '@'])).then_some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(sources: &[&str], files: &[&str]) -> Result<BTreeMap<String, Endpoint>, String> {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect::<Vec<_>>();
        endpoints(&owned(sources), &owned(files))
    }

    #[test]
    fn sources_get_their_urls_and_password_files() {
        let endpoints = parse(&["a=postgres://h/a?sslmode=require", "b=host=h dbname=b"], &["b=/run/b"]).unwrap();
        assert_eq!(endpoints["a"].url, "postgres://h/a?sslmode=require");
        assert_eq!(
            endpoints["b"],
            Endpoint { url: "host=h dbname=b".into(), password_file: "/run/b".into(), ..Endpoint::default() }
        );
    }

    #[test]
    fn wrong_usage_is_explained_without_the_password() {
        let url = "a=postgres://u:hunter2@h/d";
        for (sources, files, explanation) in [
            (&["postgres://u:hunter2@h/d?sslmode=require"][..], &[][..], "NAME=URL"),
            (&["a="], &[], "NAME=URL"),
            (&[url, url], &[], "twice"),
            (&[url], &["b=/run/b"], "no --source"),
            (&[url], &["/run/a"], "NAME=PATH"),
            (&["a=mysql://u:hunter2@h/d"], &[], "source a"),
        ] {
            let error = parse(sources, files).unwrap_err();
            assert!(error.contains(explanation) && !error.contains("hunter2"), "{error}");
        }
    }
}
