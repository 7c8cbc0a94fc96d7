//! Declaring, exporting and replacing a transform.

use spillway_proto::v1::control_service_client::ControlServiceClient;
use spillway_proto::v1::{ApplyRequest, ExportConfigurationRequest, TransformFile};
use spillway_tests::{Gate, Pair, Spillway, assert_mentions, until};
use tonic::transport::Channel;

use super::{apply, declare, for_each_row, run, words};

const BROKEN: &str = "def transform(table, rows):\n    return rows\n  )\n";

/// Applies the stored configuration with another transform, as a program would.
#[tokio::main]
async fn send(spillway: &Spillway, transform: TransformFile) -> tonic::Result<()> {
    let token = std::fs::read_to_string(spillway.path("data/token")).unwrap();
    let channel = Channel::from_shared(format!("http://{}", spillway.address())).unwrap().connect().await.unwrap();
    let mut client = ControlServiceClient::with_interceptor(channel, |mut request: tonic::Request<()>| {
        request.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
        Ok(request)
    });
    let mut configuration =
        client.export_configuration(ExportConfigurationRequest {}).await?.into_inner().configuration;
    configuration.as_mut().unwrap().subscriptions.get_mut("main").unwrap().transform = Some(transform);
    client.apply(ApplyRequest { configuration, ..Default::default() }).await.map(drop)
}

#[test]
fn a_file_with_a_mistake_is_refused_at_every_door_and_an_export_keeps_the_stored_code() {
    let pair = Pair::new(crate::NOTES);
    let mut spillway = Spillway::idle();
    declare(&spillway, &pair, BROKEN, "");
    spillway.try_start(&words("run -f spillway.toml")).exits(2).mentions(&["fix.py", "line 3"]);
    assert!(!spillway.path("data").exists() && pair.source.slots().is_empty());

    let code = for_each_row("\n    row['body'] = \"it's \\\"é\\\"\"");
    declare(&spillway, &pair, &code, "");
    spillway.start(&words("run -f spillway.toml"));
    let export = || spillway.ok(&words("config export")).stdout;
    let by_name = export();
    assert!(by_name.contains("fix.py\"") && !by_name.contains("def "), "{by_name}");
    spillway.write("export.toml", &by_name);
    spillway.ok(&words("apply -f export.toml")).mentions(&["Nothing to change"]);

    spillway.write("fix.py", BROKEN);
    spillway.call(&words("apply -f spillway.toml")).exits(2).mentions(&["main", "fix.py", "line 3"]);
    spillway.call(&words("transform preview main -f fix.py")).exits(2).mentions(&["fix.py", "line 3"]);
    let refusal =
        send(&spillway, TransformFile { path: "sent.py".into(), code: BROKEN.into(), ..TransformFile::default() })
            .unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    assert_mentions(refusal.message(), &["sent.py", "line 3"]);

    spillway.write("export.toml", &export());
    spillway.ok(&words("apply -f export.toml")).mentions(&["Nothing to change"]);
    spillway.wait();
    assert_eq!(pair.target.rows("select distinct body from notes"), ["it's \"é\""]);
}

#[test]
fn a_load_under_way_ends_with_rows_of_the_new_transform_only() {
    let pair = Pair::on_own_servers(
        "create table t (id int primary key, version int, pad text);
         insert into t select n, 0, repeat('x', 500) from generate_series(1, 6000) n",
    );
    let pair = pair.with_dumped_schema();
    // A row that the target refuses makes the load commit those before it, and then it comes to the gate.
    let mut gate = Gate::before(&pair.target, "t");
    pair.target.sql(
        "alter table t drop constraint t_check;
         alter table t add check (case when id = 6000 then public.passes() else (id, version) <> (3000, 1) end)",
    );
    gate.close();
    let version = |number| for_each_row(&format!("\n    row['version'] = {number}"));
    let spillway = run(&pair, &version(1), "");
    gate.until_reached();
    until("rows of the first version", || pair.target.sql("select count(*) > 0 from t where version = 1") == "t");

    apply(&spillway, &pair, &version(2), "");
    gate.open();
    assert_eq!(spillway.quarantined(), [""; 0]);
    assert_eq!(pair.target.rows("select version, count(*) from t group by 1"), ["2|6000"]);
}

#[test]
fn endless_loops_do_not_keep_the_operator_from_being_heard() {
    let pair = Pair::new("create table t (id int primary key); create table other (id int primary key)");
    let endless = for_each_row(
        // Some rows come near the limit and pass, so that it is not cut for the others.
        "
    turns = 0
    while table == 'public.t' and (row['id'] % 4 or turns < 100000):
        turns += 1",
    );
    let spillway = run(&pair, &endless, "");
    spillway.wait();
    pair.source.sql("insert into t select generate_series(1, 20000); insert into other values (1)");
    spillway.until_problem("the transform is slow on the rows of public.t");
    spillway.ok(&words("subscription stop main"));
    spillway.ok(&words("subscription start main"));
    spillway.until_problem("the transform is slow");
    spillway.ok(&words("table park main t"));
    until("the other table to flow", || pair.target.ids("other") == "1");

    spillway.ok(&words("table refresh main t"));
    until("the load to begin", || spillway.table("public.t")["load"]["step"] == "copying");
    apply(&spillway, &pair, &for_each_row(""), "");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_rewind_sends_the_logged_rows_through_the_new_transform() {
    let pair = Pair::new("create type mood as enum ('ok', 'sad'); create table t (id int primary key, mood mood)");
    let spillway = run(&pair, &for_each_row(""), "");
    spillway.wait();
    pair.source.sql("insert into t select n, 'sad' from generate_series(1, 2) n");
    spillway.assert_mirrors(&pair);

    let code = for_each_row("\n    row = {1: dict(row, mood = 'ok'), 2: None, 3: dict(row, mood = 'glad')}[row['id']]");
    apply(&spillway, &pair, &code, "");
    spillway.ok(&words("restart-point set main --earliest --yes"));
    spillway.wait();
    pair.source.sql("insert into t values (3, 'sad')");
    assert_eq!(spillway.quarantined(), ["3 invalid_enum"]);
    assert_eq!(pair.target.rows("table t order by id"), ["1|ok"]);
    assert!(spillway.table("public.t")["last_refresh"].is_null(), "a made-up label was taken for a renamed one");
}
