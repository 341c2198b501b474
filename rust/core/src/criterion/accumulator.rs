//! The two number types in which the split search can sum row statistics.
//!
//! | Accumulator | Sums | Gains | Used for |
//! |---|---|---|---|
//! | `i32` | Exact counts, or fixed point | `f32` | Most nodes |
//! | `f64` | Floating point | `f64` | The nodes and criteria that need more precision |
//!
//! `i32` fits twice as many lanes in a register, and can hold several small sums as bit fields.

use fearless_simd::{
    Simd, SimdElement, SimdFloatElement, f32x8, f64x4, f64x8, i32x4, i32x8, i32x16, mask32x8,
    prelude::*, u32x8,
};

use crate::util::{LANES, Lanes};

/// Eight sums.
pub(crate) type Sums<S, A> = <A as Accumulator>::Sums<S>;
/// Eight floating-point values of the precision that goes with `A`.
pub(crate) type Reals<S, A> = <A as Accumulator>::Reals<S>;
/// The result of comparing [`Reals`].
pub(crate) type Mask<S, A> = <Reals<S, A> as SimdBase<S>>::Mask;

/// The type of the row statistics and their sums.
pub(crate) trait Accumulator: SimdElement + Into<f64> + Send + Sync + 'static {
    const IS_FIXED_POINT: bool;
    /// Gains whose relative difference is less than this are tied. It exceeds their rounding error.
    const TIE_TOLERANCE: f64;

    type Float: SimdFloatElement + Into<f64> + Send + Sync;
    type Sums<S: Simd>: SimdBase<S, Element = Self, Array = [Self; LANES]>;
    type Reals<S: Simd>: SimdFloat<S, Element = Self::Float, Array = [Self::Float; LANES]>;
    /// Four channels of one sum.
    type Quad<S: Simd>: SimdBase<S, Element = Self, Array = [Self; 4]>;

    fn from_count(count: i32) -> Self;
    fn to_float(value: f64) -> Self::Float;
    /// Converts to the nearest values that `Self` can represent.
    fn round<S: Simd>(values: f64x8<S>) -> Self::Sums<S>;
    fn to_reals<S: Simd>(sums: Self::Sums<S>) -> Self::Reals<S>;
    fn narrow_mask<S: Simd>(mask: Mask<S, Self>) -> mask32x8<S>;

    /// Sets the lanes that are clear in `mask` to zero.
    fn keep_lanes<S: Simd>(mask: mask32x8<S>, sums: Self::Sums<S>) -> Self::Sums<S>;

    /// Returns `term` in the lanes whose threshold is at least `key`, and zero in the others.
    fn keep_if_left<S: Simd>(key: i32, thresholds: i32x8<S>, term: Self) -> Self::Sums<S>;

    /// Moves each lane into a bit field. Only fixed point has those, so for `f64` every shift is 0.
    fn shift_left<S: Simd>(sums: Self::Sums<S>, shifts: i32x8<S>) -> Self::Sums<S>;

    /// Splits off the lowest bit field. Returns `(high, low)`.
    fn pop_field<S: Simd>(packed: Self::Sums<S>, bit_count: u32) -> (Self::Sums<S>, Self::Sums<S>);

    /// Returns, for each of `thresholds`, the sum of the `terms` whose key is at most that threshold.
    #[inline(always)]
    fn sum_left_terms<S: Simd>(
        thresholds: i32x8<S>,
        keys: &[Lanes<i32>],
        terms: &[Lanes<Self>],
    ) -> Self::Sums<S> {
        let mut sums = Self::Sums::splat(thresholds.simd, Self::default());
        for (keys, terms) in keys.iter().zip(terms) {
            let get_pair = {
                #[inline(always)]
                |first: usize| {
                    Self::keep_if_left(keys.0[first], thresholds, terms.0[first])
                        + Self::keep_if_left(keys.0[first + 1], thresholds, terms.0[first + 1])
                }
            };
            sums += (get_pair(0) + get_pair(2)) + (get_pair(4) + get_pair(6));
        }
        sums
    }

    /// Views a scratch buffer as the same number of vectors of this type.
    #[inline(always)]
    fn reuse_buffer(buffer: &mut [Lanes<f64>]) -> &mut [Lanes<Self>] {
        const { assert!(size_of::<Self>() <= size_of::<f64>()) };
        // SAFETY: the vectors are no larger, they have the same alignment, and all bits are valid.
        unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), buffer.len()) }
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, lanes: &Lanes<Self>) -> Self::Sums<S> {
        Self::Sums::load_array(simd, lanes.0)
    }

    #[inline(always)]
    fn splat_real<S: Simd>(simd: S, value: f64) -> Self::Reals<S> {
        Self::Reals::splat(simd, Self::to_float(value))
    }
}

impl Accumulator for i32 {
    const IS_FIXED_POINT: bool = true;
    const TIE_TOLERANCE: f64 = 3e-7;

    type Float = f32;
    type Sums<S: Simd> = i32x8<S>;
    type Reals<S: Simd> = f32x8<S>;
    type Quad<S: Simd> = i32x4<S>;

    #[inline(always)]
    fn from_count(count: i32) -> Self {
        count
    }

    #[inline(always)]
    fn to_float(value: f64) -> f32 {
        value as f32
    }

    #[inline(always)]
    fn round<S: Simd>(values: f64x8<S>) -> i32x8<S> {
        // Adding 1.5 × 2⁵² leaves the rounded value in the low bits of the mantissa.
        let (low, high) = (values + (3_u64 << 51) as f64).bitcast::<i32x16<S>>().split();
        low.unzip_low(high)
    }

    #[inline(always)]
    fn to_reals<S: Simd>(sums: i32x8<S>) -> f32x8<S> {
        sums.to_float()
    }

    #[inline(always)]
    fn narrow_mask<S: Simd>(mask: mask32x8<S>) -> mask32x8<S> {
        mask
    }

    #[inline(always)]
    fn keep_lanes<S: Simd>(mask: mask32x8<S>, sums: i32x8<S>) -> i32x8<S> {
        mask.to_vector() & sums
    }

    #[inline(always)]
    fn keep_if_left<S: Simd>(key: i32, thresholds: i32x8<S>, term: Self) -> i32x8<S> {
        // Broadcasting the term as a float makes the compiler do it with one load.
        !thresholds.simd_lt(key).to_vector()
            & f32x8::splat(thresholds.simd, f32::from_bits(term as u32)).bitcast::<i32x8<S>>()
    }

    #[inline(always)]
    fn shift_left<S: Simd>(sums: i32x8<S>, shifts: i32x8<S>) -> i32x8<S> {
        sums << shifts
    }

    #[inline(always)]
    fn pop_field<S: Simd>(packed: i32x8<S>, bit_count: u32) -> (i32x8<S>, i32x8<S>) {
        let mask = u32x8::splat(packed.simd, (1 << bit_count) - 1);
        (packed >> bit_count, packed & mask.cast_signed())
    }
}

impl Accumulator for f64 {
    const IS_FIXED_POINT: bool = false;
    const TIE_TOLERANCE: f64 = 1e-8;

    type Float = Self;
    type Sums<S: Simd> = f64x8<S>;
    type Reals<S: Simd> = f64x8<S>;
    type Quad<S: Simd> = f64x4<S>;

    #[inline(always)]
    fn from_count(count: i32) -> Self {
        count.into()
    }

    #[inline(always)]
    fn to_float(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn round<S: Simd>(values: f64x8<S>) -> f64x8<S> {
        values
    }

    #[inline(always)]
    fn to_reals<S: Simd>(sums: f64x8<S>) -> f64x8<S> {
        sums
    }

    #[inline(always)]
    fn narrow_mask<S: Simd>(mask: Mask<S, Self>) -> mask32x8<S> {
        let (low, high) = mask.to_vector().bitcast::<i32x16<S>>().split();
        mask32x8::from_vector(low.unzip_low(high))
    }

    #[inline(always)]
    fn keep_lanes<S: Simd>(mask: mask32x8<S>, sums: f64x8<S>) -> f64x8<S> {
        (duplicate_lanes(mask.to_vector()) & sums.bitcast::<i32x16<S>>()).bitcast()
    }

    #[inline(always)]
    fn keep_if_left<S: Simd>(key: i32, thresholds: i32x8<S>, term: Self) -> f64x8<S> {
        // Comparing both halves of each lane gives a 64-bit mask without a conversion.
        let terms = f64x8::splat(thresholds.simd, term).bitcast::<i32x16<S>>();
        (!duplicate_lanes(thresholds).simd_lt(key).to_vector() & terms).bitcast()
    }

    #[inline(always)]
    fn shift_left<S: Simd>(sums: f64x8<S>, _: i32x8<S>) -> f64x8<S> {
        sums
    }

    fn pop_field<S: Simd>(_: f64x8<S>, _: u32) -> (f64x8<S>, f64x8<S>) {
        unreachable!("f64 has no bit fields")
    }
}

#[inline(always)]
fn duplicate_lanes<S: Simd>(values: i32x8<S>) -> i32x16<S> {
    let (low, high) = values.interleave(values);
    low.combine(high)
}
