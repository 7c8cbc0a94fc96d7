//! The rules for a SQL Server source, and those of them that ask the server itself.

use spillway_proto::v1::{Check, Symptom};

use super::driver::Driver;
use super::identifier;
use crate::polled::database::Answer;
use crate::polled::doctor::{Rules, shared_rules};

spillway_proto::rules! {
    CONNECTION "MSSQL-101" database "The source can be reached";
    VERSION "MSSQL-102" database "Its version is supported";
    ENABLED "MSSQL-103" database "Change data capture is on";
    SNAPSHOT "MSSQL-104" database "Snapshot isolation is allowed";
    PRIVILEGES "MSSQL-105" database "The user may follow the capture";
    RUNNING "MSSQL-106" database "The capture job is running";
    ZONE "MSSQL-107" database "The server's time zone is known";
    LARGE "MSSQL-108" database "Capture puts no limit on large values";

    CAPTURED "MSSQL-201" tables "Every table has a capture instance";
    READABLE "MSSQL-202" tables "The user may read every table whole";
    TYPES "MSSQL-203" tables "Every column's type can be captured";
    KEYS "MSSQL-204" tables "Every table has a usable key";
    CAVEATS "MSSQL-205" tables "Every table is captured with no caveat";
}

pub const SHARED: Rules = shared_rules!();

const SETUP: &str = "
    SELECT CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(32)), CAST(SERVERPROPERTY('EngineEdition') AS int),
        is_cdc_enabled, snapshot_isolation_state, USER_NAME(), SUSER_SNAME(),
        HAS_PERMS_BY_NAME('cdc', 'SCHEMA', 'SELECT'), HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION'),
        HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE'), HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE'),
        (SELECT CAST(value_in_use AS bigint) FROM sys.configurations WHERE name = 'max text repl size (B)')
    FROM sys.databases WHERE name = DB_NAME()";

const EXPRESS: i64 = 4;
/// Their versions say nothing.
const AZURE_DATABASE: i64 = 5;
const AZURE_INSTANCE: i64 = 8;
const SQL_SERVER_2016: u32 = 13;

pub fn checks(driver: &mut Driver) -> Answer<Vec<Check>> {
    let mut setup = driver.row(SETUP, &[])?;
    let (version, edition, enabled, snapshots) =
        (setup.text(), setup.number()?, setup.number()? == 1, setup.number()? == 1);
    let (user, login) = (identifier(&setup.text()), identifier(&setup.text()));
    let is_recent = version.split('.').next().and_then(|major| major.parse().ok()) >= Some(SQL_SERVER_2016);
    let too_old = edition == EXPRESS || !is_recent && ![AZURE_DATABASE, AZURE_INSTANCE].contains(&edition);
    let failure =
        |message: &str, sql: &str| Symptom::failure(message, format!("Run `{sql}`")).with_sql([sql.to_owned()]);
    let mut grants = Vec::new();
    for (right, grant) in [
        ("SELECT on the schema cdc", format!("GRANT SELECT ON SCHEMA::cdc TO {user};")),
        ("VIEW DEFINITION", format!("GRANT VIEW DEFINITION TO {user};")),
        ("VIEW DATABASE STATE", format!("GRANT VIEW DATABASE STATE TO {user};")),
        (
            "VIEW SERVER STATE",
            format!("EXEC master.sys.sp_executesql N'GRANT VIEW SERVER STATE TO {}';", login.replace('\'', "''")),
        ),
    ] {
        let is_needless = edition == AZURE_DATABASE && right == "VIEW SERVER STATE";
        grants.extend(
            (setup.number()? != 1 && !is_needless).then(|| failure(&format!("The user lacks {right}."), &grant)),
        );
    }
    let limit = Some(setup.number()?).filter(|limit| (1..i32::MAX.into()).contains(limit));
    let limited = |limit| {
        let message =
            format!("Once a table is captured, the application's writes of a value over {limit} bytes to it fail.");
        failure(&message, "EXEC sp_configure 'max text repl size', -1; RECONFIGURE;").softened()
    };
    let needed = "Change data capture needs SQL Server 2016 or later, in another edition than Express, or Azure SQL.";
    let loads = "A load needs snapshot isolation, and the database does not allow it.";
    Ok(vec![
        VERSION.judge(
            too_old.then(|| Symptom::failure(format!("The source has version {version}, or is Express."), needed)),
        ),
        ENABLED.judge(
            (!enabled).then(|| failure("Change data capture is off in the database.", "EXEC sys.sp_cdc_enable_db;")),
        ),
        SNAPSHOT.judge((!snapshots).then(|| failure(loads, "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON;"))),
        PRIVILEGES.judge(grants),
        LARGE.judge(limit.map(limited)),
    ])
}
