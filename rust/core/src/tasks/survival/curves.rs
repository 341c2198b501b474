//! Predicted curves at chosen times, and their standard errors.

use ndarray::Array2;

use super::forest::{RowLeaves, get_grid, map_risk_tables};
use super::risk_table::{Curve, Influence, RiskTable};
use crate::data::TimeGrid;
use crate::model::LeafEntry;
use crate::predict::{Forest, Query, check_half_samples, compute_matched_std_errors};
use crate::util::{ExecutionContext, Result, ensure};

/// The columns of a prediction: one curve at some times, by time and then by cause.
struct Columns<'a> {
    curve: Curve,
    times: &'a [f64],
    /// The number of curves for each row.
    cause_count: usize,
    /// For each bin, the index of the first of `times` that is not before its start.
    first_times: Vec<u32>,
}

impl<'a> Columns<'a> {
    fn new(grid: &TimeGrid, curve: Curve, times: &'a [f64]) -> Result<Self> {
        ensure!(
            times.first().is_some_and(|&first| first >= 0.0)
                && times.is_sorted()
                && times[times.len() - 1].is_finite(),
            "times must be one or more finite numbers from 0, in ascending order"
        );
        let cause_count = if curve == Curve::Incidence { grid.layout.cause_count } else { 1 };
        let mut index = 0;
        let find_first_time = |start: &f64| {
            index += times[index..].iter().take_while(|&time| time < start).count();
            index as u32
        };
        let first_times = grid.times.iter().map(find_first_time).collect();
        Ok(Self { curve, times, cause_count, first_times })
    }

    fn shape(&self) -> (Curve, usize) {
        (self.curve, self.times.len() * self.cause_count)
    }

    /// Sets `counts[i]` to the number of steps up to `times[i]`. Unlike a merge of the two lists,
    /// this has no branch that depends on them.
    fn count_steps(&self, table: &RiskTable, counts: &mut Vec<u32>) {
        counts.clear();
        counts.resize(self.times.len() + 1, 0);
        for (step, count) in table.steps.iter().zip(1..) {
            counts[self.first_times[table.grid.layout.get_bin(step.key)] as usize] = count;
        }
        let mut max_count = 0;
        for count in counts {
            max_count = max_count.max(*count);
            *count = max_count;
        }
    }

    /// Returns the curve that `table` has computed, at each time.
    fn evaluate(&self, table: &RiskTable, step_counts: &[u32]) -> impl Iterator<Item = f64> {
        let pairs = self.times.iter().zip(step_counts);
        pairs.map(|(&time, &count)| table.evaluate(self.curve, count as usize, time))
    }

    /// Writes one cause's `values` to a row of the prediction.
    fn write_cause(&self, cause: u32, values: impl Iterator<Item = f64>, out: &mut [f64]) {
        if self.cause_count == 1 {
            return out.iter_mut().zip(values).for_each(|(out, value)| *out = value);
        }
        let cells = out[cause as usize - 1..].iter_mut().step_by(self.cause_count);
        cells.zip(values).for_each(|(out, value)| *out = value);
    }
}

/// Predicts `curve` from a survival forest, with a column for each of `times`, which must be in
/// ascending order. [`Curve::Incidence`] has a column for each time and, within it, each cause.
///
/// A curve has no jump after the last time among the training rows that have forest weight.
pub fn predict_curves<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    curve: Curve,
    times: &[f64],
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let columns = &Columns::new(get_grid(forest)?, curve, times)?;
    map_risk_tables(forest, query.into(), columns.shape(), context, || {
        let mut step_counts = vec![];
        move |table: &mut RiskTable, _: &RowLeaves, out: &mut [f64]| {
            columns.count_steps(table, &mut step_counts);
            for cause in 1..=columns.cause_count as u32 {
                table.compute_curve(curve, cause);
                columns.write_cause(cause, columns.evaluate(table, &step_counts), out);
            }
        }
    })
}

/// Returns the standard error of each result of [`predict_curves`]. It needs a
/// [`group_size`](crate::ForestParams::group_size) of at least 2, and excludes the bias of
/// smoothing.
///
/// To first order, a curve is the mean over the trees of its value plus the influence of the rows
/// in the tree's leaf. The standard error is that of this mean.
pub fn predict_curve_std_errors<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    curve: Curve,
    times: &[f64],
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let (query, ensemble) = (query.into(), &forest.ensemble);
    let columns = &Columns::new(get_grid(forest)?, curve, times)?;
    check_half_samples(ensemble)?;
    ensure!(
        !query.is_out_of_bag(),
        "the standard error of a curve needs every tree, so it is not available out of bag"
    );
    map_risk_tables(forest, query, columns.shape(), context, || {
        let (mut step_counts, mut key_steps) = (vec![], vec![]);
        // By time: the weight that has left the risk set since the previous time, and its influence.
        let mut departures = vec![(0.0, Influence::default()); times.len() + 1];
        move |table: &mut RiskTable, leaves: &RowLeaves, out: &mut [f64]| {
            let layout = table.grid.layout;
            columns.count_steps(table, &mut step_counts);
            key_steps.resize(table.grid.key_count(), 0);
            for (step, index) in table.steps.iter().zip(0_u32..) {
                // A step may stand for the later causes of its bin too.
                key_steps[step.key as usize..=(step.key | layout.censored_slot()) as usize]
                    .fill(index);
            }
            for cause in 1..=columns.cause_count as u32 {
                table.compute_curve(curve, cause);
                let values: Vec<f64> = columns.evaluate(table, &step_counts).collect();
                let (remaining, departed) = table.compute_influences(curve, cause);
                // The influences are those of a fraction of the total weight.
                let scale = table.steps[0].at_risk;
                let add_group = |trees: std::ops::Range<usize>, sums: &mut [f64]| {
                    let tree_count = trees.len() as f64;
                    for &LeafEntry { index: key, value: weight } in
                        leaves.entries[trees].iter().copied().flatten()
                    {
                        let time = columns.first_times[layout.get_bin(key)] as usize;
                        // An entry of zero weight may have no step.
                        let step = (key_steps[key as usize] as usize).min(departed.len() - 1);
                        let (sum, influence) = &mut departures[time];
                        (*sum, *influence) =
                            (*sum + weight, influence.add_scaled(departed[step], weight));
                    }
                    let (mut at_risk, mut past) = (tree_count, Influence::default());
                    for (time, (sum, &value)) in sums.iter_mut().zip(&values).enumerate() {
                        let (weight, influence) = std::mem::take(&mut departures[time]);
                        (at_risk, past) = (at_risk - weight, past.add_scaled(influence, 1.0));
                        let total = past.add_scaled(remaining[step_counts[time] as usize], at_risk);
                        *sum += tree_count * value + scale * (total.offset - value * total.slope);
                    }
                };
                let std_errors = compute_matched_std_errors(ensemble, &values, add_group);
                columns.write_cause(cause, std_errors.into_iter(), out);
            }
        }
    })
}
