//! One feature's term in an additive model: its bins, its prior, and its form as a tree.

use crate::data::MISSING_RANK;
use crate::model::{CategoryOrder, LeafWeights, Leaves, Split, Tree};
use crate::splitter::{TrainingFeatures, compute_midpoint};
use crate::train::fold_scores::BoostingInputs;
use crate::train::objective::Objective;
use crate::util::{Result, check_memory};

/// A numeric feature is constant beyond this quantile and its complement.
const TAIL_FRACTION: f64 = 0.005;
/// Between the tails, this many quantile intervals are each divided into bins of equal width.
const INTERVAL_COUNT: usize = 6;
const MAX_BINS: usize = 256;
/// Wide tables get fewer bins, so that a model has about this many coefficients at most.
const MAX_COEFFICIENTS: usize = 1 << 17;
/// The prior variances of a category's effect and of a curve, relative to that of a standardised
/// slope.
const CATEGORY_VARIANCE: f64 = 2.0;
const CURVE_VARIANCE: f64 = 1.0;
/// The leaf weight of a bin that has no training rows. SHAP values need it to be positive.
const MIN_LEAF_WEIGHT: f64 = 1e-6;

/// A step function of one feature. Bin 0 is for missing values.
pub(in crate::train) struct Term {
    feature: usize,
    /// Bin `i` ends at `thresholds[i - 1]`. Those of a categorical feature are between its ranks.
    thresholds: Vec<f64>,
    pub(super) row_bins: Vec<u32>,
    /// The fraction of the total weight in each bin.
    frequencies: Vec<f64>,
    /// For a numeric feature, each bin's standardised value, which is 0 for a missing value.
    values: Option<Vec<f64>>,
}

impl Term {
    /// A feature with a monotonic constraint gets a constant term.
    pub fn for_each_feature(inputs: &BoostingInputs<impl Objective>) -> Result<Vec<Self>> {
        let BoostingInputs { data, features, objective, params, context, .. } = *inputs;
        let (row_count, feature_count) = (data.table.row_count(), features.columns.len());
        check_memory("the bins of the additive model", &[row_count, feature_count, 4])?;
        let max_bins = MAX_COEFFICIENTS / (feature_count * objective.output_count());
        let weights: Vec<_> = (0..row_count).map(|row| data.weight(row)).collect();
        let create_term = |(): &mut (), feature: usize| {
            let is_free = params.tree.monotonic_cst.get(feature).is_none_or(|&sign| sign == 0);
            let column = features.columns[feature];
            let read_value = |row| if is_free { column.value(row) } else { f64::NAN };
            let values: Vec<_> = (0..row_count).map(read_value).collect();
            Ok(Self::new(features, feature, &values, &weights, max_bins))
        };
        context.map_without_progress(0..feature_count, || (), create_term)
    }

    fn new(
        features: &TrainingFeatures,
        feature: usize,
        column: &[f64],
        weights: &[f64],
        max_bins: usize,
    ) -> Self {
        let (points, thresholds, row_bins): (_, Vec<_>, Vec<_>) =
            if let Some(categorical) = features.categories.find(feature) {
                let thresholds = (1..categorical.category_count).map(|rank| rank as f64 + 0.5);
                let ranks = column.iter().map(|&code| categorical.get_rank(code));
                (None, thresholds.collect(), ranks.collect())
            } else {
                let points = choose_points(column, weights, max_bins);
                let thresholds: Vec<_> = points.array_windows().map(separate_points).collect();
                let find_bin = |&value: &f64| match value {
                    _ if value.is_nan() => MISSING_RANK,
                    _ => 1 + thresholds.partition_point(|&threshold| threshold < value) as u32,
                };
                let row_bins = column.iter().map(find_bin).collect();
                (Some(points), thresholds, row_bins)
            };
        let (mut frequencies, total) =
            (vec![0.0; thresholds.len() + 2], weights.iter().sum::<f64>());
        for (&bin, weight) in row_bins.iter().zip(weights) {
            frequencies[bin as usize] += weight / total;
        }
        let values = points.map(|points| standardize(&points, &frequencies[1..]));
        Self { feature, thresholds, row_bins, frequencies, values }
    }

    pub(super) fn count_bins(&self) -> usize {
        self.frequencies.len()
    }

    /// Multiplies `vector`, which has an entry for each bin, by the prior covariance of the bins.
    ///
    /// Categories and missing values have independent effects. A numeric feature has a random slope
    /// plus a Brownian motion in its quantiles. Every effect is centred on its weighted mean.
    pub(super) fn apply_prior(&self, vector: &mut [f64]) {
        let total: f64 = vector.iter().sum();
        vector.iter_mut().zip(&self.frequencies).for_each(|(value, f)| *value -= f * total);
        if let Some(values) = &self.values {
            let slope = compute_dot_product(vector, values);
            let mut remaining_sum: f64 = vector[1..].iter().sum();
            let mut level = 0.0;
            for bin in 1..vector.len() {
                let step_variance = self.frequencies[bin - 1].midpoint(self.frequencies[bin]);
                level += f64::from(bin > 1) * CURVE_VARIANCE * step_variance * remaining_sum;
                remaining_sum -= std::mem::replace(&mut vector[bin], level + slope * values[bin]);
            }
        } else {
            vector.iter_mut().for_each(|value| *value *= CATEGORY_VARIANCE);
        }
        let mean = compute_dot_product(vector, &self.frequencies);
        vector.iter_mut().for_each(|value| *value -= mean);
        // A bin that has no rows and no neighbours keeps the mean effect.
        let independent_count = if self.values.is_some() { 1 } else { vector.len() };
        for (value, &frequency) in vector.iter_mut().zip(&self.frequencies).take(independent_count)
        {
            *value *= f64::from(frequency > 0.0);
        }
    }

    /// Returns a balanced tree with a leaf for each bin. `coefficients` is by score and then by bin.
    pub(super) fn build_tree(&self, features: &TrainingFeatures, coefficients: &[f64]) -> Tree {
        let (feature, bin_count) = (self.feature as u32, self.count_bins());
        let mut preorder = vec![Some(Split::new(feature, f64::INFINITY, true))];
        let mut stack = vec![&self.thresholds[..]];
        while let Some(thresholds) = stack.pop() {
            let (left, right) = thresholds.split_at(thresholds.len() / 2);
            preorder.push(right.split_first().map(|(&threshold, right)| {
                stack.extend([right, left]);
                Split::new(feature, threshold, false)
            }));
        }
        preorder.push(None);

        let mut order = CategoryOrder::all_missing(&features.categories);
        if let Some(categorical) = features.categories.find(self.feature) {
            let positions = order.0[categorical.first_slot..].iter_mut();
            positions.zip(0..=categorical.category_count as u32).for_each(|(a, rank)| *a = rank);
        }
        // The last leaf is that of the missing values.
        let (bins, scores) = ((1..bin_count).chain([0]), coefficients.chunks_exact(bin_count));
        let values = bins.clone().flat_map(|bin| scores.clone().map(move |score| score[bin]));
        let leaves = Leaves::Dense { width: scores.len(), values: values.collect() };
        let weights = bins.map(|bin| self.frequencies[bin].max(MIN_LEAF_WEIGHT));
        let leaf_weights = LeafWeights::Real(weights.collect());
        let terms = coefficients.iter().zip(self.frequencies.iter().cycle());
        let variance: f64 = terms.map(|(value, frequency)| frequency * value * value).sum();
        let importance = Vec::from_iter((variance > 0.0).then_some((feature, variance)));
        let splits = Split::from_preorder(&preorder);
        Tree::new(splits, (&features.categories, order), leaves, leaf_weights, importance, vec![])
    }
}

pub(super) fn compute_dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Returns the value that represents each bin, in ascending order.
fn choose_points(column: &[f64], weights: &[f64], max_bins: usize) -> Vec<f64> {
    let used = column.iter().zip(weights).filter(|&(value, &w)| value.is_finite() && w > 0.0);
    let mut sorted: Vec<_> = used.map(|(&value, _)| value + 0.0).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let (mut distinct, tail_len) = (sorted.clone(), (TAIL_FRACTION * sorted.len() as f64) as usize);
    distinct.dedup();
    if distinct.len() <= 2 {
        return if distinct.is_empty() { vec![0.0] } else { distinct };
    }
    let get_quantile = |index: usize| {
        sorted[tail_len + (sorted.len() - 1 - 2 * tail_len) * index / INTERVAL_COUNT]
    };
    let step_count = (max_bins.min(MAX_BINS) / INTERVAL_COUNT).max(2);
    let mut points = vec![];
    for [low, high] in (0..INTERVAL_COUNT).map(|index| [index, index + 1].map(get_quantile)) {
        let [start, end] = [low, high].map(|limit| distinct.partition_point(|&x| x < limit));
        // Values that repeat, such as counts, get a bin each if there are few of them.
        if end - start <= step_count && 4 * distinct.len() <= sorted.len() {
            points.extend(&distinct[start..end]);
        } else if low < high {
            let fractions = (0..step_count).map(|step| step as f64 / step_count as f64);
            points.extend(fractions.map(|fraction| low * (1.0 - fraction) + high * fraction));
        }
    }
    points.push(get_quantile(INTERVAL_COUNT));
    // Rounding may have put neighbouring points out of order.
    points.dedup_by(|next, previous| next <= previous);
    points
}

/// Returns a threshold just above the midpoint of two points. A round number is often exactly at
/// the midpoint, and its bin would then depend on rounding errors.
fn separate_points(&[low, high]: &[f64; 2]) -> f64 {
    const FRACTION: f64 = 0.500_314_159;
    let threshold = low * (1.0 - FRACTION) + high * FRACTION;
    if low <= threshold && threshold < high { threshold } else { compute_midpoint(low, high) }
}

/// Returns 0 for the missing values, followed by the standardised `points`.
fn standardize(points: &[f64], frequencies: &[f64]) -> Vec<f64> {
    // Halving keeps the difference of two huge values finite.
    let (low, high) = (points[0] / 2.0, points[points.len() - 1] / 2.0);
    let mut values: Vec<_> = points.iter().map(|x| (x / 2.0 - low) / (high - low)).collect();
    let total: f64 = frequencies.iter().sum();
    let mean = compute_dot_product(&values, frequencies) / total;
    values.iter_mut().for_each(|value| *value -= mean);
    let variance = values.iter().zip(frequencies).map(|(x, f)| f * x * x).sum::<f64>() / total;
    // A rare value of a binary feature is no more likely to matter than a frequent one.
    let scale = if points.len() == 2 { 1.0 / CATEGORY_VARIANCE.sqrt() } else { variance.sqrt() };
    let values = values.iter().map(|value| if variance > 0.0 { value / scale } else { 0.0 });
    [0.0].into_iter().chain(values).collect()
}
