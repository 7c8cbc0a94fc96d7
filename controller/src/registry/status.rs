//! The status of this controller's sources, and of the whole installation.

use std::collections::BTreeMap;

use spillway_proto::MAX_MESSAGE_BYTES;
use spillway_proto::labels::{Selector, overlaid};
use spillway_proto::v1::control_service_client::ControlServiceClient;
use spillway_proto::v1::*;
use tokio::task::block_in_place;
use tonic::Status;

use super::Registry;
use crate::access::Caller;
use crate::consumer::restart_advice;
use crate::lock;

const BRIEF_TABLES: usize = 3;

impl Registry {
    /// Of the sources that this controller runs. It blocks.
    pub fn status(&self) -> GetStatusResponse {
        let mut status = GetStatusResponse::default();
        for unit in self.units() {
            let (subscriptions, mut source) = (unit.subscriptions(), unit.source.status());
            // The usual next step for a broken source is to refresh a subscription.
            if subscriptions.is_empty() {
                source.fault = source.fault.map(|fault| fault.with_next_step(restart_advice(&source.name)));
            }
            status.sources.push(source);
            status.subscriptions.extend(subscriptions.iter().map(|subscription| subscription.status()));
        }
        self.completed(status)
    }

    pub async fn status_of(&self, request: GetStatusRequest) -> Result<GetStatusResponse, Status> {
        let selector = Selector::parse(&request.selector).map_err(Status::invalid_argument)?;
        let mut status = match request.subscription.as_str() {
            "" => self.whole_status(request.brief).await,
            name => {
                let subscription = self.subscription(name)?;
                let (subscriptions, source) =
                    block_in_place(|| (vec![subscription.status()], subscription.source.status()));
                self.completed(GetStatusResponse { subscriptions, sources: vec![source] })
            }
        };
        let GetStatusResponse { subscriptions, sources } = &mut status;
        subscriptions.retain(|subscription| selector.matches(&subscription.labels));
        sources.retain(|source| {
            selector.matches(&source.labels) || subscriptions.iter().any(|it| it.source == source.name)
        });
        subscriptions.iter_mut().filter(|it| request.brief && it.totals.is_none()).for_each(abridge);
        Ok(status)
    }

    async fn whole_status(&self, brief: bool) -> GetStatusResponse {
        let here = block_in_place(|| self.status());
        let Some(fleet) = self.fleet() else { return here };
        let ask = async |channel| {
            let mut client = ControlServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
            client.get_status(GetStatusRequest { brief, ..GetStatusRequest::default() }).await
        };
        let (mut sources, mut subscriptions) = (BTreeMap::new(), BTreeMap::new());
        for answer in self.ask_others(ask).await.into_iter().chain([here]) {
            sources.extend(answer.sources.into_iter().map(|source| (source.name.clone(), source)));
            subscriptions.extend(answer.subscriptions.into_iter().map(|it| (it.name.clone(), it)));
        }
        // Another controller is only told of those that this one is trying to open.
        let configuration = self.configuration();
        let is_asked = |name: &&String| !Caller::is_controller() || lock(&fleet.openings).contains_key(*name);
        for name in configuration.sources.keys().filter(is_asked) {
            sources.entry(name.clone()).or_insert_with(|| {
                let problem = Some(Problem::new(format!("no controller runs source `{name}`: {}", fleet.excuse(name))));
                SourceStatus { name: name.clone(), state: "unknown".into(), problem, ..SourceStatus::default() }
            });
        }
        for (name, config) in &configuration.subscriptions {
            let Some(SourceStatus { problem, .. }) = sources.get(&config.source) else { continue };
            subscriptions.entry(name.clone()).or_insert_with(|| {
                let (name, source, target) = (name.clone(), config.source.clone(), config.target.clone());
                let (state, problem) = ("unknown".into(), problem.clone());
                SubscriptionStatus { name, source, target, state, problem, ..SubscriptionStatus::default() }
            });
        }
        let (sources, subscriptions) = (sources.into_values().collect(), subscriptions.into_values().collect());
        self.completed(GetStatusResponse { sources, subscriptions })
    }

    /// In order, with the labels and the name of the controller.
    fn completed(&self, mut status: GetStatusResponse) -> GetStatusResponse {
        let Configuration { sources, subscriptions, .. } = &*self.configuration();
        let labels_of = |source: &str| sources.get(source).map(|it| it.labels.clone()).unwrap_or_default();
        for source in &mut status.sources {
            source.labels = labels_of(&source.name);
            if self.fleet().is_some() && source.controller.is_empty() && source.state != "unknown" {
                source.controller.clone_from(&self.me.name);
            }
        }
        for subscription in &mut status.subscriptions {
            let own = subscriptions.get(&subscription.name).map(|config| config.labels.clone()).unwrap_or_default();
            subscription.labels = overlaid(&labels_of(&subscription.source), &own);
        }
        status.subscriptions.sort_by(|one, other| one.name.cmp(&other.name));
        status
    }
}

/// Adds the tables up, and keeps the few that are worst off.
fn abridge(status: &mut SubscriptionStatus) {
    let (mut totals, mut sum) = (TableTotals::default(), Ledger::default());
    for table in &status.tables {
        totals.tables += 1;
        totals.refreshing += u64::from(table.state == "refreshing");
        totals.parked += u64::from(table.state == "parked");
        totals.stale += u64::from(table.needs_refresh.is_some());
        totals.quarantined += table.quarantined;
        totals.loading_rows += table.load.as_ref().map_or(0, |load| load.rows);
        let own = table.ledger.unwrap_or_default();
        sum = Ledger {
            captured: sum.captured + own.captured,
            applied: sum.applied + own.applied,
            quarantined: sum.quarantined + own.quarantined,
            filtered: sum.filtered + own.filtered,
            ignored: sum.ignored + own.ignored,
            covered: sum.covered + own.covered,
            pending: sum.pending + own.pending,
            drift: sum.drift + own.drift,
        };
    }
    status.totals = Some(TableTotals { ledger: Some(sum), ..totals });
    status.tables.retain(|table| table.fault.is_some() || table.needs_refresh.is_some() || table.quarantined > 0);
    status.tables.sort_by_key(|table| (table.fault.is_none(), std::cmp::Reverse(table.quarantined)));
    status.tables.truncate(BRIEF_TABLES);
    status.warnings.truncate(BRIEF_TABLES);
}
