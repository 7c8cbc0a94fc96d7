//! Changes as lines of JSON, written directly since there are millions.

use std::collections::HashMap;
use std::fmt::{Debug, Display, Write};
use std::time::{Duration, UNIX_EPOCH};

use spillway_proto::Malformed;
use spillway_proto::v1::value::Kind;
use spillway_proto::v1::{ArrayValue, Change, Operation, TableSchema, Undecoded, Value};

use super::{json, place};

#[derive(Default)]
pub struct Lines(HashMap<u64, Table>);

/// The names are JSON strings already.
struct Table {
    name: String,
    columns: Vec<String>,
    key: Vec<u32>,
}

impl Lines {
    pub fn learn(&mut self, schemas: Vec<TableSchema>) {
        for schema in schemas {
            let name = json::line(&schema.name().to_string().into());
            let columns = schema.columns.into_iter().map(|column| json::line(&column.name.into())).collect();
            self.0.insert(schema.table_id, Table { name, columns, key: schema.key });
        }
    }

    pub fn write(&self, change: &Change, out: &mut String) -> Result<(), Malformed> {
        let table = self.0.get(&change.table_id).ok_or(Malformed("change, of a table with no schema"))?;
        let op = match change.operation() {
            Operation::Insert => "insert",
            Operation::Update => "update",
            Operation::Delete => "delete",
            Operation::Truncate => "truncate",
            Operation::Rewritten => "rewritten",
            Operation::Undecodable => "undecodable",
            Operation::Unspecified => return Err(Malformed("operation, which a newer `spillway` may know")),
        };
        let Change { token, begin, commit, before, after, .. } = change;
        let time =
            humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(change.commit_time.max(0) as u64));
        put(out, format_args!(r#"{{"table":{},"op":"{op}","key":"#, table.name));
        let identified = if before.is_empty() { after } else { before };
        if table.key.is_empty() || identified.is_empty() {
            out.push_str("null");
        } else {
            let field = |&index: &u32| table.columns.get(index as usize).zip(identified.get(index as usize));
            object(table.key.iter().filter_map(field), out)?;
        }
        let (has_before, has_after) = (op == "delete" || !before.is_empty(), matches!(op, "insert" | "update"));
        for (label, row, present) in [(r#","before":"#, before, has_before), (r#","after":"#, after, has_after)] {
            out.push_str(label);
            if present { object(table.columns.iter().zip(row), out)? } else { out.push_str("null") }
        }
        if after.iter().any(is_omitted) {
            let omitted = table.columns.iter().zip(after).filter(|(_, value)| is_omitted(value));
            put(
                out,
                format_args!(r#","omitted":[{}]"#, omitted.map(|(name, _)| &**name).collect::<Vec<_>>().join(",")),
            );
        }
        if let Some(Undecoded { fault, raw }) = &change.undecoded {
            if let Some(statement) = place::sql_redo(token, raw.as_deref()) {
                out.push_str(r#","sql_redo":"#);
                string(&statement, out);
            }
            let [fault, raw] = [fault.as_ref().map(json::fault).into(), raw.as_deref().map(hex::encode).into()];
            put(out, format_args!(r#","fault":{},"raw":{}"#, json::line(&fault), json::line(&raw)));
        }
        out.push_str(r#","token":"#);
        string(token, out);
        if let Some(scn) = place::scn(token) {
            put(out, format_args!(r#","scn":"{scn}""#));
        }
        put(out, format_args!(",\"commit_time\":\"{time}\",\"begin\":{begin},\"commit\":{commit}}}\n"));
        Ok(())
    }
}

fn put(out: &mut String, text: impl Display) {
    // A string takes whatever is written to it.
    let _ = write!(out, "{text}");
}

fn is_omitted(value: &Value) -> bool {
    matches!(value.kind, Some(Kind::Omitted(_)))
}

fn object<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>, out: &mut String) -> Result<(), Malformed> {
    out.push('{');
    for (index, (name, field)) in fields.filter(|(_, field)| !is_omitted(field)).enumerate() {
        out.extend([if index > 0 { "," } else { "" }, name, ":"]);
        value(field, out)?;
    }
    out.push('}');
    Ok(())
}

fn value(value: &Value, out: &mut String) -> Result<(), Malformed> {
    use Kind::*;
    match value.kind.as_ref().ok_or(Malformed("value, which a newer `spillway` may know"))? {
        Null(_) | Omitted(_) => out.push_str("null"),
        Boolean(boolean) => put(out, boolean),
        Integer(integer) => put(out, integer),
        Float32(number) => float(*number, out),
        Float64(number) => float(*number, out),
        Binary(bytes) => put(out, format_args!(r#""\\x{}""#, hex::encode(bytes))),
        Unreadable(bytes) => put(out, format_args!(r#"{{"unreadable":"\\x{}"}}"#, hex::encode(bytes))),
        Decimal(text) | Text(text) | Uuid(text) | Date(text) | Time(text) | Timestamp(text) | TimestampTz(text)
        | Json(text) | Native(text) => string(text, out),
        Array(ArrayValue { elements, lower_bounds }) if lower_bounds.is_empty() => list(elements, out)?,
        Array(ArrayValue { elements, lower_bounds }) => {
            put(out, format_args!(r#"{{"lower_bounds":{},"elements":"#, serde_json::json!(lower_bounds)));
            list(elements, out)?;
            out.push('}');
        }
    }
    Ok(())
}

fn list(elements: &[Value], out: &mut String) -> Result<(), Malformed> {
    out.push('[');
    for (index, element) in elements.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        value(element, out)?;
    }
    out.push(']');
    Ok(())
}

/// With the fewest digits that read back as it. JSON has no number for what is not finite.
fn float(number: impl Debug + Copy + Into<f64>, out: &mut String) {
    match number.into() {
        f64::INFINITY => out.push_str(r#""Infinity""#),
        f64::NEG_INFINITY => out.push_str(r#""-Infinity""#),
        wide if wide.is_nan() => out.push_str(r#""NaN""#),
        _ => put(out, format_args!("{number:?}")),
    }
}

fn string(text: &str, out: &mut String) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
        out.extend(["\"", text, "\""]);
    } else {
        out.push_str(&json::line(&text.into()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::render::text::is_unprintable;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_and_floats_read_back_and_steer_no_terminal(text in "[ -~]{0,3}(?s:.){0,3}", number in any::<f64>()) {
            let mut line = String::new();
            let values = [Kind::Text(text.clone()), Kind::Float64(number)].map(|kind| Value { kind: Some(kind) });
            list(&values, &mut line).unwrap();
            prop_assert!(!line.contains(is_unprintable));
            let (read_text, read): (String, serde_json::Number) = serde_json::from_str(&line).unwrap();
            prop_assert_eq!((read_text, read.as_f64().map(f64::to_bits)), (text, Some(number.to_bits())));
        }
    }
}
