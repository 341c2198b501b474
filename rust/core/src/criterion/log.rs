//! A SIMD natural logarithm. The system's logarithm is scalar and its last bits vary between
//! platforms, whereas this one uses only basic arithmetic and gives the same result everywhere.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use fearless_simd::{Simd, f64x8, prelude::*, u64x8};

use super::accumulator::{Accumulator, Reals};

/// Returns the natural logarithm, with a relative error of about 2e-16. Inputs are first raised to
/// at least `f64::MIN_POSITIVE`.
#[inline(always)]
fn ln_f64<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    const MANTISSA_MASK: u64 = (1 << 52) - 1;
    const MIN_MANTISSA_BITS: u64 = FRAC_1_SQRT_2.to_bits();
    const TWO_TO_52: f64 = (1u64 << 52) as f64;

    // Range reduction: x = 2^exponent × mantissa, with the mantissa in [√½, √2).
    let bits: u64x8<S> = x.max(f64::MIN_POSITIVE).to_bits() + (1f64.to_bits() - MIN_MANTISSA_BITS);
    let exponent = f64x8::from_bits((bits >> 52) | TWO_TO_52.to_bits()) - (TWO_TO_52 + 1023.0);
    let mantissa = f64x8::from_bits((bits & MANTISSA_MASK) + MIN_MANTISSA_BITS);

    // ln(mantissa) = 2 artanh(z). The even and odd terms of its Taylor series are evaluated
    // separately by Horner's rule, which halves the length of the dependency chain.
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let (z2, mut even, mut odd) =
        (z * z, f64x8::splat(x.simd, 2.0 / 17.0), f64x8::splat(x.simd, 2.0 / 19.0));
    for denominator in [13.0, 9.0, 5.0, 1.0] {
        even = even * (z2 * z2) + 2.0 / denominator;
        odd = odd * (z2 * z2) + 2.0 / (denominator + 2.0);
    }
    exponent * LN_2 + z * (even + z2 * odd)
}

/// Applies [`ln_f64`] to the floats of either accumulator.
#[inline(always)]
pub(super) fn ln<S: Simd, A: Accumulator>(x: Reals<S, A>) -> Reals<S, A> {
    let result = ln_f64(f64x8::from_fn(x.token(), |lane| x[lane].into()));
    Reals::<S, A>::from_fn(x.token(), |lane| A::to_float(result[lane]))
}

/// Returns `x ln(x / y)` given `1 / y`, or 0 where `x ≤ 0`.
#[inline(always)]
pub(super) fn x_ln_ratio<S: Simd, A: Accumulator>(
    x: Reals<S, A>,
    inverse_y: Reals<S, A>,
) -> Reals<S, A> {
    let x = x.max(A::splat_real(x.token(), 0.0));
    x * ln::<S, A>(x * inverse_y)
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    #[test]
    fn matches_the_system_logarithm() {
        for exponent in -3000..3000 {
            let x = 1.1f64.powi(exponent);
            let actual = dispatch!(Level::new(), simd => ln_f64(f64x8::splat(simd, x))[0]);
            assert!((actual - x.ln()).abs() <= 1e-15 * x.ln().abs(), "ln({x}) = {actual}");
        }
    }
}
