//! The life cycle of a subscription and its tables under a policy, as a pure function. No state changes anywhere else.
//!
//! ```text
//!              ┌───────────┬──────────────┐ refresh, by the policy or the operator; rows changed unlogged
//!              ▼           │              │
//!   found ──▶ Loading ──▶ CatchingUp ──▶ Mirroring
//!              ▲           ▲              │ park, from any phase
//!      refresh └───────────┴── Parked ◀───┘
//!                       resume
//! ```

mod restart;
mod state;
#[cfg(test)]
mod tests;

use spillway_proto::fault::{Action, Class, Reason};
use spillway_proto::token::Position;
use spillway_proto::v1::{Fault, RefreshReport, TableName};

pub use self::restart::{Declared, Facts, Fate, Restart, Restarting, fate};
pub use self::state::{Comeback, Phase, Run, State, StoppedBy, TableState, Want};
use crate::policy::Rules;

/// After this many refreshes by the policy within an hour, the table is parked instead.
const REFRESHES_IN_AN_HOUR: usize = 3;
const HOUR: i64 = 3_600_000_000;

/// What a step needs to know of the world.
pub struct Context<'a> {
    pub rules: &'a Rules,
    /// Microseconds since 1970.
    pub now: i64,
    /// A name that no load has had.
    pub load: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Start,
    Stop,
    /// Every table has been checked.
    Surveyed,
    Restart(Restarting),
    Table(TableName, Happening),
}

/// What happened to one table.
#[derive(Debug, Clone, PartialEq)]
pub enum Happening {
    /// The source has it, and the subscription wants it.
    Found,
    /// The subscription no longer wants it, or the source dropped it.
    Removed,
    RenamedTo(TableName),
    /// It cannot be loaded as things stand.
    Unfit(Fault),
    /// As `Unfit`, and the source repeats the fault with each of its changes. The policy waits for one of those.
    PassedOver(Fault),
    /// It was changed while it was passed over.
    Missed(Fault),
    /// The checks before its load passed.
    Fit,
    Loaded {
        load: u64,
        report: Option<RefreshReport>,
    },
    Levelled,
    /// Its rows changed in a way that the log does not spell out. The text says how.
    Rewritten(String),
    /// It cannot go on, and nothing can be set aside to let it.
    Fault(Fault),
    /// As `Fault`, and the source no longer captures its changes.
    Uncaptured(Fault),
    /// It went on past changes that were never understood, as [`passage`] allowed, or that a restart point skipped.
    Passed(Fault),
    /// It applies its changes again from here.
    Rewound(Position),
    RefreshRequested {
        differential: bool,
    },
    ParkRequested,
    /// The caller has made sure that the change log holds its changes.
    ResumeRequested,
}

/// What a step did, for the caller to make durable and act on.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Run(Run),
    Restart(Restart),
    /// `None` removes the table.
    Table(TableName, Option<TableState>),
    Renamed(TableName, TableName),
    /// For the record: the action that a fault got.
    Acted(TableName, Fault, Action),
}

/// How a table goes on past a faulty change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passage {
    Quarantine,
    Ignore,
}

/// How the table goes on past a change or a loaded row that has a fault of this class. With `None` it does not, and
/// the fault is a [`Happening::Fault`].
pub fn passage(rules: &Rules, table: &TableName, class: Class, loading: bool) -> Option<Passage> {
    match rules.action(class, table) {
        Action::Quarantine => Some(Passage::Quarantine),
        Action::Ignore => Some(Passage::Ignore),
        // Another refresh would meet the same row.
        Action::Refresh | Action::DiffRefresh if loading => Some(Passage::Quarantine),
        Action::Refresh | Action::DiffRefresh | Action::Stop | Action::Park => None,
    }
}

impl State {
    /// What `event` changes, in order.
    pub fn step(&self, event: Event, context: &Context) -> Vec<Effect> {
        match event {
            Event::Start => self.run_as(Run::Running),
            Event::Stop => match self.run {
                Run::Running | Run::Stopped(StoppedBy::AllParked(_)) => self.run_as(Run::Stopped(StoppedBy::Operator)),
                Run::Stopped(_) => Vec::new(),
            },
            Event::Surveyed => {
                let faults: Option<Vec<_>> = self.tables.values().map(|table| table.phase.fault()).collect();
                let first = faults.and_then(|faults| faults.first().copied().cloned());
                first.map_or(Vec::new(), |first| self.stop(StoppedBy::AllParked(Box::new(first))))
            }
            Event::Restart(event) => self.step_restart(event, context),
            Event::Table(name, happening) => match (self.tables.get(&name), happening) {
                (Some(table), happening) => Step { state: self, context, name, table }.take(happening),
                (None, Happening::Found) => {
                    vec![Effect::Table(name, Some(TableState::new(Want::unasked(""), context.load)))]
                }
                (None, Happening::Missed(fault)) => self.miss(name, fault, context),
                (None, _) => Vec::new(),
            },
        }
    }

    pub fn apply(&mut self, effect: &Effect) {
        match effect {
            Effect::Run(run) => self.run = run.clone(),
            Effect::Restart(restart) => self.restart = *restart,
            Effect::Table(name, Some(table)) => drop(self.tables.insert(name.clone(), table.clone())),
            Effect::Table(name, None) => drop(self.tables.remove(name)),
            Effect::Renamed(from, to) => {
                let table = self.tables.remove(from);
                self.tables.extend(table.map(|table| (to.clone(), table)));
            }
            Effect::Acted(..) => {}
        }
    }

    /// What a restored state takes over from the one that it replaces. A subscription that was cut over since must not
    /// write to its target again.
    pub fn inheritance(&self) -> Option<Effect> {
        (self.run == Run::Stopped(StoppedBy::Operator)).then(|| Effect::Run(self.run.clone()))
    }

    fn run_as(&self, run: Run) -> Vec<Effect> {
        (self.run != run).then_some(Effect::Run(run)).into_iter().collect()
    }

    /// The table is already out of the way, so all that the policy can add is a stop.
    fn miss(&self, name: TableName, fault: Fault, context: &Context) -> Vec<Effect> {
        let (action, fault) = (context.rules.action(fault.kind(), &name), fault.in_table(&name));
        let stop = (action == Action::Stop).then(|| self.stop(StoppedBy::Fault(Box::new(fault.clone()))));
        // Of a table that the source does not list, this is the only record.
        let is_news = stop.is_some() || !self.tables.contains_key(&name);
        is_news.then_some(Effect::Acted(name, fault, action)).into_iter().chain(stop.into_iter().flatten()).collect()
    }

    /// The first cause of a stop is the one that is kept.
    fn stop(&self, cause: StoppedBy) -> Vec<Effect> {
        if self.is_running() { vec![Effect::Run(Run::Stopped(cause))] } else { Vec::new() }
    }
}

/// A step of one table.
struct Step<'a> {
    state: &'a State,
    context: &'a Context<'a>,
    name: TableName,
    table: &'a TableState,
}

impl Step<'_> {
    fn take(&self, happening: Happening) -> Vec<Effect> {
        let table = self.table;
        match (happening, &table.phase) {
            (Happening::Removed, _) => vec![Effect::Table(self.name.clone(), None)],
            (Happening::RenamedTo(to), _) if !self.state.tables.contains_key(&to) => {
                vec![Effect::Renamed(self.name.clone(), to)]
            }
            (Happening::Fit, Phase::Parked { comeback: Comeback::Automatic(want), .. }) => {
                self.enter(Phase::Loading(want.clone()))
            }
            (Happening::Loaded { load, report }, Phase::Loading(_)) if load == table.load => {
                let last_refresh = report.or(table.last_refresh);
                let stale = table.stale.clone().filter(|_| table.phase.is_unread());
                self.set(TableState { phase: Phase::CatchingUp, stale, last_refresh, ..table.clone() })
            }
            (Happening::Levelled, Phase::CatchingUp) => self.enter(Phase::Mirroring),
            (Happening::Rewritten(cause), Phase::Parked { fault, comeback: Comeback::Log, .. }) => {
                self.enter(self.parked((**fault).clone(), Comeback::Load(Want::unasked(cause))))
            }
            (Happening::Rewritten(cause), phase) if phase.follows_log() || phase.is_loading() && phase.is_unread() => {
                self.set(self.loading(Want::unasked(cause)))
            }
            (Happening::Passed(fault), phase) if table.stale.is_none() && (phase.has_place() || phase.is_unread()) => {
                self.set(TableState { stale: Some(Box::new(fault.in_table(&self.name))), ..table.clone() })
            }
            (Happening::Rewound(to), _) => {
                let undone = |skip: &Fault| skip.is(Reason::Skipped) && skip.token.parse().is_ok_and(|from| to <= from);
                self.set(TableState { stale: table.stale.clone().filter(|stale| !undone(stale)), ..table.clone() })
            }
            (Happening::RefreshRequested { differential }, _) => {
                let want = Want { differential, overwrite: true, ..Want::unasked("an operator asked for it") };
                self.bring_back(TableState { refreshes: Vec::new(), ..self.loading(want) })
            }
            (Happening::ResumeRequested, Phase::Parked { comeback, .. }) => match comeback {
                Comeback::Log => self.bring_back(TableState { phase: Phase::CatchingUp, ..table.clone() }),
                Comeback::Load(want) | Comeback::Automatic(want) => self.bring_back(self.loading(want.clone())),
                Comeback::Refresh => Vec::new(),
            },
            (Happening::ParkRequested, phase) => {
                let comeback = match phase {
                    Phase::CatchingUp | Phase::Mirroring => Comeback::Log,
                    _ => match phase.want() {
                        Some(want) => Comeback::Load(want.clone()),
                        None => return Vec::new(),
                    },
                };
                let fault = Reason::ParkedByOperator.fault("An operator parked the table.");
                self.enter(self.parked(fault.in_table(&self.name), comeback))
            }
            (Happening::Missed(fault), Phase::Parked { fault: cause, .. })
                if cause.kind() == Class::Table && !cause.is(Reason::ParkedByOperator) =>
            {
                self.state.miss(self.name.clone(), fault, self.context)
            }
            (
                Happening::Unfit(fault) | Happening::PassedOver(fault),
                Phase::Parked { comeback: comeback @ Comeback::Automatic(_), .. },
            ) => self.enter(self.parked(fault.in_table(&self.name), comeback.clone())),
            (
                Happening::Uncaptured(fault) | Happening::PassedOver(fault),
                Phase::Parked { comeback: Comeback::Log, .. },
            ) => self.enter(self.parked(fault.in_table(&self.name), Comeback::Refresh)),
            (_, Phase::Parked { .. }) => Vec::new(),
            (Happening::Unfit(fault), _) => self.act(fault, self.by_itself()),
            (Happening::PassedOver(fault), _) => self.carry_out(Action::Park, fault, self.by_itself()),
            (Happening::Uncaptured(fault), _) => self.act(fault, Comeback::Refresh),
            (Happening::Fault(fault), phase) => {
                let comeback = match (fault.kind(), phase.want()) {
                    (Class::LogRead | Class::Decode, _) => Comeback::Refresh,
                    _ if fault.is(Reason::DictionaryMissing) => Comeback::Refresh,
                    (_, Some(want)) => Comeback::Load(want.clone()),
                    (_, None) => Comeback::Log,
                };
                self.act(fault, comeback)
            }
            _ => Vec::new(),
        }
    }

    fn by_itself(&self) -> Comeback {
        Comeback::Automatic(self.table.phase.want().cloned().unwrap_or_else(|| Want::unasked("the table is back")))
    }

    /// Does what the policy says. `comeback` is for a table that ends up parked.
    fn act(&self, fault: Fault, comeback: Comeback) -> Vec<Effect> {
        self.carry_out(self.context.rules.action(fault.kind(), &self.name), fault, comeback)
    }

    fn carry_out(&self, action: Action, mut fault: Fault, comeback: Comeback) -> Vec<Effect> {
        let Context { rules, now, .. } = *self.context;
        let mut refreshes = self.table.refreshes.clone();
        refreshes.retain(|began| now - began < HOUR);
        let action = match action {
            Action::Refresh | Action::DiffRefresh if refreshes.len() >= REFRESHES_IN_AN_HOUR => {
                fault.message += &format!(
                    " The table was refreshed {REFRESHES_IN_AN_HOUR} times in the last hour, and is not refreshed again."
                );
                Action::Park
            }
            // With no change to pass over, the nearest thing is to set the table aside.
            Action::Quarantine | Action::Ignore => Action::Park,
            action => action,
        };
        // A fault of the whole source stays one in the subscription's status.
        let (cause, fault) = (Box::new(fault.clone()), fault.in_table(&self.name));
        let mut effects = vec![Effect::Acted(self.name.clone(), fault.clone(), action)];
        match action {
            Action::Stop => effects.extend(self.state.stop(StoppedBy::Fault(cause))),
            Action::Refresh | Action::DiffRefresh => {
                let want = Want {
                    differential: action == Action::DiffRefresh,
                    // A claim on the target is lost along with a data folder or a checkpoint.
                    overwrite: fault.kind() == Class::LogRead || self.table.phase.want().is_some_and(|w| w.overwrite),
                    cause: format!("the policy's answer to {} {}", fault.code, fault.reason),
                    unread: None,
                };
                refreshes.push(now);
                effects.extend(self.set(TableState { refreshes, ..self.loading(want) }));
                if !rules.persistent {
                    effects.extend(self.state.stop(StoppedBy::PendingRefresh(cause)));
                }
            }
            _ => {
                // The load that brings it back by itself must not pass for the one that its rows came from.
                let anew = matches!(comeback, Comeback::Automatic(_)) && self.table.phase.follows_log();
                let load = if anew { self.context.load } else { self.table.load };
                effects.extend(self.set(TableState {
                    phase: self.parked(fault, comeback),
                    load,
                    ..self.table.clone()
                }));
            }
        }
        effects
    }

    fn loading(&self, want: Want) -> TableState {
        TableState { phase: Phase::Loading(want), load: self.context.load, ..self.table.clone() }
    }

    fn parked(&self, fault: Fault, comeback: Comeback) -> Phase {
        let since = if let Phase::Parked { since, .. } = self.table.phase { since } else { self.context.now };
        Phase::Parked { fault: Box::new(fault), since, comeback }
    }

    fn bring_back(&self, table: TableState) -> Vec<Effect> {
        let mut effects = self.set(table);
        if matches!(self.state.run, Run::Stopped(StoppedBy::AllParked(_))) {
            effects.push(Effect::Run(Run::Running));
        }
        effects
    }

    fn enter(&self, phase: Phase) -> Vec<Effect> {
        self.set(TableState { phase, ..self.table.clone() })
    }

    fn set(&self, table: TableState) -> Vec<Effect> {
        (table != *self.table).then(|| Effect::Table(self.name.clone(), Some(table))).into_iter().collect()
    }
}
