//! The root split of the best tree of depth 2.
//!
//! Each *root order* sorts the rows. One sweep in each direction then gives the values of both
//! children for every split in that order.

use super::node::{Candidate, Ordering, SearchNode};
use super::segment_tree::SegmentTree;
use super::sweep::compute_prefix_values;
use crate::util::{ExecutionContext, Result, check_memory};

/// With more categories, only prefixes in the order of each pair of actions are tried at the root.
const MAX_ENUMERATED_CATEGORIES: usize = 10;

pub(super) fn tries_every_root(ordering: &Ordering) -> bool {
    !ordering.is_categorical || ordering.key_count <= MAX_ENUMERATED_CATEGORIES
}

/// Returns the number of root orders of a feature, and the number of distinct ranks in each.
fn count_root_orders(node: &SearchNode, ordering: &Ordering) -> (usize, usize) {
    match (ordering.is_categorical, tries_every_root(ordering)) {
        (false, _) => (1, ordering.key_count),
        (true, true) => ((1 << (ordering.key_count - 1)) - 1, 2),
        (true, false) => (node.list_action_pairs().len(), ordering.key_count),
    }
}

/// Returns the rank of each key in a feature's root order number `index`.
fn rank_keys(node: &SearchNode, ordering: &Ordering, index: usize) -> Vec<usize> {
    let mut keys: Vec<_> = (0..ordering.key_count).collect();
    if !ordering.is_categorical {
        return keys;
    }
    if tries_every_root(ordering) {
        return keys.into_iter().map(|key| !(index + 1) >> key & 1).collect();
    }
    let ((counts, sums), [a, b]) = (node.sum_by_key(ordering), node.list_action_pairs()[index]);
    let get_mean_gain = |key: usize| {
        let sums = &sums[key * node.action_count..];
        (sums[a] - sums[b]) / counts[key] as f64
    };
    keys.sort_by(|&first, &second| get_mean_gain(first).total_cmp(&get_mean_gain(second)));
    let mut ranks = vec![0; keys.len()];
    keys.into_iter().enumerate().for_each(|(rank, key)| ranks[key] = rank);
    ranks
}

/// Estimates the number of segment tree updates in [`find_best_root`].
pub(super) fn estimate_root_work(node: &SearchNode) -> f64 {
    let key_counts = node.orderings.iter().map(|ordering| ordering.key_count as f64);
    let (total_keys, total_depth): (f64, f64) =
        (key_counts.clone().sum(), key_counts.map(|count| libm::log2(count) + 1.0).sum());
    let (row_count, ordering_count) = (node.row_count() as f64, node.orderings.len() as f64);
    let estimate_sweeps = |ordering| {
        let (order_count, rank_count) = count_root_orders(node, ordering);
        let with_rebuilds = row_count * ordering_count + rank_count as f64 * total_keys;
        2.0 * order_count as f64 * with_rebuilds.min(row_count * total_depth)
    };
    let chunk_count = node.list_action_pairs().len().div_ceil(4);
    chunk_count as f64 * node.orderings.iter().map(estimate_sweeps).sum::<f64>()
}

pub(super) fn find_best_root(
    node: &SearchNode,
    context: &ExecutionContext,
) -> Result<Option<Candidate>> {
    let row_bytes = 400 + 8 * node.action_count;
    check_memory("the policy search", &[context.thread_count(), node.row_count(), row_bytes])?;
    let mut tasks = vec![];
    for (index, ordering) in node.orderings.iter().enumerate() {
        tasks.extend((0..count_root_orders(node, ordering).0).map(|order| (index, order)));
    }
    let search_order = |tree: &mut SegmentTree, (index, order): (usize, usize)| {
        let ordering = &node.orderings[index];
        let ranks = rank_keys(node, ordering, order);
        let get_rank = |position: u32| ranks[ordering.keys[position as usize] as usize];
        let mut positions: Vec<_> = (0..node.row_count() as u32).collect();
        positions.sort_by_key(|&position| get_rank(position));
        let is_boundary = |&end: &usize| get_rank(positions[end - 1]) < get_rank(positions[end]);
        let left_counts: Vec<_> =
            (1..positions.len()).filter(is_boundary).filter(|&end| node.is_feasible(end)).collect();
        let right_counts: Vec<_> =
            left_counts.iter().rev().map(|end| positions.len() - end).collect();
        let reversed: Vec<_> = positions.iter().copied().rev().collect();
        let left = compute_prefix_values(node, (&positions, &left_counts), tree, context)?;
        let right = compute_prefix_values(node, (&reversed, &right_counts), tree, context)?;
        let values = left.iter().zip(right.iter().rev()).map(|(left, right)| left + right);
        let best = values.zip(left_counts).reduce(|a, b| if b.0 > a.0 { b } else { a });
        Ok(best.map(|(value, left_count)| Candidate {
            value: value - node.split_penalty,
            ordering: index,
            is_left: ranks.iter().map(|&rank| rank < get_rank(positions[left_count])).collect(),
        }))
    };
    Ok(Candidate::select_best(context.map(
        tasks.into_iter(),
        SegmentTree::default,
        search_order,
    )?))
}
