//! Measures of the accuracy of predictions on right-censored rows. All causes count as events.
//!
//! *IPCW* is inverse probability of censoring weighting. That probability is the Kaplan-Meier
//! estimate from the scored rows, so it is assumed not to depend on the features.

use ndarray::{Array1, ArrayView1};

use super::forest::{RowLeaves, Survival, get_grid, map_risk_tables};
use super::risk_table::{Curve, RiskTable};
use crate::data::{EventTimes, Ranker};
use crate::predict::{Forest, Query};
use crate::util::{ExecutionContext, Result, ensure};

/// The probability G of not having been censored, as a step function of time.
struct CensoringCurve {
    /// The times of the steps. The first is 0, and G is 1 before the second.
    times: Vec<f64>,
    /// 1 / G from each time on, and its integral up to that time.
    inverses: Vec<f64>,
    integrals: Vec<f64>,
}

impl CensoringCurve {
    /// Fails unless some rows are observed for as long as `horizon`.
    fn new(target: &Survival, weights: &[f64], horizon: f64) -> Result<Self> {
        ensure!(horizon > 0.0 && horizon.is_finite(), "horizon must be positive, not {horizon}");
        // As the second cause, censoring follows the events of the same time.
        let causes = target.causes.mapv(|cause| if cause > 0 { 1 } else { 2 });
        let outcomes = EventTimes::new(target.times, causes.view(), Some(weights))?;
        let table = RiskTable::from_rows(&outcomes, Some(weights), Curve::Survival);
        let mut curve = Self { times: vec![0.0], inverses: vec![1.0], integrals: vec![0.0] };
        for step in table.steps.iter().filter(|step| step.cause == 2) {
            let time = outcomes.grid.get_time(step.key);
            if time < horizon {
                ensure!(
                    step.hazard < 1.0,
                    "horizon is {horizon}, but the last rows are censored at {time}; lower it"
                );
                curve.integrals.push(curve.integrate_inverse(curve.times.len(), time));
                curve.inverses.push(curve.inverses[curve.times.len() - 1] / (1.0 - step.hazard));
                curve.times.push(time);
            }
        }
        Ok(curve)
    }

    /// Returns the integral of 1 / G up to `time`, which follows exactly `step_count` of the times.
    fn integrate_inverse(&self, step_count: usize, time: f64) -> f64 {
        let last = step_count - 1;
        self.integrals[last] + self.inverses[last] * (time - self.times[last])
    }

    /// Returns 1 / G just before `time`, and its integral up to `time`.
    fn evaluate(&self, time: f64) -> (f64, f64) {
        let step_count = self.times.partition_point(|&start| start < time).max(1);
        (self.inverses[step_count - 1], self.integrate_inverse(step_count, time))
    }
}

/// The prefix sums of an array that changes (a Fenwick tree).
struct PrefixSumTree(Vec<f64>);

impl PrefixSumTree {
    /// `index` starts at 1.
    fn add(&mut self, mut index: usize, value: f64) {
        while let Some(sum) = self.0.get_mut(index) {
            *sum += value;
            index += index.isolate_lowest_one();
        }
    }

    fn sum_up_to(&self, mut index: usize) -> f64 {
        let mut sum = 0.0;
        while index > 0 {
            (sum, index) = (sum + self.0[index], index & (index - 1));
        }
        sum
    }
}

/// Returns the weighted fraction of comparable pairs of rows in which the row with the earlier event
/// has the higher risk, or NaN if there is no such pair. Equal risks count as half.
///
/// A pair is comparable if one row is known to outlive the other's event. Without an `ipcw_horizon`
/// this is Harrell's concordance. With one, it is Uno's, over the events up to that time.
pub fn compute_concordance(
    target: &Survival,
    risks: ArrayView1<f64>,
    weights: Option<ArrayView1<f64>>,
    ipcw_horizon: Option<f64>,
) -> Result<f64> {
    let (EventTimes { grid, keys }, weights) = target.encode(weights)?;
    ensure!(
        risks.len() == keys.len() && !risks.iter().any(|risk| risk.is_nan()),
        "each of the {} rows needs a risk score that is not NaN",
        keys.len()
    );
    let ipcw = ipcw_horizon.map(|end| Ok((end, CensoringCurve::new(target, &weights, end)?)));
    let (ipcw, mut ranker) = (ipcw.transpose()?, Ranker::default());
    let ranks = ranker.compute_ranks(&risks.to_vec());
    let mut rows: Vec<(u32, u32)> = keys.into_iter().zip(0..).collect();
    rows.sort_unstable();

    // Going back in time, the tree holds the weights of the later rows by the rank of their risk.
    let (mut later_rows, mut later_weight) = (PrefixSumTree(vec![0.0; rows.len() + 1]), 0.0);
    let (mut concordant_weight, mut comparable_weight) = (0.0, 0.0);
    let get_group = |key| (grid.layout.get_bin(key), grid.layout.get_cause(key) > 0);
    for tied in rows.chunk_by(|a, b| get_group(a.0) == get_group(b.0)).rev() {
        let (time, (_, is_event)) = (grid.get_time(tied[0].0), get_group(tied[0].0));
        let factor = match &ipcw {
            Some((horizon, _)) if time > *horizon => 0.0,
            Some((_, censoring)) => censoring.evaluate(time).0,
            None => 1.0,
        };
        let tied =
            tied.iter().map(|&(_, row)| (ranks[row as usize] as usize, weights[row as usize]));
        for (rank, weight) in tied.clone().filter(|_| is_event) {
            let lower_weight = later_rows.sum_up_to(rank - 1).midpoint(later_rows.sum_up_to(rank));
            concordant_weight += factor * factor * weight * lower_weight;
            comparable_weight += factor * factor * weight * later_weight;
        }
        for (rank, weight) in tied {
            later_rows.add(rank, weight);
            later_weight += weight;
        }
    }
    Ok(concordant_weight / comparable_weight)
}

/// The IPCW Brier score of survival curves, averaged over the times from 0 to a horizon.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct BrierScores {
    /// The score of the forest's curves.
    pub forest: f64,
    /// The score of the Kaplan-Meier curve of the scored rows, which ignores the features.
    pub baseline: f64,
}

/// Returns the integrated Brier score of a survival forest. The integral is exact, since the curves
/// are step functions. The rows that no tree predicts must have a weight of 0.
pub fn compute_brier_scores<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    target: &Survival,
    weights: Option<ArrayView1<f64>>,
    horizon: f64,
    context: &ExecutionContext,
) -> Result<BrierScores> {
    let (query, grid, (outcomes, weights)) =
        (query.into(), get_grid(forest)?, target.encode(weights)?);
    let (row_count, result_count) = (weights.len(), query.result_count());
    ensure!(row_count == result_count, "y has {row_count} rows, but X has {result_count}");
    let censoring = CensoringCurve::new(target, &weights, horizon)?;
    let locate = |time: f64| (time.min(horizon), censoring.evaluate(time.min(horizon)).1);
    let bin_starts: Vec<(f64, f64)> = grid.times.iter().copied().map(locate).collect();

    let write_loss = |table: &mut RiskTable, row: &RowLeaves, out: &mut [f64]| {
        let time = target.times[row.index].min(horizon);
        let (inverse, integral) = censoring.evaluate(time);
        // While the row is observed, the loss is (1 − S)² / G(t). After its event it is S² / G(T).
        let (mut observed_loss, mut later_loss, mut previous) = (0.0, 0.0, (time, 0.0));
        let ends = table.steps.iter().map(|step| bin_starts[grid.layout.get_bin(step.key)]);
        for (end, survival) in ends.chain([(horizon, integral)]).zip(&table.survival) {
            let end = (end.0.max(time), end.1.min(integral));
            later_loss += survival * survival * (end.0 - previous.0);
            observed_loss += (1.0 - survival) * (1.0 - survival) * (end.1 - previous.1);
            previous = end;
        }
        out[0] = observed_loss + f64::from(target.causes[row.index] > 0) * inverse * later_loss;
    };
    let losses = map_risk_tables(forest, query, (Curve::Survival, 1), context, || write_loss)?;
    let weighted_losses = weights.iter().zip(&losses).filter(|&(&weight, _)| weight > 0.0);
    let loss_sum: f64 = weighted_losses.map(|(weight, loss)| weight * loss).sum();

    // The score of the Kaplan-Meier curve S is exactly S (1 − S).
    let table = RiskTable::from_rows(&outcomes, Some(&weights), Curve::Survival);
    let ends = table.steps.iter().map(|step| outcomes.grid.get_time(step.key).min(horizon));
    let (mut baseline, mut previous) = (0.0, 0.0);
    for (end, survival) in ends.chain([horizon]).zip(&table.survival) {
        baseline += survival * (1.0 - survival) * (end - std::mem::replace(&mut previous, end));
    }
    let forest = loss_sum / Array1::from(weights).sum() / horizon;
    Ok(BrierScores { forest, baseline: baseline / horizon })
}
