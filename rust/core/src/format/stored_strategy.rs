//! The stored form of each kind of forest's [`PredictionStrategy`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::validation::{are_valid_weights, check_field};
use crate::data::{KeyLayout, MAX_CAUSES, TimeGrid};
use crate::equations::{EquationShape, MAX_EQUATION_SIZE};
use crate::predict::{MeanStrategy, PredictionStrategy};
use crate::tasks::local_linear::{
    DesignMatrix, LinearTerm, LocalLinearStrategy, MAX_LINEAR_FEATURES,
};
use crate::tasks::moments::MomentStrategy;
use crate::tasks::quantile::{QuantileStrategy, RankedOutput};
use crate::tasks::survival::SurvivalStrategy;
use crate::util::Result;

/// A variant is stored as its index, so a new kind of forest must be added at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum StoredStrategy {
    Mean {
        output_count: usize,
    },
    Moments {
        parameter_count: usize,
        relevant_count: usize,
        outcome_count: usize,
        has_intercept: bool,
        output_scales: Vec<f64>,
        score_scales: Vec<f64>,
    },
    Quantile {
        sorted_outcomes: Vec<f64>,
        row_ranks: Vec<u32>,
        rank_weights: Option<Vec<f64>>,
        conformity_scores: Vec<(f64, f64)>,
    },
    Survival {
        event_times: Vec<f64>,
        cause_count: usize,
    },
    LocalLinear {
        /// The feature, centre and scale of each term.
        terms: Vec<(usize, f64, f64)>,
        /// The standardised outcome and terms of each row.
        values: Vec<f64>,
        outcome_center: f64,
        outcome_scale: f64,
        weights: Option<Vec<f64>>,
        penalty: f64,
    },
    MultiOutputQuantile {
        outputs: Vec<RankedOutput>,
        rank_weights: Option<Vec<f64>>,
    },
}

impl StoredStrategy {
    pub fn new(strategy: &dyn PredictionStrategy) -> Self {
        if let Some(&MeanStrategy { output_count }) = strategy.downcast_ref() {
            Self::Mean { output_count }
        } else if let Some(MomentStrategy { shape, output_scales, score_scales }) =
            strategy.downcast_ref().cloned()
        {
            let EquationShape { parameter_count, relevant_count, outcome_count, has_intercept } =
                shape;
            Self::Moments {
                parameter_count,
                relevant_count,
                outcome_count,
                has_intercept,
                output_scales,
                score_scales,
            }
        } else if let Some(QuantileStrategy { outputs, rank_weights, .. }) =
            strategy.downcast_ref().cloned()
        {
            match <[_; 1]>::try_from(outputs) {
                Ok([RankedOutput { sorted_outcomes, row_ranks, conformity_scores }]) => {
                    Self::Quantile { sorted_outcomes, row_ranks, rank_weights, conformity_scores }
                }
                Err(outputs) => Self::MultiOutputQuantile { outputs, rank_weights },
            }
        } else if let Some(SurvivalStrategy { grid }) = strategy.downcast_ref() {
            Self::Survival {
                event_times: grid.times[1..].to_vec(),
                cause_count: grid.layout.cause_count,
            }
        } else if let Some(strategy) = strategy.downcast_ref::<LocalLinearStrategy>() {
            let LocalLinearStrategy {
                terms,
                design,
                outcome_center,
                outcome_scale,
                weights,
                penalty,
            } = strategy.clone();
            let terms = terms.iter().map(|term| (term.feature, term.center, term.scale)).collect();
            let values = design.list_values();
            Self::LocalLinear { terms, values, outcome_center, outcome_scale, weights, penalty }
        } else {
            unreachable!("every prediction strategy has a variant of StoredStrategy")
        }
    }

    /// Validates the fields for a model that has `row_count` training rows.
    pub fn restore(self, row_count: usize) -> Result<Arc<dyn PredictionStrategy>> {
        Ok(match self {
            Self::Mean { output_count } => {
                check_field("strategy.output_count", output_count > 0)?;
                Arc::new(MeanStrategy { output_count })
            }
            Self::Moments {
                parameter_count,
                relevant_count,
                outcome_count,
                has_intercept,
                output_scales,
                score_scales,
            } => {
                let valid_sizes = 1..=MAX_EQUATION_SIZE;
                check_field("strategy.parameter_count", valid_sizes.contains(&parameter_count))?;
                check_field(
                    "strategy.relevant_count",
                    (1..=parameter_count).contains(&relevant_count),
                )?;
                check_field("strategy.outcome_count", valid_sizes.contains(&outcome_count))?;
                let shape =
                    EquationShape { parameter_count, relevant_count, outcome_count, has_intercept };
                check_field("strategy.output_scales", output_scales.len() == shape.output_count())?;
                check_field("strategy.score_scales", score_scales.len() == relevant_count)?;
                Arc::new(MomentStrategy { shape, output_scales, score_scales })
            }
            Self::Quantile { sorted_outcomes, row_ranks, rank_weights, conformity_scores } => {
                let output = RankedOutput { sorted_outcomes, row_ranks, conformity_scores };
                Arc::new(restore_quantile_strategy(vec![output], rank_weights, row_count)?)
            }
            Self::MultiOutputQuantile { outputs, rank_weights } => {
                check_field("strategy.outputs", outputs.len() > 1)?;
                Arc::new(restore_quantile_strategy(outputs, rank_weights, row_count)?)
            }
            Self::Survival { event_times, cause_count } => {
                check_field("strategy.cause_count", (1..=MAX_CAUSES).contains(&cause_count))?;
                let grid = TimeGrid {
                    times: [&[0.0], &event_times[..]].concat(),
                    layout: KeyLayout { cause_count },
                };
                check_field(
                    "strategy.event_times",
                    grid.times.is_sorted() && i32::try_from(grid.key_count()).is_ok(),
                )?;
                Arc::new(SurvivalStrategy { grid })
            }
            Self::LocalLinear {
                terms,
                values,
                outcome_center,
                outcome_scale,
                weights,
                penalty,
            } => {
                check_field("strategy.terms", terms.len() <= 2 * MAX_LINEAR_FEATURES)?;
                check_field(
                    "strategy.values",
                    row_count > 0 && row_count.checked_mul(1 + terms.len()) == Some(values.len()),
                )?;
                check_field(
                    "strategy.weights",
                    weights.as_ref().is_none_or(|weights| are_valid_weights(weights, row_count)),
                )?;
                let design = DesignMatrix::new(&values, terms.len()).into();
                let restore_term = |(feature, center, scale)| LinearTerm { feature, center, scale };
                let terms = terms.into_iter().map(restore_term).collect();
                Arc::new(LocalLinearStrategy {
                    terms,
                    design,
                    outcome_center,
                    outcome_scale,
                    weights,
                    penalty,
                })
            }
        })
    }
}

fn restore_quantile_strategy(
    outputs: Vec<RankedOutput>,
    rank_weights: Option<Vec<f64>>,
    row_count: usize,
) -> Result<QuantileStrategy> {
    for RankedOutput { sorted_outcomes, row_ranks, conformity_scores } in &outputs {
        check_field(
            "strategy.sorted_outcomes",
            sorted_outcomes.len() == row_count && sorted_outcomes.is_sorted(),
        )?;
        check_field(
            "strategy.row_ranks",
            row_ranks.len() == row_count
                && row_ranks.iter().all(|&rank| (rank as usize) < row_count),
        )?;
        check_field(
            "strategy.conformity_scores",
            conformity_scores.len() <= row_count
                && conformity_scores.is_sorted_by(|a, b| a.0 >= b.0),
        )?;
    }
    check_field(
        "strategy.rank_weights",
        rank_weights.as_ref().is_none_or(|weights| are_valid_weights(weights, row_count)),
    )?;
    Ok(QuantileStrategy::new(outputs, rank_weights))
}
