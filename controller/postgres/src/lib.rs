//! Spillway's PostgreSQL target.
//!
//! `hold` is the [`Target`]. It keeps its `checkpoint` and each `claim` in the schema that `home` makes, and finds
//! tables through `naming`, `catalog` and `fit`; `foreign` restates those of other databases. Each `job` on a table is
//! a `load`, which may `create` it, a `reshape` or a `rename`. A `writer` has `plan` turn writes into steps, whose text
//! comes from `sql` and whose data from `encode`, and sends them through a `pipeline`. `error` sorts what fails.

mod catalog;
mod checkpoint;
mod checks;
mod claim;
mod compare;
mod create;
mod difference;
pub mod doctor;
mod encode;
mod error;
mod fit;
mod foreign;
mod hold;
mod home;
mod job;
mod load;
mod merge;
mod naming;
mod obstacles;
mod pipeline;
mod plan;
mod prospect;
mod rename;
mod reshape;
mod sequences;
mod session;
mod sql;
mod table;
mod trial;
mod writer;

use std::sync::Arc;

use spillway_proto::v1::{CatalogTable, Endpoint};
use spillway_support::postgres::Settings;
use spillway_target::{Error, Mapping, Owner, Target};

pub use compare::inspect;
pub use prospect::foresee;
pub use sequences::set_sequences;

/// Takes hold of the target for one subscription, fencing every earlier hold of it.
pub async fn open(endpoint: &Endpoint, owner: &Owner, mapping: &Mapping) -> spillway_target::Result<Arc<dyn Target>> {
    let settings = Settings::resolve(endpoint).map_err(Error::Outage)?;
    Ok(Arc::new(hold::PgTarget::open(settings, owner, mapping.clone()).await?))
}

/// The SQL that would give columns that Spillway did not create their mapped types. It changes nothing. A type that
/// the target does not have is an [`Error::Table`].
pub async fn advise(
    endpoint: &Endpoint,
    mapping: &Mapping,
    tables: &[CatalogTable],
) -> spillway_target::Result<Vec<String>> {
    let settings = Settings::resolve(endpoint).map_err(Error::Outage)?;
    let mut client = settings.connect(&[("jit", "off"), ("lock_timeout", "5s")]).await.map_err(Error::Outage)?;
    let home = home::examine(&client, &settings).await.map_err(Error::Outage)?;
    reshape::advise(&mut client, mapping, tables, home == home::Home::Ready).await
}
