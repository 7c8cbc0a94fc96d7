//! The calls of `ConsoleService`.

use spillway_proto::fault::{Action, Class, Reason};
use spillway_proto::runbook::{self, Runbook};
use spillway_proto::v1::console_service_server::ConsoleService;
use spillway_proto::v1::*;
use tonic::{Request, Response, Status};

use super::{Answer, Api, to_the_end};
use crate::access::{Access, Caller, Proof};

#[tonic::async_trait]
impl ConsoleService for Api {
    async fn create_sign_in(&self, request: Request<CreateSignInRequest>) -> Answer<CreateSignInResponse> {
        let (registry, token) = (self.0.clone(), token_of(&request)?);
        let create = move |access: &Access| Ok((access.create_link(&token)?, None));
        to_the_end(async move { registry.change_access(create).await }).await.map(Response::new)
    }

    async fn sign_in(&self, request: Request<SignInRequest>) -> Answer<SignInResponse> {
        let (registry, link) = (self.0.clone(), token_of(&request)?);
        let spend = move |access: &Access| {
            let message = format!("token {} signed in to the console", Caller::name());
            Ok((SignInResponse { secret: access.sign_in(&link)? }, Some(message)))
        };
        to_the_end(async move { registry.change_access(spend).await }).await.map(Response::new)
    }

    async fn sign_out(&self, request: Request<SignOutRequest>) -> Answer<SignOutResponse> {
        let (registry, session) = (self.0.clone(), token_of(&request)?);
        let end = move |access: &Access| access.sign_out(&session).map(|()| (SignOutResponse {}, None));
        to_the_end(async move { registry.change_access(end).await }).await.map(Response::new)
    }

    async fn get_caller(&self, _: Request<GetCallerRequest>) -> Answer<GetCallerResponse> {
        let caller = Caller::current().ok_or_else(|| Status::internal("the call has no caller"))?;
        let (name, role) = (caller.name.clone(), caller.role.name().into());
        Ok(Response::new(GetCallerResponse { name, role, rows: caller.rows, time: spillway_proto::now() }))
    }

    async fn get_catalogue(&self, _: Request<GetCatalogueRequest>) -> Answer<GetCatalogueResponse> {
        let action = |action: &Action| ActionEffect { name: action.name().into(), effect: action.effect().into() };
        let class = |class: Class| FaultClass {
            name: class.name().into(),
            actions: class.actions().iter().map(action).collect(),
        };
        let runbooks = Reason::ALL.iter().copied().map(runbook_of).collect();
        Ok(Response::new(GetCatalogueResponse { classes: Class::ALL.map(class).into(), runbooks }))
    }
}

/// Its hash.
fn token_of<T>(request: &Request<T>) -> Result<String, Status> {
    match request.extensions().get() {
        Some(Some(Proof::Token(hash))) => Ok(hash.clone()),
        _ => Err(Status::permission_denied("this call needs a token")),
    }
}

fn runbook_of(reason: Reason) -> FaultRunbook {
    let Runbook { observed, why, confirm, recover } = reason.runbook();
    let check = |check: &runbook::Check| RunbookCheck { lead: check.lead(), command: check.command.into() };
    FaultRunbook {
        reason: reason.entry().name.into(),
        observed: observed.into(),
        why: why.into(),
        confirm: confirm.iter().map(check).collect(),
        recover: recover.into(),
    }
}
