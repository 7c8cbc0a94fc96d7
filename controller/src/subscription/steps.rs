//! Stepping the life cycle, and storing each step together with its events.

use anyhow::Result;
use spillway_proto::crash::Point;
use spillway_proto::v1;
use tokio::task::block_in_place;

use super::{Subscription, announce, traces};
use crate::lifecycle::{Context, Effect, Event};
use crate::lock;
use crate::policy::Rules;

impl Subscription {
    /// What a step changes is durable before anything acts on it.
    pub(super) fn handle(&self, rules: &Rules, events: impl IntoIterator<Item = Event>) -> Result<Vec<Effect>> {
        let mut state = lock(&self.state);
        let (mut effects, mut news) = (Vec::new(), Vec::new());
        for event in events {
            for effect in state.step(event, &Context { rules, now: spillway_proto::now(), load: new_load() }) {
                let mut event = self.event_of(&state, &effect);
                if let (Effect::Acted(table, ..), Some((event, _))) = (&effect, &mut event) {
                    traces::fault_alone(event, table, rules);
                }
                news.extend(event);
                state.apply(&effect);
                effects.push(effect);
            }
        }
        if effects.is_empty() {
            return Ok(effects);
        }
        if let Err(error) =
            block_in_place(|| self.record(&effects, news.iter().map(|(event, _)| event.clone()).collect()))
        {
            *state = self.store().subscription(&self.name)?.0;
            return Err(error.context("the store cannot be written"));
        }
        news.iter().filter(|(_, logged)| *logged).for_each(|(event, _)| announce::log(event));
        self.awaited.send_replace(state.awaited());
        self.running.send_if_modified(|running| std::mem::replace(running, state.is_running()) != *running);
        Ok(effects)
    }

    /// The events are prepared first, and the store's count of steps decides after a crash whether they happened. A
    /// journal that cannot be written keeps no fault from getting its action.
    fn record(&self, effects: &[Effect], events: Vec<v1::Event>) -> Result<()> {
        let step = self.store().steps(&self.name)? + 1;
        let prepared = self.pen().prepare(&self.steps_owner(), step, events.clone());
        Point::StepPrepared.pass();
        let recorded = self.store().record(&self.name, effects);
        Point::StepStored.pass();
        if prepared.is_err() && recorded.is_ok() {
            self.pen().record_late(&self.steps_owner(), step, events);
        } else if self.source.home.check().is_ok() {
            // Otherwise a step that failed may have been stored, and the next owner knows.
            drop(self.publish_steps());
        }
        recorded
    }

    pub(super) fn publish_steps(&self) -> Result<()> {
        self.pen().settle(&self.steps_owner(), self.store().steps(&self.name)?)
    }

    /// Apart from the events of batches, which go by the subscription's name. No name holds a slash.
    fn steps_owner(&self) -> String {
        format!("{}/steps", self.name)
    }
}

/// A name for a load that no earlier one has, even one that a restored data folder knows nothing of.
fn new_load() -> u64 {
    rand::random::<u64>() >> 11
}
