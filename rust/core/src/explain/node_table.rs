//! Statistics of the nodes of one tree, as arrays in preorder, which is scikit-learn's layout.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::criterion::{Entropy, Gini, Impurity};
use crate::data::{LeafRows, Table};
use crate::model::{Node, NodeRef, Tree};
use crate::predict::{BatchPredictor, TreeModel, require_averaged_leaves};
use crate::tasks::classification::ClassificationLoss;
use crate::tasks::regression::Regression;
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// The number of nodes in one task.
const CHUNK_NODES: usize = 4096;

/// The properties of a tree's nodes that can be computed from the tree alone.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeTable {
    /// The splits and leaves.
    pub nodes: Vec<Node>,
    /// The total weight of each node's rows, on a scale where one draw of the heaviest row is 1.
    pub weights: Vec<f64>,
    /// The weighted mean of the leaf vectors below each node.
    pub values: Array2<f64>,
    /// The weighted variance of the leaf vectors below each node, averaged over their columns.
    pub variances: Vec<f64>,
}

/// The properties of a tree's nodes that need the training rows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeStatistics {
    /// The number of distinct estimation rows in each node.
    pub row_counts: Vec<u32>,
    /// For a regression, each node's weighted mean loss, averaged over the outputs.
    pub impurities: Vec<f64>,
    /// For a regression, the mean or median of each output in each node.
    pub values: Array2<f64>,
}

/// Returns the nodes of one tree, with their weights and values.
pub fn compute_node_table(model: &dyn TreeModel, tree_index: usize) -> Result<NodeTable> {
    let tree = model.ensemble().require_tree(tree_index)?;
    let width = require_averaged_leaves(model, "a table of nodes")?;
    check_memory("the node values", &[tree.node_count(), width, 8])?;
    let nodes = tree.nodes();
    let [mut weights, mut variances] = [0; 2].map(|_| vec![0.0; nodes.len()]);
    let mut values = Array2::zeros((nodes.len(), width));
    // In reverse preorder, children come before their parent.
    for (index, &node) in nodes.iter().enumerate().rev() {
        match node {
            Node::Leaf(leaf) => {
                weights[index] = tree.leaf_weights.get(leaf);
                tree.leaves.for_each_term(leaf, |column, value| values[[index, column]] += value);
            }
            Node::Split { right, .. } => {
                let left = index + 1;
                weights[index] = weights[left] + weights[right];
                let fraction = weights[right] / weights[index];
                variances[index] =
                    variances[left] + (variances[right] - variances[left]) * fraction;
                for mut values in values.columns_mut() {
                    let difference = values[right] - values[left];
                    values[index] = values[left] + difference * fraction;
                    variances[index] +=
                        fraction * (1.0 - fraction) * difference * difference / width as f64;
                }
            }
        }
    }
    Ok(NodeTable { nodes, weights, values, variances })
}

/// Routes the estimation rows of one tree through it again, and summarises them in each node. The
/// impurities and values are empty unless the training `target` is provided.
pub fn compute_node_statistics(
    model: &dyn TreeModel,
    tree_index: usize,
    training_table: &Table,
    target: Option<&Regression>,
    context: &ExecutionContext,
) -> Result<NodeStatistics> {
    let ensemble = model.ensemble();
    let tree = ensemble.require_tree(tree_index)?;
    ensemble.check_training_rows(training_table, context)?;
    let sample = ensemble.sampler.draw_sample(tree_index);
    let single_tree = ensemble.select_tree(tree_index)?;
    let predictor = BatchPredictor::new(&single_tree, 1, training_table.into(), context)?;
    let leaves = predictor.fill_matrix(1, |batch, out| {
        batch.traverse_trees(|_, _, found| found.for_each(|row, leaf| out[row] = leaf as u32))?;
        Ok(())
    })?;
    let LeafRows { rows, starts } = LeafRows::group(
        &sample.list_estimation_rows(context.simd_level),
        |row| leaves[[row as usize, 0]] as usize,
        tree.leaf_count(),
    );
    let ranges = list_row_ranges(tree, &starts);
    let row_counts = ranges.iter().map(|range| range.len() as u32).collect();
    let Some(Regression { y, loss }) = target else {
        return Ok(NodeStatistics {
            row_counts,
            impurities: vec![],
            values: Array2::zeros((0, 0)),
        });
    };
    let row_count = training_table.row_count();
    ensure!(y.nrows() == row_count, "y has {} rows, but X has {row_count}", y.nrows());
    let mut impurities = vec![0.0; ranges.len()];
    let mut values = Array2::zeros((ranges.len(), y.ncols()));
    let weights: Vec<f64> = rows.iter().map(|&row| sample.weights[row as usize]).collect();
    for (column, mut values) in y.columns().into_iter().zip(values.axis_iter_mut(Axis(1))) {
        let outcomes: Vec<f64> = rows.iter().map(|&row| column[row as usize]).collect();
        let fit_nodes = |(): &mut (), ranges: &[Range<usize>]| -> Result<Vec<_>> {
            let fit_node = |range: &Range<usize>| {
                context.check_cancelled()?;
                Ok(loss.fit_constant(&outcomes[range.clone()], &weights[range.clone()]))
            };
            ranges.iter().map(fit_node).collect()
        };
        let chunks = context.map_without_progress(ranges.chunks(CHUNK_NODES), || (), fit_nodes)?;
        let nodes = values.iter_mut().zip(&mut impurities);
        for ((value, impurity), (prediction, mean_loss)) in nodes.zip(chunks.into_iter().flatten())
        {
            (*value, *impurity) = (prediction, *impurity + mean_loss / y.ncols() as f64);
        }
    }
    Ok(NodeStatistics { row_counts, impurities, values })
}

/// Returns the impurity of each row of class probabilities, summed over the outputs.
pub fn compute_class_impurities(
    probabilities: ArrayView2<f64>,
    loss: ClassificationLoss,
) -> Array1<f64> {
    /// A class's share of the score of a pure node, minus its term in the score of this node.
    fn compute_term<I: Impurity>(probability: f64) -> f64 {
        if probability == 0.0 {
            return 0.0;
        }
        let pure_term = probability * I::compute_class_term(1.0);
        I::GAIN_SCALE * (pure_term - I::compute_class_term(probability))
    }
    let compute_term = match loss {
        ClassificationLoss::Gini => compute_term::<Gini>,
        ClassificationLoss::Entropy => compute_term::<Entropy>,
    };
    probabilities.outer_iter().map(|row| row.iter().copied().map(compute_term).sum()).collect()
}

/// Returns the rows of each node in preorder, given the index at which each leaf's rows start.
fn list_row_ranges(tree: &Tree, starts: &[u32]) -> Vec<Range<usize>> {
    let mut ranges = Vec::with_capacity(tree.node_count());
    let mut stack = vec![(tree.root(), 0..starts[tree.leaf_count()] as usize)];
    while let Some((node, range)) = stack.pop() {
        if let NodeRef::Split(index) = node {
            // The right child's index is that of its first leaf.
            let split = tree.splits.get(index);
            let middle = starts[split.left as usize + 1] as usize;
            stack.push((split.child(true), middle..range.end));
            stack.push((split.child(false), range.start..middle));
        }
        ranges.push(range);
    }
    ranges
}
