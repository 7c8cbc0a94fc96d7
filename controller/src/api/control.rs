//! The public API: each call names what it is about and hands over.

use std::time::Duration;

use spillway_proto::pattern::as_sql_reads;
use spillway_proto::v1::control_service_server::ControlService;
use spillway_proto::v1::*;
use tokio::task::block_in_place;
use tonic::{Request, Response, Status};

use super::Api;
use crate::subscription::Subscription;
use crate::{internal, lock};

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ControlService for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Answer<ApplyResponse> {
        let (registry, ApplyRequest { configuration, dry_run, prune }) = (self.0.clone(), request.into_inner());
        let differences =
            to_the_end(async move { registry.apply(configuration.unwrap_or_default(), prune, dry_run).await });
        Ok(Response::new(ApplyResponse { differences: differences.await? }))
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        Ok(Response::new(match request.get_ref().subscription.as_str() {
            "" => block_in_place(|| self.0.status()),
            name => {
                let subscription = self.0.subscription(name)?;
                let sources = vec![subscription.source.status()];
                GetStatusResponse { subscriptions: vec![block_in_place(|| subscription.status())], sources }
            }
        }))
    }

    async fn wait(&self, request: Request<WaitRequest>) -> Answer<WaitResponse> {
        let WaitRequest { subscription, timeout_seconds } = request.into_inner();
        let subscription = self.0.subscription(&subscription)?;
        if timeout_seconds.is_some_and(|seconds| seconds.is_nan() || seconds < 0.0) {
            return Err(Status::invalid_argument("the timeout must be zero or more seconds"));
        }
        let timeout = timeout_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let outcome = match tokio::time::timeout(timeout.unwrap_or(Duration::MAX), subscription.wait()).await {
            Ok(true) => WaitOutcome::CaughtUp,
            Ok(false) => WaitOutcome::Stopped,
            Err(_) => WaitOutcome::TimedOut,
        };
        Ok(Response::new(WaitResponse {
            outcome: outcome.into(),
            status: Some(block_in_place(|| subscription.status())),
        }))
    }

    async fn start_subscription(
        &self,
        request: Request<StartSubscriptionRequest>,
    ) -> Answer<StartSubscriptionResponse> {
        self.0.subscription(&request.get_ref().subscription)?.start().await.map_err(internal)?;
        Ok(Response::new(StartSubscriptionResponse {}))
    }

    async fn stop_subscription(&self, request: Request<StopSubscriptionRequest>) -> Answer<StopSubscriptionResponse> {
        self.0.subscription(&request.get_ref().subscription)?.stop().await.map_err(internal)?;
        Ok(Response::new(StopSubscriptionResponse {}))
    }

    async fn drop_subscription(&self, request: Request<DropSubscriptionRequest>) -> Answer<DropSubscriptionResponse> {
        let (registry, name) = (self.0.clone(), request.into_inner().subscription);
        let warnings = to_the_end(async move { registry.drop_subscription(&name).await }).await?;
        Ok(Response::new(DropSubscriptionResponse { warnings }))
    }

    async fn drop_source(&self, request: Request<DropSourceRequest>) -> Answer<DropSourceResponse> {
        let (registry, name) = (self.0.clone(), request.into_inner().source);
        to_the_end(async move { registry.drop_source(&name).await }).await.map(Response::new)
    }

    async fn refresh_tables(&self, request: Request<RefreshTablesRequest>) -> Answer<RefreshTablesResponse> {
        let request = request.into_inner();
        let subscription = self.0.subscription(&request.subscription)?;
        let tables = match request.all {
            true => subscription.tables(),
            false if request.tables.is_empty() => return Err(Status::invalid_argument("name a table, or ask for all")),
            false => request.tables.iter().map(|typed| table(&subscription, typed)).collect::<Result<_, _>>()?,
        };
        subscription.refresh(&tables).await.map_err(internal)?;
        let tables = tables.iter().map(TableName::to_string).collect();
        Ok(Response::new(RefreshTablesResponse { tables, subscription_stopped: !subscription.is_running() }))
    }

    async fn list_quarantine(&self, request: Request<ListQuarantineRequest>) -> Answer<ListQuarantineResponse> {
        let request = request.into_inner();
        let subscription = self.0.subscription(&request.subscription)?;
        let table = (!request.table.is_empty()).then(|| table(&subscription, &request.table)).transpose()?;
        let after = match request.page_token.as_str() {
            "" => 0,
            token => {
                token.parse().map_err(|_| Status::invalid_argument("the page token is not one that was given out"))?
            }
        };
        let page = block_in_place(|| lock(&subscription.browser).list(table.as_ref(), request.include_closed, after));
        let (mut entries, next) = page.map_err(internal)?;
        entries.iter_mut().for_each(|entry| name_commands(&subscription, entry));
        Ok(Response::new(ListQuarantineResponse {
            entries,
            next_page_token: next.map(|id| id.to_string()).unwrap_or_default(),
        }))
    }

    async fn get_quarantine_entry(
        &self,
        request: Request<GetQuarantineEntryRequest>,
    ) -> Answer<GetQuarantineEntryResponse> {
        let GetQuarantineEntryRequest { subscription: name, id } = request.into_inner();
        let subscription = self.0.subscription(&name)?;
        let unknown = || Status::not_found(format!("subscription `{name}` has no quarantine entry `{id}`"));
        let id = id.trim().parse().map_err(|_| unknown())?;
        let mut found =
            block_in_place(|| lock(&subscription.browser).get(id)).map_err(internal)?.ok_or_else(unknown)?;
        found.entry.iter_mut().for_each(|entry| name_commands(&subscription, entry));
        Ok(Response::new(found))
    }
}

/// A change of configuration is finished even if its caller hangs up.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(change).await.map_err(|error| internal(error.into()))?
}

fn name_commands(subscription: &Subscription, entry: &mut QuarantineEntry) {
    entry.fault = entry.fault.take().map(|fault| subscription.with_commands(fault));
}

/// The table that a user means: by its name as `status` shows it, else as SQL would read it, else without a schema.
fn table(subscription: &Subscription, typed: &str) -> Result<TableName, Status> {
    let (tables, folded, name) = (subscription.tables(), as_sql_reads(typed.trim()), &subscription.name);
    let readings: [&dyn Fn(&&TableName) -> bool; 4] = [
        &|table| table.to_string() == typed,
        &|table| table.to_string() == folded,
        &|table| table.table == typed,
        &|table| table.table == folded,
    ];
    for reading in readings {
        match tables.iter().filter(reading).collect::<Vec<_>>()[..] {
            [] => {}
            [table] => return Ok(table.clone()),
            [one, other, ..] => return Err(Status::invalid_argument(format!("`{typed}` could be {one} or {other}"))),
        }
    }
    Err(Status::not_found(format!("subscription `{name}` has no table `{typed}`; `spillway status {name}` lists them")))
}
