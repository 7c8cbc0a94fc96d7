//! A live server as a [`Database`].

use std::collections::BTreeMap;

use spillway_proto::v1::{Check, LogicalType, Problem, Symptom};
use spillway_support::quoting::{identifier, qualified};

use super::driver::Fetch::{self, Bytes, Float, Text};
use super::driver::{Driver, Parameter};
use super::pruning::Set;
use super::{DIALECT, dictionary, doctor, types};
use crate::polled::Presence;
use crate::polled::catalog::hash;
use crate::polled::database::{
    Answer, ColumnEntry, Commit, Condition, Database, Datum, EachRow, Kind, Line, Lsn, Operation, Order, Page, Rows,
    State, TableEntry, View,
};
use crate::polled::datum::{Fields, strange};
use crate::polled::site::Site;

const SELF: &str = "
    SELECT CURRENT_SERVER, (SELECT CREATE_TIME FROM SYSCAT.SCHEMATA WHERE SCHEMANAME = 'SYSIBM'), CURRENT_TIMESTAMP,
        CAST(CURRENT_TIMEZONE AS INTEGER) FROM SYSIBM.SYSDUMMY1";

/// A CD table has a unique index on them.
const ORDER: &str = "c.IBMSNAP_COMMITSEQ, c.IBMSNAP_INTENTSEQ";

struct Server {
    driver: Driver,
    /// Capture's, ready for SQL.
    schema: String,
    set: Set,
    /// Of a place in the log: 10 bytes in an old compatibility mode. It is known once the state has been read.
    width: usize,
    always_locks: bool,
    /// Capture's messages that mean a record could not be decompressed.
    undecompressed: String,
    acknowledged: Option<Lsn>,
}

pub fn connect(site: &Site) -> Answer<Box<dyn Database>> {
    let address = &site.address;
    let schema =
        identifier(&spillway_proto::pattern::as_oracle_reads(&address.text("capture_schema")?.unwrap_or("ASN".into())));
    let modes = |text: &str| ["live", "locked"].iter().position(|mode| text.eq_ignore_ascii_case(mode));
    Ok(Box::new(Server {
        always_locks: address.get("load", "live or locked", modes)? == Some(1),
        undecompressed: address.text("decompression_messages")?.unwrap_or("ASN0011E".into()).to_uppercase(),
        driver: Driver::connect(site)?,
        set: Set::new(&schema, &site.reader),
        schema,
        width: DIALECT.width,
        acknowledged: None,
    }))
}

fn fetch(column: &ColumnEntry) -> Fetch {
    match types::carried_as(column).map(|(data_type, _)| data_type.logical()) {
        Some(LogicalType::Bytes) => Bytes,
        Some(LogicalType::Float32 | LogicalType::Float64) => Float,
        _ => Text,
    }
}

fn is_large(column: &ColumnEntry) -> bool {
    types::carried_as(column).is_some_and(|(_, presence)| presence == Presence::Now)
}

impl Server {
    fn bound(&self, lsn: Lsn) -> Parameter<'static> {
        Parameter::Bytes(lsn.to_bytes(self.width))
    }

    fn lock(&mut self, table: &TableEntry) -> Answer<()> {
        let name = qualified(&table.name);
        if self.driver.is_stand_in {
            return self.driver.run(&format!("DELETE FROM {name} WHERE 1 = 0"), &[]);
        }
        self.driver.run("SET CURRENT LOCK TIMEOUT 2", &[])?;
        self.driver.run(&format!("LOCK TABLE {name} IN SHARE MODE"), &[])
    }
}

impl Database for Server {
    fn checks(&mut self) -> Answer<Vec<Check>> {
        let (driver, schema) = (&mut self.driver, &self.schema);
        let version = driver.row("SELECT MAX(VERSIONNUMBER) FROM SYSIBM.SYSVERSIONS", &[], 1)?.number()?;
        let sql =
            "SELECT COUNT(*) FROM SYSIBMADM.DBCFG WHERE NAME IN ('logarchmeth1', 'logarchmeth2') AND VALUE <> 'OFF'";
        let archives = match driver.row(sql, &[], 1) {
            Ok(mut count) => doctor::archiving(count.number()? > 0),
            Err(failure) => doctor::ARCHIVING.skip(failure.problem.message),
        };
        let mut lacks = Vec::new();
        for (table, rights) in doctor::CONTROL_TABLES {
            match driver.run(&format!("SELECT 1 FROM {schema}.{table} WHERE 1 = 0"), &[]) {
                Ok(()) => {}
                Err(failure) if failure.kind == Kind::Denied => lacks.push(doctor::denied(schema, table, rights)),
                Err(failure) => lacks.push(Symptom::failure(failure.problem.message, doctor::CREATE_CONTROL_TABLES)),
            }
        }
        Ok(vec![doctor::version(version), archives, doctor::CONTROL.judge(lacks)])
    }

    fn state(&mut self) -> Answer<State> {
        let (driver, schema) = (&mut self.driver, &self.schema);
        let mut own = driver.row(SELF, &[], 4)?;
        let (database, created, now, zone) =
            (own.text(), own.text(), own.time()?.ok_or_else(|| strange("a time"))?, own.number()?);
        let (identity, offset) =
            (format!("{database} {created}"), (zone / 10_000 * 3600 + zone / 100 % 100 * 60) as i32);
        let mut state = State { database, identity, now, offset, ..State::default() };
        let sql = format!("SELECT SYNCHPOINT, SYNCHTIME FROM {schema}.IBMSNAP_REGISTER WHERE GLOBAL_RECORD = 'Y'");
        if let Some(mut progress) = driver.rows(&sql, &[], &[Bytes, Text])?.pop() {
            let high = progress.bytes().filter(|high| (1..=DIALECT.width).contains(&high.len()));
            self.width = high.as_ref().map_or(self.width, Vec::len);
            (state.high, state.captured) = (high.as_deref().and_then(Lsn::from_bytes), progress.time()?);
            state.active = state.captured;
        }
        // Its text may quote a row, so only the message's id is taken.
        let sql = format!(
            "SELECT DESCRIPTION FROM {schema}.IBMSNAP_CAPTRACE WHERE OPERATION = 'ERROR' ORDER BY TRACE_TIME DESC LIMIT 1"
        );
        if state.active.is_none_or(|active| now.duration_since(active).as_secs() > 0) {
            state.complaint = driver.row(&sql, &[], 1)?.text().chars().take(8).collect();
        }
        let mut tables = driver.row("SELECT COUNT(*), MAX(ALTER_TIME) FROM SYSCAT.TABLES", &[], 2)?;
        let sql = format!(
            "SELECT SOURCE_OWNER, SOURCE_TABLE, STATE, STATE_INFO, CD_OLD_SYNCHPOINT, CHG_UPD_TO_DEL_INS
             FROM {schema}.IBMSNAP_REGISTER WHERE GLOBAL_RECORD = 'N' AND SOURCE_VIEW_QUAL = 0"
        );
        let mut registered = BTreeMap::new();
        for mut row in driver.rows(&sql, &[], &[Text, Text, Text, Text, Bytes, Text])? {
            let (name, letter, message) = (dictionary::name(&mut row), row.text(), row.text());
            let condition = match (letter.as_str(), row.lsn()) {
                ("A", Some(floor)) => Condition::Above(floor),
                ("S", _) => Condition::Stopped {
                    undecompressed: self.undecompressed.split(',').any(|it| it.trim() == message),
                    message,
                },
                _ => Condition::Inactive,
            };
            state.feeds.insert(name.to_string(), condition);
            registered.insert(name.to_string(), row.text());
        }
        state.stamp = format!("{} {} {}", tables.text(), tables.text(), hash(&registered));
        Ok(state)
    }

    fn tables(&mut self) -> Answer<Vec<TableEntry>> {
        let mut tables = dictionary::read(&mut self.driver, &self.schema)?;
        for table in tables.iter_mut().filter(|table| !table.feeds.is_empty()) {
            table.readable = dictionary::may_read(&mut self.driver, table)?;
        }
        Ok(tables)
    }

    fn commits(&mut self, above: Lsn, through: Lsn, limit: usize) -> Answer<Vec<Commit>> {
        let sql = format!(
            "SELECT IBMSNAP_COMMITSEQ, IBMSNAP_LOGMARKER FROM {}.IBMSNAP_UOW
             WHERE IBMSNAP_COMMITSEQ > ? AND IBMSNAP_COMMITSEQ <= ? ORDER BY IBMSNAP_COMMITSEQ LIMIT {limit}",
            self.schema
        );
        let commit = |mut row: Fields| {
            let (lsn, time) = row.lsn().zip(row.time()?).ok_or_else(|| strange("a commit"))?;
            Ok(Commit { lsn, time })
        };
        let range = [self.bound(above), self.bound(through)];
        self.driver.rows(&sql, &range, &[Bytes, Text])?.into_iter().map(commit).collect()
    }

    fn changes(
        &mut self,
        Page { table, feed, columns, key, above, through, after, limit }: Page<'_>,
    ) -> Answer<Vec<Line>> {
        let new =
            |column: &ColumnEntry| format!("{}.{}", if is_large(column) { "s" } else { "c" }, identifier(&column.name));
        let old = |column: &ColumnEntry| feed.columns.get(&column.name)?.before.as_ref().filter(|_| !is_large(column));
        let olds = || columns.iter().filter_map(|column| Some((column, format!("c.{}", identifier(old(column)?)))));
        let (selected, fetches): (Vec<_>, Vec<_>) = columns
            .iter()
            .map(|it| (it, new(it)))
            .chain(olds())
            .map(|(it, name)| (format!(", {name}"), fetch(it)))
            .unzip();
        // A large value is the one that the row has now. If that is newer, so is a later change.
        let same = key.iter().map(|&place| format!("s.{0} = c.{0}", identifier(&columns[place as usize].name)));
        let join = format!(" LEFT JOIN {} s ON {}", qualified(&table.name), Vec::from_iter(same).join(" AND "));
        let (range, parameters) = match after {
            None => {
                ("c.IBMSNAP_COMMITSEQ > ? AND c.IBMSNAP_COMMITSEQ <= ?", vec![self.bound(above), self.bound(through)])
            }
            Some(after) => (
                "c.IBMSNAP_COMMITSEQ = ? AND c.IBMSNAP_INTENTSEQ > ?",
                vec![self.bound(after.commit), self.bound(after.sequence)],
            ),
        };
        let sql = format!(
            "SELECT {ORDER}, c.IBMSNAP_OPERATION{} FROM {} c{} WHERE {range} ORDER BY {ORDER} LIMIT {limit}",
            selected.concat(),
            qualified(&feed.table),
            if columns.iter().any(is_large) { &join } else { "" }
        );
        let mut lines = Vec::new();
        for mut row in self.driver.rows(&sql, &parameters, &[&[Bytes, Bytes, Text], &fetches[..]].concat())? {
            let (commit, sequence) = row.lsn().zip(row.lsn()).ok_or_else(|| strange("a change"))?;
            let (letter, mut image) = (row.text(), row.rest());
            let mut befores = image.split_off(columns.len()).into_iter();
            let line = |operation, image| Line { order: Order { commit, command: 0, sequence, operation }, image };
            match letter.as_str() {
                "I" => lines.push(line(Operation::Insert, image)),
                "D" => {
                    columns
                        .iter()
                        .zip(&mut image)
                        .filter(|(it, _)| is_large(it))
                        .for_each(|(_, it)| *it = Datum::Omitted {});
                    lines.push(line(Operation::Delete, image));
                }
                "U" => {
                    let before =
                        columns.iter().map(|it| old(it).and_then(|_| befores.next()).unwrap_or(Datum::Omitted {}));
                    lines.extend([line(Operation::Before, before.collect()), line(Operation::After, image)]);
                }
                _ => return Err(Problem::new(format!("{} has an operation that is not I, U or D", feed.table)).into()),
            }
        }
        Ok(lines)
    }

    /// Db2 cannot read as of a moment. A lock also waits for writers that began before the table was captured.
    fn freeze(&mut self, tables: &[&TableEntry], exact: bool) -> Answer<View> {
        if exact || self.always_locks {
            self.driver.begin()?;
            return match tables.iter().try_for_each(|table| self.lock(table)) {
                Ok(()) => Ok(View::Locked),
                Err(failure) => self.driver.end(Err(failure)),
            };
        }
        for table in tables {
            self.driver.begin()?;
            let locked = self.lock(table);
            self.driver.end(locked)?;
        }
        Ok(View::Moving)
    }

    fn read(&mut self, Rows { table, columns, key, .. }: Rows<'_>, each: EachRow) -> Answer<()> {
        let selected = String::from_iter(columns.iter().map(|column| identifier(&column.name) + ", "));
        // A row that is deleted and inserted meanwhile can be met twice. In the key's order, the two are neighbours.
        let order = Vec::from_iter(key.iter().map(|&place| identifier(&columns[place as usize].name))).join(", ");
        let order = if key.is_empty() { order } else { format!(" ORDER BY {order}") };
        let (sql, mut last) = (format!("SELECT {selected}1 FROM {}{order}", qualified(&table.name)), Vec::new());
        self.driver.stream(&sql, &[], &Vec::from_iter(columns.iter().map(fetch)), &mut |row| {
            let before = std::mem::replace(&mut last, Vec::from_iter(key.iter().map(|&it| row[it as usize].clone())));
            if !key.is_empty() && before == last { Ok(true) } else { each(row) }
        })
    }

    fn subscribe(&mut self, tables: &[(&TableEntry, bool)]) -> Answer<()> {
        self.set.subscribe(&mut self.driver, tables, &vec![0; self.width])
    }

    fn acknowledge(&mut self, through: Lsn) -> Answer<()> {
        if self.acknowledged.replace(through) == Some(through) {
            return Ok(());
        }
        self.set.acknowledge(&mut self.driver, through.to_bytes(self.width))
    }

    fn released(&mut self) -> Answer<Lsn> {
        match self.set.acknowledged(&mut self.driver)? {
            Some(through) => Ok(through),
            None => Ok(self.state()?.high.unwrap_or_default()),
        }
    }

    fn release(&mut self) -> Answer<Vec<String>> {
        self.set.release(&mut self.driver)
    }
}
