//! Whether the source's log goes on from the resume state. The server itself checks none of this.

use spillway_proto::fault::Reason;
use spillway_proto::v1::{Fault, Problem};
use spillway_support::postgres::literal;

use super::resume::{Commit, Lsn, Origin, Resume};

/// What the server says of itself, the publication and the slot.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// The publication is 0 when there is none.
    pub origin: Origin,
    log_end: Lsn,
    slot: Option<Slot>,
}

#[derive(Debug, Clone, Copy)]
struct Slot {
    confirmed: Lsn,
    invalid: bool,
}

impl Standing {
    /// A query with no parameters, since a replication connection takes none.
    pub fn query(slot: &str, publication: &str) -> String {
        format!(
            "SELECT c.system_identifier, d.oid, coalesce((SELECT oid FROM pg_publication WHERE pubname = {}), 0),
                    pg_current_wal_lsn(), s.confirmed_flush_lsn,
                    s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
             FROM pg_control_system() c JOIN pg_database d ON d.datname = current_database()
             LEFT JOIN pg_replication_slots s ON s.slot_name = {} AND s.datoid = d.oid AND s.plugin = 'pgoutput'",
            literal(publication),
            literal(slot)
        )
    }

    pub fn parse<'a>(column: impl Fn(usize) -> Option<&'a str>) -> Result<Self, Problem> {
        let read = || {
            let origin = Origin {
                system: column(0)?.parse().ok()?,
                database: column(1)?.parse().ok()?,
                publication: column(2)?.parse().ok()?,
            };
            let slot =
                column(4).and_then(Lsn::parse).map(|confirmed| Slot { confirmed, invalid: column(5) == Some("t") });
            Some(Self { origin, log_end: Lsn::parse(column(3)?)?, slot })
        };
        read().ok_or_else(|| Problem::new("the source does not describe its replication slots as PostgreSQL does"))
    }

    /// Where the slot stands, if all that can be seen without reading the log fits the resume state.
    pub fn continues(&self, resume: &Resume, slot: &str, publication: &str) -> Result<Lsn, Box<Fault>> {
        let (now, then, next) = (self.origin, resume.origin, resume.next);
        let fault = match self.slot {
            _ if (now.system, now.database) != (then.system, then.database) => {
                Reason::SourceReplaced.fault("The source is not the database that was being captured.")
            }
            _ if self.log_end < next => Reason::SourceReplaced.fault(format!(
                "The source's log ends at {}, but was captured up to {next}: the database was restored or failed over.",
                self.log_end
            )),
            None => Reason::SlotLost.fault(format!("The replication slot {slot} no longer exists.")),
            Some(Slot { invalid: true, .. }) => {
                Reason::SlotLost.fault(format!("The source invalidated the replication slot {slot}."))
            }
            Some(Slot { confirmed, .. }) if confirmed > next => Reason::SlotAhead
                .fault(format!("The replication slot {slot} is at {confirmed}, but the change log ends at {next}.")),
            _ if now.publication != then.publication => Reason::PublicationLost
                .fault(format!("The publication {publication} is gone, or is not the one that was being read.")),
            Some(Slot { confirmed, .. }) => return Ok(confirmed),
        };
        Err(Box::new(fault))
    }
}

/// A restored copy has the same identity and slot, and writes other commits in the same places. So when the slot
/// is behind the resume state, the end of what was already sent is read again, and must be the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replay {
    until: Lsn,
    expected: Option<Commit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replayed {
    SameSoFar,
    Proved,
    Differs,
}

impl Replay {
    /// Where to start reading, and what must be met before the resume state's position.
    pub fn plan(resume: &Resume, confirmed: Lsn) -> (Lsn, Option<Self>) {
        if confirmed >= resume.next {
            return (resume.next, None);
        }
        let expected = resume.last.filter(|last| last.lsn >= confirmed);
        (expected.map_or(confirmed, |last| last.lsn), Some(Self { until: resume.next, expected }))
    }

    pub fn begin(&mut self, commit: Commit) -> Replayed {
        if commit.lsn >= self.until {
            return self.reach(commit.lsn);
        }
        if self.expected.take() == Some(commit) { Replayed::SameSoFar } else { Replayed::Differs }
    }

    /// Every commit before `lsn` has been read.
    pub fn reach(&self, lsn: Lsn) -> Replayed {
        match self.expected {
            _ if lsn < self.until => Replayed::SameSoFar,
            None => Replayed::Proved,
            Some(_) => Replayed::Differs,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAST: Commit = Commit { lsn: Lsn(80), xid: 7, time: 1 };
    const RESUME: Resume =
        Resume { origin: Origin { system: 1, database: 2, publication: 3 }, next: Lsn(100), last: Some(LAST) };

    #[test]
    fn each_break_gets_its_reason() {
        let verdict = |row: &str| {
            let standing = Standing::parse(|index| row.split(' ').nth(index)).unwrap();
            standing.continues(&RESUME, "s", "p").map_err(|fault| fault.reason)
        };
        assert_eq!(verdict("1 2 3 0/64 0/64 f"), Ok(Lsn(100)));
        assert_eq!(verdict("1 2 3 0/FF 0/10 f"), Ok(Lsn(16)));
        for (row, reason) in [
            ("9 2 3 0/FF", "source_replaced"),
            ("1 9 0 0/FF", "source_replaced"),
            ("1 2 3 0/63 0/10 f", "source_replaced"),
            ("1 2 3 0/FF", "slot_lost"),
            ("1 2 3 0/FF 0/10 t", "slot_lost"),
            ("1 2 3 0/FF 0/65 f", "slot_ahead"),
            ("1 2 0 0/FF 0/64 f", "publication_lost"),
            ("1 2 4 0/FF 0/64 f", "publication_lost"),
        ] {
            assert_eq!(verdict(row), Err(reason.into()), "{row}");
        }
    }

    #[test]
    fn a_slot_that_is_behind_must_show_exactly_the_last_commit() {
        assert_eq!(Replay::plan(&RESUME, Lsn(100)), (Lsn(100), None));
        let (start, Some(replay)) = Replay::plan(&RESUME, Lsn(10)) else { panic!("no replay") };
        assert_eq!(start, LAST.lsn);

        assert_eq!(replay.reach(Lsn(99)), Replayed::SameSoFar);
        assert_eq!(replay.reach(Lsn(100)), Replayed::Differs);
        assert_eq!({ replay }.begin(Commit { xid: 8, ..LAST }), Replayed::Differs);
        assert_eq!({ replay }.begin(Commit { lsn: Lsn(100), ..LAST }), Replayed::Differs);

        let mut seen = replay;
        assert_eq!(seen.begin(LAST), Replayed::SameSoFar);
        assert_eq!({ seen }.begin(Commit { lsn: Lsn(90), ..LAST }), Replayed::Differs);
        assert_eq!({ seen }.begin(Commit { lsn: Lsn(100), ..LAST }), Replayed::Proved);
        assert_eq!(seen.reach(Lsn(100)), Replayed::Proved);
    }

    #[test]
    fn a_slot_past_the_last_commit_must_show_none() {
        let (start, Some(mut replay)) = Replay::plan(&RESUME, Lsn(88)) else { panic!("no replay") };
        assert_eq!((start, replay.reach(Lsn(100))), (Lsn(88), Replayed::Proved));
        assert_eq!(replay.begin(Commit { lsn: Lsn(92), ..LAST }), Replayed::Differs);
    }
}
