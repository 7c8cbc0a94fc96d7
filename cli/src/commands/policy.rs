//! `spillway policy`.

use serde_json::json;
use spillway_proto::v1::{
    ClearPolicyRequest, ExplainPolicyRequest, ExplainPolicyResponse, ListPolicyRequest, ListPolicyResponse, PolicyRule,
    SetPolicyRequest,
};

use super::selection::Answer;
use crate::arguments::{Global, Policy, Scope};
use crate::failure::Outcome;
use crate::render::{json, policy};
use crate::{api, terminal};

pub async fn run(global: &Global, command: Policy) -> Outcome {
    let (Policy::Set { scope, .. } | Policy::Clear { scope, .. } | Policy::Show(scope) | Policy::Explain { scope, .. }) =
        &command;
    let Scope { subscription, selector, table } = scope;
    let one = async |subscription| {
        let table = table.clone().unwrap_or_default();
        match &command {
            Policy::Set { class, action, .. } => {
                let (class, action, origin) = (class.clone(), action.clone(), "command".into());
                set(global, PolicyRule { class, action, subscription, table, origin, set_at: 0 }).await
            }
            Policy::Clear { class, .. } => {
                clear(global, ClearPolicyRequest { class: class.clone(), subscription, table }).await
            }
            Policy::Show(_) => show(global, ListPolicyRequest { subscription, table, by_table: false }).await,
            Policy::Explain { class, .. } => {
                explain(global, ExplainPolicyRequest { class: class.clone(), subscription, table }).await
            }
        }
    };
    selector.each(global, subscription.clone(), one).await
}

async fn set(global: &Global, rule: PolicyRule) -> Outcome<Answer> {
    let response = api::connect(global).await?.set_policy(SetPolicyRequest { rule: Some(rule) }).await?.into_inner();
    terminal::warn(&response.warnings);
    let rest = json!({"replaced": response.replaced.as_ref().map(json::rule), "warnings": response.warnings});
    Ok((json::merged([json::rule(&response.rule.clone().unwrap_or_default()), rest]), policy::set(&response)))
}

async fn clear(global: &Global, request: ClearPolicyRequest) -> Outcome<Answer> {
    let response = api::connect(global).await?.clear_policy(request.clone()).await?.into_inner();
    terminal::warn(&response.warnings);
    let json = json!({
        "cleared": response.cleared.as_ref().map(json::rule),
        "now": response.now.as_ref().map(json::ranked_rule),
        "warnings": response.warnings,
    });
    Ok((json, policy::cleared(&response, &request.subscription, &request.table)))
}

async fn show(global: &Global, request: ListPolicyRequest) -> Outcome<Answer> {
    let ListPolicyResponse { rules, warnings, .. } =
        api::connect(global).await?.list_policy(request).await?.into_inner();
    terminal::warn(&warnings);
    Ok((json::each(&rules, json::ranked_rule), policy::list(&rules)))
}

async fn explain(global: &Global, request: ExplainPolicyRequest) -> Outcome<Answer> {
    let ExplainPolicyResponse { winner, beaten, warnings } =
        api::connect(global).await?.explain_policy(request.clone()).await?.into_inner();
    terminal::warn(&warnings);
    let winner = winner.unwrap_or_default();
    let rest = json!({"beaten": json::each(&beaten, json::ranked_rule), "warnings": warnings});
    let text = policy::explanation(&winner, &beaten, &request.subscription, &request.table);
    Ok((json::merged([json::ranked_rule(&winner), rest]), text))
}
