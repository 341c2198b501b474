//! Aligned storage for SIMD vectors of eight lanes.

use fearless_simd::{Simd, SimdElement, i32x8, prelude::*};

/// The number of lanes in the vectors of the split search. It is the same on every instruction set,
/// so that floating-point sums are too.
pub(crate) const LANES: usize = 8;

/// One vector in memory. It is aligned because an access that spans two cache lines is slow.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(32))]
pub(crate) struct Lanes<T>(pub [T; LANES]);

impl Lanes<i32> {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> i32x8<S> {
        i32x8::load_array(simd, self.0)
    }
}

/// Returns the elements of `vectors` in order.
#[inline(always)]
pub(crate) fn flatten<T: SimdElement>(vectors: &[Lanes<T>]) -> &[T] {
    const { assert!(size_of::<Lanes<T>>() == LANES * size_of::<T>()) };
    // SAFETY: `Lanes` is a `repr(C)` wrapper of an array, and has no padding.
    unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast(), LANES * vectors.len()) }
}

/// The mutable form of [`flatten`].
#[inline(always)]
pub(crate) fn flatten_mut<T: SimdElement>(vectors: &mut [Lanes<T>]) -> &mut [T] {
    const { assert!(size_of::<Lanes<T>>() == LANES * size_of::<T>()) };
    // SAFETY: as in `flatten`.
    unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), LANES * vectors.len()) }
}

/// Returns the number of vectors that hold `len` items. `div_ceil` is slower, because it guards
/// against an overflow that cannot occur here.
#[inline(always)]
#[allow(clippy::manual_div_ceil)]
pub(crate) fn count_vectors(len: usize) -> usize {
    (len + LANES - 1) / LANES
}

/// Returns 0, 1, …, 7.
#[inline(always)]
pub(crate) fn lane_indices<S: Simd>(simd: S) -> i32x8<S> {
    i32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7])
}

/// Converts four vectors that each hold one field of some records to the records in order.
#[inline(always)]
pub(crate) fn interleave_four<S: Simd, V: SimdBase<S>>([a, b, c, d]: [V; 4]) -> [V; 4] {
    let (even, odd) = (a.interleave(c), b.interleave(d));
    let (first, second) = (even.0.interleave(odd.0), even.1.interleave(odd.1));
    [first.0, first.1, second.0, second.1]
}

/// The inverse of [`interleave_four`].
#[inline(always)]
pub(crate) fn deinterleave_four<S: Simd, V: SimdBase<S>>([a, b, c, d]: [V; 4]) -> [V; 4] {
    let (first, second) = (a.deinterleave(b), c.deinterleave(d));
    let (even, odd) = (first.0.deinterleave(second.0), first.1.deinterleave(second.1));
    [even.0, odd.0, even.1, odd.1]
}
