//! Changing the stored configuration: applying a file, revising the policy, and dropping.

use anyhow::{Context, Result};
use prost::Message;
use spillway_proto::crash::Point;
use spillway_proto::v1::*;
use spillway_transform::Transform;
use tokio::task::block_in_place;
use tonic::Status;

use super::owners::client;
use super::turn::{Changing, Right};
use super::{Registry, absent};
use crate::access::Caller;
use crate::cluster::import;
use crate::configuration::known::Known;
use crate::configuration::rules::{self, Revision};
use crate::configuration::{self, overrides, passwords};
use crate::journal::Pen;
use crate::{data_folder, internal};

/// Prepares events in the journal as a subscription does. None can have this name.
const CONFIGURATION: &str = "(configuration)";

impl Registry {
    pub async fn apply(
        &self,
        mut declared: Configuration,
        prune: bool,
        dry_run: bool,
    ) -> Result<ApplyResponse, Status> {
        let changing = self.changing().await?;
        let stored = self.configuration();
        let mut warnings = passwords::restore(&stored, &mut declared).map_err(Status::invalid_argument)?;
        warnings.extend(overrides::keep(&stored, &mut declared, prune));
        let (mut merged, mut differences) =
            configuration::merge(&stored, declared.clone(), prune).map_err(Status::invalid_argument)?;
        warnings.extend(block_in_place(|| check_transforms(&stored, &declared)).map_err(Status::invalid_argument)?);
        let checked = self.check(&stored, &declared, &merged).await?;
        let applied = rules::apply(&stored.policy, &declared.policy, &checked.known, prune, spillway_proto::now())
            .map_err(Status::invalid_argument)?;
        merged.policy = applied.revision.rules;
        warnings.extend(checked.warnings.into_iter().chain(applied.warnings));
        warnings.extend(configuration::full_refreshes(&merged, &rules::in_force(&merged.policy), ""));
        if !dry_run {
            let events = differences.iter().filter_map(event_of).chain(applied.revision.events).collect();
            warnings.extend(self.change_to(&changing, merged, events).await?.warnings);
        }
        differences.extend(applied.differences);
        Ok(ApplyResponse { differences, warnings, statements: checked.statements })
    }

    /// Unlike `apply` it asks no database, so it works while one is away.
    pub async fn set_transform(&self, request: SetTransformRequest) -> Result<(), Status> {
        let SetTransformRequest { subscription: name, transform, replaces } = request;
        let changing = self.changing().await?;
        let stored = self.configuration();
        let mut configuration = (*stored).clone();
        let unknown = || absent("subscription", &name, &stored.subscriptions);
        let own = &mut configuration.subscriptions.get_mut(&name).ok_or_else(unknown)?.transform;
        let new = transform.ok_or_else(|| Status::invalid_argument("the request has no transform"))?;
        block_in_place(|| Transform::new(&new).check()).map_err(Status::invalid_argument)?;
        let code = own.as_ref().map_or("", |own| &own.code);
        if code == new.code {
            return Ok(());
        }
        if replaces.is_some_and(|expected| expected != code) {
            return Err(Status::failed_precondition(format!(
                "the transform of `{name}` has changed since you read it. Copy your text, and begin again from the new"
            )));
        }
        *own = Some(overrides::set(own.as_ref(), new));
        let (action, kind) = ("change".into(), "subscription".into());
        let event = event_of(&Difference { action, kind, name, settings: vec!["transform".into()] });
        self.change_to(&changing, configuration, Vec::from_iter(event)).await.map(drop)
    }

    /// The revised rules are in force when it returns.
    pub async fn revise_policy<T>(
        &self,
        revise: impl FnOnce(&[PolicyRule], &Known) -> Result<(Revision, T), String>,
    ) -> Result<T, Status> {
        let changing = self.changing().await?;
        let stored = self.configuration();
        let (revision, answer) =
            revise(&stored.policy, &self.known(&stored).await?).map_err(Status::invalid_argument)?;
        self.change_to(&changing, Configuration { policy: revision.rules, ..(*stored).clone() }, revision.events)
            .await?;
        Ok(answer)
    }

    /// Returns what could not be cleaned up.
    pub async fn drop_subscription(&self, name: &str) -> Result<Vec<String>, Status> {
        let changing = self.changing().await?;
        let mut configuration = (*self.configuration()).clone();
        configuration
            .subscriptions
            .remove(name)
            .ok_or_else(|| absent("subscription", name, &configuration.subscriptions))?;
        Ok(self.shrink_to(&changing, configuration).await?.warnings)
    }

    pub async fn drop_source(&self, name: &str) -> Result<DropSourceResponse, Status> {
        let changing = self.changing().await?;
        let mut configuration = (*self.configuration()).clone();
        configuration.sources.remove(name).ok_or_else(|| absent("source", name, &configuration.sources))?;
        configuration.subscriptions.retain(|_, subscription| subscription.source != name);
        self.shrink_to(&changing, configuration).await
    }

    /// A subscription's rules go with it.
    async fn shrink_to(
        &self,
        changing: &Changing<'_>,
        mut configuration: Configuration,
    ) -> Result<DropSourceResponse, Status> {
        let stored = self.configuration();
        let gone = |kind: &str, name: &String| Difference {
            action: "remove".into(),
            kind: kind.into(),
            name: name.clone(),
            settings: Vec::new(),
        };
        let subscriptions = stored.subscriptions.keys().filter(|name| !configuration.subscriptions.contains_key(*name));
        let sources = stored.sources.keys().filter(|name| !configuration.sources.contains_key(*name));
        let gone = subscriptions.map(|name| gone("subscription", name)).chain(sources.map(|name| gone("source", name)));
        let revision = rules::drop_orphans(&stored.policy, &self.known(&configuration).await?).revision;
        let events = gone.filter_map(|difference| event_of(&difference)).chain(revision.events).collect();
        configuration.policy = revision.rules;
        self.change_to(changing, configuration, events).await
    }

    /// What lives in the databases goes first, then the store's record, then the files: after a crash anywhere in
    /// between, the same command finishes the job.
    async fn change_to(
        &self,
        changing: &Changing<'_>,
        configuration: Configuration,
        events: Vec<Event>,
    ) -> Result<DropSourceResponse, Status> {
        let stored = self.configuration();
        let mut outcome = self.retire(&stored, &configuration).await?;
        if configuration == *stored {
            return Ok(outcome);
        }
        Point::DatabasesLeft.pass();
        block_in_place(|| {
            // What is declared anew must not inherit what an unfinished drop left behind.
            self.erase(changing, &configuration, &stored)?;
            self.store_with(&configuration, events)?;
            self.realise()
        })
        .map_err(internal)?;
        self.spread().await;
        if let Err(error) = block_in_place(|| self.erase(changing, &stored, &configuration)) {
            outcome.warnings.push(format!("what was dropped has left data behind: {error:#}"));
        }
        Ok(outcome)
    }

    /// Has each source's owner remove from the databases what `remaining` does not need there.
    async fn retire(&self, stored: &Configuration, remaining: &Configuration) -> Result<DropSourceResponse, Status> {
        let loses = |source: &&String| {
            let mut own = stored.subscriptions.iter().filter(|(_, subscription)| subscription.source == **source);
            !remaining.sources.contains_key(*source) || own.any(|(name, _)| !remaining.subscriptions.contains_key(name))
        };
        let mut outcome = DropSourceResponse::default();
        for (owner, sources) in self.by_owner(stored.sources.keys().filter(loses), |_| true).await? {
            let request = RetireRequest { sources, remaining: Some(remaining.clone()), actor: Caller::name() };
            let DropSourceResponse { removed, warnings } = match owner {
                None => self.retire_here(&request).await?,
                Some(peer) => client(&peer).await?.retire(request).await?.into_inner().outcome.unwrap_or_default(),
            };
            outcome.removed.extend(removed);
            outcome.warnings.extend(warnings);
        }
        Ok(outcome)
    }

    pub async fn retire_here(&self, request: &RetireRequest) -> Result<DropSourceResponse, Status> {
        let remaining = request.remaining.clone().unwrap_or_default();
        let units = request.sources.iter().map(|source| self.unit(source)).collect::<Result<Vec<_>, _>>()?;
        let mut subscriptions: Vec<_> = units.iter().flat_map(|unit| unit.subscriptions()).collect();
        subscriptions.retain(|subscription| !remaining.subscriptions.contains_key(&subscription.name));
        let mut sources: Vec<_> = units.iter().map(|unit| &unit.source).collect();
        sources.retain(|source| !remaining.sources.contains_key(&source.name));
        let mut outcome = DropSourceResponse::default();
        for subscription in &subscriptions {
            let name = &subscription.name;
            subscription.stop().await.map_err(internal)?;
            if let Err(problem) = subscription.leave_target().await {
                outcome.warnings.push(format!("subscription `{name}` left its checkpoint in the target: {problem}"));
            }
            subscription.source.need(name, None);
            outcome.removed.push(format!("subscription {name}"));
        }
        for source in sources.iter().filter(|source| source.is_marked()) {
            match source.release().await {
                Ok(removed) => outcome.removed.extend(removed),
                Err(problem) => outcome.warnings.push(format!(
                    "the replication slot or the subscription set of source `{name}` is still there and keeps the \
                     database's log, as {}. \
                     Drop it with `spillway source drop {name} --source URL --installation {}`",
                    problem.message,
                    source.home.installation,
                    name = source.name
                )),
            }
        }
        Ok(outcome)
    }

    /// The events are prepared first, under the configuration's hash. After a crash, the one that the store holds
    /// decides whether they happened. A journal that cannot be written keeps nobody from changing the policy.
    fn store_with(&self, configuration: &Configuration, events: Vec<Event>) -> Result<()> {
        let prepared = self.pen().prepare(CONFIGURATION, hash(configuration), events.clone());
        Point::ConfigurationPrepared.pass();
        // In a cluster, a write that failed may have been made. The next change finds out.
        let stored = self.store.set_configuration(configuration).context("the store cannot be written");
        Point::ConfigurationStored.pass();
        match &stored {
            Ok(()) if prepared.is_err() => self.pen().record_late(CONFIGURATION, hash(configuration), events),
            Ok(()) => self.publish_events_of(configuration),
            Err(_) if self.fleet().is_none() => self.publish_events_of(&self.configuration()),
            Err(_) => {}
        }
        stored
    }

    fn pen(&self) -> Pen<'_> {
        self.journal.pen("", 0)
    }

    pub(super) fn publish_events_of(&self, stored: &Configuration) {
        if let Err(error) = self.pen().settle_within(CONFIGURATION, hash(stored)..=hash(stored)) {
            tracing::warn!("{error:#}");
        }
    }

    /// Removes the data of what `declared` has and `other` lacks.
    fn erase(&self, changing: &Changing, declared: &Configuration, other: &Configuration) -> Result<()> {
        for name in declared.sources.keys().filter(|name| !other.sources.contains_key(*name)) {
            match &changing.right {
                Right::Member(fleet, turn) => import::erase(&fleet.cluster, &turn.claim, name)?,
                Right::Alone(file) => data_folder::remove(&self.folder.log(name)).and(file.source(name).erase())?,
            }
        }
        for name in declared.subscriptions.keys().filter(|name| !other.subscriptions.contains_key(*name)) {
            // In a cluster, its source's owner sees to its quarantine.
            if let Right::Alone(_) = changing.right {
                data_folder::remove(&self.folder.quarantine(name))?;
            }
            self.pen().abandon(name)?;
        }
        Ok(())
    }
}

/// Refuses a new transform that cannot run. Returns what a change of one leaves to the operator.
fn check_transforms(stored: &Configuration, declared: &Configuration) -> Result<Vec<String>, String> {
    let mut warnings = Vec::new();
    for (name, config) in &declared.subscriptions {
        let new = config.transform.as_ref().map(Transform::new);
        let old = stored.subscriptions.get(name).map(|old| old.transform.as_ref().map(Transform::new));
        if old.as_ref() == Some(&new) {
            continue;
        }
        new.iter().try_for_each(Transform::check).map_err(|why| format!("subscription `{name}`: {why}"))?;
        warnings.extend(old.map(|_| {
            format!(
                "subscription `{name}`: a change of `transform` reloads nothing, so rows already written stay as they \
                 are. `spillway table refresh {name} --all --differential` brings them in line, which a table with no \
                 key needs if its rows now come out differently. `spillway quarantine retry {name}` tries the entries \
                 again"
            )
        }));
    }
    Ok(warnings)
}

/// It has 63 bits, as a batch number does.
fn hash(configuration: &Configuration) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&configuration.encode_to_vec()) >> 1
}

fn event_of(Difference { action, kind, name, settings }: &Difference) -> Option<Event> {
    let message = match action.as_str() {
        "add" => format!("{kind} {name} was added"),
        "change" => format!("{kind} {name} was changed: {}", settings.join(", ")),
        "remove" => format!("{kind} {name} was dropped"),
        _ => return None,
    };
    let subscription = if kind == "subscription" { name.clone() } else { String::new() };
    Some(Event { kind: "configuration".into(), subscription, message, ..Event::default() })
}
