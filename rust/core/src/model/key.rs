//! Order-preserving integer keys of feature values and thresholds.
//!
//! The traversal kernels compare keys instead of floats. An integer comparison sets the carry flag,
//! which one instruction adds to a child index, and missing values need no separate test: they get
//! the smallest key where they go left, and the largest where they go right.

use std::fmt::Debug;
use std::hint::select_unpredictable;

use fearless_simd::{Simd, mask32x8, prelude::*, u32x8, u64x8};

/// The key of an `f32` or of an `f64`. Keys compare as their floats do, and both zeros have the
/// same key. No number has the key [`Key::MIN`] or [`Key::MAX`].
pub(crate) trait Key:
    Copy + Debug + Default + Ord + Into<u64> + Send + Sync + 'static
{
    const MIN: Self;
    const MAX: Self;
    /// Whether values are rounded to `f32`.
    const IS_NARROW: bool;

    /// Returns the key of `value`, or [`Key::MIN`] if it is NaN.
    fn from_value(value: f64) -> Self;

    /// Converts a `u32` key without rounding it. Only for types that are [`Key::IS_NARROW`].
    fn from_narrow(key: u32) -> Self;

    /// Returns the lanes in which `keys` is at most `thresholds`, and so goes left.
    fn compare_lanes<S: Simd>(simd: S, keys: [Self; 8], thresholds: [Self; 8]) -> mask32x8<S>;

    /// Returns the key for a split that sends missing values right.
    #[inline(always)]
    fn move_missing_right(self) -> Self {
        select_unpredictable(self == Self::MIN, Self::MAX, self)
    }
}

macro_rules! impl_key {
    ($key:ty, $float:ty, $vector:ident, $narrow_mask:expr) => {
        impl Key for $key {
            const MIN: Self = 0;
            const MAX: Self = <$key>::MAX;
            const IS_NARROW: bool = Self::BITS == 32;

            #[inline(always)]
            fn from_value(value: f64) -> Self {
                // Adding zero converts -0 to +0.
                let value = value as $float + 0.0;
                let sign_mask = (value.to_bits().cast_signed() >> (Self::BITS - 1)).cast_unsigned();
                let key = value.to_bits() ^ (sign_mask | 1 << (Self::BITS - 1));
                if value.is_nan() { 0 } else { key }
            }

            #[inline(always)]
            fn from_narrow(key: u32) -> Self {
                key.into()
            }

            #[inline(always)]
            fn compare_lanes<S: Simd>(
                simd: S,
                keys: [Self; 8],
                thresholds: [Self; 8],
            ) -> mask32x8<S> {
                let keys = $vector::load_array(simd, keys);
                $narrow_mask(simd, keys.simd_le($vector::load_array(simd, thresholds)))
            }
        }
    };
}
impl_key!(u32, f32, u32x8, |_, mask| mask);
impl_key!(u64, f64, u64x8, S::cast_mask64x8_to_mask32x8);

/// Inverts [`Key::from_value`] for a `u32` key.
#[inline(always)]
pub(crate) fn decode_narrow_key(key: u32) -> f32 {
    f32::from_bits(key ^ ((!key.cast_signed() >> 31).cast_unsigned() | 1 << 31))
}

/// Returns the largest `f64` that rounds to `value`. Ties round to even, so that is the midpoint
/// between `value` and the next `f32` if `value` is even, and the `f64` below it otherwise.
#[inline(always)]
pub(crate) fn find_upper_boundary(value: f32) -> f64 {
    /// Half the spacing of `f32` values, in the bits of an `f64`, whose mantissa has 29 more bits.
    const HALF_ULP: i64 = 1 << 28;
    let (widened, parity) = (f64::from(value), i64::from(value.to_bits() & 1));
    if !(value.abs() > f32::MIN_POSITIVE && value.is_finite()) {
        let midpoint = widened + f64::from(f32::from_bits(1)) / 2.0;
        return if parity == 0 { midpoint } else { midpoint.next_down() };
    }
    let sign = widened.to_bits().cast_signed() >> 63 | 1;
    f64::from_bits(widened.to_bits().wrapping_add_signed(sign * (HALF_ULP - parity)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits of each range of `f32`, with both signs.
    fn list_edge_values() -> Vec<f32> {
        let (tiny, min_normal) = (f32::from_bits(1), f32::MIN_POSITIVE);
        let values = [0.0, tiny, min_normal.next_down(), min_normal, 1.0, 1.1, f32::MAX];
        values.into_iter().flat_map(|value| [value, -value]).collect()
    }

    #[test]
    fn keys_compare_as_their_values_do() {
        let mut values: Vec<f64> = list_edge_values().into_iter().map(f64::from).collect();
        values.extend([f64::INFINITY, f64::NEG_INFINITY, 1e300, -1e300, -1e-300, 1.0 + 1e-12]);
        for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
            assert_eq!(u64::from_value(a) > u64::from_value(b), a > b);
            assert_eq!(u32::from_value(a) > u32::from_value(b), a as f32 > b as f32);
            assert_eq!(decode_narrow_key(u32::from_value(a)), a as f32);
        }
        assert_eq!((u32::from_value(f64::NAN), u64::from_value(-f64::NAN)), (0, 0));
    }

    #[test]
    fn the_upper_boundary_is_the_last_value_that_rounds_down() {
        for value in list_edge_values() {
            let boundary = find_upper_boundary(value);
            assert!(boundary as f32 == value && boundary.next_up() as f32 > value, "{value:e}");
        }
    }
}
