//! Monotonic constraints on whole distributions.
//!
//! Clipping a leaf's outcomes to one range, as for a mean, would remove their spread. Instead each
//! leaf is replaced by its quantiles at equally spaced levels, and each level is clipped by itself.
//! The bound between the children of a constrained split is the node's own quantile at that level.
//! A tree's distribution is then stochastically monotonic in the feature, and so is a mixture of
//! trees. Every quantile of the forest, and its mean, therefore satisfies the constraint.

use std::f64::consts::GOLDEN_RATIO;

use super::distribution::ConditionalDistribution;
use crate::model::Tree;
use crate::train::ClippingContext;

/// The number of quantiles in each leaf.
const LEVEL_COUNT: usize = 16;

/// Returns the `starts` and `indices` of leaves whose members are the ranks of clipped quantiles.
pub(super) fn clip_leaf_quantiles(
    tree: &Tree,
    row_ranks: &[u32],
    context: &ClippingContext,
) -> (Vec<u32>, Vec<u32>) {
    let ClippingContext { directions, leaf_rows, sample, tree_index, .. } = *context;
    // Multiples of the golden ratio spread the trees' levels evenly, which resolves the tails too.
    let shift = (0.5 + tree_index as f64 * GOLDEN_RATIO).fract();
    let find_quantile_ranks = |masses: &[(u32, f64)]| -> [f64; LEVEL_COUNT] {
        let mut masses = masses.to_vec();
        let distribution = ConditionalDistribution::new(&mut masses, &[], &[]);
        std::array::from_fn(|level| {
            let rank = distribution.find_quantile_rank((level as f64 + shift) / LEVEL_COUNT as f64);
            rank.expect("a node has positive weight").into()
        })
    };
    let mut leaf_ranks = vec![[0.0; LEVEL_COUNT]; tree.leaf_count()];
    let mut split_ranks = vec![[0.0; LEVEL_COUNT]; tree.splits.len()];
    tree.fold(
        |leaf| {
            let to_mass = |&row: &u32| (row_ranks[row as usize], sample.weights[row as usize]);
            let mut masses: Vec<_> = leaf_rows.get(leaf).iter().map(to_mass).collect();
            masses.sort_by_key(|&(rank, _)| rank);
            leaf_ranks[leaf] = find_quantile_ranks(&masses);
            masses
        },
        |index, mut masses, right_masses| {
            // A stable sort merges two sorted runs in linear time.
            masses.extend(right_masses);
            masses.sort_by_key(|&(rank, _)| rank);
            if directions[tree.splits.get(index).feature()] != 0 {
                split_ranks[index] = find_quantile_ranks(&masses);
            }
            masses
        },
    );
    let mut members = vec![[0; LEVEL_COUNT]; tree.leaf_count()];
    for level in 0..LEVEL_COUNT {
        let mut ranks: Vec<_> = leaf_ranks.iter().map(|ranks| ranks[level]).collect();
        tree.clip_leaf_values(directions, &mut ranks, |index| [split_ranks[index][level]; 2]);
        members.iter_mut().zip(ranks).for_each(|(members, rank)| members[level] = rank as u32);
    }
    let starts = (0..=members.len()).map(|leaf| (leaf * LEVEL_COUNT) as u32).collect();
    (starts, members.into_flattened())
}
