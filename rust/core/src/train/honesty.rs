//! Honest estimation: repopulating a tree's leaves with rows that did not choose its splits.

use super::leaf_estimator::LeafEstimator;
use crate::builder::TreeTopology;
use crate::params::{HonestPruning, TreeParams};
use crate::sampling::Sample;
use crate::traversal::RowRouter;

/// Replaces the rows in the leaves of `topology` by the sample's estimation rows, and prunes the
/// leaves that `pruning` rejects.
pub(super) fn repopulate_leaves(
    topology: &mut TreeTopology,
    router: &mut RowRouter,
    sample: &Sample,
    leaf_estimator: &dyn LeafEstimator,
    pruning: HonestPruning,
    params: &TreeParams,
) {
    let rows = sample.list_estimation_rows(router.simd_level);
    let validator = match pruning {
        HonestPruning::Degenerate => leaf_estimator.create_child_validator(&rows, &sample.weights),
        _ => None,
    };
    let validate_children = |children: [&[u32]; 2]| {
        let min_rows = match pruning {
            HonestPruning::Empty => 1,
            HonestPruning::Degenerate => {
                params.min_child_rows(children[0].len() + children[1].len())
            }
            HonestPruning::Never => 0,
        };
        let are_valid =
            validator.as_ref().map_or([true; 2], |validate| validate(children, &sample.weights));
        [0, 1].map(|side| are_valid[side] && children[side].len() >= min_rows)
    };
    (topology.splits, topology.leaf_rows) =
        router.route_and_prune(&topology.splits, &topology.category_order, rows, validate_children);
}
