//! Refining a causal forest's effect by stacking it with other learners, and allowing for bias.
//!
//! The refined effect is `forest_weight × effect + stack(x)`. Its squared standard error is the
//! forest's, plus a constant squared bias, plus a multiple of how much the learners disagree on
//! the row.

use ndarray::{Array1, ArrayView1, ArrayViewMut1, Zip};

use super::stacking::StackedEnsemble;
use crate::predict::Query;
use crate::util::{ExecutionContext, Result, ensure};

/// Added to each weight in [`compute_disagreement`], so that the weights never sum to 0.
const WEIGHT_FLOOR: f64 = 1e-3;

/// The refinement of one treatment's effect on one outcome.
#[derive(Clone, Debug)]
pub struct EffectRefinement {
    /// The causal forest's stacking weight.
    pub forest_weight: f64,
    /// The bias allowance that is the same for every row.
    pub bias: f64,
    /// The other learners, which predict standardized deviations from `pooled_effect`.
    pub stack: Option<StackedEnsemble>,
    /// The effect in one regression over all rows. Without it, rows get no bias of their own.
    pub pooled_effect: Option<f64>,
    /// The factor from a row's [`compute_disagreement`] to its squared bias.
    pub disagreement_weight: f64,
}

impl EffectRefinement {
    /// The `disagreement_weight` of new models, which was chosen on simulations.
    pub const DEFAULT_DISAGREEMENT_WEIGHT: f64 = 0.15;

    /// Replaces the forest's `effects` for `query`, and any `std_errors`, with refined ones.
    pub fn apply(
        &self,
        mut effects: ArrayViewMut1<f64>,
        mut std_errors: Option<ArrayViewMut1<f64>>,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<()> {
        let count = query.result_count();
        ensure!(
            effects.len() == count && std_errors.as_ref().is_none_or(|e| e.len() == count),
            "there must be an effect and a standard error for each row"
        );
        std_errors
            .iter_mut()
            .for_each(|errors| errors.mapv_inplace(|error| error.hypot(self.bias)));
        let Some(stack) = &self.stack else { return Ok(()) };
        ensure!(stack.scale().len() == 1, "the stack of one effect must have one output");
        let predictions = stack.predict_members(query, context)?;
        let views: Vec<_> = predictions.iter().map(|values| values.view()).collect();
        let refined =
            &effects * self.forest_weight + stack.combine_predictions(&views, count)?.column(0);

        if let (Some(mut std_errors), Some(pooled)) = (std_errors, self.pooled_effect) {
            let scale = stack.scale()[0];
            let (forest_deviations, deviations) =
                ((&effects - pooled) / scale, (&refined - pooled) / scale);
            let mut members = vec![(forest_deviations.view(), self.forest_weight)];
            members.extend(
                predictions.iter().zip(stack.members()).map(|(p, m)| (p.column(0), m.weight)),
            );
            let disagreement = compute_disagreement(&members, deviations.view())?;
            Zip::from(&mut std_errors).and(&disagreement).for_each(|error, disagreement| {
                *error = error.hypot(scale * (self.disagreement_weight * disagreement).sqrt());
            });
        }
        effects.assign(&refined);
        Ok(())
    }
}

/// Returns each row's weighted mean squared distance between `members` and their `mixture`.
pub fn compute_disagreement(
    members: &[(ArrayView1<f64>, f64)],
    mixture: ArrayView1<f64>,
) -> Result<Array1<f64>> {
    let (mut sums, mut total_weight) = (Array1::zeros(mixture.len()), 0.0);
    for (predictions, weight) in members {
        ensure!(predictions.len() == mixture.len(), "each member needs a prediction for each row");
        sums += &((predictions - &mixture).pow2() * (weight + WEIGHT_FLOOR));
        total_weight += weight + WEIGHT_FLOOR;
    }
    Ok(sums / total_weight)
}
