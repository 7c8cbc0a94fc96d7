//! Rows as slices of a shared buffer.
//!
//! A row is its cells one after another. A cell is a big-endian `i32` and then as many bytes as that says:
//! -1 is null, -2 is unchanged, and `-3 - n` is `n` unreadable bytes.

use crate::Malformed;

const NULL: i32 = -1;
const UNCHANGED: i32 = -2;
const UNREADABLE: i32 = -3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    Null,
    /// The log omitted the value.
    Unchanged,
    /// The canonical form of the column's logical type.
    Value(&'a [u8]),
    /// The source's own bytes, which have no canonical form: text that is not valid in its encoding.
    Unreadable(&'a [u8]),
}

impl Cell<'_> {
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let (header, bytes): (i32, &[u8]) = match self {
            Cell::Null => (NULL, &[]),
            Cell::Unchanged => (UNCHANGED, &[]),
            Cell::Value(bytes) => (bytes.len() as i32, bytes),
            Cell::Unreadable(bytes) => (UNREADABLE - bytes.len() as i32, bytes),
        };
        out.extend_from_slice(&header.to_be_bytes());
        out.extend_from_slice(bytes);
    }
}

/// Appends whatever `fill` appends, behind its size: a value to a row, or a row to a run of [`Rows`].
#[inline]
pub fn write_sized<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len() + 4;
    out.extend_from_slice(&[0; 4]);
    let result = fill(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    result
}

#[inline]
pub(crate) fn read_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (size, rest) = input.split_first_chunk()?;
    let (bytes, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)?;
    *input = rest;
    Some(bytes)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    /// The cells, up to the first that is cut short. [`Row::check`] tells whether there is one.
    #[inline]
    pub fn cells(self) -> Cells<'a> {
        Cells(self.0)
    }

    pub fn check(self, columns: usize) -> Result<(), Malformed> {
        let mut cells = self.cells();
        if cells.by_ref().count() == columns && cells.0.is_empty() { Ok(()) } else { Err(Malformed("row")) }
    }

    /// Whether the log omitted none of its values.
    pub fn is_whole(self) -> bool {
        self.cells().all(|cell| cell != Cell::Unchanged)
    }

    /// Appends the cells at `columns`, which must be in rising order.
    #[inline]
    pub fn write_columns(self, columns: &[u32], out: &mut Vec<u8>) {
        let (mut cells, mut next) = (self.cells(), 0);
        for &column in columns {
            if let Some(cell) = cells.nth((column - next) as usize) {
                cell.write(out);
            }
            next = column + 1;
        }
    }

    /// Whether a cell at `columns`, which must be in rising order, is not the same in `other`.
    pub fn differs_at(self, other: Row<'_>, columns: &[u32]) -> bool {
        let (mut pairs, mut next) = (self.cells().zip(other.cells()), 0);
        columns.iter().any(|&column| {
            let skipped = column - std::mem::replace(&mut next, column + 1);
            pairs.nth(skipped as usize).is_none_or(|(own, other)| own != other)
        })
    }

    /// Appends this row with its omitted values taken from `older`.
    pub fn write_over(self, older: Row<'_>, out: &mut Vec<u8>) {
        for (new, old) in self.cells().zip(older.cells()) {
            if new == Cell::Unchanged { old.write(out) } else { new.write(out) }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Cells<'a>(&'a [u8]);

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let (header, rest) = self.0.split_first_chunk()?;
        let (cell, rest) = match i32::from_be_bytes(*header) {
            size @ 0.. => rest.split_at_checked(size as usize).map(|(bytes, rest)| (Cell::Value(bytes), rest))?,
            NULL => (Cell::Null, rest),
            UNCHANGED => (Cell::Unchanged, rest),
            header => {
                let (bytes, rest) = rest.split_at_checked((UNREADABLE - header) as usize)?;
                (Cell::Unreadable(bytes), rest)
            }
        };
        self.0 = rest;
        Some(cell)
    }
}

/// A run of rows, each behind its size, as a snapshot sends them.
#[derive(Debug, Clone)]
pub struct Rows<'a>(pub &'a [u8]);

impl<'a> Iterator for Rows<'a> {
    type Item = Result<Row<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(read_sized(&mut self.0).map(Row).ok_or_else(|| {
            self.0 = &[];
            Malformed("rows")
        }))
    }
}

/// A row made of `cells`.
pub fn encode<'a>(cells: impl IntoIterator<Item = Cell<'a>>) -> Vec<u8> {
    let mut row = Vec::new();
    cells.into_iter().for_each(|cell| cell.write(&mut row));
    row
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn cell((kind, bytes): &(u8, Vec<u8>)) -> Cell<'_> {
        [Cell::Null, Cell::Unchanged, Cell::Value(bytes), Cell::Unreadable(bytes)][usize::from(*kind)]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cells_read_back_and_a_cut_row_is_noticed(drawn in vec((0..4u8, vec(any::<u8>(), 0..9)), 1..9)) {
            let cells: Vec<_> = drawn.iter().map(cell).collect();
            let row = encode(cells.iter().copied());
            prop_assert_eq!(&Row(&row).cells().collect::<Vec<_>>(), &cells);
            prop_assert!(Row(&row).check(cells.len()).is_ok());
            prop_assert!(Row(&row[..row.len() - 1]).check(cells.len()).is_err());

            let odd: Vec<u32> = (1..cells.len() as u32).step_by(2).collect();
            let mut picked = Vec::new();
            Row(&row).write_columns(&odd, &mut picked);
            prop_assert_eq!(picked, encode(odd.iter().map(|&column| cells[column as usize])));
        }
    }

    #[test]
    fn only_omitted_values_come_from_the_older_row() {
        let older = encode([Cell::Value(b"a"), Cell::Value(b"b"), Cell::Value(b"c")]);
        let mut merged = Vec::new();
        Row(&encode([Cell::Null, Cell::Unchanged, Cell::Value(b"")])).write_over(Row(&older), &mut merged);
        assert_eq!(merged, encode([Cell::Null, Cell::Value(b"b"), Cell::Value(b"")]));
    }
}
