//! Clipping leaf values so that a tree satisfies its monotonic constraints, as in scikit-learn.
//!
//! At a split on a constrained feature, the midpoint of the children's means is an upper bound for
//! the leaves of one subtree and a lower bound for those of the other. The splitter checks these
//! bounds only for splits on constrained features, and honest leaves are estimated from other rows.
//! The bounds are therefore recomputed from the final leaf values, and each leaf is clipped to
//! them.

use crate::model::{Leaves, NodeRef, Tree};
use crate::splitter::MonotonicBounds;
use crate::util::{compute_weighted_mean, compute_weighted_median};

/// The target whose predictions `monotonic_cst` constrains.
#[derive(Clone, Copy)]
pub(crate) struct MonotonicTarget<'a> {
    /// The value of each row.
    pub y: &'a [f64],
    /// Whether a node predicts the median of its rows. Otherwise it predicts their mean.
    pub uses_medians: bool,
}

impl MonotonicTarget<'_> {
    /// Returns the prediction of a node with these `rows`. `weights` is indexed by row.
    #[inline(never)]
    pub fn compute_node_value(self, rows: &[u32], weights: &[f64]) -> f64 {
        if self.uses_medians {
            let pairs = rows.iter().map(|&row| (self.y[row as usize], weights[row as usize]));
            return compute_weighted_median(&mut pairs.collect::<Vec<_>>());
        }
        compute_weighted_mean(rows.iter().copied(), self.y, weights, self.y[rows[0] as usize])
    }
}

impl Tree {
    /// Clips leaves that are means to the bounds that `directions`, or `monotonic_cst`, implies.
    ///
    /// `width` is the number of values in a leaf: 1 for regression, or 2 for the probabilities of
    /// two classes. In that case the constraint applies to the probability of the second class.
    pub(crate) fn clip_leaf_means(&mut self, directions: &[i8], width: usize) {
        let mut values = vec![0.0; self.leaf_count()];
        for (leaf, value) in values.iter_mut().enumerate() {
            self.leaves.for_each_term(leaf, |index, term| {
                *value += if index + 1 == width { term } else { 0.0 }
            });
        }
        // Compute the weighted means of each split's children, from the leaves upwards.
        let mut child_means = vec![[0.0; 2]; self.splits.len()];
        self.fold(
            |leaf| (self.leaf_weights.get(leaf), values[leaf]),
            |index, (left_weight, left_mean), (right_weight, right_mean)| {
                child_means[index] = [left_mean, right_mean];
                let weight = left_weight + right_weight;
                (weight, left_mean + (right_mean - left_mean) * (right_weight / weight))
            },
        );
        self.clip_leaf_values(directions, &mut values, |index| child_means[index]);
        if width == 2 {
            values = values
                .into_iter()
                .flat_map(|probability| [1.0 - probability, probability])
                .collect();
        }
        self.leaves = Leaves::Dense { width, values };
    }

    /// Propagates the bounds from the root downwards, and clips `values`, which has one for each
    /// leaf. `get_child_values(index)` is called for each split on a constrained feature.
    pub(crate) fn clip_leaf_values(
        &self,
        directions: &[i8],
        values: &mut [f64],
        get_child_values: impl Fn(usize) -> [f64; 2],
    ) {
        let mut stack = vec![(self.root(), MonotonicBounds::default())];
        while let Some((node, bounds)) = stack.pop() {
            match node {
                NodeRef::Leaf(leaf) => {
                    values[leaf] = values[leaf].clamp(bounds.lower, bounds.upper)
                }
                NodeRef::Split(index) => {
                    let split = self.splits.get(index);
                    let children = [false, true].map(|is_right| split.child(is_right));
                    let child_bounds = match directions[split.feature()] {
                        0 => [bounds; 2],
                        direction => bounds.compute_child_bounds(
                            direction,
                            split.threshold == f64::INFINITY,
                            get_child_values(index),
                        ),
                    };
                    stack.extend(children.into_iter().zip(child_bounds));
                }
            }
        }
    }
}
