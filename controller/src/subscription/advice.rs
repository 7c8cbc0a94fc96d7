//! A fault's next step, for the state that the fault has left things in.

use spillway_proto::fault::{Class, Reason};
use spillway_proto::v1::Fault;
use spillway_support::quoting::shell_word;

use super::Subscription;
use super::pipeline::blames_transform;
use crate::lifecycle::{Comeback, StoppedBy};

pub const REFRESH: &str = "`spillway table refresh SUB TABLE --differential`";

/// How a next step ends that was written for a table that has never been loaded.
const LOADED_BY_ITSELF: &str = "; it is then loaded by itself.";

impl Subscription {
    pub(super) fn parked_by(&self, fault: &Fault, comeback: &Comeback) -> Fault {
        let fault = held_up(fault, matches!(comeback, Comeback::Log));
        self.with_commands(match comeback {
            Comeback::Automatic(_) => fault,
            Comeback::Log | Comeback::Load(_) => ending_in(fault, "table resume", "SUB TABLE"),
            Comeback::Refresh
                if fault.is(Reason::ParkedByOperator) || matches!(fault.kind(), Class::LogRead | Class::Decode) =>
            {
                fault.with_next_step(format!("Changes to the table were lost, so run {REFRESH}."))
            }
            Comeback::Refresh => {
                let next_step = fault.next_step.replace(LOADED_BY_ITSELF, ".");
                ending_in(fault.with_next_step(next_step), "table refresh", "SUB TABLE --differential")
            }
        })
    }

    /// Nothing is checked again while the subscription is stopped.
    pub(super) fn once_started(&self, fault: Fault) -> Fault {
        let next_step = fault.next_step.replace(LOADED_BY_ITSELF, ".");
        self.with_commands(ending_in(fault.with_next_step(next_step), "subscription start", "SUB"))
    }

    pub(super) fn stopped_by(&self, cause: &StoppedBy) -> Option<Fault> {
        let fault = match cause {
            StoppedBy::Operator => return None,
            StoppedBy::Fault(fault) => ending_in(held_up(fault, true), "subscription start", "SUB"),
            StoppedBy::PendingRefresh(fault) => (**fault).clone().with_next_step(
                "The policy calls for a refresh, and the subscription is not `persistent`. The refresh begins with \
                 `spillway subscription start SUB`.",
            ),
            StoppedBy::AllParked(fault) => Fault {
                message: format!("Every table is parked, {} among them. {}", fault.table, fault.message),
                next_step:
                    "Do what is said for each table. Resuming or refreshing one starts the subscription again. For \
                     one that needs neither, run `spillway subscription start SUB` once its cause is gone."
                        .into(),
                ..(**fault).clone()
            },
        };
        Some(self.with_commands(fault))
    }

    /// Puts the real names into the commands of a fault, so that they can be pasted into a shell.
    pub fn with_commands(&self, fault: Fault) -> Fault {
        let table = shell_word(&fault.table);
        let word = |word: &str| match word {
            "SUB" => self.name.clone(),
            "TABLE" if !fault.table.is_empty() => table.to_string(),
            word => word.to_owned(),
        };
        let command = |part: &str| match part.starts_with("spillway ") {
            true => part.split(' ').map(word).collect::<Vec<_>>().join(" "),
            false => part.to_owned(),
        };
        Fault { next_step: fault.next_step.split('`').map(command).collect::<Vec<_>>().join("`"), ..fault.clone() }
    }
}

/// A bad row that was not set aside is not healed by a later change.
fn held_up(fault: &Fault, in_the_log: bool) -> Fault {
    if !matches!(fault.kind(), Class::Value | Class::Rejected | Class::Transform) {
        return fault.clone();
    }
    let source = match in_the_log {
        true => format!("Correcting the row at the source helps only together with {REFRESH}."),
        false => "Or correct the row at the source.".into(),
    };
    let remedy = match blames_transform(fault) {
        true => "Correct the transform and apply it, or set the row",
        false => "Change the target or `types` so that the row fits, or set it",
    };
    fault.clone().with_next_step(format!(
        "{remedy} aside with `spillway policy set {} quarantine -s SUB -t TABLE`. {source}",
        fault.class
    ))
}

fn ending_in(fault: Fault, command: &str, arguments: &str) -> Fault {
    match fault.next_step.contains(&format!("spillway {command}")) {
        true => fault,
        false => {
            Fault { next_step: format!("{} Then run `spillway {command} {arguments}`.", fault.next_step), ..fault }
        }
    }
}
