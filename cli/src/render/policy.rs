//! Rules of the error policy for people.

use spillway_proto::fault::Class;
use spillway_proto::v1::{ClearPolicyResponse, PolicyRule, RankedRule, SetPolicyResponse};

use super::text::{columns, indented, printable, time};

pub fn list(rules: &[RankedRule]) -> String {
    let header = ["CLASS", "ACTION", "SUBSCRIPTION", "TABLE", "SET BY"].map(String::from);
    let or_any = |name: String| if name.is_empty() { "(any)".into() } else { name };
    let rows = rules.iter().filter_map(|ranked| ranked.rule.clone()).map(|rule| {
        let origin = match rule.origin.as_str() {
            "" => "default".into(),
            origin => format!("{origin}, {}", time(rule.set_at)),
        };
        [rule.class, rule.action, or_any(rule.subscription), or_any(rule.table), origin]
    });
    columns(std::iter::once(header).chain(rows), &[]).join("\n")
}

pub fn set(response: &SetPolicyResponse) -> String {
    let rule = response.rule.clone().unwrap_or_default();
    let mut lines = verdict(&rule, &rule.subscription, &rule.table);
    let replaced = response.replaced.iter().filter(|old| (&old.action, &old.origin) != (&rule.action, &rule.origin));
    lines.extend(replaced.map(|old| format!("  Replaces: {}, {}", old.action, origin(old))));
    lines.join("\n")
}

pub fn cleared(response: &ClearPolicyResponse, subscription: &str, table: &str) -> String {
    let headline = match &response.cleared {
        Some(rule) => format!("Cleared the rule for {} faults: {}.", rule.class, described(rule)),
        None => format!("There is no such rule for {}, so nothing was changed.", scope(subscription, table)),
    };
    let now = response.now.iter().map(|now| explanation(now, &[], subscription, table));
    std::iter::once(printable(&headline)).chain(now).collect::<Vec<_>>().join("\n")
}

pub fn explanation(winner: &RankedRule, beaten: &[RankedRule], subscription: &str, table: &str) -> String {
    let line = |label: &str, ranked: &RankedRule| {
        [label.into(), ranked.level.clone(), described(&ranked.rule.clone().unwrap_or_default())]
    };
    let rules = std::iter::once(line("Wins:", winner)).chain(beaten.iter().map(|ranked| line("Beats:", ranked)));
    let mut lines = verdict(&winner.rule.clone().unwrap_or_default(), subscription, table);
    lines.extend(indented(columns(rules, &[])));
    lines.join("\n")
}

fn verdict(rule: &PolicyRule, subscription: &str, table: &str) -> Vec<String> {
    let headline = format!("On a {} fault in {}: {}.", rule.class, scope(subscription, table), rule.action);
    let action = Class::parse(&rule.class).and_then(|class| class.action(&rule.action)).ok();
    std::iter::once(printable(&headline)).chain(action.map(|action| format!("  {}", action.effect()))).collect()
}

fn described(rule: &PolicyRule) -> String {
    match rule.origin.as_str() {
        "" => rule.action.clone(),
        _ => format!("{} for {}, {}", rule.action, scope(&rule.subscription, &rule.table), origin(rule)),
    }
}

fn origin(rule: &PolicyRule) -> String {
    format!("set by a {} at {}", rule.origin, time(rule.set_at))
}

fn scope(subscription: &str, table: &str) -> String {
    match (subscription, table) {
        ("", "") => "any subscription".into(),
        ("", table) => format!("table {table} of any subscription"),
        (subscription, "") => format!("subscription {subscription}"),
        (subscription, table) => format!("table {table} of subscription {subscription}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(level: &str, action: &str, subscription: &str, origin: &str) -> RankedRule {
        let [class, action, subscription, origin] = ["value", action, subscription, origin].map(String::from);
        let rule = PolicyRule { class, action, subscription, origin, ..PolicyRule::default() };
        RankedRule { rule: Some(rule), level: level.into() }
    }

    #[test]
    fn an_explanation_shows_the_winner_and_those_it_beat() {
        let beaten = [ranked("instance", "park", "", "file"), ranked("default", "quarantine", "", "")];
        let expected = "\
On a value fault in table a.b of subscription main: stop.
  The subscription stops, with everything before the fault applied and nothing after it.
  Wins:   subscription  stop for subscription main, set by a command at 1970-01-01T00:00:00Z
  Beats:  instance      park for any subscription, set by a file at 1970-01-01T00:00:00Z
  Beats:  default       quarantine";
        assert_eq!(explanation(&ranked("subscription", "stop", "main", "command"), &beaten, "main", "a.b"), expected);
    }
}
