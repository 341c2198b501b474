//! Permutation importance (Breiman, 2001), for each tree or for the whole model. The traversal that
//! makes it fast is in `permuted_traversal.rs`.

use ndarray::{Array3, s};

use super::evaluation::{EvaluationSet, EvaluationTargets, map_trees};
use super::importance::average_evaluated_trees;
use super::permuted_traversal::FeaturePermuter;
use crate::model::{Importance, Tree, TreeEnsemble};
use crate::predict::{
    BatchPredictor, Forest, LeafIndices, Query, QueryMode, TreeModel, require_averaged_leaves,
};
use crate::tasks::quantile::{QuantileStrategy, check_quantiles};
use crate::traversal::RowRouter;
use crate::util::{Error, ExecutionContext, Result, Rng, SeedStream, ensure};

/// Returns the increase in a tree's loss when each group of features is permuted among the tree's
/// evaluation rows, averaged over `repeat_count` permutations and over the trees. `feature_groups`
/// has the group of each feature, or `None` to leave the feature unchanged.
pub fn compute_permutation_importance(
    model: &dyn TreeModel,
    evaluation: &EvaluationSet,
    feature_groups: &[Option<u32>],
    repeat_count: usize,
    seed: u64,
    context: &ExecutionContext,
) -> Result<Importance> {
    evaluation.validate(model, "permutation importance", context)?;
    let create_loss = |tree| evaluation.create_loss_function(tree);
    let permutations = (repeat_count, seed);
    measure_loss_increases(
        model.ensemble(),
        evaluation,
        feature_groups,
        permutations,
        context,
        create_loss,
    )
}

/// Like [`compute_permutation_importance`], for a quantile forest. A tree's loss is the pinball
/// loss of its leaves' `quantiles`, averaged over those and over the outputs.
pub fn compute_pinball_importance(
    forest: &Forest,
    evaluation: &EvaluationSet,
    quantiles: &[f64],
    feature_groups: &[Option<u32>],
    repeat_count: usize,
    seed: u64,
    context: &ExecutionContext,
) -> Result<Importance> {
    check_quantiles(quantiles)?;
    let strategy = QuantileStrategy::from_forest(forest)?;
    let message = "y does not have the outputs that the forest was fitted on";
    let y = match evaluation.targets {
        EvaluationTargets::Outcomes(y) if y.ncols() == strategy.outputs.len() => y,
        _ => return Err(Error::Invalid(message.into())),
    };
    let create_loss = |tree| {
        let values = strategy.compute_leaf_quantiles(tree, quantiles);
        move |row: u32, leaf: usize| {
            let mut sum = 0.0;
            for (output, y) in y.row(row as usize).indexed_iter() {
                for (index, quantile) in quantiles.iter().enumerate() {
                    let error = y - values[[leaf, output, index]];
                    sum += f64::max(quantile * error, (quantile - 1.0) * error);
                }
            }
            sum / (y.ncols() * quantiles.len()) as f64
        }
    };
    let permutations = (repeat_count, seed);
    measure_loss_increases(
        &forest.ensemble,
        evaluation,
        feature_groups,
        permutations,
        context,
        create_loss,
    )
}

/// `create_loss(tree)` returns a function that gives the loss of a row in a leaf of that tree.
fn measure_loss_increases<'a, L: Fn(u32, usize) -> f64>(
    ensemble: &'a TreeEnsemble,
    evaluation: &EvaluationSet,
    feature_groups: &[Option<u32>],
    (repeat_count, seed): (usize, u64),
    context: &ExecutionContext,
    create_loss: impl Fn(&'a Tree) -> L + Sync,
) -> Result<Importance> {
    ensure!(repeat_count > 0, "n_repeats must be at least 1, not 0");
    let permuter = FeaturePermuter::new(ensemble, evaluation.query, feature_groups, context)?;
    let measure_tree = |router: &mut RowRouter, tree_index: usize, mut rows: Vec<u32>| {
        rows.retain(|&row| evaluation.weight(ensemble, row) > 0.0);
        let tree = &ensemble.trees[tree_index];
        let compute_loss = create_loss(tree);
        let mut rng = Rng::new(SeedStream::Permutation.derive_seed(seed, tree_index));
        let total_weight: f64 = rows.iter().map(|&row| evaluation.weight(ensemble, row)).sum();
        let (mut donors, mut increases) = (rows.clone(), vec![0.0; permuter.group_count + 1]);
        for _ in 0..repeat_count {
            let pairs: Vec<_> = (0..rows.len())
                .map(|index| [rows[index], rng.shuffle_step(&mut donors, index)])
                .collect();
            let add_increase = |row, group: usize, original_leaf, permuted_leaf| {
                let increase = compute_loss(row, permuted_leaf) - compute_loss(row, original_leaf);
                increases[group] += evaluation.weight(ensemble, row) * increase;
            };
            permuter.find_changed_leaves((tree, router), &pairs, context, add_increase)?;
        }
        let nonzero =
            (0..permuter.group_count as u32).zip(increases).filter(|&(_, sum)| sum != 0.0);
        let to_mean = |(group, sum)| (group, sum / total_weight / repeat_count as f64);
        Ok((total_weight > 0.0).then(|| nonzero.map(to_mean).collect()))
    };
    let trees =
        map_trees(ensemble, evaluation.query, 0..ensemble.trees.len(), context, measure_tree)?;
    average_evaluated_trees(trees, permuter.group_count)
}

/// Returns the change in each row's prediction when each group of features takes its values from
/// row `donors[row]`, indexed by row, group and output. This measures the model as a whole.
#[doc(hidden)]
pub fn compute_permutation_shifts(
    model: &dyn TreeModel,
    query: Query,
    feature_groups: &[Option<u32>],
    donors: &[u32],
    context: &ExecutionContext,
) -> Result<Array3<f64>> {
    let (ensemble, row_count) = (model.ensemble(), query.table.row_count());
    let width = require_averaged_leaves(model, "permutation importance")?;
    ensure!(!matches!(query.mode, QueryMode::Grid(_)), "a query on a grid cannot be permuted");
    ensure!(
        donors.len() == row_count && donors.iter().all(|&donor| (donor as usize) < row_count),
        "donors must have a row index below {row_count} for each of the {row_count} rows"
    );
    let permuter = FeaturePermuter::new(ensemble, query, feature_groups, context)?;
    let (columns, stride) = (query.table.columns(), (permuter.group_count + 1) * width);
    let predictor = BatchPredictor::new(ensemble, width, query, context)?.with_leaf_recording();
    let shifts = predictor.fill_matrix(stride, |batch, out: &mut [f64]| {
        let (first_row, leaf_indices) = (batch.range.start as u32, batch.find_leaves()?);
        let router = RowRouter::new(context.simd_level, &columns, &ensemble.categorical_features);
        let mut tree_counts = vec![0.0; leaf_indices.result_count];
        for (tree, leaves) in ensemble.trees.iter().zip(leaf_indices.iter_trees()) {
            let rows = (first_row..).zip(leaves).filter(|&(_, &leaf)| leaf != LeafIndices::SKIPPED);
            let pairs: Vec<_> = rows.map(|(row, _)| [row, donors[row as usize]]).collect();
            pairs.iter().for_each(|[row, _]| tree_counts[(row - first_row) as usize] += 1.0);
            let add_shift = |row: u32, group: usize, original_leaf, permuted_leaf| {
                let out = &mut out[(row - first_row) as usize * stride + group * width..];
                tree.leaves.for_each_term(permuted_leaf, |output, value| out[output] += value);
                tree.leaves.for_each_term(original_leaf, |output, value| out[output] -= value);
            };
            permuter.find_changed_leaves((tree, &router), &pairs, context, add_shift)?;
        }
        for (sums, tree_count) in out.chunks_mut(stride).zip(tree_counts) {
            sums.iter_mut().for_each(|sum| *sum /= f64::max(tree_count, 1.0));
        }
        Ok(())
    })?;
    let shape = (row_count, permuter.group_count + 1, width);
    let shifts = shifts.into_shape_with_order(shape).expect("the length matches the shape");
    // The last group holds the features that are not permuted.
    Ok(shifts.slice_move(s![.., ..-1, ..]))
}
