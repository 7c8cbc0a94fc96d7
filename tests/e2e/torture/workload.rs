//! The application: seeded statements of every kind, for as long as a round lasts.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use spillway_tests::Database;

pub const TABLES: [&str; 7] = [
    "public.accounts",
    "public.journal",
    "public.kinds",
    "public.people",
    "public.tags",
    "public.bulk",
    "public.shifting",
];

/// `company` fails coercion where it is blank, and a negative `age` is refused by the target itself.
pub const TARGET: &str = "create table people (id int primary key, company uuid, age int check (age >= 0), bio text)";

/// Each type, with an expression that gives a random value of it. `r` is a number from 0 to 1.
const BINARY: [(&str, &str); 16] = [
    ("boolean", "r < 0.5"),
    ("smallint", "r * 65000 - 32500"),
    ("bigint", "(r - 0.5) * 1.8e19"),
    ("real", "case when r < 0.1 then 'NaN' else 1 / (r - 0.5) end"),
    ("float8", "case when r < 0.1 then '-Infinity' else exp(r * 700) end"),
    ("numeric", "round((r - 0.5)::numeric * 1e20, (r * 12)::int)"),
    ("text", "repeat(E'é\\t\"''\\\\ 𝄞\\n', (r * 5)::int)"),
    ("char(6)", "left(md5(r::text), (r * 6)::int)"),
    ("bytea", "decode('00' || md5(r::text), 'hex')"),
    ("uuid", "md5(r::text)"),
    ("date", "date '0001-01-01' + (r * 2e6 - 1e5)::int"),
    ("time", "time '00:00' + r * interval '1 day'"),
    ("timestamp", "timestamp '1900-01-01' + r * interval '90000 days'"),
    ("timestamptz", "to_timestamp(r * 4e9)"),
    ("jsonb", "jsonb_build_object('r', r, 'list', array[r < 0.5, null])"),
    ("mood", "(enum_range(null::mood))[1 + (r < 0.5)::int]"),
];
const AS_TEXT: [(&str, &str); 7] = [
    ("int[]", "array[[(r * 100)::int, null], [1, 2]]"),
    ("text[]", "array[md5(r::text), 'NULL', ' ,{']"),
    ("interval", "r * interval '14 months 3 days 25 hours'"),
    ("int4range", "int4range((r * 9)::int, 9)"),
    ("inet", "'10.0.0.0'::inet + (r * 65000)::int"),
    ("point", "point(r, 1 / (1 + r))"),
    ("bit(8)", "(r * 255)::int"),
];

pub fn schema(with_text: bool) -> String {
    let types = || BINARY.iter().chain(AS_TEXT.iter().filter(|_| with_text)).enumerate();
    let columns = String::from_iter(types().map(|(n, (kind, _))| format!(", c{n} {kind}")));
    let values =
        String::from_iter(types().map(|(n, (kind, value))| {
            format!(", case when (r * 1000)::int % 9 <> {n} % 9 then ({value})::{kind} end")
        }));
    format!(
        "create type mood as enum ('calm', 'cross');
         create table accounts (id int primary key, balance bigint);
         insert into accounts select n, 0 from generate_series(0, 99) n;
         create table journal (n bigint);
         create table tags (name text, weight int);
         alter table journal replica identity full;
         alter table tags replica identity full;
         create table kinds (a int, b text{columns}, primary key (a, b));
         create function kind(a int, b text, r float8) returns kinds language sql as $$ select a, b{values} $$;
         create table people (id int primary key, company text, age int, bio text);
         alter table people alter bio set storage external;
         create table bulk (id int primary key, body text);
         create table shifting (id int primary key, n int);
         create function any_column() returns name language sql as $$
             select attname from pg_attribute where attrelid = 'shifting'::regclass and attnum > 2 and not attisdropped
             order by random() limit 1 $$;
         create procedure shift(change text) language plpgsql as $$ begin
             if any_column() is not null then execute format('alter table shifting ' || change, any_column()); end if;
         end $$"
    )
}

pub struct Workload {
    working: Sender<()>,
    thread: JoinHandle<()>,
}

impl Workload {
    pub fn start(source: &Database, seed: u64) -> Workload {
        let (source, (working, stop)) = (source.handle(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            let mut random = StdRng::seed_from_u64(seed);
            while stop.recv_timeout(Duration::from_millis(60)) == Err(RecvTimeoutError::Timeout) {
                let seeding = format!("select setseed({});", random.random::<f32>());
                let script = String::from_iter((0..8).map(|_| transaction(&mut random)));
                // Only a server that is going or gone may refuse it.
                if let Err(error) = source.try_sql(&(seeding + &script)) {
                    assert!(error.contains("connection") || error.contains("FATAL"), "{error}");
                }
            }
        });
        Workload { working, thread }
    }

    pub fn stop(self) {
        drop(self.working);
        self.thread.join().expect("the workload failed");
    }
}

/// It moves money, which must always add up to zero, and leaves a line in the journal.
fn transaction(random: &mut StdRng) -> String {
    let (from, to, amount) = (random.random_range(0..100), random.random_range(0..100), random.random::<u16>());
    let changes = String::from_iter((0..random.random_range(1..5)).map(|_| change(random) + ";\n"));
    format!(
        "begin; update accounts set balance = balance - {amount} where id = {from}; {changes}
         update accounts set balance = balance + {amount} where id = {to}; insert into journal values ({amount} % 50); {};\n",
        if random.random_ratio(1, 20) { "rollback" } else { "commit" }
    )
}

fn change(random: &mut StdRng) -> String {
    let (id, other, r) = (random.random_range(0..60), random.random_range(0..60), random.random::<f64>());
    let company = match random.random_range(0..12) {
        0 => format!("'{}'", ["", "  ", "n/a"].choose(random).unwrap()),
        1 => "null".into(),
        _ => format!("md5('{r}')::uuid::text"),
    };
    let age = if random.random_ratio(1, 15) { -1 } else { other };
    let bio = format!("repeat(md5('{r}'), {})", if random.random_ratio(1, 3) { 200 } else { 1 });
    let column = format!("c{}", random.random::<u32>());
    let free = |table: &str, key: &str| format!("not exists (select from {table} where {key} = {other})");
    match random.random_range(0..1500) {
        0..1 => format!(
            "truncate bulk; insert into bulk select n, repeat(md5('{r}' || n), 8) from generate_series(1, 20000) n"
        ),
        1..2 => "update bulk set id = -id where id % 4 = 0".into(),
        2..3 => format!("truncate {}", ["people", "tags", "kinds"].choose(random).unwrap()),
        3..6 => format!("alter table shifting add {column} int"),
        6..7 => format!("alter table shifting add {column} int default {id}"),
        7..11 => "call shift('drop %I')".into(),
        11..13 => format!("call shift('rename %I to {column}')"),
        13..14 => "call shift('alter %I type bigint')".into(),
        14..100 => format!("insert into shifting (id, n) values ({id}, 0) on conflict (id) do update set n = {other}"),
        100..130 => format!(
            "do $$ begin execute format('update shifting set %I = {other} where id = {id}', coalesce(any_column(), 'n')); end $$"
        ),
        130..160 => format!("delete from shifting where id = {id}"),
        160..300 => format!("insert into kinds select * from kind({id}, 'k{}', {r}) on conflict do nothing", other % 2),
        300..380 => format!("update kinds set c5 = c5 / 2, c6 = md5('{r}'), c0 = not c0 where a = {id}"),
        380..420 => format!("update kinds set a = {other} where a = {id} and {}", free("kinds", "a")),
        420..500 => format!("delete from kinds where a = {id}"),
        500..760 => format!("insert into people values ({id}, {company}, {age}, {bio}) on conflict do nothing"),
        760..920 => format!("update people set company = {company} where id = {id}"),
        920..1020 => format!("update people set age = {age} where id = {id}"),
        1020..1060 => format!("update people set bio = {bio} where id = {id}"),
        1060..1200 => format!("update people set id = {other} where id = {id} and {}", free("people", "id")),
        1200..1290 => format!("delete from people where id = {id}"),
        1290..1310 => format!("savepoint here; delete from people where id > {id}; rollback to here"),
        1310..1400 => {
            format!("insert into tags select 't{}', nullif({other} % 3, 0) from generate_series(1, 2)", id % 8)
        }
        1400..1450 => format!(
            "update tags set weight = {other} % 3 where ctid = (select min(ctid) from tags where name = 't{}')",
            id % 8
        ),
        _ => format!("delete from tags where ctid in (select ctid from tags where name = 't{}' limit 4)", id % 8),
    }
}
