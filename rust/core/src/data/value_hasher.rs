//! Hashing the features and targets of rows, in which [`duplicates`](super::duplicates) finds copies.

use std::ops::Range;

use ndarray::{ArrayView2, s};

use super::table::{Table, View};
use crate::util::Rng;

/// The features are hashed in this many blocks of adjacent columns, which often encode one variable.
pub(super) const FEATURE_BLOCKS: usize = 8;
pub(super) const TARGET_BLOCK: usize = FEATURE_BLOCKS;

pub(super) type BlockHashes = [u64; FEATURE_BLOCKS + 1];
pub(super) type BlockFlags = [bool; FEATURE_BLOCKS + 1];

/// A value's hash is the folded product of its bits and a random multiplier of its column. The hash
/// of a zero is 0, so that sparse and dense tables agree.
pub(super) struct ValueHasher<'a> {
    table: &'a Table<'a>,
    targets: View<'a, f64>,
    multipliers: Vec<u64>,
}

impl<'a> ValueHasher<'a> {
    pub fn new<'t: 'a>(table: &'a Table, targets: ArrayView2<'t, f64>) -> Self {
        let (mut rng, column_count) = (Rng::new(0), table.column_count() + targets.ncols());
        let multipliers = (0..column_count).map(|_| rng.next_u64()).collect();
        Self { table, targets, multipliers }
    }

    /// Calls `visit(row, block, hash, value)` for each feature and target of `rows`.
    #[inline(always)]
    pub fn visit_hashes(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, u64, f64)) {
        let (feature_count, multipliers) = (self.table.column_count(), &self.multipliers[..]);
        let hash = |column: usize, value: f64| {
            let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
            let product = u128::from(bits ^ bits >> 32) * u128::from(multipliers[column]);
            product as u64 ^ (product >> 64) as u64
        };
        // The number of blocks per column, in 32.32 fixed point.
        let block_scale = (FEATURE_BLOCKS << 32) / feature_count.max(1);
        self.table.for_each_value(rows.clone(), |row, column, value| {
            visit(row, (column * block_scale) >> 32, hash(column, value), value);
        });
        for ((index, column), &value) in self.targets.slice(s![rows.clone(), ..]).indexed_iter() {
            visit(rows.start + index, TARGET_BLOCK, hash(feature_count + column, value), value);
        }
    }

    /// Returns each row's hashes, and whether each block is continuous: the targets, or a block with a
    /// value that is not an integer. Chance rarely repeats the values of such a block.
    pub fn hash_blocks(&self) -> (Vec<BlockHashes>, BlockFlags) {
        let mut hashes = vec![BlockHashes::default(); self.table.row_count()];
        let mut is_continuous: BlockFlags = std::array::from_fn(|b| b == TARGET_BLOCK);
        self.visit_hashes(0..hashes.len(), |row, block, hash, value| {
            hashes[row][block] = hashes[row][block].wrapping_add(hash);
            // Adding 2⁵² rounds to an integer.
            let (magnitude, offset) = (value.abs(), (1_u64 << 52) as f64);
            if !is_continuous[block] && magnitude < 1e15 && magnitude + offset - offset != magnitude
            {
                is_continuous[block] = true;
            }
        });
        (hashes, is_continuous)
    }
}
