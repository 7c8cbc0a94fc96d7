//! No text makes a parser panic, and a statement that is read means the same when it is written out again.
#![no_main]

use spillway_redo::{Field, Literal, classify_ddl, parse, parse_lob_edits, parse_locator};

libfuzzer_sys::fuzz_target!(|text: &str| {
    classify_ddl(text);
    let statement = parse(text);
    for refusal in [statement.clone().err(), parse_locator(text).err(), parse_lob_edits(text).err()].iter().flatten() {
        assert!(text.is_char_boundary(refusal.at));
    }
    for field in statement.iter().flat_map(|statement| statement.values.iter().chain(&statement.conditions)) {
        let again = format!(r#"update "S"."T" set {}"#, assignment(field));
        assert_eq!(&parse(&again).unwrap().values[0], field);
    }
});

fn assignment(Field { column, value }: &Field<'_>) -> String {
    let value = match value {
        Literal::Null => "NULL".into(),
        Literal::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Literal::Bytes(bytes) => {
            format!("HEXTORAW('{}')", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
        }
        Literal::EmptyText => "EMPTY_CLOB()".into(),
        Literal::EmptyBytes => "EMPTY_BLOB()".into(),
        Literal::Moment(moment) => format!("TO_TIMESTAMP_TZ('{moment}')"),
        Literal::Unsupported => "Unsupported Type".into(),
    };
    format!("\"{column}\" = {value}")
}
