//! Partial dependence from the trees alone (Friedman, 2001), which scikit-learn calls "recursion".

use ndarray::{Array2, ArrayView2};

use crate::model::{NodeRef, Tree, TreeEnsemble};
use crate::predict::{Forest, require_averaged_leaves};
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// The number of trees whose results are in memory at once.
const BATCH_SIZE: usize = 64;

/// Returns the mean prediction when `features` have the values in each row of `points`. A split on
/// any other feature averages its children, in proportion to their training weights.
pub fn compute_recursive_dependence(
    forest: &Forest,
    features: &[usize],
    points: ArrayView2<f64>,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let width = require_averaged_leaves(forest, "partial dependence by recursion")?;
    let (ensemble, feature_count) = (&forest.ensemble, forest.ensemble.feature_count);
    ensure!(
        points.ncols() == features.len() && features.iter().all(|&feature| feature < feature_count),
        "the grid must have a column for each of {features:?}, which must be below {feature_count}"
    );
    check_memory("the partial dependence", &[points.nrows(), width, 8 * (BATCH_SIZE + 1)])?;
    let mut sums = Array2::zeros((points.nrows(), width));
    for trees in ensemble.trees.chunks(BATCH_SIZE) {
        let results = context.map(
            trees.iter(),
            || (),
            |(), tree| compute_tree_dependence(ensemble, tree, (features, points), width, context),
        )?;
        results.iter().for_each(|values| sums += values);
    }
    Ok(sums / ensemble.trees.len() as f64)
}

fn compute_tree_dependence(
    ensemble: &TreeEnsemble,
    tree: &Tree,
    (features, points): (&[usize], ArrayView2<f64>),
    width: usize,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let mut child_fractions = vec![[0.0; 2]; tree.splits.len()];
    tree.fold(
        |leaf| tree.leaf_weights.get(leaf),
        |index, left, right| {
            child_fractions[index] = [left / (left + right), right / (left + right)];
            left + right
        },
    );
    let (mut values, mut stack) = (Array2::zeros((points.nrows(), width)), vec![]);
    for (point, mut values) in points.outer_iter().zip(values.outer_iter_mut()) {
        context.check_cancelled()?;
        stack.push((tree.root(), 1.0));
        while let Some((node, weight)) = stack.pop() {
            let index = match node {
                NodeRef::Split(index) => index,
                NodeRef::Leaf(leaf) => {
                    tree.leaves
                        .for_each_term(leaf, |output, value| values[output] += weight * value);
                    continue;
                }
            };
            let split = tree.splits.get(index);
            if let Some(column) = features.iter().position(|&feature| feature == split.feature()) {
                let (categorical, order) = (&ensemble.categorical_features, &tree.category_order);
                let value = categorical.encode_value(order, split.feature(), point[column]);
                stack.push((split.child(split.sends_right(value)), weight));
            } else {
                let [left, right] = child_fractions[index];
                stack.push((split.child(true), weight * right));
                stack.push((split.child(false), weight * left));
            }
        }
    }
    Ok(values)
}
