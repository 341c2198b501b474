//! The classic CART split search: sort the rows by a feature and score every split in turn.
//!
//! It serves the two cases that sums by threshold do not: absolute error, which has no additive
//! statistics, and nodes with so many classes that scoring all of them at every threshold would
//! cost more than sorting.
//!
//! The criterion computes the gain after every row, and the scan skips the splits that fall between
//! equal keys, make a child too small or violate a monotonic constraint.

use super::blocks::SplitBlocks;
use super::feature_batch::{Entry, FeatureBatch};
use super::scoring::{BestSplit, Scorer};
use crate::criterion::{Accumulator, Criterion, WEIGHT};
use crate::util::flatten;

/// The reusable buffers of the sorted scan.
#[derive(Default)]
pub(super) struct SortedScan {
    entries: Vec<Entry>,
    /// The positions in `entries`.
    order: Vec<u32>,
    gains: Vec<f64>,
    /// If the feature has a monotonic constraint, the values of the children of each split.
    child_values: Vec<[f64; 2]>,
}

impl SortedScan {
    /// Updates `best` with the best feasible split of `slot`, whose keys must be dense.
    #[inline(never)]
    pub fn search_slot<A: Accumulator>(
        &mut self,
        scorer: &Scorer<A>,
        criterion: &mut impl Criterion,
        (batch, slot): (&FeatureBatch, usize),
        blocks: &SplitBlocks<A>,
        best: &mut BestSplit,
    ) {
        let Self { entries, order, gains, child_values } = self;
        let (Scorer { statistics, context, .. }, feature) = (scorer, batch.slots[slot].feature());
        let keys = &flatten(batch.get_keys(slot))[..statistics.row_count];
        entries.clear();
        entries.extend(keys.iter().enumerate().map(|(position, &key)| Entry::new(key, position)));
        entries.sort_unstable();
        order.clear();
        order.extend(entries.iter().map(|entry| entry.position() as u32));
        criterion.compute_sorted_gains(statistics, order, gains);
        let monotonic = context.monotonic.filter(|monotonic| monotonic.directions[feature] != 0);
        if monotonic.is_some() {
            criterion.compute_sorted_values(order, child_values);
        }
        let (min_weight, node_weight) =
            (context.tree.min_child_weight, statistics.totals[WEIGHT].into());
        let (mut left_weight, inverse_unit) = (0.0, 1.0 / statistics.gain_units.unit);
        for (([entry, next], gain), left_count) in entries.array_windows().zip(&*gains).zip(1..) {
            left_weight += statistics.get_weight(entry.position()).into();
            let is_feasible = left_count.min(keys.len() - left_count) >= context.min_child_rows
                && (min_weight == 0.0 || left_weight.min(node_weight - left_weight) >= min_weight)
                && monotonic.is_none_or(|monotonic| {
                    monotonic.is_feasible(feature, child_values[left_count - 1])
                });
            if is_feasible && entry.key() != next.key() {
                let gain = (gain * inverse_unit).max(scorer.gain_floor);
                best.update::<A>(gain, blocks.to_id(slot, entry.key()));
            }
        }
    }
}
