//! Random test cases, reference implementations and assertions.
#![allow(dead_code, reason = "each test binary uses only some of the helpers")]

pub mod case;
pub mod corruption;
pub mod criterion;
pub mod tree;

use ndarray::{ArrayRef, Dimension};
use proptest::test_runner::{Config, RngSeed};

/// Returns a proptest configuration that generates the same `case_count` cases in every run.
pub fn create_seeded_config(case_count: u32) -> Config {
    Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

/// Asserts that two numbers are equal up to rounding error, or are both NaN.
#[track_caller]
pub fn assert_close(actual: f64, expected: f64) {
    let is_close = (actual - expected).abs() <= 1e-9 * (1.0 + expected.abs());
    assert!(
        is_close || (actual.is_nan() && expected.is_nan()),
        "expected {expected}, got {actual}"
    );
}

/// Asserts that two arrays have the same shape, and applies [`assert_close`] to their elements.
#[track_caller]
pub fn assert_all_close<D: Dimension>(actual: &ArrayRef<f64, D>, expected: &ArrayRef<f64, D>) {
    assert_eq!(actual.shape(), expected.shape());
    for (&actual, &expected) in actual.iter().zip(expected) {
        assert_close(actual, expected);
    }
}

/// Like [`assert_all_close`], for values that are computed from gains, which may be in `f32`.
#[track_caller]
pub fn assert_gains_close<D: Dimension>(actual: &ArrayRef<f64, D>, expected: &ArrayRef<f64, D>) {
    assert_eq!(actual.shape(), expected.shape());
    for (&actual, &expected) in actual.iter().zip(expected) {
        let is_close = (actual - expected).abs() <= 1e-6 || (actual.is_nan() && expected.is_nan());
        assert!(is_close, "expected {expected}, got {actual}");
    }
}
