//! A hash of a table, which identifies the training rows without storing them.

use std::ops::Range;

use super::ranker::to_sortable_bits;
use super::table::Table;
use crate::util::{ExecutionContext, Result, derive_seed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fingerprint {
    /// The hash of the values. It does not depend on their precision, memory order or sparsity.
    pub value_hash: u64,
    /// The hash of the shape and of the categorical columns.
    pub layout_hash: u64,
}

impl Fingerprint {
    /// Fails only if the execution is cancelled.
    pub fn compute(table: &Table, context: &ExecutionContext) -> Result<Self> {
        let (row_count, task_rows) = (table.row_count(), table.count_task_rows());
        let hash_task = |(): &mut (), start: usize| {
            Ok(hash_values(table, start..row_count.min(start + task_rows)))
        };
        let hashes =
            context.map_without_progress((0..row_count).step_by(task_rows), || (), hash_task)?;
        let value_hash = hashes.into_iter().fold(0, u64::wrapping_add);
        let pairs = table
            .categorical_columns()
            .iter()
            .copied()
            .chain([(table.row_count(), table.column_count())]);
        let layout_hash =
            pairs.fold(0, |hash, (a, b)| derive_seed(derive_seed(hash, a as u64), b as u64));
        Ok(Self { value_hash, layout_hash })
    }

    pub fn has_same_values(self, other: Self) -> bool {
        self.value_hash == other.value_hash
    }
}

/// Returns a wrapping sum over the values of `rows`, which does not depend on the order of its terms.
/// The term of a zero is 0, so sparse tables can skip the entries that they do not store.
pub(super) fn hash_values(table: &Table, rows: Range<usize>) -> u64 {
    let mut sum = 0_u64;
    table.for_each_value(rows, |row, column, value| {
        let position_hash =
            ((row as u64) << 32 | column as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let product = u128::from(to_sortable_bits(value) ^ to_sortable_bits(0.0))
            * u128::from(!position_hash);
        sum = sum.wrapping_add(product as u64 ^ (product >> 64) as u64);
    });
    sum
}
