//! Building one isolation tree, by splitting on random features at random thresholds.

use crate::data::{Column, Table};
use crate::model::{CategoricalFeatures, CategoryOrder, LeafWeights, Leaves, Split, Tree};
use crate::splitter::align_to_float32;
use crate::util::{ExecutionContext, Result, Rng, to_uniform};

/// A threshold may move by this fraction of its node's range, to be stored as an `f32`.
const MAX_THRESHOLD_SHIFT: f64 = 1.0 / 1024.0;

/// One thread's builder, which reuses its buffers.
pub(super) struct IsolationTreeBuilder<'a> {
    table: &'a Table<'a>,
    columns: &'a [Column<'a>],
    categories: &'a CategoricalFeatures,
    context: &'a ExecutionContext,
    /// The values of one feature in the rows of the current node.
    values: Vec<f64>,
}

impl<'a> IsolationTreeBuilder<'a> {
    pub fn new(
        table: &'a Table<'a>,
        columns: &'a [Column<'a>],
        categories: &'a CategoricalFeatures,
        context: &'a ExecutionContext,
    ) -> Self {
        Self { table, columns, categories, context, values: vec![] }
    }

    /// Builds a tree on `rows` that splits only on `features`, which must be in ascending order.
    pub fn build(
        &mut self,
        mut rows: Vec<u32>,
        mut features: Vec<u32>,
        order: CategoryOrder,
        rng: &mut Rng,
    ) -> Result<Tree> {
        self.remove_unstored_features(&rows, &mut features);
        // Anomalies are isolated early, so deeper splits would only separate ordinary rows.
        let max_depth = rows.len().max(2).next_power_of_two().ilog2();
        let expected_depth = compute_expected_depth(rows.len());
        let (mut nodes, mut lengths, mut counts) = (vec![], vec![], vec![]);
        // Each entry has a node's rows, its depth, and the number of leading `features` that are
        // constant in it. A subtree reorders only the features after those.
        let mut stack = vec![(&mut rows[..], 0, 0)];
        while let Some((rows, depth, mut constant_count)) = stack.pop() {
            let mut split = None;
            while split.is_none()
                && (depth < max_depth && rows.len() > 1 && constant_count < features.len())
            {
                self.context.check_cancelled()?;
                let feature = rng.shuffle_step(&mut features, constant_count);
                self.read_values(feature as usize, rows, &order);
                split = draw_split(feature, &self.values, rng);
                constant_count += usize::from(split.is_none());
            }
            if let Some(split) = &mut split {
                let (left, right) = partition_rows(rows, &self.values, split);
                stack.extend([right, left].map(|rows| (rows, depth + 1, constant_count)));
            } else {
                let length = f64::from(depth) + compute_expected_depth(rows.len());
                lengths.push(if expected_depth > 0.0 { length / expected_depth } else { 1.0 });
                counts.push(rows.len() as u32);
            }
            nodes.push(split);
        }
        Ok(Tree::new(
            Split::from_preorder(&nodes),
            (self.categories, order),
            Leaves::Dense { width: 1, values: lengths },
            LeafWeights::from_counts(&counts),
            compute_split_fractions(&nodes),
            vec![],
        ))
    }

    /// In a sparse table, most features are 0 throughout a small sample.
    fn remove_unstored_features(&self, rows: &[u32], features: &mut Vec<u32>) {
        if let Some(matrix) = self.table.as_sparse() {
            let mut is_stored = vec![false; self.columns.len()];
            let stored = rows.iter().flat_map(|&row| matrix.get_columns(row as usize));
            stored.for_each(|&column| is_stored[column as usize] = true);
            features.retain(|&feature| is_stored[feature as usize]);
        }
    }

    fn read_values(&mut self, feature: usize, rows: &[u32], order: &CategoryOrder) {
        self.values.resize(rows.len(), 0.0);
        self.columns[feature].read_rows(rows, &mut self.values);
        if self.categories.find(feature).is_some() {
            for value in &mut self.values {
                *value = self.categories.encode_value(order, feature, *value);
            }
        }
    }
}

/// Draws a split that separates `values`, or returns `None` if they are all the same.
fn draw_split(feature: u32, values: &[f64], rng: &mut Rng) -> Option<Split> {
    let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
    for &value in values {
        // NaN fails both comparisons.
        low = if value < low { value } else { low };
        high = if value > high { value } else { high };
    }
    if low >= high {
        // One value differs only from the missing values, and infinity is the largest threshold.
        let has_missing = low == high && values.iter().any(|value| value.is_nan());
        return has_missing.then(|| Split::new(feature, f64::INFINITY, true));
    }
    let bits = rng.next_u64();
    // An infinite value acts as the largest finite one, so it is isolated at once.
    let [start, end] = [low, high].map(|value| value.clamp(f64::MIN, f64::MAX));
    let fraction = to_uniform(bits);
    let threshold = (start * (1.0 - fraction) + end * fraction).clamp(low, high.next_down());
    let shift = end * MAX_THRESHOLD_SHIFT - start * MAX_THRESHOLD_SHIFT;
    let (min, max) = (low.max(threshold - shift), high.min((threshold + shift).next_up()));
    Some(Split::new(feature, align_to_float32(threshold, min, max), bits & 1 == 1))
}

/// Partitions `rows`, which have `values`. If none is missing, the split is changed so that missing
/// values follow the larger child.
fn partition_rows<'r>(
    rows: &'r mut [u32],
    values: &[f64],
    split: &mut Split,
) -> (&'r mut [u32], &'r mut [u32]) {
    let (mut left_count, mut has_missing) = (0, false);
    // Swapping unconditionally avoids an unpredictable branch, and moves no row that is unread.
    for (index, &value) in values.iter().enumerate() {
        rows.swap(index, left_count);
        left_count += usize::from(!split.sends_right(value));
        has_missing |= value.is_nan();
    }
    if !has_missing {
        *split = Split::new(split.feature() as u32, split.threshold, 2 * left_count < rows.len());
    }
    rows.split_at_mut(left_count)
}

/// Returns each feature's fraction of the splits, since no split has a gain.
fn compute_split_fractions(nodes: &[Option<Split>]) -> Vec<(u32, f64)> {
    let mut features: Vec<_> = nodes.iter().flatten().map(|split| split.feature() as u32).collect();
    features.sort_unstable();
    let runs = features.chunk_by(|a, b| a == b);
    runs.map(|run| (run[0], run.len() as f64 / features.len() as f64)).collect()
}

/// Returns the expected depth of a row in a random tree of `row_count` rows: that of an unsuccessful
/// search in a binary search tree, with the paper's approximation of the harmonic number.
fn compute_expected_depth(row_count: usize) -> f64 {
    let count = row_count as f64;
    match row_count {
        0..=2 => count.max(1.0) - 1.0,
        _ => 2.0 * (libm::log(count - 1.0) + std::f64::consts::EULER_GAMMA - (count - 1.0) / count),
    }
}
