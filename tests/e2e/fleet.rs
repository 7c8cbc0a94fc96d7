//! Many agents and subscriptions from one command line.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use spillway_tests::{Outcome, Pair, Signal, Spillway, list, text, until, until_some};

use crate::NOTES;

/// Source `fromN` and subscription `toN` for each pair. `more` gives the source's further settings.
pub fn several(pairs: &[Pair], more: impl Fn(usize) -> &'static str) -> String {
    let one = |(n, pair): (usize, &Pair)| {
        format!(
            "[sources.from{n}]\nurl = '{}'\n{}\n[targets.at{n}]\nurl = '{}'\n\
             [subscriptions.to{n}]\nsource = 'from{n}'\ntarget = 'at{n}'\n",
            pair.source.url(),
            more(n),
            pair.target.url()
        )
    };
    pairs.iter().enumerate().map(one).collect()
}

/// Each agent's name and the state of its one source.
fn agents(spillway: &Spillway) -> Vec<String> {
    let listed = spillway.json(&["agent", "list"]);
    list(&listed["agents"])
        .iter()
        .map(|it| format!("{} {}", text(&it["name"]), text(&it["sources"][0]["state"])))
        .collect()
}

#[test]
fn of_two_agents_one_mines_and_the_other_takes_over_when_it_dies() {
    let pair = Pair::new(NOTES);
    let (mut spillway, mut spare) = (Spillway::idle(), Spillway::idle());
    spillway.set_variable("SPILLWAY_NAME", "first");
    spillway.start(&["controller"]);
    spillway.write("spillway.toml", &format!("[sources.source]\n{}", pair.target_and_subscription()));
    spillway.ok(&["apply", "-f", "spillway.toml"]);
    spillway.ok(&["agent", "list"]).mentions(&["Sources with no agent: source"]);
    spillway.start_agent(&pair.source);
    spillway.wait();
    spare.set_variable("SPILLWAY_NAME", "spare");
    spare.set_variable(
        "SPILLWAY_TOKEN",
        spillway.ok(&["token", "create", "db1", "--role=AGENT", "--source=source"]).stdout.trim(),
    );
    spare.start_agent_dialling(spillway.address(), &pair.source.url());
    until("one to stand by", || agents(&spillway) == ["first active", "spare standby"]);
    let listed = spillway.json(&["agent", "list"]);
    assert_eq!([&listed["agents"][1]["identity"], &listed["agents"][1]["version"]], ["db1", spillway_proto::VERSION]);
    assert!(listed["agents"][0]["lag_seconds"].is_number() && listed["agents"][1]["lag_seconds"].is_null());
    assert!(!spare.output().contains("WARN"), "{}", spare.output());

    let loaded = pair.target.row_versions("notes");
    spillway.stop_agent(Signal::SIGKILL);
    pair.source.sql("insert into notes values (3, 'third')");
    spillway.assert_mirrors(&pair);
    assert_eq!(agents(&spillway), ["first gone", "spare active"]);
    assert_eq!(pair.target.row_versions("notes")[..2], loaded);
    until_some("the source's log to be measured", || spillway.json(&["status"])["sources"][0]["held_bytes"].as_u64());
}

fn names(values: &Value, key: &str) -> String {
    Vec::from_iter(list(values).iter().map(|value| text(&value[key]))).join(" ")
}

#[test]
fn a_selector_chooses_by_the_labels_of_subscriptions_and_their_sources() {
    let pairs = [(); 3].map(|()| Pair::new(NOTES));
    let configuration = several(&pairs, |n| {
        ["labels = { env = 'prod', team = 'shop' }", "labels = { env = 'prod' }", "labels = { env = 'prod' }"][n]
    });
    let spillway = Spillway::run_file(&(configuration + "labels = { Env = 'test' }"));
    ["to0", "to1", "to2"].iter().for_each(|name| drop(spillway.wait_for(name)));
    let shown = |selector: &str| names(&spillway.json(&["status", "--selector", selector])["subscriptions"], "name");
    assert_eq!(["env=prod", " ENV = Prod, !team", "env!=prod", "tier"].map(shown), ["to0 to1", "to1", "to2", ""]);
    assert_eq!(spillway.status_of("to2")["labels"], json!({"Env": "test"}));

    assert_eq!(names(&spillway.json(&["subscription", "stop", "-l", "env=prod"]), "subscription"), "to0 to1");
    assert_eq!(names(&spillway.json(&["status"])["subscriptions"], "state"), "stopped stopped running");
    spillway.ok(&["policy", "set", "value", "park", "-l", "env=prod"]);
    assert_eq!(names(&spillway.json(&["policy", "explain", "value", "-l", "env"]), "action"), "park park quarantine");
    pairs.iter().for_each(|pair| drop(pair.target.sql("delete from notes")));
    spillway.ok(&["table", "refresh", "-l", "team=shop", "public.notes", "--differential"]);
    spillway.ok(&["subscription", "start", "-l", "env=prod"]).mentions(&["to0", "to1"]);
    ["to0", "to1"].iter().for_each(|name| drop(spillway.wait_for(name)));
    assert_eq!(pairs.each_ref().map(|pair| pair.target.ids("notes")), ["1 2", "", ""]);

    spillway.call(&["table", "refresh", "-l", "env=prod", "nothing"]).exits(1).mentions(&["2 of 2", "no table"]);
    for (selector, mistake) in [("env=staging", "no subscription"), ("env=", "not of the form"), (" ", "blank")] {
        spillway.call(&["subscription", "stop", "-l", selector]).exits(2).mentions(&[mistake]);
    }
    spillway.call(&["subscription", "stop", "to2", "-l", "env=prod"]).exits(2).mentions(&["not both"]);
    spillway.write("wrong.toml", "[sources.from0]\nlabels = { 'a b' = 'c' }");
    spillway.call(&["apply", "-f", "wrong.toml"]).exits(2).mentions(&["labels", "`a b`"]);
}

#[test]
fn contexts_keep_each_fleets_address_and_token_apart() {
    let fleets = ["prod", "test"].map(|name| {
        let mut fleet = Spillway::idle();
        fleet.start(&["controller", "--tls", "--name", name]);
        let token = fleet.ok(&["token", "create", "ann", "--role", "admin"]).stdout;
        (fleet, token)
    });
    let user = Spillway::idle();
    let run = |arguments: &[&str], token: &str| {
        let mut command = user.command("spillway", arguments);
        Outcome::of(command.env_remove("SPILLWAY_CONTROLLER").env("SPILLWAY_TOKEN", token), "", Duration::from_secs(60))
    };
    user.write("token", &format!("\u{feff}{}\r\n", fleets[1].1.trim()));
    run(&["context", "set", "prod", "--controller", fleets[0].0.address()], &fleets[0].1).exits(0);
    run(&["context", "set", "test", "--controller", fleets[1].0.address(), "--token-file", "token"], "").exits(0);
    run(&["context", "use", "prod"], "").exits(0);
    let reached =
        |more: &[&str]| run(&[&["controller", "list", "--json"], more].concat(), "").exits(0).json()[0]["name"].clone();
    assert_eq!([reached(&[]), reached(&["--context", "test"])], ["prod", "test"]);
    run(&["context", "list"], "").exits(0).mentions(&["*  prod", "test"]).hides(fleets[0].1.trim());
    run(&["token", "revoke", "ann"], "").exits(2).mentions(&["In context prod"]);
    run(&["status", "--controller", fleets[0].0.address()], "").exits(1);
    run(&["status", "--context", "staging"], "").exits(2).mentions(&["prod, test"]);
    let file = user.path(".config/spillway/contexts.toml");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    run(&["context", "remove", "prod"], "").exits(0);
    assert!(!fs::read_to_string(file).unwrap().contains("spw_"));
}

#[test]
fn bash_completes_a_command() {
    let script = Spillway::idle().ok(&["completions", "Bash"]).stdout;
    let ask = "COMP_WORDS=(spillway token cr); COMP_CWORD=2; _spillway spillway cr token; echo ${COMPREPLY[@]}";
    let completed = Outcome::of(&mut Command::new("bash"), &format!("{script}\n{ask}"), Duration::from_secs(60));
    assert_eq!(completed.exits(0).stdout.trim(), "create");
}

#[test]
fn a_data_folder_in_a_newer_format_is_refused_untouched() {
    let mut spillway = Spillway::idle();
    spillway.start(&["controller"]);
    spillway.stop(Signal::SIGKILL);
    spillway.write("data/format", "2\n");
    fs::create_dir(spillway.path("data/scratch")).unwrap();
    let files = || {
        let entries = fs::read_dir(spillway.path("data")).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeMap::from_iter(entries.map(|path| (path.clone(), fs::read(path).ok())))
    };
    let before = files();
    spillway.try_start(&["controller"]).exits(1).mentions(&["format \"2\"", "Nothing in it was changed"]);
    assert!(files() == before);
}
