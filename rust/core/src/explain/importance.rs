//! Impurity-based feature importance.

use super::evaluation::{EvaluationSet, map_trees};
use crate::model::{Importance, TreeEnsemble, TreeImportance};
use crate::predict::TreeModel;
use crate::traversal::RowRouter;
use crate::util::{ExecutionContext, Result, ensure};

/// Returns the mean decrease in impurity: each feature's fraction of a tree's total gain, averaged
/// over the trees that have a split. Boosted trees are weighted by their total gain.
pub fn compute_impurity_importance(model: &dyn TreeModel) -> Importance {
    let ensemble = model.ensemble();
    let trees = ensemble.trees.iter().filter(|tree| !tree.importance.is_empty());
    Importance::from_trees(trees.map(|tree| tree.importance.clone()), ensemble.feature_count)
}

/// The total weight and the mean target of some rows.
struct WeightedMean {
    weight: f64,
    mean: Vec<f64>,
}

impl WeightedMean {
    fn merge(&mut self, other: &Self) {
        if other.weight > 0.0 {
            self.weight += other.weight;
            let fraction = other.weight / self.weight;
            self.mean.iter_mut().zip(&other.mean).for_each(|(a, b)| *a += (b - *a) * fraction);
        }
    }

    fn subtract_mean(&self, other: &Self) -> impl Iterator<Item = f64> {
        self.mean.iter().zip(&other.mean).map(|(a, b)| a - b)
    }
}

/// Returns the decrease in squared error or Gini impurity, corrected for overfitting.
///
/// The gain of a split is proportional to the squared difference between its children's means.
/// Here that square is replaced by the difference in the training rows times the difference in the
/// evaluation rows, whose expectation is zero for an uninformative feature. `feature_groups` has
/// the group of each feature, or `None` to ignore its splits.
pub fn compute_corrected_importance(
    model: &dyn TreeModel,
    evaluation: &EvaluationSet,
    feature_groups: &[Option<u32>],
    context: &ExecutionContext,
) -> Result<Importance> {
    let (ensemble, width) = (model.ensemble(), model.output_count());
    let group_count = count_feature_groups(ensemble, feature_groups)?;
    evaluation.validate(model, "corrected importance", context)?;
    let (_, output_count) = evaluation.targets.shape();
    let sum_weights =
        |rows: &[u32]| rows.iter().map(|&row| evaluation.weight(ensemble, row)).sum::<f64>();
    let measure_tree = |router: &mut RowRouter, tree_index: usize, rows: Vec<u32>| {
        let (tree, total_weight, mut gains) =
            (&ensemble.trees[tree_index], sum_weights(&rows), vec![]);
        let leaf_rows = router.group_by_leaf(tree, rows);
        let summarize_leaf = |leaf: usize| {
            let rows = leaf_rows.get(leaf);
            let [mut training, mut held_out] = [tree.leaf_weights.get(leaf), sum_weights(rows)]
                .map(|weight| WeightedMean { weight, mean: vec![0.0; width] });
            tree.leaves.for_each_term(leaf, |index, value| training.mean[index] += value);
            if held_out.weight > 0.0 {
                for &row in rows {
                    let fraction = evaluation.weight(ensemble, row) / held_out.weight;
                    evaluation.targets.add_row(row as usize, fraction, &mut held_out.mean);
                }
            }
            (training, held_out)
        };
        tree.fold(
            summarize_leaf,
            |index, (mut training, mut held_out), (right_training, right_held_out)| {
                let differences = training
                    .subtract_mean(&right_training)
                    .zip(held_out.subtract_mean(&right_held_out));
                let product: f64 = differences.map(|(a, b)| a * b).sum();
                let (a, b) = (held_out.weight, right_held_out.weight);
                if let Some(group) = feature_groups[tree.splits.get(index).feature()]
                    && a > 0.0
                    && b > 0.0
                {
                    gains.push((
                        group,
                        a / total_weight * b / (a + b) * product / output_count as f64,
                    ));
                }
                training.merge(&right_training);
                held_out.merge(&right_held_out);
                (training, held_out)
            },
        );
        Ok((total_weight > 0.0).then(|| sum_by_group(gains)))
    };
    let trees =
        map_trees(ensemble, evaluation.query, 0..ensemble.trees.len(), context, measure_tree)?;
    average_evaluated_trees(trees, group_count)
}

fn sum_by_group(mut gains: TreeImportance) -> TreeImportance {
    gains.sort_by_key(|&(group, _)| group);
    let runs = gains.chunk_by(|a, b| a.0 == b.0);
    runs.map(|run| (run[0].0, run.iter().map(|&(_, gain)| gain).sum())).collect()
}

/// Validates the group of each feature, and returns the number of groups.
pub(super) fn count_feature_groups(
    ensemble: &TreeEnsemble,
    feature_groups: &[Option<u32>],
) -> Result<usize> {
    let feature_count = ensemble.feature_count;
    let group_count = feature_groups.iter().flatten().max().map_or(0, |&last| last as usize + 1);
    ensure!(
        feature_groups.len() == feature_count && group_count <= feature_count,
        "each of the {feature_count} features needs a group index below {feature_count}, or none"
    );
    Ok(group_count)
}

/// Averages the importances of the trees that had evaluation rows. The others are `None`.
pub(super) fn average_evaluated_trees(
    trees: Vec<Option<TreeImportance>>,
    group_count: usize,
) -> Result<Importance> {
    ensure!(
        trees.iter().any(Option::is_some),
        "this importance needs out-of-bag rows, but no tree has any. Set bootstrap=True, or pass \
         validation data with held_out=True"
    );
    Ok(Importance::from_trees(trees.into_iter().flatten(), group_count))
}
