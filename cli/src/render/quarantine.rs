//! Quarantine entries for people.

use spillway_proto::fault::Class;
use spillway_proto::v1::{EntryGroup, Field, GetQuarantineEntryResponse, QuarantineEntry};

use super::place;
use super::text::{columns, counted, entries, indented, number, printable, quoted, time};

/// The key of a keyless table is its whole row, which would not fit in a list.
const KEY_WIDTH: usize = 60;

/// One page of a list. Only the first has the header.
pub fn list(entries: &[QuarantineEntry], first: bool) -> String {
    let header = ["ID", "STATE", "TABLE", "KEY", "COLUMN", "REASON", "OPENED"].map(String::from);
    let rows = entries.iter().map(|entry| {
        let fault = entry.fault.clone().unwrap_or_default();
        let key = short_key(&entry.key);
        [entry.id.clone(), entry.state.clone(), fault.table, key, fault.column, fault.reason, time(entry.opened_at)]
    });
    columns(std::iter::once(header).chain(rows), &[])[usize::from(!first)..].join("\n")
}

pub fn summary(subscription: &str, groups: &[EntryGroup]) -> String {
    let Some(largest) = groups.first() else { return "No open entries.".into() };
    let header = ["ENTRIES", "TABLE", "COLUMN", "REASON", "OLDEST", "FIRST OPENED", "LAST OPENED"].map(String::from);
    let rows = groups.iter().map(|group| {
        let fault = group.fault.clone().unwrap_or_default();
        let (first, last) = (time(group.first_opened_at), time(group.last_opened_at));
        [number(group.entries), fault.table, fault.column, fault.reason, group.oldest_id.clone(), first, last]
    });
    format!(
        "{}\n\n{} open. `spillway quarantine show {subscription} {}` shows one, with its next step.",
        columns(std::iter::once(header).chain(rows), &[0]).join("\n"),
        entries(groups.iter().map(|group| group.entries).sum()),
        largest.oldest_id
    )
}

pub fn details(details: &GetQuarantineEntryResponse) -> String {
    let entry = details.entry.clone().unwrap_or_default();
    let fault = entry.fault.unwrap_or_default();
    let is_undecoded = fault.kind() == Class::Decode && entry.state == "open";
    let held = match details.held_key.as_slice() {
        [] => String::new(),
        fields => format!("still holds an older version of the row, under {}", key(fields)),
    };
    let facts = [
        ("Table", fault.table),
        ("Key", key(&entry.key)),
        ("Column", fault.column.clone()),
        ("Fault", format!("{} {} (class {}): {}", fault.code, fault.reason, fault.class, fault.message)),
        ("Token", place::token(&fault.token)),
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
    if let Some(statement) = place::sql_redo(&fault.token, details.raw.as_deref()) {
        lines.push(format!("\nSQL_REDO\n  {}", printable(&statement)));
    } else if let Some(raw) = &details.raw {
        lines.push(format!("\nRaw record, {} in hexadecimal", counted(raw.len() as u64, "byte")));
        lines.extend(indented(raw.chunks(32).map(hex::encode)));
    } else if is_undecoded {
        lines.push("\nNo record is kept. It is withheld where `columns_exclude` may match the table.".into());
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

pub fn key(fields: &[Field]) -> String {
    fields.iter().map(|field| format!("{}={}", field.column, value(field))).collect::<Vec<_>>().join(", ")
}

pub fn value(field: &Field) -> String {
    match &field.text {
        _ if field.omitted => "(unchanged; the log omits it)".into(),
        Some(text) => quoted(text),
        None => "NULL".into(),
    }
}

pub fn short_key(fields: &[Field]) -> String {
    let mut text = key(fields);
    if let Some((end, _)) = text.char_indices().nth(KEY_WIDTH) {
        text.replace_range(end.., "...");
    }
    text
}

#[cfg(test)]
mod tests {
    use spillway_proto::fault::Reason;
    use spillway_proto::token::{Ordinal, Position};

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
    fn an_undecodable_record_is_shown_in_hexadecimal() {
        let entry =
            GetQuarantineEntryResponse { row: Vec::new(), raw: Some(vec![0x49, 0, 0xff].into()), ..samples::entry() };
        assert!(details(&entry).contains("3 bytes in hexadecimal\n  4900ff\n"));
    }

    #[test]
    fn a_statement_of_oracle_is_shown_as_text_unless_it_is_withheld() {
        let mut shown =
            GetQuarantineEntryResponse { row: Vec::new(), raw: Some("a\u{1b}b".into()), ..samples::entry() };
        let position = Position { generation: 1, commit: Ordinal::commit_at_scn(77, 1) };
        shown.entry.as_mut().unwrap().fault = Some(Reason::Undecodable.fault("").at(position));
        let page = details(&shown);
        assert!(page.contains("(SCN 77)") && page.contains("SQL_REDO\n  a\\") && !page.contains('\u{1b}'), "{page}");
        assert!(details(&GetQuarantineEntryResponse { raw: None, ..shown }).contains("is withheld"));
    }

    #[test]
    fn a_list_keeps_each_entry_on_one_short_line() {
        let mut entry = samples::entry().entry.unwrap();
        entry.key[0].text = Some("é\n".repeat(5000));
        let page = list(&[entry], true);
        assert_eq!(page.lines().count(), 2);
        assert!(page.len() < 400 && page.contains(r"id='é\né") && page.contains("invalid_uuid"), "{page}");
    }
}
