//! Deriving trees from those of a *template* forest that has a lower `min_samples_split`.
//!
//! A node's split depends only on its rows and on its path from the root. Removing the splits of
//! small nodes therefore gives exactly the tree that a new split search would build.

use crate::builder::TreeTopology;
use crate::data::Fingerprint;
use crate::model::{Tree, TreeEnsemble};
use crate::params::ForestParams;
use crate::sampling::Sampler;
use crate::traversal::RowRouter;
use crate::util::{Result, ensure};

/// Fails unless the first `tree_count` trees of a fit can be derived from `template`.
pub(super) fn check_template(
    template: &TreeEnsemble,
    fingerprint: Fingerprint,
    sampler: &Sampler,
    params: &ForestParams,
    tree_count: usize,
) -> Result<()> {
    ensure!(
        (template.fingerprint, &template.sampler) == (Some(fingerprint), sampler)
            && template.trees.len() >= tree_count,
        "the template must have the same training rows and sampling parameters, and at least \
         {tree_count} trees"
    );
    ensure!(
        params.honesty.is_none()
            && (params.tree.max_leaf_nodes, params.tree.ccp_alpha) == (None, 0.0),
        "a template cannot be combined with honesty, max_leaf_nodes or ccp_alpha"
    );
    Ok(())
}

/// Returns `tree` without the splits that fewer than `min_samples_split` of `rows` reach.
pub(super) fn truncate_tree(
    tree: &Tree,
    router: &mut RowRouter,
    rows: Vec<u32>,
    min_samples_split: usize,
) -> TreeTopology {
    let validate_children =
        |[left, right]: [&[u32]; 2]| [left.len() + right.len() >= min_samples_split; 2];
    let (splits, mut leaf_rows) = router.route_and_prune(
        &tree.splits.to_vec(),
        &tree.category_order,
        rows,
        validate_children,
    );
    // Leaf values are summed in row order, which must match that of a new search bit for bit.
    for bounds in leaf_rows.starts.windows(2) {
        leaf_rows.rows[bounds[0] as usize..bounds[1] as usize].sort_unstable();
    }
    TreeTopology {
        splits,
        category_order: tree.category_order.clone(),
        gains: vec![],
        leaf_rows,
        float32_ties: tree.float32_ties.clone(),
    }
}
