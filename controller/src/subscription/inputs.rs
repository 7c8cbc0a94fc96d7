//! What a session waits for.

use anyhow::Result;
use spillway_changelog::Head;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{self, JoinError, JoinSet};
use tokio::time::Interval;

use super::Waiter;
use super::load::Report;
use crate::source::View;

pub enum Input {
    Tick,
    /// An operator changed the state.
    Command,
    /// The agent reported something.
    View,
    Waiter(Waiter),
    Report(Report),
    LoaderEnded(Result<(task::Id, Result<()>), JoinError>),
    /// The change log grew.
    Log,
}

pub struct Inputs<'a> {
    pub tick: Interval,
    pub view: watch::Receiver<View>,
    pub new_waiters: &'a mut mpsc::Receiver<Waiter>,
    pub reported: mpsc::Receiver<Report>,
    pub head: watch::Receiver<Head>,
}

impl Inputs<'_> {
    /// Loses nothing if it is dropped. The log comes last, as under load it is always ready.
    pub async fn next(&mut self, loaders: &mut JoinSet<Result<()>>, commands: &Notify) -> Input {
        tokio::select! {
            biased;
            () = commands.notified() => Input::Command,
            _ = self.view.changed() => Input::View,
            Some(waiter) = self.new_waiters.recv() => Input::Waiter(waiter),
            Some(ended) = loaders.join_next_with_id() => Input::LoaderEnded(ended),
            _ = self.tick.tick() => Input::Tick,
            Some(report) = self.reported.recv() => Input::Report(report),
            _ = self.head.changed() => Input::Log,
        }
    }
}
