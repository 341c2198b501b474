//! The scores and gradients that a model of one cross-validation fold has reached so far.

use super::objective::{GradientPair, Objective};
use crate::data::Dataset;
use crate::model::{Leaves, Tree};
use crate::params::BoostingParams;
use crate::sampling::Sampler;
use crate::splitter::TrainingFeatures;
use crate::util::{ExecutionContext, Result};

/// Rows are routed and updated in chunks of this size, which fit in the cache and can be tasks.
pub(super) const CHUNK_ROWS: usize = 8192;

/// The inputs that all folds of one fit have in common.
pub(super) struct BoostingInputs<'a, O> {
    pub data: &'a Dataset<'a>,
    pub features: &'a TrainingFeatures<'a>,
    pub sampler: &'a Sampler,
    pub objective: &'a O,
    pub params: &'a BoostingParams,
    pub context: &'a ExecutionContext,
}

impl<O> BoostingInputs<'_, O> {
    /// Maps `chunks` in order. They are tasks only if the folds alone would leave threads idle.
    pub fn map_chunks<I: Send, R: Send>(
        &self,
        chunks: impl ExactSizeIterator<Item = I> + Send,
        process_chunk: impl Fn(I) -> R + Sync,
    ) -> Result<Vec<R>> {
        if self.params.fold_count.is_multiple_of(self.context.thread_count()) {
            return Ok(chunks.map(process_chunk).collect());
        }
        self.context.map_without_progress(chunks, || (), |(), chunk| Ok(process_chunk(chunk)))
    }
}

/// A model that improves one fold's scores round by round.
pub(super) trait FoldModel: Send {
    /// Runs one round, and returns the validation loss after it.
    fn run_round(&mut self) -> Result<f64>;

    /// The memory that the last round has added to the model.
    fn count_round_bytes(&self) -> usize;

    /// Returns the model as it was after `round_count` rounds, from [`FoldScores::finish_trees`].
    fn into_trees(self, round_count: usize) -> Vec<Tree>;
}

/// The *validation rows* are those of one fold, and all other rows are *training rows*. Both have
/// scores and gradients.
pub(super) struct FoldScores<'a, O> {
    pub inputs: &'a BoostingInputs<'a, O>,
    /// Each row's weight. The mean over training rows is 1, and validation rows have 0.
    pub weights: Vec<f64>,
    /// What the model's first tree adds to every score. It is 0 if there are initial scores.
    base_scores: Vec<f64>,
    /// By row and then by score.
    scores: Vec<f64>,
    /// The derivatives at `scores`, in the same layout.
    pub gradients: Vec<GradientPair>,
}

impl<'a, O: Objective> FoldScores<'a, O> {
    /// Starts from `initial_scores`, or else from the best constant.
    pub fn new(
        inputs: &'a BoostingInputs<'a, O>,
        fold: usize,
        initial_scores: Option<Vec<f64>>,
    ) -> Result<Self> {
        let mut weights = inputs.sampler.draw_sample(fold).weights;
        let training_row_count = weights.iter().filter(|&&weight| weight > 0.0).count();
        let mean_weight = weights.iter().sum::<f64>() / training_row_count as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean_weight);
        let base_scores = match initial_scores {
            Some(_) => vec![0.0; inputs.objective.score_count()],
            None => inputs.objective.compute_base_scores(&weights),
        };
        let scores = initial_scores.unwrap_or_else(|| base_scores.repeat(weights.len()));
        let gradients = vec![GradientPair::default(); scores.len()];
        let mut state = Self { inputs, weights, base_scores, scores, gradients };
        state.update(|_, _| ())?;
        Ok(state)
    }

    /// Calls `add_steps(first_row, scores)` for each chunk of rows, and then recomputes the
    /// gradients. Returns the weighted loss of the validation rows.
    pub fn update(&mut self, add_steps: impl Fn(usize, &mut [f64]) + Sync) -> Result<f64> {
        let BoostingInputs { data, objective, .. } = *self.inputs;
        let (width, weights) = (objective.score_count(), &self.weights);
        let chunks = (self.scores.chunks_mut(CHUNK_ROWS * width))
            .zip(self.gradients.chunks_mut(CHUNK_ROWS * width));
        let losses =
            self.inputs.map_chunks(chunks.enumerate(), |(index, (scores, gradients))| {
                let (first_row, width, mut total) =
                    (index * CHUNK_ROWS, objective.score_count(), 0.0);
                add_steps(first_row, scores);
                let rows = scores.chunks_exact(width).zip(gradients.chunks_exact_mut(width));
                for (row, (scores, gradients)) in (first_row..).zip(rows) {
                    let loss = objective.write_gradients(row, scores, gradients);
                    total += f64::from(weights[row] == 0.0) * data.weight(row) * loss;
                }
                total
            })?;
        Ok(losses.iter().sum())
    }

    /// Converts trees whose leaves sum to the change in the scores, and whose importances are
    /// absolute gains, to the invariants of [`BoostedTrees`](crate::BoostedTrees). The mean of their
    /// importances then sums to 1.
    pub fn finish_trees(&self, mut trees: Vec<Tree>) -> Vec<Tree> {
        let objective = self.inputs.objective;
        trees[0].leaves.add_to_each(&self.base_scores);
        let gains = trees.iter().flat_map(|tree| &tree.importance).map(|&(_, gain)| gain);
        let split_tree_count = trees.iter().filter(|tree| !tree.importance.is_empty()).count();
        let mean_gain = gains.sum::<f64>() / split_tree_count as f64;
        let factor = trees.len() as f64 * objective.output_scale();
        for tree in &mut trees {
            tree.leaves.scale(factor);
            tree.importance.iter_mut().for_each(|(_, gain)| *gain /= mean_gain);
            if objective.is_antisymmetric() {
                let values = tree.leaves.dense_values().iter().flat_map(|&score| [-score, score]);
                tree.leaves = Leaves::Dense { width: 2, values: values.collect() };
            }
        }
        trees
    }
}
