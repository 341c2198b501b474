//! The training features as the splitter sees them, and the conversion of a split on keys to a
//! threshold on feature values.

use super::partition::Partition;
use super::split::{ChosenSplit, SplitRecord};
use super::threshold::{align_to_float32, compute_midpoint};
use crate::data::{Column, Dataset, Fingerprint, Ranks, Table};
use crate::model::{CategoricalFeatures, CategoryOrder, CategorySlots};
use crate::params::{Splitter, TreeParams};
use crate::util::{ExecutionContext, Result, check_memory};

/// The features of a data set, prepared for one fit. It is immutable and shared by all threads.
pub(crate) struct TrainingFeatures<'a> {
    pub table: &'a Table<'a>,
    pub fingerprint: Fingerprint,
    pub categories: CategoricalFeatures,
    /// For each row and categorical feature, the index of its category in a category order.
    pub slots: CategorySlots,
    /// The sorted `(cluster, row)` pairs of the clusters that have several rows. Only category
    /// ordering uses them, so this is empty if no feature is categorical.
    clustered_rows: Vec<(u32, u32)>,
    /// `None` for extra-trees on a dense table, which read only the feature values.
    pub ranks: Option<&'a Ranks>,
    /// For extra-trees on a dense table, a row-major copy of it. Otherwise empty.
    pub(super) row_major_values: Vec<f64>,
    /// Whether keys are the ranks as they are, because no feature is categorical or missing.
    pub(super) has_plain_ranks: bool,
    /// The number of bits that hold any key.
    pub(super) key_bits: u32,
    pub(super) splitter: Splitter,
    pub(super) float32_thresholds: bool,
    /// Whether each feature has a missing value in any row.
    pub has_missing: Vec<bool>,
    pub columns: Vec<Column<'a>>,
}

impl<'a> TrainingFeatures<'a> {
    pub fn new(
        data: &'a Dataset<'a>,
        params: &TreeParams,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let TreeParams { splitter, float32_thresholds, .. } = *params;
        let table = &data.table;
        let needs_ranks = splitter == Splitter::Best || table.as_sparse().is_some();
        let categories = CategoricalFeatures::new(table.categorical_columns());
        check_memory(
            "the category codes",
            &[table.row_count(), table.categorical_columns().len(), 4],
        )?;
        let cluster_ids = data.clusters.iter().filter(|_| !categories.is_empty()).flatten();
        let mut pairs: Vec<_> = cluster_ids.copied().zip(0..).collect();
        pairs.sort_unstable();
        let clusters = pairs.chunk_by(|a, b| a.0 == b.0).filter(|rows| rows.len() > 1);
        let clustered_rows = clusters.flatten().copied().collect();
        let has_missing = table.find_columns_with_missing();
        let mut row_major_values = vec![];
        if !needs_ranks {
            check_memory("a copy of X", &[table.row_count(), table.column_count(), 8])?;
            row_major_values = table.to_row_major();
        }
        // The zeros of a sparse table and the missing values may each need a key of their own.
        let max_key = table.row_count().max(categories.slot_count()) + 2;
        Ok(Self {
            table,
            fingerprint: data.get_or_compute_fingerprint(context)?,
            row_major_values,
            has_plain_ranks: categories.is_empty() && !has_missing.contains(&true),
            key_bits: max_key.ilog2() + 1,
            slots: CategorySlots::new(table, &categories),
            categories,
            clustered_rows,
            ranks: needs_ranks.then(|| data.get_or_compute_ranks(context)).transpose()?,
            splitter,
            float32_thresholds,
            has_missing,
            columns: table.columns(),
        })
    }

    /// Returns one value. The row-major copy, if there is one, is more likely to be in the cache.
    #[inline(always)]
    pub(super) fn get_value(&self, row: u32, column: usize) -> f64 {
        let value = self.row_major_values.get(row as usize * self.columns.len() + column);
        value.copied().unwrap_or_else(|| self.columns[column].value(row as usize))
    }

    /// Returns `(cluster, position in rows)` for each of `rows` whose cluster has several rows in
    /// the data set, sorted by cluster.
    pub fn find_clustered_rows(&self, rows: &[u32]) -> Vec<(u32, u32)> {
        if self.clustered_rows.is_empty() {
            return vec![];
        }
        let mut positions = vec![None; self.table.row_count()];
        rows.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = Some(position));
        let pairs = self.clustered_rows.iter();
        pairs.filter_map(|&(cluster, row)| Some((cluster, positions[row as usize]?))).collect()
    }

    /// If `feature` is categorical, replaces its ranks with their positions in `order`. Returns
    /// whether it is.
    #[inline(always)]
    pub(super) fn apply_category_order(
        &self,
        order: &CategoryOrder,
        feature: usize,
        keys: &mut [i32],
    ) -> bool {
        /// If this were inlined, the compiler might use gather instructions, which are slow on many
        /// CPUs.
        #[inline(never)]
        fn look_up_positions(keys: &mut [i32], positions: &[u32]) {
            keys.iter_mut().for_each(|key| *key = positions[*key as usize] as i32);
        }
        self.categories
            .find(feature)
            .map(|feature| look_up_positions(keys, order.positions(feature)))
            .is_some()
    }

    /// Writes the `record` of a split that has partitioned `rows`.
    ///
    /// A split that separates the missing values from all others is stored in one canonical form:
    /// the threshold is infinite and missing values go right. If `partition` sent them left, this
    /// swaps the two children in `rows`.
    #[inline(always)]
    pub(super) fn record_split(
        &self,
        &ChosenSplit { feature, missing_key, gain, random_threshold, .. }: &ChosenSplit,
        partition: Partition,
        rows: &mut [u32],
        record: &mut SplitRecord,
    ) {
        let mut left_row_count = partition.left_row_count;
        // A categorical feature's threshold is compared with the keys themselves.
        let [left_key, right_key] = partition.boundary_keys.map(f64::from);
        let mut threshold = random_threshold
            .or_else(|| self.categories.find(feature).map(|_| left_key.midpoint(right_key)));
        // If the node has no missing values, they go to the larger child at prediction time.
        let mut missing_right = 2 * left_row_count <= rows.len();
        if let Some(missing_key) = missing_key {
            missing_right = missing_key > partition.boundary_keys[0];
            if missing_key == partition.boundary_keys[0] {
                rows.rotate_left(left_row_count);
                left_row_count = rows.len() - left_row_count;
            }
            if partition.boundary_keys.contains(&missing_key) {
                (threshold, missing_right) = (Some(f64::INFINITY), true);
            }
        }
        (record.feature, record.left_row_count, record.gain) =
            (feature as u32, left_row_count as u32, gain);
        (record.missing_right, record.has_threshold) = (missing_right, threshold.is_some());
        record.threshold_or_ranks =
            threshold.map_or(partition.boundary_keys.map(i32::cast_unsigned), bytemuck::cast);
    }

    /// Prefetches what [`Self::resolve_threshold`] reads.
    #[inline(always)]
    pub fn prefetch_threshold(&self, record: &SplitRecord) {
        if let (Some(ranks), false) = (self.ranks, record.has_threshold) {
            ranks.prefetch_values(record.feature as usize, record.threshold_or_ranks);
        }
    }

    /// Returns the threshold of `record`, and whether it separates two values that are equal as
    /// `f32`. For a random threshold, those are the values of the first row of each child.
    #[inline(always)]
    pub fn resolve_threshold<'r>(
        &self,
        record: &SplitRecord,
        child_rows: impl Fn() -> [&'r [u32]; 2],
    ) -> (f64, bool) {
        let (feature, is_tie) =
            (record.feature as usize, |[low, high]: [f64; 2]| low as f32 == high as f32);
        let (Some(ranks), false) = (self.ranks, record.has_threshold) else {
            let threshold: f64 = bytemuck::cast(record.threshold_or_ranks);
            // Values on opposite sides of a rounding boundary differ as `f32`, so they are not read.
            let is_tie = self.splitter == Splitter::Random
                && is_tie([threshold, threshold.next_up()])
                && is_tie(child_rows().map(|rows| self.columns[feature].value(rows[0] as usize)));
            return (threshold, is_tie);
        };
        let [low, high] = (ranks.get_values(feature, record.threshold_or_ranks))
            .unwrap_or_else(|| self.find_boundary_values(feature, child_rows()));
        let midpoint = compute_midpoint(low, high);
        (
            if self.float32_thresholds { align_to_float32(midpoint, low, high) } else { midpoint },
            is_tie([low, high]),
        )
    }

    /// Returns the largest value of the left rows, and the smallest of the right rows.
    #[inline(never)]
    fn find_boundary_values(&self, feature: usize, [left, right]: [&[u32]; 2]) -> [f64; 2] {
        let get_value = |&row: &u32| self.columns[feature].value(row as usize);
        [
            left.iter().map(get_value).fold(f64::NAN, f64::max),
            right.iter().map(get_value).fold(f64::NAN, f64::min),
        ]
    }
}
