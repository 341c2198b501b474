//! The leaf and the prediction of each tree for each row.

use std::sync::Arc;

use ndarray::{Array2, Array3};

use crate::data::Table;
use crate::model::Tree;
use crate::predict::{BatchPredictor, Forest, TreeModel, require_averaged_leaves};
use crate::util::{ExecutionContext, Result};

/// Returns each tree's prediction, indexed by row, tree, and output or class.
pub fn predict_trees(
    forest: &Forest,
    table: &Table,
    context: &ExecutionContext,
) -> Result<Array3<f64>> {
    let width = require_averaged_leaves(forest, "predict_trees")?;
    let tree_count = forest.ensemble.trees.len();
    let predictor = BatchPredictor::new(&forest.ensemble, width, table.into(), context)?;
    let predictions = predictor.fill_matrix(tree_count * width, |batch, out| {
        batch.traverse_trees(|tree_index, tree, assignments| {
            assignments.for_each(|row, leaf| {
                let out = &mut out[(row * tree_count + tree_index) * width..];
                tree.leaves.for_each_term(leaf, |index, value| out[index] += value);
            });
        })?;
        Ok(())
    })?;
    let shape = (table.row_count(), tree_count, width);
    Ok(predictions.into_shape_with_order(shape).expect("the length matches the shape"))
}

/// Returns the leaf that each row reaches in each tree, as its index among the tree's nodes in
/// preorder. This is scikit-learn's `apply`.
pub fn find_leaf_nodes(
    model: &dyn TreeModel,
    table: &Table,
    context: &ExecutionContext,
) -> Result<Array2<u32>> {
    let ensemble = model.ensemble();
    let compute_ids = |(): &mut (), tree: &Arc<Tree>| Ok(tree.compute_leaf_node_ids());
    let node_ids = context.map(ensemble.trees.iter(), || (), compute_ids)?;
    let tree_count = node_ids.len();
    BatchPredictor::new(ensemble, 1, table.into(), context)?.fill_matrix(
        tree_count,
        |batch, out| {
            batch.traverse_trees(|index, _, assignments| {
                assignments
                    .for_each(|row, leaf| out[row * tree_count + index] = node_ids[index][leaf]);
            })?;
            Ok(())
        },
    )
}
