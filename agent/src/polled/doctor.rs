//! Whether a source is set up for capture.

use std::sync::Arc;

use jiff::Timestamp;
use spillway_proto::check::{Rule, complete};
use spillway_proto::fault::Reason;
use spillway_proto::v1::{self, Check, CheckVerdict, Checkup, Problem, Symptom};

use super::catalog::{Catalog, Scope};
use super::database::State;
use super::site::Site;

/// The rules that every dialect has, under its own numbers.
pub struct Rules {
    pub all: &'static [Rule],
    pub connection: Rule,
    pub running: Rule,
    pub zone: Rule,
    pub captured: Rule,
    pub readable: Rule,
    pub types: Rule,
    pub keys: Rule,
    pub caveats: Rule,
}

/// Gathers the constants that `rules!` has declared where it is called.
macro_rules! shared_rules {
    () => {
        Rules {
            all: RULES,
            connection: CONNECTION,
            running: RUNNING,
            zone: ZONE,
            captured: CAPTURED,
            readable: READABLE,
            types: TYPES,
            keys: KEYS,
            caveats: CAVEATS,
        }
    };
}
pub(crate) use shared_rules;

/// Blocks. The site has no opening, so its statements are comments in the script, which is for psql.
pub fn check(rules: &Rules, site: Result<Site, Problem>, scope: &Scope) -> (Checkup, Option<Arc<Catalog>>) {
    let (mut checks, mut described) = (Vec::new(), v1::Site::default());
    let examined = site.and_then(|site| examine(rules, &site, scope, &mut checks, &mut described));
    let failed = checks.iter().find(|check| check.verdict() == CheckVerdict::Fail).map(|check| check.rule.clone());
    // What has failed already may be why the rest cannot be asked.
    let problem = examined.as_ref().err().filter(|_| failed.is_none());
    checks.push(rules.connection.judge(problem.cloned().map(Symptom::from)));
    let because = format!("{} does not pass", failed.as_deref().unwrap_or(rules.connection.id));
    (
        Checkup { site: Some(described), checks: complete(rules.all, checks, &because), ..Checkup::default() },
        examined.ok(),
    )
}

fn examine(
    rules: &Rules,
    site: &Site,
    scope: &Scope,
    checks: &mut Vec<Check>,
    described: &mut v1::Site,
) -> Result<Arc<Catalog>, Problem> {
    described.place = site.place();
    described.installations.extend(Some(site.reader[0].clone()).filter(|known| !known.is_empty()));
    let mut database = site.connect()?;
    checks.extend(database.checks()?);
    let state = database.state()?;
    described.identity = format!("{} {}", site.dialect.name, state.identity);
    let catalog = scope.catalog(&mut *database, &state)?;
    checks.push(rules.running.judge(site.stall(&state).map(|stall| Symptom::from(stall).softened())));
    checks.push(rules.zone.judge(zone(site, &state)));
    for (rule, reasons) in [
        (rules.captured, &[Reason::NotLogged][..]),
        (rules.readable, &[Reason::MissingPrivilege, Reason::RowSecurity]),
        (rules.types, &[Reason::UnsupportedType]),
        (rules.keys, &[Reason::NoKey, Reason::BadKeyColumns, Reason::KeyExcluded]),
    ] {
        let faults = catalog.tables.iter().flat_map(|table| &table.faults);
        checks.push(
            rule.judge(faults.filter(|it| reasons.iter().any(|reason| it.is(*reason))).cloned().map(Symptom::from)),
        );
    }
    let caveats = catalog.tables.iter().flat_map(|table| {
        table.warnings.iter().map(|warning| Symptom::warning(warning, "").in_table(&table.entry.name))
    });
    checks.push(rules.caveats.judge(caveats));
    Ok(catalog)
}

fn zone(site: &Site, state: &State) -> Option<Symptom> {
    let hours = f64::from(state.offset) / 3600.0;
    let message = match &site.zone {
        None if state.offset == 0 => return None,
        Some(zone) if zone.to_offset(Timestamp::now()).seconds() == state.offset => return None,
        None => format!("The server's clock is {hours:+} hours from UTC, which is taken to hold all year."),
        Some(_) => format!("The server's clock is {hours:+} hours from UTC, and that of `timezone` is not."),
    };
    Some(Symptom::warning(message, "Name the server's zone in the URL, as in ?timezone=Europe/Berlin."))
}
