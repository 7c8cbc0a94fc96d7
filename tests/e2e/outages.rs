//! Whatever goes away is waited for, with the cause in `status`, and no row is blamed.

use spillway_tests::{Pair, Server, Signal, Spillway, until};

use crate::NOTES;

const MORE: &str = "insert into notes select max(id) + 1, 'more' from notes";

#[track_caller]
fn assert_recovers(spillway: &Spillway, pair: &Pair) {
    pair.source.sql(MORE);
    spillway.assert_mirrors(pair);
    until("the problem to clear", || spillway.status()["problem"].is_null());
    assert_eq!(spillway.table("public.notes")["ledger"]["drift"], 0);
}

#[test]
fn the_source_restarts_and_crashes() {
    let pair = Pair::on_own_servers(NOTES);
    let (server, spillway) = (&pair.source.server, Spillway::run(&pair));
    spillway.wait();

    for end in [Server::stop, Server::crash] {
        pair.source.sql(MORE);
        end(server);
        spillway.until_problem(&server.port().to_string());
        assert_eq!(spillway.status()["state"], "running");
        server.start();
        assert_recovers(&spillway, &pair);
    }
}

#[test]
fn the_target_restarts_and_crashes() {
    let pair = Pair::on_own_servers(NOTES);
    let (server, spillway) = (&pair.target.server, Spillway::run(&pair));
    spillway.wait();

    for end in [Server::stop, Server::crash] {
        pair.source.sql(MORE);
        end(server);
        pair.source.sql(MORE);
        spillway.until_problem(&server.port().to_string());
        spillway.call(&["wait", "main", "--timeout", "0.3"]).exits(4);
        until("the lag to show", || spillway.status()["lag_seconds"].as_f64() > Some(0.0));
        server.start();
        assert_recovers(&spillway, &pair);
    }
}

#[test]
fn what_wait_reported_survives_a_crash_of_the_target() {
    let pair = Pair::on_own_servers(NOTES);
    pair.target.server.restart_with(&["wal_writer_delay=10s"]);
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql(MORE);
    spillway.wait();

    spillway.stop(Signal::SIGKILL);
    pair.target.server.crash();
    pair.target.server.start();

    pair.source.assert_equals(&pair.target);
}

#[test]
fn the_source_is_released_while_the_target_is_down() {
    let pair = Pair::on_own_servers(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.target.server.stop();

    let end = pair.source.admin(&format!("{MORE}; select pg_current_wal_lsn()"));
    let passed = format!("select bool_and(confirmed_flush_lsn >= '{end}') from pg_replication_slots");
    until("the change log to take the change", || pair.source.admin(&passed) == "t");

    pair.target.server.start();
    assert_recovers(&spillway, &pair);
}

#[test]
fn a_later_start_waits_for_databases_that_are_down() {
    let pair = Pair::on_own_servers(NOTES);
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    spillway.stop(Signal::SIGTERM);
    let servers = [&pair.source.server, &pair.target.server];
    servers.iter().for_each(|server| server.stop());

    spillway.start_again();
    spillway.until_problem("127.0.0.1");

    servers.iter().for_each(|server| server.start());
    assert_recovers(&spillway, &pair);
}

#[test]
fn a_read_only_target_is_an_outage_and_no_fault_of_the_rows() {
    let pair = Pair::on_own_servers(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    pair.target.server.restart_as_standby();
    pair.source.sql(MORE);
    spillway.until_problem("read-only");
    assert_eq!(spillway.entries().len(), 0);

    pair.target.server.admin("select pg_promote()");
    assert_recovers(&spillway, &pair);
}

#[test]
fn connections_that_are_cut_come_back() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for database in [&pair.source, &pair.target] {
        pair.source.sql(MORE);
        database.disconnect_spillway();
        assert_recovers(&spillway, &pair);
    }
}

#[test]
fn the_agent_goes_away_and_then_the_controller() {
    let pair = Pair::new(NOTES);
    let mut spillway = Spillway::split(&pair);
    spillway.assert_mirrors(&pair);

    assert!(spillway.stop_agent(Signal::SIGTERM).success());
    pair.source.sql(MORE);
    spillway.until_problem("agent");
    spillway.start_agent(&pair.source);
    assert_recovers(&spillway, &pair);

    assert!(spillway.stop(Signal::SIGTERM).success());
    pair.source.sql(MORE);
    spillway.start_again();
    assert_recovers(&spillway, &pair);
}

#[test]
fn what_a_stopped_subscription_has_applied_outlasts_a_crash_of_the_target() {
    let pair = Pair::on_own_servers(crate::NOTES);
    // Or the server would soon write the commit by itself.
    pair.target.server.restart_with(&["wal_writer_delay=10s"]);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    pair.source.sql("insert into notes values (99, 'seen')");
    spillway_tests::until("the row to be seen", || pair.target.ids("notes").ends_with("99"));

    spillway.ok(&["subscription", "stop", "main"]);
    pair.target.server.crash();
    pair.target.server.start();

    pair.source.assert_equals(&pair.target);
}
