//! A borrowed view of the caller's features, in whatever layout they have.

use std::ops::Range;

use ndarray::{
    Array2, ArrayBase, ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, Ix1, Ix2,
    ViewRepr, Zip, s,
};

use super::sparse::SparseRows;
use crate::util::{Error, Result, ensure};

/// The maximum number of rows in a table.
pub const MAX_ROWS: usize = (1 << 30) - 16;
/// The maximum number of columns in a training table.
pub const MAX_COLUMNS: usize = 1 << 28;

/// An array view with its element type written out. Unlike [`ArrayView2`], it is covariant in its
/// lifetime, so the lifetime of a table can be shortened.
pub(crate) type View<'a, T, D = Ix2> = ArrayBase<ViewRepr<&'a T>, D, T>;

/// Adjacent columns of one element type, in any memory order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Block<'a> {
    /// Double precision.
    F64(View<'a, f64>),
    /// Single precision. Values are widened to `f64` without loss.
    F32(View<'a, f32>),
}

/// Evaluates an expression on a block's array, for either element type.
macro_rules! with_array {
    ($block:expr, |$array:ident| $body:expr) => {
        match $block {
            Block::F64($array) => $body,
            Block::F32($array) => $body,
        }
    };
}

/// Returns whether `array` is column-major, or its rows are too short for an inner loop.
fn is_read_by_column<T>(array: &ArrayView2<T>) -> bool {
    array.ncols() < 4 || array.stride_of(Axis(0)).abs() < array.stride_of(Axis(1)).abs()
}

/// Copies and widens to `f64`, reading `source` in its memory order.
fn copy_widening<T: Copy + Into<f64>>(source: ArrayView2<T>, mut destination: ArrayViewMut2<f64>) {
    /// The number of destination columns whose current cache lines fit in the L1 cache together.
    const BAND_COLUMNS: usize = 256;
    let widen = |mut destination: ArrayViewMut1<f64>, source: ArrayView1<T>| {
        destination.zip_mut_with(&source, |destination, &source| *destination = source.into())
    };
    if is_read_by_column(&source) {
        return Zip::from(destination.columns_mut()).and(source.columns()).for_each(widen);
    }
    for (mut destination, source) in destination
        .axis_chunks_iter_mut(Axis(1), BAND_COLUMNS)
        .zip(source.axis_chunks_iter(Axis(1), BAND_COLUMNS))
    {
        Zip::from(destination.rows_mut()).and(source.rows()).for_each(widen);
    }
}

/// One column of a table.
#[derive(Clone, Copy)]
pub(crate) enum Column<'a> {
    F64(View<'a, f64, Ix1>),
    F32(View<'a, f32, Ix1>),
    Sparse(&'a SparseRows<'a>, usize),
}

impl Column<'_> {
    #[inline(always)]
    pub fn value(&self, row: usize) -> f64 {
        match self {
            Self::F64(values) => values[row],
            Self::F32(values) => values[row].into(),
            Self::Sparse(matrix, column) => matrix.get_value(row, *column),
        }
    }

    /// Writes the values of `rows`. It is never inlined, because the compiler might then use gather
    /// instructions, which are slow on many CPUs.
    #[inline(never)]
    pub fn read_rows(&self, rows: &[u32], out: &mut [f64]) {
        self.read(rows.iter().map(|&row| row as usize), out.iter_mut());
    }

    /// Writes the value of each of `rows` to the corresponding item of `out`.
    #[inline(always)]
    pub fn read<'o>(
        self,
        rows: impl Iterator<Item = usize>,
        out: impl Iterator<Item = &'o mut f64>,
    ) {
        // Matching outside the loop keeps the test of the type out of it.
        match self {
            Self::F64(values) => rows.zip(out).for_each(|(row, out)| *out = values[row]),
            Self::F32(values) => rows.zip(out).for_each(|(row, out)| *out = values[row].into()),
            Self::Sparse(..) => rows.zip(out).for_each(|(row, out)| *out = self.value(row)),
        }
    }
}

#[derive(Clone, Debug)]
enum Storage<'a> {
    /// Each block with the index of its first column.
    Dense(Vec<(usize, Block<'a>)>),
    Sparse(SparseRows<'a>),
}

/// A borrowed feature matrix, which is never copied as a whole. It holds numbers and category
/// codes, with NaN for a missing value.
#[derive(Clone, Debug)]
pub struct Table<'a> {
    storage: Storage<'a>,
    shape: (usize, usize),
    /// The (column, category count) pair of each categorical column, in ascending order.
    categorical_columns: Vec<(usize, usize)>,
}

impl<'a> From<Block<'a>> for Table<'a> {
    fn from(block: Block<'a>) -> Self {
        let shape = with_array!(&block, |array| array.dim());
        Self { storage: Storage::Dense(vec![(0, block)]), shape, categorical_columns: vec![] }
    }
}

impl<'a> From<ArrayView2<'a, f64>> for Table<'a> {
    fn from(array: ArrayView2<'a, f64>) -> Self {
        Block::F64(array).into()
    }
}

impl<'a> From<ArrayView2<'a, f32>> for Table<'a> {
    fn from(array: ArrayView2<'a, f32>) -> Self {
        Block::F32(array).into()
    }
}

impl<'a> From<SparseRows<'a>> for Table<'a> {
    fn from(rows: SparseRows<'a>) -> Self {
        Self { shape: rows.shape(), storage: Storage::Sparse(rows), categorical_columns: vec![] }
    }
}

impl<'a> Table<'a> {
    /// Concatenates blocks horizontally. They must have the same number of rows.
    pub fn from_blocks(blocks: impl IntoIterator<Item = Block<'a>>) -> Result<Self> {
        let (mut positioned_blocks, mut shape) = (vec![], (0, 0));
        for block in blocks {
            let (rows, columns) = with_array!(&block, |array| array.dim());
            ensure!(
                positioned_blocks.is_empty() || rows == shape.0,
                "the columns of X differ in length: {} and {rows}",
                shape.0
            );
            positioned_blocks.push((shape.1, block));
            shape = (rows, shape.1 + columns);
        }
        Ok(Self { storage: Storage::Dense(positioned_blocks), shape, categorical_columns: vec![] })
    }

    /// Returns this table followed by more columns.
    pub(crate) fn append_columns(&self, columns: View<'a, f64>) -> Result<Self> {
        let Storage::Dense(blocks) = &self.storage else {
            return Err(Error::Invalid("a sparse X cannot hold times".into()));
        };
        Self::from_blocks(
            blocks.iter().map(|(_, block)| block.clone()).chain([Block::F64(columns)]),
        )
    }

    /// Marks a column of a training table as categorical, with the codes `0..category_count` or
    /// NaN.
    pub fn with_categories(mut self, column: usize, category_count: usize) -> Result<Self> {
        ensure!(self.as_sparse().is_none(), "a sparse X cannot have categorical columns");
        ensure!(
            column < self.column_count(),
            "X has no column {column}, because it has {} columns",
            self.column_count()
        );
        ensure!(category_count <= MAX_ROWS, "column {column} has more than {MAX_ROWS} categories");
        let codes = self.column(column);
        let are_valid = (0..self.row_count()).map(|row| codes.value(row)).all(|code| {
            code.is_nan() || (code == f64::from(code as u32) && code < category_count as f64)
        });
        ensure!(
            are_valid,
            "column {column} must hold integer category codes below {category_count}, or NaN"
        );
        let slot_count = self
            .categorical_columns
            .iter()
            .map(|&(_, category_count)| category_count + 1)
            .sum::<usize>()
            + category_count;
        ensure!(slot_count <= MAX_ROWS, "X has more than {MAX_ROWS} categories in total");
        match self.categorical_columns.binary_search_by_key(&column, |&(column, _)| column) {
            Ok(index) => self.categorical_columns[index].1 = category_count,
            Err(index) => self.categorical_columns.insert(index, (column, category_count)),
        }
        Ok(self)
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.shape.0
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.shape.1
    }

    pub(crate) fn categorical_columns(&self) -> &[(usize, usize)] {
        &self.categorical_columns
    }

    pub(crate) fn as_sparse(&self) -> Option<&SparseRows<'a>> {
        match &self.storage {
            Storage::Sparse(rows) => Some(rows),
            Storage::Dense(_) => None,
        }
    }

    /// Returns whether each column has a missing value.
    pub(crate) fn find_columns_with_missing(&self) -> Vec<bool> {
        let mut missing = vec![false; self.column_count()];
        match &self.storage {
            Storage::Sparse(sparse) => (0..self.row_count())
                .flat_map(|row| sparse.iter_row(row))
                .for_each(|(column, value)| missing[column] |= value.is_nan()),
            Storage::Dense(blocks) => blocks.iter().for_each(|(first_column, block)| {
                with_array!(block, |array| {
                    let has_nan =
                        array.fold_axis(Axis(0), false, |any, value| any | value.is_nan());
                    missing[*first_column..]
                        .iter_mut()
                        .zip(has_nan)
                        .for_each(|(destination, any)| *destination = any);
                });
            }),
        }
        missing
    }

    /// Returns the number of consecutive rows for one task of a parallel pass over the values.
    pub(super) fn count_task_rows(&self) -> usize {
        const TASK_VALUES: usize = 1 << 16;
        // With fewer, a column-major table would be read a cache line at a time.
        const MIN_TASK_ROWS: usize = 256;
        let value_count = (self.as_sparse())
            .map_or(self.row_count() * self.column_count(), SparseRows::entry_count);
        (TASK_VALUES * self.row_count() / value_count.max(1)).max(MIN_TASK_ROWS)
    }

    /// Calls `visit(row, column, value)` for each value of `rows`, in memory order. A sparse table
    /// skips the zeros that it does not store.
    #[inline(always)]
    pub(super) fn for_each_value(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        #[inline(always)]
        fn visit_block<T: Copy + Into<f64>>(
            array: View<T>,
            (first_row, first_column): (usize, usize),
            visit: &mut impl FnMut(usize, usize, f64),
        ) {
            // Unlike ndarray's iterators, an index lets `visit` keep its state in registers.
            if is_read_by_column(&array) {
                for (values, column) in array.columns().into_iter().zip(first_column..) {
                    for index in 0..values.len() {
                        visit(first_row + index, column, values[index].into());
                    }
                }
                return;
            }
            for (values, row) in array.rows().into_iter().zip(first_row..) {
                for index in 0..values.len() {
                    visit(row, first_column + index, values[index].into());
                }
            }
        }
        match &self.storage {
            Storage::Sparse(sparse) => rows.for_each(|row| {
                sparse.iter_row(row).for_each(|(column, value)| visit(row, column, value));
            }),
            Storage::Dense(blocks) => {
                for (first_column, block) in blocks {
                    let origin = (rows.start, *first_column);
                    with_array!(block, |array| {
                        visit_block(array.slice(s![rows.clone(), ..]), origin, &mut visit)
                    });
                }
            }
        }
    }

    pub(crate) fn column(&self, column: usize) -> Column<'_> {
        match &self.storage {
            Storage::Sparse(sparse) => Column::Sparse(sparse, column),
            Storage::Dense(blocks) => {
                match &blocks
                    [blocks.partition_point(|&(first_column, _)| first_column <= column) - 1]
                {
                    (first_column, Block::F64(array)) => {
                        Column::F64(array.column(column - first_column))
                    }
                    (first_column, Block::F32(array)) => {
                        Column::F32(array.column(column - first_column))
                    }
                }
            }
        }
    }

    pub(crate) fn columns(&self) -> Vec<Column<'_>> {
        let Storage::Dense(blocks) = &self.storage else {
            return (0..self.column_count()).map(|column| self.column(column)).collect();
        };
        let mut columns = Vec::with_capacity(self.column_count());
        for (_, block) in blocks {
            match block {
                Block::F64(array) => columns.extend(array.axis_iter(Axis(1)).map(Column::F64)),
                Block::F32(array) => columns.extend(array.axis_iter(Axis(1)).map(Column::F32)),
            }
        }
        columns
    }

    /// Returns a row-major copy of a dense table.
    pub(crate) fn to_row_major(&self) -> Vec<f64> {
        let mut rows = Array2::zeros(self.shape);
        self.copy_rows(0..self.row_count(), rows.view_mut());
        rows.into_raw_vec_and_offset().0
    }

    /// Copies `rows` of a dense table to the first rows of `out`.
    pub(crate) fn copy_rows(&self, rows: Range<usize>, mut out: ArrayViewMut2<f64>) {
        let Storage::Dense(blocks) = &self.storage else {
            unreachable!("only dense tables are copied")
        };
        for (first_column, block) in blocks {
            with_array!(block, |array| {
                let source = array.slice(s![rows.clone(), ..]);
                copy_widening(
                    source,
                    out.slice_mut(s![..rows.len(), *first_column..first_column + array.ncols()]),
                );
            });
        }
    }
}
