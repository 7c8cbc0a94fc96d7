//! Roles, and what each may call and see.

mod certificates;

use std::collections::BTreeMap;

use prost::Message;
use prost_types::FileDescriptorSet;
use spillway_proto::v1::agent_service_client::AgentServiceClient;
use spillway_proto::v1::*;
use spillway_support::client::{Channel, Controller};
use spillway_tests::{Pair, Spillway, list, text, until};
use tonic::codegen::tokio_stream;
use tonic::{Code, Request};

use crate::NOTES;
use crate::cluster::holds;

/// The least that each call needs. A call that is not here fails the test, so that somebody decides.
const NEEDS: [(&str, &str); 8] = [
    (
        "viewer",
        "GetStatus Wait ExportConfiguration ListPolicy ExplainPolicy ListEvents ListQuarantine SummarizeQuarantine \
         ListCursors ListLog GetRestartPoint ListAgents ListControllers GetTransform CreateSignIn SignOut \
         GetCaller GetCatalogue",
    ),
    ("viewer+rows", "GetQuarantineEntry StreamChanges"),
    (
        "operator",
        "StartSubscription StopSubscription RefreshTables ParkTable ResumeTable Verify Cutover SetPolicy ClearPolicy \
         RetryQuarantine DiscardQuarantine AcknowledgeCursor DropCursor RestartSource SetRestartPoint Doctor",
    ),
    ("operator+rows", "PreviewTransform Scan Inspect"),
    ("admin", "Apply DropSubscription DropSource TrimLog CreateToken ListTokens RevokeToken SetTransform"),
    ("admin+rows", "Backup Restore"),
    ("agent", "Attach Upload AwaitExaminations Report"),
    // A certificate, a controller's secret, and a sign-in link.
    ("nobody here", "Renew Sync Check Retire Examine SignIn"),
];

fn may(holder: &str, call: &str) -> bool {
    let needed = NEEDS.iter().find(|(_, calls)| calls.split(' ').any(|name| name == call)).map(|(needed, _)| *needed);
    let rank = |role: &str| ["viewer", "operator", "admin"].iter().position(|known| role.starts_with(known));
    match needed.or((call == "Join").then_some("join")).unwrap_or_else(|| panic!("what does {call} need?")) {
        "agent" => holder == "agent" || holder.starts_with("admin"),
        needed if rank(needed).is_none() => holder == needed,
        needed => rank(holder) >= rank(needed) && (holder.ends_with("+rows") || !needed.ends_with("+rows")),
    }
}

fn create(spillway: &Spillway, name: &str, options: &[&str]) -> String {
    spillway.ok(&[&["token", "create", name], options].concat()).stdout.trim().into()
}

/// A user on another machine, who has only the token.
fn holder_of(token: &str, spillway: &Spillway) -> Spillway {
    let mut user = Spillway::idle();
    user.set_variable("SPILLWAY_TOKEN", token);
    user.set_variable("SPILLWAY_CONTROLLER", spillway.address());
    user
}

async fn connect(spillway: &Spillway, token: &str) -> Channel {
    let mut controller = Controller::new(spillway.address(), Some(token.into())).unwrap();
    // Or the token in the data folder could be found.
    controller.data_dir = Some(spillway.path("public"));
    controller.connect().await.unwrap()
}

async fn call(channel: &Channel, path: &str, message: impl Message + 'static) -> Result<(), tonic::Status> {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<_, ()>::default();
    client.server_streaming(Request::new(message), path.parse().unwrap(), codec).await.map(drop)
}

fn with_tls() -> Spillway {
    let mut spillway = Spillway::idle();
    spillway.start(&["controller", "--tls"]);
    std::fs::create_dir(spillway.path("public")).unwrap();
    std::fs::copy(spillway.path("data/ca.crt"), spillway.path("public/ca.crt")).unwrap();
    spillway
}

#[tokio::test]
async fn every_call_is_refused_with_no_token_and_with_too_weak_a_role() {
    let spillway = with_tls();
    let mut tokens = BTreeMap::from([
        ("agent".to_owned(), create(&spillway, "agent", &["--role", "agent", "--source", "mine"])),
        ("join".to_owned(), create(&spillway, "join", &["--join", "--source", "mine"])),
    ]);
    for role in ["viewer", "operator", "admin"] {
        tokens.insert(role.into(), create(&spillway, &format!("a-{role}"), &["--role", role]));
        tokens.insert(format!("{role}+rows"), create(&spillway, &format!("b-{role}"), &["--role", role, "--rows"]));
    }
    let files = FileDescriptorSet::decode(spillway_proto::DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let calls: Vec<_> = services.flat_map(|it| it.method.iter().map(|call| (it.name(), call.name()))).collect();
    assert_eq!(calls.len(), NEEDS.iter().map(|(_, calls)| calls.split(' ').count()).sum::<usize>() + 1);

    let nobody = connect(&spillway, "").await;
    for (holder, token) in &tokens {
        let channel = connect(&spillway, token).await;
        for (service, name) in &calls {
            let path = format!("/spillway.v1.{service}/{name}");
            assert_eq!(call(&nobody, &path, ()).await.unwrap_err().code(), Code::Unauthenticated, "{path}");
            let answer = match *name {
                "AwaitExaminations" => call(&channel, &path, AwaitExaminationsRequest { source: "mine".into() }).await,
                _ => call(&channel, &path, ()).await,
            };
            let code = answer.map_or_else(|status| status.code(), |()| Code::Ok);
            assert_eq!(code == Code::PermissionDenied, !may(holder, name), "{holder} calls {path}: {code}");
            assert!(![Code::Unauthenticated, Code::Unimplemented].contains(&code), "{holder} calls {path}: {code}");
        }
    }
}

async fn attach(channel: &Channel, source: &str, protocols: [u32; 2]) -> Result<u32, tonic::Status> {
    let hello =
        Hello { source: source.into(), protocol: protocols[0], newest_protocol: protocols[1], ..Hello::default() };
    let hello = tokio_stream::once(AttachRequest { message: Some(attach_request::Message::Hello(hello)) });
    let first = AgentServiceClient::new(channel.clone()).attach(hello).await?.into_inner().message().await?;
    let Some(attach_response::Message::Assignment(assignment)) = first.unwrap().message else {
        panic!("no assignment")
    };
    Ok(assignment.protocol)
}

#[tokio::test]
async fn an_agent_cannot_write_to_the_source_of_another() {
    let spillway = with_tls();
    spillway.write("spillway.toml", "[sources.mine]\n[sources.theirs]");
    spillway.ok(&["apply", "-f", "spillway.toml"]);
    let channel = connect(&spillway, &create(&spillway, "db1", &["--role", "agent", "--source", "mine"])).await;

    assert!(attach(&channel, "mine", [1, 2]).await.is_ok());
    let header = UploadHeader { source: "theirs".into(), id: 1 };
    let upload = UploadRequest { message: Some(upload_request::Message::Header(header.clone())) };
    let report = ReportRequest { message: Some(report_request::Message::Header(header)) };
    let examinations = AwaitExaminationsRequest { source: "theirs".into() };
    let refusals = [
        attach(&channel, "theirs", [1, 2]).await.map(drop),
        call(&channel, "/spillway.v1.AgentService/Upload", upload).await,
        call(&channel, "/spillway.v1.AgentService/Report", report).await,
        call(&channel, "/spillway.v1.AgentService/AwaitExaminations", examinations).await,
    ];
    for refusal in refusals.map(Result::unwrap_err) {
        assert!(refusal.code() == Code::PermissionDenied && refusal.message().contains("`theirs`"), "{refusal}");
    }
}

#[tokio::test]
async fn agent_and_controller_agree_on_the_newest_protocol_that_both_speak() {
    let spillway = with_tls();
    spillway.write("spillway.toml", "[sources.a]\n[sources.b]\n[sources.c]");
    spillway.ok(&["apply", "-f", "spillway.toml"]);
    let channel = connect(&spillway, &create(&spillway, "db1", &["--role", "agent", "--source", "a,b,c"])).await;
    assert_eq!([attach(&channel, "a", [1, 0]).await.unwrap(), attach(&channel, "b", [1, 9]).await.unwrap()], [1, 2]);
    for (protocols, advice) in [([8, 9], "Upgrade the controller"), ([0, 0], "Upgrade the agent")] {
        assert!(attach(&channel, "c", protocols).await.unwrap_err().message().contains(advice));
    }
}

#[tokio::test]
async fn a_request_past_the_limit_is_refused_with_the_limit() {
    let spillway = with_tls();
    let channel = connect(&spillway, &create(&spillway, "ann", &["--role", "admin"])).await;
    let request =
        GetStatusRequest { subscription: "x".repeat(spillway_proto::MAX_REQUEST_BYTES), ..Default::default() };
    for path in ["GetStatus", "Apply"] {
        let refusal =
            call(&channel, &format!("/spillway.v1.ControlService/{path}"), request.clone()).await.unwrap_err();
        assert!(refusal.code() == Code::OutOfRange && refusal.message().contains("16777216"), "{path}: {refusal}");
    }
}

#[test]
fn row_data_is_a_permission_of_its_own_and_events_say_who_acted() {
    let pair = Pair::new(
        "create table users (id text primary key, company text); insert into users values ('k-hunter2', 'hunter2')",
    )
    .with_target("create table users (id text primary key, company uuid)");
    let spillway = Spillway::run_file(&(pair.configuration() + "log_sensitive_data = true"));
    spillway.wait();
    spillway.ok(&["events"]).mentions(&["hunter2"]);
    pair.target.sql("insert into users values ('extra-hunter2')");
    let (blind, seeing) =
        (create(&spillway, "bob", &["--role", "operator"]), create(&spillway, "ann", &["--role=viewer", "--rows"]));
    let (bob, ann) = (holder_of(&blind, &spillway), holder_of(&seeing, &spillway));

    for command in
        ["status", "events", "quarantine list main", "quarantine summary main", "verify main", "quarantine retry main"]
    {
        for form in [&[][..], &["--json"]] {
            bob.call(&[&Vec::from_iter(command.split(' '))[..], form].concat()).mentions(&["users"]).hides("hunter2");
        }
    }
    spillway.ok(&["policy", "set", "value", "park"]);
    pair.source.sql("insert into users values ('k2', 'hunter2')");
    assert!(text(&spillway.until_parked("public.users")["message"]).contains("hunter2"));
    for command in
        ["status", "status main --json", "events", "wait main", "cutover main --yes", "table park main users"]
    {
        bob.call(&Vec::from_iter(command.split(' '))).mentions(&["may see rows"]).hides("hunter2");
    }
    spillway.ok(&["policy", "clear", "value"]);
    spillway.ok(&["table", "resume", "main", "users"]);
    spillway.ok(&["subscription", "start", "main"]);
    spillway.wait();
    let admin = holder_of(&create(&spillway, "root", &["--role", "admin"]), &spillway);
    admin.call(&["token", "create", "me", "--role", "admin", "--rows"]).exits(1).mentions(&["--rows"]);
    for command in ["quarantine show main 1", "tail source", "scan main", "transform preview main"] {
        bob.call(&Vec::from_iter(command.split(' '))).exits(1).mentions(&["--rows"]).hides("hunter2");
    }
    ann.ok(&["quarantine", "list", "main"]).mentions(&["k-hunter2"]);
    ann.ok(&["quarantine", "show", "main", "1"]).mentions(&["'hunter2'"]);
    ann.call(&["tail", "source", "--cursor", "mine"]).exits(1).mentions(&["role operator"]);

    for command in
        ["quarantine discard main --yes", "policy set value park", "table refresh main users", "subscription stop main"]
    {
        bob.ok(&Vec::from_iter(command.split(' ')));
    }
    let events = spillway.json(&["events"]);
    let by = |actor: &str| {
        Vec::from_iter(list(&events).iter().filter(|it| it["actor"] == actor).map(|it| text(&it["kind"])))
    };
    assert_eq!(by("bob"), ["verify", "verify", "quarantine", "policy", "state", "state"]);
    assert_eq!(by("admin")[..3], ["access", "access", "policy"]);
    assert!(!holds(&spillway.path("data"), &blind) && !spillway.output().contains(&blind));
    spillway.ok(&["token", "list"]).mentions(&["bob", "operator", "by admin"]).hides(&blind);
}

#[test]
fn a_token_ends_when_it_is_revoked_or_expires_and_so_do_its_calls() {
    let pair = Pair::new(NOTES);
    let spillway = Spillway::run(&pair);
    spillway.wait();
    let ann = holder_of(&create(&spillway, "ann", &["--role", "viewer"]), &spillway);
    let mut follower = ann.command("spillway", &["events", "--follow"]);
    let log = std::fs::File::create(ann.path("log")).unwrap();
    let mut follower = spillway_tests::Process::spawn(follower.stdout(log.try_clone().unwrap()).stderr(log));
    let printed = || std::fs::read_to_string(ann.path("log")).unwrap();
    until("it to follow", || printed().contains("token ann was created"));

    spillway.call(&["token", "create", "ann", "--role", "admin"]).exits(1).mentions(&["there is a token `ann`"]);
    spillway.ok(&["token", "revoke", "ann", "--yes"]);
    until("its call to end", || follower.exited().is_some());
    assert!(printed().contains("`ann` was revoked at"), "{}", printed());
    ann.call(&["status"]).exits(1).mentions(&["revoked"]);

    let brief = holder_of(&create(&spillway, "ann", &["--role", "viewer", "--expires", "2s"]), &spillway);
    brief.call(&["events", "--follow"]).exits(1).mentions(&["expired"]);
    assert_eq!(spillway.json(&["token", "list"])[0]["state"], "expired");
    for wrong in
        ["x --role root", "x --role agent", "x --role viewer --source a", "Admin --role admin", "a/b --role viewer"]
    {
        spillway.call(&Vec::from_iter("token create".split(' ').chain(wrong.split(' ')))).exits(2);
    }
    spillway.call(&["token", "create", "x", "--join", "--source", "source"]).exits(1).mentions(&["--tls"]);
}

#[test]
fn a_restore_brings_back_tokens_and_the_authority_and_undoes_no_revocation() {
    let (spillway, replacement) = (with_tls(), with_tls());
    let token = create(&spillway, "ann", &["--role", "admin"]);
    let ann = holder_of(&token, &spillway);
    spillway.ok(&["backup", "before"]);
    spillway.ok(&["token", "revoke", "ann", "--yes"]);
    spillway.ok(&["restore", "before", "--yes"]);
    ann.call(&["status"]).exits(1).mentions(&["revoked"]);
    replacement.ok(&["restore", spillway.path("before").to_str().unwrap(), "--yes"]);
    holder_of(&token, &replacement).ok(&["status"]);
    replacement.ok(&["status"]);
}
