//! The kernel for a node of three or four rows.
//!
//! Such a node has at most seven partitions, whose gains fit in one vector and do not depend on the
//! feature. A split then only has to look up the gain of its partition. A partition is numbered by
//! the rows that it separates from row 0: bit `i - 1` is set for row `i`.

use fearless_simd::{Simd, f32x8, f64x8, i32x4, i32x8, prelude::*};

use super::feature_batch::CandidateFeature;
use super::group_kernels::Block;
use super::group_keys::{GroupKeys, PackedNode};
use super::group_search::SLOTS;
use crate::criterion::{GainUnits, TreeWeights};

pub(super) const MAX_SUBSET_ROWS: usize = 4;
/// The most candidates in a batch. Four of them give two blocks.
pub(super) const MAX_SUBSET_SLOTS: usize = 16;

/// The scaled gain of each partition of a node, or 0 if a child would be empty.
pub(super) struct SubsetGains<S: Simd> {
    gains: f32x8<S>,
    pub units: GainUnits,
}

impl<S: Simd> SubsetGains<S> {
    /// Computes `factor` times the decrease in the squared error of `values`. A node of three `rows`
    /// repeats the first. Returns `None` if the gains are too small for `f64`.
    #[inline(always)]
    pub fn compute(
        simd: S,
        (rows, row_count): ([u32; MAX_SUBSET_ROWS], usize),
        (values, factor): ([f64; MAX_SUBSET_ROWS], f64),
        weights: &TreeWeights,
    ) -> Option<Self> {
        let mut row_weights = rows.map(|row| weights.values[row as usize] * weights.inverse_unit);
        row_weights[3] *= f64::from(row_count as i32 - 3);
        let zero = f64x8::splat(simd, 0.0);
        let (mut near_weight, mut far_weight) = (zero + row_weights[0], zero);
        let (mut near_sum, mut far_sum) = (zero, zero);
        for row in 1..MAX_SUBSET_ROWS {
            let is_far = f64x8::from_fn(simd, |subset| (subset >> (row - 1) & 1) as f64);
            let (weight, difference) = (row_weights[row], values[row] - values[0]);
            let (far, near) = (is_far * weight, (zero + 1.0 - is_far) * weight);
            (near_weight, far_weight) = (near_weight + near, far_weight + far);
            (near_sum, far_sum) = (near_sum + near * difference, far_sum + far * difference);
        }
        let contrast = far_sum * near_weight - near_sum * far_weight;
        // The weights are at least 1, so the limit affects only an empty child.
        let gains = contrast * contrast / (near_weight * far_weight).max(0.5);
        let max_gain = gains.reduce_max();
        if max_gain < 1e-200 {
            return None;
        }
        let unit = max_gain * factor * weights.unit / near_weight[0];
        let units = GainUnits { unit, max_gain: 1.0, min_precise_gain: 0.0 };
        let gains = (gains * max_gain.recip()).max(units.get_floor());
        let gains = far_weight.simd_gt(0.0).select(gains, zero).to_array();
        Some(Self { gains: f32x8::from_fn(simd, |subset| gains[subset] as f32), units })
    }

    /// Writes the gains and the IDs of the splits of `candidates` to `blocks`. Returns their number,
    /// and the largest gains.
    #[inline(always)]
    pub fn score_splits(
        &self,
        node: &PackedNode,
        candidates: &[CandidateFeature],
        keys: &mut GroupKeys,
        blocks: &mut [Block; MAX_SUBSET_SLOTS / 2],
    ) -> (usize, i32x8<S>) {
        let simd = self.gains.simd;
        let (mut block_count, mut max_gains) = (0, i32x8::splat(simd, 0));
        keys.locations = SLOTS;
        for (index, blocks) in (0..candidates.len().div_ceil(4)).zip(blocks.as_chunks_mut::<2>().0)
        {
            // The unused lanes repeat the last candidate, and lose the tie.
            let get_candidate =
                |lane: usize| candidates[(4 * index + lane).min(candidates.len() - 1)];
            let group = [get_candidate(0), get_candidate(1), get_candidate(2), get_candidate(3)];
            let keys = keys.read_group(simd, node, index, group).0;
            let pairs = [keys[0].load(simd), keys[1].load(simd)];
            let ((first, second), (third, fourth)) = (pairs[0].split(), pairs[1].split());
            let slots = i32x4::load_array(simd, [0, 1, 2, 3]) + 4 * index as i32;
            let slot_ids = slots.combine(slots) << node.features.key_bits;
            for (Block { gains, ids, .. }, thresholds) in blocks.iter_mut().zip(pairs) {
                let is_first_right = thresholds.simd_lt(first.combine(first));
                // These are the indices of the four bytes of each gain.
                let mut indices = i32x8::splat(simd, 0x0302_0100);
                for (shift, keys) in [(2, second), (3, third), (4, fourth)] {
                    let is_far = thresholds.simd_lt(keys.combine(keys)) ^ is_first_right;
                    indices |= is_far.to_vector() & 0x0101_0101 << shift;
                }
                let bits = self.gains.swizzle_dyn(indices.to_bytes()).bitcast::<i32x8<S>>();
                (gains.0, ids.0, max_gains) =
                    (*bits, *(slot_ids | thresholds), max_gains.max(bits));
            }
            block_count += 2;
        }
        (block_count, max_gains)
    }
}
