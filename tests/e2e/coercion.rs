//! A value either reaches its target column unchanged or is quarantined with a named reason.

use spillway_tests::{Pair, Spillway, text};

use Fate::{Refused, Stored};

enum Fate {
    /// What the target then prints.
    Stored(&'static str),
    Refused(&'static str),
}

/// A source type, a target type, and the fates of some values. `NULL` stands for itself.
type Column<'a> = (&'a str, &'a str, &'a [(&'a str, Fate)]);

/// Sends each value once through the load and once through the stream.
fn check(target_types: &str, columns: &[Column]) {
    let tables = |kind: fn(&Column) -> String| -> String {
        let table = |(n, column)| format!("create table t{n} (id int primary key, v {});", kind(column));
        columns.iter().enumerate().map(table).collect()
    };
    let rows = |first: usize| {
        let mut script = String::from("begin;");
        for (n, (_, _, values)) in columns.iter().enumerate() {
            for (id, (value, _)) in (first..).zip(values.iter()) {
                let literal = if *value == "NULL" { "null".into() } else { format!("$v${value}$v$") };
                script += &format!("insert into t{n} values ({id}, {literal});");
            }
        }
        script + "commit;"
    };
    let pair = Pair::new(&(tables(|column| column.0.into()) + &rows(0)))
        .with_target(&format!("{target_types}; {}", tables(|column| column.1.into())));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql(&rows(100));
    spillway.wait();
    spillway.assert_ledger_settled();

    let (entries, mut wrong) = (spillway.entries(), Vec::new());
    for (n, (from, to, values)) in columns.iter().enumerate() {
        let stored = pair.target.rows(&format!("select id, v from t{n}"));
        for (way, first) in [("load", 0), ("stream", 100)] {
            for (id, (value, fate)) in (first..).zip(values.iter()) {
                let (table, id) = (format!("public.t{n}"), format!("{id}"));
                let refusals = entries.iter().filter(|entry| entry["table"] == *table && entry["key"]["id"] == *id);
                let found: Vec<_> = (stored.iter().filter_map(|row| row.strip_prefix(&format!("{id}|"))))
                    .map(|shown| format!("stored {shown}"))
                    .chain(refusals.map(|entry| format!("{} in {}", text(&entry["reason"]), entry["column"])))
                    .collect();
                let expected = match fate {
                    Stored(shown) => format!("stored {shown}"),
                    Refused(reason) => format!("{reason} in \"v\""),
                };
                if found != [expected.as_str()] {
                    wrong.push(format!("{way} of {from} {value:?} into {to}: expected {expected}, found {found:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn uuids() {
    const ID: &str = "c0ffee00-1234-4abc-8def-0123456789ab";
    let values = [
        ("", Refused("invalid_uuid")),
        ("   ", Refused("invalid_uuid")),
        ("null", Refused("invalid_uuid")),
        ("c0ffee00-1234-4abc-8def-0123456789a", Refused("invalid_uuid")),
        ("g0ffee00-1234-4abc-8def-0123456789ab", Refused("invalid_uuid")),
        ("{c0ffee00-1234-4abc-8def-0123456789ab", Refused("invalid_uuid")),
        ("NULL", Stored("NULL")),
        (ID, Stored(ID)),
        ("C0FFEE00-1234-4ABC-8DEF-0123456789AB", Stored(ID)),
        ("{c0ffee00-1234-4abc-8def-0123456789ab}", Stored(ID)),
        ("c0ffee0012344abc8def0123456789ab", Stored(ID)),
        ("c0ff-ee00-1234-4abc-8def-0123-4567-89ab", Stored(ID)),
    ];
    check("", &[("text", "uuid", &values), ("uuid", "text", &[(ID, Stored(ID))])]);
}

#[test]
fn numbers() {
    let integers = [
        (" 42 ", Stored("42")),
        ("+007", Stored("7")),
        ("-2147483648", Stored("-2147483648")),
        ("2147483648", Refused("out_of_range")),
        ("", Refused("invalid_number")),
        ("12 apples", Refused("invalid_number")),
    ];
    let decimals = [
        ("1.5", Stored("1.50")),
        ("1.2300", Stored("1.23")),
        ("1e2", Stored("100.00")),
        ("nan", Stored("NaN")),
        ("1.005", Refused("precision_loss")),
        ("1000", Refused("out_of_range")),
        ("1,5", Refused("invalid_number")),
    ];
    let floats =
        [("0.5", Stored("0.5")), ("0.123456789012", Refused("precision_loss")), ("1e300", Refused("out_of_range"))];
    check(
        "",
        &[
            ("text", "integer", &integers),
            ("text", "numeric(5,2)", &decimals),
            ("float8", "real", &floats),
            ("bigint", "smallint", &[("-32768", Stored("-32768")), ("32768", Refused("out_of_range"))]),
            ("integer", "bigint", &[("-1", Stored("-1"))]),
            ("numeric", "integer", &[("3.00", Stored("3")), ("3.5", Refused("precision_loss"))]),
            ("numeric", "numeric(4,1)", &[("999.9", Stored("999.9")), ("0.25", Refused("precision_loss"))]),
            ("bigint", "float8", &[("1024", Stored("1024")), ("9007199254740993", Refused("precision_loss"))]),
            ("numeric", "money", &[("12.5", Stored("$12.50")), ("0.001", Refused("precision_loss"))]),
        ],
    );
}

#[test]
fn dates_and_times() {
    let dates = [
        ("2024-02-29", Stored("2024-02-29")),
        ("20240229", Stored("2024-02-29")),
        ("March 4, 2021", Stored("2021-03-04")),
        ("infinity", Stored("infinity")),
        ("2023-02-29", Refused("invalid_date")),
        ("0000-00-00", Refused("invalid_date")),
        ("", Refused("invalid_date")),
        ("today", Refused("invalid_date")),
        ("2024-02-29 10:30", Refused("precision_loss")),
    ];
    let instants = [
        ("2024-05-06T07:08:09Z", Stored("2024-05-06 07:08:09+00")),
        ("2024-05-06 07:08:09.5+05:30", Stored("2024-05-06 01:38:09.5+00")),
        ("now", Refused("invalid_timestamp")),
        ("2024-13-45 00:00+00", Refused("invalid_timestamp")),
    ];
    let seconds =
        [("2024-05-06 07:08:09", Stored("2024-05-06 07:08:09")), ("2024-05-06 07:08:09.5", Refused("precision_loss"))];
    let days = [("2024-05-06 00:00", Stored("2024-05-06")), ("2024-05-06 00:01", Refused("precision_loss"))];
    check(
        "",
        &[
            ("text", "date", &dates),
            ("text", "timestamptz", &instants),
            ("text", "timestamp", &[("2024-05-06 07:08+02", Refused("precision_loss"))]),
            ("text", "time", &[("4:05 PM", Stored("16:05:00")), ("25:00", Refused("invalid_time"))]),
            ("timestamp", "timestamp(0)", &seconds),
            ("timestamp", "date", &days),
            ("date", "timestamp", &[("2024-05-06", Stored("2024-05-06 00:00:00"))]),
        ],
    );
}

#[test]
fn booleans_json_and_enums() {
    let booleans = [
        (" YES ", Stored("t")),
        ("off", Stored("f")),
        ("1", Stored("t")),
        ("fal", Stored("f")),
        ("o", Refused("invalid_boolean")),
        ("2", Refused("invalid_boolean")),
        ("", Refused("invalid_boolean")),
    ];
    let documents = [
        ("{\"b\":1,  \"a\":[1.50]}", Stored("{\"a\": [1.50], \"b\": 1}")),
        ("null", Stored("null")),
        ("", Refused("invalid_json")),
        ("{'a': 1}", Refused("invalid_json")),
        ("[1,]", Refused("invalid_json")),
        ("\"\\u0000\"", Refused("invalid_json")),
    ];
    let labels = [("calm", Stored("calm")), ("Calm", Refused("invalid_enum")), ("", Refused("invalid_enum"))];
    check(
        "create type mood as enum ('calm', 'cross')",
        &[
            ("text", "boolean", &booleans),
            ("text", "jsonb", &documents),
            ("text", "json", &[("{\"a\":1, \"a\":2}", Stored("{\"a\":1, \"a\":2}")), ("{", Refused("invalid_json"))]),
            ("json", "jsonb", &[("{\"a\":1, \"a\":2}", Refused("invalid_json"))]),
            ("text", "mood", &labels),
        ],
    );
}

#[test]
fn lengths_and_not_null() {
    let short = [("日本語", Stored("日本語")), ("four", Refused("too_long")), ("abc ", Refused("too_long"))];
    check(
        "create domain initials as varchar(2) not null",
        &[
            ("text", "varchar(3)", &short),
            ("text", "char(3)", &[("ab", Stored("ab ")), ("abcd", Refused("too_long"))]),
            ("text", "name", &[(&"n".repeat(64), Refused("too_long"))]),
            ("integer", "varchar(2)", &[("99", Stored("99")), ("100", Refused("too_long"))]),
            ("text", "text not null default 'filler'", &[("", Stored("")), ("NULL", Refused("not_null"))]),
            ("text", "initials", &[("jo", Stored("jo")), ("joe", Refused("too_long")), ("NULL", Refused("not_null"))]),
        ],
    );
}

#[test]
fn the_elements_of_arrays() {
    check(
        "",
        &[
            ("text[]", "integer[]", &[("{1,NULL}", Stored("{1,NULL}")), ("{1,x}", Refused("invalid_number"))]),
            ("text[]", "varchar(2)[]", &[("{ab}", Stored("{ab}")), ("{ab,abc}", Refused("too_long"))]),
            ("numeric[]", "numeric(3,1)[]", &[("{1}", Stored("{1.0}")), ("{1.25}", Refused("precision_loss"))]),
        ],
    );
}
