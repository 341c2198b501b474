//! The nodes that rows pass through.

use super::per_tree::find_leaf_nodes;
use crate::data::Table;
use crate::model::{Node, Tree};
use crate::predict::TreeModel;
use crate::util::{ExecutionContext, Result, check_memory, ensure};

/// For each row, every node on its path through every tree, in compressed sparse row form.
#[derive(Clone, Debug, PartialEq)]
pub struct DecisionPaths {
    /// Row `i` has `nodes[starts[i]..starts[i + 1]]`.
    pub starts: Vec<usize>,
    /// Node indices, ascending within each row. Nodes are numbered in preorder, and the numbering
    /// continues from one tree to the next.
    pub nodes: Vec<u32>,
}

/// Returns the (parent, depth) of each node, in preorder.
fn list_parents(tree: &Tree) -> Vec<(u32, u32)> {
    let mut parents = vec![(0, 0); tree.node_count()];
    for (index, node) in tree.nodes().into_iter().enumerate() {
        if let Node::Split { right, .. } = node {
            let entry = (index as u32, parents[index].1 + 1);
            (parents[index + 1], parents[right]) = (entry, entry);
        }
    }
    parents
}

/// Returns the path of each row through each tree. This is scikit-learn's `decision_path`.
pub fn find_decision_paths(
    model: &dyn TreeModel,
    table: &Table,
    context: &ExecutionContext,
) -> Result<DecisionPaths> {
    let trees = &model.ensemble().trees;
    let node_count: usize = trees.iter().map(|tree| tree.node_count()).sum();
    ensure!(
        u32::try_from(node_count).is_ok(),
        "decision_path supports fewer than 2^32 nodes, but the model has {node_count}"
    );
    let typical_depth = trees[0].node_count().ilog2() as usize;
    check_memory(
        "the decision paths",
        &[table.row_count(), trees.len(), typical_depth + 1, 2 * 12],
    )?;
    let tree_parents = context.map(trees.iter(), || (), |(), tree| Ok(list_parents(tree)))?;
    let leaves = find_leaf_nodes(model, table, context)?;

    let mut starts = vec![0];
    for row_leaves in leaves.rows() {
        let lengths = tree_parents
            .iter()
            .zip(row_leaves)
            .map(|(parents, &leaf)| parents[leaf as usize].1 + 1);
        starts.push(starts[starts.len() - 1] + lengths.sum::<u32>() as usize);
    }
    let mut nodes = vec![0; starts[table.row_count()]];
    let (mut ends, mut node_offset) = (starts.clone(), 0);
    // Process one tree at a time, so that its parent array stays in cache.
    for (parents, leaves) in tree_parents.iter().zip(leaves.columns()) {
        context.check_cancelled()?;
        for (end, &leaf) in ends.iter_mut().zip(leaves) {
            let (mut node, length) = (leaf, parents[leaf as usize].1 as usize + 1);
            for entry in nodes[*end..][..length].iter_mut().rev() {
                (*entry, node) = (node_offset + node, parents[node as usize].0);
            }
            *end += length;
        }
        node_offset += parents.len() as u32;
    }
    Ok(DecisionPaths { starts, nodes })
}
