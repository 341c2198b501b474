//! The dense integer ranks of each column, which let the split search avoid sorting floats.

use std::sync::Arc;

use ndarray::{ArrayView1, Axis};
use rustc_hash::FxHashMap;

use super::fingerprint::hash_values;
use super::packed::{PackedColumn, PackedRanks, TILE_ROWS};
use super::ranker::{Ranker, list_values_by_rank};
use super::sparse::SparseRanks;
use super::table::Table;
use crate::util::{ExecutionContext, Result, check_memory, prefetch};

/// A table with more columns and more entries than these keeps no values by rank. They could take
/// as much memory as the table, and reading one more feature adds little to a search of many.
const MAX_COLUMNS_WITH_VALUES: usize = 32;
const MAX_ENTRIES_WITH_VALUES: usize = 1 << 23;

pub(crate) struct Ranks {
    layout: Layout,
    /// For each numeric column, the value that has each rank, or nothing.
    values: Vec<Vec<f64>>,
}

/// One column's ranks, and its entry of [`Ranks::values`].
type RankedColumn = (PackedColumn, Vec<f64>);
/// Numeric columns, by the hash of their values and their length.
pub(super) type RankedColumns = FxHashMap<(u64, usize), Arc<RankedColumn>>;

enum Layout {
    Dense(PackedRanks),
    Sparse(SparseRanks),
}

impl Ranks {
    /// A dense table reuses the columns in `cache`, and replaces them with its own.
    pub(super) fn new(
        table: &Table,
        cache: Option<&mut RankedColumns>,
        context: &ExecutionContext,
    ) -> Result<Self> {
        match table.as_sparse() {
            Some(matrix) => {
                let (columns, values) = SparseRanks::new(matrix, context)?;
                Ok(Self { layout: Layout::Sparse(columns), values })
            }
            None => Self::from_dense(table, cache, context),
        }
    }

    fn from_dense(
        table: &Table,
        cache: Option<&mut RankedColumns>,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let (row_count, column_count) = (table.row_count(), table.column_count());
        // A rank takes up to four bytes, and exists in two copies while the columns are packed.
        // Each distinct value may take eight more.
        let keeps_values = column_count <= MAX_COLUMNS_WITH_VALUES
            || row_count.saturating_mul(column_count) <= MAX_ENTRIES_WITH_VALUES;
        let bytes_per_rank = (row_count.ilog2() as usize / 8 + 1).min(4);
        // Adjacent columns may be in the same cache lines, so they are read in groups.
        let group_size = (column_count / (4 * context.thread_count())).clamp(1, 8);
        let scratch_bytes = context.thread_count().min(column_count) * (8 * group_size + 20);
        check_memory(
            "the ranks of X",
            &[
                row_count,
                (2 * bytes_per_rank + 8 * usize::from(keeps_values)) * column_count + scratch_bytes,
            ],
        )?;
        let groups = (0..column_count)
            .step_by(group_size)
            .map(|first| first..column_count.min(first + group_size));
        let create_scratch = || (Ranker::default(), vec![0.0; group_size * row_count]);
        let packed_groups = context.map(groups, create_scratch, |(ranker, values), group| {
            let columns: Vec<_> = group.clone().map(|column| table.column(column)).collect();
            for start in (0..row_count).step_by(TILE_ROWS) {
                for (column, values) in columns.iter().zip(values.chunks_mut(row_count)) {
                    column
                        .read(start..row_count.min(start + TILE_ROWS), values[start..].iter_mut());
                }
            }
            let rank_column = |(column, values): (usize, &[f64])| {
                context.check_cancelled()?;
                // NaN casts to 0, which is `MISSING_RANK`.
                if table.categorical_columns().binary_search_by_key(&column, |c| c.0).is_ok() {
                    let ranks: Vec<_> = values.iter().map(|code| (code + 1.0) as u32).collect();
                    return Ok((None, Arc::new((PackedColumn::new(&ranks), vec![]))));
                }
                let key = cache.is_some().then(|| {
                    let column = ArrayView1::from(values).insert_axis(Axis(1));
                    (hash_values(&column.into(), 0..row_count), row_count)
                });
                if let Some(ranked) = key.and_then(|key| cache.as_ref()?.get(&key)) {
                    return Ok((key, ranked.clone()));
                }
                let ranks = ranker.compute_ranks(values);
                let has_few_values = || ranks.iter().all(|&rank| rank as usize <= row_count / 8);
                let is_kept = keeps_values || has_few_values();
                let values = if is_kept { list_values_by_rank(values, ranks) } else { vec![] };
                Ok((key, Arc::new((PackedColumn::new(ranks), values))))
            };
            group.zip(values.chunks(row_count)).map(rank_column).collect::<Result<Vec<_>>>()
        })?;
        let (keys, columns): (Vec<_>, Vec<_>) = packed_groups.into_iter().flatten().unzip();
        if let Some(cache) = cache {
            let pairs = keys.into_iter().zip(&columns);
            *cache = pairs.filter_map(|(key, column)| Some((key?, column.clone()))).collect();
        }
        let packed_columns: Vec<_> = columns.iter().map(|column| &column.0).collect();
        let layout = Layout::Dense(PackedRanks::new(&packed_columns, row_count, context)?);
        // The values are copied only if the cache holds them too.
        let take_values = |column| {
            Arc::try_unwrap(column)
                .map_or_else(|shared: Arc<RankedColumn>| shared.1.clone(), |owned| owned.1)
        };
        Ok(Self { layout, values: columns.into_iter().map(take_values).collect() })
    }

    /// Returns the values that have `ranks` in a numeric column, if they are kept.
    #[inline(always)]
    pub fn get_values(&self, column: usize, [low, high]: [u32; 2]) -> Option<[f64; 2]> {
        let values = &self.values[column];
        Some([*values.get(low as usize)?, *values.get(high as usize)?])
    }

    /// Returns the value that has each rank in `column`. A sparse table always keeps them.
    #[inline(always)]
    pub fn get_values_by_rank(&self, column: usize) -> &[f64] {
        &self.values[column]
    }

    /// Prefetches what [`Self::get_values`] reads. `ranks` may be out of range.
    #[inline(always)]
    pub fn prefetch_values(&self, column: usize, ranks: [u32; 2]) {
        for rank in ranks {
            prefetch(self.values[column].as_ptr().wrapping_add(rank as usize).addr());
        }
    }

    pub fn as_dense(&self) -> Option<&PackedRanks> {
        if let Layout::Dense(matrix) = &self.layout { Some(matrix) } else { None }
    }

    pub fn as_sparse(&self) -> Option<&SparseRanks> {
        if let Layout::Sparse(columns) = &self.layout { Some(columns) } else { None }
    }
}
