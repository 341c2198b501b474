//! Drawing a tree's rows and features, in time proportional to the number that is drawn.

use rustc_hash::FxHashMap;

use crate::sampling::Sampler;
use crate::util::{Rng, SeedStream, to_uniform};

/// Draws lists of rows, where a [`Sampler`] fills an array with an entry for every row.
pub(super) struct SubsetSampler<'a> {
    sampler: &'a Sampler,
    /// The rows of each unit, or nothing if row `i` is unit `i`.
    unit_rows: Option<UnitRows>,
    /// If the weights are uneven: each unit's largest weight, and the cumulative sums of those.
    unit_weights: Option<(Vec<f64>, Vec<f64>)>,
}

struct UnitRows {
    /// Unit `i` has the entries `starts[i]..starts[i + 1]` of `rows`.
    starts: Vec<usize>,
    rows: Vec<u32>,
}

impl<'a> SubsetSampler<'a> {
    pub fn new(sampler: &'a Sampler) -> Self {
        let all_rows = 0..sampler.row_count as u32;
        let unit_rows = sampler.row_units.as_ref().map(|units| {
            let mut rows: Vec<_> = all_rows.clone().collect();
            rows.sort_by_key(|&row| units[row as usize]);
            let mut starts = vec![0; sampler.unit_count + 2];
            units.iter().for_each(|&unit| starts[unit as usize + 1] += 1);
            (1..starts.len()).for_each(|unit| starts[unit] += starts[unit - 1]);
            UnitRows { starts, rows }
        });
        // The largest weight is 1, and rows of weight 0 belong to no unit.
        let is_uneven = |weights: &&Vec<f64>| weights.iter().any(|&w| w > 0.0 && w < 1.0);
        let unit_weights = sampler.weights.as_ref().filter(is_uneven).map(|weights| {
            let mut maxima = vec![0.0; sampler.unit_count + 1];
            for (unit, &weight) in all_rows.map(|row| sampler.unit_of(row)).zip(weights) {
                maxima[unit] = weight.max(maxima[unit]);
            }
            maxima.pop();
            let mut sum = 0.0;
            let sums = maxima.iter().map(|weight| {
                sum += weight;
                sum
            });
            let sums = sums.collect();
            (maxima, sums)
        });
        Self { sampler, unit_rows, unit_weights }
    }

    /// Returns a tree's rows, each once for each draw. The expected count of a row is proportional
    /// to its weight.
    pub fn draw_rows(&self, tree_index: usize) -> Vec<u32> {
        let Sampler { unit_count, draw_count, bootstrap, seed, first_tree, .. } = *self.sampler;
        let mut rng = Rng::new(SeedStream::Sample.derive_seed(seed, first_tree + tree_index));
        let units: Vec<u32> = match &self.unit_weights {
            Some((_, sums)) => (0..draw_count)
                .map(|_| to_uniform(rng.next_u64()) * sums[unit_count - 1])
                .map(|value| sums[..unit_count - 1].partition_point(|&sum| sum <= value) as u32)
                .collect(),
            None if bootstrap => {
                (0..draw_count).map(|_| rng.draw_index(unit_count) as u32).collect()
            }
            None => draw_distinct(&mut rng, unit_count, draw_count),
        };
        let Some(UnitRows { starts, rows }) = &self.unit_rows else { return units };
        let mut sample = vec![];
        for unit in units.into_iter().map(|unit| unit as usize) {
            // One variate serves the whole unit, so rows of equal weight are kept together.
            let min_weight = (self.unit_weights.as_ref())
                .map_or(0.0, |(maxima, _)| to_uniform(rng.next_u64()) * maxima[unit]);
            let members = rows[starts[unit]..starts[unit + 1]].iter();
            sample.extend(members.filter(|&&row| self.sampler.weight(row as usize) >= min_weight));
        }
        sample
    }
}

/// Returns the `count` of `feature_count` features that a tree may split on, in ascending order.
pub fn draw_features(seed: u64, tree_index: usize, feature_count: usize, count: usize) -> Vec<u32> {
    let mut rng = Rng::new(SeedStream::Group.derive_seed(seed, tree_index));
    let mut features = draw_distinct(&mut rng, feature_count, count);
    features.sort_unstable();
    features
}

/// Samples `count` of `0..total` without replacement, by a Fisher-Yates shuffle that stores only
/// the entries that have moved.
fn draw_distinct(rng: &mut Rng, total: usize, count: usize) -> Vec<u32> {
    if count >= total {
        return (0..total as u32).collect();
    }
    let mut moved = FxHashMap::with_capacity_and_hasher(count, rustc_hash::FxBuildHasher);
    let draw_next = |index: u32| {
        let source = index + rng.draw_index(total - index as usize) as u32;
        let displaced = moved.get(&index).copied().unwrap_or(index);
        moved.insert(source, displaced).unwrap_or(source)
    };
    (0..count as u32).map(draw_next).collect()
}
