//! Standard errors by the bootstrap of little bags (Athey, Tibshirani and Wager, 2019).
//!
//! A *little bag*, or group, is `group_size` consecutive trees that sample from the same half of
//! the units. The variance between the means of groups estimates the sampling variance of the
//! forest, plus Monte Carlo noise that comes from having few trees in each group. The noise is
//! estimated and subtracted. The difference can be negative, so it is replaced by a posterior mean.
//!
//! All buffers are stored by result and then by output, and trees are read in order from a
//! [`LeafIndices`]. The estimators rely on two invariants of the sampler: tree 0 starts a group,
//! and groups `2k` and `2k + 1` have disjoint half-samples.

use std::f64::consts::{FRAC_1_SQRT_2, PI};
use std::ops::Range;

use ndarray::{Array2, Axis};

use super::batch_predictor::BatchPredictor;
use super::leaf_indices::LeafIndices;
use super::query::Query;
use crate::model::{Tree, TreeEnsemble};
use crate::util::{ExecutionContext, Result, ensure};

/// Predictions with their standard errors. The errors do not include the bias of smoothing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimates {
    /// The predictions, as [`Forest::predict`](crate::Forest::predict) returns them.
    pub values: Array2<f64>,
    /// The standard errors. They are NaN for a row that too few groups of trees predict.
    pub std_errors: Array2<f64>,
}

/// Fails unless the trees were trained in little bags.
pub(crate) fn check_half_samples(ensemble: &TreeEnsemble) -> Result<()> {
    ensure!(
        ensemble.group_size() > 1,
        "standard errors need trees fitted on half-samples: fit with group_size=2 or more"
    );
    Ok(())
}

/// Runs `estimate_batch` on each batch of `query`. It receives the mean leaf vectors and the leaf
/// indices, and returns the predictions and their standard errors.
pub(crate) fn collect_estimates(
    ensemble: &TreeEnsemble,
    (leaf_width, output_count): (usize, usize),
    query: Query,
    context: &ExecutionContext,
    estimate_batch: impl Fn(Vec<f64>, &LeafIndices) -> (Vec<f64>, Vec<f64>) + Sync,
) -> Result<Estimates> {
    let predictor =
        BatchPredictor::new(ensemble, leaf_width, query, context)?.with_leaf_recording();
    let pairs = predictor.fill_matrix(2 * output_count, |batch, out: &mut [f64]| {
        let mut means = vec![0.0; batch.result_count() * leaf_width];
        let mut leaf_indices = LeafIndices::new(batch.result_count(), ensemble.trees.len());
        batch.average_leaves(&mut means, Some(&mut leaf_indices))?;
        let (values, std_errors) = estimate_batch(means, &leaf_indices);
        let pairs = values.into_iter().zip(std_errors).map(<[f64; 2]>::from);
        out.as_chunks_mut().0.iter_mut().zip(pairs).for_each(|(out, pair)| *out = pair);
        Ok(())
    })?;
    let shape = (query.result_count(), output_count, 2);
    let pairs = pairs.into_shape_with_order(shape).expect("the length matches the shape");
    let [values, std_errors] = [0, 1].map(|index| pairs.index_axis(Axis(2), index).to_owned());
    Ok(Estimates { values, std_errors })
}

/// Returns the little-bags standard errors of `output_count` estimates for each result.
///
/// `write_influences(tree, leaves, out)` receives each result's leaf in one tree. It must write
/// that tree's first-order influence on each estimate, or NaN where the tree is skipped.
pub(crate) fn compute_little_bags_std_errors(
    ensemble: &TreeEnsemble,
    leaf_indices: &LeafIndices,
    output_count: usize,
    mut write_influences: impl FnMut(&Tree, &[u32], &mut [f64]),
) -> Vec<f64> {
    let (group_size, mut leaves) = (ensemble.group_size(), leaf_indices.iter_trees());
    let create_buffer = |_| vec![0.0; leaf_indices.result_count * output_count];
    let [mut influences, mut group_sums, mut group_squares] = [0; 3].map(create_buffer);
    let [mut between_squares, mut total_squares, mut group_counts] = [0; 3].map(create_buffer);
    for group in ensemble.trees.chunks_exact(group_size) {
        for (tree, leaves) in group.iter().zip(&mut leaves) {
            write_influences(tree, leaves, &mut influences);
            for ((sum, square), influence) in
                group_sums.iter_mut().zip(&mut group_squares).zip(&influences)
            {
                (*sum, *square) = (*sum + influence, *square + influence * influence);
            }
        }
        let totals = between_squares.iter_mut().zip(&mut total_squares).zip(&mut group_counts);
        for (((between, total), group_count), (sum, square)) in
            totals.zip(group_sums.iter_mut().zip(&mut group_squares))
        {
            // A skipped tree makes the sum NaN, which excludes its whole group.
            let (sum, square) = (std::mem::take(sum), std::mem::take(square));
            *between += if sum.is_nan() { 0.0 } else { sum * sum };
            *total += if sum.is_nan() { 0.0 } else { square };
            *group_count += f64::from(!sum.is_nan());
        }
    }
    let group_size = group_size as f64;
    let to_std_error = |((between, total), group_count): ((f64, f64), f64)| {
        if group_count < 2.0 {
            return f64::NAN;
        }
        let between_variance = between / (group_count * group_size * group_size);
        let noise_variance =
            (total / (group_count * group_size) - between_variance) / (group_size - 1.0);
        let std_dev = between_variance.max(noise_variance) * (2.0 / group_count).sqrt();
        compute_truncated_normal_mean(between_variance - noise_variance, std_dev).sqrt()
    };
    between_squares.into_iter().zip(total_squares).zip(group_counts).map(to_std_error).collect()
}

/// Returns the standard errors of `means` over all trees, by the matched-sample estimator of Xu, Zhu
/// and Shao. `add_group(tree_indices, sums)` must add those trees' terms of each mean to `sums`.
///
/// If trees are not honest, the variance between groups far exceeds the variance of the forest.
/// But two groups on disjoint halves are independent, so their covariance over the choice of
/// halves is an unbiased estimate of minus the forest's variance.
pub(crate) fn compute_matched_std_errors(
    ensemble: &TreeEnsemble,
    means: &[f64],
    mut add_group: impl FnMut(Range<usize>, &mut [f64]),
) -> Vec<f64> {
    let group_size = ensemble.group_size();
    let pair_count = ensemble.trees.len() / (2 * group_size);
    // Deviations are relative to the mean, so that their squares neither overflow nor underflow.
    let get_scale = |mean: f64| if mean == 0.0 { 1.0 } else { mean.abs() };
    let [mut first_sums, mut second_sums, mut within_squares, mut between_squares] =
        [0; 4].map(|_| vec![0.0; means.len()]);
    for pair in 0..pair_count {
        for (group, sums) in (2 * pair..).zip([&mut first_sums, &mut second_sums]) {
            sums.fill(0.0);
            add_group(group * group_size..(group + 1) * group_size, sums);
        }
        for (index, &mean) in means.iter().enumerate() {
            let [a, b] = [first_sums[index], second_sums[index]]
                .map(|sum| (sum / group_size as f64 - mean) / get_scale(mean));
            within_squares[index] += (a - b) * (a - b) / 4.0;
            between_squares[index] += (a + b) * (a + b) / 4.0;
        }
    }
    let pair_count = pair_count as f64;
    let to_std_error = |index: usize| {
        let within = within_squares[index] / pair_count;
        let between = between_squares[index] / (pair_count - 1.0);
        let std_dev = ((within * within + between * between) * 2.0 / pair_count).sqrt();
        get_scale(means[index]) * compute_truncated_normal_mean(within - between, std_dev).sqrt()
    };
    (0..means.len())
        .map(|index| if pair_count < 2.0 { f64::NAN } else { to_std_error(index) })
        .collect()
}

/// Returns the mean of a normal distribution that is truncated below at zero. For a noisy estimate
/// of a variance, this is the posterior mean under a flat prior on the positive numbers.
fn compute_truncated_normal_mean(mean: f64, std_dev: f64) -> f64 {
    if std_dev == 0.0 {
        return 0.0;
    }
    let z = mean / std_dev;
    if z < -30.0 {
        // The density would underflow, so use the asymptotic expansion of the inverse Mills ratio.
        return std_dev * (1.0 - (2.0 - 10.0 / (z * z)) / (z * z)) / -z;
    }
    let density = libm::exp(-0.5 * z * z) / (2.0 * PI).sqrt();
    mean + std_dev * density / (0.5 * libm::erfc(-z * FRAC_1_SQRT_2))
}
