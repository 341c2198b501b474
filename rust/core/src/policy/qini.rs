//! The best allocation of arms at every budget (Sverdrup, Wu, Athey and Wager, 2025).
//!
//! This is the linear relaxation of a multiple-choice knapsack problem. Only the arms on the upper
//! convex hull of a row's (cost, effect) points are ever chosen. Moving to the next of them is an
//! *upgrade*, and upgrades are taken in descending order of effect per cost. Those that are tied
//! form one *step*, and are taken in equal fractions.

use ndarray::{ArrayView1, ArrayView2};

use crate::data::{MAX_ROWS, Ranker};
use crate::util::{ExecutionContext, Result, check_memory, ensure};

const CHUNK_ROWS: usize = 1 << 14;

/// The upgrades of all rows, in order of row and then of cost, and the curve that they trace.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QiniPath {
    /// The row of each upgrade.
    pub rows: Vec<u32>,
    /// The arm that each upgrade moves to.
    pub arms: Vec<u32>,
    /// The step that takes each upgrade, from 1.
    pub steps: Vec<u32>,
    /// The weighted mean cost after each number of steps, from 0.
    pub spends: Vec<f64>,
    /// The weighted mean score after each number of steps, from 0.
    pub gains: Vec<f64>,
}

impl QiniPath {
    /// Allocates by `effects` and `costs`, and evaluates by `scores`. Each has a column for each arm
    /// other than the baseline, whose values are 0. `weights` must sum to 1.
    pub fn solve(
        [effects, costs, scores]: [ArrayView2<f64>; 3],
        weights: ArrayView1<f64>,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let shape = effects.dim();
        ensure!(
            costs.dim() == shape && scores.dim() == shape && weights.len() == shape.0,
            "effects, costs, scores and weights must have the same rows and arms"
        );
        ensure!(effects.len() <= MAX_ROWS, "effects must have at most {MAX_ROWS} entries");
        check_memory("the Qini curve", &[effects.len(), 64])?;
        let list_upgrades = |(): &mut (), start: usize| {
            let mut upgrades = vec![];
            for row in start..shape.0.min(start + CHUNK_ROWS) {
                visit_hull(effects.row(row), costs.row(row), |arm, slope| {
                    upgrades.push((row as u32, arm as u32, -slope));
                })?;
            }
            Ok(upgrades)
        };
        let chunks = context.map((0..shape.0).step_by(CHUNK_ROWS), || (), list_upgrades)?;
        let (mut path, mut keys) = (Self::default(), vec![]);
        for upgrades in chunks {
            path.rows.extend(upgrades.iter().map(|upgrade| upgrade.0));
            path.arms.extend(upgrades.iter().map(|upgrade| upgrade.1));
            keys.extend(upgrades.iter().map(|upgrade| upgrade.2));
        }
        path.steps = Ranker::default().compute_ranks(&keys).to_vec();
        let sum_steps = |(): &mut (), values| Ok(path.sum_steps(values, weights));
        let mut sums = context.map([costs, scores].into_iter(), || (), sum_steps)?;
        (path.gains, path.spends) = (sums.remove(1), sums.remove(0));
        Ok(path)
    }

    /// Returns the weighted sum of the allocated `values` after each number of steps.
    fn sum_steps(&self, values: ArrayView2<f64>, weights: ArrayView1<f64>) -> Vec<f64> {
        let mut sums = vec![0.0; self.steps.iter().copied().max().unwrap_or(0) as usize + 1];
        let (mut previous_row, mut previous_value) = (usize::MAX, 0.0);
        for ((&row, &arm), &step) in self.rows.iter().zip(&self.arms).zip(&self.steps) {
            let (row, value) = (row as usize, values[[row as usize, arm as usize]]);
            let change = value - f64::from(row == previous_row) * previous_value;
            sums[step as usize] += weights[row] * change;
            (previous_row, previous_value) = (row, value);
        }
        for step in 1..sums.len() {
            sums[step] += sums[step - 1];
        }
        sums
    }
}

/// Calls `visit(arm, slope)` along one row's upper hull from the origin, by gift wrapping.
fn visit_hull(
    effects: ArrayView1<f64>,
    costs: ArrayView1<f64>,
    mut visit: impl FnMut(usize, f64),
) -> Result<()> {
    ensure!(costs.iter().all(|&cost| cost >= 0.0), "costs must not be negative");
    let (mut effect, mut cost, mut max_slope) = (0.0, 0.0, f64::INFINITY);
    loop {
        let (mut best_arm, mut best_slope, mut best_effect) = (usize::MAX, 0.0, f64::INFINITY);
        for (arm, (&arm_effect, &arm_cost)) in effects.iter().zip(&costs).enumerate() {
            let slope = (arm_effect - effect) / (arm_cost - cost).abs();
            let is_better =
                (slope > best_slope) | (slope == best_slope) & (arm_effect > best_effect);
            (best_arm, best_slope, best_effect) = std::hint::select_unpredictable(
                is_better,
                (arm, slope, arm_effect),
                (best_arm, best_slope, best_effect),
            );
        }
        if best_arm == usize::MAX {
            return Ok(());
        }
        // Rounding could otherwise make a later slope the larger one.
        (effect, cost, max_slope) = (best_effect, costs[best_arm], max_slope.min(best_slope));
        visit(best_arm, max_slope);
    }
}
