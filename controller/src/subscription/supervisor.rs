//! Running one session after another, for as long as the subscription is meant to run.

use std::sync::Arc;
use std::time::Duration;

use spillway_support::backoff::Backoff;
use spillway_target::Error as TargetError;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::trouble::Trouble;
use super::{Stopped, Subscription, problem_of, run};
use crate::lifecycle::{Event, Happening};
use crate::{lock, targets};

const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

impl Subscription {
    /// It ends only by being dropped.
    pub async fn supervise(self: Arc<Self>) {
        let _sending = AbortOnDropHandle::new(tokio::spawn(self.clone().send_to_topics()));
        self.run_sessions().await;
    }

    async fn run_sessions(&self) {
        let (mut spec, mut running) = (self.spec.subscribe(), self.running.subscribe());
        let (mut backoff, mut errands) = (Backoff::default(), self.errands.lock().await);
        loop {
            let errand = tokio::select! {
                biased;
                _ = running.wait_for(|running| *running) => None,
                errand = errands.recv() => errand,
            };
            if let Some(errand) = errand {
                run::stopped(self, errand).await;
                continue;
            }
            let mut waiters = self.waiters.lock().await;
            let current = spec.borrow_and_update().clone();
            let error = tokio::select! {
                biased;
                _ = running.changed() => None,
                _ = spec.changed() => None,
                Err(error) = run::running(self, current, &mut waiters, &mut errands, &mut backoff) => Some(error),
            };
            self.gate.applied.send_replace(None);
            if !self.is_running() && self.is_unflushed() {
                self.flush_target().await;
            }
            self.save_standing();
            self.hold_log();
            drop(waiters);
            match error.filter(|error| !error.is::<Stopped>() && !self.blame_table(error)) {
                None => self.forget_troubles(None),
                Some(error) => {
                    self.forget_troubles(Some(Trouble::Outage));
                    self.report(Trouble::Outage, problem_of(error));
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
        }
    }

    /// What a stopped subscription shows as applied must outlast a crash of the target. Opening it flushes its log.
    async fn flush_target(&self) {
        let (spec, owner) = (self.spec(), self.owner());
        let opening = timeout(FLUSH_PATIENCE, targets::open(&spec.endpoint, &owner, &spec.mapping));
        if self.source.home.check().is_err() {
            return;
        }
        match opening.await {
            Ok(Ok(_)) => lock(&self.standing).unflushed = false,
            _ => tracing::warn!(
                "{}: the target did not confirm that the last commits are on its disk. If it has lost them, the next \
                 start applies them again",
                self.name
            ),
        }
    }

    /// A commit can fail for one table's sake, at a deferred constraint. Returns whether that changed the state.
    fn blame_table(&self, error: &anyhow::Error) -> bool {
        let Some(TargetError::Table(fault)) = error.downcast_ref() else { return false };
        let table = self.tables().into_iter().find(|table| table.to_string() == fault.table);
        let event = table.map(|table| Event::Table(table, Happening::Fault((**fault).clone())));
        self.handle(&self.rules(), event).is_ok_and(|effects| !effects.is_empty())
    }
}
