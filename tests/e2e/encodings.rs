//! Text arrives as the same characters, whatever encoding and output settings the databases have.

use spillway_tests::{Pair, Scenario, Spillway};

fn words_in(encoding: &str, [first, second, third]: [&str; 3]) {
    Scenario::new(&format!(
        r#"create type "{third}" as enum ('{first}', '{second}');
        create table "{first}" ("{second}" text primary key, short varchar(8), kind "{third}", list text[], doc jsonb);
        insert into "{first}" values ('{first}', '{second}', '{first}', '{{{third}}}', '["{third}"]'),
                                     ('{second}', null, null, null, null);"#
    ))
    .source_created_with(&format!("encoding '{encoding}'"))
    .then(&format!(
        r#"insert into "{first}" values ('{third}', '{third}', '{second}', '{{{first}}}', '{{"{first}": 1}}');
        update "{first}" set "{second}" = '{first}{third}' where "{second}" = '{first}';
        delete from "{first}" where "{second}" = '{second}';"#
    ))
    .is_mirrored();
}

#[test]
fn a_latin1_source() {
    // U+0080 and U+009F are controls in LATIN1, and letters in the encoding that browsers call by that name.
    words_in("LATIN1", ["smörgås", "Â£ÿ", "x\u{80}\u{9f}"]);
}

#[test]
fn a_windows_1251_source() {
    words_in("WIN1251", ["ёлка", "Їжак", "№€"]);
}

#[test]
fn a_multibyte_source() {
    words_in("EUC_JP", ["東京", "ｶﾀｶﾅ", "ひらがな"]);
}

#[test]
fn a_byte_that_is_no_character_quarantines_only_its_row() {
    for (encoding, byte) in [("WIN1252", "81"), ("SQL_ASCII", "ff")] {
        let rows = |first: u32| {
            let bad = format!("convert_from('\\x61{byte}', '{encoding}')");
            format!("insert into notes values ({first}, 'fine'), ({first} + 1, {bad}), ({first} + 2, 'fine');")
        };
        let start = format!("create table notes (id int primary key, body text); {}", rows(1));
        let pair = Pair::created_with(&format!("encoding '{encoding}'"), "", &start);
        let spillway = Spillway::run(&pair);
        assert_eq!(spillway.quarantined(), ["2 invalid_encoding"], "{encoding}");

        pair.source.sql(&rows(4));
        assert_eq!(spillway.quarantined(), ["2 invalid_encoding", "5 invalid_encoding"], "{encoding}");
        assert_eq!(pair.target.rows("select id from notes order by 1"), ["1", "3", "4", "6"]);

        pair.source.sql("update notes set body = 'mended' where id in (2, 5)");
        spillway.assert_mirrors(&pair);
    }
}

#[test]
fn a_character_that_the_target_lacks_quarantines_only_its_row() {
    let start = "create table notes (id int primary key, body text); insert into notes values (1, 'é'), (2, '€');";
    let pair = Pair::created_with("", "encoding 'LATIN1'", start);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql("insert into notes values (3, '雪'), (4, 'ñ')");

    assert_eq!(spillway.quarantined(), ["2 invalid_encoding", "3 invalid_encoding"]);
    assert_eq!(pair.target.rows("table notes order by 1"), ["1|é", "4|ñ"]);
}

#[test]
fn the_databases_own_settings_change_no_value() {
    Scenario::new(
        r"create table logbook (day date primary key, at timestamptz, local timestamp, took interval, ratio float8,
                                small real, raw bytea, days date[], spot point, words text[], page xml, note text);
        insert into logbook values
            ('2021-02-03', '2021-07-01 12:00+00', '2021-04-05 06:07:08.9', '-1 day -2 hours', 1 / 3.0, 1 / 7.0,
             '\x005c80', '{2021-11-12}', point(1 / 3.0, 0), '{NULL,ж}', 'loose <i/> text', 'back\slash ☃');",
    )
    .with_settings(&[
        "datestyle = 'German, DMY'",
        "timezone = 'Asia/Shanghai'",
        "intervalstyle = sql_standard",
        "extra_float_digits = -8",
        "bytea_output = escape",
        "client_encoding = 'WIN1250'",
        "standard_conforming_strings = off",
        "array_nulls = off",
        "xmloption = document",
        "search_path = nowhere",
        "default_transaction_isolation = serializable",
        "statement_timeout = '200ms'",
        "idle_in_transaction_session_timeout = '200ms'",
    ])
    .then(
        "insert into logbook select day + 1, at, local, took, ratio, small, raw, days, spot, words, page, note from logbook;
         update logbook set day = '2021-03-02', took = '-1 year +3 days' where day = '2021-02-03';",
    )
    .is_mirrored();
}
