//! Named places between two durable writes whose order matters, at which a test can have the process end.
//!
//! `SPILLWAY_CRASH_FILE` names a file. A process that passes the point whose name is in it removes the file and exits.

use std::path::PathBuf;
use std::sync::LazyLock;

pub const VARIABLE: &str = "SPILLWAY_CRASH_FILE";
pub const EXIT_CODE: i32 = 86;

macro_rules! points {
    ($($(#[$between:meta])* $name:ident,)*) => {
        /// Each says what is done, and then what is not.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Point { $($(#[$between])* $name),* }

        impl Point {
            pub const ALL: &[Point] = &[$(Self::$name),*];
        }
    };
}

points! {
    /// A history's first segment; its slot.
    HistoryBegun,
    /// The slot; the history's first block.
    SlotCreated,
    /// Writing blocks; their flush.
    LogWritten,
    /// Their flush; their copy in the object store.
    LogSynced,
    /// That copy, in a cluster; the acknowledgement.
    LogCopied,
    /// A new segment's draft; its name.
    SegmentDrafted,
    /// The rest of a segment that is cut; removing the old one.
    SegmentRewritten,
    /// Removing a segment; removing the next.
    SegmentRemoved,

    /// A batch's quarantine entries; their copy in the object store.
    QuarantinePrepared,
    /// That copy, in a cluster; the batch's events.
    QuarantineCopied,
    /// A batch's events; the target's commit.
    EventsPrepared,
    /// The target's commit; settling the quarantine and the events.
    TargetCommitted,
    /// Noting that a table goes past a loss; the commit that does.
    LossNoted,

    /// The claim on a target table; its rows.
    LoadClaimed,
    /// Some of a load's rows; the entries of the bad ones.
    LoadRowsAdded,
    /// Those entries; the load's commit.
    LoadEntriesStaged,
    /// Rebuilding a table for a new type; the load's checkpoint.
    LoadFinished,
    /// The load's checkpoint; the store's record of it.
    LoadCommitted,
    /// Noting that a table with no load begins empty; creating it.
    EmptinessNoted,
    /// The claim on a table with no load; its checkpoint.
    TableAdopted,
    /// That checkpoint; the store's record of it.
    BeginningCommitted,

    /// Altering a target table; storing its layout.
    TableAltered,
    /// Storing the layout; the checkpoint.
    LayoutStored,
    /// Renaming a target table; renaming its entries.
    TableRenamed,
    /// Renaming its entries; the store's record.
    EntriesRenamed,
    /// The store's record; the next checkpoint.
    RenameStored,
    /// Closing the entries of a table that was dropped at the source; the store's record.
    TableVanished,
    /// Closing the entries of a table that is left out; giving up its claim.
    EntriesClosed,
    /// Giving up the claim; the store's record.
    ClaimReleased,

    /// The events of a step of the life cycle; the step.
    StepPrepared,
    /// The step; publishing its events.
    StepStored,
    /// A restart point in the store; the target's commit.
    RestartStored,
    /// That commit; marking the point as done.
    RestartCommitted,

    /// Removing slots and checkpoints; the configuration without them.
    DatabasesLeft,
    /// A configuration's events; the configuration.
    ConfigurationPrepared,
    /// The configuration; publishing its events, and removing what it drops.
    ConfigurationStored,
    /// A backup's quarantine; its store.
    QuarantineRestored,
    /// Marking a data folder as moved; the cluster's records.
    FolderMoved,
    /// Iceberg's record of a commit; the tables' own commits.
    LakeRecorded,

    /// The claim on a Kafka topic; the table's entry in the checkpoint.
    TopicClaimed,
    /// Counting a load's sender; its first record.
    LaneCounted,
    /// Noting that consumers may have rows of an unfinished load; committing that part of it.
    PartNoted,
    /// That part; the rest, with the checkpoint.
    PartCommitted,
    /// Giving up the claims and the checkpoint; deleting the checkpoint's topic.
    TopicsGivenUp,
}

impl Point {
    pub fn pass(self) {
        static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os(VARIABLE).map(PathBuf::from));
        let Some(file) = &*FILE else { return };
        let is_named = std::fs::read_to_string(file).is_ok_and(|name| name == format!("{self:?}"));
        if is_named && std::fs::remove_file(file).is_ok() {
            eprintln!("crashing at {self:?}, as {VARIABLE} asks");
            std::process::exit(EXIT_CODE);
        }
    }
}
