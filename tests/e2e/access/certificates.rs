//! TLS, and agents that are known by their certificates.

use std::fs;
use std::time::Duration;

use spillway_tests::{Authority, Outcome, Pair, Signal, Spillway, until};

use super::{create, holder_of};
use crate::NOTES;

fn flows(pair: &Pair, spillway: &Spillway) {
    pair.source.sql("insert into notes select max(id) + 1 from notes");
    spillway.assert_mirrors(pair);
}

#[test]
fn a_listener_off_loopback_needs_tls_unless_told_otherwise() {
    let spillway = Spillway::idle();
    let open = spillway.address().replace("127.0.0.1", "0.0.0.0");
    let controller = |more: &[&str]| spillway.command("spillway", &[&["controller", "--listen", &open], more].concat());
    Outcome::of(&mut controller(&[]), "", Duration::from_secs(60)).exits(2).mentions(&[
        "needs TLS",
        "--tls",
        "--insecure",
    ]);
    for option in ["--insecure", "--tls"] {
        let _running = spillway_tests::Process::spawn(controller(&[option]).stderr(std::process::Stdio::null()));
        until("it to answer", || spillway.call(&["status"]).code == Some(0));
        let plain = spillway.call(&["status", "--controller", &format!("http://{}", spillway.address())]);
        assert_eq!(plain.code == Some(0), option == "--insecure", "{}", plain.printed());
    }
}

#[test]
fn a_token_is_not_shown_to_a_controller_that_its_fingerprint_does_not_name() {
    let [ours, impostor] = [(); 2].map(|()| super::with_tls());
    let token = create(&ours, "ann", &["--role", "viewer"]);
    holder_of(&token, &ours).ok(&["status"]);
    holder_of(&token, &impostor)
        .call(&["status"])
        .exits(1)
        .mentions(&["certificate", "--tls-ca"])
        .hides("refused the token");
}

#[test]
fn an_agent_joins_once_renews_its_certificate_and_is_revoked() {
    let (pair, mut spillway) = (Pair::new(NOTES), super::with_tls());
    spillway.declare_for_agent(&pair.target_and_subscription());
    let (mut machine, mut thief) = (Spillway::idle(), Spillway::idle());
    let token = create(&spillway, "db1", &["--join", "--source", "source", "--certificate-life", "20s"]);
    [&mut machine, &mut thief].iter_mut().for_each(|it| it.set_variable("SPILLWAY_JOIN_TOKEN", &token));
    machine.start_agent_dialling(spillway.address(), &pair.source.url());
    flows(&pair, &spillway);
    assert_eq!(spillway.json(&["token", "list"])[0]["state"], "joined");

    let mut second =
        thief.command("spillway-agent", &["--controller", spillway.address(), "--source", "source=host=x"]);
    Outcome::of(&mut second, "", Duration::from_secs(60)).exits(2).mentions(&["used by another agent"]);
    let mut twin = machine.command("spillway-agent", &["--source", "source=host=x"]);
    Outcome::of(&mut twin, "", Duration::from_secs(60)).exits(2).mentions(&["another agent keeps", "--identity"]);
    holder_of(&token, &spillway).call(&["status"]).exits(1).mentions(&["join token"]);

    let file = machine.path("state/spillway-agent/agent.pem");
    let first = fs::read(&file).unwrap();
    until("a renewal", || fs::read(&file).unwrap() != first);
    // Both ends start again, the agent with no token at all.
    machine.stop_agent(Signal::SIGTERM);
    spillway.restart(Signal::SIGKILL);
    machine.set_variable("SPILLWAY_JOIN_TOKEN", "");
    machine.start_agent_dialling(spillway.address(), &pair.source.url());
    flows(&pair, &spillway);

    spillway.ok(&["agent", "revoke", "db1", "--certificate", "--yes"]);
    spillway.until_problem("no agent");
    until("it to be told", || machine.output().contains("`db1` was revoked"));
    machine.stop_agent(Signal::SIGTERM);
    machine.set_variable("SPILLWAY_JOIN_TOKEN", &create(&spillway, "db1", &["--join", "--source", "source"]));
    machine.start_agent_dialling(spillway.address(), &pair.source.url());
    flows(&pair, &spillway);
}

#[test]
fn a_companys_authority_serves_both_ends_and_its_certificates_change_with_no_restart() {
    let (pair, [old, new, stranger]) = (Pair::new(NOTES), ["old", "new", "stranger"].map(Authority::named));
    let (mut spillway, mut machine) = (Spillway::idle(), Spillway::idle());
    let install = |spillway: &Spillway, files: [String; 2], authority: &Authority| {
        for (from, to) in files.iter().chain([&authority.root_file()]).zip(["cert", "key", "ca"]) {
            fs::copy(from, spillway.path(to)).unwrap();
        }
    };
    for end in [&mut spillway, &mut machine] {
        [("SPILLWAY_TLS_CERT", "cert"), ("SPILLWAY_TLS_KEY", "key"), ("SPILLWAY_TLS_CA", "ca")]
            .iter()
            .for_each(|(name, file)| end.set_variable(name, file));
    }
    install(&spillway, old.issue_files("127.0.0.1", &[]), &old);
    spillway.start(&["controller"]);
    spillway.declare_for_agent(&pair.target_and_subscription());

    install(&machine, stranger.issue_files("db1", &["source"]), &old);
    machine.start_agent_dialling(spillway.address(), &pair.source.url());
    until("a stranger to be refused", || machine.output().contains("WARN"));
    install(&machine, old.issue_files("db1", &["another"]), &old);
    until("the source to be refused", || machine.output().contains("may not serve source `source`"));
    assert_eq!(spillway.json(&["agent", "list"])["unserved"][0], "source");
    install(&machine, old.issue_files("db1", &["source"]), &old);
    flows(&pair, &spillway);

    let loaded = pair.target.row_versions("notes");
    fs::write(spillway.path("key"), "half copied").unwrap();
    spillway.ok(&["status"]);
    install(&spillway, new.issue_files("127.0.0.1", &[]), &new);
    spillway.call(&["status", "--tls-ca", &old.root_file()]).exits(1).mentions(&["certificate"]);
    spillway.ok(&["agent", "revoke", "DB1", "--certificate", "--yes"]);
    spillway.until_problem("no agent");
    install(&machine, new.issue_files("db1", &["source"]), &new);
    until("the name to be refused", || machine.output().contains("`db1` was revoked"));
    install(&machine, new.issue_files("db2", &["source"]), &new);
    flows(&pair, &spillway);
    assert_eq!(pair.target.row_versions("notes")[..3], loaded);

    // Both authorities have issued a certificate to this name.
    let mut joined = Spillway::idle();
    joined.set_variable("SPILLWAY_JOIN_TOKEN", &create(&spillway, "db2", &["--join", "--source", "source"]));
    joined.set_variable("SPILLWAY_TLS_CA", &new.root_file());
    joined.start_agent_dialling(spillway.address(), &pair.source.url());
    until("it to stand by", || joined.output().contains("stands by"));
    spillway.ok(&["agent", "revoke", "db2", "--certificate", "--yes"]);
    until("both to be refused", || [&machine, &joined].iter().all(|end| end.output().contains("`db2` was revoked")));
}
