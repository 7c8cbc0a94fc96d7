//! The answers of `transform`.

use serde_json::{Value, json};
use spillway_proto::v1::{Field, Preview, PreviewTransformResponse, PreviewedRow};
use spillway_support::quoting::shell_word;

use super::json;
use super::quarantine::{short_key, value};
use super::text::{counted, entries, indented, number, printable, tally};

pub fn page(subscription: &str, response: &PreviewTransformResponse) -> String {
    let [quarantined, recent] = [&response.quarantined, &response.recent].map(|part| part.clone().unwrap_or_default());
    let mut lines = match quarantined.total {
        0 => vec!["Quarantine: no open entries.".into()],
        total => part(&format!("Quarantine, {}", entries(total)), "would now apply", &quarantined),
    };
    lines.push(String::new());
    lines.extend(match recent.total {
        0 => vec!["Recent: no rows.".into()],
        total => part(&format!("Recent, {}", counted(total, "row")), "would apply", &recent),
    });
    lines.push("\nNothing was written. Values were checked against the target's columns, not its constraints.".into());
    if quarantined.total > quarantined.fail {
        lines.push(format!(
            "Once the transform is applied, `spillway quarantine retry {}` writes the entries.",
            shell_word(subscription)
        ));
    }
    lines.join("\n")
}

fn part(heading: &str, applies: &str, preview: &Preview) -> Vec<String> {
    let Preview { total, apply, filter, fail, unknown, changed, ref rows } = *preview;
    let mut lines = vec![heading.to_owned()];
    lines.extend(indented(rows.iter().flat_map(|shown| row(shown, applies))));
    let unlisted = total.saturating_sub(rows.len() as u64);
    lines.extend((unlisted > 0).then(|| format!("  And {} more; --limit shows more.", number(unlisted))));
    let others = tally([(filter, "would be filtered"), (fail, "would fail"), (unknown, "up to the target")]);
    let others = if others.is_empty() { others } else { format!("; {others}") };
    lines.push(format!(
        "{} of {} {applies}{others}. The transform changes {}.",
        number(apply),
        number(total),
        number(changed)
    ));
    lines
}

fn row(row: &PreviewedRow, applies: &str) -> Vec<String> {
    let (name, fault) = (format!("{} {}", row.table, short_key(&row.key)), row.fault.clone().unwrap_or_default());
    let name = match row.origin.as_str() {
        "quarantine" => format!("Entry {}, {}", row.id, name.trim_end()),
        "source" => format!("{name}, read from the source"),
        _ => name,
    };
    let outcome = match row.outcome.as_str() {
        "apply" if row.changed.is_empty() => &format!("{applies}, unchanged"),
        "apply" => applies,
        "filter" => "would be filtered",
        "unknown" => "is up to the target, which refused it before",
        _ => "would fail",
    };
    let column = |(place, before): (usize, &Field)| match row.after.get(place) {
        Some(after) if row.changed.contains(&before.column) => {
            Some(format!("{}: {} -> {}", before.column, value(before), value(after)))
        }
        _ => (before.column == fault.column).then(|| format!("{}: {}", before.column, value(before))),
    };
    let mut details: Vec<_> = row.before.iter().enumerate().filter_map(column).collect();
    details.extend(row.fault.as_ref().map(|fault| format!("{} {}: {}", fault.code, fault.reason, fault.message)));
    details.extend(row.detail.lines().filter(|_| fault.class == "transform").map(String::from));
    std::iter::once(format!("{name}: {outcome}")).chain(indented(details)).map(|line| printable(&line)).collect()
}

pub fn as_json(subscription: &str, response: &PreviewTransformResponse) -> Value {
    let part = |part: &Option<Preview>| {
        let Preview { total, apply, filter, fail, unknown, changed, rows } = part.clone().unwrap_or_default();
        let counts = json!({"total": total, "apply": apply, "filter": filter, "fail": fail, "unknown": unknown});
        json::merged([counts, json!({"changed": changed, "rows": json::each(&rows, row_as_json)})])
    };
    json!({
        "subscription": subscription,
        "quarantined": part(&response.quarantined),
        "recent": part(&response.recent),
        "warnings": response.warnings,
    })
}

fn row_as_json(row: &PreviewedRow) -> Value {
    json!({
        "table": row.table,
        "origin": row.origin,
        "id": json::known(&row.id),
        "token": json::known(&row.token),
        "key": json::row(&row.key),
        "before": json::row(&row.before),
        "after": (!row.after.is_empty()).then(|| json::row(&row.after)),
        "changed": row.changed,
        "outcome": row.outcome,
        "fault": row.fault.as_ref().map(json::fault),
        "detail": json::known(&row.detail),
    })
}
