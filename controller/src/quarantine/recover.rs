//! Bringing the quarantine back to the target's checkpoint.

use std::path::Path;

use anyhow::Result;
use spillway_proto::fault::Reason;
use spillway_proto::v1::{Fault, TableName};
use spillway_target::Checkpoint;

use super::{Quarantine, connect, table_key, table_name};

const STALE_FOLDER: &str = "stale_folder";
const RESTORED_TARGET: &str = "restored_target";

impl Quarantine {
    /// Opens the quarantine as it was at the checkpoint. Also returns the tables for which that cannot be done.
    pub fn recover(folder: &Path, checkpoint: &Checkpoint) -> Result<(Self, Vec<(TableName, Fault)>)> {
        let mut connection = connect(folder)?;
        let batch = checkpoint.batch as i64;
        let transaction = connection.transaction()?;
        let last: i64 = transaction.query_row("SELECT batch FROM progress", [], |row| row.get(0))?;
        if last > batch {
            transaction.execute(
                "DELETE FROM entries WHERE batch > ?1 AND (opened_batch > ?1 OR id IN (SELECT id FROM undo))",
                [batch],
            )?;
            transaction.execute("INSERT INTO entries SELECT * FROM undo WHERE opened_batch <= ?", [batch])?;
            // Undo reaches back one batch. Only a target restored from a backup is further back than that.
            transaction.execute(
                "UPDATE tables SET doubt = ?2 WHERE name IN (SELECT table_name FROM entries WHERE batch > ?1)",
                (batch, RESTORED_TARGET),
            )?;
            transaction.execute("UPDATE entries SET batch = ?1 WHERE batch > ?1", [batch])?;
        }
        let expected = checkpoint.progress.quarantine_batch as i64;
        if last < expected {
            for table in checkpoint.tables.keys() {
                transaction.execute(
                    "INSERT INTO tables (name, doubt) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET doubt = ?2",
                    (table_key(table), STALE_FOLDER),
                )?;
            }
        }
        transaction.execute("UPDATE progress SET batch = ?1 WHERE batch <> ?1", [expected])?;
        transaction.execute_batch("DELETE FROM undo WHERE true; DELETE FROM entries WHERE state = 'staged'")?;
        transaction.commit()?;

        let tables: Vec<(Vec<u8>, Option<String>)> = connection
            .prepare("SELECT name, doubt FROM tables")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let (marks, trial, trace_id) = (Default::default(), (false, false), String::new());
        let mut quarantine = Self { connection, batch: checkpoint.batch + 1, marks, trial, trace_id };
        let mut doubts = Vec::new();
        for (key, doubt) in tables {
            let table = table_name(&key);
            quarantine.remark(&table)?;
            let fault = match doubt.as_deref() {
                None => continue,
                Some(STALE_FOLDER) => Reason::DataFolderLost
                    .fault("The target's checkpoint counts on quarantine entries that this data folder does not have."),
                Some(_) => Reason::CheckpointLost
                    .fault("The target has gone back in time, further than its quarantine entries can follow."),
            };
            doubts.push((table.clone(), fault.in_table(&table)));
        }
        Ok((quarantine, doubts))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use spillway_proto::row::{Cell, encode};
    use spillway_proto::token::Token;
    use spillway_proto::v1::TableSchema;

    use super::super::{Closure, Entry};
    use super::*;

    fn schema() -> TableSchema {
        TableSchema { name: Some(TableName::new("public", "t")), key: vec![0], ..TableSchema::default() }
    }

    fn row(key: u8, value: u8) -> Vec<u8> {
        encode([Cell::Value(&[key]), Cell::Value(&[value])])
    }

    /// Saves the key's entry with `value`, or closes it.
    fn change(quarantine: &mut Quarantine, key: u8, value: Option<u8>) {
        let found = quarantine.find(&schema(), &encode([Cell::Value(&[key])])).unwrap();
        match (found, value) {
            (found, Some(value)) => {
                let entry = Entry { row: row(key, value), ..found.unwrap_or(Entry::new(Vec::new(), None)) };
                quarantine.save(&schema(), entry, &Fault::default()).unwrap();
            }
            (Some(entry), None) => quarantine.close(entry, Closure::Deleted, Token::default()).unwrap(),
            (None, None) => {}
        }
    }

    fn commit(quarantine: &mut Quarantine, checkpoint: &mut Checkpoint) -> bool {
        let changed = quarantine.prepare().unwrap();
        checkpoint.batch += 1;
        if changed {
            checkpoint.progress.quarantine_batch = checkpoint.batch;
        }
        changed
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

        #[test]
        fn a_crash_at_any_point_leaves_what_the_target_committed(
            batches in prop::collection::vec((prop::collection::vec((0..4u8, any::<Option<u8>>()), 0..5), 0..4), 1..8)
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (mut checkpoint, mut model) = (Checkpoint::default(), BTreeMap::new());
            let mut quarantine = Quarantine::recover(folder.path(), &checkpoint).unwrap().0;
            for (changes, crash) in batches {
                changes.iter().for_each(|&(key, value)| change(&mut quarantine, key, value));
                match crash {
                    0 => {}
                    1 => drop(quarantine.prepare().unwrap()),
                    _ => {
                        let changed = commit(&mut quarantine, &mut checkpoint);
                        model.extend(changes);
                        if crash == 3 {
                            quarantine.settle(changed).unwrap();
                        }
                    }
                }
                if crash < 3 {
                    drop(quarantine);
                    let doubts;
                    (quarantine, doubts) = Quarantine::recover(folder.path(), &checkpoint).unwrap();
                    prop_assert_eq!(doubts, []);
                }
                for key in 0..4 {
                    let found = quarantine.find(&schema(), &encode([Cell::Value(&[key])])).unwrap();
                    let expected = model.get(&key).copied().flatten().map(|value| row(key, value));
                    prop_assert_eq!(found.map(|entry| entry.row), expected);
                }
                prop_assert_eq!(quarantine.open_entries(schema().name()).unwrap(), model.values().flatten().count() as u64);
            }
        }
    }

    #[test]
    fn a_restored_target_or_a_stale_folder_is_noticed_until_the_table_is_reloaded() {
        let folder = tempfile::tempdir().unwrap();
        let mut checkpoint = Checkpoint { tables: [(schema().name().clone(), None)].into(), ..Checkpoint::default() };
        let mut quarantine = Quarantine::recover(folder.path(), &checkpoint).unwrap().0;
        let mut checkpoints = Vec::new();
        for value in 0..3 {
            change(&mut quarantine, 1, Some(value));
            commit(&mut quarantine, &mut checkpoint);
            quarantine.settle(true).unwrap();
            checkpoints.push(checkpoint.clone());
        }
        drop(quarantine);
        let doubt = |checkpoint: &Checkpoint| {
            let (_, doubts) = Quarantine::recover(folder.path(), checkpoint).unwrap();
            doubts.into_iter().map(|(_, fault)| fault.reason).collect::<Vec<_>>()
        };
        assert_eq!(doubt(&checkpoints[0]), ["checkpoint_lost"]);
        assert_eq!(doubt(&checkpoints[0]), ["checkpoint_lost"]);
        assert_eq!(doubt(&checkpoint), ["data_folder_lost"]);

        let mut quarantine = Quarantine::recover(folder.path(), &checkpoint).unwrap().0;
        quarantine.reloaded(schema().name(), Token::default()).unwrap();
        commit(&mut quarantine, &mut checkpoint);
        drop(quarantine);
        assert!(doubt(&checkpoint).is_empty());
    }
}
