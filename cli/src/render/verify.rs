//! What `verify` and `cutover` found.

use spillway_proto::v1::{SequenceCopied, TableVerdict, VerifyProgress};
use spillway_support::quoting::shell_word;

use super::quarantine::key;
use super::text::{columns, counted, indented, number, printable, tally};

pub fn progress(progress: &VerifyProgress) -> String {
    let step = printable(&progress.step);
    match progress.tables {
        0 => step,
        tables => format!("{step} ({} of {} done)", number(progress.tables_done), counted(tables, "table")),
    }
}

/// Equal tables come first, so that the others are what stays on the screen.
pub fn verdicts(verdicts: &[TableVerdict]) -> Vec<String> {
    let (equal, others): (Vec<_>, Vec<_>) = verdicts.iter().partition(|verdict| verdict.equal);
    let row = |verdict: &&TableVerdict| {
        [verdict.table.clone(), "equal".into(), counted(verdict.rows, "row"), verdict.note.clone()]
    };
    let mut lines = if equal.is_empty() { Vec::new() } else { columns(equal.iter().map(row), &[2]) };
    lines.extend(others.into_iter().flat_map(unequal));
    lines
}

fn unequal(verdict: &TableVerdict) -> Vec<String> {
    let TableVerdict { table, rows, missing, changed, extra, differing, note, .. } = verdict;
    if differences(verdict) == 0 {
        return vec![printable(&format!("{table}: {note}"))];
    }
    let counts = tally([(*missing, "missing from the target"), (*changed, "changed"), (*extra, "only on the target")]);
    let mut body: Vec<_> =
        differing.iter().map(|row| printable(&format!("{:<7}  {}", row.kind, key(&row.key)))).collect();
    let unlisted = differences(verdict).saturating_sub(differing.len() as u64);
    body.extend((unlisted > 0).then(|| format!("and {} more", number(unlisted))));
    body.extend((!note.is_empty()).then(|| format!("Note: {}", printable(note))));
    let headline = format!("{table} differs: {counts}. The source has {}.", counted(*rows, "row"));
    std::iter::once(printable(&headline)).chain(indented(body)).collect()
}

fn differences(verdict: &TableVerdict) -> u64 {
    verdict.missing + verdict.changed + verdict.extra
}

/// The last word: `Err` unless every table is equal.
pub fn conclusion(subscription: &str, verdicts: &[TableVerdict]) -> Result<String, String> {
    let tables = counted(verdicts.len() as u64, "table");
    let (differing, uncompared): (Vec<_>, Vec<_>) =
        verdicts.iter().filter(|verdict| !verdict.equal).partition(|verdict| differences(verdict) > 0);
    let advice = match differing.as_slice() {
        [] if uncompared.is_empty() => {
            let rows = counted(verdicts.iter().map(|verdict| verdict.rows).sum(), "row");
            return Ok(format!("Source and target are equal: {tables}, {rows}."));
        }
        [] => String::new(),
        several => {
            let table = if let [one] = several { shell_word(&one.table) } else { "TABLE".into() };
            format!(
                ". For rows that no note explains, run `spillway table refresh {subscription} {table} --differential`"
            )
        }
    };
    let counts = tally([(differing.len() as u64, "differed"), (uncompared.len() as u64, "could not be compared")]);
    Err(format!("of {tables}, {counts}{advice}"))
}

pub fn sequences(sequences: &[SequenceCopied]) -> Vec<String> {
    let line = |SequenceCopied { name, last_value, created }: &SequenceCopied| {
        printable(&format!("Sequence {name} is {} {last_value}.", if *created { "created, at" } else { "set to" }))
    };
    sequences.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::{DifferingRow, Field};

    use super::*;

    fn verdict(table: &str, equal: bool, note: &str) -> TableVerdict {
        TableVerdict { table: table.into(), equal, rows: 1200, note: note.into(), ..TableVerdict::default() }
    }

    #[test]
    fn differing_keys_are_named_and_only_equal_tables_pass() {
        let key = vec![Field { column: "id".into(), text: Some("7".into()), omitted: false }];
        let differing = vec![DifferingRow { kind: "extra".into(), key }];
        let all = [
            TableVerdict { extra: 2, differing, ..verdict("a.b", false, "") },
            verdict("a.c", false, "Not compared: it was never loaded."),
            verdict("a.d", true, ""),
        ];
        let expected = [
            "a.d  equal  1,200 rows",
            "a.b differs: 2 only on the target. The source has 1,200 rows.",
            "  extra    id='7'",
            "  and 1 more",
            "a.c: Not compared: it was never loaded.",
        ];
        assert_eq!(verdicts(&all), expected);
        assert!(conclusion("main", &all).unwrap_err().contains("table refresh main a.b --differential"));
        assert_eq!(conclusion("main", &all[1..]).unwrap_err(), "of 2 tables, 1 could not be compared");
        assert_eq!(conclusion("main", &all[2..]).unwrap(), "Source and target are equal: 1 table, 1,200 rows.");
    }
}
