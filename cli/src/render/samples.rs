//! Answers of the API for tests to render.

use spillway_proto::fault::Reason;
use spillway_proto::v1::{
    Field, GetQuarantineEntryResponse, GetStatusResponse, Ledger, LoadProgress, QuarantineEntry, QuarantineStep,
    SourceStatus, SubscriptionStatus, TableName, TableStatus,
};

pub fn table(name: &str) -> TableStatus {
    let ledger = Ledger { captured: 1200, applied: 1200, ..Default::default() };
    TableStatus { name: name.into(), state: "mirroring".into(), ledger: Some(ledger), ..Default::default() }
}

pub fn parked(name: &str) -> TableStatus {
    let fault = Reason::NoKey.fault("It has no key.").with_next_step("Add one.");
    TableStatus { name: name.into(), state: "parked".into(), fault: Some(fault), ..Default::default() }
}

pub fn loading(name: &str, rows: u64, estimated_rows: u64) -> TableStatus {
    let load = Some(LoadProgress { rows, estimated_rows, ..Default::default() });
    TableStatus { name: name.into(), state: "refreshing".into(), load, ..Default::default() }
}

pub fn subscription(tables: Vec<TableStatus>) -> SubscriptionStatus {
    let [name, source, target, state] = ["main", "shop", "replica", "running"].map(String::from);
    SubscriptionStatus { name, source, target, state, tables, ..Default::default() }
}

pub fn status(tables: Vec<TableStatus>) -> GetStatusResponse {
    let source = SourceStatus { name: "shop".into(), state: "mining".into(), log_bytes: 2048, ..Default::default() };
    GetStatusResponse { subscriptions: vec![subscription(tables)], sources: vec![source] }
}

pub fn entry() -> GetQuarantineEntryResponse {
    let field = |column: &str, text: Option<&str>| Field {
        column: column.into(),
        text: text.map(String::from),
        omitted: false,
    };
    let fault = Reason::InvalidUuid.fault("Not a UUID.").in_table(&TableName::new("public", "users"));
    GetQuarantineEntryResponse {
        entry: Some(QuarantineEntry {
            at_fault: None,
            id: "1".into(),
            state: "open".into(),
            fault: Some(fault.in_column("company_id")),
            key: vec![field("id", Some("7"))],
            ..QuarantineEntry::default()
        }),
        row: vec![
            field("id", Some("7")),
            field("company_id", Some("")),
            field("name", Some("  ")),
            field("email", None),
            field("note", Some("NULL")),
            Field { omitted: true, ..field("photo", None) },
        ],
        held_key: Vec::new(),
        raw: None,
        history: vec![QuarantineStep { what: "opened".into(), reason: "invalid_uuid".into(), ..Default::default() }],
    }
}
