//! The checks that each kind of target makes of itself.

use spillway_proto::check::{Rule, complete};
use spillway_proto::v1::{Check, Endpoint, Problem, Site, Symptom};
use spillway_target::Prospect;
pub use spillway_target_postgres::doctor::Intent;
use {spillway_target_iceberg as iceberg, spillway_target_kafka as kafka, spillway_target_postgres as postgres};

use crate::targets::{Kind, foresee, place};

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [postgres::doctor::RULES, kafka::rules::RULES, iceberg::rules::RULES].into_iter().flatten()
}

/// A target whose own rules have been checked. Those of its tables wait for the source's catalogue.
pub enum Visit {
    Postgres(Box<postgres::doctor::Visit>),
    /// With the rule that it can be reached and the rule for its tables, and why it cannot be reached.
    Other(Endpoint, [Rule; 2], Option<Problem>),
}

/// Makes `doctor`'s checks of the target as a whole, changing nothing.
pub async fn visit(endpoint: &Endpoint) -> Visit {
    let (rules, reached) = match Kind::of(endpoint) {
        Kind::Postgres => return Visit::Postgres(Box::new(postgres::doctor::Visit::begin(endpoint).await)),
        Kind::Kafka => ([kafka::rules::CONNECTION, kafka::rules::TABLES], kafka::reach(endpoint).await),
        Kind::Iceberg => ([iceberg::rules::CONNECTION, iceberg::rules::TABLES], iceberg::reach(endpoint).await),
    };
    Visit::Other(endpoint.clone(), rules, reached.err())
}

impl Visit {
    pub fn site(&self) -> Site {
        match self {
            Self::Postgres(visit) => visit.site.clone(),
            Self::Other(endpoint, ..) => {
                let place = place(endpoint).unwrap_or_default();
                Site { identity: place.clone(), place, ..Site::default() }
            }
        }
    }

    /// Every rule's check and, if they could be had, a prospect for each table. In place of an intent it takes the
    /// reason why there is none.
    pub async fn finish(self, intent: Result<&Intent<'_>, &str>) -> (Vec<Check>, Option<Vec<Prospect>>) {
        let (endpoint, rules @ [connection, tables], problem) = match self {
            Self::Postgres(visit) => return visit.finish(intent).await,
            Self::Other(endpoint, rules, problem) => (endpoint, rules, problem),
        };
        let prospects = match intent {
            Ok(intent) => foresee(&endpoint, intent.mapping, intent.tables).await.map_err(|_| connection.unmet()),
            Err(because) => Err(because.to_owned()),
        };
        let faults =
            |found: &Vec<Prospect>| tables.judge(found.iter().filter_map(|it| it.fault.clone()).map(Symptom::from));
        let checks = [connection.judge(problem.map(Symptom::from))].into_iter().chain(prospects.iter().map(faults));
        (complete(&rules, checks.collect(), prospects.as_ref().err().map_or("", String::as_str)), prospects.ok())
    }
}
