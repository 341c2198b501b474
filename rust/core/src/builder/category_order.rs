//! Ordering the categories of each categorical feature, so that a tree can split it like a number.
//!
//! The usual method sorts the categories by their mean target. Like target encoding, that overfits:
//! a category with two rows carries their noise into the order, and the tree then finds a perfect
//! split on it. Shrinking the means does not help, because it leaves their order almost unchanged.
//!
//! Instead, each tree fits the random-effects model `category mean = effect + noise`, and sorts the
//! categories by one *draw from the posterior* of their effects. A draw covaries with the training
//! targets about as much as the true effects do. Frequent categories therefore end up in the order
//! of their means, and the categories of an uninformative feature in a random order.
//!
//! The order is computed once per tree, at the root, in these steps:
//!
//! 1. Reduce each row's statistics to one number. With several classes or outputs, project them on
//!    the first principal component of the category means.
//! 2. Sum `[w, w y, w², (w y)²]` by category, for rows of weight w and centred target y. The sums
//!    are indexed by *slot*: each feature has one slot for missing values and then one per
//!    category.
//! 3. Group the categories by size, and estimate each group's prior by the method of moments.
//! 4. Draw each category's effect from its posterior, and sort. A category that has no rows in this
//!    tree is treated as a missing value.
//!
//! Only the tree's own rows are used, so the order does not leak targets into out-of-bag results.

use std::ops::Range;

use fearless_simd::{Simd, f64x4, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2, Axis};

use crate::criterion::{RowStatistics, WEIGHT};
use crate::data::MISSING_RANK;
use crate::model::CategoryOrder;
use crate::splitter::TrainingFeatures;
use crate::util::{Rng, find_outlier_bounds};

/// The effective row counts that separate the size groups. Each group has a separate prior, because
/// a few frequent, informative categories would otherwise inflate the variance for many rare ones.
const SIZE_GROUP_LIMITS: [f64; 3] = [3.5, 15.5, 63.5];
/// The estimated variance of the effects is reduced by this many standard errors.
const VARIANCE_MARGIN: f64 = 1.5;
/// A draw has this fraction of the posterior's standard deviation. Bagging already adds noise, and
/// a fraction of 1 loses accuracy on informative features without helping on uninformative ones.
const POSTERIOR_STD_SCALE: f64 = 0.5;
/// For the principal component, a category's means are shrunk towards the overall means as if it
/// had this many additional average rows.
const PRIOR_ROW_COUNT: f64 = 5.0;

/// One row's terms from [`project_statistics`], or their sum over a category.
type CategorySums = [f64; 4];

/// Orders the categories of every categorical feature, given the root's `rows`, their `statistics`
/// and the criterion's `response_channels`.
#[simd]
pub(super) fn fit_category_order<S: Simd>(
    simd: S,
    features: &TrainingFeatures,
    rows: &[u32],
    statistics: &RowStatistics<f64>,
    response_channels: &[usize],
    seed: u64,
) -> CategoryOrder {
    let TrainingFeatures { categories: categorical_features, slots, .. } = features;
    let get_slots = |position: usize| slots.row_slots(rows[position]);
    let clustered_rows = features.find_clustered_rows(rows);
    let mut sums = vec![[0.0; 4]; categorical_features.slot_count()];
    // Projects the rows on `axis` and sums them by category, for a range of categorical features.
    let mut add_sums = |axis: &[(usize, f64)], feature_indices: Range<usize>| {
        let row_terms = project_statistics(statistics, rows.len(), axis);
        let get_slots = |position: usize| &get_slots(position)[feature_indices.clone()];
        for (position, terms) in row_terms.iter().enumerate() {
            let terms = f64x4::load_array(simd, *terms);
            get_slots(position).iter().for_each(
                #[inline(always)]
                |&slot| {
                    sums[slot as usize] =
                        (f64x4::load_array(simd, sums[slot as usize]) + terms).to_array()
                },
            );
        }
        add_cluster_products(&row_terms, &clustered_rows, get_slots, &mut sums);
    };
    if let [channel] = response_channels {
        add_sums(&[(*channel, 1.0)], 0..categorical_features.iter().len());
    } else {
        let width = statistics.channel_count();
        let mut slot_sums = vec![0.0; categorical_features.slot_count() * width];
        for position in 0..rows.len() {
            for &slot in get_slots(position) {
                let sum = &mut slot_sums[slot as usize * width..][..width];
                statistics.for_each_term(position, |channel, term| sum[channel] += term);
            }
        }
        for (index, feature) in categorical_features.iter().enumerate() {
            let category_sums =
                &slot_sums[(feature.first_slot + 1) * width..][..feature.category_count * width];
            let axis =
                find_principal_axis(category_sums, statistics, rows.len(), response_channels);
            add_sums(&axis, index..index + 1);
        }
    }

    let (mut keys, mut rng) = (vec![MISSING_RANK; sums.len()], Rng::new(seed));
    for feature in categorical_features.iter() {
        // Skip the slot for missing values.
        let first_slot = feature.first_slot + 1;
        let order = draw_order(&sums[first_slot..][..feature.category_count], &mut rng);
        order.zip(1..).for_each(|(category, key)| keys[first_slot + category] = key);
    }
    CategoryOrder(keys)
}

/// Projects each row's statistics on `axis`, a list of `(channel, loading)` pairs, then clips the
/// outliers and centres the result y. Returns `[w, w y, w², (w y)²]` for each row, where the
/// weights w are normalised to sum to 1.
fn project_statistics(
    statistics: &RowStatistics<f64>,
    row_count: usize,
    axis: &[(usize, f64)],
) -> Vec<CategorySums> {
    let mut loadings = vec![0.0; statistics.channel_count()];
    axis.iter().for_each(|&(channel, loading)| loadings[channel] = loading);
    let project_row = |position: usize| {
        let mut sum = 0.0;
        statistics.for_each_term(position, |channel, term| sum += term * loadings[channel]);
        sum / statistics.get_weight(position).max(f64::MIN_POSITIVE)
    };
    let mut values: Vec<f64> = (0..row_count).map(project_row).collect();
    if let Some((low, high)) = find_outlier_bounds(&values) {
        values.iter_mut().for_each(|value| *value = value.max(low).min(high));
    }
    let weight_scale = 1.0 / statistics.totals[WEIGHT];
    let weights = (0..row_count).map(|position| statistics.get_weight(position) * weight_scale);
    let mean: f64 = values.iter().zip(weights.clone()).map(|(y, w)| y * w).sum();
    let to_terms = |(y, w): (&f64, f64)| [w, w * (y - mean), w * w, (w * (y - mean)).powi(2)];
    values.iter().zip(weights).map(to_terms).collect()
}

/// Adds to the two sums of squares the cross products of rows that have the same category and the
/// same cluster, so that those rows count as one observation. `clustered_rows` holds
/// `(cluster, position)` pairs, sorted by cluster.
fn add_cluster_products<'a>(
    row_terms: &[CategorySums],
    clustered_rows: &[(u32, u32)],
    get_slots: impl Fn(usize) -> &'a [u32],
    sums: &mut [CategorySums],
) {
    if clustered_rows.is_empty() {
        return;
    }
    // For each slot: its latest cluster, and the sums of w and w y over that cluster's rows so far.
    let mut cluster_sums = vec![(0, [0.0; 2]); sums.len()];
    for &(cluster, position) in clustered_rows {
        for &slot in get_slots(position as usize) {
            let (latest_cluster, partial_sums) = &mut cluster_sums[slot as usize];
            if std::mem::replace(latest_cluster, cluster) != cluster {
                *partial_sums = [0.0; 2];
            }
            for (index, partial_sum) in partial_sums.iter_mut().enumerate() {
                let term = row_terms[position as usize][index];
                sums[slot as usize][index + 2] += 2.0 * term * *partial_sum;
                *partial_sum += term;
            }
        }
    }
}

/// The sufficient statistics of one category in the random-effects model.
struct CategoryStatistics {
    category: usize,
    weight: f64,
    mean: f64,
    /// Kish's effective sample size, `(Σ w)² / Σ w²`.
    row_count: f64,
    /// The mean square of a row's target.
    mean_square: f64,
    /// The mean product of the targets of two different rows, which estimates the squared effect.
    mean_product: f64,
}

impl CategoryStatistics {
    fn new(category: usize, &[weight, sum, weight_square_sum, square_sum]: &CategorySums) -> Self {
        let weight_square_sum = weight_square_sum.max(f64::MIN_POSITIVE);
        let row_count = weight * weight / weight_square_sum;
        let has_pairs = row_count > 1.0 + 1e-6;
        let mean_product = (sum * sum - square_sum) / (weight * weight - weight_square_sum);
        Self {
            category,
            weight,
            mean: sum / weight,
            row_count: if has_pairs { row_count } else { 1.0 },
            mean_square: square_sum / weight_square_sum,
            mean_product: if has_pairs { mean_product } else { 0.0 },
        }
    }

    fn get_size_group(&self) -> usize {
        SIZE_GROUP_LIMITS.iter().filter(|&&limit| self.row_count > limit).count()
    }
}

/// The parameters of the random-effects model for one size group.
struct Prior {
    mean: f64,
    effect_variance: f64,
    noise_variance: f64,
}

impl Prior {
    /// Estimates the parameters from the group's `categories`, by the method of moments.
    fn estimate<'a>(
        categories: impl Iterator<Item = &'a CategoryStatistics> + Clone,
        total_variance: f64,
    ) -> Self {
        let sum = |term: fn(&CategoryStatistics) -> f64| categories.clone().map(term).sum::<f64>();
        let mean =
            sum(|category| category.weight * category.mean) / sum(|category| category.weight);
        // A positive variance puts the categories of a group without effects in a random order.
        let min_variance = 1e-8 * total_variance;
        let degrees_of_freedom = sum(|category| category.row_count - 1.0);
        if degrees_of_freedom == 0.0 {
            return Self { mean, effect_variance: min_variance, noise_variance: total_variance };
        }
        let mean_product =
            sum(|category| (category.row_count - 1.0) * category.mean_product) / degrees_of_freedom;
        let mean_square =
            sum(|category| (category.row_count - 1.0) * category.mean_square) / degrees_of_freedom;
        // This is the standard error of `mean_product` if the feature has no effect.
        let std_error = total_variance
            * (2.0 * sum(|category| 1.0 - 1.0 / category.row_count)).sqrt()
            / degrees_of_freedom;
        let within_variance = (mean_square - mean_product).max(0.0);
        Self {
            mean,
            effect_variance: (mean_product - mean * mean - VARIANCE_MARGIN * std_error)
                .max(min_variance),
            // One pseudo-observation keeps this positive if a few pairs of rows agree by chance.
            noise_variance: (degrees_of_freedom * within_variance + total_variance)
                / (degrees_of_freedom + 1.0),
        }
    }

    /// Returns a draw from the posterior of a category's effect, given a standard `normal` variate.
    fn draw_effect(&self, category: &CategoryStatistics, normal: f64) -> f64 {
        let sampling_variance = self.noise_variance / category.row_count;
        let reliability = self.effect_variance / (self.effect_variance + sampling_variance);
        self.mean
            + reliability * (category.mean - self.mean)
            + (reliability * sampling_variance).sqrt() * POSTERIOR_STD_SCALE * normal
    }
}

/// Returns the categories that have rows, in ascending order of their posterior draws. `sums` holds
/// each category's sum of the output of [`project_statistics`].
fn draw_order(sums: &[CategorySums], rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    let nonempty = sums.iter().enumerate().filter(|(_, sums)| sums[0] > 0.0);
    let categories: Vec<_> =
        nonempty.map(|(category, sums)| CategoryStatistics::new(category, sums)).collect();
    let total_variance =
        categories.iter().map(|category| category.weight * category.mean_square).sum::<f64>()
            / categories.iter().map(|category| category.weight).sum::<f64>();
    let priors: [_; SIZE_GROUP_LIMITS.len() + 1] = std::array::from_fn(|group| {
        let members = categories.iter().filter(|category| category.get_size_group() == group);
        Prior::estimate(members, total_variance)
    });

    // Normal variates are assigned in order of the absolute mean and take the mean's sign, so that
    // the result depends on neither the order of the rows nor the scale and sign of the target.
    // Quantising makes means tie if they differ only by rounding error.
    let resolution = 1e-9 * total_variance.sqrt();
    let quantise = |value: f64| (value / resolution).round() as i64;
    let mut order: Vec<_> =
        categories.iter().map(|category| quantise(category.mean).abs()).zip(0..).collect();
    order.sort_unstable();
    for (sort_key, index) in &mut order {
        let category: &CategoryStatistics = &categories[*index];
        let normal = rng.draw_normal() * if quantise(category.mean) < 0 { -1.0 } else { 1.0 };
        *sort_key = quantise(priors[category.get_size_group()].draw_effect(category, normal));
    }
    order.sort_unstable();
    order.into_iter().map(move |(_, index)| categories[index].category)
}

/// Returns the first principal axis of the categories' mean responses as `(channel, loading)`
/// pairs, computed by power iteration. `category_sums` holds each category's sum of `statistics`.
///
/// Matrix products are written as elementwise products and sums. The matrix product of ndarray uses
/// fused multiply-add on some CPUs, which would make the result depend on the machine.
fn find_principal_axis(
    category_sums: &[f64],
    statistics: &RowStatistics<f64>,
    row_count: usize,
    response_channels: &[usize],
) -> Vec<(usize, f64)> {
    const ITERATIONS: usize = 8;
    let (totals, response_count) = (&statistics.totals, response_channels.len());
    let prior_weight = PRIOR_ROW_COUNT * totals[WEIGHT] / row_count as f64;
    let sums = category_sums.chunks_exact(totals.len());
    let sums: Vec<_> = sums.filter(|sum| sum[WEIGHT] > 0.0).collect();
    let weights = Array1::from_iter(sums.iter().map(|sum| sum[WEIGHT]));
    let means = Array2::from_shape_fn((sums.len(), response_count), |(category, response)| {
        let (channel, weight) = (response_channels[response], weights[category]);
        let expected = weight * totals[channel] / totals[WEIGHT];
        (sums[category][channel] - expected) / (weight + prior_weight)
    });

    // Start from the first category with the largest weighted squared norm, which is unlikely to be
    // orthogonal to the principal axis.
    let norms = (&means * &means).sum_axis(Axis(1)) * &weights;
    let max_norm = norms.fold(0.0, |max_norm: f64, &norm| max_norm.max(norm));
    let Some(start) = norms.iter().position(|&norm| norm >= max_norm * (1.0 - 1e-6)) else {
        return vec![];
    };
    // Perturbing the start separates categories that a symmetric target would leave tied.
    let perturbation =
        Array1::from_shape_fn(response_count, |response| 1.0 + 0.1 / (1 + response) as f64);
    let mut axis = perturbation * means.row(start);
    for _ in 0..ITERATIONS {
        let scores = ((&means * &axis).sum_axis(Axis(1)) * &weights).insert_axis(Axis(1));
        axis = (&means * &scores).sum_axis(Axis(0));
        axis /= axis.fold(f64::MIN_POSITIVE, |max_abs, loading| max_abs.max(loading.abs()));
    }
    response_channels.iter().copied().zip(axis).collect()
}
