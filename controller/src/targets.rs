//! The kinds of target, chosen by URL.

use std::sync::Arc;

use spillway_proto::v1::{CatalogTable, Endpoint, Problem, Sequence, SequenceCopied};
use spillway_support::{process_environment, variables, without_bom};
pub use spillway_target::Prospect;
use spillway_target::{Address, Error, Inspector, Mapping, Origin, Owner, Target};
use {spillway_target_iceberg as iceberg, spillway_target_kafka as kafka, spillway_target_postgres as postgres};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    Kafka,
    Iceberg,
}

impl Kind {
    /// A URL that begins with `${NAME}` is what that says in this process.
    pub fn of(endpoint: &Endpoint) -> Self {
        let url = without_bom(&endpoint.url).trim();
        Self::of_url(&variables::leading(url).and_then(|(name, _)| process_environment(name)).unwrap_or(url.into()))
    }

    fn of_url(url: &str) -> Self {
        match url.trim().split([':', '+']).next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "kafka" => Self::Kafka,
            "iceberg" => Self::Iceberg,
            _ => Self::Postgres,
        }
    }
}

/// The settings that a target with this URL takes beside it.
pub fn options(url: &str) -> Vec<&'static str> {
    match Kind::of_url(url) {
        _ if variables::leading(url).is_some() => [kafka::OPTIONS, iceberg::OPTIONS].concat(),
        Kind::Postgres => Vec::new(),
        Kind::Kafka => kafka::OPTIONS.into(),
        Kind::Iceberg => iceberg::OPTIONS.into(),
    }
}

/// With no I/O. What depends on a `${NAME}` is left to the process that connects, unless that is just the password.
pub fn check(endpoint: &Endpoint) -> Result<(), Problem> {
    if Kind::of_url(without_bom(&endpoint.url)) != Kind::Postgres {
        let rest = endpoint.url.rsplit('@').next().unwrap_or_default();
        let is_open = endpoint.options.values().map(String::as_str).chain([rest]).any(variables::occur_in);
        return if is_open { Ok(()) } else { read_place(endpoint, &|_| Some("unused".into())).map(drop) };
    }
    if let Some(key) = endpoint.options.keys().next().filter(|_| variables::leading(endpoint.url.trim()).is_none()) {
        return Err(Problem::new(format!("`{key}` is no setting of a PostgreSQL target")));
    }
    let is_strange = endpoint.url.contains("://") && !endpoint.url.to_ascii_lowercase().contains("postgres");
    spillway_support::postgres::check_url(&endpoint.url).map_err(|problem| match is_strange {
        true => problem.with_fix("A target's URL begins with postgres://, kafka:// or iceberg:///."),
        false => problem,
    })
}

/// Where a Kafka or Iceberg target is, with no credentials.
pub fn place(endpoint: &Endpoint) -> Option<String> {
    let environment = |name: &str| process_environment(name).or(Some("unset".into()));
    (Kind::of(endpoint) != Kind::Postgres).then(|| read_place(endpoint, &environment).ok())?
}

fn read_place(endpoint: &Endpoint, environment: spillway_support::Environment) -> Result<String, Problem> {
    let address = Address::parse(endpoint, environment)?;
    match Kind::of(endpoint) {
        Kind::Kafka if address.scheme != "kafka" => {
            Err(Problem::new("a Kafka URL begins with kafka://").with_fix("For TLS, add ?tls=true."))
        }
        Kind::Kafka => kafka::place(address),
        _ => iceberg::place(address),
    }
}

/// Why the target's rows cannot be compared with the source's, if they cannot, and what a refresh does there.
pub fn instead_of_comparing(endpoint: &Endpoint) -> Option<&'static str> {
    match Kind::of(endpoint) {
        Kind::Kafka => Some("a Kafka topic cannot be compared: consumers get a truncate, and then every row again"),
        Kind::Iceberg if iceberg::keeps_history(endpoint) => {
            Some("a history cannot be compared: it gets a truncate, and then every row again")
        }
        Kind::Postgres | Kind::Iceberg => None,
    }
}

pub async fn open(endpoint: &Endpoint, owner: &Owner, mapping: &Mapping) -> Result<Arc<dyn Target>, Error> {
    match Kind::of(endpoint) {
        Kind::Postgres => postgres::open(endpoint, owner, mapping).await,
        Kind::Kafka => kafka::open(endpoint, owner, mapping).await,
        Kind::Iceberg => iceberg::open(endpoint, owner, mapping).await,
    }
}

pub async fn inspect(endpoint: &Endpoint, mapping: &Mapping) -> Result<Box<dyn Inspector>, Error> {
    if let Some(instead) = instead_of_comparing(endpoint) {
        let why = instead.split(':').next().unwrap_or(instead);
        let fix = "`spillway status` counts what was sent and what was diverted. `spillway table refresh` sends a table again.";
        return Err(Problem::new(format!("{why} with the source")).with_fix(fix).into());
    }
    match Kind::of(endpoint) {
        Kind::Iceberg => iceberg::inspect(endpoint, mapping).await,
        _ => postgres::inspect(endpoint, mapping).await,
    }
}

/// For each table, the columns that its rows would go to, whether the target has it or Spillway would create it. It
/// takes no claim and leaves nothing behind.
pub async fn foresee(
    endpoint: &Endpoint,
    mapping: &Mapping,
    tables: &[&CatalogTable],
) -> Result<Vec<Prospect>, Problem> {
    match Kind::of(endpoint) {
        Kind::Postgres => postgres::foresee(endpoint, mapping, tables).await,
        Kind::Kafka => kafka::foresee(endpoint, mapping, tables),
        Kind::Iceberg => iceberg::foresee(endpoint, mapping, tables),
    }
}

/// What the operator would have to run for columns that Spillway did not create to have their mapped types. A type
/// that the target does not have is an [`Error::Table`].
pub async fn advise(endpoint: &Endpoint, mapping: &Mapping, tables: &[CatalogTable]) -> Result<Vec<String>, Error> {
    if Kind::of(endpoint) == Kind::Postgres {
        return postgres::advise(endpoint, mapping, tables).await;
    }
    let mut columns = tables.iter().flat_map(|table| table.schema().columns.iter().map(move |column| (table, column)));
    columns.try_for_each(|(table, column)| spillway_target::portable::chosen(mapping, table, column).map(drop))?;
    Ok(Vec::new())
}

pub async fn set_sequences(
    endpoint: &Endpoint,
    mapping: &Mapping,
    origin: Origin,
    sequences: &[Sequence],
) -> Result<Vec<SequenceCopied>, Problem> {
    match Kind::of(endpoint) {
        Kind::Postgres => postgres::set_sequences(endpoint, mapping, origin, sequences).await,
        Kind::Kafka | Kind::Iceberg => Ok(Vec::new()),
    }
}
