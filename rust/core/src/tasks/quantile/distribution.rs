//! One row's conditional distribution: the training outcomes under its forest weights.
//!
//! Outcomes are identified by *rank*, their index in ascending order. Small leaves are summed into
//! one list of point masses. Summing a large leaf for every row that reaches it would take
//! quadratic time, so large leaves stay sorted lists, in which a rank is found by binary search.

use crate::util::QUANTILE_TOLERANCE;

/// A large leaf that the row reaches.
pub(crate) struct SortedLeaf<'a> {
    /// Ascending, with repeats.
    pub ranks: &'a [u32],
    /// The sum of the sample weights up to each member, if there are weights.
    pub cumulative_weights: Option<&'a [f64]>,
}

impl SortedLeaf<'_> {
    /// The forest weight of the first `count` members.
    pub fn sum_first(&self, count: usize) -> f64 {
        let sum = match self.cumulative_weights {
            Some(sums) => sums[..count].last().copied().unwrap_or(0.0),
            None => count as f64,
        };
        sum / self.ranks.len() as f64
    }
}

pub(crate) struct ConditionalDistribution<'a> {
    /// The ascending ranks of the point masses, each with the weight up to and including it.
    cumulative: &'a [(u32, f64)],
    large_leaves: &'a [SortedLeaf<'a>],
    /// The outcomes by rank.
    values: &'a [f64],
    total_weight: f64,
}

impl<'a> ConditionalDistribution<'a> {
    /// `masses` has ascending ranks with their weights, and is overwritten.
    pub fn new(
        masses: &'a mut [(u32, f64)],
        large_leaves: &'a [SortedLeaf<'a>],
        values: &'a [f64],
    ) -> Self {
        let mut sum = 0.0;
        for (_, mass) in &mut *masses {
            sum += *mass;
            *mass = sum;
        }
        let distribution = Self { cumulative: masses, large_leaves, values, total_weight: 0.0 };
        Self { total_weight: distribution.sum_weights(|_| true), ..distribution }
    }

    fn sum_point_masses(&self, is_counted: impl Fn(usize) -> bool) -> f64 {
        let end = self.cumulative.partition_point(|&(rank, _)| is_counted(rank as usize));
        self.cumulative[..end].last().map_or(0.0, |&(_, sum)| sum)
    }

    /// The total weight of the ranks that satisfy `is_counted`, which must hold for a prefix of
    /// ranks.
    fn sum_weights(&self, is_counted: impl Fn(usize) -> bool) -> f64 {
        self.large_leaves.iter().fold(self.sum_point_masses(&is_counted), |sum, leaf| {
            sum + leaf.sum_first(leaf.ranks.partition_point(|&rank| is_counted(rank as usize)))
        })
    }

    /// Returns the smallest outcome whose cumulative weight fraction reaches `fraction`, or NaN if
    /// the total weight is zero.
    pub fn find_quantile(&self, fraction: f64) -> f64 {
        self.find_quantile_rank(fraction).map_or(f64::NAN, |rank| self.values[rank as usize])
    }

    /// Returns the rank of [`Self::find_quantile`]. Without large leaves, it needs no outcomes.
    pub fn find_quantile_rank(&self, fraction: f64) -> Option<u32> {
        let required_weight =
            (self.total_weight * (fraction - QUANTILE_TOLERANCE).min(1.0)).max(5e-324);
        if self.large_leaves.is_empty() {
            let index = self.cumulative.partition_point(|&(_, sum)| sum < required_weight);
            return self.cumulative.get(index).map(|&(rank, _)| rank);
        }
        // Bisect on the rank. Each leaf's window of members narrows with it, which keeps the later
        // searches short and in cache.
        let (mut low, mut high) = (0, self.values.len() as u32 - 1);
        let mut windows: Vec<_> =
            self.large_leaves.iter().map(|leaf| [0, 0, leaf.ranks.len()]).collect();
        while low < high {
            let middle = low.midpoint(high);
            let mut sum = self.sum_point_masses(|rank| rank <= middle as usize);
            for (leaf, [start, count, end]) in self.large_leaves.iter().zip(&mut windows) {
                *count = *start + leaf.ranks[*start..*end].partition_point(|&rank| rank <= middle);
                sum += leaf.sum_first(*count);
            }
            if sum < required_weight {
                low = middle + 1;
                windows.iter_mut().for_each(|[start, count, _]| *start = *count);
            } else {
                high = middle;
                windows.iter_mut().for_each(|[_, count, end]| *end = *count);
            }
        }
        Some(low)
    }

    /// Returns the mean, or NaN if the total weight is zero. `rank_weights` are the sample weights.
    pub fn compute_mean(&self, rank_weights: Option<&[f64]>) -> f64 {
        // Centring avoids cancellation, and makes the mean of equal outcomes exact.
        let (median, mut offset, mut previous_sum) = (self.find_quantile(0.5), 0.0, 0.0);
        let mut add_mass = |rank: u32, mass: f64| {
            offset += mass / self.total_weight * (self.values[rank as usize] - median);
        };
        for &(rank, sum) in self.cumulative {
            add_mass(rank, sum - std::mem::replace(&mut previous_sum, sum));
        }
        for SortedLeaf { ranks, .. } in self.large_leaves {
            for &rank in *ranks {
                let weight = rank_weights.map_or(1.0, |weights| weights[rank as usize]);
                add_mass(rank, weight / ranks.len() as f64);
            }
        }
        median + offset
    }

    /// Returns the fractions of the weight that are below `y`, and at or below it.
    pub fn compute_fractions_below(&self, y: f64) -> [f64; 2] {
        [
            self.sum_weights(|rank| self.values[rank] < y) / self.total_weight,
            self.sum_weights(|rank| self.values[rank] <= y) / self.total_weight,
        ]
    }

    /// Returns the largest `tail` whose [`Self::find_interval`] contains `y`, or NaN if the total
    /// weight is zero. It is negative if `y` is outside the range of the distribution.
    pub fn compute_conformity_score(&self, y: f64) -> f64 {
        let [strictly_below, lower_tail] = self.compute_fractions_below(y);
        let upper_tail = 1.0 - strictly_below;
        if lower_tail > 0.0 && upper_tail > 0.0 {
            lower_tail.min(upper_tail)
        } else {
            (y - self.find_quantile(0.0)).min(self.find_quantile(1.0) - y)
        }
    }

    /// Returns an interval that excludes less than the fraction `tail` of the weight at each end. A
    /// negative `tail` widens the whole range by that amount, so that any coverage can be reached.
    pub fn find_interval(&self, tail: f64) -> [f64; 2] {
        let (tail, margin) = (tail.clamp(0.0, 0.5), tail.min(0.0));
        let upper = self.find_quantile(1.0 - tail + 2.0 * QUANTILE_TOLERANCE);
        [self.find_quantile(tail) + margin, upper - margin]
    }
}
