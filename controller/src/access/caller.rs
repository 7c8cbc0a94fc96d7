//! Who is calling, and what they may do.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tonic::Status;

tokio::task_local! {
    static CALLER: Option<Arc<Caller>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
    Agent,
    /// An agent that has yet to spend its join token.
    Joining,
    /// A browser that has yet to spend its sign-in link.
    SigningIn,
    /// Another controller of the cluster. What it asks is answered for this one's sources alone.
    Controller,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub rows: bool,
    /// Those that an agent may serve.
    pub sources: Vec<String>,
    /// How many controllers have passed the call on.
    pub hops: u32,
}

impl Role {
    const OF_TOKENS: [Self; 4] = [Self::Viewer, Self::Operator, Self::Admin, Self::Agent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
            Self::Agent | Self::Joining => "agent",
            Self::SigningIn => "link",
            Self::Controller => "controller",
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let role = Self::OF_TOKENS.into_iter().find(|role| role.name().eq_ignore_ascii_case(text.trim()));
        role.ok_or_else(|| format!("`{text}` is no role; the roles are viewer, operator, admin and agent"))
    }

    fn includes(self, other: Self) -> bool {
        match self {
            _ if self == other => true,
            Self::Admin => matches!(other, Self::Viewer | Self::Operator | Self::Agent),
            Self::Operator | Self::Controller => other == Self::Viewer,
            Self::Viewer | Self::Agent | Self::Joining | Self::SigningIn => false,
        }
    }
}

impl Caller {
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        Self { name: name.into(), role, rows: false, sources: Vec::new(), hops: 0 }
    }

    /// Of the call that this task is answering.
    pub fn current() -> Option<Arc<Self>> {
        CALLER.try_with(Clone::clone).ok().flatten()
    }

    /// Empty outside a call.
    pub fn name() -> String {
        Self::current().map(|caller| caller.name.clone()).unwrap_or_default()
    }

    pub fn sees_rows() -> bool {
        Self::current().is_some_and(|caller| caller.rows)
    }

    pub fn is_controller() -> bool {
        Self::current().is_some_and(|caller| caller.role == Role::Controller)
    }

    pub async fn answer<T>(self: Arc<Self>, call: impl Future<Output = T>) -> T {
        CALLER.scope(Some(self), call).await
    }

    pub fn check_role(&self, needed: Role) -> Result<(), Status> {
        let name = &self.name;
        Err(Status::permission_denied(match needed {
            _ if self.role.includes(needed) => return Ok(()),
            _ if self.role == Role::Joining => format!("`{name}` is a join token: give it as SPILLWAY_JOIN_TOKEN"),
            _ if self.role == Role::SigningIn => "this is the code of a sign-in link: open the link".into(),
            Role::SigningIn => format!("`{name}` is a token, and not the code of a sign-in link"),
            Role::Joining => format!("`{name}` is no join token"),
            Role::Controller => "only the controllers of a cluster make this call".into(),
            _ => format!("this needs the role {}, and `{name}` has the role {}", needed.name(), self.role.name()),
        }))
    }

    pub fn check_rows(&self) -> Result<(), Status> {
        let refusal =
            || format!("this shows row data, which `{}` may not see: it was not created with --rows", self.name);
        if self.rows { Ok(()) } else { Err(Status::permission_denied(refusal())) }
    }

    pub fn check_source(&self, source: &str) -> Result<(), Status> {
        if self.role != Role::Agent || self.sources.iter().any(|own| own == source) {
            return Ok(());
        }
        let own = if self.sources.is_empty() { "none".into() } else { self.sources.join(", ") };
        Err(Status::permission_denied(format!(
            "`{}` may not serve source `{source}`; its sources are: {own}",
            self.name
        )))
    }
}

/// Spawns work that is done for the present caller.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(CALLER.scope(Caller::current(), work))
}
