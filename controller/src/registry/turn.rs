//! Taking the turn to change the installation's records, and the changes that leave the configuration alone.

use anyhow::Result;
use spillway_proto::v1::Event;
use tokio::task::block_in_place;
use tonic::Status;

use super::{Base, Registry};
use crate::access::Access;
use crate::cluster::{Fleet, Turn};
use crate::store::StoreFile;
use crate::{internal, unavailable};

/// The right to change the installation's records.
pub(super) struct Changing<'a> {
    pub right: Right<'a>,
    _here: tokio::sync::MutexGuard<'a, ()>,
}

pub(super) enum Right<'a> {
    Alone(&'a StoreFile),
    Member(&'a Fleet, Turn<'a>),
}

impl Registry {
    /// What other controllers have stored is in force when it returns.
    pub(super) async fn changing(&self) -> Result<Changing<'_>, Status> {
        let _here = self.changing.lock().await;
        let fleet = match &self.base {
            Base::Alone(file) => return Ok(Changing { right: Right::Alone(file), _here }),
            Base::Member(fleet, _) => fleet,
        };
        let turn = fleet.take_turn().await.map_err(unavailable)?;
        block_in_place(|| self.realise().map(|()| self.publish_events_of(&self.configuration()))).map_err(internal)?;
        Ok(Changing { right: Right::Member(fleet, turn), _here })
    }

    /// Does the work only if this controller is changing nothing.
    pub fn while_unchanging<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.changing.try_lock().ok().map(|_held| work())
    }

    /// Gives a new installation its id and, if it is wanted, its authority.
    pub async fn found(&self, authority: bool) -> Result<()> {
        let _changing = self.changing().await.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
        self.publish_events_of(&self.configuration());
        self.store.found()?;
        authority.then(|| self.access.ensure_authority()).transpose().map(drop)
    }

    /// `change` also returns what to tell the journal. It is in force everywhere when this returns.
    pub async fn change_access<T>(
        &self,
        change: impl FnOnce(&Access) -> Result<(T, Option<String>), Status>,
    ) -> Result<T, Status> {
        let _changing = self.changing().await?;
        let (answer, message) = block_in_place(|| change(&self.access))?;
        self.spread().await;
        let event = message.map(|message| Event { kind: "access".into(), message, ..Event::default() });
        block_in_place(|| self.journal.record(Vec::from_iter(event)));
        Ok(answer)
    }
}
