//! The catalogue of faults. Codes and reasons are stable: scripts depend on them.

use std::fmt;

use crate::token::Token;
use crate::v1::{Fault, Problem, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    LogRead,
    Decode,
    Value,
    Rejected,
    Transform,
    Schema,
    Table,
}

/// What a fault does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Stop,
    Refresh,
    DiffRefresh,
    Park,
    Ignore,
    Quarantine,
}

impl Class {
    pub const ALL: [Class; 7] =
        [Self::LogRead, Self::Decode, Self::Value, Self::Rejected, Self::Transform, Self::Schema, Self::Table];

    /// In any letter case.
    pub fn parse(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|class| class.name() == plain(text));
        known.ok_or_else(|| {
            format!("`{text}` is no class of fault; there are: {}", Self::ALL.map(Self::name).join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::LogRead => "log_read",
            Self::Decode => "decode",
            Self::Value => "value",
            Self::Rejected => "rejected",
            Self::Transform => "transform",
            Self::Schema => "schema",
            Self::Table => "table",
        }
    }

    /// The actions that it allows, the default first.
    pub fn actions(self) -> &'static [Action] {
        use Action::{DiffRefresh, Ignore, Park, Quarantine, Refresh, Stop};
        match self {
            Self::LogRead => &[Stop, Refresh, DiffRefresh, Park, Ignore],
            Self::Decode => &[Stop, Quarantine, Refresh, DiffRefresh, Park, Ignore],
            Self::Value | Self::Transform => &[Quarantine, Stop, Park, Ignore],
            Self::Rejected => &[Quarantine, Stop, DiffRefresh, Park, Ignore],
            Self::Schema => &[Park, Stop, Refresh, DiffRefresh],
            Self::Table => &[Park, Stop],
        }
    }

    pub fn default_action(self) -> Action {
        self.actions()[0]
    }

    /// The action that `text` names, in any letter case, if this class allows it.
    pub fn action(self, text: &str) -> Result<Action, String> {
        let wanted = match plain(text).as_str() {
            "idle" => Action::Park.name().into(),
            "dffrfrsh" => Action::DiffRefresh.name().into(),
            "dlq" => Action::Quarantine.name().into(),
            other => other.to_owned(),
        };
        self.actions().iter().copied().find(|action| action.name() == wanted).ok_or_else(|| {
            let allowed: Vec<_> = self.actions().iter().map(|action| action.name()).collect();
            format!("class {} does not allow the action `{text}`; it allows: {}", self.name(), allowed.join(", "))
        })
    }
}

fn plain(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace('-', "_")
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Refresh => "refresh",
            Self::DiffRefresh => "diff_refresh",
            Self::Park => "park",
            Self::Ignore => "ignore",
            Self::Quarantine => "quarantine",
        }
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::Stop => "The subscription stops, with everything before the fault applied and nothing after it.",
            Self::Park => "The table is parked while the others flow. With every table parked, the subscription stops.",
            Self::Quarantine => "The row is kept in quarantine, and the rest of its transaction is applied.",
            Self::Refresh => "The table is loaded again while the others flow.",
            Self::DiffRefresh => "The table is compared with the source, and the rows that differ are written.",
            Self::Ignore => "The change is left out and counted, so the target differs from the source.",
        }
    }
}

/// One line of the catalogue.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub code: &'static str,
    pub class: Class,
    pub name: &'static str,
    pub meaning: &'static str,
    /// `SUB` and `TABLE` stand for the subscription and the table.
    pub next_step: &'static str,
}

macro_rules! catalogue {
    ($($reason:ident $code:literal $class:ident $name:literal $meaning:literal $next_step:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Reason { $(#[doc = $meaning] $reason),* }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$reason),*];

            pub fn entry(self) -> Entry {
                match self {
                    $(Reason::$reason => Entry {
                        code: $code, class: Class::$class, name: $name, meaning: $meaning, next_step: $next_step,
                    }),*
                }
            }
        }
    };
}

const RELOAD_ALL: &str = "Reload with `spillway table refresh SUB --all`, then `spillway subscription start SUB`.";
const FIX_ROW: &str = "Correct the row at the source; the target then heals by itself. \
    Or fix the target's column or `types`, and run `spillway quarantine retry SUB`.";
const FIX_REFUSAL: &str = "Correct the row at the source; the target then heals by itself. \
    Or remove the cause on the target, and run `spillway quarantine retry SUB`.";
const FIX_TRANSFORM: &str = "Correct the transform, apply it, and run `spillway quarantine retry SUB`.";

catalogue! {
    SlotLost "CDC-2001" LogRead "slot_lost" "The replication slot was dropped or invalidated." RELOAD_ALL;
    SlotAhead "CDC-2002" LogRead "slot_ahead" "The slot has moved past what the change log holds." RELOAD_ALL;
    SourceReplaced "CDC-2003" LogRead "source_replaced" "A different or restored database is behind the source's URL."
        "Point the URL at the right database and run `spillway subscription start SUB`. If this one is right, run `spillway table refresh SUB --all` first.";
    PublicationLost "CDC-2004" LogRead "publication_lost" "The publication was dropped or replaced." RELOAD_ALL;
    LogGap "CDC-2005" LogRead "log_gap" "The change log does not hold the changes that a table needs next." RELOAD_ALL;
    LogCorrupt "CDC-2006" LogRead "log_corrupt" "A block of the change log stays unreadable after rereading." RELOAD_ALL;
    DataFolderLost "CDC-2007" LogRead "data_folder_lost" "The target's checkpoint belongs to a data folder that is lost, stale or in use elsewhere."
        "Start Spillway on the right data folder. If that is gone, run `spillway table refresh SUB --all`, then `spillway subscription start SUB`.";
    CheckpointLost "CDC-2008" LogRead "checkpoint_lost" "The target's checkpoint is gone, or is older than the quarantine can go back to." RELOAD_ALL;
    Skipped "CDC-2009" LogRead "skipped" "The table went on from a restart point, without what came before it."
        "Run `spillway table refresh SUB TABLE --differential`.";
    RedoLost "CDC-2010" LogRead "redo_lost" "A redo log that is still needed is gone or stays unreadable." RELOAD_ALL;

    ChangesLost "CDC-2011" LogRead "changes_lost" "A change table lacks changes that had not been read."
        "Reload with `spillway table refresh SUB TABLE --differential`, then `spillway subscription start SUB`.";
    Decompression "CDC-2012" LogRead "decompression" "Db2's Capture cannot decompress a log record of the table."
        "Reload with `spillway table refresh SUB TABLE --differential`, then `spillway subscription start SUB`.";
    Undecodable "CDC-3001" Decode "undecodable" "A record of the source's log cannot be decoded."
        "Reload with `spillway table refresh SUB TABLE`, then `spillway subscription start SUB`.";
    UnsupportedRow "CDC-3001" Decode "unsupported_row" "LogMiner marks a row as unsupported."
        "Reload with `spillway table refresh SUB TABLE`, then `spillway subscription start SUB`.";

    InvalidUuid "CDC-4001" Value "invalid_uuid" "The value is not a UUID." FIX_ROW;
    InvalidNumber "CDC-4002" Value "invalid_number" "The value is not a number of the column's kind." FIX_ROW;
    OutOfRange "CDC-4003" Value "out_of_range" "The value is outside the range of the column's type." FIX_ROW;
    PrecisionLoss "CDC-4004" Value "precision_loss" "Storing the value would round it or drop a part of it." FIX_ROW;
    InvalidDate "CDC-4005" Value "invalid_date" "The value is not one definite date." FIX_ROW;
    InvalidTime "CDC-4006" Value "invalid_time" "The value is not one definite time of day." FIX_ROW;
    InvalidTimestamp "CDC-4007" Value "invalid_timestamp" "The value is not one definite timestamp." FIX_ROW;
    InvalidBoolean "CDC-4008" Value "invalid_boolean" "The value is not a boolean." FIX_ROW;
    InvalidJson "CDC-4009" Value "invalid_json" "The value is not JSON that the column can keep." FIX_ROW;
    InvalidEnum "CDC-4010" Value "invalid_enum" "The value is not a label of the column's enum." FIX_ROW;
    TooLong "CDC-4011" Value "too_long" "The value is longer than the column allows." FIX_ROW;
    NotNull "CDC-4012" Value "not_null" "The value is NULL and the column is NOT NULL." FIX_ROW;
    InvalidEncoding "CDC-4013" Value "invalid_encoding" "The value is not valid text in the source's or the target's encoding." FIX_ROW;
    InvalidValue "CDC-4014" Value "invalid_value" "The value is not valid for the column's type." FIX_ROW;

    CheckViolation "CDC-5001" Rejected "check_violation" "A check constraint or partition bound of the target refuses the row." FIX_REFUSAL;
    UniqueViolation "CDC-5002" Rejected "unique_violation" "A unique or exclusion constraint of the target refuses the row." FIX_REFUSAL;
    RowMissing "CDC-5003" Rejected "row_missing" "An update omits large values, and the target has no row to take them from."
        "Write the omitted columns again at the source, or run `spillway table refresh SUB TABLE`.";
    RowRefused "CDC-5004" Rejected "row_refused" "The target refuses the row, for example in a trigger or for its size." FIX_REFUSAL;
    RecordTooLarge "CDC-5005" Rejected "record_too_large" "The row's record is larger than its Kafka topic takes."
        "Raise the topic's max.message.bytes, and run `spillway quarantine retry SUB`. Or shorten the row at the source; the target then heals by itself.";

    DictionaryMissing "CDC-6001" Schema "dictionary_missing" "Rows are older than a change to their table, and no dictionary describes them."
        "Reload with `spillway table refresh SUB TABLE --differential`.";
    SchemaChanged "CDC-6002" Schema "schema_changed" "The table changed at the source, and the target cannot follow."
        "Make the same change on the target.";
    TableGone "CDC-6003" Schema "table_gone" "A table that `tables` names was dropped or renamed at the source."
        "The target keeps its rows. Leave the table out of `tables`, or give a table this name again; it is then loaded by itself.";

    NoKey "CDC-7001" Table "no_key" "The table has no usable key or replica identity."
        "Give the table a primary key or REPLICA IDENTITY FULL; it is then loaded by itself.";
    MissingPrivilege "CDC-7002" Table "missing_privilege" "A role lacks a privilege on the table."
        "Grant the privilege.";
    RowSecurity "CDC-7003" Table "row_security" "Row-level security would hide some of the table's rows."
        "Give the role BYPASSRLS, or turn row-level security off for the table.";
    NotPublished "CDC-7004" Table "not_published" "The supplied publication does not carry all of the table's rows and columns."
        "Add the whole table to the publication, or leave it out of `tables`.";
    Unsupported "CDC-7005" Table "unsupported_table" "The table is of a kind that cannot be replicated."
        "Leave the table out of `tables`.";
    TargetNotEmpty "CDC-7006" Table "target_not_empty" "The target table holds rows that Spillway did not put there."
        "Empty the target table, or have its rows replaced with `spillway table refresh SUB TABLE`.";
    TargetTaken "CDC-7007" Table "target_taken" "Another subscription writes the target table."
        "Drop the other subscription, or leave the table out of one of the two.";
    TargetMismatch "CDC-7008" Table "target_mismatch" "The target table cannot be created, or cannot take the source's columns."
        "Create or alter the target table to fit.";
    QuarantineFull "CDC-7009" Table "quarantine_full" "The table has more open quarantine entries than its limit."
        "Correct the target and retry the entries, discard them, change `types`, or raise `quarantine_limit`.";
    KeyExcluded "CDC-7010" Table "key_excluded" "A pattern of `columns_exclude` matches a key column."
        "Change the pattern, or give the table another key.";
    BadKeyColumns "CDC-7011" Table "bad_key_columns" "`key_columns` names a column that is missing or outside the replica identity."
        "Correct `key_columns`, or give the table REPLICA IDENTITY FULL.";
    ParkedByOperator "CDC-7012" Table "parked_by_operator" "An operator parked the table."
        "Run `spillway table resume SUB TABLE`.";
    UnsupportedType "CDC-7013" Table "unsupported_type" "A column is of a type that cannot be read."
        "Add the column to `columns_exclude`, or leave the table out of `tables`.";
    TableUnknown "CDC-7014" Table "table_unknown" "The table is not in the dictionary of the source's database."
        "Correct the table's name, or the pluggable database in the source's URL.";
    NotLogged "CDC-7015" Table "not_logged" "The source does not log enough of the table's rows."
        "Turn on supplemental logging of all columns for the table; it is then loaded by itself.";

    TransformRaised "CDC-8001" Transform "transform_raised" "The transform raises an error on the row." FIX_TRANSFORM;
    TransformLimit "CDC-8002" Transform "transform_limit" "The transform passes a limit on the row." FIX_TRANSFORM;
    TransformResult "CDC-8003" Transform "transform_result" "What the transform returns is not a row." FIX_TRANSFORM;
    KeyChanged "CDC-8004" Transform "key_changed" "The transform changes a key column." FIX_TRANSFORM;
    OmittedUsed "CDC-8005" Transform "omitted_used" "The transform uses a value that the log omitted." FIX_TRANSFORM;
}

impl Reason {
    /// Every reason with this one's code, itself included.
    pub fn sharing_its_code(self) -> impl Iterator<Item = Reason> {
        Self::ALL.iter().copied().filter(move |other| other.entry().code == self.entry().code)
    }

    /// A fault with the catalogue's next step. `message` must hold no row data.
    pub fn fault(self, message: impl Into<String>) -> Fault {
        let entry = self.entry();
        Fault {
            code: entry.code.into(),
            class: entry.class.name().into(),
            reason: entry.name.into(),
            message: message.into(),
            next_step: entry.next_step.into(),
            ..Fault::default()
        }
    }
}

impl Fault {
    pub fn in_table(self, table: &TableName) -> Self {
        Self { table: table.to_string(), ..self }
    }

    pub fn in_column(self, column: impl Into<String>) -> Self {
        Self { column: column.into(), ..self }
    }

    pub fn at(self, token: impl Into<Token>) -> Self {
        Self { token: token.into().to_string(), ..self }
    }

    pub fn with_next_step(self, next_step: impl Into<String>) -> Self {
        Self { next_step: next_step.into(), ..self }
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.entry().name
    }

    /// The class. One that this version does not know gets the class that stops.
    pub fn kind(&self) -> Class {
        Class::ALL.into_iter().find(|class| class.name() == self.class).unwrap_or(Class::Decode)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {} {}", self.code, self.reason, self.message, self.next_step)
    }
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), fix: String::new() }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fix.as_str() {
            "" => f.write_str(&self.message),
            fix => write!(f, "{}. Fix: {fix}", self.message.trim_end_matches('.')),
        }
    }
}

impl std::error::Error for Problem {}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_reason_has_its_own_name_and_only_those_of_decoding_share_a_code() {
        let names: HashSet<_> = Reason::ALL.iter().map(|reason| reason.entry().name).collect();
        assert_eq!(names.len(), Reason::ALL.len());
        let shared = Reason::ALL.iter().filter(|reason| reason.sharing_its_code().count() > 1);
        assert!(shared.eq(&[Reason::Undecodable, Reason::UnsupportedRow]));
    }
}
