//! Choosing a split's threshold between the nearest feature values of its two children.

use fearless_simd::{Simd, f64x8, i64x8, prelude::*};

use crate::model::find_upper_boundary;

/// Half the spacing of `f32` values, in the bits of an `f64`, whose mantissa has 29 more bits.
const HALF_ULP: i64 = 1 << 28;

/// Returns the midpoint of `low` and `high`, or else another value in `low..high`.
#[inline(always)]
pub(crate) fn compute_midpoint(low: f64, high: f64) -> f64 {
    let midpoint = low * 0.5 + high * 0.5;
    // Rounding or an infinite value can put the midpoint outside the range.
    if low <= midpoint && midpoint < high { midpoint } else { low }
}

/// Returns a threshold in `low..high` that is near `threshold`, which must be in that range too.
///
/// If `low` and `high` differ as `f32`, and `threshold` is in its range, the result is the largest `f64` that rounds to some `f32`
/// value `t`. Then `x <= threshold` is equivalent to `x as f32 <= t`, so a runtime that rounds its
/// input to `f32` sends every value to the same child as weald does.
#[inline(always)]
pub(crate) fn align_to_float32(threshold: f64, low: f64, high: f64) -> f64 {
    let rounded = threshold as f32;
    let mut boundary = find_upper_boundary(rounded);
    if boundary >= high && low < high {
        boundary = find_upper_boundary(rounded.next_down());
    }
    if low <= boundary && boundary < high && rounded.is_finite() { boundary } else { threshold }
}

/// Like [`align_to_float32`] in each lane. A lane in which `low < high` is false is unchanged.
#[inline(always)]
pub(super) fn align_lanes_to_float32<S: Simd>(
    thresholds: f64x8<S>,
    low: f64x8<S>,
    high: f64x8<S>,
) -> f64x8<S> {
    // The boundary between the two `f32` values around the threshold is usually in `low..high`. As in
    // `find_upper_boundary`, it is their midpoint if that rounds down.
    let bits = thresholds.bitcast::<i64x8<S>>();
    let (parity, is_negative) = (bits.cast_unsigned() >> 29 & 1, bits.cast_unsigned() >> 63);
    // Ties round to even, so beside an odd value the boundary is one `f64` below the midpoint.
    let offset = (is_negative.cast_signed() - parity.cast_signed()) + HALF_ULP;
    let boundaries = (bits & -(2 * HALF_ULP) | offset).bitcast::<f64x8<S>>();
    let is_normal = thresholds.abs().simd_ge(f64::from(f32::MIN_POSITIVE))
        & thresholds.abs().simd_lt(f64::from(f32::MAX));
    let is_valid = is_normal & boundaries.simd_ge(low) & boundaries.simd_lt(high);
    let mut aligned = is_valid.select(boundaries, thresholds);
    let mut remaining_lanes = (low.simd_lt(high) & !is_valid).to_bitmask();
    while remaining_lanes != 0 {
        let lane = remaining_lanes.trailing_zeros() as usize;
        aligned[lane] = align_to_float32(thresholds[lane], low[lane], high[lane]);
        remaining_lanes &= remaining_lanes - 1;
    }
    aligned
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_midpoint_goes_left() {
        for (low, high) in [(-1.0, 1.0), (-3.0, -1.0), (1.0, 3.0), (0.1, 0.3)] {
            let (threshold, midpoint) =
                (align_to_float32(compute_midpoint(low, high), low, high), low.midpoint(high));
            assert!(midpoint <= threshold);
            assert!(
                threshold as f32 == midpoint as f32 && threshold.next_up() as f32 > midpoint as f32
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(0),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn thresholds_separate_and_commute_with_rounding(
            low in -10.0..10.0_f64,
            gap_exponent in -14..3,
            scale_exponent in -35..35,
            fraction in 0.0..1.0_f64,
        ) {
            let scale = 10.0_f64.powi(scale_exponent);
            let (low, high) = (low * scale, (low + 10.0_f64.powi(gap_exponent)) * scale);
            let threshold = (low + (high - low) * fraction).min(high.next_down());
            let by_lane = dispatch!(Level::new(), simd => {
                let [thresholds, low, high] = [threshold, low, high].map(|value| f64x8::splat(simd, value));
                align_lanes_to_float32(thresholds, low, high)[0]
            });
            for threshold in [align_to_float32(threshold, low, high), by_lane] {
                prop_assert!(low <= threshold && threshold < high);
                let is_boundary = (threshold as f32) < (threshold.next_up() as f32);
                prop_assert_eq!(is_boundary, (low as f32) < (high as f32));
            }
        }
    }
}
