//! A bad row is kept aside while the rest flows.

use serde_json::json;
use spillway_tests::{Pair, Signal, Spillway, list, text};

pub const GOOD: &str = "5eed5eed-0000-4000-8000-000000000001";

/// The source keeps `company` as text, and the target wants a UUID.
pub fn users() -> Pair {
    Pair::new(
        "create table users (id int primary key, company text, name text, bio text);
         alter table users alter bio set storage external;",
    )
    .with_target("create table users (id int primary key, company uuid, name text, bio text)")
}

#[test]
fn a_blank_uuid_is_kept_whole_while_its_transaction_commits() {
    let pair = users();
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql(&format!(
        "insert into users select n, case n when 500 then '' else '{GOOD}' end, 'user ' || n from generate_series(1, 1000) n"
    ));
    spillway.wait().mentions(&["quarantin"]);

    assert_eq!(pair.target.rows("select count(*), count(*) filter (where id = 500) from users"), ["999|0"]);
    let [entry] = &spillway.entries()[..] else { panic!("expected one entry") };
    let expected = json!({"table": "public.users", "key": {"id": "500"}, "class": "value", "reason": "invalid_uuid",
                          "column": "company", "state": "open"});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&entry[key], value, "{key}");
    }
    assert_ne!(text(&entry["token"]), "");
    let shown = spillway.show(entry);
    assert_eq!(shown["row"], json!({"id": "500", "company": "", "name": "user 500", "bio": null}));
    assert_eq!(shown["omitted"], json!([]));
    assert_eq!(list(&shown["history"]).len(), 1);
    spillway.ok(&["quarantine", "show", "main", text(&entry["id"])]).mentions(&["user 500", "invalid_uuid"]);

    let table = spillway.table("public.users");
    assert_eq!((text(&table["state"]), &table["quarantined"]), ("mirroring", &json!(1)));
    assert_eq!(["captured", "applied", "quarantined", "pending"].map(|part| &table["ledger"][part]), [1000, 999, 1, 0]);
}

#[test]
fn a_batch_of_nothing_but_bad_rows_is_entered_once() {
    let pair = users();
    pair.source.sql("insert into users select n, 'loaded' from generate_series(1, 20) n");
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    let before = spillway.status()["token"].clone();

    pair.source.sql("insert into users select n, 'streamed' from generate_series(21, 40) n");
    spillway.wait();
    let entries = spillway.entries();
    assert_eq!(entries.len(), 40);
    assert_ne!(spillway.status()["token"], before);

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        spillway.restart(signal);
        spillway.wait();
        assert_eq!(spillway.entries(), entries);
    }
    pair.source.sql("insert into users values (41, null)");
    assert_eq!(spillway.quarantined().len(), 40);
    assert_eq!(pair.target.rows("select id from users"), ["41"]);
    assert_eq!(spillway.table("public.users")["ledger"]["captured"], 41);
}

#[test]
fn kills_amid_bad_rows_neither_lose_nor_double_an_entry() {
    let pair = users();
    let mut spillway = Spillway::run(&pair);
    spillway.wait();

    for round in 0..6 {
        let insert = |id| format!("insert into users values ({id}, case {id} % 5 when 0 then 'bad' end);");
        pair.source.sql(&(round * 50..round * 50 + 50).map(insert).collect::<String>());
        spillway.restart(Signal::SIGKILL);
        spillway.status();
    }

    let expected: Vec<_> = (0..300).step_by(5).map(|id| format!("{id} invalid_uuid")).collect();
    assert_eq!(spillway.quarantined(), expected);
    assert_eq!(pair.target.rows("select count(*) from users"), ["240"]);
    assert_eq!(spillway.table("public.users")["ledger"]["captured"], 300);
}

#[test]
fn a_long_quarantine_is_listed_whole() {
    let pair = users();
    pair.source.sql("insert into users select n, 'x' from generate_series(1, 2500) n");
    let expected: Vec<_> = (1..=2500).map(|id| format!("{id} invalid_uuid")).collect();
    assert_eq!(Spillway::run(&pair).quarantined(), expected);
}

#[test]
fn rows_that_the_target_refuses_are_found_among_the_rest() {
    let orders = |first: u32| {
        format!(
            "insert into orders select n, case n % 100 when 13 then -1 else 1 end,
                                       case n % 100 when 77 then 'taken' else 'r' || n end
             from generate_series({first}, {first} + 199) n;"
        )
    };
    let pair = Pair::new("create table orders (id int primary key, qty int, ref text)")
        .with_target("create table orders (id int primary key, qty int check (qty > 0), ref text unique)");
    pair.source.sql(&format!("{} update orders set ref = 'own' where id = 177", orders(1)));
    let spillway = Spillway::run(&pair);
    assert_eq!(spillway.quarantined(), ["13 check_violation", "113 check_violation"]);

    pair.source.sql(&format!("{} update orders set qty = 0 where id = 1", orders(201)));
    let refused = ["1 check", "13 check", "113 check", "213 check", "277 unique", "313 check", "377 unique"];
    assert_eq!(spillway.quarantined(), refused.map(|entry| format!("{entry}_violation")));
    assert!(spillway.entries().iter().all(|entry| entry["class"] == "rejected"));
    assert_eq!(pair.target.rows("select count(*), min(qty) from orders"), ["394|1"]);

    pair.source.sql("update orders set qty = 1, ref = 'r' || id where qty < 1 or ref = 'taken'");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_unique_index_of_the_target_refuses_one_of_two_loaded_rows() {
    let pair = Pair::new(
        "create table tags (id int primary key, tag text); insert into tags values (1, 'a'), (2, 'b'), (3, 'a')",
    )
    .with_target("create table tags (id int primary key, tag text unique)");
    let spillway = Spillway::run(&pair);

    assert_eq!(spillway.quarantined(), ["3 unique_violation"]);
    assert_eq!(pair.target.rows("table tags order by 1"), ["1|a", "2|b"]);
}

#[test]
fn triggers_partition_bounds_and_types_of_the_target_refuse_rows_too() {
    let pair = Pair::new("create table hosts (id int primary key, address text, name text)").with_target(
        "create table hosts (id int primary key, address inet, name text) partition by range (id);
         create table hosts_low partition of hosts for values from (0) to (100);
         create function vet() returns trigger language plpgsql as $$
             begin if new.name = 'rude' then raise 'no'; end if; return new; end $$;
         create trigger vet before insert or update on hosts_low for each row execute function vet();
         alter table hosts_low enable always trigger vet;",
    );
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql(
        "insert into hosts values (1, '192.0.2.1', 'a'), (2, 'nowhere', 'b'), (3, null, 'rude'), (4, null, 'd'), (500, null, 'e')",
    );

    assert_eq!(spillway.quarantined(), ["2 invalid_value", "3 row_refused", "500 check_violation"]);
    assert_eq!(pair.target.rows("select id from hosts order by 1"), ["1", "4"]);
}

#[test]
fn bad_values_show_in_the_quarantine_and_nowhere_else() {
    const MARKER: &str = "hush4242";
    let rows = |first: u32| {
        format!(
            "insert into vault values ({first}, '{MARKER}', null, null, null), ({first} + 1, null, '{MARKER}', null, null),
                 ({first} + 2, null, null, '{MARKER}', null), ({first} + 3, null, null, null, '{MARKER}');"
        )
    };
    let pair = Pair::new("create table vault (id int primary key, a text, b text, c text, d text)").with_target(
        "create table vault (id int primary key, a uuid, b inet, c text check (length(c) < 3), d text unique)",
    );
    pair.source.sql(&rows(1));
    let spillway = Spillway::run(&pair);
    spillway.wait().hides(MARKER);
    pair.source.sql(&rows(11));
    spillway.wait().hides(MARKER);

    let entries = spillway.entries();
    assert_eq!(entries.len(), 7);
    assert!(entries.iter().all(|entry| spillway.show(entry)["row"].to_string().contains(MARKER)));
    for command in [&["status"][..], &["status", "--json"], &["quarantine", "list", "main", "--json"]] {
        spillway.ok(command).hides(MARKER);
    }
    assert!(!spillway.output().contains(MARKER));
}

#[test]
fn the_list_can_be_narrowed_to_a_table_and_widened_to_closed_entries() {
    let pair = Pair::new(
        "create table a (id int primary key, n text); insert into a values (1, 'x'), (2, 'y');
         create table b (id int primary key, n text); insert into b values (3, 'z');",
    )
    .with_target("create table a (id int primary key, n int); create table b (id int primary key, n int)");
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql("update a set n = '1' where id = 1");
    spillway.wait();

    let count = |options: &[&str]| list(&spillway.json(&[&["quarantine", "list"], options].concat())).len();
    assert_eq!(count(&["main"]), 2);
    assert_eq!(count(&["main", "--all"]), 3);
    assert_eq!(count(&["main", "-t", "public.a"]), 1);
    assert_eq!(count(&["-s", "main", "-t", "public.a", "--all"]), 2);
    spillway.ok(&["quarantine", "list", "main"]).mentions(&["public.a", "public.b", "invalid_number"]);
    spillway.call(&["quarantine", "show", "main", "999999"]).exits(2);
}

#[test]
fn a_large_batch_loses_only_the_rows_that_its_checks_refuse() {
    let table = "create table \"O'dd\" (id int primary key, \"a\"\"b\" numeric(6,2), body text";
    let pair = Pair::new(&format!("{table}); alter table \"O'dd\" alter body set storage external; insert into \"O'dd\" values (0, 1, repeat('x', 9000))"))
        .with_target(&format!(
            "{table}, own int default 1, check (\"a\"\"b\" >= 0), check (id <> 70 or own = 2), check (length(body) <> 3))"
        ));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    // The target has row 90 already, 30 is bad only for a while, and only a write shows that 70 is.
    pair.target.sql("insert into \"O'dd\" values (90, 9, 'theirs')");
    spillway.as_backlog(
        &pair,
        "insert into \"O'dd\" select n, case when n in (1, 30, 31, 200) then -1 else n end, null from generate_series(1, 200) n;
         update \"O'dd\" set \"a\"\"b\" = 5 where id in (0, 30); update \"O'dd\" set body = 'bad' where id = 150",
    );

    assert_eq!(spillway.quarantined(), [1, 31, 70, 150, 200].map(|id| format!("{id} check_violation")));
    pair.source.sql("delete from \"O'dd\" where id in (1, 31, 70, 150, 200)");
    spillway.assert_mirrors(&pair);
}
