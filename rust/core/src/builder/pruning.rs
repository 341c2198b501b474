//! Minimal cost-complexity pruning, the `ccp_alpha` of scikit-learn.
//!
//! Pruning minimises `impurity + α × number of leaves`. Each split adds one leaf, so a connected
//! set of splits is worth keeping while its mean gain exceeds α. The *effective alpha* of a split
//! is the smallest α at which it is removed, and is never larger than its parent's.
//!
//! Instead of removing the weakest link repeatedly, all effective alphas are computed at once, in
//! O(n log n) time for n splits. They are the isotonic regression of the gains on the tree, which
//! is found by pooling adjacent violators:
//!
//! 1. Each split starts as a *block* of its own. A block is a connected set of splits, stored in a
//!    union-find structure whose representative is the block's topmost split.
//! 2. Take the block with the highest mean gain that is not final. If it contains the root, or its
//!    parent's block is final, it becomes final. Otherwise, merge it into its parent's block.
//! 3. When all blocks are final, the effective alpha of a split is the mean gain of its block.

use std::collections::BinaryHeap;

use super::topology::TreeTopology;
use crate::data::LeafRows;
use crate::model::{NodeRef, Split, iter_preorder};
use crate::splitter::GAIN_TOLERANCE;
use crate::util::{Result, ensure};

/// Returns the effective alpha of each split: the smallest cost per leaf at which cost-complexity
/// pruning removes it, in the units of `gains`.
///
/// `parents[i]` is the index of the parent of split `i`, and must be less than `i`. Split 0 is the
/// root, so `parents[0]` is ignored.
pub fn compute_pruning_alphas(parents: &[usize], gains: &[f64]) -> Result<Vec<f64>> {
    ensure!(
        parents.len() == gains.len(),
        "parents and gains must have the same length, but have lengths {} and {}",
        parents.len(),
        gains.len()
    );
    for (index, &parent) in parents.iter().enumerate().skip(1) {
        ensure!(parent < index, "parents[{index}] must be less than {index}, but is {parent}");
    }
    Ok(compute_effective_alphas(parents, gains))
}

/// Implements [`compute_pruning_alphas`] for arguments that are known to be valid.
fn compute_effective_alphas(parents: &[usize], gains: &[f64]) -> Vec<f64> {
    // The `(gain sum, split count)` of each block, at the index of its representative.
    let mut blocks: Vec<(f64, f64)> = gains.iter().map(|&gain| (gain.max(0.0), 1.0)).collect();
    let mut merged_into: Vec<_> = (0..gains.len()).collect();
    let mut is_final = vec![false; gains.len()];
    let find_block = |merged_into: &mut [usize], mut index: usize| {
        while merged_into[index] != index {
            merged_into[index] = merged_into[merged_into[index]];
            index = merged_into[index];
        }
        index
    };
    // Non-negative floats have the same order as their bit patterns. `abs` clears the sign of -0.0.
    let to_mean_bits =
        |(gain_sum, split_count): (f64, f64)| (gain_sum / split_count).abs().to_bits();
    let mut heap: BinaryHeap<_> =
        blocks.iter().map(|&block| to_mean_bits(block)).zip(0..).collect();
    while let Some((mean_bits, block)) = heap.pop() {
        // Merging leaves stale elements in the heap.
        if merged_into[block] != block
            || is_final[block]
            || mean_bits != to_mean_bits(blocks[block])
        {
            continue;
        }
        let parent = if block == 0 { 0 } else { find_block(&mut merged_into, parents[block]) };
        if block == 0 || is_final[parent] {
            is_final[block] = true;
        } else {
            merged_into[block] = parent;
            blocks[parent] =
                (blocks[parent].0 + blocks[block].0, blocks[parent].1 + blocks[block].1);
            heap.push((to_mean_bits(blocks[parent]), parent));
        }
    }
    (0..gains.len())
        .map(|index| f64::from_bits(to_mean_bits(blocks[find_block(&mut merged_into, index)])))
        .collect()
}

/// Removes the splits whose effective alpha is at most `alpha`, and renumbers the remaining nodes.
pub(super) fn prune_tree(tree: &mut TreeTopology, alpha: f64) {
    // List the splits in preorder, so that each comes after its parent.
    let (mut preorder, mut parents, mut ancestors) = (vec![], vec![], vec![]);
    for (node, depth) in iter_preorder(&tree.splits) {
        if let NodeRef::Split(index) = node {
            ancestors.truncate(depth);
            parents.push(ancestors.last().copied().unwrap_or(0));
            ancestors.push(preorder.len());
            preorder.push(index);
        }
    }
    let gains: Vec<f64> = preorder.iter().map(|&index| tree.gains[index]).collect();
    let mut is_kept = vec![false; preorder.len()];
    for (&index, effective_alpha) in preorder.iter().zip(compute_effective_alphas(&parents, &gains))
    {
        is_kept[index] = effective_alpha > alpha * (1.0 + GAIN_TOLERANCE);
    }

    // List the pruned tree in preorder, with `None` for a leaf. The rows of a subtree are
    // contiguous, so a new leaf starts where the first leaf of the removed subtree did.
    let (mut nodes, mut kept_gains, mut starts) = (vec![], vec![], vec![]);
    let mut stack = vec![(NodeRef::root(&tree.splits), 0)];
    while let Some((node, first_leaf)) = stack.pop() {
        match node {
            NodeRef::Split(index) if is_kept[index] => {
                let split = tree.splits[index];
                nodes.push(Some(split));
                kept_gains.push(tree.gains[index]);
                stack.extend([
                    (split.child(true), split.left + 1),
                    (split.child(false), first_leaf),
                ]);
            }
            _ => {
                nodes.push(None);
                starts.push(tree.leaf_rows.starts[first_leaf as usize]);
            }
        }
    }
    starts.push(tree.leaf_rows.rows.len() as u32);
    tree.leaf_rows = LeafRows { rows: std::mem::take(&mut tree.leaf_rows.rows), starts };
    tree.splits = Split::from_preorder(&nodes);
    tree.gains.truncate(kept_gains.len());
    let indices = iter_preorder(&tree.splits).filter_map(|(node, _)| node.split_index());
    indices.zip(kept_gains).for_each(|(index, gain)| tree.gains[index] = gain);
}
