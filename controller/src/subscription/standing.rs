//! Where the target was last seen to stand.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spillway_proto::token::Position;
use spillway_proto::v1::TableName;
use spillway_target::{Progress, TableCheckpoint};

/// A copy of the target's checkpoint, for `status` and for trimming the log while the target is out of reach.
#[derive(Default, Serialize, Deserialize)]
pub struct Standing {
    pub(super) progress: Progress,
    /// The earliest cursor that the target holds durably.
    pub(super) need: Position,
    /// Whether readers of the target see commits that its crash could undo.
    #[serde(default)]
    pub(super) unflushed: bool,
    #[serde(with = "pairs")]
    pub(super) tables: BTreeMap<TableName, TableCheckpoint>,
}

impl Standing {
    /// The table's checkpoint, with the cursor that it really stands at.
    pub(super) fn loaded(&self, name: &TableName) -> Option<TableCheckpoint> {
        let table = self.tables.get(name)?;
        let cursor = if table.level { table.cursor.max(self.progress.cursor) } else { table.cursor };
        Some(TableCheckpoint { cursor, ..table.clone() })
    }
}

/// JSON has only text for keys, so a map by table is stored as a list of pairs.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, TableCheckpoint, TableName};

    type Tables = BTreeMap<TableName, TableCheckpoint>;

    pub fn serialize<S: Serializer>(tables: &Tables, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(tables)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tables, D::Error> {
        Vec::deserialize(deserializer).map(Tables::from_iter)
    }
}
