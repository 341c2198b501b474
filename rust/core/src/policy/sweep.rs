//! The value of the best tree of depth 0 or 1 on each prefix of a sequence of rows.
//!
//! For two actions a and b, a row's *gain* is its reward for a minus that for b. A stump that
//! chooses a on the left earns the total reward of b plus the gains of its left child. The best
//! threshold is therefore at the largest prefix sum of the gains in key order, or at the smallest if
//! b is on the left. A segment tree keeps both in O(log n) for each row that is added. Its four
//! lanes are four pairs of actions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fearless_simd::{Simd, dispatch, f64x4, prelude::*};
use fearless_simd_macros::simd;

use super::node::{Ordering, SearchNode, add_to, find_max};
use super::segment_tree::{Segment, SegmentTree};
use super::subset::find_best_subset;
use crate::data::select_rows;
use crate::util::{ExecutionContext, Result, prefetch};

/// The number of updates that climb the segment tree together.
const BATCH_SIZE: usize = 64;
const PREFETCH_DISTANCE: usize = 16;

/// Returns the best value on `positions[..end]` for each of `ends`, which must be ascending.
pub(super) fn compute_prefix_values(
    node: &SearchNode,
    (positions, ends): (&[u32], &[usize]),
    tree: &mut SegmentTree,
    context: &ExecutionContext,
) -> Result<Vec<f64>> {
    let get_rewards = |position: &u32| node.get_rewards(*position as usize);
    let (mut sums, mut totals, mut start) = (vec![0.0; node.action_count], vec![], 0);
    for &end in ends {
        positions[start..end].iter().for_each(|position| add_to(&mut sums, get_rewards(position)));
        totals.extend_from_slice(&sums);
        start = end;
    }
    let totals = totals.chunks_exact(node.action_count);
    let mut values: Vec<_> = totals.clone().map(|sums| find_max(sums.iter().copied())).collect();
    for chunk in node.list_action_pairs().chunks(4) {
        let pairs: [_; 4] = std::array::from_fn(|lane| chunk[lane % chunk.len()]);
        let to_gains = |rewards: &[f64]| pairs.map(|[a, b]| rewards[a] - rewards[b]);
        let to_offsets = |totals: &[f64]| pairs.map(|[_, b]| totals[b] - node.split_penalty);
        let sweep = Sweep {
            positions,
            ends,
            gains: positions[..start].iter().map(get_rewards).map(to_gains).collect(),
            offsets: totals.clone().map(to_offsets).collect(),
            min_leaf_size: node.min_leaf_size,
        };
        for ordering in &node.orderings {
            context.check_cancelled()?;
            if ordering.is_categorical {
                (0..chunk.len())
                    .try_for_each(|lane| sweep.try_subsets(ordering, lane, &mut values, context))?;
            } else {
                dispatch!(context.simd_level, simd => sweep.try_thresholds(simd, ordering, tree, &mut values));
            }
        }
    }
    Ok(values)
}

/// The sequence, for four pairs of actions.
struct Sweep<'a> {
    positions: &'a [u32],
    ends: &'a [usize],
    /// The gains of each of `positions`.
    gains: Vec<[f64; 4]>,
    /// For each of `ends`, the value of a stump that chooses b on both sides.
    offsets: Vec<[f64; 4]>,
    min_leaf_size: usize,
}

impl Sweep<'_> {
    /// Raises each of `values` to that of the best stump on a numeric feature.
    #[simd]
    fn try_thresholds<S: Simd>(
        &self,
        simd: S,
        ordering: &Ordering,
        tree: &mut SegmentTree,
        values: &mut [f64],
    ) {
        tree.reset(ordering.key_count);
        // With few prefixes, it is faster to rebuild the tree for each than to update it by row.
        let is_rebuilt =
            self.ends.len() * ordering.key_count < 4 * self.gains.len() * tree.level_count();
        let mut elements = Elements::new(ordering.key_count, self.min_leaf_size);
        let keys = select_rows(&ordering.keys, self.positions);
        // `pending` has the index of each prefix that awaits its root, and that of its last update.
        let (mut indices, mut segments, mut pending, mut start) = (vec![], vec![], vec![], 0);
        for (index, &end) in self.ends.iter().enumerate() {
            for row in start..end {
                let upcoming_key = keys.get(row + PREFETCH_DISTANCE).copied().unwrap_or(0);
                prefetch(elements.sums[upcoming_key as usize].as_ptr().addr());
                elements.add_row(
                    keys[row] as usize,
                    self.gains[row],
                    #[inline(always)]
                    |key, segment| {
                        if is_rebuilt {
                            tree.set_element(key, segment);
                        } else {
                            indices.push(key);
                            segments.push(segment);
                        }
                    },
                );
            }
            start = end;
            if is_rebuilt {
                let value = compute_stump_value(simd, &tree.rebuild(simd), self.offsets[index]);
                values[index] = values[index].max(value);
                continue;
            }
            pending.push((index, segments.len() - 1));
            if segments.len() >= BATCH_SIZE || index + 1 == self.ends.len() {
                tree.apply_each(simd, &mut indices, &mut segments);
                for (index, update) in pending.drain(..) {
                    let value = compute_stump_value(simd, &segments[update], self.offsets[index]);
                    values[index] = values[index].max(value);
                }
                indices.clear();
                segments.clear();
            }
        }
    }

    /// Like [`Self::try_thresholds`], for a categorical feature and one pair of actions.
    fn try_subsets(
        &self,
        ordering: &Ordering,
        lane: usize,
        values: &mut [f64],
        context: &ExecutionContext,
    ) -> Result<()> {
        let (mut gains, mut counts) = (vec![0.0; ordering.key_count], vec![0; ordering.key_count]);
        // The total gain and row count of the categories whose gain is positive.
        let (mut left_gain, mut left_count, mut start) = (0.0, 0, 0);
        for ((&end, offsets), best) in self.ends.iter().zip(&self.offsets).zip(values) {
            for (&position, row_gains) in
                self.positions[start..end].iter().zip(&self.gains[start..])
            {
                let key = ordering.keys[position as usize] as usize;
                let (old, new): (f64, f64) = (gains[key], gains[key] + row_gains[lane]);
                left_gain += new.max(0.0) - old.max(0.0);
                left_count += usize::from(new > 0.0) * (counts[key] + 1);
                left_count -= usize::from(old > 0.0) * counts[key];
                (gains[key], counts[key]) = (new, counts[key] + 1);
            }
            start = end;
            if offsets[lane] + left_gain <= *best {
                continue;
            }
            if left_count.min(end - left_count) >= self.min_leaf_size {
                *best = offsets[lane] + left_gain;
            } else if let Some((gain, _)) = find_best_subset(&gains, &counts, self.min_leaf_size) {
                *best = best.max(offsets[lane] + gain);
                context.check_cancelled()?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn compute_stump_value<S: Simd>(simd: S, segment: &Segment, offsets: [f64; 4]) -> f64 {
    let right_gains = f64x4::load_array(simd, segment.sum) - f64x4::load_array(simd, segment.min);
    let gains = f64x4::load_array(simd, segment.max).max(right_gains);
    (gains + f64x4::load_array(simd, offsets)).reduce_max()
}

/// The elements of a segment tree: the total gains of each key, and whether a split may follow it.
struct Elements {
    sums: Vec<[f64; 4]>,
    /// The keys of the rows that must stay in the left child, and in the right child.
    lowest_keys: BinaryHeap<usize>,
    highest_keys: BinaryHeap<Reverse<usize>>,
    /// The keys that are the last of a feasible left child.
    feasible_keys: Range<usize>,
    min_leaf_size: usize,
}

impl Elements {
    fn new(key_count: usize, min_leaf_size: usize) -> Self {
        let (lowest_keys, highest_keys) = Default::default();
        let sums = vec![[0.0; 4]; key_count];
        Self { sums, lowest_keys, highest_keys, feasible_keys: 0..0, min_leaf_size }
    }

    /// Emits each element that the row changes. Each end of `feasible_keys` moves outwards by at
    /// most one row, and a key that has no rows need not be feasible.
    #[inline(always)]
    fn add_row(&mut self, key: usize, gains: [f64; 4], mut emit: impl FnMut(usize, Segment)) {
        add_to(&mut self.sums[key], &gains);
        if !self.feasible_keys.contains(&key) {
            keep_smallest(&mut self.lowest_keys, key, self.min_leaf_size);
            keep_smallest(&mut self.highest_keys, Reverse(key), self.min_leaf_size);
            let low = self.lowest_keys.peek().copied().unwrap_or(key);
            let high = self.highest_keys.peek().map_or(key, |key| key.0);
            let previous = std::mem::replace(&mut self.feasible_keys, low..high);
            for other in [low, previous.end] {
                if self.feasible_keys.contains(&other) && !previous.contains(&other) {
                    emit(other, Segment::new(self.sums[other], true));
                }
            }
        }
        emit(key, Segment::new(self.sums[key], self.feasible_keys.contains(&key)));
    }
}

/// Adds `item` to `heap`, which holds the `capacity` smallest items so far.
#[inline(always)]
fn keep_smallest<T: Ord>(heap: &mut BinaryHeap<T>, item: T, capacity: usize) {
    if heap.len() < capacity {
        heap.push(item);
    } else if let Some(mut largest) = heap.peek_mut()
        && item < *largest
    {
        *largest = item;
    }
}
