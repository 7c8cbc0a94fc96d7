//! What must hold after a round. It repairs only what Spillway itself reports, so a silent loss stays to be found.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use spillway_proto::fault::Class;
use spillway_tests::{list, text, until_within};

use super::rig::Rig;
use super::workload::TABLES;

/// Those whose rules the faults change.
pub const CLASSES: [Class; 3] = [Class::LogRead, Class::Value, Class::Rejected];

const PEOPLE: &str =
    "select json_build_object('id', id::text, 'company', company::text, 'age', age::text, 'bio', bio) from people";

/// What the last round ended with.
#[derive(Default)]
pub struct Checker {
    tables: BTreeMap<String, Value>,
    journal_rows: u64,
    /// Each table's count of ignored changes when it was last made whole.
    ignored: BTreeMap<String, Value>,
}

type Finding = Result<(), String>;

fn ensure(holds: bool, finding: impl FnOnce() -> String) -> Finding {
    if holds { Ok(()) } else { Err(finding()) }
}

fn tables(rig: &Rig) -> BTreeMap<String, Value> {
    list(&rig.spillway.status()["tables"]).iter().map(|table| (text(&table["name"]).into(), table.clone())).collect()
}

impl Checker {
    pub fn new(rig: &mut Rig) -> Checker {
        rig.spillway.wait();
        rig.spillway.set_policy("log_read", "diff_refresh");
        // An ignored loss would leave half a transaction in it.
        rig.spillway.ok(&["policy", "set", "log_read", "refresh", "-s", "main", "-t", "public.accounts"]);
        Checker { tables: tables(rig), ..Checker::default() }
    }

    /// At any moment, a reader of the target sees whole transactions only.
    pub fn check_whole_transactions(&self, rig: &Rig) {
        assert_eq!(rig.pair.target.sql("select count(*), sum(balance) from accounts"), "100|0");
    }

    /// Does what `status` tells an operator to do, until it says that all is well.
    pub fn settle(&mut self, rig: &mut Rig, is_harmless: bool) {
        let spillway = &rig.spillway;
        for class in CLASSES.iter().filter(|_| !is_harmless) {
            spillway.call(&["policy", "clear", class.name(), "-s", "main"]);
        }
        until_within(Duration::from_secs(120), "the subscription to settle", || {
            spillway.call(&["subscription", "start", "main"]);
            let mut is_settled = spillway.call(&["wait", "main", "--timeout", "20"]).code == Some(0);
            for (name, table) in tables(rig) {
                let ignored = self.ignored.entry(name.clone()).or_insert(json!(0));
                let has_lost = table["needs_refresh"].is_object() || *ignored != table["ledger"]["ignored"];
                is_settled &= !has_lost && table["state"] == "mirroring";
                if table["parking"]["comeback"] == "resume" {
                    spillway.call(&["table", "resume", "main", &name]);
                } else if (has_lost && table["state"] != "refreshing" || table["state"] == "parked")
                    && spillway.call(&["table", "refresh", "main", &name, "--differential"]).code == Some(0)
                {
                    *ignored = table["ledger"]["ignored"].clone();
                }
            }
            is_settled.then_some(())
        });
    }

    pub fn check(&mut self, rig: &Rig, is_harmless: bool) -> Finding {
        let (source, target) = (&rig.pair.source, &rig.pair.target);
        rig.spillway.assert_ledger_settled();
        let plain = TABLES.iter().filter_map(|name| name.strip_prefix("public.")).filter(|name| *name != "people");
        source.compare_in(target, &Vec::from_iter(plain))?;
        check_people(rig)?;

        let (now, rows) = (tables(rig), source.sql("select count(*) from journal").parse::<u64>().unwrap());
        let (before, rows_before) =
            (std::mem::replace(&mut self.tables, now), std::mem::replace(&mut self.journal_rows, rows));
        if !is_harmless {
            return Ok(());
        }
        for (name, table) in self.tables.iter().filter(|(name, _)| *name != "public.shifting") {
            ensure(table["last_refresh"]["finished_at"] == before[name]["last_refresh"]["finished_at"], || {
                format!("{name} was refreshed with no cause")
            })?;
            ensure(table["ledger"]["drift"] == before[name]["ledger"]["drift"], || {
                format!("{name} drifted: {table:#}")
            })?;
        }
        let applied = |tables: &BTreeMap<_, Value>| tables["public.journal"]["ledger"]["applied"].as_u64().unwrap();
        let (counted, written) = (applied(&self.tables) - applied(&before), rows - rows_before);
        ensure(counted == written, || format!("the journal got {written} rows, and its ledger counts {counted}"))
    }
}

/// Each of the source's rows is on the target, or is bad and in an open entry. The target has no other row, unless an
/// entry says that it holds an older one under that key.
fn check_people(rig: &Rig) -> Finding {
    let by_id = |rows: Vec<String>| -> BTreeMap<String, Value> {
        let rows = rows.iter().map(|row| serde_json::from_str::<Value>(row).unwrap());
        rows.map(|row| (text(&row["id"]).into(), row)).collect()
    };
    let (mut source, mut target) = (by_id(rig.pair.source.rows(PEOPLE)), by_id(rig.pair.target.rows(PEOPLE)));
    for entry in rig.spillway.entries() {
        let (shown, id) = (rig.spillway.show(&entry), text(&entry["key"]["id"]));
        let row = source.remove(id).ok_or_else(|| format!("people {id} has an entry too many: {shown:#}"))?;
        let older = shown["held_key"]["id"].as_str().and_then(|held| target.remove(held)).unwrap_or_default();
        let is_bad = row["age"] == "-1" || row["company"].as_str().is_some_and(|company| company.len() != 36);
        // A large value that the log omitted is the one that the target still holds.
        let value = |column: &String| {
            if list(&shown["omitted"]).contains(&json!(column)) { &older[column] } else { &shown["row"][column] }
        };
        let is_same = row.as_object().unwrap().iter().all(|(column, own)| value(column) == own);
        ensure(is_bad && is_same, || format!("people {id} is {row:.300} at the source, and its entry is {shown:#}"))?;
    }
    let differing = source.keys().chain(target.keys()).find(|id| source.get(*id) != target.get(*id));
    differing.map_or(Ok(()), |id| {
        Err(format!(
            "people {id} is in no entry, and is {:?} at the source and {:?} on the target",
            source.get(id),
            target.get(id)
        ))
    })
}
