//! Replacing censored times by complete outcomes that have the same conditional mean, for causal
//! survival forests (Cui, Kosorok, Sverdrup, Wager and Zhu, 2023).
//!
//! Let f(T) be the outcome, G(t) the probability of not being censored by time t, and Q(t) the mean
//! of f(T) given T > t, both conditional on a row's features. For a row that is observed until Y,
//! let V be f(T) if that is known, and Q(Y) otherwise. The pseudo-outcome is
//!
//! `V / G(Y−) − Σ Q(s) (1 / G(s) − 1 / G(s−))`, summed over the censoring times s < Y.
//!
//! It is unbiased if either G or Q is right. Both come from one forest in which censoring competes
//! with the event, so its neighbourhoods are homogeneous in both hazards.

use ndarray::{Array1, s};
use serde::Deserialize;

use super::forest::{RowLeaves, Survival, map_risk_tables};
use super::risk_table::{Curve, RiskTable};
use crate::data::Table;
use crate::predict::{Forest, Query};
use crate::util::{ExecutionContext, Result, ensure};

const EVENT: u32 = 1;
const CENSORING: u32 = 2;
/// Follow-up ends where G falls below this value. G is not allowed to fall further, which bounds
/// the pseudo-outcomes, and leaves the later times to Q alone.
const MIN_UNCENSORED_PROBABILITY: f64 = 0.05;

/// The function of the event time T whose mean is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HorizonOutcome {
    /// The minimum of T and the horizon.
    RestrictedMean,
    /// 1 if T exceeds the horizon, and 0 otherwise.
    SurvivalProbability,
}

/// The result of [`compute_pseudo_outcomes`], by training row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PseudoOutcomes {
    /// The pseudo-outcome.
    pub values: Array1<f64>,
    /// The probability of outliving the follow-up of similar rows, if that ends before the horizon,
    /// and otherwise 0. The data say nothing about the outcome in that case.
    pub unobserved_probabilities: Array1<f64>,
}

/// Returns the out-of-bag pseudo-outcomes of the training rows of `forest`.
///
/// The forest must have been fitted to `target`, in which no time exceeds `horizon`, and the cause
/// is 1 for an event, 2 for censoring before the horizon, and 0 for a row that outlives it.
pub fn compute_pseudo_outcomes(
    forest: &Forest,
    training_table: &Table,
    target: &Survival,
    (outcome, horizon): (HorizonOutcome, f64),
    context: &ExecutionContext,
) -> Result<PseudoOutcomes> {
    let row_count = training_table.row_count();
    ensure!(
        (target.times.len(), target.causes.len()) == (row_count, row_count),
        "y and event must have the {row_count} rows of X"
    );
    let is_mean = outcome == HorizonOutcome::RestrictedMean;
    let get_event_outcome = |time: f64| if is_mean { time } else { 0.0 };
    let survivor_outcome = if is_mean { horizon } else { 1.0 };
    let (query, shape) = (Query::out_of_bag(training_table), (Curve::Survival, 2));
    let results = map_risk_tables(forest, query, shape, context, || {
        // Q after the first `i` steps, for each `i`.
        let mut means = vec![];
        move |table: &mut RiskTable, row: &RowLeaves, out: &mut [f64]| {
            let (grid, steps, row_time) = (table.grid, &table.steps, target.times[row.index]);
            means.resize(steps.len() + 1, 0.0);
            let mut mean = survivor_outcome;
            means[steps.len()] = mean;
            for (out, step) in means.iter_mut().zip(steps).rev() {
                let hazard = f64::from(step.cause == EVENT) * step.hazard;
                mean += hazard * (get_event_outcome(grid.get_time(step.key)) - mean);
                *out = mean;
            }

            let (mut survival, mut uncensored, mut unobserved) = (1.0, 1.0, 0.0_f64);
            let (mut inverse, mut correction) = (1.0, 0.0);
            for (step, mean) in steps.iter().zip(&means) {
                survival *= 1.0 - f64::from(step.cause == EVENT) * step.hazard;
                uncensored *= 1.0 - f64::from(step.cause == CENSORING) * step.hazard;
                if uncensored < MIN_UNCENSORED_PROBABILITY {
                    unobserved = unobserved.max(survival);
                }
                if grid.get_time(step.key) < row_time {
                    let next_inverse = 1.0 / uncensored.max(MIN_UNCENSORED_PROBABILITY);
                    correction +=
                        mean * (next_inverse - std::mem::replace(&mut inverse, next_inverse));
                }
            }
            let value = match target.causes[row.index] {
                EVENT => get_event_outcome(row_time),
                CENSORING => means[steps.partition_point(|s| grid.get_time(s.key) <= row_time)],
                _ => survivor_outcome,
            };
            out.copy_from_slice(&[value * inverse - correction, unobserved]);
        }
    })?;
    let [values, unobserved_probabilities] = [0, 1].map(|i| results.slice(s![.., i]).to_owned());
    Ok(PseudoOutcomes { values, unobserved_probabilities })
}
