//! Cross-fitted gradient boosting with early stopping.
//!
//! The sampling units are divided into folds, and each fold has a [`FoldModel`] that is trained
//! on the other folds. Every row therefore has an out-of-fold prediction. The models advance
//! together, and the sum of their validation losses selects the number of rounds.

use ndarray::s;

use super::additive::{AdditiveModel, Term};
use super::common::{assemble_ensemble, estimate_scratch_bytes};
use super::fold_booster::FoldBooster;
use super::fold_scores::{BoostingInputs, FoldModel, FoldScores};
use super::objective::Objective;
use crate::data::Dataset;
use crate::model::Tree;
use crate::params::{BoostingLearner, BoostingParams};
use crate::predict::BoostedTrees;
use crate::sampling::Sampler;
use crate::splitter::TrainingFeatures;
use crate::util::{ExecutionContext, MemoryBudget, Result, check_memory, ensure};

/// The number of rounds between two early stopping checks, at which the threads synchronise.
const ROUNDS_PER_CHECK: usize = 5;
/// A smaller relative decrease of the validation loss does not postpone early stopping.
const MIN_RELATIVE_IMPROVEMENT: f64 = 3e-4;

/// What [`BoostedTrees`] learn to predict: a [`Regression`](crate::Regression) with squared or
/// absolute error, a [`TweedieRegression`](crate::TweedieRegression), or a
/// [`Classification`](crate::Classification) with one output.
///
/// The trait is sealed: it cannot be implemented outside this crate.
pub trait BoostingTarget: Sync {
    /// Validates the target, and calls `BoostingTrainer::train` with its objective.
    #[doc(hidden)]
    fn train_boosted_trees(&self, trainer: &BoostingTrainer) -> Result<BoostedTrees>;
}

impl BoostedTrees {
    /// Fits gradient boosted trees.
    pub fn fit(
        data: &Dataset,
        target: &dyn BoostingTarget,
        params: &BoostingParams,
        context: &ExecutionContext,
    ) -> Result<Self> {
        let job = &BoostingJob { params: params.clone(), initial: None };
        target.train_boosted_trees(&BoostingTrainer { data, job, context, reports_progress: true })
    }

    /// Fits a model for each of `jobs`, concurrently. One model alone keeps few threads busy.
    pub fn fit_each(
        data: &Dataset,
        target: &dyn BoostingTarget,
        jobs: &[BoostingJob],
        context: &ExecutionContext,
    ) -> Result<Vec<Self>> {
        context.map_without_progress(
            jobs.iter().enumerate(),
            || (),
            |(), (index, job)| {
                let reports_progress = index == 0;
                target.train_boosted_trees(&BoostingTrainer {
                    data,
                    job,
                    context,
                    reports_progress,
                })
            },
        )
    }
}

/// One model for [`BoostedTrees::fit_each`].
#[derive(Clone, Debug)]
pub struct BoostingJob<'a> {
    /// The model's hyperparameters.
    pub params: BoostingParams,
    /// If set, the trees fit this model's residuals, and their predictions are to be added to its
    /// own. With cross-validation, it must have been fitted on the same data with the same
    /// `fold_count`, and each fold continues from the model of that fold.
    pub initial: Option<&'a BoostedTrees>,
}

/// The inputs of one fit that do not depend on the objective.
pub struct BoostingTrainer<'a> {
    pub(crate) data: &'a Dataset<'a>,
    job: &'a BoostingJob<'a>,
    context: &'a ExecutionContext,
    reports_progress: bool,
}

impl BoostingTrainer<'_> {
    pub(crate) fn train(&self, objective: &impl Objective) -> Result<BoostedTrees> {
        let Self { data, job: BoostingJob { params, initial }, context, .. } = *self;
        let output_count = objective.output_count();
        params.validate()?;
        params.tree.check_monotonic_constraints(objective.score_count() == 1, &data.table)?;
        let sampler = self.create_sampler(output_count)?;
        let features = TrainingFeatures::new(data, &params.tree, context)?;
        let fold_bytes = estimate_scratch_bytes(&features, output_count)
            + data.table.row_count() * (36 + 32 * output_count);
        check_memory("the boosting state", &[params.fold_count, fold_bytes])?;
        let inputs = &BoostingInputs {
            data,
            features: &features,
            sampler: &sampler,
            objective,
            params,
            context,
        };
        let create_state = |(): &mut (), fold| {
            let scores = initial.map(|model| self.predict_fold(model, fold, objective));
            FoldScores::new(inputs, fold, scores.transpose()?)
        };
        let states = context.map_without_progress(0..params.fold_count, || (), create_state)?;
        let trees = match params.learner {
            BoostingLearner::Trees => {
                let folds = states.into_iter().zip(0..);
                self.run_rounds(folds.map(|(state, fold)| FoldBooster::new(state, fold)).collect())?
            }
            BoostingLearner::Additive => {
                let terms = Term::for_each_feature(inputs)?;
                self.run_rounds(
                    states.into_iter().map(|s| AdditiveModel::new(s, &terms)).collect(),
                )?
            }
        };
        let fold_count = sampler.fold_count.unwrap_or(1);
        let ensemble = assemble_ensemble(trees, &features, sampler);
        Ok(BoostedTrees { ensemble, fold_count, output_count })
    }

    fn create_sampler(&self, output_count: usize) -> Result<Sampler> {
        let Self { data, job: BoostingJob { params, initial }, .. } = *self;
        ensure!(
            initial.is_none_or(|model| model.output_count == output_count),
            "the initial model must have {output_count} outputs"
        );
        let fold_count = if params.cross_validate { params.fold_count } else { 1 };
        let Some(initial) = initial.filter(|_| params.cross_validate) else {
            return Sampler::for_folds(data, fold_count, params.seed);
        };
        // Other folds would leak the validation rows through the initial scores.
        let sampler = Sampler::for_folds(data, fold_count, initial.ensemble.sampler.seed)?;
        ensure!(
            sampler == initial.ensemble.sampler,
            "the initial model must have the same rows, weights, clusters and fold_count"
        );
        Ok(sampler)
    }

    /// Returns the scores from which `fold` starts.
    fn predict_fold(
        &self,
        initial: &BoostedTrees,
        fold: usize,
        objective: &dyn Objective,
    ) -> Result<Vec<f64>> {
        let mut model = initial.clone();
        if self.job.params.cross_validate {
            let trees = model.ensemble.trees.into_iter();
            model.ensemble.trees = trees.skip(fold).step_by(model.fold_count).collect();
        }
        let outputs = model.predict(&self.data.table, self.context)?;
        let scores = outputs.slice(s![.., model.output_count - objective.score_count()..]);
        Ok(scores.iter().map(|score| score / objective.output_scale()).collect())
    }

    /// Runs rounds until early stopping or `max_rounds`. Returns the models' trees, interleaved, as
    /// they were after the round that has the lowest validation loss.
    fn run_rounds(&self, mut models: Vec<impl FoldModel>) -> Result<Vec<Tree>> {
        let BoostingParams { max_rounds, early_stopping_rounds, cross_validate, .. } =
            self.job.params;
        let (mut best_loss, mut best_round) = (f64::INFINITY, 1);
        let (mut last_improved_loss, mut last_improved_round) = (f64::INFINITY, 0);
        let (mut round_count, mut budget) = (0, MemoryBudget::new("the boosted trees"));
        while round_count < max_rounds && round_count - last_improved_round < early_stopping_rounds
        {
            let step_count = ROUNDS_PER_CHECK.min(max_rounds - round_count);
            let round_bytes: usize = models.iter().map(FoldModel::count_round_bytes).sum();
            budget.reserve(step_count * round_bytes)?;
            let losses: Vec<Vec<f64>> = self.context.map_without_progress(
                models.iter_mut(),
                || (),
                |(), model| (0..step_count).map(|_| model.run_round()).collect(),
            )?;
            for step in 0..step_count {
                round_count += 1;
                let loss: f64 = losses.iter().map(|losses| losses[step]).sum();
                if !cross_validate || loss < best_loss {
                    (best_loss, best_round) = (loss, round_count);
                }
                if !cross_validate || loss < last_improved_loss * (1.0 - MIN_RELATIVE_IMPROVEMENT) {
                    (last_improved_loss, last_improved_round) = (loss, round_count);
                }
            }
            if self.reports_progress {
                self.context.report_progress(round_count, max_rounds)?;
            }
        }
        let mut fold_trees: Vec<_> =
            models.into_iter().map(|model| model.into_trees(best_round).into_iter()).collect();
        let folds = (0..fold_trees.len()).cycle();
        Ok(folds.map_while(|fold| fold_trees[fold].next()).collect())
    }
}
