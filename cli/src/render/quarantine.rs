//! Quarantine entries for people.

use spillway_proto::v1::{Field, GetQuarantineEntryResponse, QuarantineEntry};

use super::text::{columns, indented, printable, quoted, time};

/// The key of a keyless table is its whole row, which would not fit in a list.
const KEY_WIDTH: usize = 60;

pub fn list(entries: &[QuarantineEntry], with_closed: bool) -> String {
    if entries.is_empty() {
        return if with_closed { "No entries." } else { "No open entries." }.into();
    }
    let header = ["ID", "STATE", "TABLE", "KEY", "COLUMN", "REASON", "OPENED"].map(String::from);
    let rows = entries.iter().map(|entry| {
        let fault = entry.fault.clone().unwrap_or_default();
        let key = shortened(key(&entry.key));
        [entry.id.clone(), entry.state.clone(), fault.table, key, fault.column, fault.reason, time(entry.opened_at)]
    });
    columns(std::iter::once(header).chain(rows), &[]).join("\n")
}

pub fn details(details: &GetQuarantineEntryResponse) -> String {
    let entry = details.entry.clone().unwrap_or_default();
    let fault = entry.fault.unwrap_or_default();
    let held = match details.held_key.as_slice() {
        [] => String::new(),
        fields => format!("still holds an older version of the row, under {}", key(fields)),
    };
    let facts = [
        ("Table", fault.table),
        ("Key", key(&entry.key)),
        ("Column", fault.column.clone()),
        ("Fault", format!("{} {} (class {}): {}", fault.code, fault.reason, fault.class, fault.message)),
        ("Token", fault.token),
        ("Target", held),
        ("Next", if entry.state == "open" { fault.next_step } else { String::new() }),
    ];
    let mut lines = vec![printable(&format!("Entry {}: {}", entry.id, entry.state))];
    let facts = facts.into_iter().filter(|(_, text)| !text.is_empty());
    lines.extend(facts.map(|(label, text)| format!("  {label:<6}  {}", printable(&text))));
    if !details.row.is_empty() {
        lines.push("\nRow".into());
        lines.extend(row(&details.row, &fault.column, &fault.reason));
    }
    lines.push("\nHistory".into());
    let steps = details.history.iter().cloned().map(|step| [time(step.time), step.what, step.reason, step.token]);
    lines.extend(indented(columns(steps, &[])));
    lines.join("\n")
}

/// Only the names are aligned: one long value must not widen every line.
fn row(fields: &[Field], offender: &str, reason: &str) -> Vec<String> {
    let names = columns(fields.iter().map(|field| [field.column.clone(), "=".into()]), &[]);
    let line = |(field, name): (&Field, String)| {
        let remark = match field.text.as_deref() {
            Some("") => " (blank)",
            Some(text) if text.trim().is_empty() => " (only whitespace)",
            _ => "",
        };
        match field.column == offender {
            true => format!("> {name} {}{remark}  <-- {reason}", value(field)),
            false => format!("  {name} {}{remark}", value(field)),
        }
    };
    fields.iter().zip(names).map(line).collect()
}

fn key(fields: &[Field]) -> String {
    fields.iter().map(|field| format!("{}={}", field.column, value(field))).collect::<Vec<_>>().join(", ")
}

fn value(field: &Field) -> String {
    match &field.text {
        _ if field.omitted => "(unchanged; the log omits it)".into(),
        Some(text) => quoted(text),
        None => "NULL".into(),
    }
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(KEY_WIDTH) {
        text.replace_range(end.., "...");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::samples;

    #[test]
    fn blank_whitespace_and_null_look_different_and_the_offender_is_marked() {
        let row = "
Row
  id          = '7'
> company_id  = '' (blank)  <-- invalid_uuid
  name        = '  ' (only whitespace)
  email       = NULL
  note        = 'NULL'
  photo       = (unchanged; the log omits it)
";
        let page = details(&samples::entry());
        assert!(page.contains(row) && page.contains("Correct the row at the source"), "{page}");
    }

    #[test]
    fn a_list_keeps_each_entry_on_one_short_line() {
        let mut entry = samples::entry().entry.unwrap();
        entry.key[0].text = Some("é\n".repeat(5000));
        let page = list(&[entry], false);
        assert_eq!(page.lines().count(), 2);
        assert!(page.len() < 400 && page.contains(r"id='é\né") && page.contains("invalid_uuid"), "{page}");
    }
}
