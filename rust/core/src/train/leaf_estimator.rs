//! The extension point that computes leaf values.

use crate::data::LeafRows;
use crate::model::{Leaves, Tree};
use crate::sampling::Sample;

/// Returns whether each of two sibling nodes is valid, from their estimation rows and the weight of
/// every row of the data set.
pub(crate) type ChildValidator<'a> = Box<dyn Fn([&[u32]; 2], &[f64]) -> [bool; 2] + 'a>;

/// What is needed to clip the leaves of one tree to its monotonic constraints.
pub(crate) struct ClippingContext<'a> {
    /// `monotonic_cst`.
    pub directions: &'a [i8],
    pub leaf_rows: &'a LeafRows,
    pub sample: &'a Sample,
    /// The length of a leaf's vector.
    pub leaf_width: usize,
    /// The tree's index in the whole forest.
    pub tree_index: usize,
}

/// How one kind of forest computes its leaf values. It is called once for each tree.
pub(crate) trait LeafEstimator: Sync {
    /// Computes the vector of each leaf from the leaf's estimation rows.
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves;

    /// Computes the sparse `distributions` of a [`Tree`](crate::Tree), if the kind has any.
    fn estimate_distributions(&self, _: &LeafRows, _: &Sample) -> Option<Leaves> {
        None
    }

    /// Makes the leaves satisfy the monotonic constraints. The default suits leaves that are means.
    fn clip_leaves(&self, tree: &mut Tree, context: &ClippingContext) {
        tree.clip_leaf_means(context.directions, context.leaf_width);
    }

    /// Returns any kind-specific constraint that
    /// [`HonestPruning::Degenerate`](crate::HonestPruning::Degenerate) enforces in a tree whose
    /// estimation rows are `root_rows`.
    fn create_child_validator(
        &self,
        _root_rows: &[u32],
        _weights: &[f64],
    ) -> Option<ChildValidator<'_>> {
        None
    }
}

/// Returns the `starts` and `indices` of [`Leaves::Members`], in which `to_index(row)` is listed as
/// many times as the row was drawn.
pub(crate) fn list_leaf_members(
    leaf_rows: &LeafRows,
    sample: &Sample,
    to_index: impl Fn(u32) -> u32,
) -> (Vec<u32>, Vec<u32>) {
    let member_count = leaf_rows.rows.iter().map(|&row| sample.draw_count(row) as usize).sum();
    let mut starts = Vec::with_capacity(leaf_rows.leaf_count() + 1);
    let mut indices = Vec::with_capacity(member_count);
    starts.push(0);
    for rows in leaf_rows.iter() {
        for &row in rows {
            indices.extend(std::iter::repeat_n(to_index(row), sample.draw_count(row) as usize));
        }
        starts.push(indices.len() as u32);
    }
    (starts, indices)
}
