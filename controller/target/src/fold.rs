//! Turns a table's writes into a few sets of rows with the same effect, for targets that write sets faster.
//!
//! Keys and rows are compared as bytes. Folding knows nothing of other constraints, so a target may refuse folded
//! writes that it would take one by one.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;
use spillway_proto::row::{Cell, Row};

use crate::Write;

/// Writes that may run as sets: first the deletes, then the updates, then the inserts. No key is twice in one set.
#[derive(Debug, Default, PartialEq)]
pub struct Group<'a> {
    /// In key order.
    pub deletes: Vec<Row<'a>>,
    /// Rows that came and went within the group. They are deleted too, but the target is not expected to have them.
    pub fleeting: Vec<Row<'a>>,
    /// In key order.
    pub updates: Vec<Update<'a>>,
    /// In the source's order.
    pub inserts: Vec<Cow<'a, [u8]>>,
}

#[derive(Debug, PartialEq)]
pub struct Update<'a> {
    /// The old key, if it differs.
    pub before: Option<Row<'a>>,
    pub after: Cow<'a, [u8]>,
}

/// The effect of writes on a table with no key: one copy of each row to delete, and then one of each to insert.
#[derive(Debug, Default, PartialEq)]
pub struct Net<'a> {
    pub deletes: Vec<Cow<'a, [u8]>>,
    pub inserts: Vec<Cow<'a, [u8]>>,
}

/// The writes that follow the last truncate, if there is one. Those before it have no effect.
pub fn after_truncate<'w, 'a>(writes: &'w [Write<'a>]) -> Option<&'w [Write<'a>]> {
    writes.iter().rposition(|write| matches!(write, Write::Truncate)).map(|last| &writes[last + 1..])
}

/// The rows, if every write is an insert. They need no folding where the target notices a repeated key.
pub fn only_inserts<'a>(writes: &[Write<'a>]) -> Option<Vec<Row<'a>>> {
    writes.iter().map(|write| if let Write::Insert(row) = write { Some(*row) } else { None }).collect()
}

/// Folds writes by key into groups to be run in order. A truncate is the caller's: see [`after_truncate`].
pub fn by_key<'a>(key: &[u32], writes: &[Write<'a>]) -> Vec<Group<'a>> {
    let mut keys = Vec::new();
    let changes: Vec<_> = writes.iter().filter_map(|write| Change::new(key, write, &mut keys)).collect();
    let mut groups = Vec::new();
    let mut open = OpenGroup::default();
    for change in changes {
        let mut waiting = open.add(&keys, change);
        while let Some(change) = waiting {
            groups.push(std::mem::take(&mut open).close());
            waiting = open.add(&keys, change);
        }
    }
    if !open.slots.is_empty() {
        groups.push(open.close());
    }
    groups
}

/// Nets the writes of a table with no key. A truncate is the caller's: see [`after_truncate`].
pub fn net<'a>(writes: &[Write<'a>]) -> Net<'a> {
    let mut deletes = Vec::new();
    let mut inserts = Vec::new();
    // Only a later delete cancels an insert: an earlier one may have found nothing.
    let mut added: HashMap<Cow<'a, [u8]>, Vec<usize>> = HashMap::default();
    for write in writes {
        let (old, new) = match *write {
            Write::Insert(row) => (None, Some(Cow::Borrowed(row.0))),
            Write::Delete(row) => (Some(row), None),
            Write::Update { before, after } => {
                let before = before.unwrap_or(after);
                (Some(before), Some(over(Cow::Borrowed(after.0), before)))
            }
            Write::Truncate => (None, None),
        };
        if let Some(old) = old {
            match added.get_mut(old.0).and_then(Vec::pop) {
                Some(place) => inserts[place] = None,
                None => deletes.push(Cow::Borrowed(old.0)),
            }
        }
        if let Some(new) = new {
            added.entry(new.clone()).or_default().push(inserts.len());
            inserts.push(Some(new));
        }
    }
    Net { deletes, inserts: inserts.into_iter().flatten().collect() }
}

/// `newer`, with its omitted values taken from `older`.
fn over<'a>(newer: Cow<'a, [u8]>, older: Row<'_>) -> Cow<'a, [u8]> {
    if Row(&newer).is_whole() {
        return newer;
    }
    let mut merged = Vec::with_capacity(newer.len().max(older.0.len()));
    Row(&newer).write_over(older, &mut merged);
    Cow::Owned(merged)
}

/// `after`, with the omitted parts of its key taken from `before`, whose other cells mean nothing.
fn with_whole_key<'a>(key: &[u32], after: Row<'a>, before: Row<'_>) -> Cow<'a, [u8]> {
    if after.is_whole() {
        return Cow::Borrowed(after.0);
    }
    let mut row = Vec::with_capacity(after.0.len());
    for (column, (new, old)) in (0..).zip(after.cells().zip(before.cells())) {
        if new == Cell::Unchanged && key.contains(&column) { old.write(&mut row) } else { new.write(&mut row) }
    }
    Cow::Owned(row)
}

/// A write, with the place of its key in a buffer that all share.
struct Change<'a> {
    key: Range<usize>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Insert(Row<'a>),
    Update(Cow<'a, [u8]>),
    Move { old_key: Range<usize>, before: Row<'a>, after: Cow<'a, [u8]> },
    Delete(Row<'a>),
}

impl<'a> Change<'a> {
    fn new(key: &[u32], write: &Write<'a>, keys: &mut Vec<u8>) -> Option<Self> {
        let mut key_of = |row: Row<'_>| {
            let start = keys.len();
            row.write_columns(key, keys);
            start..keys.len()
        };
        let (key, kind) = match *write {
            Write::Insert(row) => (key_of(row), Kind::Insert(row)),
            Write::Delete(row) => (key_of(row), Kind::Delete(row)),
            Write::Update { before: None, after } => (key_of(after), Kind::Update(Cow::Borrowed(after.0))),
            Write::Update { before: Some(before), after } => {
                let after = with_whole_key(key, after, before);
                let (old_key, new_key) = (key_of(before), key_of(Row(&after)));
                let moved = keys[old_key.clone()] != keys[new_key.clone()];
                (new_key, if moved { Kind::Move { old_key, before, after } } else { Kind::Update(after) })
            }
            Write::Truncate => return None,
        };
        Some(Self { key, kind })
    }
}

/// What has become of one key in a group.
enum Slot<'a> {
    Inserted { replaces: Option<Row<'a>>, row: Cow<'a, [u8]> },
    Updated(Update<'a>),
    Deleted(Row<'a>),
    Fleeting(Row<'a>),
    MovedAway,
}

#[derive(Default)]
struct OpenGroup<'k, 'a> {
    places: HashMap<&'k [u8], usize>,
    slots: Vec<(&'k [u8], Slot<'a>)>,
}

impl<'k, 'a> OpenGroup<'k, 'a> {
    /// Hands the change back if it must wait for the next group. An empty group takes any.
    fn add(&mut self, keys: &'k [u8], change: Change<'a>) -> Option<Change<'a>> {
        let key = &keys[change.key.clone()];
        let Some(&place) = self.places.get(key) else {
            let slot = match change.kind {
                Kind::Insert(row) => Slot::Inserted { replaces: None, row: Cow::Borrowed(row.0) },
                Kind::Update(after) => Slot::Updated(Update { before: None, after }),
                Kind::Delete(row) => Slot::Deleted(row),
                Kind::Move { ref old_key, .. } if self.places.contains_key(&keys[old_key.clone()]) => {
                    return Some(change);
                }
                Kind::Move { old_key, before, after } => {
                    self.push(&keys[old_key], Slot::MovedAway);
                    Slot::Updated(Update { before: Some(before), after })
                }
            };
            self.push(key, slot);
            return None;
        };
        let slot = &mut self.slots[place].1;
        match (&mut *slot, change.kind) {
            (Slot::Inserted { row, .. } | Slot::Updated(Update { after: row, .. }), Kind::Update(after)) => {
                *row = over(after, Row(row));
            }
            (Slot::Inserted { replaces: None, .. }, Kind::Delete(row)) => *slot = Slot::Fleeting(row),
            (Slot::Inserted { .. } | Slot::Updated(Update { before: None, .. }), Kind::Delete(row)) => {
                *slot = Slot::Deleted(row);
            }
            (Slot::Deleted(old), Kind::Insert(row)) => {
                *slot = Slot::Inserted { replaces: Some(*old), row: Cow::Borrowed(row.0) };
            }
            (Slot::Fleeting(_), Kind::Insert(row)) => {
                *slot = Slot::Inserted { replaces: None, row: Cow::Borrowed(row.0) };
            }
            (_, kind) => return Some(Change { key: change.key, kind }),
        }
        None
    }

    fn push(&mut self, key: &'k [u8], slot: Slot<'a>) {
        self.places.insert(key, self.slots.len());
        self.slots.push((key, slot));
    }

    fn close(self) -> Group<'a> {
        let mut group = Group::default();
        let (mut deletes, mut updates) = (Vec::new(), Vec::new());
        for (key, slot) in self.slots {
            match slot {
                Slot::Inserted { replaces, row } => {
                    deletes.extend(replaces.map(|old| (key, old)));
                    group.inserts.push(row);
                }
                Slot::Updated(update) => updates.push((key, update)),
                Slot::Deleted(row) => deletes.push((key, row)),
                Slot::Fleeting(row) => group.fleeting.push(row),
                Slot::MovedAway => {}
            }
        }
        Group { deletes: in_key_order(deletes), updates: in_key_order(updates), ..group }
    }
}

fn in_key_order<T>(mut items: Vec<(&[u8], T)>) -> Vec<T> {
    items.sort_unstable_by_key(|(key, _)| *key);
    items.into_iter().map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use spillway_proto::row::encode;

    use super::*;

    /// Rows are a value, the key and another value. The byte 0 stands for an omitted cell.
    fn row(cells: [u8; 3]) -> Vec<u8> {
        encode(
            cells.iter().map(|byte| if *byte == 0 { Cell::Unchanged } else { Cell::Value(std::slice::from_ref(byte)) }),
        )
    }

    fn bytes(row: &[u8]) -> [u8; 3] {
        let bytes: Vec<_> =
            Row(row).cells().map(|cell| if let Cell::Value(value) = cell { value[0] } else { 0 }).collect();
        bytes.try_into().unwrap()
    }

    type Keyed = BTreeMap<u8, [u8; 3]>;

    /// What [`Write`] promises. Returns the drift, or nothing for a write that is refused.
    fn apply(table: &mut Keyed, write: Write<'_>) -> Option<usize> {
        match write {
            Write::Insert(row) => Some(table.insert(bytes(row.0)[1], bytes(row.0)).is_some().into()),
            Write::Delete(row) => Some(table.remove(&bytes(row.0)[1]).is_none().into()),
            Write::Update { before, after } => {
                let old_key = bytes(before.unwrap_or(after).0)[1];
                let old = table.get(&old_key).copied();
                let new = bytes(&over(Cow::Borrowed(after.0), Row(&row(old.unwrap_or([0, old_key, 0])))));
                if new.contains(&0) {
                    return None;
                }
                table.remove(&old_key);
                Some(usize::from(old.is_none()) + usize::from(table.insert(new[1], new).is_some()))
            }
            Write::Truncate => {
                table.clear();
                Some(0)
            }
        }
    }

    fn write<'a>(kind: u8, before: &'a [u8], after: &'a [u8]) -> Write<'a> {
        match kind {
            0 => Write::Truncate,
            1..8 => Write::Insert(Row(before)),
            8..15 => Write::Delete(Row(before)),
            15..24 if bytes(after)[1] != 0 => Write::Update { before: None, after: Row(after) },
            _ => Write::Update { before: Some(Row(before)), after: Row(after) },
        }
    }

    fn drawn(values: u8) -> impl Strategy<Value = Vec<(u8, Vec<u8>, Vec<u8>)>> {
        let cells = |from: u8| [from..values, from..values, from..values].prop_map(row);
        vec((0..30u8, cells(1), cells(0)), 0..40)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7470), failure_persistence: None, ..Config::default() })]

        #[test]
        fn groups_do_what_the_writes_do(start in btree_map(1..6u8, 1..6u8, 0..5), drawn in drawn(6), drifting: bool) {
            let mut folded: Keyed = start.into_iter().map(|(key, value)| (key, [value, key, value])).collect();
            let mut expected = folded.clone();
            let mut writes = Vec::new();
            for write in drawn.iter().map(|(kind, before, after)| write(*kind, before, after)) {
                if apply(&mut expected.clone(), write).is_some_and(|drift| drifting || drift == 0) {
                    apply(&mut expected, write);
                    writes.push(write);
                }
            }

            let rest = after_truncate(&writes).inspect(|_| folded.clear()).unwrap_or(&writes);
            let mut drift = 0;
            for group in by_key(&[1], rest) {
                for row in &group.fleeting {
                    apply(&mut folded, Write::Delete(*row));
                }
                // The order within a set must not matter.
                let deletes = group.deletes.iter().rev().map(|row| Write::Delete(*row));
                let updates =
                    group.updates.iter().rev().map(|u| Write::Update { before: u.before, after: Row(&u.after) });
                let inserts = group.inserts.iter().rev().map(|row| Write::Insert(Row(row)));
                for write in deletes.chain(updates).chain(inserts) {
                    drift += apply(&mut folded, write).unwrap();
                }
            }
            prop_assert_eq!(folded, expected);
            prop_assert!(drifting || drift == 0);
        }

        #[test]
        fn netting_keeps_the_number_of_copies(start in vec([1..3u8, 1..3, 1..3], 0..9), drawn in drawn(3)) {
            let remove = |table: &mut Vec<[u8; 3]>, row: &[u8]| {
                table.iter().position(|held| *held == bytes(row)).map(|place| table.remove(place))
            };
            let writes: Vec<_> = drawn.iter().map(|(kind, before, after)| match write(*kind, before, after) {
                Write::Update { after, .. } => Write::Update { before: Some(Row(before)), after },
                other => other,
            }).collect();
            let (mut expected, mut netted) = (start.clone(), start);
            for write in &writes {
                match *write {
                    Write::Insert(row) => expected.push(bytes(row.0)),
                    Write::Delete(row) => _ = remove(&mut expected, row.0),
                    Write::Update { before, after } => {
                        remove(&mut expected, before.unwrap().0);
                        expected.push(bytes(&over(Cow::Borrowed(after.0), before.unwrap())));
                    }
                    Write::Truncate => expected.clear(),
                }
            }

            let net = net(after_truncate(&writes).inspect(|_| netted.clear()).unwrap_or(&writes));
            net.deletes.iter().for_each(|row| _ = remove(&mut netted, row));
            netted.extend(net.inserts.iter().map(|row| bytes(row)));
            netted.sort_unstable();
            expected.sort_unstable();
            prop_assert_eq!(netted, expected);
        }
    }

    #[test]
    fn updates_of_one_key_become_one_with_the_newest_of_each_value() {
        let rows = [row([1, 7, 0]), row([5, 3, 5]), row([0, 7, 2])];
        let writes = rows.each_ref().map(|row| Write::Update { before: None, after: Row(row) });
        let updates = [[5, 3, 5], [1, 7, 2]].map(|cells| Update { before: None, after: row(cells).into() });
        assert_eq!(by_key(&[1], &writes), [Group { updates: updates.into(), ..Group::default() }]);
    }
}
