//! What an operator needs to know of each fault. It generates `docs/faults.md` and `spillway explain`.

mod feeds;
mod history;
mod oracle;
mod rows;
mod tables;
mod transforms;

use crate::fault::Reason;

/// `SUB`, `TABLE`, `COLUMN` and `ID` stand for the subscription, the table, the column and the quarantine entry.
#[derive(Debug, Clone, Copy)]
pub struct Runbook {
    pub observed: &'static str,
    /// Why Spillway did not carry on.
    pub why: &'static str,
    pub confirm: &'static [Check],
    pub recover: &'static str,
}

/// One way to confirm a fault. It changes nothing.
#[derive(Debug, Clone, Copy)]
pub struct Check {
    pub place: Place,
    /// SQL, or a shell command.
    pub command: &'static str,
    /// What its answer shows, as the end of a sentence that begins with the place.
    pub shows: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A PostgreSQL source.
    Source,
    /// An Oracle source.
    Oracle,
    SqlServer,
    Db2,
    Target,
    /// Whichever PostgreSQL database the fault's message is about.
    EitherEnd,
    Shell,
}

impl Check {
    /// The sentence that introduces its command.
    pub fn lead(&self) -> String {
        let place = match self.place {
            Place::Source => "At a PostgreSQL source",
            Place::Oracle => "At an Oracle source",
            Place::SqlServer => "At a SQL Server source",
            Place::Db2 => "At a Db2 source",
            Place::Target => "On the target",
            Place::EitherEnd => "In the PostgreSQL database that the fault names",
            Place::Shell => "In a shell",
        };
        format!("{place}, {}:", self.shows)
    }
}

impl Place {
    const fn check(self, shows: &'static str, command: &'static str) -> Check {
        Check { place: self, command, shows }
    }
}

impl Reason {
    pub fn runbook(self) -> Runbook {
        match self {
            Self::SlotLost => history::SLOT_LOST,
            Self::SlotAhead => history::SLOT_AHEAD,
            Self::SourceReplaced => history::SOURCE_REPLACED,
            Self::PublicationLost => history::PUBLICATION_LOST,
            Self::LogGap => history::LOG_GAP,
            Self::LogCorrupt => history::LOG_CORRUPT,
            Self::DataFolderLost => history::DATA_FOLDER_LOST,
            Self::CheckpointLost => history::CHECKPOINT_LOST,
            Self::Skipped => history::SKIPPED,
            Self::RedoLost => oracle::REDO_LOST,
            Self::ChangesLost => feeds::CHANGES_LOST,
            Self::Decompression => feeds::DECOMPRESSION,
            Self::Undecodable => history::UNDECODABLE,
            Self::UnsupportedRow => oracle::UNSUPPORTED_ROW,
            Self::InvalidUuid => rows::INVALID_UUID,
            Self::InvalidNumber => rows::INVALID_NUMBER,
            Self::OutOfRange => rows::OUT_OF_RANGE,
            Self::PrecisionLoss => rows::PRECISION_LOSS,
            Self::InvalidDate => rows::INVALID_DATE,
            Self::InvalidTime => rows::INVALID_TIME,
            Self::InvalidTimestamp => rows::INVALID_TIMESTAMP,
            Self::InvalidBoolean => rows::INVALID_BOOLEAN,
            Self::InvalidJson => rows::INVALID_JSON,
            Self::InvalidEnum => rows::INVALID_ENUM,
            Self::TooLong => rows::TOO_LONG,
            Self::NotNull => rows::NOT_NULL,
            Self::InvalidEncoding => rows::INVALID_ENCODING,
            Self::InvalidValue => rows::INVALID_VALUE,
            Self::CheckViolation => rows::CHECK_VIOLATION,
            Self::UniqueViolation => rows::UNIQUE_VIOLATION,
            Self::RowMissing => rows::ROW_MISSING,
            Self::RowRefused => rows::ROW_REFUSED,
            Self::RecordTooLarge => rows::RECORD_TOO_LARGE,
            Self::DictionaryMissing => oracle::DICTIONARY_MISSING,
            Self::SchemaChanged => tables::SCHEMA_CHANGED,
            Self::TableGone => tables::TABLE_GONE,
            Self::NoKey => tables::NO_KEY,
            Self::MissingPrivilege => tables::MISSING_PRIVILEGE,
            Self::RowSecurity => tables::ROW_SECURITY,
            Self::NotPublished => tables::NOT_PUBLISHED,
            Self::Unsupported => tables::UNSUPPORTED,
            Self::TargetNotEmpty => tables::TARGET_NOT_EMPTY,
            Self::TargetTaken => tables::TARGET_TAKEN,
            Self::TargetMismatch => tables::TARGET_MISMATCH,
            Self::QuarantineFull => tables::QUARANTINE_FULL,
            Self::KeyExcluded => tables::KEY_EXCLUDED,
            Self::BadKeyColumns => tables::BAD_KEY_COLUMNS,
            Self::ParkedByOperator => tables::PARKED_BY_OPERATOR,
            Self::UnsupportedType => oracle::UNSUPPORTED_TYPE,
            Self::TableUnknown => oracle::TABLE_UNKNOWN,
            Self::NotLogged => oracle::NOT_LOGGED,
            Self::TransformRaised => transforms::RAISED,
            Self::TransformLimit => transforms::LIMIT,
            Self::TransformResult => transforms::RESULT,
            Self::KeyChanged => transforms::KEY_CHANGED,
            Self::OmittedUsed => transforms::OMITTED_USED,
        }
    }
}
