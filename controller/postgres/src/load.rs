//! Claiming a table, and choosing where its load goes.
//!
//! A first load into an empty table goes straight into it. Any other goes to a stage, so that readers keep the old
//! rows, and an interrupted load leaves the table as its checkpoint says.

use std::any::Any;
use std::sync::Arc;

use spillway_proto::fault::Reason;
use spillway_proto::v1::{Fault, TableName};
use spillway_support::postgres::qualified;
use spillway_target::{Load, LoadOptions, Origin, Result, folded};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Transaction};

use crate::catalog::Relation;
use crate::claim::{Claim, Claims};
use crate::job::{Job, Queried};
use crate::reshape::{self, Alteration, Altered, Found, Rebuild, Retype, Shape, Ties};
use crate::table::PgTable;
use crate::{create, error, fit};

/// Finds a row while its attempt is the latest, and keeps the next from beginning until the transaction ends.
pub const HOLD_ATTEMPT: &str = "SELECT FROM spillway.claims WHERE attempt = $1 FOR KEY SHARE";

/// What makes a stage refuse the rows that the table would, and no more: it takes the partitions' bounds, and loses
/// the indexes that enforce nothing.
const FIT_STAGE: &str = "
    SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_index
    WHERE indrelid = $1::regclass AND NOT indisunique AND NOT indisexclusion
    UNION ALL
    SELECT format('ALTER TABLE %s ADD CHECK (%s)', $1, string_agg(bound, ' OR ')) FROM (
        SELECT CASE WHEN isleaf THEN coalesce(pg_get_partition_constraintdef(relid), 'true') ELSE 'false' END
        FROM pg_partition_tree($2::regclass)
    ) parts (bound) HAVING count(*) > 0";

const STALE_STAGES: &str = "
    SELECT format('DROP TABLE IF EXISTS %s', oid::regclass) FROM pg_class
    WHERE relnamespace = 'spillway'::regnamespace AND relkind = 'r' AND relpersistence = 'u'
        AND relname ~ '^stage_[0-9]+$' AND pg_has_role(relowner, 'USAGE')
        AND relname NOT IN (SELECT 'stage_' || attempt FROM spillway.claims)";

pub struct PgLoad {
    pub table: Arc<PgTable>,
    pub attempt: i64,
    /// The stage's name, ready for SQL.
    pub stage: Option<String>,
    /// Whether the table's `add_primary_key` is to run once its rows are in.
    pub awaits_key: bool,
    /// Only with a stage.
    pub differential: bool,
    /// Only with a stage, and never with `differential`: what gives the table's columns the types of the stage's.
    pub retype: Option<Retype>,
}

impl Load for PgLoad {
    fn table(&self) -> Arc<dyn spillway_target::Table> {
        self.table.clone()
    }

    fn is_unindexed(&self) -> bool {
        self.awaits_key && self.stage.is_none()
    }

    fn is_differential(&self) -> bool {
        self.differential
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Route {
    Direct,
    Staged { differential: bool },
}

fn route(claim: &Claim, has_rows: bool, options: LoadOptions) -> std::result::Result<Route, Box<Fault>> {
    match claim {
        Claim::Other { installation, subscription } if !options.overwrite => Err(Box::new(Reason::TargetTaken.fault(
            format!("Subscription {subscription} of installation {installation} already writes the target table."),
        ))),
        Claim::None if has_rows && !options.overwrite => {
            Err(Box::new(Reason::TargetNotEmpty.fault("The target table holds rows that Spillway did not put there, or that are left from when it was last replicated.")))
        }
        Claim::Finished => Ok(Route::Staged { differential: options.differential && has_rows }),
        _ if !has_rows => Ok(Route::Direct),
        Claim::Unfinished => Ok(Route::Staged { differential: true }),
        _ => Ok(Route::Staged { differential: options.differential }),
    }
}

/// Why a load that nobody asked for would not begin.
pub fn refusal(claim: &Claim, has_rows: bool) -> Option<Fault> {
    route(claim, has_rows, LoadOptions::default()).err().map(|fault| *fault)
}

/// Two of the source's tables have the same name in the target.
pub fn one_name(one: &TableName, other: &TableName, name: &TableName) -> Fault {
    if one.table != other.table || one.schema != other.schema && folded(&one.schema) == folded(&other.schema) {
        return Reason::TargetTaken
            .fault(format!("In lower case, {one} and {other} have one name in the target, {name}."))
            .with_next_step("Rename one of the two at the source, or leave it out of `tables`.");
    }
    Reason::TargetTaken
        .fault(format!("`schemas` gives {one} and {other} one name in the target, {name}."))
        .with_next_step("Map one of the two schemas elsewhere, or leave one of the two tables out of `tables`.")
}

impl PgLoad {
    pub fn of(load: &dyn Load) -> Result<&PgLoad> {
        let load: &dyn Any = load;
        load.downcast_ref().ok_or_else(|| error::foreign("load"))
    }

    pub async fn begin(client: &mut Client, job: &Job<'_>, options: LoadOptions) -> Result<PgLoad> {
        let failed = |error| job.failed(&error);
        let unwritable = |fault| error::unwritable(fault, job.source_name());
        let wanted = reshape::wanted(client, job.mapping, job.placed).await?;
        reshape::follow_enums(client, job, &wanted).await?;
        let transaction = job.begin(client).await?;
        let mut claims = Claims::lock(&transaction, job.fence, job.source_name(), &job.name).await.map_err(failed)?;
        let was = claims.shape();
        let Prepared { altered, found, created } = prepare(&transaction, job, &claims.claim, was, &wanted).await?;
        let Altered { shape, words, rebuild } = altered;
        if words.is_empty() {
            // The server's log is in order, so a crash that loses the claim loses the load's rows too.
            transaction.batch_execute("SET LOCAL synchronous_commit = off").await.map_err(failed)?;
        }

        let mut relation = job.relation(transaction.client(), &job.name).await?;
        match rebuild {
            Some(_) => fit::check(job.source, &relation, &job.role)?,
            None => fit::table(job.placed, &relation, &job.role).map(drop)?,
        }
        let only = if found.partition_by.is_empty() { "ONLY " } else { "" };
        let any_row = format!("SELECT FROM {only}{} LIMIT 1", qualified(&job.name));
        let has_rows = !transaction.query_typed(&any_row, &[]).await.map_err(failed)?.is_empty();
        let route = route(&claims.claim, has_rows, options).map_err(|fault| unwritable(*fault))?;
        let route = if rebuild.is_some() { Route::Staged { differential: false } } else { route };

        let attempt = claim(&transaction, job, &claims, &shape, &found, created).await?;
        if claims.claim != Claim::None || claims.elsewhere.is_some() {
            drop_stale_stages(&transaction).await.map_err(failed)?;
        }
        let mut stage = None;
        if route != Route::Direct {
            stage = Some(create_stage(&transaction, job, attempt, rebuild.as_ref(), &mut relation).await?);
        }
        let mut table = fit::table(job.placed, &relation, &job.role)?;
        transaction.commit().await.map_err(failed)?;

        let mut afterwards: Vec<_> = found.awaits_key.then_some(table.add_primary_key).into_iter().collect();
        afterwards.extend(rebuild.as_ref().map(|rebuild| rebuild.afterwards(attempt)));
        table.add_primary_key = afterwards.join("; ");
        Ok(PgLoad {
            table: Arc::new(table),
            attempt,
            stage,
            awaits_key: !afterwards.is_empty(),
            differential: route == Route::Staged { differential: true },
            retype: rebuild.map(|rebuild| rebuild.of_table()),
        })
    }
}

/// Claims the table with no load. Returns false if it is missing and not to be created.
pub async fn adopt(client: &mut Client, job: &Job<'_>, create: bool) -> Result<bool> {
    let failed = |error| job.failed(&error);
    let wanted = reshape::wanted(client, job.mapping, job.placed).await?;
    let transaction = job.begin(client).await?;
    let claims = Claims::lock(&transaction, job.fence, job.source_name(), &job.name).await.map_err(failed)?;
    route(&claims.claim, false, LoadOptions::default())
        .map_err(|fault| error::unwritable(*fault, job.source_name()))?;
    if !create && job.find(&transaction).await?.is_none() {
        return Ok(false);
    }
    // With no earlier shape to go from, a table that is there is taken as it is.
    let Prepared { altered, found, created } = prepare(&transaction, job, &claims.claim, None, &wanted).await?;
    let table = fit::table(job.placed, &job.relation(transaction.client(), &job.name).await?, &job.role)?;
    claim(&transaction, job, &claims, &altered.shape, &found, created).await?;
    if found.awaits_key {
        transaction.batch_execute(&table.add_primary_key).await.map_err(failed)?;
    }
    transaction.commit().await.map_err(failed).map(|()| true)
}

/// Returns the claim's new attempt.
async fn claim(
    transaction: &Transaction<'_>,
    job: &Job<'_>,
    claims: &Claims,
    shape: &Shape,
    found: &Found,
    created: bool,
) -> Result<i64> {
    let failed = |error| job.failed(&error);
    let mapped: Vec<_> = job.source.definition().parents.iter().map(|parent| job.mapping.name(parent)).collect();
    let parents = if created { &mapped } else { &found.parents };
    let attempt = claims.take(transaction, job, shape, parents).await.map_err(failed)?.ok_or_else(|| {
        error::unwritable(Reason::TargetTaken.fault("Another subscription has just claimed it."), job.source_name())
    })?;
    if created {
        let ties = Ties::inheritance(transaction, job, found).await.map_err(failed)?;
        transaction.batch_execute(&ties.redo.join("; ")).await.map_err(failed)?;
    }
    Ok(attempt)
}

struct Prepared {
    altered: Altered,
    found: Found,
    created: bool,
}

/// Creates the table, alters it if it is ours already, or takes it as it is.
async fn prepare(
    transaction: &Transaction<'_>,
    job: &Job<'_>,
    claim: &Claim,
    was: Option<Shape>,
    wanted: &Shape,
) -> Result<Prepared> {
    let (found, made) = match job.find(transaction).await? {
        Some(found) => (found, None),
        None => {
            let made = create::create(transaction, job, wanted).await?;
            (job.find(transaction).await?.ok_or_else(|| fit::missing(job.source))?, made)
        }
    };
    let created = made.is_some();
    if let Claim::Sibling(other) = claim
        && !created
        && job.mapping.names(other, Origin::of(job.source)).contains(&job.name)
    {
        return Err(error::unwritable(one_name(other, job.source_name(), &job.name), job.source_name()));
    }
    let altered = match was.filter(|_| !created) {
        Some(was) => Alteration::plan(transaction, job, &was, wanted, &found).await?.run().await?,
        None => Altered { shape: made.unwrap_or_else(|| wanted.clone()).bound_to(&found), ..Altered::default() },
    };
    Ok(Prepared { altered, found, created })
}

/// Returns the stage's name. With a rebuild, the relation gets the columns and indexes that the table will have.
async fn create_stage(
    transaction: &Transaction<'_>,
    job: &Job<'_>,
    attempt: i64,
    rebuild: Option<&Rebuild>,
    relation: &mut Relation,
) -> Result<String> {
    let failed = |error| job.failed(&error);
    let (name, stage) = (qualified(&job.name), TableName::new("spillway", format!("stage_{attempt}")));
    let create = format!("CREATE UNLOGGED TABLE {stage} (LIKE {name} INCLUDING ALL EXCLUDING STATISTICS)");
    transaction.batch_execute(&create).await.map_err(failed)?;
    if let Some(rebuild) = rebuild {
        transaction.batch_execute(&rebuild.of_stage(&stage.to_string())).await.map_err(failed)?;
        let Relation { attributes, indexes, types, equalities, .. } =
            job.relation(transaction.client(), &stage).await?;
        *relation = Relation { attributes, indexes, types, equalities, ..std::mem::take(relation) };
    }
    let stage = stage.to_string();
    run_each(transaction, FIT_STAGE, &[(&stage, Type::TEXT), (&name, Type::TEXT)]).await.map_err(failed)?;
    Ok(stage)
}

/// Drops the stages of attempts that have been fenced.
pub async fn drop_stale_stages(transaction: &Transaction<'_>) -> Queried<()> {
    run_each(transaction, STALE_STAGES, &[]).await
}

/// Runs the statements that a query yields.
async fn run_each(
    transaction: &Transaction<'_>,
    query: &str,
    parameters: &[(&(dyn ToSql + Sync), Type)],
) -> Queried<()> {
    for row in transaction.query_typed(query, parameters).await? {
        transaction.batch_execute(row.try_get(0)?).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: LoadOptions = LoadOptions { overwrite: false, differential: false };
    const OVERWRITE: LoadOptions = LoadOptions { overwrite: true, ..PLAIN };
    const WHOLE: Route = Route::Staged { differential: false };

    #[test]
    fn rows_and_claims_of_others_are_replaced_only_when_asked() {
        let other = Claim::Other { installation: "1f2e".into(), subscription: "reports".into() };
        assert!(route(&Claim::None, true, PLAIN).unwrap_err().is(Reason::TargetNotEmpty));
        assert!(route(&other, false, PLAIN).unwrap_err().message.contains("reports"));
        assert_eq!(route(&Claim::None, true, OVERWRITE), Ok(WHOLE));
        assert_eq!(route(&other, true, OVERWRITE), Ok(WHOLE));
    }

    #[test]
    fn the_rows_of_an_unfinished_load_are_compared_with() {
        assert_eq!(route(&Claim::Unfinished, true, PLAIN), Ok(Route::Staged { differential: true }));
        assert_eq!(route(&Claim::Unfinished, false, PLAIN), Ok(Route::Direct));
        assert_eq!(route(&Claim::Finished, true, PLAIN), Ok(WHOLE));
    }

    #[test]
    fn a_table_that_a_checkpoint_describes_is_never_loaded_in_place() {
        assert_eq!(route(&Claim::None, false, PLAIN), Ok(Route::Direct));
        assert_eq!(route(&Claim::Finished, false, LoadOptions { differential: true, ..PLAIN }), Ok(WHOLE));
    }
}
