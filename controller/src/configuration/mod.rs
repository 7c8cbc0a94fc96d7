//! What a configuration may say, and how a declared one differs from the stored one. No I/O.

pub mod columns;
pub mod explanation;
pub mod known;
mod overlap;
pub mod overrides;
pub mod passwords;
pub mod rules;
mod validation;

use std::collections::{BTreeMap, BTreeSet};

use spillway_proto::fault::Action;
use spillway_proto::pattern::EVERY_TABLE;
use spillway_proto::v1::{
    Configuration, Difference, PolicyRule, Selection, SourceConfig, SubscriptionConfig, TargetConfig, WhenFull,
};

pub use self::validation::{check_name, check_patterns, validate};
use crate::targets::{self, Kind};

pub fn patterns(subscription: &SubscriptionConfig) -> Vec<String> {
    if subscription.tables.is_empty() { vec![EVERY_TABLE.into()] } else { subscription.tables.clone() }
}

pub fn selection(subscription: &SubscriptionConfig) -> Selection {
    Selection { tables: patterns(subscription), exclude: subscription.tables_exclude.clone() }
}

/// The name of the target that has the subscription's dead-letter and ops topics, if it has either.
pub fn topics_target(subscription: &SubscriptionConfig) -> Option<&str> {
    let SubscriptionConfig { dead_letter_topic, ops_topic, topics_target, target, .. } = subscription;
    let has_topics = !dead_letter_topic.is_empty() || !ops_topic.is_empty();
    has_topics.then_some(if topics_target.is_empty() { target } else { topics_target })
}

/// For each subscription that one of the rules would refresh differentially and whose target cannot do that, a warning
/// that says what happens instead.
pub fn full_refreshes<'a>(
    configuration: &Configuration,
    rules: impl IntoIterator<Item = &'a PolicyRule>,
    only: &str,
) -> Vec<String> {
    let differential: Vec<_> = rules.into_iter().filter(|rule| rule.action == Action::DiffRefresh.name()).collect();
    let warning = |(name, subscription): (&String, &SubscriptionConfig)| {
        let covers = |named: &str| named.is_empty() || named == name;
        differential.iter().find(|rule| covers(&rule.subscription) && covers(only.trim()))?;
        let instead =
            targets::instead_of_comparing(configuration.targets.get(&subscription.target)?.endpoint.as_ref()?)?;
        Some(format!("subscription `{name}`: diff_refresh is a full refresh there, as {instead}"))
    };
    configuration.subscriptions.iter().filter_map(warning).collect()
}

/// What a source captures: its subscriptions' tables and its own.
pub fn captured(configuration: &Configuration, source: &str) -> Vec<Selection> {
    let readers = configuration.subscriptions.values().filter(|subscription| subscription.source == source);
    let own = configuration.sources.get(source).filter(|config| !config.tables.is_empty());
    let own = own.map(|config| Selection { tables: config.tables.clone(), exclude: Vec::new() });
    readers.map(selection).chain(own).collect()
}

/// The configuration that declaring `declared` over `stored` gives, and the differences. The policy is left as it is
/// stored, for [`rules::apply`].
pub fn merge(
    stored: &Configuration,
    declared: Configuration,
    prune: bool,
) -> Result<(Configuration, Vec<Difference>), String> {
    validate(&declared)?;
    let mut changes = Changes { prune, differences: Vec::new() };
    let merged = Configuration {
        sources: changes.merge("source", &stored.sources, declared.sources, source_changes),
        targets: changes.merge("target", &stored.targets, declared.targets, target_changes),
        subscriptions: changes.merge(
            "subscription",
            &stored.subscriptions,
            declared.subscriptions,
            subscription_changes,
        ),
        policy: stored.policy.clone(),
    };
    for (name, subscription) in &merged.subscriptions {
        check_known(name, "source", &subscription.source, &merged.sources)?;
        check_known(name, "target", &subscription.target, &merged.targets)?;
        if let Some(target) = topics_target(subscription) {
            check_known(name, "target", target, &merged.targets)?;
            if merged.targets[target].endpoint.as_ref().is_some_and(|endpoint| Kind::of(endpoint) != Kind::Kafka) {
                return Err(format!(
                    "subscription `{name}` has a dead-letter or ops topic, and target `{target}` is not Kafka. \
                     Declare a kafka:// target, and name it in `topics_target`"
                ));
            }
        }
        if let Some(old) = stored.subscriptions.get(name)
            && (&old.source, &old.target) != (&subscription.source, &subscription.target)
        {
            return Err(format!(
                "subscription `{name}` runs from `{}` to `{}` and cannot be moved. Give the new one another name, \
                 or first run `spillway subscription drop {name}`",
                old.source, old.target
            ));
        }
        for (other_name, other) in merged.subscriptions.range::<String, _>(..name) {
            if let Some(pattern) = overlap::certain(subscription, other) {
                return Err(format!(
                    "subscriptions `{other_name}` and `{name}` would both write `{pattern}` in target `{}`, and a \
                     target table has one writer. Give them different `tables`, `schemas` or targets",
                    subscription.target
                ));
            }
        }
    }
    Ok((merged, changes.differences))
}

fn check_known<T>(subscription: &str, kind: &str, name: &str, known: &BTreeMap<String, T>) -> Result<(), String> {
    if known.contains_key(name) {
        return Ok(());
    }
    Err(format!("subscription `{subscription}` names the {kind} `{name}`, which is not declared{}", choices(known)))
}

/// The end of a message about an unknown name.
pub fn choices<T>(known: &BTreeMap<String, T>) -> String {
    let names: Vec<_> = known.keys().take(20).map(String::as_str).collect();
    if names.is_empty() { String::new() } else { format!(" (there are: {})", names.join(", ")) }
}

fn source_changes(old: &SourceConfig, new: &SourceConfig) -> Vec<String> {
    let [old_columns, new_columns] = [old, new].map(|source| source.columns.clone().unwrap_or_default());
    changed([
        ("url", old.endpoint != new.endpoint),
        ("publication", old.publication != new.publication),
        ("tables", old.tables != new.tables),
        ("retention", old.retention_seconds != new.retention_seconds),
        ("max_size", old.max_size_bytes != new.max_size_bytes),
        ("when_full", (old.when_full() == WhenFull::Drop) != (new.when_full() == WhenFull::Drop)),
        ("from_slot", old.from_slot != new.from_slot),
        ("columns_exclude", old_columns.columns_exclude != new_columns.columns_exclude),
        ("key_columns", old_columns.key_columns != new_columns.key_columns),
        ("key_missing", old_columns.key_missing != new_columns.key_missing),
        ("labels", old.labels != new.labels),
    ])
}

fn subscription_changes(old: &SubscriptionConfig, new: &SubscriptionConfig) -> Vec<String> {
    let file = |config: &SubscriptionConfig| config.transform.clone().map(|file| (file.path, file.code));
    changed([
        ("tables", old.tables != new.tables),
        ("tables_exclude", old.tables_exclude != new.tables_exclude),
        ("schemas", old.schemas != new.schemas),
        ("types", old.types != new.types),
        ("transform", file(old) != file(new)),
        ("load", old.load.unwrap_or(true) != new.load.unwrap_or(true)),
        ("restart_point", old.restart_point != new.restart_point),
        ("persistent", old.persistent.unwrap_or(true) != new.persistent.unwrap_or(true)),
        ("quarantine_limit", old.quarantine_limit != new.quarantine_limit),
        ("log_sensitive_data", old.log_sensitive_data != new.log_sensitive_data),
        ("labels", old.labels != new.labels),
        ("dead_letter_topic", old.dead_letter_topic != new.dead_letter_topic),
        ("ops_topic", old.ops_topic != new.ops_topic),
        ("topics_target", old.topics_target != new.topics_target),
    ])
}

fn target_changes(old: &TargetConfig, new: &TargetConfig) -> Vec<String> {
    let [old, new] = [old, new].map(|target| target.endpoint.clone().unwrap_or_default());
    let options: BTreeSet<_> = old.options.keys().chain(new.options.keys()).collect();
    let options = options.into_iter().filter(|key| old.options.get(*key) != new.options.get(*key)).cloned();
    let url = changed([("url", (&old.url, &old.password_file) != (&new.url, &new.password_file))]);
    url.into_iter().chain(options).collect()
}

fn changed<const N: usize>(settings: [(&str, bool); N]) -> Vec<String> {
    settings.into_iter().filter(|(_, changed)| *changed).map(|(setting, _)| setting.into()).collect()
}

struct Changes {
    prune: bool,
    differences: Vec<Difference>,
}

impl Changes {
    fn merge<T: Clone>(
        &mut self,
        kind: &str,
        stored: &BTreeMap<String, T>,
        mut declared: BTreeMap<String, T>,
        compare: fn(&T, &T) -> Vec<String>,
    ) -> BTreeMap<String, T> {
        let mut note = |action: &str, name: &String, settings| {
            self.differences.push(Difference {
                action: action.into(),
                kind: kind.into(),
                name: name.clone(),
                settings,
            });
        };
        for (name, new) in &declared {
            match stored.get(name).map(|old| compare(old, new)) {
                None => note("add", name, Vec::new()),
                Some(settings) if !settings.is_empty() => note("change", name, settings),
                Some(_) => {}
            }
        }
        for (name, old) in stored {
            if !declared.contains_key(name) {
                note(if self.prune { "remove" } else { "keep" }, name, Vec::new());
                if !self.prune {
                    declared.insert(name.clone(), old.clone());
                }
            }
        }
        declared
    }
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::Endpoint;

    use super::*;

    fn declare(subscriptions: &[(&str, &str, &[&str])]) -> Configuration {
        let endpoint = Some(Endpoint { url: "postgres://db/shop".into(), ..Endpoint::default() });
        let subscription = |&(name, source, tables): &(&str, &str, &[&str])| {
            let tables = tables.iter().map(|&table| table.into()).collect();
            (
                name.into(),
                SubscriptionConfig { source: source.into(), target: "copy".into(), tables, ..Default::default() },
            )
        };
        Configuration {
            sources: ["shop", "crm"].map(|name| (name.into(), SourceConfig::default())).into(),
            targets: [("copy".into(), TargetConfig { endpoint })].into(),
            subscriptions: subscriptions.iter().map(subscription).collect(),
            policy: Vec::new(),
        }
    }

    #[test]
    fn nothing_is_removed_without_prune() {
        let stored = declare(&[("a", "shop", &["x"]), ("b", "shop", &["y"])]);
        let declared = declare(&[("a", "shop", &["x", "z"])]);
        for (prune, action, left) in [(false, "keep", 2), (true, "remove", 1)] {
            let (merged, differences) = merge(&stored, declared.clone(), prune).unwrap();
            let differences: Vec<_> = differences.iter().map(|d| (&d.action[..], &d.name[..])).collect();
            assert_eq!(differences, [("change", "a"), (action, "b")]);
            assert_eq!(merged.subscriptions.len(), left);
        }
    }

    #[test]
    fn mistakes_are_named() {
        let stored = declare(&[("a", "shop", &["public.users"])]);
        for (declared, cause) in [
            (("b", "shpo", &["x"][..]), "`shpo`, which is not declared (there are: crm, shop)"),
            (("../b", "shop", &["x"]), "cannot name a subscription"),
            (("a", "crm", &[]), "cannot be moved"),
            (("b", "shop", &[]), "both write `public.users`"),
            (("b", "crm", &["public.users"]), "both write `public.users`"),
        ] {
            let error = merge(&stored, declare(&[declared]), false).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert!(merge(&stored, declare(&[("b", "crm", &[])]), false).is_ok());
    }
}
