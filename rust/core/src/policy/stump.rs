//! The best *stump* of a node: a tree that has one split.

use super::node::{Candidate, SearchNode, add_to, find_max};
use super::subset::find_best_subset;
use crate::util::{ExecutionContext, Result};

pub(super) fn find_best_stump(
    node: &SearchNode,
    context: &ExecutionContext,
) -> Result<Option<Candidate>> {
    let totals = node.sum_rewards();
    let search_ordering = |(): &mut (), index: usize| {
        let ordering = &node.orderings[index];
        let (counts, sums) = node.sum_by_key(ordering);
        let search = if ordering.is_categorical { search_subsets } else { search_thresholds };
        Ok(search(node, &totals, &counts, &sums).map(|(reward, is_left)| Candidate {
            value: reward - node.split_penalty,
            ordering: index,
            is_left,
        }))
    };
    Ok(Candidate::select_best(context.map(0..node.orderings.len(), || (), search_ordering)?))
}

/// The total reward of a stump, and whether each key goes left.
type Stump = Option<(f64, Vec<bool>)>;

fn search_thresholds(node: &SearchNode, totals: &[f64], counts: &[usize], sums: &[f64]) -> Stump {
    let (mut left_sums, mut left_count, mut best) = (vec![0.0; totals.len()], 0, None);
    for (key, (count, sums)) in counts.iter().zip(sums.chunks_exact(totals.len())).enumerate() {
        add_to(&mut left_sums, sums);
        left_count += count;
        let right_sums = totals.iter().zip(&left_sums).map(|(total, left)| total - left);
        let reward = find_max(left_sums.iter().copied()) + find_max(right_sums);
        if node.is_feasible(left_count) && best.is_none_or(|(best, _)| reward > best) {
            best = Some((reward, key));
        }
    }
    best.map(|(reward, last_key)| (reward, (0..counts.len()).map(|key| key <= last_key).collect()))
}

fn search_subsets(node: &SearchNode, totals: &[f64], counts: &[usize], sums: &[f64]) -> Stump {
    let search_pair = |[a, b]: [usize; 2]| {
        let gains: Vec<_> = sums.chunks_exact(totals.len()).map(|sums| sums[a] - sums[b]).collect();
        let (gain, is_left) = find_best_subset(&gains, counts, node.min_leaf_size)?;
        Some((totals[b] + gain, is_left))
    };
    let stumps = node.list_action_pairs().into_iter().filter_map(search_pair);
    stumps.reduce(|best, stump| if stump.0 > best.0 { stump } else { best })
}
