//! Sparse tables: by row (CSR) as the caller provides them, and presorted by column for training.

use std::ops::Range;

use super::ranker::{Ranker, list_values_by_rank};
use crate::util::{ExecutionContext, LANES, Result, check_memory, ensure, prefetch};

/// A matrix in compressed sparse row form. An entry that is not stored is 0.
#[derive(Clone, Debug)]
pub struct SparseRows<'a> {
    starts: &'a [usize],
    columns: &'a [u32],
    values: &'a [f64],
    column_count: usize,
}

impl<'a> SparseRows<'a> {
    /// Creates a matrix whose row `i` has the entries `starts[i]..starts[i + 1]`. The columns of
    /// each row must be strictly ascending.
    pub fn new(
        starts: &'a [usize],
        columns: &'a [u32],
        values: &'a [f64],
        column_count: usize,
    ) -> Result<Self> {
        ensure!(
            starts.first() == Some(&0)
                && starts.is_sorted()
                && starts.last() == Some(&values.len())
                && columns.len() == values.len(),
            "the row offsets of the sparse X do not match its entries"
        );
        ensure!(
            starts.windows(2).map(|bounds| &columns[bounds[0]..bounds[1]]).all(|row| {
                row.is_sorted_by(|a, b| a < b)
                    && row.last().is_none_or(|&last| (last as usize) < column_count)
            }),
            "the column indices in each row of the sparse X must ascend and be below {column_count}"
        );
        Ok(Self { starts, columns, values, column_count })
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.starts.len() - 1, self.column_count)
    }

    pub(crate) fn entry_count(&self) -> usize {
        self.values.len()
    }

    /// Returns the columns in which `row` has an entry.
    pub(crate) fn get_columns(&self, row: usize) -> &[u32] {
        &self.columns[self.starts[row]..self.starts[row + 1]]
    }

    /// Prefetches the start of what [`Self::get_columns`] returns.
    #[inline(always)]
    pub(crate) fn prefetch_columns(&self, row: usize) {
        let start = self.columns.as_ptr().wrapping_add(self.starts[row]);
        prefetch(start.addr());
        prefetch(start.wrapping_add(16).addr());
    }

    pub(crate) fn iter_row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.starts[row]..self.starts[row + 1];
        entries.map(|entry| (self.columns[entry] as usize, self.values[entry]))
    }

    /// Returns the column of each entry of the rows in `range`.
    pub(crate) fn get_entry_columns(&self, range: Range<usize>) -> &[u32] {
        &self.columns[self.starts[range.start]..self.starts[range.end]]
    }

    /// Converts the rows in `range` to compressed sparse column form, in which `renumber(column)`
    /// replaces each column and is less than `column_count`. Returns the start of each
    /// column, each entry's row as an offset from `range.start`, and each entry's value.
    pub(crate) fn transpose(
        &self,
        range: Range<usize>,
        (column_count, renumber): (usize, impl Fn(usize) -> usize),
    ) -> (Vec<usize>, Vec<u32>, Vec<f64>) {
        let columns = self.get_entry_columns(range.clone());
        let mut starts = vec![0; column_count + 1];
        columns.iter().for_each(|&column| starts[renumber(column as usize) + 1] += 1);
        (0..column_count).for_each(|column| starts[column + 1] += starts[column]);
        let (mut rows, mut values) = (vec![0; columns.len()], vec![0.0; columns.len()]);
        let mut next_entries = starts.clone();
        for (row, offset) in range.zip(0..) {
            for (column, value) in self.iter_row(row) {
                let entry = &mut next_entries[renumber(column)];
                (rows[*entry], values[*entry]) = (offset, value);
                *entry += 1;
            }
        }
        (starts, rows, values)
    }

    /// Returns the index of the entry at `row` and `column`, if one is stored.
    #[inline(always)]
    fn find_entry(&self, row: usize, column: usize) -> Option<usize> {
        let offset = self.get_columns(row).binary_search(&(column as u32));
        offset.ok().map(|offset| self.starts[row] + offset)
    }

    pub(crate) fn get_value(&self, row: usize, column: usize) -> f64 {
        self.find_entry(row, column).map_or(0.0, |entry| self.values[entry])
    }
}

/// A nonzero entry of a column.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct RankedEntry {
    pub row: u32,
    pub rank: u32,
}

#[derive(Clone, Copy)]
struct ColumnHeader {
    start: usize,
    len: u32,
    zero_rank: u32,
}

/// The ranks of a sparse table, both by column and by row.
pub(crate) struct SparseRanks {
    headers: Vec<ColumnHeader>,
    /// The nonzero entries, in ascending order of column, rank and row, and a chunk of padding.
    column_entries: Vec<RankedEntry>,
    /// The rank of each entry of the [`SparseRows`].
    row_ranks: Vec<u32>,
}

impl SparseRanks {
    /// Also returns the value that has each rank in each column.
    pub fn new(matrix: &SparseRows, context: &ExecutionContext) -> Result<(Self, Vec<Vec<f64>>)> {
        // An entry takes up to 32 bytes at the peak, and a column as much as four entries.
        check_memory("the ranks of X", &[matrix.entry_count() + 4 * matrix.column_count, 32])?;
        let (row_count, column_count) = matrix.shape();
        let (mut starts, mut rows, values) =
            matrix.transpose(0..row_count, (column_count, |column| column));
        let mut column_entries = vec![RankedEntry::default(); rows.len() + LANES];
        let mut remaining = (&mut column_entries[..], &mut rows[..]);
        let columns = starts.array_windows().map(|&[start, end]| {
            let entries =
                remaining.0.split_off_mut(..end - start).expect("the starts are in range");
            let rows = remaining.1.split_off_mut(..end - start).expect("the starts are in range");
            (start, entries, rows)
        });
        let create_scratch = <(Ranker, Vec<f64>)>::default;
        let columns = context.map(columns, create_scratch, |scratch, (start, entries, rows)| {
            let (ranker, column_values) = scratch;
            column_values.clear();
            column_values.extend(values[start..][..rows.len()].iter().chain(&[0.0]));
            let ranks = ranker.compute_ranks(column_values);
            let (zero_rank, mut len) = (ranks[rows.len()], 0);
            for (row, &rank) in rows.iter_mut().zip(ranks) {
                entries[len] = RankedEntry { row: *row, rank };
                // The buffer of rows is reused for the ranks, in their unsorted order.
                *row = rank;
                len += usize::from(rank != zero_rank);
            }
            entries[..len].sort_by_key(|entry| entry.rank);
            let header = ColumnHeader { start, len: len as u32, zero_rank };
            Ok((header, list_values_by_rank(column_values, ranks)))
        })?;
        let column_ranks = rows;
        let take_next_rank = |&column: &u32| {
            starts[column as usize] += 1;
            column_ranks[starts[column as usize] - 1]
        };
        let row_ranks = matrix.columns.iter().map(take_next_rank).collect();
        let (headers, values_by_rank) = columns.into_iter().unzip();
        Ok((Self { headers, column_entries, row_ranks }, values_by_rank))
    }

    /// Returns the nonzero entries of `column` in ascending order of rank, and the rank of 0.
    #[inline(always)]
    pub fn get_column(&self, column: usize) -> (&[RankedEntry], u32) {
        let ColumnHeader { start, len, zero_rank } = self.headers[column];
        (&self.column_entries[start..][..len as usize], zero_rank)
    }

    /// Returns the entries of [`Self::get_column`], followed by others that fill the last chunk.
    #[inline(always)]
    pub fn get_column_chunks(&self, column: usize) -> &[[RankedEntry; LANES]] {
        let ColumnHeader { start, len, .. } = self.headers[column];
        self.column_entries[start..][..len as usize + LANES - 1].as_chunks().0
    }

    #[inline(always)]
    pub fn prefetch_column(&self, column: usize) {
        prefetch(self.column_entries.as_ptr().wrapping_add(self.headers[column].start).addr());
    }

    /// Returns the rank of one value of `matrix`, which must be the table that was ranked.
    #[inline(always)]
    pub fn find_rank(&self, matrix: &SparseRows, row: u32, column: usize) -> u32 {
        let entry = matrix.find_entry(row as usize, column);
        entry.map_or(self.headers[column].zero_rank, |entry| self.row_ranks[entry])
    }
}
