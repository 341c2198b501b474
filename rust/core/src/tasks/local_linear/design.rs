//! The training rows of the local regressions, and their weighted Gram matrices.

use fearless_simd::{Simd, f64x8, prelude::*};
use fearless_simd_macros::simd;

use crate::util::{LANES, Lanes, flatten, flatten_mut};

/// The columns of a [`DesignMatrix`] are a constant 1, the outcome, and then the terms.
pub(super) const OUTCOME: usize = 1;
pub(super) const FIRST_TERM: usize = 2;

/// One regressor: a standardised feature or, if `scale` is 0, an indicator that it is missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LinearTerm {
    pub feature: usize,
    pub center: f64,
    pub scale: f64,
}

impl LinearTerm {
    /// Centres on the median of `values`, and scales them to at most 1. Returns `None` if the finite
    /// ones are constant.
    pub(super) fn fit(feature: usize, mut values: Vec<f64>) -> Option<Self> {
        values.retain(|value| value.is_finite());
        let middle = values.len().checked_sub(1)? / 2;
        let center = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
        let scale = values.iter().fold(0.0, |scale: f64, value| scale.max((value - center).abs()));
        (scale > 0.0).then_some(Self { feature, center, scale: scale.min(f64::MAX) })
    }

    /// Returns NaN for a feature that is missing or infinite.
    pub(super) fn evaluate(&self, value: f64) -> f64 {
        match (self.scale == 0.0, value.is_finite()) {
            (true, is_present) => f64::from(!is_present),
            // The bounds keep squares finite.
            (false, true) => (value / self.scale - self.center / self.scale).clamp(-1e100, 1e100),
            (false, false) => f64::NAN,
        }
    }
}

/// A row-major matrix whose rows are padded to whole vectors.
#[derive(Clone, Debug)]
pub(crate) struct DesignMatrix {
    column_count: usize,
    vectors: Vec<Lanes<f64>>,
}

impl PartialEq for DesignMatrix {
    fn eq(&self, other: &Self) -> bool {
        self.column_count == other.column_count && flatten(&self.vectors) == flatten(&other.vectors)
    }
}

impl DesignMatrix {
    /// `values` has the outcome and the terms of each row.
    pub fn new(values: &[f64], term_count: usize) -> Self {
        let (rows, column_count) = (values.chunks_exact(1 + term_count), FIRST_TERM + term_count);
        let vector_count = column_count.div_ceil(LANES);
        let mut vectors = vec![Lanes([0.0; LANES]); rows.len() * vector_count];
        for (out, values) in vectors.chunks_exact_mut(vector_count).map(flatten_mut).zip(rows) {
            out[0] = 1.0;
            out[OUTCOME..column_count].copy_from_slice(values);
        }
        Self { column_count, vectors }
    }

    /// The inverse of [`Self::new`].
    pub fn list_values(&self) -> Vec<f64> {
        let rows = flatten(&self.vectors).chunks_exact(self.stride());
        rows.flat_map(|row| &row[OUTCOME..self.column_count]).copied().collect()
    }

    pub(super) fn row_count(&self) -> usize {
        LANES * self.vectors.len() / self.stride()
    }

    /// The padded length of a row, here and in a Gram matrix.
    #[inline(always)]
    pub(super) fn stride(&self) -> usize {
        self.column_count.next_multiple_of(LANES)
    }

    #[inline(always)]
    pub(super) fn get_row(&self, row: u32) -> &[f64] {
        &flatten(&self.vectors)[row as usize * self.stride()..][..self.stride()]
    }

    /// Adds `weight × z z′` to the lower triangle of `gram`, for the row z of each of `entries`. A
    /// tile of 4 × 8 sums stays in registers, over a block of rows that stays in the cache.
    #[simd]
    pub(super) fn add_to_gram<S: Simd>(&self, simd: S, entries: &[(u32, f64)], gram: &mut [f64]) {
        let stride = self.stride();
        for entries in entries.chunks(64) {
            for top in (0..self.column_count).step_by(4) {
                for left in (0..=top).step_by(LANES) {
                    let mut tile = [f64x8::splat(simd, 0.0); 4];
                    for &(row, weight) in entries {
                        let values = self.get_row(row);
                        let weighted = f64x8::from_slice(simd, &values[left..][..LANES]) * weight;
                        for (sums, &value) in tile.iter_mut().zip(&values[top..][..4]) {
                            *sums += weighted * value;
                        }
                    }
                    for (index, sums) in tile.into_iter().enumerate() {
                        let out = &mut gram[(top + index) * stride + left..][..LANES];
                        (sums + f64x8::from_slice(simd, out)).store_slice(out);
                    }
                }
            }
        }
    }
}
