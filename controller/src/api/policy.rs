//! The calls about policy.

use std::sync::Arc;

use spillway_proto::fault::Class;
use spillway_proto::v1::*;
use tonic::Status;

use super::to_the_end;
use crate::configuration::explanation::Question;
use crate::configuration::{full_refreshes, rules};
use crate::registry::Registry;

pub async fn set(registry: Arc<Registry>, request: SetPolicyRequest) -> Result<SetPolicyResponse, Status> {
    let rule = request.rule.unwrap_or_default();
    to_the_end(async move {
        let mut set =
            registry.revise_policy(|stored, known| rules::set(stored, &rule, known, spillway_proto::now())).await?;
        set.warnings.extend(full_refreshes(&registry.configuration(), &set.rule, ""));
        Ok(set)
    })
    .await
}

pub async fn clear(registry: Arc<Registry>, request: ClearPolicyRequest) -> Result<ClearPolicyResponse, Status> {
    to_the_end(async move { registry.revise_policy(|stored, known| rules::clear(stored, &request, known)).await }).await
}

pub async fn list(registry: Arc<Registry>, request: ListPolicyRequest) -> Result<ListPolicyResponse, Status> {
    if request.by_table && request.subscription.trim().is_empty() {
        return Err(Status::invalid_argument("`by_table` needs a subscription"));
    }
    let mut list =
        ask(&registry, &request.subscription, &request.table, |question| Ok(question.list(request.by_table))).await?;
    let rules = list.rules.iter().flat_map(|ranked| &ranked.rule);
    list.warnings.extend(full_refreshes(&registry.configuration(), rules, &request.subscription));
    Ok(list)
}

pub async fn explain(registry: Arc<Registry>, request: ExplainPolicyRequest) -> Result<ExplainPolicyResponse, Status> {
    let explain = |question: Question| Ok(question.explain(Class::parse(&request.class)?));
    let mut explained = ask(&registry, &request.subscription, &request.table, explain).await?;
    let winner = explained.winner.iter().flat_map(|ranked| &ranked.rule);
    explained.warnings.extend(full_refreshes(&registry.configuration(), winner, &request.subscription));
    Ok(explained)
}

async fn ask<T>(
    registry: &Registry,
    subscription: &str,
    table: &str,
    answer: impl FnOnce(Question) -> Result<T, String>,
) -> Result<T, Status> {
    let configuration = registry.configuration();
    let known = registry.known(&configuration).await?;
    Question::new(&configuration.policy, &known, subscription, table).and_then(answer).map_err(Status::invalid_argument)
}
