//! However a change log's files are damaged, a reader gets blocks as they were written, in order and with none left
//! out, until it gets an error or the end. Nor do records that have the right checksum make their parser panic.
#![no_main]

use std::path::Path;
use std::sync::{Arc, LazyLock};

use spillway_changelog::{ChangeLog, Entry};
use spillway_proto::block::{BlockWriter, Change, Record, Records, decompress};
use spillway_proto::row::Row;
use spillway_proto::token::Position;
use spillway_proto::v1::{BlockEnd, LogicalType, TableSchema};
use spillway_proto::value::write_text;

const COMMITS: u64 = 9;

struct Sample {
    generation: u32,
    files: Vec<(std::ffi::OsString, Vec<u8>)>,
    /// By commit, from 1.
    records: Vec<Vec<u8>>,
}

/// Three segments, with two tables.
static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let log = ChangeLog::open(folder.path()).unwrap();
    let (generation, mut writer, mut records) =
        (log.begin_generation(None).unwrap(), BlockWriter::default(), Vec::new());
    for commit in 1..=COMMITS {
        if commit > 1 {
            writer.begin(commit.into(), commit as i64);
            let schema = Arc::new(TableSchema { table_id: commit % 2, ..TableSchema::default() });
            writer.push(&schema, &[], Change::Insert(Row(&[0, 0, 0, 1, commit as u8])));
        }
        let end =
            BlockEnd { through: commit.to_be_bytes().to_vec().into(), resume: "resume".into(), time: commit as i64 };
        let block = writer.finish(Some(end));
        records.push(decompress(&block.records).unwrap());
        log.append(&[block]).unwrap();
        if commit % 4 == 0 {
            let needed = Some(Position::default());
            let full = spillway_changelog::Retention {
                needed,
                kept: None,
                before: i64::MAX,
                max_bytes: 0,
                drop_bytes: u64::MAX,
            };
            log.trim(&full).unwrap();
        }
    }
    let files = folder.path().read_dir().unwrap().flatten();
    let mut files = Vec::from_iter(files.map(|file| (file.file_name(), std::fs::read(file.path()).unwrap())));
    files.sort();
    Sample { generation, files, records }
});

libfuzzer_sys::fuzz_target!(|input: (Vec<(u8, u16, u16, u8)>, u8, &[u8])| {
    let (edits, first, records) = input;
    parse(records);
    parse(&decompress(records).unwrap_or_default());

    let (mut files, folder) = (SAMPLE.files.clone(), tempfile::tempdir().unwrap());
    for (kind, at, from, byte) in edits {
        let bytes = &mut files[usize::from(kind / 4) % SAMPLE.files.len()].1;
        let Some([at, from]) = (!bytes.is_empty()).then(|| [at, from].map(|it| usize::from(it) % bytes.len())) else {
            continue;
        };
        let piece = bytes[from..].iter().take(byte.into()).copied().collect::<Vec<_>>();
        match kind % 4 {
            0 => bytes[at] ^= byte,
            1 => bytes.truncate(at),
            2 => drop(bytes.splice(at..at, piece)),
            _ => drop(bytes.splice(at..bytes.len().min(at + piece.len()), piece)),
        }
    }
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    read(folder.path(), 1 + u64::from(first) % COMMITS);
});

fn read(folder: &Path, mut last: u64) {
    let Ok(log) = ChangeLog::open(folder) else { return };
    let after = Position { generation: SAMPLE.generation, commit: last.into() };
    drop((log.totals_at(after), log.lost_after(after)));
    let Ok(mut reader) = log.reader(after) else { return };
    while let Ok(Some(Entry::Block(block))) = reader.next_entry() {
        last += 1;
        assert_eq!(block.end.map(|(end, _)| end.commit), Some(last.into()));
        assert_eq!((&block.records, block.tables[0].table_id), (&SAMPLE.records[last as usize - 1], last % 2));
    }
}

fn parse(records: &[u8]) {
    for record in Records(records).map_while(Result::ok) {
        let Record::Change { table, change: Change::Insert(row) | Change::Delete(row), .. } = record else { continue };
        let kind = LogicalType::try_from(table as i32 % 24).unwrap_or_default();
        for cell in row.cells() {
            if let spillway_proto::row::Cell::Value(value) = cell {
                let _ = write_text(kind, value, &mut Vec::new());
            }
        }
    }
}
