//! Lists and ranges of the rows of one tree.

use std::ops::Deref;

use crate::util::{LANES, count_vectors};

/// Returns the elements of `values` at `rows`.
pub(crate) fn select_rows<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// A node's rows in ascending order, padded to a whole number of vectors with copies of the first.
/// SIMD loops then need no loop for the remainder, and the padding changes no minimum or maximum.
#[derive(Clone, Copy)]
pub(crate) struct PaddedRows<'a> {
    chunks: &'a [[u32; LANES]],
    len: usize,
    /// Every row is less than this.
    row_limit: usize,
}

impl<'a> PaddedRows<'a> {
    /// Takes the first `len` of `rows`, and overwrites the eight entries after them.
    ///
    /// # Safety
    ///
    /// The first `len` of `rows` must be less than `row_limit`, and `len` must be positive.
    #[inline(always)]
    pub unsafe fn new(rows: &'a mut [u32], len: usize, row_limit: usize) -> Self {
        let first_row = rows[0];
        rows[len..][..LANES].fill(first_row);
        debug_assert!(rows[..len + LANES].iter().all(|&row| (row as usize) < row_limit));
        Self { chunks: &rows.as_chunks().0[..count_vectors(len)], len, row_limit }
    }

    /// The rows in groups of eight, including the padding.
    #[inline(always)]
    pub fn chunks(&self) -> &'a [[u32; LANES]] {
        self.chunks
    }

    /// Returns the same rows, of which the compiler then knows that they are one chunk.
    #[inline(always)]
    pub fn assert_one_chunk(self) -> Self {
        assert!(self.chunks.len() == 1 && self.len <= LANES);
        self
    }

    #[inline(always)]
    pub fn row_limit(&self) -> usize {
        self.row_limit
    }

    /// Returns the elements of `values` at the rows of one chunk.
    #[inline(always)]
    pub fn gather<T: Copy>(&self, chunk: usize, values: &[T]) -> [T; LANES] {
        assert!(values.len() >= self.row_limit);
        let rows = &self.chunks[chunk];
        // SAFETY: every row is less than `row_limit`. Eight bounds checks would double the cost.
        std::array::from_fn(|lane| unsafe { *values.get_unchecked(rows[lane] as usize) })
    }
}

impl Deref for PaddedRows<'_> {
    type Target = [u32];

    #[inline(always)]
    fn deref(&self) -> &[u32] {
        // SAFETY: the chunks hold `len` rows and their padding. This is called in inner loops.
        unsafe { self.chunks.as_flattened().get_unchecked(..self.len) }
    }
}

/// A range of positions in a tree's row list, packed into one word.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowRange(u64);

impl RowRange {
    #[inline(always)]
    pub fn new(start: u32, end: u32) -> Self {
        Self(u64::from(end) << 32 | u64::from(start))
    }

    #[inline(always)]
    pub fn start(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn end(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        (self.end() - self.start()) as usize
    }

    #[inline(always)]
    pub fn contains(self, other: Self) -> bool {
        (self.start() <= other.start()) & (other.end() <= self.end())
    }
}

/// A tree's rows, grouped by leaf from left to right.
pub(crate) struct LeafRows {
    pub rows: Vec<u32>,
    /// Leaf `i` has `rows[starts[i]..starts[i + 1]]`.
    pub starts: Vec<u32>,
}

impl LeafRows {
    /// Groups `rows` by a stable counting sort.
    pub fn group(rows: &[u32], get_leaf: impl Fn(u32) -> usize, leaf_count: usize) -> Self {
        // Each entry is first the end of its leaf, and reaches the start as the leaf is filled.
        let mut starts = vec![0; leaf_count + 1];
        rows.iter().for_each(|&row| starts[get_leaf(row)] += 1);
        (0..leaf_count).for_each(|leaf| starts[leaf + 1] += starts[leaf]);
        let mut grouped = vec![0; rows.len()];
        for &row in rows.iter().rev() {
            let start = &mut starts[get_leaf(row)];
            *start -= 1;
            grouped[*start as usize] = row;
        }
        Self { rows: grouped, starts }
    }

    pub fn leaf_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn get(&self, leaf: usize) -> &[u32] {
        &self.rows[self.starts[leaf] as usize..self.starts[leaf + 1] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        self.starts.windows(2).map(|bounds| &self.rows[bounds[0] as usize..bounds[1] as usize])
    }
}
