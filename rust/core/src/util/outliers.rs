//! Finding the few values that dominate a sum of squares.

/// An outlier's squared deviation exceeds this fraction of the sum of all smaller ones.
const MAX_SQUARES_FRACTION: f64 = 0.25;
/// It is also more than this many of their standard deviations from the median.
const MIN_DEVIATIONS: f64 = 6.0;

/// Returns the interval outside which `values` are outliers, or `None` if there are none.
///
/// At most `sqrt(n) / 2` of `n` values are outliers. Values equal to the median do not count
/// towards `n`, so rare events among zeros are not outliers.
pub fn find_outlier_bounds(values: &[f64]) -> Option<(f64, f64)> {
    let get_max_count = |count: usize| count.isqrt() / 2;
    // Most inputs return here, without a selection: their largest square is too small a fraction of
    // the sum.
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let squares = values.iter().map(|value| (value - mean) * (value - mean));
    let (largest, total) = squares.fold((0.0, 0.0), |(max, sum), x| (x.max(max), sum + x));
    if largest * (get_max_count(values.len()) as f64 + 2.0 / MAX_SQUARES_FRACTION) <= total {
        return None;
    }

    let mut deviations = values.to_vec();
    let (lower, upper) = ((values.len() - 1) / 2, values.len() / 2);
    let [lower, upper] =
        [lower, upper].map(|index| *deviations.select_nth_unstable_by(index, f64::total_cmp).1);
    let median = lower.midpoint(upper);
    deviations.iter_mut().for_each(|value| *value = (*value - median).abs());
    deviations.retain(|&deviation| deviation > 1e-12 * median.abs());
    let max_count = get_max_count(deviations.len());
    if max_count == 0 {
        return None;
    }
    deviations.select_nth_unstable_by(max_count, |a, b| b.total_cmp(a));
    let (candidates, inliers) = deviations.split_at_mut(max_count);
    candidates.sort_unstable_by(f64::total_cmp);
    let mut squares: f64 = inliers.iter().map(|deviation| deviation * deviation).sum();
    for (&deviation, count) in candidates.iter().zip(inliers.len()..) {
        let fraction = MAX_SQUARES_FRACTION.max(MIN_DEVIATIONS * MIN_DEVIATIONS / count as f64);
        let radius = (fraction * squares).sqrt();
        if deviation > radius {
            return Some((median - radius, median + radius));
        }
        squares += deviation * deviation;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_values(extremes: &[f64]) -> Vec<f64> {
        (0..1000).map(|index| f64::from(index % 37) / 36.0).chain(extremes.to_vec()).collect()
    }

    #[test]
    fn outliers_do_not_mask_each_other() {
        let (low, high) = find_outlier_bounds(&make_values(&[1e9, 1e3, 1e3, -500.0])).unwrap();
        assert!((-500.0..0.0).contains(&low) && (1.0..1e3).contains(&high));
    }

    #[test]
    fn moderate_tails_and_rare_events_are_not_outliers() {
        assert_eq!(find_outlier_bounds(&make_values(&[3.0, -2.0])), None);
        let events: Vec<_> = (0..1000).map(|index| f64::from(index % 200 == 0)).collect();
        assert_eq!(find_outlier_bounds(&events), None);
        assert_eq!(find_outlier_bounds(&[]), None);
    }
}
