//! Newton boosting on all cross-validation folds but one.

use super::fold_scores::{BoostingInputs, CHUNK_ROWS, FoldModel, FoldScores};
use super::objective::{GradientPair, Objective};
use crate::builder::{MonotonicTarget, TreeBuilder, TreeTopology};
use crate::criterion::SquaredError;
use crate::data::{LeafRows, Outcomes};
use crate::model::{CategoryOrder, LeafWeights, Leaves, Split, Tree};
use crate::traversal::RowRouter;
use crate::util::{Result, Rng, SeedStream, to_uniform};

/// The floor on a row's hessian in the split search. Without it, a row that is misclassified with
/// high confidence would get a huge Newton step and dominate the search.
const MIN_HESSIAN: f64 = 0.01;

/// One chunk of rows, grouped by their leaves in a new tree.
struct RoutedChunk {
    leaf_rows: LeafRows,
    /// The sum of the row weights in each leaf.
    weights: Vec<f64>,
    /// The weighted sums of the derivatives, by leaf and then by score.
    gradients: Vec<GradientPair>,
}

/// One sequence of boosted trees.
pub(super) struct FoldBooster<'a, O> {
    state: FoldScores<'a, O>,
    fold: usize,
    /// Each row's weight times its mean hessian, which is its weight in the split search.
    hessian_weights: Vec<f64>,
    /// The targets of the split search.
    newton_steps: Outcomes,
    builder: TreeBuilder<'a>,
    trees: Vec<Tree>,
}

impl<'a, O: Objective> FoldBooster<'a, O> {
    pub fn new(state: FoldScores<'a, O>, fold: usize) -> Self {
        let BoostingInputs { features, objective, params, context, .. } = *state.inputs;
        let row_count = state.weights.len();
        Self {
            state,
            fold,
            hessian_weights: vec![0.0; row_count],
            newton_steps: Outcomes::zeros(row_count, objective.score_count()),
            builder: TreeBuilder::new(features, &params.tree, params.fold_count, context),
            trees: vec![],
        }
    }

    /// Returns a Bernoulli subsample of the training rows, in ascending order.
    fn draw_subsample(&self, seed: u64) -> Vec<u32> {
        let (subsample, weights) = (self.state.inputs.params.subsample, &self.state.weights);
        let (mut rng, mut rows, mut row_count) = (Rng::new(seed), vec![0; weights.len()], 0);
        for (row, _) in weights.iter().enumerate().filter(|&(_, &weight)| weight > 0.0) {
            rows[row_count] = row as u32;
            row_count += usize::from(to_uniform(rng.next_u64()) < subsample);
        }
        rows.truncate(row_count);
        rows
    }

    /// Sets the targets of `rows` to their Newton steps and their weights to their hessians.
    /// Weighted least squares then minimises the second-order expansion of the loss.
    fn set_newton_targets(&mut self, rows: &[u32]) {
        let (state, newton_steps) = (&self.state, &mut self.newton_steps);
        let width = state.inputs.objective.score_count();
        for row in rows.iter().map(|&row| row as usize) {
            let gradients = &state.gradients[row * width..][..width];
            let hessian = gradients.iter().map(|pair| pair.hessian).sum::<f64>() / width as f64;
            let hessian = hessian.max(MIN_HESSIAN);
            self.hessian_weights[row] = state.weights[row] * hessian;
            newton_steps
                .set_row(row, gradients.iter().map(|pair| pair.negative_gradient / hessian));
        }
    }

    /// Searches a subsample for the splits of the next tree.
    fn build_topology(&mut self) -> Result<TreeTopology> {
        let params = self.state.inputs.params;
        let tree_index = self.trees.len() * params.fold_count + self.fold;
        let rows = self.draw_subsample(SeedStream::Sample.derive_seed(params.seed, tree_index));
        self.set_newton_targets(&rows);
        let seed = SeedStream::TreeBuilding.derive_seed(params.seed, tree_index);
        let monotonic_target = params
            .tree
            .is_constrained()
            .then(|| MonotonicTarget { y: self.newton_steps.output(0), uses_medians: false });
        let mut criterion = SquaredError::new(&self.newton_steps);
        self.builder.build(&mut criterion, rows, &self.hessian_weights, monotonic_target, seed)
    }

    /// Routes the chunk that starts at `first_row` through a tree, and sums it by leaf.
    fn route_chunk(
        &self,
        first_row: usize,
        splits: &[Split],
        order: &CategoryOrder,
    ) -> RoutedChunk {
        let state = &self.state;
        let BoostingInputs { features, objective, context, .. } = *state.inputs;
        let rows = first_row as u32..state.weights.len().min(first_row + CHUNK_ROWS) as u32;
        let mut router =
            RowRouter::new(context.simd_level, &features.columns, &features.categories);
        let (_, leaf_rows) = router.route_and_prune(splits, order, rows.collect(), |_| [true; 2]);
        let (width, mut weights, mut gradients) = (objective.score_count(), vec![], vec![]);
        for rows in leaf_rows.iter() {
            for score in 0..width {
                let (mut sums, mut weight_sum) = (GradientPair::default(), 0.0);
                for row in rows.iter().map(|&row| row as usize) {
                    let (weight, pair) = (state.weights[row], state.gradients[row * width + score]);
                    sums.negative_gradient += weight * pair.negative_gradient;
                    sums.hessian += weight * pair.hessian;
                    weight_sum += weight;
                }
                gradients.push(sums);
                weights.extend((score == 0).then_some(weight_sum));
            }
        }
        RoutedChunk { leaf_rows, weights, gradients }
    }

    /// Returns the regularised Newton steps, by leaf and then by score.
    fn compute_newton_steps(&self, chunks: &[RoutedChunk]) -> Vec<f64> {
        let params = self.state.inputs.params;
        let compute_step = |index: usize| {
            let pairs = chunks.iter().map(|chunk| chunk.gradients[index]);
            let hessian: f64 = pairs.clone().map(|pair| pair.hessian).sum();
            let negative_gradient: f64 = pairs.map(|pair| pair.negative_gradient).sum();
            params.learning_rate * negative_gradient / (hessian + params.l2_regularization)
        };
        (0..chunks[0].gradients.len()).map(compute_step).collect()
    }
}

impl<O: Objective> FoldModel for FoldBooster<'_, O> {
    fn run_round(&mut self) -> Result<f64> {
        let inputs @ &BoostingInputs { features, objective, params, .. } = self.state.inputs;
        let topology = self.build_topology()?;
        // Later trees gain less, so importances are absolute gains instead of fractions.
        let total_gain: f64 = topology.gains.iter().sum();
        let mut importance = self.builder.compute_importance(&topology);
        importance.iter_mut().for_each(|(_, value)| *value *= total_gain);

        // Compute leaf values from all training rows, not only the subsample that chose the splits,
        // to reduce overfitting. Validation rows have zero weight, so only their scores change.
        let TreeTopology { splits, category_order, float32_ties, .. } = topology;
        let first_rows = (0..self.state.weights.len()).step_by(CHUNK_ROWS);
        let chunks =
            inputs.map_chunks(first_rows, |row| self.route_chunk(row, &splits, &category_order))?;
        let (width, values) = (objective.score_count(), self.compute_newton_steps(&chunks));
        let sum_weights = |leaf: usize| chunks.iter().map(|chunk| chunk.weights[leaf]).sum();
        let leaf_weights = LeafWeights::from_sums((0..=splits.len()).map(sum_weights).collect());
        let (categories, leaves) =
            ((&features.categories, category_order), Leaves::Dense { width, values });
        let mut tree =
            Tree::new(splits, categories, leaves, leaf_weights, importance, float32_ties);
        if params.tree.is_constrained() {
            tree.clip_leaf_means(&params.tree.monotonic_cst, width);
        }
        let steps = self.trees.push_mut(tree).leaves.dense_values();
        self.state.update(|first_row, scores| {
            let (leaves, width) =
                (&chunks[first_row / CHUNK_ROWS].leaf_rows, objective.score_count());
            for (rows, steps) in leaves.iter().zip(steps.chunks_exact(width)) {
                for &row in rows {
                    let scores = &mut scores[(row as usize - first_row) * width..][..width];
                    scores.iter_mut().zip(steps).for_each(|(score, step)| *score += step);
                }
            }
        })
    }

    fn count_round_bytes(&self) -> usize {
        self.trees.last().map_or(0, Tree::size_in_bytes)
    }

    fn into_trees(mut self, round_count: usize) -> Vec<Tree> {
        self.trees.truncate(round_count);
        self.state.finish_trees(self.trees)
    }
}
