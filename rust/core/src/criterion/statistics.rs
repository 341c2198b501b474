//! The additive statistics of a node's rows, and their sums.
//!
//! A *channel* is one statistic, such as the weight or the weighted residual. The first two are
//! always [`COUNT`] and [`WEIGHT`], and the criterion defines the others. Row statistics and their
//! sums have the same layout: one vector for each channel of eight rows or eight splits, then the
//! next eight.

use fearless_simd::{Simd, prelude::*};

use super::accumulator::{Accumulator, Reals, Sums};
use super::weights::NodeRows;
use crate::util::{LANES, Lanes, count_vectors, ensure_len, flatten};

/// The channel that counts rows, if [`RowStatistics::count_channel`] says so.
pub(crate) const COUNT: usize = 0;
/// The channel that holds the sample weight.
pub(crate) const WEIGHT: usize = 1;
/// The first channel that the criterion defines.
pub(crate) const RESPONSE: usize = 2;

/// The statistics of a node's rows, indexed by the *position* of each row in the node. The lanes
/// after the last row are zero.
///
/// Either every channel is stored, or the channels from [`RESPONSE`] on are *one-hot*: each is a
/// class, and a row stores only the channel of its class, to which it adds its weight. The cost per
/// row is then independent of the number of classes.
#[derive(Default)]
pub(crate) struct RowStatistics<A: Accumulator> {
    pub row_count: usize,
    /// The number of stored channels. It is 2 if the others are one-hot, and else a multiple of 4.
    pub stored_count: usize,
    /// The stored channels, indexed by `position / 8 * stored_count + channel`.
    pub vectors: Vec<Lanes<A>>,
    /// The number of outputs that have one-hot channels.
    pub one_hot_output_count: usize,
    /// The channel of each row's class, indexed by output and then by `position / 8`.
    pub class_channels: Vec<Lanes<i32>>,
    /// The stored channels after [`RESPONSE`], and possibly [`COUNT`], on which a split's gain or
    /// feasibility depends. Any others serve only the upper bound on the gain.
    pub extra_channels: Vec<usize>,
    /// The sum of each channel over the node.
    pub totals: Vec<A>,
    /// `totals` divided by the node's weight.
    pub means: Vec<A::Float>,
    /// [`COUNT`], or [`WEIGHT`] if that can take its place.
    pub count_channel: usize,
    /// The least amount that a row adds to `count_channel`.
    pub count_unit: f64,
    /// If it is not 0, the number of bits in which any sum of [`WEIGHT`] or of a one-hot channel
    /// fits. Any other sum of [`RESPONSE`] then fits in the remaining bits of an `i32`.
    pub weight_bits: u32,
    pub gain_units: GainUnits,
}

/// The scale of a node's gains. A criterion computes *scaled* gains, which omit constant factors.
#[derive(Clone, Copy, Default)]
pub(crate) struct GainUnits {
    /// The gain that a scaled gain of 1 stands for.
    pub unit: f64,
    /// An upper bound on the scaled gain of any split, if the criterion's `is_gain_bounded` is true.
    pub max_gain: f64,
    /// The quantisation error may exceed the tolerance of the search for scaled gains below this.
    pub min_precise_gain: f64,
}

impl GainUnits {
    /// Makes a scaled gain equal to the gain.
    pub fn remove_scaling(&mut self) {
        (self.max_gain, self.unit) = (self.max_gain * self.unit, 1.0);
    }

    /// Returns the scaled gain below which all are rounding error. It is positive.
    #[inline(always)]
    pub fn get_floor(&self) -> f64 {
        self.max_gain * 1e-12 + f64::MIN_POSITIVE
    }
}

impl<A: Accumulator> RowStatistics<A> {
    /// Sets the layout for a node, and returns the vectors to be written.
    #[inline(always)]
    pub(super) fn reset(&mut self, node: &NodeRows, stored_count: usize) -> &mut [Lanes<A>] {
        (self.row_count, self.stored_count) = (node.rows.len(), stored_count);
        (self.one_hot_output_count, self.weight_bits) = (0, 0);
        self.extra_channels.clear();
        (self.count_channel, self.count_unit) = (WEIGHT, node.weights.unit);
        if node.needs_count_channel() {
            (self.count_channel, self.count_unit) = (COUNT, 1.0);
            self.extra_channels.push(COUNT);
        }
        ensure_len(&mut self.vectors, count_vectors(self.row_count) * stored_count)
    }

    #[inline(always)]
    pub fn channel_count(&self) -> usize {
        self.totals.len()
    }

    /// Iterates over the channels on which the gain or the feasibility of a split depends.
    #[inline(always)]
    pub fn iter_scored_channels(&self) -> impl Iterator<Item = usize> {
        let end = if self.one_hot_output_count > 0 { self.channel_count() } else { RESPONSE + 1 };
        (WEIGHT..end).chain(self.extra_channels.iter().copied())
    }

    /// Returns the number of vectors that one channel occupies.
    #[inline(always)]
    pub fn chunk_count(&self) -> usize {
        count_vectors(self.row_count)
    }

    /// Iterates over the stored channels of each eight rows.
    #[inline(always)]
    pub fn iter_chunks(&self) -> impl Iterator<Item = &[Lanes<A>]> {
        let stored_count = self.stored_count;
        (0..self.chunk_count())
            .map(move |chunk| &self.vectors[chunk * stored_count..][..stored_count])
    }

    /// Returns the channel of each row's class in one output.
    #[inline(always)]
    pub fn get_class_channels(&self, output: usize) -> &[Lanes<i32>] {
        &self.class_channels[output * self.chunk_count()..][..self.chunk_count()]
    }

    #[inline(always)]
    pub fn get_weight(&self, position: usize) -> A {
        self.vectors[position / LANES * self.stored_count + WEIGHT].0[position % LANES]
    }

    /// Calls `visit(channel, term)` for each term that the row at `position` adds to a sum.
    #[inline(always)]
    pub fn for_each_term(&self, position: usize, mut visit: impl FnMut(usize, A)) {
        let stored = &self.vectors[position / LANES * self.stored_count..][..self.stored_count];
        for (channel, terms) in stored.iter().enumerate() {
            visit(channel, terms.0[position % LANES]);
        }
        for output in 0..self.one_hot_output_count {
            let channel = flatten(self.get_class_channels(output))[position];
            visit(channel as usize, stored[WEIGHT].0[position % LANES]);
        }
    }
}

/// The sums of the row statistics over the left children of eight splits, one in each SIMD lane.
#[derive(Clone, Copy)]
pub(crate) struct PrefixSums<'a, S: Simd, A: Accumulator> {
    pub simd: S,
    channels: &'a [Lanes<A>],
    /// See [`Self::shift_in`].
    previous: Option<&'a [Lanes<A>]>,
    totals: &'a [A],
    means: &'a [A::Float],
}

impl<'a, S: Simd, A: Accumulator> PrefixSums<'a, S, A> {
    /// `channels` has a vector for each channel of `statistics`, of which there are at least 4.
    #[inline(always)]
    pub fn new(simd: S, channels: &'a [Lanes<A>], statistics: &'a RowStatistics<A>) -> Self {
        Self::from_parts(simd, channels, &statistics.totals, &statistics.means)
    }

    /// Like [`Self::new`], given the fields of the same names in [`RowStatistics`].
    #[inline(always)]
    pub fn from_parts(
        simd: S,
        channels: &'a [Lanes<A>],
        totals: &'a [A],
        means: &'a [A::Float],
    ) -> Self {
        assert!(channels.len() >= 4);
        let (totals, means) = (&totals[..channels.len()], &means[..channels.len()]);
        Self { simd, channels, previous: None, totals, means }
    }

    /// Moves each split to the next lane, and puts the last split of `previous` in the first.
    #[inline(always)]
    pub fn shift_in(self, previous: &'a [Lanes<A>]) -> Self {
        Self { previous: Some(&previous[..self.channels.len()]), ..self }
    }

    #[inline(always)]
    pub fn channel_count(&self) -> usize {
        self.channels.len()
    }

    #[inline(always)]
    pub fn splat(&self, value: f64) -> Reals<S, A> {
        A::splat_real(self.simd, value)
    }

    /// Returns the exact sum of `channel` over the left child.
    #[inline(always)]
    pub fn left_sum(&self, channel: usize) -> Sums<S, A> {
        let sums = A::load(self.simd, &self.channels[channel]);
        match self.previous {
            Some(previous) => A::load(self.simd, &previous[channel]).slide::<7>(sums),
            None => sums,
        }
    }

    /// Returns the exact sum of `channel` over the node, in every lane.
    #[inline(always)]
    pub fn total_sum(&self, channel: usize) -> Sums<S, A> {
        Sums::<S, A>::splat(self.simd, self.totals[channel])
    }

    #[inline(always)]
    pub fn left(&self, channel: usize) -> Reals<S, A> {
        A::to_reals(self.left_sum(channel))
    }

    #[inline(always)]
    pub fn right(&self, channel: usize) -> Reals<S, A> {
        A::to_reals(self.total_sum(channel) - self.left_sum(channel))
    }

    #[inline(always)]
    pub fn total(&self, channel: usize) -> Reals<S, A> {
        A::to_reals(self.total_sum(channel))
    }

    /// Returns the sum of `channel` over one child of the split in `lane`.
    pub fn get_child_sum(&self, channel: usize, lane: usize, is_right: bool) -> f64 {
        let left_sum = self.channels[channel].0[lane];
        if is_right { self.totals[channel] - left_sum } else { left_sum }.into()
    }

    /// Returns the node's sum of `channel` divided by its weight, in every lane.
    #[inline(always)]
    pub fn mean(&self, channel: usize) -> Reals<S, A> {
        Reals::<S, A>::splat(self.simd, self.means[channel])
    }

    /// Returns the left child's sum of `channel` after centring on the node's weighted mean.
    #[inline(always)]
    pub fn centred_left(&self, channel: usize) -> Reals<S, A> {
        self.left(channel) - self.left(WEIGHT) * self.mean(channel)
    }

    /// Returns the node's weight minus `left_weight`. The result is at least the rounding error of
    /// that subtraction, so that it is safe to divide by.
    #[inline(always)]
    pub fn subtract_from_weight(&self, left_weight: Sums<S, A>) -> Reals<S, A> {
        let floor = if A::IS_FIXED_POINT {
            self.splat(0.5)
        } else {
            self.total(WEIGHT) * self.splat(f64::EPSILON)
        };
        A::to_reals(self.total_sum(WEIGHT) - left_weight).max(floor)
    }

    /// Returns the right child's weight, as [`Self::subtract_from_weight`] does.
    #[inline(always)]
    pub fn right_weight(&self) -> Reals<S, A> {
        self.subtract_from_weight(self.left_sum(WEIGHT))
    }
}
