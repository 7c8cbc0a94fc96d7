//! Which rules bear on a subscription and a table, and which of them wins. No I/O.

use spillway_proto::fault::Class;
use spillway_proto::pattern::as_sql_reads;
use spillway_proto::v1::{ExplainPolicyResponse, ListPolicyResponse, PolicyRule, RankedRule, TableName, TablePolicy};

use super::known::{Known, is_qualified, may_coincide, split};
use super::rules::{self, words};
use crate::policy::{Policy, Rule};

pub struct Question<'a> {
    stored: &'a [PolicyRule],
    known: &'a Known,
    policy: Policy,
    subscription: Option<&'a str>,
    table: Option<TableName>,
    warnings: Vec<String>,
}

impl<'a> Question<'a> {
    /// From names as a user types them. Either may be empty.
    pub fn new(stored: &'a [PolicyRule], known: &'a Known, subscription: &'a str, table: &str) -> Result<Self, String> {
        rules::check_table(table)?;
        let (subscription, table) = (subscription.trim(), table.trim());
        known.check_subscription(subscription)?;
        let table =
            known.resolve(subscription, table)?.map_or_else(|| guess(stored, table), |table| known.spelling(&table));
        Self::about(stored, known, subscription, &table)
    }

    /// From names as a rule has them.
    pub fn about(
        stored: &'a [PolicyRule],
        known: &'a Known,
        subscription: &'a str,
        table: &str,
    ) -> Result<Self, String> {
        let name = (!table.is_empty()).then(|| match known.resolve(subscription, table) {
            Ok(Some(name)) => name,
            _ => split(&as_sql_reads(table)),
        });
        // A rule that no replicated table is left for may still be the one for this table.
        let mut with_table = known.clone();
        with_table.0.values_mut().for_each(|replicated| replicated.tables.extend(name.clone()));
        Ok(Self {
            stored,
            known,
            policy: Policy::new(&rules::shown(stored, &with_table))?,
            subscription: Some(subscription).filter(|name| !name.is_empty()),
            table: name,
            warnings: Vec::from_iter(words::unreplicated(subscription, table, known)),
        })
    }

    pub fn list(&self, by_table: bool) -> ListPolicyResponse {
        let listed: Vec<_> = Class::ALL.into_iter().flat_map(|class| self.may_apply(class)).collect();
        let mut warnings = self.warnings.clone();
        for rule in &listed {
            warnings.extend(self.warnings.is_empty().then(|| rules::idle(&rule.declared, self.known)).flatten());
            warnings.extend(self.contradiction(rule));
        }
        let in_force = |table: &TableName| {
            let place =
                |class| listed.iter().position(|it| it.class == class && it.covers(self.subscription, Some(table)));
            let rules = Class::ALL.into_iter().filter_map(place).map(|place| place as u32).collect();
            TablePolicy { table: table.to_string(), rules }
        };
        let own = self.subscription.filter(|_| by_table).and_then(|name| self.known.0.get(name));
        let asked = |table: &&TableName| self.table.as_ref().is_none_or(|own| own == *table);
        let tables = own.into_iter().flat_map(|own| &own.tables).filter(asked).map(in_force).collect();
        ListPolicyResponse { rules: listed.into_iter().map(ranked).collect(), warnings, tables }
    }

    /// With no subscription or no table, the answer is for those that have no rule of their own. The others are named.
    pub fn explain(&self, class: Class) -> ExplainPolicyResponse {
        let covers = |rule: &Rule| rule.covers(self.subscription, self.table.as_ref());
        let exceptions = self.may_apply(class).take_while(|rule| !covers(rule)).map(|rule| {
            let (name, action) = (words::name(&rule.declared), rule.action.name());
            format!("policy {name} is more specific, so where it applies the action is {action}")
        });
        let mut rules = self.policy.ranked(class, self.subscription, self.table.as_ref());
        let winner = rules.next();
        let contradiction = winner.and_then(|rule| self.contradiction(rule));
        ExplainPolicyResponse {
            winner: winner.map(ranked),
            beaten: rules.map(ranked).collect(),
            warnings: self.warnings.iter().cloned().chain(exceptions).chain(contradiction).collect(),
        }
    }

    /// The rules for what was asked about, whatever they say of the part that was left open.
    fn may_apply(&self, class: Class) -> impl Iterator<Item = &Rule> {
        self.policy.rules().iter().filter(move |rule| {
            let own = rule.declared.subscription.as_str();
            let subscription = self.subscription.unwrap_or(own);
            rule.class == class
                && match &self.table {
                    Some(table) => rule.covers(Some(subscription), Some(table)),
                    None => own.is_empty() || own == subscription,
                }
        })
    }

    fn contradiction(&self, rule: &Rule) -> Option<String> {
        let file = rules::overridden(self.stored, &rule.declared, self.known)?;
        Some(words::contradiction(&rule.declared, file))
    }
}

/// A table that is not replicated is taken to be the one that a rule names, if one does.
fn guess(stored: &[PolicyRule], typed: &str) -> String {
    let named = stored.iter().map(|rule| &rule.table).find(|table| is_qualified(table) && may_coincide(table, typed));
    named.map_or(typed, String::as_str).into()
}

fn ranked(rule: &Rule) -> RankedRule {
    RankedRule { rule: Some(rule.declared.clone()), level: rule.level.name().into() }
}
