//! Three controllers under pgbench: one dies, one freezes, etcd and the object store go away.

mod fleet;
mod moving;

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use prost::Message;
use serde_json::Value;
use spillway_tests::{Cluster, Pair, Process, S3, Signal, http, list, text, until};

pub use self::fleet::holds;

const HISTORY: &str = "select count(*) from pgbench_history";
const CHECKPOINT: &str = "select epoch, fence from spillway.checkpoints";
/// Many times the life of a lease, and longer than any request waits.
const OUTAGE: Duration = Duration::from_secs(60);

/// A separate agent, a workload that has been flowing for a while, and one row in quarantine.
fn under_load(s3: Option<S3>) -> (Cluster, Pair, Process) {
    let pair = Pair::on_own_servers("create table users (id int primary key, company text)");
    pair.source.pgbench(&["--initialize", "--quiet"]);
    pair.source
        .sql("alter table pgbench_history replica identity full; delete from pgbench_accounts where aid > 20000");
    let pair = pair.with_target("create table users (id int primary key, company uuid)");
    let mut cluster = Cluster::start(s3);
    cluster.client.declare_for_agent(&pair.target_and_subscription());
    cluster.client.start_agent_dialling(&cluster.addresses(), &pair.source.url());
    cluster.client.wait();
    pair.source.sql("insert into users values (1, '')");
    let workload = pair.source.pgbench_in_background(50);
    until_it_flows(&pair);
    (cluster, pair, workload)
}

fn count(database: &spillway_tests::Database) -> u64 {
    database.sql(HISTORY).parse().unwrap()
}

/// Until the target has changes that the source has yet to make.
#[track_caller]
fn until_it_flows(pair: &Pair) {
    let wanted = count(&pair.source) + 20;
    until("new changes to arrive", || count(&pair.target) >= wanted);
}

fn events(cluster: &Cluster, kind: &str) -> Vec<Value> {
    list(&cluster.client.json(&["events"])).iter().filter(|event| event["kind"] == kind).cloned().collect()
}

/// The entry is still there, heals, and nothing was loaded a second time.
#[track_caller]
fn assert_nothing_lost(cluster: &Cluster, pair: &Pair) {
    assert_eq!(cluster.client.quarantined(), ["1 invalid_uuid"]);
    assert_eq!(cluster.client.show(&cluster.client.entries()[0])["row"]["company"], "");
    pair.source.sql("update users set company = null");
    cluster.client.assert_mirrors(pair);
    assert_eq!([events(cluster, "fault").len(), events(cluster, "refresh").len()], [1, 5]);
}

#[test]
fn the_owner_is_killed_and_its_disk_deleted_twice() {
    let (mut cluster, pair, workload) = under_load(Some(S3::start()));
    let revision = cluster.etcd.revision();
    until_it_flows(&pair);
    assert_eq!(cluster.etcd.revision(), revision, "etcd is written as changes flow");

    for round in 0..2 {
        let owner = cluster.owner("source");
        // Changes that the source has been told to forget, and that only the change log has.
        if round == 1 {
            cluster.client.ok(&["subscription", "stop", "main"]);
            let wanted = count(&pair.target) + 20;
            until("a backlog", || count(&pair.source) >= wanted);
            let written = pair.source.sql("select pg_current_wal_lsn()");
            let confirmed = format!("select confirmed_flush_lsn >= '{written}' from pg_replication_slots");
            until("the source to be acknowledged", || pair.source.sql(&confirmed) == "t");
        }
        cluster.controllers[owner].stop(Signal::SIGKILL);
        fs::remove_dir_all(cluster.controllers[owner].path("data")).unwrap();
        if round == 1 {
            cluster.client.ok(&["subscription", "start", "main"]);
        }
        until_it_flows(&pair);
        assert_ne!(cluster.owner("source"), owner);
    }
    pair.source.stop_pgbench(workload);
    assert_nothing_lost(&cluster, &pair);
}

/// The start of an entry in a source's vault.
#[derive(Message)]
struct Entry {
    #[prost(uint64, tag = "2")]
    epoch: u64,
}

#[test]
fn an_owner_that_was_frozen_past_its_lease_writes_nothing() {
    let (cluster, pair, workload) = under_load(None);
    let (frozen, before) = (&cluster.controllers[cluster.owner("source")], pair.target.sql(CHECKPOINT));
    // It is frozen with a batch in hand.
    let mut blocker = pair.target.session();
    blocker.sql("begin; lock table pgbench_history");
    until("a batch to wait", || pair.target.admin("select count(*) > 0 from pg_locks where not granted") == "t");
    frozen.signal(Signal::SIGSTOP);
    blocker.sql("rollback");
    until("another owner", || pair.target.sql(CHECKPOINT) != before);
    until_it_flows(&pair);
    pair.source.stop_pgbench(workload);
    cluster.client.wait();

    let tables = ["pgbench_branches", "pgbench_tellers", "pgbench_history"];
    let target = || {
        (pair.target.sql(CHECKPOINT), tables.map(|table| pair.target.rows(&format!("select xmin, ctid from {table}"))))
    };
    let (settled, owner) = (target(), cluster.owner("source"));
    frozen.signal(Signal::SIGCONT);
    until("it to notice", || frozen.output().contains("no longer run here"));
    cluster.until_members(3);

    assert_eq!((target(), cluster.owner("source")), (settled, owner));
    let files = fs::read_dir(cluster.shared_disk().join("sources/source/entries")).unwrap();
    let entries: std::collections::BTreeMap<_, _> =
        files.flatten().filter_map(|file| Some((file.file_name(), fs::read(file.path()).ok()?))).collect();
    let epochs: Vec<_> = entries.values().map(|bytes| Entry::decode(&bytes[..]).unwrap().epoch).collect();
    assert!(epochs.is_sorted() && epochs[0] < epochs[epochs.len() - 1], "{epochs:?}");
    frozen.ok(&["status", "main"]).mentions(&["running"]);
    assert_nothing_lost(&cluster, &pair);
}

#[test]
fn etcd_is_away_for_a_minute() {
    let (mut cluster, pair, workload) = under_load(None);
    cluster.etcd.kill();
    for controller in &cluster.controllers {
        until("it not to be ready", || http(controller.address(), "GET /readyz", "").unwrap().0 == 503);
        assert_eq!(http(controller.address(), "GET /healthz", "").unwrap().0, 200);
    }
    cluster.client.until_problem("etcd");
    cluster.client.call(&["policy", "set", "value", "stop"]).exits(1).mentions(&["etcd"]);
    sleep(OUTAGE);
    cluster.etcd.start_again();
    until_it_flows(&pair);
    pair.source.stop_pgbench(workload);
    assert_nothing_lost(&cluster, &pair);
}

#[test]
fn the_object_store_is_away_for_a_minute() {
    let (cluster, pair, workload) = under_load(Some(S3::start()));
    let s3 = cluster.s3.as_ref().unwrap();
    s3.signal(Signal::SIGSTOP);
    let written = pair.source.sql("insert into users values (2, null); select pg_current_wal_lsn()");
    sleep(OUTAGE);
    cluster.client.until_problem("object store");
    assert_eq!(pair.source.sql(&format!("select confirmed_flush_lsn < '{written}' from pg_replication_slots")), "t");
    assert_eq!(text(&cluster.client.json(&["policy", "set", "table", "stop"])["action"]), "stop");
    s3.signal(Signal::SIGCONT);
    until_it_flows(&pair);
    pair.source.stop_pgbench(workload);
    assert_nothing_lost(&cluster, &pair);
    until("the event to be recorded after all", || events(&cluster, "policy").len() == 1);
}
