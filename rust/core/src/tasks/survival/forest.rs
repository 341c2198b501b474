//! The target, the leaves and the prediction strategy of a survival forest.
//!
//! A row's *key* encodes its time bin and its cause. `TimeGrid::times` starts with a placeholder for
//! the bin before the first event.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView1, Ix1};

use super::risk_table::{Curve, RiskTable};
use crate::criterion::LogRank;
use crate::data::{Dataset, EventTimes, LeafRows, TimeGrid, View};
use crate::model::{LeafEntry, Leaves, TreeEnsemble};
use crate::predict::{
    BatchPredictor, Estimates, Forest, ForestWeightAccumulator, LeafIndices, MeanStrategy,
    PredictionStrategy, Query,
};
use crate::sampling::Sample;
use crate::train::{ForestTrainer, LeafEstimator, Target, TrainingOptions};
use crate::util::{Error, ExecutionContext, Result, ensure, get_address_range, prefetch};

/// A leaf's risk is shrunk as if it had this many more observed and expected events.
const PRIOR_EVENT_COUNT: f64 = 0.5;
/// In a larger leaf, the rows that have the same key are merged into one entry.
const MAX_UNMERGED_ROWS: usize = 32;
const RISK_STRATEGY: MeanStrategy = MeanStrategy { output_count: 1 };

/// Right-censored times. [`Forest::predict`] returns a risk score, which is the logarithm of the
/// hazard relative to that of all training rows.
#[derive(Clone, Copy, Debug)]
pub struct Survival<'a> {
    /// The time of each row's event or censoring.
    pub times: View<'a, f64, Ix1>,
    /// The cause of each row's event, from 1, or 0 if the row is censored.
    pub causes: View<'a, u32, Ix1>,
}

impl Survival<'_> {
    /// Validates the rows and their `weights`, and returns the weights divided by their maximum.
    pub(super) fn encode(
        &self,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<(EventTimes, Vec<f64>)> {
        let mut scaled = vec![1.0; self.times.len()];
        if let Some(weights) = weights {
            let (count, row_count) = (weights.len(), scaled.len());
            ensure!(count == row_count, "sample_weight has {count} rows, but y has {row_count}");
            Dataset::check_weights(weights)?;
            let max_weight = weights.fold(0.0, |a: f64, &b| a.max(b));
            scaled = weights.iter().map(|weight| weight / max_weight).collect();
        }
        Ok((EventTimes::new(self.times, self.causes, Some(&scaled))?, scaled))
    }
}

impl Target for Survival<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let weights = trainer.data.weights.as_deref();
        trainer.data.check_row_count("y", self.times.len())?;
        let outcomes = EventTimes::new(self.times, self.causes, weights)?;
        let TimeGrid { ref times, layout } = outcomes.grid;
        ensure!(times.len() > 1, "there are no events: every row of nonzero weight is censored");
        let mean_weight = weights.map_or(1.0, |weights| {
            weights.iter().sum::<f64>() / weights.iter().filter(|&&w| w > 0.0).count() as f64
        });
        let leaf_estimator = SurvivalLeafEstimator {
            outcomes: &outcomes,
            hazards: compute_row_hazards(&outcomes, weights),
            prior_weight: PRIOR_EVENT_COUNT * mean_weight,
        };
        let options = TrainingOptions {
            supports_weighted_sampling: true,
            statistic_count: 4 * layout.cause_count,
            ..TrainingOptions::default()
        };
        let strategy = Arc::new(SurvivalStrategy { grid: outcomes.grid.clone() });
        trainer.train(LogRank::new(&outcomes.keys, layout), &leaf_estimator, strategy, &options)
    }
}

/// Returns the Nelson-Aalen cumulative hazard of all rows, at each row's time.
fn compute_row_hazards(outcomes: &EventTimes, weights: Option<&[f64]>) -> Vec<f64> {
    let mut table = RiskTable::from_rows(outcomes, weights, Curve::CumulativeHazard);
    table.compute_curve(Curve::CumulativeHazard, 0);
    let hazards = table.list_bin_values();
    outcomes.keys.iter().map(|&key| hazards[outcomes.grid.layout.get_bin(key)]).collect()
}

/// Returns each row's observed events minus those that the hazard of all rows predicts.
///
/// This is the gradient of the log-likelihood with respect to a row's risk score, so it can be the
/// target of [`compute_corrected_importance`](crate::explain::compute_corrected_importance).
pub fn compute_martingale_residuals(
    target: &Survival,
    weights: Option<ArrayView1<f64>>,
) -> Result<Vec<f64>> {
    let (outcomes, weights) = target.encode(weights)?;
    let hazards = compute_row_hazards(&outcomes, Some(&weights));
    Ok(target.causes.iter().zip(hazards).map(|(&cause, h)| f64::from(cause > 0) - h).collect())
}

struct SurvivalLeafEstimator<'a> {
    outcomes: &'a EventTimes,
    /// The result of [`compute_row_hazards`].
    hazards: Vec<f64>,
    prior_weight: f64,
}

impl LeafEstimator for SurvivalLeafEstimator<'_> {
    /// Returns the logarithm of each leaf's ratio of observed to expected events.
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let EventTimes { grid, keys } = self.outcomes;
        let compute_risk = |rows: &[u32]| {
            let (mut observed, mut expected) = (self.prior_weight, self.prior_weight);
            for row in rows.iter().map(|&row| row as usize) {
                observed +=
                    sample.weights[row] * f64::from(grid.layout.get_cause(keys[row]).min(1));
                expected += sample.weights[row] * self.hazards[row];
            }
            libm::log(observed / expected)
        };
        Leaves::Dense { width: 1, values: leaf_rows.iter().map(compute_risk).collect() }
    }

    fn estimate_distributions(&self, leaf_rows: &LeafRows, sample: &Sample) -> Option<Leaves> {
        let mut starts = Vec::with_capacity(leaf_rows.leaf_count() + 1);
        let (mut entries, mut leaf_entries) = (Vec::with_capacity(leaf_rows.rows.len()), vec![]);
        starts.push(0);
        for rows in leaf_rows.iter() {
            let leaf_weight: f64 = rows.iter().map(|&row| sample.weights[row as usize]).sum();
            let row_entries = rows.iter().map(|&row| LeafEntry {
                index: self.outcomes.keys[row as usize],
                value: sample.weights[row as usize] / leaf_weight,
            });
            if rows.len() <= MAX_UNMERGED_ROWS {
                entries.extend(row_entries);
            } else {
                leaf_entries.clear();
                leaf_entries.extend(row_entries);
                leaf_entries.sort_by_key(|entry| entry.index);
                entries.extend(leaf_entries.chunk_by(|a, b| a.index == b.index).map(|run| {
                    LeafEntry { value: run.iter().map(|entry| entry.value).sum(), ..run[0] }
                }));
            }
            starts.push(entries.len() as u32);
        }
        entries.shrink_to_fit();
        Some(Leaves::Sparse { starts, entries })
    }
}

/// Averages the risk scores, and describes the keys in the leaves' distributions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SurvivalStrategy {
    pub grid: TimeGrid,
}

impl PredictionStrategy for SurvivalStrategy {
    fn leaf_width(&self) -> usize {
        1
    }

    fn distribution_width(&self) -> Option<usize> {
        Some(self.grid.key_count())
    }

    fn output_count(&self) -> usize {
        1
    }

    fn averages_leaves(&self) -> bool {
        true
    }

    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        RISK_STRATEGY.predict(ensemble, query, context)
    }

    fn predict_with_std_errors(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        RISK_STRATEGY.predict_with_std_errors(ensemble, query, context)
    }
}

/// Returns the bins of `forest`, or an error if it is another kind of forest.
pub(super) fn get_grid(forest: &Forest) -> Result<&TimeGrid> {
    let strategy: Option<&SurvivalStrategy> = forest.strategy.downcast_ref();
    let message = "this forest was not fitted to survival times";
    Ok(&strategy.ok_or_else(|| Error::Invalid(message.into()))?.grid)
}

/// Returns the distinct times of the training events, at which the curves of `forest` can jump.
pub fn get_event_times(forest: &Forest) -> Result<&[f64]> {
    Ok(&get_grid(forest)?.times[1..])
}

/// One result of a query: a row or, in a grid query, a pair of a row and a grid point.
pub(super) struct RowLeaves<'a> {
    /// Its index in the query.
    pub index: usize,
    /// For each tree, the keys and weights in the result's leaf, or none if the tree is skipped.
    pub entries: &'a [&'a [LeafEntry]],
}

/// Returns a matrix with `width` columns and a row for each result of `query`, which is NaN if no
/// tree predicts the result.
///
/// `create_writer` is called for each batch. Its result receives each row's table under the forest
/// weights, filled for `curve`, and writes the row of the matrix.
pub(super) fn map_risk_tables<W: FnMut(&mut RiskTable, &RowLeaves, &mut [f64])>(
    forest: &Forest,
    query: Query,
    (curve, width): (Curve, usize),
    context: &ExecutionContext,
    create_writer: impl Fn() -> W + Sync,
) -> Result<Array2<f64>> {
    let (grid, ensemble) = (get_grid(forest)?, &forest.ensemble);
    let distributions: Vec<(&[u32], &[LeafEntry])> = (ensemble.trees.iter())
        .map(|tree| match tree.distributions.as_deref() {
            Some(Leaves::Sparse { starts, entries }) => (&starts[..], &entries[..]),
            _ => unreachable!("every tree of a survival forest has sparse distributions"),
        })
        .collect();
    let predictor = BatchPredictor::new(ensemble, 1, query, context)?.with_leaf_recording();
    predictor.fill_matrix(width, |batch, out| {
        let (leaf_indices, first_index) =
            (&batch.find_leaves()?, batch.range.start * query.point_count());
        let mut accumulator = ForestWeightAccumulator::new(grid.key_count());
        let (mut table, mut write_row) = (RiskTable::new(grid), create_writer());
        let mut row_entries = vec![&[][..]; distributions.len()];
        for (row, out) in out.chunks_mut(width).enumerate() {
            context.check_cancelled()?;
            let trees = distributions.iter().zip(leaf_indices.iter_trees());
            // This loop has no unpredictable branch, so its cache misses overlap.
            for (leaf_entries, ((starts, entries), leaves)) in row_entries.iter_mut().zip(trees) {
                let is_reached = leaves[row] != LeafIndices::SKIPPED;
                let leaf = select_unpredictable(is_reached, leaves[row] as usize, 0);
                *leaf_entries = &entries
                    [starts[leaf] as usize..starts[leaf + usize::from(is_reached)] as usize];
                let Range { start, end } = get_address_range(leaf_entries);
                [start, start.midpoint(end), end].into_iter().for_each(prefetch);
            }
            table.fill(
                accumulator.sum_slices(&row_entries, |entry, _| (entry.index, entry.value)),
                curve,
            );
            if table.steps.is_empty() {
                out.fill(f64::NAN);
            } else {
                write_row(
                    &mut table,
                    &RowLeaves { index: first_index + row, entries: &row_entries },
                    out,
                );
            }
        }
        Ok(())
    })
}
