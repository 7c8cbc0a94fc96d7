//! Retrying and discarding entries. A retry never puts an older row over a newer one.

use serde_json::{Value, json};
use spillway_proto::v1::ListQuarantineRequest;
use spillway_proto::v1::control_service_client::ControlServiceClient;
use spillway_tests::{Gate, Pair, Process, Signal, Spillway, list, text};

use crate::actions::{ITEMS, loaded, stock};
use crate::quarantine::{GOOD, users};

/// What happens to a bad row next. `ID` is its key and `COMPANY` its new value. All but the first omit the bio.
const SEQUELS: [&str; 6] = [
    "update users set company = COMPANY, name = 'newer', bio = 'short' where id = ID;",
    "update users set company = COMPANY, name = 'newer' where id = ID;",
    "delete from users where id = ID;",
    "update users set company = COMPANY, id = -id where id = ID;",
    "update users set id = -id where id = ID; delete from users where id = -ID;",
    "update users set id = -id where id = ID; update users set company = COMPANY, id = id - 100 where id = -ID;",
];

/// Each sequel gets a row that was inserted bad, and one that went bad after it reached the target.
fn with_bad_rows(pair: &Pair) -> Spillway {
    let (each, all) = (SEQUELS.len(), 2 * SEQUELS.len());
    let insert = |first, last, company| {
        format!(
            "insert into users select n, '{company}', 'older', repeat(n || ' ', 3000)
             from generate_series({first}, {last}) n;"
        )
    };
    pair.source.sql(&insert(1, each, GOOD));
    let spillway = loaded(pair, "");
    pair.source.sql(&format!("update users set company = 'bad'; {}", insert(each + 1, all, "bad")));
    assert_eq!(spillway.quarantined().len(), all);
    spillway
}

fn play_the_sequels(pair: &Pair, company: &str) {
    let sequel = |(sequel, id): (&&str, usize)| sequel.replace("ID", &id.to_string()).replace("COMPANY", company);
    pair.source.sql(&SEQUELS.iter().chain(&SEQUELS).zip(1..).map(sequel).collect::<String>());
}

fn ids(entries: &[Value]) -> Vec<&str> {
    entries.iter().map(|entry| text(&entry["id"])).collect()
}

/// How many rows the retry applied, and how many stay open. The exit code says whether any do.
#[track_caller]
fn retry(spillway: &Spillway, options: &[&str]) -> [u64; 2] {
    let outcome = spillway.call(&[&["quarantine", "retry", "main", "--json", "--yes"], options].concat());
    let counts = ["applied", "failed"].map(|key| outcome.json()[key].as_u64().expect(key));
    outcome.exits((counts[1] > 0).into());
    counts
}

#[test]
fn a_retry_after_a_later_good_change_leaves_the_newer_row() {
    let pair = users();
    let spillway = with_bad_rows(&pair);
    let entries = spillway.entries();
    play_the_sequels(&pair, "null");
    spillway.assert_mirrors(&pair);
    let versions = pair.target.row_versions("users");

    let edit = format!("company={GOOD}");
    assert_eq!(retry(&spillway, &[&ids(&entries)[..], &["--set", &edit]].concat()), [0, 0]);
    assert_eq!(retry(&spillway, &[]), [0, 0]);

    spillway.ok(&["quarantine", "retry", "main", ids(&entries)[0]]).mentions(&["superseded"]);
    spillway.assert_mirrors(&pair);
    assert_eq!(pair.target.row_versions("users"), versions);
}

#[test]
fn a_retry_after_later_bad_changes_writes_the_newest_row() {
    let pair = users();
    let spillway = with_bad_rows(&pair);
    play_the_sequels(&pair, "'worse'");
    assert_eq!(spillway.quarantined().len(), 8);
    assert_eq!(retry(&spillway, &[]), [0, 8]);

    pair.target.sql("alter table users alter company type text");
    assert_eq!(retry(&spillway, &[]), [8, 0]);

    pair.source.assert_equals(&pair.target);
    spillway.assert_mirrors(&pair);
    pair.source.sql("update users set name = 'newest'");
    spillway.assert_mirrors(&pair);
}

#[test]
fn an_edited_retry_gives_way_to_changes_that_were_still_in_the_log() {
    let pair = users();
    let spillway = with_bad_rows(&pair);
    spillway.ok(&["subscription", "stop", "main"]);
    play_the_sequels(&pair, "null");

    assert_eq!(retry(&spillway, &["--set", &format!("company={GOOD}")]), [12, 0]);
    assert_eq!(spillway.status()["state"], "stopped");
    assert_eq!(pair.target.rows("select distinct company, name from users"), [format!("{GOOD}|older")]);

    spillway.ok(&["subscription", "start", "main"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_kill_in_the_middle_of_a_retry_neither_loses_an_entry_nor_revives_a_row() {
    let pair = users();
    let mut gate = Gate::before(&pair.target, "users");
    let mut spillway = with_bad_rows(&pair);
    let entries = spillway.entries();
    pair.target.sql("alter table users alter company type text");

    gate.close();
    let mut command = spillway.command("spillway", &["quarantine", "retry", "main"]);
    let retrying = Process::spawn(command.stderr(std::process::Stdio::null()));
    gate.until_reached();
    spillway.stop(Signal::SIGKILL);
    drop(retrying);
    gate.open();
    spillway.start_again();
    spillway.wait();
    assert_eq!(ids(&spillway.entries()), ids(&entries));

    // This time the source moves on while the retry is held up.
    gate.close();
    let retrying = Process::spawn(&mut command);
    gate.until_reached();
    play_the_sequels(&pair, "'newer'");
    spillway.stop(Signal::SIGKILL);
    drop(retrying);
    gate.open();
    spillway.start_again();
    assert_eq!(retry(&spillway, &[])[1], 0);
    spillway.assert_mirrors(&pair);
}

#[test]
fn edits_replace_values_and_a_failed_edit_leaves_the_entry_as_it_was() {
    let pair = users();
    pair.source.sql("insert into users select n, 'bad', 'ann', 'bio' from generate_series(1, 3) n");
    let spillway = loaded(&pair, "");
    let entries = spillway.entries();
    let [first, second, third] = ids(&entries)[..] else { panic!("expected three entries") };
    let set = format!("company={GOOD}");

    spillway.call(&["quarantine", "retry", "main", "--null", "company"]).exits(2).mentions(&["--yes"]);
    for (edit, complaint) in [("nothing=1", "nothing"), ("company", "COLUMN=VALUE")] {
        spillway.call(&["quarantine", "retry", "main", "--yes", "--set", edit]).exits(2).mentions(&[complaint]);
    }
    assert_eq!(retry(&spillway, &["--set", &set, "--dry-run"]), [3, 0]);
    assert_eq!(retry(&spillway, &[third, "--set", "company=worse"]), [0, 1]);
    assert_eq!(spillway.show(&entries[2])["row"]["company"], "bad");
    assert_eq!((pair.target.ids("users"), spillway.entries().len()), (String::new(), 3));

    assert_eq!(retry(&spillway, &[first, "--set", &set, "--set", "name=o'neil = x", "--set", "bio="]), [1, 0]);
    assert_eq!(retry(&spillway, &[second, "--null", "company"]), [1, 0]);

    assert_eq!(pair.target.rows("table users order by 1"), [&format!("1|{GOOD}|o'neil = x|"), "2|NULL|ann|bio"]);
    assert_eq!(spillway.show(&entries[0])["state"], "edited");
    assert_eq!(spillway.quarantined(), ["3 invalid_uuid"]);
    assert_eq!(spillway.ledger("public.users"), "3 quarantined");
}

#[test]
fn filters_choose_what_is_summed_retried_and_discarded() {
    let pair = stock(&["items", "parts"]);
    let spillway = loaded(&pair, "");
    pair.source.sql(
        "insert into items values (2, 'many'), (3, 'many'), (4, 'many'), (5, '-1'), (6, '-1');
         insert into parts values (2, '-1');",
    );
    spillway.wait();
    let summary = |options: &[&str]| -> Vec<Value> {
        let groups = spillway.json(&[&["quarantine", "summary", "main"], options].concat());
        list(&groups).iter().map(|group| json!([group["table"], group["reason"], group["entries"]])).collect()
    };
    let groups = [
        json!([ITEMS, "invalid_number", 3]),
        json!([ITEMS, "check_violation", 2]),
        json!(["public.parts", "check_violation", 1]),
    ];
    assert_eq!(summary(&[]), groups);
    assert_eq!(summary(&["-t", "public.parts"]), groups[2..]);

    pair.target
        .sql("alter table items drop constraint items_qty_check; alter table parts drop constraint parts_qty_check");
    assert_eq!(retry(&spillway, &["--dry-run"]), [3, 3]);
    assert_eq!(retry(&spillway, &["--column", "manual"]), [0, 0]);
    assert_eq!(summary(&[]), groups);
    assert_eq!(retry(&spillway, &["-t", ITEMS, "--reason", "CDC-5001"]), [2, 0]);
    assert_eq!([pair.target.ids("items"), pair.target.ids("parts")], ["1 5 6", "1"]);

    let discard = ["quarantine", "discard", "main", "--column", "qty", "--reason", "invalid_number"];
    spillway.call(&discard).exits(2).mentions(&["--yes"]);
    assert_eq!(spillway.json(&[&discard[..], &["--dry-run"]].concat())["discarded"], 3);
    assert_eq!(spillway.json(&[&discard[..], &["--yes"]].concat())["discarded"], 3);
    assert_eq!(summary(&[]), groups[2..]);
    assert_eq!(pair.target.ids("items"), "1 5 6");
    assert_eq!(spillway.ledger(ITEMS), "1 applied, 5 quarantined");

    let all = spillway.json(&["quarantine", "list", "main", "--all"]);
    let mut states: Vec<_> = list(&all).iter().map(|entry| text(&entry["state"])).collect();
    states.sort_unstable();
    assert_eq!(states, ["discarded", "discarded", "discarded", "open", "retried", "retried"]);
    for command in ["retry", "discard"] {
        spillway.call(&["quarantine", command, "main", "999999", "--yes"]).exits(2).mentions(&["999999"]);
        spillway
            .call(&["quarantine", command, "main", "--reason", "nonsense", "--yes"])
            .exits(2)
            .mentions(&["nonsense"]);
    }

    pair.source.sql("update items set qty = '2' where qty = 'many'; update parts set qty = '2'");
    spillway.assert_mirrors(&pair);
}

#[test]
fn a_delete_that_the_target_refuses_waits_for_a_retry_and_takes_no_edit() {
    let pair = Pair::new(crate::NOTES).with_dumped_schema();
    let spillway = loaded(&pair, "");
    pair.target.admin(
        "create function keep() returns trigger language plpgsql as $$ begin raise check_violation; end $$;
         create trigger keep before delete on notes for each row execute function keep();
         alter table notes enable always trigger keep",
    );
    pair.source.sql("delete from notes where id = 1");
    spillway.wait();
    assert_eq!(spillway.entries().len(), 1);
    pair.target.admin("drop function keep cascade");

    spillway
        .call(&["quarantine", "retry", "main", "--set", "body=kept", "--yes"])
        .exits(1)
        .mentions(&["holds a delete"]);
    assert_eq!(pair.target.ids("notes"), "1 2");

    spillway.ok(&["quarantine", "retry", "main"]);
    spillway.assert_mirrors(&pair);
}

#[test]
fn the_copies_of_a_keyless_row_are_retried_one_for_one() {
    let pair = Pair::new(
        "create table beats (pulse text, note text); alter table beats replica identity full;
         insert into beats values ('60', 'calm'), ('60', 'calm'), ('fast', 'loaded');",
    )
    .with_target("create table beats (pulse int, note text)");
    let mut spillway = loaded(&pair, "");
    let one = |pulse| format!("where ctid = (select min(ctid) from beats where pulse = '{pulse}');");
    pair.source.sql(&format!(
        "insert into beats select 'slow', 'thrice' from generate_series(1, 3);
         delete from beats {} update beats set pulse = 'faint' {}",
        one("slow"),
        one("60")
    ));
    spillway.wait();
    assert_eq!(spillway.entries().len(), 4);

    pair.target.sql("alter table beats alter pulse type text");
    assert_eq!(retry(&spillway, &[]), [4, 0]);
    spillway.restart(Signal::SIGKILL);
    assert_eq!(retry(&spillway, &[]), [0, 0]);
    spillway.assert_mirrors(&pair);
}

#[tokio::test]
async fn pages_hold_while_entries_close_and_a_long_quarantine_is_retried_whole() {
    let pair = users();
    pair.source.sql("insert into users select n, 'x' from generate_series(1, 2500) n");
    let spillway = loaded(&pair, "");
    let entries = spillway.entries();
    let token = std::fs::read_to_string(spillway.path("data/token")).unwrap();
    let mut client = ControlServiceClient::connect(format!("http://{}", spillway.address())).await.unwrap();

    let (mut listed, mut page_token) = (Vec::new(), String::new());
    for size in [700, 700, 700, 400] {
        let question =
            ListQuarantineRequest { subscription: "main".into(), page_size: 700, page_token, ..Default::default() };
        let mut request = tonic::Request::new(question);
        request.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse().unwrap());
        let page = client.list_quarantine(request).await.unwrap().into_inner();
        assert_eq!(page.entries.len(), size);
        assert_eq!(retry(&spillway, &[&page.entries[0].id, "--null", "company"]), [1, 0]);
        listed.extend(page.entries.into_iter().map(|entry| entry.id));
        page_token = page.next_page_token;
    }
    assert_eq!(page_token, "");
    assert_eq!(listed, ids(&entries));

    assert_eq!(retry(&spillway, &["--null", "company"]), [2496, 0]);
    assert_eq!(pair.target.rows("select count(*) from users"), ["2500"]);
    assert_eq!(spillway.ledger("public.users"), "2500 quarantined");
}
