//! The rows that one tree is trained on.

use fearless_simd::{Level, Simd, dispatch, prelude::*, u32x16};
use fearless_simd_macros::simd;

use crate::util::{SIMD_PADDING, compress_store};

/// The bit that is set in the draw count of an honest tree's estimation rows.
pub(super) const ESTIMATION_FLAG: u32 = 1 << 31;

/// One tree's sample. Each list has an entry for every row of the data set.
#[derive(Default)]
pub(crate) struct Sample {
    /// The number of times that each row was drawn, combined with [`ESTIMATION_FLAG`].
    pub(super) flagged_counts: Vec<u32>,
    /// The draw count times the sample weight, after any thinning and class balancing.
    pub weights: Vec<f64>,
    pub(super) is_honest: bool,
    pub(super) halves: HalfSamples,
}

/// One sampler's latest pair of half-samples, which consecutive trees have in common.
#[derive(Default)]
pub(crate) struct HalfSamples {
    pub(super) pair_index: Option<usize>,
    /// The first half, followed by the second.
    pub(super) units: Vec<u32>,
}

impl Sample {
    /// The number of times that `row` was drawn.
    pub fn draw_count(&self, row: u32) -> u32 {
        self.flagged_counts[row as usize] & !ESTIMATION_FLAG
    }

    /// Returns the rows that choose the splits, in ascending order.
    pub fn list_split_rows(&self, simd_level: Level) -> Vec<u32> {
        dispatch!(simd_level, simd => list_drawn_rows(simd, &self.flagged_counts, 0))
    }

    /// Returns the rows that determine the leaf values, in ascending order. They are the split rows
    /// unless the tree is honest.
    pub fn list_estimation_rows(&self, simd_level: Level) -> Vec<u32> {
        let flag = if self.is_honest { ESTIMATION_FLAG } else { 0 };
        dispatch!(simd_level, simd => list_drawn_rows(simd, &self.flagged_counts, flag))
    }
}

/// Returns the rows that have a positive count and whose [`ESTIMATION_FLAG`] bit equals `flag`.
#[simd]
fn list_drawn_rows<S: Simd>(simd: S, flagged_counts: &[u32], flag: u32) -> Vec<u32> {
    let (mut rows, mut row_count) = (vec![0; flagged_counts.len() + SIMD_PADDING], 0);
    let (vectors, remainder) = flagged_counts.as_chunks::<16>();
    let mut lane_rows = u32x16::from_fn(simd, |row| row as u32);
    let last_vector = std::array::from_fn(|lane| remainder.get(lane).copied().unwrap_or(0));
    for &counts in vectors.iter().chain([&last_vector]) {
        // The flag is the sign bit, so a count with the wrong flag becomes negative.
        let is_drawn = (u32x16::load_array(simd, counts) ^ flag).cast_signed().simd_gt(0);
        row_count += compress_store(lane_rows, is_drawn, &mut rows[row_count..]);
        lane_rows += 16;
    }
    rows.truncate(row_count);
    rows
}
