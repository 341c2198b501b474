//! Weighted means and medians, standardisation, and exact scaling.

use ndarray::ArrayView1;

/// A cumulative weight fraction that is this far below a quantile still reaches it, to allow for
/// rounding error.
pub(crate) const QUANTILE_TOLERANCE: f64 = 1e-10;

/// Returns the weighted mean of `y` over `rows`. `origin` should be one of the values. Subtracting
/// it avoids cancellation, and makes the mean of equal values exact.
#[inline(always)]
pub(crate) fn compute_weighted_mean(
    rows: impl Iterator<Item = u32>,
    y: &[f64],
    weights: &[f64],
    origin: f64,
) -> f64 {
    let (mut weight, mut sum) = (0.0, 0.0);
    for row in rows {
        weight += weights[row as usize];
        sum += weights[row as usize] * (y[row as usize] - origin);
    }
    origin + sum / weight
}

/// Returns a column scaled to a weighted variance of 1, and the divisor. The divisor's sign makes
/// the first deviation from the mean positive, so the result is invariant to negating the column
/// too. Rows of zero weight become 0.
///
/// # Panics
/// If `column` and `weights` differ in length.
pub fn standardise_column(
    column: ArrayView1<f64>,
    weights: &[f64],
    should_centre: bool,
) -> (Vec<f64>, f64) {
    assert_eq!(column.len(), weights.len(), "each value needs a weight");
    let is_used = |row: usize| weights[row] > 0.0;
    let mut values: Vec<_> =
        column.indexed_iter().map(|(row, &value)| if is_used(row) { value } else { 0.0 }).collect();
    // This exact scaling keeps the squares from overflowing or underflowing.
    let magnitude = floor_power_of_two(values.iter().fold(0.0, |max, value| value.abs().max(max)));
    values.iter_mut().for_each(|value| *value /= magnitude);
    let used_values = || (0..values.len()).filter(|&row| is_used(row)).map(|row| values[row]);
    let rows = 0..values.len() as u32;
    let first_value = used_values().next().unwrap_or(0.0);
    let mean = compute_weighted_mean(rows.clone(), &values, weights, first_value);
    let squares: Vec<_> = values.iter().map(|value| (value - mean) * (value - mean)).collect();
    let std_dev = compute_weighted_mean(rows, &squares, weights, 0.0).sqrt();
    let scale = (used_values().find(|&value| value != mean))
        .filter(|_| std_dev > 0.0)
        .map_or(1.0, |value| std_dev.copysign(value - mean));
    let origin = if should_centre { mean } else { 0.0 };
    for (row, value) in values.iter_mut().enumerate() {
        *value = if is_used(row) { (*value - origin) / scale } else { 0.0 };
    }
    (values, scale * magnitude)
}

/// Sorts (value, weight) pairs and returns their weighted median. If the median is an interval,
/// returns its midpoint.
pub(crate) fn compute_weighted_median(pairs: &mut [(f64, f64)]) -> f64 {
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let half_weight = pairs.iter().map(|&(_, weight)| weight).sum::<f64>() / 2.0;
    let (mut index, mut cumulative_weight) = (0, pairs[0].1);
    while cumulative_weight < half_weight * (1.0 - 1e-12) {
        index += 1;
        cumulative_weight += pairs[index].1;
    }
    match pairs.get(index + 1) {
        Some(next) if cumulative_weight <= half_weight * (1.0 + 1e-12) => {
            pairs[index].0.midpoint(next.0)
        }
        _ => pairs[index].0,
    }
}

/// Rounds a positive value down to a power of two. Scaling by a power of two is exact.
pub(crate) fn floor_power_of_two(value: f64) -> f64 {
    f64::from_bits(value.max(f64::MIN_POSITIVE).to_bits() & f64::INFINITY.to_bits())
}
