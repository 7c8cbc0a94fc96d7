//! The log leaves out large values that an update does not touch. The target must keep them.

use spillway_tests::Scenario;

#[test]
fn untouched_large_values_survive_any_mix_of_changes() {
    Scenario::new(
        "create domain prose as text not null;
         create table books (id int primary key, reads int default 0, story prose, cover bytea, pages int[]);
         alter table books alter story set storage external, alter cover set storage external,
                           alter pages set storage external;
         create function long(seed text) returns text language sql as $$ select repeat(md5(seed), 200) $$;
         insert into books select n, 0, long('s' || n), long('c' || n)::bytea, array_fill(n, array[1500])
         from generate_series(1, 8) n;",
    )
    .then(
        "update books set reads = 1;
         update books set cover = null where id = 1;
         update books set story = long('rewritten') where id = 2;
         update books set pages = array_fill(0, array[1600]) where id = 2;
         update books set reads = 2 where id <= 2;",
    )
    .then(
        "begin;
         insert into books values (9, 0, long('new'), long('jacket')::bytea, null);
         update books set id = 10 where id = 9;
         update books set id = 30 where id = 3;
         insert into books values (3, 0, 'short', null, null);
         update books set reads = 5 where id in (3, 10, 30);
         update books set id = 0 where id = 4;
         update books set id = 4 where id = 5;
         update books set id = 5 where id = 0;
         delete from books where id = 6;
         update books set id = 6 where id = 7;
         commit;
         update books set reads = reads + 1;",
    )
    .is_mirrored();
}

#[test]
fn a_key_that_is_itself_stored_out_of_line() {
    Scenario::new(
        "create table pages (address text, part int, hits int, body text, primary key (address, part));
         alter table pages alter address set storage external, alter body set storage external;
         insert into pages select repeat(md5(n::text), 70), n, 0, repeat('b', 5000) from generate_series(1, 4) n;",
    )
    .then(
        "update pages set hits = 1;
         update pages set part = 20 where part = 2;
         update pages set address = reverse(address) where part = 3;
         update pages set hits = 2 where part in (3, 20);
         delete from pages where part = 4;",
    )
    .is_mirrored();
}

#[test]
fn large_values_under_replica_identity_full() {
    Scenario::new(
        "create table keyed (id int primary key, stage int, film text);
         create table keyless (stage int, film text);
         alter table keyed replica identity full, alter film set storage external;
         alter table keyless replica identity full, alter film set storage external;
         insert into keyed select n, 0, repeat('frame', 2000) || n from generate_series(1, 3) n;
         insert into keyless select stage, film from keyed;",
    )
    .then(
        "update keyed set stage = 1;
         update keyed set id = -id where id = 2;
         update keyless set stage = 1 where film like '%2';
         update keyless set stage = stage + 1;
         delete from keyless where film like '%3';",
    )
    .is_mirrored();
}

#[test]
fn a_value_larger_than_any_buffer_or_default_message_limit() {
    Scenario::new(
        "create table films (id int primary key, views int, reel text);
         insert into films values (1, 0, repeat('0123456789', 600000)), (2, 0, 'short');",
    )
    .then("insert into films values (3, 0, repeat('abcdefghij', 900000)); update films set views = 1")
    .is_mirrored();
}
