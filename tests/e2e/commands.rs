//! The names, JSON keys and exit codes that scripts depend on.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use spillway_tests::{Database, Outcome, Pair, Process, Signal, Spillway, binary, list, text};

use crate::NOTES;

#[track_caller]
fn assert_has_keys(object: &Value, keys: &str) {
    for key in keys.split(' ') {
        assert!(object.get(key).is_some(), "{key} is missing from {object:#}");
    }
}

#[test]
fn status_as_json() {
    let pair = Pair::new(&format!("{NOTES} create table loose (n int)"));
    let spillway = Spillway::run(&pair);
    spillway.wait();
    spillway.until_parked("public.loose");

    let everything = spillway.json(&["status"]);
    assert_eq!(everything["sources"][0]["name"], "source");
    let status = &everything["subscriptions"][0];
    assert_has_keys(status, "name state revision token lag_seconds fault tables source target problem warnings");
    assert_eq!([&status["name"], &status["state"], &status["source"]], ["main", "running", "source"]);
    assert_eq!((status["revision"].as_u64(), status["lag_seconds"].as_f64()), (Some(0), Some(0.0)));
    assert!(status["fault"].is_null() && status["problem"].is_null(), "{status:#}");

    let table = spillway.table("public.notes");
    assert_has_keys(&table, "name state quarantined fault ledger load");
    assert_has_keys(&table["ledger"], "captured applied quarantined filtered ignored covered pending drift");
    assert_has_keys(&spillway.table("public.loose")["fault"], "code class reason table column token message next_step");
    assert_eq!(spillway.json(&["status", "main"])["subscriptions"][0]["name"], "main");
    spillway.ok(&["status"]).mentions(&["main", "running", "public.notes", "mirroring", "public.loose", "parked"]);
}

#[test]
fn the_ledger_counts_every_change_and_survives_a_crash() {
    let pair = Pair::new(NOTES);
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    let token = text(&spillway.status()["token"]).to_owned();

    // Folding writes less than this, and the ledger still counts all of it.
    spillway.as_backlog(
        &pair,
        "insert into notes values (3, 'c'); update notes set body = 'x'; delete from notes where id > 1",
    );
    spillway.assert_mirrors(&pair);
    let ledger = spillway.table("public.notes")["ledger"].clone();
    assert_eq!([&ledger["captured"], &ledger["applied"], &ledger["drift"]], [2 + 1 + 3 + 2, 8, 0]);
    assert!(text(&spillway.status()["token"]) > token.as_str(), "tokens must sort");

    spillway.restart(Signal::SIGKILL);
    spillway.wait();
    assert_eq!(spillway.table("public.notes")["ledger"], ledger);
}

#[test]
fn every_command_takes_json() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run_file(&pair.configuration());

    for command in [
        "wait main",
        "apply -f spillway.toml",
        "quarantine list main",
        "subscription stop main",
        "table refresh main --all",
        "subscription start main",
        "subscription drop main --yes",
        "source drop source --yes",
    ] {
        let answer = spillway.json(&command.split(' ').collect::<Vec<_>>());
        assert!(answer.is_object() || answer.is_array(), "{command}: {answer}");
    }
}

#[test]
fn wrong_usage_exits_2_and_names_what_is_wrong() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    for (command, culprit) in [
        ("stauts", "status"),
        ("status mian", "mian"),
        ("wait mian", "mian"),
        ("wait main --timeout soon", "timeout"),
        ("quarantine list mian", "mian"),
        ("subscription stop mian", "mian"),
        ("source drop sauce --yes", "sauce"),
        ("table refresh main public.nodes", "public.nodes"),
        ("table refresh main", "--all"),
    ] {
        spillway.call(&command.split(' ').collect::<Vec<_>>()).exits(2).mentions(&[culprit]);
    }
    Spillway::idle().try_start(&["run", "--source", &pair.source.url()]).exits(2).mentions(&["--target"]);
}

#[test]
fn with_no_controller_status_fails_and_wait_waits() {
    let pair = Pair::new(NOTES);
    let mut spillway = Spillway::idle();
    spillway.call(&["status"]).exits(1).mentions(&[spillway.address()]);
    spillway.call(&["wait", "main", "--timeout", "1"]).exits(4);

    let mut wait = spillway.command("spillway", &["wait", "main", "--timeout", "60"]);
    let mut early = Process::spawn(wait.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()));
    spillway.start(&["run", "--source", &pair.source.url(), "--target", &pair.target.url()]);

    assert!(early.finish(Duration::from_secs(60)).success());
    pair.source.assert_equals(&pair.target);
}

#[test]
fn the_controller_is_the_first_of_several_addresses_that_answers() {
    let (mut spillway, mut gone) = (Spillway::idle(), Spillway::idle());
    spillway.start(&["controller"]);
    gone.start(&["controller"]);
    gone.stop(Signal::SIGTERM);

    let addresses = format!("{},http://{}", gone.address(), spillway.address());
    assert_eq!(list(&spillway.json(&["status", "--controller", &addresses])["subscriptions"]).len(), 0);
}

#[test]
fn table_patterns_choose_tables_and_one_that_matches_nothing_is_warned_about() {
    let pair = Pair::new(&format!(
        "{NOTES} create schema sales;
         create table sales.q1 (id int primary key); create table sales.plan (id int primary key);"
    ));
    let spillway = Spillway::run_with(&pair, &["--tables", "PUBLIC.Notes, sales.q?,pubilc.*"]);
    spillway.wait();

    assert_eq!(pair.target.table_names(), ["notes", "sales.q1"]);
    assert!(spillway.status()["warnings"].to_string().contains("pubilc.*"));
    spillway_tests::until("the warning in the log", || spillway.output().contains("pubilc.*"));
}

#[test]
fn a_second_process_on_a_data_folder_is_refused() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();

    let second = Spillway::idle();
    std::os::unix::fs::symlink(spillway.path("data"), second.path("data")).unwrap();
    second.try_start(&["controller"]).exits(1).mentions(&["data", "another"]);

    pair.source.sql("delete from notes where id = 1");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_port_that_is_taken_is_named_with_the_way_out() {
    let spillway = Spillway::idle();
    let _squatter = std::net::TcpListener::bind(spillway.address()).unwrap();
    spillway.try_start(&["controller"]).exits(1).mentions(&[spillway.address(), "--listen"]);
}

#[test]
fn run_refuses_the_data_folder_of_another_pair() {
    let pair = Pair::new(NOTES);
    let (other_source, other_target) =
        (Database::create(&pair.source.server, ""), Database::create(&pair.target.server, ""));
    let mut spillway = Spillway::run(&pair);
    spillway.wait();
    spillway.stop(Signal::SIGTERM);

    for (source, target) in [(&other_source, &pair.target), (&pair.source, &other_target)] {
        spillway
            .try_start(&["run", "--source", &source.url(), "--target", &target.url()])
            .exits(2)
            .mentions(&["--data-dir"]);
    }

    let respelled = pair.source.url().replace("postgres://", "postgresql://") + "?sslmode=disable";
    spillway.start(&["run", "--source", &respelled, "--target", &pair.target.url()]);
    spillway.assert_mirrors(&pair);
}

/// The linker would take jemalloc's own, empty settings without a word.
#[test]
fn both_programs_carry_the_allocators_settings() {
    for name in ["spillway", "spillway-agent"] {
        let mut program = Command::new(binary(name));
        program.arg("--version").env("_RJEM_MALLOC_CONF", "confirm_conf:true");
        Outcome::of(&mut program, "", Duration::from_secs(60)).exits(0).mentions(&["Set conf value: narenas:1"]);
    }
}
