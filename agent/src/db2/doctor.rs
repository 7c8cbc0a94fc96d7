//! The rules for a Db2 source, and what they make of the server's answers. No I/O.

use spillway_proto::v1::{Check, Symptom};

use crate::polled::doctor::{Rules, shared_rules};

spillway_proto::rules! {
    CONNECTION "DB2-101" database "The source can be reached";
    VERSION "DB2-102" database "Its version is supported";
    ARCHIVING "DB2-103" database "Its log is archived";
    CONTROL "DB2-104" database "Capture's control tables can be read";
    RUNNING "DB2-105" database "Capture is running";
    ZONE "DB2-106" database "The server's time zone is known";

    CAPTURED "DB2-201" tables "Every table is registered with its old keys";
    READABLE "DB2-202" tables "The user may read every table whole";
    TYPES "DB2-203" tables "Every column's type can be captured";
    KEYS "DB2-204" tables "Every table has a usable key";
    CAVEATS "DB2-205" tables "Every table is captured with no caveat";
}

pub const SHARED: Rules = shared_rules!();

/// With the rights that the agent needs on each.
pub const CONTROL_TABLES: [(&str, &str); 6] = [
    ("IBMSNAP_REGISTER", "SELECT, UPDATE"),
    ("IBMSNAP_UOW", "SELECT"),
    ("IBMSNAP_CAPTRACE", "SELECT"),
    ("IBMSNAP_PRUNCNTL", "SELECT, INSERT, DELETE"),
    ("IBMSNAP_PRUNE_SET", "SELECT, INSERT, UPDATE, DELETE"),
    ("IBMSNAP_SIGNAL", "SELECT, INSERT"),
];
pub const CREATE_CONTROL_TABLES: &str =
    "Correct `capture_schema`, or run CREATE CONTROL TABLES FOR CAPTURE SERVER in asnclp.";

/// Such as 11050900.
pub fn version(number: i64) -> Check {
    let old = || {
        Symptom::failure(
            format!("The source is Db2 {}.{}.", number / 1_000_000, number / 10_000 % 100),
            "Upgrade it to 11.5.",
        )
    };
    VERSION.judge((number < 11_050_000).then(old))
}

pub fn archiving(is_on: bool) -> Check {
    let fix = "Run `db2 update db cfg using logarchmeth1 logretain`, and take the offline backup that this calls for.";
    ARCHIVING.judge((!is_on).then(|| Symptom::failure("The source reuses its log, so Capture cannot read it.", fix)))
}

pub fn denied(schema: &str, table: &str, rights: &str) -> Symptom {
    let sql = format!("GRANT {rights} ON {schema}.{table} TO USER <user>;");
    Symptom::failure(format!("The user may not read {table}."), format!("Run `{sql}`")).with_sql([sql])
}
