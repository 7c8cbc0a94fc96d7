//! The calls of `TransformService`.

use std::sync::Arc;

use spillway_proto::v1::transform_service_server::TransformService;
use spillway_proto::v1::*;
use spillway_transform::Transform;
use tokio::task::block_in_place;
use tonic::{Request, Response, Status};

use super::{Answer, Api, names, to_the_end};
use crate::registry::absent;
use crate::subscription::preview;

const DEFAULT_LIMIT: u32 = 10;
const HIGHEST_LIMIT: u32 = 1000;

#[tonic::async_trait]
impl TransformService for Api {
    async fn get_transform(&self, request: Request<GetTransformRequest>) -> Answer<GetTransformResponse> {
        let (name, Configuration { subscriptions, .. }) = (request.into_inner().subscription, &*self.0.configuration());
        let subscription = subscriptions.get(&name).ok_or_else(|| absent("subscription", &name, subscriptions))?;
        Ok(Response::new(GetTransformResponse { transform: subscription.transform.clone() }))
    }

    async fn set_transform(&self, request: Request<SetTransformRequest>) -> Answer<SetTransformResponse> {
        let (registry, name) = (self.0.clone(), request.get_ref().subscription.clone());
        to_the_end(async move { registry.set_transform(request.into_inner()).await }).await?;
        let written = format!(
            "Rows already written stay as they are. `spillway table refresh {name} --all --differential` brings them in \
             line, which a table with no key needs if its rows now come out differently."
        );
        Ok(Response::new(SetTransformResponse { warnings: vec![written] }))
    }

    async fn preview_transform(&self, request: Request<PreviewTransformRequest>) -> Answer<PreviewTransformResponse> {
        let PreviewTransformRequest { subscription: name, transform, table, limit } = request.into_inner();
        let subscription = self.0.subscription(&name)?;
        let table = (!table.is_empty()).then(|| names::table(&subscription, &table)).transpose()?;
        let limit = Some(limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| *limit <= HIGHEST_LIMIT);
        let limit = limit.ok_or_else(|| Status::invalid_argument(format!("the limit is {HIGHEST_LIMIT} at most")))?;
        let transform = transform.map(|file| Arc::new(Transform::new(&file))).or(subscription.spec().transform);
        let transform = transform.ok_or_else(|| {
            Status::invalid_argument(format!("subscription `{name}` has no transform; name one to try with --file"))
        })?;
        block_in_place(|| transform.check()).map_err(Status::invalid_argument)?;
        let request = preview::Request { transform, table, limit: limit as usize };
        Ok(Response::new(preview::run(&subscription, self.0.subjects(&name)?.first(), request).await?))
    }
}
