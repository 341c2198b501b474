//! The trait that a split criterion implements.

use fearless_simd::{Simd, prelude::*};

use super::accumulator::{Accumulator, Mask, Reals};
use super::packed::{PackedStatistics, Packing};
use super::statistics::{PrefixSums, RESPONSE, RowStatistics};
use super::weights::{NodeRows, TreeWeights};

/// Computes the row statistics of a node, and scores its splits from their sums.
///
/// The methods refer to the node of the latest [`Self::write_statistics`]. The splitter adds the
/// limits on child sizes and the monotonic constraints.
///
/// The first four methods are required. The others add constraints, or enable faster searches.
pub(crate) trait Criterion: Clone + Send + Sync {
    /// Whether [`Self::fits_fixed_point`] can be true. Otherwise no `i32` search is compiled.
    const SUPPORTS_FIXED_POINT: bool = false;

    /// Whether [`PackedStatistics`] hold classes. Otherwise they hold residuals.
    const HAS_CLASSES: bool = false;

    /// Whether [`Self::select_rows`] is implemented. It makes large tables faster.
    const CAN_SELECT_ROWS: bool = false;

    /// Writes the `statistics` of a node. Returns false if it must be a leaf, for example because
    /// it is pure.
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool;

    /// Returns the channels that hold the weighted response, such as residuals or class
    /// indicators. The categories of a categorical feature are ordered by their means in these.
    fn list_response_channels(&self, statistics: &RowStatistics<f64>) -> Vec<usize>;

    /// Returns the factor that converts a gain to weight × impurity in the units of the target.
    fn gain_scale(&self) -> f64;

    /// Returns the scaled gains of eight splits. The result is
    /// unspecified where a child is empty.
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A>;

    /// Prepares for a new tree, whose root is the next node.
    fn start_tree(&mut self, _: &TreeWeights) {}

    /// Passes `visitor` the same criterion on a copy of the target, whose row `i` is `rows[i]`.
    fn select_rows<V: CriterionVisitor>(&self, _rows: &[u32], _visitor: V) -> V::Output {
        unreachable!("CAN_SELECT_ROWS is false")
    }

    /// Returns whether `i32` is likely to be precise enough for a node. If the best gain is less
    /// than [`GainUnits::min_precise_gain`](super::GainUnits), the search is repeated with `f64`.
    #[inline(always)]
    fn fits_fixed_point(&self, _node: &NodeRows) -> bool {
        false
    }

    /// Writes the `statistics` of a node that fits fixed point, in the faster, packed form.
    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        _: S,
        _: &NodeRows,
        _statistics: &mut PackedStatistics,
    ) -> Packing {
        Packing::Unsupported
    }

    /// Returns the splits that satisfy the criterion's own constraints, given packed statistics.
    /// It replaces [`Self::is_child_feasible`] and [`Self::filter_feasible_splits`].
    #[inline(always)]
    fn is_packed_split_feasible<S: Simd>(&self, sums: PrefixSums<S, i32>) -> Mask<S, i32> {
        Mask::<S, i32>::splat(sums.simd, true)
    }

    /// Returns `(channel, scale)` for monotonic constraints. A child's prediction differs from the
    /// node's by `scale` times the difference between their weighted means of `channel`. For two
    /// classes, the prediction is the probability of the second.
    fn monotonic_channel(&self) -> (usize, f64) {
        (RESPONSE, 1.0)
    }

    /// Returns whether [`GainUnits::max_gain`](super::GainUnits) is an upper bound on the gain. Otherwise it
    /// gives only the order of magnitude, and the search must not stop on reaching it.
    #[inline(always)]
    fn is_gain_bounded(&self) -> bool {
        true
    }

    /// Returns a value such that no split between the splits `start` and `end` of one feature gains
    /// more than the largest of this value and the gains of those two splits.
    ///
    /// This is the bound of the branch-and-bound search within histogram bins. Infinity and NaN are
    /// always correct, but make the search sort the rows of the interval.
    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        _end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        start.splat(f64::INFINITY)
    }

    /// Returns the lanes in which a child with the sums `child_sum(channel)` is allowed. The
    /// condition must be monotone: a feasible child stays feasible when rows are added to it.
    #[inline(always)]
    fn is_child_feasible<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        _child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Mask<S, A> {
        Mask::<S, A>::splat(sums.simd, true)
    }

    /// Returns the lanes of `candidates` whose splits satisfy the constraints that are not
    /// monotone. A lane is set in `candidates` only if its split could become the best so far, so
    /// the check for a set lane may be slow.
    #[inline(always)]
    fn filter_feasible_splits<S: Simd, A: Accumulator>(
        &self,
        _sums: PrefixSums<S, A>,
        _gains: Reals<S, A>,
        candidates: Mask<S, A>,
    ) -> Mask<S, A> {
        candidates
    }

    /// Returns whether a feature with up to `key_count` distinct values is searched with
    /// [`Self::compute_sorted_gains`] instead of [`Self::compute_gain`]. That search calls
    /// neither [`Self::is_child_feasible`] nor [`Self::filter_feasible_splits`].
    #[inline(always)]
    fn uses_sorted_scan<A: Accumulator>(&self, _: &RowStatistics<A>, _key_count: usize) -> bool {
        false
    }

    /// Sets `gains[i]` to the gain, not scaled, of sending the rows at `order[..=i]` left.
    fn compute_sorted_gains<A: Accumulator>(
        &mut self,
        _statistics: &RowStatistics<A>,
        _order: &[u32],
        _gains: &mut Vec<f64>,
    ) {
    }

    /// Sets `values[i]` to the predictions of the two children that [`Self::compute_sorted_gains`]
    /// scores at `i`, minus the node's. Monotonic constraints in a sorted scan need it.
    fn compute_sorted_values(&mut self, _order: &[u32], _values: &mut Vec<[f64; 2]>) {
        unreachable!("this criterion does not use the sorted scan with monotonic constraints")
    }

    /// Returns a value for each of `rows` and a factor, if the gain of any split of those rows is
    /// that factor times the decrease in the values' squared error. It makes tiny nodes faster.
    #[inline(always)]
    fn read_as_outcomes(&self, _rows: [u32; 4]) -> Option<([f64; 4], f64)> {
        None
    }

    /// Returns the gain of splitting a node of two rows, which is 0 only if the node is pure.
    /// `None` means that the general search must be used.
    #[inline(always)]
    fn compute_pair_gain(&self, _rows: [u32; 2], _: &TreeWeights) -> Option<f64> {
        None
    }
}

/// A closure that is generic over the criterion, so that the criterion can borrow local data.
pub(crate) trait CriterionVisitor {
    type Output;

    fn visit(self, criterion: impl Criterion) -> Self::Output;
}
