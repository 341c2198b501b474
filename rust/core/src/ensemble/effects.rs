//! A fitted causal or instrumental forest, with its refinement and its overlap check.

use std::sync::Arc;

use ndarray::Array2;

use super::overlap::{OverlapModel, find_unidentified_effects};
use super::refinement::EffectRefinement;
use super::stacking::clip;
use crate::predict::TreeModel;
use crate::predict::{Estimates, Forest, Query};
use crate::util::{ExecutionContext, Result, ensure};

/// Predicts a column for each outcome and, within that, for each treatment.
#[derive(Clone, Debug)]
pub struct EffectModel {
    forest: Arc<Forest>,
    refinements: Vec<EffectRefinement>,
    overlap_models: Vec<OverlapModel>,
    max_effects: Option<Vec<f64>>,
}

impl EffectModel {
    /// `refinements` has an entry for each output of `forest`, and so has `max_effects`, which
    /// bounds the absolute effects. `overlap_models` has the treatment's and then any instrument's.
    pub fn new(
        forest: Arc<Forest>,
        refinements: Vec<EffectRefinement>,
        overlap_models: Vec<OverlapModel>,
        max_effects: Option<Vec<f64>>,
    ) -> Result<Self> {
        let count = forest.output_count();
        ensure!(
            refinements.len() == count && max_effects.as_ref().is_none_or(|max| max.len() == count),
            "each of the {count} effects needs a refinement and any bound"
        );
        let treatment_count = overlap_models.first().map_or(0, |model| model.is_unidentified.len());
        ensure!(
            count.is_multiple_of(treatment_count),
            "the overlap model must describe each treatment"
        );
        overlap_models.iter().try_for_each(OverlapModel::validate)?;
        Ok(Self { forest, refinements, overlap_models, max_effects })
    }

    /// The generalized random forest.
    pub fn forest(&self) -> &Arc<Forest> {
        &self.forest
    }

    /// The refinement of each output.
    pub fn refinements(&self) -> &[EffectRefinement] {
        &self.refinements
    }

    /// The treatment's overlap model, and then any instrument's.
    pub fn overlap_models(&self) -> &[OverlapModel] {
        &self.overlap_models
    }

    /// The bound on each output's absolute value. A change of arm cannot exceed the outcome's range.
    pub fn max_effects(&self) -> Option<&[f64]> {
        self.max_effects.as_deref()
    }

    /// Returns the effects. Those of rows without overlap are extrapolated from other rows.
    pub fn predict(&self, query: Query, context: &ExecutionContext) -> Result<Array2<f64>> {
        let mut effects = self.forest.predict(query, context)?;
        self.refine(&mut effects, None, query, context)?;
        Ok(effects)
    }

    /// Returns the effects with standard errors, which are infinite for rows without overlap.
    pub fn predict_with_std_errors(
        &self,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        ensure!(query.point_count() == 1, "effects on a grid have no standard errors");
        let mut estimates = self.forest.predict_with_std_errors(query, context)?;
        self.refine(&mut estimates.values, Some(&mut estimates.std_errors), query, context)?;
        let is_unidentified =
            find_unidentified_effects(&self.overlap_models, query.table(), context)?;
        for ((row, output), error) in estimates.std_errors.indexed_iter_mut() {
            if is_unidentified[[row, output % is_unidentified.ncols()]] {
                *error = f64::INFINITY;
            }
        }
        Ok(estimates)
    }

    fn refine(
        &self,
        effects: &mut Array2<f64>,
        mut std_errors: Option<&mut Array2<f64>>,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<()> {
        for (output, refinement) in self.refinements.iter().enumerate() {
            let std_errors = std_errors.as_mut().map(|errors| errors.column_mut(output));
            refinement.apply(effects.column_mut(output), std_errors, query, context)?;
            if let Some(max) = self.max_effects.as_ref().map(|max| max[output]) {
                effects.column_mut(output).mapv_inplace(|effect| clip(effect, -max, max));
            }
        }
        Ok(())
    }
}
