//! A table that Spillway creates means what the source's does: the same keys, collations, functions and names.

use spillway_tests::{Pair, Server, Spillway, assert_mentions, text, until};

use crate::NOTES;

#[test]
fn keys_that_are_equal_but_written_differently_keep_their_rows() {
    let pair = Pair::new(
        "create table t (k numeric primary key, body text);
         alter table t alter body set storage external;
         insert into t select k, repeat(k::text, 9000) from unnest('{1.00,5,2.0,3.0}'::numeric[]) k;",
    )
    // With no unique index, every write is a careful one.
    .with_target("create table t (k numeric, body text)");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for changes in [
        "update t set k = 7 where k = 1; update t set k = 1.0 where k = 5",
        "update t set k = 2.00 where k = 2",
        "update t set k = 8, body = 'a' where k = 3; insert into t values (3.00, 'b'); delete from t where k = 3",
        "delete from t where k = 7; insert into t values (7.0, 'c')",
    ] {
        pair.source.sql(&format!("begin; {changes}; commit"));
        spillway.assert_mirrors(&pair);
    }
    assert_eq!(spillway.table("public.t")["ledger"]["drift"], 0);
}

#[test]
fn collations_are_carried() {
    let unicode = "encoding 'UTF8' locale 'C.utf8'";
    let pair = Pair::created_with(
        unicode,
        unicode,
        r#"create schema own;
        create collation own.bytes (locale = 'C');
        create domain ascii as text collate "C";
        create domain quiet as ascii check (upper(value) = value);
        create type label as (word text collate own.bytes);
        create table t (id int primary key, n text collate "C", q quiet, l label,
                        u text generated always as (upper(n) || upper((l).word)) stored);
        insert into t values (1, 'é', 'é', row('ñ'));"#,
    );
    Spillway::run(&pair).assert_mirrors(&pair);
    assert_eq!(pair.target.rows("select u from t"), ["éñ"]);
}

#[test]
fn a_collation_that_the_target_lacks_matters_only_to_what_is_computed() {
    // The collation exists for UTF-8 alone.
    let pair = Pair::created_with(
        "encoding 'UTF8'",
        "encoding 'LATIN1'",
        r#"create domain word as text collate "C.utf8";
        create table plain (id int primary key, n text collate "C.utf8", w word);
        create table shouted (id int primary key, w word, u text generated always as (upper(w)) stored);
        insert into plain values (1, 'é', 'é');"#,
    );
    let spillway = Spillway::run(&pair);
    spillway.wait();

    assert_mentions(text(&spillway.until_parked("public.shouted")["message"]), &["collation", "C.utf8"]);
    pair.source.assert_equals_in(&pair.target, &["plain"]);
}

#[test]
fn a_table_whose_row_type_is_a_column_is_made_whole() {
    let pair = Pair::new(
        "create table orders (id int primary key, n int not null, twice int generated always as (n * 2) stored);
         create table audit (id int primary key, old orders, older orders[]);
         insert into orders values (1, 4);
         insert into audit select 1, o, array[o] from orders o;",
    );
    let required = "select attname from pg_attribute where attrelid = 'orders'::regclass and attnum > 0 and attnotnull";
    Spillway::run(&pair).assert_mirrors(&pair);
    assert_eq!(pair.target.rows(required), ["id", "n"]);

    let pair = Pair { target: Pair::new("").target, ..pair };
    Spillway::run_with(&pair, &["--tables", "public.audit"]).wait();
    assert_eq!(pair.target.rows(required), ["id", "n"]);
    assert_eq!(pair.target.sql("insert into orders values (1, 5) returning twice"), "10");
}

#[test]
fn what_expressions_and_checks_need_is_created() {
    let pair = Pair::new(
        r"create schema tools;
        create extension fuzzystrmatch schema tools;
        create extension pg_trgm;
        create type size as enum ('s', 'l');
        create function half(n int) returns int immutable language plpgsql as $$ begin return n / 2; end $$;
        create function tools.quarter(n int) returns int immutable language sql as 'select half(half(n))';
        create function is_tidy(t text) returns bool immutable return t !~ '\s';
        create function is_known(t text) returns bool language plpgsql as $$
            begin return exists (select from pg_class where relname = 'only_here'); end $$;
        create view only_here as select;
        create domain code as text check (is_tidy(value)) check (similarity(value, 'x') < 1) check (is_known(value));
        create table t (id int primary key, c code, q int generated always as (tools.quarter(id)) stored,
                        sound text generated always as (tools.soundex(c)) stored,
                        big bool generated always as (case when id > 9 then 'l'::size else 's' end = 'l') stored);
        insert into t values (8, 'anne');",
    );
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql("insert into t values (12, 'bob')");

    spillway.assert_mirrors(&pair);
    assert_eq!(pair.target.rows("select count(*) from pg_constraint where contypid = 'code'::regtype"), ["2"]);
}

#[test]
fn a_function_that_cannot_be_copied_is_named_and_the_targets_own_is_kept() {
    let pair = Pair::new(&format!(
        "{NOTES} create function secret(n int) returns int immutable security definer return n;
         create table t (id int primary key, s int generated always as (secret(id)) stored);
         create function mine(n int) returns int immutable return n;
         create table u (id int primary key, s int generated always as (mine(id)) stored);
         insert into u values (1);"
    ))
    .with_target("create function mine(n int) returns int immutable return -n");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    assert_mentions(text(&spillway.until_parked("public.t")["message"]), &["public.secret", "does not exist"]);
    assert_eq!(pair.target.rows("table u"), ["1|-1"]);
}

#[test]
fn names_are_cut_as_the_target_cuts_them() {
    let long = "é".repeat(40);
    let pair = Pair::created_with(
        "encoding 'LATIN1'",
        "encoding 'UTF8'",
        &format!(
            "create schema {long};
             create type {long}.a{long} as enum ('x');
             create table {long}.{long} ({long} int primary key, b{long} {long}.a{long});
             insert into {long}.{long} values (1, 'x'), (2, 'x');
             create table {long}.{long}2 (like {long}.{long} including all);
             create table wide ({long}1 int primary key, {long}2 int);
             create type {long}.a{long}2 as enum ('y');
             create table typed (id int primary key, a {long}.a{long}, b {long}.a{long}2);"
        ),
    )
    .with_target(&format!("create table wide ({long} int)"));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql(&format!("update {long}.{long} set {long} = 3 where {long} = 1"));
    spillway.wait();

    assert_eq!(pair.target.rows(&format!("table {long}.{long} order by 1")), ["2|x", "3|x"]);
    for table in [&format!("{long}.{long}2"), "public.wide", "public.typed"] {
        assert_mentions(text(&spillway.until_parked(table)["message"]), &["to the same"]);
    }
}

#[test]
fn without_the_replica_role_a_deferrable_key_blames_no_good_row() {
    let server = Server::new(&[]);
    let pair = Pair::on(
        &server,
        &server,
        "create table seats (id int primary key deferrable, who text);
         alter table seats replica identity full;
         insert into seats select n, 'guest ' || n from generate_series(1, 8) n;",
    )
    .with_target("create table seats (id int primary key deferrable, who text check (who <> 'bad'))");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql("begin; update seats set id = id + 1; insert into seats values (20, 'bad'); commit");

    assert_eq!(spillway.quarantined(), ["20 check_violation"]);
    assert_eq!(pair.target.rows("select min(id), max(id), count(*) from seats"), ["2|9|8"]);
}

#[test]
fn without_the_replica_role_a_refused_commit_names_the_grant() {
    let server = Server::new(&[]);
    let pair = Pair::on(&server, &server, &format!("{NOTES} create table other (id int primary key)"))
        .with_target("create table notes (id int primary key, body text unique deferrable)");
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql("insert into notes values (3, 'first')");

    let fault = spillway.until_parked("public.notes");
    assert_eq!(fault["reason"], "missing_privilege");
    assert_mentions(text(&fault["next_step"]), &["session_replication_role", "app"]);
}

#[test]
fn a_child_that_is_laxer_than_its_parent_is_created_by_itself() {
    let pair = Pair::new(
        "create table parent (id int primary key, name text not null);
         create table strict (primary key (id)) inherits (parent);
         create table lax (primary key (id)) inherits (parent);",
    );
    let relaxed = pair.source.try_sql("alter table lax alter name drop not null; insert into lax values (1, null)");
    assert_eq!(relaxed.is_ok(), pair.source.server.version() < 18, "from 18 on, a child cannot be laxer");
    Spillway::run(&pair).assert_mirrors(&pair);
    let children = if relaxed.is_ok() { &["strict"][..] } else { &["lax", "strict"] };
    assert_eq!(pair.target.rows("select inhrelid::regclass::text from pg_inherits order by 1"), children);
}

#[test]
fn a_partition_that_computes_a_column_its_own_way_parks_the_table() {
    let pair = Pair::new(
        "create table alike (id int primary key, g int generated always as (id * 2) stored) partition by range (id);
         create table alike_all partition of alike default;
         insert into alike values (1);",
    );
    // Before 16 a partition can differ only from a root that does not compute the column.
    let computed = if pair.source.server.version() >= 16 { "generated always as (id * 2) stored" } else { "" };
    pair.source.sql(&format!(
        "create table t (id int primary key, g int {computed}) partition by range (id);
         create table part (id int primary key, g int generated always as (id * 3) stored);
         alter table t attach partition part default;"
    ));
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let fault = spillway.until_parked("public.t");
    assert_eq!([text(&fault["reason"]), text(&fault["column"])], ["unsupported_table", "g"]);
    pair.source.assert_equals_in(&pair.target, &["alike"]);
}

#[test]
fn a_byte_that_halts_the_servers_conversion_is_reported_with_the_way_out() {
    let pair = Pair::created_with("encoding 'EUC_JP'", "", NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.source.sql(r"insert into notes values (3, convert_from('\xf5a1', 'EUC_JP'))");
    assert_mentions(&spillway.until_problem("cannot convert"), &["Correct the value", "slot", "refresh"]);

    pair.source.sql("update notes set body = 'mended' where id = 3");
    let drop =
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()";
    until("the slot to be free", || pair.source.try_sql(drop).is_ok());
    assert_eq!(spillway.stopping_fault()["reason"], "slot_lost");
    spillway.ok(&["table", "refresh", "main", "--all"]);
    spillway.ok(&["subscription", "start", "main"]);
    spillway.assert_mirrors(&pair);
}
