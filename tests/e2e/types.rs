//! Every value of every type arrives exactly, in the load and in the stream.

use spillway_tests::{Pair, Scenario, Spillway};

/// A column type and awkward literals for it.
type Samples<'a> = &'a [(&'a str, &'a [&'a str])];

/// Types that PostgreSQL can send in a binary form that means the same on every server.
const BINARY: Samples = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768", "32767", "0"]),
    ("integer", &["-2147483648", "2147483647", "-1"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807", "9007199254740993"]),
    ("real", &["-0", "NaN", "-Infinity", "1e-45", "3.4028235e38", "16777216", "0.1"]),
    ("double precision", &["-0", "NaN", "Infinity", "5e-324", "1.7976931348623157e308", "0.30000000000000004"]),
    ("numeric", &["0.000", "-0.00001", "NaN", "Infinity", "-Infinity", "1e400", "1e-400", "10000.0001", "99990000"]),
    ("numeric(20,4)", &["9999999999999999.9999", "-0.0001", "0", "NaN"]),
    ("text", &["", " ", "\\N", "\\.", "NULL", "a\tb\nc\r\nd\\", "it's \"so\"; -- $1 %s", "\u{feff}🦀 e\u{301}\u{1}"]),
    ("varchar(4)", &["", "ab  ", "🦀🦀🦀🦀"]),
    ("char(4)", &["", "ß", " a", "abcd"]),
    ("bytea", &["\\x", "\\x00", "\\x5c4e", "\\xff000a0d095c2e", "PGCOPY"]),
    ("uuid", &["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"]),
    ("date", &["infinity", "-infinity", "4713-01-01 BC", "0001-12-31 BC", "1582-10-10", "5874897-12-31", "2000-01-01"]),
    ("time", &["00:00", "24:00", "23:59:59.999999"]),
    ("time(2)", &["12:00:00.01", "00:00:00.1"]),
    (
        "timestamp",
        &["infinity", "-infinity", "0044-03-15 11:00 BC", "1999-12-31 23:59:59.999999", "294276-12-31 23:59"],
    ),
    ("timestamptz", &["-infinity", "1883-11-18 12:03:58-00:01:15", "2021-10-31 02:30+02", "0001-01-01 00:30+01"]),
    ("timestamptz(0)", &["1969-12-31 23:59:59+00", "12345-06-07 08:09:10+00"]),
    ("json", &["null", " { \"k\" : 1,\n\"k\":2.50 } ", "\"\\u0000 \\ud83e\\udd80\"", "1E+400", "[]"]),
    ("jsonb", &["null", "{\"n\": 123456789012345678901234567890.10}", "\"\"", "[[], {}, \"\\n\\\\\"]"]),
];

/// The other built-in types, among them `aclitem`, which has no binary form at all.
const OTHERS: Samples = &[
    ("\"char\"", &["x", "", "\\"]),
    ("name", &["", "Mixed Case", "nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn"]),
    ("oid", &["0", "4294967295"]),
    ("xid", &["4294967295"]),
    ("xid8", &["18446744073709551615"]),
    ("cid", &["7"]),
    ("tid", &["(4294967295,65535)"]),
    ("money", &["-92233720368547758.08", "92233720368547758.07", "1234567.89", "-0.01"]),
    ("timetz", &["24:00-15:59", "01:02:03.000004+05:45:10"]),
    ("interval", &["-1 year +2 days -00:00:00.000001", "178000000 years", "36 hours", "45 days", "0"]),
    ("interval day to second(1)", &["-3 days 04:05:06.7"]),
    ("bit(5)", &["00000", "10101"]),
    ("varbit", &["", "0", "111111110"]),
    ("inet", &["192.0.2.1", "192.0.2.1/24", "::ffff:192.0.2.1/120"]),
    ("cidr", &["0.0.0.0/0", "2001:db8::/32"]),
    ("macaddr", &["00:00:5e:00:53:ff"]),
    ("macaddr8", &["00:00:5e:ef:10:00:00:ff"]),
    ("point", &["(0.1,-0)", "(NaN,Infinity)"]),
    ("line", &["{1,-0.30000000000000004,0}"]),
    ("lseg", &["[(0,0),(1e-300,1)]"]),
    ("box", &["(2,2),(0,0)"]),
    ("path", &["[(0,0),(1,1)]", "((0,0),(1,1))"]),
    ("polygon", &["((0,0),(0,1),(1,0.5))"]),
    ("circle", &["<(1,2),0.3333333333333333>"]),
    ("tsvector", &["", "'don''t':1A,3 'back\\\\slash' 'two words':2"]),
    ("tsquery", &["!a & (b:*AB | c <2> d)"]),
    ("xml", &["", "loose text <b/> &amp; more", "<r  a='1'>\n<![CDATA[<]]></r>"]),
    ("jsonpath", &["strict $.a[*] ? (@ > 1.50)"]),
    ("pg_lsn", &["FFFFFFFF/FFFFFFFF", "0/0"]),
    ("pg_snapshot", &["10:20:11,15"]),
    ("txid_snapshot", &["10:20:"]),
    ("int2vector", &["1 2 3"]),
    ("oidvector", &["23 25"]),
    ("refcursor", &["a cursor"]),
    ("regclass", &["pg_class", "samples"]),
    ("regtype", &["integer[]", "samples"]),
    ("regproc", &["now"]),
    ("regprocedure", &["abs(integer)"]),
    ("regoper", &["||/"]),
    ("regoperator", &["+(integer,integer)"]),
    ("regconfig", &["english"]),
    ("regdictionary", &["simple"]),
    ("regnamespace", &["public"]),
    ("regrole", &["app"]),
    ("regcollation", &["\"C\""]),
    ("aclitem", &["reader=r*w/app"]),
    ("int4range", &["empty", "(,)", "[1,5]"]),
    ("int8range", &["[-9223372036854775808,0)"]),
    ("numrange", &["(1.0,1.10]", "[NaN,NaN]"]),
    ("daterange", &["[-infinity,infinity]", "[0100-01-01 BC,)"]),
    ("tsrange", &["[2020-02-03 04:05:06.7,2020-03-02)"]),
    ("tstzrange", &["(,2020-02-03 04:05+09]"]),
    ("int4multirange", &["{}", "{[1,3),[7,)}"]),
    ("int8multirange", &["{(,)}"]),
    ("nummultirange", &["{[0.10,0.2],(3,4)}"]),
    ("datemultirange", &["{[2020-01-02,2020-02-01)}"]),
    ("tsmultirange", &["{[2020-01-02,infinity]}"]),
    ("tstzmultirange", &["{(,2020-01-02 00:00+01),[2021-01-01 00:00+00,)}"]),
];

/// A table `samples` with a column for each type. Its last row is all NULL.
fn table_of(samples: Samples) -> String {
    let columns: String = samples.iter().enumerate().map(|(index, (kind, _))| format!(", c{index} {kind}")).collect();
    let mut script = format!("create table samples (id int primary key{columns});");
    for row in 0..=samples.iter().map(|(_, values)| values.len()).max().unwrap() {
        let literal = |values: &[&str]| values.get(row).map_or(", null".into(), |value| format!(", $v${value}$v$"));
        let values: String = samples.iter().map(|(_, values)| literal(values)).collect();
        script += &format!("insert into samples values ({row}{values});");
    }
    script
}

/// Sends every value of `samples` through an insert, an update and a key change.
const STIR: &str = "
    begin;
    create temporary table copies as select * from samples;
    update copies set id = id + 100;
    insert into samples select * from copies;
    commit;
    update samples set id = id where id < 100;
    update samples set id = id + 100 where id >= 100;";

#[test]
fn types_with_a_binary_form() {
    Scenario::new(&table_of(BINARY)).then(STIR).is_mirrored();
}

#[test]
fn every_built_in_type_in_one_table_that_must_travel_as_text() {
    Scenario::new(&table_of(&[BINARY, OTHERS].concat())).then(STIR).is_mirrored();
}

#[test]
fn a_row_of_every_type_is_found_without_a_key() {
    let keyless = "alter table samples drop constraint samples_pkey, replica identity full;";
    Scenario::new(&(table_of(&[BINARY, OTHERS].concat()) + keyless))
        .then(STIR)
        .then("delete from samples where id < 100")
        .is_mirrored();
}

#[test]
fn values_of_every_plain_type_serve_as_keys() {
    let (mut start, mut changes) = (String::new(), String::new());
    for (index, (kind, values)) in BINARY.iter().enumerate().filter(|(_, (kind, _))| *kind != "json") {
        let rows: Vec<_> = values.iter().enumerate().map(|(n, value)| format!("($v${value}$v$, {n})")).collect();
        start += &format!("create table by{index} (k {kind} primary key, n int);");
        start += &format!("insert into by{index} values {} on conflict do nothing;", rows.join(", "));
        changes += &format!("update by{index} set n = n + 1; delete from by{index} where n % 2 = 0;");
    }
    Scenario::new(&start).then(&changes).is_mirrored();
}

#[test]
fn arrays_keep_their_bounds_nulls_and_quoting() {
    let arrays: Samples = &[
        ("int[]", &["{}", "{NULL}", "[-3:-2][0:1]={{1,NULL},{3,4}}", "{{{{{{6}}}}}}"]),
        ("text[]", &[r#"{"NULL",NULL,"","{}"," a ","b,c","\"","\\"}"#, "[0:0]={ø}", "{\"line\nbreak\"}"]),
        ("varchar(2)[]", &[r#"{ab,"é "}"#]),
        ("char(3)[]", &["{a,abc}"]),
        ("numeric(6,3)[]", &["{1,NaN,-0.001}"]),
        ("float8[]", &["{-0,NaN,0.1,1e-310}"]),
        ("bool[]", &["{t,f,NULL}"]),
        ("bytea[]", &[r#"{"\\x00ff","\\x"}"#]),
        ("uuid[]", &["{0e0e0e0e-0e0e-0e0e-0e0e-0e0e0e0e0e0e}"]),
        ("timestamptz[]", &[r#"{infinity,"0010-01-01 00:00+00 BC"}"#]),
        ("interval[]", &[r#"{"-1 day +1 hour"}"#]),
        ("json[]", &[r#"{"{\"a\": 1,  \"a\": 2}","null",NULL}"#]),
        ("money[]", &[r#"{"1,000.01",-5}"#]),
        ("box[]", &["{(1,1),(0,0);(5,5),(4,4)}"]),
        ("int4range[]", &[r#"{empty,"[1,2)"}"#]),
    ];
    Scenario::new(&table_of(arrays)).then(STIR).is_mirrored();
}

#[test]
fn user_defined_types_nested_across_schemas() {
    Scenario::new(
        r#"create schema "Kinds";
        create type "Kinds".weather as enum ('sun', 'Sleet & "hail"', 'NULL', '', 'l''orage', '{fog}');
        alter type "Kinds".weather add value 'dawn' before 'sun';
        create domain celsius as numeric(4,1) not null default 0 check (value > -273.2);
        create domain mild as celsius check (value between 5 and 25);
        create domain outlook as "Kinds".weather[] check (cardinality(value) < 4);
        create type "Kinds".reading as (sky "Kinds".weather, gone int, heat celsius, "the note" text);
        alter type "Kinds".reading drop attribute gone;
        create type report as (readings "Kinds".reading[], taken tstzrange);
        create type span as range (subtype = float8, multirange_type_name = spans);
        create type "Kinds".skies as range (subtype = "Kinds".weather);
        create table stations (
            sky "Kinds".weather, heat mild, week outlook, lows celsius[], latest "Kinds".reading, log report,
            reach span, gaps spans, between_skies "Kinds".skies, primary key (sky, heat));
        insert into stations values
            ('', 5, '{"NULL",NULL,""}', '{-1.5}', ('l''orage', 1, 'a "b", (c)'),
             row(array[('{fog}', 2, '')::"Kinds".reading, null], 'empty'), '[0.1,0.3)', '{[1,2],[3,)}', '[dawn,sun]'),
            ('NULL', 25, '{}', null, (null, 0, null), (null, null), 'empty', '{}', null),
            ('dawn', 7.5, null, '{}', null, null, null, null, '(,)');"#,
    )
    .then(
        r#"insert into stations select sky, 10, week, lows, latest, log, reach, gaps, between_skies from stations;
        update stations set sky = 'Sleet & "hail"', latest."the note" = E'\\\n' where sky = '' and heat = 5;
        update stations set week = '{sun,dawn}' where sky = 'NULL';
        delete from stations where sky = 'dawn' and heat = 7.5;"#,
    )
    .is_mirrored();
}

#[test]
fn a_created_table_has_the_types_nullability_and_key_of_the_source() {
    let pair = Pair::new(
        "create type size as enum ('s', 'l');
         alter type size add value 'm' before 'l';
         create domain code as varchar(3) check (value <> '');
         create table shirts (shop int, code code, size size not null, price numeric(7,2), made timestamp(3),
                              tags char(2)[], primary key (code, shop));
         insert into shirts values (1, 'abc', 'm', 9.5, '2020-01-01', '{a}');",
    );
    Spillway::run(&pair).assert_mirrors(&pair);

    let shape = "select attname, format_type(atttypid, atttypmod), attnotnull from pg_attribute
                 where attrelid = 'shirts'::regclass and attnum > 0 order by attnum;
                 select pg_get_constraintdef(oid) from pg_constraint
                 where (conrelid = 'shirts'::regclass and contype = 'p') or contypid = 'code'::regtype order by 1;
                 select enum_range(null::size)";
    assert_eq!(pair.target.rows(shape), pair.source.rows(shape));
}
