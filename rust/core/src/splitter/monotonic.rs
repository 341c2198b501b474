//! Monotonic constraints on the splits of one node, as in scikit-learn.
//!
//! A split on a constrained feature is feasible if its children's means are in the required order
//! and both lie within the node's bounds. The midpoint of the two means then becomes the upper
//! bound of one child's subtree and the lower bound of the other's. With absolute error, medians
//! replace the means.

use fearless_simd::{Simd, prelude::*};

use crate::criterion::{Accumulator, Mask, PrefixSums, Reals, WEIGHT};

/// The range of values that the leaves below a node may predict.
#[derive(Clone, Copy)]
pub(crate) struct MonotonicBounds {
    pub lower: f64,
    pub upper: f64,
}

impl Default for MonotonicBounds {
    fn default() -> Self {
        Self { lower: f64::NEG_INFINITY, upper: f64::INFINITY }
    }
}

impl MonotonicBounds {
    /// Returns the bounds of the left and right child, given their `means` and the `direction` of
    /// the constraint on the split's feature. A split that `separates_missing` values from all
    /// others implies no order.
    pub fn compute_child_bounds(
        self,
        direction: i8,
        separates_missing: bool,
        means: [f64; 2],
    ) -> [Self; 2] {
        let midpoint = means[0].midpoint(means[1]).clamp(self.lower, self.upper);
        let (below, above) = (Self { upper: midpoint, ..self }, Self { lower: midpoint, ..self });
        match if separates_missing { 0 } else { direction } {
            0 => [self, self],
            1.. => [below, above],
            _ => [above, below],
        }
    }
}

/// The monotonic constraints as they apply to one node.
pub(crate) struct MonotonicConstraint<'a> {
    /// `monotonic_cst`: for each feature, 1 for increasing, -1 for decreasing or 0 for neither.
    pub directions: &'a [i8],
    pub bounds: MonotonicBounds,
    /// The node's mean or median.
    pub node_value: f64,
}

impl MonotonicConstraint<'_> {
    /// Returns whether a split on a constrained `feature` is feasible, given how much the values of
    /// its left and right child exceed the node's.
    pub fn is_feasible(&self, feature: usize, [left, right]: [f64; 2]) -> bool {
        let bounds = self.bounds.lower..=self.bounds.upper;
        f64::from(self.directions[feature]) * (left - right) <= 0.0
            && [left, right].iter().all(|offset| bounds.contains(&(self.node_value + offset)))
    }

    /// Returns the lanes whose splits satisfy the constraints. `(channel, scale)` is the result of
    /// [`Criterion::monotonic_channel`](crate::criterion::Criterion::monotonic_channel).
    #[inline(always)]
    pub fn find_feasible_lanes<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        (channel, scale): (usize, f64),
        get_feature: &dyn Fn(usize) -> usize,
    ) -> Mask<S, A> {
        let directions =
            Reals::<S, A>::from_fn(sums.simd, |lane| self.directions[get_feature(lane)].into());
        let centred_sums = sums.centred_left(channel) * sums.splat(scale);
        let is_within_bounds = {
            #[inline(always)]
            |mean_differences: Reals<S, A>| {
                let means = mean_differences + sums.splat(self.node_value);
                means.simd_ge(sums.splat(self.bounds.lower))
                    & means.simd_le(sums.splat(self.bounds.upper))
            }
        };
        directions.simd_eq(sums.splat(0.0))
            | ((directions * centred_sums).simd_le(sums.splat(0.0))
                & is_within_bounds(centred_sums / sums.left(WEIGHT))
                & is_within_bounds(-centred_sums / sums.right(WEIGHT)))
    }
}
