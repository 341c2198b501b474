//! The search of one feature batch: choosing a kernel for each feature, and scoring its splits.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::bin_search::BinSearch;
use super::blocks::SplitBlocks;
use super::feature_batch::FeatureBatch;
use super::histogram::{Binning, HistogramKernel};
use super::pairwise::PairwiseKernel;
use super::random::RandomSplitter;
use super::scoring::{BestSplit, BlockGains, Scorer};
use super::sorted_scan::SortedScan;
use super::sparse_search::SparseKernel;
use crate::criterion::{Accumulator, Criterion, RowStatistics};

/// One thread's buffers for the search with the accumulator `A`.
#[derive(Default)]
pub(super) struct BatchSearch<A: Accumulator> {
    pub blocks: SplitBlocks<A>,
    gains: BlockGains<A>,
    pairwise: PairwiseKernel<A>,
    histogram: HistogramKernel<A>,
    bin_search: BinSearch,
    sorted_scan: SortedScan,
    sparse: SparseKernel<A>,
    /// The slots of the current batch that the all-pairs kernel does not serve.
    remaining_slots: Vec<usize>,
    coarse_binnings: Vec<Binning>,
}

impl<A: Accumulator> BatchSearch<A> {
    #[inline(always)]
    pub fn start_node(&mut self, statistics: &RowStatistics<A>, key_bits: u32) {
        (self.blocks.channel_count, self.blocks.key_bits) = (statistics.channel_count(), key_bits);
        self.pairwise.start_node(statistics);
        self.histogram.start_node();
    }

    /// Updates `best` with the best feasible split in `batch`. If there is a `random` splitter, the
    /// splits are its thresholds, and the keys are not read.
    #[inline(always)]
    pub fn search_batch<S: Simd>(
        &mut self,
        simd: S,
        (scorer, criterion): (&Scorer<A>, &mut impl Criterion),
        (random, batch): (Option<&RandomSplitter>, &mut FeatureBatch),
        best: &mut BestSplit,
    ) {
        self.blocks.len = 0;
        self.coarse_binnings.clear();
        if let Some(random) = random {
            random.append_splits(simd, scorer.statistics, batch, &mut self.blocks);
        } else if batch.sparse_keys.is_empty() {
            self.append_dense_splits(simd, (scorer, criterion), batch, best);
        } else {
            self.append_sparse_splits(simd, (scorer, criterion), batch, best);
        }
        let splits = (&*batch, &self.blocks, 0..self.blocks.len);
        scorer.score_blocks(simd, criterion, splits, &mut self.gains, best);
        if !self.coarse_binnings.is_empty() {
            self.search_coarse_bins(simd, (scorer, criterion), batch, best);
        }
    }

    /// Appends the splits of each slot, or updates `best` if the slot needs the sorted scan.
    #[inline(always)]
    fn append_dense_splits<S: Simd>(
        &mut self,
        simd: S,
        (scorer, criterion): (&Scorer<A>, &mut impl Criterion),
        batch: &mut FeatureBatch,
        best: &mut BestSplit,
    ) {
        let statistics = scorer.statistics;
        self.remaining_slots.clear();
        for slot in 0..batch.slots.len() {
            let key_span = batch.slots[slot].key_span();
            if criterion.uses_sorted_scan(statistics, key_span + 1) {
                if key_span > 0 {
                    self.sorted_scan.search_slot(
                        scorer,
                        criterion,
                        (batch, slot),
                        &self.blocks,
                        best,
                    );
                }
                continue;
            }
            if key_span <= self.pairwise.max_key_span {
                PairwiseKernel::append_thresholds(simd, batch, slot, &mut self.blocks);
            } else {
                self.remaining_slots.push(slot);
            }
        }
        if self.blocks.len > 0 {
            self.pairwise.compute_sums(simd, statistics, batch, &mut self.blocks);
        }
        if scorer.context.is_parallel() && self.remaining_slots.len() > 1 {
            self.histogram.prepare(simd, statistics);
            let slots = (&*batch, &self.remaining_slots[..]);
            self.coarse_binnings =
                self.histogram.append_splits_in_parallel(simd, statistics, slots, &mut self.blocks);
            self.coarse_binnings.retain(|binning| binning.shift > 0);
            self.remaining_slots.clear();
        }
        for &slot in &self.remaining_slots {
            self.histogram.prepare(simd, statistics);
            let binning =
                self.histogram.append_splits(simd, statistics, (batch, slot), &mut self.blocks);
            self.coarse_binnings.extend((binning.shift > 0).then_some(binning));
        }
    }

    /// Like [`Self::append_dense_splits`], for keys in sparse form.
    #[inline(always)]
    fn append_sparse_splits<S: Simd>(
        &mut self,
        simd: S,
        (scorer, criterion): (&Scorer<A>, &mut impl Criterion),
        batch: &mut FeatureBatch,
        best: &mut BestSplit,
    ) {
        let statistics = scorer.statistics;
        let max_entry_count = batch.sparse_keys.iter().map(|keys| keys.entries.len()).max();
        if !criterion.uses_sorted_scan(statistics, max_entry_count.unwrap_or(0) + 1) {
            return self.sparse.append_splits(simd, statistics, batch, &mut self.blocks);
        }
        for slot in 0..batch.slots.len() {
            if batch.slots[slot].key_span() > 0 {
                batch.expand_keys(slot, statistics.row_count);
                self.sorted_scan.search_slot(scorer, criterion, (batch, slot), &self.blocks, best);
            }
        }
    }

    #[simd]
    #[inline(never)]
    fn search_coarse_bins<S: Simd, C: Criterion>(
        &mut self,
        simd: S,
        (scorer, criterion): (&Scorer<A>, &C),
        batch: &FeatureBatch,
        best: &mut BestSplit,
    ) {
        // The margin covers the tie tolerance and the rounding error of the bound. If the best gain
        // is at the floor, every feasible split ties with it, so no gain is too low.
        let min_gain = best.gain * (1.0 - 30.0 * A::TIE_TOLERANCE);
        let min_gain = if min_gain > scorer.gain_floor { min_gain } else { f64::NEG_INFINITY };
        let first_block = self.blocks.len;
        for binning in &self.coarse_binnings {
            let scored_bins = (&self.blocks, &self.gains.raw[..]);
            if self.bin_search.find_active_bins(
                simd,
                (scorer, criterion),
                scored_bins,
                binning,
                min_gain,
            ) {
                self.bin_search.append_splits(
                    simd,
                    scorer.statistics,
                    (batch, binning),
                    &mut self.blocks,
                );
            }
        }
        let range = first_block..self.blocks.len;
        scorer.score_blocks(simd, criterion, (batch, &self.blocks, range), &mut self.gains, best);
    }
}
